"""Where tasks run: in this process, on a private Ray instance or on a Ray cluster."""

from wfo_dist.engine.executors.base import Executor, Finished, Task
from wfo_dist.engine.executors.environment import temporary_environment
from wfo_dist.errors import InputError

__all__ = ["Executor", "Finished", "Task", "open_executor"]


def open_executor(ray: str, workers: int | None) -> Executor:
    """`ray` is "off", "local" or a cluster's address. Nothing starts until the executor is entered."""
    if workers is not None and workers < 1:
        raise InputError(f"--workers is {workers}. Give 1 or more.")
    if ray == "off":
        from wfo_dist.engine.executors.inprocess import InProcess

        return InProcess()
    from wfo_dist.engine.executors.dispatch import Dispatcher

    with temporary_environment():  # Importing Ray sets variables.
        from wfo_dist.engine.executors.ray_cluster import RayCluster

    return Dispatcher(RayCluster(ray, workers), workers)
