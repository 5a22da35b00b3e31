"""Rows that were filled forward over a night, a holiday or a halt.

An order would fill at their stale prices, or even at the open before its own signal. A real bar can repeat the
one before too, so each row is judged by how often the rows up to it have done so, and never by later ones.
"""

import numpy as np

from wfo_dist.arrays import Bools, Floats, Ints
from wfo_dist.data.action_columns import DIVIDEND, kind_of
from wfo_dist.data.bars import ROLL_GAP, Events, events_on
from wfo_dist.data.cleaning import only
from wfo_dist.data.clocks import DAY, FRIDAY, SATURDAY, new_years_days, weekday
from wfo_dist.data.reading.names import PRICES
from wfo_dist.data.reading.rows import Rows
from wfo_dist.study.data import DataSettings

_YEAR = 250  # Rows.
_FEWEST_MOVES = 20


def without_filler(rows: Rows, size: int, settings: DataSettings) -> tuple[Rows, list[Events]]:
    """Sorted rows that are `size` apart, without those that were filled forward."""
    columns, close = rows.columns, rows.columns["close"]
    if settings.filled_forward is False or not len(at := np.flatnonzero(close[1:] == close[:-1]) + 1):
        return rows, []
    volume = columns.get("volume")
    if volume is not None and ((volume[at] > 0) & (volume[at] != volume[at - 1])).all():
        return rows, []  # Each has a volume of its own, so it traded.
    copies = _Copies(columns, at, size)
    if settings.filled_forward:
        filler = copies.untraded | copies.possible
    else:
        filler = _on_closed_days(rows, at[copies.possible], at, size) & copies.possible
        filler |= copies.recurring() if size >= DAY and "open" in columns else copies.too_many()
    if ROLL_GAP not in columns:  # A future is settled, and may be rolled, on a day without trades.
        filler |= copies.untraded
    for name, values in columns.items():
        if kind_of(name) is DIVIDEND:  # Without volumes, a new dividend may be all that a fund's day shows.
            filler &= copies.has_traded | ~(values[at] > 0) | (values[at] == values[at - 1])
    if not filler.any():
        return rows, []
    kept = np.delete(np.arange(len(close)), at[filler])
    return only(rows, kept), events_on(rows.wall[at[filler]] // DAY, "filler")


def may_end_in_filler(rows: Rows, day: int) -> bool:
    """Whether a row after that day could be a copy of the one before it. The rows need not be cleaned."""
    last = slice(max(int(rows.wall.searchsorted((day + 1) * DAY)) - 1, 0), None)
    close = rows.columns.get("close", rows.columns.get("adj_close"))
    if close is None or not (np.abs(close := close[last]) > 0).all():
        return True
    same = close[1:] == close[:-1]
    if "volume" in rows.columns and same.any():
        volume = rows.columns["volume"][last]
        same &= ~(volume[1:] > 0) | (volume[1:] == volume[:-1])
    return bool(same.any())


class _Copies:
    """The rows `at`, whose closes are unchanged. Each mask has a value for each of them."""

    def __init__(self, columns: dict[str, Floats], at: Ints, size: int) -> None:
        self.close, self.at, self.size = columns["close"], at, size
        prices = [columns[name] for name in PRICES if name in columns]
        self.own = np.array([values[at] for values in prices])
        same_prices = (self.own == [values[at - 1] for values in prices]).all(axis=0)
        stale = same_prices | (self.own == self.close[at]).all(axis=0)
        self.volume = columns.get("volume", np.zeros(len(self.close)))
        volume, before = np.nan_to_num(self.volume[at]), np.nan_to_num(self.volume[at - 1])
        self.has_traded = _from_first(self.volume > 0, at)
        self.untraded = stale & self.has_traded & (volume == 0)
        if size < DAY and self.untraded.any():  # Some feeds give no volume for bars that plainly traded.
            moved = np.append(np.ptp([values[0] for values in prices]) > 0, np.diff(self.close) != 0)
            self.untraded &= ~_from_first((self.volume == 0) & moved, at)
        self.repeats = same_prices & (volume == before)
        self.possible = self.repeats | (stale & (volume == 0))

    def recurring(self) -> Bools:
        """For daily bars it takes two copies within a year, each with a volume or four different prices."""
        own, at = self.own, self.at
        varied = np.count_nonzero(np.diff(np.sort(own, axis=0), axis=0), axis=0) == len(PRICES) - 1
        plain = self.repeats & np.where(self.has_traded, np.ptp(own, axis=0) > 0, varied)
        telling = at[self.untraded | plain]
        return (self.untraded | self.repeats) & (telling.searchsorted(at) > telling.searchsorted(at - _YEAR))

    def too_many(self) -> Bools:
        """The copies that come while there are more of them than chance gives."""
        at, copies = self.at, self.at[self.possible & ~self.untraded]
        if len(copies) < 2:
            return np.zeros(len(at), bool)
        window = max(_YEAR, 7 * DAY // (self.size or DAY))

        def count(rows: Ints, ends: Ints) -> Ints:
            return rows.searchsorted(ends, "right") - rows.searchsorted(ends - window)

        def exceeds(ends: Ints, chance: Floats) -> Bools:
            return np.asarray(count(copies, ends) > chance + 3 * np.sqrt(chance) + 1)

        def exceeds_by_price(ends: Ints) -> Bools:
            """No move at all is about as common as the smallest move, and a tenth of the rows is not unusual."""
            return exceeds(ends, np.maximum(3 * count(smallest, ends), np.clip(ends, 0, window) / 10))

        # A close that is really unchanged seldom has the same volume again.
        found = exceeds(at, count(at[~self.possible], at) / 2)
        if not (has_volume := _from_first((self.volume != self.volume[0]) & (self.volume > 0), at))[0]:
            smallest = _smallest_moves(self.close)
            by_price = exceeds_by_price(at)
            if self.size >= DAY:  # One quiet year is not enough.
                by_price &= exceeds_by_price(at - window)
            found = np.where(has_volume, found, by_price)
        return found & self.possible & (at - np.arange(1, len(at) + 1) >= _FEWEST_MOVES)


def _from_first(flags: Bools, at: Ints) -> Bools:
    """Whether each of the rows `at` is the first flagged row or a later one."""
    first = int(flags.argmax())
    return np.asarray((at >= first) & flags[first])


def _smallest_moves(close: Floats) -> Ints:
    """The rows that move by about the least that the last year or two have, which is the tick if there is one."""
    moves = np.abs(np.diff(close))
    years = np.append(np.where(moves > 0, moves, np.inf), np.full(-len(moves) % _YEAR, np.inf))
    least = np.minimum.accumulate(years.reshape(-1, _YEAR), axis=1)
    least[1:] = np.minimum(least[1:], least[:-1, -1:])
    return np.flatnonzero((moves > 0) & (moves < 1.5 * least.ravel()[: len(moves)])) + 1


def _on_closed_days(rows: Rows, copies: Ints, at: Ints, size: int) -> Bools:
    """For the rows `at`: whether copies have filled the days on which nearly every market is shut."""
    if size > DAY or len(copies) < 2:
        return np.zeros(len(at), bool)
    new_years = new_years_days(rows.wall[0] // DAY, rows.wall[-1] // DAY + 7)
    holidays = np.append(new_years, new_years - 7)  # With Christmas Day.

    def is_closed(days: Ints) -> Bools:
        return np.asarray((weekday(days) == SATURDAY) | np.isin(days, holidays))

    if not is_closed(rows.wall[copies] // DAY).any():
        return np.zeros(len(at), bool)
    days = rows.wall // DAY
    closed = is_closed(days)

    def so_far(among: Bools) -> tuple[Ints, Ints]:
        copied = copies[among[copies]]
        return copied.searchsorted(at, "right"), np.flatnonzero(among).searchsorted(at, "right")

    (copied, count), (others, of) = so_far(closed), so_far(~closed & (weekday(days) < FRIDAY))
    usual = (others + 1) / (of + 2)
    return np.asarray((count - copied < count * (1 - usual) / 4) & (copied * np.log(usual) < np.log(0.02)))
