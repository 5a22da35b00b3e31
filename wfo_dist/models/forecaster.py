"""A model across instruments: one estimator, fitted to all their samples, as a portfolio strategy's `fit` step."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from wfo_dist.arrays import Bools, Floats
from wfo_dist.errors import StrategyError
from wfo_dist.indicators.memo import is_pandas
from wfo_dist.models.definition import ahead, check_estimator, hyperparameter_names
from wfo_dist.models.estimators import classifies, repeatable
from wfo_dist.strategies.definition import Function
from wfo_dist.strategies.portfolios.definition import FEWEST_SAMPLES, Learned, Learner
from wfo_dist.strategies.portfolios.market import MarketBars

_FEWEST_RANKED, _SEED = 3, 0


def forecaster(
    features: Function, estimator: Any, *, horizon: int, label: Function | None = None, withheld: float = 0.25
) -> "Forecaster":
    """A `fit` step for `@portfolio`. The strategy then gets the forecasts from `fitted.forecast(market)`.

    Args:
        features: `features(market, **parameters)`, which returns one or more tables by [bar, symbol]. One
            with a single value for each bar is given to every instrument.
        estimator: A scikit-learn regressor, classifier or pipeline. Its hyperparameters may be axes.
        horizon: How many bars ahead the label looks.
        label: `label(market)` gives what to forecast. By default it is the close's change over the horizon, less
            that of the mean instrument.
        withheld: Cells are compared by trading their forecasts of this last share of each training window.
    """
    check_estimator(estimator, horizon)
    if not 0 < withheld < 1:
        raise StrategyError(
            f"A forecaster's `withheld` is a share of the training window, such as 0.25, not {withheld!r}."
        )
    return Forecaster(features, estimator, int(horizon), label, withheld)


@dataclass(frozen=True, eq=False)
class Forecaster(Learner):
    features: Function
    estimator: Any
    horizon: int
    label: Function | None
    withheld: float

    def __wfo_code__(self) -> Any:
        return self.features, self.estimator, self.horizon, self.label, self.withheld

    @property
    def __signature__(self) -> inspect.Signature:
        """The market, the features' parameters, and the estimator's, which are left alone unless they are given."""
        market, *own = inspect.signature(self.features).parameters.values()
        named = inspect.Parameter.KEYWORD_ONLY
        others = (
            inspect.Parameter(name, named, default=...)
            for name in self._hyperparameters
            if name.isidentifier()
        )
        return inspect.Signature([market, *(each.replace(kind=named) for each in own), *others])

    @property
    def _hyperparameters(self) -> dict[str, str]:
        return hyperparameter_names(self.estimator, inspect.signature(self.features).parameters)

    def __call__(self, market: MarketBars, first_bar: int, /, **parameters: Any) -> "Forecasts":
        """The market ends with the training window, so no label can reach beyond it."""
        from sklearn.base import clone

        names = self._hyperparameters
        own = {name: value for name, value in parameters.items() if name not in names}
        (tables, usable), labels = self.inputs(market, own), self.labels(market)
        usable &= np.isfinite(labels)
        usable[:first_bar] = False
        labels = np.where(labels[usable] > 0, 1, -1) if classifies(self.estimator) else labels[usable]
        if len(labels) < FEWEST_SAMPLES or not np.ptp(labels):
            return Forecasts(self, own, first_bar, None)
        estimator = clone(self.estimator)
        unset = (name for name, value in estimator.get_params().items() if value is None)
        estimator.set_params(**{name: _SEED for name in unset if name.endswith("random_state")})
        estimator.set_params(**{names[name]: value for name, value in parameters.items() if name in names})
        with repeatable(_SEED):
            return Forecasts(self, own, first_bar, estimator.fit(_samples(tables, usable), labels))

    def inputs(self, market: MarketBars, parameters: Mapping[str, Any]) -> tuple[list[Floats], Bools]:
        """The features, and where an instrument is live and has them all."""
        found = self.features(market, **parameters)
        found = (
            found.values()
            if isinstance(found, Mapping)
            else found
            if isinstance(found, list | tuple)
            else [found]
        )
        tables = [_feature(market, each) for each in found]
        return tables, np.logical_and.reduce([market.live, *map(np.isfinite, tables)])

    def labels(self, market: MarketBars) -> Floats:
        """NaN where they are not known."""
        if not self.label:
            return market.demean(ahead(market.close, self.horizon) / market.close - 1)
        labels = market.table(self.label(market)).astype(float)
        if _hides_unknowns(labels):
            labels[np.isnan(ahead(market.close, self.horizon) - market.close)] = np.nan
        return labels

    def settled_labels(self, market: MarketBars) -> Floats:
        settled = np.zeros(market.live.shape)
        if self.label and _hides_unknowns(labels := market.table(self.label(market)).astype(float)):
            settled[self.horizon :] = np.where(np.isfinite(labels), labels, 0)[: -self.horizon]
        return settled


@dataclass(frozen=True, eq=False)
class Forecasts(Learned):
    """`estimator` is the fitted one, or None if there were too few samples."""

    model: Forecaster
    parameters: Mapping[str, Any]
    first_bar: int  # Of the training window
    estimator: Any
    _known: WeakKeyDictionary[MarketBars, Floats] = field(default_factory=WeakKeyDictionary)

    @property
    def lacks_samples(self) -> bool:
        return self.estimator is None

    def forecast(self, market: MarketBars) -> Floats:
        """By [bar, symbol], from the training window's start on. A classifier's is its mean class, from -1 to 1."""
        if market not in self._known:
            self._known[market] = self._on(market)
            self._known[market].flags.writeable = False
        return self._known[market]

    def review(self, market: MarketBars, first_bar: int) -> dict[str, Any]:
        """The mean over bars of Spearman's correlation across instruments. Only labels known by the end count."""
        from scipy.stats import rankdata

        forecasts = self.forecast(market)[first_bar:]
        pairs = np.array([forecasts, self.model.labels(market)[first_bar:]])
        known = np.isfinite(pairs).all(axis=0)
        pairs = np.where(known, pairs, np.nan)[:, known.sum(axis=1) >= _FEWEST_RANKED]
        if not pairs.size:
            return {"rank_correlation": None, "bars": 0}
        ranks = rankdata(pairs, axis=2, nan_policy="omit")
        one, other = np.nan_to_num(ranks - np.nanmean(ranks, axis=2, keepdims=True))
        each = (one * other).sum(axis=1) / np.sqrt((one**2).sum(axis=1) * (other**2).sum(axis=1))
        each = each[np.isfinite(each)]
        return {"rank_correlation": each.mean() if len(each) else None, "bars": len(each)}

    def _on(self, market: MarketBars) -> Floats:
        tables, usable = self.model.inputs(market, self.parameters)
        usable[: self.first_bar] = False
        forecasts, estimator = np.full(usable.shape, np.nan), self.estimator
        if estimator is not None and usable.any():
            samples = _samples(tables, usable)
            by_chance = classifies(estimator) and hasattr(estimator, "predict_proba")
            forecasts[usable] = (
                estimator.predict_proba(samples) @ estimator.classes_
                if by_chance
                else estimator.predict(samples)
            )
        return forecasts


def _hides_unknowns(labels: Floats) -> bool:
    """A comparison with a missing bar is false and not NaN, so such a label has values even on the last bar."""
    return bool(np.isfinite(labels[-1:]).any())


def _feature(market: MarketBars, values: Any) -> Floats:
    bars = len(market)
    if np.shape(values) == (bars,) or (np.shape(values) == (bars, 1) and not is_pandas(values)):
        values = np.broadcast_to(np.asarray(values).reshape(bars, 1), market.live.shape)
    return market.table(values).astype(float, copy=False)


def _samples(tables: list[Floats], usable: Bools) -> Floats:
    return np.column_stack([table[usable] for table in tables])
