"""Where tasks run: in this process, on a private Ray instance or on a Ray cluster."""

from wfo_dist.engine.executors.address import check_placement
from wfo_dist.engine.executors.base import Executor, Finished, Task
from wfo_dist.engine.executors.environment import temporary_environment

__all__ = ["Executor", "Finished", "Task", "check_placement", "open_executor"]


def open_executor(ray: str, workers: int | None) -> Executor:
    """`ray` is "off", "local" or a cluster's address. Nothing starts until the executor is entered."""
    check_placement(ray, workers)
    if ray == "off":
        from wfo_dist.engine.executors.inprocess import InProcess

        return InProcess()
    from wfo_dist.engine.executors.dispatch import Pool

    with temporary_environment():  # Importing Ray sets variables.
        from wfo_dist.engine.executors.ray_cluster import RayCluster

    return Pool(RayCluster(ray, workers), workers)
