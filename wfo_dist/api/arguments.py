"""What the entry points take, and the request that the engine gets from it."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, Union

from wfo_dist import activity
from wfo_dist.api.saving import refuse_out_among_data
from wfo_dist.engine.first_run import compile_ahead
from wfo_dist.engine.pipeline import Request
from wfo_dist.errors import InputError
from wfo_dist.execution import check_placement
from wfo_dist.execution.runner import Meter
from wfo_dist.store import open_store
from wfo_dist.store.locations import check_writable
from wfo_dist.study.study import Study, StudySource

if TYPE_CHECKING:
    import pandas as pd


class ArrowTable(Protocol):
    """An Arrow table, a polars DataFrame, or any other that offers Arrow's stream."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


Frame = Union["pd.DataFrame", "pd.Series", ArrowTable]
Data = str | Path | Frame | Mapping[Any, Frame] | None
Place = str | Path | None
Duration = float | str | None  # Seconds, or text like "10m" or "2h"


def request_of(
    source: StudySource,
    data: Data,
    store: Place,
    meter: Meter,
    ray: str,
    workers: int | None,
    out: Place = None,
) -> Request:
    check_placement(ray, workers)
    if meter.task_timeout and ray == "off" and not activity.is_watched():
        raise InputError('A task_timeout needs another process to watch this one. Leave out ray="off".')
    study = Study.load(source)
    if isinstance(data, str | Path):
        study, data = study.with_bars_at(data), None
    if out is not None:
        refuse_out_among_data(study, out)
        check_writable(out)
    request = Request(study, open_store(store, study.folder), data, meter, ray, workers)
    compile_ahead(request)
    return request
