"""Trading the choices: each instrument's orders for the shared account, and the account that trades it alone."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, groupby, repeat
from typing import NamedTuple

import numpy as np

from wfo_dist.arrays import Array, Floats, Ints
from wfo_dist.engine.past_targets import Past, condensed, load_pasts, past_key, save_pasts
from wfo_dist.execution.runner import BudgetedRunner
from wfo_dist.execution.stages import Stage
from wfo_dist.job import Job
from wfo_dist.results.coming import last_bar
from wfo_dist.results.outcome import Account, Followed
from wfo_dist.results.round_trips import order_bars
from wfo_dist.scoring.cost import CostModel
from wfo_dist.scoring.instrument import LoadedInstrument, carried_to_last_close
from wfo_dist.simulation.fills import REBALANCE, SIZE, account_params_of
from wfo_dist.simulation.order_book import InstrumentOrders, instrument_orders
from wfo_dist.simulation.record import BAR, SERIES, Record, follow, follow_returns
from wfo_dist.simulation.resting import one_cell
from wfo_dist.simulation.shares import AccountPlan
from wfo_dist.study.axes import Interval
from wfo_dist.study.cells import Cells
from wfo_dist.validation.split import Choice

_SECONDS_AN_ACCOUNT, _SECONDS_A_BAR = 9e-4, 4e-8  # Beyond the strategy's own time
_SHARE_OF_CONFIRMING = 0.7  # Of the time that scoring the chosen cells takes, what their targets take


class Wanted(NamedTuple):
    """The targets that one account follows, each under its row of `account_params`. Row -1 follows no cell."""

    targets: Floats  # [leg, bar], or a rule's orders by [slot, bar]
    account_params: Floats
    row_of_bar: Ints


class _Unit(NamedTuple):
    symbol: str
    choices: Sequence[Choice]
    past: Past | None
    start: int
    resizes: Array


def own_seconds(job: Job) -> list[float]:
    """For each instrument's own accounts, beyond the strategy's time."""
    accounts = len(job.splitter.paths) or 1
    return [
        accounts * (_SECONDS_AN_ACCOUNT + each.entry.bars * _SECONDS_A_BAR)
        for _, each in sorted(job.members.items())
    ]


def trading_stage(job: Job, cost: CostModel) -> Stage:
    seconds = [
        own + each.entry.bars * _SHARE_OF_CONFIRMING * cost.chosen * job.study.selection.top
        for own, (_, each) in zip(own_seconds(job), sorted(job.members.items()), strict=True)
    ]
    return Stage(
        "Trading", _trade_each, sorted(job.members), seconds, "the out-of-sample account of {}".format
    )


def shared_plan(job: Job, starts: Mapping[str, int], divisor: int = 1) -> AccountPlan:
    """Each instrument counts while it is live, from the session on which it `starts`."""
    counted = np.array([job.members[symbol].live[:-1] for symbol in starts])
    for row, start in zip(counted, starts.values(), strict=True):
        row[:start] = False
    return job.account_plan(list(starts), counted, divisor)


def trade_choices(
    job: Job, choices: Mapping[str, Sequence[Choice]], stage: Stage, runner: BudgetedRunner
) -> tuple[AccountPlan, list[Account]]:
    """For each instrument that has joined a split."""
    paths, pasts = job.splitter.paths, load_pasts(job) if job.splitter.is_sequential else {}
    starts = {
        symbol: max(
            paths[0][0][1][0] if paths else own[0].split.testing[0], int(np.argmax(job.members[symbol].live))
        )
        for symbol, own in sorted(choices.items())
        if own
    }
    plan = shared_plan(job, starts, job.splitter.portfolios)
    traded = stage.run(
        runner,
        job,
        lambda symbol: _Unit(symbol, choices[symbol], pasts.get(symbol), starts.get(symbol, 0), plan.resizes),
    )
    if renewed := {account.symbol: past for account, past in traded if past}:
        save_pasts(
            job, {each.symbol: pasts[each.symbol] for each, _ in traded if each.symbol in pasts} | renewed
        )
    return plan, [account for account, _ in traded]


def _trade_each(job: Job, units: list[_Unit]) -> list[tuple[Account, Past | None]]:
    units, traded = [unit for unit in units if unit.choices], []
    series = OwnSeries(job, [unit.symbol for unit in units], is_exact=len(job.members) == 1)
    for symbol, choices, past, start, resizes in units:
        loaded = LoadedInstrument(job, job.members[symbol], len(job.calendar))
        if job.splitter.paths:
            paths, past = [wanted_targets(loaded, own, start)[0] for own in along_paths(job, choices)], None
        else:
            wanted, past = wanted_targets(loaded, choices, start, past)
            paths = [wanted]
        traded.append((series.keep(settle(loaded, paths, start, resizes)), past))
    return traded


class OwnSeries:
    """The series that a result reads of some instruments' own accounts.

    They share two arrays, since those get large pages and are freed whole. Among several instruments, one's own
    exposure and turnover only describe it, so they are in single precision unless `is_exact`.
    """

    def __init__(self, job: Job, symbols: Collection[str], is_exact: bool) -> None:
        has_own_folds = not (job.splitter.is_sequential or job.splitter.paths)
        needs_all = len(job.members) == 1 or job.study.data.legs or has_own_folds
        self._described = SERIES[1:] if needs_all else ("exposure",)
        sessions, self._used = sum(len(job.calendar) - job.members[symbol].origin for symbol in symbols), 0
        self._returns = np.empty((2, sessions))
        self._descriptions = np.empty((len(self._described), sessions), float if is_exact else np.float32)

    def keep(self, account: Account) -> Account:
        """The account, with its series here and without those that nothing reads."""
        own = slice(self._used, self._used + len(account.held))
        self._used, (returns, held) = own.stop, self._returns[:, own]
        returns[:], held[:] = account.record.returns, account.held
        described = dict(zip(self._described, self._descriptions[:, own], strict=True))
        for name, row in described.items():
            row[:] = getattr(account.record, name)
        return account.with_series(returns=returns, held=held, **described)


def along_paths(job: Job, choices: Sequence[Choice]) -> Iterator[list[Choice]]:
    made = {choice.split.number: choice for choice in choices}
    for path in job.splitter.paths:
        own = ((made.get(split.number) or Choice(split), span) for split, span in path)
        yield [replace(each, split=replace(each.split, test=(span,))) for each, span in own]


def wanted_targets(
    loaded: LoadedInstrument,
    choices: Sequence[Choice],
    start: int,
    past: Past | None = None,
    known: Mapping[int, tuple[int, Array]] | None = None,
) -> tuple[Wanted, Past | None]:
    """Each choice is followed from the last bar before its test window. Between windows the account is flat.

    `past` has its earlier targets from the store. If they have changed, the new ones are returned.
    `known` has each choice's by the number of its split, with their first bar, if the caller has computed them.
    """
    job = loaded.job
    firsts, ends = zip(*(choice.split.testing for choice in choices), strict=True)
    takeovers = loaded.instrument.session.searchsorted(job.panel.days[np.maximum(firsts, start)])
    bounds = [*np.maximum(takeovers - 1, 0).tolist(), len(loaded.instrument)]
    targets = loaded.idle()
    row_of_bar = np.full(len(loaded.instrument), -1)

    trading = [index for index, choice in enumerate(choices) if choice.parameters is not None]
    if not trading:
        return Wanted(targets, holding_params(job), row_of_bar), None
    followed = [choices[index] for index in trading]
    varies = job.account_axes or len({choice.scale for choice in followed}) > 1
    ruling = followed if varies else followed[-1:]
    account_params = job.account_params(Cells.of([choice.parameters or {} for choice in ruling]))
    account_params[:, SIZE] *= [choice.scale for choice in ruling]
    spans = []
    for row, index in enumerate(trading):
        end = ends[index]
        runs_on = end == len(job.calendar) or (index + 1 < len(choices) and firsts[index + 1] == end)
        spans.append(slice(bounds[index], bounds[index + 1] if runs_on else max(loaded.bar(end) - 1, 0)))
        row_of_bar[spans[-1]] = row if varies else 0

    earlier = slice(spans[-1].start)

    def key(wanted: Array) -> str:
        return past_key(loaded, choices[: trading[-1] + 1], bounds[: trading[-1] + 1], wanted[:, earlier])

    if past and not job.gives_orders:
        wanted = next(chosen_targets(loaded, followed[-1:]))
        if past.key == key(wanted):
            targets[:, earlier], targets[:, spans[-1]] = past.targets(len(targets)), wanted[:, spans[-1]]
            return Wanted(targets, account_params, row_of_bar), None
    if known is not None:
        for bars, choice in zip(spans, followed, strict=True):
            first, run = known[choice.split.number]
            targets[:, bars] = run[:, bars.start - first : bars.stop - first]
        return Wanted(targets, account_params, row_of_bar), None
    past = None
    for bars, wanted in zip(spans, chosen_targets(loaded, followed), strict=True):
        targets[:, bars] = wanted[:, bars]
        if (
            bars is spans[-1]
            and job.splitter.is_sequential
            and followed[0].targets is None
            and not job.gives_orders
        ):
            past = condensed(job, key(wanted), targets[:, earlier])
    return Wanted(targets, account_params, row_of_bar), past


class JoinedInstrument:
    """An instrument that takes part from session `start`. `resizes` are the shared account's."""

    def __init__(self, loaded: LoadedInstrument, start: int, resizes: Array) -> None:
        member, market = loaded.member, loaded.market
        self.loaded, self.start, self.resizes, self._opens = loaded, start, resizes, loaded.bar(start)
        self._may_hold = np.arange(len(member.live)) >= start
        self._may_hold &= True if member.listed is None else member.listed
        self._barred = ~self._may_hold[market.session + member.origin]
        ones, plain = np.full(market.close.shape, 1 / len(market.close)), holding_params(loaded.job)
        # For a target of 1: its orders, and the returns of an account that trades it alone.
        self.holding = instrument_orders(market, [one_cell(market, ones)], plain, self._may_hold, resizes)
        self.held = follow_returns(market, ones, plain, self._opens, self._barred)

    def follow(self, wanted: Wanted) -> tuple[Record, InstrumentOrders]:
        """The account that trades it alone, and its orders for the shared one."""
        loaded, market, (targets, params, row_of_bar) = self.loaded, self.loaded.market, wanted
        if not loaded.job.gives_orders and (params[:, SIZE] != 1).any():
            # With the size in the target, a fold that changes only the size still trades.
            targets, params = targets * params[:, SIZE].take(row_of_bar), params.copy()
            params[:, SIZE] = 1
        record = follow(market, targets, params, row_of_bar, self._opens, self._barred)
        if loaded.has_final_bar:
            record = carried_to_last_close(record, market.close[0])
        orders = instrument_orders(
            market,
            [one_cell(market, targets)],
            params,
            self._may_hold,
            self.resizes,
            row_of_bar=row_of_bar,
            times=loaded.instrument.time,
        )
        return record, replace(orders, closes=self.holding.closes)  # One copy of the closes will do.


def settle(loaded: LoadedInstrument, paths: Sequence[Wanted], start: int, resizes: Array) -> Account:
    """Follow each path's targets, and a target of 1, from session `start`."""
    job, member, joined = loaded.job, loaded.member, JoinedInstrument(loaded, start, resizes)
    is_lone = len(job.members) == 1 and job.account_plan([], np.empty((0, 0), bool)).is_lone
    records, followed = [], []
    for record, orders in map(joined.follow, paths):
        records.append(record)
        bars = record.fills[:, BAR].astype(np.int64)
        alone = (record, loaded.market.session[bars], loaded.instrument.time[bars]) if is_lone else None
        followed.append(Followed(orders, order_bars(loaded.instrument, orders.times), alone))
    targets, params, row_of_bar = paths[0]
    is_followed = row_of_bar[-1] >= 0 and member.live[-1]
    coming = last_bar(
        loaded, targets[:, -1], params[row_of_bar[-1]] if is_followed else None, followed[0].orders
    )
    return Account(
        member.symbol, member.origin, start, _mean(records), joined.held, followed, joined.holding, coming
    )


def holding_params(job: Job) -> Floats:
    """The study's sizing and rebalancing, without its exits. A size that is an axis has its first value."""
    size = job.axes["size"] if "size" in job.account_axes else (job.study.execution.size,)
    params = account_params_of(job.study.execution, Cells.of([{}]))
    params[:, :REBALANCE], params[:, SIZE] = 0, size.low if isinstance(size, Interval) else size[0]
    return params


def _mean(records: Sequence[Record]) -> Record:
    """Of paths that share the capital equally. Holdings would repeat, so they are the first's."""
    if len(records) == 1:
        return replace(records[0], fills=np.empty((0, 0)))
    means = {name: np.mean([getattr(record, name) for record in records], axis=0) for name in SERIES}
    return replace(
        records[0],
        **means,
        fills=np.empty((0, 0)),
        equity=float(np.mean([record.equity for record in records])),
        ruin=min((record.ruin for record in records if record.ruin is not None), default=None),
    )


def chosen_targets(loaded: LoadedInstrument, choices: Sequence[Choice]) -> Iterator[Array]:
    """What each choice wants on every bar. Each array may be overwritten by the next."""
    if choices[0].targets is not None:
        for choice in choices:
            wanted: Array = np.zeros(loaded.market.close.shape, np.int8)
            for first, values in choice.targets or ():
                wanted[:, first : first + len(values)] = values
            yield wanted
        return
    for run in [[choice] for choice in choices] if loaded.job.strategy.is_fitted else [choices]:
        if not loaded.can_trade(training := run[0].split.training):
            yield loaded.idle()  # Listed too late to be fitted.
            continue
        # A choice often lasts for several folds, and is then computed once.
        lasting = [(cells, len(list(same))) for cells, same in groupby(choice.cells for choice in run)]
        each = chain.from_iterable(
            loaded.tiles(Cells.of([one for own, _ in lasting for one in own]), training)
        )
        for cells, folds in lasting:
            wanted = _mean_target(np.array([next(each).copy() for _ in cells])) if cells[1:] else next(each)
            yield from repeat(wanted, folds)


def _mean_target(targets: Array) -> Floats:
    """Fractions are added from the lowest up. Otherwise cells that swap targets could cause a trade."""
    return (np.sort(targets, axis=0) if targets.dtype.kind == "f" else targets).sum(axis=0) / len(targets)
