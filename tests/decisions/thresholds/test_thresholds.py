import itertools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import draw_classes

from costopt import CostMatrix, mean_cost, tune_thresholds
from costopt.decisions.calibration import fit_calibration
from costopt.decisions.line_search import Line
from costopt.decisions.modes import shrunk_to_evidence
from costopt.decisions.rule import Rule, average_cost
from costopt.decisions.sample import Sample
from costopt.decisions.thresholds import solve_thresholds

seeds = st.integers(0, 10_000)


def two_columns(positive):
    return np.column_stack([1 - np.asarray(positive), positive])


def test_wekas_example():
    costs = np.array([[-3.0, 1, 1], [1, -6, 1], [0, 0, 0]])
    proba = np.array([[0.7, 0.1, 0.2], [0.2, 0.7, 0.1], [0.1, 0.2, 0.7]])
    assert Rule.theoretical("expected_cost", costs).decide(proba, costs).tolist() == [0, 1, 1]


def test_only_the_expected_cost_rule_can_choose_an_impossible_class():
    costs = np.array([[0.0, 1, 4], [1, 0, 1], [4, 1, 0]])
    proba = np.array([[0.5, 0, 0.5]])
    assert Rule.theoretical("expected_cost", costs).decide(proba, costs) == [1]
    assert Rule.theoretical("ratio", costs).decide(proba, costs) != [1]


@given(seeds, st.integers(2, 5), st.integers(2, 5), st.booleans())
def test_theoretical_thresholds_give_the_least_expected_cost(seed, n_classes, n_actions, per_row):
    random = np.random.default_rng(seed)
    shape = (40, n_classes, n_actions) if per_row else (n_classes, n_actions)
    costs = random.normal(size=shape)
    proba = random.dirichlet(np.ones(n_classes), 40)
    by_row = np.broadcast_to(costs, (40, n_classes, n_actions))
    expected = [np.argmin(p @ matrix) for p, matrix in zip(proba, by_row, strict=True)]
    assert Rule.theoretical("expected_cost", costs).decide(proba, costs).tolist() == expected


@given(seeds)
def test_the_ratio_rule_is_the_largest_ratio(seed):
    random = np.random.default_rng(seed)
    costs = random.random((4, 4))
    proba = random.dirichlet(np.ones(4), 50)
    thresholds = random.dirichlet(np.ones(4))
    rule = Rule.theoretical("ratio", costs).with_thresholds(thresholds)
    assert np.array_equal(rule.decide(proba, costs), (proba / thresholds).argmax(axis=1))


@given(seeds, st.integers(2, 6))
def test_a_line_gives_the_total_at_every_step(seed, n_actions):
    random = np.random.default_rng(seed)
    fixed, moving, values = random.integers(0, 5, (3, 30, n_actions)).astype(float)
    line = Line(fixed, moving)
    for step in np.flatnonzero(line.reachable):
        t = (line.edges[step] + min(line.edges[step + 1], line.edges[step] + 2)) / 2
        assert line.totals(values)[step] == values[np.arange(30), (fixed + t * moving).argmin(axis=1)].sum()


@given(seeds, st.booleans(), st.booleans())
def test_two_classes_are_exact(seed, weighted, per_row):
    random = np.random.default_rng(seed)
    positive = random.random(60).round(1 + seed % 3).clip(0.01, 0.99)
    y = (random.random(60) < positive).astype(int)
    weights = random.integers(0, 4, 60) if weighted else None
    X = pd.DataFrame({"miss": random.uniform(1, 9, 60) if per_row else np.full(60, 4.0)})
    costs = CostMatrix.binary(1, fn="miss" if per_row else 4, fp=1)
    tuned = tune_thresholds(y, two_columns(positive), costs, classes=[0, 1], sample_weight=weights, X=X)
    odds = (positive * X.miss / (1 - positive)).round(9)
    brute = min(mean_cost(y, (odds > cut).astype(int), costs, X=X, sample_weight=weights) for cut in [-1, *odds])
    assert tuned.cost == pytest.approx(brute)
    assert mean_cost(y, tuned.decide(two_columns(positive), X), costs, X=X, sample_weight=weights) == pytest.approx(
        brute
    )


def test_equal_minima_give_the_middle_of_the_widest_valley():
    tuned = tune_thresholds(
        [0, 1, 0, 1], two_columns([0.1, 0.2, 0.3, 0.9]), CostMatrix.binary(1, fn=1, fp=1), classes=[0, 1]
    )
    assert tuned.thresholds == pytest.approx({0: 0.4, 1: 0.6})


def test_a_valley_spans_rows_that_change_nothing():
    y = [0, 0, 1, 1]
    positive = [0.2, 0.3, 0.3, 0.8]
    assert tune_thresholds(y, two_columns(positive), CostMatrix.binary(1, fn=1, fp=1), classes=[0, 1]).thresholds[
        1
    ] == pytest.approx(0.5)


def test_extreme_and_certain_probabilities_are_told_apart():
    proba = two_columns([0.0, 1e-30, 1e-20, 1.0])
    assert tune_thresholds([0, 0, 1, 1], proba, CostMatrix.binary(1, fn=1, fp=1), classes=[0, 1]).cost == 0


def test_columns_follow_classes_not_the_matrix():
    tuned = tune_thresholds(
        ["b", "a"], [[0.9, 0.1], [0.2, 0.8]], CostMatrix.binary("a", fn=2, fp=1), classes=["b", "a"]
    )
    assert tuned.decide([[1.0, 0.0], [0.0, 1.0]]).tolist() == ["b", "a"]


def distorted(seed, n_classes, n_rows):
    random = np.random.default_rng(seed)
    truth = random.dirichlet(np.full(n_classes, 0.7), n_rows)
    proba = truth * np.exp(random.normal(size=n_classes))
    costs = random.uniform(1, 10, (n_classes, n_classes)) * (1 - np.eye(n_classes))
    return draw_classes(truth, random), proba / proba.sum(axis=1, keepdims=True), costs


@pytest.mark.parametrize("rule", ["expected_cost", "ratio"])
@pytest.mark.parametrize(("seed", "n_rows"), [(0, 60), (1, 150), (2, 300), (3, 300), (4, 1000)])
def test_three_classes_are_within_two_percent_of_a_fine_grid(seed, n_rows, rule):
    y, proba, costs = distorted(seed, 3, n_rows)
    base = Rule.theoretical(rule, costs)
    grid = itertools.product(np.exp(np.linspace(-4, 4, 81)), repeat=2)
    best = min(
        average_cost(costs, y, base.with_thresholds(np.array([1, *pair])).decide(proba, costs), None) for pair in grid
    )
    assert tune_thresholds(y, proba, CostMatrix(costs, rows="true"), classes=range(3), rule=rule).cost <= best * 1.02


@pytest.mark.parametrize("n_classes", [4, 9])
def test_many_classes_are_never_worse_than_their_starts(n_classes):
    y, proba, costs = distorted(5, n_classes, 400)
    tuned = tune_thresholds(y, proba, CostMatrix(costs, rows="true"), classes=range(n_classes))
    rule = Rule.theoretical("expected_cost", costs)
    for start in (rule, rule.with_thresholds(np.ones(n_classes))):
        assert tuned.cost < average_cost(costs, y, start.decide(proba, costs), None)
    assert sum(tuned.thresholds.values()) == pytest.approx(1)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_rescaled_and_shifted_costs_give_the_same_decisions(n_classes):
    y, proba, costs = distorted(6, n_classes, 300)
    variants = [costs, costs * 0.37, costs * 1e6, costs + np.arange(n_classes)[:, None] * 3.3 - 7]
    first, *others = (
        tune_thresholds(y, proba, CostMatrix(variant, rows="true"), classes=range(n_classes)).decide(proba)
        for variant in variants
    )
    assert all(np.array_equal(first, other) for other in others)


def test_thresholds_are_shrunk_less_the_more_evidence_there_is():
    def share_moved(n_rows):
        random = np.random.default_rng(0)
        positive = random.random(n_rows)
        sample = Sample((random.random(n_rows) < positive**2).astype(int), two_columns(positive), 1 - np.eye(2))
        theoretical = Rule.theoretical("expected_cost", sample.costs)
        solved = solve_thresholds(sample, theoretical, thorough=False)
        moved, whole = (
            np.log(rule.thresholds[1] / rule.thresholds[0])
            for rule in (shrunk_to_evidence(sample, theoretical, solved), solved)
        )
        return moved / whole

    assert share_moved(40) == pytest.approx(0.1)
    assert share_moved(50_000) > 0.95


def test_calibration_recovers_a_temperature_and_a_bias():
    random = np.random.default_rng(0)
    truth = random.dirichlet(np.ones(3), 40_000)
    margins = 2 * np.log(truth) + [1, 0, -1]
    calibration = fit_calibration(margins, draw_classes(truth, random))
    assert np.abs(calibration.proba(margins) - truth).max() < 0.02


@pytest.mark.parametrize(
    ("proba", "message"),
    [
        ([0.1, 0.9], "one column for each"),
        ([[0.5, np.nan], [0.5, 0.5]], "probabilities"),
        ([[2, 3], [1, 1]], "adding up"),
    ],
)
def test_scores_that_are_not_probabilities_are_refused(proba, message):
    with pytest.raises(ValueError, match=message):
        tune_thresholds([0, 1], proba, CostMatrix.binary(1, fn=1, fp=1), classes=[0, 1])
