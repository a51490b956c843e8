"""A renewed model is made as the old one was."""

import inspect
from functools import cache

import numpy as np
import pandas as pd
import pytest
from optuna.distributions import CategoricalDistribution
from sklearn.neural_network import MLPClassifier
from support import COSTS, loans, quick, run, tiny

import costopt
from costopt import CostMatrix, CostSearchCV, MaxRate, MinRecall
from costopt.data.dataset import Dataset
from costopt.search.renewing import NOT_KEPT

X, y = loans(800)
WITH_WEIGHTS = X.assign(w=np.where(y == "bad", 1, 5))
QUIET = {"tracking": False, "verbose": 0, "n_jobs": 1}
FLAGS = ["--trials", 1, "--jobs", 1, "--no-tracking"]
COST_FLAGS = ["--target", "outcome", "--positive", "bad", "--fp", 1, "--seed", 0]


def reloaded(model):
    model.save("model")
    return costopt.load("model")


def tune(*flags):
    result = run("tune", "rows.csv", *flags, *FLAGS)
    assert result.exit_code == 0, result.stderr


def test_every_option_is_kept_or_is_known_not_to_be():
    model = reloaded(tiny().fit(X, y).best_estimator_).__model_parts__()
    in_the_model = {"costs", "constraints", "rule", "estimator", "preprocessor"}
    assert set(inspect.signature(CostSearchCV).parameters) == {*model.recipe.options, *NOT_KEPT, *in_the_model}


def test_a_monotone_constraint_keeps_its_direction():
    # The other class's mistakes cost more here, so only the word "positive" says which class rises.
    costs = CostMatrix.binary("bad", fn="amount", fp=12)
    model = reloaded(tiny(costs, search_space={"monotone_constraints": {"debt": 1}}).fit(X, y).best_estimator_)
    renewed = CostSearchCV.from_model(model, **QUIET).fit(X, y)
    low, high = (renewed.predict_proba(X.assign(debt=debt))[:, 0].mean() for debt in (-2, 2))
    assert high > low + 0.4


@pytest.mark.filterwarnings("ignore")
def test_tuples_stay_tuples():
    space = {"estimator__hidden_layer_sizes": CategoricalDistribution([(2,), (2, 2)])}
    search = quick(estimator=MLPClassifier(max_iter=3), search_space=space, n_trials=1).fit(X[["debt"]], y)
    assert CostSearchCV.from_model(search).search_space["estimator__hidden_layer_sizes"].choices == ((2,), (2, 2))


def test_stated_base_rates_are_kept():
    model = reloaded(tiny().fit(X, y).best_estimator_.with_base_rates({"bad": 0.05}))
    renewed = CostSearchCV.from_model(model, **QUIET).fit(X, y)
    assert renewed.predict_proba(X)[:, 0].mean() == pytest.approx(model.predict_proba(X)[:, 0].mean(), abs=0.02)
    assert renewed.predict_proba(X)[:, 0].mean() < (y == "bad").mean() / 2


@cache
def weighted_study():
    return tiny(ignore="w").fit(WITH_WEIGHTS, y, sample_weight=WITH_WEIGHTS.w)


def weighted_cost():
    return weighted_study().evaluate(X, y, sample_weight=WITH_WEIGHTS.w).cost


def test_the_column_of_weights_stays_the_weights():
    model = reloaded(weighted_study().best_estimator_)
    renewed = CostSearchCV.from_model(model, **QUIET).fit(WITH_WEIGHTS, y)
    assert renewed.schema_.kind["w"] == "unused"
    assert np.array_equal(renewed.predict(WITH_WEIGHTS), model.predict(WITH_WEIGHTS))


def test_a_loaded_model_is_evaluated_by_its_column_of_weights():
    model = reloaded(weighted_study().best_estimator_)
    cost = model.evaluate(X, y, sample_weight=WITH_WEIGHTS.w).cost
    assert model.evaluate(WITH_WEIGHTS, y).cost == cost
    assert model.evaluate(X, y).cost != cost


@pytest.mark.parametrize("role", ["sample_weight", "groups"])
def test_weights_and_groups_that_were_no_column_are_asked_for(role):
    search = tiny().fit(X, y, **{role: 1 + np.arange(len(y)) % 200})
    with pytest.raises(ValueError, match=f"fitted with {role}"):
        CostSearchCV.from_model(search, **QUIET).fit(X, y)


def test_like_keeps_the_thousands_mark():
    amounts = [f"{amount:,}".replace(",", ".") for amount in np.random.default_rng(0).integers(1000, 9000, len(y))]
    pd.DataFrame({"debt": (100 * X.debt).round().astype(int), "amount": amounts, "outcome": y}).to_csv(
        "rows.csv", index=False
    )
    tune(*COST_FLAGS, "--fn", "amount", "--thousands", ".", "--out", "old")
    tune("--like", "old", "--out", "new")
    row = {"debt": 0, "amount": "2.500"}
    old, new = (costopt.load(path).expected_costs(row).to_numpy() for path in ("old", "new"))
    np.testing.assert_allclose(new, old, rtol=0.2)


def test_like_adds_a_new_limit_and_replaces_one_of_the_same_share():
    X.assign(outcome=y).to_csv("rows.csv", index=False)
    tune(
        *COST_FLAGS, "--fn", 5, "--max-rate", "bad=0.6", "--min-recall", "bad=0.5", "--confidence", 0.6, "--out", "old"
    )
    tune("--like", "old", "--min-recall", "bad=0.6", "--out", "new")
    assert set(map(repr, costopt.load("new").constraints)) == {
        repr(kind("bad", 0.6, confidence=0.6)) for kind in (MaxRate, MinRecall)
    }


def test_weights_that_were_worked_out_from_a_column_are_not_taken_from_it():
    rows = X.assign(p=np.where(X.debt > 0, 1, 0.1))
    search = tiny().fit(X, y, sample_weight=1 / rows.p)
    with pytest.warns(UserWarning, match="pass it as sample_weight"):
        assert search.evaluate(rows, y).cost == search.evaluate(X, y).cost
    with pytest.raises(ValueError, match="under the name 'p'"):
        CostSearchCV.from_model(search, **QUIET).fit(rows, y)


def test_weights_and_groups_that_were_worked_out_from_text_are_not_taken_from_it():
    rows = X.assign(tier=np.where(X.debt > 0, "gold", "plain"), order=[f"{n // 4}-{n}" for n in range(len(X))])
    weights = rows.tier.map({"gold": 3, "plain": 1})
    data = Dataset.checked(rows, y, COSTS, weights, groups=rows.order.str.split("-").str[0])
    assert data.beside == {"weights": ("", False), "groups": ("", False)}


@pytest.mark.parametrize("are_read_already", [False, True])
def test_weights_and_groups_that_are_columns_of_text_are_taken_from_them(are_read_already):
    rows = X.assign(w="$1,200.50", customer=[f"c{n // 4}" for n in range(len(X))])
    weights = pd.Series(1200.5, rows.index, name="w") if are_read_already else rows.w
    data = Dataset.checked(rows, y, COSTS, weights, rows.customer)
    assert data.beside == {"weights": ("w", True), "groups": ("customer", True)}


def test_the_column_of_weights_is_found_in_any_case():
    assert weighted_study().evaluate(WITH_WEIGHTS.rename(columns={"w": "W"}), y).cost == weighted_cost()


def test_the_column_of_weights_is_found_in_dicts():
    assert weighted_study().evaluate(WITH_WEIGHTS.to_dict("records"), y).cost == weighted_cost()


def test_compare_finds_the_column_of_weights_by_any_entry():
    table = costopt.compare({"plain": tiny().fit(X, y), "weighted": weighted_study()}, WITH_WEIGHTS, y)
    assert table.cost["weighted"] == pytest.approx(weighted_cost())


def test_a_renewal_takes_given_weights_in_place_of_their_column():
    CostSearchCV.from_model(weighted_study(), **QUIET).fit(X, y, sample_weight=np.ones(len(y)))


def test_signs_by_position_follow_their_columns():
    search = tiny(search_space={"monotone_constraints": (-1, 1, 0, 0)}).fit(X, y)
    renewed = CostSearchCV.from_model(search, **QUIET).fit(X[["debt", "income", "region", "amount"]], y)
    assert np.mean(renewed.predict(X) == search.predict(X)) > 0.9


def test_a_new_monotone_constraint_is_about_the_new_costs_positive_class():
    changes = {"costs": CostMatrix.binary("good", fn=1, fp=5), "search_space": {"monotone_constraints": {"debt": -1}}}
    renewed = CostSearchCV.from_model(tiny().fit(X, y), **changes, **QUIET).fit(X, y)
    assert (
        np.ptp(renewed.predict_proba(X.assign(income=0, region="east", amount=1))[:, 0]) > 0.2
    )  # The other way round, it is flat.
