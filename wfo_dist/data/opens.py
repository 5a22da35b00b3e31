"""Which opens no order could have been filled at."""

import numpy as np

from wfo_dist.arrays import Array, Bools, Floats, Ints
from wfo_dist.data.bars import ROLL_GAP, Events, SymbolBars, events_on, recent_sum
from wfo_dist.data.clocks import DAY, MINUTE, SATURDAY, SUNDAY, weekday
from wfo_dist.study.data import DataSettings

_MONTH, _QUARTER, _YEAR = 20, 60, 250  # Sessions.
LOOKS_BACK = _YEAR + _MONTH + 1  # No judgement of a price depends on older sessions.
_COPIES = 18
# Overnight gaps as a share of the moves from open to close. A listed stock's or fund's are 0.4 to 1.
_TINY_FOR_A_MONTH, _TINY, _SMALL = 0.03, 0.06, 0.35


def fillable_opens(bars: SymbolBars, settings: DataSettings) -> tuple[Floats, list[Events]]:
    """The opens, without those that are zero or that copy the last close across closed hours."""
    if "open" not in bars.columns:
        return np.full(len(bars.time), np.nan), []
    opens = bars.columns["open"]
    events = []
    if not opens.min() > 0:
        opens = np.where(opens == 0, np.nan, opens)
        events += events_on(bars.session[np.isnan(opens)], "no_open")
    after = bars.starts[1:]
    overnight: Bools | slice = slice(None)
    if bars.intraday:
        overnight = bars.time[after] - bars.time[after - 1] - bars.size >= 30 * MINUTE
        after = after[overnight]
    if settings.trust_opens or len(after) < _COPIES:
        return opens, events
    close = bars.columns["close"]
    if len(after) == len(close) - 1:  # Slices are far quicker than picking every row.
        first_open, first_close, before = opens[1:], close[1:], close[:-1]
    else:
        first_open, first_close, before = opens[after], close[after], close[after - 1]
    gap = first_open - before
    copied = _exact_copies(gap, before)
    if not settings.adjustment and ROLL_GAP not in bars.columns:  # Futures trade through most of the night.
        # The move is that of the session's first bar, at whose close an order would fill instead.
        copied |= _near_copies(bars, after, gap, first_close - first_open)
    if copied.any() and not bars.intraday:
        days = weekday(bars.sessions[1:])
        copied &= np.minimum(*(recent_sum(days == day, _MONTH) for day in (SATURDAY, SUNDAY))) == 0
    if copied.any():
        opens = opens.copy()
        opens[after[copied]] = np.nan
        events += events_on(bars.sessions[1:][overnight][copied], "copied_open")
    return opens, events


def _exact_copies(gap: Floats, before: Floats) -> Bools:
    copies = np.abs(gap) <= 1e-6 * np.abs(before)  # A copy may have been rounded to fewer digits.
    if np.count_nonzero(copies) < _COPIES:
        return np.zeros_like(copies)
    return np.asarray(copies & (recent_sum(copies, _MONTH) >= _COPIES))


def _near_copies(bars: SymbolBars, after: Ints, gap: Floats, move: Floats) -> Bools:
    """Opens that leave out the night's move, as an index's does while most of its stocks have yet to trade.

    Either the gaps have been next to nothing, or they have been small and the first bar has gone on to finish
    them. Each open is judged by the sessions before it alone.
    """
    if bars.size > DAY:  # A night is compared with one day's trading.
        move /= np.sqrt(bars.size / DAY * 5 / 7)
    if (unknown := np.isnan(gap)).any():
        gap[unknown] = move[unknown] = 0
    gaps, moves = np.abs(gap), np.abs(move)
    # One split or bad price must not outweigh the other sessions.
    whole = gaps + moves
    most = _earlier(whole, _MONTH) * (2 / _MONTH)
    large = np.flatnonzero(whole > most)
    large = large[most[large] > 0]
    weight = most[large] / whole[large]
    gaps[large] *= weight
    moves[large] *= weight

    gap_totals, move_totals = _totals(gaps), _totals(moves)
    all_gaps, all_moves = _within(gap_totals, _QUARTER), _within(move_totals, _QUARTER)
    tiny = all_gaps < _TINY * all_moves
    tiny |= _within(gap_totals, _MONTH) < _TINY_FOR_A_MONTH * _within(move_totals, _MONTH)
    tiny[:_MONTH] = False
    if tiny.any():
        # Gaps that grow a little after months of copies are no truer for it.
        tiny |= (_earlier(tiny, _YEAR - _QUARTER) >= _QUARTER) & (all_gaps < _SMALL / 2 * all_moves)
        tiny &= ~_trades_overnight(bars, after, gaps, moves)
    lagging = all_gaps < _SMALL * all_moves
    lagging[:_MONTH] = False
    if lagging.any():
        product = gaps * moves
        agreement = _earlier(np.copysign(np.sqrt(product), gap * move), _YEAR)
        squared, variance = agreement * np.abs(agreement), _earlier(product, _YEAR)
        # It takes four standard errors of agreement, or three where the gaps are smallest.
        lagging &= squared > 3**2 * variance
        if lagging.any():
            lagging &= (squared > 4**2 * variance) | (all_gaps < _SMALL / 3 * all_moves)
    return np.asarray((tiny | lagging) & ~unknown)


def _trades_overnight(bars: SymbolBars, after: Ints, gaps: Floats, moves: Floats) -> Bools:
    """Where small gaps are true ones, because the market hardly shuts between Monday and Friday."""
    if bars.intraday:
        shut = bars.time[after] - bars.time[after - 1]
        return np.asarray(_earlier(shut < DAY // 4, _MONTH) > 0) | (
            np.diff(bars.time[after], prepend=0) > 2 * shut
        )
    weekend = np.diff(bars.sessions) > 1

    def typical(sizes: Floats, among: Bools) -> Array:
        """A mean of square roots, which one large gap hardly moves."""
        return (_earlier(np.sqrt(sizes) * among, _YEAR) / np.maximum(_earlier(among, _YEAR), 1)) ** 2

    least = np.maximum(3 * typical(gaps, ~weekend), _TINY_FOR_A_MONTH * typical(moves, ~weekend))
    return np.asarray((least > 0) & (typical(gaps, weekend) > least))


def _earlier(values: Array, window: int) -> Array:
    """The sum of so many values before each one."""
    return _within(_totals(values), window)


def _totals(values: Array) -> Floats:
    """The sum of all the values before each one, after a year of zeros."""
    totals = np.zeros(_YEAR + len(values))
    np.cumsum(values[:-1], out=totals[_YEAR + 1 :])
    return totals


def _within(totals: Floats, window: int) -> Floats:
    return totals[_YEAR:] - totals[_YEAR - window : -window]
