"""Whether a column of numbers was worked out from later prices, which no cutting of the bars would show."""

import numpy as np

from wfo_dist.arrays import Floats

_LONGEST_LEAD, _PAST_RETURNS = 260, 12
# Chance gives at most about 5 standard errors over all the leads tried. Real signals correlate far less.
_STANDARD_ERRORS = 6.5
FEWEST_BARS = _STANDARD_ERRORS**2
_BEYOND_ANY_SIGNAL = 0.3  # On daily bars, that is a Sharpe ratio of nearly 5.
_MOST_BARS, _FEWEST_CHANGES = 8192, 20


def leak_in(values: Floats, close: Floats) -> str | None:
    """How a column gives away later closes, if it plainly does."""
    present = np.flatnonzero(np.isfinite(values))
    if len(present) < FEWEST_BARS or np.ptp(values[present]) == 0:
        return None
    if _is_scaled_on_all_bars(values[present], close[present]):
        return (
            "is scaled by figures from the whole sample, such as its mean, which were not known at the time"
        )
    recent = slice(max(present[0], present[-1] - _MOST_BARS), present[-1] + 1)
    values, close = values[recent], close[recent]
    if ahead := _labelled_horizon(values, close):
        return f"says exactly how the price moves over the next {ahead} bar(s)"
    if ahead := Foresight(close, _BEYOND_ANY_SIGNAL).lead(values):
        return f"foretells returns up to {ahead} bar(s) ahead far better than any real signal"
    return None


def _is_scaled_on_all_bars(values: Floats, close: Floats) -> bool:
    """A z-score has a mean of exactly 0 and a deviation of 1. One of the close shows in any part of the sample too."""
    if len(np.unique(values[:100])) <= 3:  # Evenly split signs have that mean and deviation by chance.
        return False
    if abs(values.mean()) < 1e-5 and min(abs(values.std(ddof=ddof) - 1) for ddof in (0, 1)) < 1e-5:
        return True
    if close.min() <= 0 or np.ptp(close) == 0 or abs(np.corrcoef(values, close)[0, 1]) < 1 - 1e-7:
        return False
    # Its zero is a price that is only reached later, where a return since the first bar starts at zero.
    return bool(values.min() <= 0 <= values.max() and abs(values[0]) > 0.2 * values.std())


def _labelled_horizon(values: Floats, close: Floats) -> int:
    """The bars ahead over which a label's highest class always has a higher return than its lowest, or 0."""
    top, bottom = (np.flatnonzero(values == extreme(values)) for extreme in (np.nanmax, np.nanmin))
    changes = np.count_nonzero(np.diff(top) > 1), np.count_nonzero(np.diff(bottom) > 1)
    if min(changes) < _FEWEST_CHANGES:
        return 0
    with np.errstate(all="ignore"):
        for ahead in range(1, min(_LONGEST_LEAD, len(close) // 4)):
            coming = (close[ahead:] - close[:-ahead]) / np.abs(close[:-ahead])
            high, low = (coming[rows[: rows.searchsorted(len(coming))]] for rows in (top, bottom))
            if min(len(high), len(low)) >= _FEWEST_CHANGES and (
                high.min() > low.max() or high.max() < low.min()
            ):
                # Made-up prices that follow a wave repeat their past moves, so a label of those fits too.
                return ahead if len(np.unique(coming.round(9))) > len(coming) // 4 else 0
    return 0


class Foresight:
    """Rank correlations of a series with the later returns of some closes, at every lead at once."""

    def __init__(self, close: Floats, least_correlation: float) -> None:
        changes = np.diff(close, prepend=close[0])
        returns = changes / np.maximum(np.abs(close - changes), 1e-300)
        self._recent = np.hstack(
            [_recent(changes / (changes.std() or 1)), _recent(returns / (returns.std() or 1))]
        )
        # Stale prices make returns follow each other, which is no foresight.
        coming, past = _ranks(returns[1:]), _recent(_ranks(returns))[:-1]
        surprises = _ranks(coming - past @ np.linalg.lstsq(past, coming, rcond=None)[0])
        self._count, self._size = len(surprises), 1 << (2 * len(surprises)).bit_length()
        self._spectrum = np.fft.rfft(surprises, self._size)
        # If the close itself seems to know more, as on a made-up wave, then so may any honest column.
        by_chance = _STANDARD_ERRORS / np.sqrt(self._count)
        own = self._correlations(close, self._count).max()
        self._least = max(least_correlation, by_chance, 2 * own * (own > by_chance))

    def lead(self, values: Floats) -> int:
        """The most rows ahead that the series knows, or 0."""
        return int(np.flatnonzero(self._correlations(values) > self._least).max(initial=-1)) + 1

    def _correlations(self, values: Floats, leads: int = _LONGEST_LEAD) -> Floats:
        """By lead from 1. A centred mean of any length gives itself away in the change of its change."""
        with np.errstate(all="ignore"):
            change = np.diff(values, prepend=np.nan)
            second = np.diff(change, prepend=np.nan)
            present = np.isfinite(second)
            recent = self._recent[present]
            weights = np.linalg.lstsq(recent.T @ recent, second[present] @ recent, rcond=None)[0]
            unexplained = second - self._recent @ weights
        forms = [_ranks(form[:-1]) for form in (values, change, second, unexplained)]
        products = np.fft.irfft(np.fft.rfft(forms, self._size).conj() * self._spectrum, self._size)
        return np.asarray(np.abs(products[:, : min(leads, self._count // 2)]).max(0) / self._count)


def _recent(values: Floats) -> Floats:
    """Each value with the few before it."""
    padded = np.append(np.zeros(_PAST_RETURNS - 1), values)
    return np.lib.stride_tricks.sliding_window_view(padded, _PAST_RETURNS)


def _ranks(values: Floats) -> Floats:
    """With mean 0 and deviation 1. Equal values share a rank, and a missing value gets 0."""
    ranks, present = np.zeros(len(values)), np.isfinite(values)
    _, which, counts = np.unique(values[present], return_inverse=True, return_counts=True)
    ranks[present] = (np.cumsum(counts) - counts / 2)[which] - present.sum() / 2
    return ranks / (ranks.std() or 1)
