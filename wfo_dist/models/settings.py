"""A model study's defaults, and the settings that cannot work with a model."""

import numpy as np

from wfo_dist.data.dataset import InstrumentEntry
from wfo_dist.errors import StudyError
from wfo_dist.job import LoadedStudy
from wfo_dist.models import LoadedModel
from wfo_dist.models.estimators import final_step
from wfo_dist.store import Store
from wfo_dist.strategies.portfolios.definition import Learner
from wfo_dist.study.model import ModelSettings
from wfo_dist.study.study import Study

MAX_CANDIDATES = 1_000_000  # Cells times passes: their curves are in memory at once.


def with_model_defaults(loaded: LoadedStudy, oldest: InstrumentEntry, store: Store, walks: bool) -> Study:
    """The study with `[model]` and the purge filled in, if its strategy is a model."""
    study, model = loaded.study, loaded.strategy
    if not isinstance(model, LoadedModel):
        is_forecaster = isinstance(model.declared.fit, Learner)
        if is_forecaster and not walks:
            raise _in_sample(model.name)
        if is_forecaster and study.model is not None:
            raise StudyError(
                f"[model] is for `@model`, and {model.name} has a forecaster, which takes its settings as arguments. "
                "Remove the table."
            )
        if study.model is not None:
            raise StudyError(f"[model] is for a model, and {model.name} is a rule. Remove the table.")
        return study
    if not walks:
        raise _in_sample(model.name)
    if oldest.legs:
        raise StudyError(
            f"{oldest.symbol} has several legs, and a model forecasts one price. Remove data.legs."
        )
    horizon = model.definition.horizon
    settings = _with_choice(loaded, study.model or ModelSettings()).filled(horizon)
    _check_training(loaded, model, settings)

    # As for the warm-up, bars become sessions on the oldest instrument.
    least = horizon
    if oldest.bars > len(oldest.sessions):
        least = len(np.unique(oldest.load(store).session[:horizon]))
    purge = least if study.validation.purge is None else study.validation.purge
    if purge < least:
        raise StudyError(
            f"validation.purge = {purge} is shorter than the horizon of {model.name}'s label, {least} session(s), "
            f"so training would see into the test window. Remove it, or set it to {least} or more."
        )
    validation = study.validation.model_copy(update={"purge": purge})
    return study.model_copy(update={"model": settings, "validation": validation})


def _with_choice(loaded: LoadedStudy, settings: ModelSettings) -> ModelSettings:
    """Cells are chosen by trading if the study says how to judge trades, or has exits to choose among."""
    selection, cells = loaded.study.selection, loaded.typical_cells
    needs = [f"params.{name}" for name in loaded.account_axes if len(np.unique(cells.column(name))) > 1]
    needs += ["selection.objective"] * ("objective" in selection.model_fields_set)
    needs += ["selection.min_fills"] * (selection.min_fills != 1)
    needs += ["selection.min_trades"] * bool(selection.min_trades)
    needs += ["selection.max_drawdown"] * bool(selection.max_drawdown)
    if needs and "choose_by" not in settings.model_fields_set:
        settings = settings.model_copy(update={"choose_by": "trading"})
    if needs and not settings.is_chosen_by_trading:
        raise StudyError(
            f'With model.choose_by = "forecasts" no cell is traded, so {needs[0]} would do nothing. Remove one.'
        )
    if settings.is_chosen_by_trading and settings.withhold:
        raise StudyError(
            "Cells that are chosen by trading need an unbroken stretch to trade, so the last samples of each "
            "training window are withheld. Remove model.withhold."
        )
    return settings


def _check_training(loaded: LoadedStudy, model: LoadedModel, settings: ModelSettings) -> None:
    last, horizon = final_step(model.definition.estimator), model.definition.horizon
    if settings.passes and not hasattr(last, "partial_fit"):
        raise StudyError(
            f"model.passes needs an estimator with `partial_fit`, such as MLPRegressor or SGDClassifier, and this "
            f"{type(last).__name__} has none. Remove passes to fit it at once."
        )
    if settings.withhold == "random" and horizon > 1:
        raise StudyError(
            f"With a horizon of {horizon} bars, labels overlap, so samples withheld at random would be nearly "
            'copies of those fitted. Remove model.withhold, or set it to "blocks".'
        )
    cells = loaded.study.search.trials or len(loaded.grid)
    if cells * (settings.passes or 1) > MAX_CANDIDATES:
        raise StudyError(
            f"{cells:,} cells and {settings.passes or 1:,} pass(es) make over {MAX_CANDIDATES:,} candidates "
            "for each fit. Take larger steps in [params], or fewer passes."
        )


def _in_sample(name: str) -> StudyError:
    return StudyError(
        f"{name} is a model, which cannot be tested on the bars that it was fitted to. Use `wfo run`."
    )
