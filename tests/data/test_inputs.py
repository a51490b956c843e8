from decimal import Decimal
from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.model_selection import KFold
from support import COSTS, GRADE_COSTS, graded, loans, quick

import costopt
from costopt import Column, CostMatrix


def awkward():
    X, y = loans()
    X = X.assign(
        flag=X.debt > 0,
        maybe=pd.array([None, True, False] * 200, dtype="boolean"),
        count=pd.array([1, None, 3] * 200, dtype="Int64"),
        code=pd.Categorical([1.5, 2.0, np.nan] * 200),
        mixed=pd.Series([1, "x", None] * 200, dtype=object),
        money=[Decimal("1.5"), Decimal(2), None] * 200,
        constant=1,
        empty=np.nan,
        nothing=None,
        region=X.region.map({"north": "é", "south": "中", "east": "ü"}).mask(X.amount > 9),
    )
    return X.rename(columns={"debt": "debt [<€]", "income": 7, "amount": ("a", 1)}).set_axis(
        X.index[::-1]
    ), y.to_numpy()


@cache
def awkward_study():
    """The search, and the very table that it was fitted on."""
    X, y = awkward()
    return quick().fit(X, y), X


@cache
def loans_study(n_trials=3):
    return quick(n_trials=n_trials).fit(*loans())


def test_awkward_columns_survive_saving():
    search, X = awkward_study()
    search.best_estimator_.save("model")
    assert np.array_equal(costopt.load("model").predict_proba(X), search.predict_proba(X))


def test_awkward_columns_have_importances_under_their_names():
    search, _ = awkward_study()
    assert search.feature_importances_.idxmax() in ("debt [<€]", "7")
    assert search.feature_importances_["region"] > 0
    assert search.feature_importances_["constant"] == 0


def test_fitting_and_predicting_leave_the_table_as_it_was():
    search, X = awkward_study()
    search.predict_proba(X)
    pd.testing.assert_frame_equal(X, awkward()[0])


def test_prediction_takes_reordered_and_extra_columns():
    search, X = awkward_study()
    rearranged = X[X.columns[::-1]].assign(when=pd.Timestamp(0))
    assert np.array_equal(search.predict_proba(rearranged), search.predict_proba(X))


def test_prediction_takes_columns_of_objects():
    search, X = awkward_study()
    assert np.array_equal(search.predict_proba(X.astype(object)), search.predict_proba(X))


def test_a_single_row_is_predicted_as_among_the_others():
    search, X = awkward_study()
    expected = search.predict_proba(X)
    for row in range(3):
        np.testing.assert_allclose(search.predict_proba(X.iloc[[row]]), expected[[row]], rtol=1e-12)


def test_no_rows_give_no_decisions():
    search, X = awkward_study()
    assert search.predict(X.iloc[:0]).shape == (0,)


def test_levels_match_by_value():
    search = loans_study()
    X, _ = loans()
    recoded = X.astype({"region": pd.CategoricalDtype(["mars", "south", "north", "east"])})
    assert np.array_equal(search.predict_proba(recoded), search.predict_proba(X))
    assert not np.array_equal(
        search.predict_proba(X.assign(region="south")), search.predict_proba(X.assign(region="east"))
    )


def test_a_new_level_counts_as_missing():
    search = loans_study()
    X, _ = loans()
    assert np.array_equal(search.predict_proba(X.assign(region="mars")), search.predict_proba(X.assign(region=np.nan)))


def test_codes_that_a_csv_reader_turned_into_numbers_match_unless_ambiguous():
    X, y = loans()
    codes = X.assign(region=X.region.map({"north": "01", "south": "02", "east": "2.50"}))
    search = quick().fit(codes, y)
    assert np.array_equal(search.predict_proba(codes.astype({"region": float})), search.predict_proba(codes))
    with pytest.raises(ValueError, match="any of the levels '02', '2'"):
        quick().fit(codes.replace("01", "2"), y).predict(codes.astype({"region": float}))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda X: X.drop(columns="debt"), "lacks the columns 'debt'"),
        (lambda X: X.assign(debt="high"), "'debt' held numbers.*'high'"),
        (lambda X: X.assign(debt=np.inf), "'debt' holds infinite"),
        (lambda X: X.to_numpy()[:, :2], "expecting 4 features"),
    ],
)
def test_bad_input_at_prediction(change, message):
    search = loans_study(n_trials=1)
    X, _ = loans()
    with pytest.raises(ValueError, match=message):
        search.predict(change(X))


@pytest.mark.parametrize("labels", [(True, False), (1, -1), (2.0, 0.0), ("<=50K", "NA"), (1, "one")])
def test_labels_come_back_as_they_were_given(labels):
    X, y = loans(200)
    y = [labels[label == "good"] for label in y]
    search = quick(CostMatrix.binary(labels[0], fn=2, fp=1), n_trials=1).fit(X, y)
    search.best_estimator_.save("model")
    assert {(type(label), label) for label in costopt.load("model").predict(X).tolist()} == {
        (type(label), label) for label in labels
    }


@cache
def costed_by_amount():
    return quick(CostMatrix.binary("bad", fn="amount", fp=1), ignore=["amount", "region"]).fit(*loans())


def test_arrays_with_cost_columns_by_position():
    X, y = loans()
    values = X.drop(columns="region").to_numpy()
    search = quick(CostMatrix.binary("bad", fn=Column(2), fp=1), ignore=[2]).fit(values, y.to_numpy())
    assert np.array_equal(search.predict(values.tolist()), costed_by_amount().predict(X))


def test_ignored_columns_have_no_importance():
    assert list(costed_by_amount().feature_importances_.index) == ["income", "debt"]


def test_an_ignored_cost_column_still_moves_the_decisions():
    X, _ = loans()
    cheap, dear = (costed_by_amount().predict(X.assign(amount=amount)) == "bad" for amount in (1, 50))
    assert dear.mean() > cheap.mean() + 0.3


def test_sparse_and_dense_input_mean_the_same_at_prediction():
    X, y = graded()
    dense = X.mask(X.abs() < 0.6, 0).to_numpy()
    stored_zeros = sparse.csr_matrix(np.where(dense == 0, 9, dense))
    stored_zeros.data[stored_zeros.data == 9] = 0
    for trained_on in (dense, sparse.csc_array(dense)):
        search = quick(GRADE_COSTS).fit(trained_on, y)
        assert np.array_equal(search.predict_proba(dense), search.predict_proba(stored_zeros))
        assert sparse.issparse(search.best_estimator_.transform(dense)[0]) == sparse.issparse(trained_on)
    assert stored_zeros.nnz == dense.size


@pytest.mark.parametrize("strategy", ["threshold", "metacost"])
def test_a_class_rarer_than_the_folds(strategy):
    X, y = graded(200)
    y = y.replace("high", "mid")
    y[0] = "high"
    assert quick(GRADE_COSTS, cv=5, strategy=strategy, n_bags=2, n_trials=1).fit(X, y).predict_proba(X).shape == (
        200,
        3,
    )


def test_constant_features_give_the_cheapest_constant_decision():
    X, y = loans()
    assert set(quick().fit(X[["debt"]] * 0, y).predict(X)) == {"bad"}


def test_folds_as_a_one_shot_iterator():
    X, y = loans()
    assert quick(cv=KFold(3).split(X)).fit(X, y).best_cost_ == quick(cv=KFold(3)).fit(X, y).best_cost_


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda X, y: {"y": y.replace("bad", "Bad")}, "positive label 'bad'"),
        (lambda X, y: {"costs": GRADE_COSTS}, "cost matrix lacks"),
        (lambda X, y: {"y": y.replace("good", "bad")}, "one class only"),
        (lambda X, y: {"y": y.mask(y.index == 4)}, "missing labels.*position 4"),
        (lambda X, y: {"y": X.income}, "continuous"),
        (lambda X, y: {"y": y[1:]}, "599 values for 600 rows"),
        (lambda X, y: {"sample_weight": -X.amount}, "none negative"),
        (lambda X, y: {"groups": [1, 2]}, "groups has 2 values"),
        (lambda X, y: {"costs": CostMatrix.binary("bad", fn="loss", fp=1)}, "cost column 'loss' is not in X"),
        (lambda X, y: {"costs": CostMatrix.binary("bad", fn="amount", fp=1), "X": X.assign(amount=np.nan)}, "finite"),
        (lambda X, y: {"X": X.assign(debt=-np.inf)}, "'debt' holds infinite"),
        (lambda X, y: {"X": X.assign(debt=1e300)}, "too large for float32"),
        (lambda X, y: {"column_types": {"dept": "number"}}, "column_types names 'dept'"),
        (lambda X, y: {"column_types": {"debt": "word"}}, "It takes 'number', 'category', 'text'"),
        (lambda X, y: {"column_types": {"region": "number"}}, "'region' holds numbers, but it has 'east'"),
        (lambda X, y: {"X": pd.concat([X, X.debt], axis=1)}, "more than one column named 'debt'"),
        (lambda X, y: {"ignore": ["dept"]}, "ignore names 'dept'"),
        (lambda X, y: {"search_space": {"max_dept": 3}}, "Did you mean 'max_depth'"),
        (lambda X, y: {"search_space": {"eta": (0.1, 0.3)}}, "FloatDistribution"),
        (lambda X, y: {"search_space": {"subsample": 2}}, "XGBoost refuses subsample=2"),
        (lambda X, y: {"search_space": {"eta": 0.1, "learning_rate": 0.2}}, "twice"),
        (lambda X, y: {"search_space": {"monotone_constraints": {"dept": 1}}}, "not a feature"),
        (lambda X, y: {"search_space": {"monotone_constraints": {"region": 1}}}, "categorical"),
        (lambda X, y: {"costs": GRADE_COSTS, "y": graded()[1], "search_space": {"scale_pos_weight": 2}}, "ignores"),
        (lambda X, y: {"thresholds": {"bad": 0}}, "positive"),
        (lambda X, y: {"thresholds": "best"}, "thresholds must be"),
        (lambda X, y: {"strategy": "bagging"}, "strategy must be"),
        (lambda X, y: {"refit": True}, "refit must be"),
        (lambda X, y: {"n_trials": 0}, "n_trials must be"),
        (lambda X, y: {"cv": 1}, "at least 2"),
        (lambda X, y: {"cv": [(range(400), range(300, 600))]}, "also trains on"),
        (lambda X, y: {"cv": KFold(3), "groups": np.arange(600) % 7}, "same group on both sides"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(change, message, tmp_path):
    X, y = loans()
    given = {"X": X, "y": y, "costs": COSTS} | change(X, y)
    data = {name: given.pop(name) for name in ("X", "y", "sample_weight", "groups") if name in given}
    with pytest.raises(ValueError, match=message):
        quick(**given, tracking=True, study_name="refused").fit(**data)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("costs", "columns", "message"),
    [
        (CostMatrix.binary("bad", fn=5, fp=-1), {}, "'bad' is always the best"),
        (COSTS, {"row": np.arange(600)}, "'row' counts the rows"),
        (COSTS, {"key": [f"k{row**3:x}" for row in range(600)]}, "'key' looks like an identifier"),
        (COSTS, {"total": ["tbd"] + [str(row / 2) for row in range(599)]}, "'total' is mostly numbers"),
    ],
)
def test_suspect_input_is_warned_about(costs, columns, message):
    X, y = loans()
    with pytest.warns(UserWarning, match=message):
        quick(costs, n_trials=1).fit(X.assign(**columns), y)


@pytest.mark.filterwarnings("error")
def test_ordinary_input_gives_no_warning():
    X, y = loans()
    assert quick().fit(X.assign(salary=np.random.default_rng(0).integers(1e4, 1e7, 600)), y).n_features_in_ == 5
