"""`wfo compile`, and kernels that a new worker gets from its driver."""

import json
import os
import subprocess
import sys

import psutil

import wfo_dist
from tests.bars import market, write_bars
from tests.studies import small_study, wfo, write_study
from wfo_dist.engine import first_run
from wfo_dist.execution import kernels
from wfo_dist.execution.processes import WorkerProcess

COUNT = """
import sys, wfo_dist.jit.disk_cache
wfo_dist.run(sys.argv[1], ray="off")
print(wfo_dist.jit.disk_cache.compiling.kernels)
"""

# A first run that ends as soon as the process that compiles for it has made its files.
ENDS_EARLY = """
import glob, os, psutil, time
from wfo_dist.engine import first_run

first_run.local_cores = lambda: 2
first_run._start_helper()
while not glob.glob(os.environ["TMPDIR"] + "/wfo-*/bars"):
    time.sleep(0.01)
print(psutil.Process().children()[0].pid)
"""


def test_compiling_ahead_leaves_no_process_and_no_files(tmp_path):
    variables = os.environ | {"TMPDIR": str(tmp_path)}
    helper = subprocess.check_output([sys.executable, "-c", ENDS_EARLY], env=variables, timeout=120)
    assert not psutil.pid_exists(int(helper)) and not list(tmp_path.iterdir())


def test_compiling_ahead_runs_to_its_end(tmp_path):
    """A run would not say if it failed."""
    first_run.rehearse_accounts(str(tmp_path))
    assert wfo_dist.trials(tmp_path / "store")["trials"]["global"] == 2


def test_with_the_drivers_kernels_an_empty_machine_compiles_none(tmp_path, monkeypatch):
    assert wfo("compile").status == 0
    assert json.loads(wfo("trials", "--json").out)["trials"]["global"] == 0
    files = kernels.compiled()
    monkeypatch.setenv("WFO_CACHE", str(tmp_path / "cache"))
    worker = WorkerProcess([])
    worker.start()

    def lacks_any(target):
        return worker.call("wfo_dist.execution.kernels:lacks_any", list(files), target)

    try:
        assert lacks_any(kernels.target()) and not lacks_any(("another", "kind of", "CPU"))
        worker.call("wfo_dist.execution.kernels:install", files)
        assert not lacks_any(kernels.target())
    finally:
        worker.close()
    write_bars(market(2, 500), tmp_path / "bars")
    study = write_study(
        tmp_path / "study.toml", small_study(data={"path": "bars"}, evidence={"noise_paths": 2})
    )
    assert subprocess.check_output([sys.executable, "-c", COUNT, study], text=True) == "0\n"
