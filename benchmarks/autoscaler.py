"""Plans and budgets against Ray's own autoscaler, whose fake provider starts its machines as local processes.

Everything listens on loopback. The rule sleeps for its time, so that many "machines" fit on two cores.
"""

import json
import os
import secrets
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil

from benchmarks.bench import Bench
from benchmarks.table import Row
from tests.bars import market, write_bars
from tests.studies import small_study, write_study
from wfo_dist.jit.disk_cache import cache_root
from wfo_dist.machine import local_cores

MACHINE_CPUS, IDLE_SECONDS = 2, 30
HEAD_ID = "f" * 51 + "00000"  # The provider's name for the head
RULE = """
import time

from wfo_dist import strategy
from wfo_dist.indicators import sma


@strategy(warmup=30)
def rule(bars, fast: int, slow: int):
    time.sleep(0.15)
    close = bars.close.tolist()  # So that it is called for every cell, and not traced.
    return sma(close, fast) > sma(close, slow)
"""


def rows(bench: Bench) -> Iterator[Row]:
    for instruments in (2,) if bench.quick else (2, 300):  # About ten seconds of work, and ten minutes
        with (
            tempfile.TemporaryDirectory(prefix="wfo-", dir="/tmp") as name,
            _cluster(Path(name)) as (head, variables),
        ):
            yield from _job(Path(name), instruments, head, variables)


def _job(folder: Path, instruments: int, head: psutil.Popen, variables: dict[str, str]) -> Iterator[Row]:
    (folder / "rule.py").write_text(RULE)
    params = {"fast": [3, 5], "slow": [20, 30]}
    study = small_study(data={"path": "bars"}, strategy={"use": "rule.py:rule"}, params=params)
    write_study(folder / "study.toml", study)
    printed = folder / "printed.json"

    def wfo(verb: str, *options: str) -> subprocess.Popen[bytes]:
        command = [
            sys.executable,
            "-c",
            "from wfo_dist.cli import main; main()",
            verb,
            "study.toml",
            "--json",
        ]
        options = ("--store=store", "--price=3600", *options)
        with printed.open("wb") as output:  # A summary would fill a pipe that nobody is reading.
            return subprocess.Popen([*command, *options], cwd=folder, env=variables, stdout=output)

    def document(process: subprocess.Popen[bytes]) -> dict[str, Any]:
        if process.wait():
            raise RuntimeError(f"{process.args!r} exited with {process.returncode}.")
        return json.loads(printed.read_bytes())

    write_bars(market(instruments, 500), folder / "bars")
    seconds = document(wfo("plan", "--ray=off"))["cpu_seconds"]
    where = [f"--ray={variables['RAY_ADDRESS']}", "--workers=512"]
    plan = document(wfo("plan", *where))
    budget = 2 * plan["money"]

    held, most, looked = 0.0, 0, time.monotonic()
    run = wfo("run", *where, f"--budget={budget}")
    try:
        while (machines := _machines(head)) or run.poll() is None:
            time.sleep(0.25)
            passed, looked = time.monotonic() - looked, time.monotonic()
            held += passed * (machines * MACHINE_CPUS + local_cores() * (run.poll() is None))
            most = max(most, machines)
    finally:
        run.kill()
    counted = document(run)["work"]["cpu_seconds"]
    basis = f"{held:.0f} CPU-s on {most} machines; planned {plan['cpu_seconds']:.0f}, counted {counted:.0f}"
    yield Row(
        f"CPUs held for {seconds:.0f} s of work", held / plan["cpu_seconds"], "of the plan", basis, 0.75, 1.25
    )
    yield Row("The same", held / budget, "of the budget", "twice the plan", at_most=1)


def _machines(head: psutil.Popen) -> int:
    """Each is a raylet beside the head's own."""
    names = []
    for process in head.children(recursive=True):
        with suppress(psutil.Error):
            names += [process.name()] * (process.status() != psutil.STATUS_ZOMBIE)
    return names.count("raylet") - 1


@contextmanager
def _cluster(folder: Path) -> Iterator[tuple[psutil.Popen, dict[str, str]]]:
    """Not Ray's AutoscalingCluster, which begins and ends by stopping every Ray on the machine."""
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    address = f"127.0.0.1:{port}"
    worker = {
        "resources": {"CPU": MACHINE_CPUS, "object_store_memory": 10**8},
        "min_workers": 0,
        "max_workers": 4,
    }
    config = {
        "cluster_name": "fake",
        "max_workers": 4,
        "upscaling_speed": 10,
        "idle_timeout_minutes": IDLE_SECONDS / 60,
        "provider": {
            # By its own name, it would want a file of defaults that the wheel leaves out.
            "type": "external",
            "module": "ray.autoscaler._private.fake_multi_node.node_provider.FakeMultiNodeProvider",
            "gcs_address": address,
            "launch_multiple": True,
            "use_node_id_as_ip": True,
            "disable_node_updaters": True,
            "disable_launch_config_check": True,
        },
        "head_node_type": "ray.head.default",
        "available_node_types": {
            "ray.head.default": {"resources": {"CPU": 0}, "node_config": {}, "max_workers": 0},
            "worker": worker | {"node_config": {}},
        },
        "auth": {},
        "file_mounts": {},
        "cluster_synced_files": [],
    }
    steps = ("initialization", "setup", "head_setup", "worker_setup", "head_start_ray", "worker_start_ray")
    (folder / "cluster.json").write_text(json.dumps(config | {f"{step}_commands": [] for step in steps}))
    # With this file at home, Ray does not ask metadata addresses which cloud it is in.
    (folder / "ray_bootstrap_config.yaml").write_text("{}")
    variables = os.environ | {
        "HOME": str(folder),
        "WFO_CACHE": str(cache_root()),
        "RAY_TMPDIR": str(folder),
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "disabled",
    }
    fake = {"RAY_FAKE_CLUSTER": "1", "RAY_enable_autoscaler_v2": "1"}
    fake |= dict.fromkeys(("RAY_CLOUD_INSTANCE_ID", "RAY_OVERRIDE_NODE_ID_FOR_TESTING"), HEAD_ID)
    options = (
        f"--head --block --port={port} --num-cpus=0 --include-dashboard=false --object-store-memory={10**8}"
    )
    command = [
        Path(sys.executable).with_name("ray"),
        "start",
        *options.split(),
        "--node-ip-address=127.0.0.1",
    ]
    with (folder / "ray.log").open("w") as log:
        head = psutil.Popen(
            [*command, f"--autoscaling-config={folder}/cluster.json"],
            env=variables | fake | {"PYTHONUNBUFFERED": "1"},
            stdout=log,
            stderr=log,
        )
    try:
        while "Ray runtime started" not in (said := (folder / "ray.log").read_text()):
            if head.poll() is not None:
                raise RuntimeError(said)
            time.sleep(0.2)
        yield head, variables | {"RAY_ADDRESS": address}
    finally:
        for process in [head, *head.children(recursive=True)] if head.poll() is None else []:
            with suppress(psutil.Error):
                process.send_signal(signal.SIGKILL)
        head.wait()
