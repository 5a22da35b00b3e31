"""Refuses a strategy whose targets depend on later bars, or on anything but the bars."""

import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from wfo_dist.arrays import Array, Bools
from wfo_dist.bits import unpacked
from wfo_dist.data.instrument import Instrument
from wfo_dist.errors import StrategyError
from wfo_dist.indicators.memo import Memo
from wfo_dist.strategies.cuts import Cut, cuts_to_try, has_gap
from wfo_dist.strategies.definition import Strategy
from wfo_dist.strategies.evaluator import Evaluator
from wfo_dist.strategies.targets import name_bar
from wfo_dist.strategies.tracing import traced_sample
from wfo_dist.study.cells import Cells, Parameters

RERUNS = 256
SLOWEST_RERUN_SECONDS = 0.005  # A slower strategy gets fewer reruns, down to a thirty-second of them.
_LEAST_RERUNS = 2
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

Compute = Callable[[Instrument], Array]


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
    if strategy.is_fitted and len(cells):
        _check_fit_repeats(evaluator, cells[0])
    if _check_traced(evaluator, cells):
        return
    for turn, cell in enumerate(cells):
        windows = [value for value in (strategy.defaults | cell).values() if type(value) is int]
        check = _Check(
            _rerunner(evaluator, cell), instrument, evaluator.locate(cell), evaluator.targets(cell)
        )
        shortest = 2 * sum(map(abs, windows))
        check.run(seed, max(_LEAST_RERUNS, reruns // len(cells)), shortest, turn)


def check_causal(
    compute: Compute, instrument: Instrument, *, what: str, seed: int, reruns: int = RERUNS
) -> None:
    """The same check for any `compute` that gives an array whose last axis is the bars. `what` names it."""
    _Check(compute, instrument, what, np.array(compute(instrument), float)).run(seed, reruns, 0, 0)


def _check_traced(evaluator: Evaluator, cells: Cells) -> bool:
    """Whether tracing covers the cells. Traced steps cannot look ahead, if they are true to the function."""
    sample = traced_sample(evaluator.strategy, cells, len(evaluator.instrument.legs), _CELLS_PER_TRACE)
    if sample is None:
        return False
    bars = len(evaluator.instrument)
    traced = (
        targets for tile in evaluator.traced_tiles(sample, pack=True) for targets in unpacked(tile, bars)
    )
    agreed = [
        all(evaluator.gives(cell, targets) for _ in range(-(-_REPEATS // len(sample))))
        for cell, targets in zip(sample, traced, strict=False)
    ]
    if not all(agreed):
        raise StrategyError(
            f"{evaluator.locate(sample[agreed.index(False)])} gives two answers to the same bars. "
            f"{_UNREPEATABLE} If it tests an argument with `type` or `is`, use `isinstance` or `==`."
        )
    return len(agreed) == len(sample)


def _check_fit_repeats(evaluator: Evaluator, cell: Parameters) -> None:
    def refitted(instrument: Instrument) -> Array:
        return Evaluator(evaluator.strategy, instrument, training=evaluator.training).targets(cell)

    _Check(refitted, evaluator.instrument, evaluator.locate(cell), evaluator.targets(cell)).repeat(1)


def _rerunner(evaluator: Evaluator, cell: Parameters) -> Compute:
    def rerun(instrument: Instrument) -> Array:
        fresh = Evaluator(evaluator.strategy, instrument, training=evaluator.training)
        fresh.fits = evaluator.fits
        return fresh.filled_rows(cell)

    return rerun


@dataclass(frozen=True)
class _Check:
    compute: Compute
    instrument: Instrument
    what: str
    whole: Array

    def run(self, seed: int, reruns: int, shortest: int, turn: int) -> None:
        self.repeat(1 if turn < _REPEATS else 0)
        cuts = cuts_to_try(self.instrument, self.whole, np.random.default_rng([seed, turn]), shortest, turn)
        failures: list[Exception] = []
        shortened = 0
        deadline = time.monotonic() + reruns * SLOWEST_RERUN_SECONDS
        for done, cut in enumerate(islice(cuts, reruns)):
            if done >= max(_LEAST_RERUNS, reruns // 32) and time.monotonic() > deadline:
                break
            shortened += not cut.jump
            try:
                differs = self._differences(cut)
            except Exception as error:  # Short or wild data may be more than an honest rule can take.
                failures += [error] * (not cut.jump)
                continue
            if differs.any():
                self.repeat(_REPEATS)
                raise StrategyError(self._accusation(cut, int(differs.argmax()), cuts))
        if failures and len(failures) == shortened:
            self._require_shorter_data()

    def repeat(self, times: int) -> None:
        for _ in range(times):
            differs = _differing_bars(self.whole, np.asarray(self.compute(self.instrument)))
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

    def _differences(self, cut: Cut) -> Bools:
        kept = slice(cut.bar + 1)
        return _differing_bars(
            self.whole[..., kept], np.asarray(self.compute(cut.apply(self.instrument)))[..., kept]
        )

    def _accusation(self, cut: Cut, bar: int, more_cuts: Iterator[Cut]) -> str:
        cause = self._cause((cut.bar, bar, bar), islice(more_cuts, _CUTS_TO_DIAGNOSE))
        action = "changed" if cut.jump else "removed"
        return (
            f"{self.what} looks ahead: its value at {name_bar(self.instrument, bar)} differs once "
            f"the bars after {name_bar(self.instrument, cut.bar)} are {action}. "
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
    if differs.any():
        # Each row has its own scale: a score is the same however small the targets are.
        scale = np.abs(np.nan_to_num(expected, posinf=0, neginf=0)).max(axis=-1, keepdims=True)
        differs = ~np.isclose(found, expected, rtol=0, atol=_TOLERANCE * scale, equal_nan=True)
    return np.asarray(differs.reshape(-1, differs.shape[-1]).any(axis=0))
