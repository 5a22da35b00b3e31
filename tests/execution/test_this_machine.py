"""`--ray auto` on this machine's cores, and how many of them there are."""

import json
import os
import subprocess
import sys
import threading
from concurrent.futures import Future
from types import SimpleNamespace

import pytest

import wfo_dist
from tests.bars import market, write_bars
from tests.execution.toys import Toy, results
from tests.studies import small_study, write_study
from wfo_dist import machine
from wfo_dist.execution import executor, executor_for, placement
from wfo_dist.execution.placement import Demand, Placement, place
from wfo_dist.execution.runner import Budget, BudgetedRunner, Meter, batched
from wfo_dist.results.outcome import Outcome
from wfo_dist.search import one_pass_schedule
from wfo_dist.search.one_pass import merge_surfaces

# No main guard, and a rule that no other process can import. The driver takes no tasks, so workers do all.
SCRIPT = """
import sys

import wfo_dist
from tests.bars import market
from tests.studies import small_study
from wfo_dist import machine
from wfo_dist.execution import placement
from wfo_dist.indicators import sma

print("started")
placement.PROCESS_START_SECONDS, placement._DRIVER_WORKS_SECONDS, machine.local_cores = 1e-6, 0, lambda: 2


def rule(bars, fast, slow):
    return sma(bars.close, fast) > sma(bars.close, slow)


study = small_study(strategy={"use": rule}, evidence={"noise_paths": 2})
one, two = (wfo_dist.run(study, market(4, 600), f"{sys.argv[1]}/{ray}", ray=ray) for ray in ("off", "auto"))
assert all(one.tables[name].equals(two.tables[name]) for name in ("oos", "folds", "trades"))
assert one.summary["evidence"] == two.summary["evidence"]
print(two.summary["work"]["workers"], "ray" in sys.modules)
"""


def test_a_script_without_a_main_guard_gets_the_same_bits_from_two_processes(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    variables = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    printed = subprocess.check_output(
        [sys.executable, tmp_path / "script.py", tmp_path], env=variables, text=True
    )
    assert printed == "started\n2 False\n"


# No interpreter can be started, and the driver takes no tasks. So only the spare can do them.
COMMAND = """
import sys
from wfo_dist import machine

machine.local_cores, sys.executable = lambda: 2, "none"
from wfo_dist.cli import main
from wfo_dist.execution import placement

placement._here = lambda *_: placement.Placement("auto", 1)
main()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has a spare")
def test_the_commands_spare_gives_the_same_bits_and_keeps_off_standard_output(tmp_path):
    (tmp_path / "rules.py").write_text(
        "from wfo_dist.indicators import sma\ndef rule(bars, fast, slow):\n"
        "    print('noise', flush=True)\n    return sma(bars.close, fast) > sma(bars.close, slow)\n"
    )
    write_bars(market(3, 500), tmp_path / "bars")
    study = small_study(data={"path": "bars"}, strategy={"use": "rules.py:rule"})
    path = write_study(tmp_path / "study.toml", study)
    command = [sys.executable, "-c", COMMAND, "run", path, "--json", "--out", tmp_path / "out"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert json.loads(done.stdout)["work"]["ray"] == "auto" and "one core" not in done.stderr
    alone = wfo_dist.run(path, store=tmp_path / "off", ray="off")
    assert wfo_dist.load(tmp_path / "out").oos.equals(alone.oos)


def test_surfaces_that_workers_merge_in_two_rounds_equal_those_of_one_task(tmp_path, monkeypatch):
    frames, study = market(9, 500), small_study(evidence={"noise_paths": 0})
    whole, merged = wfo_dist.run(study, frames, tmp_path / "whole", ray="off"), []

    def merge(cache, job, parts):
        merged.append(len(parts))
        return merge_surfaces(cache, job, parts)

    monkeypatch.setattr(executor.InProcess, "workers", 2)
    monkeypatch.setattr(BudgetedRunner, "task_seconds", lambda *_: 1e-9)
    monkeypatch.setattr(one_pass_schedule, "_SHORTEST_MERGE_SECONDS", 0)
    monkeypatch.setattr(one_pass_schedule, "merge_surfaces", merge)
    shared = wfo_dist.run(study, frames, tmp_path / "shared", ray="off")
    assert merged == [5, 4, 2] and shared.tables["surface"].equals(whole.tables["surface"])


def test_several_workers_get_shorter_tasks_at_the_end_of_a_stage():
    def sizes(workers):
        return [len(batch) for batch, _ in batched(range(80), [1.0] * 80, 16, 4, workers)]

    assert (sizes(1), sizes(2)) == ([16] * 5, [16, 16, 12, 9, 7, 5, 4, 4, 4, 3])


@pytest.fixture
def cores(monkeypatch):
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    monkeypatch.setattr(machine, "local_cores", lambda: 8)
    monkeypatch.setattr(machine, "memory", lambda: machine.Memory(16 * 2**30, 12 * 2**30))


@pytest.mark.parametrize(
    ("seconds", "gigabytes", "limit", "expected"),
    [(0.5, 1, None, 1), (2, 1, None, 2), (10, 1, None, 8), (10, 1, 3, 3), (10, 1, 512, 8), (10, 3, None, 4)],
)
def test_as_many_processes_start_as_the_work_repays_and_memory_holds(
    cores, seconds, gigabytes, limit, expected
):
    demand = Demand(seconds, peak_bytes=gigabytes * 2**30)
    chosen = place("auto", limit, demand, Meter(Budget(), None), to_run=True).chosen
    assert (chosen.ray, chosen.workers) == ("auto" if expected > 1 else "off", expected)


@pytest.mark.parametrize("fault", ["differs", "cannot be pickled", "no interpreter"])
def test_a_rule_that_cannot_reach_a_worker_runs_on_one_core(cores, monkeypatch, tmp_path, caplog, fault):
    monkeypatch.setattr(placement, "PROCESS_START_SECONDS", 1e-6)
    monkeypatch.setattr(placement, "_DRIVER_WORKS_SECONDS", 0)
    (tmp_path / "rules.py").write_text(
        "import os\nfrom wfo_dist.indicators import sma\nPID = os.getpid()\n"
        "def rule(bars, fast, slow):\n    return sma(bars.close, fast) * bool(PID) > sma(bars.close, slow)\n"
    )
    if fault == "no interpreter":
        monkeypatch.setattr(sys, "executable", str(tmp_path / "gone"))
    if fault == "cannot be pickled":
        monkeypatch.setattr("wfo_dist.strategies.Strategy.__reduce__", lambda _: (list, ((x for x in ()),)))
    study, bars = small_study(strategy={"use": f"{tmp_path}/rules.py:rule"}), market(3, 500)
    result = wfo_dist.run(study, bars, tmp_path / "auto", workers=2)
    assert "This run uses one core" in caplog.text and result.summary["work"]["workers"] == 1
    assert result.oos.equals(wfo_dist.run(study, bars, tmp_path / "off", ray="off").oos)


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/a/b", {"a/b/cpu.max": "max 100000", "a/cpu.max": "300000 100000"}, 3),
        ("0::/elsewhere", {"cpu.max": "50000 100000"}, 1),
        ("0::/", {"cpu.max": "max 100000"}, 6),
        (
            "4:cpu,cpuacct:/a",
            {"cpu,cpuacct/a/cpu.cfs_quota_us": "200000", "cpu,cpuacct/a/cpu.cfs_period_us": "100000"},
            2,
        ),
        ("4:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 6),
    ],
)
def test_affinity_and_quotas_bound_the_cores(cgroups, monkeypatch, membership, files, expected):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(6), raising=False)
    cgroups(membership, files)
    assert machine.local_cores() == expected


def test_a_containers_memory_limit_counts_and_its_cached_files_do_not(cgroups):
    cgroups("0::/", {"memory.max": "1000000", "memory.stat": "anon 300000\nfile 600000\n"})
    assert machine.memory() == (1_000_000, 700_000)


@pytest.mark.parametrize(("platform", "expected"), [("linux", 300 * 1024), ("darwin", 300)])
def test_peak_memory_is_read_in_each_systems_unit(monkeypatch, platform, expected):
    monkeypatch.setattr("resource.getrusage", lambda _: SimpleNamespace(ru_maxrss=300))
    monkeypatch.setattr(executor, "sys", SimpleNamespace(platform=platform))
    assert executor.peak_bytes() == expected


@pytest.fixture
def cgroups(tmp_path, monkeypatch):
    def write(membership, files):
        for name, text in (files | {"membership": membership}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        machine._cgroups.cache_clear()

    monkeypatch.setattr(machine, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(machine, "_CGROUPS", tmp_path)
    yield write
    machine._cgroups.cache_clear()


def test_the_driver_takes_no_task_until_its_other_work_is_done():
    def where(cores):
        return set(results(cores, 0, [Toy(number, lambda *_: os.getpid()) for number in range(6)]))

    with executor_for(Placement("auto", 2, limit=2, driver_works=True)) as cores:
        assert os.getpid() in where(cores)
        cores.reserve_driver(other_work := Future())
        assert os.getpid() not in where(cores)
        other_work.set_result(None)
        assert os.getpid() in where(cores)


def test_no_code_of_the_users_runs_beside_the_noise_test(monkeypatch):
    threads, figures = set(), Outcome.figures

    def noted(*arguments):
        threads.add(threading.current_thread())
        return figures(*arguments)

    monkeypatch.setattr(Outcome, "figures", noted)  # It calls the objective.
    wfo_dist.run(small_study() | {"validation": {"scheme": "cpcv"}}, market(2, 500))
    assert threads == {threading.main_thread()}
