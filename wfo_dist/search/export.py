"""Finished searches as files: studies that Optuna opens, or a table of scores."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import chain
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pyarrow as pa

from wfo_dist.arrow import texts
from wfo_dist.documents import plain
from wfo_dist.errors import InputError, StudyError, suggestion
from wfo_dist.job import Job
from wfo_dist.ledger.history import inert
from wfo_dist.scoring.scorer import Scorer, Tried
from wfo_dist.search.by_split import GroupSearches, SearchCache, split_keys
from wfo_dist.search.optuna_backend import ExportedSearch, Trial, database
from wfo_dist.search.search import search_for


def export_searches(scorer: Scorer, symbols: Sequence[str], folds: Sequence[int], out: Path) -> list[str]:
    """Only reads the store: nothing is evaluated, so nothing is counted."""
    job = scorer.job
    if not job.study.search.is_sampled:
        raise StudyError(
            "Only a sampled search can be exported for Optuna. For a table of a grid's scores, name a .csv or "
            ".parquet file."
        )
    _refuse_existing(out)
    by_symbol = {symbol: each for each in scorer.groups() for symbol in each.symbols}
    for symbol in symbols:
        if symbol not in by_symbol:
            raise InputError(f"--symbol {symbol!r} has no search. {suggestion(symbol, by_symbol)}")
    wanted = dict.fromkeys(by_symbol[symbol] for symbol in symbols or list(by_symbol)[:1])
    cache, exported = SearchCache.of(search_for(job), scorer), list[ExportedSearch]()
    for searches in cache.find(scorer, split_keys(scorer, list(wanted))):
        # Without a conclusion, a rule's choices have yet to be checked for look-ahead.
        if searches.missing or not (
            job.study.model or job.store.exists(cache.conclusion_key(scorer, searches))
        ):
            raise InputError(
                f"{job.store.uri} has no finished search of this study on this data. Run it first."
            )
        exported += _searches(job, searches, folds)
    content = database(job.axes, job.study.selection.objective, exported)
    with _new_file(out) as file:
        file.write(content)
    return [search.name for search in exported]


def export_scores(tables: Iterator[pa.Table], out: Path) -> None:
    """As CSV or Parquet, by the file's suffix. The tables are written one at a time, so there may be any number."""
    from pyarrow import csv, parquet

    _refuse_existing(out)
    first, is_csv = next(tables), out.suffix.lower() == ".csv"
    with (
        _new_file(out) as file,
        (csv.CSVWriter if is_csv else parquet.ParquetWriter)(file, first.schema) as writer,
    ):
        for table in chain([first], tables):
            writer.write_table(_for_spreadsheets(table) if is_csv else table)


def _for_spreadsheets(table: pa.Table) -> pa.Table:
    for place, values in enumerate(table.columns):
        if pa.types.is_string(values.type):
            coded = values.combine_chunks().dictionary_encode()
            safe = texts([inert(text) for text in coded.dictionary.to_pylist()])
            table = table.set_column(place, table.field(place), safe.take(coded.indices))
    return table


def _refuse_existing(out: Path) -> None:
    if out.exists():
        raise InputError(f"{out} exists, and may hold other studies. Remove it, or name a new file.")


@contextmanager
def _new_file(out: Path) -> Iterator[BinaryIO]:
    """It is removed again if the writing stops part way."""
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        with ExitStack() as on_failure:
            with out.open("xb") as file:
                on_failure.callback(out.unlink)
                yield file
            on_failure.pop_all()
    except OSError as error:
        raise InputError(
            f"{out}: {error.strerror}. Name a new file in a folder that can be written."
        ) from None


def _searches(job: Job, searches: GroupSearches, numbers: Sequence[int]) -> Iterator[ExportedSearch]:
    group = searches.group
    searched = {fold.number: (fold, found) for fold, found, _ in searches.read(job.store)}
    tested = [fold.number for fold in group.splits if not fold.is_pending] or list(searched)
    for number in dict.fromkeys(numbers or tested[-1:]):
        if number not in searched:
            raise InputError(
                f"--fold {number}: {group.name} has searches of folds {min(searched)} to {max(searched)}."
            )
        fold, found = searched[number]
        first, last = job.calendar[[fold.training[0], fold.training[1] - 1]]
        attributes = {"sampler": job.study.search.sampler, "train_start": str(first), "train_end": str(last)}
        yield ExportedSearch(f"{job.study.name}/{group.name}/fold {number}", _trials(job, found), attributes)


def _trials(job: Job, found: Tried) -> list[Trial]:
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
