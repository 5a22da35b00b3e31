"""An S3 server on loopback, for any test: `from tests.s3 import bucket, moto`."""

import logging
import uuid
from urllib.request import Request, urlopen

import pytest


class Moto:
    def __init__(self):
        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        self.port = 0
        self.start()

    def start(self):
        """Objects outlive a stop, as a real server's do."""
        from moto.server import ThreadedMotoServer

        self._server = ThreadedMotoServer("127.0.0.1", self.port, verbose=False)
        self._server.start()
        self.port = self._server.get_host_and_port()[1]
        self.endpoint = f"http://127.0.0.1:{self.port}"

    def stop(self):
        self._server.stop()


@pytest.fixture(scope="module")
def moto():
    server = Moto()
    yield server
    server.stop()


@pytest.fixture
def bucket(moto, monkeypatch):
    """The URI of a new, empty bucket, with the environment pointing at its server."""
    name = f"bucket-{uuid.uuid4().hex}"
    urlopen(Request(f"{moto.endpoint}/{name}", method="PUT")).close()
    monkeypatch.setenv("AWS_ENDPOINT_URL", moto.endpoint)
    return f"s3://{name}"
