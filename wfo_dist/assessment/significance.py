"""A series put to the tests, as one of all the looks that could have led to it."""

import math
from dataclasses import dataclass

import numpy as np

from wfo_dist import evidence
from wfo_dist.arrays import Array
from wfo_dist.assessment.series import Series
from wfo_dist.evidence.looks import gain_from_cells, gain_from_instruments, needed_score
from wfo_dist.evidence.verdict import breakdown, score_beyond_holding
from wfo_dist.ledger import Hindsight, Standing

FEWEST_TO_PASS = 30  # Below this, the tests' approximations are too generous.
_SCORES_THAT_MATTER = 2.0, 6.0  # Looks count as more independent the higher the score.
_DUST = 1e-4  # Of the series' deviation, what rounding and an entry's cost can leave beyond holding


@dataclass(frozen=True)
class Tests:
    """`scores` are standard normal without an edge or a choice: "sharpe", "holding" and any "benchmarks".

    `picks` has what the study may have gained by hindsight. `breakdown` is a drawdown that spoils the record.
    """

    series: Series
    scores: dict[str, float]
    looks: int
    effective_looks: float
    picks: dict[Hindsight, float]
    breakdown: float | None

    @property
    def gain(self) -> float:
        return sum(self.picks.values())

    @property
    def allowed(self) -> float:
        return evidence.allowed_chance(self.effective_looks)

    def chance(self, test: str) -> float:
        """That luck would give the best of the looks such a score."""
        return evidence.chance_by_luck(self.scores.get(test, math.nan) - self.gain, self.effective_looks)

    @property
    def passed(self) -> bool:
        is_sound = len(self.series) >= FEWEST_TO_PASS and self.breakdown is None
        return is_sound and all(self.chance(test) <= self.allowed for test in self.scores)

    @property
    def years_to_pass(self) -> float:
        """How many more years like these it would take, with one more look then. NaN if none would do.

        A score grows as the root of the time, and a gain from hindsight shrinks as much.
        """
        score, needed = float(np.min(list(self.scores.values()))), needed_score(self.effective_looks + 1)
        if self.passed or not score > 0:
            return 0.0 if self.passed else math.nan
        root = (needed + math.sqrt(needed**2 + 4 * score * self.gain)) / (2 * score)
        return max(root**2 - 1, 0) * len(self.series) / self.series.year


def sketch_of(series: Series) -> Array:
    """Of the return beyond holding each instrument: rules that hold much the same mix are alike in all but that."""
    return evidence.sketch(series.sessions, series.timing.fitted)


def put_to_tests(series: Series, standing: Standing, is_recorded: bool = True) -> Tests:
    """A series that `is_recorded` is already among the sketches of its standing."""
    scores, sketches = _scores(series), standing.rivals.sketches
    if not is_recorded:
        sketches = np.vstack([*sketches, sketch_of(series)])
    picks = _picks(series, standing.hindsight)
    lowest = min((score for score in scores.values() if not math.isnan(score)), default=0.0)
    alike = evidence.effective_looks(
        sketches, float(np.clip(lowest - sum(picks.values()), *_SCORES_THAT_MATTER))
    )
    unknown = standing.rivals.without_series
    fall = None if series.is_ruined else breakdown(series.returns, series.year)
    return Tests(series, scores, len(sketches) + unknown, max(alike, 1.0) + unknown, picks, fall)


def _scores(series: Series) -> dict[str, float]:
    if series.is_ruined:
        return {"sharpe": math.nan, "holding": math.nan}
    timed, dust = series.timing, _DUST * series.excess.std()
    beyond = [score_beyond_holding(series.excess, series.holding)]
    beyond += [evidence.standard_score(each, timed.missed) for each in timed.tested]
    scores = {
        "sharpe": evidence.standard_score(series.excess),
        "holding": float(np.min(beyond)) if timed.fitted.std() > dust else math.nan,
    }
    if series.benchmarks:
        own, factors = series.benchmarks.beside(series.sessions, series.returns, series.rate)
        scores["benchmarks"] = math.nan
        if len(own) >= FEWEST_TO_PASS + len(factors):
            scores["benchmarks"] = evidence.score_beyond_factors(own, factors)
    return scores


def _picks(series: Series, findings: list[Hindsight]) -> dict[Hindsight, float]:
    """The largest gain from picking symbols, and that from picking cells. Unseen sessions dilute both."""
    largest: dict[str, tuple[float, Hindsight]] = {}
    for found in findings:
        if found.narrowed == "symbols":
            gain = gain_from_instruments(int(found.kept), found.count, found.used, found.correlation)
        else:
            gain = gain_from_cells(found.kept, found.count, found.correlation)
        seen = series.sessions.searchsorted(np.datetime64(found.seen_through), "right")
        gain *= math.sqrt(seen / len(series))
        if gain > largest.get(found.narrowed, (0,))[0]:
            largest[found.narrowed] = gain, found
    return {found: gain for gain, found in largest.values()}
