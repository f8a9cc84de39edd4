import pytest

from frameworks.places import open_place


@pytest.fixture(params=["cpu", "cuda", "sycl"])
def place(request):
    return open_place(f"torch-{request.param}")


@pytest.fixture
def fresh_compiler():
    torch = pytest.importorskip("torch")
    from torch._inductor import config as inductor

    torch.compiler.reset()
    # Around the operators, scalar C++ will do. Probing for vector instructions takes half a minute.
    plain = {"cpp.vec_isa_ok": False, "cpp_cache_precompile_headers": False, "compile_threads": 1}
    # This cache's keys leave out an operator's gradient, so it could hide a change there.
    with torch._functorch.config.patch(enable_autograd_cache=False), inductor.patch(plain):
        yield
