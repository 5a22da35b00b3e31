"""Small models, and studies of them."""

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from wfo_dist import model
from wfo_dist.indicators import lag, returns

ROLLING = {"train": 200, "test": 60}


class Descent(RegressorMixin, BaseEstimator):
    """A linear learner whose pass takes microseconds, so that hundreds can be trained."""

    def __init__(self, rate=0.15, random_state=None):
        self.rate, self.random_state = rate, random_state

    def partial_fit(self, features, labels):
        if not hasattr(self, "weights_"):
            self.weights_ = np.random.default_rng(self.random_state).normal(0, 0.3, features.shape[1])
        self.weights_ -= self.rate * features.T @ (features @ self.weights_ - labels) / len(labels)
        return self

    fit = partial_fit

    def predict(self, features):
        return features @ self.weights_


def changes(bars, lags: int = 3):
    return [lag(returns(bars.close), ago) for ago in range(lags)]


def scaled(estimator):
    return make_pipeline(StandardScaler(), estimator)


def ridge(horizon=1, **options):
    return model(changes, estimator=scaled(Ridge()), horizon=horizon, **options)


def study(use, validation=ROLLING, **tables):
    settings = {"strategy": {"use": use}, "execution": {"cost_bps": 0, "fill": "close"}}
    return settings | {"validation": validation, "evidence": {"resamples": 200}} | tables


def trending(frame, carried=0.5):
    """The same bars, with each change carrying part of the one before."""
    change = np.diff(np.log(frame.close.to_numpy()), prepend=np.log(100))
    for bar in range(1, len(change)):
        change[bar] += carried * change[bar - 1]
    return frame[[]].assign(close=100 * np.exp(np.cumsum(change)))
