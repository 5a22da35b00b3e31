"""Why an instrument was traded as it was. It goes over work that has been counted, and does no other."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime, time
from typing import Any

import numpy as np
import pyarrow as pa

from wfo_dist.arrays import Array, Floats, Ints
from wfo_dist.arrow import values_of
from wfo_dist.documents import plain
from wfo_dist.engine.backtest import backtest_outcome, with_one_cell
from wfo_dist.engine.by_bar import FollowedBars
from wfo_dist.engine.pipeline import Request, retry_on_cache_loss
from wfo_dist.engine.rescoring import finished_work, has_been_run, uncounted
from wfo_dist.engine.trading import along_paths
from wfo_dist.engine.walk_forward import WalkForward
from wfo_dist.errors import InputError, StudyError, suggestion
from wfo_dist.execution.executor import InProcess
from wfo_dist.execution.runner import BudgetedRunner
from wfo_dist.job import Job, identity
from wfo_dist.results.instrument_tables import stored_scores
from wfo_dist.results.outcome import Outcome
from wfo_dist.results.tables import table, trades_table
from wfo_dist.scoring.instrument import LoadedInstrument
from wfo_dist.scoring.scorer import open_sweep
from wfo_dist.search.selector import TIE, best_first, neighbourhood_scores
from wfo_dist.simulation import record
from wfo_dist.simulation.fills import CARRY
from wfo_dist.study.axes import Interval
from wfo_dist.study.cells import Cells, Value
from wfo_dist.validation.split import Choice, Split

MOST_BARS = 50_000
_BARS_AROUND_A_DATE, _BARS_OF_A_HISTORY, _SHARE_AFTER = 200, 20_000, 0.3
_BARS_QUOTED, _LEADERS = 3, 5


@dataclass(frozen=True)
class Question:
    symbol: str
    when: np.datetime64 | None  # A day, or a time in one. None is the last session
    bars: int | None
    path: int

    @classmethod
    def of(cls, symbol: str, when: date | str | None, bars: int | None, path: int) -> "Question":
        if bars is not None and not _BARS_QUOTED <= bars <= MOST_BARS:
            raise InputError(f"--bars {bars} is out of range. Give {_BARS_QUOTED} to {MOST_BARS:,}.")
        if when is None:
            return cls(symbol, None, bars, path)
        try:
            moment = datetime.fromisoformat(str(when).strip())
        except ValueError:
            raise InputError(
                f'{when!r:.80} is not a date. Write it as 2020-03-16, or as "2020-03-16 10:30".'
            ) from None
        if moment.tzinfo:
            raise InputError(
                f"{when} has a time zone. Give the time as the table of trades has it, without one."
            )
        return cls(symbol, np.datetime64(moment.date() if moment.time() == time() else moment), bars, path)


@dataclass(frozen=True, eq=False)
class Explained:
    """`bars` and `fills` cover the stretch around the bar that `summary` is about."""

    summary: dict[str, Any]
    bars: pa.Table
    fills: pa.Table


def explain_study(request: Request, question: Question, parameters: Mapping[str, Value] | None) -> Explained:
    """Of the study's run. With `parameters`, or if its one cell has only been backtested, of that backtest."""

    def attempt(verify: bool) -> Explained:
        axes = request.study.params.values()
        has_one_cell = all(not isinstance(axis, Interval) and len(axis) == 1 for axis in axes)
        outcome = None if parameters else _finished_run(request, question, verify, has_one_cell)
        if outcome is not None:
            return _explain(outcome, question, outcome.choices.get(question.symbol, ()), is_backtest=False)
        job = with_one_cell(request, parameters or {}).job(verify, walks=False)
        _check(job, question)
        cell = job.grid.cells
        if not identity.has_trials(job, job.splitter.trial_labels, identity.cell_identities(job, cell)):
            raise uncounted(job, "These parameters have not been backtested", "backtest")
        outcome, end = backtest_outcome(job), len(job.calendar)
        test = outcome.first if job.is_portfolio_strategy else 0, end
        return _explain(
            outcome, question, [Choice(Split(0, ((0, end),), (test,)), cell[0])], is_backtest=True
        )

    return retry_on_cache_loss(attempt)


def _finished_run(request: Request, question: Question, verify: bool, may_lack: bool) -> Outcome | None:
    try:
        walk = WalkForward(request.job(verify))
    except StudyError:
        if may_lack:  # A backtest needs no folds.
            return None
        raise
    job = walk.job
    _check(job, question)
    if may_lack and not has_been_run(walk):
        return None
    work = finished_work(walk, " To explain a backtest, give its --set.")
    with InProcess() as executor:
        return walk.run(BudgetedRunner(executor, request.meter, work.seconds))


def _check(job: Job, question: Question) -> None:
    if question.symbol not in job.members:
        raise InputError(
            f"The study has no instrument {question.symbol!r}. {suggestion(question.symbol, job.members)}"
        )
    paths = len(job.splitter.paths) or 1
    if not 0 <= question.path < paths:
        raise InputError(f"There is no path {question.path}. The study has {paths:,}, numbered from 0.")
    held = job.study.validation.holdout_from
    if held and question.when is not None and job.calendar[-1] < np.datetime64(held) <= question.when:
        raise InputError(
            f"{question.when} is held back by validation.holdout_from = {held}. Ask about an earlier date."
        )


def _explain(outcome: Outcome, question: Question, choices: Sequence[Choice], is_backtest: bool) -> Explained:
    job, symbol = outcome.job, question.symbol
    account = next((account for account in outcome.accounts if account.symbol == symbol), None)
    if account is None:
        raise InputError(f"{symbol} was never traded. {job.splitter.idle_reason} to take part.")
    if has_paths := bool(job.splitter.paths) and not is_backtest:
        choices = list(along_paths(job, choices))[question.path]
    loaded = LoadedInstrument(job, job.members[symbol], len(job.calendar))
    log, fills = _fills(outcome, outcome.accounts.index(account), question.path * has_paths)
    fill_bars = np.searchsorted(
        loaded.instrument.time, values_of(fills["time"].combine_chunks(), "i8").view("M8[us]")
    )
    fill_bars = fill_bars.clip(max=len(loaded.instrument) - 1)
    start = outcome.first if job.is_portfolio_strategy else 0 if is_backtest else account.start
    followed = FollowedBars(loaded, choices, start, log, fill_bars, outcome.selection.review)

    first = loaded.bar(account.start)
    bar = _bar_asked(followed, question, first)
    count = question.bars or (_BARS_OF_A_HISTORY if question.when is None else _BARS_AROUND_A_DATE)
    end = min(bar + 1 + int(_SHARE_AFTER * count), len(loaded.instrument))
    window = slice(max(end - count, first - _BARS_QUOTED + 1, 0), end)
    columns, calls, overlays = followed.columns(window, bar)
    if is_backtest:
        del columns["fold"]

    session, choice = loaded.instrument.session[bar], followed.choice_of(max(bar - 1, 0))
    quoted = range(max(bar + 1 - _BARS_QUOTED, window.start), bar + 1)
    days = loaded.instrument.session[followed.fill_bars]
    shown = table(columns)
    summary = {
        "name": job.study.name,
        "strategy": job.strategy.name,
        "symbol": symbol,
        "session": session,
        "time": loaded.instrument.time[bar],
        "is_backtest": is_backtest,
        "capital": job.study.execution.capital,
        "path": question.path if has_paths else None,
        "fold": _dates(job, choice.split) if choice and not is_backtest else None,
        "parameters": choice and choice.parameters,
        "choice": _why(outcome, symbol, choice)
        if choice and choice.parameters is not None and not is_backtest
        else None,
        "top_cells": _top_cells(followed, choice, max(bar - 1, 0)) if choice and choice.others else [],
        "bars": shown.slice(quoted.start - window.start, len(quoted)).to_pylist(),
        "calls": calls,
        "on_price_scale": overlays,
        "fills": _rows(fills, np.flatnonzero(days == session)).to_pylist(),
        "earlier_fill": next(iter(_rows(fills, np.flatnonzero(days < session)[-1:]).to_pylist()), None),
    }
    within = (followed.fill_bars >= window.start) & (followed.fill_bars < window.stop)
    return Explained(plain(summary), shown, _rows(fills, np.flatnonzero(within)))


def _top_cells(followed: FollowedBars, choice: Choice, bar: int) -> list[dict[str, Any]]:
    """The cells whose targets on that bar were averaged."""
    return [
        {
            "parameters": one.parameters,
            "train_score": one.train_score,
            "target": legs if len(legs) > 1 else legs[0],
        }
        for one, legs in zip(choice.singly(), followed.own_targets(choice, bar), strict=True)
    ]


def _fills(outcome: Outcome, place: int, path: int) -> tuple[Floats, pa.Table]:
    """One account's on one path, as rows of its log and as they stand in the table of trades."""
    logs = [shared.parts[each].fills for each in range(place + 1) for shared in outcome.shared]
    own = place * len(outcome.shared) + path
    log = logs[own][logs[own][:, record.REASON] != CARRY]  # Those rows come last.
    log[:, [record.UNITS, record.POSITION]] /= len(outcome.shared)
    return log, trades_table(outcome.job, outcome).slice(sum(map(len, logs[:own])), len(log))


def _rows(fills: pa.Table, rows: Ints) -> pa.Table:
    """The rows are consecutive."""
    return fills.slice(rows[0] if len(rows) else 0, len(rows))


def _bar_asked(followed: FollowedBars, question: Question, first: int) -> int:
    """For a time, the bar stamped then or last before. For a day, that of its first fill, or else its last."""
    bars, when = followed.loaded.instrument, question.when
    if when is None:
        when = bars.session[-1]
    is_day = when.dtype == np.dtype("M8[D]")
    stamps = bars.session if is_day else bars.time
    if first >= len(bars) or not bars.session[first] <= when.astype("M8[D]") <= bars.session[-1]:
        traded = f"{bars.session[min(first, len(bars) - 1)]} to {bars.session[-1]}"
        raise InputError(f"{question.symbol} is traded from {traded}, and {when} lies outside that.")
    bar = max(int(np.searchsorted(stamps, when, "right")) - 1, first)
    if not is_day:
        return bar
    if stamps[bar] != when:
        raise InputError(
            f"{question.symbol} has no session on {when}. The nearest are {stamps[bar]} and {stamps[bar + 1]}."
        )
    return int(next(iter(followed.fill_bars[stamps[followed.fill_bars] == when]), bar))


def _dates(job: Job, split: Split) -> dict[str, Any]:
    spans = {"training": split.train, "test": split.test}
    dates = {name: [job.calendar[[start, end - 1]] for start, end in each] for name, each in spans.items()}
    return {"fold": split.number, **dates, "held_out": job.splitter.held_out.get(split.number)}


def _why(outcome: Outcome, symbol: str, choice: Choice) -> dict[str, Any]:
    """The chosen cell's place among the others, where their scores are kept, and the leading ones."""
    selection = outcome.job.study.selection
    objective = selection.objective if isinstance(selection.objective, str) else selection.objective.__name__
    model = outcome.selection.review.summary.get("model")
    why = {
        "objective": model["score"].replace("_", " ") if model else objective,
        "pick": selection.pick,
        "scope": selection.scope,
        "train_score": choice.train_score,
        "scale": choice.scale,
    }
    unknown: dict[str, Any] = {"rank": None, "cells": None, "neighbourhood_score": None, "leaders": []}
    found = _scores(outcome, symbol, choice.split.number)
    if found is None or (row := found[0].row_of(choice.parameters)) is None:
        return why | unknown
    cells, scores, means = found
    ranking = means if selection.pick == "neighbourhood" else scores
    chosen = [n for n in map(cells.row_of, choice.cells) if n is not None]
    others = [n for n in best_first(ranking, _LEADERS).tolist() if n not in chosen]
    shown = np.array(sorted(chosen + others[: max(_LEADERS - len(chosen), 0)]))
    # As in the choice, a tie goes to the higher own score.
    shown = shown[np.argsort(-scores[shown], kind="stable")]
    leaders = shown[best_first(np.nan_to_num(ranking[shown], nan=-np.inf), len(shown))].tolist()
    return why | {
        "rank": 1 + np.sum(ranking > ranking[row] + TIE * max(1, abs(ranking[row]))),
        "cells": len(cells),
        "neighbourhood_score": means[row],
        "leaders": [
            {
                "parameters": cells[n],
                "train_score": scores[n],
                "neighbourhood_score": means[n],
                "chosen": n in chosen,
            }
            for n in leaders
        ],
    }


def _scores(outcome: Outcome, symbol: str, fold: int) -> tuple[Cells, Array, Array] | None:
    """The cells among which the instrument chose, with their own and their neighbourhoods' scores."""
    job, selection = outcome.job, outcome.selection
    if job.splitter.is_portfolio or len(job.members) == 1:
        return next((found[1:] for found in selection.surface().by_fold() if found[0] == fold), None)
    if not (address := selection.addresses.get(symbol)):
        return None  # Of a sampler's or a model's instruments, only the mean surface is at hand.
    scores = stored_scores(job.store, {symbol: address}, len(job.grid)).get(symbol)
    if scores is None:  # They were too many to keep.
        group = next(group for group in job.splitter.choosing if group.label == symbol)
        scores = open_sweep(job, group).score(job.grid.cells).scores
    own = scores[[address["folds"][:fold].count("1")]]
    return job.grid.cells, own[0], neighbourhood_scores(job.grid, own)[0]
