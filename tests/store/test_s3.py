"""Servers that fail, credentials, and the copies that a machine keeps."""

import threading
import traceback
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest

from wfo_dist.errors import StoreError
from wfo_dist.jit import disk_cache
from wfo_dist.store import Store, mirror


class Scripted(BaseHTTPRequestHandler):
    """A tiny S3, which applies the server's next scripted fault to each request."""

    def answer(self):
        server = self.server
        sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        server.signatures.append(self.headers["Authorization"])
        fault = server.faults.pop(0) if server.faults and "probes" not in self.path else None
        status, body = 200, b""
        if isinstance(fault, int):
            status, body = fault, f"<Error><Code>Oops</Code>{self.headers['Authorization']}</Error>".encode()
        elif self.command == "POST":
            body = b"<DeleteResult><Deleted><Key>probe</Key></Deleted></DeleteResult>"
        elif self.command == "GET":
            status, body = (200, server.objects[self.path]) if self.path in server.objects else (404, b"")
        elif self.headers["If-None-Match"] and self.path in server.objects and server.conditional:
            status = 412
        else:
            server.objects[self.path] = sent
        if fault == "lost answer":
            return
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", '"1"')
        self.end_headers()
        self.wfile.write(body[:10] if fault == "cut short" else body)

    do_GET = do_PUT = do_POST = answer

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Scripted) as server:
        server.objects, server.faults, server.signatures, server.conditional = {}, [], [], True
        server.endpoint = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("AWS_ENDPOINT_URL", server.endpoint)
        monkeypatch.setenv("WFO_RETRY_SECONDS", "10")
        yield server
        server.shutdown()


@pytest.fixture
def no_keys(monkeypatch, tmp_path):
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_REGION"):
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "credentials"))


@pytest.fixture
def copies(monkeypatch, tmp_path):
    monkeypatch.setattr(disk_cache, "cache_root", lambda: tmp_path)
    return tmp_path / "objects" / "copies"


@pytest.mark.parametrize("fault", [500, 503, 429, "lost answer", "cut short"])
def test_passing_faults_are_retried(server, fault):
    store = Store("s3://b")
    server.faults = [fault]
    store.put_json("ledger/a", list(range(100)))
    server.faults = [fault]
    assert store.get_json("ledger/a") == list(range(100))
    assert not server.faults


def test_a_restart_is_waited_for(bucket, moto):
    Store(bucket).put_json("ledger/a", 1)
    moto.stop()
    restart = threading.Timer(0.5, moto.start)
    restart.start()
    assert Store(bucket).get_json("ledger/a") == 1
    restart.join()


@pytest.mark.parametrize(("status", "retried"), [(403, False), (503, True)])
def test_a_lasting_fault_is_reported_without_credentials(server, monkeypatch, status, retried):
    monkeypatch.setenv("WFO_RETRY_SECONDS", "0.3")
    server.faults = [status] * 100
    with pytest.raises(StoreError, match=f"Cannot read s3://b/cache/a.*answered {status} Oops") as failure:
        Store("s3://b").get_json("cache/a")
    assert (len(server.signatures) > 1) == retried
    assert "test-access-key" in server.signatures[0]
    assert "test-access-key" not in "".join(traceback.format_exception(failure.value))


def test_a_missing_bucket_is_not_an_empty_store(bucket):
    store = Store(bucket + "-misspelt")
    for request in (store.get_json, store.list, lambda key: store.put_json(key, 1)):
        with pytest.raises(StoreError, match="NoSuchBucket"):
            request("ledger/a")


def test_a_creator_whose_answer_was_lost_still_wins(server):
    store = Store("s3://b")
    assert store.create_json("holdout/1", 1)
    server.faults = ["lost answer"]
    assert store.create_json("holdout/2", 1)
    server.faults = [409]
    assert store.create_json("holdout/3", 1)
    assert store.get_json("holdout/3") == 1


def test_a_server_that_ignores_create_only_is_refused(server):
    server.conditional = False
    with pytest.raises(StoreError, match="ignores create-only"):
        Store("s3://b").create_json("holdout/1", 1)
    assert "/b/holdout/1" not in server.objects


def test_a_profile_gives_keys_region_and_endpoint(server, no_keys, monkeypatch, tmp_path):
    (tmp_path / "config").write_text(f"[profile desk]\nregion=eu-west-2\nendpoint_url={server.endpoint}\n")
    (tmp_path / "credentials").write_text("[desk]\naws_access_key_id=desk-key\naws_secret_access_key=x\n")
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    monkeypatch.setenv("AWS_PROFILE", "desk")
    Store("s3://b").put_json("runs/a", 1)
    assert "Credential=desk-key/" in server.signatures[0] and "/eu-west-2/" in server.signatures[0]


def test_missing_credentials_are_named(server, no_keys, monkeypatch):
    with pytest.raises(StoreError, match="No AWS credentials"):
        Store("s3://b").get_json("runs/a")
    monkeypatch.setenv("AWS_PROFILE", "misspelt")
    with pytest.raises(StoreError, match="ProfileNotFound"):
        Store("s3://b").get_json("runs/a")


def test_a_machine_downloads_once_and_again_if_its_copy_is_damaged(bucket, copies):
    store, values = Store(bucket), np.arange(50_000.0)

    def read(_=None):
        return np.array_equal(store.get_arrays("cache/bars/a", keep_local=True)[0]["x"], values)

    assert store.get_arrays("cache/bars/a", keep_local=True) is None
    store.put_arrays("cache/bars/a", {"x": values})
    assert all(store.each(read, range(8)))
    assert store.usage().reads == 2
    assert copies.parent.stat().st_mode & 0o077 == 0
    (copy,) = copies.iterdir()
    copy.write_bytes(copy.read_bytes()[:-1])
    assert read() and read()
    assert store.usage().reads == 3


def test_copies_stay_within_their_bound(bucket, copies, monkeypatch):
    monkeypatch.setattr(mirror, "MOST_BYTES", 30_000)
    store = Store(bucket)
    for number in range(8):
        store.put_arrays(f"cache/bars/{number}", {"x": np.full(1000, number)})
        assert store.get_arrays(f"cache/bars/{number}", keep_local=True)[0]["x"][0] == number
    assert 20_000 < sum(path.stat().st_size for path in copies.iterdir()) <= 30_000
