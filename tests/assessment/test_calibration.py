"""The calibration's shortcut must give the engine's verdicts, and its judge must be able to report a miss."""

import numpy as np
from pytest import approx

from benchmarks.calibration import CASES
from benchmarks.research import Both, researcher


def test_a_researcher_meets_the_same_verdicts_on_arrays_as_in_the_engine(tmp_path):
    pairs = []
    researcher(np.random.default_rng(3), Both(tmp_path, {}, pairs), moves=10)
    engine, arrays = ([(seen.sharpe, seen.margin) for seen in side] for side in zip(*pairs, strict=True))
    assert len(pairs) > 6 and np.array(arrays) == approx(np.array(engine), abs=0.01)


def test_a_rate_beyond_sampling_error_is_a_miss():
    assert [CASES["GARCH"].holds(count, 400) for count in (0, 28, 36)] == [True, True, False]
    assert [CASES["coverage, GARCH"].holds(count, 400) for count in (336, 380, 400)] == [False, True, False]
