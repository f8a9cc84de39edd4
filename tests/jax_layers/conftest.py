import pytest

from frameworks.places import open_place


@pytest.fixture(params=["cpu", "cuda"])
def place(request):
    return open_place(f"jax-{request.param}")
