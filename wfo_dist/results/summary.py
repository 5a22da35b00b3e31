"""An outcome put together as a result."""

import platform
from dataclasses import asdict
from importlib.metadata import version
from typing import Any, NamedTuple, cast

import numba
import numpy as np
import pyarrow as pa

from wfo_dist.documents import plain
from wfo_dist.errors import some
from wfo_dist.job import Job, identity
from wfo_dist.ledger import Ledger
from wfo_dist.results import instrument_tables, tables
from wfo_dist.results.drawdowns import resampled_drawdown
from wfo_dist.results.figures import performance, without_doubtful
from wfo_dist.results.outcome import Outcome
from wfo_dist.results.result import Result
from wfo_dist.results.sides import portfolio_figures
from wfo_dist.results.trades import account_figures, account_notes, trade_statistics
from wfo_dist.schemas import Summary, Tracing
from wfo_dist.strategies import tracing_of
from wfo_dist.validation.rolling import excluded
from wfo_dist.version import ARITHMETIC_VERSION, __version__


class Tabulated(NamedTuple):
    """What a sweep or a matrix gives. Neither has one series, so neither is a `Result`."""

    summary: dict[str, Any]
    tables: dict[str, pa.Table]


def about_study(job: Job, kind: str, trials: int, ledger: Ledger) -> dict[str, Any]:
    """The start of the summary of a "sweep" or a "matrix"."""
    return {
        **_heading(job, trials, ledger),
        "kind": kind,
        "instruments": list(job.members),
        "suspects": [asdict(suspect) for suspect in job.suspects],
        "settings": identity.settings(job),
        "versions": _versions(job),
    }


def _heading(job: Job, trials: int, ledger: Ledger) -> dict[str, Any]:
    counts = ledger.counts()
    return {
        "format_version": tables.FORMAT_VERSION,
        "name": job.study.name,
        "strategy": {"name": job.strategy.name, "code": job.strategy.code},
        "trials": {"study": trials, "global": counts.trials},
        "specifications": {"global": counts.specifications},
    }


def from_user_code(outcome: Outcome) -> dict[str, Any]:
    """The only entries of a summary that call the strategy or the objective."""
    return {"tracing": _tracing(outcome.job), **outcome.job.splitter.describe(outcome)}


def build_summary(job: Job, outcome: Outcome, ledger: Ledger, entries: dict[str, Any]) -> Summary:
    """`entries` are added to it. They include those `from_user_code`."""
    accounts = {account.symbol: account for account in outcome.accounts}
    ruined = {} if outcome.ruin is None else dict.fromkeys(accounts, job.calendar[outcome.ruin])
    notes = [*job.notes, *account_notes(job, outcome)]
    if idle := [symbol for symbol in job.members if symbol not in accounts]:
        notes.append(f"{job.splitter.idle_reason} to take part: {some(idle)}.")
    summary = {
        **_heading(job, outcome.selection.trials, ledger),
        "oos": {
            "first_session": outcome.sessions[0],
            "last_session": outcome.sessions[-1],
            **performance(job, outcome.sessions, outcome.returns),
            "ruined": ruined,
        },
        "without_doubtful": without_doubtful(job, outcome.sessions, outcome.returns),
        "buy_and_hold": performance(job, outcome.sessions, outcome.held),
        "account": account_figures(outcome),
        **({"portfolio": portfolio_figures(outcome)} if job.is_portfolio_strategy else {}),
        "trades": trade_statistics(job, outcome) | {"resampled_drawdown": resampled_drawdown(outcome)},
        **outcome.selection.review.summary,
        **entries,
        "notes": [*notes, *outcome.selection.review.notes, *entries.get("notes", ())],
        "suspects": [asdict(suspect) for suspect in job.suspects],
        "instruments": {
            symbol: {
                "first_session": member.entry.sessions[0],
                "last_session": member.entry.sessions[-1],
                "bars": member.entry.bars,
                "data_hash": member.entry.fingerprint(),
                "equity": accounts[symbol].record.equity if symbol in accounts else None,
                "profit": outcome.profits.get(symbol),
            }
            for symbol, member in job.members.items()
        },
        "bar_size": job.bar_size,
        "reason": job.study.validation.reason,
        "settings": identity.settings(job),
        "versions": _versions(job),
        "stored_scores": outcome.selection.addresses,
    }
    left_out = excluded(outcome.sessions, job.study.validation)
    if left_out.any() and not left_out.all():
        summary["without_excluded"] = performance(
            job, outcome.sessions[~left_out], outcome.returns[~left_out]
        )
    return cast(Summary, plain(summary))


def build_result(summary: Summary, outcome: Outcome) -> Result:
    """This takes the instruments' own series from the outcome, since they are most of a large study's memory."""
    job, oos, curves = outcome.job, tables.oos_table(outcome), instrument_tables.curves_table(outcome)
    outcome.accounts[:] = [account.with_series() for account in outcome.accounts]
    made = {
        "oos": oos,
        "folds": tables.folds_table(job, outcome),
        "surface": tables.surface_table(outcome),
        "trades": tables.trades_table(job, outcome),
        "positions": tables.positions_table(job, outcome),
        "round_trips": tables.round_trips_table(job, outcome),
        "curves": curves,
        "instrument_surfaces": instrument_tables.surfaces_table(job, outcome.selection.addresses),
    }
    made |= {name: tables.table(columns) for name, columns in outcome.selection.review.tables.items()}
    if job.study.selection.top > 1:
        made["top_cells"] = tables.top_cells_table(job, outcome)
    if job.splitter.paths:
        made["paths"] = tables.paths_table(outcome)
    return Result(summary, made, plain(tables.next_document(job, outcome)), outcome.coming)


def _tracing(job: Job) -> Tracing:
    if job.study.model:
        return {"traced": False, "reason": "a model's features are computed once for each set of parameters"}
    entry, cells = job.panel.oldest(1)[0].entry, job.strategy_cells(job.typical_cells)
    if job.is_portfolio_strategy:
        from wfo_dist.strategies.portfolios.tracing import Trace, trace_portfolio

        columns = {name for member in job.members.values() for name in member.entry.columns}
        found = (trace_portfolio(job.strategy, Trace(columns), cells[row]) for row in (0, len(cells) - 1))
        reason = next((each for each in found if type(each) is str), None)
        return {"traced": reason is None, "reason": reason}
    return tracing_of(job.strategy, cells, len(entry.legs), lambda: entry.load(job.store))


def _versions(job: Job) -> dict[str, Any]:
    versions = {
        "wfo_dist": __version__,
        "arithmetic": ARITHMETIC_VERSION,
        "python": platform.python_version(),
    }
    versions |= {library.__name__: library.__version__ for library in (np, numba, pa)}
    used = ["optuna", "rustuna"] * (job.study.search.sampler != "grid") + ["scikit-learn"] * bool(
        job.study.model
    )
    return versions | {name: version(name) for name in used}
