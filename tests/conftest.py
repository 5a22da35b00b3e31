"""Settings that keep every test on this machine, and fixtures that many use."""

import os
from pathlib import Path

import pytest

# Ray, the AWS clients and raptorbt contact outside addresses unless told not to.
os.environ.update(
    RAY_USAGE_STATS_ENABLED="0",
    RAY_USAGE_STATS_REPORT_URL="disabled",
    RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
    RAY_ENABLE_UV_RUN_RUNTIME_ENV="0",
    AWS_EC2_METADATA_DISABLED="true",
    AWS_ACCESS_KEY_ID="test-access-key",
    AWS_SECRET_ACCESS_KEY="test-secret-key",
    AWS_REGION="us-east-1",
    AWS_ENDPOINT_URL="http://127.0.0.1:9",
    RAPTORBT_NO_VERSION_CHECK="1",
)


@pytest.fixture(autouse=True)
def private_store(tmp_path, monkeypatch):
    monkeypatch.setenv("WFO_STORE", str(tmp_path / "default-store"))


@pytest.fixture(scope="session")
def market_data():
    """A folder of real bars that may not be redistributed: `$WFO_MARKET_DATA`."""
    folder = os.environ.get("WFO_MARKET_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("set WFO_MARKET_DATA to a folder of real bars")
    return Path(folder)
