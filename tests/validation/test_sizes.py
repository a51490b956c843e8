"""A large table's study spends rows where they change a decision."""

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import StratifiedKFold
from support import COSTS, least_cost, loans, quick

from costopt import CostObjective, MaxRate
from costopt.learners.trainer import FitRequest

N_ROWS = 40_000
X = pd.DataFrame({"x": np.random.default_rng(0).normal(size=N_ROWS), "region": np.resize(["a", "a", "b"], N_ROWS)})


def setup_with(n_bad, **options):
    return CostObjective(X, np.where(np.arange(N_ROWS) < n_bad, "bad", "good"), COSTS, **options).setup


@pytest.mark.parametrize(("n_bad", "n_held"), [(500, 40_000), (3_000, 16_000), (10_000, 8_000), (20_000, 5_000)])
def test_the_held_out_rows_follow_the_costly_ones(n_bad, n_held):
    assert len(setup_with(n_bad).validation.held) == n_held


@pytest.mark.parametrize(
    "options",
    [{"cv": StratifiedKFold(5)}, {"refit": "average"}, {"constraints": [MaxRate("bad", 0.3, per="region")]}],
    ids=lambda options: next(iter(options)),
)
def test_some_options_need_every_fold(options):
    assert setup_with(10_000, **options).validation.holds_out_every_row


def test_a_trials_sample_has_every_row_of_a_rare_class_and_keeps_the_mix():
    trainer = setup_with(500).trainer
    fold = trainer.fold(FitRequest({}, 0))
    is_bad = trainer.data.y[fold.split.train] == 0
    assert (len(is_bad), is_bad.sum()) == (6_000, 400)
    assert np.average(is_bad, weights=fold.weights(None)) == pytest.approx(500 / N_ROWS)


def test_the_model_of_a_large_table_is_cheap_and_its_estimate_holds():
    search = quick(cv=5).fit(*loans(20_000))
    new, truth = loans(50_000, seed=1)
    cost = -search.score(new, truth)
    assert cost < 1.02 * least_cost(new, truth)
    assert search.estimated_cost_.low < cost < search.estimated_cost_.high
    assert search.predict_proba(new)[:, 0].mean() == pytest.approx((truth == "bad").mean(), abs=0.015)
