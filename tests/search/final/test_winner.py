import numpy as np
import optuna
import pytest
from optuna.trial import create_trial
from support import COSTS, loans, quick

from costopt import CostObjective, MaxRate
from costopt.search.storage import records
from costopt.search.trials.trial import projected_cost


@pytest.fixture(scope="module")
def search():
    return quick(n_trials=20).fit(*loans(300, seed=1))


def test_the_cheapest_trial_wins(search):
    assert (search.best_trial_, search.best_cost_) == (search.study_.best_trial.number, search.study_.best_value)


def test_no_pruned_trial_looks_cheaper_than_the_winner(search):
    table = search.study_.trials_dataframe()
    pruned = table.value[table.state == "PRUNED"]
    assert pruned.count() >= 10
    assert search.best_cost_ <= pruned.min() < pruned.max() < 1.5 * search.best_cost_


def test_a_pruned_trial_is_placed_behind_the_complete_trials_that_were_ahead_of_it(search):
    stored = search.study_.best_trial.user_attrs[records.OUTCOME]
    study = optuna.create_study()
    for report, cost, shortfall in [(0.1, 0.5, 0), (0.2, 0.7, 0), (0.4, 0.1, 0), (0.1, 0.1, 1)]:
        attributes = {records.OUTCOME: stored | {"cv_cost": cost, "shortfall": shortfall}}
        study.add_trial(create_trial(value=cost, intermediate_values={1: report}, user_attrs=attributes))
    behind, ahead = study.ask(), study.ask()
    behind.report(0.3, 1)
    ahead.report(0.05, 1)
    assert projected_cost(behind.study, behind.number, 1) == pytest.approx((0.5 + 0.2 + 0.7 + 0.1) / 2)
    assert projected_cost(ahead.study, ahead.number, 1) == pytest.approx((0.5 + 0.7 + 0.1) / 3)
    ahead.report(0.05, 2)
    assert np.isnan(projected_cost(ahead.study, ahead.number, 2))


def test_an_own_study_agrees_under_constraints_and_another_pruner():
    objective = CostObjective(*loans(300), COSTS, cv=3, n_jobs=1, constraints=[MaxRate("bad", 0.3)])
    pruner = optuna.pruners.PercentilePruner(10, n_startup_trials=2)
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(0), pruner=pruner)
    study.optimize(objective, n_trials=8)
    assert objective.best_trial(study).number == study.best_trial.number
    assert min(trial.value for trial in study.trials if trial.state.name == "PRUNED") >= study.best_value
