"""The series behind a study's rates and spreads: that they exist, cover its bars, and are in a likely unit."""

from collections.abc import Sequence

import numpy as np

from wfo_dist.arrays import Days, Floats
from wfo_dist.data.bars import PAID, SymbolBars
from wfo_dist.data.clocks import DAY
from wfo_dist.data.dataset import InstrumentEntry
from wfo_dist.data.instrument import Instrument
from wfo_dist.errors import DataError, StudyError, suggestion
from wfo_dist.simulation.costs import (
    amounts,
    bridged,
    column_named,
    half_spreads,
    paid_by_bar,
    quoted_spreads,
)
from wfo_dist.store import Store
from wfo_dist.study.costs import FUNDING, QUOTES, RELATIVE_UNITS, Amount, CashRate, Funding
from wfo_dist.study.execution import ExecutionSettings
from wfo_dist.study.study import Study

_LONGEST_GAP = 5  # Sessions without a value. A bank holiday or a publication lag is shorter.
# Beyond these shares of the price, a typical value is in another unit than the study says.
_WIDEST_SPREAD, _MOST_A_YEAR, _MOST_IF_A_FRACTION = 0.1, 20, 1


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


def check_costs(study: Study, store: Store, entries: Sequence[InstrumentEntry]) -> None:
    """Only instruments with a spread or funding are loaded."""
    for entry in entries:
        every_terms = [study.execution.for_symbol(symbol) for symbol in entry.legs or (entry.symbol,)]
        for terms in every_terms:
            _check_price_level(study, entry, terms)
        if any(getattr(terms, name) for terms in every_terms for name in ("spread", *FUNDING)):
            whole = entry.load(store)
            for bars, terms in zip(whole.legs or (whole,), every_terms, strict=True):
                for name in ("spread", *FUNDING):
                    if isinstance(given := getattr(terms, name), Amount):
                        _check_amount(study, bars, terms, name, given)
                _check_spread(bars, terms)
                _check_funding(bars, terms)


def _check_price_level(study: Study, entry: InstrumentEntry, terms: ExecutionSettings) -> None:
    """Adjusting by differences keeps moves in points, and by ratios moves in percent."""
    is_relative = study.data.adjustment != "difference" and entry.lowest_price > 0
    is_rescaled = is_relative and (study.data.adjustment == "ratio" or entry.rescaled)
    for name in ("maker_bps", "spread", *FUNDING):
        given = getattr(terms, name)
        in_points = isinstance(given, Amount) and given.unit not in RELATIVE_UNITS
        if given and not (is_relative or in_points):
            remedy = "Remove it" if name == "maker_bps" else 'Give it with unit = "price" or "ticks"'
            raise StudyError(
                f"The prices of {entry.symbol} reach zero or were adjusted by differences, so {name}, as a share of "
                f"the price, means nothing. {remedy}."
            )
        if in_points and is_rescaled:
            raise StudyError(
                f"The prices of {entry.symbol} are adjusted by ratios, so a point is not one that was traded, and "
                f'{name} would charge the wrong amount. Give it with unit = "bp".'
            )


def _check_amount(study: Study, bars: Instrument, terms: ExecutionSettings, name: str, given: Amount) -> None:
    if given.unit == "ticks" and not terms.tick:
        raise StudyError(
            f"execution.{name} is in ticks, and needs a `tick` for {bars.symbol}. Give its size."
        )
    if (series := given.series) is None:
        return
    if not column_named(series, bars.columns):
        raise StudyError(
            f"execution.{name} names {series!r}, which is neither a column of {bars.symbol} nor under [data.series]. "
            f"{suggestion(series, [column for column in bars.columns if not column.endswith(PAID)])}"
        )
    are_payments = series in study.data.series and study.data.series[series].payments
    if isinstance(given, Funding) and are_payments and given.per:
        raise StudyError(
            f"Each row of series.{series} is one payment, so remove `per` from execution.{name}."
        )
    if isinstance(given, Funding) and not (are_payments or given.per):
        raise StudyError(
            f'execution.{name} must say what time {series!r} pays for: per = "year" or "day". If each row is one '
            f"payment, as with 8-hourly funding, set payments = true under [data.series.{series}] instead."
        )
    _refuse_gaps(amounts(bars, given), bars.session, f"{series!r} of {bars.symbol}", f"execution.{name}")


def _check_spread(bars: Instrument, terms: ExecutionSettings) -> None:
    if terms.spread == QUOTES:
        if np.isnan(quoted_spreads(bars, "close")).all():
            raise StudyError(
                f'execution.spread = "quotes" needs bids and higher asks, in columns such as BidClose and AskClose, '
                f"and {bars.symbol} has none. Give its spread under [execution.instruments.{bars.symbol}]."
            )
        for role in ("close", "open"):
            _refuse_gaps(
                quoted_spreads(bars, role),
                bars.session,
                f"The bid or ask of {bars.symbol}",
                "execution.spread",
            )
    elif isinstance(terms.spread, Amount) and bars.columns["close"].min() > 0:
        typical = 2 * np.median(half_spreads([bars], [terms])[-1, 0] / bars.columns["close"])
        if typical > _WIDEST_SPREAD:
            raise StudyError(
                f'With unit = "{terms.spread.unit}", the spread of {bars.symbol} is typically {typical:.0%} of its '
                'price. Check the unit: for points or pips, write unit = "ticks" and give execution.tick.'
            )


def _check_funding(bars: Instrument, terms: ExecutionSettings) -> None:
    closes, years = bars.columns["close"], (int(np.ptp(bars.session.view(np.int64))) + 1) / 365
    if closes.min() <= 0:
        return
    year, yearly = len(np.unique(bars.session)) / years, {}
    for name in FUNDING:
        given = getattr(terms, name)
        yearly[name] = np.sum(paid_by_bar(bars, given, terms, year) / closes) / years
        most = (
            _MOST_IF_A_FRACTION if isinstance(given, Funding) and given.unit == "fraction" else _MOST_A_YEAR
        )
        # A young contract's funding can really be that high for some weeks.
        if abs(yearly[name]) > most * (3 if years < 1 else 1):
            raise StudyError(
                f"execution.{name} comes to {yearly[name]:.0%} a year for {bars.symbol}. Check its `unit` and `per`. "
                'If it really is so high, give it with unit = "percent".'
            )
    if (
        (both := yearly["funding_long"] + yearly["funding_short"]) < -1e-9
        and terms.funding_long
        and terms.funding_short
    ):
        raise StudyError(
            f"With execution.funding_long and funding_short, holding both sides of {bars.symbol} would earn "
            f"{-both:.2%} a year. Each is what that side pays, so a broker's negative swap is a positive number here."
        )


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
