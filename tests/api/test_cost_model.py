import numpy as np
import pytest
import xgboost
from support import COSTS, GRADE_COSTS, REVIEW_COSTS, graded, loans, quick

import costopt
from costopt import Column, CostMatrix, MinRecall, load

X, y = loans()


@pytest.fixture(scope="module")
def model():
    return quick().fit(X, y).best_estimator_


def flagged(model):
    return model.predict(X) == "bad"


def test_with_costs_keeps_the_correction(model):
    corrected = model.with_thresholds({"bad": 0.25})
    dearer = corrected.with_costs(CostMatrix.binary("bad", fn=20, fp=1))
    assert dearer.thresholds_["bad"] / dearer.thresholds_["good"] == pytest.approx(0.25 / 0.75 * 5 / 20)
    assert flagged(dearer).sum() > flagged(corrected).sum()
    assert flagged(dearer)[flagged(corrected)].all()
    assert dearer.with_costs(COSTS).thresholds_ == pytest.approx(corrected.thresholds_)
    assert corrected.thresholds_ == {"bad": 0.25, "good": 0.75}


def test_with_costs_moves_the_baseline(model):
    assert costopt.evaluate(model.with_costs(CostMatrix.binary("bad", fn=1, fp=1)), X, y).baseline_action == "good"


def test_with_costs_can_add_actions(model):
    assert set(model.with_costs(REVIEW_COSTS).predict(X)) == {"approve", "review", "decline"}


def test_with_costs_can_add_columns(model):
    by_amount = model.with_thresholds({"bad": 1 / 6}).with_costs(CostMatrix.binary("bad", fn=Column("amount", 2), fp=1))
    by_amount.save("model")
    assert np.array_equal(costopt.load("model").predict(X), by_amount.expected_costs(X).idxmin(axis=1))


def test_with_thresholds_is_a_plain_cut_off(model):
    assert np.array_equal(flagged(model.with_thresholds({"bad": 0.4, "good": 0.6})), model.predict_proba(X)[:, 0] > 0.4)


def test_thresholds_can_be_given_to_a_model_that_had_none():
    model = quick(strategy="metacost", n_bags=2, n_trials=1).fit(X, y).best_estimator_
    assert np.array_equal(flagged(model.with_thresholds({"bad": 0.4})), model.predict_proba(X)[:, 0] > 0.4)
    with pytest.raises(ValueError, match="MetaCost"):
        model.with_costs(COSTS)


def test_a_constraint_is_never_dropped():
    model = quick(constraints=[MinRecall("bad", 0.95)]).fit(X, y).best_estimator_
    for change in (lambda: model.with_costs(COSTS), lambda: model.with_thresholds({"bad": 0.5})):
        with pytest.raises(ValueError, match=r"MinRecall\('bad', 0.95\)"):
            change()


def test_other_classes_and_unknown_columns_are_refused(model):
    with pytest.raises(ValueError, match="lacks"):
        model.with_costs(GRADE_COSTS)
    with pytest.raises(ValueError, match="'loss'"):
        model.with_costs(CostMatrix.binary("bad", fn="loss", fp=1))


def test_expected_costs_rank_a_queue():
    search = quick(REVIEW_COSTS).fit(X, y)
    expected = search.expected_costs(X[::-1])
    assert list(expected) == ["approve", "review", "decline"]
    assert expected.index.equals(X.index[::-1])
    assert expected.approve.to_numpy() == pytest.approx(8 * search.predict_proba(X[::-1])[:, 0])


@pytest.mark.parametrize(
    ("costs", "rising"),
    [
        (CostMatrix.binary("bad", fn=1, fp=2), "bad"),
        (CostMatrix([[0, 1], [5, 0]], rows="true", classes=["good", "bad"]), "bad"),
        (CostMatrix([[0, 5], [1, 0]], rows="true"), 1),
    ],
)
def test_monotone_constraints_go_by_name_and_raise_the_positive_class(costs, rising):
    labels = y if rising == "bad" else (y == "bad").astype(int)
    search = quick(costs, search_space={"monotone_constraints": {"debt": 1}}).fit(X, labels)
    column = list(search.classes_).index(rising)
    by_debt = np.array([search.predict_proba(X.assign(debt=debt))[:, column] for debt in np.linspace(-3, 3, 40)])
    assert (np.diff(by_debt, axis=0) >= -1e-9).all()
    assert (by_debt[-1] - by_debt[0]).mean() > 0.3


@pytest.mark.parametrize(("costs", "make"), [(COSTS, loans), (GRADE_COSTS, graded)])
@pytest.mark.slow
def test_the_shap_recipe(costs, make):
    import shap

    X, y = make()
    model = quick(costs).fit(X, y).best_estimator_
    values = 0
    for booster, matrix, weight in zip(model.boosters_, model.transform(X), model.booster_weights_, strict=True):
        data = xgboost.DMatrix(matrix, feature_types=booster.feature_types, enable_categorical=True)
        values += weight * shap.TreeExplainer(booster).shap_values(data)

    total = values.sum(axis=1)
    explained = total if total.ndim == 1 else total[:, 1] - total[:, 0]
    proba = model.predict_proba(X)
    assert np.corrcoef(explained, np.log(proba[:, 1] / proba[:, 0]))[0, 1] > 0.99999


def test_a_model_without_thresholds_keeps_its_ratio_rule_for_new_ones():
    X, y = graded()
    quick(GRADE_COSTS, rule="ratio", thresholds="argmax").fit(X, y).best_estimator_.save("model")
    model = load("model").with_thresholds({"high": 0.2, "low": 0.5})
    assert np.array_equal(model.predict(X), model.classes_[(model.predict_proba(X) / [0.2, 0.5, 0.3]).argmax(axis=1)])
