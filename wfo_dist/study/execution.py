"""The `[execution]` table: how targets become fills, and what they cost."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PlainValidator,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from wfo_dist.study.costs import FUNDING, FundingRate, RiskFree, SideFunding, SpreadSetting
from wfo_dist.study.section import Section

# Settings that may instead be axes in [params]. Zero switches off any but the size.
RULES = (
    "stop_loss",
    "take_profit",
    "trailing_stop",
    "atr_stop",
    "max_bars",
    "flat_at_close",
    "atr_trailing_stop",
    "atr_take_profit",
    "max_adds",
    "rebalance",
    "size",
)
ATR_EXITS = ("atr_stop", "atr_trailing_stop", "atr_take_profit")
FRACTION_EXITS = ("stop_loss", "take_profit", "trailing_stop")
PRICE_EXITS = (*FRACTION_EXITS, *ATR_EXITS)
# When a target rule may enter again after an exit, as numbers. Any other is so many bars to sit out.
NEW_SIGNAL, ANY_CHANGE, NEXT_SESSION = -1, -2, -3
_REENTRIES = {"new_signal": NEW_SIGNAL, "any_change": ANY_CHANGE, "next_session": NEXT_SESSION}
# Periods as numbers. A positive one is so many sessions.
NEVER, MONTHLY, WEEKLY = 0, -1, -2
_PERIODS = {"never": NEVER, "1mo": MONTHLY, "1w": WEEKLY}

Fraction = Annotated[float, Field(ge=0, lt=1)]
BasisPoints = Annotated[float, Field(ge=0, le=2000)]
FeeOrRebate = Annotated[float, Field(ge=-100, le=2000)]


def period_code(period: int | str) -> int:
    return _PERIODS[period] if period in _PERIODS else int(period)


def _period(value: Any, never: int | str) -> int | str:
    """Each period has one spelling, so that it is one trial however it is written."""
    text = str(value).strip().lower()
    if not re.fullmatch(r"[0-9]{1,6}|never|1mo|1w", text):
        raise ValueError('give "1mo", "1w", a number of sessions, or "never"')
    return never if period_code(text) == NEVER else text if text in _PERIODS else int(text)


def _reentry(value: Any) -> int | str:
    if not (value in _REENTRIES if isinstance(value, str) else type(value) is int and 0 <= value < 10**9):
        raise ValueError('give "new_signal", "any_change", "next_session", or a number of bars to sit out')
    return value


class InstrumentTerms(Section):
    """What one symbol overrides, under `[execution.instruments.SYMBOL]`."""

    cost_bps: BasisPoints | None = None
    """Replaces `execution.cost_bps` for this symbol."""
    cost_per_unit: NonNegativeFloat | None = None
    """Replaces `execution.cost_per_unit` for this symbol."""
    slippage: Fraction | None = None
    """Replaces `execution.slippage` for this symbol."""
    slippage_ticks: NonNegativeFloat | None = None
    """Replaces `execution.slippage_ticks` for this symbol."""
    borrow_rate: NonNegativeFloat | None = None
    """Replaces `execution.borrow_rate` for this symbol."""
    maker_bps: FeeOrRebate | None = None
    """Replaces `execution.maker_bps` for this symbol."""
    min_commission: NonNegativeFloat | None = None
    """Replaces `execution.min_commission` for this symbol."""
    spread: SpreadSetting | None = None
    """Replaces `execution.spread` for this symbol. 0 is none."""
    funding_rate: FundingRate | None = None
    """Replaces `execution.funding_rate` for this symbol. 0 is none."""
    funding_long: SideFunding | None = None
    """Replaces `execution.funding_long` for this symbol."""
    funding_short: SideFunding | None = None
    """Replaces `execution.funding_short` for this symbol."""
    multiplier: PositiveFloat | None = None
    """Replaces `execution.multiplier` for this symbol."""
    tick: PositiveFloat | None = None
    """Replaces `execution.tick` for this symbol."""
    lot: PositiveFloat | None = None
    """Replaces `execution.lot` for this symbol."""


class ExecutionSettings(Section):
    cost_bps: BasisPoints
    """The cost of each fill, in basis points of the value traded at the price after slippage."""
    cost_per_unit: NonNegativeFloat = 0.0
    """The cost of each fill, in money for each share or contract."""
    slippage: Fraction = 0.0
    """A fill's price moves this share of the way to the bar's high when buying, or to its low when selling."""
    slippage_ticks: NonNegativeFloat = 0.0
    """A fill's price moves against you by this many times `tick`."""
    borrow_rate: NonNegativeFloat = 0.0
    """The yearly fee on the closing value of a short position, as a fraction. It is paid each session."""
    maker_bps: FeeOrRebate | None = None
    """Replaces `cost_bps` for a limit order or a profit level that rests and then fills at its own price. A
    negative number is a rebate. By default such fills pay `cost_bps` too."""
    min_commission: NonNegativeFloat = 0.0
    """The least money that a fill pays for `cost_bps` and `cost_per_unit` together. It needs `capital`."""
    spread: SpreadSetting = 0.0
    """The distance from the bid to the ask, of which each fill pays half. `"quotes"` takes it from the file's bids
    and asks. Otherwise give `{ value = 2, unit = "bp" }` or `{ series = "spread", unit = "ticks" }`."""
    funding_rate: FundingRate = 0.0
    """What longs pay and shorts receive, as on a perpetual future: `{ value = 0.01, unit = "percent", per = "8h" }`
    or `{ series = "funding", unit = "fraction" }`. When it is negative, shorts pay longs."""
    funding_long: SideFunding = 0.0
    """What a long position pays for being held, such as a swap: a yearly fraction of its value, or a table as for
    `funding_rate`. A negative amount is received."""
    funding_short: SideFunding = 0.0
    """What a short position pays for being held, in the same forms as `funding_long`."""
    multiplier: PositiveFloat = 1.0
    """The money that one contract gains when its price rises by one point."""
    tick: PositiveFloat | None = None
    """The smallest step of the price."""
    instruments: dict[str, InstrumentTerms] = Field(default_factory=dict)
    """Costs and contract terms for single symbols, each under `[execution.instruments.SYMBOL]`."""

    fill: Literal["next_open", "next_close", "close"] | None = None
    """The price of a market order: the next bar's open, the next bar's close, or the close that gave the
    signal, which is optimistic. The default is `"next_open"`, or `"next_close"` for data without opens."""
    risk_free: RiskFree = 0.0
    """The yearly rate that cash earns and debt pays: a fraction, or a series with its unit, as in
    `{ series = "tbill", unit = "percent" }`. Sharpe ratios are in excess of it."""
    combine: Literal["mean", "sum"] = "mean"
    """How instruments share the account. `"mean"` divides it equally among those that are live. `"sum"` sizes
    each on the whole equity, which suits futures that are sized by risk."""
    weights: dict[str, NonNegativeFloat] | None = None
    """Each symbol's or sector's share of the account, as in `{ SPY = 0.6, TLT = 0.4 }`."""
    sectors: dict[str, tuple[str, ...]] | None = None
    """Named groups of symbols, for `weights` and portfolio strategies, as in `{ bonds = ["TLT", "IEF"] }`."""
    resize: Annotated[int | str, PlainValidator(lambda value: _period(value, never="never"))] | None = None
    """How often open positions are traded back to their weights: `"1mo"`, `"1w"`, a number of sessions, or
    `"never"`. The default is monthly for several instruments or with sizing by volatility, and never for a lone
    instrument or with sizing by ATR."""
    rebalance: Annotated[int | str, PlainValidator(lambda value: _period(value, never=NEVER))] = NEVER
    """Act on targets only once in each `"1mo"`, `"1w"` or number of sessions. With 0 or `"never"`, every change
    of target is traded."""
    band: Fraction = 0.0
    """A position within this fraction of its wanted weight is not traded back to it."""
    max_positions: PositiveInt | None = None
    """The most positions to hold at once, for a rule that gives orders. Each gets an equal share of the
    account."""

    stop_loss: Fraction = 0.0
    """Leave when the price has moved this fraction of the entry price against the position."""
    take_profit: NonNegativeFloat = 0.0
    """Leave when the price has moved this fraction of the entry price in the position's favour."""
    trailing_stop: Fraction = 0.0
    """Leave when the price is this fraction away from its best since the entry, as of the previous bar."""
    atr_stop: NonNegativeFloat = 0.0
    """Leave when the price has moved this many ATRs against the position, by the ATR at the signal."""
    atr_trailing_stop: NonNegativeFloat = 0.0
    """Leave when the price is this many ATRs away from its best since the entry, by each bar's own ATR. The
    level never moves back."""
    atr_take_profit: NonNegativeFloat = 0.0
    """Leave when the price has moved this many ATRs in the position's favour, by the ATR at the signal."""
    max_bars: NonNegativeInt = 0
    """Leave at the close of the position's nth bar. The bar of a fill at the close does not count."""
    flat_at_close: bool = False
    """Leave at the close of each session's last bar."""
    reentry: Annotated[int | str, PlainValidator(_reentry)] = "new_signal"
    """When a target counts again after an exit: `"new_signal"` once it has been 0 or changed sign,
    `"next_session"`, `"any_change"` of its value, or after a number of bars."""
    max_adds: NonNegativeInt = 0
    """How many more times an entry order may fill while its position is open."""

    sizing: Literal["equity", "volatility", "atr"] = "equity"
    """What `size` measures: a share of `"equity"`, a yearly `"volatility"`, or for `"atr"` the share of equity
    that a move of one ATR gains or loses."""
    size: PositiveFloat = 1.0
    """The size of a target of 1, as `sizing` measures it."""
    atr_bars: PositiveInt = 14
    """The window of the average true range (ATR) behind stops and sizing."""
    volatility_bars: int = Field(60, ge=2)
    """The number of returns from which volatility is measured for sizing."""
    max_leverage: PositiveFloat = 4.0
    """The most that sizing by volatility, or `target_volatility`, may hold, as a multiple of equity."""
    target_volatility: float | None = Field(None, gt=0, le=2)
    """Scale all the weights together so that the account has about this yearly volatility, as a fraction."""

    capital: PositiveFloat | None = None
    """The money that the account starts with. `whole_units` and `max_volume_share` need it."""
    whole_units: bool = False
    """Round each position towards zero, to whole shares or contracts."""
    lot: PositiveFloat = 1.0
    """With `whole_units`, round to multiples of this many, such as 100 or 0.001."""
    volume_bars: PositiveInt = 30
    """The number of bars in the mean volume."""
    min_volume: NonNegativeFloat = 0.0
    """The target is 0 while the mean volume is below this."""
    max_volume_share: float | None = Field(None, gt=0, le=1)
    """At each order, a position is capped at this share of the mean volume."""

    @model_validator(mode="after")
    def _complete(self) -> Self:
        for name in ("max_volume_share", "whole_units", "min_commission"):
            if not self.capital and any(
                getattr(own, name, None) for own in (self, *self.instruments.values())
            ):
                raise ValueError(f"{name} needs `capital`: the money that the account starts with")
        if not self.whole_units and (self.lot != 1 or any(own.lot for own in self.instruments.values())):
            raise ValueError("lot needs whole_units = true")
        if self.weights is not None and not any(self.weights.values()):
            raise ValueError("weights needs a weight above 0, as in weights = { SPY = 0.6, TLT = 0.4 }")
        if self.max_positions and (self.weights is not None or self.combine == "sum"):
            raise ValueError(
                'max_positions sets each position\'s share, so it goes without weights or combine = "sum"'
            )
        return self

    def for_symbol(self, symbol: str) -> "ExecutionSettings":
        own = self.instruments.get(symbol)
        return (
            self.model_copy(update={name: value for name, value in own if value is not None}) if own else self
        )

    def without_funding(self) -> "ExecutionSettings":
        instruments = {
            name: own.model_copy(update=dict.fromkeys(FUNDING)) for name, own in self.instruments.items()
        }
        return self.model_copy(update={**dict.fromkeys(FUNDING, 0.0), "instruments": instruments})

    def rules(self) -> dict[str, Any]:
        """As numbers."""
        return {name: getattr(self, name) for name in RULES} | {"rebalance": period_code(self.rebalance)}

    def reentry_code(self) -> int:
        return _REENTRIES[self.reentry] if isinstance(self.reentry, str) else self.reentry

    def resize_code(self, shared: bool) -> int:
        """How often positions are resized, in an account that is `shared` or in one instrument's own."""
        if self.resize is not None:
            return period_code(self.resize)
        by_default = shared and (self.sizing == "equity" or self.target_volatility)
        return MONTHLY if by_default or self.sizing == "volatility" else NEVER
