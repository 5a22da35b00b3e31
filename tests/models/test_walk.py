"""Model studies from end to end."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression, Ridge

import wfo_dist as wfo
from tests.bars import daily_bars, intraday_bars, market, ragged_market
from tests.models.studies import ROLLING, Descent, changes, ridge, scaled, study, trending
from wfo_dist import ahead, model

CONFIGS = Path(__file__).parents[2] / "configs"
BARS = daily_bars(500, seed=1)


def by_hand(frames, estimator, horizon, first_test, train=200, test=60, label=lambda change: change):
    """Each instrument's forecasts by a plain loop, from one estimator a fold for all of `frames`."""
    tables = {}
    for symbol, frame in frames.items():
        change = frame.close.pct_change()
        later = frame.close.shift(-horizon) / frame.close - 1
        tables[symbol] = np.column_stack([change.shift(ago) for ago in range(3)]), label(later.to_numpy())
    sessions = len(change)
    forecasts = {symbol: np.full(sessions, np.nan) for symbol in frames}
    for start in range(first_test, sessions + 1, test):
        rows = slice(start - train, start - horizon)
        estimator.fit(*(np.concatenate([table[n][rows] for table in tables.values()]) for n in (0, 1)))
        for symbol, (features, _) in tables.items():
            forecasts[symbol][start - 1 : start + test] = estimator.predict(
                features[start - 1 : start + test]
            )
    return forecasts


@pytest.mark.parametrize(("horizon", "short", "threshold"), [(1, False, 0), (5, True, 0.002)])
def test_forecasts_and_returns_match_a_plain_loop(horizon, short, threshold):
    result = wfo.run(study(ridge(horizon), model={"short": short, "threshold": threshold}), {"A": BARS})
    wanted = by_hand({"A": BARS}, scaled(Ridge()), horizon, 204)["A"]
    table = result.tables["forecasts"].to_pandas()
    np.testing.assert_allclose(table.forecast, wanted[203:-1], rtol=1e-9)
    targets = 1.0 * (wanted > threshold) - short * (wanted < -threshold)
    change = BARS.close.pct_change().to_numpy()[204:]
    assert np.array_equal(np.sign(result.oos.round(12)), targets[203:-1] * np.sign(change))
    assert result.next["A"]["target"] == targets[-1]

    errors = (wanted - (BARS.close.shift(-horizon) / BARS.close - 1)).iloc[203:].dropna()
    found = result.summary["model"]
    assert found["forecasts"]["bias"] == pytest.approx(errors.mean())
    assert found["forecasts"]["error"] == pytest.approx((errors**2).mean() ** 0.5)
    monthly = errors.groupby(BARS.index[204 : 204 + len(errors)].to_period("M")).mean()
    assert [period["bias"] for period in found["periods"]] == pytest.approx(list(monthly))


def test_a_portfolio_pools_its_samples():
    frames = market(3, 400)
    result = wfo.run(study(ridge(2), selection={"scope": "portfolio"}), frames)
    table = result.tables["forecasts"].to_pandas()
    for symbol, wanted in by_hand(frames, scaled(Ridge()), 2, 204).items():
        np.testing.assert_allclose(table.forecast[table.symbol == symbol], wanted[203:-1], rtol=1e-9)
    assert result.summary["trials"]["study"] == 1


@pytest.mark.parametrize("label", [None, lambda bars: ahead(bars.close, 2) > bars.close])
def test_a_classifier_holds_where_up_is_likelier(label):
    use = model(changes, estimator=scaled(LogisticRegression()), horizon=2, label=label)
    found = wfo.run(study(use), {"A": BARS}).tables["forecasts"]["forecast"].to_numpy()
    wanted = by_hand({"A": BARS}, scaled(LogisticRegression()), 2, 204, label=lambda change: change > 0)
    assert np.array_equal(found > 0, wanted["A"][203:-1] > 0)


def test_features_and_hyperparameters_are_axes_and_a_real_edge_is_found():
    params = {"lags": [1, 3], "alpha": [1.0, 1e9], "stop_loss": 0.5}
    result = wfo.run(study(ridge(), params=params, selection={"pick": "best"}), {"A": trending(BARS, 0.8)})
    assert set(result.folds.alpha) == {1.0}
    highest = result.surface.groupby("fold").train_score.max()
    np.testing.assert_allclose(result.folds.train_score, highest, rtol=1e-10)
    assert result.summary["oos"]["sharpe"] > 2


def test_passes_are_trials_and_rejected_folds_stay_flat():
    settings = study(model(changes, estimator=scaled(Descent()), horizon=1), params={"rate": [0.1, 0.3]})
    frames = {"A": trending(BARS, 0.7), "B": BARS[["close"]]}
    learning = settings | {"model": {"passes": 7}}
    assert wfo.plan(learning, frames)["trials"]["study"] == 28
    assert wfo.trials()["trials"]["global"] == 0
    result = wfo.run(learning, frames)
    assert result.summary["trials"] == {"study": 28, "global": 28}
    fits = result.tables["fits"].to_pandas()
    assert list(fits.status == "accepted") == list(result.folds.rate.notna())
    assert set(fits.shuffles[fits.status == "accepted"]) == {19}
    forecast = result.tables["forecasts"].to_pandas()[["symbol", "fold"]].drop_duplicates()
    assert forecast.values.tolist() == fits[fits.status == "accepted"][["symbol", "fold"]].values.tolist()
    assert list(fits.status[fits.symbol == "A"]).count("accepted") >= 3
    for fold in result.folds[result.folds.rate.isna()].itertuples():
        traded = result.trades[result.trades.symbol == fold.symbol].set_index("time").position
        assert not traded[fold.test_start : fold.test_end - pd.Timedelta(days=1)].any()
    assert result.summary["model"]["rejected"]["shuffled"] >= 4
    assert len(result.tables["passes"]) == 7 * len(fits)
    assert wfo.run(settings | {"model": {"passes": 9}}, frames).summary["trials"]["global"] == 36


@pytest.mark.parametrize("scope", ["instrument", "portfolio"])
def test_cutting_the_data_changes_nothing_before_the_cut(scope, tmp_path):
    frames = ragged_market(3, 420, seed=3)
    use = model(changes, estimator=scaled(Descent()), horizon=3)
    tables = {"model": {"passes": 4, "gates": ["gap"], "max_gap": 0.2}, "selection": {"scope": scope}}
    settings = study(use, {"train": 120, "test": 50}, **tables)
    whole = wfo.run(settings, frames)
    assert whole.oos.any()
    for cut in (226, 301):
        last = frames["S000"].index[cut - 1]
        shorter = {symbol: frame[:last] for symbol, frame in frames.items() if frame.index[0] <= last}
        early = wfo.run(settings, shorter, tmp_path / str(cut))
        assert early.oos.equals(whole.oos[:last])
        made = [run.tables["forecasts"].to_pandas().drop(columns="label") for run in (early, whole)]
        assert len(made[0].merge(made[1])) == len(made[0])


def test_only_what_is_new_is_fitted_and_damage_is_mended(tmp_path):
    def work(frame, **tables):
        result = wfo.run(study(ridge(), **tables), {"A": frame}, tmp_path)
        return result.summary["work"]["computed"], result.oos

    assert work(BARS[:430])[0] == 4
    assert work(BARS[:430], execution={"cost_bps": 9}, model={"short": True})[0] == 0
    assert work(BARS[:431])[0] == 1
    computed, whole = work(BARS)
    assert computed == 2
    for path in (tmp_path / "cache" / "searches").glob("*/*"):
        path.write_bytes(path.read_bytes()[:-9])
    computed, mended = work(BARS)
    assert computed == 5
    assert mended.equals(whole)


def test_the_seed_decides_every_random_draw(tmp_path):
    use = model(changes, estimator=RandomForestClassifier(3, n_jobs=2), horizon=1)
    runs = [
        wfo.run(study(use, search={"seed": seed}), {"A": BARS[:300]}, tmp_path / str(n)).tables["forecasts"]
        for n, seed in enumerate((1, 1, 2))
    ]
    assert runs[0].equals(runs[1])
    assert not runs[0].equals(runs[2])


def test_an_intraday_horizon_is_purged_by_the_sessions_it_spans():
    result = wfo.run(study(ridge(30), {"train": 20, "test": 10}), {"A": intraday_bars(45)})
    assert result.summary["settings"]["validation"]["purge"] == 2


def test_features_may_be_a_frame_with_gaps():
    def framed(bars):
        change = bars.frame.close.pct_change()
        return pd.DataFrame({"change": change.where(np.arange(len(bars)) % 7 > 0), "before": change.shift()})

    result = wfo.run(study(model(framed, estimator=Ridge(), horizon=1, warmup=4), ROLLING), {"A": BARS})
    after_gaps = np.arange(203, 499) % 7 == 0
    assert len(result.tables["forecasts"]) == (~after_gaps).sum()
    assert not result.oos[after_gaps].round(12).any()


def test_the_weekly_network(market_data):
    result = wfo.run(CONFIGS / "weekly_network.toml", market_data / "sp500_index.csv")
    fold = result.folds.iloc[0]
    dates = [str(fold[name].date()) for name in ("train_start", "test_start", "test_end")]
    assert dates == ["1987-03-18", "1991-09-04", "1992-02-26"]
    (fit,) = result.tables["fits"].to_pylist()
    assert (fit["training_samples"], fit["withheld_samples"]) == (185, 47)
    assert (len(result.oos), result.summary["trials"]["study"]) == (26, 100)
