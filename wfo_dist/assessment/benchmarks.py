"""The benchmarks and factors that a study names, on the dates that they share with it."""

from typing import NamedTuple

import numpy as np

from wfo_dist.arrays import Days, Floats
from wfo_dist.data.clocks import DAY
from wfo_dist.data.series import read_series
from wfo_dist.data.sources import find_sources
from wfo_dist.errors import DataError, some
from wfo_dist.job import Job
from wfo_dist.study.data import SeriesSettings
from wfo_dist.study.evidence import BenchmarkSettings

_COVERED = 0.9  # Of the tested sessions. Published factors come a month or two late.


class Benchmarks(NamedTuple):
    """`levels[benchmark, date]` on the sessions `dates`. The returns of `funded` ones include interest."""

    names: list[str]
    dates: Days
    levels: Floats
    funded: Floats

    def beside(self, sessions: Days, returns: Floats, rate: float | Floats) -> tuple[Floats, Floats]:
        """A study's excess returns and the benchmarks', from each of their dates within its sessions to the next."""
        within = (sessions[0] <= self.dates) & (self.dates <= sessions[-1])
        rows, levels = sessions.searchsorted(self.dates[within], "right") - 1, self.levels[:, within]
        rates = np.broadcast_to(rate, len(sessions))  # Summed from the first, a constant adds no rounding.
        interest = np.diff(rows) * rates[0] + np.diff(np.cumsum(rates - rates[0])[rows])
        own = np.expm1(np.diff(np.cumsum(np.log1p(returns))[rows]))
        return own - interest, levels[:, 1:] / levels[:, :-1] - 1 - np.outer(self.funded, interest)


def load_benchmarks(job: Job, held_back: Days | None = None) -> Benchmarks | None:
    """They must cover the out-of-sample sessions, and any that are `held_back` by themselves too."""
    if not (named := job.study.evidence.benchmarks):
        return None
    calendar, levels, is_fresh = job.calendar, [], np.ones(len(job.calendar), bool)
    for name, settings in named.items():
        days, values = _read(name, settings, job.study.data.timezone)
        _check_coverage(name, days, calendar[job.splitter.first_test :])
        if held_back is not None:
            _check_coverage(name, days, held_back)
        known = days.searchsorted(calendar, "right")
        is_fresh &= np.diff(known, prepend=0) > 0
        levels.append(values[known - 1])
    if not is_fresh[job.splitter.first_test :].any():
        raise DataError("evidence.benchmarks have no date in common. Give them all at the same frequency.")
    funded = np.array([settings.values == "prices" for settings in named.values()], float)
    return Benchmarks(list(named), calendar[is_fresh], np.array(levels)[:, is_fresh], funded)


def _check_coverage(name: str, days: Days, tested: Days) -> None:
    if np.mean((days[0] <= tested) & (tested <= days[-1])) < _COVERED:
        raise DataError(
            f"evidence.benchmarks.{name} runs from {days[0]} to {days[-1]}, and the study is tested from "
            f"{tested[0]} to {tested[-1]}. Give a file that covers at least {_COVERED:.0%} of those sessions, "
            "or an earlier data.end."
        )


def _read(name: str, settings: BenchmarkSettings, zone: str | None) -> tuple[Days, Floats]:
    """The last day of each row's period, and the level then."""
    place = f"evidence.benchmarks.{name}"
    as_series = SeriesSettings(**settings.model_dump(exclude={"values"}), lag="0d", hold="1d")
    try:
        found = read_series(name, as_series, find_sources(settings.path), zone)
    except DataError as error:
        raise DataError(str(error).replace(f"series.{name}", place).replace(" beside its lag", "")) from None
    if (series := found.get(name) or (next(iter(found.values())) if len(found) == 1 else None)) is None:
        raise DataError(f"{settings.path} has {some(list(map(str, found)))}. Name {place} after one of them.")
    days, values = ((series.wall + np.maximum(series.spans - 1, 0)) // DAY).view("M8[D]"), series.values
    if len(days) > 1 and np.median(np.diff(days).astype(int)) > 3:  # A week or a month may end on a weekend.
        days = np.busday_offset(days, 0, "backward")
    if settings.values == "prices":
        if values.min() <= 0:
            raise DataError(
                f'{place} has {values.min():g}, which is no price. If these are returns, set values = "returns", '
                'or "percent" if 1 means 1%.'
            )
        return days, values
    returns = values / (100 if settings.values == "percent" else 1)
    if returns.min() <= -1 or np.median(np.abs(returns)) > 0.15:
        raise DataError(
            f'{place} runs from {values.min():g} to {values.max():g}, too far for values = "{settings.values}". '
            'Set "percent" if 1 means 1%, or "prices", and remove any placeholder for a missing value.'
        )
    return days, np.cumprod(1 + returns, dtype=np.float64)
