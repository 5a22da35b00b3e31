"""Overnight moves that look like splits which were not adjusted for.

A large ratio speaks for itself (see `bad_prices`). A stock can really lose a third or double overnight, so those
moves are judged by how near they are to a ratio, in the instrument's usual gaps, and by what the volume does.
"""

from collections.abc import Iterator

import numpy as np

from wfo_dist.arrays import Floats
from wfo_dist.data.bars import Events, SymbolBars
from wfo_dist.data.clocks import DAY

VOLUMES_AFTER = 20  # The most sessions that can show whether a move was a split.
_RECENT, _FEWEST_AFTER = 40, 5
_USUAL = np.array([1.5, 2, 2.5, 3, 4, 5, 6, 7, 8, 10, 12, 15, 20, 25, 30, 40, 50, 100])
_SMALL = np.log([6 / 5, 5 / 4, 4 / 3, 3 / 2, 1 / 2])  # New shares for each old one.
_LEAST_PROVABLE = _SMALL[1]


def jumps(bars: SymbolBars, close: Floats, before: Floats, may_split: bool) -> Iterator[Events]:
    """The splits and other large moves. `close` is by session, and `before` the close before each but the first."""
    ratios = close[1:] / before
    rows = np.flatnonzero((ratios < 0.88) | (ratios > 1 / 0.7))
    if not len(rows := rows[ratios[rows] > 0]):
        return
    opens = bars.columns.get("open", bars.columns["close"])[bars.ends[rows]] / before[rows]
    for at, ratio, at_open in zip(rows.tolist(), ratios[rows].tolist(), opens.tolist(), strict=True):
        day = bars.sessions[at + 1]
        # Most large falls come after a true open, and need no closer look.
        gapped = not 0.88 < at_open < 1.9 or bars.size > DAY or np.isnan(bars.fill_open[bars.ends[at]])
        shares = _small_split(bars, close, at + 1) if may_split and gapped else None
        is_large = not 0.7 <= ratio <= 1 / 0.7
        if shares or (is_large and any(distance_to_split(r) < 0.06 for r in (ratio, at_open) if r > 0)):
            yield Events.one(day, "split", ratio)
        elif not 0.55 < ratio < 1 / 0.55:
            yield Events.one(day, "jump", ratio)
        if shares and _is_borne_out(bars, close, at + 1, shares):
            yield Events.one(day, "bad_move", ratio)


def distance_to_split(ratio: float) -> float:
    """How far a move is from the nearest usual split or reverse split, as a fraction of it."""
    return float(np.abs(np.log(max(ratio, 1 / ratio) / _USUAL)).min())


def _small_split(bars: SymbolBars, close: Floats, session: int) -> float | None:
    """The log of a small split ratio, if the night before that session is as such a split would leave it."""
    if session <= _RECENT // 2:
        return None
    start = max(session - _RECENT, 1)
    rows = bars.ends[start - 1 : session]
    first = bars.columns["close"][rows]
    if bars.size <= DAY:  # A weekly bar's split may come after its open.
        opens = bars.fill_open[rows]
        first = np.where(np.isnan(opens), first, opens)
    falls = np.log(close[start - 1 : session] / first)
    shares = float(_SMALL[np.abs(_SMALL - falls[-1]).argmin()])
    if not abs(falls[-1] - shares) <= 0.05:
        return None
    sizes = np.sort(np.abs(falls[:-1]))
    usual = sizes[len(sizes) * 3 // 4]
    if abs(falls[-1] - shares) > max(3 * usual, 0.01) or abs(shares) < max(6 * usual, 1.5 * sizes[-1]):
        return None
    volumes = _log_volumes(bars, start, session + 1)
    is_news = volumes[-1] - np.median(volumes[:-1]) > max(shares, 0) + np.log(2.5)
    return None if is_news else shares


def _is_borne_out(bars: SymbolBars, close: Floats, session: int, shares: float) -> bool:
    """Whether the volume lastingly changes by the ratio while trading stays as calm as before.

    A true crash brings more volume too, but it comes with larger moves, and with most of it on the day.
    """
    start, stop = max(session - _RECENT, 0), min(session + VOLUMES_AFTER, len(close))
    if stop - session < _FEWEST_AFTER or 0 < shares < _LEAST_PROVABLE:
        return False
    moves = np.diff(np.log(close[start:stop]))
    usual, since = (np.abs(each).mean() for each in (moves[: session - start - 1], moves[session - start :]))
    if (
        since > 1.6 * usual
        or abs(moves[session - start - 1] + shares) > 4 * usual
        or abs(shares) < 10 * usual
    ):
        return False
    earlier, later = _log_volumes(bars, start, session), _log_volumes(bars, session, stop)
    shift = (later.mean() - earlier.mean()) / shares
    error = earlier.std() * np.sqrt(1 / len(earlier) + 1 / len(later)) / abs(shares)
    return bool(
        max(0.5, 2.5 * error) < shift < 1 + max(0.5, 3 * error) and later[0] - later.mean() < np.log(2)
    )


def _log_volumes(bars: SymbolBars, start: int, stop: int) -> Floats:
    """By session. NaN where there is none."""
    if "volume" not in bars.columns:
        return np.full(stop - start, np.nan)
    first = bars.ends[start - 1] if start else 0
    volume = np.nan_to_num(bars.columns["volume"][first : bars.ends[stop - 1]])
    totals = np.add.reduceat(volume, np.append(0, bars.ends[start : stop - 1] - first))
    return np.log(np.where(totals > 0, totals, np.nan))
