import pytest

from wfo_dist.ledger import Ledger
from wfo_dist.store import Store


@pytest.fixture
def ledger(tmp_path):
    return Ledger(Store(tmp_path / "store"))
