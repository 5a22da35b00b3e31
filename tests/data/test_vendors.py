"""Vendors' habits that would give plausible but wrong bars if they were taken at face value."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from tests.data.files import BAR, assert_holds, daily
from wfo_dist.errors import DataError

DAILY = daily()
QUOTED = np.where(np.arange(60) % 9 == 4, -1, 1)


@pytest.mark.parametrize(
    ("names", "encoding"),
    [
        ("Date;Ouverture;Haut;Bas;Clôture;Volume;Clôture ajustée", "cp1252"),
        ("Date;Ouverture;Haut;Bas;Clôture;Volume;Clôture ajustée", "utf-8"),
        ("Fecha;Apertura;Máx.;Mín.;Cierre*;Volumen;Cierre ajus.**", "cp1252"),
        ("日付;始値;高値;安値;終値;出来高;調整後終値", "cp932"),
        ("日付;始値;高値;安値;終値;出来高;調整後終値", "utf-8-sig"),
        ("Date;Open;High;Low;Close;Volume;Adj. Closing Price", "utf-16"),
    ],
)
def test_an_adjusted_close_is_known_by_its_parts(desk, names, encoding):
    raw = (DAILY * [2, 2, 2, 2, 1]).assign(adjusted=DAILY.close)
    assert_holds(desk.read(f"{names}\n{raw.to_csv(sep=';', header=False)}".encode(encoding)), DAILY)


def test_crsp_marks_quotes_with_a_minus_and_splits_with_a_divisor(desk):
    divisor = np.where(np.arange(60) < 30, 2, 1)
    crsp = DAILY.mul(divisor, axis=0).set_axis(["OPENPRC", "ASKHI", "BIDLO", "PRC", "VOL"], axis=1)
    crsp = crsp.assign(PRC=crsp.PRC * QUOTED, BIDLO=crsp.BIDLO * QUOTED, CFACPR=divisor, PERMNO=10001)
    instrument = desk.read(crsp.to_csv(date_format="%Y%m%d"))
    assert instrument.symbol == "10001"
    assert_holds(instrument, DAILY, BAR[:4])


def test_signs_that_are_marks_are_refused_under_another_name(desk):
    with pytest.raises(DataError, match="on 2021-01-08, so the minus looks like a mark"):
        desk.read((DAILY.close * QUOTED).to_csv())


def test_tables_side_by_side_must_agree_on_their_dates(desk):
    def pasted(other):
        tables = [DAILY.close.rename("A").reset_index(), other.close.rename("B").reset_index()]
        desk.write("both.csv", pd.concat(tables, axis=1).to_csv(index=False))
        return desk.dataset().entries

    assert list(pasted(daily(seed=1))) == ["A", "B"]
    with pytest.raises(DataError, match="line 2: the row has two dates"):
        pasted(daily(start="2021-01-06"))


def test_an_unnamed_average_price_is_no_volume(desk):
    average = np.where(np.arange(60) % 2, DAILY.high, DAILY.low)
    with pytest.raises(DataError, match="after the close is no volume"):
        desk.read(DAILY.assign(volume=average, traded=DAILY.volume).to_csv(header=False))


def test_a_change_is_not_an_instrument(desk):
    with pytest.raises(DataError, match="is a close"):
        desk.read(pd.DataFrame({"NAV": DAILY.close, "Change": DAILY.close - DAILY.open}).to_csv())


@pytest.mark.parametrize("ticker", ["ORA", "SYM", "PRC", "LOW", "OPEN"])
def test_a_ticker_in_a_wide_table_is_not_a_role(desk, ticker):
    desk.write("all.csv", pd.DataFrame({"AAPL": DAILY.close, ticker: daily(seed=1).close}))
    assert list(desk.dataset().entries) == ["AAPL", ticker]


@pytest.mark.parametrize("form", ["%Y-%m", "%b %Y", "%Y%m", None])
def test_a_month_is_dated_by_its_last_day(desk, form):
    months = daily(400).resample("ME").last()
    instrument = desk.read(months.to_csv(date_format=form)) if form else desk.load(months.to_period("M"))
    assert_holds(instrument, months)


@pytest.mark.parametrize("symbol", ["Vaë Fâmä", "腑伶钉仓", "a ✅"])
def test_valid_utf8_is_never_taken_for_another_encoding(desk, symbol):
    assert desk.read(DAILY[:3].assign(symbol=symbol).to_csv()).symbol == symbol


def test_a_series_with_a_cell_that_is_no_number_is_refused(desk, tmp_path):
    (tmp_path / "trend.csv").write_text("date,trend\n2021-01-04,55\n2021-01-11,<1\n2021-01-18,40\n")
    with pytest.raises(DataError, match="line 3: '<1' in trend is no number"):
        desk.read(DAILY, series={"trend": {"path": str(tmp_path / "trend.csv"), "lag": "1w"}})


def test_periods_in_parquet_are_dates(desk):
    assert_holds(desk.read(DAILY.to_period("D").to_parquet()), DAILY)


def test_periods_in_parquet_are_dates_even_before_pandas_is_imported(desk, tmp_path):
    path, out = desk.write("X.parquet", DAILY.to_period("D").to_parquet()), tmp_path / "read.parquet"
    command = [sys.executable, "-c", "from wfo_dist.cli import app; app()", "data", path, "--out", out]
    subprocess.run([*command, "--store", tmp_path / "own"], check=True, capture_output=True)
    assert list(pd.read_parquet(out).time) == list(DAILY.index)
