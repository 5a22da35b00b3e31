"""A study walked forward with every pair of some training and test lengths, on common dates.

Each entry is the specification that `wfo run` would make of those lengths, and has the same series. One search
serves them all, and only their returns are worked out.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from wfo_dist.arrow import taken
from wfo_dist.documents import plain
from wfo_dist.engine.matrix_trading import further_stages, trade_entries
from wfo_dist.engine.pipeline import Request, plan_run, retry_on_cache_loss
from wfo_dist.engine.prepare import prepare
from wfo_dist.engine.remedies import with_remedies
from wfo_dist.engine.walk_forward import WalkForward
from wfo_dist.errors import InputError, StudyError, some
from wfo_dist.execution import executor_for
from wfo_dist.execution.runner import BudgetedRunner
from wfo_dist.job import Job
from wfo_dist.ledger import Ledger
from wfo_dist.machine import one_thread
from wfo_dist.results.figures import performance
from wfo_dist.results.summary import Tabulated, about_study
from wfo_dist.results.tables import table
from wfo_dist.study.study import Study
from wfo_dist.study.validation import Period, measure, parse_length
from wfo_dist.validation.matrix import MatrixSplitter
from wfo_dist.validation.rolling import RollingSplitter, TooEarly, walk_forward

Length = int | str
MAX_ENTRIES = 400
_USUAL = {"train": (1 / 3, 2 / 3, 1, 4 / 3, 5 / 3), "test": (1 / 2, 1, 3 / 2, 2, 5 / 2)}  # Times the study's
_FIGURES = ("sharpe", "annual_return", "total_return", "max_drawdown", "efficiency")


def matrix_study(request: Request, trains: Sequence[Length], tests: Sequence[Length]) -> Tabulated:
    validation = request.study.validation
    if validation.scheme not in ("rolling", "anchored"):
        raise StudyError(
            f'A matrix needs rolling or anchored folds, and validation.scheme is "{validation.scheme}". '
            "Change it, or use [[variations]]."
        )
    if validation.scheme == "anchored":
        trains = trains or [validation.train] * bool(validation.train)  # type: ignore[list-item]
    trains, tests = _lengths(request.study, "train", trains), _lengths(request.study, "test", tests)
    if validation.scheme == "anchored" and len(trains) > 1:
        raise InputError(
            "Anchored folds train on all the past, so on common dates every --train would give the same result. "
            'Leave it out, or set validation.scheme = "rolling".'
        )
    if len(trains) * len(tests) > MAX_ENTRIES:
        raise InputError(f"That makes {len(trains) * len(tests):,} entries. The limit is {MAX_ENTRIES}.")
    return retry_on_cache_loss(
        lambda verify: _matrix(request, list(_entries(request, trains, tests, verify)))
    )


def _lengths(study: Study, name: str, given: Sequence[Length]) -> list[Length]:
    """From the shortest, and each once."""
    if not given:
        if (own := getattr(study.validation, name)) is None:
            raise InputError(f"Give the lengths to try, as in --{name} 6m,1y,2y, or set validation.{name}.")
        given = [_scaled(measure(own), factor) for factor in _USUAL[name]]
    lengths: dict[int | Period, Length] = {}
    for value in given:
        try:
            lengths.setdefault(measure(parse_length(value)), parse_length(value))
        except ValueError as error:
            raise InputError(f"--{name} {value!s:.40} is no length: {error}.") from None
    return [lengths[length] for length in sorted(lengths, key=_days)]


def _scaled(length: int | Period, factor: float) -> Length:
    if isinstance(length, int):
        return max(round(length * factor), 1)
    count = max(round((length.months or length.days) * factor), 1)
    return f"{count}d" if length.days else f"{count}m" if count % 12 else f"{count // 12}y"


def _days(length: int | Period) -> float:
    """Roughly, to put lengths of both kinds in order."""
    return length * 365.25 / 252 if isinstance(length, int) else length.months * 365.25 / 12 + length.days


def _entries(
    request: Request, trains: Sequence[Length], tests: Sequence[Length], verify: bool
) -> Iterator[Job]:
    """The bars are prepared once. All start testing when the longest training allows, and no holdout is seen."""

    def study_of(train: Length, test: Length, **more: Any) -> Study:
        name = f"{request.study.name}: train = {train}, test = {test}"
        return request.study.changed({"name": name, "validation": {"train": train, "test": test, **more}})

    def prepared(study: Study) -> Job:
        return prepare(
            study, request.store, request.frames, before=study.validation.holdout_from, verify=verify
        )

    try:
        job = prepared(study_of(trains[-1], tests[-1]))
    except TooEarly:  # The study's first test was chosen for its own training, which is shorter.
        job = prepared(study_of(trains[-1], tests[-1], first_test=None))
    filled, panel = job.study.validation, job.panel
    first = max(
        walk_forward(panel.calendar, panel.coming, filled.model_copy(update={"train": train}))[0].testing[0]
        for train in trains
    )
    common = {"first_test": filled.first_test or job.calendar[first].item()}
    if first != job.splitter.first_test:  # The length of a year is judged on the sessions before it.
        job = prepared(study_of(trains[-1], tests[-1], **common))
    for train, test in product(trains, tests):
        written, validation = (
            study_of(train, test, **common),
            filled.model_copy(update={"train": train, "test": test, **common}),
        )
        study = job.study.model_copy(update={"name": written.name, "validation": validation})
        entry = replace(job, study=study, splitter=RollingSplitter(study, job.panel, lambda _: iter(())))
        yield with_remedies(entry, written, prepared)


def _common_notes(entries: Sequence[Job]) -> list[str]:
    """The bars were prepared for the last entry, and what was noted of its folds may not hold for the others."""
    last = entries[-1]
    own = {note for note in last.splitter.notes if any(note not in each.splitter.notes for each in entries)}
    excluded = "validation.exclude shortens some of the training. The accounts still trade through it."
    return [note for note in last.notes if note not in own] + [excluded] * bool(
        own and last.study.validation.exclude
    )


def _late_joiners(shortest: Job, longest: Job) -> Iterator[str]:
    """The sessions are common to all the entries, but the instruments on them may not be."""
    first = shortest.splitter.first_test
    late = [
        symbol
        for symbol in shortest.members
        if shortest.splitter.joined(symbol)
        and first not in (fold.testing[0] for fold in longest.splitter.joined(symbol)[:1])
    ]
    if late and not shortest.splitter.is_portfolio:
        yield f"These join later the longer the training is, which also moves the results: {some(late)}."


def _matrix(request: Request, entries: list[Job]) -> Tabulated:
    first = entries[0]
    evidence = first.study.evidence.model_copy(update={"noise_paths": 0})
    study = first.study.model_copy(update={"name": request.study.name, "evidence": evidence})
    job = replace(first, study=study, splitter=MatrixSplitter(study, [entry.splitter for entry in entries]))  # type: ignore[misc]
    walks = [WalkForward(entry) for entry in entries]
    planned = plan_run(request, job, further=partial(further_stages, len(entries)))
    ledger = Ledger(job.store)
    is_new_store, specifications = ledger.is_empty(), [walk.specification() for walk in walks]
    ledger.record_frame(job.frame)
    planned.walks[0].record_trials(ledger)
    for specification in specifications:
        ledger.record_specification(specification)
    identities, sessions = [each.identity for each in specifications], job.calendar[job.splitter.first_test :]
    with executor_for(planned.placement) as executor:
        runner = BudgetedRunner(executor, request.meter, planned.work.seconds)
        selection = planned.walks[0].schedule.run(runner)
        with one_thread():
            traded = list(
                trade_entries(job, selection, dict(zip(identities, walks, strict=True)), runner, ledger)
            )
        workers = runner.workers

    rows, known, pinned = [], ledger.outcomes(), request.study.validation.first_test
    for entry, identity, (returns, efficiency) in zip(entries, identities, traded, strict=True):
        settings, figures = entry.study.validation, plain(performance(job, sessions, returns))
        lengths = {"train": settings.train, "test": settings.test, "folds": len(entry.splitter.tested)}
        rows.append(lengths | figures | {"efficiency": efficiency, "specification": identity})
        if known.get(identity, {}).get("last_session") != str(sessions[-1]):  # A run's has its verdict too.
            outcome = {
                "sharpe": figures["sharpe"],
                "sessions": len(sessions),
                "last_session": str(sessions[-1]),
            }
            ledger.record_outcome(identity, outcome | {"verdict": None})
    summary: dict[str, Any] = about_study(job, "matrix", selection.trials, ledger) | {
        "first_session": sessions[0],
        "last_session": sessions[-1],
        "sessions": len(sessions),
        "entries": rows,
        "share_positive": np.mean([(row["sharpe"] or 0) > 0 for row in rows]),
        "notes": [
            *_common_notes(entries),
            *[
                f"The tests start after validation.first_test = {pinned}, to leave room for the longest training."
            ]
            * (pinned not in (None, study.validation.first_test)),
            *_late_joiners(entries[0], entries[-1]),
            "Every entry counts as a specification, so a verdict on any of them allows for all the others.",
            *ledger.holdout_notes(job.ledger_symbols, job.calendar[0].item(), job.calendar[-1].item()),
        ],
        "work": planned.work_done(request.meter, workers, is_new_store),
    }
    summary["settings"]["validation"] |= {
        name: list(dict.fromkeys(row[name] for row in rows)) for name in _USUAL
    }

    def lengths_of(places: Any) -> dict[str, Any]:
        return {name: taken([str(row[name]) for row in rows], places) for name in _USUAL}

    each = np.arange(len(rows))
    by_entry = {
        "folds": np.array([row["folds"] for row in rows]),
        **{name: np.array([row[name] for row in rows], float) for name in _FIGURES},
    }
    series = {
        "session": np.tile(sessions, len(rows)),
        "return": np.concatenate([returns for returns, _ in traded]),
    }
    made = {"matrix": lengths_of(each) | by_entry, "returns": lengths_of(each.repeat(len(sessions))) | series}
    return Tabulated(plain(summary), {name: table(columns) for name, columns in made.items()})
