from concurrent.futures import ThreadPoolExecutor
from datetime import date
from threading import Barrier

import pytest

from wfo_dist.errors import InputError

PERIOD = date(2016, 1, 4), date(2018, 12, 31)


def test_asking_again_is_the_same_look_and_the_first_result_stands(ledger):
    look = ledger.holdouts.claim("a", "first", ["A"], PERIOD)
    assert ledger.holdouts.result(look) is None
    ledger.holdouts.record_result(look, {"sharpe": 1})
    assert ledger.holdouts.claim("a", "first", ["A"], (PERIOD[0], date(2020, 1, 1))) == look
    assert ledger.holdouts.record_result(look, {"sharpe": 2}) == {"sharpe": 1}


def test_another_specification_is_refused_unless_forced(ledger):
    ledger.holdouts.claim("a", "first", ["A", "B"], PERIOD)
    with pytest.raises(InputError, match=r"'first', looked at 2016-01-04 to 2018-12-31 for B\."):
        ledger.holdouts.claim("b", "second", ["B", "C"], PERIOD)
    assert len(ledger.holdouts.looks()) == 1
    forced = ledger.holdouts.claim("b", "second", ["B", "C"], PERIOD, force=True)
    assert (forced.number, forced.follows) == (2, (1,))


def test_other_symbols_or_dates_are_free(ledger):
    ledger.holdouts.claim("a", "first", ["A"], PERIOD)
    assert ledger.holdouts.claim("b", "symbols", ["B"], PERIOD).follows == ()
    assert ledger.holdouts.claim("c", "dates", ["A"], (date(2019, 1, 2), date(2020, 1, 2))).follows == ()


@pytest.mark.parametrize(("symbol_of", "winners"), [(lambda number: "A", 1), (str, 8)])
def test_of_concurrent_attempts_on_one_holdout_exactly_one_wins(ledger, symbol_of, winners):
    start = Barrier(8)

    def attempt(number):
        start.wait()
        try:
            return ledger.holdouts.claim(str(number), "rival", [symbol_of(number)], PERIOD).number
        except InputError:
            return None

    with ThreadPoolExecutor(8) as pool:
        numbers = sorted(filter(None, pool.map(attempt, range(8))))
    assert numbers == list(range(1, winners + 1))
