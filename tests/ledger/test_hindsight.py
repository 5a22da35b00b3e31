from datetime import date

import pytest

from tests.ledger.entries import FAMILY, GRID, UNIVERSE, cells_of, record
from wfo_dist.ledger import Hindsight

SEEN = date(2010, 12, 30)


def backtest(ledger, cell, symbols=UNIVERSE):
    ledger.record_backtest(FAMILY, symbols, cells_of(cell), date(1995, 1, 3), SEEN)


def test_sharing_needs_an_instrument_and_a_date_in_common(ledger):
    record(ledger, "other dates", years=(1980, 1990), train=1)
    record(ledger, "other symbols", ["X"])
    record(ledger, "other rule", ["S0", "X"], years=(2010, 2015), strategy="b", code="b")
    assert [entry.name for entry in record(ledger, "this").sharing] == ["other rule", "this"]


@pytest.mark.parametrize(
    ("narrowed", "study"),
    [
        ("symbols", {"symbols": UNIVERSE[:3]}),
        ("symbols", {"symbols": [*UNIVERSE[:3], "NEW"]}),
        ("symbols", {"symbols": UNIVERSE[:3], "strategy": "b", "code": "b", "params": {"n": [1, 2]}}),
        ("cells", {"params": {"fast": 10, "slow": 100}}),
        ("cells", {"params": {"fast": [5, 20], "slow": [50, 200]}}),
        ("cells", {"params": {"fast": [9, 10, 11], "slow": GRID["slow"]}}),
        ("cells", {"params": {"fast": [18, 20, 22], "slow": GRID["slow"]}}),
        ("cells", {"params": {"fast": 10, "slow": 100}, "strategy": "renamed", "code": "edited"}),
        ("cells", {"params": GRID | {"fast": {"low": 8, "high": 12}}, "sampled": True}),
    ],
)
def test_narrowing_is_noticed(ledger, narrowed, study):
    record(ledger, "wide")
    assert record(ledger, "narrow", **study).hindsight == Hindsight(narrowed, "wide", SEEN)


@pytest.mark.parametrize(
    "study",
    [
        {"scheme": "anchored"},
        {"symbols": [*UNIVERSE, "NEW"]},
        {"symbols": [*UNIVERSE[1:], "NEW"]},
        {"symbols": ["X"], "params": {"fast": 10, "slow": 100}},
        {"symbols": UNIVERSE[:3], "years": (2011, 2020)},
        {"params": GRID | {"fast": [2, 5, 10, 20, 40]}},
        {"params": {"n": 3}, "strategy": "b", "code": "b"},
    ],
)
def test_other_changes_are_not_hindsight(ledger, study):
    record(ledger, "wide")
    assert record(ledger, "next", **study).hindsight is None


def test_the_original_stays_clean_and_later_bars_stay_unseen(ledger):
    record(ledger, "wide")
    record(ledger, "narrow", UNIVERSE[:3])
    assert record(ledger, "wide", years=(2000, 2015)).hindsight is None
    assert record(ledger, "narrow", UNIVERSE[:3], years=(2000, 2015)).hindsight.seen_through == SEEN


def test_bars_seen_before_the_choice_count(ledger):
    record(ledger, "wide", years=(2000, 2005))
    record(ledger, "wide")
    assert record(ledger, "narrow", UNIVERSE[:3]).hindsight.seen_through == SEEN


def test_a_choice_made_before_the_wider_study_is_clean(ledger):
    narrow = {"symbols": UNIVERSE[:3], "params": {"fast": 10, "slow": 100}}
    record(ledger, "narrow", **narrow)
    record(ledger, "wide")
    assert record(ledger, "narrow", **narrow).hindsight is None
    assert record(ledger, "narrow, anchored", **narrow, scheme="anchored").hindsight is None


def test_symbols_picked_from_separate_studies_are_noticed(ledger):
    assert [record(ledger, symbol, [symbol]).hindsight for symbol in "ABC"] == [None] * 3
    assert record(ledger, "the best two", ["A", "C"]).hindsight.narrowed == "symbols"


def test_the_best_cell_of_a_sampled_search_is_noticed(ledger):
    record(ledger, "sampled", params={"fast": {"low": 2, "high": 999}}, sampled=True)
    assert record(ledger, "best", params={"fast": 77}).hindsight.narrowed == "cells"


def test_a_backtested_cell_is_hindsight_but_a_grid_around_it_is_not(ledger):
    backtest(ledger, {"fast": 10, "slow": 100})
    assert record(ledger, "one", params={"fast": 10, "slow": 100}).hindsight.source == "backtest"
    assert record(ledger, "grid").hindsight is None


def test_a_backtest_after_the_study_changes_nothing(ledger):
    cell = {"fast": 10, "slow": 100}
    record(ledger, "one", UNIVERSE[:3], cell)
    backtest(ledger, cell)
    assert record(ledger, "one", UNIVERSE[:3], cell).hindsight is None
