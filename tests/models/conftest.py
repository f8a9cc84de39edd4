import pytest

from frameworks.places import open_place
from torch_layers.conftest import fresh_compiler  # noqa: F401


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    return pytest.importorskip("torch").device(open_place(f"torch-{request.param}").torch_device)
