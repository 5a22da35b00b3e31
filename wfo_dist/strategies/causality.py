"""Refuses a strategy whose targets depend on later bars."""

from collections.abc import Callable

import numpy as np

from wfo_dist.arrays import Array
from wfo_dist.data.instrument import Instrument
from wfo_dist.errors import StrategyError
from wfo_dist.strategies.definition import Strategy
from wfo_dist.strategies.evaluator import Evaluator
from wfo_dist.study.cells import Cells


def check_causality(
    strategy: Strategy, instrument: Instrument, cells: Cells, *, seed: int, training: slice | None = None
) -> None:
    if not strategy.is_fitted:
        check_causal(
            lambda bars: Evaluator(strategy, bars).targets(cells[0]),
            instrument,
            what=strategy.name,
            seed=seed,
        )


def check_causal(
    compute: Callable[[Instrument], Array], instrument: Instrument, *, what: str, seed: int
) -> None:
    """`compute` gives an array whose LAST axis is the bars."""
    cut = len(instrument) // 2
    if not np.array_equal(
        compute(instrument)[..., :cut], compute(instrument.take(slice(cut))), equal_nan=True
    ):
        raise StrategyError(f"{what} looks ahead.")
