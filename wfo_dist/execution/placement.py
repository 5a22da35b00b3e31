"""Where a job should run, and how long it will take and what it will cost there and elsewhere."""

import os
import sys
from dataclasses import dataclass, field, replace
from math import inf
from typing import Any

from wfo_dist import activity, machine
from wfo_dist.errors import InputError, WfoError
from wfo_dist.execution.executor import endpoint, importing_ray
from wfo_dist.execution.rental import WORKER_START_SECONDS, ClusterShape
from wfo_dist.execution.runner import Meter
from wfo_dist.execution.spare import has_spare

RAY_START_SECONDS = 3.0  # Of a private instance, on the clock, and about as much CPU time
JOIN_SECONDS = 1.0  # To connect to a cluster
PROCESS_START_SECONDS = 0.8
_SPARE_START_SECONDS = 0.3  # It has the engine imported, but not its kernels or the job.
WORTH_A_CLUSTER_SECONDS = 20.0
# In a longer job a worker's start hardly matters, and the driver is safer and leaner without tasks.
_DRIVER_WORKS_SECONDS = 120.0


@dataclass(frozen=True)
class Demand:
    """A job's CPU-seconds. `serial_seconds` is the part of `seconds` that more workers cannot shorten."""

    seconds: float
    serial_seconds: float = 0.0
    tasks: int = 1
    peak_bytes: int = 0  # Of one worker
    driver_seconds: float = 0.0  # Before and after the tasks


@dataclass(frozen=True)
class Placement:
    """`ray` is "off", "auto" for processes on this machine, "local" or an address.

    On a cluster `cpu_seconds` is the time for which CPUs are held, and elsewhere the time that they work.
    """

    ray: str
    workers: int = 1
    wall_seconds: float = 0.0
    cpu_seconds: float = 0.0
    machines: int = 0  # To be started
    driver_works: bool = False
    limit: int | None = None  # --workers
    peak_bytes: int = 0
    shape: ClusterShape | None = None  # On a cluster, if only on its head


@dataclass(frozen=True)
class Options:
    """`chosen` is what a run would do. `sizes` and `recommended` are for a person who could rent a cluster."""

    chosen: Placement
    recommended: Placement
    sizes: list[Placement]
    notes: list[str] = field(default_factory=list)

    def document(self, meter: Meter) -> dict[str, Any]:
        def size(option: Placement) -> dict[str, Any]:
            figures = {
                name: getattr(option, name) for name in ("machines", "workers", "wall_seconds", "cpu_seconds")
            }
            where = "this machine" if option.ray in ("off", "auto", "local") else "cluster"
            return {"where": where, **figures, "money": meter.budget.money(option.cpu_seconds)}

        return {"sizes": [*map(size, self.sizes)], "recommended": size(self.recommended)}


def place(ray: str, workers: int | None, demand: Demand, meter: Meter, to_run: bool) -> Options:
    """A run must be able to go where it is placed. A plan may be for a cluster that is not up yet."""
    address, notes = cluster_address(ray, demand.seconds), []
    shape = None
    if address:
        try:
            before = meter.own_seconds
            address, shape = _survey(address, demand.peak_bytes)
            meter.head_cpus = shape.head_cpus
            # The head is paid for by the clock: while the driver waited, and while it looked at the cluster.
            more = max(meter.wall_seconds - before, 0)
            demand = replace(demand, driver_seconds=demand.driver_seconds + more)
        except WfoError as error:
            if to_run or isinstance(error, InputError):
                raise
            notes.append(f"{error} This plan is for a cluster that has no workers yet.")
    here = _here("auto" if address else ray, workers, demand, meter)
    if shape:  # This machine is part of the cluster, and is billed whether it works or not.
        here = replace(
            here, shape=shape, cpu_seconds=max(here.cpu_seconds, shape.head_cpus * here.wall_seconds)
        )
    elif to_run and meter.deadline is None:
        return Options(here, here, [here])

    shape = shape or ClusterShape().with_environment()
    clusters = _clusters(address or "a cluster", workers, demand, shape)
    best = _best(here, clusters, demand, shape, meter)
    # More --workers than this machine has cores is how a plan asks about a cluster.
    asks = not to_run and ray == "auto" and (workers or 0) > machine.local_cores()
    chosen = best if address or asks else here
    meter.workers_are_on_head = chosen is here
    if address and chosen is here and meter.deadline is None:
        notes.append(
            "The cluster has no workers up, and this job is too short to start any. It runs on this machine."
        )
    if meter.deadline is not None and (late := chosen if to_run else best).wall_seconds > meter.deadline:
        notes.append(
            f"The --deadline of {meter.deadline:,.0f} s cannot be met: it takes {late.wall_seconds:,.0f} s."
        )
        if to_run:
            raise InputError(f"{notes[-1]} Nothing was run. See `wfo plan` for other sizes of cluster.")
    most = max(4 * best.machines, 4)
    shown = [
        option
        for option in clusters
        if option is best or (option.machines.bit_count() <= 1 and option.machines <= most)
    ]
    return Options(chosen, best, [here, *shown], notes)


def cluster_address(ray: str, seconds: float) -> str | None:
    """Of the cluster to use. "auto" is Ray's own word for the one that this machine or program is part of."""
    if ray == "off" or (ray == "auto" and seconds < WORTH_A_CLUSTER_SECONDS):
        return None
    if ray not in ("auto", "local"):
        return ray
    if getattr(sys.modules.get("ray"), "is_initialized", bool)():
        return "auto"
    address = os.environ.get("RAY_ADDRESS") if ray == "auto" else None
    if address not in (None, "", "auto", "local"):
        endpoint(address)
    return None if address in ("", "local") else address


def _survey(address: str, peak_bytes: int) -> tuple[str, ClusterShape]:
    with importing_ray():
        from wfo_dist.execution.ray_cluster import survey

    return survey(address, peak_bytes)


def _here(ray: str, limit: int | None, demand: Demand, meter: Meter) -> Placement:
    """On this machine."""
    work, driver = demand.seconds, demand.driver_seconds
    serial = min(demand.serial_seconds, work)
    alone = Placement("off", 1, driver + work, driver + work, peak_bytes=demand.peak_bytes)
    if ray == "off":
        return alone
    if ray == "local":
        workers = limit or machine.local_cores()
        wall = driver + RAY_START_SECONDS + WORKER_START_SECONDS + max(work / workers, serial)
        cpu = driver + RAY_START_SECONDS + work + WORKER_START_SECONDS * workers
        return Placement("local", workers, wall, cpu, limit=limit, peak_bytes=demand.peak_bytes)

    start, room = PROCESS_START_SECONDS, meter.budget.seconds - 1.25 * alone.cpu_seconds
    first_start = _SPARE_START_SECONDS if has_spare() else start
    # Each process must have as much to do as its start costs, and the budget must have room for that.
    worthwhile = max(work / start, min(work / first_start, 2))
    workers = int(min(machine.local_cores(), limit or inf, worthwhile, room / start / 2))
    if workers > 1:
        workers = min(workers, machine.memory().available // max(demand.peak_bytes, 1))
    # Compiled code can be stopped only by ending its process, which must then not be the caller's own.
    has_limits = meter.task_timeout is not None or 4 * start < room < inf
    needs_a_worker = has_limits and not activity.is_watched()
    # A head costs money while a task only waits, which the scheduler sees and a task's own limit does not.
    if workers < 2 and not (needs_a_worker or (meter.head_cpus and room < inf)):
        return alone
    workers = max(workers, 1)
    driver_works = meter.budget.amount is None and not has_limits and work < _DRIVER_WORKS_SECONDS
    starting = first_start + start * (workers - driver_works - 1)
    wall = driver + max((work + starting) / workers, serial + first_start * (not driver_works))
    cpu = driver + work + starting
    return Placement("auto", workers, wall, cpu, 0, driver_works, limit, demand.peak_bytes)


def _clusters(address: str, limit: int | None, demand: Demand, shape: ClusterShape) -> list[Placement]:
    """With each number of new machines, for as long as another makes the job shorter."""
    options: list[Placement] = []
    for machines in range(0 if shape.standing else 1, int(min(shape.most_machines, 10_000)) + 1):
        option = _on_cluster(address, machines, limit, demand, shape)
        if options and option.wall_seconds >= options[-1].wall_seconds:
            break
        options.append(option)
    return options


def _on_cluster(
    address: str, machines: int, limit: int | None, demand: Demand, shape: ClusterShape
) -> Placement:
    standing = min(shape.standing, limit or shape.standing, max(demand.tasks, 1))
    workers = standing + machines * shape.workers_each(demand.peak_bytes)
    workers = min(workers, limit or workers)
    serial = min(demand.serial_seconds, demand.seconds)
    # The new workers join the standing ones after their boot, and all finish together.
    working = (demand.seconds + (workers - standing) * shape.boot_seconds) / workers
    working = max(working, serial + (0 if standing else shape.boot_seconds))
    if standing:
        working = min(working, max(demand.seconds / standing, serial))
    held = WORKER_START_SECONDS + working
    wall = demand.driver_seconds + JOIN_SECONDS + held
    rented = machines * shape.machine_cpus * (max(held, shape.boot_seconds) + shape.idle_seconds)
    cpu = shape.head_cpus * wall + standing * held + rented
    return Placement(address, workers, wall, cpu, machines, False, limit, demand.peak_bytes, shape)


def _best(
    here: Placement, clusters: list[Placement], demand: Demand, shape: ClusterShape, meter: Meter
) -> Placement:
    if meter.deadline is not None:
        in_time = [option for option in (here, *clusters) if option.wall_seconds <= meter.deadline]
        if not in_time:
            return min((here, *clusters), key=lambda option: option.wall_seconds)
        return min(in_time, key=lambda option: option.cpu_seconds)
    machines = shape.machines_worth_adding(demand.seconds, shape.standing, demand.peak_bytes)
    if shape.standing and not shape.is_known:
        machines = 0
    elif not shape.standing and not machines and clusters:
        # A first machine costs more than its work, so it must at least halve the wait.
        is_long = not shape.is_known and demand.seconds >= WORTH_A_CLUSTER_SECONDS
        machines = int(is_long or 2 * clusters[0].wall_seconds < here.wall_seconds)
    worthwhile = [option for option in clusters if option.machines <= machines]
    if not shape.standing and here.shape is None:  # Nobody has asked for this cluster yet.
        worthwhile = [option for option in worthwhile if option.wall_seconds < here.wall_seconds]
    # Fewer machines cost less, so a tight budget buys a slower run before it is refused.
    affordable = [option for option in worthwhile if 1.1 * option.cpu_seconds <= meter.budget.seconds]
    return affordable[-1] if affordable else worthwhile[0] if worthwhile else here
