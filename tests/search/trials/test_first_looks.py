import numpy as np
import optuna
import pytest
import xgboost
from scipy.special import expit
from sklearn.metrics import log_loss
from support import COSTS, loans, quick

from costopt import CostObjective, FoldPruner
from costopt.learners import trainer
from costopt.learners.trainer import FitRequest
from costopt.validation.sampling import class_quotas, sample_by_class


def watch_requests(monkeypatch):
    """A list to which every request that a trainer gets is added."""
    requests = []
    fit = trainer.Trainer.fit

    def watched_fit(self, request, *rest):
        requests.append(request)
        return fit(self, request, *rest)

    monkeypatch.setattr(trainer.Trainer, "fit", watched_fit)
    return requests


@pytest.fixture
def requests(monkeypatch):
    return watch_requests(monkeypatch)


@pytest.fixture(scope="module")
def study_of_twenty():
    """Its `cv_results_`, and the requests that its trainer got."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        requests = watch_requests(monkeypatch)
        return quick(n_trials=20).fit(*loans()).cv_results_, requests


def test_every_trial_gets_one_look(study_of_twenty):
    table, requests = study_of_twenty
    assert sum(request.is_look for request in requests) == 20
    assert np.isfinite(table["look_cost"]).all()


def test_no_fold_is_trained_in_vain(study_of_twenty):
    table, requests = study_of_twenty
    assert sum(not request.is_look and request.fold is not None for request in requests) == table["folds"].sum()


def test_many_trials_are_pruned_at_their_look_and_keep_its_cost(study_of_twenty):
    table, _ = study_of_twenty
    has_no_fold = table["folds"] == 0
    assert has_no_fold.sum() >= 8
    assert set(table["state"][has_no_fold]) == {"pruned"}
    assert (table["partial_cost"][has_no_fold] == table["look_cost"][has_no_fold]).all()


def test_the_pruner_decides_after_the_look():
    class Odd(FoldPruner):
        def prune(self, study, trial):
            return trial.number % 2 == 1

    assert quick(n_trials=4, pruner=Odd()).fit(*loans()).cv_results_["folds"].tolist() == [3, 0, 3, 0]


@pytest.mark.parametrize("pruner", [None, FoldPruner(keep=[1.0]), optuna.pruners.ThresholdPruner(upper=99)])
def test_other_pruners_see_the_folds_alone(pruner, requests):
    search = quick(pruner=pruner).fit(*loans())
    assert not any(request.is_look for request in requests)
    assert all(list(trial.intermediate_values) == [1, 2, 3] for trial in search.study_.trials)


def test_a_look_takes_a_share_of_the_rows_and_rounds():
    X, y = loans(9000)
    study_trainer = CostObjective(X, y, COSTS).setup.trainer
    settings = {"strategy": "threshold", "eta": 0.02, "max_bin": 64, "max_depth": 2}
    look, fold = (study_trainer.fit(FitRequest(settings, 0, is_look=flag), 1, lambda: False) for flag in (True, False))
    assert look.margins.shape == fold.margins.shape
    assert look.rounds < fold.rounds / 3
    truth = study_trainer.data.y[study_trainer.validation.splits[0].held]
    assert log_loss(truth, expit(look.margins[:, 1])) == pytest.approx(
        log_loss(truth, expit(fold.margins[:, 1])), rel=0.03
    )


@pytest.mark.parametrize(("n_rows", "in_look"), [(900, 600), (9000, 4000)])
def test_a_look_trains_on_at_most_4000_rows_of_a_small_fold_weighted_back_to_its_mix(n_rows, in_look, monkeypatch):
    sizes = []
    shares = []
    update = xgboost.Booster.update

    def watched(booster, rows, *arguments, **named):
        sizes.append(rows.num_row())
        shares.append(np.average(rows.get_label(), weights=rows.get_weight() if len(rows.get_weight()) else None))
        return update(booster, rows, *arguments, **named)

    monkeypatch.setattr(xgboost.Booster, "update", watched)
    X = loans(n_rows)[0]
    y = np.resize(["bad", *["good"] * 9], n_rows)
    quick(n_trials=1, search_space={"n_estimators": 1, "scale_pos_weight": 1}).fit(X[["debt"]], y)
    assert sizes[:4] == [in_look, *[n_rows * 2 // 3] * 3]
    assert shares[:4] == pytest.approx([0.9] * 4, rel=1e-5)


def test_a_sample_keeps_rare_classes_whole_and_weighs_back_to_the_true_mix():
    y = np.repeat([0, 1, 3], [10_000, 3, 600])
    rows, multiples = sample_by_class(y, 1003, seed=0)
    assert np.bincount(y[rows]).tolist() == [500, 3, 0, 500]
    assert len(set(rows)) == 1003
    assert np.bincount(y[rows], multiples) == pytest.approx([10_000, 3, 0, 600])
    assert class_quotas(np.array([5, 5, 5]), 2).tolist() == [1, 1, 1]
