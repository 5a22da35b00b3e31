"""A quick run of the calibration benchmark. So few studies catch only gross faults."""

import pytest

from benchmarks.calibration import CASES

STUDIES = {
    "driftless walk": 10,
    "GARCH": 10,
    "rising walk, long-only trend": 10,
    "best of 12": 10,
    "best 3 of 12 instruments": 3,
    "best cell": 3,
    "best of 100, in a fresh store": 5,
    "planted edge, long and short": 8,
    "coverage, GARCH, autocorrelation 0.3": 20,
}


@pytest.mark.parametrize(("name", "studies"), STUDIES.items())
def test_a_case_is_within_sampling_error_of_its_target(name, studies):
    assert CASES[name].holds(CASES[name].count(studies), studies)


def test_a_rate_beyond_sampling_error_is_a_miss():
    assert [CASES["GARCH"].holds(count, 400) for count in (0, 28, 36)] == [True, True, False]
    assert [CASES["coverage, GARCH"].holds(count, 400) for count in (336, 380, 400)] == [False, True, False]
