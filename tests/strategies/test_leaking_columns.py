"""A column of the bars that was worked out from later prices stops a strategy that reads it."""

import numpy as np
import pytest
from sklearn.linear_model import Ridge

import wfo_dist
from tests.bars import daily_bars
from wfo_dist.errors import DataError
from wfo_dist.ledger.identity import data_settings
from wfo_dist.strategies.foresight import leak_in
from wfo_dist.study.data import DataSettings

BARS = daily_bars(1500)
CLOSE = BARS.close
COMING = CLOSE.pct_change().shift(-1)
NOISE = np.random.default_rng(1).normal(0, COMING.std(), len(BARS))
SCORE = (CLOSE - CLOSE.mean()) / CLOSE.std()
LEAKS = {
    "next close": CLOSE.shift(-1),
    "next high": BARS.high.shift(-1),
    "next return": COMING,
    "next return with noise": COMING + NOISE,
    "return of the next month": CLOSE.pct_change(21).shift(-21),
    "label": COMING > 0,
    "label of a large rise in a month": CLOSE.pct_change(21).shift(-21) > 0.03,
    "centred mean": CLOSE.rolling(21, center=True).mean(),
    "distance from a centred mean": CLOSE / CLOSE.rolling(5, center=True).mean(),
    "highest of the next week": CLOSE.rolling(5).max().shift(-5),
    "z-score": SCORE.round(5),
    "z-score with its end held out": SCORE[:1000],
    "z-score of the volume": (BARS.volume - BARS.volume.mean()) / BARS.volume.std(),
}
HONEST = {
    "mean": CLOSE.rolling(21).mean(),
    "return": CLOSE.pct_change(),
    "return so far": CLOSE / CLOSE.iloc[0] - 1,
    "trend": CLOSE.shift(20) < CLOSE,
    "rolling z-score": (CLOSE - CLOSE.rolling(60).mean()) / CLOSE.rolling(60).std(),
    "in pence": CLOSE * 100,
    "weekday": CLOSE * 0 + CLOSE.index.day_of_week,
    "a signal with a Sharpe ratio of 3": COMING + 5 * NOISE,
}


@wfo_dist.strategy(warmup=0)
def follow(bars, column: str = "extra"):
    return bars.frame[column] > bars.close


@wfo_dist.strategy(warmup=0)
def follow_second_leg(bars):
    return np.zeros(len(bars)), bars.legs[1]["extra"] > bars.legs[1].close


@wfo_dist.portfolio(warmup=0)
def follow_all(market):
    return (market["extra"] > market.close) / 2


def backtest(use, frames, store, params=None, **data):
    study = {"strategy": {"use": use}, "data": data, "execution": {"cost_bps": 0}}
    return wfo_dist.backtest(study, params or {}, frames, store)


@pytest.mark.parametrize("name", [*LEAKS, *HONEST])
def test_which_columns_leak(name):
    values = (LEAKS | HONEST)[name].to_numpy(float)
    assert bool(leak_in(values, CLOSE.to_numpy()[: len(values)])) == (name in LEAKS)


def test_only_a_column_that_is_read_is_refused_and_the_setting_accepts_it(tmp_path):
    frames = {"X": BARS.assign(extra=CLOSE.shift(-1), slow=HONEST["mean"])}
    with pytest.raises(DataError, match=r"""column 'extra' of X.*known_at_close = \["extra"\]"""):
        backtest(follow, frames, tmp_path)
    assert backtest(follow, frames, tmp_path, known_at_close=["extra"]).summary["oos"]["sharpe"] > 5
    plain, named = (
        backtest(follow, frames, tmp_path, {"column": "slow"}, **data).summary
        for data in ({}, {"known_at_close": ["slow"]})
    )
    assert plain["oos"] == named["oos"]
    assert data_settings(DataSettings(known_at_close=["slow"])) == data_settings(DataSettings())


@pytest.mark.parametrize(
    ("use", "data"), [(follow_second_leg, {"legs": {"P": ["A", "X"]}}), (follow_all, {})]
)
def test_a_leg_or_a_portfolio_that_reads_one(use, data, tmp_path):
    frames = {"A": daily_bars(1500, seed=1), "X": BARS.assign(extra=CLOSE.shift(-1))}
    with pytest.raises(DataError, match="column 'extra' of X"):
        backtest(use, frames, tmp_path, **data)


def test_a_model_s_features_may_not_read_one(tmp_path):
    @wfo_dist.model(estimator=Ridge(), horizon=1)
    def features(bars):
        return [bars["extra"]]

    study = {
        "strategy": {"use": features},
        "execution": {"cost_bps": 0},
        "validation": {"train": 500, "test": 500, "warmup": 1},
    }
    with pytest.raises(DataError, match="column 'extra' of X"):
        wfo_dist.run(study, {"X": BARS.assign(extra=COMING)}, tmp_path, ray="off")
