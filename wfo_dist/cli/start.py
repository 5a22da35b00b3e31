"""The start of the `wfo` command: importing the engine, and what a second core can do meanwhile.

Each import stands where it is first needed, since the order is the point.
"""

import gc
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from wfo_dist.errors import WfoError

if TYPE_CHECKING:
    from wfo_dist.study.study import Study


class Inputs(NamedTuple):
    """What the command line says of a command's one study."""

    study: str
    data: str | None
    store: str | None
    may_read_ahead: bool = False


def load_engine(may_fork: bool, inputs: Inputs | None) -> None:
    """Imports make many objects but no garbage, so the collector is kept away from them."""
    if "wfo_dist.api" in sys.modules:
        return
    import_module("wfo_dist.machine").share_one_heap()
    gc.disable()
    from wfo_dist.execution.spare import fork_spare, in_a_copy

    study = _study(inputs) if may_fork and inputs else None
    with in_a_copy(_reading(study, inputs.store) if study and inputs and inputs.may_read_ahead else None):
        import_module("wfo_dist.api")
        gc.freeze()
        gc.set_threshold(100_000)  # A run's choices and summary are many objects too.
        gc.enable()
        # A spare makes the command copy each page that it writes to, which a short study would notice.
        if may_fork and not (study and import_module("wfo_dist.engine.forecast").is_small(study)):
            import_module("pyarrow.parquet")  # Both processes need these, so they come first.
            import_module("wfo_dist.jit").start_runtime()
            fork_spare()
    import_module("wfo_dist.execution.runner").Meter.owns_process = True
    import_module("wfo_dist.execution.watchdog").note_compiling()


def _study(inputs: Inputs) -> "Study | None":
    """A faulty one is left for the command to report."""
    from wfo_dist.study.study import Study

    with suppress(WfoError, OSError):
        if Path(inputs.study).is_file():  # A pipe could not be read again.
            study = Study.load(inputs.study)
            return study if inputs.data is None else study.with_bars_at(inputs.data)
    return None


def _reading(study: "Study", uri: str | None) -> Callable[[], object] | None:
    """What puts the study's bars in the store, if it is worth doing beforehand."""
    from wfo_dist.data.dataset import wanted_symbols
    from wfo_dist.data.ingest import ingest, is_worth_reading_ahead
    from wfo_dist.store import open_store

    with suppress(WfoError, OSError):
        if is_worth_reading_ahead(study.data, store := open_store(uri, study.folder)):
            return partial(ingest, study.data, store, None, wanted_symbols(study.data), verify=False)
    return None
