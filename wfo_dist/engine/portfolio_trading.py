"""Trading a portfolio strategy's choices: the one account, and each instrument's own with the same weights."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from wfo_dist.arrays import Array, Floats, Ints
from wfo_dist.engine.trading import (
    OwnSeries,
    Wanted,
    along_paths,
    holding_params,
    own_seconds,
    settle,
    shared_plan,
)
from wfo_dist.execution.stages import Stage
from wfo_dist.job import Job
from wfo_dist.results.coming import Holding, LastBar
from wfo_dist.results.outcome import Account, Outcome
from wfo_dist.results.round_trips import order_bars
from wfo_dist.scoring.cost import CostModel
from wfo_dist.scoring.instrument import LoadedInstrument
from wfo_dist.scoring.portfolios.market import LoadedMarket
from wfo_dist.scoring.portfolios.sweep import PortfolioSweep
from wfo_dist.search.schedule import Selection
from wfo_dist.simulation.fills import REBALANCE, SIZE
from wfo_dist.simulation.portfolio.account import run_portfolio
from wfo_dist.simulation.portfolio.state import SETTLED, Accounts, Targets
from wfo_dist.simulation.record import BAR
from wfo_dist.simulation.shared_record import Filled, SharedRecord, record_of
from wfo_dist.strategies.portfolios.causality import check_portfolio, check_seconds, is_traced
from wfo_dist.strategies.portfolios.definition import Learned, Learner
from wfo_dist.strategies.portfolios.evaluator import PortfolioEvaluator
from wfo_dist.strategies.portfolios.weights import Weights
from wfo_dist.study.cells import Cells, Parameters
from wfo_dist.validation.split import Choice

_NOTHING = Weights(np.zeros(2, np.int64), np.empty(0, np.uint16), np.empty(0))


class Traded(NamedTuple):
    """What an `Outcome` needs, and a row for each fold whose fit has figures of its own."""

    starts: dict[str, int]
    accounts: list[Account]
    shared: list[SharedRecord]
    reviews: list[dict[str, Any]]


class _Stretch(NamedTuple):
    """The orders of some consecutive bars."""

    bars: Ints
    resizes: Array
    weights: Weights
    params: Floats


class _Coming(NamedTuple):
    """By symbol."""

    weights: Floats
    changed: Array
    all_trade: bool
    params: Floats
    state: Accounts


def portfolio_stage(job: Job, cost: CostModel) -> Stage:
    """One task, since the account needs the whole market."""
    bars = sum(member.entry.bars for member in job.members.values())
    seconds = sum(own_seconds(job)) + bars * 2 * cost.chosen
    if not is_traced(job.strategy, job.strategy_cells(job.typical_cells)[0]):
        seconds += check_seconds(
            cost.cell * bars / (len(job.splitter.splits) if job.strategy.is_fitted else 1)
        )
    return Stage("Trading", _trade_each, [None], [seconds], lambda _: "the out-of-sample account")


def by_split(choices: Mapping[str, Sequence[Choice]]) -> list[Choice]:
    """All the instruments share each choice."""
    made = {choice.split.number: choice for own in choices.values() for choice in own}
    return [made[number] for number in sorted(made)]


def portfolio_outcome(job: Job, selection: Selection, traded: Traded, first: int) -> Outcome:
    if traded.reviews:
        found = [row["rank_correlation"] for row in traded.reviews if row["rank_correlation"] is not None]
        summary = {"rank_correlation": np.mean(found) if found else None, "by_fold": traded.reviews}
        selection = replace(selection, review=replace(selection.review, summary={"forecasts": summary}))
    return Outcome(job, selection, shared_plan(job, traded.starts), traded.accounts, first, traded.shared)


def _trade_each(job: Job, units: list[Sequence[Choice]]) -> list[Traded]:
    if isinstance(job.strategy.declared.fit, Learner) and not any(
        each.cells for own in units for each in own
    ):
        for group in job.splitter.choosing:
            PortfolioSweep(job, group).check_samples()
    paths = [list(along_paths(job, choices)) if job.splitter.paths else [choices] for choices in units]
    return [trade_portfolio(job, own, job.splitter.first_test) for own in paths]


def trade_portfolio(job: Job, paths: Sequence[Sequence[Choice]], first: int) -> Traded:
    """Follow each path's choices in an account that starts at session `first`. They are checked for look-ahead."""
    market, reviews = LoadedMarket.of(job), list[dict[str, Any]]()
    _check(
        job,
        market,
        [one for path in paths for choice in path if choice.cells for one in choice.singly()],
        first,
    )
    starts = {
        member.symbol: max(first, int(member.live.argmax()))
        for member in market.members
        if member.live[first:].any()
    }
    every_targets = [_targets(market, _stretches(job, market, path, first, reviews)) for path in paths]
    bars, terms = (
        (int(market.first_bar[first]), len(market.time)),
        (job.study.execution, job.sessions_per_year),
    )
    runs = [run_portfolio(market.prices, each, *terms, bars, is_real=True) for each in every_targets]
    stride, coming = market.prices.stride, _coming(market, every_targets[0], runs[0][1])
    market.release()

    plan, accounts = shared_plan(job, starts), []
    series = OwnSeries(job, starts, is_exact=plan.is_lone)
    logs = [_by_symbol(run.log.rows[: run.log.written[0]], stride, len(market.members)) for run, *_ in runs]
    columns, filled = (
        [_columns(each, len(market.members)) for each in every_targets],
        [list[Filled]() for _ in runs],
    )
    for place, member in enumerate(market.members):
        if member.symbol not in starts:
            continue
        loaded = market.tradable(member)
        places = market.places(loaded.instrument)
        wanted = [_alone(each, own[place], places) for each, own in zip(every_targets, columns, strict=True)]
        account = series.keep(settle(loaded, wanted, starts[member.symbol], plan.resizes))
        for (run, *_), log, own in zip(runs, logs, filled, strict=True):
            fills, at = log[place], log[place][:, BAR].astype(np.int64) % stride
            times = market.time[at]
            if len(fills):  # A ruin may close a position on a bar that the instrument lacks.
                latest = np.searchsorted(places, at, "right") - 1
                times = np.where(places[latest] == at, loaded.instrument.time[latest], times)
            fills[:, BAR] = market.session[at]
            own.append(Filled(fills, times, int(run.too_dear[place])))
        bars_of_fills = (
            order_bars(loaded.instrument, np.append(own[-1].times, loaded.instrument.time[-1]))
            for own in filled
        )
        followed = [path._replace(bars=own) for path, own in zip(account.paths, bars_of_fills, strict=True)]
        accounts.append(replace(account, paths=followed, last_bar=_last_bar(account.last_bar, coming, place)))
    shared = []
    for path, (run, state, limited) in enumerate(runs):
        orders, interest = [each.paths[path].orders for each in accounts], float(state.totals["interest"][0])
        shared.append(record_of(plan, orders, filled[path], run.returns[0], interest, limited))
    if runs[0][0].scales.size:
        most = job.study.execution.max_leverage / (np.abs(coming.weights * coming.params[SIZE]).sum() or 1)
        shared[0] = replace(shared[0], next_scale=min(float(runs[0][0].scales[0, -1]), most))
    return Traded(starts, accounts, shared, reviews)


def wanted_weights(loaded: LoadedInstrument, choices: Sequence[Choice], first: int) -> Wanted:
    """One instrument's part of the weights that `trade_portfolio` follows."""
    market = LoadedMarket.of(loaded.job)
    targets = _targets(market, _stretches(loaded.job, market, choices, first, []))
    place = [member.symbol for member in market.members].index(loaded.member.symbol)
    return _alone(targets, _columns(targets, len(market.members))[place], market.places(loaded.instrument))


def _period(job: Job, parameters: Parameters | None) -> int:
    return int(job.account_params(Cells.of([parameters or {}]))[0, REBALANCE])


def _check(job: Job, market: LoadedMarket, choices: Sequence[Choice], first: int) -> None:
    def alike(choice: Choice) -> Any:
        return _period(job, choice.parameters), choice.split.training if job.strategy.is_fitted else (0, 0)

    checked = set()
    for (period, training), own in groupby(sorted(choices, key=alike), alike):
        together = list(own)
        cells = job.strategy_cells(Cells.of([choice.parameters or {} for choice in together]))
        if (
            job.strategy.is_fitted
        ):  # It is much the same code in every fold, so each cell is checked in its first.
            if (key := (period, *cells[0].items())) in checked:
                continue
            checked.add(key)
        share = len(together) / len(choices)
        check_portfolio(
            job.strategy,
            market.data(period, first),
            cells,
            job.study.search.seed,
            market.bars(training),
            share,
        )


def _stretches(
    job: Job, market: LoadedMarket, choices: Sequence[Choice], first: int, reviews: list[dict[str, Any]]
) -> list[_Stretch]:
    """Each choice is followed from the bar before its test. Where none is, the account goes flat at once."""
    end, plain, stretches = len(market.time), holding_params(job), list[tuple[int, _Stretch]]()
    traded = [choice for choice in choices if choice.parameters is not None]
    spans = [market.bars(choice.split.testing) for choice in traded]
    # The last is also followed into the coming session.
    spans = [
        slice(span.start, span.stop + (choice is choices[-1] and span.stop == end))
        for choice, span in zip(traded, spans, strict=True)
    ]
    owners = [index for index, choice in enumerate(traded) for _ in choice.cells]
    singles, parts = [one for choice in traded for one in choice.singly()], defaultdict(list)
    for row, weights in _weights(job, market, singles, [spans[index] for index in owners], first, reviews):
        index = owners[row]
        period, span = _period(job, traded[index].parameters), spans[index]
        bars, resizes = market.orders(market.data(period, first), period)
        own = slice(*np.searchsorted(bars, [span.start, span.stop]).tolist())
        # A copy, so as not to keep the rest.
        parts[index].append(Weights._make(map(np.copy, weights.between(own.start, own.stop))))
        if len(parts[index]) == len(traded[index].cells):
            params = job.account_params(Cells.of([traded[index].parameters or {}]))
            stretches.append((span.start, _Stretch(bars[own], resizes[own], _mean(parts.pop(index)), params)))
    resumed = {span.start for span in spans if span.stop > span.start}
    for stop in {span.stop for span in spans if span.stop <= end} - resumed | {end + 1}:
        stretches.append((stop, _Stretch(np.array([stop]), np.ones(1, bool), _NOTHING, plain)))
    return [stretch for _, stretch in sorted(stretches, key=lambda each: each[0])]


def _mean(cells: Sequence[Weights]) -> Weights:
    """Weights are added from the lowest up. Otherwise cells that swap them could cause a trade."""
    if len(cells) == 1:
        return cells[0]
    orders = np.arange(len(cells[0].bounds))
    places = np.concatenate([orders[:-1].repeat(np.diff(each.bounds)) << 16 | each.symbols for each in cells])
    weights = np.concatenate([each.weights for each in cells])
    rising = np.argsort(weights)
    places, owner = np.unique(places[rising], return_inverse=True)
    means = np.bincount(owner, weights[rising], len(places)) / len(cells)
    places, means = places[means != 0], means[means != 0]
    return Weights(np.searchsorted(places >> 16, orders), (places & 0xFFFF).astype(np.uint16), means)


def _weights(
    job: Job,
    market: LoadedMarket,
    choices: Sequence[Choice],
    spans: Sequence[slice],
    first: int,
    reviews: list[dict[str, Any]],
) -> Iterator[tuple[int, Weights]]:
    """Each choice's place, and its weights up to the end of its span at least."""
    periods = [_period(job, choice.parameters) for choice in choices]
    cells = job.strategy_cells(Cells.of([choice.parameters or {} for choice in choices] or [{}]))
    if not job.strategy.is_fitted:
        for period in sorted(set(periods)):
            own = np.flatnonzero(np.equal(periods, period))
            evaluator = PortfolioEvaluator(job.strategy, market.data(period, first))
            yield from ((own[row], weights) for row, weights in evaluator.weights(cells.take(own)))
        return
    for index, (choice, span) in enumerate(zip(choices, spans, strict=True)):
        whole = market.data(periods[index], first)
        data = whole.until(span.stop)
        evaluator = PortfolioEvaluator(job.strategy, data, market.bars(choice.split.training))
        _, weights = next(evaluator.weights(cells.take(slice(index, index + 1))))
        columns = np.flatnonzero(np.isin(whole.symbols, data.symbols)).astype(np.uint16)
        yield index, weights._replace(symbols=columns[weights.symbols])
        is_best = not index or choices[index - 1].split is not choice.split
        if (
            is_best
            and isinstance(fitted := evaluator.fitted(cells[index]), Learned)
            and not choice.split.is_pending
        ):
            figures = evaluator.run(cells[index], fitted.review, evaluator.market, max(span.start - 1, 0))
            reviews.append({"fold": choice.split.number, **figures})


def _targets(market: LoadedMarket, stretches: Sequence[_Stretch]) -> Targets:
    sizes = np.concatenate([[0], *(np.diff(each.weights.bounds) for each in stretches)])
    return Targets(
        bars=np.concatenate([*(each.bars for each in stretches), [np.iinfo(np.int64).max]]),
        resizes=np.concatenate([each.resizes for each in stretches]),
        bounds=np.cumsum(sizes)[None],
        symbols=np.concatenate([each.weights.symbols for each in stretches]),
        weights=np.concatenate([each.weights.weights for each in stretches]),
        params=np.vstack([each.params for each in stretches]),
        row_of_order=np.arange(len(stretches)).repeat([len(each.bars) for each in stretches]),
    )


def _coming(market: LoadedMarket, targets: Targets, state: Accounts) -> _Coming:
    """The weights for the coming session: the old ones until it is time to rebalance, and none after an exit."""
    end, weights = len(market.time), np.zeros(len(market.members))
    if (order := int(np.searchsorted(targets.bars, end, "right")) - 1) >= 0:
        own = slice(*targets.bounds[0, order : order + 2])
        weights[targets.symbols[own]] = targets.weights[own]
    params, acted_on = targets.params[targets.row_of_order[max(order, 0)]], state.positions["weight"][0]
    changed = weights * params[SIZE] != acted_on
    all_trade = order >= 0 and targets.bars[order] == end and (targets.resizes[order] or changed.any())
    if state.exits.size:
        weights[state.exits["left"][0] * weights > 0] = 0
    may_hold = np.array([member.may_hold[-1] for member in market.members])
    weights = np.where(may_hold & (market.prices.delisted_at < 0), weights, 0.0)
    changed = (changed & all_trade) | (state.waiting[0] != SETTLED) | (weights == 0)
    return _Coming(weights, changed, bool(all_trade), params, state)


def _last_bar(alone: LastBar, coming: _Coming, place: int) -> LastBar:
    """The instrument's own account has the right prices, but its orders and exits are not the portfolio's."""
    holding, side = Holding(), float(np.sign(coming.state.positions["units"][0, place]))
    if side and coming.state.exits.size:
        exits = coming.state.exits[0, place]
        holding = Holding(side, 1, exits["stop"], exits["profit"], alone.bars + exits["bars"] - 1)
    own = slice(place, place + 1)
    return replace(
        alone,
        targets=coming.weights[own],
        changes=coming.changed[own],
        params=coming.params,
        rebalances=coming.all_trade,
        holdings={0: holding},
    )


def _columns(targets: Targets, symbols: int) -> Floats:
    """The weights by [symbol, order], and then a 0 for the time before the first."""
    orders = len(targets.resizes)
    columns = np.zeros((symbols, orders + 1))
    columns[targets.symbols, np.arange(orders).repeat(np.diff(targets.bounds[0]))] = targets.weights
    return columns


def _alone(targets: Targets, weights: Floats, places: Ints) -> Wanted:
    """For an account that trades just one instrument: each bar's target is the weight ordered by its next."""
    order = np.searchsorted(targets.bars, np.append(places[1:], places[-1] + 1), "right") - 1
    is_flat = np.append(np.diff(targets.bounds[0]) == 0, True)
    return Wanted(
        weights[order][None], targets.params, np.where(is_flat[order], -1, targets.row_of_order[order])
    )


def _by_symbol(log: Floats, stride: int, symbols: int) -> list[Floats]:
    owner = log[:, BAR].astype(np.int64) // stride
    order = np.argsort(owner, kind="stable")
    return np.split(log[order], np.searchsorted(owner[order], np.arange(1, symbols)))
