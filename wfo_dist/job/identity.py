"""A job's identities, whose hashes are in ledger/identity.py, and the keys of its cached work.

An identity is permanent and ignores all that it can. A key is disposable and covers all that could matter.
"""

from collections.abc import Mapping, Sequence
from datetime import date
from typing import Any

import numpy as np

from wfo_dist.arrays import Hashes
from wfo_dist.hashing import digest
from wfo_dist.job.job import Job
from wfo_dist.ledger import Ledger, Specification, aliases, find_edition, identity, trials
from wfo_dist.study.axes import Interval
from wfo_dist.study.cells import Cells
from wfo_dist.study.execution import RULES
from wfo_dist.study.study import Study
from wfo_dist.validation.split import SelectionGroup
from wfo_dist.version import ARITHMETIC_VERSION


def family(job: Job) -> dict[str, Any]:
    return identity.family(_counted(job), job.strategy.name, job.strategy_code, job.bar_size, job.defaults)


def record_trials(job: Job, ledger: Ledger, labels: Sequence[str], cells: Hashes) -> None:
    aliases.record(ledger.store, _code_aliases(job))
    ledger.record_trials(family(job), _instruments(job, labels), cells)


def record_backtest(job: Job, ledger: Ledger, cells: Hashes, first: date, is_sweep: bool = False) -> str:
    """`first` is the first session that it shows."""
    settings, last = recorded_settings(job), job.calendar[-1].item()
    params = settings["params"] if is_sweep else None
    return ledger.record_backtest(
        family(job), job.ledger_symbols, cells, first, last, params, settings["execution"], job.arrivals
    )


def has_trials(job: Job, labels: Sequence[str], cells: Hashes) -> bool:
    return trials.is_recorded(job.store, family(job), _instruments(job, labels), cells)


def _instruments(job: Job, labels: Sequence[str]) -> list[str]:
    return [identity.instrument_label(job.study.data, job.ledger_name(one)) for one in labels]


def cell_identities(job: Job, cells: Cells) -> Hashes:
    strategy = job.strategy
    return identity.trial_cells(
        cells, job.study.execution, strategy.code, strategy.parameters, strategy.defaults
    )


def grid_identity(job: Job, cells: Hashes) -> str:
    return identity.grid_search(cells, job.grid.places, job.grid.numeric_axes)


def sequence_identity(job: Job) -> str:
    space, axes = job.space, list(job.axes.items())
    space.allows(space.lowest)  # Explains a faulty `where`.
    lowest = cell_identities(job, space.cells(space.lowest))
    return identity.sampler_sequence(dict(axes[axis] for axis in space.varied), lowest, job.study.search)


def sampled_identity(job: Job) -> str:
    return identity.sampled_search(sequence_identity(job), job.study.search.trials or 0)


def recorded_settings(job: Job) -> dict[str, Any]:
    return identity.recorded_settings(job.study, job.axes, job.account_axes, job.defaults)


def settings(job: Job) -> dict[str, Any]:
    """Every setting that can change the series, defaults filled in, for people to read."""
    return recorded_settings(job) | {
        "execution": job.study.execution.model_dump(mode="json", exclude=set(job.account_axes)),
        "selection": job.study.selection.model_dump(mode="json"),
    }


def specification(job: Job, search: Any, cells: Hashes | None, first_session: int) -> Specification:
    """`search` identifies the cells and the way among them: for a grid, `grid_identity`."""
    study, validation = job.study, job.study.validation
    code, symbols = job.strategy_code, [job.ledger_name(symbol) for symbol in job.members]

    def identify(values: Mapping[str, Any]) -> str:
        other = _counted(job)
        for name, value in values.items():
            table, key = name.split(".")
            other = other.model_copy(update={table: getattr(other, table).model_copy(update={key: value})})
        return identity.specification(other, code, job.objective_code, symbols, search, job.defaults)

    own, found = identify({}), aliases.continued_specification(job.store, code, _judged(job), identify)
    same_as = _code_aliases(job) | ({own: found} if found != own else {})
    shown, edition = recorded_settings(job), None
    if job.splitter.events:
        edition = find_edition(job.store, found, job.splitter.events, *job.calendar[[0, -1]].tolist())
        found = identity.with_events(found, edition.number)
        shown["validation"]["events_edition"] = edition.number
    if job.remedies:
        same_as |= aliases.of_remedies(found, job.remedies)
    return Specification(
        identity=found,
        name=study.name,
        strategy=job.strategy.name,
        code=code,
        family=family(job),
        settings=shown,
        symbols=job.ledger_symbols,
        cells=cells,
        first_session=job.calendar[first_session].item(),
        last_session=job.calendar[-1].item(),
        reason=validation.reason,
        holdout_from=validation.holdout_from,
        edition=edition,
        filled=sorted(_judged(job)),
        aliases=same_as,
        held=job.arrivals,
    )


def _counted(job: Job) -> Study:
    """Without its remedies. Those that stand for a judged default are matched as such defaults are."""
    return job.study.without(job.remedies.keys() - aliases.JUDGED)


def _code_aliases(job: Job) -> dict[str, str]:
    sources = {
        job.strategy_code: job.strategy.source,
        job.objective_code: getattr(job.objective, "source", None),
    }
    return {source.portable: code for code, source in sources.items() if source and source.portable}


def _judged(job: Job) -> dict[str, Any]:
    """The defaults that rest on judgement. A declared warm-up does not, nor a built-in's on one bar a session."""
    strategy = job.strategy
    is_intraday = any(member.entry.bars > len(member.own) for member in job.members.values())
    is_built_in = strategy.code == identity.built_in_code(strategy.name)
    is_certain = strategy.declared.warmup is not None or (is_built_in and not is_intraday)
    judged = job.defaults | {name: value for name, value in job.remedies.items() if name in aliases.JUDGED}
    return {name: value for name, value in judged.items() if name != "validation.warmup" or not is_certain}


def whole_floats(job: Job) -> dict[str, list[float]]:
    """The strategy's values such as 1.0. An identity takes that for 1, and the strategy's code may not."""
    axes: dict[str, Sequence[Any]] = {name: [value] for name, value in job.strategy.defaults.items()}
    for name in job.axes.keys() - job.account_axes:
        axis = job.axes[name]
        axes[name] = (axis.low, axis.high) if isinstance(axis, Interval) else axis
    return {
        name: whole
        for name, values in axes.items()
        if (whole := [value for value in values if isinstance(value, float) and value.is_integer()])
    }


def scoring_key(job: Job) -> str:
    """All that a score depends on but the cell's identity, the group and the split."""
    study = job.study
    own = getattr(job.objective, "source", None)
    objective = own.cache_key if own else job.objective_code
    return digest(
        ARITHMETIC_VERSION,
        job.strategy.cache_key,
        whole_floats(job),
        study.execution.model_dump(mode="json", exclude=set(RULES)),
        (objective, job.sessions_per_year, study.selection.min_fills, study.selection.max_drawdown),
        *[study.selection.min_trades] * bool(study.selection.min_trades),
        bool(study.data.adjustment or study.data.roll_column),
    )


def group_key(job: Job, group: SelectionGroup) -> str:
    """A group's bars up to the end of its training, its place in the calendar, and what each split trains on."""
    end, members = group.training[1], [job.members[symbol] for symbol in group.symbols]
    if job.is_portfolio_strategy:  # It sees an instrument that is still warming up, too.
        members = [member for member in members if member.origin < end]
    elif group.is_portfolio:
        members = [member for member in members if member.live[:end].any()]
    origin = 0 if group.is_portfolio else members[0].origin
    bars: list[Any] = [job.panel.bars_key(member, end) for member in members]
    if group.is_portfolio:  # Resizing starts, by default, once the study has a second instrument.
        second = sorted([end, end, *(member.origin for member in job.members.values())])[1]
        bars += [second, *((member.live[:end], member.may_hold[:end]) for member in members)]
    if job.uses_rule("rebalance") or job.study.execution.resize_code(shared=False) > 0:
        bars.append(origin)  # Periods of so many sessions count from the start of the calendar.
    if job.has_dated_rates:
        bars.append(job.rates[origin:end])
    spans = [split.train + split.earlier_tests for split in group.splits]
    shapes = [(len(split.train), len(own)) for split, own in zip(group.splits, spans, strict=True)]
    held_out = list(dict.fromkeys(split.test_symbols for split in group.splits))
    edges = np.array([span for own in spans for span in own]) - origin
    return digest(bars, job.calendar[origin:end], edges, np.array(shapes), held_out)
