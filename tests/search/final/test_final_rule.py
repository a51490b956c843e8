"""Constraints on new rows."""

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import TimeSeriesSplit
from support import COSTS, loans, quick, run

import costopt
from costopt import CostThresholdClassifier, MaxRate, MinRecall
from costopt.decisions.constraints.bounds import bind_constraints
from costopt.decisions.costs.matrix import bind
from costopt.decisions.rule import Rule
from costopt.decisions.sample import Sample
from costopt.validation.limits import luck_of_choices

NEW = loans(10_000, seed=99)


@pytest.mark.slow
@pytest.mark.parametrize("cv", [5, TimeSeriesSplit(5)], ids=["shuffled", "time"])
@pytest.mark.parametrize(
    ("constraint", "tolerance"), [(MaxRate("bad", 0.1), 0.008), (MinRecall("bad", 0.95), 0.012)], ids=str
)
@pytest.mark.long
def test_the_mean_on_new_rows_is_at_the_limit(cv, constraint, tolerance):
    searches = [quick(constraints=[constraint], cv=cv, n_trials=2, random_state=seed) for seed in range(8)]
    shares = [
        search.fit(*loans(1500, seed)).evaluate(*NEW).constraints.value.item() for seed, search in enumerate(searches)
    ]
    assert np.mean(shares) == pytest.approx(constraint.value, abs=tolerance)


@pytest.mark.slow
@pytest.mark.parametrize("refit", ["average", "single"])
def test_the_same_around_a_classifier_that_overfits_its_training_rows(refit):
    rates = []
    for seed in range(5):
        forest = RandomForestClassifier(30, min_samples_leaf=2, random_state=0)
        wrapper = CostThresholdClassifier(
            forest, COSTS, constraints=[MaxRate("bad", 0.2)], ignore="region", refit=refit
        )
        rates.append(np.mean(wrapper.fit(*loans(1200, seed)).predict(NEW[0]) == "bad"))
    assert np.mean(rates) == pytest.approx(0.2, abs=0.015)


@pytest.mark.parametrize("cv", [5, TimeSeriesSplit(4)], ids=["shuffled", "time"])
@pytest.mark.parametrize("seed", range(3))
def test_rows_that_tie_fall_on_the_safe_side(seed, cv):
    random = np.random.default_rng(seed)
    X = pd.DataFrame({"plan": random.choice(list("ABC"), 3000), "late": random.integers(0, 2, 3000)})
    y = np.where(random.random(3000) < 0.02 + 0.15 * (X.plan == "A") + 0.2 * X.late, "bad", "good")
    capped, floored = (
        quick(constraints=[limit], cv=cv).fit(X, y).predict(X) == "bad"
        for limit in (MaxRate("bad", 0.25), MinRecall("bad", 0.9))
    )
    assert 0.15 < capped.mean() <= 0.25
    assert floored[y == "bad"].mean() >= 0.89


def test_luck_grows_with_the_number_of_equally_good_trials():
    random = np.random.default_rng(0)
    costs = np.array([[0.0, 1], [1, 0]])
    luck = []
    bounds = bind_constraints([MinRecall("bad", 0.9)], bind(COSTS, ["bad", "good"]))
    for _ in range(12):
        y = random.integers(0, 2, 200)
        chances = 1 / (1 + np.exp(random.normal(size=(12, 200)) + y))
        rivals = [Sample(y, np.column_stack([p, 1 - p]), costs, groups=np.arange(200)) for p in chances]
        luck.append([luck_of_choices(rivals[:n], Rule.theoretical("expected_cost", costs), bounds)[0] for n in (1, 12)])
    alone, chosen = np.mean(luck, axis=0)
    assert alone < 0.02 < chosen
    assert chosen > 2 * alone


def test_confidence_on_the_command_line():
    X, y = loans()
    X.assign(y=y).to_csv("data.csv", index=False)
    flags = "--target y --positive bad --fn 5 --fp 1 --trials 1 --no-tracking --out model --confidence 0.9"
    assert "--confidence needs" in run("tune", "data.csv", *flags.split()).stderr
    run("tune", "data.csv", *flags.split(), "--max-rate", "bad=0.2")
    assert costopt.load("model").constraints == (MaxRate("bad", 0.2, confidence=0.9),)
