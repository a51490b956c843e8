from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import xgboost as xgb
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from support import COSTS, GRADE_COSTS, PLAIN, graded, loans, quick

from costopt import CostMatrix, MetaCostClassifier
from costopt.data.dataset import Dataset
from costopt.data.schema.schema import Schema
from costopt.decisions.calibration import fit_calibration
from costopt.decisions.costs.matrix import bind, cost_array
from costopt.decisions.modes import ThresholdMode
from costopt.learners.boosters import matrices
from costopt.learners.boosters.boosting import Boosting, _EarlyStopping
from costopt.learners.boosters.cuts import cuts_for
from costopt.learners.metacost import out_of_bag_proba
from costopt.learners.trainer import FitRequest, Trainer
from costopt.validation.scheme import Validation
from costopt.validation.splits import Split

SETTINGS = {"strategy": "threshold", "max_bin": 64, "eta": 0.3, "max_depth": 3, "subsample": 0.7, "n_bags": 4}


def scheme_of(data, splits=()):
    return Validation(data, splits, ThresholdMode.checked("auto", "expected_cost", None, data.matrix, data.costs, None))


def draw_bags(n_rows, groups, n_bags, seed):
    data = Dataset.checked(*loans(n_rows), COSTS, groups=groups)
    return scheme_of(data).bags(np.arange(n_rows), n_bags, seed)


def trainer_of(X, y, costs=COSTS, n_train=400, quick_bags=True):
    data = Dataset.checked(X, y, costs)
    splits = [Split(np.arange(n_train), np.arange(n_train, len(y)))]
    return Trainer(scheme_of(data, splits), Schema.fit(data.table), Boosting(), 3, quick_bags=quick_bags)


def fit(trainer, **settings):
    return trainer.fit(FitRequest(SETTINGS | settings, 0), 1, lambda: False)


@pytest.mark.parametrize("is_quick", [False, True])
def test_metacost_matches_a_plain_loop_over_xgboost(is_quick):
    X, y = loans()
    X = X.drop(columns="region")
    values = X.to_numpy("f")
    good = (y == "good").to_numpy(int)
    quick_bags = {"bins": 32, "eta": 0.6 * 0.3 ** (1 / 3), "rounds": 6} if is_quick else {}

    def train(labels, weights, bins=64, eta=0.3, rounds=8):
        base = (weights @ labels / weights.mean() + 0.5) / 401
        reference = xgb.QuantileDMatrix(cuts_for(values[:400], good[:400], bins, {}, ()), max_bin=bins)
        matrix = xgb.QuantileDMatrix(values[:400], labels, weight=weights / weights.mean(), ref=reference, max_bin=bins)
        parameters = {"objective": "binary:logistic", "eta": eta, "max_depth": 3, "max_bin": bins, "base_score": base}
        return xgb.train(parameters | {"nthread": 1}, matrix, rounds)

    bags = draw_bags(400, None, 4, 3)
    weight = np.where(good[:400] == 1, 1.0, 3.0)
    boosters = [train(good[:400], counts * weight, **quick_bags) for counts in bags]
    # The class weight is divided out.
    by_bag = [expit(booster.inplace_predict(values[:400], predict_type="margin") + np.log(3)) for booster in boosters]
    p_good = np.array(
        [
            np.mean([by_bag[bag][row] for bag in [bag for bag in range(4) if bags[bag][row] == 0] or range(4)])
            for row in range(400)
        ]
    )
    if is_quick:
        logs = np.log(np.column_stack([1 - p_good, p_good]))
        p_good = fit_calibration(logs, good[:400]).proba(logs)[:, 1]
    new_labels = ((1 - p_good) * 5 < p_good * 1).astype(int)
    expected = train(new_labels, np.ones(400)).inplace_predict(values[400:], predict_type="margin")

    metacost_fit = fit(
        trainer_of(X, y, quick_bags=is_quick), strategy="metacost", n_estimators=8, subsample=1.0, scale_pos_weight=3.0
    )
    assert 0 < np.mean(new_labels) < good[:400].mean()
    np.testing.assert_allclose(metacost_fit.margins[:, 1], expected, atol=1e-4)


def test_metacost_classifier_matches_a_plain_loop():
    X, y = graded(300)
    fitted = MetaCostClassifier(LogisticRegression(), GRADE_COSTS, n_bags=3, random_state=1).fit(X, y)
    costs = cost_array(bind(GRADE_COSTS, y.unique()))
    bags = draw_bags(300, None, 3, 1)
    drawn = [np.repeat(np.arange(300), counts) for counts in bags]
    probas = [LogisticRegression().fit(X.iloc[rows], y.iloc[rows]).predict_proba(X) for rows in drawn]
    labels = []
    for row in range(300):
        unseen = [proba[row] for proba, rows in zip(probas, drawn, strict=True) if row not in rows]
        labels.append(fitted.classes_[np.argmin(np.mean(unseen or [proba[row] for proba in probas], axis=0) @ costs)])
    assert fitted.relabelled_.tolist() == labels
    assert np.array_equal(fitted.predict(X), LogisticRegression().fit(X, labels).predict(X))


def test_out_of_bag_probabilities_by_hand():
    """The first row is in neither bag, the second only in the first bag, and the third in both."""
    bags = [np.array([0, 1, 2]), np.array([0, 0, 3])]
    by_bag = np.array([[[0.1], [0.2], [0.3]], [[0.5], [0.6], [0.9]]])
    assert out_of_bag_proba(bags, lambda number, _: by_bag[number])[:, 0] == pytest.approx([0.3, 0.6, 0.6])


@pytest.mark.parametrize(
    ("losses", "last_round"),
    [([1, 0.9, 0.9, 0.9, 0.9, 0.9], 30), ([1, 0.9, 0.91, 0.92], 20), ([1, 0.9999, 0.9998, 0.9997, 0.9996], 25)],
    ids=["flat for 20 rounds", "rising twice", "gaining too little"],
)
def test_early_stopping_by_hand(losses, last_round):
    stopping = _EarlyStopping(learning_rate=0.1)
    due_at = []
    for number, loss in enumerate(losses, 1):
        stopping.record(5 * number, loss)
        if stopping.is_due(5 * number):
            due_at.append(5 * number)
    assert due_at == [last_round]


def test_bags_draw_whole_groups():
    groups = np.repeat([5, 2, 9, 7], 3)
    for counts in draw_bags(12, groups, 5, 0):
        assert (pd.Series(counts).groupby(groups).nunique() == 1).all()


@pytest.mark.parametrize("strategy", ["threshold", "metacost"])
def test_held_out_labels_choose_nothing_but_the_number_of_rounds(strategy):
    X, y = loans()
    flipped = y.where(y.index < 400, y.map({"bad": "good", "good": "bad"}))
    original, relabelled = (fit(trainer_of(X, labels), strategy=strategy) for labels in (y, flipped))
    shared = min(original.rounds, relabelled.rounds)
    assert original.predictor.booster[:shared].get_dump() == relabelled.predictor.booster[:shared].get_dump()
    assert (original.rounds != relabelled.rounds) == (strategy == "threshold")


@pytest.mark.parametrize("strategy", ["threshold", "metacost"])
def test_a_trial_predicts_the_same_alone_and_beside_others(strategy):
    trainer = trainer_of(*graded(), GRADE_COSTS)
    trials = [{"strategy": strategy, "class_weight_power": power} for power in (0, 0.5, 1, 0.2)]
    alone = [fit(trainer_of(*graded(), GRADE_COSTS), **settings).margins for settings in trials]
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(lambda settings: fit(trainer, **settings).margins, trials))
    assert all(np.array_equal(*pair) for pair in zip(alone, together, strict=True))
    assert not np.array_equal(alone[0], alone[1])


def test_bins_are_found_once_per_fold(monkeypatch):
    with mock.patch.object(matrices, "cuts_for", wraps=cuts_for) as placed:
        search = quick(n_trials=6, refit="average", search_space=PLAIN, strategy=["threshold", "metacost"], n_bags=2)
        search.fit(*loans())
    assert placed.call_count == 6  # Each fold's own bins, and the fewer that looks and MetaCost's bags take.


def test_two_trials_on_one_fold_share_no_matrix():
    trainer = trainer_of(*loans())
    fold = trainer.fold(FitRequest({}, 0))
    with (
        matrices.matrices(fold, trainer.data.y, 64, 1, ()) as first,
        matrices.matrices(fold, trainer.data.y, 64, 1, ()) as second,
    ):
        assert len(set(map(id, (*first, *second)))) == 4
    with matrices.matrices(fold, trainer.data.y, 64, 1, ()) as again:
        assert again in (first, second)


@pytest.mark.parametrize(
    ("costs", "weighted"),
    [(COSTS, "bad"), (CostMatrix.binary("bad", fn=1, fp=5), "good"), (CostMatrix.binary("good", fn=1, fp=1), "bad")],
)
def test_scale_pos_weight_weights_the_dearer_class_or_else_the_rarer(costs, weighted):
    offset = fit(trainer_of(*loans(), costs), scale_pos_weight=4.0).offset
    assert dict(zip(["bad", "good"], np.exp(-offset), strict=True))[weighted] == pytest.approx(4)


@pytest.mark.parametrize(
    "options", [{"search_space": {"scale_pos_weight": 12}}, {"strategy": "metacost"}, {"refit": "single"}]
)
def test_probabilities_are_calibrated(options):
    X, y = loans(20_000, seed=1)
    proba = quick(n_trials=1, **options).fit(*loans(3000)).predict_proba(X)[:, 0]
    assert proba.mean() == pytest.approx((y == "bad").mean(), abs=0.025)
    assert (y == "bad")[proba > 0.5].mean() == pytest.approx(proba[proba > 0.5].mean(), abs=0.06)


def test_metacost_may_relabel_everything_to_one_class():
    for costs, (X, y) in (
        (CostMatrix.binary("bad", fn=1e6, fp=1), loans()),
        (CostMatrix([[0, 1, 1], [1, 0, 1], [1e6, 1e6, 0]], rows="true", classes=["low", "mid", "high"]), graded()),
    ):
        search = quick(costs, strategy="metacost", n_bags=2, n_trials=1).fit(X, y)
        assert len(set(search.predict(X))) == 1
        assert search.predict_proba(X).mean(axis=0) == pytest.approx(
            y.value_counts(normalize=True).sort_index(), abs=0.03
        )
