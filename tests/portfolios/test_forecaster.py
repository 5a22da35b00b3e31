"""What a forecaster is fitted to, and what is traded when it cannot be fitted."""

import numpy as np
import pytest
from sklearn.linear_model import LassoCV, LogisticRegression, Ridge
from sklearn.model_selection import KFold

import wfo_dist
from tests import bars
from tests.portfolios.cases import study_of
from wfo_dist import ahead, forecaster, portfolio
from wfo_dist.errors import StrategyError, StudyError
from wfo_dist.indicators import returns

FRAMES = bars.market(5, 300, 1)


def past(market):
    return [returns(market.close, 1), returns(market.close, 5)]


def sides(market, fitted):
    """Without forecasts, it would be short throughout."""
    return market.normalise(np.where(fitted.forecast(market) > 0, 1, -1))


def run(fit, frames=FRAMES, params=None, **tables):
    return wfo_dist.run(study_of(params or {}, {}, portfolio(sides, fit=fit), **tables), frames, ray="off")


def change(market):
    return ahead(market.close, 10) / market.close - 1


def rose(market):
    return ahead(market.close, 10) > market.close


def side_by_pandas(market):
    return np.where(market.frame().shift(-10) > market.frame(), 1, -1)


def rose_or_unknown(market):
    return np.where(np.isnan(change(market)), np.nan, change(market) > 0)


@pytest.mark.parametrize("label", [rose, side_by_pandas])
def test_a_comparison_with_a_missing_bar_is_no_sample(label):
    frames = FRAMES | {
        "S001": FRAMES["S001"].drop(FRAMES["S001"].index[30::17]),
        "S002": FRAMES["S002"][:150],
    }
    found, right = (
        run(forecaster(past, LogisticRegression(C=1e4), horizon=10, label=each), frames)
        for each in (label, rose_or_unknown)
    )
    np.testing.assert_array_equal(found.oos, right.oos)
    assert found.summary["forecasts"] == right.summary["forecasts"]


@pytest.mark.parametrize("horizon", [1, 9])
def test_a_comparison_that_looks_past_its_horizon_is_refused(horizon):
    with pytest.raises(StrategyError, match=f"settled within its horizon = {horizon} bars"):
        run(forecaster(past, LogisticRegression(), horizon=horizon, label=rose))
    assert wfo_dist.trials()["trials"]["global"] == 0


def test_a_label_that_is_nan_where_unknown_needs_no_horizon():
    short, own, long = (run(forecaster(past, Ridge(), horizon=n, label=change)).oos for n in (1, 10, 20))
    assert own.any() and own.equals(short) and own.equals(long)


def late(market, start: int = 100):
    return np.where(np.arange(len(market))[:, None] >= start, returns(market.close, 1), np.nan)


@pytest.mark.parametrize("selection", [{}, {"objective": "total_return", "min_fills": 0}])
def test_a_fold_with_too_few_samples_stays_flat(selection):
    result = run(forecaster(late, Ridge(), horizon=1), selection=selection)
    assert not result.oos[:80].any() and result.oos[80:].all()
    assert any(
        "flat in 2 of 6 folds" in note and "too few samples" in note for note in result.summary["notes"]
    )


def test_a_cell_with_too_few_samples_is_never_chosen():
    selection = {"objective": "total_return", "min_fills": 0, "pick": "best"}
    result = run(forecaster(late, Ridge(), horizon=1), params={"start": [0, 1000]}, selection=selection)
    assert list(result.folds["start"].unique()) == [0]


def test_a_study_without_samples_is_refused_but_not_one_that_misses_a_limit():
    with pytest.raises(StudyError, match="No training window has enough samples"):
        run(forecaster(past, Ridge(), horizon=50))
    assert not run(forecaster(past, Ridge(), horizon=1), selection={"min_fills": 10**6}).oos.any()


def test_a_part_without_a_seed_of_its_own_gives_the_same_fit_every_time(tmp_path):
    fit = forecaster(past, LassoCV(alphas=[1e-7, 1e-6, 1e-5], cv=KFold(3, shuffle=True)), horizon=1)
    study = study_of({}, {}, portfolio(sides, fit=fit))
    one, other = (wfo_dist.run(study, FRAMES, tmp_path / name, ray="off").oos for name in "ab")
    assert one.any() and one.equals(other)
