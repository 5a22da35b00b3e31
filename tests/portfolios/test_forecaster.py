"""What a forecaster is fitted to, and what is traded when it cannot be fitted."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression, Ridge

import wfo_dist
from tests import bars
from tests.portfolios.cases import study_of
from wfo_dist import ahead, forecaster, portfolio
from wfo_dist.errors import StrategyError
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
