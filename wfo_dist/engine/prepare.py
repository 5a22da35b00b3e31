"""From a study to a job: load the code and the bars, fill in the defaults, and refuse what cannot work."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import date
from typing import Any

import numpy as np

from wfo_dist.arrays import Array, Days
from wfo_dist.data.calendar import next_session
from wfo_dist.data.dataset import InstrumentEntry, load_dataset
from wfo_dist.data.ingest import RunPair
from wfo_dist.data.instrument import Instrument
from wfo_dist.engine.checks import caveats, check_parameters, check_terms
from wfo_dist.engine.cost_checks import check_costs, yearly_rates
from wfo_dist.engine.price_checks import check_columns, check_prices
from wfo_dist.engine.walk_forward import scorer_type
from wfo_dist.errors import StrategyError, StudyError, WfoError
from wfo_dist.job import Job, LoadedStudy
from wfo_dist.ledger import Frame, find_frame
from wfo_dist.ledger.aliases import continued_code
from wfo_dist.models import LoadedModel, recognise
from wfo_dist.models.settings import with_model_defaults
from wfo_dist.scoring.own_objective import FEWEST_COMPILED, OwnObjective
from wfo_dist.simulation.market import without_roll_gaps
from wfo_dist.store import Store
from wfo_dist.strategies import (
    Evaluator,
    Orders,
    Strategy,
    declared_warmup,
    load_strategy,
    traced_warmup,
    warmup_bars,
)
from wfo_dist.strategies.portfolios.definition import is_portfolio
from wfo_dist.strategies.tracing import traces_orders
from wfo_dist.strategies.user_code import load_user_code
from wfo_dist.study.axes import combinations_of
from wfo_dist.study.cells import Parameters
from wfo_dist.study.execution import ATR_EXITS
from wfo_dist.study.refusals import Kind, refuse_unsound
from wfo_dist.study.search import MAX_TRIALS
from wfo_dist.study.selection import is_own_objective
from wfo_dist.study.study import Study
from wfo_dist.study.validation import SCHEMES
from wfo_dist.validation import SPLITTERS
from wfo_dist.validation.presence import Panel, refuse_change_of_pace, sessions_per_year
from wfo_dist.validation.rolling import RollingSplitter
from wfo_dist.validation.splitter import NoSplits, Splitter

_MEASURED_CELLS = 12


class NoWarmup(StudyError):
    """Neither the study nor its strategy gives anything to take a warm-up from."""


def prepare(
    study: Study,
    store: Store,
    frames: Any = None,
    *,
    before: date | None = None,
    verify: bool = False,
    walks: bool = True,
    run_pair: RunPair | None = None,
) -> Job:
    """Sessions from `before` on stay hidden. A job that `walks` forward needs folds and a known warm-up."""
    written = study
    strategy = recognise(load_strategy(study.strategy.use, study.folder))
    axes = check_parameters(study, strategy)
    kind = _kind(strategy)
    if "scope" not in study.selection.model_fields_set:
        scope = "portfolio" if is_portfolio(strategy) else SCHEMES[study.validation.scheme].scope
        study = _with(study, "selection", scope=scope)
    objective = code = study.selection.objective
    if is_own_objective(objective):
        objective = OwnObjective(load_user_code(objective, study.folder))
        code = continued_code(store, objective.source.code, objective.source.portable)
        study = _with(study, "selection", objective=objective.source.name)
    refuse_unsound(study, kind, strategy.name, walks, getattr(objective, "takes_trades", False))
    study = _with(study, "strategy", use=strategy.name)

    dataset = load_dataset(study.data, store, frames=frames, before=before, verify=verify, run_pair=run_pair)
    entries = list(dataset.entries.values())
    calendar = _union(dataset.sessions)
    coming = next_session(study.data, calendar)
    has_opens = any(entry.has_opens for entry in entries)
    study = _with(
        study, "execution", fill=study.execution.fill or ("next_open" if has_opens else "next_close")
    )
    loaded = LoadedStudy(study=study, strategy=strategy, axes=axes)
    if loaded.is_portfolio_strategy:
        from wfo_dist.engine.portfolio_study import check_market

        check_market(loaded, store, entries)
    oldest = min(entries, key=lambda entry: entry.sessions[0])
    loaded = replace(loaded, gives_orders=_gives_orders(loaded, store, oldest))
    # Bad prices come first, since one can make the terms seem at fault.
    doubtful = check_prices(loaded, store, entries, dataset.bad_prices)
    check_terms(loaded, entries, dataset.to_come)
    check_columns(loaded, store, entries)
    check_costs(study, store, entries)
    study = with_model_defaults(loaded, oldest, store, walks)

    if (warmup := study.validation.warmup) is None:
        warmup = _default_warmup(loaded, store, entries, oldest, required=walks)
    study = _with(study, "validation", warmup=warmup, purge=study.validation.purge or 0)
    panel = Panel.of(store, calendar, coming, entries, warmup, study.execution.fill == "next_close")
    splitter = _splitter(study, loaded, panel, walks)
    year = study.data.sessions_per_year or _judged_year(splitter, walks)
    study = _with(study, "data", sessions_per_year=float(year))
    if isinstance(objective, OwnObjective):
        cells = study.search.trials or combinations_of(axes.values())
        choosers = 1 if study.selection.scope == "portfolio" else len(entries)
        objective = replace(objective, is_worth_compiling=cells * choosers >= FEWEST_COMPILED)
    return Job(
        study=study,
        defaults=_filled_in(written, study),
        strategy=strategy,
        axes=axes,
        gives_orders=loaded.gives_orders,
        objective=objective,
        objective_code=code,
        strategy_code=continued_code(store, strategy.code, strategy.source.portable),
        sessions_per_year=year,
        rates=yearly_rates(study, calendar) / year,
        panel=panel,
        splitter=splitter,
        bar_size=dataset.bar_size,
        notes=(*dataset.notes, *splitter.notes, *caveats(study, panel)),
        suspects=tuple(dataset.suspects),
        doubtful=doubtful,
        to_come=frozenset(dataset.to_come),
        frame=_unnamed_frame(frames, store, entries),
    )


def _unnamed_frame(frames: Any, store: Store, entries: list[InstrumentEntry]) -> Frame | None:
    if frames is None or isinstance(frames, Mapping) or [entry.symbol for entry in entries] != ["data"]:
        return None
    return find_frame(store, "data", *entries[0].load(store).session_closes())


def _kind(strategy: Strategy) -> Kind:
    if is_portfolio(strategy):
        return "fitted portfolio" if strategy.is_fitted else "portfolio"
    return "model" if isinstance(strategy, LoadedModel) else "fitted rule" if strategy.is_fitted else "rule"


def _gives_orders(loaded: LoadedStudy, store: Store, oldest: InstrumentEntry) -> bool:
    """A trace tells without any bars. A rule that fails on them is left to fail where it is run."""
    if isinstance(loaded.strategy, LoadedModel) or loaded.is_portfolio_strategy:
        return False
    cell = loaded.strategy_cells(loaded.typical_cells.take(slice(1)))[0]
    if (traced := traces_orders(loaded.strategy, cell, len(oldest.legs))) is not None:
        return traced
    evaluator = Evaluator(loaded.strategy, without_roll_gaps(oldest.load(store)), training=slice(None))
    try:
        return isinstance(evaluator.call(cell), Orders)
    except StrategyError:
        return False


def _splitter(study: Study, loaded: LoadedStudy, panel: Panel, walks: bool) -> Splitter:
    """A backtest is scored on the study's rolling or anchored folds, if it has any."""

    def signals(bars: Instrument) -> Iterator[tuple[Parameters, Array]]:
        cells = loaded.typical_cells
        # A space that a sampler could cover is measured as its grid would be, so that they give one answer.
        if study.search.is_sampled and loaded.space.is_listable and loaded.space.survey[1] <= MAX_TRIALS:
            cells = loaded.space.cells(loaded.space.everything)
        # Drawn at random, since evenly spaced cells could step over a whole axis.
        drawn = np.random.default_rng(0).integers(len(cells), size=_MEASURED_CELLS - 2)
        cells = cells.take(np.unique([0, len(cells) - 1, *drawn]))
        if loaded.is_portfolio_strategy:
            from wfo_dist.engine import portfolio_study

            return portfolio_study.signals(loaded, panel, cells, bars)
        return scorer_type(loaded, study).signals(loaded, cells, bars)

    if walks:
        return SPLITTERS[study.validation.scheme](study, panel, signals)
    try:
        found: Splitter = RollingSplitter(study, panel, signals)
    except StudyError:
        found = NoSplits(study, panel, signals)
    if study.validation.events:
        with suppress(WfoError):  # The ledger notes which symbols the study has events for.
            found.events = SPLITTERS["events"](study, panel, signals).events
    return found


def _with(study: Study, table: str, **settings: Any) -> Study:
    return study.model_copy(update={table: getattr(study, table).model_copy(update=settings)})


def _filled_in(written: Study, filled: Study) -> dict[str, Any]:
    return {
        f"{table}.{name}": value
        for table in ("data", "search", "execution", "validation", "selection")
        for name, value in getattr(filled, table)
        if value is not None and getattr(getattr(written, table), name) is None
    }


def _union(sessions: list[Days]) -> Days:
    first, last = min(days[0] for days in sessions), max(days[-1] for days in sessions)
    seen = np.zeros((last - first).astype(int) + 1, bool)
    for days in sessions:
        seen[(days - first).view(np.int64)] = True
    return first + np.flatnonzero(seen)


def _judged_year(splitter: Splitter, walks: bool) -> float:
    """Judged before the first test, so that later sessions cannot change earlier returns."""
    calendar, first = splitter.panel.calendar, splitter.judged_sessions
    year = sessions_per_year(calendar[:first])
    refuse_change_of_pace(calendar[first if walks and splitter.settings.walk else 0 :], year)
    return year


def _default_warmup(
    loaded: LoadedStudy, store: Store, entries: list[InstrumentEntry], oldest: InstrumentEntry, required: bool
) -> int:
    """Bars become sessions on the oldest instrument, which no later listing or bar can change."""
    cells = loaded.strategy_cells(loaded.typical_cells)
    instrument = without_roll_gaps(oldest.load(store))
    declared = declared_warmup(loaded.strategy, cells)
    if loaded.is_portfolio_strategy:
        from wfo_dist.engine.portfolio_study import probe_of

        bars = probe_of(loaded, entries, instrument).warmup_bars(cells) if declared is None else None
    else:
        bars = warmup_bars(loaded.strategy, instrument, cells)
        if bars is None and declared is None and required:
            bars = traced_warmup(loaded.strategy, cells, len(instrument.legs))
    if declared is not None:
        bars = None
    elif bars is None and required:
        raise NoWarmup(
            f"validation.warmup is missing, and {loaded.strategy.name} uses no library indicator to take it from. "
            "Give the sessions it needs before its targets mean anything, there or as "
            f"@{'portfolio' if loaded.is_portfolio_strategy else 'strategy'}(warmup=...)."
        )
    execution = loaded.study.execution
    needs = [
        bars or 0,
        execution.atr_bars + 1 if execution.sizing == "atr" or any(map(loaded.uses_rule, ATR_EXITS)) else 0,
        execution.volatility_bars + 1 if execution.sizing == "volatility" else 0,
        execution.volume_bars if execution.min_volume or execution.max_volume_share else 0,
    ]
    beyond = max(max(needs) - len(instrument), 0) * len(oldest.sessions) // len(instrument)
    return max(declared or 0, len(np.unique(instrument.session[: max(needs)])) + beyond)
