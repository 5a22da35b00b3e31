"""Pass, inconclusive or fail, and why, in sentences."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from wfo_dist.assessment.series import Series
from wfo_dist.assessment.significance import FEWEST_TO_PASS, Tests, put_to_tests
from wfo_dist.errors import some
from wfo_dist.evidence.verdict import score_against_holding, score_beyond_holding, standard_score
from wfo_dist.job import Job
from wfo_dist.ledger import Standing

_CLEARLY_WORSE, _CLEARLY_BETTER = -2.0, 2.0  # Scores
_TOO_GOOD = 3.0  # A yearly Sharpe ratio
_LONGEST_WAIT = 50  # Years


class Judgement(NamedTuple):
    verdict: str
    reasons: list[str]
    evidence: dict[str, Any]


def judge(job: Job, series: Series, standing: Standing, is_holdout: bool = False) -> Judgement:
    """On all the sessions of the series."""
    tests = put_to_tests(series, standing, is_recorded=not is_holdout)
    evidence = _evidence(tests, standing)
    if series.is_ruined:
        return Judgement("fail", ["The out-of-sample account was ruined."], evidence)
    if series.sharpe <= 0:
        failure = f"The out-of-sample Sharpe ratio is {series.sharpe:.2f}, which is not above zero."
        return Judgement("fail", [failure, *_against_holding(series)], evidence)
    passed, reasons = tests.passed, list(_findings(tests))
    doubtful = np.isin(series.sessions, np.array(job.doubtful, "M8[D]"))
    if passed and doubtful.any():
        passed = not doubtful.all() and put_to_tests(series.take(~doubtful), standing, not is_holdout).passed
        reasons.insert(
            len(reasons) if passed else 0,
            f"Without the {doubtful.sum():,} session(s) that have a doubtful price, the tests "
            f"{'still pass' if passed else 'do not pass'}.",
        )
    has_holdout = job.study.validation.holdout_from is not None
    is_unspent = has_holdout and job.splitter.before_holdout == len(job.calendar)
    if not (job.splitter.trains_on_past or is_holdout):
        scheme = job.study.validation.scheme
        reasons.insert(
            0, f"The {scheme} scheme trains on dates as late as those it tests, so it cannot pass."
        )
        reasons += ["Its holdout can settle it: `wfo holdout` judges those sessions afresh."] * is_unspent
        passed = False
    elif not tests.passed and tests.breakdown is None and len(series) >= FEWEST_TO_PASS:
        reasons += _what_would_settle(tests, is_unspent)
    return Judgement("pass" if passed else "inconclusive", reasons, evidence)


def cautions(evidence: dict[str, Any]) -> Iterator[str]:
    """What a reader should know that does not decide the verdict."""
    if (pbo := evidence["pbo"]) is not None and pbo > 0.5:
        yield f"The best cell in sample falls in the worse half out of sample {pbo:.0%} of the time (PBO)."
    if (share := evidence["noise"]["share_at_least_real"]) is not None and share > 0.1:
        yield f"The search does as well in sample on {share:.0%} of the shuffled paths as on the real one."
    if evidence["neighbourhood"]["shape"] == "spike":
        yield "The chosen cells are spikes: their neighbours score much worse."
    for name, share in evidence["neighbourhood"]["on_edge"].items():
        if share > 0.5:
            yield f"{share:.0%} of the choices lie on the grid's edge in {name}: the best may be outside."
    if evidence["in_sample"] and evidence["in_sample"]["grid_too_fine"]:
        yield "The grid is finer than the data can tell apart: neighbours have nearly the same returns."
    if evidence["trend"]["dwindles"]:
        yield "Returns dwindle over the years."


def _evidence(tests: Tests, standing: Standing) -> dict[str, Any]:
    series, picks = tests.series, sorted(tests.picks.items(), key=lambda pick: -pick[1])
    described = [vars(found) | {"gain": gain} for found, gain in picks]
    return {
        "deflated_sharpe": 1 - tests.chance("sharpe"),
        "hindsight": described[0] if described else None,
        "tests": {
            "first_session": series.sessions[0],
            "last_session": series.sessions[-1],
            "sessions": len(series),
            "sharpe": series.sharpe,
            "specifications": standing.rivals.sharing + 1,
            "looks": tests.looks,
            "effective_looks": tests.effective_looks,
            "picks": described,
            "scores": tests.scores,
            "deflated_sharpe": 1 - tests.chance("sharpe"),
            "beyond_holding": 1 - tests.chance("holding"),
            "beyond_benchmarks": 1 - tests.chance("benchmarks"),
            "needed": 1 - tests.allowed,
            "years_to_pass": tests.years_to_pass,
        },
    }


def _findings(tests: Tests) -> Iterator[str]:
    series, scores = tests.series, tests.scores
    if len(series) < FEWEST_TO_PASS:
        yield f"A pass needs at least {FEWEST_TO_PASS} sessions to test, and there are {len(series)}."
        return
    if math.isnan(scores["sharpe"]):
        yield "The out-of-sample returns never vary, so there is no Sharpe ratio to test."
        return
    if tests.breakdown is not None:
        yield (
            f"The record has broken down: it ends {tests.breakdown:.0%} below its peak, a far deeper fall than "
            "any before. It cannot pass until it has recovered."
        )
    yield from _against_holding(series)
    yield f"The out-of-sample Sharpe ratio of {series.sharpe:.2f} {_strength(tests, 'sharpe')}."
    if series.cash:
        yield (
            f"{some(series.cash)} only earn{'s' * (len(series.cash) == 1)} interest, which is no edge. "
            "Set execution.risk_free to the rate on cash to keep that out of the Sharpe ratio."
        )
    if math.isnan(scores["holding"]):
        yield "The returns are those of simply holding, and holding is not timing."
    else:
        yield f"The return beyond simply holding {_strength(tests, 'holding')}."
        yield from _why_not_timing(tests)
    if series.benchmarks:
        names = some(series.benchmarks.names)
        if math.isnan(scores["benchmarks"]):
            yield f"No return beyond {names} can be measured: the study is the same, or they share too few dates."
        else:
            yield f"The return beyond {names} {_strength(tests, 'benchmarks')}."
    if tests.looks > 1:
        yield (
            f"The store has {tests.looks:,} related looks at results, this one included, which are worth "
            f"{tests.effective_looks:,.1f} independent ones. The tests allow for picking the luckiest."
        )
    for found in tests.picks:
        yield (
            f"Its {found.narrowed} may have been picked with hindsight: they are {found.kept:,.0f} of the "
            f"{found.count:,} whose results {found.source!r} had shown up to {found.seen_through}. The tests "
            "take off what picking the best would gain by luck."
        )
    if series.sharpe >= _TOO_GOOD and tests.chance("sharpe") <= tests.allowed and not series.cash:
        yield (
            "A Sharpe ratio this high is too good to be believed without a check. Look for data that was not "
            "known at the time, stale or wrong prices, fills that nobody could get, and missing costs."
        )


def _why_not_timing(tests: Tests) -> Iterator[str]:
    """The report shows the whole account's alpha, which may be far stronger than the test that it fails."""
    series, score, timed = tests.series, tests.scores["holding"], tests.series.timing
    if tests.chance("holding") <= tests.allowed or not (
        score_beyond_holding(series.excess, series.holding) >= max(score + 1, _CLEARLY_BETTER)
    ):
        return
    if min(map(standard_score, timed.tested)) > score + 0.5:
        yield "It did beat buy and hold, but much of that came from missing a few jumps in prices."
    else:
        yield (
            "It did beat buy and hold, but much of that came from leaning towards the instruments that rose "
            "most over the whole period. That is holding them, and not timing them."
        )


def _against_holding(series: Series) -> Iterator[str]:
    is_timed = (
        len(series) >= FEWEST_TO_PASS
        and np.abs(series.excess - series.holding).mean() > 0.01 * series.excess.std()
    )
    if is_timed and score_against_holding(series.excess, series.holding) <= _CLEARLY_WORSE:
        yield "For the risk that it takes, it is clearly worse than simply holding."


def _strength(tests: Tests, test: str) -> str:
    chance = tests.chance(test)
    if tests.scores[test] <= 0:
        return "is clearly below zero" if tests.scores[test] <= _CLEARLY_WORSE else "is not above zero"
    if chance >= 0.5:
        return "is no more than luck usually gives"
    outcome = "is significant" if chance <= tests.allowed else "could be luck"
    often = _percent(chance) if chance >= tests.allowed / 10 else f"under {_percent(tests.allowed / 10)}"
    if often == (allowed := _percent(tests.allowed)) and chance > tests.allowed:
        often = f"just over {often}"
    return f"{outcome}: luck does as well {often} of the time, and a pass allows {allowed}"


def _percent(chance: float) -> str:
    return f"{np.format_float_positional(100 * chance, 2, fractional=False, trim='-')}%"


def _what_would_settle(tests: Tests, is_unspent: bool) -> Iterator[str]:
    if math.isnan(years := tests.years_to_pass):
        yield "More results like these would never make it pass."
        return
    if years > _LONGEST_WAIT:
        wait = f"Even {_LONGEST_WAIT} more years of results like these would not settle it."
    else:
        length = f"{years:.0f} more years" if years >= 1.5 else "another year"
        wait = f"About {length} of results like these would settle it."
    yield wait + " Its holdout may do so sooner: `wfo holdout` judges those sessions afresh." * is_unspent
