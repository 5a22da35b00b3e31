"""The `[validation]` table: how history is cut into training and testing."""

import math
import re
from dataclasses import dataclass
from datetime import date
from typing import Annotated, Any, Literal, NamedTuple, Self

import numpy as np
from pydantic import NonNegativeInt, PlainValidator, PositiveInt, field_validator, model_validator

from wfo_dist.arrays import ONE_DAY, ONE_MONTH
from wfo_dist.study.data import Location
from wfo_dist.study.section import Section

_MONTHS_AND_DAYS = {"y": (12, 0), "m": (1, 0), "w": (0, 7), "d": (0, 1)}
MAX_SPLITS = 2_000
_OF_EVERY_SCHEME = ("scheme", "warmup", "holdout_from", "reason")
_OF_A_WALK = ("train", "test", "first_test", "purge", "embargo")


@dataclass(frozen=True)
class Period:
    """A stretch of the calendar. Sums are kept apart from dates, so that month ends do not drift."""

    months: int = 0
    days: int = 0

    @classmethod
    def parse(cls, text: str) -> "Period":
        months, days = _MONTHS_AND_DAYS[text[-1]]
        return cls(months, days) * int(text[:-1])

    def __add__(self, other: "Period") -> "Period":
        return Period(self.months + other.months, self.days + other.days)

    def __mul__(self, times: int) -> "Period":
        return Period(self.months * times, self.days * times)

    def after(self, day: np.datetime64) -> np.datetime64:
        """The date this long after `day`. A day that the month lacks becomes its last."""
        month = day.astype("M8[M]")
        first, following = ((month + (self.months + step) * ONE_MONTH).astype("M8[D]") for step in (0, 1))
        return min(first + (day - month.astype("M8[D]")), following - ONE_DAY) + self.days * ONE_DAY


def parse_length(value: Any) -> int | str:
    text = str(value).strip().lower().replace(" ", "")
    if not (match := re.fullmatch(r"0*([1-9]\d{0,5})([ymwd]?)", text)):
        raise ValueError('give a number of sessions from 1 up, or a length such as "3y", "6m", "2w" or "10d"')
    return match[1] + match[2] if match[2] else int(match[1])


Length = Annotated[int | str, PlainValidator(parse_length)]


def measure(length: int | str) -> int | Period:
    return length if isinstance(length, int) else Period.parse(length)


class Scheme(NamedTuple):
    settings: tuple[str, ...]  # Those that it takes
    walk: str | None = None  # Rolling or anchored, if it always has such folds
    groups: int = 0  # By default
    scope: str = "instrument"  # By default


SCHEMES = {
    "rolling": Scheme((*_OF_A_WALK, "exclude"), walk="rolling"),
    "anchored": Scheme((*_OF_A_WALK, "exclude"), walk="anchored"),
    "events": Scheme(("events", "train", "purge")),
    "cpcv": Scheme(("groups", "test_groups", "purge", "embargo"), groups=10),
    "instrument_kfold": Scheme(
        ("groups", "stratify", "sectors", "scale", "walk_forward"), groups=5, scope="portfolio"
    ),
}


class ValidationSettings(Section):
    scheme: Literal["rolling", "anchored", "events", "cpcv", "instrument_kfold"] = "rolling"
    """How history is cut into training and testing."""
    train: Length | None = None
    """The length of a training window: a number of sessions, or a length such as `"3y"`, `"6m"`, `"2w"` or
    `"10d"`."""
    test: Length | None = None
    """The length of a test window, written as `train` is."""
    warmup: NonNegativeInt | None = None
    """The sessions that pass before any is scored. The default is what the slowest indicator needs."""
    first_test: date | None = None
    """The date on which fold 0 starts testing. It keeps the folds in place wherever the data starts."""
    purge: NonNegativeInt | None = None
    """The sessions dropped from the end of training, or under `cpcv` from both sides of each test. The default
    is 0, or a model's horizon."""
    exclude: tuple[tuple[date, date], ...] | None = None
    """Periods that no rolling or anchored fold trains on, each as its first and last date:
    `[[2020-02-20, 2020-04-30]]`. The account still trades through them."""
    holdout_from: date | None = None
    """Bars from this date on are hidden until `wfo holdout` takes its one look at them."""
    reason: str | None = None
    """Why you chose this scheme. The ledger and the report show it."""

    events: Location | None = None
    """For the `events` scheme, a file with the columns `date` and, optionally, `symbol`."""
    groups: Any = None
    """The number of groups of dates under `cpcv` (10 by default), or of instruments under `instrument_kfold` (5
    by default, and at most 100). The latter also takes the groups themselves, as in `{ metals = ["GC", "SI"],
    grains = ["C", "W"] }`."""
    test_groups: PositiveInt | None = None
    """Under `cpcv`, the groups that each split tests. The default is 2, and 1 gives purged k-fold."""
    embargo: NonNegativeInt | None = None
    """Further sessions dropped before the purge, for signals that outlast a label. The default is 0. Under
    `cpcv` they follow each test instead, and by default their number is measured."""
    stratify: Literal["none", "sectors", "correlation"] | None = None
    """Under `instrument_kfold`, spread each sector, or each cluster of correlated instruments, evenly over the
    groups."""
    sectors: dict[str, tuple[str, ...]] | None = None
    """The sectors to spread over the groups, as in `{ metals = ["GC", "SI"] }`. Every symbol needs one."""
    scale: Any = None
    """Under `instrument_kfold`, what multiplies the held-out group's size: `"count"` (the default),
    `"volatility"` or a number."""
    walk_forward: Literal["rolling", "anchored"] | None = None
    """Under `instrument_kfold`, repeat the choice in each period, so that tests come after their training."""

    @field_validator("exclude", mode="before")
    @classmethod
    def _pairs(cls, periods: Any) -> Any:
        """One period may be written without the outer brackets."""
        is_list = isinstance(periods, list | tuple)
        if is_list and len(periods) == 2 and all(isinstance(day, date | str) for day in periods):
            return [periods]
        if periods is None or (
            is_list and all(isinstance(one, list | tuple) and len(one) == 2 for one in periods)
        ):
            return periods
        raise ValueError("give each period's first and last date, as in [[2020-02-20, 2020-04-30]]")

    @field_validator("exclude")
    @classmethod
    def _in_order(cls, periods: tuple[tuple[date, date], ...] | None) -> tuple[tuple[date, date], ...] | None:
        for first, last in periods or ():
            if first > last:
                raise ValueError(f"a period from {first} to {last} ends before it starts. Swap the dates")
        return tuple(sorted(set(periods or ()))) or None

    @field_validator("groups")
    @classmethod
    def _count_or_members(cls, groups: Any) -> int | dict[str, tuple[str, ...]] | None:
        """Groups of instruments may be listed, with names or without."""
        if isinstance(groups, list | tuple):
            groups = {str(number): symbols for number, symbols in enumerate(groups)}
        if isinstance(groups, dict) and len(groups) >= 2:
            if all(
                isinstance(own, list | tuple) and own and all(type(s) is str for s in own)
                for own in groups.values()
            ):
                return {name: tuple(sorted(symbols)) for name, symbols in groups.items()}
        elif groups is None or (str(groups).removesuffix(".0").isdecimal() and int(groups) >= 2):
            return groups and int(groups)
        raise ValueError(
            'give a number from 2 up, or two or more groups, as in { metals = ["GC", "SI"], grains = ["C"] }'
        )

    @field_validator("scale")
    @classmethod
    def _factor_or_rule(cls, scale: Any) -> Any:
        if scale in (None, "count", "volatility"):
            return scale
        if type(scale) in (int, float) and 0 < scale < math.inf:
            return float(scale)
        raise ValueError('give "count", "volatility" or a factor above 0')

    @model_validator(mode="after")
    def _fit_the_scheme(self) -> Self:
        own = SCHEMES[self.scheme].settings + (_OF_A_WALK if self.walk else ())
        for name, value in self:
            if value is not None and name not in own + _OF_EVERY_SCHEME and (name, value) != ("purge", 0):
                crossing = self.takes("walk_forward") and name in _OF_A_WALK
                owner = next(scheme for scheme in SCHEMES if name in SCHEMES[scheme].settings)
                remedy = 'add walk_forward = "rolling"' if crossing else f'use scheme = "{owner}"'
                raise ValueError(
                    f'{name} is no setting of scheme = "{self.scheme}", which takes {", ".join(own)}. '
                    f"Remove it, or {remedy}"
                )
        if self.takes("events"):
            self._check_events()
        if self.takes("test_groups"):
            self._check_splits()
        self._check_strata()
        return self

    def takes(self, setting: str) -> bool:
        return setting in SCHEMES[self.scheme].settings

    def _check_events(self) -> None:
        if not self.events:
            raise ValueError('events is missing. Name a file of dates, as in events = "earnings.csv"')
        if not isinstance(self.train, int):
            raise ValueError("train must be the number of sessions to train on after each event, such as 10")

    def _check_splits(self) -> None:
        groups, tested = self.group_count, self.tested_count
        if tested >= groups:
            raise ValueError(f"test_groups = {tested} leaves none of {groups} groups to train on. Lower it")
        if groups > MAX_SPLITS or math.comb(groups, tested) > MAX_SPLITS:
            raise ValueError(
                f"testing {tested} of {groups} groups makes over {MAX_SPLITS:,} splits. Use fewer"
            )

    def _check_strata(self) -> None:
        if self.named_groups and not self.takes("stratify"):
            raise ValueError(f'groups is a number under scheme = "{self.scheme}", which cuts the dates')
        if self.named_groups and self.strata != "none":
            raise ValueError(
                "groups lists the instruments of each, so there is nothing to stratify. Keep one"
            )
        if self.sectors is not None and self.strata != "sectors":
            raise ValueError(f'sectors is no setting of stratify = "{self.stratify}". Keep one')
        if self.strata == "sectors" and not self.sectors:
            raise ValueError('sectors is missing. List them, as in sectors = { metals = ["GC", "SI"] }')

    @property
    def walk(self) -> str | None:
        """Rolling or anchored, if the scheme has such folds."""
        return self.walk_forward or SCHEMES[self.scheme].walk

    @property
    def group_count(self) -> int:
        return len(self.named_groups) or self.groups or SCHEMES[self.scheme].groups

    @property
    def named_groups(self) -> dict[str, tuple[str, ...]]:
        return self.groups if isinstance(self.groups, dict) else {}

    @property
    def tested_count(self) -> int:
        return self.test_groups or min(2, self.group_count - 1)

    @property
    def strata(self) -> str:
        return self.stratify or ("none" if self.sectors is None else "sectors")

    @property
    def scaling(self) -> str | float:
        return self.scale or "count"
