"""Which ways of holding some symbols and not others are hindsight, and which only look like it."""

import pytest

import wfo_dist
from tests.assessment.studies import hinted_market, study
from wfo_dist.ledger import records

BARS = hinted_market(6, sessions=700)
SYMBOLS, DAYS = list(BARS), [day.date() for day in BARS["S0"].index]
HALF = {"execution": {"weights": {symbol: int(symbol < "S3") for symbol in SYMBOLS}}}


def picks(settings, sessions=None):
    bars = {symbol: frame[:sessions] for symbol, frame in BARS.items()}
    found = wfo_dist.run(settings, bars, ray="off").summary["evidence"]["tests"]["picks"]
    return [(each["kept"], each["count"]) for each in found if each["narrowed"] == "symbols"]


@pytest.fixture
def listed(tmp_path):
    def write(days, column="start"):
        rows = "".join(f"{symbol},{DAYS[day]}\n" for symbol, day in days.items())
        (tmp_path / "listed.csv").write_text(f"symbol,{column}\n{rows}")
        return str(tmp_path / "listed.csv")

    return write


def on_events(path, **tables):
    return study(**tables) | {"validation": {"scheme": "events", "events": path, "train": 20}}


@pytest.mark.parametrize(("weights", "charged"), [([9, 9, 1, 1, 1, 1], [(3, 6)]), ([6, 6, 6, 4, 4, 4], [])])
def test_weights_that_lean_on_a_few_symbols_count_as_keeping_a_few(weights, charged):
    picks(study())
    assert picks(study(execution={"weights": dict(zip(SYMBOLS, weights, strict=True))})) == charged


def test_weights_that_came_first_are_free_and_so_is_a_small_sector():
    sectors = {"bonds": SYMBOLS[:1], "stocks": SYMBOLS[1:]}
    tilted = {"weights": dict(zip(SYMBOLS, [9, 9, 1, 1, 1, 1], strict=True))}
    assert picks(study(execution=tilted)) == picks(study()) == []
    assert (
        picks(study(execution={"weights": {name: round(w / 22, 3) for name, w in tilted["weights"].items()}}))
        == []
    )
    assert picks(study(execution={"sectors": sectors, "weights": {"bonds": 1, "stocks": 1}})) == []


def test_winners_that_are_added_to_a_universe_with_past_dates_are_hindsight(listed):
    picks(study(data={"universe": listed({"S0": 0})}))
    picks(study(name="screen"))
    assert picks(study(data={"universe": listed({"S0": 0, "S1": 0, "S2": 0})})) == [(3, 6)]


def test_an_early_look_at_one_symbol_does_not_excuse_picking_others_from_later_dates():
    picks(study(data={"symbols": ["S0"], "end": DAYS[300]}))
    picks(study(data={"start": DAYS[301]}))
    assert picks(study(data={"symbols": SYMBOLS[:3], "start": DAYS[301]})) == [(3, 6)]


@pytest.mark.parametrize("way", ["weights", "events"])
@pytest.mark.parametrize("look", ["backtest", "sweep"])
def test_a_look_in_sample_at_the_same_study_is_not_wider(listed, way, look):
    settings = study(**HALF) if way == "weights" else on_events(listed({"S0": 50, "S1": 50}, "date"))
    getattr(wfo_dist, look)(settings, *[{"threshold": 0.0}] * (look == "backtest"), BARS)
    assert picks(settings) == []


def test_a_new_member_is_no_new_choice(listed):
    execution = {"sectors": {"in": SYMBOLS[:3], "out": SYMBOLS[3:]}, "weights": {"in": 1, "out": 0}}
    before = dict.fromkeys(SYMBOLS[1:], 0)
    assert picks(study(data={"universe": listed(before)}, execution=execution), 650) == []
    assert picks(study(data={"universe": listed(before | {"S0": 645})}, execution=execution)) == []


def test_a_first_event_is_no_new_choice(listed):
    events = listed({"S0": 50, "S1": 50, "S2": 660}, "date")
    assert picks(on_events(events, execution={"cost_bps": 1}), 650) == picks(on_events(events)) == []


def test_adding_a_symbol_does_not_date_the_other_weights_anew():
    assert picks(study(data={"symbols": SYMBOLS[1:]}, **HALF)) == picks(study(**HALF)) == []


def test_members_that_join_after_an_earlier_end_were_not_left_out(listed):
    universe = listed(dict.fromkeys(SYMBOLS[:3], 0) | dict.fromkeys(SYMBOLS[3:], 600))
    execution = {"weights": dict.fromkeys(SYMBOLS, 1), "instruments": {"S5": {"cost_bps": 9}}}
    assert picks(study(data={"universe": universe}, execution=execution)) == []
    assert picks(study(data={"universe": universe, "end": DAYS[550]}, execution=execution)) == []


def test_records_that_do_not_say_what_they_left_out_are_read_by_their_settings(listed, monkeypatch):
    events, append = listed({"S0": 50, "S1": 50}, "date"), records.append

    def as_older(store, key, record, *cells):
        return append(store, key, {name: each for name, each in record.items() if name != "left_out"}, *cells)

    with monkeypatch.context() as patched:
        patched.setattr(records, "append", as_older)
        picks(on_events(events, execution={"cost_bps": 1}))
    assert picks(on_events(events)) == []
    assert picks(on_events(listed({"S0": 50}, "date"))) == [(1, 6)]
