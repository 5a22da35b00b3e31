"""Results side by side, against pandas and a published interval's formula."""

import json

import numpy as np
import pandas as pd
import pytest

import wfo_dist
from tests.bars import daily_bars
from tests.studies import small_study, wfo
from wfo_dist.errors import InputError

BARS = daily_bars(1500)


def sharpe(returns, rate=0.0, year=252):
    return (returns.mean() - rate / year) / returns.std() * year**0.5


def test_figures_are_those_of_the_common_dates_and_nothing_is_counted(tmp_path):
    studies = small_study(), small_study(validation={"train": 400}, execution={"risk_free": 0.03})
    first, second = (
        wfo_dist.run(study, {"A": BARS}, out=tmp_path / name)
        for study, name in zip(studies, "ab", strict=True)
    )
    counted = wfo_dist.trials()["trials"]
    ran = wfo("compare", tmp_path / "a", tmp_path / "b", "--json")
    summary, both = (
        json.loads(ran.out),
        pd.concat([first.oos, second.oos], axis=1, join="inner", keys=["a", "b"]),
    )
    assert summary["sessions"] == len(both) == len(second.oos) < len(first.oos)
    expected = [sharpe(both.a), sharpe(both.b, 0.03)]
    assert [run["sharpe"] for run in summary["runs"]] == pytest.approx(expected)
    (pair,), rho = summary["pairs"], both.a.corr(both.b)
    assert (pair["correlation"], pair["sharpe_difference"]) == pytest.approx((rho, expected[0] - expected[1]))
    # Memmel (2003): for small Sharpe ratios the difference has a variance of (2 - 2 rho) / n a session.
    width = 2 * 1.96 * ((2 - 2 * rho) / len(both) * 252) ** 0.5
    assert np.diff(pair["sharpe_interval"])[0] == pytest.approx(width, rel=0.15)
    assert "whose correlation is" in wfo("compare", tmp_path / "a", tmp_path / "b", "--out", tmp_path).out
    assert f'<td data-n="{pair["sharpe_difference"]:.10g}">' in (tmp_path / "compare.html").read_text("utf-8")
    assert wfo_dist.trials()["trials"] == counted

    compared = wfo_dist.compare(first, second)
    np.testing.assert_allclose(compared.returns, both, atol=1e-15)
    assert list(compared.runs.index) == ["study", "study (2)"] and len(compared.pairs) == 1
    assert compared.figure().data[1].y[-1] == pytest.approx((1 + both.b).prod())


def test_sessions_that_only_one_has_are_compounded_and_not_dropped():
    @wfo_dist.strategy(warmup=0)
    def hold(bars):
        return np.ones(len(bars))

    study = {"strategy": {"use": hold}, "execution": {"cost_bps": 0}}
    daily, weekly = (wfo_dist.backtest(study, data={"A": bars}) for bars in (BARS, BARS[4::5]))
    compared = wfo_dist.compare(daily, weekly)
    np.testing.assert_allclose(*compared.returns.iloc[1:].to_numpy().T, atol=1e-12)
    assert compared.runs.sharpe.iloc[0] == pytest.approx(sharpe(compared.returns.iloc[:, 0], year=365.25 / 7))
    assert list(compared.runs.kind) == ["In-sample"] * 2


def test_results_without_common_dates_are_refused_with_their_spans():
    early, late = (wfo_dist.run(small_study(), {"A": bars}) for bars in (BARS[:500], BARS[500:]))
    with pytest.raises(InputError, match=r"0 sessions in common.*2000-11-20 to 2001-11-30"):
        wfo_dist.compare(early, late)
    with pytest.raises(InputError, match="from 2 to 50"):
        wfo_dist.compare(early)
