"""Rows that belong together are found once, and stay on one side of every split."""

import numpy as np
import pandas as pd
import pytest
from support import COSTS, loans

from costopt import CostObjective
from costopt.data.units import Units
from costopt.validation.splits import Split, kept_apart

X, y = loans(600)
ORDER = np.repeat(np.arange(600), 3)
RANDOM = np.random.default_rng(0)
NAMES = RANDOM.choice(10**6, 600, replace=False)
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def setup_of(table, labels, **options):
    return CostObjective(table.reset_index(drop=True), np.asarray(labels), COSTS, **options).setup


def assert_kept_apart(validation, units):
    units = np.asarray(units)[validation.data.places]
    for train, held in validation.splits:
        assert len(train) and len(held) and not np.isin(units[held], units[train]).any()
        for known, asked in validation.inner_splits(train, 0):
            assert not np.isin(units[train[asked]], units[train[known]]).any()


@pytest.mark.parametrize(
    "column",
    [NAMES[ORDER], np.char.add("ticket for order ", NAMES[ORDER].astype(str)), NAMES[ORDER] / 7],
    ids=["number", "text", "fraction"],
)
def test_a_column_with_a_few_rows_and_one_label_to_each_value_names_a_unit(column):
    setup = setup_of(pd.DataFrame({"c": column, "quantity": RANDOM.normal(size=1800)}), y[ORDER])
    assert_kept_apart(setup.validation, ORDER)
    assert "1,800 rows count as 600" in setup.notes[0]


def test_copies_that_have_their_own_row_numbers_are_copies():
    rows = np.r_[np.arange(600), np.repeat(np.flatnonzero(y == "bad"), 2)]
    table = X.iloc[rows].assign(ref=[f"r{number}" for number in RANDOM.permutation(len(rows))])
    assert_kept_apart(setup_of(table, y[rows]).validation, rows)


def test_copies_that_span_the_groups_are_kept_out_of_training():
    stores = RANDOM.integers(50, size=1800)
    validation = setup_of(X.iloc[ORDER], y[ORDER], groups=stores).validation
    assert_kept_apart(validation, ORDER)
    assert_kept_apart(validation, stores)


@pytest.mark.parametrize("as_text", [False, True])
def test_an_ignored_column_that_settles_the_label_names_no_unit(as_text):
    rows, labels = loans(1500)
    overdue = np.where(labels == "bad", RANDOM.integers(90, 300, 1500), RANDOM.integers(0, 90, 1500))
    reason = np.where(labels == "bad", np.char.add("r", RANDOM.integers(120, size=1500).astype(str)), None)
    table = rows.assign(overdue=overdue.astype(str) if as_text else overdue, reason=reason)
    setup = setup_of(table, labels, ignore=["overdue", "reason"])
    assert setup.validation.data.groups is None and not setup.notes


def test_a_stated_category_names_no_unit():
    table = pd.DataFrame({"shop": NAMES[ORDER], "noise": RANDOM.normal(size=1800)})
    assert setup_of(table, y[ORDER], column_types={"shop": "category"}).validation.data.groups is None


def test_under_time_a_loan_is_never_on_both_sides():
    table = X.iloc[ORDER].assign(day=RANDOM.integers(365, size=1800), noise=RANDOM.normal(size=1800))
    assert_kept_apart(setup_of(table, y[ORDER], time="day").validation, ORDER)


def test_under_time_a_customers_earlier_outcomes_are_trained_on():
    customers = RANDOM.integers(100, size=600)
    validation = setup_of(X.assign(day=np.arange(600)), y, groups=customers, time="day").validation
    assert [len(split.train) for split in validation.splits] == [300, 360, 420, 480, 540]


def test_units_that_are_in_every_period_are_each_held_out_in_one():
    loan = np.tile(np.arange(30), 4)
    periods = [Split(np.arange(30 * month), 30 * month + np.arange(30)) for month in (1, 2, 3)]
    splits = kept_apart(periods, loan)
    assert sorted(loan[np.concatenate([split.held for split in splits])]) == list(range(30))
    assert [len(split.train) for split in splits] == [20, 40, 60]


def test_a_value_needs_two_groups_and_two_outcomes():
    units = Units(groups=np.array([0, 0, 1, 2, 3, 4]), outcomes=np.array([0, 1, 2, 2, 3, 4]))
    assert units.per_code(np.array([0, 0, 1, 1, 2, 2]), 3).tolist() == [1, 1, 2]
