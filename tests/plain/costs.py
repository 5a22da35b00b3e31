"""Rates, spreads and funding, read straight from the study and its files."""

import csv
import math
from datetime import date, timedelta
from itertools import pairwise
from pathlib import Path

SHARES = {"fraction": 1, "percent": 0.01, "bp": 0.0001}


def rows_of(study, name):
    return list(csv.reader(Path(study["data"]["series"][name]["path"]).read_text().splitlines()))[1:]


def with_dated_rates(study, calendar):
    """The study, with a series for `risk_free` replaced by each session's yearly rate."""
    given = study["execution"].get("risk_free")
    if not isinstance(given, dict):
        return study
    lag = timedelta(int(study["data"]["series"][given["series"]]["lag"].removesuffix("d")))
    rows = [
        (date.fromisoformat(day) + lag, float(rate)) for day, rate in rows_of(study, given["series"]) if rate
    ]
    rates = [[rate for known, rate in rows if known <= day][-1] * SHARES[given["unit"]] for day in calendar]
    return study | {"execution": study["execution"] | {"risk_free": rates}}


def yearly_rate(execution, session):
    rate = execution.get("risk_free", 0)
    return rate[session] if isinstance(rate, list) else rate


def for_a_unit(given, amount, price, terms):
    if given["unit"] in SHARES:
        return amount * SHARES[given["unit"]] * price
    return amount * terms["tick"] if given["unit"] == "ticks" else amount


def half_spread(terms, row, price):
    """For a fill at this price in the bar `row`, which is a dict of its columns."""
    if not (given := terms.get("spread")) or not row:
        return 0.0
    opened = row.get("open", math.nan)
    halves = {}
    for role, at in (("Open", row["close"] if math.isnan(opened) else opened), ("Close", row["close"])):
        if given == "quotes":
            bid, ask = row[f"Bid{role}"], row[f"Ask{role}"]
            halves[role] = (ask - bid) / (ask + bid) * at
        else:
            halves[role] = for_a_unit(given, given.get("value") or row[given["series"]], at, terms) / 2
    if (price == opened) == (price == row["close"]):
        return max(halves.values())
    return halves["Open" if price == opened else "Close"]


def commission(terms, units, price, is_maker):
    rate = terms.get("maker_bps", terms["cost_bps"]) if is_maker else terms["cost_bps"]
    fee = abs(units) * (
        rate / 10_000 * abs(price) + terms.get("cost_per_unit", 0) / terms.get("multiplier", 1)
    )
    if units and terms.get("min_commission"):
        return max(fee, terms["min_commission"] / terms["capital"])
    return fee


def funding(terms, units, row, ends_session, per_year):
    """What a position pays at the close of the bar `row`, of a frame `with_gaps`.

    A test puts each bar's sum of payments in the column "paid".
    """
    total = 0.0
    for name, sides in (("funding_rate", (1, -1)), ("funding_long", (1, 0)), ("funding_short", (0, 1))):
        if not (given := terms.get(name)):
            continue
        if not isinstance(given, dict):
            given = {"value": given, "unit": "fraction", "per": "year"}
        amount = given.get("value") or row[given["series"] if "per" in given else "paid"]
        times = {
            "year": ends_session / per_year,
            "day": ends_session * row["days"],
            "8h": row["eighths"],
            None: 1,
        }
        paid = for_a_unit(given, amount, row["close"], terms) * times[given.get("per")]
        total += abs(units) * paid * sides[int(units < 0)]
    return total


def with_gaps(frame):
    """With the `days` since the session before, and the `eighths`: the 8-hour marks since the bar before ended."""
    days, times = sorted(set(frame.index.date)), list(frame.index)
    since = {day: (day - before).days for before, day in pairwise([days[0] - timedelta(1), *days])}
    length = min([timedelta(1), *(time - before for before, time in pairwise(times))])
    last_moments = [time + length - timedelta(microseconds=1) for time in times]
    marks = [time.toordinal() * 3 + time.hour // 8 for time in last_moments]
    eighths = [mark - before for before, mark in pairwise([marks[0], *marks])]
    return frame.assign(days=[since[time.date()] for time in times], eighths=eighths)
