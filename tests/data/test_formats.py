"""However bars are saved, they read as the same bars."""

import bz2
import gzip
import io
import lzma
import zipfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from tests.data.files import BAR, assert_holds, daily, market
from wfo_dist.data.dated import read_dates

DAILY = daily()
CLEAN = DAILY.to_csv()
HEADER, ROWS = CLEAN.split("\n", 1)
INTRADAY = market(pd.bdate_range("2021-01-11", periods=4), 9.5, 6.5)[0].tz_localize(None)


def spelt(form, separator=","):
    return DAILY.map(form).to_csv(sep=separator)


def dated(values, frame=DAILY):
    return frame.set_axis(pd.Index(values, name="date")).to_csv()


def zipped(**members):
    out = io.BytesIO()
    with zipfile.ZipFile(out, "w") as archive:
        for name, text in members.items():
            archive.writestr(f"{name}.csv", text)
    return out.getvalue()


def saved(write):
    out = io.BytesIO()
    write(out)
    return out.getvalue()


SECONDS = DAILY.index.as_unit("s").astype("int64")
SAME = {
    **{f"separator {sep!r}": DAILY.to_csv(sep=sep) for sep in ";\t| "},
    **{name: CLEAN.replace("date", "date ©").encode(name) for name in ("utf-8-sig", "utf-16", "cp1252")},
    **{f"line end {end!r}": CLEAN.replace("\n", end) for end in ("\r\n", "\r", "\n\n", "\r\r\n")},
    **{
        form: DAILY.to_csv(date_format=form)
        for form in (
            "%d/%m/%Y",
            "%m/%d/%y",
            "%d.%m.%y",
            "%Y%m%d",
            "%y%m%d",
            "%b %d, %Y",
            "%d-%b-%y",
            "%y/%m/%d",
        )
    },
    **{f"epoch times {10**power}": dated(SECONDS * 10**power) for power in (0, 3, 6, 9)},
    "epoch that changes unit": dated(SECONDS * np.where(np.arange(60) < 30, 10**3, 10**6)),
    "serial dates": dated(SECONDS // 86400 + 25569),
    "weekday names": DAILY.to_csv(date_format="%A, %B %d, %Y"),
    "midnight in Tokyo": DAILY.tz_localize("Asia/Tokyo").to_csv(),
    "aligned": DAILY.reset_index().to_string(index=False) + "\n",
    "no last line end": CLEAN.rstrip(),
    "upper case": CLEAN.upper(),
    "German": "Datum;Eröffnung;Hoch;Tief;Schluss;Volumen\n" + ROWS.replace(",", ";").replace(".", ","),
    "Chinese": "日期,开盘,最高,最低,收盘,成交量\n" + ROWS,
    "letters": "t,o,h,l,c,v\n" + ROWS,
    "numbered": "date,1. open,2. high,3. low,4. close,5. volume\n" + ROWS,
    "prefixed": "Index,X.Open,X.High,X.Low,X.Close,X.Volume\n" + ROWS,
    "decimal comma": DAILY.to_csv(sep=";", decimal=","),
    "quoted decimal comma": DAILY.to_csv(decimal=","),
    "dollars": spelt("${:,.2f}".format),
    "euros": spelt(lambda x: f"{x:,.2f}\xa0€".translate(str.maketrans(",.", ".,")), ";"),
    "francs": spelt(lambda x: f"CHF {x:,.2f}".replace(",", "'")),
    "thousands of shares": DAILY.assign(
        volume=[f"{v // 1000}.{v % 1000:03}K" for v in DAILY.volume]
    ).to_csv(),
    "quotes after spaces": DAILY.to_csv(quoting=1).replace(",", ", "),
    "titles": "Prices, daily\nExported,2024-05-06\nFrom,2021-01-04,,,,\n\n" + CLEAN,
    "footer": CLEAN + "\nTotal,,,,1234.5,99\nSource: the exchange\n",
    "header again": CLEAN + CLEAN,
    "three header rows": "Price,Open,High,Low,Close,Volume\nTicker" + ",7203" * 5 + "\nDate,,,,,\n" + ROWS,
    "no header": ROWS,
    "no header, after a byte-order mark": ROWS.encode("utf-8-sig"),
    "a title but no header": "sep=,\n" + ROWS,
    "no name for the dates": CLEAN.removeprefix("date,"),
    "row numbers": DAILY.reset_index().to_csv(),
    "row numbers without a name": DAILY.reset_index().to_csv().removeprefix(","),
    "an unnamed last field": HEADER + "\n" + ROWS.replace("\n", ",7\n"),
    "a header that ends in a comma": HEADER + ",\n" + ROWS,
    "newest first": DAILY[::-1].to_csv(),
    "shuffled and repeated": pd.concat([DAILY, DAILY[:9]]).sample(frac=1, random_state=0).to_csv(),
    "null rows": HEADER + "\n2021-01-09" + ",null" * 5 + "\n,,,,,\n" + ROWS,
    "gzip": gzip.compress(CLEAN.encode()),
    "bzip2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
    "zstd": pa.compress(CLEAN.encode(), "zstd", asbytes=True),
    "zip": zipped(anything=CLEAN),
    "parquet": DAILY.rename_axis(None).to_parquet(),
    "parquet of text": DAILY.reset_index().astype(str).to_parquet(),
    "parquet in New York": DAILY.tz_localize("America/New_York").to_parquet(),
    "feather": saved(DAILY.reset_index().to_feather),
    "xlsx": saved(DAILY.to_excel),
}


@pytest.mark.parametrize("how", SAME)
def test_daily_bars(desk, how):
    instrument = desk.read(SAME[how])
    assert instrument.symbol == "X"
    assert list(instrument.columns) == BAR
    assert_holds(instrument, DAILY)
    np.testing.assert_array_equal(instrument.session, DAILY.index.to_numpy("M8[D]"))


@pytest.mark.parametrize(
    "form",
    [
        "%Y-%m-%dT%H:%M:%SZ",
        "%Y-%m-%d %H:%M:%S.000000000-0500",
        "%Y%m%d %H%M%S",
        "%Y%m%d%H%M",
        "%Y%m%d%H%M%S",
        "%m/%d/%Y %I:%M %p",
        "%d.%m.%Y %H:%M:%S.000 GMT+0100",
        "%Y.%m.%d,%H:%M",
        "%Y%m%d,%H%M",
        "%Y%m%d,%H%M%S",
        "%m/%d/%Y,%I:%M:%S %p",
    ],
)
def test_times_of_day_in_one_column_or_two(desk, form):
    text = dated(INTRADAY.index.strftime(form), INTRADAY).replace('"', "")
    assert_holds(desk.read(text.replace("date", "date,time") if "," in form else text), INTRADAY)


SYMBOLS = ["NA", "NAN", "BRK.B", "^GSPC", "BTC/USDT", "0700", "../../x", "null", "1E5"]
FRAMES = {symbol: daily(seed=seed) for seed, symbol in enumerate(SYMBOLS)}
LONG = pd.concat(FRAMES, names=["ticker"]).reset_index().sort_values("date")
SIDE_BY_SIDE = pd.concat(FRAMES, axis=1)


@pytest.mark.parametrize(
    "content",
    [
        LONG.to_csv(index=False),
        LONG.astype({"ticker": "category"}).to_parquet(),
        SIDE_BY_SIDE.to_csv(),
        SIDE_BY_SIDE.swaplevel(axis=1).sort_index(axis=1).to_csv(),
        SIDE_BY_SIDE.to_parquet(),
        SIDE_BY_SIDE.xs("close", axis=1, level=1).to_csv(),
    ],
    ids=["long", "long parquet", "by ticker", "by price", "two-level parquet", "closes"],
)
def test_symbols_survive_as_written(desk, content):
    desk.write("all.csv", content)
    entries = desk.dataset().entries
    assert list(entries) == sorted(SYMBOLS)
    for symbol, entry in entries.items():
        assert_holds(entry.load(desk.store), FRAMES[symbol], entry.columns)
    assert not any(symbol in key for key in desk.store.list() for symbol in SYMBOLS if symbol != "0700")


def test_symbols_that_are_all_digits_keep_their_zeros(desk):
    desk.write("all.csv", pd.concat({"0700": DAILY, "0005": DAILY}, names=["code"]))
    assert list(desk.dataset().entries) == ["0005", "0700"]


def test_tickers_that_are_also_names_of_columns(desk):
    closes = pd.DataFrame(
        {name: daily(seed=seed).close for seed, name in enumerate(["HD", "LOW", "C", "T", "V"])}
    )
    desk.write("all.csv", closes)
    assert list(desk.dataset().entries) == sorted(closes)


def test_a_wide_table_whose_symbols_start_one_by_one(desk):
    closes = pd.DataFrame({f"60{n:04}": daily(seed=n).close[n:] for n in range(9)}).rename_axis(None)
    desk.write("all.csv", "2024-05-06\n" + closes.to_csv())
    assert {s: entry.bars for s, entry in desk.dataset().entries.items()} == closes.count().to_dict()


@pytest.mark.parametrize(
    "frames",
    [FRAMES, LONG, LONG.set_index(["date", "ticker"]), pd.concat(FRAMES), SIDE_BY_SIDE],
    ids=["dict", "long", "indexed", "unnamed level", "side by side"],
)
def test_frames(desk, frames):
    entries = desk.dataset(frames).entries
    assert list(entries) == sorted(SYMBOLS)
    assert_holds(entries["NA"].load(desk.store), FRAMES["NA"])


def test_a_frame_keeps_its_other_numbers_and_loses_its_text(desk):
    instrument = desk.load(DAILY.assign(Mentions=np.arange(60), up=DAILY.close > DAILY.open, note="x")[:50])
    assert list(instrument.columns) == [*BAR, "Mentions", "up"]
    np.testing.assert_array_equal(instrument.columns["up"], (DAILY.close > DAILY.open)[:50])


def test_stems_lose_only_their_formats(desk):
    desk.write("BRK.B.csv.gz", gzip.compress(CLEAN.encode()))
    desk.write("more.zip", zipped(A=CLEAN, B=CLEAN))
    for ignored in ("README.txt", "notes.md", ".hidden.csv", "out/oos.csv"):
        desk.write(ignored, "no bars")
    assert list(desk.dataset().entries) == ["A", "B", "BRK.B"]
    assert list(desk.dataset(path=f"{desk.folder}/B*").entries) == ["BRK.B"]


@pytest.mark.parametrize("by", [["ticker"], ["month"], ["ticker", "month"]])
def test_partitioned_parquet(desk, by):
    LONG.assign(month=LONG.date.dt.month).to_parquet(desk.folder, partition_cols=by, index=False)
    entries = desk.dataset().entries
    assert list(entries) == sorted(SYMBOLS)
    assert_holds(entries["BTC/USDT"].load(desk.store), FRAMES["BTC/USDT"])


def test_a_sheet_for_each_symbol(desk):
    with pd.ExcelWriter(desk.folder / "book.xlsx") as book:
        pd.DataFrame({"Notes": ["Downloaded in 2024"]}).to_excel(book, sheet_name="About")
        for symbol in ("NA", "0700"):
            FRAMES[symbol].to_excel(book, sheet_name=symbol, startrow=2, startcol=1)
    entries = desk.dataset().entries
    assert list(entries) == ["0700", "NA"]
    assert_holds(entries["NA"].load(desk.store), FRAMES["NA"])


@pytest.mark.parametrize("written", [' "AAPL"', "Roë Düsä-Daçfîsô", "Нери", "赶夺"])
def test_a_symbol_in_quotes_or_in_another_script(desk, written):
    instrument = desk.read(DAILY.assign(symbol="?").to_csv().replace("?", written))
    assert instrument.symbol == written.strip(' "')


@pytest.mark.parametrize(
    "form", ["%d %b %Y", "%b %d, %Y", '"%Y-%m-%d"', "%Y-%m-%d,", "%Y%m%d", "%Y-%m-%d 16:00"]
)
def test_a_list_of_dates(desk, form):
    path = desk.write("events.csv", "\n".join(["date", *DAILY.index.strftime(form), ""]))
    np.testing.assert_array_equal(read_dates(path)[None], DAILY.index.to_numpy("M8[D]"))


def test_a_close_after_a_space_is_no_time_of_day(desk):
    closes = (DAILY[["close"]] / 100).round(2)
    assert_holds(desk.read(closes.to_csv(sep=" ", float_format="%.2f")), closes, ["close"])


def test_volume_is_in_units_wherever_the_value_traded_stands(desk):
    frame = DAILY.drop(columns="volume").assign(**{"Volume USDT": 1e9, "Volume BTC": DAILY.volume})
    assert_holds(desk.read(frame), DAILY)
