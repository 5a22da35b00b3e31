"""Quicker ways of calling a user's objective give what plain calls do."""

from pathlib import Path

import numpy as np
import pytest

import wfo_dist
from tests.bars import market
from tests.studies import small_study
from wfo_dist.engine import prepare
from wfo_dist.scoring.own_objective import OwnObjective
from wfo_dist.strategies.user_code import load_user_code


def gain_to_pain(returns):
    pain = np.abs(returns).sum()
    return returns.sum() / pain if pain else None


def by_axis(returns, axis):
    return returns.sum(axis) / np.abs(returns).sum(axis)


def mixes_the_cells(returns, axis):
    return returns.sum(axis) / np.abs(returns).sum()


def branches_on_one_cell(returns, axis=0):
    pain = np.abs(returns).sum(axis)
    return returns.sum(axis) / pain if pain else None


def beyond_numba(returns):
    return np.add.reduce(returns) / np.add.reduce(np.abs(returns))


def surface(objective, store):
    study = small_study(selection={"objective": objective})
    return wfo_dist.run(study, data=market(1, 500), store=store, ray="off").surface["train_score"]


@pytest.mark.parametrize(
    ("objective", "is_quick"),
    [
        (gain_to_pain, True),
        (by_axis, True),
        (mixes_the_cells, False),
        (branches_on_one_cell, False),
        (beyond_numba, False),
    ],
)
def test_scores_are_those_of_plain_calls(objective, is_quick, tmp_path, monkeypatch):
    expected, dropped = surface(gain_to_pain, tmp_path / "plain"), []
    of_windows = OwnObjective.of_windows

    def noting(self, *given):
        scores = of_windows(self, *given)
        dropped.append(not self._at_once)
        return scores

    monkeypatch.setattr(prepare, "FEWEST_COMPILED", 1)
    monkeypatch.setattr(OwnObjective, "of_windows", noting)
    np.testing.assert_allclose(surface(objective, tmp_path / "quick"), expected, rtol=1e-12)
    assert expected.notna().all() and any(dropped) != is_quick


def selecting(returns):
    returns[0] = -returns[1]
    is_loss = returns < 0
    losses = returns[is_loss][1:]
    returns[1] = returns[len(losses)]
    return returns[~is_loss].sum() + losses[-1] + len(returns[returns > 9]) + returns[len(losses) & 3]


def summing(returns):
    gains, logs = returns[returns > 0], np.log(returns)
    counted = (returns < 1)[returns > 0].sum() + np.sum(logs[returns > 0]) + returns[returns > 9].sum()
    return gains.sum() / len(gains) + np.mean(returns[returns < 0]) + counted


def editing(returns, axis):
    returns += 1
    return returns.prod(axis)


@pytest.mark.parametrize("function", [selecting, summing, editing])
def test_masks_and_edits_act_as_in_numpy_on_each_window(function):
    returns, starts = np.random.default_rng(0).normal(size=(5, 60)), np.array([0, 10, 15])
    objective, ends = OwnObjective(load_user_code(function, Path()), True), np.array([30, 60, 40])
    expected = [[objective(row[a:b].copy()) for row in returns] for a, b in zip(starts, ends, strict=True)]
    np.testing.assert_allclose(objective.of_windows(returns, starts, ends), expected, rtol=1e-12)
    assert objective._at_once


def test_a_cell_that_never_trades_takes_the_handler_of_a_division_by_zero():
    def or_nothing(returns):
        try:
            return float(returns.sum()) / float(-returns[returns < 0].sum())
        except Exception:
            return 0.0

    returns = np.array([[0.03, -0.01, 0.0], [0.0, 0.0, 0.0], [0.01, -0.02, 0.0]])
    objective = OwnObjective(load_user_code(or_nothing, Path()), True)
    np.testing.assert_allclose(objective.of_windows(returns, np.array([0]), np.array([3])), [[2, 0, -0.5]])


def test_a_maximum_over_all_the_cells_is_noticed_where_the_most_extreme_one_agrees():
    def over_the_worst_day(returns, axis):
        return returns.sum(axis) / np.abs(returns).max()

    returns = np.array([[0.01, 0.01, -0.01], [-0.1, -0.1, -0.1], [-0.1, -0.1, -0.1], [0.04, 0.02, -0.04]])
    objective = OwnObjective(load_user_code(over_the_worst_day, Path()))
    np.testing.assert_allclose(
        objective.of_windows(returns, np.array([0]), np.array([3])), [[1, -3, -3, 0.5]]
    )
