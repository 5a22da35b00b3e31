"""Lengths of windows: a number of sessions, or a stretch of the calendar."""

import re
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from pydantic import PlainValidator

_MONTHS_AND_DAYS = {"y": (12, 0), "m": (1, 0), "w": (0, 7), "d": (0, 1)}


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
        first, following = ((month + self.months + step).astype("M8[D]") for step in (0, 1))
        return min(first + (day - month.astype("M8[D]")), following - 1) + self.days


def _length(value: Any) -> int | str:
    text = str(value).strip().lower().replace(" ", "")
    if not (match := re.fullmatch(r"0*([1-9]\d{0,5})([ymwd]?)", text)):
        raise ValueError('give a number of sessions from 1 up, or a length such as "3y", "6m", "2w" or "10d"')
    return match[1] + match[2] if match[2] else int(match[1])


Length = Annotated[int | str, PlainValidator(_length)]


def measure(length: int | str) -> int | Period:
    return length if isinstance(length, int) else Period.parse(length)
