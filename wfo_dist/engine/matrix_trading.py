"""Trading a matrix's entries. Each instrument is loaded once, and its chosen cells' targets are computed once."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple, cast

import numpy as np

from wfo_dist.arrays import Array, Floats
from wfo_dist.assessment import choices as judging
from wfo_dist.assessment.looks import only_earns_cash, record_look, record_series, sampled_instruments
from wfo_dist.engine.portfolio_trading import by_split
from wfo_dist.engine.trading import JoinedInstrument, chosen_targets, own_seconds, shared_plan, wanted_targets
from wfo_dist.engine.walk_forward import WalkForward
from wfo_dist.evidence import beyond_holding
from wfo_dist.execution.runner import BudgetedRunner
from wfo_dist.execution.stages import Stage
from wfo_dist.job import Job
from wfo_dist.ledger import Ledger
from wfo_dist.scoring.instrument import LoadedInstrument
from wfo_dist.search.schedule import Review, Selection
from wfo_dist.simulation.order_book import InstrumentOrders
from wfo_dist.simulation.shared_record import shared_returns
from wfo_dist.validation.matrix import MatrixSplitter
from wfo_dist.validation.split import Choice

_SHARE_OF_A_WHOLE_ACCOUNT = 0.8


class _Joining(NamedTuple):
    """How an instrument takes part in one entry."""

    start: int
    resizes: Array
    shares: Floats  # By [session, group]
    group: int
    is_sampled: bool  # For the ledger's correlation between instruments


_Unit = tuple[
    str, Sequence[Choice], Mapping[int, _Joining]
]  # A symbol, its choices, and its place in each entry


@dataclass
class _Parts:
    """What some instruments bring to one entry. Their own returns are not kept, since they would fill the memory."""

    timing: Floats  # Their shares of the return beyond holding, added up
    orders: list[InstrumentOrders] = field(default_factory=list)
    growth: list[Floats] = field(default_factory=list)
    timed: list[Floats] = field(default_factory=list)


def further_stages(entries: int, walk: WalkForward) -> list[Stage]:
    """What a plan must add for the entries, since it allows for trading only one."""
    if _is_light(walk.job):
        return [_light_stage(walk.job, entries)]
    stage = walk.trading_stage()
    # Recording an entry in the ledger takes about as long as its instruments' accounts do.
    each = (stage.seconds + sum(own_seconds(walk.job))) / len(stage.units)
    return [replace(stage, unit_seconds=[each] * len(stage.units))] * (entries - 1)


def _is_light(job: Job) -> bool:
    """Whether each instrument's timing can be had without the shared account."""
    return not job.sizes_together and len(job.members) > 1


def _light_stage(job: Job, entries: int) -> Stage:
    return Stage(
        "Trading",
        partial(_trade_some, entries),
        sorted(job.members),
        [each * _SHARE_OF_A_WHOLE_ACCOUNT * entries for each in own_seconds(job)],
        "the out-of-sample accounts of {}".format,
    )


def trade_entries(
    job: Job, selection: Selection, entries: Mapping[str, WalkForward], runner: BudgetedRunner, ledger: Ledger
) -> Iterator[tuple[Floats, float]]:
    """Each entry's returns and walk-forward efficiency. The ledger keeps the returns under the entry's identity."""
    splitter = cast(MatrixSplitter, job.splitter)
    if _is_light(job):
        yield from _trade_lightly(job, selection.choices, entries, runner, ledger)
        return
    # One account's whole record costs little more than its returns.
    followed = {symbol: splitter.by_entry(own) for symbol, own in selection.choices.items()}
    for place, (identity, walk) in enumerate(entries.items()):
        choices = {symbol: own[place] for symbol, own in followed.items()}
        outcome = walk.trade(replace(selection, choices=choices, review=Review()), runner)
        record_look(ledger, identity, outcome)
        yield outcome.returns, judging.efficiency(walk.job, outcome)["walk_forward_efficiency"]


def _trade_lightly(
    job: Job,
    choices: Mapping[str, Sequence[Choice]],
    entries: Mapping[str, WalkForward],
    runner: BudgetedRunner,
    ledger: Ledger,
) -> Iterator[tuple[Floats, float]]:
    splitter = cast(MatrixSplitter, job.splitter)
    symbols, first, plans = sorted(job.members), splitter.first_test, []
    joining: dict[str, dict[int, _Joining]] = {symbol: {} for symbol in symbols}
    for place, walk in enumerate(entries.values()):
        starts = {
            symbol: max(joined[0].testing[0], int(job.members[symbol].live.argmax()))
            for symbol in symbols
            if (joined := walk.splitter.joined(symbol)) and not joined[0].is_pending
        }
        plans.append(plan := shared_plan(job, starts))
        sampled, (groups, shares) = sampled_instruments(len(starts)), plan.shares(np.arange(len(starts)))
        for row, (symbol, start) in enumerate(starts.items()):
            joining[symbol][place] = _Joining(start, plan.resizes, shares, groups[row], row in sampled)
    stage = _light_stage(job, len(entries))
    traded = stage.run(runner, job, lambda symbol: (symbol, choices[symbol], joining[symbol]))

    shared_choices = splitter.by_entry(by_split(choices)) if splitter.is_portfolio else []
    for place, ((identity, walk), plan) in enumerate(zip(entries.items(), plans, strict=True)):
        parts = [some[place] for some in traded]
        returns = shared_returns(plan, [orders for each in parts for orders in each.orders], first)[first:]
        timing, timed = (
            np.sum([each.timing for each in parts], axis=0),
            [one for each in parts for one in each.timed],
        )
        record_series(ledger, identity, walk.job, returns, timing, timed)
        if splitter.is_portfolio:
            growth = judging.growth_rows(job, shared_choices[place], first, returns)
        else:
            growth = np.vstack([rows for each in parts for rows in each.growth])
        yield returns, judging.efficiency_of(job, growth)["walk_forward_efficiency"]


def _trade_some(entries: int, job: Job, units: list[_Unit]) -> list[list[_Parts]]:
    parts = [_Parts(np.zeros(len(job.calendar) - job.splitter.first_test)) for _ in range(entries)]
    for symbol, choices, joining in units:
        if joining:
            _add_instrument(
                LoadedInstrument(job, job.members[symbol], len(job.calendar)), choices, joining, parts
            )
    return [parts]


def _add_instrument(
    loaded: LoadedInstrument,
    choices: Sequence[Choice],
    joining: Mapping[int, _Joining],
    parts: Sequence[_Parts],
) -> None:
    job, member, splitter = loaded.job, loaded.member, cast(MatrixSplitter, loaded.job.splitter)
    known, followed = _targets_by_split(loaded, choices), splitter.by_entry(choices)
    first = splitter.first_test
    joined: JoinedInstrument | None = None
    for place, (start, resizes, shares, group, is_sampled) in joining.items():
        if joined is None or joined.start != start or not np.array_equal(joined.resizes, resizes):
            joined = JoinedInstrument(loaded, start, resizes)
            is_cash, timed_of = only_earns_cash(job, member.symbol, start, joined.held), _timing(joined)
        record, orders = joined.follow(wanted_targets(loaded, followed[place], start, known=known)[0])
        parts[place].orders.append(orders)
        parts[place].growth.append(judging.growth_rows(job, followed[place], member.origin, record.returns))
        timed = timed_of(record.returns)[first:]
        if not is_cash:
            parts[place].timing += timed * shares[first:, group]
        if is_sampled:
            parts[place].timed.append(timed)


def _timing(joined: JoinedInstrument) -> Callable[[Floats], Floats]:
    """From an instrument's own returns to those beyond holding, by session of the calendar, as the verdict has them."""
    job, member = joined.loaded.job, joined.loaded.member
    counted = joined.start + np.flatnonzero(member.live[joined.start : -1])
    if not len(counted):
        return lambda _: np.zeros(len(job.calendar))
    sessions = slice(counted[0], counted[-1] + 1)
    own, live = (
        slice(sessions.start - member.origin, sessions.stop - member.origin),
        member.live[sessions] * 1.0,
    )
    holding = (joined.held[own] - job.rates[sessions]) * live

    def timed(returns: Floats) -> Floats:
        beyond = np.zeros(len(job.calendar))
        beyond[sessions] = beyond_holding((returns[own] - job.rates[sessions]) * live, holding)
        return beyond

    return timed


def _targets_by_split(loaded: LoadedInstrument, choices: Sequence[Choice]) -> dict[int, tuple[int, Array]]:
    """Those of each split's test, with their first bar. Splits that chose the same cells share the work."""
    is_fitted = loaded.job.strategy.is_fitted or bool(loaded.job.study.model)
    alike = defaultdict(list)
    for choice in filter(lambda choice: choice.parameters is not None, choices):
        cells = tuple(tuple(cell.values()) for cell in choice.cells)
        alike[choice.split.number if is_fitted else cells].append(choice)
    bars, found = loaded.instrument.session.searchsorted(loaded.job.panel.days).tolist(), {}
    computed = chosen_targets(loaded, [first for first, *_ in alike.values()]) if alike else ()
    for sharing, wanted in zip(alike.values(), computed, strict=True):
        for split in (choice.split for choice in sharing):
            first = max(bars[split.testing[0]] - 1, 0)
            found[split.number] = first, wanted[:, first : bars[split.testing[1]]].copy()
    return found
