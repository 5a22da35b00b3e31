"""Spreads, funding and fees that can be worked out on paper, and the mistakes of unit that are refused."""

import numpy as np
import pandas as pd
import pytest

import wfo_dist
from tests import bars
from tests.portfolios.cases import study_of
from tests.schemes.studies import study
from tests.simulation.features import COSTS, case_with
from tests.simulation.scripts import backtest, frame_of, given_orders
from tests.walk_forward.cases import scripted
from wfo_dist import limit
from wfo_dist.data.bars import PAID
from wfo_dist.errors import InputError

PAYMENTS = {"series": "funding", "unit": "fraction"}


def quoted(bids, spreads, targets):
    """As a dealer's file is, with only bids and asks. Each bar has its opening and its closing spread."""
    bid, (opening, closing) = frame_of(bids, targets), np.transpose(spreads)
    widths = {"open": opening, "high": closing, "low": closing, "close": closing}
    columns = {f"Bid{name.title()}": bid[name] for name in widths}
    columns |= {f"Ask{name.title()}": bid[name] + width for name, width in widths.items()}
    return pd.DataFrame(columns).assign(script0=bid["script0"])


def write_payments(folder, times, rates, **settings):
    """As an exchange gives them: in milliseconds, and a few of those late."""
    stamps = times.as_unit("ms").astype("int64") + np.arange(len(times)) % 5
    pd.DataFrame({"fundingTime": stamps, "fundingRate": rates}).to_csv(folder / "funding.csv", index=False)
    series = {"path": str(folder / "funding.csv"), "lag": "0d", "payments": True} | settings
    return {"series": {"funding": series}, "timezone": "UTC", "sessions_per_year": 365}


def test_a_buy_pays_the_ask_and_a_sale_gets_the_bid():
    bids = [(100, 102, 99, 101), (102, 104, 101, 103), (104, 106, 103, 105), (106, 107, 104, 105)]
    frame = quoted(bids, [(0.1, 0.2), (0.3, 0.4), (0.5, 0.6), (0.7, 0.8)], [1, 1, 0, 0])
    at_opens, at_closes = (
        backtest(frame, spread="quotes", fill=fill) for fill in ("next_open", "next_close")
    )
    np.testing.assert_allclose(at_opens.trades["price"], [102.3, 106])
    np.testing.assert_allclose(at_closes.trades["price"], [103.4, 105])
    assert at_opens.summary["oos"]["total_return"] == pytest.approx(106 / 102.3 - 1)


def test_a_resampled_bar_opens_with_its_first_spread():
    bids = [(100 + n, 102 + n, 99 + n, 100.5 + n) for n in range(15)]
    frame = quoted(bids, [(0.9 if n % 5 == 0 else 0.1, 0.1) for n in range(15)], [1] * 15)
    result = backtest(frame, data={"resample": "1w"}, spread="quotes")
    np.testing.assert_allclose(result.trades["price"], [105.9])


@pytest.mark.parametrize(("amount", "unit"), [(0.2, "price"), (20, "ticks"), (40, "bp"), (0.4, "percent")])
def test_each_unit_of_a_spread(amount, unit):
    frame = frame_of([50, 50, 50], [-1, 0, 0]).assign(**{"<SPREAD>": amount})
    result = backtest(frame, spread={"series": "spread", "unit": unit}, tick=0.01)
    np.testing.assert_allclose(result.trades["price"], [49.9, 50.1])


def test_only_a_limit_that_rests_is_a_maker():
    # The first limit rests until the price falls to it. The second is marketable at the open, as is its exit.
    prices = [
        (100, 101, 99, 100),
        (100.5, 101, 97, 99),
        (99.5, 104, 98, 102),
        (95, 96, 94, 95.5),
        (105, 106, 104, 105.5),
    ]
    orders = {"buy": (limit, [98, np.nan, 98, np.nan, np.nan]), "take_profit": (None, [103] * 5)}
    trades = given_orders(frame_of(prices, [0] * 5), orders, cost_bps=10, maker_bps=-2).trades
    assert list(trades["price"]) == [98, 103, 95, 105]
    np.testing.assert_allclose(
        trades["cost"] / (trades["units"] * trades["price"]).abs(), [-2e-4, -2e-4, 1e-3, 1e-3]
    )


@pytest.mark.parametrize(("capital", "costs"), [(1_000, [5, 5]), (100_100, [100, 110])])
def test_a_minimum_commission(capital, costs):
    frame = frame_of([100, 110, 110], [1, 0, 0])
    result = backtest(frame, fill="close", cost_bps=10, min_commission=5, capital=capital)
    np.testing.assert_allclose(result.trades["cost"] * capital, costs)
    assert result.summary["account"]["equity"] * capital == pytest.approx(
        (capital - costs[0]) * 1.1 - costs[1]
    )


def test_an_account_that_cannot_pay_the_minimum_opens_nothing():
    result = backtest(frame_of([100] * 8, [1, 0] * 4), fill="close", min_commission=10, capital=45)
    assert len(result.trades) == 4
    assert np.prod(1 + result.oos) == pytest.approx(5 / 45)
    rotation = study_of({"lookback": 2, "count": 3}, {"min_commission": 10, "capital": 25})
    result = wfo_dist.backtest(rotation, data=bars.market(4, 30, 1))
    assert result.trades.empty
    assert not result.oos.any()


def test_swaps_are_by_side_and_count_the_weekend():
    # Long at Tuesday's and Wednesday's closes, then short at Thursday's, Friday's and Monday's.
    frame = frame_of([100] * 6, [1, 1, -1, -1, -1, -1])
    swap = {"unit": "price", "per": "day"}
    result = backtest(frame, funding_long=swap | {"value": 0.03}, funding_short=swap | {"value": -0.01})
    np.testing.assert_allclose(result.round_trips["profit"], [-0.0006, 0.9994 * 0.0005])
    assert np.prod(1 + result.oos) == pytest.approx(0.9994 * 1.0005)


def test_a_daily_bar_pays_all_three_of_its_payments(tmp_path):
    frame = frame_of([100] * 4, [-1] * 4)
    rates = np.arange(12) * 1e-4
    data = write_payments(tmp_path, pd.date_range("2021-01-04", periods=12, freq="8h"), rates)
    result = backtest(frame, data=data, funding_rate=PAYMENTS)
    np.testing.assert_allclose(np.cumprod(1 + result.oos), [1, 1.0012, 1.0033, 1.0063])


@pytest.mark.parametrize("stamped", ["start", "end"])
def test_funding_at_set_hours_is_paid_on_the_bar_in_which_it_falls(stamped):
    # Short from 06:00 to 12:00, which holds 08:00, and later from 18:00 to 24:00, which holds no such hour.
    frame = frame_of([100] * 12, [-1, 0, 0, 0, 0, 0, -1, 0, 0, 0, 0, 0])
    first = "2021-01-04 06:00" if stamped == "end" else "2021-01-04"
    frame.index = pd.date_range(first, periods=12, freq="6h")
    data = {"timezone": "UTC", "sessions_per_year": 365, "stamped": stamped}
    result = backtest(frame, data=data, funding_rate={"value": 1, "unit": "bp", "per": "8h"})
    np.testing.assert_allclose(result.round_trips["profit"], [1e-4, 0], atol=1e-15)


def test_a_strategy_cannot_read_a_payment_before_it_is_published(tmp_path):
    data = write_payments(tmp_path, pd.date_range("2021-01-04", periods=12, freq="8h"), 1e-4, lag="1d")
    rule = wfo_dist.strategy(warmup=0)(lambda bars: bars[f"funding{PAID}"] > 0)
    with pytest.raises(InputError, match="no column"):
        wfo_dist.backtest(
            study({}, data=data, strategy={"use": rule}) | {"params": {}, "validation": {}},
            data=frame_of([100] * 4, [0] * 4),
        )


def test_later_rows_change_no_earlier_cost(tmp_path):
    case = case_with(COSTS, 3, tmp_path)
    whole = case.run(tmp_path / "store")
    day = f"{whole.oos.index[-20]:%Y-%m-%d}"
    for name in ("rate.csv", "funding.csv"):
        pd.read_csv(tmp_path / name, index_col=0, parse_dates=True)[:day].to_csv(tmp_path / name)
    cut = case._replace(frames={symbol: frame[:day] for symbol, frame in case.frames.items()}).run(
        tmp_path / "other"
    )
    np.testing.assert_array_equal(cut.oos, whole.oos[:day])
    assert cut.summary["specification"] == whole.summary["specification"]


def test_a_position_within_the_day_pays_only_the_payment_that_it_is_held_for(tmp_path):
    hours = pd.date_range("2021-01-04", periods=72, freq="h", tz="UTC", name="time")
    frame = pd.DataFrame(
        {"close": 100.0 + np.arange(72) // 24, "script0": 1.0 * hours.hour.isin([5, 6, 7, 8])}, hours
    )
    data = write_payments(tmp_path, hours[::8], np.arange(9) * 1e-4)
    result = backtest(frame, data=data, funding_rate=PAYMENTS)
    np.testing.assert_allclose(result.oos, [-1e-4, -4e-4, -7e-4])


@pytest.mark.parametrize(
    ("execution", "words"),
    [
        ({"spread": 2}, 'unit = "bp"'),
        ({"spread": {"series": "width", "unit": "points"}}, "execution.tick"),
        ({"spread": {"series": "width", "unit": "ticks"}}, "needs a `tick`"),
        ({"spread": {"series": "width", "unit": "price"}}, "typically 12% of its price"),
        ({"spread": {"series": "widht", "unit": "bp"}}, "width"),
        ({"spread": {"series": "patchy", "unit": "bp"}}, "no value from 2021-01-11"),
        ({"spread": "quotes"}, "BidClose and AskClose"),
        ({"funding_rate": 0.0001}, 'per = "8h"'),
        ({"funding_rate": {"value": 0.01, "unit": "fraction", "per": "8h"}}, "% a year for X"),
        ({"funding_rate": {"series": "width", "unit": "bp", "per": "8h"}}, "payments = true"),
        ({"funding_rate": {"series": "width", "unit": "bp"}}, "payments = true"),
        ({"funding_long": 2.5}, "3% is 0.03"),
        ({"funding_long": -0.03, "funding_short": 0.01}, "negative swap is a positive number"),
        ({"min_commission": 1}, "capital"),
        ({"instruments": {"X": {"min_commission": 1}}}, "capital"),
    ],
)
def test_an_unclear_cost_is_refused(execution, words):
    frame = frame_of([100] * 20, [1] * 20).assign(width=12.0, patchy=[1.0] * 5 + [np.nan] * 15)
    with pytest.raises(InputError, match=words):
        backtest(frame, **execution)


@pytest.mark.parametrize(("adjustment", "unit"), [("difference", "bp"), ("ratio", "price")])
def test_a_spread_must_suit_how_the_prices_were_adjusted(adjustment, unit):
    frame, terms = frame_of([100, 101] * 10, [1] * 20), {"sizing": "atr", "size": 0.01}
    with pytest.raises(InputError, match=r"adjusted by.*spread"):
        backtest(frame, data={"adjustment": adjustment}, spread={"value": 1, "unit": unit}, **terms)


def test_tomorrows_order_is_the_size_that_the_account_will_trade():
    frame = bars.market(1, 70, 3)["S000"][["close"]].assign(script0=[0, 0.5] * 20 + [0] * 29 + [1])
    costs = {"cost_bps": 1, "spread": {"value": 0.5, "unit": "price"}, "min_commission": 9, "capital": 2000}
    terms = study({"train": 45, "test": 10, "warmup": 0}, execution=costs, strategy={"use": scripted})
    (row,) = wfo_dist.orders(
        terms | {"params": {"script": 0}, "selection": {"min_fills": 0, "objective": "total_return"}},
        2000,
        {"X": frame},
        as_of=frame.index[-1].date(),
        lot=1e-6,
        ray="off",
    ).rows
    assert row["quantity"] == pytest.approx(1991 / (frame["close"].iloc[-1] + 0.25), rel=1e-6)


def test_dearer_terms_are_no_further_look():
    frames, dear = bars.market(1, 200, 3), {"value": 40, "unit": "bp"}

    def looks(**execution):
        terms = study({"train": 60, "test": 50}, execution={"capital": 1e4} | execution)
        return wfo_dist.run(terms, frames, ray="off").summary["evidence"]["tests"]["looks"]

    looks(spread=dear, min_commission=30, funding_long=0.2, maker_bps=20)
    looks(spread=dear | {"value": 10})
    assert looks() == 1
    # Funding that may be received can flatter a result.
    looks(funding_rate={"value": -0.01, "unit": "percent", "per": "8h"})
    assert looks() == 2
