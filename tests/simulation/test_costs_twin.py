"""Dated rates, funding, spreads and fees against the plain twin, in every kind of account."""

import random

import numpy as np
import pytest

import wfo_dist
from tests.plain import portfolio as plain
from tests.plain.costs import with_dated_rates
from tests.portfolios.cases import WARMUP, random_case
from tests.simulation.features import COSTS, FEATURES, case_with
from tests.simulation.order_cases import order_case, scan_case
from tests.walk_forward.comparing import assert_matches_twin, assert_round_trips_add_up


@pytest.mark.parametrize("cost", COSTS)
def test_one_cost(cost, tmp_path):
    assert_matches_twin(case_with([cost], 5, tmp_path), tmp_path / "store")


@pytest.mark.parametrize("seed", [700, 701, 703, 705])
def test_every_cost_with_other_features(seed, tmp_path):
    features = [*COSTS, *random.Random(seed).sample(FEATURES, 3)]
    assert_matches_twin(case_with(features, seed, tmp_path), tmp_path / "store")


@pytest.mark.parametrize("seed", [720, 722, 723])
def test_every_cost_with_orders(seed, tmp_path):
    assert_matches_twin(order_case(seed, tmp_path, COSTS), tmp_path / "store")


def test_dated_interest_on_a_grid_large_enough_for_the_shortcuts(tmp_path):
    assert_matches_twin(case_with(COSTS[:1], 2, tmp_path, wide=True), tmp_path / "store")


@pytest.mark.parametrize("seed", [0, 1, 4])
def test_every_cost_in_a_portfolio_strategy(seed, tmp_path):
    case, cell = random_case(seed, tmp_path), {"lookback": 3, "count": 2, "short": True}
    for cost in COSTS:
        cost(case, random.Random(seed), tmp_path)
    study = case.study | {"params": cell}
    result, market = (
        wfo_dist.backtest(study, data=case.frames),
        plain.Market(case.frames, WARMUP, case.market.spells),
    )
    execution = with_dated_rates(study, [day.date() for day in market.days])["execution"]
    start = len(market.days) - len(result.oos)
    expected = plain.simulate(market, plain.rotation(market, **cell), execution, start)[0]
    np.testing.assert_allclose(result.oos, expected, atol=1e-12)
    assert_round_trips_add_up(result)


def test_every_cost_with_more_entry_orders_than_places(tmp_path):
    case = scan_case(402, tmp_path)
    for cost in COSTS:
        cost(case, random.Random(0), tmp_path)
    assert_matches_twin(case, tmp_path / "store")
