"""Tasks one after another, in the caller's process."""

from collections.abc import Iterable, Iterator
from typing import Any, Self

from threadpoolctl import ThreadpoolController

from wfo_dist.engine.executors.base import Finished, Task
from wfo_dist.engine.executors.worker import measured


class InProcess:
    workers = 1
    cpu_seconds = 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        return None

    def run(self, context: Any, tasks: Iterable[Task]) -> Iterator[Finished]:
        libraries = ThreadpoolController()
        for task in tasks:
            # As on a worker: the number of BLAS threads changes the last bits of a sum.
            with libraries.limit(limits=1):
                finished = measured(task, context)
            yield finished
