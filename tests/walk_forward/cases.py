"""Random studies on ragged markets."""

import random
from typing import NamedTuple

import numpy as np
import pandas as pd

import wfo_dist
from tests.bars import intraday_bars, ragged_market
from tests.plain import rules
from tests.plain.objectives import OBJECTIVES
from tests.plain.walk_forward import WalkForward


@wfo_dist.strategy(warmup=0)
def scripted(bars, script: int = 0, scale: float = 1.0):
    """Targets that a test has put in the columns `script0`, `script1`..."""
    return bars[f"script{script}"] * scale


@wfo_dist.strategy(warmup=0)
def scripted_long(bars, script: int = 0, above: float = 0.0):
    return bars[f"script{script}"] > above


@wfo_dist.strategy(warmup=0)
def scripted_legs(bars, script: int = 0, scale: float = 1.0):
    return [leg[f"script{script}"] * scale for leg in bars.legs]


PLAIN_RULES = {
    scripted_legs: lambda *legs, script, scale: [(leg[f"script{script}"] * scale).tolist() for leg in legs],
    "sma_cross": rules.sma_cross,
    scripted: lambda frame, script=0, scale=1.0: (frame[f"script{script}"] * scale).tolist(),
    scripted_long: lambda frame, script=0, above=0.0: (frame[f"script{script}"] > above).tolist(),
}
WIDE_RULES = [
    ("sma_cross", {"fast": [*range(1, 13)], "slow": [*range(6, 34, 4)]}, {"where": "fast < slow"}),
    (scripted_long, {"script": [0, 1, 2], "above": [step / 8 for step in range(-9, 14)]}, {}),
]


class Case(NamedTuple):
    study: dict
    frames: dict

    def run(self, store):
        return wfo_dist.run(self.study, data=self.frames, store=store, ray="off")

    def legs(self):
        names = self.study.get("data", {}).get("legs") or {symbol: [symbol] for symbol in self.frames}
        return {symbol: [self.frames[leg] for leg in legs] for symbol, legs in names.items()}

    def twin(self):
        return WalkForward(self.study, self.frames, PLAIN_RULES[self.study["strategy"]["use"]]).run()


def add_scripts(frame, seed):
    """Scripts that change rarely, often and on most bars."""
    rng = np.random.default_rng(seed)
    for script, pace in enumerate([0.04, 0.25, 0.9]):
        levels = rng.choice([0, 0, 1, 1, -1, 0.5, -0.25, 1.5, np.nan], len(frame) + 1)
        frame[f"script{script}"] = levels[np.cumsum(rng.random(len(frame)) < pace)]
    return frame


def random_rule(rng):
    kind = rng.choice(["long", "short", "either", "bytes", "floats", "leveraged"])
    if kind == "bytes":
        return scripted_long, {"script": [0, 1, 2], "above": [-0.5, 0.0, 0.75]}, {}
    if kind in ("floats", "leveraged"):
        scales = [-1.0, 0.5, 1.0] if kind == "floats" else [4.0, 12.0, 20.0]
        return scripted, {"script": [0, 1, 2], "scale": scales}, {}
    short = {"long": False, "short": True, "either": [False, True]}[kind]
    return "sma_cross", {"fast": [2, 3, 8], "slow": [5, 8, 14, 40], "short": short}, {"where": "fast < slow"}


def random_validation(rng, calendar):
    lengths = [(40, 15), (33, 7), (25, 40), ("2m", "1m"), ("7w", "10d"), ("2m", "3w")]
    validation = dict(zip(("train", "test"), rng.choice(lengths), strict=True))
    validation |= {
        "scheme": rng.choice(["rolling", "anchored"]),
        "warmup": rng.choice([0, 1, 14, 20]),
        "purge": rng.choice([0, 0, 1, 6]),
    }
    if rng.random() < 0.25:
        validation["first_test"] = calendar[rng.randrange(70, 90)].date() + pd.Timedelta(
            days=rng.randrange(3)
        )
    return validation


def random_case(seed, sessions=170, *, wide=False):
    """A wide case has a grid of yes-or-no targets, large enough for the sweep's shortcuts."""
    rng = random.Random(seed)
    options = {"bars": intraday_bars, "minutes": 130} if rng.random() < 0.25 else {}
    frames = ragged_market(rng.choice([1, 3, 4]), sessions, seed, volatility=0.4, **options)
    frames = {symbol: add_scripts(frame, (seed, n)) for n, (symbol, frame) in enumerate(frames.items())}
    use, params, search = rng.choice(WIDE_RULES) if wide else random_rule(rng)
    execution = {
        "cost_bps": rng.choice([0, 5, 40]),
        "fill": rng.choice(["next_open", "next_close", "close"]),
        "risk_free": rng.choice([0, 0, 0.05]),
    }
    exits = "none" if wide else rng.choice(["none", "none", "fixed", "swept"])
    if exits == "fixed":
        execution |= rng.choice(
            [{"stop_loss": 0.03}, {"take_profit": 0.04}, {"stop_loss": 0.01, "take_profit": 0.01}]
        )
    elif exits == "swept":
        params |= rng.choice([{"stop_loss": [0.01, 0.05]}, {"take_profit": [0.02, 0.06]}])
    study = {
        "name": "random",
        "strategy": {"use": use},
        "params": params,
        "search": search,
        "evidence": {"noise_paths": 0, "resamples": 200},
        "execution": execution,
        "validation": random_validation(rng, frames["S000"].index.normalize().unique()),
        "selection": {
            "objective": rng.choice(list(OBJECTIVES)),
            "pick": rng.choice(["best", "neighbourhood"]),
            "scope": rng.choice(["instrument", "portfolio"]),
            "min_fills": rng.choice([0, 1, 1, 4, 9]),
        },
    }
    return Case(study, frames)
