"""The plan, the meter and the budget, against what a stand-in for a cloud bills."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from tests.execution.scripted import scripted
from tests.execution.toys import Toy
from wfo_dist import machine
from wfo_dist.errors import BudgetError, InputError, in_decimals
from wfo_dist.execution import placement as placing
from wfo_dist.execution.executor import InProcess
from wfo_dist.execution.placement import Demand, place
from wfo_dist.execution.rental import ClusterShape
from wfo_dist.execution.runner import Budget, BudgetedRunner, Meter
from wfo_dist.jit.disk_cache import compiling

__all__ = ["scripted"]

AWS = ClusterShape()
PODS = ClusterShape(0, 2, 8, 16, boot_seconds=30, idle_seconds=60, most_machines=32)
HOUR = 3600


@pytest.fixture
def plan(monkeypatch):
    monkeypatch.setattr(machine, "local_cores", lambda: 2)
    monkeypatch.delenv("RAY_ADDRESS", raising=False)

    def plan(seconds, shape, workers=None, ray="head:6379", to_run=True, peak_bytes=2**29, **limits):
        monkeypatch.setattr(placing, "_survey", lambda address, _: (address, shape))
        meter = Meter(Budget(limits.pop("budget", None), HOUR), None, **limits)
        return place(ray, workers, Demand(seconds, 1, 256, peak_bytes), meter, to_run)

    return plan


@pytest.fixture
def run(scripted):
    """Gives what was billed once every machine has idled out, what the meter counted, and any stop."""

    def run(placement, seconds, slowdown=1, budget=None):
        standing = {"up": placement.shape.standing} if placement.shape.standing else {}
        cluster, executor = scripted(placement=placement, **standing)
        cluster.shape, cluster.start_seconds = placement.shape, 2
        cluster.fate = lambda node, task: slowdown * task.seconds
        meter, stop = Meter(Budget(budget, HOUR), None), None
        meter.head_cpus = placement.shape.head_cpus
        runner = BudgetedRunner(executor, meter, seconds)
        try:
            for share in (0.9, 0.1):
                count = round(share * seconds / runner.task_seconds(share * seconds))
                runner.run(
                    "Stage", 0, [Toy(number, seconds=share * seconds / count) for number in range(count)]
                )
        except BudgetError as error:
            stop = error
        finally:
            executor.__exit__()
        counted, head = meter.cpu_seconds, meter.head_cpus * cluster.now
        while cluster.booting or cluster.used_at:
            cluster.advance(1)
        return cluster.billed + head, counted, stop, cluster

    return run


@pytest.mark.parametrize("shape", [AWS, PODS], ids=["aws", "pods"])
@pytest.mark.parametrize("seconds", [6, 10])
def test_a_short_job_starts_no_machine_whatever_workers_says(plan, shape, seconds):
    chosen = plan(seconds, shape, workers=512).chosen
    assert (chosen.ray, chosen.machines, chosen.workers) == ("auto", 0, 2)
    assert 1.2 * seconds > chosen.cpu_seconds == pytest.approx(2 * chosen.wall_seconds)


@pytest.mark.parametrize(
    ("shape", "seconds", "machines"),
    [
        (PODS, 600, 1),
        (PODS, HOUR, 4),
        (AWS, HOUR, 1),
        (AWS, 10 * HOUR, 3),
        (replace(PODS, standing=8), HOUR, 3),
    ],
)
def test_the_bill_is_as_planned_and_as_counted(plan, run, shape, seconds, machines):
    chosen = plan(seconds, shape, workers=512).chosen
    billed, counted, stop, cluster = run(chosen, seconds, budget=1.25 * chosen.cpu_seconds)
    assert (stop, chosen.machines, cluster.started) == (None, machines, machines)
    assert billed == pytest.approx(chosen.cpu_seconds, rel=0.1)
    assert billed == pytest.approx(counted, rel=0.05)
    assert cluster.billed > seconds


@pytest.mark.parametrize("slowdown", [3, 1000])
def test_a_job_that_proves_slow_stops_under_its_budget(plan, run, slowdown):
    chosen = plan(HOUR, PODS).chosen
    billed, _, stop, _ = run(chosen, HOUR, slowdown, budget := 1.2 * chosen.cpu_seconds)
    assert 0.7 * budget < billed <= budget
    assert "more is needed" in str(stop) and (slowdown == 3 or "a cell on rented" in str(stop))


def test_a_new_workers_compiling_is_not_taken_for_slowness(monkeypatch):
    clock = SimpleNamespace(seconds=0.0)
    monkeypatch.setattr("time.process_time", lambda: clock.seconds)
    monkeypatch.setattr(compiling, "seconds", 0.0)

    def work(number, context):
        compiled = 0 if number else 7
        compiling.seconds += compiled
        clock.seconds += compiled + 1.8

    meter = Meter(Budget(12, HOUR), None)
    BudgetedRunner(InProcess(), meter, 3.6).run("Stage", 0, [Toy(number, work, 1.8) for number in range(2)])
    assert meter.cpu_seconds == pytest.approx(10.6)


def test_without_a_budget_a_job_that_proves_slow_gets_more_machines(plan, run):
    chosen = plan(1000, PODS).chosen
    billed, _, _, cluster = run(chosen, 1000, slowdown=5)
    assert cluster.started > chosen.machines and billed < 2.2 * 5000


def test_money_is_written_without_an_exponent():
    assert [*map(in_decimals, (1.0634e-5, 0.5, 12, 123456))] == ["0.00001063", "0.5", "12", "123500"]


def test_a_tight_budget_buys_fewer_machines(plan):
    free = plan(10 * HOUR, PODS).chosen
    tight = plan(10 * HOUR, PODS, budget=0.8 * free.cpu_seconds).chosen
    assert 0 < tight.machines < free.machines and tight.cpu_seconds < 0.8 * free.cpu_seconds


def test_a_deadline_gets_the_cheapest_size_that_meets_it(plan):
    # With boot and start, 2 machines take 183 + 36000 / 64 = 746 s, and 3 take 558 s.
    assert [plan(10 * HOUR, AWS, deadline=time).chosen.machines for time in ("13m", "10m", "6h")] == [2, 3, 0]
    assert "cannot be met" in plan(10 * HOUR, AWS, deadline=60, to_run=False).notes[0]
    with pytest.raises(InputError, match="Nothing was run"):
        plan(10 * HOUR, AWS, deadline=60)


def test_a_plan_on_a_laptop_says_whether_to_rent(plan):
    short, long = (plan(seconds, None, ray="auto", to_run=False) for seconds in (100, 10 * HOUR))
    assert short.recommended is short.chosen is short.sizes[0]
    assert (long.chosen.ray, long.recommended.machines) == ("auto", 3)
    assert [size.machines for size in long.sizes] == [0, 1, 2, 3, 4, 8]
    assert plan(10 * HOUR, None, workers=64, ray="auto", to_run=False).chosen.workers == 64


def test_a_machine_takes_only_the_workers_that_its_memory_holds(plan):
    assert plan(HOUR, replace(AWS, most_machines=1), peak_bytes=4 * 2**30).chosen.workers == 11


def test_the_environment_describes_the_machines(monkeypatch):
    monkeypatch.setenv("WFO_MACHINES", "cpus=8, gb=16,boot=30,idle=60,most=32")
    assert AWS.with_environment() == PODS
    for slip in ("cores=8", "cpus=eight", "cpus=0"):
        monkeypatch.setenv("WFO_MACHINES", slip)
        with pytest.raises(InputError, match="WFO_MACHINES"):
            AWS.with_environment()
