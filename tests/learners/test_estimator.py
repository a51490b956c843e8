"""Any classifier in XGBoost's place."""

import zipfile
from functools import partial
from pathlib import Path

import numpy as np
import optuna
import pandas as pd
import pytest
from lightgbm import LGBMClassifier
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import StackingClassifier, StackingRegressor, VotingClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.multiclass import OneVsRestClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier
from support import COSTS, GRADE_COSTS, REVIEW_COSTS, graded, least_cost, loans, mlflow_client, quick

import costopt
from costopt import CostThresholdClassifier, MetaCostClassifier
from costopt.learners.companions import drawn_by_weight
from costopt.model.model_file import types_to_trust

X, y = loans()
NUMBERS = X.drop(columns="region")
LEAVES = {"estimator__num_leaves": IntDistribution(2, 40), "estimator__learning_rate": FloatDistribution(0.05, 0.5)}
LIGHTGBM_TYPES = ["lightgbm.sklearn.LGBMClassifier", "lightgbm.basic.Booster", "collections.OrderedDict"]


def light():
    return LGBMClassifier(n_estimators=15, verbose=-1)


def linear(last=None):
    categories = (OneHotEncoder(handle_unknown="ignore"), make_column_selector(dtype_include="category"))
    return make_pipeline(make_column_transformer(categories, remainder=StandardScaler()), last or LogisticRegression())


class Spy(ClassifierMixin, BaseEstimator):
    """It keeps what it was given."""

    def __init__(self, option=None, random_state=None):
        self.option = option
        self.random_state = random_state

    def fit(self, X, y, sample_weight=None):
        self.given_ = X
        self.weights_ = sample_weight
        return self

    def predict_proba(self, X):
        return np.full((X.shape[0], 2), 0.5)


def spy(X, sample_weight=None, **options):
    return quick(estimator=Spy(), refit="single", **options).fit(X, y, sample_weight).best_estimator_


LIGHT_STUDY = {"estimator": light(), "search_space": LEAVES, "n_trials": 8}
ODD_ROWS = X[:50].assign(region=["west", None, *X.region[2:50]])


@pytest.fixture(scope="module")
def light_search():
    return quick(**LIGHT_STUDY).fit(X, y)


def test_lightgbms_trials_are_pruned(light_search):
    assert "pruned" in light_search.cv_results_["state"]


def test_lightgbms_first_trial_has_its_defaults(light_search):
    assert light_search.study_.trials[0].params["estimator__num_leaves"] == light().num_leaves


def test_lightgbms_best_parameters_are_those_of_its_model(light_search):
    best = light_search.best_params_
    assert set(best) == {"strategy", "threshold_bad", *LEAVES}
    assert {fitted.num_leaves for fitted in light_search.best_estimator_.estimators_} == {best["estimator__num_leaves"]}


def test_lightgbms_estimate_holds(light_search):
    estimate = light_search.estimated_cost_
    assert estimate.low < -light_search.score(*loans(4000, seed=1)) < estimate.high


def test_lightgbm_gives_its_importances(light_search):
    assert light_search.feature_importances_.idxmax() in ("debt", "income")


def test_lightgbm_is_the_whole_blend(light_search):
    assert light_search.blend_.to_dict() == {"estimator": 1}


def test_lightgbm_is_saved_without_a_pickle_and_loads_only_if_trusted(light_search):
    light_search.best_estimator_.save("model")
    assert {name.rpartition(".")[2] for name in zipfile.ZipFile("model").namelist()} <= {"json", "skops", "bin"}
    with pytest.raises(ValueError, match="estimator in model uses types that are not trusted.*LGBMClassifier"):
        costopt.load("model")
    loaded = costopt.load("model", LIGHTGBM_TYPES)
    np.testing.assert_array_equal(loaded.predict_proba(ODD_ROWS), light_search.predict_proba(ODD_ROWS))


def test_a_study_of_lightgbm_resumes_unless_the_estimator_has_changed(light_search):
    quick(**LIGHT_STUDY | {"n_trials": 4}, study_name="s").fit(X, y)
    assert quick(**LIGHT_STUDY, study_name="s").fit(X, y).best_params_ == light_search.best_params_
    with pytest.raises(ValueError, match="cannot be resumed, because these changed: estimator\\."):
        quick(**LIGHT_STUDY | {"estimator": light().set_params(max_depth=2)}, study_name="s").fit(X, y)


@pytest.mark.usefixtures("no_pictures")
def test_lightgbm_is_tracked_and_served():
    import mlflow.pyfunc

    search = quick(**LIGHT_STUDY | {"n_trials": 1}, tracking=True).fit(X, y)
    assert mlflow_client().get_run(search.run_id_).data.params["estimator"] == "LGBMClassifier"
    folder = next(Path("mlruns").rglob("MLmodel")).parent
    assert "lightgbm==" in (folder / "requirements.txt").read_text()
    served = mlflow.pyfunc.load_model(str(folder))
    assert served.predict(ODD_ROWS).decision.tolist() == search.predict(ODD_ROWS).tolist()


@pytest.mark.filterwarnings("error")
@pytest.mark.usefixtures("no_pictures")
def test_a_pipeline_with_no_space_gets_one_trial_and_a_report():
    search = quick(estimator=linear(), n_trials=50).fit(X, y)
    new, new_y = loans(4000, seed=1)
    assert len(search.study_.trials) == 1
    assert -search.score(new, new_y) < 1.08 * least_cost(new, new_y)
    search.report("report.html")
    page = Path("report.html").read_text(encoding="utf-8")
    assert "LogisticRegression" in page
    assert "XGBoost" not in page
    assert not hasattr(search, "feature_importances_")
    with pytest.raises(ValueError, match="cannot be explained.*without estimator"):
        search.reasons(new)


def test_it_gets_the_columns_as_they_were_read_with_every_digit():
    table = pd.DataFrame({"long": 10**9 + np.arange(600) % 7, "price": "$1.10", "area": X.region})
    table["day"] = np.where(y == "bad", "2024-01-08", np.resize(["2024-01-01", "2024-01-08"], 600))
    model = spy(table.assign(skipped=1), ignore="skipped")
    given = model.estimators_[0].given_
    assert list(given) == list(table)
    assert given.area.cat.categories.tolist() == ["east", "north", "south"]
    assert given.astype({"area": str}).equals(
        table.assign(price=1.1, day=np.where(table.day == "2024-01-01", 1704067200.0, 1704672000.0)).astype(
            {"long": float}
        )
    )
    assert model.transform(table.assign(area="west"))[0].area.nunique() == 1
    assert model.estimators_[0].weights_ is None


def test_a_column_that_was_empty_in_training_is_zero():
    assert spy(X.assign(empty=np.nan)).transform(X.assign(empty=5))[0]["empty"].eq(0).all()


def test_an_array_stays_an_array():
    assert type(spy(NUMBERS.to_numpy()).estimators_[0].given_) is np.ndarray


def test_a_sparse_matrix_stays_sparse():
    assert sparse.issparse(spy(sparse.csr_matrix(NUMBERS.to_numpy())).estimators_[0].given_)


@pytest.mark.parametrize("value", [(3, 2), {0: 1, 1: 5}, None, StandardScaler(copy=False)], ids=str)
def test_a_setting_arrives_as_it_was_given(value):
    assert repr(spy(X, search_space={"estimator__option": value}).estimators_[0].option) == repr(value)


def test_weights_and_a_seed_arrive():
    (fitted,) = spy(X, X.amount).estimators_
    assert fitted.weights_.tolist() == X.amount.tolist()
    assert fitted.random_state is not None


def test_under_time_it_can_fade_and_hide_the_time():
    table = X.assign(day=np.arange(600)[::-1] / 2)
    model = spy(table, time="day", search_space={"half_life": 0.5, "use_time": False})
    weights = model.estimators_[0].weights_
    given = model.estimators_[0].given_
    assert weights[-1] / weights[0] == pytest.approx(4, rel=0.02)
    assert not (given.day.any() or model.transform(table)[0].day.any())


@pytest.fixture(scope="module")
def neighbours_in_time():
    table = X.assign(day=np.arange(600)[::-1] / 2)
    return quick(estimator=linear(KNeighborsClassifier(30)), time="day").fit(table, y)


def test_under_time_one_that_takes_no_weights_gets_a_single_trial(neighbours_in_time):
    assert len(neighbours_in_time.study_.trials) == 1
    assert neighbours_in_time.estimated_cost_.value < 0.7


def test_saving_one_that_holds_training_rows_warns(neighbours_in_time):
    with pytest.warns(UserWarning, match="holds training rows, which its estimator needs"):
        neighbours_in_time.best_estimator_.save("model")


def test_metacost_wraps_one_that_takes_no_weights():
    options = {"strategy": ["threshold", "metacost"], "n_bags": 3, "n_trials": 9}
    search = quick(GRADE_COSTS, estimator=KNeighborsClassifier(25), **options).fit(*graded())
    blind = quick(GRADE_COSTS, estimator=KNeighborsClassifier(25), thresholds="argmax").fit(*graded())
    assert sorted(search.leaderboard_.strategy) == ["metacost", "threshold"]
    assert search.leaderboard_.cv_cost.max() < 0.9 * blind.best_cost_


def test_constraints_actions_groups_and_scores_that_are_no_probabilities():
    table, labels = loans(2000)
    search = quick(REVIEW_COSTS, estimator=linear(LinearSVC()), constraints=[costopt.MaxRate("review", 0.1)])
    search.fit(table, labels, groups=np.arange(2000) // 4)
    assert (search.predict(loans(5000, seed=1)[0]) == "review").mean() == pytest.approx(0.1, abs=0.025)


@pytest.mark.filterwarnings("ignore:The column")
def test_a_preprocessor_companions_and_an_own_study():
    table = X.assign(words=X.region + " side")
    words = make_column_transformer((TfidfVectorizer(), "words"), ("passthrough", ["income", "debt"]))
    options = {"estimator": DecisionTreeClassifier(), "companions": {"linear": LogisticRegression()}, "cv": 3}
    space = {"estimator__max_depth": CategoricalDistribution([2, 3])}
    objective = costopt.CostObjective(table, y, COSTS, preprocessor=words, search_space=space, n_jobs=1, **options)
    study = optuna.create_study()
    study.optimize(objective, n_trials=2)
    model = objective.best_model(study)
    model.save("model")
    assert list(model.blend_.index) == ["estimator", "linear"]
    loaded = costopt.load("model", ["sklearn.tree._tree.Tree"])
    np.testing.assert_array_equal(loaded.predict_proba(table), model.predict_proba(table))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"estimator": LogisticRegression}, "must be an instance of a scikit-learn classifier"),
        ({"estimator": LinearRegression()}, "with predict_proba or decision_function"),
        ({"estimator": StackingRegressor([("line", LinearRegression())])}, "with predict_proba or decision_function"),
        ({"estimator": LogisticRegression()}, "(?s)could not be trained.*'region' as pandas categories"),
        ({"estimator": linear(KNeighborsClassifier())}, "does not take sample_weight"),
        ({"estimator": linear(OneVsRestClassifier(LogisticRegression()))}, "sample_weight"),
        ({"search_space": {"num_leaves": 4}}, "Did you mean 'estimator__num_leaves'"),
        ({"search_space": {"estimator__num_leafs": 4}}, "Did you mean 'estimator__num_leaves'"),
        ({"search_space": {"estimator__num_leaves": [4, 8]}}, "Give one value to fix it"),
        ({"search_space": {"estimator__num_leaves": 1}}, "could not be trained"),
        ({"device": "cuda"}, "device must be 'cpu' with an estimator"),
        ({"companions": {"estimator": LogisticRegression()}}, "other than 'estimator'"),
    ],
)
def test_what_cannot_work_is_refused_before_any_trial(options, cause, monkeypatch):
    monkeypatch.setattr(optuna.Study, "ask", None)
    with pytest.raises((ValueError, TypeError), match=cause):
        quick(**{"estimator": light()} | options).fit(X, y, X.amount)


@pytest.mark.parametrize("wrapper", [CostThresholdClassifier, MetaCostClassifier])
@pytest.mark.parametrize("table", [X, NUMBERS.to_numpy()], ids=["frame", "array"])
def test_a_wrappers_model_predicts_after_loading(wrapper, table):
    columns = make_column_transformer((OneHotEncoder(), ["region"]), remainder="passthrough") if table is X else None
    model = wrapper(make_pipeline(columns, LogisticRegression()), COSTS).fit(table, y).with_thresholds({"bad": 0.3})
    model.save("model")
    np.testing.assert_array_equal(costopt.load("model").predict_proba(table), model.predict_proba(table))


def test_a_wrapper_takes_a_frozen_estimator():
    fitted = LogisticRegression().fit(NUMBERS, y)
    assert CostThresholdClassifier(FrozenEstimator(fitted), COSTS).fit(NUMBERS, y).estimators_[0].estimator is fitted


@pytest.mark.filterwarnings("error")
def test_the_weights_count_for_a_companion_that_takes_none():
    """Without the weights, the labels are noise."""
    is_true = np.arange(600) % 2 == 0
    labels = np.where(is_true == (NUMBERS.sum(axis=1) > 5.5), "bad", "good")
    no_splits = {"n_estimators": 1, "gamma": 1e6}
    search = quick(companions={"ovr": OneVsRestClassifier(LogisticRegression())}, search_space=no_splits)
    assert search.fit(NUMBERS, labels, np.where(is_true, 1, 0.01)).blend_["ovr"] > 0.5


def test_a_row_of_whole_weight_is_drawn_that_often():
    assert np.bincount(drawn_by_weight(np.array([2.0, 0, 1, 3]), 0)).tolist() == [2, 0, 1, 3]


@pytest.mark.parametrize("stated", [{}, {"cat_features": ["region"], "class_weights": [1, 2]}])
def test_catboost_takes_categories_and_new_levels_with_the_studys_seed_and_leaves_no_folder(stated):
    catboost = pytest.importorskip("catboost")
    X, y = loans(300)
    search = clone(quick(estimator=catboost.CatBoostClassifier(iterations=10, **stated), refit="single")).fit(X, y)
    given = search.best_estimator_.estimators_[0].get_params()
    assert (given["random_seed"], given["thread_count"]) == (7919 * 3, 1)
    assert not list(Path().iterdir())
    search.best_estimator_.save("model")
    new = X.assign(region="west")
    loaded = costopt.load("model", types_to_trust(Path("model")))
    np.testing.assert_array_equal(loaded.predict_proba(new), search.predict_proba(new))


def test_lightgbm_takes_any_name_and_a_parameter_that_it_does_not_list():
    X, y = loans(300)
    lightgbm = LGBMClassifier(n_estimators=5, verbose=-1)
    named = X.rename(columns={"debt": "debt, [EUR]"})
    search = quick(estimator=lightgbm, search_space={"estimator__max_bin": 7}).fit(named, y)
    assert search.best_estimator_.estimators_[0].get_params()["max_bin"] == 7
    with pytest.raises(ValueError, match="Did you mean 'estimator__num_leaves'"):
        quick(estimator=lightgbm, search_space={"estimator__num_leavs": 7}).fit(X, y)


@pytest.mark.parametrize("kind", [partial(VotingClassifier, voting="soft"), StackingClassifier])
def test_votes_and_stacks_take_weights(kind):
    X, y = loans(300)
    ensemble = kind([("one", LogisticRegression()), ("other", LogisticRegression(fit_intercept=False))])
    plain, weighted = (quick(estimator=ensemble, ignore="region").fit(X, y, w) for w in (None, 1 + 9 * (X.amount > 5)))
    coefficients = [search.best_estimator_.estimators_[0].estimators_[0].coef_ for search in (plain, weighted)]
    assert not np.allclose(*coefficients)


def test_a_failure_that_has_nothing_to_do_with_categories_is_not_blamed_on_them():
    with pytest.raises(ValueError, match="could not be trained") as caught:
        quick(estimator=LogisticRegression(max_iter=-1)).fit(*loans(100))
    assert "categories" not in str(caught.value)


@pytest.mark.parametrize("kind", [costopt.CostThresholdClassifier, costopt.MetaCostClassifier])
def test_one_against_the_rest_decides_as_each_wrapper_does(kind):
    X, y = loans(300)
    costs = costopt.CostMatrix.binary(1, fn="amount", fp=1)
    model = OneVsRestClassifier(kind(LogisticRegression(), costs, ignore="region")).fit(
        X, np.c_[y == "bad", X.debt > X.income]
    )
    assert (model.predict(X)[:, 0] == model.estimators_[0].predict(X)).all()
