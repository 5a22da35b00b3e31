"""1 and 1.0 are one trial, but code may tell them apart, as scikit-learn's `max_features` does."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator, RegressorMixin

import wfo_dist
from tests.bars import market
from wfo_dist import forecaster, model, portfolio
from wfo_dist.errors import StudyError
from wfo_dist.indicators import returns

FRAMES = market(3, 300, 2)


def bars_of(window):
    """A count of bars, or a share of 20."""
    return window if type(window) is int else round(20 * window)


class Column(RegressorMixin, BaseEstimator):
    def __init__(self, window=1):
        self.window = window

    def fit(self, features, labels):
        return self

    def predict(self, features):
        return features[:, bars_of(self.window) - 1]


def rule(bars, window=1):
    return returns(bars.close, bars_of(window)) > 0


@portfolio
def ranked(market, window=1):
    return market.top(returns(market.close, bars_of(window)), 1)


def features(bars):
    return [returns(bars.close, count) for count in range(1, 21)]


@portfolio(fit=forecaster(features, Column(), horizon=1))
def forecast(market, fitted):
    return market.top(fitted.forecast(market), 1)


def run(use, window, store, search=None):
    study = {
        "strategy": {"use": use},
        "params": {} if window is None else {"window": window},
        "search": search or {},
        "execution": {"cost_bps": 5},
        "validation": {"train": 100, "test": 40, "warmup": 21},
        "selection": {"pick": "best"},
        "evidence": {"noise_paths": int(use is rule), "resamples": 200},
    }
    return wfo_dist.run(study, FRAMES, store, ray="off")


@pytest.mark.parametrize("search", [{}, {"sampler": "random", "trials": 2}], ids=["grid", "sampled"])
@pytest.mark.parametrize(
    "use", [rule, ranked, forecast, model(features, estimator=Column(), horizon=1)], ids=range(4)
)
def test_each_is_searched_and_traded_as_typed_whatever_the_store_holds(use, search, tmp_path):
    count, share = (run(use, [0.5, one], tmp_path / "warm", search) for one in (1, 1.0))
    for found, counts in ((count, [10, 1]), (share, [10, 20])):
        right = run(use, counts, tmp_path / str(counts), search)
        pd.testing.assert_series_equal(found.oos, right.oos)
        np.testing.assert_allclose(*(np.sort(each.surface["train_score"]) for each in (found, right)))
    assert not count.oos.equals(share.oos)
    for name in ("specification", "trials"):
        assert count.summary[name] == share.summary[name]


def test_a_default_is_told_from_its_float_and_the_evidence_follows(tmp_path):
    run(rule, None, tmp_path / "warm")
    assert run(rule, 1, tmp_path / "warm").summary["work"]["computed"] == 0
    warm, cold = (run(rule, 1.0, tmp_path / name).summary["evidence"] for name in ("warm", "cold"))
    assert (warm["noise"], warm["in_sample"]) == (cold["noise"], cold["in_sample"])


def test_true_is_not_served_what_1_gave(tmp_path):
    run(rule, 1, tmp_path / "warm")
    assert run(rule, True, tmp_path / "warm").oos.equals(run(rule, 20, tmp_path / "cold").oos)


@pytest.mark.parametrize("values", [[1, 1.0], [1, True]])
def test_an_axis_may_not_hold_both(values, tmp_path):
    with pytest.raises(StudyError, match=r"params\.window"):
        run(rule, values, tmp_path)
