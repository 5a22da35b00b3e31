"""Comparing instruments with each other. A bar's result depends on no later bar, and only on live instruments."""

from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np

from wfo_dist.arrays import Array, Bools, Floats, Ints
from wfo_dist.errors import some, suggestion
from wfo_dist.indicators.decorators import Series, frozen
from wfo_dist.indicators.memo import is_pandas
from wfo_dist.jit import kernel

Helper = TypeVar("Helper", bound=Callable[..., Any])

MOST_INSTRUMENTS = 10_000
HELPERS: list[str] = []  # The names of those that tracing records
_PLACE, _MISSING = (1 << 14) - 1, 1 << 62  # A sorting key ends with its instrument's place.
_SORTED_AT_ONCE = 1 << 15  # Values, which stay in the CPU's cache
_U = np.uint64


class Ranking(NamedTuple):
    order: Array  # [bar, rank]: the symbols' places, as uint16
    counts: Ints  # By bar: how many are ranked, of those that are live and have a value


def ranking(values: Array, live: Bools, descending: bool, most: int = MOST_INSTRUMENTS) -> Ranking:
    """A tie goes to the earlier symbol. It may stop after the first `most`.

    NumPy sorts numbers several times as fast as it finds their order, so each value's last bits give way to its
    place, and any that are then alike are put right afterwards.
    """
    found = Ranking(np.empty(live.shape, np.uint16), np.empty(len(live), np.int64))
    step = _SORTED_AT_ONCE // max(live.shape[1], 1)
    room = np.empty((min(step, len(live)), live.shape[1]), np.int64)
    for first in range(0, len(live), step):
        bars = slice(first, first + step)
        own = frozen(np.ascontiguousarray(values[bars], np.float64))
        keys = room[: len(own)]
        _write_keys(own, frozen(np.ascontiguousarray(live[bars])), descending, keys, found.counts[bars])
        if _leaders_apart(keys, most):
            np.minimum(found.counts[bars], most, out=found.counts[bars])
        else:
            keys.view(np.float64).sort()
        _read_keys(own, keys, found.counts[bars], -1.0 if descending else 1.0, found.order[bars])
    return found


def _leaders_apart(keys: Ints, most: int) -> bool:
    """Sort only each bar's first `most` keys, if that saves time. False unless they are surely the first values."""
    if not 0 < 3 * most < keys.shape[1]:
        return False
    keys.view(np.float64).partition(most)
    keys.view(np.float64)[:, :most].sort()
    last, following = keys[:, most - 1], keys[:, most]
    return bool((((last ^ following) > _PLACE) | (following >= _MISSING)).all())


def whole_count(count: Any) -> int:
    if type(count) is int and count >= 0:
        return count
    if isinstance(count, bool) or not (np.ndim(count) == 0 and 0 <= count < np.inf and count == int(count)):
        raise ValueError(f"a count is a whole number, 0 or more, not {count!r}. For a share, give `fraction`")
    return int(count)


def _helper(method: Helper) -> Helper:
    """Takes its values as an array or a DataFrame, and answers alike."""
    HELPERS.append(method.__name__)

    @wraps(method)
    def public(self: "CrossSection", values: Series, *arguments: Any, **named: Any) -> Series:
        result = method(self, self.table(values), *arguments, **named)
        return self._labelled(result) if is_pandas(values) and result.shape == self.live.shape else result

    return cast(Helper, public)


class CrossSection:
    """`within` compares instruments only with others of their group.

    It is "sector", for `execution.sectors`; a dict from symbol to group; or numbers by [bar, symbol].
    """

    symbols: Sequence[str]
    live: Bools
    _sector_of: Mapping[str, str]
    _periods: Bools  # The bars that end a period of `rebalance`

    @_helper
    def top(
        self,
        values: Series,
        count: int | None = None,
        *,
        fraction: float | None = None,
        keep: int | None = None,
        within: Any = None,
    ) -> Series:
        """True for the `count` highest values, or for that `fraction` of them, rounded up.

        With `keep`, an instrument stays until its rank is worse than that, and only free places are filled.
        """
        return self._leading(values, True, count, fraction, keep, within)

    @_helper
    def bottom(
        self,
        values: Series,
        count: int | None = None,
        *,
        fraction: float | None = None,
        keep: int | None = None,
        within: Any = None,
    ) -> Series:
        """As `top`, for the lowest values."""
        return self._leading(values, False, count, fraction, keep, within)

    @_helper
    def rank(self, values: Series, *, ascending: bool = False, within: Any = None) -> Series:
        """1 for the highest value, or for the lowest if `ascending`. NaN without a value."""
        return _ranks(*ranking(values, self.live, not ascending), *self._groups(within))

    @_helper
    def demean(self, values: Series, *, within: Any = None) -> Series:
        """Each value less the mean of its bar's."""
        return _centred(self._known(values), *self._groups(within), False)

    @_helper
    def zscore(self, values: Series, *, within: Any = None) -> Series:
        """Sample deviations from the mean of its bar's values; 0 where they are all equal."""
        return _centred(self._known(values), *self._groups(within), True)

    @_helper
    def total(self, values: Series) -> Series:
        """The sum of each bar's values, as a [bar, 1] array."""
        return _totals(self._known(values))

    @_helper
    def normalise(self, values: Series) -> Series:
        """Weights in proportion to the values, whose sizes add up to 1."""
        known = np.nan_to_num(self._known(values))
        total = _totals(frozen(np.abs(known)))
        return np.divide(known, total, out=known, where=total > 0)

    @_helper
    def equal_weights(self, held: Series) -> Series:
        """Equal sizes that add up to 1, for whatever is true or not 0. A negative value is a short."""
        return self.normalise(np.sign(held.astype(float)))

    @_helper
    def cap(self, weights: Series, most: float) -> Series:
        """No weight larger than `most`. What is taken goes to the others on its side, as far as they have room."""
        if not most > 0:
            raise ValueError(f"a cap on weights must be above 0, not {most!r}")
        return _capped(self._known(weights), float(most))

    @_helper
    def _by_risk(self, held: Series, volatility: Floats) -> Series:
        return self.normalise(np.sign(held.astype(float)) / volatility)

    def table(self, values: Series) -> Array:
        """An array or a DataFrame, as an array by [bar, symbol]."""
        if np.shape(values) != self.live.shape:
            raise ValueError(
                f"it needs values of shape {self.live.shape}, [bar, symbol], not {np.shape(values)}"
            )
        return np.asarray(values)

    def _labelled(self, values: Array) -> Series:
        return values

    def _known(self, values: Array) -> Floats:
        return frozen(np.ascontiguousarray(np.where(self.live & np.isfinite(values), values, np.nan), float))

    def _leading(
        self, values: Array, descending: bool, count: Any, fraction: Any, keep: Any, within: Any
    ) -> Bools:
        if (count is None) == (fraction is None):
            raise ValueError("give either a count, as in top(values, 10), or a fraction")
        if fraction is not None and (keep is not None or not 0 <= fraction <= 1):
            raise ValueError(f"a fraction is from 0 to 1, not {fraction!r}, and cannot go with `keep`")
        count = 0 if count is None else whole_count(count)
        if keep is not None and whole_count(keep) < count:
            raise ValueError(
                f"keep = {keep} is the worst rank that stays, so it cannot be below count = {count}"
            )
        (order, counts), (groups, kinds) = ranking(values, self.live, descending), self._groups(within)
        periods = frozen(np.ascontiguousarray(self._periods))
        return _first(order, counts, groups, kinds, count, float(fraction or 0), int(keep or 0), periods)

    def _groups(self, within: Any) -> tuple[Ints, int]:
        """By [bar, symbol], or one row for all bars: each group's number, or -1. Then how many there are."""
        if within is None:
            return np.zeros((1, len(self.symbols)), np.int64), 1
        if isinstance(within, str):
            if within != "sector" or not self._sector_of:
                hint = suggestion(within, ["sector"]) if within != "sector" else "Give execution.sectors."
                raise ValueError(f"there are no groups for within={within!r}. {hint}")
            within = self._sector_of
        if isinstance(within, Mapping) or (is_pandas(within) and within.ndim == 1):
            if missing := [symbol for symbol in self.symbols if symbol not in within]:
                raise ValueError(f"these have no group: {some(missing)}. Give every symbol one")
            names, numbers = np.unique([str(within[symbol]) for symbol in self.symbols], return_inverse=True)
            return numbers[None], len(names)
        codes = self.table(within).astype(float, order="C")
        names = np.unique(codes[~np.isnan(codes)])
        return np.where(np.isnan(codes), -1, np.searchsorted(names, codes)), len(names)


@kernel
def _write_keys(values: Floats, live: Bools, descending: bool, keys: Ints, counts: Ints) -> None:
    """Read as floats, the keys are positive and in the values' order."""
    flip = -1 if descending else 0
    for bar in range(len(keys)):
        own, bits, count = values[bar], values[bar].view(np.int64), 0
        for place in range(len(own)):
            number = bits[place] if own[place] != 0 else 0  # -0.0 is 0.
            number = number ^ ((number >> 63) & 0x7FFFFFFFFFFFFFFF) ^ flip
            key = np.int64((_U(number) ^ _U(1 << 63)) >> _U(2)) & ~_PLACE
            counted = live[bar, place] & (own[place] == own[place])
            keys[bar, place], count = (key if counted else _MISSING) | place, count + counted
        counts[bar] = count


@kernel
def _read_keys(values: Floats, keys: Ints, counts: Ints, sign: float, order: Array) -> None:
    for bar in range(len(keys)):
        own, places, alike = keys[bar], order[bar], 0
        for rank in range(_U(counts[bar])):
            places[rank] = own[rank] & _PLACE
        for rank in range(_U(1), _U(counts[bar])):
            alike += (own[rank] ^ own[rank - _U(1)]) <= _PLACE
        for rank in range(1, counts[bar] if alike else 0):
            place, at = places[rank], rank
            while at and sign * values[bar, place] < sign * values[bar, places[at - 1]]:
                places[at], at = places[at - 1], at - 1
            places[at] = place


@kernel
def _ranks(order: Array, counts: Ints, groups: Ints, count: int) -> Floats:
    ranks, reached = np.full(order.shape, np.nan), np.zeros(count)
    for bar in range(len(order)):
        group_of, reached[:] = groups[min(bar, len(groups) - 1)], 0
        for place in order[bar, : counts[bar]]:
            group = group_of[place]
            if group >= 0:
                ranks[bar, place] = reached[group] = reached[group] + 1
    return ranks


@kernel
def _first(
    order: Array,
    counts: Ints,
    groups: Ints,
    count: int,
    most: int,
    fraction: float,
    keep: int,
    periods: Bools,
) -> Bools:
    chosen, held = np.zeros(order.shape, np.bool_), np.zeros(order.shape[1], np.bool_)
    reached, free = np.zeros(count, np.int64), np.zeros(count, np.int64)
    for bar in range(len(order)):
        group_of, ranked = groups[min(bar, len(groups) - 1)], order[bar, : counts[bar]]
        reached[:], free[:] = 0, most
        for place in ranked[: len(ranked) if keep or fraction else 0]:
            group = group_of[place]
            if group >= 0:
                reached[group] += 1
                chosen[bar, place] = held[place] and reached[group] <= keep and free[group] > 0
                free[group] -= chosen[bar, place]
        for group in range(count if fraction else 0):
            free[group] = np.ceil(fraction * reached[group] - 1e-9)
        for place in ranked:
            group = group_of[place]
            if group >= 0 and free[group] and not chosen[bar, place]:
                chosen[bar, place], free[group] = True, free[group] - 1
        for place in range(len(held) if keep and periods[bar] else 0):
            held[place] = chosen[bar, place]
    return chosen


@kernel
def _centred(values: Floats, groups: Ints, count: int, scaled: bool) -> Floats:
    """Measured from a value in the group, so that equal ones give exactly 0."""
    result, sums = np.full(values.shape, np.nan), np.zeros((count, 4))
    for bar in range(len(values)):
        own, group_of, sums[:] = values[bar], groups[min(bar, len(groups) - 1)], 0
        for place in range(len(own)):
            group = group_of[place]
            if group >= 0 and not np.isnan(own[place]):
                sums[group, 1] = sums[group, 1] if sums[group, 0] else own[place]
                sums[group, 0] += 1
                sums[group, 2] += own[place] - sums[group, 1]
        for place in range(len(own)):
            group = group_of[place]
            if group >= 0 and not np.isnan(own[place]):
                result[bar, place] = own[place] - sums[group, 1] - sums[group, 2] / sums[group, 0]
                sums[group, 3] += result[bar, place] ** 2
        for place in range(len(own) if scaled else 0):
            group = group_of[place]
            if group >= 0 and sums[group, 3] > 0:
                result[bar, place] /= np.sqrt(sums[group, 3] / (sums[group, 0] - 1))
    return result


@kernel
def _totals(values: Floats) -> Floats:
    """In order, so that an instrument which lists later changes no bit."""
    totals = np.zeros((len(values), 1))
    for bar in range(len(values)):
        total = 0.0
        for value in values[bar]:
            total += 0.0 if np.isnan(value) else value
        totals[bar, 0] = total
    return totals


@kernel
def _capped(weights: Floats, most: float) -> Floats:
    result = np.zeros(weights.shape)
    for bar in range(len(weights)):
        for side in (1.0, -1.0):
            scale, capped = 1.0, 0
            while True:
                taken, rest, count = 0.0, 0.0, 0
                for weight in weights[bar]:
                    if side * weight * scale > most:
                        taken, count = taken + side * weight - most, count + 1
                    elif side * weight > 0:
                        rest += side * weight
                if count <= capped or not rest:
                    break
                scale, capped = max(scale, 1 + taken / rest), count
            for place in range(weights.shape[1]):
                if side * weights[bar, place] > 0:
                    result[bar, place] = side * min(side * weights[bar, place] * scale, most)
    return result
