import pickle
import re
import zipfile
from types import SimpleNamespace

import numpy as np
import optuna
import pandas as pd
import pytest
from scipy import sparse
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from support import COSTS, GRADE_COSTS, graded, loans, quick

import costopt
from costopt.decisions.calibration import blend_weights
from costopt.learners import companions
from costopt.model.members.companion import MOST_COLUMNS, Standardiser

LINEAR = {"linear": LogisticRegression()}


def slanted(n=600, seed=0):
    """A boundary that lies across all the columns, which trees can only follow in steps."""
    random = np.random.default_rng(seed)
    X = pd.DataFrame(random.normal(size=(n, 10))).add_prefix("x")
    return X, np.where(X.sum(axis=1) + random.normal(0, 0.5, n) > 2, "bad", "good")


@pytest.fixture(scope="module")
def blended():
    return quick(companions="auto").fit(*slanted())


@pytest.fixture(scope="module")
def plain():
    return quick().fit(*slanted())


@pytest.mark.slow
def test_companions_lower_the_cost_and_the_estimate_follows(blended, plain):
    new = slanted(20_000, seed=1)
    blended_cost = -blended.score(*new)
    plain_cost = -plain.score(*new)
    assert blended_cost / plain_cost < 0.75
    assert blended.estimated_cost_.low < blended_cost < blended.estimated_cost_.high < plain_cost


@pytest.mark.slow
def test_companions_take_most_of_the_weight_from_the_trees(blended, plain):
    assert blended.blend_.sum() == pytest.approx(1)
    assert 0 < blended.blend_["xgboost"] < 0.5
    assert plain.blend_.to_dict() == {"xgboost": 1.0}


@pytest.mark.slow
def test_companions_leave_the_trials_costs_unchanged(blended, plain):
    assert blended.cv_results_["cv_cost"] == pytest.approx(plain.cv_results_["cv_cost"], nan_ok=True)


@pytest.fixture(scope="module")
def saved(blended, tmp_path_factory):
    """The path of the blend's file, and the warnings that saving it gave."""
    path = tmp_path_factory.mktemp("blend") / "model"
    with pytest.warns(UserWarning) as caught:
        blended.best_estimator_.save(path)
    return SimpleNamespace(path=path, warnings=caught.list)


def test_saving_a_blend_says_that_it_holds_rows(saved):
    messages = [str(warning.message) for warning in saved.warnings if issubclass(warning.category, UserWarning)]
    assert any(re.search("holds training rows, which the companion .*neighbours", message) for message in messages)


def test_a_blend_is_saved_without_pickle(saved):
    members = set(zipfile.ZipFile(saved.path).namelist()) - {"training-rows.bin"}
    assert {name.rpartition(".")[2] for name in members} == {"json", "ubj", "skops"}


def test_a_saved_or_pickled_blend_is_the_same_model(blended, saved):
    X, _ = slanted(seed=1)
    for model in (costopt.load(saved.path), pickle.loads(pickle.dumps(blended.best_estimator_))):
        assert (model.predict_proba(X) == blended.predict_proba(X)).all()
        assert model.blend_.to_dict() == pytest.approx(blended.blend_[blended.blend_ > 0].to_dict())
        assert len(model.transform(X)) == len(model.boosters_) == len(blended.best_estimator_.boosters_)
        assert model.predict(X[:0]).shape == (0,)


@pytest.mark.filterwarnings("error")
def test_a_companion_that_earns_no_weight_is_left_out():
    search = quick(companions=LINEAR | {"constant": DummyClassifier()}).fit(*slanted())
    assert search.blend_["constant"] == 0
    assert list(search.best_estimator_.blend_.index) == ["xgboost", "linear"]
    search.best_estimator_.save("model")


@pytest.mark.filterwarnings("error")
def test_a_useless_companion_changes_no_probability():
    X, y = loans()
    with_companion = quick(companions={"constant": DummyClassifier()}).fit(X, y)
    alone = quick().fit(X, y)
    assert (with_companion.predict_proba(X) == alone.predict_proba(X)).all()


def test_rows_inside_a_pipeline_are_noticed():
    near = make_pipeline(StandardScaler(), KNeighborsClassifier(40))
    search = quick(companions={"near": near}, search_space={"n_estimators": 1}).fit(*slanted())
    with pytest.warns(UserWarning, match="holds training rows"):
        search.best_estimator_.save("model")


def test_a_users_own_types_load_when_trusted():
    search = quick(companions={"forest": RandomForestClassifier(20)}, search_space={"n_estimators": 1}).fit(*slanted())
    search.best_estimator_.save("model")
    X, _ = slanted(seed=1)
    assert (costopt.load("model", ["sklearn.tree._tree.Tree"]).predict(X) == search.predict(X)).all()


def test_a_companion_does_not_read_a_date_that_tells_nothing():
    X, y = slanted(300)
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(7 * np.random.default_rng(1).integers(70, size=len(X)), "D")
    search = quick(companions=LINEAR, n_trials=1).fit(X.assign(day=days), y)
    assert search.blend_["linear"] > 0.5
    early, late = (search.predict_proba(X.assign(day=pd.Timestamp(day))) for day in ("2024-01-01", "2030-01-07"))
    np.testing.assert_array_equal(early, late)


def test_the_weights_recover_how_the_truth_was_mixed():
    random = np.random.default_rng(0)
    margins = random.normal(size=(3, 40_000, 3))
    y = (0.5 * margins[0] + 1.5 * margins[1] + random.gumbel(size=(40_000, 3))).argmax(axis=1)
    assert blend_weights(margins, y, None) == pytest.approx([0.25, 0.75, 0], abs=0.01)


def test_a_row_of_twice_the_weight_counts_as_two_rows_in_the_blend():
    random = np.random.default_rng(0)
    counts = np.resize([0, 1, 2], 600)
    margins = random.normal(size=(2, 600, 2))
    y = (np.where(counts[:, None] == 2, *margins[::-1]) * 3 + random.gumbel(size=(600, 2))).argmax(axis=1)
    rows = np.repeat(np.arange(600), counts)
    weighted = blend_weights(margins, y, 10.0 * counts)
    assert weighted == pytest.approx(blend_weights(margins[:, rows], y[rows], None), abs=1e-4)
    assert weighted[1] > blend_weights(margins, y, None)[1] + 0.2


@pytest.mark.slow
def test_constraints_are_solved_on_the_blend():
    limits = [costopt.MaxRate("bad", 0.15)]
    search = quick(companions="auto", constraints=limits).fit(*slanted(1500))
    assert search.blend_["xgboost"] < 0.5
    assert (search.predict(slanted(20_000, seed=1)[0]) == "bad").mean() == pytest.approx(0.15, abs=0.02)


@pytest.mark.slow
def test_a_resumed_study_and_two_cores_give_the_same_blend():
    X, y = slanted()
    options = {"companions": "auto", "pruner": None}
    quick(study_name="s", n_trials=2, **options).fit(X, y)
    resumed = quick(study_name="s", **options).fit(X, y)
    whole = quick(n_jobs=2, **options).fit(X, y)
    assert resumed.predict_proba(X) == pytest.approx(whole.predict_proba(X), abs=1e-4)


def test_an_own_study_takes_companions():
    objective = costopt.CostObjective(*slanted(), COSTS, companions=LINEAR)
    study = optuna.create_study()
    study.optimize(objective, n_trials=1)
    assert objective.best_model(study).blend_["linear"] > 0.5


@pytest.mark.parametrize("kind", ["gaps", "weights", "sparse", "preprocessor", "time", "rare"])
def test_every_kind_of_table(kind):
    X, y = graded(400)
    options = {}
    arguments = {}
    if kind == "gaps":
        X = X.mask(X > 1.5).assign(level=pd.Series(["u", "v", None, "w"] * 100), same=1.0)
    elif kind == "weights":
        arguments["sample_weight"] = np.arange(400) % 3
    elif kind == "sparse":
        X = sparse.hstack([X.to_numpy(), sparse.random(400, 300, 0.02, random_state=0)]).tocsr()
    elif kind == "preprocessor":
        X = X.round()
        options["preprocessor"] = OneHotEncoder(handle_unknown="ignore")
    elif kind == "time":
        options["cv"] = [(np.arange(200), np.arange(200, 400))]
    else:
        y = y.replace("high", "mid").mask(y.index == 7, "high")
    for given in ("auto", {"ridge": RidgeClassifier(), "near": KNeighborsClassifier(20)}):
        search = quick(GRADE_COSTS, companions=given, n_trials=1, **options).fit(X, y, **arguments)
        assert search.predict_proba(X).sum(axis=1) == pytest.approx(1)
        assert search.blend_.sum() == pytest.approx(1)
        constant_costs = [costopt.mean_cost(y, [grade] * 400, GRADE_COSTS) for grade in GRADE_COSTS.classes]
        assert -search.score(X, y) < min(constant_costs)


def test_a_wide_table_keeps_its_telling_columns():
    random = np.random.default_rng(0)
    values = random.normal(size=(300, 900)).astype("f")
    y = np.arange(300) % 2
    values[:, 777] += y
    kept = Standardiser.fit(values, y, ()).numbers
    assert len(kept) == MOST_COLUMNS
    assert 777 in kept


def test_neighbours_keep_a_capped_number_of_rows(monkeypatch):
    monkeypatch.setattr(companions, "_MOST_NEIGHBOURS", 100)
    X, _ = slanted()
    y = np.where(np.sin(3 * X.x0) * X.x1 > 0, "bad", "good")  # A pattern that neighbours find, and a line does not.
    search = quick(companions="auto", search_space={"n_estimators": 1}).fit(X[["x0", "x1"]], y)
    members = search.best_estimator_._parts.ensemble.members
    kept = [member.predictor.distances.indexes for member in members if "neighbours" in member.name]
    assert kept
    assert all(sum(index.n_samples_fit_ for index in indexes) == 100 for indexes in kept)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"search_space": {"monotone_constraints": {"debt": 1}}}, "would break monotone_constraints"),
        ({"search_space": {"interaction_constraints": [["debt"]]}}, "would break interaction_constraints"),
        ({"strategy": "metacost"}, "cannot be blended with MetaCost"),
        ({"companions": "all"}, "must be None, 'auto' or a dict"),
        ({"companions": {"xgboost": LogisticRegression()}}, "other than 'xgboost'"),
        ({"companions": {"scaler": StandardScaler()}}, "'scaler' must be an instance of a scikit-learn classifier"),
        ({"companions": {"near": KNeighborsClassifier(9999)}}, "'near' could not be trained"),
    ],
)
def test_what_cannot_work_is_refused_before_any_trial(options, cause, monkeypatch):
    monkeypatch.setattr(optuna.Study, "ask", None)
    with pytest.raises((ValueError, TypeError), match=cause):
        quick(**{"companions": "auto"} | options).fit(*loans())
