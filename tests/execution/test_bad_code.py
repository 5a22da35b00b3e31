"""Users' code that crashes, hangs or eats memory is stopped and named. Each command runs as its own process."""

import json
import re
import signal
import subprocess
import sys
import time

import numpy as np
import psutil
import pytest

import wfo_dist
from tests.bars import market, write_bars
from tests.cluster.network import alive, wait_for
from tests.execution.toys import Toy, results
from tests.studies import small_study, write_study
from wfo_dist import activity, machine
from wfo_dist.errors import BudgetError, InputError, StrategyError
from wfo_dist.execution import executor_for, open_executor, watchdog
from wfo_dist.execution.limits import LimitedTask
from wfo_dist.execution.placement import Demand, place
from wfo_dist.execution.runner import Budget, BudgetedRunner, Meter

CELL = "rule(fast=5, slow=20) on S002"
RULES = """
import ctypes, pathlib, time

import numba

from wfo_dist import strategy
from wfo_dist.indicators import sma


@numba.njit
def endless(value):
    while value < 2:
        value = value * value % 1
    return value


@strategy(warmup=30)
def rule(bars, fast: int, slow: int):
    if float(bars.close[0]) == {first_close!r} and (fast, slow) == (5, 20):
        {fault}
    return sma(bars.close, fast) > sma(bars.close, slow)
"""
BARS = market(3, 500)
# As on Windows, which has none of these. Libraries that look for them are imported before they go.
WITHOUT_POSIX = """
import os, signal, sys
import filelock, psutil, subprocess, asyncio
for name in ("resource", "fcntl", "pwd", "grp", "termios"):
    sys.modules[name] = None
for module, names in ((os, "fork sched_getaffinity getuid killpg"), (signal, "SIGPROF SIGALRM setitimer alarm")):
    for name in names.split():
        delattr(module, name)
"""


def study_with(folder, fault, name="study"):
    if not (folder / "bars").exists():
        write_bars({symbol: frame.round(2) for symbol, frame in BARS.items()}, folder / "bars")
    first_close = float(BARS["S002"].round(2)["close"].iloc[0])
    (folder / f"{name}.py").write_text(RULES.format(fault=fault, first_close=first_close))
    study = small_study(data={"path": "bars"}, strategy={"use": f"{name}.py:rule"})
    return write_study(folder / f"{name}.toml", study)


def start(folder, *arguments, **options):
    command = [sys.executable, "-c", "from wfo_dist.cli import main; main()", *map(str, arguments)]
    return psutil.Popen([*command, "--store=store"], cwd=folder, stdout=-1, stderr=-1, text=True, **options)


def wfo(folder, *arguments, **options):
    process = start(folder, *arguments, **options)
    printed, messages = process.communicate(timeout=120)
    assert "Traceback" not in messages
    return process.returncode, printed, messages


@pytest.fixture(scope="module", autouse=True)
def compiled(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sound")
    wfo_dist.run(study_with(folder, "pass"), store=folder / "store", ray="off")


@pytest.fixture(autouse=True)
def no_engine_in_workers(monkeypatch):
    """Toy tasks do not need it."""
    monkeypatch.setattr("wfo_dist.execution._PRELOAD", ["wfo_dist.jit"])


def test_a_cell_that_sleeps_is_stopped_at_the_timeout(tmp_path):
    study = study_with(tmp_path, "time.sleep(1000)")
    status, _, messages = wfo(tmp_path, "run", study, "--task-timeout=1s")
    assert status == 2
    assert f"{CELL} was stopped at the --task-timeout of 1 s" in messages
    assert "at study.py, line 20: time.sleep(1000)" in messages


def test_an_endless_compiled_loop_is_stopped_within_the_budget(tmp_path):
    study, before = study_with(tmp_path, "endless(0.5)"), sum(psutil.Process().cpu_times()[2:4])
    status, _, messages = wfo(tmp_path, "run", study, "--ray=off", "--budget=5", "--price=3600")
    assert (status, "Stopped at the budget" in messages, CELL in messages) == (3, True, True), messages
    assert 3 < sum(psutil.Process().cpu_times()[2:4]) - before < 6


def test_in_python_too_a_budget_stops_a_task_in_an_endless_compiled_loop(monkeypatch):
    monkeypatch.setattr("wfo_dist.execution.placement.PROCESS_START_SECONDS", 0.5)

    def endless(number, context):
        with activity.calling("rule", "S002", {"fast": 5, "slow": 20}):
            sum(range(10**11))  # One call into C, during which Python raises nothing.

    meter = Meter(Budget(2.5, 3600), None)
    chosen = place("auto", None, Demand(0.1), meter, to_run=True).chosen
    assert (chosen.ray, chosen.workers, chosen.driver_works) == ("auto", 1, False)
    with pytest.raises(BudgetError, match=re.escape(CELL)), executor_for(chosen) as executor:
        BudgetedRunner(executor, meter, 0.1).run("Stage", 0, [Toy(0, endless, 0.1)])
    assert 1.25 < meter.cpu_seconds <= 3


def test_in_one_process_a_crash_still_prints_the_users_line(tmp_path):
    status, _, messages = wfo(tmp_path, "run", study_with(tmp_path, "ctypes.string_at(0)"), "--ray=off")
    assert status == -signal.SIGSEGV and 'study.py", line 20 in rule' in messages


def test_a_study_that_crashes_does_not_stop_the_night_even_without_posix(tmp_path, monkeypatch):
    studies = [study_with(tmp_path, "pass", "first"), study_with(tmp_path, "ctypes.string_at(0)", "bad")]
    studies.append(study_with(tmp_path, "pass", "last"))
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text(WITHOUT_POSIX)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"), prepend=":")
    limits = ["--budget=1000", "--price=3600", f"--as-of={BARS['S000'].index[-1].date()}"]
    status, printed, messages = wfo(tmp_path, "revalidate", *studies, *limits, "--json")
    first, bad, last = json.loads(printed)["studies"]
    assert (status, first["exit_status"], bad["exit_status"], last["exit_status"]) == (2, 0, 2, 0), messages
    assert f"{CELL} crashed its process (SIGSEGV)" in bad["error"]
    assert "at bad.py, line 20: ctypes.string_at(0)" in bad["error"]
    assert first["oos"] == last["oos"] and (tmp_path / "out/last/summary.json").exists()


@pytest.mark.parametrize(("sent", "status"), [(signal.SIGTERM, 130), (signal.SIGKILL, -signal.SIGKILL)])
def test_ending_the_command_ends_a_driver_that_is_in_compiled_code(tmp_path, sent, status):
    study = study_with(tmp_path, "pathlib.Path('in').touch(), sum(range(10**12))")
    process = start(tmp_path, "run", study)
    wait_for((tmp_path / "in").exists, "the loop")
    (driver,) = process.children()
    processes = [driver, *driver.children()]  # Its spare worker too
    process.send_signal(sent)
    process.communicate(timeout=30)
    assert process.returncode == status
    wait_for(lambda: not alive(processes), "their end", 5)


def in_a_cell(action):
    def run(number, context):
        with activity.calling("rule", "S002", {"fast": 5, "slow": 20}):
            action()

    with open_executor("auto", 1) as executor:
        results(executor, 0, [LimitedTask(Toy(0, run))])


def test_a_cell_that_only_waits_is_stopped_without_any_timeout(monkeypatch):
    monkeypatch.setattr(watchdog, "LONGEST_IDLE_SECONDS", 0.5)
    with pytest.raises(StrategyError, match=re.escape(f"{CELL} was stopped after doing nothing")):
        in_a_cell(lambda: time.sleep(1000))


def test_a_cell_that_eats_memory_is_stopped_before_the_machine_runs_out(monkeypatch):
    def eat():
        held = []
        for _ in range(200):
            held.append(np.ones(2**20))
            time.sleep(0.01)

    def memory():
        held = max(child.memory_info().rss for child in psutil.Process().children())
        return machine.Memory(2**30, 800 * 2**20 - held)

    monkeypatch.setattr(machine, "memory", memory)
    with pytest.raises(StrategyError, match=re.escape(CELL) + r" was stopped at 0\.\d GB of memory"):
        in_a_cell(eat)


def test_a_timeout_is_a_length_of_time_and_needs_another_process(tmp_path):
    study = study_with(tmp_path, "pass")
    with pytest.raises(InputError, match="--task-timeout is soon"):
        wfo_dist.run(study, task_timeout="soon")
    with pytest.raises(InputError, match="needs another process"):
        wfo_dist.run(study, task_timeout=10, ray="off")


INTERRUPTED_IN_A_FINALISER = """
import signal, time
from wfo_dist.cli import main
from wfo_dist.engine import pipeline

class Finalised:
    def __del__(self):
        signal.raise_signal(signal.SIGTERM)

def prepare(*_, **__):
    Finalised()
    for _ in range(1000):
        time.sleep(0.01)

pipeline.prepare = prepare
main()
"""


@pytest.mark.parametrize("ray", ["auto", "off"])
def test_an_interrupt_that_python_drops_still_stops_the_command(tmp_path, ray):
    places = "--store", tmp_path / "store", "--out", tmp_path / "out"
    study = study_with(tmp_path, "pass")
    command = [sys.executable, "-c", INTERRUPTED_IN_A_FINALISER, "run", study, *places, "--ray", ray]
    done = subprocess.run(command, capture_output=True, text=True, check=False, timeout=60)
    assert done.returncode == 130 and "Interrupted." in done.stderr and "Traceback" not in done.stderr
