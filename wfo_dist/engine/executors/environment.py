"""Environment variables that last only as long as Ray needs them."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def temporary_environment(**variables: str) -> Iterator[None]:
    """Undo every change made meanwhile to the variables, and to the hook that Ray puts on exceptions."""
    before, hook = dict(os.environ), sys.excepthook
    os.environ.update(variables)
    try:
        yield
    finally:
        sys.excepthook = hook
        # Not cleared and refilled, since Ray's threads read it.
        for name in os.environ.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before.items() - os.environ.items())
