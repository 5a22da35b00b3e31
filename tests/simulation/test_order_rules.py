"""What fills when, on a few bars written out: Orders, waiting after an exit, round trips and refusals."""

import numpy as np
import pandas as pd
import pytest

import wfo_dist
from tests.bars import daily_bars, intraday_bars, market
from tests.simulation.scripts import backtest, frame_of, given_orders
from tests.studies import small_study
from tests.walk_forward.comparing import assert_round_trips_add_up
from wfo_dist import Orders, WfoError, limit, stop
from wfo_dist.indicators import highest, lowest, on_longer_bars, sma

QUIET, NONE = (100, 101, 99, 100), np.nan


def fills(bar, **orders):
    """Of orders that are given on the bar before."""
    given = {name: order if isinstance(order, tuple) else (None, order) for name, order in orders.items()}
    columns = {name: (make, [NONE, price, NONE]) for name, (make, price) in given.items()}
    trades = given_orders(frame_of([QUIET, QUIET, bar], [0] * 3), columns).trades
    return list(zip(np.sign(trades["position"]), trades["price"], strict=True))


@pytest.mark.parametrize(
    ("bar", "orders", "expected"),
    [
        ((100, 102, 99, 101), {"buy": (stop, 102)}, [(1, 102)]),
        ((103, 104, 99, 101), {"buy": (stop, 102)}, [(1, 103)]),
        ((100, 101, 98, 99), {"buy": (limit, 98)}, []),
        ((98, 101, 98, 99), {"buy": (limit, 98)}, [(1, 98)]),
        ((100, 103, 97, 99), {"buy": (stop, 102), "sell": (stop, 98)}, [(1, 102)]),
        ((100, 103, 97, 103), {"buy": (stop, 102), "stop_loss": 98}, [(1, 102), (0, 98)]),
        ((100, 106, 99, 101), {"buy": (stop, 102), "take_profit": 105}, [(1, 102), (0, 105)]),
        ((100, 106, 97, 101), {"buy": (limit, 98), "take_profit": 105}, [(1, 98)]),
        ((100, 106, 97, 106), {"buy": (limit, 98), "take_profit": 105}, [(1, 98), (0, 105)]),
        ((94, 99, 93, 99), {"buy": (limit, 98), "stop_loss": 95}, [(1, 94), (0, 94)]),
        ((100, 103, 97, 101), {"buy": (stop, 102), "short": (stop, 98)}, [(1, 102), (-1, 98)]),
        ((100, 103, 97, 99), {"buy": (stop, 102), "short": (stop, 98)}, [(-1, 98), (1, 102)]),
    ],
)
def test_one_bar(bar, orders, expected):
    assert fills(bar, **orders) == expected


def test_each_add_is_sized_like_the_first_entry():
    frame = frame_of(
        [QUIET, QUIET, (110, 111, 109, 110), (121, 122, 120, 121), (130, 131, 129, 130)], [0] * 5
    )
    trades = given_orders(frame, {"buy": (None, [1] * 5)}, max_adds=2, size=0.25).trades
    assert (trades["units"] * trades["price"]).tolist() == pytest.approx(
        [0.25, 0.25 * 1.025, 0.25 * 1.078125]
    )


def test_a_round_trip_counts_only_the_prices_that_it_saw():
    bars = [QUIET, (100, 103, 90, 102.5), (103, 112.2, 99.96, 104), (104, 120, 95, 96), (96, 97, 95, 96)]
    orders = {"buy": (stop, [102, *[NONE] * 4]), "sell": (stop, [NONE, NONE, 100, NONE, NONE])}
    result = given_orders(frame_of(bars, [0] * 5), orders)
    (trip,) = result.round_trips.to_dict("records")
    assert trip == {
        **{"symbol": "X", "side": "long", "reason": "signal", "bars_held": 2},
        **{"entry_time": pd.Timestamp("2021-01-05"), "exit_time": pd.Timestamp("2021-01-07")},
        **{"entry_price": 102, "exit_price": 100, "units": pytest.approx(1 / 102)},
        **{"profit": pytest.approx(-2 / 102), "best_excursion": pytest.approx(0.1)},
        "worst_excursion": pytest.approx(-0.02),
    }


@pytest.mark.parametrize(
    ("reentry", "entries"),
    [("new_signal", [1, 7]), ("any_change", [1, 4, 7]), (0, [1, 3, 7]), (2, [1, 5, 7])],
)
def test_when_a_target_enters_again_after_a_stop(reentry, entries):
    bars = [QUIET, QUIET, (100, 101, 90, 100), *[QUIET] * 5]
    frame = frame_of(bars, [1, 1, 1, 0.9, 0.9, 0, 1, 1])
    result = backtest(frame, data={"trust_opens": True}, stop_loss=0.05, reentry=reentry)
    assert result.round_trips["entry_time"].tolist() == frame.index[entries].tolist()


def test_a_filter_that_stays_on_trades_every_session_with_flat_at_close():
    frame = intraday_bars(30).assign(script0=1.0)
    trips = backtest(frame, flat_at_close=True).round_trips
    assert trips["entry_time"].tolist() == frame.index[1::26].tolist()
    assert len(backtest(daily_bars(30).assign(script0=1.0), flat_at_close=True).round_trips) == 29


@pytest.mark.parametrize(
    "validation",
    [
        {"scheme": "anchored"},
        {"scheme": "cpcv", "train": None, "test": None},
        {"scheme": "instrument_kfold", "groups": 2, "train": None, "test": None},
    ],
    ids=lambda validation: validation["scheme"],
)
@pytest.mark.parametrize("scope", ["instrument", "portfolio"])
def test_orders_score_as_the_targets_that_they_amount_to(validation, scope):
    def as_targets(bars, fast: int, slow: int):
        return sma(bars.close, fast) > sma(bars.close, slow)

    def as_orders(bars, fast: int, slow: int):
        return Orders(buy=as_targets(bars, fast, slow), sell=~as_targets(bars, fast, slow))

    scope = "portfolio" if "groups" in validation else scope
    studies = (
        small_study(strategy={"use": rule}, validation=validation, selection={"scope": scope})
        for rule in (as_targets, as_orders)
    )
    targets, orders = (wfo_dist.run(study, data=market(4, 700), ray="off") for study in studies)
    np.testing.assert_allclose(orders.surface["train_score"], targets.surface["train_score"], rtol=1e-8)
    np.testing.assert_allclose(orders.oos, targets.oos, atol=1e-12)
    assert_round_trips_add_up(orders)


def test_levels_that_are_traced_as_two_terms_score_as_plain_calls_do():
    def traced(bars, entry: int, risk: float, reward: float):
        top, bottom, unit = highest(bars.high, entry), lowest(bars.low, entry), sma(bars.high - bars.low, 5)
        stops = top - risk * unit, bottom + risk * unit
        return Orders(
            buy=stop(top), short=stop(bottom), stop_loss=stops, take_profit=(top + reward * unit, None)
        )

    def called(bars, entry: int, risk: float, reward: float):
        return traced(bars, entry, risk, reward) if len(bars.close.tolist()) else None

    params = {"entry": [3, 5, 9, 14], "risk": [0.3, 0.6, 1.0, 2.0], "reward": [0.2, 0.5, 1.0, 2.0, 4.0]}
    one, other = (
        wfo_dist.run(small_study(strategy={"use": rule}) | {"params": params}, data=market(1, 400), ray="off")
        for rule in (traced, called)
    )
    assert one.summary["tracing"] != other.summary["tracing"]
    pd.testing.assert_frame_equal(one.surface, other.surface, check_exact=True)
    pd.testing.assert_frame_equal(one.trades, other.trades, check_exact=True)


def test_cutting_the_data_changes_no_earlier_return_of_a_scan():
    study = small_study(strategy={"use": "limit_reversion"}, execution={"max_positions": 2})
    study["params"], frames = {"trend": 20, "dip": [0.1, 0.4], "entry": 50}, market(6, 600)
    whole = wfo_dist.run(study, data=frames, ray="off")
    cut = wfo_dist.run(study, data={symbol: frame[:447] for symbol, frame in frames.items()}, ray="off")
    assert whole.positions.groupby("session").size().max() == 2
    np.testing.assert_array_equal(cut.oos, whole.oos[: len(cut.oos)])


@pytest.mark.parametrize(
    ("rule", "execution", "message"),
    [
        (lambda bars: Orders(buy=stop(np.roll(bars.high, -1))), {}, "looks ahead"),
        (
            lambda bars: Orders(buy=bars.close > 0, stop_loss=bars.close * 0 + bars.low.min()),
            {},
            "looks ahead",
        ),
        (lambda bars: Orders(buy=highest(bars.high, 5)), {}, r"Write stop\(price\)"),
        (lambda bars: Orders(buy=stop(bars.close > 0)), {}, "a condition where it takes a price"),
        (lambda bars: Orders(buy=stop(bars.close / 0)), {}, "infinite"),
        (lambda bars: Orders(buy=True, stop_loss=stop(bars.low)), {}, "Leave out stop or limit"),
        (lambda bars: Orders(buy=True), {"rebalance": "1w"}, "rebalance acts on targets"),
        (lambda bars: Orders(buy=True), {"reentry": 2}, "reentry is for targets"),
        (lambda bars: bars.close > 0, {"max_adds": 1}, "max_adds is for"),
        (lambda bars: bars.close > 0, {"max_positions": 1}, "gives targets"),
        (lambda bars: on_longer_bars(bars, "1w", lambda _: bars.close) > 0, {}, "longer bars alone"),
    ],
)
def test_refusals(rule, execution, message):
    study = small_study(strategy={"use": rule}, execution=execution) | {"params": {}}
    with pytest.raises(WfoError, match=message):
        wfo_dist.backtest(study, data=market(1, 300))
