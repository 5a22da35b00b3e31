"""Inputs that are half written, gone or misdated, and whose targets they cost."""

import gzip
import json

import pandas as pd
import pytest

import wfo_dist
from tests.bars import daily_bars, intraday_bars, market
from tests.nightly.desk import Desk, kinds
from tests.schemes.studies import write_events
from wfo_dist.nightly.history import History
from wfo_dist.store import Store

EVERYONE = ["S000", "S001", "S002"]


def started(folder, sessions=500, **tables):
    desk = Desk(folder, market(3, 540), **tables)
    assert desk.deliver(sessions).night()["exit_status"] == 0
    return desk


def without_target(desk):
    night = desk.night()
    missing = [symbol for symbol, target in desk.targets().items() if target is None]
    assert ("incomplete" in kinds(night)) == bool(missing)
    return missing


def keep_lines(path, rows):
    header, *lines = path.read_text().splitlines(keepends=True)
    path.write_text("".join([header, *lines[rows]]))


def test_a_plain_run_accepts_a_loss_at_once(tmp_path):
    desk = started(tmp_path)
    keep_lines(desk.deliver(501).bars / "S001.csv", slice(200, None))
    assert without_target(desk) == ["S001"]
    wfo_dist.run(desk.study, store=desk.store, ray="off")
    assert without_target(desk) == []


def test_a_loss_that_an_entry_keeps_under_withheld_is_still_owed(tmp_path):
    desk = started(tmp_path)
    keep_lines(desk.deliver(501).bars / "S001.csv", slice(200, None))
    desk.night()
    history = History(Store(desk.store), "trend")
    entry = history.latest()
    entry["withheld"]["S001"] |= entry.pop("lost")["bars"]["S001"]
    del entry["spans"]
    history.store.put_bytes(history._key(2), gzip.compress(json.dumps(entry).encode()))
    assert without_target(desk) == ["S001"]


@pytest.mark.parametrize(("scope", "while_gone"), [("instrument", []), ("portfolio", ["S000", "S002"])])
def test_a_file_that_goes_and_comes_back_half_written_yields_no_target(tmp_path, scope, while_gone):
    desk = started(tmp_path, selection={"scope": scope})
    (desk.bars / "S001.csv").unlink()
    for sessions in (501, 502):
        assert without_target(desk.deliver(sessions, late=["S001"])) == while_gone
    keep_lines(desk.deliver(503).bars / "S001.csv", slice(200, None))
    assert without_target(desk) == sorted([*while_gone, "S001"])
    assert without_target(desk.deliver(504)) == []


def test_a_symbol_taken_off_the_list_is_no_loss(tmp_path):
    desk = started(tmp_path, selection={"scope": "portfolio"}, data={"path": "bars", "symbols": EVERYONE})
    desk.configure(selection={"scope": "portfolio"}, data={"path": "bars", "symbols": EVERYONE[:2]})
    assert without_target(desk.deliver(501)) == []


@pytest.mark.parametrize(("sessions", "expected"), [(529, ["S001"]), (530, EVERYONE)])
def test_a_portfolio_does_not_choose_on_a_cut_line(tmp_path, sessions, expected):
    desk = started(tmp_path, 528, selection={"scope": "portfolio"})
    path = desk.deliver(sessions).bars / "S001.csv"
    path.write_bytes(path.read_bytes()[:-30])
    assert without_target(desk) == expected


def test_a_cut_line_costs_every_target_where_all_are_sized_together(tmp_path):
    desk = started(tmp_path, execution={"target_volatility": 0.1})
    path = desk.deliver(501).bars / "S001.csv"
    path.write_bytes(path.read_bytes()[:-30])
    assert without_target(desk) == EVERYONE


def test_one_file_that_moves_the_folds_costs_every_target(tmp_path):
    desk = Desk(tmp_path, market(3, 540))
    desk.frames |= {symbol: desk.frames[symbol][40:] for symbol in EVERYONE[1:]}
    desk.deliver(500).night()
    keep_lines(desk.deliver(501).bars / "S000.csv", slice(200, None))
    assert without_target(desk) == EVERYONE
    with (desk.deliver(502).bars / "S001.csv").open("a") as file:
        file.write("2002-12-24,100,100,100,100,100\n")
    assert without_target(desk) == EVERYONE
    assert without_target(desk.deliver(503)) == []


def test_a_bar_of_tomorrow_is_not_published_today(tmp_path):
    desk = started(tmp_path)
    desk.frames["S001"][:502].to_csv(desk.deliver(501).bars / "S001.csv")
    assert without_target(desk) == ["S001"]
    assert list(desk.deliver(502).night()["returns"]) == [f"{desk.today:%Y-%m-%d}"]


def test_a_plain_run_on_a_misdated_bar_costs_the_record_no_session(tmp_path):
    desk = Desk(tmp_path, market(2, 520, start=pd.bdate_range(end="today", periods=501)[0].date()))
    with (desk.deliver(490).bars / "S001.csv").open("a") as file:
        file.write("2199-12-24,100,100,100,100,100\n")
    wfo_dist.run(desk.study, store=desk.store, ray="off")
    assert len(desk.deliver(492).night()["returns"]) == 2 and None not in desk.targets().values()


@pytest.mark.parametrize(
    ("tables", "expected"),
    [
        ({"data": {"path": "bars", "series.index.path": "side.csv", "series.index.lag": "0d"}}, EVERYONE),
        ({"data": {"path": "bars", "universe": "side.csv"}}, ["S002"]),
        ({"validation": {"scheme": "events", "events": "side.csv", "train": 20, "test": None}}, ["S002"]),
    ],
)
def test_a_half_written_series_universe_or_list_of_events_yields_no_target(tmp_path, tables, expected):
    desk, side = Desk(tmp_path, market(3, 540), **tables), tmp_path / "side.csv"
    if "validation" in tables:
        write_events(side, dict.fromkeys(EVERYONE, desk.days[50:500:60]))
    elif "universe" in tables["data"]:
        side.write_text("symbol,start,end\nS000,,\nS001,,\nS002,2000-01-01,2000-06-01\nS002,2001-01-01,\n")
    else:
        daily_bars(500, 9).to_csv(side)
    whole = side.read_text()
    wfo_dist.run(desk.deliver(500).study, store=desk.store, ray="off")
    keep_lines(side, slice(-1))
    assert without_target(desk.deliver(501)) == without_target(desk.deliver(502)) == expected
    side.write_text(whole)
    assert without_target(desk) == []


def test_the_last_hour_is_missed_even_just_after_the_clocks_go_back(tmp_path):
    frame = intraday_bars(62, minutes=30)
    frame.index = frame.index[: 13 * 59].append(frame.index[13 * 59 :] + pd.Timedelta(hours=1))
    desk = Desk(tmp_path, {"S000": frame}, validation={"train": 20, "test": 10, "warmup": 5})
    for sessions in (60, 61):
        assert without_target(desk.deliver(13 * sessions - 2)) == ["S000"]
        assert without_target(desk.deliver(13 * sessions)) == []
