import math

import numpy as np
import pytest
from pytest import approx
from scipy import stats

from wfo_dist import evidence
from wfo_dist.evidence.sharpe import sharpe_from_sums


@pytest.mark.parametrize(("trials", "published"), [(100, 0.9004), (46, 0.9505)])
def test_deflated_sharpe_of_bailey_and_lopez_de_prado_2014(trials, published):
    found = evidence.deflated_sharpe(2.5 / math.sqrt(250), 1250, trials, 0.5 / 250, skew=-3, kurtosis=10)
    assert found == approx(published, abs=5e-5)


def test_its_threshold():
    assert math.sqrt(0.5 / 250) * evidence.expected_maximum(100) == approx(0.1132, abs=5e-5)


def test_probabilistic_sharpe_of_bailey_and_lopez_de_prado_2012():
    assert evidence.probabilistic_sharpe(0.458, 24) == approx(0.982, abs=5e-4)
    assert evidence.probabilistic_sharpe(0.458, 24, skew=-2.448, kurtosis=10.164) == approx(0.913, abs=1e-3)


@pytest.mark.parametrize(("per_year", "years"), [(252, 2.73), (52, 2.83), (12, 3.24)])
def test_minimum_track_record_of_the_same_paper(per_year, years):
    periods = evidence.minimum_track_record(2 / math.sqrt(per_year), benchmark=1 / math.sqrt(per_year))
    assert periods / per_year == approx(years, abs=5e-3)


def test_no_track_record_proves_a_loss():
    assert math.isnan(evidence.minimum_track_record(-0.1))


@pytest.mark.parametrize(("trials", "expected"), [(1, 0), (10, 1.5746), (128, 2.6163)])
def test_expected_maximum(trials, expected):
    assert evidence.expected_maximum(trials) == approx(expected, abs=5e-5)


def test_expected_maximum_of_more_trials_than_a_float_can_tell_from_certainty():
    assert 8 < evidence.expected_maximum(1e17) < 9


def test_moments_agree_with_scipy():
    returns = np.random.default_rng(0).gamma(2, 0.01, 500) - 0.018
    expected = (
        returns.mean() / returns.std(ddof=1),
        stats.skew(returns),
        stats.kurtosis(returns, fisher=False),
    )
    assert evidence.moments(returns) == approx(expected)
    assert sharpe_from_sums(500, returns.sum(), returns @ returns) == approx(expected[0])


@pytest.mark.parametrize("value", [0.001, 0.0, 0.3])
def test_equal_returns_have_no_ratio(value):
    returns = np.full(250, value)
    assert math.isnan(evidence.moments(returns).sharpe)
    assert math.isnan(sharpe_from_sums(250, returns.sum(), returns @ returns))
    assert math.isnan(evidence.deflated_confidence(returns))


def test_five_groups_of_identical_trials_are_worth_five():
    groups = np.random.default_rng(0).standard_normal((5, 2000))
    assert evidence.effective_trials(np.repeat(groups, 20, axis=0)) == approx(5, abs=0.02)


def test_independent_trials_are_worth_their_number():
    assert evidence.effective_trials(np.random.default_rng(0).standard_normal((50, 500))) == approx(50, abs=1)


def test_a_sample_of_trials_speaks_for_all():
    rng = np.random.default_rng(0)
    sample = rng.standard_normal((5, 2000))[rng.integers(5, size=64)]
    assert evidence.effective_trials(sample, population=10_000) == approx(5, abs=0.5)
