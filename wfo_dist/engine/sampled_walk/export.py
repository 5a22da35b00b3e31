"""Finished searches, as studies that Optuna opens."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from wfo_dist.engine.job import Job
from wfo_dist.engine.result import plain
from wfo_dist.engine.sampled_walk.fold_search import FoldSearch
from wfo_dist.engine.sampled_walk.shelf import Searches, Shelf, read_folds
from wfo_dist.engine.subjects import subjects
from wfo_dist.errors import InputError, StudyError, suggestion
from wfo_dist.search.optuna_backend import Search, Trial, database


def export_searches(job: Job, symbols: Sequence[str], folds: Sequence[int], out: Path) -> list[str]:
    """Only reads the store: nothing is evaluated, so nothing is counted."""
    if not job.study.search.is_sampled:
        raise StudyError("Only a sampled search can be exported. A grid's scores are in surface.parquet.")
    if out.exists():
        raise InputError(f"{out} exists, and may hold other studies. Remove it, or name a new file.")
    by_symbol = {symbol: each for each in subjects(job) if each.folds for symbol in each.symbols}
    for symbol in symbols:
        if symbol not in by_symbol:
            raise InputError(f"--symbol {symbol!r} has no search. {suggestion(symbol, by_symbol)}")
    wanted = dict.fromkeys(by_symbol[symbol] for symbol in symbols or list(by_symbol)[:1])
    shelf, exported = Shelf.of(job), list[Search]()
    for searches in shelf.find(job, list(wanted)):
        # Without a conclusion, the choices have yet to be checked for look-ahead.
        if searches.missing or not job.store.exists(shelf.conclusion_key(job, searches)):
            raise InputError(
                f"{job.store.uri} has no finished search of this study on this data. Run it first."
            )
        exported += _searches(job, searches, folds)
    content = database(job.axes, job.study.selection.objective, exported)
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        with out.open("xb") as file:
            file.write(content)
    except OSError as error:
        raise InputError(
            f"{out}: {error.strerror}. Name a new file in a folder that can be written."
        ) from None
    return [search.name for search in exported]


def _searches(job: Job, searches: Searches, numbers: Sequence[int]) -> Iterator[Search]:
    subject = searches.subject
    owner = "portfolio" if subject.is_portfolio else subject.label
    places = {fold.number: (fold, place) for fold, place in zip(subject.folds, searches.places, strict=True)}
    tested = [fold.number for fold in subject.folds if not fold.is_pending] or list(places)
    for number in dict.fromkeys(numbers or tested[-1:]):
        if number not in places:
            raise InputError(
                f"--fold {number}: {owner} has searches of folds {min(places)} to {max(places)}."
            )
        fold, place = places[number]
        found, _ = next(read_folds(job.store, [place]))
        first, last = job.calendar[[fold.train_start, fold.train_end - 1]]
        attributes = {"sampler": job.study.search.sampler, "train_start": str(first), "train_end": str(last)}
        yield Search(f"{job.study.name}/{owner}/fold {number}", _trials(job, found), attributes)


def _trials(job: Job, found: FoldSearch) -> list[Trial]:
    merits = np.where(found.eligible, found.scores, np.nan).tolist()
    return [
        Trial(
            parameters,
            merits[row],
            plain(
                {
                    "role": "sampled" if row < found.sampled else "neighbour",
                    "chosen": row == found.chosen,
                    "neighbourhood_score": found.neighbourhood[row],
                }
            ),
        )
        for row, parameters in enumerate(job.space.cells(found.points[: found.used]))
    ]
