"""The command on a private Ray instance with S3, which needs no root."""

import json
import os
import signal
import subprocess

import psutil

import wfo_dist
from tests.cluster import desk
from tests.cluster.network import alive, wait_for
from tests.s3 import bucket, moto
from wfo_dist.store import Store
from wfo_dist.store.locations import open_backend, write_files

__all__ = ["bucket", "moto"]


def start(folder, store, out, pause=0, workers=2):
    return psutil.Popen(
        [
            *desk.WFO,
            "run",
            "study.toml",
            "--store",
            store,
            "--out",
            out,
            "--ray=local",
            f"--workers={workers}",
            "--json",
        ],
        cwd=folder,
        env=os.environ | {"WFO_TEST_PAUSE": str(pause)},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job ignores it
    )


def test_ctrl_c_leaves_nothing_running_and_the_rerun_gives_the_in_process_answer(tmp_path, bucket):
    desk.set_up(plain := tmp_path / "plain")
    wfo_dist.run(plain / "study.toml", out=plain / "out", ray="off")
    bars = desk.set_up(tmp_path / "desk", bars=f"{bucket}/bars/")
    write_files(f"{bucket}/bars", {path.name: path.read_bytes() for path in bars.iterdir()})
    store, out = Store(f"{bucket}/store"), f"{bucket}/out"

    driver = start(tmp_path / "desk", store.uri, out, pause=0.5)
    wait_for(lambda: store.list("cache/scores/") or driver.poll() is not None, "the first scores")
    helpers = driver.children(recursive=True)
    os.killpg(driver.pid, signal.SIGINT)
    printed, messages = driver.communicate(timeout=60)
    assert (driver.returncode, printed) == (130, ""), messages
    assert "Traceback" not in messages
    assert len(helpers) >= 4 and not alive(helpers)
    assert not open_backend(out).entries("")

    driver = start(tmp_path / "desk", store.uri, out)
    printed, messages = driver.communicate(timeout=120)
    assert driver.returncode == 0, messages
    work = json.loads(printed)["work"]
    assert work["reused"] and work["computed"] and (work["ray"], work["workers"]) == ("local", 2)
    everything = open_backend(bucket)
    contents = {entry.key: bytes(everything.read(entry.key)) for entry in everything.entries("")}
    write_files(tmp_path / "out", {key[4:]: contents[key] for key in contents if key.startswith("out/")})
    assert desk.answer(tmp_path / "out") == desk.answer(plain / "out")
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        assert os.environ[name] not in printed + messages
        assert not any(os.environ[name].encode() in content for content in contents.values())


def test_an_error_in_a_strategy_on_a_worker_names_the_users_line(tmp_path):
    desk.set_up(tmp_path)
    trap = "    assert os.getsid(0) in (os.getpid(), os.getppid()), 'only on a worker'\n    padded ="
    (tmp_path / "channel.py").write_text(desk.CHANNEL.replace("    padded =", trap))
    driver = start(tmp_path, "store", "out", workers=1)
    messages = driver.communicate(timeout=120)[1]
    assert driver.returncode == 2, messages
    assert all(part in messages for part in ("channel.py", "only on a worker", "S0", "window"))
    assert "Traceback" not in messages
