"""A space that is given whole, with ranges for the thresholds, and two strategies compared."""

import numpy as np
import pytest
from optuna.distributions import FloatDistribution, IntDistribution
from support import graded, loans, quick

from costopt import CostMatrix
from costopt.search.trials.thresholds import share_range

SPACE = {"max_depth": IntDistribution(1, 3), "n_estimators": 10}


@pytest.fixture(scope="module")
def compared():
    space = SPACE | {"threshold_bad": FloatDistribution(0.3, 0.4)}
    search = quick(strategy=["threshold", "metacost"], n_bags=2, search_space=space, search_rest=False, n_trials=12)
    return search.fit(*loans())


def test_only_what_is_named_is_searched(compared):
    names = {name for trial in compared.study_.trials for name in trial.params}
    assert names == {"strategy", "max_depth", "threshold_bad"}


def test_every_trials_threshold_lies_in_its_range(compared):
    assert all(0.3 <= trial.params["threshold_bad"] <= 0.4 for trial in compared.study_.trials)


def test_the_model_has_the_sampled_threshold(compared):
    assert compared.thresholds_["bad"] == pytest.approx(compared.best_params_["threshold_bad"])


def test_each_strategy_completes_four_trials(compared):
    assert compared.leaderboard_.strategy.value_counts().min() >= 4


def test_the_summary_compares_the_strategies(compared):
    assert "With metacost, which had" in compared._repr_html_()


def three_classes(**options):
    costs = CostMatrix(np.array([[0, 1, 1], [2, 0, 2], [4, 4, 0]]), rows="true", classes=list("abc"))
    return quick(costs, **options).fit(*graded(300, labels=list("abc")))


def test_with_more_classes_a_range_is_of_the_threshold_itself():
    thresholds = three_classes(search_space=SPACE | {"threshold_c": FloatDistribution(0.5, 0.5)}).thresholds_
    assert thresholds["c"] == pytest.approx(0.5)
    assert thresholds["a"] + thresholds["b"] == pytest.approx(0.5)


@pytest.mark.parametrize(
    ("space", "options", "words"),
    [
        ({"threshold_d": FloatDistribution(0.1, 0.2)}, {}, "the thresholds to search are 'threshold_a', 'threshold_b'"),
        (dict.fromkeys(["threshold_b", "threshold_c"], FloatDistribution(0.1, 0.6)), {}, "add up to less than 1"),
        ({"threshold_c": FloatDistribution(0.1, 0.2)}, {"thresholds": "solve"}, "gives a threshold a range"),
    ],
)
def test_ranges_of_thresholds_that_cannot_be_are_refused(space, options, words):
    with pytest.raises(ValueError, match=words):
        three_classes(search_space=space, **options)


def test_sampled_odds_reach_eight_times_either_way():
    """Around odds of 1 to 4 they run from 1 to 32 up to 2 to 1."""
    shares = share_range(1 / 4)
    assert (shares.low, shares.high) == pytest.approx((1 / 33, 2 / 3), rel=1e-5)


def test_a_tie_is_said():
    search = quick(
        search_space={"n_estimators": 10, "alpha": FloatDistribution(0, 1e-12)}, search_rest=False, pruner=None
    )
    assert "It ties with trial 1, and the earlier wins." in search.fit(*loans())._repr_html_()


def test_a_number_fixes_a_threshold_also_among_best_params():
    fixed = quick(search_space=SPACE | {"threshold_bad": 0.4}).fit(*loans())
    assert fixed.thresholds_["bad"] == pytest.approx(0.4)
    assert quick(search_space=fixed.best_params_, n_trials=1).fit(*loans()).thresholds_["bad"] == pytest.approx(0.4)
