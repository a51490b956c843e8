import numpy as np
import pytest
import xgboost as xgb
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler
from support import GRADE_COSTS, every_kind, graded, loans, model_of_every_kind, quick

from costopt.model.members.merging import merged_booster


def assert_merges(model, X):
    wanted = model.predict_proba(X)
    merged = xgb.Booster(model_file=model.to_xgboost().save_raw())
    proba = merged.predict(xgb.DMatrix(model.transform(X)[0]))
    np.testing.assert_allclose(proba, wanted[:, 1] if proba.ndim == 1 else wanted, atol=1e-6)
    np.testing.assert_array_equal(model.predict_proba(X[:20].to_dict("records")), wanted[:20])


@pytest.mark.parametrize("options", [{}, {"n_classes": 3}])
def test_one_booster_gives_the_calibrated_probability(options):
    model = model_of_every_kind(**options)
    assert len(model.boosters_) > 1
    for variant in (model, model.with_base_rates(dict.fromkeys(model.classes_[1:], 0.01))):
        assert_merges(variant, every_kind(seed=1)[0])


@pytest.mark.skipif(xgb.__version__.startswith("3.1."), reason="such trees are refused there")
def test_trees_with_a_value_for_each_class_in_a_leaf_merge_too():
    X, y = graded(200)
    space = {"multi_strategy": "multi_output_tree", "n_estimators": 5}
    assert_merges(quick(GRADE_COSTS, n_trials=1, search_space=space).fit(X, y).best_estimator_, X)


def test_a_constant_near_certainty_keeps_its_digits():
    rows = xgb.DMatrix([[0.0], [1.0]], [0, 1])
    booster = xgb.train({"objective": "binary:logistic", "base_score": 0.2, "min_child_weight": 0}, rows, 2)
    margins = booster.predict(rows, output_margin=True)
    merged = merged_booster([booster, booster], [0.5, 1.5], np.array([-5.0, 15]))
    np.testing.assert_allclose(merged.predict(rows, output_margin=True), 2 * margins + 20, atol=1e-5)


def test_its_shap_values_are_those_of_explain():
    X, y = loans(300)
    search = quick(n_trials=1).fit(X, y)
    shap_values = search.to_xgboost().predict(xgb.DMatrix(search.best_estimator_.transform(X)[0]), pred_contribs=True)
    np.testing.assert_allclose(shap_values, search.explain(X, toward="good"), atol=1e-5)


@pytest.mark.parametrize(
    ("options", "reason"),
    [({"preprocessor": StandardScaler()}, "preprocessor"), ({"estimator": LogisticRegression()}, "LogisticRegression")],
)
def test_what_is_no_booster_is_refused(options, reason):
    with pytest.raises(ValueError, match=f"cannot be exported.*{reason}"):
        quick(n_trials=1, ignore="region", **options).fit(*loans(200)).to_xgboost()
