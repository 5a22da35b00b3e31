"""Rates and spreads that are given as a table, because a bare number would not say its unit."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, TypeAdapter, field_validator, model_validator

from wfo_dist.study.data import length_name, seconds_in
from wfo_dist.study.section import Section

# The units that are a share of the price, each with how many of them make the whole.
RELATIVE_UNITS = {"fraction": 1, "percent": 100, "bp": 10_000}
FUNDING = ("funding_rate", "funding_long", "funding_short")
QUOTES = "quotes"
_DAY = seconds_in("1d")


class CashRate(Section):
    """A yearly rate that changes, as in `{ series = "tbill", unit = "percent" }`."""

    series: str
    """The name of a series under `[data.series]`."""
    unit: Literal["percent", "fraction", "bp"]
    """How the file writes 5.25% a year: `"percent"` for 5.25, `"fraction"` for 0.0525 or `"bp"` for 525."""

    @model_validator(mode="before")
    @classmethod
    def _require_unit(cls, table: Any) -> Any:
        if isinstance(table, dict) and "unit" not in table:
            raise ValueError(
                'say how the file writes 5.25%: unit = "percent" for 5.25, or "fraction" for 0.0525'
            )
        return table


class Amount(Section):
    """A cost for each share or contract, which is constant or changes from bar to bar."""

    value: float | None = None
    """The constant amount."""
    series: str | None = None
    """In place of `value`, the name of a column of the bars or of a series under `[data.series]`."""
    unit: Literal["percent", "fraction", "bp", "price", "ticks"]
    """`"percent"`, `"fraction"` and `"bp"` are shares of the price. `"price"` is the price's own unit, and
    `"ticks"` counts steps of `execution.tick`."""

    @model_validator(mode="before")
    @classmethod
    def _require_unit(cls, table: Any) -> Any:
        if isinstance(table, dict) and table.get("unit") in (None, "points", "point", "pips", "pip"):
            raise ValueError(
                'give the unit as "percent", "fraction" or "bp" of the price, as "price", or as "ticks". For points '
                'or pips, write unit = "ticks" and give the size of one as execution.tick, such as 0.00001'
            )
        return table

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if (self.value is None) == (self.series is None):
            raise ValueError("give either a constant `value` or the name of a `series`")
        return self


class Spread(Amount):
    """The whole distance from the bid to the ask, as in `{ series = "spread", unit = "ticks" }`."""

    @model_validator(mode="after")
    def _not_negative(self) -> Self:
        if (self.value or 0) < 0:
            raise ValueError("a spread is the ask less the bid, so it cannot be negative")
        return self


class Funding(Amount):
    """What a position pays for being held, as in `{ value = 0.01, unit = "percent", per = "8h" }`."""

    per: str | None = None
    """The time that the amount pays for: `"year"`, `"day"`, or for a constant a part of a day such as `"8h"`.
    Leave it out for a series of `payments`."""

    @field_validator("per")
    @classmethod
    def _spell_period(cls, per: str | None) -> str | None:
        if per in (None, "year", "day"):
            return per
        seconds = seconds_in(per) if per and per[0].isdigit() and per[-1] in "mhd" else 0
        if not seconds or _DAY % seconds:
            raise ValueError('give "year", "day", or a time that divides a day, such as "8h"')
        return "day" if seconds == _DAY else length_name(seconds)

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if self.series is None and self.per is None:
            raise ValueError('say what time the value pays for: per = "8h", "day" or "year"')
        if self.series and self.per not in (None, "year", "day"):
            raise ValueError(
                f"a series that is paid every {self.per} is charged row by row. Remove `per`, and set "
                f"payments = true under [data.series.{self.series}]"
            )
        return self


def _yearly_or(table: type[Section], value: Any) -> Any:
    if isinstance(value, dict | table):
        return table.model_validate(value)
    if isinstance(value, str) and value.isidentifier():
        raise ValueError(f'name a series with its unit, as in {{ series = "{value}", unit = "percent" }}')
    return TypeAdapter(Annotated[float, Field(gt=-1, lt=1)]).validate_python(value)


def _funding_rate(value: Any) -> Any:
    """Exchanges quote it for a few hours, so a bare number would seldom be meant as a yearly rate."""
    if isinstance(value, dict | Funding):
        return Funding.model_validate(value)
    if value != 0:
        raise ValueError(
            'give its unit and period, as in { value = 0.01, unit = "percent", per = "8h" }, or a series, as in '
            '{ series = "funding", unit = "fraction" }'
        )
    return 0.0


def _spread(value: Any) -> Any:
    if isinstance(value, dict | Spread):
        return Spread.model_validate(value)
    if value not in (0, QUOTES):
        raise ValueError(
            'give "quotes" for a file of bids and asks, or an amount with its unit, as in '
            '{ value = 2, unit = "bp" } or { series = "spread", unit = "ticks" }'
        )
    return value or 0.0


RiskFree = Annotated[float | CashRate, BeforeValidator(lambda value: _yearly_or(CashRate, value))]
SideFunding = Annotated[float | Funding, BeforeValidator(lambda value: _yearly_or(Funding, value))]
FundingRate = Annotated[float | Funding, BeforeValidator(_funding_rate)]
SpreadSetting = Annotated[float | str | Spread, BeforeValidator(_spread)]
