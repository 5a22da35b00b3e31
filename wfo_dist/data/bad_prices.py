"""Prices that are all but certainly wrong, and those that are only doubtful.

A price is measured twice: as a factor of its neighbours, and in usual moves from close to close. The second
spares a stock that is already collapsing, and a back-adjusted future near zero.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from wfo_dist.arrays import Bools, Floats, Ints
from wfo_dist.data.bars import ROLL_GAP, Events, SymbolBars, recent_sum
from wfo_dist.data.clocks import DAY
from wfo_dist.data.splits import distance_to_split
from wfo_dist.data.suspects import KINDS, date_text, describe
from wfo_dist.errors import DataError
from wfo_dist.study.data import DataSettings

LONGEST_RUN = 5  # Of bad closes, in bars. A longer one is a lasting move.
_RECENT, _LISTED = 20, 40
# Thresholds on a price as a factor of its neighbours.
_ODD, _LIKE_A_SPLIT, _LARGE, _SLIPPED, _BEYOND_ANY_MARKET = 1.2, 1.6, 3.0, 9.0, 30.0
# Thresholds on its distance from them, in usual moves from close to close.
_FAR, _SUDDEN, _VERY_FAR, _EXTREME = 4, 8, 10, 30
_OTHER_PRICES = ("open", "high", "low")
_CERTAIN = {
    **{f"bad_{name}": (name,) for name in ("close", *_OTHER_PRICES)},
    "bad_move": ("close",),
    "bad_range": _OTHER_PRICES,
}
_DOUBTFUL = {
    **{f"odd_{name}": (name,) for name in ("close", *_OTHER_PRICES)},
    **dict.fromkeys(("split", "jump", "reused", "resumed"), ("close",)),
}
_KIND_OF = {float(KINDS[kind]): kind for kind in (*_CERTAIN, *_DOUBTFUL)}
_FIRST_KIND = min(_KIND_OF)
_ROWS_IN_CACHE = 1 << 14


class BadPrice(NamedTuple):
    symbol: str
    day: int
    kind: str
    value: float

    @property
    def certain(self) -> bool:
        return self.kind in _CERTAIN

    @property
    def columns(self) -> tuple[str, ...]:
        return _CERTAIN.get(self.kind) or _DOUBTFUL[self.kind]

    @property
    def lasts(self) -> bool:
        return self.kind in ("bad_move", "split", "jump", "reused", "resumed")

    @property
    def sessions_affected(self) -> int:
        """A wrong close spoils the next session's return too."""
        return 2 if self.kind.endswith("_close") else 1

    def __str__(self) -> str:
        return f"{self.symbol} {date_text(self.day)}: {describe(self.kind, self.value)}"


class Finding(NamedTuple):
    row: int
    kind: str
    factor: float


def bad_prices_in(symbol: str, events: Floats, settings: DataSettings) -> list[BadPrice]:
    """The bad prices among a record's events, except on sessions that the study calls real."""
    real = real_days(symbol, settings)
    return [
        BadPrice(symbol, int(day), _KIND_OF[kind], value)
        for day, kind, value in events.compress(events[:, 1] >= _FIRST_KIND, axis=0).tolist()
        if kind in _KIND_OF and day not in real
    ]


def refusal(
    prices: Sequence[BadPrice], settings: DataSettings, subject: str = "The study would use prices that"
) -> DataError:
    """The error that lists each bad bar once, and then the remedies."""
    by_bar: dict[tuple[str, int], BadPrice] = {}
    for price in sorted(prices, key=lambda price: (price.symbol, price.day, price.columns != ("close",))):
        by_bar.setdefault((price.symbol, price.day), price)
    bars = list(by_bar.values())
    lines = [f"  {price}" for price in bars[:_LISTED]]
    if len(bars) > _LISTED:
        lines.append(f"  ... and {len(bars) - _LISTED:,} more")
    moves = any(price.kind == "bad_move" for price in bars)
    example = f'"{bars[0].symbol}" = [{date_text(bars[0].day)}]'
    ways = [
        'If they are errors, correct the file or drop them: bad_prices = "drop".'
        + " A move that lasts cannot be dropped, but start, end or symbols can leave it out." * moves,
        'If they are splits, give a file of splits and dividends: corporate_actions = "actions.csv", with the '
        "columns symbol, date, split and dividend.",
        f'If they are real, accept them: real_prices = {{ {example} }}, or bad_prices = "accept" for all.',
    ]
    if moves and settings.bad_prices == "drop":
        ways.append(f"A move in the last {LONGEST_RUN} bars is dropped only once the price has come back.")
    return DataError(
        "\n".join(
            [
                f"{subject} are all but certainly wrong:",
                *lines,
                "Under [data]:",
                *(f"  {way}" for way in ways),
            ]
        )
    )


def real_days(symbol: str, settings: DataSettings) -> set[int]:
    return {int(np.datetime64(day, "D").astype(np.int64)) for day in settings.real_prices.get(symbol, ())}


def find_bad_prices(bars: SymbolBars, settings: DataSettings) -> list[Finding]:
    with np.errstate(all="ignore"):
        search = _BadPriceSearch(bars, settings)
        return [*search.closes(), *search.other_prices(), *search.ranges()]


def without_bad_prices(
    bars: SymbolBars, found: list[Finding], real: Collection[int]
) -> tuple[SymbolBars, list[Finding]]:
    """A bad close takes its bar with it, a bad open is missing, and a bad high or low gives way to the others.

    Also returns the findings, with those that were acted on renamed.
    """
    session = bars.session
    dropped = {
        one
        for one in found
        if one.kind in _CERTAIN and one.kind != "bad_move" and session[one.row] not in real
    }
    if not dropped:
        return bars, found
    rows = {
        name: [one.row for one in dropped if name in _CERTAIN[one.kind]] for name in ("close", *_OTHER_PRICES)
    }
    columns, fill_open = dict(bars.columns), bars.fill_open.copy()
    close = columns["close"]
    fill_open[rows["open"]] = np.nan
    for name in (name for name in _OTHER_PRICES if name in columns):
        columns[name], its = columns[name].copy(), rows[name]
        widest = np.fmax if name == "high" else np.fmin
        columns[name][its] = np.nan if name == "open" else widest(columns.get("open", close)[its], close[its])
    kept = np.delete(np.arange(len(close)), rows["close"])
    found = [one._replace(kind="dropped") if one in dropped else one for one in found]
    return replace(bars, columns=columns, fill_open=fill_open).take(kept), found


def standing_closes(bars: SymbolBars, settings: DataSettings, real: Collection[int]) -> Floats:
    """The closes, with the last good one in place of each that would be dropped."""
    search = _BadPriceSearch(bars, settings)
    rows = [one.row for one in search.closes() if one.kind == "bad_close"]
    dropped = np.array(rows, np.int64)[~np.isin(bars.session[rows], list(real))]
    close = search.close.copy()
    close[dropped] = search.trusted[dropped]
    return close


def as_events(found: list[Finding], bars: SymbolBars, final: SymbolBars) -> list[Events]:
    """One event for each session and kind, without the prices that resampling left out of `final`."""
    if not found:
        return []
    session, events = bars.session, dict[tuple[int, str], float]()
    resampled = final.size != bars.size
    kept = {
        name: set(final.columns[name].tolist())
        for name in ("close", *_OTHER_PRICES)
        if resampled and name in final.columns
    }
    # Resampling moves the prices before a roll, so they cannot be looked up.
    rolled = set(final.ends.searchsorted(np.flatnonzero(final.columns.get(ROLL_GAP, ())), "right").tolist())
    for row, kind, factor in found:
        name = kind.partition("_")[2]
        is_moved = name != "close" and final.sessions.searchsorted(session[row]) in rolled
        if name not in kept or is_moved or bars.columns[name][row] in kept[name]:
            events.setdefault((int(session[row]), kind), factor)
    return [Events.one(day, kind, factor) for (day, kind), factor in sorted(events.items())]


class _BadPriceSearch:
    def __init__(self, bars: SymbolBars, settings: DataSettings) -> None:
        self.bars, self.settings, self.close = bars, settings, bars.columns["close"]
        self.roll_gap = bars.columns.get(ROLL_GAP)
        self.trusted = self.close  # With each bad close replaced by the last good one.
        # From this row on, prices may be near zero, where a large factor is an ordinary move.
        self.signed_from = self._first_signed(0)
        self.least = (
            1.03 if bars.intraday else 1.08
        )  # Smaller factors are not worth measuring in usual moves.
        self.wide = self._wide_bars()

    def _wide_bars(self) -> Ints | slice:
        """The few bars whose prices are far apart or out of order. Only their opens, highs and lows can be bad."""
        columns = self.bars.columns
        if not columns.keys() >= set(_OTHER_PRICES):
            return slice(None)

        def is_wide(opens: Floats, high: Floats, low: Floats, close: Floats) -> Bools:
            in_order = (low <= opens) & (opens <= high) & (low <= close) & (close <= high)
            return ~(in_order & (high < low * self.least))

        return _rows_where(is_wide, *(columns[name] for name in (*_OTHER_PRICES, "close")))

    def _first_signed(self, start: int) -> int:
        if self.settings.adjustment == "difference":
            return 0
        later = self.close[start:]
        return start + int(np.argmax(later <= 0)) if later.min() <= 0 else len(self.close)

    def closes(self) -> Iterator[Finding]:
        close = self.close
        moved = close[:-1] if self.roll_gap is None else self._before(close)[1:]
        if not len(rows := _rows_where(self._unlike, close[1:], moved) + 1):
            return
        before = self._before(close)
        usual = _usual_move(close, rows)
        ratios, distances = close[rows] / before[rows], np.abs(close[rows] - before[rows]) / usual
        odd = _is_odd(ratios, distances)
        far = odd | (_factor(ratios) >= _LIKE_A_SPLIT) & (distances >= _FAR)
        judged = 0
        for at in np.flatnonzero(far):
            row, ratio, moves = int(rows[at]), ratios[at], distances[at]
            if row <= judged:
                continue
            large = bool(self._is_large(row, ratio, moves))
            if (back := self._comes_back(row, before[row])) is None:
                # Until later bars tell whether it would be dropped, no series up to here can be final.
                waits = large and self.settings.bad_prices == "drop" and row + LONGEST_RUN >= len(close)
                if waits or (row < self.signed_from and self._is_no_market_move(row, before[row])):
                    yield Finding(row, "bad_move", ratio)
                continue
            judged = back
            if large:
                if self.trusted is close:
                    self.trusted, self.wide = close.copy(), slice(None)
                self.trusted[row:back] = before[row]
                if row <= self.signed_from < back:  # A placeholder such as -1 says nothing of later prices.
                    self.signed_from = self._first_signed(back)
                yield from (Finding(bad, "bad_close", close[bad] / before[row]) for bad in range(row, back))
            elif back == row + 1 and odd[at]:
                yield Finding(row, "odd_close", ratio)

    def other_prices(self) -> Iterator[Finding]:
        """Those far outside the closes on either side. A high or low may also go as far as a good open."""
        columns, opens, before = self.bars.columns, None, None
        for name in (name for name in _OTHER_PRICES if name in columns):
            values = columns[name]
            rows = self._wide_rows(self._unlike, values, self.trusted)
            if name == "open":
                opens, rows = values, rows[values[rows] != 0]  # Zero stands for none.
            if not len(rows):
                continue
            before = self._before(self.trusted) if before is None else before
            others = [self.trusted[rows], before[rows]]
            if name != "open" and opens is not None:
                others.append(np.where(opens[rows] == 0, np.nan, opens[rows]))
            nearest = np.clip(values[rows], np.fmin.reduce(others), np.fmax.reduce(others))
            beyond = values[rows] != nearest
            if not beyond.any():
                continue
            rows, nearest = rows[beyond], nearest[beyond]
            usual = _usual_move(self.close, rows)
            ratio, moves = values[rows] / nearest, np.abs(values[rows] - nearest) / usual
            large = self._is_large(rows, ratio, moves)
            odd = _is_odd(ratio, moves)
            for at in np.flatnonzero(large | odd).tolist():
                yield Finding(int(rows[at]), f"{'bad' if large[at] else 'odd'}_{name}", ratio[at])
            if name == "open" and large.any():
                opens = values.copy()
                opens[rows[large]] = np.nan

    def ranges(self) -> Iterator[Finding]:
        """Closes that keep lying outside their bars, as when only they were adjusted; and opens that do once."""
        columns, close = self.bars.columns, self.close
        if "high" not in columns or "low" not in columns:
            return
        high, low = columns["high"], columns["low"]
        beyond = self._wide_rows(_is_outside, close, low, high)
        if len(beyond) >= _RECENT // 2:
            outside = np.bincount(beyond, minlength=len(close)) > 0
            lasting = outside & (recent_sum(outside, _RECENT) >= _RECENT // 2)
            for row in np.flatnonzero(lasting[: self.signed_from]).tolist():
                yield Finding(row, "bad_range", close[row] / np.clip(close[row], low[row], high[row]))
        opens = self.bars.fill_open
        if len(rows := self._wide_rows(_is_outside, opens, low, high)):
            ratios = opens[rows] / np.clip(opens[rows], low[rows], high[rows])
            odd = (rows < self.signed_from) & ~np.isin(rows, beyond) & (_factor(ratios) < _LARGE)
            yield from (Finding(int(rows[at]), "odd_open", ratios[at]) for at in np.flatnonzero(odd))

    def _unlike(self, values: Floats, others: Floats) -> Bools:
        ratio = values / others
        return (ratio > self.least) | (ratio < 1 / self.least)

    def _wide_rows(self, test: Callable[..., Bools], *columns: Floats) -> Ints:
        if isinstance(self.wide, slice):
            return _rows_where(test, *columns)
        return self.wide[test(*(each[self.wide] for each in columns))] if len(self.wide) else self.wide

    def _before(self, close: Floats) -> Floats:
        """The close before each bar, in that bar's contract."""
        before = np.concatenate((close[:1], close[:-1]))
        if self.roll_gap is not None:
            before[1:] += self.roll_gap[1:]
        return before

    def _is_large(self, rows: Ints | int, ratio: Floats | float, moves: Floats | float) -> Bools:
        signed = np.greater_equal(rows, self.signed_from) | np.less_equal(ratio, 0)
        # The first bars have no usual move to go by, so there it takes a slipped decimal point.
        unmeasured = ~signed & (_factor(ratio) >= _SLIPPED)
        measured = (_factor(ratio) >= _LARGE) & (moves >= np.where(signed, _EXTREME, _FAR))
        return np.where(np.isinf(moves), unmeasured, measured)

    def _comes_back(self, row: int, before: float) -> int | None:
        """The first of the next few bars whose close is again about what it was before `row`."""
        after = slice(row + 1, row + 1 + LONGEST_RUN)
        later = self.close[after] - (0 if self.roll_gap is None else np.cumsum(self.roll_gap[after]))
        if row < self.signed_from:
            back = _factor(later / before) <= min(float(_factor(self.close[row] / before)) ** 0.25, 1.5)
        else:
            back = np.abs(later - before) <= 0.1 * abs(self.close[row] - before)
        # A bad price jumps back. A true one that recovers passes through the prices between.
        between = np.logical_or.accumulate(~back & (_factor(later / before) < _LARGE))
        return row + 1 + int(back.argmax()) if (back & ~between).any() else None

    def _is_no_market_move(self, row: int, before: float) -> bool:
        """Whether a move that lasts is a split or a change of units, rather than news."""
        bars, ratio = self.bars, self.close[row] / before
        factor = float(_factor(ratio))
        if factor < _LIKE_A_SPLIT:
            return False
        number = int(np.searchsorted(bars.ends, row, "right"))
        edges = np.append(0, bars.ends)[max(number - _RECENT - 1, 0) : number + 2]
        earlier = self.close[edges[1:-1] - 1]
        usual = _usual_move(earlier, np.array([len(earlier)]))[0] if len(earlier) else 0.0
        if abs(self.close[row] - before) < _SUDDEN * usual:
            return False
        if factor >= _BEYOND_ANY_MARKET:
            return True
        # News brings a surge of volume. A split only multiplies it by the ratio.
        surge = np.nan
        if "volume" in bars.columns and number:
            volumes = np.add.reduceat(
                np.nan_to_num(bars.columns["volume"][edges[0] : edges[-1]]), edges[:-1] - edges[0]
            )
            surge = volumes[-1] / np.median(volumes[:-1]) or np.nan
        if np.isfinite(surge) and surge > (2 * factor + 1 if ratio < 1 else 5):
            return False
        # A bad last close has had no time to come back.
        if factor >= (5 if usual else _SLIPPED) and row == len(self.close) - 1:
            return True
        if row != edges[-2] or self.settings.adjustment or self.roll_gap is not None:
            return False
        has_open = bars.size <= DAY and not np.isnan(bars.fill_open[row])
        overnight = float(_factor(bars.fill_open[row] / before)) if has_open else factor
        if not usual:  # With no earlier move to go by, only a slipped decimal point is certain.
            return overnight >= _SLIPPED
        if overnight >= 0.92 * (_LARGE if ratio < 1 else 4):
            return (
                overnight >= _SLIPPED or min(distance_to_split(overnight), distance_to_split(factor)) < 0.08
            )
        # Stocks do halve overnight, and a takeover can triple one. So these take an exact ratio and ordinary volume.
        is_large = overnight > (1.9 if ratio < 1 else 2.9)
        return bool(is_large and distance_to_split(overnight) < 0.02 and np.isfinite(surge))


def _rows_where(test: Callable[..., Bools], *columns: Floats) -> Ints:
    """Long columns are tested a piece at a time, so that the test's temporary arrays stay in the CPU's cache."""
    if len(columns[0]) <= _ROWS_IN_CACHE:
        return test(*columns).nonzero()[0]
    pieces = (slice(start, start + _ROWS_IN_CACHE) for start in range(0, len(columns[0]), _ROWS_IN_CACHE))
    return np.concatenate(
        [test(*(each[rows] for each in columns)).nonzero()[0] + rows.start for rows in pieces]
    )


def _is_outside(price: Floats, low: Floats, high: Floats) -> Bools:
    return (price > high * 1.01) | (price < low / 1.01)


def _factor(ratio: Floats | float) -> Floats:
    """How many times larger the larger price is. Infinite if their signs differ."""
    return np.where(np.greater(ratio, 0), np.maximum(ratio, np.divide(1, ratio)), np.inf)


def _is_odd(ratio: Floats, moves: Floats) -> Bools:
    """A calm market, such as a currency, can be far out by a few percent."""
    return np.isfinite(moves) & (moves >= np.where(_factor(ratio) >= _ODD, _VERY_FAR, _EXTREME))


def _usual_move(close: Floats, rows: Ints) -> Floats:
    """The median size of the recent changes before each row, leaving out zeros. 0 if there are none."""
    usual = np.empty(len(rows))
    for start in range(0, len(rows), _ROWS_IN_CACHE):
        some = slice(start, start + _ROWS_IN_CACHE)
        recent = close.take(rows[some, None] + np.arange(-_RECENT - 1, 0), mode="clip")
        sizes = np.abs(recent[:, 1:] - recent[:, :-1])
        sizes.sort()
        usual[some] = sizes[np.arange(len(sizes)), _RECENT - 1 - (sizes != 0).sum(axis=1) // 2]
    return usual
