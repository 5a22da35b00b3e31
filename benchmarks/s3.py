"""The reference workload with its store on a local SeaweedFS, against a folder."""

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from tempfile import mkdtemp

import psutil

import tests.conftest  # noqa: F401  Its settings keep the AWS clients on this machine.
from benchmarks.bench import Bench
from benchmarks.measure import WFO, command
from benchmarks.table import Row
from benchmarks.workloads import REFERENCE
from tests.cluster.network import BRIDGE, BUCKET, WEED, Network, Seaweed, ip


def rows(bench: Bench) -> Iterator[Row]:
    if os.geteuid() or not WEED.exists():
        yield Row("Not measured", float("nan"), "", "needs root, and `bash tests/cluster/install.sh`")
        return
    large = bench.prepare(REFERENCE)
    small = bench.prepare(replace(REFERENCE, instruments=REFERENCE.instruments // 10), keep_earlier=True)
    network = Network(Path(mkdtemp(dir=bench.folder)))
    with network.cleanup:
        network.switch = network.namespace("switch")
        ip("-n", network.switch, "address", "add", f"{BRIDGE}/32", "dev", "lo")
        server = Seaweed(network)
        server.wait()
        (weed,) = psutil.Process(server.process.pid).children()
        endpoint = f"AWS_ENDPOINT_URL={network.variables['AWS_ENDPOINT_URL']}"
        beside = "ip", "netns", "exec", network.switch, "env", endpoint
        # The server stalls for seconds in its first few writes, while it makes its volumes.
        command(
            *beside,
            WFO,
            "run",
            small.study,
            "--ray",
            "off",
            "--store",
            f"{BUCKET}/warm",
            "--out",
            small.folder / "out",
        )
        for prepared in (small, large):
            run = *beside, WFO, "run", prepared.study, "--ray", "off", "--out", prepared.folder / "out"
            for state in ("an empty store", "a store that has it all"):
                folder = command(*run, "--store", prepared.folder / "kept")
                before = sum(weed.cpu_times()[:2])
                bucket = command(*run, "--store", f"{BUCKET}/{prepared.folder.name}")
                basis = (
                    f"{bucket.wall:.1f} s on the clock against {folder.wall:.1f}; {bucket.cpu:.1f} CPU-s, and "
                    f"{sum(weed.cpu_times()[:2]) - before:.1f} in the server, against {folder.cpu:.1f}"
                )
                what = f"{prepared.workload.instruments} instruments on {state}, against a folder"
                yield Row(what, bucket.wall / folder.wall, "times as long", basis)
