import pytest

from frameworks.places import open_place


@pytest.fixture
def place(request):
    return open_place(request.param)
