"""A column that gives the label away, or counts the rows, gets a warning however it reaches a model."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from support import COSTS, loans

from costopt import CostObjective, CostThresholdClassifier, MetaCostClassifier
from costopt.data.dataset import Dataset
from costopt.validation.probe import Probe

X, y = loans(300)
NUMBERS = X.drop(columns="region")
IS_BAD = (y == "bad").to_numpy()
pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def test_a_rare_class_that_leaks_through_a_preprocessor_is_warned_of():
    """None of the twelve bad rows is among every eleventh row, as an even sample of 200 would take them."""
    table = loans(2000)[0].drop(columns="region")
    is_bad = np.isin(np.arange(2000), 1 + 110 * np.arange(12))
    labels = np.where(is_bad, "bad", "good")
    with pytest.warns(UserWarning, match="'refund' gives the label away"):
        CostObjective(table.assign(refund=is_bad * 1.0), labels, COSTS, preprocessor=FunctionTransformer())


# The wrappers


def linear(*steps):
    return make_pipeline(*steps, StandardScaler(), LogisticRegression())


@pytest.mark.parametrize("wrapper", [CostThresholdClassifier, MetaCostClassifier])
@pytest.mark.parametrize(
    ("cells", "fault"), [(IS_BAD * X.amount, "gives the label away"), (np.arange(300), "counts the rows")]
)
def test_a_wrapper_warns_as_a_study_does(wrapper, cells, fault):
    with pytest.warns(UserWarning, match=rf"'extra' {fault}.*ignore=\['extra'\]"):
        wrapper(linear(), COSTS).fit(NUMBERS.assign(extra=cells), y)


def test_a_column_named_none_is_not_taken_for_the_time():
    with pytest.warns(UserWarning, match="'None' gives the label away"):
        CostThresholdClassifier(linear(), COSTS).fit(NUMBERS.assign(**{"None": IS_BAD}), y)


def test_a_wrapper_finds_a_leak_in_words():
    encoder = make_column_transformer((OneHotEncoder(), ["status"]), remainder="passthrough")
    table = NUMBERS.assign(status=np.where(IS_BAD, "charged off", "paid"))
    with pytest.warns(UserWarning, match="'status' gives the label away"):
        CostThresholdClassifier(linear(encoder), COSTS).fit(table, y)


def test_a_wrapper_is_silent_on_columns_that_are_ignored_or_that_its_pipeline_drops():
    table = NUMBERS.assign(ignored=IS_BAD, dropped=IS_BAD, row=np.arange(300))
    selector = make_column_transformer(("drop", ["dropped", "row"]), remainder="passthrough")
    CostThresholdClassifier(linear(selector), COSTS, ignore="ignored").fit(table, y)


@pytest.mark.parametrize(
    "cells",
    [np.where(np.arange(300) == 7, np.inf, X.debt), X.debt * 1j, [[1, 2]] * 300],
    ids=["infinite", "complex", "lists"],
)
def test_a_column_that_a_study_would_refuse_does_not_stop_a_wrappers_checks(cells):
    selector = make_column_transformer(("drop", ["odd"]), remainder="passthrough")
    with pytest.warns(UserWarning, match="'refund' gives the label away"):
        CostThresholdClassifier(linear(selector), COSTS).fit(NUMBERS.assign(odd=cells, refund=IS_BAD), y)


def test_a_pipeline_that_fails_on_a_changed_column_reads_it():
    def wait(table):
        return np.log(table[["closed"]].sub(table.opened, axis=0))

    opened = np.arange(300) - X.amount
    with pytest.warns(UserWarning, match="'closed' counts the rows"):
        table = pd.DataFrame({"opened": opened, "closed": np.arange(300)})
        CostThresholdClassifier(linear(FunctionTransformer(wait)), COSTS).fit(table, y)


# Sparse matrices


def sparse_with(cells):
    """Three sound columns, and then the given one."""
    return sparse.csr_matrix(np.column_stack([NUMBERS, cells]))


SPARSE_FAULTS = [
    (IS_BAD * X.amount, "gives the label away"),
    (~IS_BAD, "gives the label away"),
    (np.where(IS_BAD, 20, 1) * X.amount, "gives the label away"),
    (np.arange(300), "counts the rows"),
]


@pytest.mark.parametrize("preprocessor", [None, FunctionTransformer()])
@pytest.mark.parametrize(("cells", "fault"), SPARSE_FAULTS)
def test_a_sparse_matrix_is_checked(cells, fault, preprocessor):
    with pytest.warns(UserWarning, match=rf"'3' {fault}.*ignore=\['3'\]"):
        CostObjective(sparse_with(cells), y, COSTS, preprocessor=preprocessor)


def test_a_wrapper_checks_a_sparse_matrix():
    with pytest.warns(UserWarning, match="'3' gives the label away"):
        CostThresholdClassifier(LogisticRegression(), COSTS).fit(sparse_with(IS_BAD), y)


def test_the_advice_for_a_sparse_matrix_ends_the_warning():
    CostObjective(sparse_with(np.arange(300)), y, COSTS, ignore=["3"])


def test_a_word_that_half_of_the_bad_rows_have_is_no_leak():
    CostObjective(sparse_with(IS_BAD & (np.arange(300) % 2 == 0)), y, COSTS)


def test_the_floor_under_a_sparse_columns_cost_by_hand():
    """Ten bad rows and twenty good ones. The zeros are called good, so each bad row among them wastes a tenth."""
    labels = np.repeat(["bad", "good"], [10, 20])
    probe = Probe(Dataset.checked(X[:30], labels, COSTS))
    has_entry = np.arange(30)[:, None] < [10, 7, 0, 30]
    floors = probe.cost_left_by_zeros(sparse.csr_matrix(has_entry[probe.balanced_rows]))
    assert floors == pytest.approx([0, 0.3, 1, 0])


def test_the_cost_left_does_not_depend_on_how_the_groups_are_numbered():
    """Once the rows of no weight are dropped, a group's number may be above the number of rows."""
    data = Dataset.checked(X, y, COSTS)
    probes = [Probe(replace(data, groups=step * np.arange(300))) for step in (1, 300)]
    cells = np.random.default_rng(0).integers(30, size=len(probes[0].balanced_rows))
    assert probes[1].cost_left(cells) == probes[0].cost_left(cells)
