"""The steps from a symbol's rows to the bars that a study sees."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from wfo_dist.data.bars import Bars
from wfo_dist.data.cleaning import adjusted, in_order, priced
from wfo_dist.data.reading.rows import Rows
from wfo_dist.data.resampling import resampled
from wfo_dist.data.sessions import in_sessions
from wfo_dist.data.suspects import fillable_opens, oddities
from wfo_dist.study.data import DataSettings


def prepare(parts: Sequence[Rows], settings: DataSettings) -> Bars | None:
    """None if no bar is left. The study's end and holdout are applied later, so moving them costs nothing."""
    rows, repeats = in_order(parts, settings.file_timezone or settings.timezone)
    rows, events = priced(rows, settings)
    if not len(rows.wall):
        return None
    bars = in_sessions(rows, settings)
    events = [*repeats, *events, *bars.events]
    if settings.start:
        first = int(np.datetime64(settings.start, "D").astype(np.int64))
        bars = bars.take(np.flatnonzero(bars.session >= first))
        events = [event for event in events if event.day >= first]
    if not len(bars.time):
        return None
    # Copies are sought among the prices as written, which an adjustment would part on each dividend.
    fill_open, waits = fillable_opens(bars)
    columns = adjusted(bars.columns)
    if "open" in columns and columns["open"] is not bars.columns["open"]:
        fill_open = np.where(np.isnan(fill_open), np.nan, columns["open"]) if waits else columns["open"]
    bars = replace(bars, columns=columns, fill_open=fill_open)
    events += waits + oddities(bars, settings.adjustment == "difference")
    bars = resampled(replace(bars, events=events), settings, rows.table.source)
    return bars if len(bars.time) else None
