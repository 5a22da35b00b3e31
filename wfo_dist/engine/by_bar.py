"""One instrument bar by bar: its prices, what the rule worked out from them, and what the account did."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from wfo_dist import order_rows
from wfo_dist.arrays import Array, Floats
from wfo_dist.arrow import column
from wfo_dist.engine.portfolio_trading import wanted_weights
from wfo_dist.engine.trading import Wanted, wanted_targets
from wfo_dist.scoring.instrument import LoadedInstrument
from wfo_dist.search.schedule import Review
from wfo_dist.simulation import record
from wfo_dist.simulation.fills import ROLL
from wfo_dist.simulation.levels import levels_by_bar, order_levels
from wfo_dist.simulation.resting import one_cell
from wfo_dist.strategies.workings import Working, workings
from wfo_dist.validation.split import Choice

PRICES = ("open", "high", "low", "close")
LEVELS = ("stop_level", "profit_level")
_ORDERS = {
    "buy": order_rows.BUY,
    "sell": order_rows.SELL,
    "short": order_rows.SHORT,
    "cover": order_rows.COVER,
}
ORDER_PRICES = tuple(f"{name}_{kind}" for name in _ORDERS for kind in ("stop", "limit"))
# The levels that a bar gives with its entry orders, by the slots of the entry and of the level.
ENTRY_LEVELS = {
    f"{name}_{level}": (_ORDERS[name], slot + side)
    for side, name in enumerate(("buy", "short"))
    for level, slot in (("stop_loss", order_rows.STOP_LEVEL), ("take_profit", order_rows.PROFIT_LEVEL))
}
_OURS = (*ORDER_PRICES, "time", *PRICES, "fold", "target", "position", *LEVELS)
_NEAR_THE_PRICE, _LIKE_THE_PRICE = 0.25, 0.5  # A typical distance as a share of the close, and a correlation


class FollowedBars:
    """The account follows `choices` from session `start`. `fills` are rows of LOG_COLUMNS, made on `fill_bars`."""

    def __init__(
        self,
        loaded: LoadedInstrument,
        choices: Sequence[Choice],
        start: int,
        fills: Floats,
        fill_bars: Array,
        review: Review,
    ) -> None:
        self.loaded, self._choices, self._review = loaded, choices, review
        self._fills, self.fill_bars = fills, fill_bars
        self._start = start
        self._wanted = self._wanted_by(choices)
        # A bar's target is acted on in the next bar, so that bar's session decides whose it is.
        calendar = loaded.job.calendar
        sessions = np.searchsorted(calendar, loaded.instrument.session)
        acted = np.append(sessions[1:], sessions[-1] + 1)
        starts, ends = np.array([choice.split.testing for choice in choices]).T
        owner = np.searchsorted(np.maximum(starts, start), acted, "right") - 1
        self._owner = np.where((acted < ends[owner]) | (ends[owner] == len(calendar)), owner, -1)

    def choice_of(self, bar: int) -> Choice | None:
        """The choice that sets this bar's target."""
        return self._choices[self._owner[bar]] if self._owner[bar] >= 0 else None

    def own_targets(self, choice: Choice, bar: int) -> list[Floats]:
        """By leg, what each of a choice's cells wants on a bar."""
        return [self._wanted_by([one]).targets[:, bar] for one in choice.singly()]

    def _wanted_by(self, choices: Sequence[Choice]) -> Wanted:
        if self.loaded.job.is_portfolio_strategy:
            return wanted_weights(self.loaded, choices, self._start)
        return wanted_targets(self.loaded, choices, self._start)[0]

    def columns(self, window: slice, bar: int) -> tuple[dict[str, Any], dict[str, str], list[str]]:
        """For some bars; the calls that gave the rule's series just before `bar`; and the series that are prices."""
        bars, owner = self.loaded.instrument, self._owner[window]
        prices = (bars.legs or (bars,))[0].columns
        numbers = np.array([choice.split.number for choice in self._choices])
        columns = {
            "time": bars.time[window],
            **{name: prices[name][window] for name in PRICES if name in prices},
        }
        columns["fold"] = column(numbers[owner], missing=owner < 0)

        series: dict[str, Array] = {}
        calls, on_price_scale, account = {}, {}, self._account(window)
        for place in np.unique(owner[owner >= 0]).tolist():
            for name, (values, call) in self._workings(self._choices[place]).items():
                name = f"rule's {name}" if name in _OURS or name in account else name
                own = np.flatnonzero(owner[: len(values) - window.start] == place)
                series.setdefault(name, np.full(len(owner), np.nan))[own] = values[window.start + own]
                if name not in on_price_scale:
                    on_price_scale[name] = _is_price(values, prices["close"][: len(values)])
                if call and place == self._owner[max(bar - 1, 0)]:
                    calls[name] = call
        return (
            columns | series | account,
            calls,
            [name for name in series if on_price_scale[name]],
        )

    def _workings(self, choice: Choice) -> dict[str, Working]:
        job, seen = self.loaded.job, self.loaded.seen
        if (
            job.is_portfolio_strategy
            or choice.parameters is None
            or not self.loaded.can_trade(choice.split.training)
        ):
            return {}
        if job.study.model:
            made, forecasts = self._review.tables["forecasts"], np.full(len(seen), np.nan)
            own = (made["symbol"] == seen.symbol) & (made["fold"] == choice.split.number)
            forecasts[np.searchsorted(seen.time, made["time"][own])] = made["forecast"][own]
            return {"forecast": Working(forecasts, "")}
        evaluator = self.loaded.evaluator(choice.split.training)
        parameters = {
            name: value for name, value in choice.parameters.items() if name not in job.account_axes
        }
        return workings(evaluator, parameters)

    def _account(self, window: slice) -> dict[str, Floats]:
        """Each leg's target and its position at the close, and the levels of exits if there are any."""
        fills, legs, bars = self._fills, self.loaded.member.entry.legs, np.arange(window.start, window.stop)
        if self.loaded.job.gives_orders:
            return self._orders(window)
        columns = {}
        for leg, suffix in enumerate([f" {name}" for name in legs] or [""]):
            own = fills[:, record.LEG] == leg
            held = np.append(0.0, fills[own, record.POSITION])
            columns[f"target{suffix}"] = self._wanted.targets[leg, window]
            columns[f"position{suffix}"] = held[np.searchsorted(self.fill_bars[own], bars, "right")]
        if legs:
            return columns
        traded = fills[:, record.REASON] != ROLL
        prices, positions = fills[traded, record.PRICE], fills[traded, record.POSITION]
        levels = levels_by_bar(
            self.loaded.market, *self._wanted[1:], self.fill_bars[traded], prices, positions
        )
        levels[np.isinf(levels)] = np.nan
        return columns | {
            name: row[window] for name, row in zip(LEVELS, levels, strict=True) if not np.isnan(row).all()
        }

    def _orders(self, window: slice) -> dict[str, Floats]:
        """The orders that each bar gives for the next, the position at its close, and the levels as it opens."""
        market, (slots, params, row_of_bar) = self.loaded.market, self._wanted
        columns: dict[str, Floats] = {}
        for name, slot in _ORDERS.items():
            stops, limits = slots[slot : slot + 2, window]
            is_market = stops == order_rows.AT_MARKET
            kinds = {f"{name}_stop": np.where(is_market, np.nan, stops), f"{name}_limit": limits}
            columns |= {name: is_market.astype(float)} if is_market.any() else {}
            columns |= {kind: prices for kind, prices in kinds.items() if not np.isnan(prices).all()}
        # They alone explain an exit on the bar of the entry, since no level was in force as that bar opened.
        for name, (entry, slot) in ENTRY_LEVELS.items():
            is_given = np.isfinite(slots[slot, window]) & ~np.isnan(slots[entry : entry + 2, window]).all(
                axis=0
            )
            columns |= {name: np.where(is_given, slots[slot, window], np.nan)} if is_given.any() else {}
        held, bars = np.append(0.0, self._fills[:, record.POSITION]), np.arange(window.start, window.stop)
        columns["position"] = held[np.searchsorted(self.fill_bars, bars, "right")]
        if market.has_places:  # Which holdings happen depends on the other instruments.
            return columns
        levels = order_levels(market, one_cell(market, slots), params, row_of_bar)
        return columns | {
            name: row[window] for name, row in zip(LEVELS, levels, strict=True) if not np.isnan(row).all()
        }


def _is_price(values: Array, close: Floats) -> bool:
    """Whether a series belongs on the chart of prices. An oscillator may be as large, but does not move with them."""
    known = np.isfinite(values) & (close != 0)
    if values.dtype.kind != "f" or known.sum() < 2 or not np.ptp(values[known]) or not np.ptp(close[known]):
        return False
    values, close = values[known], close[known]
    is_near = np.median(np.abs(values / close - 1)) < _NEAR_THE_PRICE
    return bool(is_near and np.corrcoef(values, close)[0, 1] > _LIKE_THE_PRICE)
