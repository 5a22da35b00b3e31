"""Rows as files give them to one sorted row for each time that has a price."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from wfo_dist.arrays import Bools, Floats, Ints
from wfo_dist.data.action_columns import DIVIDEND, SPLIT, carried_actions, is_event, kind_of
from wfo_dist.data.bars import ROLL_GAP, Events, carried, events_on
from wfo_dist.data.clocks import DAY, HOUR, instants, shown
from wfo_dist.data.reading.layout import BAR_ROLES, Unclear, find_column
from wfo_dist.data.reading.names import PRICES, quoted_role
from wfo_dist.data.reading.rows import Rows, placed
from wfo_dist.data.sessions import SIZED_ON, bar_size, in_sessions
from wfo_dist.errors import DataError
from wfo_dist.study.data import DataSettings

_MOVES_SEEN = 20
_MOST_LOST = 5  # Days in a row.
_MOST_STAMPS = 3  # Of one date. More are intraday bars.


def in_order(parts: Sequence[Rows], zone: str | None) -> tuple[Rows, list[Events]]:
    """All the rows by time, each time once. Times that name no zone are in `zone`, if that is given."""
    if zone:
        parts = [
            part if part.utc is not None else replace(part, utc=instants(part.wall, zone)) for part in parts
        ]
    rows = parts[0] if len(parts) == 1 else _joined(parts)
    key = rows.wall if rows.utc is None else rows.utc
    if (key[1:] > key[:-1]).all():
        return rows, []
    return _once_each(parts, rows, key)


def once_a_date(parts: Sequence[Rows], rows: Rows, settings: DataSettings) -> tuple[Rows, int, list[Events]]:
    """Sorted rows and their size. Daily or coarser rows of one date are repeats, whatever their stamps."""
    time = rows.wall if rows.utc is None else rows.utc
    size = bar_size(time)
    # Files that overlap would pass for intraday bars.
    if size < DAY and len(parts) > 1:
        sizes = (bar_size(np.unique(part.wall[:SIZED_ON])) for part in parts)
        if (first := next(sizes)) >= DAY and all(other == first for other in sizes):
            size = first
    if size < DAY or np.diff(time).min() >= DAY - HOUR:
        return rows, size, []
    bars = in_sessions(rows, size, settings)
    if not 1 < np.diff(bars.ends, prepend=0).max() <= _MOST_STAMPS:
        return rows, size, []
    rows, repeats = _once_each(parts, rows, bars.session)
    return rows, size, repeats


def check_one_clock(parts: Sequence[Rows], rows: Rows, size: int, settings: DataSettings) -> None:
    """Without the market's zone, intraday sessions are cut on the stamps' clock, which summer moves by an hour."""
    if settings.timezone or settings.calendar or size >= DAY or rows.utc is None or rows.utc is rows.wall:
        return
    offsets = rows.wall - rows.utc
    if size and np.ptp(offsets) > HOUR:
        for row in np.flatnonzero(np.abs(np.diff(offsets)) > HOUR)[:1]:
            raise DataError(
                f"{_place(parts, rows, row + 1)}: the times change from UTC{offsets[row] / HOUR:+g} to "
                f'UTC{offsets[row + 1] / HOUR:+g}. Set timezone to the market\'s, as in "America/New_York".'
            )


def _once_each(parts: Sequence[Rows], rows: Rows, key: Ints) -> tuple[Rows, list[Events]]:
    order = np.argsort(key, kind="stable")
    again = np.concatenate(([False], key[order][1:] == key[order][:-1]))
    if not again.any():
        return rows.take(order), []
    firsts = np.flatnonzero(~again)
    columns = {}
    for name, values in rows.columns.items():
        most = np.fmax.reduceat(values[order], firsts)
        # A feed that had not yet counted a bar's volume gave it as zero.
        stated = np.where(values == 0, np.nan, values) if name == "volume" else values
        is_action = "close" in rows.columns and (name == ROLL_GAP or kind_of(name) in (SPLIT, DIVIDEND))
        if is_action:  # One of the rows may lack the event.
            stated = np.where(values != 0 if name == ROLL_GAP else is_event(name, values), values, np.nan)
            event = np.fmax.reduceat(stated[order], firsts)
            most = np.where(np.isnan(event), most, event)
        least = np.fmin.reduceat(stated[order], firsts)
        if (disputed := most > least).any() and (
            is_action or name in BAR_ROLES or "close" not in rows.columns
        ):
            first = firsts[disputed.argmax()]
            raise _disagreement(parts, rows, name, np.flatnonzero(key == key[order[first]]))
        columns[name] = np.where(disputed, np.nan, most)
    return replace(rows.take(order[firsts]), columns=columns), events_on(
        rows.wall[order[again]] // DAY, "repeated"
    )


def _joined(parts: Sequence[Rows]) -> Rows:
    zoned = [part for part in parts if part.utc is not None]
    if 0 < len(zoned) < len(parts):
        bare = next(part for part in parts if part.utc is None)
        raise DataError(
            f"{bare.table.source}: its times name no zone, but those of the same symbol in "
            f'{zoned[0].table.source} do. Set file_timezone, as in file_timezone = "UTC".'
        )
    names = dict.fromkeys(name for part in parts for name in part.columns)
    columns = {
        name: np.concatenate([part.columns.get(name, np.full(len(part.wall), np.nan)) for part in parts])
        for name in names
    }
    wall = np.concatenate([part.wall for part in parts])
    if all(part.utc is part.wall for part in parts):
        return Rows(wall, wall, columns, parts[0].table)
    utc = np.concatenate([part.utc for part in parts if part.utc is not None]) if zoned else None
    return Rows(wall, utc, columns, parts[0].table)


def _disagreement(parts: Sequence[Rows], rows: Rows, name: str, clashing: Ints) -> DataError:
    values = rows.columns[name]
    extremes = clashing[[np.nanargmin(values[clashing]), np.nanargmax(values[clashing])]]
    places = [(_place(parts, rows, row), values[row]) for row in sorted(extremes)]
    (first, one), (second, other) = places
    return DataError(
        f"{second}: {shown(rows.wall[clashing[0]])} appears again for {parts[0].symbol or rows.table.stem}, "
        f"with {name} {other:.10g} where {first} has {one:.10g}. "
        "Remove the wrong row. If both are right, name the column of symbols or times that "
        'parts them, as in columns = { symbol = "NAME" }, or set file_timezone if the clocks went back.'
    )


def _place(parts: Sequence[Rows], rows: Rows, row: int) -> str:
    """The file and line of one of the rows that were joined from these parts."""
    if len(parts) == 1:
        return rows.place(row)
    starts = np.cumsum([0, *(len(part.wall) for part in parts)])
    row = row if rows.positions is None else rows.positions[row]
    part = int(np.searchsorted(starts, row, "right")) - 1
    return parts[part].place(row - starts[part])


def priced(rows: Rows, settings: DataSettings) -> tuple[Rows, list[Events]]:
    """Only the rows with a close, and with placeholders in their other prices made missing."""
    columns = _with_roll_gap(rows, settings)
    events: list[Events] = []
    if "close" not in columns and "adj_close" not in columns:
        columns = _with_midpoints(rows, columns)
    if "close" not in columns:
        if "adj_open" not in columns and "open" in columns:
            events.append(Events.one(rows.wall[0] // DAY, "closes_only"))
        adjusted = {
            name[4:]: values
            for name, values in columns.items()
            if name.startswith("adj_") and name in BAR_ROLES
        }
        others = {name: v for name, v in columns.items() if name not in BAR_ROLES or name == "volume"}
        columns = adjusted | {name: values for name, values in others.items() if name not in adjusted}
    close = columns["close"]
    signed = None
    if not all(columns[name].min() > 0 for name in PRICES if name in columns):
        if settings.adjustment != "difference":
            _refuse_marks_of_sign(rows, close)
        signed = _may_be_zero(close, settings.adjustment == "difference")
        for name in PRICES[:3]:
            if name in columns:
                placeholder = (columns[name] <= 0) & ~signed & ~(close < 0)
                columns[name] = np.where(placeholder, np.nan, columns[name])
                if name != "open":  # Missing opens have a note of their own.
                    events += events_on(rows.wall[placeholder & (close > 0)] // DAY, "no_range")
    usable = None if signed is None else ~np.isnan(close) & ((close != 0) | signed)
    if "adj_close" in columns:
        usable = _with_adjusted_close(rows, columns, usable)
    rows = replace(rows, columns=columns)
    if usable is None or usable.all():
        return rows, events
    kept = np.flatnonzero(usable)
    # An empty cell before the first bar only says that the symbol was not yet listed. In a wide table of
    # closes, any empty cell only says that its market was shut.
    expected = np.logical_or.accumulate(usable) & (len(columns) > 1 or not _is_wide(rows))
    events += events_on(rows.wall[~usable & (expected | ~np.isnan(close))] // DAY, "missing")
    return only(rows, kept), events


def only(rows: Rows, kept: Ints) -> Rows:
    """These rows, with the rolls, splits and dividends of the others."""
    left = rows.take(kept)
    left.columns.update(carried_actions(rows.columns, rows.wall, kept))
    if ROLL_GAP in rows.columns:
        left.columns[ROLL_GAP] = carried(rows.columns[ROLL_GAP], kept)
    return left


def _is_wide(rows: Rows) -> bool:
    return sum(kind in ("number", "empty") for kind in rows.table.kinds) > 1


def _with_midpoints(rows: Rows, columns: dict[str, Floats]) -> dict[str, Floats]:
    """Where a file has only quotes, each price is midway between the bid and the ask, or the one side given."""
    sides: dict[str, list[Floats]] = {}
    for name, values in columns.items():
        if role := quoted_role(name):
            if name in rows.table.unreadable:
                with placed(rows.table):
                    raise rows.table.unreadable[name]
            sides.setdefault(role, []).append(np.where(values == 0, np.nan, values))
    return {role: np.mean(sides[role], axis=0) for role in PRICES if role in sides} | columns


def _with_roll_gap(rows: Rows, settings: DataSettings) -> dict[str, Floats]:
    columns = dict(rows.columns)
    if settings.roll_column:
        try:
            name = list(columns)[find_column(settings.roll_column, columns)]
        except Unclear:
            return columns  # Stocks may share a study with futures. The dataset checks that some file has it.
        columns[ROLL_GAP] = np.nan_to_num(columns.pop(name))
    elif ROLL_GAP in columns and settings.roll_column is False:
        del columns[ROLL_GAP]
    return columns


def _refuse_marks_of_sign(rows: Rows, close: Floats) -> None:
    """A price that really passes through zero does not leap to its own negative and back."""
    real = np.flatnonzero(np.abs(close) > 0)
    size, flips = np.abs(close[real]), np.flatnonzero(np.diff(close[real] < 0))
    if len(flips) < 2:
        return
    steps = np.abs(np.diff(size))
    if np.mean(size[flips] > 10 * np.maximum(steps[flips], np.median(steps))) > 0.5:
        row = real[flips[0] + 1]
        raise DataError(
            f"{rows.table.source}: the close leaps from {close[real[flips[0]]]:g} to {close[row]:g} on "
            f"{shown(rows.wall[row])}, so the minus looks like a mark, as CRSP puts on quotes. Remove the signs "
            'or call the column PRC. If prices really change sign, set adjustment = "difference".'
        )


def _may_be_zero(close: Floats, declared: bool) -> Bools:
    """Where zero is a price rather than a placeholder, judged from the closes so far."""
    if declared:
        return np.ones(len(close), bool)
    # Back-adjusted futures pass through zero in ordinary steps. A stock would have to leap there.
    signed = np.zeros(len(close), bool)
    real = np.flatnonzero((close != 0) & ~np.isnan(close))
    negative = real[close[real] < 0]
    for row in np.flatnonzero(close == 0)[:1000]:
        seen = close[real[: np.searchsorted(real, row)][-_MOVES_SEEN:]]
        signed[row] = len(seen) == _MOVES_SEEN and abs(seen[-1]) <= 2 * np.median(np.abs(np.diff(seen)))
    if len(negative) > 1:  # One alone may be a placeholder too.
        signed[negative[1] :] = True
    return signed


def _with_adjusted_close(rows: Rows, columns: dict[str, Floats], usable: Bools | None) -> Bools | None:
    """Which rows remain usable. An adjusted close that is empty or merely repeats the close is dropped."""
    adj_close, close = columns["adj_close"], columns["close"]
    filled = ~np.isnan(adj_close) & ((adj_close != 0) | (close == 0))
    with_close = np.ones(len(close), bool) if usable is None else usable
    only_adjusted = (
        filled & np.isnan(close) & (np.diff(adj_close, prepend=np.nan) != 0)
    )  # A halt stands still.
    if not (filled & (adj_close != close) & ~np.isnan(close)).any():
        _refuse_lost_stretch(rows, with_close, only_adjusted)
        del columns["adj_close"]
        return usable
    if 2 * np.count_nonzero(filled & with_close) < np.count_nonzero(with_close):
        raise DataError(
            f"{rows.table.source}: most rows have no adjusted close, so raw prices would be mixed in. "
            'Fill the column, or choose the raw prices with columns = { close = "Close" }.'
        )
    _refuse_lost_stretch(rows, with_close & filled, with_close & ~filled | only_adjusted)
    return with_close & filled


def _refuse_lost_stretch(rows: Rows, kept: Bools, lost: Bools) -> None:
    """A few rows may be left out for want of one of the two closes, but not a whole file or download."""
    if not lost.any():
        return
    stretch, days = kept.cumsum()[lost], rows.wall[lost] // DAY
    new = (stretch > 0) & (np.diff(days, prepend=days[0] - 1) != 0)
    stretch, days = stretch[new], days[new]
    for at in np.flatnonzero(stretch[_MOST_LOST:] == stretch[:-_MOST_LOST])[:1]:
        raise DataError(
            f"{rows.table.source}: its symbol's rows from {shown(days[at] * DAY)} have only one of the close and "
            "the adjusted close, and would be left out. Fill both columns, or choose the raw prices with "
            'columns = { close = "Close" }.'
        )
