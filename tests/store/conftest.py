import pytest

from tests.s3 import bucket, moto
from wfo_dist.store import Store

__all__ = ["bucket", "moto"]


@pytest.fixture(params=["disk", "s3"])
def place(request, tmp_path):
    """A location that holds nothing yet."""
    root = tmp_path if request.param == "disk" else request.getfixturevalue("bucket")
    return f"{root}/my work/é"


@pytest.fixture
def store(place):
    return Store(place)
