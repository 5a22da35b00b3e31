"""All that this project takes from Ray beyond its public interface. Look here first when Ray changes.

Most of it is for a private instance: on loopback, behind its own token, contacting and leaving nothing.
Joining a cluster needs none of it to exist.
"""

import logging
import os
import secrets
import shutil
import signal
import site
import tempfile
import threading
import time
import warnings
from contextlib import ExitStack, suppress
from dataclasses import replace
from math import inf
from pathlib import Path
from typing import Any
from unittest.mock import patch

import psutil
import ray
import yaml

from wfo_dist.errors import WfoError
from wfo_dist.execution.executor import temporary_environment
from wfo_dist.execution.rental import ClusterShape

# A socket's path may have 103 characters, of which the rest is taken.
_LONGEST_TEMP_PATH = 18
_OBJECT_STORE_BYTES = 2**30
_CLOUDS = ("aws", "gcp", "azure", "aliyun", "vsphere")
_AUTOSCALER_SECONDS = 5  # between its looks at the cluster


def quiet_init(**options: Any) -> None:
    """`ray.init`, with nothing on standard output and the program's own handlers left in place."""
    handler = signal.getsignal(signal.SIGTERM)
    with ExitStack() as stack:
        stack.enter_context(temporary_environment())
        # Under `uv run`, Ray would upload the working folder and build each worker an environment.
        with suppress(AttributeError, ImportError):
            stack.enter_context(patch("ray._private.ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV", False))
        if handler is not None and threading.current_thread() is threading.main_thread():
            stack.callback(signal.signal, signal.SIGTERM, handler)
        stack.enter_context(warnings.catch_warnings())
        warnings.filterwarnings("ignore", "Tip: In future versions of Ray")  # From 2.52, about GPUs
        ray.init(logging_level=logging.ERROR, log_to_driver=False, **options)


def autoscaler_shape(address: str) -> ClusterShape | None:
    """From the file that this cluster's autoscaler reads, if it runs on this machine. Ray has no call for it."""
    for process in psutil.process_iter(["cmdline"]):
        options = dict(
            word.split("=", 1)
            for word in process.info["cmdline"] or ()
            if word.startswith("--") and "=" in word
        )
        if options.get("--gcs-address") == address and "--autoscaling-config" in options:
            with suppress(OSError, KeyError, ValueError, yaml.YAMLError):
                return shape_of(
                    yaml.safe_load(Path(options["--autoscaling-config"]).expanduser().read_text())
                )
    return None


def shape_of(config: dict[str, Any]) -> ClusterShape:
    """Of a `ray up` file. Where it has several kinds of worker machine, the largest is assumed."""
    most = config.get("max_workers", inf)
    kinds = [
        kind
        for name, kind in config["available_node_types"].items()
        if name != config["head_node_type"] and kind["resources"].get("CPU")
    ]
    largest = max((kind["resources"] for kind in kinds), key=lambda resources: resources["CPU"])
    shape = ClusterShape(
        machine_cpus=largest["CPU"],
        machine_gb=largest.get("memory", inf) / 0.7 / 2**30,
        idle_seconds=60 * config.get("idle_timeout_minutes", 5) + _AUTOSCALER_SECONDS / 2,
        most_machines=min(most, sum(kind.get("max_workers", most) for kind in kinds)),
    )
    # Other providers start Ray on machines that are already running.
    return (
        shape if config["provider"]["type"] in _CLOUDS else replace(shape, boot_seconds=_AUTOSCALER_SECONDS)
    )


def _reread_authentication() -> None:
    """Ray reads the mode when it is imported, and the token when it first needs it."""
    with suppress(AttributeError):
        ray._raylet.Config.initialize("")
        ray._raylet.AuthenticationTokenLoader.instance().reset_cache()


class LocalRay:
    def __init__(self) -> None:
        parent = tempfile.gettempdir()
        self._folder = Path(
            tempfile.mkdtemp(
                prefix="wfo-", dir=parent if len(parent) <= _LONGEST_TEMP_PATH or os.name == "nt" else "/tmp"
            )
        )
        self._node: Any = None
        self._counted: list[psutil.Process] = []
        self._counted_until = 0.0

    def start(self, cpus: int | None) -> None:
        # With this file in their home, Ray's processes do not ask metadata addresses which cloud they are in.
        (self._folder / "ray_bootstrap_config.yaml").write_text("{}")
        variables = {
            "HOME": str(self._folder),
            "USERPROFILE": str(self._folder),
            "PYTHONUSERBASE": site.getuserbase(),
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system: bind to loopback
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "disabled",
        }
        with temporary_environment(**variables), ExitStack() as patches:
            os.environ.pop("RAY_REDIS_ADDRESS", None)
            _reread_authentication()
            try:
                # If a later Ray lacks these, no instance starts, rather than one that others can reach.
                patches.enter_context(patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False))
                patches.enter_context(patch("ray._private.node.Node", self._lean_node()))
                quiet_init(
                    address="local",
                    num_cpus=cpus,
                    num_gpus=0,
                    include_dashboard=False,
                    object_store_memory=_OBJECT_STORE_BYTES,
                    _temp_dir=str(self._folder / "r"),  # one level down, as Ray opens it to all users
                    _system_config={"AUTH_MODE": "token", "enable_metrics_collection": False},
                )
            except Exception as error:
                raise WfoError(f"Ray did not start ({error}). `--ray auto` runs without it.") from error

    def stop(self) -> None:
        try:
            ray.shutdown()
        finally:
            self._kill()
            _reread_authentication()
            shutil.rmtree(self._folder, ignore_errors=True)

    def cpu_seconds(self) -> float:
        # Asked after every task, and finding the processes means reading all of the machine's.
        if time.monotonic() > self._counted_until:
            self._counted, self._counted_until = self._processes(), time.monotonic() + 2
        total = 0.0
        for process in self._counted:
            with suppress(psutil.Error):
                total += sum(process.cpu_times()[:4])
        return total

    def _lean_node(self) -> type:
        instance = self

        from ray._private.node import Node

        class LeanNode(Node):
            """No dashboard, autoscaler or log relay, and no graceful end: they take seconds."""

            def __init__(self, *args: Any, **options: Any) -> None:
                instance._node = self  # early, so that an interrupted start is cleared up too
                super().__init__(*args, **options)

            def start_api_server(self, *args: Any, **options: Any) -> None:
                return None

            start_monitor = start_log_monitor = start_api_server

            def kill_all_processes(self, *args: Any, **options: Any) -> None:
                instance._kill()

        return LeanNode

    def _daemons(self) -> list[Any]:
        groups = getattr(self._node, "all_processes", {}).values()
        return [info.process for group in groups for info in group if info.process.poll() is None]

    def _processes(self) -> list[psutil.Process]:
        processes = []
        for daemon in self._daemons():
            with suppress(psutil.Error):
                parent = psutil.Process(daemon.pid)
                processes += [parent, *parent.children(recursive=True)]
        return processes

    def _kill(self) -> None:
        daemons = self._daemons()
        for daemon in daemons:
            with suppress(psutil.Error):
                psutil.Process(daemon.pid).suspend()  # or it might start a worker after the count
        processes = self._processes()
        for process in processes:
            with suppress(psutil.Error):
                process.kill()
        for daemon in daemons:
            daemon.wait()
        deadline = time.monotonic() + 5
        for process in processes:
            with suppress(psutil.Error):
                while process.status() != psutil.STATUS_ZOMBIE and time.monotonic() < deadline:
                    time.sleep(0.005)
