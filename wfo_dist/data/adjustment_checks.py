"""What prices show of a split, a dividend or a roll, and the refusals where they contradict it or cannot take it."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from wfo_dist.arrays import Bools, Floats, Ints
from wfo_dist.data.bad_prices import standing_closes
from wfo_dist.data.bars import ROLL_GAP, SymbolBars, per_bar
from wfo_dist.data.clocks import DAY
from wfo_dist.data.dating import is_dated_by_start
from wfo_dist.data.reading.names import PRICES
from wfo_dist.data.suspects import date_text
from wfo_dist.errors import DataError
from wfo_dist.study.data import DataSettings

FILE_NUMBER = "\0file"  # No file's own column has this name.
ROUNDING = 5e-4  # A smaller change of a factor may be only that.
_DAYS_APART = 7
_SMALLEST_SHOWN = np.log(1.2)  # An ordinary night could hide a smaller split.


class OvernightMoves:
    """What the prices did between each session and the one before, to tell whether an adjustment shows in them."""

    def __init__(self, bars: SymbolBars, settings: DataSettings, real: Collection[int]) -> None:
        self.bars, self.settings, self.real = bars, settings, real
        close, opens = bars.columns["close"], bars.fill_open[bars.starts]
        self.days = bars.sessions
        self.before = np.append(np.nan, close[bars.ends[:-1] - 1])
        # A weekly bar's split may come after its open.
        first = (
            close[bars.starts] if bars.size > DAY else np.where(np.isnan(opens), close[bars.starts], opens)
        )
        self.falls = np.nan_to_num(np.log(self.before / first), posinf=0, neginf=0)

    def last_closes(self, splits: Floats) -> Floats:
        """The close before each session, passing over those that the study drops as bad."""
        if self.settings.bad_prices != "drop":
            return self.before
        # A bad close just before a split is seen to come back only once the split is taken out.
        shares = per_bar(np.cumprod(splits), self.bars.ends)
        bars = replace(self.bars, columns={"close": self.bars.columns["close"] * shares})
        close, lasts = standing_closes(bars, self.settings, self.real), bars.ends[:-1] - 1
        return np.where(
            np.append(False, (close != bars.columns["close"])[lasts]),
            np.append(np.nan, (close / shares)[lasts]),
            self.before,
        )

    def shown(self, steps: Floats) -> int | None:
        """1 if prices fell by these factors, -1 if they rose by them, 0 if neither. None if noise could hide it."""
        logs = np.log(steps)
        if not (rows := np.flatnonzero(logs)).size:
            return None
        # Only the nights up to the last step count, so that later bars cannot change the answer.
        quiet = np.abs(self.falls[1 : rows[-1]][logs[1 : rows[-1]] == 0])
        noise = max(1.5 * float(np.median(quiet)), 0.002) if len(quiet) >= 10 else 0.02
        size = float(np.sum(logs[rows] ** 2))
        if size < (8 * noise) ** 2:
            return None
        return int(np.clip(np.round(np.sum(logs[rows] * self.falls[rows]) / size), -1, 1))

    def shows_split(self, row: int, ratio: float) -> bool | None:
        """None for a stock dividend of a few percent, which an ordinary night could hide."""
        if abs(np.log(ratio)) < _SMALLEST_SHOWN:
            return None
        return bool(self.falls[row] / np.log(ratio) > 0.5)


def step_ratios(values: Floats) -> Floats:
    return np.append(1.0, values[1:] / values[:-1])


def check_listed(nights: OvernightMoves, name: str, own: Bools, listed: Bools, where: str) -> None:
    """Two vendors may date one event differently, so their lists can be matched but not merged."""
    days, apart = nights.days, _DAYS_APART + nights.bars.size // DAY
    firsts, ends = (days[listed].searchsorted(days[own] + away) for away in (-apart, apart + 1))
    for day in days[own][firsts == ends][:1]:
        raise DataError(
            f"{where}: its column {name!r} has an event on {date_text(day)} "
            "that corporate_actions lacks. List them all there, or remove the column or the symbol's rows."
        )


def check_one_base(nights: OvernightMoves, factor: Floats, where: str) -> None:
    """Each download is adjusted back from its own last day, so the factor leaps where two of them meet.

    That is between files, or after the factor has climbed to one. An ex-date there cannot be told from the leap.
    """
    bars = nights.bars
    meet = np.zeros(len(factor), bool)
    if "adj_close" in bars.columns:
        meet[1:] = (factor[:-1] == 1) & (factor[1:] < 1) & np.logical_or.accumulate(factor[:-1] < 1)
    if FILE_NUMBER in bars.columns:
        meet[1:] |= np.diff(bars.columns[FILE_NUMBER][bars.starts]) != 0
    if not meet.any() or nights.settings.adjustment or ROLL_GAP in bars.columns:
        return
    steps = np.log(step_ratios(factor))
    for row in np.flatnonzero(meet & (np.abs(steps) > ROUNDING)).tolist():
        near = slice(max(row - 5, 0), row + 6)
        # Rounded prices and bad ones move the factor too.
        noise = np.abs(np.delete(steps[near], row - near.start)).max()
        for name in bars.columns.keys() & {"close", "adj_close"} if "adj_close" in bars.columns else ():
            prices = np.unique(bars.columns[name][bars.starts[near]])
            noise = max(noise, np.diff(prices).min(initial=prices[-1]) / prices[0])
        if not abs(steps[row]) > 2 * noise:
            continue
        if steps[row] < 0:  # Only a reverse split lowers it.
            is_event_there = nights.shows_split(row, np.exp(steps[row]))
        else:
            is_event_there = nights.shown(np.exp(steps * (np.arange(len(steps)) == row))) != 0
        if not is_event_there:
            raise DataError(
                f"{where}: its adjustment leaps by {np.expm1(steps[row]):+.2%} on {date_text(nights.days[row])} "
                "and the prices do not, as where separate downloads meet. Download the whole history at once, or "
                'use raw prices with columns = { close = "Close" } and corporate_actions.'
            )


def check_ex_dates(nights: OvernightMoves, ex_dates: Ints, where: str) -> None:
    """A week or a month takes an event only before its first day, or by its close if its date is that close's."""
    if (bars := nights.bars).size <= DAY:
        return
    days = bars.sessions
    ex_dates = ex_dates[ex_dates > days[0]]
    rows = days.searchsorted(ex_dates)
    if is_dated_by_start(days, bars.size, nights.settings.week_ends):
        begins = np.append(days, days[-1] + bars.size // DAY)[rows]
        inside = np.busday_count(ex_dates.astype("M8[D]"), begins.astype("M8[D]")) > 0
    else:
        inside = np.busday_count((days[rows - 1] + 1).astype("M8[D]"), ex_dates.astype("M8[D]")) > 0
        inside &= (rows < len(days)) & any(name in bars.columns for name in PRICES[:3])
    if inside.any():
        raise inside_a_bar(ex_dates[inside][0], where)


def opens_before_a_split(bars: SymbolBars, factor: Floats) -> Ints:
    """The weeks or months whose factor, which is that of their close, does not yet hold at their open."""
    if bars.size <= DAY or "open" not in bars.columns:
        return np.empty(0, np.int64)
    steps = np.log(factor[1:] / factor[:-1])
    falls = np.log(bars.columns["close"][:-1] / bars.columns["open"][1:])
    return np.flatnonzero((np.abs(steps) >= _SMALLEST_SHOWN) & (falls / steps < 0.5)) + 1


def inside_a_bar(day: int, where: str) -> DataError:
    return DataError(
        f"{where}: the split or dividend of {date_text(day)} falls inside a weekly or monthly bar, whose prices "
        'may be from before it or after. Use daily bars with resample = "1w" or "1mo", or only the closes, each '
        'dated by the end of its period. If that is a Sunday, set week_ends = "sun".'
    )


def check_rolls(bars: SymbolBars, where: str) -> None:
    """Taking a roll's gap out of prices that lack it, or with the wrong sign, would book it as profit or loss."""
    if ROLL_GAP not in bars.columns or not len(rows := np.flatnonzero(bars.columns[ROLL_GAP][1:]) + 1):
        return
    gaps, moves = bars.columns[ROLL_GAP][rows], np.diff(bars.columns["close"])
    size = np.sum(gaps**2)
    share = np.sum(gaps * moves[rows - 1]) / size
    # The standard error of that share, from the moves on the days before the rolls and on the rolls themselves.
    noise = np.maximum(np.abs(moves[rows - 1] - share * gaps), np.abs(moves[np.maximum(rows - 2, 0)]))
    if len(rows) >= 4 and share < 0.25 and 1 - share > 6 * np.sqrt(np.sum((gaps * noise) ** 2)) / size:
        problem = (
            "have the opposite sign to the prices' jumps. Give the new contract's price less the old one's"
            if share < -0.5
            else "do not show in its prices, which look back-adjusted already. Set roll_column = false"
        )
        raise DataError(f"{where}: the gaps in roll_column {problem}.")
