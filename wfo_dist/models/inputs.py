"""A model's features and labels on one instrument, and the checks that neither sees too far."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from wfo_dist.activity import calling
from wfo_dist.arrays import Floats
from wfo_dist.data.instrument import Instrument
from wfo_dist.errors import StrategyError, unsettled_label
from wfo_dist.indicators.memo import is_pandas
from wfo_dist.indicators.signals import shifted
from wfo_dist.models.definition import LoadedModel, ahead
from wfo_dist.models.estimators import classifies
from wfo_dist.strategies import Evaluator, check_causal
from wfo_dist.strategies.targets import UnusableTargets, as_rows
from wfo_dist.study.cells import Parameters

_LABELS_TO_JUDGE = 100


class Inputs:
    """Holds the instrument's indicator memo, which sets of features share."""

    def __init__(self, model: LoadedModel, instrument: Instrument) -> None:
        self.model, self.instrument = model, instrument
        self._evaluator = Evaluator(model, instrument)

    def features(self, parameters: Parameters) -> Floats:
        """By [bar, feature]. NaN is missing."""
        result = self._evaluator.call(parameters)
        if isinstance(result, Mapping) or (is_pandas(result) and result.ndim == 2):
            result = [series for _, series in result.items()]
        elif isinstance(result, np.ndarray) and result.ndim == 2:
            result = list(result.T if len(result) == len(self.instrument) else result)
        elif not isinstance(result, list | tuple):
            result = [result]
        where = self._evaluator.locate(parameters)
        if not result:
            raise StrategyError(f"{where} returned no features. Return a list of series.")
        return np.column_stack([self._series(series, where, "feature") for series in result])

    def labels(self) -> Floats:
        """NaN where the horizon runs past the last bar. True and false, or 1 and 0, become 1 and -1."""
        definition, close = self.model.definition, self.instrument.columns["close"]
        if definition.label is None:
            change = ahead(close, definition.horizon) - close
            if classifies(definition.estimator):
                return np.where(change > 0, 1.0, np.where(change <= 0, -1.0, np.nan))
            return np.divide(change, close, out=np.full(len(close), np.nan), where=close > 0)
        labels = self.own_labels()
        known = labels[~np.isnan(labels)]
        if np.isin(known, (0, 1)).all():
            return 2 * labels - 1
        if classifies(definition.estimator) and len(others := np.setdiff1d(known, (-1, 0, 1))):
            raise StrategyError(
                f"{self._label_name} has the value {others[0]:g}, but the estimator is a classifier. "
                "Give it true and false, or -1, 0 and 1 for down, flat and up; or use a regressor."
            )
        return labels

    def own_labels(self) -> Floats:
        definition = self.model.definition
        assert definition.label is not None
        try:
            with np.errstate(all="ignore"), calling(self._label_name):
                result = definition.label(self._evaluator.bars)
        except (Exception, SystemExit) as error:
            raise StrategyError(f"{self._label_name} failed: {self.model.source.explain(error)}") from error
        labels = self._series(result, self._label_name, "label")
        labels[-definition.horizon :] = np.nan
        return labels

    def check_features(self, parameters: Parameters, seed: int, reruns: int) -> None:
        check_causal(
            lambda model, instrument: Inputs(model, instrument).features(parameters).T,
            self.model,
            self.instrument,
            what=self._evaluator.locate(parameters),
            seed=seed,
            reruns=reruns,
        )

    def check_label(self, seed: int, reruns: int) -> None:
        """Moved later by its horizon, an honest label is causal."""
        if self.model.definition.label is None:
            return
        horizon, labels = self.model.definition.horizon, self.labels()
        is_judged_by_sign = self.model.definition.hit is None
        if is_judged_by_sign and (labels > 0).sum() >= _LABELS_TO_JUDGE and not (labels < 0).any():
            raise StrategyError(
                f"{self._label_name} is never below 0, so every forecast would say to hold. "
                "Forecast a change, not a price or a ratio of prices. To learn such a label anyway, give the "
                "model a `hit` that says which forecasts are right."
            )
        try:
            check_causal(
                lambda model, instrument: shifted(Inputs(model, instrument).own_labels(), horizon),
                self.model,
                self.instrument,
                what=f"{self._label_name}, read {horizon} bars later,",
                seed=seed,
                reruns=reruns,
            )
        except StrategyError as error:
            raise unsettled_label(horizon, error) from error

    @property
    def _label_name(self) -> str:
        return f"The label of {self.model.name} on {self.instrument.symbol}"

    def _series(self, result: Any, where: str, kind: str) -> Floats:
        try:
            values = as_rows(result, self.instrument)[0].astype(float)
        except UnusableTargets as problem:
            told = str(problem).replace("target", f"{kind} value").replace("Target", kind.title())
            raise StrategyError(f"{where} {told}") from None
        values[np.isinf(values)] = np.nan
        return values
