"""The steps from a symbol's rows to the bars that a study sees."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from wfo_dist.data.adjustments import Actions, adjusted, numbered
from wfo_dist.data.bad_prices import as_events, find_bad_prices, real_days, without_bad_prices
from wfo_dist.data.bars import SymbolBars
from wfo_dist.data.cleaning import check_one_clock, in_order, once_a_date, priced
from wfo_dist.data.filler import without_filler
from wfo_dist.data.opens import fillable_opens
from wfo_dist.data.reading.rows import Rows
from wfo_dist.data.resampling import resampled
from wfo_dist.data.sessions import in_sessions
from wfo_dist.data.suspects import oddities
from wfo_dist.study.data import DataSettings


def prepare(
    parts: Sequence[Rows],
    settings: DataSettings,
    symbol: str,
    actions: Actions | None = None,
    delisted: int | None = None,
) -> SymbolBars | None:
    """The bars, or None if none is left.

    The study's end and holdout are applied later, so that moving them needs no file to be read again.
    """
    rows, repeats = in_order(numbered(parts), settings.file_timezone or settings.timezone)
    rows, events = priced(rows, settings)
    if not len(rows.wall):
        return None
    rows, size, restamped = once_a_date(parts, rows, settings)
    check_one_clock(parts, rows, size, settings)
    rows, filler = without_filler(rows, size, settings)  # First, since filled nights would hide the sessions.
    bars = in_sessions(rows, size, settings)
    events = [*repeats, *restamped, *events, *filler, *bars.events]
    if settings.start:
        first = int(np.datetime64(settings.start, "D").astype(np.int64))
        bars = bars.take(np.flatnonzero(bars.session >= first))
        events = [each.since(first) for each in events if each.days[-1] >= first]
    if not len(bars.time):
        return None
    # Copied opens are found before adjusting, which would make them differ from the close on each dividend.
    fill_open, waits = fillable_opens(bars, settings)
    where = f"{rows.table.source}, {symbol}" if symbol != rows.table.stem else rows.table.source
    real = real_days(symbol, settings)
    bars, rescaled = adjusted(replace(bars, fill_open=fill_open), settings, actions, real, where)
    checked, found = bars, find_bad_prices(bars, settings)
    if settings.bad_prices == "drop":
        bars, found = without_bad_prices(bars, found, real)
    events += waits + rescaled + oddities(bars, settings)
    bars = resampled(bars, settings, rows.table.source, delisted)
    events += [*bars.events, *as_events(found, checked, bars)]
    return replace(bars, events=events) if len(bars.time) else None
