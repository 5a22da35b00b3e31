"""The benchmarks and factors that a study must beat."""

import numpy as np
import pytest
from pytest import approx

import wfo_dist
from tests.assessment.studies import hinted_bars, study
from wfo_dist.errors import DataError

BARS = hinted_bars(1500)
# What following the hint earns, as a published factor would have it, and something unrelated.
FACTOR = (np.sign(BARS.hint.shift()) * BARS.close.pct_change()).fillna(0).rename("factor")
NOISE = hinted_bars(1500, seed=5).close.pct_change().fillna(0).rename("noise")


def against(folder, **benchmarks):
    tables = study(params={"threshold": 0.1}, evidence={"benchmarks": benchmarks}) | {"folder": folder}
    return wfo_dist.run(tables, BARS).summary


def test_a_study_must_beat_its_benchmark_too_and_stays_the_same_specification(tmp_path):
    for moves in (FACTOR, NOISE):
        (100 * (1 + moves).cumprod()).rename("close").to_csv(
            tmp_path / f"{moves.name}.csv", index_label="date"
        )
    beaten, unbeaten = against(tmp_path, index="noise.csv"), against(tmp_path, index="factor.csv")
    assert (beaten["verdict"], unbeaten["verdict"]) == ("pass", "inconclusive")
    assert beaten["specification"] == unbeaten["specification"]
    assert "The return beyond index is significant" in " ".join(beaten["reasons"])
    scores = beaten["evidence"]["tests"]["scores"]
    assert scores["benchmarks"] == approx(scores["sharpe"], abs=0.2)


def test_a_benchmark_that_misses_the_holdout_does_not_spend_the_look(tmp_path):
    held_back = {"holdout_from": BARS.index[-60].date()}
    tables = study(params={"threshold": 0.1}, evidence={"benchmarks": {"index": "index.csv"}})
    tables |= {"folder": tmp_path, "validation": tables["validation"] | held_back}
    prices = (100 * (1 + NOISE).cumprod()).rename("close")
    prices[:-60].to_csv(tmp_path / "index.csv", index_label="date")
    with pytest.raises(DataError, match="covers at least 90%"):
        wfo_dist.holdout(tables, BARS)
    prices.to_csv(tmp_path / "index.csv", index_label="date")
    summary = wfo_dist.holdout(tables, BARS).summary
    assert not summary["holdout"]["repeated"] and summary["evidence"]["tests"]["scores"]["benchmarks"] > 0


@pytest.mark.parametrize("dated", ["D", "ME", "MS"])
def test_factors_in_percent_explain_the_returns_at_any_frequency(dated, tmp_path):
    factors = NOISE.to_frame().join(FACTOR)
    factors = factors if dated == "D" else (1 + factors).resample(dated).prod() - 1
    (100 * factors).to_csv(tmp_path / "factors.csv", index_label="date")
    both = {name: {"path": "factors.csv", "values": "percent"} for name in factors}
    assert against(tmp_path, noise=both["noise"])["verdict"] == "pass"
    assert abs(against(tmp_path, **both)["evidence"]["tests"]["scores"]["benchmarks"]) < 2


@pytest.mark.parametrize(
    ("values", "kind", "message"),
    [
        (FACTOR, "prices", 'set values = "returns"'),
        (100 * FACTOR, "returns", 'Set "percent"'),
        (FACTOR[:900], "returns", "covers at least 90%"),
    ],
)
def test_a_file_that_cannot_serve_is_refused_before_anything_is_counted(values, kind, message, tmp_path):
    values.to_csv(tmp_path / "factor.csv", index_label="date")
    with pytest.raises(DataError, match=message):
        against(tmp_path, factor={"path": "factor.csv", "values": kind})
    assert wfo_dist.trials()["trials"]["global"] == 0
