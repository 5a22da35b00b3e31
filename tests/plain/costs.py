"""Rates, spreads and funding, read straight from the study and its files."""

import csv
from datetime import date, timedelta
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
