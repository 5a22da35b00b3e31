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
from wfo_dist.data.bad_prices import standing_closes
from wfo_dist.data.bars import ROLL_GAP, Events, SymbolBars, per_bar
from wfo_dist.data.clocks import DAY
from wfo_dist.data.dating import opens_period
from wfo_dist.data.reading.layout import BAR_ROLES
from wfo_dist.data.reading.names import PRICES, plain, role_of
from wfo_dist.data.reading.rows import Rows
from wfo_dist.data.suspects import date_text
from wfo_dist.errors import DataError
from wfo_dist.study.data import DataSettings

TRADED_CLOSE = "traded_close"
_FILE = "\0file"  # No file's own column has this name.
_PLAIN_BAR = {*PRICES, "volume"}
_YFINANCE = {"dividends", "stocksplits"}
_RESCALED = 1.9  # A factor that only splits, or decades of dividends, bring about.
_SAY_WHICH = 'Under [data], say what the prices are: prices = "raw", "split_adjusted" or "adjusted" (for dividends too)'
_ROUNDING = 5e-4  # A smaller change of a factor may be only that.
_SMALLEST_SHOWN = np.log(1.2)  # An ordinary night could hide a smaller split.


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
        replace(part, columns=part.columns | {_FILE: np.full(len(part.wall), float(number))})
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
    columns.pop(_FILE, None)
    with np.errstate(all="ignore"):
        _check_rolls(bars, where)
        nights = _OvernightMoves(bars, settings, real)
        if "adj_close" in raw:
            if actions:
                raise DataError(
                    f"{where} has an adjusted close, so corporate_actions would count twice. Remove its rows "
                    'there, or choose the raw prices with columns = { close = "Close" }.'
                )
            close, shares = raw["adj_close"], None
            factor = np.divide(close, raw["close"], out=np.ones(len(close)), where=raw["close"] != 0)
            _check_one_base(nights, factor[bars.starts], where)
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
        _check_opens(bars, factor, where)
        for name in PRICES:
            if name in columns:  # Rounding must not leave a high just under the close that it equalled.
                columns[name] = np.where(raw[name] == raw["close"], close, raw[name] * factor)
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


class _OvernightMoves:
    """What the prices did between each session and the one before, to tell whether an adjustment shows in them."""

    def __init__(self, bars: SymbolBars, settings: DataSettings, real: Collection[int]) -> None:
        self.bars, self.settings, self.real = bars, settings, real
        close, opens = bars.columns["close"], bars.fill_open[bars.starts]
        self.days = bars.sessions
        self.before = np.append(np.nan, close[bars.ends[:-1] - 1])
        # A weekly bar's split may come after its open.
        first = (
            close[bars.starts] if bars.size > DAY else np.where(np.isnan(opens), close[bars.starts], opens)
        )
        self.falls = np.nan_to_num(np.log(self.before / first), posinf=0, neginf=0)

    def last_closes(self, splits: Floats) -> Floats:
        """The close before each session, passing over those that the study drops as bad."""
        if self.settings.bad_prices != "drop":
            return self.before
        # A bad close just before a split is seen to come back only once the split is taken out.
        shares = per_bar(np.cumprod(splits), self.bars.ends)
        bars = replace(self.bars, columns={"close": self.bars.columns["close"] * shares})
        close, lasts = standing_closes(bars, self.settings, self.real), bars.ends[:-1] - 1
        return np.where(
            np.append(False, (close != bars.columns["close"])[lasts]),
            np.append(np.nan, (close / shares)[lasts]),
            self.before,
        )

    def shown(self, steps: Floats) -> int | None:
        """1 if prices fell by these factors, -1 if they rose by them, 0 if neither. None if noise could hide it."""
        logs = np.log(steps)
        if not (rows := np.flatnonzero(logs)).size:
            return None
        # Only the nights up to the last step count, so that later bars cannot change the answer.
        quiet = np.abs(self.falls[1 : rows[-1]][logs[1 : rows[-1]] == 0])
        noise = max(1.5 * float(np.median(quiet)), 0.002) if len(quiet) >= 10 else 0.02
        size = float(np.sum(logs[rows] ** 2))
        if size < (8 * noise) ** 2:
            return None
        return int(np.clip(np.round(np.sum(logs[rows] * self.falls[rows]) / size), -1, 1))

    def shows_split(self, row: int, ratio: float) -> bool | None:
        """None for a stock dividend of a few percent, which an ordinary night could hide."""
        if abs(np.log(ratio)) < _SMALLEST_SHOWN:
            return None
        return bool(self.falls[row] / np.log(ratio) > 0.5)


def _steps(
    nights: _OvernightMoves, settings: DataSettings, actions: Actions | None, where: str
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
        _check_one_base(nights, step.cumprod(), where)
        paid = _dividends_left_out(nights, step.cumprod(), settings, where)
        shares = np.where(np.abs(np.log(step)) > np.log(1.15), step, 1.0)  # Smaller steps are dividends.
        return step if paid is None else step * paid, shares
    if splits or dividends:
        if steps := _from_columns(nights, splits, dividends, settings, where, names >= _YFINANCE):
            return steps
    elif uses_columns and (factors := _column(bars, re.compile("factor"))) and (factors[1] > 0).all():
        step = _changes(factors[1])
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
    nights: _OvernightMoves, factor: Floats, settings: DataSettings, where: str
) -> Floats | None:
    """The steps for a column of dividends that the vendor's own factor ignores, as CRSP's does."""
    if settings.prices == "adjusted" or not (column := _column(nights.bars, DIVIDEND)):
        return None
    dividends = _dividends(column, nights.days)
    moved = np.abs(_changes(factor) - 1) > 1e-12
    # A factor that has once moved with a dividend includes them, even where its rounding hides one.
    dividends[
        np.logical_or.accumulate(moved & (dividends > 0) & (np.abs(np.log(_changes(factor))) < 0.15))
    ] = 0
    return (
        _with_dividends(nights, np.ones(len(factor)), np.where(moved, 0.0, dividends), where)
        if dividends.any()
        else None
    )


def _from_actions(
    nights: _OvernightMoves, actions: Actions, settings: DataSettings, where: str
) -> tuple[Floats, Floats] | None:
    """Each session's split and dividend. None if these sessions have none."""
    splits, dividends = np.ones(len(nights.days)), np.zeros(len(nights.days))
    applied = (actions.dividends > 0) | (settings.prices != "split_adjusted")
    _check_ex_dates(nights.bars, actions.days[applied], where)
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
    nights: _OvernightMoves,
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
            _check_listed(nights, split_column[0], _new_ratios(*split_column), splits != 1, where)
        elif steps := _from_columns(nights, split_column, None, settings, where, from_yfinance):
            splits = steps[1]
    if dividend_column and dividends.any():
        _check_listed(nights, dividend_column[0], paid, dividends > 0, where)
    if factor_column and settings.prices != "split_adjusted":
        known = (splits != 1) | (dividends > 0) | paid
        _check_listed(nights, factor_column[0], _new_ratios(*factor_column), known, where)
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
    return is_event(name, values) & (np.abs(np.log(_changes(values))) > _ROUNDING)


def _check_listed(nights: _OvernightMoves, name: str, own: Bools, listed: Bools, where: str) -> None:
    """Two vendors may date one event differently, so their lists can be counted but not merged."""
    if np.count_nonzero(own) > np.count_nonzero(listed):
        raise DataError(
            f"{where}: its column {name!r} has an event on {date_text(nights.days[(own & ~listed).argmax()])} "
            "that corporate_actions lacks. List them all there, or remove the column or the symbol's rows."
        )


def _from_columns(
    nights: _OvernightMoves,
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
        raise _inside_a_bar(nights.days[dividends.nonzero()[0][0]], where)
    return _with_dividends(nights, splits, dividends, where), splits


def _is_held(present: Bools, values: Floats) -> bool:
    """Whether values stay from one session to the next, where an event's would stand alone."""
    return bool((present[2:] & (values[2:] == values[1:-1]) & (values[2:] == values[:-2])).any())


def _with_dividends(nights: _OvernightMoves, splits: Floats, dividends: Floats, where: str) -> Floats:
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
    nights: _OvernightMoves, name: str, values: Floats, settings: DataSettings, where: str
) -> Floats:
    """Vendors give a running factor to multiply by, or to divide by, or each event's own on its day alone."""
    known = values > 0
    if 2 * np.count_nonzero(known) < len(known):
        raise DataError(f"{where}: most rows have no {name}. Fill the column, or remove it.")
    values = values[np.maximum.accumulate(np.where(known, np.arange(len(known)), known.argmax()))]
    moved = values != 1
    alone = moved.any() and not (moved[1:] & moved[:-1]).any()
    steps = np.append(1.0, values[1:]) if alone else _changes(values)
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


def _changes(values: Floats) -> Floats:
    return np.append(1.0, values[1:] / values[:-1])


def _check_one_base(nights: _OvernightMoves, factor: Floats, where: str) -> None:
    """Each download is adjusted back from its own last day, so the factor leaps where two of them meet.

    That is between files, or after the factor has climbed to one. An ex-date there cannot be told from the leap.
    """
    bars = nights.bars
    meet = np.zeros(len(factor), bool)
    if "adj_close" in bars.columns:
        meet[1:] = (factor[:-1] == 1) & (factor[1:] < 1) & np.logical_or.accumulate(factor[:-1] < 1)
    if _FILE in bars.columns:
        meet[1:] |= np.diff(bars.columns[_FILE][bars.starts]) != 0
    if not meet.any() or nights.settings.adjustment or ROLL_GAP in bars.columns:
        return
    steps = np.log(_changes(factor))
    for row in np.flatnonzero(meet & (np.abs(steps) > _ROUNDING)).tolist():
        near = slice(max(row - 5, 0), row + 6)
        # Rounded prices and bad ones move the factor too.
        noise = np.abs(np.delete(steps[near], row - near.start)).max()
        for name in bars.columns.keys() & {"close", "adj_close"} if "adj_close" in bars.columns else ():
            prices = np.unique(bars.columns[name][bars.starts[near]])
            noise = max(noise, np.diff(prices).min(initial=prices[-1]) / prices[0])
        if not abs(steps[row]) > 2 * noise:
            continue
        if steps[row] < 0:  # Only a reverse split lowers it.
            is_event_there = nights.shows_split(row, np.exp(steps[row]))
        else:
            is_event_there = nights.shown(np.exp(steps * (np.arange(len(steps)) == row))) != 0
        if not is_event_there:
            raise DataError(
                f"{where}: its adjustment leaps by {np.expm1(steps[row]):+.2%} on {date_text(nights.days[row])} "
                "and the prices do not, as where separate downloads meet. Download the whole history at once, or "
                'use raw prices with columns = { close = "Close" } and corporate_actions.'
            )


def _check_ex_dates(bars: SymbolBars, ex_dates: Ints, where: str) -> None:
    """A week or a month takes an event only before its first day, or by its close if its date is that close's."""
    if bars.size <= DAY:
        return
    days = bars.sessions
    ex_dates = ex_dates[ex_dates > days[0]]
    rows = days.searchsorted(ex_dates)
    if opens_period(days[:12], bars.size).mean() > 0.5:
        begins = np.append(days, days[-1] + bars.size // DAY)[rows]
        inside = np.busday_count(ex_dates.astype("M8[D]"), begins.astype("M8[D]")) > 0
    else:
        inside = np.busday_count((days[rows - 1] + 1).astype("M8[D]"), ex_dates.astype("M8[D]")) > 0
        inside &= (rows < len(days)) & any(name in bars.columns for name in PRICES[:3])
    if inside.any():
        raise _inside_a_bar(ex_dates[inside][0], where)


def _check_opens(bars: SymbolBars, factor: Floats, where: str) -> None:
    """A week's or a month's factor is that of its close, and would multiply an open from before a split."""
    if bars.size > DAY and "open" in bars.columns:
        steps = np.log(factor[1:] / factor[:-1])
        falls = np.log(bars.columns["close"][:-1] / bars.columns["open"][1:])
        for row in np.flatnonzero((np.abs(steps) >= _SMALLEST_SHOWN) & (falls / steps < 0.5))[:1]:
            raise _inside_a_bar(bars.session[row + 1], where)


def _inside_a_bar(day: int, where: str) -> DataError:
    return DataError(
        f"{where}: the split or dividend of {date_text(day)} falls inside a weekly or monthly bar, whose prices "
        'may be from before it or after. Use daily bars with resample = "1w" or "1mo", or only the closes, each '
        "dated by the day on which it traded."
    )


def _check_rolls(bars: SymbolBars, where: str) -> None:
    """Taking a roll's gap out of prices that lack it, or with the wrong sign, would book it as profit or loss."""
    if ROLL_GAP not in bars.columns or not len(rows := np.flatnonzero(bars.columns[ROLL_GAP][1:]) + 1):
        return
    gaps, moves = bars.columns[ROLL_GAP][rows], np.diff(bars.columns["close"])
    size = np.sum(gaps**2)
    share = np.sum(gaps * moves[rows - 1]) / size
    # The standard error of that share, from the moves on the days before the rolls and on the rolls themselves.
    noise = np.maximum(np.abs(moves[rows - 1] - share * gaps), np.abs(moves[np.maximum(rows - 2, 0)]))
    if len(rows) >= 4 and share < 0.25 and 1 - share > 6 * np.sqrt(np.sum((gaps * noise) ** 2)) / size:
        problem = (
            "have the opposite sign to the prices' jumps. Give the new contract's price less the old one's"
            if share < -0.5
            else "do not show in its prices, which look back-adjusted already. Set roll_column = false"
        )
        raise DataError(f"{where}: the gaps in roll_column {problem}.")
