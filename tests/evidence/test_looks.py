import numpy as np
import pytest
from pytest import approx
from scipy import integrate, stats

from wfo_dist import evidence
from wfo_dist.evidence.looks import gain_from_instruments, needed_score
from wfo_dist.evidence.timing import is_cash

DAYS = np.busday_offset("2000-01-03", np.arange(2520))


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape)


def cosine(one, other):
    return 1.0 * one @ other / np.linalg.norm(1.0 * one) / np.linalg.norm(1.0 * other)


@pytest.mark.parametrize("rho", [0.999, 0.9, 0])
def test_sketches_keep_a_correlation(rho):
    one, noise = normal(2, 2520)
    other = rho * one + np.sqrt(1 - rho**2) * noise
    found = cosine(evidence.sketch(DAYS, one), evidence.sketch(DAYS, other))
    assert found == approx(np.corrcoef(one, other)[0, 1], abs=3 * (1 - rho**2) / np.sqrt(251))


def test_the_mean_of_a_part_correlates_with_that_of_the_whole_as_the_root_of_its_share():
    whole = normal(2520)
    assert cosine(evidence.sketch(DAYS, whole), evidence.sketch(DAYS[500:], whole[500:])) == approx(
        0.895, abs=0.04
    )


def test_a_sketch_never_changes_since_ledgers_keep_them():
    sketch = evidence.sketch(DAYS[:4], np.array([3.0, -1, -2, 0]))
    assert {int(place): int(sketch[place]) for place in np.flatnonzero(sketch)} == {
        166: 127,
        167: -42,
        168: -85,
    }


@pytest.mark.parametrize("rho", [0.99, 0.5, 0])
def test_effective_looks_agree_with_the_integral_for_equally_correlated_ones(rho):
    """Given the common part, the rest are independent."""
    count, score = 20, 2.5
    vectors = np.hstack([np.full((count, 1), np.sqrt(rho)), np.sqrt(1 - rho) * np.eye(count)])

    def below(common):
        return (
            stats.norm.pdf(common)
            * stats.norm.cdf((score - np.sqrt(rho) * common) / np.sqrt(1 - rho)) ** count
        )

    exact = (1 - integrate.quad(below, -9, 9, points=[2.5])[0]) / stats.norm.sf(score)
    assert evidence.effective_looks(vectors, score) == approx(exact, rel=0.1)


def test_five_groups_of_twenty_copies_are_five_looks():
    assert evidence.effective_looks(np.repeat(np.eye(5), 20, axis=0), 3) == approx(5, abs=0.05)


@pytest.mark.parametrize("direction", [1, -1])
def test_following_or_fading_trends_on_many_instruments_of_unlike_drifts_scores_as_noise(direction):
    rng, scores = np.random.default_rng(0), []
    for _ in range(12):
        moves = 0.01 * rng.standard_normal((30, 800)) + rng.normal(0, 0.001, (30, 1))
        levels = moves.cumsum(axis=1)
        positions, holdings = direction * np.sign(levels[:, 199:-1] - levels[:, :600]), moves[:, 200:]
        traded = (
            evidence.Traded(p * h, h, p, np.ones(600)) for p, h in zip(positions, holdings, strict=True)
        )
        timed = evidence.timing(traded, 600)
        scores.append([evidence.standard_score(each) for each in (*timed.tested, timed.fitted)])
    driftless, fitted = np.mean(scores, axis=0)
    assert abs(driftless) < 0.7 and direction * fitted < -1.5


def test_an_exposure_that_shrinks_as_others_list_is_not_bad_timing():
    moves, weight = (
        0.01 * np.random.default_rng(0).standard_normal((20, 2000)) + 0.002,
        np.linspace(1, 0.2, 2000),
    )
    timed = evidence.timing((evidence.Traded(h, h, np.ones(2000), weight) for h in moves), 2000)
    shrinking = evidence.timing((evidence.Traded(weight * h, h, weight, np.ones(2000)) for h in moves), 2000)
    assert all(abs(evidence.standard_score(each)) < 2.5 for each in (*timed.tested, *shrinking.tested))


def test_the_chances_of_endless_looks_add_up_to_under_five_percent():
    """Correlated looks raise the effective number by small steps, so the sum is an integral at worst."""
    later = integrate.quad(lambda log: evidence.allowed_chance(np.exp(log)), 0, 700, points=[0.5, 5])[0]
    assert 0.049 < evidence.allowed_chance(1) + later < 0.05
    assert needed_score(1.6) == approx(needed_score(1)) == approx(stats.norm.ppf(0.98))
    assert evidence.chance_by_luck(needed_score(30), 30) == approx(evidence.allowed_chance(30))


@pytest.mark.parametrize(("kept", "count"), [(1, 3), (3, 12), (19, 20), (10, 500), (7, 7)])
def test_the_mean_of_the_best_agrees_with_simulation(kept, count):
    best = np.sort(normal(4000, count), axis=1)[:, -kept:]
    assert evidence.mean_of_best(kept, count) == approx(best.mean(), abs=0.04)


def test_the_gain_from_picking_correlated_instruments_agrees_with_simulation():
    scores = np.sqrt(0.3) * normal(4000, 1, seed=1) + np.sqrt(0.7) * normal(4000, 60)
    portfolio = np.sort(scores, axis=1)[:, -5:].sum(axis=1) / np.sqrt(5 + 20 * 0.3)
    assert gain_from_instruments(5, 60, 5, 0.3) == approx(portfolio.mean(), abs=0.06)


def test_a_standard_score_of_normal_returns_is_that_of_the_t_test():
    for sessions in (30, 60, 2520):
        returns = np.tile([1.0, -1, -1, 1], 630)[:sessions] + 3 / np.sqrt(sessions)
        expected = stats.norm.isf(stats.ttest_1samp(returns, 0, alternative="greater").pvalue)
        assert evidence.standard_score(returns) == approx(expected, abs=0.05)


def test_the_score_beyond_factors_is_that_of_a_regression_s_intercept():
    factors, noise = normal(3, 2000) + 0.3, normal(2000, seed=1)
    excess, design = 0.06 + [0.5, -1, 0] @ factors + noise, np.vstack([np.ones(2000), factors]).T
    fit, squares = np.linalg.lstsq(design, excess)[:2]
    error = np.sqrt(squares[0] / (2000 - 4) * np.linalg.inv(design.T @ design)[0, 0])
    assert evidence.score_beyond_factors(excess, factors) == approx(fit[0] / error, rel=0.05)


def test_crashes_that_the_positions_missed_add_their_variance_under_permutation():
    position, holding = 1.0 * (normal(2000, seed=1) > 0.8), 0.003 * normal(2000) + 0.0006
    holding[np.flatnonzero(position == 0)[::400]] = -0.15
    returns, rng = position * holding, np.random.default_rng(0)
    timed = evidence.timing([evidence.Traded(returns, holding, position, np.ones(2000))], 2000)
    permuted = np.var([rng.permutation(position) @ holding for _ in range(3000)])
    assert timed.fitted @ timed.fitted + timed.missed == approx(permuted, rel=0.15)
    assert evidence.standard_score(timed.fitted) > 2 > evidence.standard_score(timed.fitted, timed.missed)


@pytest.mark.parametrize(
    ("rate", "volatility", "cash"), [(0.02, 0.002, True), (0, 0.01, False), (0.3, 0.05, False)]
)
def test_cash_is_calm_and_only_rises(rate, volatility, cash):
    assert is_cash(np.cumprod(1 + rate / 252 + volatility / 252**0.5 * normal(2520)), 252) == cash
