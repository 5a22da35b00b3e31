"""The series behind a study's rates and spreads: that they exist, cover its bars, and are in a likely unit."""

import numpy as np

from wfo_dist.arrays import Days, Floats
from wfo_dist.data.bars import SymbolBars
from wfo_dist.data.clocks import DAY
from wfo_dist.errors import DataError, StudyError, suggestion
from wfo_dist.simulation.costs import bridged
from wfo_dist.study.costs import RELATIVE_UNITS, CashRate
from wfo_dist.study.study import Study

_LONGEST_GAP = 5  # Sessions without a value. A bank holiday or a publication lag is shorter.


def yearly_rates(study: Study, calendar: Days) -> Floats:
    """The risk-free rate of each session, and of the coming one."""
    given, data = study.execution.risk_free, study.data
    if not isinstance(given, CashRate):
        return np.full(len(calendar) + 1, given)
    from wfo_dist.data.series import read_series
    from wfo_dist.data.sources import find_sources

    if (name := given.series) not in data.series:
        raise StudyError(
            f"execution.risk_free names the series {name!r}. Add [data.series.{name}] with its path and lag. "
            f"{suggestion(name, data.series) if data.series else ''}".strip()
        )
    found = read_series(name, data.series[name], find_sources(data.series[name].path), data.timezone)
    if list(found) != [None]:
        raise DataError(
            f"series.{name} has rows by symbol, and the account has one risk_free. Keep one rate."
        )
    days = calendar.view(np.int64)
    sessions = SymbolBars(days * DAY, None, days, np.arange(1, len(days) + 1), {}, np.empty(0), DAY)
    rates = found[None].known_at(sessions)[0] / RELATIVE_UNITS[given.unit]
    _refuse_gaps(rates, calendar, f"series.{name}", "execution.risk_free")
    rates = bridged(rates)
    if (largest := np.abs(rates).max()) >= 1:
        raise DataError(
            f'With unit = "{given.unit}", series.{name} makes execution.risk_free {largest:.0%} a year on '
            f'{calendar[np.abs(rates).argmax()]}. If the file writes 5.25% as 5.25, set unit = "percent".'
        )
    return np.append(rates, rates[-1])


def _refuse_gaps(values: Floats, sessions: Days, what: str, setting: str) -> None:
    """`values` and `sessions` are by bar."""
    days, numbers = np.unique(sessions, return_inverse=True)
    known = np.concatenate(([-1], np.unique(numbers[~np.isnan(values)]), [len(days)]))
    if len(known) == 2:
        raise DataError(f"{what} has no value from {days[0]} to {days[-1]}, and {setting} needs one.")
    for gap in np.flatnonzero(np.diff(known) > _LONGEST_GAP + 1)[:1]:
        first, last = known[gap] + 1, known[gap + 1] - 1
        remedy = (
            f"Give it earlier rows, or set data.start = {days[last + 1]}"
            if first == 0
            else "Give it those rows, or end the study before them with data.end"
        )
        raise DataError(
            f"{what} has no value from {days[first]} to {days[last]}, and {setting} needs one. {remedy}."
        )
