"""Refuses a strategy whose targets depend on later bars, or on anything but the bars."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from wfo_dist.arrays import Array, Bools
from wfo_dist.bits import unpacked
from wfo_dist.data.instrument import Instrument
from wfo_dist.errors import StrategyError, some
from wfo_dist.indicators.memo import Memo
from wfo_dist.strategies.captured_data import CapturedData
from wfo_dist.strategies.cuts import Cut, Cuts, has_gap
from wfo_dist.strategies.definition import Strategy
from wfo_dist.strategies.evaluator import Evaluator
from wfo_dist.strategies.targets import name_bar
from wfo_dist.strategies.tracing import trace_of, traced_sample
from wfo_dist.strategies.user_code import UserCode
from wfo_dist.strategies.user_code.reading import may_fetch, refusing_fetches
from wfo_dist.study.cells import Cells, Parameters

RERUNS = 256
SLOWEST_RERUN_SECONDS = 0.005  # A slower strategy gets fewer reruns, down to a thirty-second of them.
_LEAST_RERUNS, _LEAST_CAPTURED_RERUNS = 2, 12
_ALWAYS_CHECKED, _SECONDS_A_CHECK = 16, 0.25  # For captured data
_REPEATS = 6
_CELLS_PER_TRACE = 3
_CUTS_TO_DIAGNOSE = 48
_LONGEST_WINDOW = 250
_TOLERANCE = 1e-9  # A convolution or a matrix product rounds differently on data of another length.

_UNREPEATABLE = (
    "It probably uses unseeded random numbers, the clock, or state kept between calls: "
    "make it depend on its arguments alone."
)
_WRAPPING = "the first bars reading the last ones (np.roll, a negative index). Use indicators.lag"
_WHOLE_SAMPLE = "normalising, ranking or fitting on the whole sample. Use a rolling or expanding window"
_BACK_FILLING = "back-filling (bfill, interpolate), which copies later values. Use ffill, or leave NaN"
_NEXT_BAR = "a negative shift (shift(-1), x[i + 1]) or back-filling. Use this bar and earlier ones only"
_SEVERAL_BARS = (
    "a centred window, a negative shift, back-filling or a total over the session, reaching {} or more "
    "bars ahead. Use windows that end at the bar"
)

Compute = Callable[[Any, Instrument], Array]
_captured_seconds: WeakKeyDictionary[UserCode, dict[str, float]] = WeakKeyDictionary()


def check_causality(
    strategy: Strategy,
    instrument: Instrument,
    cells: Cells,
    *,
    seed: int,
    training: slice | None = None,
    reruns: int = RERUNS,
    memo: Memo | None = None,
) -> None:
    """Raise StrategyError if a cell looks ahead or is not repeatable. The cells share about `reruns` calls.

    A fitted step is held at its value: it is given the training bars alone. `memo` may hold the
    indicators of the whole instrument. No rerun sees it.
    """
    evaluator = Evaluator(strategy, instrument, training=training, memo=memo)
    if len(cells) and may_fetch():
        with refusing_fetches():
            Evaluator(strategy, instrument, training=training).call(cells[0])
    if strategy.is_fitted and len(cells):
        _check_fit_repeats(evaluator, cells[0])
    captured = _captured_data(strategy, instrument)
    is_traced = _check_traced(evaluator, cells)
    if is_traced and captured is None:
        return
    cuts = Cuts(instrument)
    for turn, cell in enumerate(cells):
        windows = [value for value in (strategy.defaults | cell).values() if type(value) is int]
        whole = evaluator.targets(cell)
        check = _Check(_rerunner(evaluator, cell), strategy, instrument, evaluator.locate(cell), whole)
        settings = cuts, seed, max(_LEAST_RERUNS, reruns // len(cells)), 2 * sum(map(abs, windows)), turn
        if not is_traced:
            check.run(*settings)
        if captured is not None:
            with _timed(strategy):
                if strategy.is_fitted:
                    _check_fit_window(evaluator, cell, captured)
                replace(check, captured=captured).run(*settings)


def check_causal(
    compute: Compute,
    strategy: Strategy,
    instrument: Instrument,
    *,
    what: str,
    seed: int,
    reruns: int = RERUNS,
) -> None:
    """The same check for any `compute` that gives an array whose last axis is the bars. `what` names it."""
    if may_fetch():
        with refusing_fetches():
            compute(strategy, instrument)
    check = _Check(compute, strategy, instrument, what, np.array(compute(strategy, instrument), float))
    check.run(cuts := Cuts(instrument), seed, reruns, 0, 0)
    if (captured := _captured_data(strategy, instrument)) is not None:
        with _timed(strategy):
            replace(check, captured=captured).run(cuts, seed, reruns, 0, 0)


def _captured_data(strategy: Strategy, instrument: Instrument) -> CapturedData | None:
    """A strategy may capture every instrument's frame, so past a point only some instruments are checked."""
    spent = _captured_seconds.setdefault(strategy.source, {"checks": 0, "seconds": 0.0})
    spent["checks"] += 1
    if spent["checks"] > _ALWAYS_CHECKED and spent["seconds"] > spent["checks"] * _SECONDS_A_CHECK:
        return None
    with _timed(strategy):
        captured = CapturedData(strategy, instrument)
    return captured if captured.tables else None


@contextmanager
def _timed(strategy: Strategy) -> Iterator[None]:
    started = time.process_time()
    yield
    _captured_seconds[strategy.source]["seconds"] += time.process_time() - started


def _check_traced(evaluator: Evaluator, cells: Cells) -> bool:
    """Whether tracing covers the cells. Traced steps cannot look ahead, so they need only match plain calls."""
    sample = traced_sample(evaluator.strategy, cells, len(evaluator.instrument.legs), _CELLS_PER_TRACE)
    if sample is None:
        return False
    bars = len(evaluator.instrument)
    traced = (
        targets for tile in evaluator.traced_tiles(sample, pack=True) for targets in unpacked(tile, bars)
    )
    # A plain call of a pandas rule is dear, and making the tiles has already compared two.
    is_dear = trace_of(evaluator.strategy, sample[0], len(evaluator.instrument.legs)).uses_libraries
    repeats = 1 if is_dear and len(sample) > 1 else -(-_REPEATS // len(sample))
    agreed = [
        all(evaluator.gives(cell, targets) for _ in range(repeats))
        for cell, targets in zip(sample, traced, strict=False)
    ]
    if not all(agreed):
        raise StrategyError(
            f"{evaluator.locate(sample[agreed.index(False)])} gives two answers to the same bars. "
            f"{_UNREPEATABLE} If it tests an argument with `type` or `is`, use `isinstance` or `==`."
        )
    return len(agreed) == len(sample)


def _check_fit_repeats(evaluator: Evaluator, cell: Parameters) -> None:
    def refitted(strategy: Strategy, instrument: Instrument) -> Array:
        return Evaluator(strategy, instrument, training=evaluator.training).targets(cell)

    what, whole = evaluator.locate(cell), evaluator.targets(cell)
    _Check(refitted, evaluator.strategy, evaluator.instrument, what, whole).repeat(1)


def _check_fit_window(evaluator: Evaluator, cell: Parameters, captured: CapturedData) -> None:
    """A fit must not change when the data that it captures ends with its training window."""
    instrument, training = evaluator.instrument, evaluator.training
    assert training is not None
    last = training.indices(len(instrument))[1] - 1
    fitting = Evaluator(captured.until(last), instrument, training=training)
    with suppress(Exception):
        fitting.fitted(cell)
    refitted = Evaluator(evaluator.strategy, instrument, training=training)
    refitted.fits = fitting.fits
    if not fitting.fits or _differing_bars(evaluator.targets(cell), refitted.targets(cell)).any():
        raise StrategyError(
            f"{evaluator.locate(cell)} looks ahead: its `fit` changes once the rows of {some(captured.names)} "
            f"after {name_bar(instrument, last)}, where training ends, are removed. Fit on the bars it is given."
        )


def _rerunner(evaluator: Evaluator, cell: Parameters) -> Compute:
    def rerun(strategy: Strategy, instrument: Instrument) -> Array:
        # A cut that removes bars leaves the earlier ones as they were.
        longer = evaluator.bars if len(instrument) < len(evaluator.instrument) else None
        fresh = Evaluator(strategy, instrument, training=evaluator.training, longer=longer)
        fresh.fits = evaluator.fits
        return fresh.filled_rows(cell)

    return rerun


@dataclass(frozen=True)
class _Check:
    """`whole` is what `compute` gives on all the bars. With `captured`, that data is cut along with them."""

    compute: Compute
    strategy: Strategy
    instrument: Instrument
    what: str
    whole: Array
    captured: CapturedData | None = None

    def run(self, possible: Cuts, seed: int, reruns: int, shortest: int, turn: int) -> None:
        self.repeat(1 if turn < _REPEATS else 0)
        cuts = possible.to_try(self.whole, np.random.default_rng([seed, turn]), shortest, turn)
        failures: list[Exception] = []
        shortened = 0
        deadline = time.monotonic() + reruns * SLOWEST_RERUN_SECONDS
        least = max(_LEAST_CAPTURED_RERUNS if self.captured else _LEAST_RERUNS, reruns // 32)
        for done, cut in enumerate(islice(cuts, max(least, reruns))):
            if done >= least and time.monotonic() > deadline:
                break
            shortened += not cut.jump
            try:
                differs = self._differences(cut)
            except Exception as error:  # An honest rule may fail on short data or on large jumps.
                failures += [error] * (not cut.jump)
                continue
            if differs.any():
                self.repeat(_REPEATS)
                raise StrategyError(self._message(cut, int(differs.argmax()), cuts))
        if failures and len(failures) == shortened:
            self._require_shorter_data()

    def repeat(self, times: int) -> None:
        for _ in range(times):
            differs = _differing_bars(self.whole, np.asarray(self.compute(self.strategy, self.instrument)))
            if differs.any():
                where = name_bar(self.instrument, int(differs.argmax()))
                raise StrategyError(
                    f"{self.what} gives two answers to the same bars, at {where}. {_UNREPEATABLE}"
                )

    def _require_shorter_data(self) -> None:
        try:
            self._differences(Cut(len(self.instrument) - 2))
        except Exception as error:
            raise StrategyError(
                f"{self.what} cannot be checked for look-ahead, since it fails without the last bar. It must "
                f"work from the bars it is given, however many. {error}"
            ) from error

    def _differences(self, cut: Cut, blank: bool = True) -> Bools:
        strategy = self.captured.until(cut.bar, cut.jump, blank) if self.captured else self.strategy
        found, kept = np.asarray(self.compute(strategy, cut.apply(self.instrument))), slice(cut.bar + 1)
        return _differing_bars(self.whole[..., kept], found[..., kept])

    def _message(self, cut: Cut, bar: int, more_cuts: Iterator[Cut]) -> str:
        if self.captured and self.captured.foresight and not self._differences(cut, blank=False).any():
            return (
                f"{self.what} looks ahead: its value at {name_bar(self.instrument, bar)} depends on "
                f"{' or '.join(self.captured.foresight[:4])}, which foretells later returns so well that it "
                "must have been worked out from them (a centred window, a negative shift, a total over the "
                "period). Compute it inside the strategy, from the bars. If it really was known in time, give "
                "it as an outside series under [data.series]."
            )
        also = f", and the same rows of {some(self.captured.names)}," if self.captured else ""
        cause = self._cause((cut.bar, bar, bar), islice(more_cuts, _CUTS_TO_DIAGNOSE))
        action = "changed" if cut.jump else "removed"
        return (
            f"{self.what} looks ahead: its value at {name_bar(self.instrument, bar)} differs once "
            f"the bars after {name_bar(self.instrument, cut.bar)}{also} are {action}. "
            f"Likely cause: {cause}."
        )

    def _cause(self, first_found: tuple[int, Any, Any], cuts: Iterator[Cut]) -> str:
        found = [first_found]
        for cut in cuts:
            with suppress(Exception):
                bars = np.flatnonzero(self._differences(cut))
                found += [(cut.bar, bars[0], bars[-1])] if len(bars) else []
        cut_at, first, last = np.array(found).T
        reach = (cut_at - first).max() + 1
        window = min(_LONGEST_WINDOW, len(self.instrument) // 3)
        if reach > window:
            return (
                _WRAPPING if last.max() < window < cut_at.max() // 2 and first.min() == 0 else _WHOLE_SAMPLE
            )
        if all(has_gap(self.instrument, bar) for bar in cut_at) or (
            cut_at.max() < window and first.min() == 0
        ):
            return _BACK_FILLING
        return _NEXT_BAR if reach == 1 else _SEVERAL_BARS.format(reach)


def _differing_bars(expected: Array, found: Any) -> Bools:
    differs = expected != found
    if not np.count_nonzero(differs):
        return np.zeros(differs.shape[-1], bool)
    # Each row has its own scale: a score is the same however small the targets are.
    scale = np.abs(np.nan_to_num(expected, posinf=0, neginf=0)).max(axis=-1, keepdims=True)
    differs = ~np.isclose(found, expected, rtol=0, atol=_TOLERANCE * scale, equal_nan=True)
    return np.asarray(differs.reshape(-1, differs.shape[-1]).any(axis=0))
