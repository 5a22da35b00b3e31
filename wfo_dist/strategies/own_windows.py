"""Measures the windows that a rule computes for itself: with pandas, TA-Lib, NumPy or a loop.

The rule is run on made-up bars, so that no later bar can move the answer, and again from several later starts.
Each series that its code holds or is handed is compared between the runs. A window shows as a stretch at the
start that is missing or different, and equally long from every start. A position that is held until a signal
also depends on the start, but for a length that varies, and is no warm-up.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache
from types import FrameType
from typing import Any, NamedTuple

import numpy as np

from wfo_dist.arrays import Floats
from wfo_dist.data.instrument import Instrument
from wfo_dist.errors import StrategyError, StudyError
from wfo_dist.indicators.memo import Memo, is_pandas
from wfo_dist.strategies.definition import Strategy
from wfo_dist.strategies.evaluator import Evaluator
from wfo_dist.strategies.orders import Orders
from wfo_dist.strategies.tracing.library_steps import stated_window
from wfo_dist.strategies.user_code.watching import watching
from wfo_dist.study.cells import Parameters

_FEWEST_BARS, _MOST_BARS = 4096, 1 << 18
_MOST_SERIES = 512
_STARTS, _STARTS_FOR_TARGETS, _MISSED_ENTRIES = 7, 32, 4
_TOLERANCE = 1e-9
_SPANS_TO_SETTLE = 10  # An exponential average forgets its start, to that tolerance, in about so many spans.


class Needs(NamedTuple):
    """The bars needed by the longest window that can be counted exactly, and roughly by any other."""

    exact: int
    rough: int


def own_windows(strategy: Strategy, instrument: Instrument, parameters: Parameters, known: int) -> Needs:
    """What one cell needs. Windows of up to `known` bars are not looked for."""
    windows = [value for value in (strategy.defaults | parameters).values() if type(value) is int]
    length = min(max(_FEWEST_BARS, 8 * max([known, *windows])), _MOST_BARS)
    # A rule that looks its dates up in a table, say, works on the real bars only.
    for bars in (_made_up(instrument, length), instrument.take(slice(length))):
        with suppress(StrategyError):
            return _WindowFinder(strategy, bars, parameters).measure(known)
    raise unknown_warmup(strategy, "fails on bars that start later, so it cannot be measured")


def unknown_warmup(strategy: Strategy, cause: str) -> StudyError:
    return StudyError(
        f"validation.warmup is missing, and {strategy.name} has code beside its library indicators that {cause}. "
        "Give the sessions it needs before its targets mean anything, there or as @strategy(warmup=...)."
    )


class _Replay(Memo):
    """Notes what declared indicators return or, given those results, hands them back from bar `start` on."""

    def __init__(self, bars: int, results: list[Any] | None = None, start: int = 0) -> None:
        super().__init__(bars)
        self.results: list[Any] = []
        self.is_inside = False
        self._given, self._start = iter(results or ()), start

    def call(self, function: Callable[..., Any], arguments: Sequence[Any], needs: Any = None) -> Any:
        if self.is_inside or needs is None or needs(*arguments) is None:
            return function(*arguments)
        self.is_inside = True
        try:
            result = function(*arguments)
        finally:
            self.is_inside = False
        self.results.append(result)
        given: Any = next(self._given, None)
        if isinstance(result, np.ndarray) and np.shape(given) == (self._start + len(result),):
            return given[self._start :]
        return result


@dataclass
class _WatchedCall:
    """One call of the rule, with the series seen in its own code, by where they were seen."""

    start: int
    bars: int
    memo: _Replay
    result: Any = None
    series: dict[Any, Floats] = field(default_factory=dict)
    stated: int = 0  # The most bars that a pandas window says it needs
    _visits: Counter[Any] = field(default_factory=Counter)

    def see(self, frame: FrameType, values: dict[str, Any]) -> None:
        if frame.f_back is not None and len(self.series) < _MOST_SERIES:
            for name, value in values.items():
                self.stated = max(self.stated, stated_window(value))
                for series in _series_in(value, self.bars):
                    place = frame.f_back.f_code, frame.f_back.f_lasti, frame.f_code, name
                    self._visits[place] += 1
                    self.series[place, self._visits[place]] = series


class _WindowFinder:
    def __init__(self, strategy: Strategy, instrument: Instrument, parameters: Parameters) -> None:
        self._strategy, self._instrument, self._parameters = strategy, instrument, parameters
        fitting = Evaluator(strategy, instrument, training=slice(None))
        if strategy.is_fitted:
            fitting.call(parameters)
        self._fits = fitting.fits
        self._whole = self._run(0)
        bars = np.random.default_rng(0).uniform(0.2, 0.45, _STARTS_FOR_TARGETS) * len(instrument)
        self._starts = np.searchsorted(instrument.session, instrument.session[bars.astype(int)]).tolist()
        self._replayed = lru_cache(_STARTS)(lambda start: self._run(start, self._whole.memo.results))

    def measure(self, known: int) -> Needs:
        exact, rough = max(known, self._whole.stated), 0
        for needs in self._longer(self._run, _until_first_value, exact).values():
            if min(needs) == max(needs):
                exact = max(exact, needs[0])
            elif min(needs) - known > 0.7 * (max(needs) - known):  # It counts days or months, not bars.
                rough = max(rough, *needs)
        for place, needs in self._longer(self._replayed, self._until_settled, exact).items():
            if min(needs) == max(needs):
                exact = max(exact, needs[0])
            elif min(needs) > 0.7 * max(needs) and not np.isnan(self._whole.series[place][0]):
                rough = max(rough, min(needs) // _SPANS_TO_SETTLE if self._fades(place) else max(needs))
        return Needs(exact, max(rough, self._until_first_entry(exact)))

    def _run(self, start: int, results: list[Any] | None = None) -> _WatchedCall:
        instrument = self._instrument.take(slice(start, None))
        run = _WatchedCall(start, len(instrument), _Replay(len(instrument), results, start))
        evaluator = Evaluator(self._strategy, instrument, training=slice(None), memo=run.memo)
        evaluator.fits = self._fits
        with watching(run.see, lambda: run.memo.is_inside):
            run.result = evaluator.call(self._parameters)
        return run

    def _longer(
        self, run_from: Callable[[int], _WatchedCall], needed: Callable[[_WatchedCall, Any], int], known: int
    ) -> dict[Any, list[int]]:
        """The series that need more than `known` bars from every start, with what they need from each."""
        found: dict[Any, list[int]] = {place: [] for place in self._whole.series}
        for start in self._starts[:_STARTS]:
            if not found:
                break
            run = run_from(start)
            needs = {place: needed(run, place) for place in found if place in run.series}
            found = {place: [*found[place], need] for place, need in needs.items() if need > known}
        return found

    def _errors(self, run: _WatchedCall, place: Any) -> Floats:
        """How far a series is from the whole run's on the same bars, as a share of its size."""
        own, whole = run.series[place][: run.bars], self._whole.series[place][run.start : self._whole.bars]
        if len(own) != len(whole):
            return np.ones(run.bars)
        own, whole = (np.nan_to_num(values, posinf=0, neginf=0) for values in (own, whole))
        return np.abs(own - whole) / (np.abs(whole).max() or 1)

    def _until_settled(self, run: _WatchedCall, place: Any) -> int:
        """0 for a series that never forgets its start, such as a running total."""
        differing = np.flatnonzero(self._errors(run, place) > _TOLERANCE)
        return int(differing[-1]) + 2 if len(differing) and differing[-1] < 0.95 * run.bars else 0

    def _fades(self, place: Any) -> bool:
        """Whether the start is forgotten gradually, as by an exponential average."""
        errors = self._errors(self._replayed(self._starts[0]), place)
        return bool(errors[errors > _TOLERANCE][-3:].max() < 100 * _TOLERANCE)

    def _until_first_entry(self, known: int) -> int:
        """For a loop that shows no series: the bars before it ever trades, if it misses entries until then."""
        whole = _targets(self._whole)
        if whole is None:
            return 0
        first = len(whole)
        for start in self._starts:
            targets = _targets(self._replayed(start))
            if targets is not None and (changes := np.flatnonzero(targets != targets[0])).size:
                first = min(first, int(changes[0]))
            if targets is None or targets[0] != whole[0] or first <= known:
                return 0
        is_idle = whole == whole[0]
        entries = np.append(False, is_idle[:-1] & ~is_idle[1:])
        missed = sum(entries[start + known : start + first].sum() for start in self._starts)
        return first + 1 if missed >= _MISSED_ENTRIES and first < len(whole) else 0


def _until_first_value(run: _WatchedCall, place: Any) -> int:
    """A series that is shorter than the bars, as from `np.convolve(..., "valid")`, lacks the first ones."""
    missing = np.isnan(series := run.series[place])
    if missing.all() or len(series) <= 0.75 * run.bars:
        return 0
    return max(run.bars - len(series), 0) + int(missing.argmin()) + 1


def _targets(run: _WatchedCall) -> Floats | None:
    first = run.result[0] if isinstance(run.result, tuple) and run.result else run.result
    is_series = (isinstance(first, np.ndarray | list) or is_pandas(first)) and len(first) == run.bars
    try:
        return np.nan_to_num(np.asarray(first, float).reshape(run.bars)) if is_series else None
    except (TypeError, ValueError):
        return None


def _series_in(value: Any, bars: int) -> Iterator[Floats]:
    if isinstance(value, Orders):
        value = [slot.price for slot in value.slots()]
    if isinstance(value, tuple | list | dict) and len(value) < _MOST_SERIES:
        for part in value.values() if isinstance(value, dict) else value:
            yield from _series_in(part, bars) if not isinstance(part, tuple | list | dict) else ()
    elif is_pandas(value) and value.ndim == 2:
        for _, column in value.items():
            yield from _series_in(column, bars)
    elif is_pandas(value) or isinstance(value, np.ndarray):
        is_long = value.ndim == 1 and 2 * len(value) > bars
        yield from [np.asarray(value)] if is_long and value.dtype == np.float64 else ()


def _made_up(instrument: Instrument, length: int, seed: int = 0) -> Instrument:
    """Random prices under the instrument's columns, at the times of its first sessions, repeated."""
    days = np.unique(instrument.session[: 1 << 16])[:2]
    week = np.timedelta64(7, "D")
    first = instrument.session < days[0] + week
    # Bars of a week or longer repeat at their own pace.
    period = week if len(days) < 2 else max(week, days[1] - days[0])
    shifts = (np.arange(length) // first.sum()) * period
    time, session = (
        np.resize(values[first], length) + shifts for values in (instrument.time, instrument.session)
    )

    random = np.random.default_rng(seed)
    step = 0.015 / np.sqrt(np.count_nonzero(instrument.session == days[0]))

    def walk(start: float) -> Floats:
        return start * np.exp(np.cumsum(random.normal(0, step, length)))

    close = walk(abs(instrument.columns["close"][0]) or 1.0)
    opens = np.append(close[0], close[:-1]) * np.exp(random.normal(0, step / 3, length))
    reach = np.exp(np.abs(random.normal(0, step / 2, (2, length))))
    made = {"open": opens, "close": close, "volume": np.round(1e6 * np.exp(random.normal(0, 0.5, length)))}
    made |= {"high": np.maximum(opens, close) * reach[0], "low": np.minimum(opens, close) / reach[1]}
    columns = {name: made[name] if name in made else walk(1.0) for name in instrument.columns}
    legs = tuple(_made_up(leg, length, seed + number) for number, leg in enumerate(instrument.legs))
    whole = replace(instrument, time=time, session=session, columns=columns, fill_open=opens, legs=legs)
    return whole.take(slice(None))
