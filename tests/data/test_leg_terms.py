"""A setting that one leg cannot bear is refused, whichever leg that is."""

import numpy as np
import pytest

import wfo_dist
from tests.data.files import BAR, daily
from wfo_dist.errors import StudyError

BARS = daily(200, 1)
SPLIT = BARS.assign(split=np.where(np.arange(200) == 100, 4.0, 1.0))
SPLIT.loc[SPLIT.index[100] :, BAR[:4]] /= 4


@wfo_dist.strategy(warmup=1)
def pair(bars):
    return np.full(len(bars), 0.5), np.full(len(bars), -0.5)


@pytest.mark.parametrize("legs", [["A", "B"], ["B", "A"]])
@pytest.mark.parametrize(
    ("bars", "terms", "problem"),
    [
        (SPLIT, {"capital": 10_000, "whole_units": True}, "never traded"),
        (BARS.drop(columns="volume"), {"min_volume": 1}, "no volume column"),
        (BARS.drop(columns=["high", "low"]), {"slippage": 0.1}, "no high and low"),
    ],
)
def test_every_leg_is_checked(legs, bars, terms, problem):
    study = {
        "data": {"legs": {"pair": legs}},
        "strategy": {"use": pair},
        "execution": {"cost_bps": 0, **terms},
    }
    with pytest.raises(StudyError, match=problem):
        wfo_dist.backtest(study, {}, {"A": daily(200), "B": bars})
