"""What the rest of a store's research does to a study's verdict."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import wfo_dist
from tests.assessment.studies import hinted_bars, hinted_market, study
from wfo_dist import strategy
from wfo_dist.indicators import sma
from wfo_dist.ledger import Ledger, records
from wfo_dist.store import open_store


@strategy(warmup=30)
def unrelated(bars, threshold: float):
    return np.sign(bars.close - sma(bars.close, 5 + int(20 * threshold)))


def judged(tables, bars):
    return wfo_dist.run(tables, bars).summary["evidence"]["tests"]


def counts():
    ledger = wfo_dist.trials()
    return ledger["specifications"]["global"], ledger["trials"]["global"]


def test_backtests_count_and_their_series_are_kept():
    bars = hinted_bars()
    shown = wfo_dist.backtest(study(strategy={"use": unrelated}), {"threshold": 0.5}, bars).oos
    ledger = Ledger(open_store(None))
    (kept,) = records.read_all(ledger.store, records.SERIES)
    sessions, returns = ledger.series(kept["name"])
    assert pd.DatetimeIndex(sessions).tolist() == shown.index.tolist()
    assert returns == approx(shown.to_numpy(), rel=1e-6)
    assert judged(study(), bars)["effective_looks"] == approx(2, abs=0.05)


def test_a_rerun_is_no_new_look_and_a_later_date_is_part_of_one():
    first, again = (judged(study(), hinted_bars(600)) for _ in range(2))
    assert first == again and first["looks"] == 1
    tomorrow, much_later = judged(study(), hinted_bars(601)), judged(study(), hinted_bars(3000))
    assert (tomorrow["looks"], much_later["looks"]) == (2, 3)
    assert tomorrow["effective_looks"] < 1.3 and 1.9 < much_later["effective_looks"] < 2.4


def test_dearer_costs_are_free_and_cheaper_ones_are_near_copies():
    bars = hinted_bars(sharpe=1.5)
    alone = judged(study(execution={"cost_bps": 1}), bars)
    dearer = [{"execution": {"cost_bps": cost}} for cost in (2, 50)]
    after = judged(study(execution={"cost_bps": 1}, variations=dearer), bars)
    assert after == alone | {"specifications": 3}
    wfo_dist.run(study(execution={"cost_bps": 0.9}), bars)
    after = judged(study(execution={"cost_bps": 1}), bars)
    assert after["looks"] == 2 and after["effective_looks"] < 1.1


def test_another_rule_on_other_instruments_counts_only_once_something_links_them():
    other, mine = {"other": hinted_bars(seed=1)}, {"mine": hinted_bars()}
    wfo_dist.run(study(strategy={"use": unrelated}), other)
    assert judged(study(), mine)["looks"] == 1
    wfo_dist.run(study(), other)
    assert judged(study(), mine)["looks"] == 3


def test_unnamed_frames_differ_by_content_and_stay_the_same_as_they_change():
    first, second = hinted_bars(), hinted_bars(1200, seed=1)
    assert (
        list(wfo_dist.run(study(), first).next) == list(wfo_dist.run(study(), second[:1000]).next) == ["data"]
    )
    assert counts() == (2, 8)
    adjusted = second.assign(open=second.open / 2, close=second.close / 2)
    corrected = second.assign(close=second.close.mask(second.index == second.index[0], 99))
    for same in (second, second[300:], adjusted, corrected, first[:700]):
        wfo_dist.run(study(), same)
    assert counts() == (2, 8)


def test_one_unnamed_frame_does_not_spend_the_holdout_of_another():
    held_back = study(validation={"holdout_from": "2003-01-01"})
    for seed in (0, 1, 2, 1):
        summary = wfo_dist.holdout(held_back, hinted_bars(seed=seed)).summary
    assert (summary["holdout"]["number"], summary["holdout"]["repeated"], counts()) == (2, True, (3, 12))


@pytest.mark.parametrize("narrowing", [{"data": {"symbols": ["S1"]}}, {"params": {"threshold": 0.2}}])
def test_hindsight_deflates_without_barring_and_fades_with_later_data(narrowing):
    wfo_dist.run(study(name="wide"), hinted_market())
    summary = wfo_dist.run(study(**narrowing), hinted_market()).summary
    picked = summary["evidence"]["hindsight"]
    assert (summary["verdict"], picked["source"], picked["kept"]) == ("pass", "wide", 1)
    assert 0.2 < picked["gain"] < 0.9
    assert judged(study(name="wide"), hinted_market(sessions=3400))["picks"] == []
    (later,) = judged(study(**narrowing), hinted_market(sessions=3400))["picks"]
    assert later["gain"] == approx(picked["gain"] / 2)


def test_a_variation_s_cells_are_as_alike_as_its_study_s():
    wfo_dist.run(study(variations=[{"validation": {"train": 150}}]), hinted_bars())
    (picked,) = judged(study(params={"threshold": 0.2}), hinted_bars())["picks"]
    assert picked["correlation"] > 0.7


@strategy(warmup=0)
def mostly_long(bars, seed: int):
    """Out on one session in twenty, which have nothing to do with another seed's."""
    return np.sin(bars["hint"] * (1000 + 37 * seed)) < 0.988


def test_cells_that_mostly_hold_are_no_more_alike_than_their_timing():
    bars, rule = hinted_bars(sharpe=0), {"strategy": {"use": mostly_long}}
    wfo_dist.run(study() | rule | {"params": {"seed": list(range(20))}}, bars)
    (picked,) = judged(study() | rule | {"params": {"seed": 3}}, bars)["picks"]
    assert picked["gain"] == approx(1.87, abs=0.1), "the expected highest of 20 independent normal draws"


def test_looks_that_hold_the_same_mix_are_no_more_alike_than_their_timing():
    bars = hinted_market(2, sharpe=0)
    bars["S1"]["hint"] = np.nan  # So it is never held, and each look leans towards the other.
    for seed in range(3):
        tests = judged(study() | {"strategy": {"use": mostly_long}, "params": {"seed": seed}}, bars)
    assert tests["effective_looks"] == approx(3, abs=0.15)


def test_the_best_few_of_many_noise_instruments_pass_only_in_a_store_that_has_not_seen_the_rest(tmp_path):
    bars, fixed = hinted_market(40, sharpe=0, sessions=600), {"threshold": 0.0}
    rows = wfo_dist.run(study(params=fixed), bars).summary["evidence"]["instruments"]
    best = study(
        params=fixed, data={"symbols": [r["symbol"] for r in sorted(rows, key=lambda r: r["sharpe"])[-5:]]}
    )
    assert wfo_dist.run(best, bars, tmp_path / "fresh").summary["verdict"] == "pass"
    assert wfo_dist.run(best, bars).summary["verdict"] == "inconclusive"


def test_a_rule_is_known_by_its_returns_but_not_by_its_parameters_names():
    @strategy(warmup=0)
    def edited_and_renamed(bars, threshold: float):
        return np.where(np.abs(bars["hint"]) > threshold, np.sign(bars["hint"]), 0)

    bars = hinted_bars()
    wfo_dist.run(study(), bars)
    picks = [
        len(judged(study(strategy={"use": rule}, params={"threshold": 0.2}), bars)["picks"])
        for rule in (unrelated, edited_and_renamed)
    ]
    assert picks == [0, 1]


@pytest.mark.parametrize("way", ["universe", "weights", "events"])
def test_symbols_that_are_picked_in_another_way_than_by_name_are_hindsight_too(way, tmp_path):
    bars, file = hinted_market(4, sessions=500), tmp_path / "listed.csv"

    def picks(symbols, store="store", **tables):
        if way == "weights":
            tables["execution"] = {"weights": {symbol: int(symbol in symbols) for symbol in bars}}
        elif way == "universe":
            file.write_text("symbol,start\n" + "".join(f"{symbol},2000-01-03\n" for symbol in symbols))
            tables["data"] = {"universe": str(file)}
        else:
            file.write_text("symbol,date\n" + "".join(f"{symbol},2000-06-01\n" for symbol in symbols))
        settings = study(**tables)
        if way == "events":
            settings["validation"] = {"scheme": "events", "events": str(file), "train": 20}
        found = wfo_dist.run(settings, bars, tmp_path / store).summary["evidence"]["tests"]["picks"]
        return [(each["kept"], each["count"]) for each in found]

    assert picks(bars) == [] and picks(["S0", "S1"]) == [(2, 4)] and picks(bars) == []
    # A narrow study that came first is not charged, and neither is a later edit of it.
    assert picks(["S0", "S1"], "other") == picks(bars, "other") == picks(["S0", "S1"], "other") == []
    assert picks(["S0", "S1"], "other", selection={"pick": "best"}) == []
