import itertools
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.optimize import linprog
from support import REVIEW_COSTS, loans, quick, run

from costopt.decisions.assignment import by_count, by_size
from costopt.decisions.capacity import allocate


def brute_force(costs, capacity, sizes):
    every = np.array(list(itertools.product(range(costs.shape[1]), repeat=len(costs))))
    fits = np.logical_and.reduce([(every == action) @ sizes <= most for action, most in capacity.items()])
    return costs[np.arange(len(costs)), every[fits]].sum(axis=1).min(initial=np.inf)


def small_batch(seed):
    random = np.random.default_rng(seed)
    n_actions = random.integers(2, 5)
    costs = random.integers(-2, 4, (6, n_actions)) if seed % 2 else random.normal(size=(6, n_actions))
    capped = random.permutation(n_actions)[: random.integers(1, n_actions + 1)].tolist()
    return random, costs + 2.0 * (~np.isin(np.arange(n_actions), capped)), capped, list(range(n_actions))


@pytest.fixture(params=["matching", "programme"])
def either_solver(request, monkeypatch):
    monkeypatch.setattr(by_count, "_MOST_PAIRS", np.inf if request.param == "matching" else -1)


def test_counts_are_exact(either_solver):
    for seed in range(400):
        random, costs, capped, actions = small_batch(seed)
        capacity = {action: random.integers(0, 4) for action in capped}
        best = brute_force(costs, capacity, np.ones(6))
        if best == np.inf:
            with pytest.raises(ValueError, match="No assignment of the 6 rows fits"):
                allocate(costs, actions, capacity)
            continue
        chosen = allocate(costs, actions, capacity)
        assert costs[np.arange(6), chosen].sum() == pytest.approx(best)
        assert all((chosen == action).sum() <= most for action, most in capacity.items())


@pytest.mark.parametrize("capacity", [{"a": 2.9}, {"a": 2.9, "b": 0}])
def test_a_fractional_capacity_is_rounded_down(either_solver, capacity):
    costs = np.array([[-4.0, 1, 0], [-3, 1, 0], [-2, 1, 0], [1, -1, 0]])
    assert allocate(costs, list("abc"), capacity).tolist() == [0, 0, 2, 2 if "b" in capacity else 1]


def test_earlier_rows_win_ties(either_solver):
    costs = np.tile([1.0, 0, 2, 2], (5, 1))
    assert allocate(costs, list("abcd"), {"a": 2, "b": 1, "c": 9}).tolist() == [1, 0, 0, 3, 3]


def test_a_slot_that_saves_nothing_stays_empty(either_solver):
    costs = np.tile([[1.0, 0, 2, 2], [3, 3, 3, 3]], (5, 1))
    chosen = allocate(costs, list("abcd"), {"a": 2, "b": 1, "c": 9})
    assert chosen.tolist() == [1, 3, 0, 3, 0, 3, 3, 3, 3, 3]


@pytest.mark.parametrize("seed", range(12))
def test_rows_near_the_margin_give_the_optimum_that_matching_does(seed, monkeypatch):
    random = np.random.default_rng(seed)
    costs = random.integers(4 if seed % 2 else 10**9, size=(200, 4)) * 10.0 ** (2 * seed - 15)
    costs[::7, 1] *= 1e6
    capacity = dict(enumerate([0, 30, 50, 125][: 4 if seed % 3 else 3]))
    best = costs[np.arange(200), allocate(costs, range(4), capacity)].sum()
    monkeypatch.setattr(by_count, "_MOST_PAIRS", 0)
    monkeypatch.setattr(by_count, "_MARGIN_ROWS", 3)
    chosen = allocate(costs, range(4), capacity)
    assert costs[np.arange(200), chosen].sum() == pytest.approx(best, rel=1e-12, abs=0)
    assert all((chosen == action).sum() <= most for action, most in capacity.items())


def test_huge_costs_that_forbid_most_actions_do_not_hide_the_small_ones(monkeypatch):
    random = np.random.default_rng(0)
    costs = np.column_stack([random.random((100, 5)), random.random(100) + 1])
    costs[:, :5][random.random((100, 5)) < 0.8] = 1e13
    capacity = dict.fromkeys(range(5), 5)
    best = allocate(costs, range(6), capacity)
    monkeypatch.setattr(by_count, "_MOST_PAIRS", 0)
    assert allocate(costs, range(6), capacity).tolist() == best.tolist()


@pytest.mark.slow
@pytest.mark.parametrize("levels", [7, 10**9])
def test_a_large_batch_with_competing_actions_matches_a_linear_programme(levels):
    risk = np.random.default_rng(0).integers(levels, size=6000) / levels
    costs = np.column_stack([8 * risk, 0.3 + 0.1 * risk, 0.35 + 0.02 * risk, 2 - 2 * risk])
    limits = [6000, 500, 700, 1500]
    chosen = allocate(costs, list("abcd"), dict(zip("bcd", limits[1:], strict=True)))
    each = sparse.kron(sparse.eye(6000), np.ones((1, 4)))
    totals = sparse.kron(np.ones((1, 6000)), sparse.eye(4))
    best = linprog(costs.ravel(), totals, limits, each, np.ones(6000)).fun
    assert costs[np.arange(6000), chosen].sum() == pytest.approx(best, rel=1e-8)
    assert all(np.bincount(chosen) <= limits)


@pytest.mark.parametrize("sweeps", [1, 30])
def test_sizes_never_pass_a_cap_and_are_within_the_stated_distance_of_the_optimum(sweeps, monkeypatch):
    monkeypatch.setattr(by_size, "_MOST_CHECKS", sweeps)
    for seed in range(150):
        random, costs, capped, actions = small_batch(seed)
        sizes = random.integers(0, 9, 6) / 2
        capacity = {action: random.integers(0, 9) for action in capped}
        best = brute_force(costs, capacity, sizes)
        if best == np.inf:
            with pytest.raises(ValueError, match="No assignment"):
                allocate(costs, actions, capacity, size=sizes)
            continue
        chosen = allocate(costs, actions, capacity, size=sizes)
        free = np.delete(costs, capped, axis=1)
        allowed = len(capped) * (free.min(axis=1) - costs.min(axis=1)).max() if free.size else 0.01
        assert best - 1e-9 <= costs[np.arange(6), chosen].sum() <= best + allowed + 1e-9
        assert all(sizes[chosen == action].sum() <= most for action, most in capacity.items())


@pytest.fixture(scope="module")
def search():
    return quick(REVIEW_COSTS, n_trials=1).fit(*loans())


@pytest.fixture(scope="module")
def three_days():
    """New rows with a day and a size, whose index is not their position."""
    X, _ = loans(300, seed=1)
    return X.assign(day=X.index % 3, minutes=5 + X.index % 7).set_axis(X.index[::-1])


def test_each_day_reviews_the_ten_rows_that_gain_most(search, three_days):
    expected = search.expected_costs(three_days)
    gain = expected.drop(columns="review").min(axis=1) - expected.review
    is_in_top_ten = gain.groupby(three_days.day).rank(method="first", ascending=False) <= 10
    chosen = search.allocate(three_days, {"review": 10}, per="day")
    assert ((chosen == "review") == is_in_top_ten).all()


def test_with_room_for_all_each_row_gets_its_cheapest_action(search, three_days):
    cheapest = search.expected_costs(three_days).idxmin(axis=1)
    assert (search.allocate(three_days, {"review": 300}) == cheapest).all()


def test_no_rows_get_no_actions(search, three_days):
    assert len(search.allocate(three_days[:0], {})) == 0


def test_each_day_fills_its_minutes(search, three_days):
    chosen = search.allocate(three_days, {"review": 60, "decline": 100}, per=three_days.day.tolist(), size="minutes")
    minutes_by_day = three_days.minutes[chosen == "review"].groupby(three_days.day).sum()
    assert minutes_by_day.between(56, 60).all()


@pytest.fixture
def model_and_rows_on_disk(search, three_days):
    search.best_estimator_.save("model")
    three_days.to_csv("new.csv", index=False)


@pytest.mark.usefixtures("model_and_rows_on_disk")
def test_the_command_line_allocates_as_python_does(search, three_days):
    flags = "--capacity review=60 --capacity decline=100 --per day --size minutes --out out.csv"
    run("predict", "model", "new.csv", *flags.split())
    chosen = search.allocate(three_days, {"review": 60, "decline": 100}, per="day", size="minutes")
    assert pd.read_csv("out.csv").decision.tolist() == chosen.tolist()


@pytest.mark.usefixtures("model_and_rows_on_disk")
def test_the_command_line_refuses_an_unknown_action_and_writes_nothing():
    result = run("predict", "model", "new.csv", "--capacity", "call=3", "--out", "no.csv")
    assert "the actions are" in result.stderr
    assert not Path("no.csv").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"capacity": {"a": -1}}, "0 or more"),
        ({"capacity": {"a": np.nan}}, "0 or more"),
        ({"per": ["mon", None]}, "per is missing at position 1"),
        ({"per": ["mon"]}, "1 values for 2 rows"),
        ({"size": [1, -1]}, "none negative"),
        ({"capacity": {"a": 1, "b": 0}, "per": ["mon", "mon"]}, "2 rows of 'mon'"),
    ],
)
def test_bad_capacities(options, message):
    with pytest.raises(ValueError, match=message):
        allocate(np.eye(2), ["a", "b"], **{"capacity": {"a": 1}} | options)
