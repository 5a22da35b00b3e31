"""Look-ahead through data that a rule reaches other than by its bars, as rules in notebooks do."""

from dataclasses import dataclass
from functools import cache, partial
from types import SimpleNamespace

import numba
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import wfo_dist
from tests.strategies.made_up import grid, load, walk
from wfo_dist.errors import StrategyError
from wfo_dist.indicators import indicator, sma
from wfo_dist.strategies import check_causality, load_strategy, strategy
from wfo_dist.strategies.foresight import Foresight

WALK = walk(1500)
FRAME = pd.DataFrame(dict(WALK.columns), pd.DatetimeIndex(WALK.time, name="date"))
CLOSE = FRAME.close.to_numpy()
CENTRED = FRAME.close.rolling(21, center=True, min_periods=1).mean()
RESEARCH = FRAME.assign(mean=FRAME.close.rolling(21).mean(), coming=FRAME.close.pct_change(5).shift(-5))


def check(rule, instrument=WALK, reruns=12, **settings):
    check_causality(load(rule), instrument, grid(n=[21]), seed=0, reruns=reruns, **settings)


def above(bars, close, n, centred):
    return close.rolling(n, center=centred, min_periods=1).mean().reindex(bars.time).to_numpy() > bars.close


def from_global():
    return FRAME.close


@dataclass(frozen=True, slots=True)
class Holder:
    frame: pd.DataFrame

    def __call__(self):
        return self.frame.close


class Market:
    frame = FRAME

    @property
    def close(self):
        return self.frame.close


def held(value, read):
    return lambda: read(value)


def by_time(values):
    return pd.Series(values, WALK.time[: len(values)])


def from_polars():
    polars = pytest.importorskip("polars")
    return held(polars.from_pandas(FRAME.reset_index()), lambda x: x.to_pandas().set_index("date").close)


LONG = pd.concat({"OTHER": FRAME * 2, "WALK": FRAME}, names=["symbol"])
SOURCES = {
    "global": from_global,
    "default": lambda frame=FRAME: frame.close,
    "keyword default": lambda *, frame=FRAME: frame.close,
    "nested": held({"daily": [(FRAME,)]}, lambda x: x["daily"][0][0].close),
    "attribute": held(SimpleNamespace(frame=FRAME), lambda x: x.frame.close),
    "slots": Holder(FRAME),
    "method": Holder(FRAME).__call__,
    "class": held(Market(), lambda x: x.close),
    "partial": partial(lambda frame: frame.close, FRAME),
    "cached": cache(from_global),
    "indicator": indicator(from_global),
    "date column": held(FRAME.reset_index(), lambda x: x.set_index("date").close),
    "text dates": held(FRAME.set_axis(FRAME.index.astype(str)), lambda x: by_time(x.close.to_numpy())),
    "zoned": held(FRAME.tz_localize("Asia/Tokyo").tz_convert("UTC"), lambda x: by_time(x.close.to_numpy())),
    "newest first": held(FRAME[::-1], lambda x: x.close.sort_index()),
    "several symbols": held(LONG, lambda x: x.loc["WALK"].close),
    "array": held(CLOSE, by_time),
    "array and index": held((FRAME.index, CLOSE + 0.001), lambda x: pd.Series(x[1], x[0])),
    "matrix": held(FRAME.to_numpy().T, lambda x: by_time(x[3])),
    "list": held(CLOSE.tolist(), by_time),
    "dict": held(FRAME.close.to_dict(), pd.Series),
    "dict by date": held(
        dict(zip(FRAME.index.date, CLOSE + 0.001, strict=True)), lambda x: by_time([*x.values()])
    ),
    "arrow": held(pa.table(FRAME.reset_index()), lambda x: x.to_pandas().set_index("date").close),
    "polars": None,
}


@pytest.mark.parametrize("name", SOURCES)
def test_a_centred_mean_of_captured_data_is_refused_and_a_trailing_one_is_not(name):
    source = SOURCES[name] or from_polars()
    before = source().copy()
    check(lambda bars, n: above(bars, source(), n, False))
    with pytest.raises(StrategyError, match=r"looks ahead.* the same rows of `.*centred"):
        check(lambda bars, n: above(bars, source(), n, True))
    assert source().equals(before)


PREPARED = {
    "centred": CENTRED - FRAME.close,
    "long centred": FRAME.close.rolling(201, center=True).mean() - FRAME.close,
    "condition": CENTRED.gt(FRAME.close),
    "lagged too little": (CENTRED - FRAME.close).shift(5),
    "tomorrow": FRAME.close.shift(-1) - FRAME.close,
    "week's end": FRAME.close.resample("W", label="left").last().diff(),
}


@pytest.mark.parametrize("name", PREPARED)
def test_a_series_prepared_from_later_bars_is_refused(name):
    signal = PREPARED[name]
    with pytest.raises(StrategyError, match=r"depends on `signal`, which foretells.*\[data.series\]"):
        check(lambda bars, n: signal.reindex(bars.time, method="ffill").to_numpy() > 0, reruns=2048)


def test_an_array_prepared_from_later_bars_is_refused_though_the_bars_end_earlier():
    centred = CENTRED.to_numpy()

    @numba.njit
    def compiled(close):
        return centred[: len(close)] > close

    for rule in (lambda bars, n: centred[: len(bars)] > bars.close, lambda bars, n: compiled(bars.close)):
        for instrument in (WALK, WALK.take(slice(1200))):
            with pytest.raises(StrategyError, match="foretells"):
                check(rule, instrument)


def test_a_days_close_is_not_known_during_the_day():
    minutes = walk(6000, per_session=12)
    daily = pd.Series(minutes.columns["close"], minutes.time).resample("D").last()
    check(lambda bars, n: daily.shift(1).reindex(bars.session).to_numpy() > bars.close, minutes)
    with pytest.raises(StrategyError, match="foretells"):
        check(lambda bars, n: daily.reindex(bars.session).to_numpy() > bars.close, minutes)


def test_honest_uses_of_captured_data_pass():
    meetings, table = FRAME.index[::30], np.linspace(0, 1, 5000)
    rules = [
        lambda bars, n: RESEARCH["mean"].loc[bars.time].to_numpy() > bars.close,
        lambda bars, n: RESEARCH.coming.shift(5).loc[bars.time].to_numpy() > 0,
        lambda bars, n: np.isin(bars.time + np.timedelta64(1, "D"), meetings),
        lambda bars, n: table[-1 - bars.volume.astype(int)],
    ]
    for rule in rules:
        check(rule)


def test_no_honest_series_of_real_bars_is_taken_for_foresight(market_data):
    for path in sorted(market_data.glob("stocks/*.csv"))[:10]:
        close = pd.read_csv(path).rename(columns=str.lower)["close"].dropna()
        honest = [close.rolling(n).mean() - close for n in (2, 20, 200)]
        honest += [close.pct_change().rolling(20).std(), close.diff() > 0, close.rolling(50).max()]
        foresight = Foresight(close.to_numpy(), 0.15)
        assert not any(foresight.lead(series.to_numpy(float)) for series in honest), path.name
        assert foresight.lead(close.rolling(21, center=True).mean().to_numpy()) == 10, path.name


def test_a_traced_rule_may_not_take_a_number_from_the_whole_frame():
    with pytest.raises(StrategyError, match="whole sample"):
        check(lambda bars, n: sma(bars.close, n) < FRAME.close.mean())


def test_a_fit_may_read_captured_data_only_up_to_the_end_of_its_window():
    def rule(bars, fitted, n):
        return bars.close < fitted

    check(strategy(rule, fit=lambda bars: FRAME.close.loc[bars.time].mean()), training=slice(200, 700))
    for fit in (
        lambda bars: FRAME.close.mean(),
        lambda bars: FRAME.close.iloc[0] + RESEARCH.coming.loc[bars.time[-1]],
    ):
        with pytest.raises(StrategyError, match="its `fit` changes"):
            check(strategy(rule, fit=fit), training=slice(200, 700))


def test_a_frame_in_a_helper_module_is_cut(tmp_path):
    FRAME.to_parquet(tmp_path / "bars.parquet")
    (tmp_path / "prices.py").write_text(
        f"import pandas\nALL = pandas.read_parquet('{tmp_path}/bars.parquet')"
    )
    (tmp_path / "rules.py").write_text(
        "import prices\ndef rule(bars):\n    return prices.ALL.close.shift(-1).loc[bars.time] > bars.close"
    )
    with pytest.raises(StrategyError, match=r"looks ahead.*`prices.ALL`"):
        check_causality(load_strategy("rules.py:rule", tmp_path), WALK, grid(), seed=0)


def test_a_run_refuses_a_rule_or_a_model_that_reads_the_notebooks_frame():
    linear = pytest.importorskip("sklearn.linear_model")

    def rule(bars, n: int):
        return above(bars, FRAME.close, n, True)

    study = {"params": {"n": [11, 21]}, "execution": {"cost_bps": 0}}
    study["validation"] = {"train": 500, "test": 250, "warmup": 21}
    for use in (rule, wfo_dist.model(rule, estimator=linear.Ridge(), horizon=1)):
        with pytest.raises(StrategyError, match=r"looks ahead.*`FRAME`"):
            wfo_dist.run(study | {"strategy": {"use": use}}, FRAME, ray="off")
