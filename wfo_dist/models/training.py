"""One training window: compare the candidates on withheld samples, gate the best, and freeze it."""

from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from wfo_dist.arrays import Array, Bools, Floats
from wfo_dist.models.estimators import Forecaster, configured, repeatable, stages
from wfo_dist.models.samples import Samples, shuffled_labels, withhold
from wfo_dist.study.model import ModelSettings

ACCEPTED, GAP, SHUFFLED, TOO_FEW = "accepted", "gap", "shuffled", "too_few_samples"
CURVES = ("training_hit_rate", "withheld_hit_rate", "training_error", "withheld_error")
FEWEST_FITTED, FEWEST_WITHHELD = 10, 2

Hit = Callable[[Floats, Floats], Array]


class Candidate(NamedTuple):
    feature_set: int
    arguments: Mapping[str, Any]


@dataclass(frozen=True, eq=False)
class Comparison:
    """`scores` are each candidate's, and NaN where its gap never closed. The rest describes the chosen one.

    With none to choose, `curves` are those of the candidate that did best on the withheld samples.
    """

    scores: Floats
    chosen: int | None
    passes: int
    curves: Floats  # [CURVES, pass]

    @property
    def score(self) -> float:
        return -np.inf if self.chosen is None else float(self.scores[self.chosen])


@dataclass(frozen=True, eq=False)
class Trained:
    """Only an accepted model has a `forecaster`. `rivals` are the scores reached on shuffled labels."""

    status: str
    fitted: int
    withheld: int
    comparison: Comparison | None = None
    rivals: Sequence[float] = ()
    forecaster: Forecaster | None = None


def same_side(forecasts: Floats, labels: Floats) -> Bools:
    return (forecasts > 0) == (labels > 0)


def best_score(scores: Floats) -> int | None:
    return None if np.isnan(scores).all() else int(np.nanargmax(scores))


@dataclass(frozen=True, eq=False)
class Trainer:
    """`settings` have their defaults filled in. `pick` chooses a candidate from their scores."""

    estimator: Any
    candidates: Sequence[Candidate]
    settings: ModelSettings
    horizon: int
    seed: int
    hit: Hit = same_side
    pick: Callable[[Floats], int | None] = best_score

    def train(self, samples: Samples) -> Trained:
        settings, random = self.settings, np.random.default_rng(self.seed)
        blocks = self.horizon if settings.withhold == "blocks" else None
        fitted, withheld = withhold(samples, settings.withheld, blocks, random)
        counts = int(fitted.sum()), int(withheld.sum())
        with repeatable(self.seed):
            real = self.compare(samples, samples.labels, fitted, withheld)
            if real is None:
                return Trained(TOO_FEW, *counts)
            if real.chosen is None:
                return Trained(GAP, *counts, real)
            rivals = []
            # The whole comparison is repeated, so that chance has as many candidates and passes to pick from.
            for _ in range(settings.shuffles if settings.has_gate("shuffled") else 0):
                rival = self.compare(
                    samples, shuffled_labels(samples, self.horizon, random), fitted, withheld
                )
                rivals.append(np.inf if rival is None else rival.score)
                if rivals[-1] >= real.score:
                    return Trained(SHUFFLED, *counts, real, rivals)
            # A pass is only known to be the best for the samples that it was trained on.
            rows = fitted if settings.passes else np.ones(len(samples), bool)
            passes = settings.passes and real.passes
            frozen = self._stages(self.candidates[real.chosen], samples, samples.labels, rows, passes)
            return Trained(ACCEPTED, *counts, real, rivals, deque(frozen, maxlen=1)[0])

    def compare(self, samples: Samples, labels: Floats, fitted: Bools, withheld: Bools) -> Comparison | None:
        """None if there are too few samples. A learner scores its hit rate, and any other model its R squared."""
        fitted, withheld = fitted & ~np.isnan(labels), withheld & ~np.isnan(labels)
        if fitted.sum() < FEWEST_FITTED or withheld.sum() < FEWEST_WITHHELD:
            return None
        curves = np.array([self._curves(each, samples, labels, fitted, withheld) for each in self.candidates])
        training_hits, hits, _, errors = curves.transpose(1, 0, 2)
        merit = hits
        if not self.settings.passes:
            merit = 1 - errors**2 / (np.mean((labels[withheld] - labels[fitted].mean()) ** 2) or 1)
        closed = np.isfinite(errors)
        if self.settings.has_gate("gap"):
            closed &= np.abs(training_hits - hits) <= self.settings.max_gap + 1e-12
        allowed = np.where(closed, merit, -np.inf)
        passes = np.lexsort((errors, -allowed))[:, 0]  # Ties go to the smaller error, then the earlier pass.
        scores = np.where(closed.any(axis=1), allowed.max(axis=1), np.nan)
        chosen = self.pick(scores)
        if chosen is None:
            return Comparison(scores, None, 0, curves[merit.max(axis=1).argmax()])
        return Comparison(scores, chosen, int(passes[chosen]) + 1, curves[chosen])

    def _curves(
        self, candidate: Candidate, samples: Samples, labels: Floats, fitted: Bools, withheld: Bools
    ) -> Floats:
        rows = np.append(np.flatnonzero(fitted), np.flatnonzero(withheld))
        features, wanted, split = samples.features[candidate.feature_set][rows], labels[rows], fitted.sum()
        points = []
        for forecaster in self._stages(candidate, samples, labels, fitted, self.settings.passes):
            forecasts = forecaster(features)
            hits, squares = np.asarray(self.hit(forecasts, wanted)), (forecasts - wanted) ** 2
            points.append([part.mean() for row in (hits, squares) for part in (row[:split], row[split:])])
        curves = np.array(points).T
        curves[2:] **= 0.5
        return curves

    def _stages(
        self, candidate: Candidate, samples: Samples, labels: Floats, rows: Bools, passes: int | None
    ) -> Iterator[Forecaster]:
        np.random.seed(self.seed)  # So that a fit can be repeated, whatever was fitted before it.
        estimator = configured(self.estimator, candidate.arguments, self.seed)
        return stages(estimator, samples.features[candidate.feature_set][rows], labels[rows], passes)
