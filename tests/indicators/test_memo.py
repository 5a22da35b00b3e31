import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from wfo_dist.indicators import ema, indicator, sma
from wfo_dist.indicators.memo import Memo, active_memo


@pytest.fixture
def memo():
    token = active_memo.set(Memo(1000))
    yield active_memo.get()
    active_memo.reset(token)


def test_equal_calls_share_one_read_only_result(memo):
    x = np.arange(1000.0)
    assert sma(x, 5) is sma(x.copy(), n=5)
    with pytest.raises(ValueError, match="read-only"):
        sma(x, 5)[0] = 1


def test_a_changed_or_replaced_input_is_computed_afresh(memo):
    x = np.ones(1000)
    view = x.view()
    view.flags.writeable = False
    for level in range(50):
        x[:] = level
        assert sma(x, 5)[-1] == sma(view, 5)[-1] == sma(np.full(1000, level), 5)[-1] == level


def test_eviction_keeps_the_limit_and_the_answers(memo):
    memo.limit = 60_000
    x = np.random.default_rng(0).random(1000)
    active_memo.set(None)
    expected = [ema(sma(x, n), 3) for n in range(1, 30)]
    active_memo.set(memo)
    for n in [*range(1, 30)] * 5:
        assert_array_equal(ema(sma(x, n), 3), expected[n - 1])
        assert 0 < memo.size <= memo.limit


def test_a_cycle_slightly_too_large_is_mostly_remembered(memo):
    calls = []
    counted = indicator(lambda n: calls.append(n) or np.zeros(1000))
    memo.limit = 90 * 8512
    for n in [*range(100)] * 20:
        counted(n)
    assert len(calls) < 600


def test_users_indicators_are_computed_once_and_hold_no_ones_buffer(memo):
    calls, scratch = [], np.zeros(3)

    @indicator
    def scaled(x, by=1, *, plus=0):
        calls.append(by)
        scratch[:] = x * by + plus
        return scratch

    x = np.ones(3)
    results = [scaled(x, 2), scaled(x, 3), scaled(x, 2), scaled(x, 2, plus=5), scaled(x, by=2, plus=5)]
    assert [result[0] for result in results] == [2, 3, 2, 7, 7]
    assert calls == [2, 3, 2]


def test_mutable_arguments_and_results_are_never_stale(memo):
    class Setting:
        value = 1

    read, boxed, setting = indicator(lambda s: np.array([s.value])), indicator(lambda n: [n]), Setting()
    read(setting)
    setting.value = 2
    boxed(1).append(5)
    assert (read(setting)[0], boxed(1)) == (2, [1])


def test_pandas_results_cannot_be_spoilt(memo):
    calls = []
    doubled = indicator(lambda x: calls.append(1) or x * 2)
    x = pd.Series([1.0, 2.0])
    first = doubled(x)
    first.iloc[0] = 99
    assert doubled(x).tolist() == [2, 4]
    assert len(calls) == 1
    assert doubled(x.set_axis([5, 6])).index.tolist() == [5, 6]


def test_an_indicator_that_passes_on_anothers_result_shares_it(memo):
    @indicator
    def both(x, n):
        return sma(x, n), x

    x = np.arange(50.0)
    mean, same = both(x, 5)
    assert mean is sma(x, 5)
    assert not np.shares_memory(same, x)
