"""How often `rotation` and a ranking model pass where ranks can know nothing but each instrument's lasting traits.

python -m benchmarks.portfolio_calibration [--studies 100] [--noise-paths 19] [--case NAME]
"""

import argparse
import tempfile
from typing import Any

import numpy as np
import pandas as pd
from scipy.signal import lfilter

import wfo_dist

YEAR = 252
STUDY: dict[str, Any] = {
    "strategy": {"use": "rotation"},
    "params": {"lookback": [63, 126, 252], "count": [3, 6]},
    "execution": {"cost_bps": 0, "rebalance": "1mo"},
    "validation": {"train": 2 * YEAR, "test": YEAR},
}
CASES: dict[str, dict[str, Any]] = {
    "unlike betas and volatilities": {"drifts": 0.0},
    "and unlike drifts": {"drifts": 0.1},
    "and unlike drifts, long and short": {"drifts": 0.1, "short": True},
    "a real edge": {"drifts": 0.0, "persistence": 0.06, "short": True},
    "a ranking model, with unlike drifts": {"drifts": 0.1, "is_model": True},
    "a ranking model, with a real edge": {"drifts": 0.0, "persistence": 0.1, "is_model": True},
}


def factor_market(
    rng: np.random.Generator,
    sessions: int = 11 * YEAR,
    instruments: int = 30,
    drifts: float = 0.0,
    persistence: float = 0.0,
) -> dict[str, pd.DataFrame]:
    """One market factor. `drifts` is the spread of the yearly ones, and `persistence` that of a drift that wanders."""
    shape, step = (sessions, instruments), YEAR**-0.5
    market = rng.normal(0.07 / YEAR, 0.16 * step, (sessions, 1))
    wandering = lfilter([(1 - 0.995**2) ** 0.5], [1, -0.995], rng.normal(size=shape), axis=0)
    own = (rng.normal(size=shape) + persistence * wandering) * rng.uniform(0.1, 0.45, instruments) * step
    changes = market * rng.uniform(0.4, 1.8, instruments) + own + rng.normal(0, drifts, instruments) / YEAR
    days = pd.bdate_range("2000-01-03", periods=sessions, name="time")
    closes = 100 * np.cumprod(1 + changes, axis=0)
    return {f"S{number:02}": pd.DataFrame({"close": close}, days) for number, close in enumerate(closes.T)}


def judged(
    rng: np.random.Generator,
    noise_paths: int = 19,
    short: bool = False,
    is_model: bool = False,
    **market: Any,
) -> tuple[bool, bool]:
    """Whether the study passes, and whether its search beats all its noise paths."""
    study = STUDY | {"params": STUDY["params"] | {"short": short}, "evidence": {"noise_paths": noise_paths}}
    if is_model:
        from configs.ranking_model import ranking_model

        study |= {"strategy": {"use": ranking_model}, "params": {"count": STUDY["params"]["count"]}}
    with tempfile.TemporaryDirectory() as store:
        summary = wfo_dist.run(study, factor_market(rng, **market), store=store, ray="off").summary
    return summary["verdict"] == "pass", summary["evidence"]["noise"]["share_at_least_real"] == 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=100)
    parser.add_argument("--noise-paths", type=int, default=19)
    parser.add_argument("--case", choices=CASES, action="append")
    studies, paths, cases = vars(parser.parse_args()).values()
    print(f"| Market | Pass | Beat all {paths} noise paths |\n|---|---|---|")
    for name in cases or CASES:
        passed, beaten = np.sum(
            [judged(np.random.default_rng(seed), paths, **CASES[name]) for seed in range(studies)], axis=0
        )
        print(f"| {name} | {passed} of {studies} | {beaten} of {studies} |", flush=True)


if __name__ == "__main__":
    main()
