"""What the out-of-sample account held and what its trades were like, overall and by fold."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from wfo_dist.arrays import Floats
from wfo_dist.errors import some
from wfo_dist.job import Job
from wfo_dist.results.outcome import Outcome
from wfo_dist.simulation.order_book import order_book
from wfo_dist.simulation.record import BAR, LEG, PRICE, UNITS
from wfo_dist.simulation.shared_account import run_shared
from wfo_dist.strategies.portfolios.definition import Learner
from wfo_dist.study.execution import NEVER
from wfo_dist.validation.presence import GRACE_SESSIONS

_OFTEN = 0.05  # Of the orders or sessions, for a limit to be worth a note


def account_figures(outcome: Outcome) -> dict[str, Any]:
    """`interest` and the instruments' profits add up to `equity` less 1."""
    net, gross = outcome.exposures
    return {
        "equity": np.mean([record.final_equity for record in outcome.shared]),
        "interest": np.mean([record.interest for record in outcome.shared]),
        "gross_exposure": {"mean": gross.mean(), "max": gross.max()},
        "net_exposure": {"mean": net.mean(), "min": net.min(), "max": net.max()},
        "too_dear": _too_dear(outcome),
    }


def account_notes(job: Job, outcome: Outcome) -> Iterator[str]:
    execution, first_path = job.study.execution, outcome.shared[0]
    if outcome.ruin is not None:
        whose = outcome.plan.symbols[0] if outcome.plan.is_lone else "The account"
        yield f"{whose} was ruined on {job.calendar[outcome.ruin]}, and stays flat from then on."
    if job.study.data.universe and (empty := int(outcome.counted.any(axis=0).argmax())) > GRACE_SESSIONS:
        yield (
            f"No member of the universe takes part until {outcome.sessions[empty]}. The {empty:,} sessions before "
            "count as flat, which dilutes the figures. Set validation.first_test to leave them out."
        )
    if too_dear := _too_dear(outcome):
        yield (
            f"Some orders were too small for one lot with execution.capital = {execution.capital:,.0f}, and were not "
            f"traded: {some(too_dear)}. Raise the capital or the size, or leave those out."
        )
    limit = f"execution.max_leverage = {execution.max_leverage:g}"
    parts = zip(outcome.plan.symbols, first_path.parts, strict=True)
    if limited := [symbol for symbol, part in parts if part.at_max_leverage > _OFTEN]:
        yield f"{limit} often kept these below the volatility that `size` asks for: {some(limited)}."
    if first_path.limited > _OFTEN * len(outcome.sessions):
        yield f"{limit} kept the account below its target_volatility on {first_path.limited:,} sessions."
    ends = zip(outcome.plan.symbols, first_path.parts, outcome.counted[:, -1], strict=True)
    if stuck := [symbol for symbol, part, counts in ends if part.position.any() and not counts]:
        yield (
            f"The bars of these stopped while they were held: {some(stuck)}. They stay at their last close, count "
            "in the exposure and earn no interest. Give their delisting in data.universe."
        )
    yield from _flat_folds(outcome) if job.is_portfolio_strategy else _idle_settings(job)


def _flat_folds(outcome: Outcome) -> Iterator[str]:
    """The instruments share each choice, so without one the whole account is in cash."""
    choices = (choice for own in outcome.selection.choices.values() for choice in own)
    flat = {choice.split.number: not choice.is_traded for choice in choices if not choice.split.is_pending}
    if any(flat.values()):
        unfitted = "had too few samples to fit, " * isinstance(outcome.job.strategy.declared.fit, Learner)
        yield (
            f"The account is flat in {sum(flat.values())} of {len(flat)} folds, since in training every cell "
            f"{unfitted}held nothing, was ruined or missed a limit of [selection]. Weights are fractions of equity: "
            "0.1 is 10%."
        )


def _idle_settings(job: Job) -> Iterator[str]:
    """Those that the study gives, and that its other settings keep from acting."""
    execution = job.study.execution
    is_shared = len(job.members) > 1 or bool(execution.target_volatility)
    rebalances = execution.rebalance != NEVER or "rebalance" in job.account_axes
    if execution.resize_code(is_shared) == NEVER and not rebalances:
        remedy = 'Give execution.resize, such as "1mo".'
        if execution.band:
            yield f"execution.band does nothing, since positions are never resized. {remedy}"
        if execution.target_volatility:
            yield (
                "execution.target_volatility sizes only new orders, since positions are never resized. What was "
                f"ordered before the volatility was known is not held, in buy and hold either. {remedy}"
            )
    is_default = execution.max_leverage == type(execution).model_fields["max_leverage"].default
    if not (is_default or execution.sizing == "volatility" or execution.target_volatility):
        yield 'execution.max_leverage does nothing without sizing = "volatility" or a target_volatility.'


def _too_dear(outcome: Outcome) -> list[str]:
    plan = outcome.plan
    if not plan.settings.whole_units:
        return []
    refused = np.any([[part.too_dear for part in record.parts] for record in outcome.shared], axis=0)
    is_flat = np.array(
        [
            any(choice.parameters is None for choice in outcome.choices.get(symbol, ()))
            for symbol in plan.symbols
        ]
    )
    if is_flat.any():
        # Where no candidate can afford a lot, none is chosen and nothing is ordered. Buy and hold still orders.
        holding = order_book([account.holding for account in outcome.accounts])
        refused |= is_flat & (run_shared(plan, holding, start=outcome.first, is_real=True).too_dear > 0)
    return [symbol for symbol, is_dear in zip(plan.symbols, refused, strict=True) if is_dear]


def trade_statistics(job: Job, outcome: Outcome) -> dict[str, Any]:
    """Overall, and by fold. A holding belongs to the fold in which it was opened."""
    trips, excess = np.vstack(outcome.holdings), outcome.returns - outcome.rates
    series = np.array([outcome.exposures[1], outcome.turnover, excess + _surcharges_paid(job, outcome)])

    def between(start: int, end: int) -> dict[str, Any]:
        span = slice(max(start - outcome.first, 0), end - outcome.first)
        return _statistics(job, _opened(trips, start, end), *series[:, span].mean(axis=1))

    if job.splitter.paths:  # A path strings several splits together.
        by_fold = {}
    elif not job.splitter.is_sequential:
        by_fold = _by_own_fold(job, outcome)
    else:
        folds = (choice.split for choices in outcome.selection.choices.values() for choice in choices)
        tested = {fold.number: fold.testing for fold in folds if not fold.is_pending}
        by_fold = {number: between(*span) for number, span in tested.items()}
    rows = [{"fold": number, **by_fold[number]} for number in sorted(by_fold)]
    return {**between(0, len(job.calendar)), "by_fold": rows}


def _by_own_fold(job: Job, outcome: Outcome) -> dict[int, dict[str, Any]]:
    """Where instruments have folds of their own, the rates are those of the mean instrument under test."""
    opened, sums = defaultdict(list), np.zeros((len(job.splitter.splits), 4))
    for account, counted, own in zip(outcome.accounts, outcome.counted, outcome.holdings, strict=True):
        record, choices = account.record, outcome.selection.choices.get(account.symbol, ())
        surcharges = record.turnover * _surcharges(job, account.symbol).mean()
        series = (record.invested, record.turnover, outcome.excess(account, record.returns) + surcharges)
        rows = np.array([outcome.aligned(account, each) for each in series]) * counted
        folds = [choice.split for choice in choices if not choice.split.is_pending]
        # The fill that closes a fold's last holding comes after its test, and before the next one's.
        for fold, until in zip(folds, [*(f.testing[0] for f in folds[1:]), len(job.calendar)], strict=False):
            start = max(fold.testing[0] - outcome.first, 0)
            opened[fold.number].append(_opened(own, fold.testing[0], until))
            sums[fold.number, :3] += rows[:, start : until - outcome.first].sum(axis=1)
            sums[fold.number, 3] += counted[start : fold.testing[1] - outcome.first].sum()
    means = sums[:, :3] / np.maximum(sums[:, 3:], 1)
    return {number: _statistics(job, np.vstack(own), *means[number]) for number, own in opened.items()}


def _surcharges(job: Job, symbol: str) -> Floats:
    """By leg: what its own `cost_bps` adds to the study's, as a share of the value traded."""
    execution, legs = job.study.execution, job.members[symbol].entry.legs or (symbol,)
    return np.array([execution.for_symbol(leg).cost_bps - execution.cost_bps for leg in legs]) / 1e4


def _surcharges_paid(job: Job, outcome: Outcome) -> Floats:
    """By session, over the equity. The cost that breaks even is one for all symbols, so these are added back."""
    paid = np.zeros((len(outcome.shared), len(job.calendar)))
    for place, symbol in enumerate(outcome.plan.symbols if job.study.execution.instruments else ()):
        rates = _surcharges(job, symbol)
        for shared, own in zip(outcome.shared, paid, strict=True):
            fills = shared.parts[place].fills
            each = np.abs(fills[:, UNITS] * fills[:, PRICE]) * rates[fills[:, LEG].astype(int)]
            own += np.bincount(fills[:, BAR].astype(int), each, len(own))
    before = np.array([shared.equity_before for shared in outcome.shared])
    return np.divide(paid, before, out=paid, where=before > 0).mean(axis=0)[outcome.first :]


def _opened(trips: Floats, start: int, end: int) -> Floats:
    return trips[(trips[:, 0] >= start) & (trips[:, 0] < end)]


def _statistics(job: Job, trips: Floats, invested: float, traded: float, excess: float) -> dict[str, Any]:
    """The last three are means over sessions."""
    first, last, bars, profit = trips.T
    has_values = job.study.data.adjustment != "difference"  # Back-adjusted prices give no value traded.
    lost = -profit[profit < 0].sum()
    return {
        "count": len(profit),
        "hit_rate": np.mean(profit > 0) if len(profit) else None,
        "profit_factor": profit[profit > 0].sum() / lost if lost else None,
        "holding_sessions": np.mean(last - first) if len(profit) else None,
        "holding_bars": bars.mean() if len(profit) else None,
        "exposure": invested,
        "turnover": traded * job.sessions_per_year,
        # To first order, a further basis point costs that share of the value traded.
        "break_even_cost_bps": job.study.execution.cost_bps + 1e4 * excess / traded
        if traded and has_values
        else None,
    }
