"""The two tests that a result must pass."""

import math
from typing import NamedTuple

import numpy as np

from wfo_dist.arrays import Floats
from wfo_dist.evidence.dependence import effective_sessions
from wfo_dist.evidence.market import beyond_holding, beyond_known_exposure
from wfo_dist.evidence.sharpe import deflated_under_null, moments

CONFIDENCE = 0.95


def as_shown(probability: float) -> float:
    """Rounded down, so that it never reads as a threshold just missed or as 100%."""
    return min(math.floor(probability * 1000), 999) / 1000


class Significance(NamedTuple):
    """Confidence (0 to 1) in a Sharpe ratio above zero and in a return beyond holding, or NaN."""

    deflated_sharpe: float
    beyond_holding: float

    @property
    def passed(self) -> bool:
        return self.deflated_sharpe >= CONFIDENCE and self.beyond_holding >= CONFIDENCE


def deflated_confidence(excess: Floats, specifications: int = 1) -> float:
    """`deflated_under_null` of a series, over its `effective_sessions`."""
    sharpe, skew, kurtosis = moments(excess)
    return deflated_under_null(sharpe, effective_sessions(excess), specifications, skew, kurtosis)


def significance(excess: Floats, holding: Floats, specifications: int = 1) -> Significance:
    """Test excess returns, and what is left of them beyond `holding`, as the best of `specifications`.

    Both are deflated, since in a rising market the first test stops no long-only rule. The second takes the
    less favourable of two exposures: the one fitted to the whole period, and the one known at each session.
    """
    residuals = (beyond_holding(excess, holding), beyond_known_exposure(excess, holding))
    beyond = np.min([deflated_confidence(residual, specifications) for residual in residuals])
    return Significance(deflated_confidence(excess, specifications), float(beyond))
