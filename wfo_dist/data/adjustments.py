"""Raw prices to prices that continue across splits and dividends.

Each split or dividend scales the bars from its own date on, so a new one changes no earlier bar.
"""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from wfo_dist.arrays import Bools, Floats, Ints
from wfo_dist.data.action_columns import DIVIDEND, FACTOR, SPLIT, is_event, kind_of
from wfo_dist.data.adjustment_checks import (
    FILE_NUMBER,
    ROUNDING,
    OvernightMoves,
    check_ex_dates,
    check_listed,
    check_one_base,
    check_rolls,
    inside_a_bar,
    opens_before_a_split,
    step_ratios,
)
from wfo_dist.data.bars import Events, SymbolBars, per_bar
from wfo_dist.data.clocks import DAY
from wfo_dist.data.reading.layout import BAR_ROLES
from wfo_dist.data.reading.names import PRICES, plain, role_of
from wfo_dist.data.reading.rows import Rows
from wfo_dist.data.suspects import date_text
from wfo_dist.errors import DataError
from wfo_dist.study.data import DataSettings

TRADED_CLOSE = "traded_close"
_PLAIN_BAR = {*PRICES, "volume"}
_YFINANCE = {"dividends", "stocksplits"}
_RESCALED = 1.9  # A factor that only splits, or decades of dividends, bring about.
_SAY_WHICH = 'Under [data], say what the prices are: prices = "raw", "split_adjusted" or "adjusted" (for dividends too)'


class Actions(NamedTuple):
    """One symbol's splits and dividends, by the first date on which prices reflect them."""

    days: Ints
    splits: Floats  # New shares for each old one; 1 for none.
    dividends: Floats  # For each new share.


def numbered(parts: Sequence[Rows]) -> Sequence[Rows]:
    """Several files that bring their own adjustment, each with a column that lets `adjusted` see where they meet."""
    if len(parts) == 1:
        return parts
    return [
        replace(part, columns=part.columns | {FILE_NUMBER: np.full(len(part.wall), float(number))})
        if "close" in part.columns and any(n == "adj_close" or kind_of(n) is FACTOR for n in part.columns)
        else part
        for number, part in enumerate(parts)
    ]


def adjusted(
    bars: SymbolBars, settings: DataSettings, actions: Actions | None, real: Collection[int], where: str
) -> tuple[SymbolBars, list[Events]]:
    """By the file's adjusted close, else the study's `actions`, else the file's own factors, splits and dividends."""
    raw = bars.columns
    if raw.keys() <= _PLAIN_BAR and not (actions or settings.corporate_actions):
        return bars, []
    columns = {
        name: values for name, values in raw.items() if not (name.startswith("adj_") and name in BAR_ROLES)
    }
    # A factor that counts back from the last bar would tell a strategy of splits to come.
    columns = {name: values for name, values in columns.items() if kind_of(name) is not FACTOR}
    columns.pop(FILE_NUMBER, None)
    with np.errstate(all="ignore"):
        check_rolls(bars, where)
        nights = OvernightMoves(bars, settings, real)
        if "adj_close" in raw:
            if actions:
                raise DataError(
                    f"{where} has an adjusted close, so corporate_actions would count twice. Remove its rows "
                    'there, or choose the raw prices with columns = { close = "Close" }.'
                )
            close, shares = raw["adj_close"], None
            factor = np.divide(close, raw["close"], out=np.ones(len(close)), where=raw["close"] != 0)
            check_one_base(nights, factor[bars.starts], where)
            if (paid := _dividends_left_out(nights, factor[bars.starts], settings, where)) is not None:
                paid = per_bar(np.cumprod(paid), bars.ends)
                close, factor, columns[TRADED_CLOSE] = close * paid, factor * paid, raw["close"]
            if "adj_volume" in raw:
                columns["volume"] = raw["adj_volume"]
        elif steps := _steps(nights, settings, actions, where):
            factor, shares = (per_bar(np.cumprod(step), bars.ends) for step in steps)
            close, columns[TRADED_CLOSE] = raw["close"] * factor, raw["close"]
        else:
            return replace(bars, columns=columns), []
        early = opens_before_a_split(bars, factor)
        for name in PRICES:
            if name in columns:  # Rounding must not leave a high just under the close that it equalled.
                columns[name] = np.where(raw[name] == raw["close"], close, raw[name] * factor)
                if name != "close":  # Which side of the split a high or a low lay on is not known.
                    columns[name][early] = raw[name][early] * factor[early - 1] if name == "open" else np.nan
        if shares is not None and "volume" in columns:
            columns["volume"] = raw["volume"] / shares
    fill_open = bars.fill_open
    if "open" in columns:
        waits = np.isnan(fill_open)
        fill_open = np.where(waits, np.nan, columns["open"]) if waits.any() else columns["open"]
    reported = {"rescaled": (factor > _RESCALED) | (factor < 1 / _RESCALED)}
    if TRADED_CLOSE in columns:
        reported["adjusted"] = factor != 1
    firsts = {kind: int(rows.argmax()) for kind, rows in reported.items() if rows.any()}
    events = [Events.one(bars.session[row], kind, float(factor[row])) for kind, row in firsts.items()]
    return replace(bars, columns=columns, fill_open=fill_open), events


def _steps(
    nights: OvernightMoves, settings: DataSettings, actions: Actions | None, where: str
) -> tuple[Floats, Floats] | None:
    """By session, the change in the prices' scale and in the number of shares. None if nothing adjusts these bars."""
    bars = nights.bars
    names = {plain(name) for name in bars.columns if name not in BAR_ROLES}
    if settings.prices == "adjusted" or not (names or settings.corporate_actions):
        return None
    # A user who names a close that needs no naming has chosen that price as it stands.
    uses_columns = settings.prices or not role_of(settings.columns.get("close", ""))[0]
    factors, splits, dividends = (
        _column(bars, kind) if uses_columns else None for kind in (FACTOR, SPLIT, DIVIDEND)
    )
    if actions and (listed := _from_actions(nights, actions, settings, where)):
        return _with_columns(nights, *listed, (factors, splits, dividends), where, names >= _YFINANCE)
    if factors:
        step = _from_factors(nights, *factors, settings, where)
        check_one_base(nights, step.cumprod(), where)
        paid = _dividends_left_out(nights, step.cumprod(), settings, where)
        shares = np.where(np.abs(np.log(step)) > np.log(1.15), step, 1.0)  # Smaller steps are dividends.
        return step if paid is None else step * paid, shares
    if splits or dividends:
        if steps := _from_columns(nights, splits, dividends, settings, where, names >= _YFINANCE):
            return steps
    elif uses_columns and (factors := _column(bars, re.compile("factor"))) and (factors[1] > 0).all():
        step = step_ratios(factors[1])
        if np.mean(step != 1) < 0.1 and nights.shown(step):
            raise DataError(
                f"{where}: the prices jump where the column {factors[0]!r} does. If it adjusts them, call it "
                'adj_factor. If not, set prices = "adjusted" under [data].'
            )
    return (np.ones(len(bars.sessions)),) * 2 if settings.corporate_actions else None


def _column(bars: SymbolBars, pattern: re.Pattern[str]) -> tuple[str, Floats] | None:
    """The name of the first filled column that matches, and its value for each session."""
    for name, values in bars.columns.items():
        if name not in BAR_ROLES and pattern.fullmatch(plain(name)) and not np.isnan(values).all():
            most = np.fmax.reduceat(values, bars.starts)
            if bars.intraday:  # A ratio may be on one bar of the session, with 1 on the others.
                most = np.where(
                    most == 1, np.fmin.reduceat(np.where(values > 0, values, 1), bars.starts), most
                )
            return name, most
    return None


def _dividends(column: tuple[str, Floats] | None, days: Ints) -> Floats:
    """A value that is held from one session to the next is a yearly rate, not a payment."""
    dividends = np.zeros(len(days))
    monthly = len(days) > 1 and days[1] - days[0] >= 28  # Then every bar may have the same payment.
    if column and (monthly or not _is_held(column[1] > 0, column[1])):
        dividends[1:] = np.where(column[1] > 0, column[1], 0.0)[1:]
    return dividends


def _dividends_left_out(
    nights: OvernightMoves, factor: Floats, settings: DataSettings, where: str
) -> Floats | None:
    """The steps for a column of dividends that the vendor's own factor ignores, as CRSP's does."""
    if settings.prices == "adjusted" or not (column := _column(nights.bars, DIVIDEND)):
        return None
    dividends = _dividends(column, nights.days)
    moved = np.abs(step_ratios(factor) - 1) > 1e-12
    as_by_one = moved & (np.abs(np.log(step_ratios(factor))) < 0.15)
    if (
        nights.bars.size > DAY
    ):  # One on a row of its own has been carried past a bar that is dated by its start.
        as_by_one[1:] |= as_by_one[:-1].copy()
    # A factor that has once moved with a dividend includes them, even where its rounding hides one.
    dividends[np.logical_or.accumulate(as_by_one & (dividends > 0))] = 0
    return (
        _with_dividends(nights, np.ones(len(factor)), np.where(moved, 0.0, dividends), where)
        if dividends.any()
        else None
    )


def _from_actions(
    nights: OvernightMoves, actions: Actions, settings: DataSettings, where: str
) -> tuple[Floats, Floats] | None:
    """Each session's split and dividend. None if these sessions have none."""
    splits, dividends = np.ones(len(nights.days)), np.zeros(len(nights.days))
    applied = (actions.dividends > 0) | (settings.prices != "split_adjusted")
    check_ex_dates(nights, actions.days[applied], where)
    rows = np.searchsorted(nights.days, actions.days)
    for row, split, dividend in zip(rows.tolist(), actions.splits, actions.dividends, strict=True):
        if 0 < row < len(splits):
            if settings.prices != "split_adjusted":
                splits[row] *= split
                dividends[row] /= split
            dividends[row] += dividend
    for row in np.flatnonzero(splits != 1).tolist() if settings.prices is None else ():
        if nights.shows_split(row, splits[row]) is False:
            raise DataError(
                f"{where}: corporate_actions gives {splits[row]:g} new shares for each old one on "
                f"{date_text(nights.days[row])}, but the price moves by a factor of {np.exp(-nights.falls[row]):.3g} "
                f"that night. Check the ratio, and that the date is the first at the new price. {_SAY_WHICH}."
            )
    return (splits, dividends) if dividends.any() or (splits != 1).any() else None


def _with_columns(
    nights: OvernightMoves,
    splits: Floats,
    dividends: Floats,
    columns: tuple[tuple[str, Floats] | None, ...],
    where: str,
    from_yfinance: bool,
) -> tuple[Floats, Floats] | None:
    """The steps for these splits and dividends. If they lack one kind, the bars' own column gives it."""
    factor_column, split_column, dividend_column = columns
    settings, paid = nights.settings, _dividends(dividend_column, nights.days) > 0
    if split_column and settings.prices != "split_adjusted":
        if (splits != 1).any():
            check_listed(nights, split_column[0], _new_ratios(*split_column), splits != 1, where)
        elif steps := _from_columns(nights, split_column, None, settings, where, from_yfinance):
            splits = steps[1]
    if dividend_column and dividends.any():
        check_listed(nights, dividend_column[0], paid, dividends > 0, where)
    if factor_column and settings.prices != "split_adjusted":
        known = (splits != 1) | (dividends > 0) | paid
        check_listed(nights, factor_column[0], _new_ratios(*factor_column), known, where)
    if paid.any() and not dividends.any():
        return _from_columns(nights, ("split", splits), dividend_column, settings, where, from_yfinance)
    is_raw = any(nights.shows_split(row, splits[row]) for row in np.flatnonzero(splits != 1).tolist())
    if from_yfinance and paid.any() and not (settings.prices or is_raw):
        raise DataError(
            f"{where} has yfinance's columns, so its prices may include the dividends, and corporate_actions "
            'would count twice. Remove its rows there, or set prices = "split_adjusted" if they do not.'
        )
    return _with_dividends(nights, splits, dividends, where), splits


def _new_ratios(name: str, values: Floats) -> Bools:
    """Where a column of splits or factors has an event, whether it is a running product or not."""
    return is_event(name, values) & (np.abs(np.log(step_ratios(values))) > ROUNDING)


def _from_columns(
    nights: OvernightMoves,
    split_column: tuple[str, Floats] | None,
    dividend_column: tuple[str, Floats] | None,
    settings: DataSettings,
    where: str,
    from_yfinance: bool,
) -> tuple[Floats, Floats] | None:
    """Vendors put these beside raw and adjusted prices alike, so the prices must show which they are."""
    splits, dividends = np.ones(len(nights.days)), _dividends(dividend_column, nights.days)
    if split_column and settings.prices != "split_adjusted":
        given = np.where(split_column[1] > 0, split_column[1], 1.0)
        if _is_held(given != 1, given):  # A running product, not each day's ratio.
            splits = _from_factors(nights, split_column[0], given, settings, where)
        else:
            splits[1:] = given[1:]
    seen = set()
    for row in np.flatnonzero(splits != 1).tolist():
        if nights.shows_split(row, 1 / splits[row]):  # Some vendors give the price's ratio, not the shares'.
            splits[row] = 1 / splits[row]
        seen.add(nights.shows_split(row, splits[row]))
    if settings.prices is None:
        if seen >= {True, False}:
            raise DataError(
                f"{where}: the prices jump at some of its splits and not at others. Download it again."
            )
        if False in seen or (from_yfinance and True not in seen):
            splits[:] = 1
        dividend_steps = _with_dividends(nights, splits, dividends, where) / splits
        paid = None
        if dividends.any():
            paid = 1 if True in seen else nights.shown(np.where(splits == 1, dividend_steps, 1.0))
        # yfinance's prices include dividends unless they come with an adjusted close.
        if dividends.any() and (paid == 1 if from_yfinance else paid is None):
            raise DataError(
                f"{where} has a column of dividends, which its prices may or may not include. {_SAY_WHICH}."
            )
        if paid != 1:
            dividends[:] = 0
        if not seen & {True, False} and (splits != 1).any() and paid != 1:
            raise DataError(
                f"{where} has a column of splits, which its prices may or may not include. {_SAY_WHICH}."
            )
        if from_yfinance and True not in seen:
            return None
    if nights.bars.size > DAY and "open" in nights.bars.columns and dividends.any():
        raise inside_a_bar(nights.days[dividends.nonzero()[0][0]], where)
    return _with_dividends(nights, splits, dividends, where), splits


def _is_held(present: Bools, values: Floats) -> bool:
    """Whether values stay from one session to the next, where an event's would stand alone."""
    return bool((present[2:] & (values[2:] == values[1:-1]) & (values[2:] == values[:-2])).any())


def _with_dividends(nights: OvernightMoves, splits: Floats, dividends: Floats, where: str) -> Floats:
    """A dividend buys more shares at the last close less the dividend, as in vendors' adjusted closes."""
    before = nights.last_closes(splits) if dividends.any() else nights.before
    share = np.where(dividends != 0, dividends * splits / before, 0.0)
    for row in np.flatnonzero((share >= 1) | (share < 0))[:1]:
        raise DataError(
            f"{where}: the dividend of {dividends[row]:g} on {date_text(nights.days[row])} is no less than the "
            f"price, {before[row]:g}. Give dividends in the units of the prices."
        )
    return splits / (1 - share)


def _from_factors(
    nights: OvernightMoves, name: str, values: Floats, settings: DataSettings, where: str
) -> Floats:
    """Vendors give a running factor to multiply by, or to divide by, or each event's own on its day alone."""
    known = values > 0
    if 2 * np.count_nonzero(known) < len(known):
        raise DataError(f"{where}: most rows have no {name}. Fill the column, or remove it.")
    values = values[np.maximum.accumulate(np.where(known, np.arange(len(known)), known.argmax()))]
    moved = values != 1
    alone = moved.any() and not (moved[1:] & moved[:-1]).any()
    steps = np.append(1.0, values[1:]) if alone else step_ratios(values)
    if settings.prices == "split_adjusted":
        raise DataError(
            f'{where}: {name} adjusts raw prices, but prices = "split_adjusted". Remove one of them.'
        )
    shown = nights.shown(steps)
    if shown == 0 and settings.prices is None:
        raise DataError(
            f"{where}: {name} changes where the prices do not, so they may include it. {_SAY_WHICH}."
        )
    # Steps too small to show are dividends, which always add to the return.
    steps = steps if (shown or np.log(steps).sum()) >= 0 else 1 / steps
    for row in (
        np.flatnonzero(np.abs(np.log(steps)) > np.log(1.4)).tolist() if settings.prices is None else ()
    ):
        if not nights.shows_split(row, steps[row]):
            raise DataError(
                f"{where}: {name} changes by a factor of {steps[row]:.3g} on {date_text(nights.days[row])}, and the "
                f"price does not. Correct it. {_SAY_WHICH}."
            )
    return steps
