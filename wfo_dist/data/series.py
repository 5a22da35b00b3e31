"""Outside series, joined to bars as of the time each value was known."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from wfo_dist.arrays import Floats, Ints
from wfo_dist.data.bars import Bars
from wfo_dist.data.cleaning import in_order
from wfo_dist.data.clocks import DAY, SECOND, wall_clock
from wfo_dist.data.reading.formats import tables_of
from wfo_dist.data.reading.layout import find_column
from wfo_dist.data.reading.names import plain, role_of
from wfo_dist.data.reading.rows import Rows, placed, read_rows
from wfo_dist.data.sources import Source
from wfo_dist.errors import DataError
from wfo_dist.study.data import SeriesSettings, seconds_in


@dataclass(frozen=True)
class Series:
    wall: Ints
    utc: Ints | None
    values: Floats
    lag: int

    def known_at(self, bars: Bars) -> Floats:
        """The latest value known at each bar's time."""
        known, now = self.wall + self.lag, bars.time
        if not (self.wall % DAY).any():
            if bars.intraday and not self.lag:  # A day's figure is not known while that day trades.
                known = known + DAY
        elif self.utc is not None and bars.utc is not None:
            known, now = self.utc + self.lag, bars.utc
        latest = np.searchsorted(np.maximum.accumulate(known), now, "right")
        return np.concatenate(([np.nan], self.values))[latest]


def read_series(
    name: str, settings: SeriesSettings, sources: list[Source], zone: str | None
) -> dict[str | None, Series]:
    """The series of each symbol that the files name, or under None the one for all."""
    parts: dict[str | None, list[Rows]] = {}
    has_bars = False
    for table in tables_of(sources):
        for symbol, rows in read_rows(table, settings, {}, bars=False)[0].items():
            has_bars = "open" in rows.columns
            parts.setdefault(symbol, []).append(replace(rows, columns={name: _chosen(rows, name, settings)}))
    if has_bars and len(parts) == 1:  # An index's own ticker is not that of an instrument.
        parts = {None: next(iter(parts.values()))}
    found = {}
    for symbol, its in parts.items():
        rows, _ = in_order(its, settings.file_timezone or zone)
        rows = rows.take(np.flatnonzero(~np.isnan(rows.columns[name])))
        wall = (
            wall_clock(rows.utc, zone)
            if zone and rows.utc is not None and (rows.wall % DAY).any()
            else rows.wall
        )
        found[symbol] = Series(wall, rows.utc, rows.columns[name], seconds_in(settings.lag) * SECOND)
    if not any(len(series.values) for series in found.values()):
        raise DataError(f"{settings.path} has dates but no value for series.{name}. Fill its column.")
    return found


def with_series(symbol: str, bars: Bars, series: Mapping[str, Mapping[str | None, Series]]) -> Bars:
    columns = dict(bars.columns)
    for name, by_symbol in series.items():
        if name in columns:
            raise DataError(
                f"series.{name} would hide the column {name!r} of {symbol}. Give it another name."
            )
        own = by_symbol.get(symbol) or by_symbol.get(None)
        columns[name] = own.known_at(bars) if own else np.full(len(bars.time), np.nan)
    return replace(bars, columns=columns)


def _chosen(rows: Rows, name: str, settings: SeriesSettings) -> Floats:
    with placed(rows.table):
        column = _column_for(rows, name, settings)
        if column in rows.table.spoilt:  # Skipping the cell would carry the value before it forward.
            raise rows.table.spoilt[column]
    return rows.columns[column]


def _column_for(rows: Rows, name: str, settings: SeriesSettings) -> str:
    columns = rows.columns
    if settings.column:
        role = role_of(settings.column)[0]  # Columns with a role go by its name.
        wanted = role if role in columns and settings.column not in columns else settings.column
        return list(columns)[find_column(wanted, columns)]
    if own := [column for column in columns if plain(column) == plain(name)]:
        return own[0]
    if "adj_close" in columns and not np.isnan(columns["adj_close"]).all():
        return "adj_close"
    if "close" in columns or len(columns) == 1:
        return "close" if "close" in columns else next(iter(columns))
    listed = ", ".join(columns) or "none"
    raise rows.table.error(f"series.{name}.column must say which of its columns of numbers to use ({listed})")
