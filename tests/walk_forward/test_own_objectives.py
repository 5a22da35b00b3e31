"""Quicker ways of calling a user's objective give what plain calls do."""

from types import SimpleNamespace

import numpy as np
import pytest

import wfo_dist
from tests.bars import market
from tests.studies import small_study
from wfo_dist.engine import prepare
from wfo_dist.scoring.own_objective import OwnObjective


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
    expected, most, each = surface(gain_to_pain, tmp_path / "plain"), [], OwnObjective.each
    monkeypatch.setattr(prepare, "FEWEST_COMPILED", 1)
    monkeypatch.setattr(OwnObjective, "each", lambda *given: most.append(len(given[1])) or each(*given))
    np.testing.assert_allclose(surface(objective, tmp_path / "quick"), expected, rtol=1e-12)
    assert expected.notna().all() and (max(most) == 1) == is_quick


def test_a_maximum_over_all_the_cells_is_noticed_where_the_most_extreme_one_agrees():
    def over_the_worst_day(returns, axis):
        return returns.sum(axis) / np.abs(returns).max()

    returns = np.array([[0.01, 0.01, -0.01], [-0.1, -0.1, -0.1], [-0.1, -0.1, -0.1], [0.04, 0.02, -0.04]])
    objective = OwnObjective(SimpleNamespace(value=over_the_worst_day, name="mine"))
    np.testing.assert_allclose(objective.of_cells(returns), [1, -3, -3, 0.5])
