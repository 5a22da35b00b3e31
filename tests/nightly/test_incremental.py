"""A night does only what is new, and what it keeps never changes an answer."""

import numpy as np
import pytest

import wfo_dist
from tests.bars import market, ragged_market
from tests.nightly.desk import Desk
from tests.studies import small_study
from wfo_dist.data import ingest
from wfo_dist.engine import trading
from wfo_dist.engine.past_targets import past_key
from wfo_dist.scoring.sweep import Sweep


def spy(monkeypatch, module, name):
    calls, original = [], getattr(module, name)
    monkeypatch.setattr(module, name, lambda *arguments: calls.append(arguments) or original(*arguments))
    return calls


def test_an_ordinary_night_parses_no_whole_file_and_evaluates_one_cell_each(tmp_path, monkeypatch):
    desk = Desk(tmp_path, market(3, 520))
    desk.deliver(500).night()
    parsed, evaluated = spy(monkeypatch, ingest, "tables_in"), spy(monkeypatch, trading, "chosen_targets")
    desk.deliver(501).night()
    assert not parsed and [len(choices) for _, choices in evaluated] == [1, 1, 1]


def test_one_bad_row_among_the_added_ones_is_refused_in_its_own_file(tmp_path):
    desk = Desk(tmp_path, market(3, 520))
    desk.deliver(500).night()
    with (desk.deliver(501).bars / "S001.csv").open("a") as file:
        file.write("2001-12-04,1,2,1,1.5.5,100\n")
    with pytest.raises(wfo_dist.WfoError, match=r"S001\.csv, line 503"):
        wfo_dist.run(desk.study, store=desk.store)


def test_dividends_make_only_their_payers_choose_again_and_leave_no_old_choices(tmp_path, monkeypatch):
    desk = Desk(tmp_path, market(4, 520))
    desk.deliver(500).night()
    chose = spy(monkeypatch, Sweep, "confirm")
    for sessions, symbol in enumerate(desk.frames, 501):
        desk.frames[symbol].iloc[: sessions - 1, :4] *= 0.99
        assert not desk.deliver(sessions).night()["alerts"]
    assert [sweep.group.label for sweep, *_ in chose] == list(desk.frames)
    assert len(list((desk.store / "cache/surfaces").iterdir())) == 1


@pytest.mark.parametrize(
    "tables",
    [
        {"selection": {"scope": "portfolio"}},
        {"selection": {"min_fills": 16}, "params": {"short": True}, "execution": {"stop_loss": 0.02}},
        {"validation": {"scheme": "anchored", "purge": 3}},
    ],
)
def test_ragged_nights_equal_cold_runs(tmp_path, tables):
    frames, study = ragged_market(5, 560, seed=3), small_study(**tables)
    for last in frames["S000"].index[[500, 501, 529, 530, 531]]:
        bars = {symbol: frame.loc[:last] for symbol, frame in frames.items()}
        warm, cold = (wfo_dist.run(study, bars, tmp_path / name) for name in ("warm", f"{last:%Y%m%d}"))
        assert warm.next == cold.next
        assert all(warm.tables[name].equals(cold.tables[name]) for name in ("oos", "folds", "trades"))


def test_the_past_is_not_reused_if_the_latest_cell_now_sees_it_otherwise(tmp_path, monkeypatch):
    keyed = spy(monkeypatch, trading, "past_key")
    wfo_dist.run(small_study(), market(1, 500), tmp_path)
    *same, latest = keyed[0]
    assert past_key(*same, np.ones_like(latest)) != past_key(*same, np.zeros_like(latest))


def test_the_plan_counts_the_sweep_of_the_night_that_completes_a_fold(tmp_path):
    desk = Desk(tmp_path, market(2, 540))
    desk.deliver(528).night()
    for sessions, sweeps in ((529, 0), (530, 1), (531, 0)):
        planned = wfo_dist.plan(desk.deliver(sessions).study, store=desk.store)["work"]
        assert desk.night()["work"]["computed"] == planned["to_compute"] == sweeps * planned["units"]
