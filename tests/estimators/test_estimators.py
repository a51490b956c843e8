from functools import cache

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.ensemble import VotingClassifier
from sklearn.inspection import permutation_importance
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, cross_val_predict, cross_val_score
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import LinearSVC
from sklearn.utils.estimator_checks import parametrize_with_checks
from support import COSTS, GRADE_COSTS, REVIEW_COSTS, graded, least_cost, loans, quick
from xgboost import XGBClassifier

from costopt import (
    CostMatrix,
    CostSearchCV,
    CostThresholdClassifier,
    MaxRate,
    MetaCostClassifier,
    cost_scorer,
    evaluate,
    mean_cost,
)
from costopt._base.labels import factorize_labels


class CostsFromY:
    """The checks bring their own labels, so the matrix must be made to fit them."""

    def _costs_for(self, y):
        super()._costs_for(y)
        labels = factorize_labels(y)[1]
        if any(isinstance(label, float) and not label.is_integer() for label in labels):
            labels = [0, 1]
        classes = labels if len(labels) > 1 else [*labels, "other"]
        return CostMatrix(1 - np.eye(len(classes)), rows="true", classes=classes)


class Search(CostsFromY, CostSearchCV):
    pass


class Threshold(CostsFromY, CostThresholdClassifier):
    pass


class MetaCost(CostsFromY, MetaCostClassifier):
    pass


def expected_failures(estimator):
    folds = "a weighted row falls in one fold or bag, where its repeats would fall in several"
    return {
        "check_classifiers_train": "predict follows the costs and thresholds, not the largest probability",
        "check_sample_weight_equivalence_on_dense_data": folds,
        "check_sample_weight_equivalence_on_sparse_data": folds,
    }


@pytest.mark.filterwarnings("ignore:The column .* looks like", "ignore:No training row")
@parametrize_with_checks(
    [
        Search(None, n_trials=1, cv=2, tracking=False, verbose=0, n_jobs=1, search_space={"n_estimators": 8}),
        Threshold(LogisticRegression(), None, cv=2),
        MetaCost(LogisticRegression(), None, n_bags=3),
    ],
    expected_failed_checks=expected_failures,
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def linear(model=None):
    columns = make_column_transformer((OneHotEncoder(), ["region"]), (StandardScaler(), ["income", "debt"]))
    return make_pipeline(columns, model or LogisticRegression())


@pytest.mark.parametrize(
    "base",
    [
        LogisticRegression(class_weight={0: 9, 1: 1}),
        LinearSVC(),
        GaussianNB(),
        XGBClassifier(n_estimators=20, max_depth=2, n_jobs=1),
    ],
    ids=lambda base: type(base).__name__,
)
def test_thresholds_for_any_classifier(base):
    fitted = CostThresholdClassifier(linear(base), COSTS).fit(*loans(1500))
    X, y = loans(5000, seed=1)
    assert -fitted.score(X, y) < 1.08 * least_cost(X, y)
    assert np.array_equal(fitted.predict(X) == "bad", fitted.predict_proba(X)[:, 0] > fitted.thresholds_["bad"])


def test_thresholds_with_many_classes_beat_the_likeliest_class():
    X, y = graded(1500)
    X_new, y_new = graded(5000, seed=1)
    blind = mean_cost(y_new, LogisticRegression().fit(X, y).predict(X_new), GRADE_COSTS)
    assert -CostThresholdClassifier(LogisticRegression(), GRADE_COSTS).fit(X, y).score(X_new, y_new) < 0.85 * blind


def test_thresholds_with_actions_constraints_and_weights_through_a_pipeline():
    X, y = loans(2000)
    fitted = CostThresholdClassifier(linear(), REVIEW_COSTS, constraints=[MaxRate("review", 0.1)]).fit(
        X, y, sample_weight=X.amount
    )
    assert np.average(fitted.predict(X) == "review", weights=X.amount) == pytest.approx(0.1, abs=0.02)


def test_weights_that_could_not_count_are_refused():
    X, y = graded()
    with pytest.raises(ValueError, match="does not take sample_weight"):
        CostThresholdClassifier(KNeighborsClassifier(), GRADE_COSTS).fit(X, y, sample_weight=np.ones(600))


@pytest.mark.parametrize("wrapper", [CostThresholdClassifier, MetaCostClassifier])
def test_per_row_costs_in_a_grid_search(wrapper):
    X, y = loans()
    costs = CostMatrix.binary("bad", fn="amount", fp=1)
    grid = {"estimator__logisticregression__C": [1e-5, 1]}
    estimator = wrapper(linear(), costs, random_state=0)
    search = GridSearchCV(estimator, grid, scoring=cost_scorer(costs), cv=3, error_score="raise").fit(
        X, y, sample_weight=np.ones(600)
    )
    assert search.best_score_ == pytest.approx(cross_val_score(search.best_estimator_, X, y, cv=3).mean())
    assert -search.best_score_ < 0.55


def test_the_scorer_serves_among_several_in_a_weighted_grid_search():
    X, y = loans(100)
    search = GridSearchCV(
        LogisticRegression(), {}, scoring={"cost": cost_scorer(COSTS)}, refit="cost", cv=2, error_score="raise"
    )
    assert search.fit(X[["debt"]], y, sample_weight=X.amount).best_score_ < 0


def test_the_search_in_a_pipeline_and_cross_validation():
    X, y = loans()
    pipeline = linear(quick(n_trials=1))
    scores = cross_val_score(pipeline, X, y, cv=2, error_score="raise")
    assert scores == pytest.approx(cross_val_score(pipeline, X, y, cv=2, scoring=cost_scorer(COSTS)))
    assert (scores < 0).all()


@cache
def shallow_search():
    return quick(search_space={"max_depth": 2}).fit(*loans())


def test_a_clone_is_unfitted_and_equal():
    search = shallow_search()
    assert clone(search).get_params() == search.get_params()
    assert not hasattr(clone(search), "study_")


def test_feature_importances_are_a_series():
    assert isinstance(shallow_search().feature_importances_, pd.Series)


def test_text_labels_recoded_by_scikit_learn_are_refused():
    X, y = loans(200)
    ours = CostThresholdClassifier(LogisticRegression(), COSTS, ignore="region")
    with pytest.raises(ValueError, match="positive label 'bad' and one other, but it holds [01], [01].*recode"):
        VotingClassifier([("ours", ours)]).fit(X, y)


def test_cross_val_predict_gives_text_labels_back():
    X, y = loans(200)
    ours = CostThresholdClassifier(LogisticRegression(), COSTS, ignore="region")
    assert set(cross_val_predict(ours, X, y, cv=2)) == {"bad", "good"}


@pytest.mark.parametrize(("labels", "positive"), [((1, 0), 1), ((1, -1), 1), (("bad", "good"), 0)])
def test_costs_that_recoding_leaves_on_the_right_class_are_accepted(labels, positive):
    X, y = loans(200)
    X = X.drop(columns="region")
    y = np.where(y == "bad", *labels)
    voting = VotingClassifier(
        [("ours", CostThresholdClassifier(LogisticRegression(), CostMatrix.binary(positive, fn=5, fp=1)))]
    )
    alone = CostThresholdClassifier(LogisticRegression(), CostMatrix.binary(labels[0], fn=5, fp=1))
    assert (voting.fit(X, y).predict(X) == alone.fit(X, y).predict(X)).all()


@pytest.mark.parametrize("scoring", [None, "roc_auc", cost_scorer(COSTS)])
def test_permutation_importance_takes_a_model(scoring):
    X, y = loans()
    model = quick().fit(X, y).best_estimator_
    importances = permutation_importance(model, *loans(seed=1), scoring=scoring, n_repeats=3, random_state=0)
    assert X.columns[importances.importances_mean.argmax()] == "debt"


@pytest.mark.parametrize("wrapper", [CostThresholdClassifier, MetaCostClassifier])
def test_evaluate_takes_the_wrappers(wrapper):
    X, y = loans()
    costs = CostMatrix.binary("bad", fn="amount", fp=1)
    fitted = wrapper(LogisticRegression(), costs, ignore="region").fit(X, y)
    evaluation = evaluate(fitted, X, y)
    assert evaluation.cost == pytest.approx(mean_cost(y, fitted.predict(X), costs, X=X))
    assert evaluation.baseline_action == "bad"
