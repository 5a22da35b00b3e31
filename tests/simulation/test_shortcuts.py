"""The sweep's shortcuts against the account itself, which other tests hold to the plain twin."""

import random

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from wfo_dist.bits import Packed, packed
from wfo_dist.data.instrument import Instrument
from wfo_dist.indicators.decorators import frozen
from wfo_dist.scoring.objectives import Scoring
from wfo_dist.scoring.scoresheet import Scoresheet
from wfo_dist.simulation.account import account_buffers, run_accounts
from wfo_dist.simulation.candidates import Candidates
from wfo_dist.simulation.fills import (
    ATR_STOP,
    ATR_TAKE_PROFIT,
    ATR_TRAILING_STOP,
    MAX_BARS,
    SIZE,
    STOP_LOSS,
    TAKE_PROFIT,
    TRAILING_STOP,
)
from wfo_dist.simulation.long_flat import LONG_FLAT
from wfo_dist.simulation.market import build_market
from wfo_dist.simulation.rebased import REBASED
from wfo_dist.simulation.schedule import build_schedule
from wfo_dist.study.execution import ExecutionSettings

CELLS = 80
EXITS = {STOP_LOSS: 0.02, TAKE_PROFIT: 0.03, TRAILING_STOP: 0.04, ATR_STOP: 1.0, MAX_BARS: 1}
EXITS |= {ATR_TRAILING_STOP: 1.0, ATR_TAKE_PROFIT: 1.0}
TERMS = [
    {},
    {"risk_free": 0.1},
    {"slippage": 0.3, "cost_per_unit": 0.05},
    {"slippage_ticks": 2, "tick": 0.05},
]

# For each execution setting, a value that is not the default, and what it needs in order to act.
TURNED_ON = {
    "cost_bps": (7, {}),
    "cost_per_unit": (0.05, {}),
    "slippage": (0.3, {}),
    "slippage_ticks": (2, {"tick": 0.05}),
    "borrow_rate": (0.2, {}),
    "maker_bps": (-3, {"take_profit": 0.02}),
    "min_commission": (2, {"capital": 1e4}),
    "spread": ({"series": "volume", "unit": "ticks"}, {"tick": 0.001}),
    "funding_rate": ({"value": 0.01, "unit": "percent", "per": "8h"}, {}),
    "funding_long": (0.2, {}),
    "funding_short": (-0.2, {}),
    "multiplier": (10, {"cost_per_unit": 0.5}),
    "tick": (0.1, {"tick": 0.05, "slippage_ticks": 2}),
    "instruments": ({"X": {"borrow_rate": 0.2, "cost_per_unit": 0.05}}, {}),
    "fill": ("close", {"fill": "next_open"}),
    "risk_free": (0.1, {}),
    "combine": ("sum", {}),
    "weights": ({"X": 0.5}, {}),
    "sectors": ({"all": ["X"]}, {"weights": {"all": 1}}),
    "target_volatility": (0.1, {}),
    "resize": (5, {}),
    "rebalance": ("1w", {}),
    "band": (0.05, {"resize": 5}),
    "whole_units": (True, {"capital": 1e3}),
    "lot": (4, {"capital": 1e3, "whole_units": True}),
    "stop_loss": (0.02, {}),
    "take_profit": (0.02, {}),
    "trailing_stop": (0.02, {}),
    "atr_stop": (1, {}),
    "atr_trailing_stop": (1, {}),
    "atr_take_profit": (1, {}),
    "reentry": (2, {"stop_loss": 0.01}),
    "max_adds": (1, {}),
    "max_positions": (2, {}),
    "max_bars": (3, {}),
    "flat_at_close": (True, {}),
    "sizing": ("volatility", {"size": 0.1, "volatility_bars": 5}),
    "size": (0.5, {}),
    "atr_bars": (3, {"atr_stop": 1}),
    "volatility_bars": (5, {"sizing": "volatility", "size": 0.1}),
    "max_leverage": (0.2, {"sizing": "volatility", "size": 0.1, "volatility_bars": 5}),
    "capital": (2e4, {"capital": 1e4, "max_volume_share": 0.1}),
    "volume_bars": (3, {"min_volume": 500}),
    "min_volume": (500, {"volume_bars": 3}),
    "max_volume_share": (0.1, {"capital": 1e4}),
}
ONLY_IN_THE_SHARED_ACCOUNT = {"combine", "weights", "sectors", "target_volatility", "max_positions"}
ONLY_FOR_ORDERS = {"max_adds"}


def random_market(
    seed, terms, *, legs=1, bars_a_session=1, futures=False, rolls=False, model=ExecutionSettings
):
    """With missed sessions, missing opens, and any length about a whole number of words."""
    choose, rng = random.Random(seed).choice, np.random.default_rng(seed)
    calendar = np.datetime64("2020-01-01") + np.arange(choose([63, 64, 65, 129, 300]))
    session = calendar[np.append(True, rng.random(len(calendar) - 1) > choose([0, 0.1]))].repeat(
        bars_a_session
    )

    def leg():
        opens, close = (100 * np.exp(rng.normal(0, 0.02, 2 * len(session)).cumsum())).reshape(-1, 2).T.copy()
        reach = 1 + rng.random(len(session)) / 50
        columns = {
            "close": close,
            "high": np.maximum(opens, close) * reach,
            "low": np.minimum(opens, close) / reach,
        }
        for prices in (opens, columns["high"], columns["low"]):
            prices[rng.random(len(session)) < 0.05] = np.nan
        columns["volume"] = rng.random(len(session)) * 1000
        if rolls:
            columns["roll_gap"] = rng.normal(0, 2, len(session)) * (rng.random(len(session)) < 0.1)
        return Instrument("X", session.astype("M8[us]"), session, columns, opens)

    first = leg()
    if legs > 1:
        first = Instrument("X", first.time, session, first.columns, first.fill_open, (first, leg()))
    fill = choose(["next_open", "next_close", "close"])
    settings = model.model_validate({"cost_bps": choose([0, 30]), "fill": fill, **terms})
    loss = choose([None, -0.5])
    return build_market(
        first, calendar, settings, 252, futures=futures, delisting_return=loss, with_atr=True, with_stops=True
    )


def random_targets(market, levels, seed):
    """Cells that change seldom, often and on every bar."""
    rng, shape = np.random.default_rng(seed), (CELLS, len(market.session))
    steps = np.cumsum(rng.random(shape) < rng.choice([0, 0.02, 0.2, 1], (CELLS, 1)), axis=1)
    return np.take_along_axis(rng.choice(levels, (CELLS, shape[1] + 1)), steps, axis=1)[:, None]


def plain_rules():
    return np.tile([0] * SIZE + [1, np.inf], (CELLS, 1))


def by_the_account(market, targets, rules, edges):
    returns, tallies = np.empty((CELLS, len(market.last_bar))), np.empty((CELLS, len(edges), 3))
    bars = np.append(np.searchsorted(market.session, edges), 2**62)
    run_accounts(
        market,
        account_buffers(market, build_schedule(market, rules)),
        targets.astype(float),
        rules,
        bars,
        returns,
        tallies,
    )
    return returns, tallies


def by_shortcut(market, tile, rules, edges):
    batches = [(a.copy(), b.copy()) for _, a, b in Candidates(market).batches([tile], rules, edges)]
    return [np.concatenate(part) for part in zip(*batches, strict=True)]


def assert_agree(market, targets, tile, rules):
    edges = np.array([0, 1, 2, 9, 40, len(market.last_bar)])
    expected, found = by_the_account(market, targets, rules, edges), by_shortcut(market, tile, rules, edges)
    assert_allclose(found[0], expected[0], rtol=1e-9, atol=1e-13)
    assert_array_equal(found[1], expected[1])
    return expected[0]


@pytest.mark.parametrize("seed", range(60))
def test_long_or_flat_with_any_exits(seed):
    market = random_market(seed, TERMS[seed % 4], futures=seed % 3 == 0)
    targets, rules, rng = random_targets(market, [0, 1], seed), plain_rules(), np.random.default_rng(seed)
    for column, value in EXITS.items():
        rules[:, column] = value * rng.choice([0, 0, 0, 1, 3], CELLS)
    assert_agree(market, targets, targets.astype(np.uint8), rules)

    sessions = len(market.last_bar)
    spans = [(seed % 5, 30), (10, 50), (25, sessions - seed % 3)]
    objective = ["sharpe", "sortino", "total_return"][seed // 4 % 3]
    scoring = Scoring(objective, 252, TERMS[seed % 4].get("risk_free", 0), min_fills=3)
    summed, plain = (Scoresheet(scoring, spans, CELLS, [(5, 20)]) for _ in range(2))
    summed.sweep(Candidates(market), [targets.astype(np.uint8)], rules)
    plain.add_returns(0, *by_the_account(market, targets, rules, plain.windows.edges))
    assert_allclose(summed.scores, plain.scores, rtol=1e-8, atol=1e-9)
    assert_array_equal(summed.eligible, plain.eligible)
    assert_allclose(summed.moments, plain.moments, rtol=1e-6, atol=1e-12)


@pytest.mark.parametrize("seed", range(48))
def test_any_targets_on_proportional_terms(seed):
    market = random_market(seed, TERMS[seed // 6 % 4], legs=1 + seed % 2, bars_a_session=[1, 1, 4][seed % 3])
    targets, rules = random_targets(market, [0, 1, -1, 0.3, 2], seed), plain_rules()
    rules[:, SIZE] = np.resize([1, 0.5, 30], CELLS)
    rules[::7, MAX_BARS] = 3 * (seed % 4 == 0)
    if seed % 2:
        second = targets * -0.5
        second[::3] = random_targets(market, [0, 0.5], seed + 1)[::3]
        targets = np.hstack([targets, second])
    assert (assert_agree(market, targets, targets, rules) == -1).any()


@pytest.mark.parametrize("seed", range(8))
def test_packed_targets(seed):
    legs = 1 + seed % 2
    market = random_market(
        seed, {"borrow_rate": 0.2 * (seed > 5)}, legs=legs, bars_a_session=[1, 5][seed // 2 % 2]
    )
    first, second = (random_targets(market, [0, 1], seed + condition) for condition in (0, 1))
    levels = np.random.default_rng(seed).choice([0, 0, 1, -0.5], (CELLS, 4, legs))
    targets = np.array(
        [own[number].T for own, number in zip(levels, (first + 2 * second)[:, 0], strict=True)]
    )
    tile = Packed(packed(np.hstack([first, second])), levels, False)
    assert_array_equal(tile.targets(len(market.session)), targets)
    assert_agree(market, np.ascontiguousarray(targets), tile, plain_rules())


def test_a_later_ruin_changes_no_earlier_bit():
    market, edges = random_market(2, {}), np.zeros(0, np.int64)
    targets = random_targets(market, [0, 1, -0.7], 0)
    reckless = targets.copy()
    reckless[:, :, 50:] = 500
    calm, ruined = (by_shortcut(market, each, plain_rules(), edges)[0] for each in (targets, reckless))
    assert (ruined == -1).any()
    assert_array_equal(calm[:, :50], ruined[:, :50])


@pytest.mark.parametrize("name", ExecutionSettings.model_fields)
def test_every_execution_setting_gives_the_accounts_returns(name):
    assert name in TURNED_ON, "give the new setting a value here, and a feature in simulation/features.py"
    value, needed = TURNED_ON[name]
    returns = []
    for terms in (needed, needed | {name: value}):
        settings, found = ExecutionSettings.model_validate({"cost_bps": 0} | terms), []
        params = np.tile(np.array([*settings.rules().values(), settings.max_leverage], float), (CELLS, 1))
        for seed, futures in enumerate([False, False, True]):
            market = random_market(seed, terms, futures=futures)
            long_or_flat, any_target = (
                random_targets(market, levels, seed) for levels in ([0, 1], [0, -1, 0.4])
            )
            found.append(assert_agree(market, long_or_flat, long_or_flat.astype(np.uint8), params).ravel())
            found.append(assert_agree(market, any_target, any_target, params).ravel())
        returns.append(np.concatenate(found))
    assert np.allclose(*returns) == (name in ONLY_IN_THE_SHARED_ACCOUNT | ONLY_FOR_ORDERS)


@pytest.mark.parametrize("shortcut", [LONG_FLAT, REBASED])
def test_no_shortcut_takes_a_setting_that_it_has_not_heard_of(shortcut):
    class Later(ExecutionSettings):
        minimum_fee: float = 0.0

    plain, novel = (random_market(0, {"minimum_fee": fee}, model=Later) for fee in (0, 1))
    assert shortcut.covers(plain.features, plain_rules()).all()
    assert not shortcut.covers(novel.features, plain_rules()).any()


@pytest.mark.parametrize("seed", range(36))
def test_risk_sizing_and_rolls(seed):
    sizing = [{"sizing": "atr"}, {"sizing": "volatility", "resize": "never", "volatility_bars": 5}, {}][
        seed % 3
    ]
    legs, rolls = 1 + (seed % 6 == 0), seed % 5 != 1
    terms = TERMS[seed % 4] | sizing | {"size": 0.1} | ({"fill": "next_open"} if rolls and seed % 2 else {})
    market = random_market(seed, terms, legs=legs, futures=rolls, rolls=rolls)
    if market.exposure.size and seed % 4 == 2:  # As after a long halt
        market.exposure[:, 40:45] = np.nan
    targets, rules = random_targets(market, [-1, -0.3, 0, 0.5, 1, 9], seed), plain_rules()
    rules[:, SIZE], rules[:, SIZE + 1] = [0.02, 0.2, 0.5][seed % 3], 1.5 if seed % 3 == 1 else np.inf
    targets = np.concatenate([targets, -targets][:legs], axis=1)
    assert_agree(market, targets, targets, rules)
    assert REBASED.covers(market.features, rules).all() or (rolls and (seed % 4 == 1 or seed % 2 == 0))


def test_a_long_position_is_ruined_within_a_session_on_prices_below_zero():
    """A future that was adjusted by differences has such prices, and buying it then adds to the cash."""
    market = random_market(1, {"sizing": "atr", "size": 0.1}, bars_a_session=4, futures=True)
    prices = ("open", "high", "low", "close", "mark")
    market = market._replace(**{name: frozen(getattr(market, name) - 1000) for name in prices})
    targets, rules = random_targets(market, [0, 1], 1), plain_rules()
    rules[:, SIZE] = np.linspace(0.2, 1, CELLS)
    assert (assert_agree(market, targets, targets, rules) == -1).any()
