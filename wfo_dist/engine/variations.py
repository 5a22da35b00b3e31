"""Variants of a study that are run beside it. All are counted and shown; none replaces it."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np

from wfo_dist.errors import StudyError, suggestion
from wfo_dist.results.figures import performance
from wfo_dist.results.outcome import Outcome
from wfo_dist.study.study import Study

MAX_VARIATIONS = 200
_VARIABLE = ("name", "strategy", "params", "search", "model", "execution", "validation", "selection")


def varied_studies(study: Study) -> list[Study]:
    if len(study.variations) > MAX_VARIATIONS:
        raise StudyError(
            f"The study lists {len(study.variations)} variations. The limit is {MAX_VARIATIONS}."
        )
    variants = []
    for number, changes in enumerate(study.variations, 1):
        place = f"[[variations]] number {number}"
        for table in changes.keys() - _VARIABLE:
            raise StudyError(f"{place} cannot change {table!r}. {suggestion(table, _VARIABLE)}")
        name = f"{study.name}: {_name(changes)}"
        base = study
        if (
            "strategy" in changes and "params" in changes
        ):  # What was written for the other strategy does not apply.
            base = study.model_copy(update={"params": {}}).without(["search.where", "model"])
        variant = base.changed({**_with_other_terms(study, changes), "name": name, "variations": ()}, place)
        if variant.validation.holdout_from != study.validation.holdout_from:
            raise StudyError(
                f"{place} changes validation.holdout_from, which all variations share. Remove it."
            )
        variants.append(variant)
    return variants


def describe_variant(
    changes: dict[str, Any], outcome: Outcome, specification: str, last_session: np.datetime64
) -> dict[str, Any]:
    """Up to the `last_session` that all have, since each reveals its holdout by a look of its own."""
    shown = slice(outcome.sessions.searchsorted(last_session, "right"))
    sessions = outcome.sessions[shown]
    period = {"first_session": sessions[0], "last_session": sessions[-1]}
    return {
        "name": _name(changes),
        "changes": dict(_flattened(changes)),
        "specification": specification,
        "oos": period | performance(outcome.job, sessions, outcome.returns[shown]),
    }


def summarise_variants(runs: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """`runs` are in the order written, the study itself first, so that none stands out for being best."""
    return {"share_positive": sum(run["oos"]["sharpe"] > 0 for run in runs) / len(runs), "runs": runs}


def _with_other_terms(study: Study, changes: dict[str, Any]) -> dict[str, Any]:
    """To change one term of one symbol keeps the rest of `execution.instruments`. An empty table removes them."""
    execution = changes.get("execution")
    if not (
        isinstance(execution, dict) and isinstance(given := execution.get("instruments"), dict) and given
    ):
        return changes
    terms = {name: own.model_dump(exclude_unset=True) for name, own in study.execution.instruments.items()}
    for name, own in given.items():
        terms[name] = terms.get(name, {}) | own if own and isinstance(own, dict) else own
    return changes | {"execution": execution | {"instruments": terms}}


def _name(changes: dict[str, Any]) -> str:
    spelt = ", ".join(f"{key.partition('.')[2]} = {text}" for key, text in _flattened(changes))
    return str(changes.get("name") or spelt or "as written")


def _flattened(changes: dict[str, Any]) -> list[tuple[str, str]]:
    return [
        (f"{table}.{key}", json.dumps(value, default=lambda other: getattr(other, "__name__", str(other))))
        for table, settings in changes.items()
        if isinstance(settings, dict)
        for key, value in settings.items()
    ]
