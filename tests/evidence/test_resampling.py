import numpy as np
import pytest
from arch.bootstrap import StationaryBootstrap, StepM, optimal_block_length
from pytest import approx
from scipy.signal import lfilter

from wfo_dist import evidence


def autoregressive(rho, sessions=1500, seed=0):
    return lfilter([1], [1, -rho], np.random.default_rng(seed).normal(0, 0.01, sessions))


def drawdown(returns):
    equity = np.cumprod(np.r_[1, 1 + returns])
    return (1 - equity / np.maximum.accumulate(equity)).max()


def plain_draw(sessions, block, state):
    """The sessions of one resample, in Python's own integers."""
    drawn = []
    for _ in range(sessions):
        bits = state = (state + 0x9E3779B97F4A7C15) % 2**64
        bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        bits = (bits ^ bits >> 27) * 0x94D049BB133111EB % 2**64
        where, whether = divmod(bits ^ bits >> 31, 2**32)
        fresh = not drawn or whether < int(2**32 / block)
        drawn.append(where * sessions // 2**32 if fresh else (drawn[-1] + 1) % sessions)
    return drawn


@pytest.mark.parametrize("rho", [-0.3, 0, 0.1, 0.3, 0.8])
@pytest.mark.parametrize("seed", range(3))
def test_block_length_agrees_with_arch(rho, seed):
    series = autoregressive(rho, seed=seed)
    expected = max(1, optimal_block_length(series)["stationary"].item())
    assert evidence.block_length(series).length == approx(expected)


@pytest.mark.parametrize("series", [np.zeros(100), np.array([0.01]), np.arange(5.0)])
def test_flat_or_short_series_are_drawn_singly(series):
    assert evidence.block_length(series) == (1, 0)
    assert evidence.effective_sessions(series) == len(series)


@pytest.mark.parametrize("block", [1, 7.5])
def test_the_kernel_agrees_with_its_plain_twin(block):
    returns = autoregressive(0, 60)
    found = evidence.resample_performance(returns, block, resamples=20, seed=3, risk_free=1e-4)
    for row, state in enumerate(np.random.SeedSequence(3).generate_state(20, np.uint64).tolist()):
        drawn = returns[plain_draw(60, block, state)]
        expected = (drawn.mean() - 1e-4) / drawn.std(ddof=1), np.prod(1 + drawn) - 1, drawdown(drawn)
        assert [values[row] for values in found] == approx(expected)


def test_intervals_agree_with_arch():
    returns = autoregressive(0.3, 600) + 5e-4

    def statistics(drawn):
        return np.array([drawn.mean() / drawn.std(ddof=1), drawdown(drawn)])

    expected = StationaryBootstrap(8, returns, seed=0).conf_int(statistics, 4000, method="percentile")
    found = evidence.resample_performance(returns, 8, 4000)
    assert evidence.interval(found.sharpe) == approx(expected[:, 0], abs=0.01)
    assert evidence.interval(found.max_drawdown) == approx(expected[:, 1], rel=0.06)


def test_the_first_loss_counts_and_ruin_is_total():
    assert evidence.resample_performance(np.array([-0.1]), 1).max_drawdown == approx(0.1)
    ruined = evidence.resample_performance(np.r_[autoregressive(0, 99), -1.0], 1)
    assert evidence.interval(ruined.total_return)[0] == -1
    assert evidence.interval(ruined.max_drawdown)[1] == 1


def test_equal_returns_have_no_interval():
    assert evidence.interval(evidence.resample_performance(np.full(250, 0.001), 1).sharpe) is None


def test_variance_inflation_is_what_resampling_finds():
    series = autoregressive(0.5, 400)
    means = evidence.resample(series[None], 10, 20_000).means
    assert evidence.variance_inflation(series, 10) == approx(means.var() * 400 / series.var(), rel=0.03)


def test_autocorrelation_shrinks_the_sample_and_never_grows_it():
    assert evidence.effective_sessions(autoregressive(0.5, 20_000)) == approx(20_000 / 3, rel=0.15)
    assert evidence.effective_sessions(autoregressive(-0.5)) == 1500


def test_slow_signals_are_few_decisions():
    switches = np.random.default_rng(0).random(50_000) < 0.01
    assert evidence.effective_signals(np.cumsum(switches) % 2) == approx(50_000 * 0.02 / 1.98, rel=0.1)
    assert evidence.effective_signals(np.ones(100)) == 1


def test_a_reversal_starts_an_episode_and_a_resizing_does_not():
    assert evidence.episodes(np.array([1, 0.5, 0, 0, 1, -1, -1, 0])) == 3


def test_stepm_finds_what_arch_finds():
    returns = np.random.default_rng(1).normal(0, 0.01, (20, 500))
    returns[:4] += 0.0022
    peer = StepM(np.zeros(500), -returns.T, size=0.05, block_size=2, reps=500, seed=0)
    peer.compute()
    assert np.flatnonzero(evidence.stepm(returns, 2) <= 0.05).tolist() == peer.superior_models == [0, 1, 2, 3]


def test_stepm_lists_all_when_all_are_finds_and_skips_the_flat():
    returns = np.random.default_rng(0).normal(0.01, 0.01, (5, 200))
    returns[2] = 0
    assert evidence.stepm(returns, 1, 999) == approx([0.001, 0.001, np.nan, 0.001, 0.001], nan_ok=True)
    assert np.isnan(evidence.stepm(np.zeros((2, 50)), 1)).all()


def test_the_best_of_many_is_seldom_a_find():
    rng = np.random.default_rng(0)
    found = [
        evidence.stepm(rng.normal(0, 0.01, (50, 250)), 1, 200, seed).min() <= 0.05 for seed in range(300)
    ]
    assert 0.02 <= np.mean(found) <= 0.08
