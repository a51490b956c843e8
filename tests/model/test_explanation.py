import io
import json

import mlflow
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.special import logit
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.feature_selection import SelectKBest
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, Normalizer, OneHotEncoder, PolynomialFeatures, StandardScaler
from support import COSTS, GRADE_COSTS, REVIEW_COSTS, graded, loans, quick, run, tiny

import costopt
from costopt.model.explanation.reasons import top_reasons

X, y = loans(1200)
NUMBERS = ["income", "debt", "amount"]


def assert_adds_up(search, rows):
    assert search.explain(rows).sum(axis=1).to_numpy() == pytest.approx(
        logit(search.predict_proba(rows)[:, 0]), abs=1e-4
    )


@pytest.fixture(
    scope="module",
    params=[{}, {"costs": REVIEW_COSTS}, {"strategy": "metacost", "n_bags": 2, "n_trials": 1}],
    ids=["plain", "with a review", "MetaCost"],
)
def model(request, tmp_path_factory):
    """A model of weighted rows, saved and opened again."""
    path = tmp_path_factory.mktemp("explained") / "model"
    quick(ignore="amount", **request.param).fit(X, y, sample_weight=X.amount).best_estimator_.save(path)
    return costopt.load(path)


def test_contributions_have_the_rows_index_and_a_column_for_each_feature(model):
    rows = X.set_axis(X.index + 7)
    pushes = model.explain(rows)
    assert list(pushes) == ["income", "debt", "region", "base_value"]
    assert pushes.index.equals(rows.index)


def test_contributions_add_up_to_the_log_odds(model):
    assert_adds_up(model, X)


def test_contributions_follow_the_truth_from_one_base_value(model):
    pushes = model.explain(X)
    assert pushes.debt.corr(X.debt) > 0.8
    assert pushes.income.corr(X.income) < -0.8
    assert pushes.base_value.std() < 1e-5


def test_contributions_toward_the_other_class_are_the_opposite(model):
    assert model.explain(X, toward="good").to_numpy() == pytest.approx(-model.explain(X).to_numpy())


def test_no_rows_have_no_contributions(model):
    assert model.explain(X[:0]).shape == (0, 4)


def test_with_more_classes_a_row_sums_to_the_score_less_the_mean_of_the_others():
    rows, labels = graded()
    search = tiny(GRADE_COSTS).fit(rows, labels)
    scores = pd.DataFrame(np.log(search.predict_proba(rows)), columns=search.classes_)
    for toward, label in ((None, "high"), ("mid", "mid")):
        wanted = scores[label] - scores.drop(columns=label).mean(axis=1)
        assert search.explain(rows, toward).sum(axis=1).to_numpy() == pytest.approx(wanted, abs=1e-4)
    with pytest.raises(ValueError, match="toward must be one of"):
        search.explain(rows, "top")


def test_a_dates_parts_are_summed_into_the_date():
    days = pd.Series(pd.Timestamp("2020-01-01") + pd.to_timedelta(np.random.default_rng(0).permutation(1200), "D"))
    rows = X.assign(opened=days)
    labels = np.where(days.dt.dayofweek > 4, "bad", y)
    search = quick().fit(rows, labels)
    assert_adds_up(search, rows)
    assert (search.reasons(rows[days.dt.dayofweek > 4]).reason_1 == "opened").mean() > 0.9


def test_reasons_are_the_largest_pushes_and_never_a_pull():
    search = quick(n_trials=1).fit(X, y)
    pushes = search.explain(X).drop(columns="base_value")
    reasons = search.reasons(X, top=5)
    for row in range(60):
        wanted = pushes.iloc[row][pushes.iloc[row] > 0].sort_values(ascending=False)
        given = reasons.iloc[row]
        assert given.filter(like="reason_").dropna().tolist() == list(wanted.index)
        assert given.filter(like="contribution_").dropna().tolist() == wanted.tolist()
        assert given.filter(like="value_").dropna().tolist() == X.loc[row, wanted.index].tolist()
    assert reasons.reason_1.isna().any()
    assert reasons.reason_5.isna().all()


def test_a_family_pushes_by_its_sum_and_shows_its_strongest_column():
    features = pd.DataFrame({"debt": [10, 11], "loans": [2, 3], "age": [30, 40]})
    pushes = np.array([[0.25, 0.5, 0.625], [1.0, -2.0, 0.125]])
    reasons = top_reasons(pushes, features, list(features), 2, {"credit": ["debt", "loans"]})
    assert reasons.iloc[0].tolist() == ["credit", "loans: 2", 0.75, "age", 30, 0.625]
    assert reasons.iloc[1].dropna().tolist() == ["age", 40, 0.125]


def test_an_action_is_explained_as_the_class_that_it_is_right_for_and_a_review_as_the_costlier():
    search = tiny(REVIEW_COSTS).fit(X, y)
    for action, label in (("approve", "good"), ("decline", "bad"), ("review", "bad")):
        assert search.explain(X[:5], toward=action).equals(search.explain(X[:5], toward=label))


def test_a_sparse_matrix_is_explained():
    matrix = sparse.csr_matrix(X[NUMBERS].clip(0))
    search = tiny().fit(matrix, y)
    assert_adds_up(search, matrix)
    assert search.reasons(matrix, 1).value_1.dropna().min() >= 0


def test_behind_a_preprocessor_that_keeps_columns_apart():
    numbers = make_pipeline(SimpleImputer(add_indicator=True), StandardScaler(), SelectKBest(k=2))
    squares = FunctionTransformer(lambda table: np.hstack([table, table**2]))
    steps = make_column_transformer((OneHotEncoder(), ["region"]), (numbers, ["debt", "income"]), (squares, [3]))
    rows = X.mask(X.eq(X.debt[0]))
    search = quick(preprocessor=steps).fit(rows, y)
    assert_adds_up(search, rows)
    pushes = search.explain(rows)
    assert pushes.debt.corr(X.debt) > 0.8
    assert pushes.income.corr(X.income) < -0.8
    assert pushes.region.corr(X.region == "south") > 0.6


@pytest.mark.parametrize("step", [PCA(2), Normalizer(), PolynomialFeatures(), FunctionTransformer(np.fliplr)])
def test_a_preprocessor_that_mixes_columns_is_refused(step):
    search = tiny(preprocessor=step).fit(X[NUMBERS], y)
    with pytest.raises(ValueError, match=f"{type(step).__name__} may mix"):
        search.reasons(X)


def test_companions_are_never_left_out_in_silence():
    with pytest.raises(ValueError, match="of its score comes from the companions 'linear'"):
        quick(companions={"linear": LogisticRegression()}, n_trials=1).fit(X, y).explain(X)


def test_the_command_and_the_served_model_give_reasons(no_pictures):
    search = quick(COSTS, tracking=True, n_trials=1).fit(X, y)
    X.to_csv("rows.csv", index=False)
    wanted = search.reasons(X, 2)
    written = pd.read_csv(io.StringIO(run("predict", search.model_uri_, "rows.csv", "--reasons", 2).stdout))
    assert run("predict", search.model_uri_, "rows.csv", "--reasons", 2, "--out", "out.parquet").exit_code == 0
    model = mlflow.pyfunc.load_model(search.model_uri_)
    served = model.predict(X, params={"reasons": 2})
    json.dumps(served.to_dict("records"), allow_nan=False)
    for table in (written, served, pd.read_parquet("out.parquet")):
        assert table.reason_2.fillna("").tolist() == wanted.reason_2.fillna("").tolist()
    assert "reason_1" not in model.predict(X)
    costs = model.predict(X, params={"expected_costs": True})[["expected_cost_bad", "expected_cost_good"]]
    assert costs.to_numpy().tolist() == search.expected_costs(X).to_numpy().tolist()
    for given, n_rows in ((X[:3].to_dict("list"), 3), (X[:3].to_dict("records"), 3), (X.iloc[0].to_dict(), 1)):
        assert model.predict(given).probability_bad.tolist() == served.probability_bad[:n_rows].tolist()
    other = model.predict(X, params={"reasons": 1, "toward": "good"})
    assert other.reason_1.fillna("").tolist() == search.reasons(X, 1, "good").reason_1.fillna("").tolist()
