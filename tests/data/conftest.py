import pytest

from tests.data.files import Desk
from tests.s3 import bucket, moto

__all__ = ["bucket", "moto"]


@pytest.fixture
def desk(tmp_path):
    return Desk(tmp_path)
