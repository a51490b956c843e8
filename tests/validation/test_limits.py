"""How the held-out rows count when limits are solved for the final model."""

import numpy as np
import pytest
from sklearn.model_selection import TimeSeriesSplit
from support import COSTS, loans

from costopt import CostObjective, MaxRate
from costopt.decisions.sample import Sample
from costopt.validation.limits import weights_by_training_size
from costopt.validation.splits import Split


def splits_of(*training_sizes):
    return [Split(np.arange(size), np.array([size])) for size in training_sizes]


def rows_with(weights):
    return Sample(np.zeros(2, int), np.full((2, 2), 0.5), 1 - np.eye(2), weights)


def test_a_fold_that_trained_on_half_as_many_rows_counts_a_quarter():
    assert weights_by_training_size(rows_with(None), splits_of(50, 100)).tolist() == [0.25, 1]


def test_the_users_weights_are_kept_beside_that():
    assert weights_by_training_size(rows_with(np.array([8.0, 3.0])), splits_of(50, 100)).tolist() == [2, 3]


def test_shuffled_folds_count_alike():
    assert weights_by_training_size(rows_with(None), splits_of(99, 100)) is None


def test_a_cap_is_solved_mostly_on_the_fold_with_the_better_model():
    """The early fold counts 1/4 and the late one 1. So a cap of 40% has room for half of the late fold."""
    X, y = loans(1500)
    cap = MaxRate("bad", 0.4)
    validation = CostObjective(X, y, COSTS, cv=TimeSeriesSplit(2), constraints=[cap]).setup.validation
    is_late = validation.fold_of_held == 1
    labels = np.where(is_late, 0, 1)  # "bad" is the first class, so each late row is worth flagging and no early one.
    validation.held_rows.y[:] = np.where(np.arange(1000) % 10 == 0, 1 - labels, labels)
    scores = np.where(is_late, 3, -3) + np.linspace(0, 1, 1000) * 0.1
    margins = np.column_stack([scores, np.zeros(1000)])
    decisions = validation.judge_final(margins, lambda: margins, {"strategy": "threshold"}, ()).decisions
    assert (decisions[is_late] == 0).mean() == pytest.approx(0.5, abs=0.03)
