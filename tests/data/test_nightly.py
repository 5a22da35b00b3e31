"""Reading again costs only what changed, and gives what an empty store would."""

import pickle
import shutil
import subprocess
import sys
from datetime import date

import numpy as np
import pandas as pd
import pytest

from tests.data.files import Desk, assert_holds, assert_same, daily, market
from wfo_dist.data import appending, ingest
from wfo_dist.data.dataset import BarsLost
from wfo_dist.store import Store
from wfo_dist.store.locations import write_files


@pytest.fixture
def parsed(monkeypatch):
    """The names of the files that have been parsed whole."""
    names, tables_in = [], ingest.tables_in

    def counting(data, source, *rest):
        names.append(source.rpartition("/")[2])
        return tables_in(data, source, *rest)

    monkeypatch.setattr(ingest, "tables_in", counting)
    return names


def size(store):
    return sum(entry.size for entry in store.entries())


def assert_as_if_cold(desk, tmp_path, **settings):
    shutil.rmtree(tmp_path / "cold", ignore_errors=True)
    cold = Desk(tmp_path / "cold")
    ours, theirs = desk.dataset(**settings), cold.dataset(path=str(desk.folder), **settings)
    assert (list(ours.entries), ours.suspects, ours.notes) == (
        list(theirs.entries),
        theirs.suspects,
        theirs.notes,
    )
    assert ours.bad_prices == theirs.bad_prices
    for one, other in zip(ours.entries.values(), theirs.entries.values(), strict=True):
        assert_same(one.load(desk.store), other.load(cold.store))
        assert (one.fingerprint(), one.lowest_price) == (other.fingerprint(), other.lowest_price)


def test_only_changed_files_are_parsed(desk, parsed, tmp_path):
    for seed, symbol in enumerate("ABC"):
        desk.write(f"{symbol}.csv", daily(300, seed))
    desk.dataset()
    desk.write("A.csv", daily(300, 0))
    desk.write("B.csv", daily(300, 7))
    (desk.folder / "C.csv").unlink()
    assert list(desk.dataset().entries) == ["A", "B"]
    desk.dataset(end=date(2021, 6, 1), symbols=["B"])
    desk.dataset(path=str(shutil.copytree(desk.folder, tmp_path / "copy")))
    assert sorted(parsed) == ["A.csv", "B.csv", "B.csv", "C.csv"]
    assert_as_if_cold(desk, tmp_path)


def test_an_added_row_is_read_alone_and_writes_no_chunk(desk, parsed):
    frame = daily(301)
    desk.write("A.csv", frame[:300])
    before, chunks = desk.dataset().entries["A"], desk.store.list("cache/bars")
    desk.write("A.csv", frame)
    after = desk.dataset().entries["A"]
    assert (parsed, desk.store.list("cache/bars")) == (["A.csv"], chunks)
    assert after.fingerprint(before.sessions[-1]) == before.fingerprint() != after.fingerprint()
    sent = pickle.loads(pickle.dumps(after))
    assert_holds(sent.load(desk.store), frame)
    assert sent.with_hashes(desk.store).record.hashes.tolist() == after.record.hashes.tolist()


def test_rows_added_to_many_files_each_reach_their_own(desk, parsed, tmp_path, monkeypatch):
    monkeypatch.setattr(appending, "_PARSED_TOGETHER", 3)
    for rows in (300, 301):
        for seed in range(7):
            form = "%m/%d/%Y" if seed == 1 else None
            desk.write(f"S{seed}.csv", daily(301, seed)[:rows].to_csv(date_format=form))
        desk.dataset()
    assert len(parsed) == 7
    assert_as_if_cold(desk, tmp_path)


def test_every_night_of_an_eventful_history_equals_a_cold_read(desk, tmp_path, parsed):
    frame = daily(420)
    frame.iloc[290:340, 0] = frame.close.shift()[290:340]
    frame.iloc[350:, :4] /= 4
    frame.iloc[360:367, :4] = frame.iloc[360, :4]
    frame.iloc[375, 0], frame.iloc[380, 3], frame.iloc[385, 3], frame.iloc[395, 2] = 0, np.nan, 0, 1e4
    frame.iloc[410:, :4] -= 500
    nights = range(280, 420, 2)
    for count in nights:
        desk.write("A.csv", frame[: count + 1].to_csv(date_format="%m/%d/%Y"))
        desk.write("B.csv", frame.assign(adj_close=frame.close / 2, symbol="B")[:count])
        assert_as_if_cold(desk, tmp_path)
    assert parsed.count("A.csv") < len(nights) + 27  # Each cold read parses it, as do nights after a leap.


@pytest.mark.parametrize("late", ["2021-01-09,1,2,1,1,5\n", "2022-02-19,1,2,1,1,5\n"])
def test_a_row_added_out_of_order(desk, tmp_path, late):
    desk.read(daily(300))
    assert len(desk.read(daily(300).to_csv() + late)) == 301
    assert_as_if_cold(desk, tmp_path)


@pytest.mark.parametrize("kind", ["newest first", "sliding", "intraday", "long"])
def test_nights_do_not_grow_the_store_by_a_copy(desk, tmp_path, kind):
    frame = daily(3000)
    minutes = market(frame.index[:130], 9.5, 6.5, step="5min")[0]
    contents = {
        "newest first": lambda night: frame[: 2900 + 5 * night][::-1],
        "sliding": lambda night: frame[5 * night : 2900 + 5 * night],
        "intraday": lambda night: minutes[: 78 * (110 + night)].to_parquet(),
        "long": lambda night: frame[: 2900 + 5 * night].assign(symbol="Z").to_parquet(),
    }
    sizes = []
    for night in range(20):
        desk.read(contents[kind](night))
        sizes.append(size(desk.store))
    assert sizes[-1] < 1.6 * sizes[0]
    assert_as_if_cold(desk, tmp_path)


def test_a_restated_bar_changes_fingerprints_from_its_session_on(desk):
    frame = daily(300)
    before = desk.dataset(frame).entries["data"]
    frame.iloc[200, 4] += 1
    after = desk.dataset(frame).entries["data"]
    assert [before.fingerprint(day) == after.fingerprint(day) for day in after.sessions] == [True] * 200 + [
        False
    ] * 100
    assert_holds(after.load(desk.store), frame)


def test_a_half_written_line_yields_no_bar(desk):
    frame = daily()
    frame.iloc[-1, 4] = 765_432
    for text in (frame.to_csv(), frame[["close"]].to_csv(float_format="%.2f")):
        last = text.splitlines()[-1]
        for written in range(1, len(last)):
            assert len(desk.read(text.removesuffix(last + "\n") + last[:written])) == 59, last[:written]
        assert "cut short" in desk.dataset().suspects[0].message


def test_the_holdout_and_the_end_look_like_a_shorter_file(desk):
    frame = market(daily().index, 9.5, 6.5)[0]
    short = desk.dataset(frame[: 13 * 20]).entries["data"]
    for limit in ({"before": date(2021, 2, 1)}, {"end": date(2021, 1, 29)}):
        entry = desk.dataset({"data": frame, "later": frame[13 * 20 :]}, **limit).entries["data"]
        assert list(desk.dataset({"data": frame, "later": frame[13 * 20 :]}, **limit).entries) == ["data"]
        assert (entry.fingerprint(), entry.bars, entry.sessions[-1]) == (
            short.fingerprint(),
            260,
            short.sessions[-1],
        )
        assert_same(entry.load(desk.store), short.load(desk.store))
    assert_holds(desk.load(frame, start=date(2021, 2, 1)), frame[13 * 20 :])


@pytest.mark.parametrize(
    "harm", [lambda path: path.unlink(), lambda path: path.write_bytes(path.read_bytes()[::-1])]
)
def test_lost_bars_are_noticed_and_restored(desk, tmp_path, harm):
    desk.write("A.csv", daily(300))
    entry = desk.dataset().entries["A"]
    harm(tmp_path / "store" / desk.store.list("cache/bars")[0])
    with pytest.raises(BarsLost) as lost:
        entry.load(desk.store)
    assert pickle.loads(pickle.dumps(lost.value)).symbol == "A"
    desk.dataset(verify=True)
    assert_holds(entry.load(desk.store), daily(300))


def test_files_and_store_on_s3(desk, bucket, parsed, monkeypatch, tmp_path):
    monkeypatch.setenv("WFO_CACHE", str(tmp_path / "machine"))
    write_files(
        f"{bucket}/my bars", {f"{s}.csv": daily(300, n).to_csv().encode() for n, s in enumerate(["^A", "B"])}
    )
    desk.store = Store(f"{bucket}/store")
    assert_holds(desk.dataset(path=f"{bucket}/my bars/").entries["^A"].load(desk.store), daily(300))
    used = desk.store.usage()
    desk.dataset(path=f"{bucket}/my bars/")
    assert (desk.store.usage().reads - used.reads, desk.store.usage().writes - used.writes) == (1, 0)
    assert sorted(parsed) == ["B.csv", "^A.csv"]
    for path in ("my bars/B*.csv", "my bars/B.csv"):
        assert_holds(desk.load(path=f"{bucket}/{path}"), daily(300, 1))


def test_clean_files_need_neither_pandas_nor_calendars(desk):
    desk.write("A.csv", daily())
    desk.write("B.parquet", daily().tz_localize("America/New_York").to_parquet())
    desk.write("C.csv", pd.concat({"C": daily()}, names=["symbol"]).to_csv(date_format="%m/%d/%Y"))
    script = f"""
import sys
from wfo_dist.data.dataset import DataSettings, Store, load_dataset
store = Store({desk.store.uri!r})
entries = load_dataset(DataSettings(path={str(desk.folder)!r}), store).entries.values()
print([len(entry.load(store)) for entry in entries], {{"pandas", "exchange_calendars"}} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[60, 60, 60] set()\n"


@pytest.mark.parametrize("bad_prices", ["stop", "drop"])
def test_nights_judge_prices_as_a_cold_read_does(desk, tmp_path, bad_prices):
    frame = daily(440).assign(adj_factor=np.where(np.arange(440) < 432, 1, 1.02))
    before = frame.close.shift().fillna(frame.open)
    frame.iloc[150:330, 0] = (before + 0.05 * (frame.open - before))[150:330]
    frame.iloc[405:407, :4] /= 10
    frame.iloc[415, 3] *= 1.3
    frame.iloc[422, 0] *= 100
    for count in (*range(320, 400, 16), *range(404, 436)):
        desk.write("A.csv", frame[:count])
        assert_as_if_cold(desk, tmp_path, bad_prices=bad_prices)
