"""The `[data]` table: where the bars are, how to read them, and what goes with them."""

import re
from datetime import date, time
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from zoneinfo import ZoneInfo, available_timezones

from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from wfo_dist.errors import suggestion
from wfo_dist.study.section import Section

Role = Literal[
    "date",
    "time",
    "symbol",
    "open",
    "high",
    "low",
    "close",
    "adj_close",
    "volume",
    "adj_factor",
    "split",
    "dividend",
]
Weekday = Literal["mon", "tue", "wed", "thu", "fri", "sat", "sun"]

_SECONDS = {"s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
_OWN_COLUMNS = ("open", "high", "low", "close", "volume", "roll_gap", "time", "session")


def seconds_in(length: str) -> int:
    """The seconds in a length such as "90s", "5m", "4h", "1d" or "2w"."""
    match = re.fullmatch(r"(\d{1,5}) ?(s|m|min|h|d|w)", length)
    if not match:
        raise ValueError(f'{length!r} is no length. Write a number and s, m (minutes), h, d or w, as in "1d"')
    return int(match[1]) * _SECONDS[match[2]]


def length_name(seconds: float) -> str:
    """The one spelling of a length: "60m" and "1h" are both "1h"."""
    unit = next((unit for unit in "wdhm" if seconds >= _SECONDS[unit] and seconds % _SECONDS[unit] == 0), "s")
    return f"{seconds / _SECONDS[unit]:g}{unit}"


def _known_zone(name: str) -> str:
    try:
        ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise ValueError(f"unknown time zone {name!r}. {suggestion(name, available_timezones())}") from None
    return name


def anchored_path(location: str | None, base: Path) -> str | None:
    return location if location is None or "://" in location else str(base / Path(location).expanduser())


Zone = Annotated[str, AfterValidator(_known_zone)]
Location = Annotated[str, BeforeValidator(lambda value: str(value) if isinstance(value, Path) else value)]


class Spelling(Section):
    """What a file cannot always say about itself."""

    day_first: bool | None = None
    """Whether 01/02/2024 is the first of February. It is needed only if no date in the file has a day above
    12."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark. It is needed only if every number looks like `1,234`."""
    header: tuple[str, ...] | None = None
    """The names of the columns, as in `["date", "close", "volume"]`, for a file whose header is absent or too
    short and whose order is unusual."""
    file_timezone: Zone | None = None
    """The zone of times that name none, such as `"UTC"`, if that is not `timezone`."""


class SeriesSettings(Spelling):
    """A file of values from outside the bars, each known `lag` after its date or time."""

    path: Location
    """The file of values."""
    lag: str
    """How long after its date or time a value was published: a number and `s`, `m`, `h`, `d` or `w`. `"0d"`
    means that it was known by that day's close."""
    column: str | None = None
    """The column to read. The default is the one with the series' name, else the close, else the only one."""
    stamped: Literal["start", "end"] | None = None
    """`"end"` says that each value is complete at its date, as a rate fixed on the 1st is. `"start"` says that
    each row is dated at the start of its period, as hourly means may be. By default it is judged from the
    dates."""
    hold: str | None = None
    """How long a value lasts after it is known, through any blank rows, as in `"35d"`. A column that is mostly
    blank needs it."""
    timezone: Zone | None = None
    """The zone of the series' own market. Give it if that is not the intraday bars' market, or if the stamps
    are its midnights on another clock."""
    payments: bool = False
    """Each row is one payment, as in an exchange's history of 8-hourly funding rates. The funding settings then
    charge each row once, on the bar in which it falls."""

    @model_validator(mode="before")
    @classmethod
    def _require_lag(cls, table: Any) -> Any:
        if isinstance(table, str) or (isinstance(table, dict) and "lag" not in table):
            raise ValueError(
                "an outside series needs `path` and `lag`: how long after its date each value was published. "
                'Write lag = "1d" for the next day, or lag = "0d" if it was known by that day\'s close'
            )
        return table

    @field_validator("lag", mode="before")
    @classmethod
    def _spell_lag(cls, lag: Any) -> str:
        return length_name(seconds_in("0d" if lag == 0 else str(lag)))

    @field_validator("hold")
    @classmethod
    def _spell_hold(cls, hold: str | None) -> str | None:
        if hold is not None and not seconds_in(hold):
            raise ValueError('a value must hold for some time, as in hold = "1d"')
        return hold and length_name(seconds_in(hold))


class DataSettings(Spelling):
    path: Location | None = None
    """The bars: a file, a folder, a glob or an `s3://` URI."""
    symbols: tuple[str, ...] | None = Field(default=None, min_length=1)
    """The instruments to use. The default is all of them."""
    start: date | None = None
    """The first session to use."""
    end: date | None = None
    """The last session to use."""
    sessions_per_year: float | None = Field(default=None, ge=0.01, le=366)
    """The number that makes returns and Sharpe ratios yearly. By default it is judged from the data."""
    columns: dict[Role, str] = Field(default_factory=dict)
    """The column that plays each role, where its name is not recognised or another should serve, as in `{ close
    = "Fixing" }`."""
    calendar: str | None = None
    """The exchange whose sessions and holidays apply, by its name in exchange_calendars, such as `"XNYS"`."""
    regular_hours: bool = False
    """Keep only the intraday bars that start while the `calendar`'s exchange is open."""
    timezone: Zone | None = None
    """The market's time zone, such as `"America/Chicago"`."""
    session_start: time | None = None
    """The time of day, in `timezone`, at which a session of intraday bars begins, such as `"17:00"`."""
    stamped: Literal["start", "end", "mixed"] | None = None
    """Which end of an intraday bar its time marks. The start is assumed unless each day's first and last bars
    show otherwise. `"mixed"` confirms that symbols really differ in this."""
    resample: str | None = None
    """Join the bars into longer ones: a part of a day such as `"5m"` or `"4h"`, or `"1d"`, `"1w"` or
    `"1mo"`."""
    week_ends: Weekday = "fri"
    """The last day of a weekly bar."""
    series: dict[str, SeriesSettings] = Field(default_factory=dict)
    """Outside series, each under `[data.series.NAME]`. A rule reads one as `bars["NAME"]`."""
    legs: dict[str, tuple[str, ...]] = Field(default_factory=dict)
    """Instruments that are made of several symbols, as in `{ colas = ["KO", "PEP"] }`."""
    universe: Location | None = None
    """A file of the dates between which each symbol may be held, with any delisting returns."""
    roll_column: str | Literal[False] | None = None
    """The column with the price gap at each futures roll: the new contract's price less the old one's. `false`
    says that there is none."""
    adjustment: Literal["none", "ratio", "difference"] | None = None
    """Says that the instruments are futures, and how their contracts were stitched together."""
    corporate_actions: Location | None = None
    """A file of splits and dividends to apply to raw prices."""
    prices: Literal["raw", "split_adjusted", "adjusted"] | None = None
    """Whether the file's prices already include splits and dividends. By default it is judged from the
    prices."""
    bad_prices: Literal["stop", "drop", "accept"] = "stop"
    """What to do about a price that is all but certainly wrong: stop the study, drop the price, or accept it as
    doubtful."""
    real_prices: dict[str, tuple[date, ...]] = Field(default_factory=dict)
    """Sessions whose prices look wrong but are real, as in `{ AIG = [2008-09-16] }`."""
    trust_opens: bool = False
    """Fill orders at every open, even where the opens seem only to repeat the close before."""
    filled_forward: bool | None = None
    """Whether rows that only repeat the last price are left out as filler. By default the rows show it."""
    known_at_close: tuple[str, ...] = ()
    """Columns of the bars that really were known at each bar's close, however well they foretell prices."""

    @field_validator("resample")
    @classmethod
    def _spell_resample(cls, size: str | None) -> str | None:
        if size is None or size == "1mo":
            return size
        size = {"daily": "1d", "weekly": "1w"}.get(size, size)
        seconds = seconds_in(size)
        if not 0 < seconds <= _SECONDS["d"] and seconds != _SECONDS["w"]:
            raise ValueError(f'cannot resample to {size!r}. Give a part of a day ("5m"), "1d", "1w" or "1mo"')
        return length_name(seconds)

    @field_validator("week_ends", mode="before")
    @classmethod
    def _spell_weekday(cls, day: Any) -> Any:
        return day[:3].lower() if isinstance(day, str) else day

    @model_validator(mode="after")
    def _agree(self) -> Self:
        if self.start and self.end and self.start > self.end:
            raise ValueError(f"start ({self.start}) is after end ({self.end})")
        if self.regular_hours and not self.calendar:
            raise ValueError('regular_hours needs the exchange that sets them, as in calendar = "XNYS"')
        if self.calendar and self.session_start is not None:
            raise ValueError("calendar and session_start both say where sessions begin. Keep one")
        if self.corporate_actions and self.prices == "adjusted":
            raise ValueError('prices = "adjusted" leaves nothing for corporate_actions to do. Keep one')
        for name, legs in self.legs.items():
            if len(legs) < 2 or len(set(legs)) < len(legs):
                raise ValueError(f"legs.{name} must list two or more different symbols")
        if taken := [name for name in self.series if name.lower() in _OWN_COLUMNS]:
            raise ValueError(f"series.{taken[0]} would hide a column of the bars. Give it another name")
        return self

    def anchored(self, base: Path) -> Self:
        """These settings with every relative path taken from `base`."""
        series = {
            name: one.model_copy(update={"path": anchored_path(one.path, base)})
            for name, one in self.series.items()
        }
        places = {
            name: anchored_path(getattr(self, name), base)
            for name in ("path", "universe", "corporate_actions")
        }
        return self.model_copy(update={**places, "series": series})
