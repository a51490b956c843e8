"""A space that is given whole, with ranges for the thresholds, and two strategies compared."""

import numpy as np
import pytest
from optuna.distributions import FloatDistribution, IntDistribution
from support import graded, loans, quick

from costopt import CostMatrix

SPACE = {"max_depth": IntDistribution(1, 3), "n_estimators": 10}


def test_only_what_is_named_is_searched_and_each_strategy_completes_enough():
    space = SPACE | {"threshold_bad": FloatDistribution(0.3, 0.4)}
    search = quick(strategy=["threshold", "metacost"], n_bags=2, search_space=space, search_rest=False, n_trials=12)
    trials = search.fit(*loans()).study_.trials
    assert {name for trial in trials for name in trial.params} == {"strategy", "max_depth", "threshold_bad"}
    assert all(0.3 <= trial.params["threshold_bad"] <= 0.4 for trial in trials)
    assert search.thresholds_["bad"] == pytest.approx(search.best_params_["threshold_bad"])
    assert search.leaderboard_.strategy.value_counts().min() >= 4 and "With metacost, which had" in search._repr_html_()


def test_with_more_classes_a_range_is_of_the_threshold_itself():
    costs = CostMatrix(np.array([[0, 1, 1], [2, 0, 2], [4, 4, 0]]), rows="true", classes=list("abc"))
    rows = graded(300, labels=list("abc"))
    found = quick(costs, search_space=SPACE | {"threshold_c": FloatDistribution(0.5, 0.5)}).fit(*rows).thresholds_
    assert found["c"] == pytest.approx(0.5) and found["a"] + found["b"] == pytest.approx(0.5)
    for space, options, words in [
        ({"threshold_d": FloatDistribution(0.1, 0.2)}, {}, "the thresholds to search are 'threshold_a', 'threshold_b'"),
        (dict.fromkeys(["threshold_b", "threshold_c"], FloatDistribution(0.1, 0.6)), {}, "add up to less than 1"),
        ({"threshold_c": FloatDistribution(0.1, 0.2)}, {"thresholds": "solve"}, "gives a threshold a range"),
    ]:
        with pytest.raises(ValueError, match=words):
            quick(costs, search_space=space, **options).fit(*rows)


def test_a_tie_is_said():
    search = quick(
        search_space={"n_estimators": 10, "alpha": FloatDistribution(0, 1e-12)}, search_rest=False, pruner=None
    )
    assert "It ties with trial 1, and the earlier wins." in search.fit(*loans())._repr_html_()


def test_a_number_fixes_a_threshold_also_among_best_params():
    fixed = quick(search_space=SPACE | {"threshold_bad": 0.4}).fit(*loans())
    assert fixed.thresholds_["bad"] == pytest.approx(0.4)
    assert quick(search_space=fixed.best_params_, n_trials=1).fit(*loans()).thresholds_["bad"] == pytest.approx(0.4)
