"""A model study's defaults, and the settings that cannot work with a model."""

import numpy as np

from wfo_dist.data.dataset import Entry
from wfo_dist.engine.job import Job
from wfo_dist.errors import StudyError
from wfo_dist.models import LoadedModel
from wfo_dist.models.estimators import final_step
from wfo_dist.study.model import ModelSettings
from wfo_dist.study.study import Study

MAX_CANDIDATES = 1_000_000  # Cells times passes: their curves are in memory at once.


def with_model_defaults(job: Job, oldest: Entry, walks: bool) -> Study:
    """The study with `[model]` and the purge filled in, if its strategy is a model."""
    study, model = job.study, job.strategy
    if not isinstance(model, LoadedModel):
        if study.model is not None:
            raise StudyError(f"[model] is for a model, and {model.name} is a rule. Remove the table.")
        return study
    if not walks:
        raise StudyError(
            f"{model.name} is a model, which cannot be tested on the bars that it was fitted to. Use `wfo run`."
        )
    if oldest.legs:
        raise StudyError(
            f"{oldest.symbol} has several legs, and a model forecasts one price. Remove data.legs."
        )
    horizon = model.definition.horizon
    settings = (study.model or ModelSettings()).filled(horizon)
    _refuse_unused(job)
    _check_training(job, model, settings)

    # As for the warm-up, bars become sessions on the oldest instrument.
    least = horizon
    if oldest.bars > len(oldest.sessions):
        least = len(np.unique(oldest.load(job.store).session[:horizon]))
    purge = least if study.validation.purge is None else study.validation.purge
    if purge < least:
        raise StudyError(
            f"validation.purge = {purge} is shorter than the horizon of {model.name}'s label, {least} session(s), "
            f"so training would see into the test window. Remove it, or set it to {least} or more."
        )
    validation = study.validation.model_copy(update={"purge": purge})
    return study.model_copy(update={"model": settings, "validation": validation})


def _refuse_unused(job: Job) -> None:
    study = job.study
    why = "A model's candidates are compared by their forecasts on withheld samples, not by trading"
    for name in ("objective", "min_fills", "max_drawdown"):
        if getattr(study.selection, name) != type(study.selection).model_fields[name].default:
            raise StudyError(f"{why}, so selection.{name} would do nothing. Remove it.")
    if study.search.is_sampled:
        raise StudyError('A model\'s hyperparameters are searched as a grid. Use search.sampler = "grid".')
    for name in job.rule_axes:
        if len(np.unique(job.grid.cells.column(name))) > 1:
            raise StudyError(f"{why}, so params.{name} cannot be chosen. Give it one value.")
    if study.validation.scheme == "instrument_kfold" and not study.validation.walk:
        raise StudyError(
            "A model fitted to other instruments on the same dates can learn those dates' outcomes by heart. "
            'Add validation.walk_forward = "rolling", with train and test.'
        )
    if study.validation.scale == "volatility":
        raise StudyError(
            f'{why}, so there is no training volatility to scale by. Use validation.scale = "count".'
        )
    if study.evidence.noise_paths:
        raise StudyError(
            "evidence.noise_paths repeats a rule's search. Remove it: a model's test against noise is "
            'model.gates = ["shuffled"].'
        )


def _check_training(job: Job, model: LoadedModel, settings: ModelSettings) -> None:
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
    if len(job.grid) * (settings.passes or 1) > MAX_CANDIDATES:
        raise StudyError(
            f"{len(job.grid):,} cells and {settings.passes or 1:,} pass(es) make over {MAX_CANDIDATES:,} candidates "
            "for each fit. Take larger steps in [params], or fewer passes."
        )
