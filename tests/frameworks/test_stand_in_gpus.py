"""GPUs that this machine needn't have: one stand-in plug-in serves as every vendor's."""

import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest

import fp8mm
from c.toolchain import compile_stand_in
from frameworks.examples import floats, quantized, run_python
from frameworks.producer import ONE_API, ROCM, Bare

PLUGINS = [f"libfp8mm_{backend}.so" for backend in ("cuda", "hip", "sycl")]


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stand_in_gpus")
    shutil.copytree(Path(fp8mm.__file__).parent, folder / "fp8mm", ignore=shutil.ignore_patterns(*PLUGINS))
    plugin = compile_stand_in(folder)
    for name in PLUGINS:
        shutil.copy(plugin, folder / "fp8mm" / "lib" / name)
    return folder


@pytest.mark.parametrize("check", ["check_cuda", "check_rocm", "check_one_api", "check_slow_path_warning"])
def test_unknown_producers(package, check):
    run_python(f"from frameworks.stand_in_gpu import {check}; {check}()", {"STAND_IN": "gfx942"}, package)


def test_torch_on_rocm_and_xpu(package):
    pytest.importorskip("torch")
    run_python("from frameworks.stand_in_torch import check; check()", {"STAND_IN": "gfx942"}, package)


@pytest.mark.parametrize(("device_type", "backend"), [(ROCM, "hip"), (ONE_API, "sycl")])
def test_a_missing_gpu_affects_nothing_else(device_type, backend):
    if f"{backend}:0" in fp8mm.devices():
        pytest.skip(f"there is a {backend}:0")
    q = quantized(4, 16)
    *inputs, out = (
        Bare(a, device_type=device_type) for a in (q.data, q.data, q.scale, q.scale, floats(4, 4))
    )
    with pytest.raises(fp8mm.Unsupported, match=f"(?i){backend}"):
        fp8mm.gemm(*inputs, out=out, stream=0x100)
    assert (out.array == floats(4, 4)).all()
    assert (fp8mm.linear(q, q) == fp8mm.reference.linear(q, q)).all()


def test_jax_names_rocm_devices_and_holds_their_handler():
    jax = pytest.importorskip("jax")
    from jaxlib import xla_client

    from fp8mm._frameworks import jax_devices as adapter

    def name(version):
        client = SimpleNamespace(platform_version=version)
        return adapter.name_of.__wrapped__(
            SimpleNamespace(platform="gpu", local_hardware_id=3, client=client)
        )

    names = [name(f"PJRT C API\n{version}") for version in ("rocm 70051831", "cuda 13000", "oneapi")]
    assert names == ["hip:3", "cuda:3", None]

    fp8mm.quantize(jax.numpy.ones((2, 16)))
    if "ROCM" not in xla_client._custom_callback_handler:
        assert "fp8mm_quantize" in [target for target, *_ in xla_client._custom_callback["ROCM"]]
