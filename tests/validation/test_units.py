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
        assert len(train)
        assert len(held)
        assert not np.isin(units[held], units[train]).any()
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
    assert setup.validation.data.groups is None
    assert not setup.notes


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


def visits(n_visits, n_people=600):
    """Each person's traits and label on every visit, with a pulse that varies."""
    random = np.random.default_rng(1)
    person = np.repeat(np.arange(n_people), n_visits)
    traits = {name: random.integers(60, size=n_people)[person] for name in ("age", "height", "district")}
    table = pd.DataFrame(traits).assign(pulse=random.integers(70, size=len(person)))
    return table, y[person], person


def test_columns_that_together_name_a_person_make_a_unit():
    table, labels, person = visits(4)
    setup = setup_of(table, labels)
    assert_kept_apart(setup.validation, person)
    assert "'pulse'" not in setup.notes[0]


def test_lines_that_differ_only_in_their_number_are_a_unit():
    table = X.iloc[ORDER].assign(line=np.tile([1, 2, 3], 600))
    assert_kept_apart(setup_of(table, y[ORDER]).validation, ORDER)


def test_independent_columns_that_settle_the_label_are_no_unit():
    table = pd.DataFrame(np.random.default_rng(2).integers(7, size=(2000, 3)), columns=list("abc")).assign(
        d=range(2000)
    )
    labels = np.where((table.a + table.b + table.c) % 3 == 0, "bad", "good")
    assert setup_of(table.assign(d=np.sqrt(table.d)), labels).validation.data.groups is None


@pytest.mark.parametrize("n_visits, share_flipped", [(6, 0.04), (20, 0)])
def test_an_id_that_goes_with_a_trait_names_a_unit_despite_slips_or_many_rows(n_visits, share_flipped):
    table, labels, person = visits(n_visits, 200)
    labels = np.where(np.random.default_rng(3).random(len(labels)) < share_flipped, "bad", labels)
    table = table[["age", "pulse"]].assign(id=np.char.add("p", NAMES[person].astype(str)))
    assert_kept_apart(setup_of(table, labels).validation, person)


def test_units_that_were_numbered_in_a_file_sorted_by_label_are_found_and_their_number_is_left_out():
    table, _, person = visits(4)
    setup = setup_of(table[["age", "pulse"]].assign(claim=1000 + person), np.sort(y)[person])
    assert_kept_apart(setup.validation, person)
    assert "claim" not in setup.schema.required
