import warnings
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from scipy import stats
from scipy.optimize import linprog
from support import COSTS, GRADE_COSTS, REVIEW_COSTS, draw_classes, graded, loans, quick

import costopt
from costopt import Column, CostMatrix, MaxRate, MinPrecision, MinRecall, tune_thresholds
from costopt.decisions.constraints.bounds import bind_constraints
from costopt.decisions.costs.matrix import bind, cost_array
from costopt.reporting.decided_rows import scored
from costopt.reporting.evaluation import Evaluation


def calibrated(classes, n_rows=1500, seed=0):
    """Each point appears once per class, weighted by its probability, so measured and expected costs are equal."""
    random = np.random.default_rng(seed)
    points = random.dirichlet(np.linspace(0.5, 1.2, len(classes)), n_rows // len(classes))
    return points, np.tile(classes, len(points)), np.repeat(points, len(classes), axis=0), points.ravel()


def linear_optimum(points, costs, constraints):
    objective = (points @ cost_array(costs)).ravel() / len(points)
    limits = [(points @ bound.excess).ravel() for bound in bind_constraints(constraints, costs)]
    one_each = np.repeat(np.eye(len(points)), len(costs.actions), axis=1)
    return linprog(objective, limits, np.zeros(len(limits)), one_each, np.ones(len(points))).fun


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("costs", "constraints"),
    [
        (COSTS, [MinRecall("bad", 0.98)]),
        (COSTS, [MinPrecision("bad", 0.65)]),
        (COSTS, [MaxRate("bad", 0.2), MinRecall("bad", 0.3)]),
        (REVIEW_COSTS, [MaxRate("review", 0.1)]),
        (REVIEW_COSTS, [MaxRate("review", 0.15), MaxRate("decline", 0.3)]),
        (REVIEW_COSTS, [MaxRate("review", 0.1), MinRecall("bad", 0.97, actions=["review", "decline"])]),
        (GRADE_COSTS, [MinRecall("high", 0.8), MaxRate("mid", 0.3)]),
        (GRADE_COSTS, [MinPrecision("high", 0.55), MinRecall("low", 0.5)]),
    ],
    ids=str,
)
def test_the_constrained_cost_is_within_two_percent_of_a_linear_programme(costs, constraints, seed):
    costs = bind(costs, ["bad", "good"] if len(costs.classes) == 2 else costs.classes)
    points, y, proba, weights = calibrated(costs.classes, seed=seed)
    tuned = tune_thresholds(y, proba, costs, classes=costs.classes, sample_weight=weights, constraints=constraints)
    optimum = linear_optimum(points, costs, constraints)
    assert optimum - 1e-9 <= tuned.cost <= optimum * 1.02
    taken = np.array([[decision == action for action in costs.actions] for decision in tuned.decide(points)])
    assert all(((points @ bound.excess) * taken).sum() <= 1e-6 for bound in bind_constraints(constraints, costs))


def test_a_cap_narrows_the_review_band_from_both_sides():
    points, y, proba, weights = calibrated(["bad", "good"])

    def band(constraints):
        tuned = tune_thresholds(
            y, proba, REVIEW_COSTS, classes=["bad", "good"], sample_weight=weights, constraints=constraints
        )
        reviewed = points[tuned.decide(points) == "review", 0]
        return reviewed.min(), reviewed.max()

    free_low, free_high = band(None)
    low, high = band([MaxRate("review", 0.1)])
    assert free_low < low < high < free_high


@pytest.mark.parametrize("rule", ["expected_cost", "ratio"])
def test_thresholds_are_the_real_cut_off_under_a_constraint(rule):
    X, y = loans()
    search = quick(constraints=[MinRecall("bad", 0.97)], rule=rule).fit(X, y)
    assert np.array_equal(search.predict(X) == "bad", search.predict_proba(X)[:, 0] > search.thresholds_["bad"])
    assert search.thresholds_["bad"] < 0.12


@pytest.mark.parametrize(
    ("costs", "constraint", "tolerance"),
    [
        (REVIEW_COSTS, MaxRate("review", 0.1), 0.02),
        (COSTS, MinRecall("bad", 0.95), 0.02),
        (COSTS, MinPrecision("bad", 0.7), 0.04),
        (
            CostMatrix(
                [[0, 1, 2], [Column("amount", 3), 1, 0]],
                rows="true",
                classes=["good", "bad"],
                actions=["approve", "review", "decline"],
            ),
            MaxRate("review", 0.1),
            0.02,
        ),
    ],
    ids=str,
)
def test_constraints_hold_on_held_out_rows_and_after_loading(costs, constraint, tolerance):
    search = quick(costs, constraints=[constraint]).fit(*loans(4000))
    X, y = loans(20_000, seed=1)
    measured = search.evaluate(X, y).constraints.iloc[0]
    assert measured.value == pytest.approx(constraint.value, abs=tolerance)
    assert measured.low < measured.value < measured.high
    search.best_estimator_.save("model")
    assert np.array_equal(costopt.load("model").predict(X), search.predict(X))
    assert costopt.load("model").constraints == (constraint,)


def test_pruning_compares_costs_under_the_constraints():
    trials = quick(REVIEW_COSTS, constraints=[MaxRate("review", 0.05)], n_trials=12).fit(*loans(3000)).cv_results_
    assert np.nanmean(trials["partial_cost"]) == pytest.approx(np.nanmean(trials["cv_cost"]), rel=0.15)


def test_constraints_with_many_classes_and_metacost():
    search = quick(GRADE_COSTS, strategy="metacost", n_bags=3, n_trials=1, constraints=[MaxRate("high", 0.15)])
    assert (search.fit(*graded(1500)).predict(graded(5000, 1)[0]) == "high").mean() == pytest.approx(0.15, abs=0.04)


def test_constraints_that_no_model_could_meet_are_refused_before_any_trial(tmp_path):
    X, y = loans()
    share = (y == "bad").mean()
    with pytest.raises(ValueError, match="perfect model") as refusal:
        quick(constraints=[MinRecall("bad", 0.9), MaxRate("bad", 0.1)], study_name="s").fit(X, y)
    assert f"MinRecall('bad', 0.9) it is {0.1 / share:.2f}"[:-1] in str(refusal.value)
    assert f"MaxRate('bad', 0.1) it is {0.9 * share:.3f}" in str(refusal.value)
    assert not list(tmp_path.iterdir())


def test_constraints_that_these_scores_cannot_meet_name_the_nearest_values():
    random = np.random.default_rng(0)
    proba = random.dirichlet([2, 2], 2000)
    y = np.array(["bad", "good"])[draw_classes(proba, random)]
    order = np.argsort(-proba[:, 0])
    caught = np.cumsum(y[order] == "bad") / (y == "bad").sum()
    with pytest.raises(ValueError, match="nearest reachable") as refusal:
        tune_thresholds(
            y, proba, COSTS, classes=["bad", "good"], constraints=[MinRecall("bad", 0.95), MaxRate("bad", 0.55)]
        )
    assert f"MinRecall('bad', 0.95) it is {caught[1099]:.3f}" in str(refusal.value)
    assert f"MaxRate('bad', 0.55) it is {(np.argmax(caught >= 0.95) + 1) / 2000:.3f}" in str(refusal.value)


def test_a_study_in_which_no_trial_meets_the_constraints_gives_no_model():
    search = quick(constraints=[MinRecall("bad", 0.95), MinPrecision("bad", 0.95)])
    with pytest.raises(ValueError, match=r"any trial.*MinRecall.*MinPrecision"):
        search.fit(*loans())
    assert not hasattr(search, "best_estimator_")


@pytest.mark.parametrize(
    ("costs", "options", "message"),
    [
        (COSTS, {"constraints": [MinRecall("fraud", 0.9)]}, "the classes are"),
        (COSTS, {"constraints": [MinRecall("bad", 0.9)], "thresholds": "argmax"}, "forbids"),
        (COSTS, {"constraints": [MinRecall("bad", 0.9)], "thresholds": {"bad": 0.2}}, "forbids"),
        (REVIEW_COSTS, {"constraints": [MinRecall("bad", 0.9)]}, "actions="),
        (REVIEW_COSTS, {"strategy": "metacost"}, "MetaCost"),
        (REVIEW_COSTS, {"rule": "ratio"}, "expected_cost"),
        (REVIEW_COSTS, {"thresholds": "argmax"}, "other actions"),
    ],
)
def test_combinations_that_cannot_work_are_refused(costs, options, message):
    with pytest.raises(ValueError, match=message):
        quick(costs, **options).fit(*loans())


def test_a_percentage_is_not_a_share():
    with pytest.raises(ValueError, match="between 0 and 1"):
        MaxRate("review", 10)


@pytest.mark.parametrize("make", [MaxRate, MinRecall, MinPrecision])
@pytest.mark.parametrize(("limit", "n_rows"), [(0.1, 60), (0.5, 40), (0.9, 100), (0.3, 2000)])
def test_the_margin_for_a_confidence_is_the_binomial_one(make, limit, n_rows):
    (bound,) = bind_constraints([make("bad", limit, confidence=0.95)], bind(COSTS, ["bad", "good"]))
    counts = np.arange(n_rows + 1)
    chance_to_pass = stats.binom.pmf(counts, n_rows, limit) @ (bound.shortfall(counts / n_rows, n_rows) == 0)
    assert 0.2 < chance_to_pass / (0.025 if make is MinPrecision else 0.05) <= 1


@pytest.mark.parametrize("constraint", [MaxRate(1, 0.2), MinRecall(1, 0.95), MinPrecision(1, 0.7)], ids=str)
def test_a_confidence_holds_in_95_tunings_of_100(constraint):
    random = np.random.default_rng(0)
    costs = CostMatrix.binary(1, fn=2, fp=1)
    constraints = [replace(constraint, confidence=0.95)]
    room_by_tuning = []
    for _ in range(150):
        risk = random.random(600)
        y = (random.random(600) < risk).astype(int)
        tuned = tune_thresholds(y, np.column_stack([1 - risk, risk]), costs, classes=[0, 1], constraints=constraints)
        room_by_tuning.append(true_room(constraint, cut=tuned.thresholds[1]))
    assert np.mean(np.array(room_by_tuning) >= 0) >= 0.93
    assert np.median(room_by_tuning) < 0.08


def true_room(constraint, cut):
    """How far inside its limit the true share is, if risks are uniform and those above `cut` are flagged."""
    if isinstance(constraint, MaxRate):
        return constraint.value - (1 - cut)
    if isinstance(constraint, MinRecall):
        return (1 - cut**2) - constraint.value
    return (1 + cut) / 2 - constraint.value


@cache
def capped_with_confidence(given=None):
    """A study of five near copies of each row, which is given their "groups", a "sample_weight" or neither."""
    X, y = loans(300)
    repeated = X.index.repeat(5)
    groups = np.arange(1500) // 5
    arguments = {
        None: {},
        "groups": {"groups": groups},
        "sample_weight": {"sample_weight": np.where(groups % 9, 1, 30)},
    }
    X = X.loc[repeated].assign(
        **{name: X[name].to_numpy()[repeated] + np.arange(1500) % 5 / 1e3 for name in ("income", "debt", "amount")}
    )
    return quick(constraints=[MaxRate("bad", 0.2, confidence=0.95)], n_trials=1).fit(X, y[repeated], **arguments[given])


@pytest.mark.parametrize("given", ["groups", "sample_weight"])
def test_groups_and_uneven_weights_widen_the_margin_for_a_confidence(given):
    assert Evaluation(scored(capped_with_confidence())).rate["bad"] > 0.17
    assert Evaluation(scored(capped_with_confidence(given))).rate["bad"] < 0.15


def test_a_confidence_is_saved():
    capped_with_confidence().best_estimator_.save("model")
    assert costopt.load("model").constraints == (MaxRate("bad", 0.2, 0.95),)


def test_a_confidence_that_the_rows_cannot_support_is_refused():
    with pytest.raises(ValueError, match="cannot be shown on the \\d+ held-out rows"):
        quick(constraints=[MinRecall("bad", 0.995, confidence=0.95)]).fit(*loans())


def test_a_confidence_is_not_a_percentage():
    with pytest.raises(ValueError, match="confidence must be"):
        MaxRate("bad", 0.1, confidence=95)


def test_a_constraint_on_few_rows_is_warned_of_with_their_count_and_interval():
    with pytest.warns(UserWarning, match=r"MinPrecision\('bad', 0.8\) rests on only \d\d rows.*95% interval"):
        quick(constraints=[MinPrecision("bad", 0.8)]).fit(*loans())


def test_constraints_on_enough_rows_are_not_warned_of():
    with warnings.catch_warnings(action="error"):
        quick(constraints=[MinRecall("bad", 0.95), MaxRate("bad", 0.9)]).fit(*loans(2000))
