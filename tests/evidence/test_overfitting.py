import json
import math
from itertools import combinations

import numpy as np
import pytest
from pytest import approx
from scipy.stats import rankdata

from wfo_dist import evidence
from wfo_dist.evidence.overfitting import summarise_sweep


def sweep_of(returns, blocks=10):
    parts = np.array_split(returns, blocks)
    sums, squares = (np.array([(part**power).sum(axis=0) for part in parts]) for power in (1, 2))
    return np.array([len(part) for part in parts]), sums, squares


def plain_logits(returns, blocks):
    parts = np.array_split(returns, blocks)
    for trained in combinations(range(blocks), blocks // 2):
        halves = [np.vstack([parts[b] for b in range(blocks) if (b in trained) == side]) for side in (1, 0)]
        with np.errstate(invalid="ignore"):
            inside, outside = (half.mean(axis=0) / half.std(axis=0, ddof=1) for half in halves)
        share = rankdata(np.nan_to_num(outside))[np.nanargmax(inside)] / (returns.shape[1] + 1)
        yield math.log(share / (1 - share))


def test_pbo_of_a_known_sample():
    returns = np.random.RandomState(0).standard_normal((1000, 50))
    assert evidence.probability_of_overfitting(returns) == 96 / 252


@pytest.mark.parametrize(("blocks", "cells"), [(10, 4), (10, 67), (6, 20)])
def test_logits_agree_with_the_plain_twin_with_ties_and_flat_stretches(blocks, cells):
    returns = np.random.default_rng(cells).normal(-0.001, 0.01, (203, cells))
    returns[:, 1] = returns[:, 0]
    returns[30:, 2] = 0
    found = evidence.cscv_logits(*sweep_of(returns, blocks)[1:])
    assert sorted(found) == approx(sorted(plain_logits(returns, blocks)))


def test_pbo_is_a_half_on_noise_and_nothing_with_a_real_winner():
    noise = np.random.default_rng(0).standard_normal((200, 200, 20))
    assert np.mean([evidence.probability_of_overfitting(returns) for returns in noise]) == approx(
        0.5, abs=0.04
    )
    assert evidence.probability_of_overfitting(noise[0] + np.eye(20)[3]) == 0


def test_a_summary_leaves_out_ruined_and_idle_cells():
    returns = np.random.default_rng(0).normal(-0.005, 0.01, (500, 8))
    sharpes = returns.mean(axis=0) / returns.std(axis=0, ddof=1)
    ruined = np.r_[np.full(499, 0.5), np.nan]
    summary = json.loads(json.dumps(summarise_sweep(*sweep_of(np.c_[ruined, np.zeros(500), returns]))))
    assert (summary["cells"], summary["best_row"]) == (8, 2 + sharpes.argmax())
    assert (summary["best_sharpe"], summary["sharpe_variance"]) == approx((sharpes.max(), sharpes.var()))
    assert summary["pbo"] == evidence.probability_of_overfitting(returns)
    assert sum(summary["logit_counts"][:6]) / 252 == summary["pbo"]


@pytest.mark.parametrize("returns", [np.zeros((100, 3)), np.arange(100.0)[:, None], np.eye(4)])
def test_pbo_is_undefined_without_a_choice_or_without_sessions(returns):
    assert summarise_sweep(*sweep_of(returns))["pbo"] is None


def test_efficiency_needs_a_positive_return_in_sample():
    assert evidence.walk_forward_efficiency(np.array([0.1, 0.3]), np.array([0.2, 0.0])) == approx(0.5)
    assert math.isnan(evidence.walk_forward_efficiency(np.array([-0.1]), np.array([-0.2])))
