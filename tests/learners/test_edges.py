"""What training never saw counts as ordinary, and a value near a training one is decided like it."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from support import COSTS, onnx_proba, quick

from costopt import CostObjective
from costopt._base.privacy import blurred_range
from costopt.data.features.derived import Arithmetic
from costopt.learners.boosters.cuts import FAR, at_cuts, cuts_for
from costopt.learners.trainer import FitRequest

RANDOM = np.random.default_rng(0)


def fitted(table, log_odds):
    return quick(n_trials=2).fit(table, np.where(RANDOM.logistic(size=len(log_odds)) < log_odds, "bad", "good"))


def risks(search, rows):
    """They must be the same for a table, for one row at a time and in ONNX."""
    table = pd.DataFrame(rows)
    proba = search.predict_proba(table)
    np.testing.assert_allclose([search.predict_proba(row)[0] for row in table.to_dict("records")], proba)
    pytest.importorskip("onnxruntime")
    np.testing.assert_allclose(onnx_proba(search, table), proba, atol=1e-5)
    return proba[:, 0]


def test_cuts_lie_between_the_values_and_far_beyond_them():
    values = np.array([[1], [2], [2], [6], [np.nan]], np.float32)
    cuts = cuts_for(values, np.zeros(5, int), 8, {}, ())
    assert cuts[:4, 0].tolist() == [-FAR, 1.5, 4, FAR]
    assert np.isnan(cuts[4:]).all()
    assert at_cuts(values, cuts, ())[:4, 0].tolist() == [-FAR, 1.5, 1.5, 4]


def test_cuts_are_close_where_a_rare_class_lies():
    values = np.arange(5000, dtype=np.float32)[:, None]
    cuts = cuts_for(values, (values[:, 0] >= 4960).astype(int), 64, {}, ())[:, 0]
    assert np.nanmin(np.abs(cuts - 4959.5)) <= 2


def test_a_value_beyond_training_is_decided_as_the_nearest_and_not_as_a_gap():
    income = np.where(RANDOM.random(1500) < 0.2, np.nan, RANDOM.uniform(20, 100, 1500))
    search = fitted(pd.DataFrame({"income": income}), np.where(np.isnan(income), 1, -3))
    lowest, below, highest, above, gap = risks(search, {"income": [20, -1e6, 100, 1e6, np.nan]})
    assert (below, above) == pytest.approx((lowest, highest))
    assert gap > 0.5


def test_with_two_bins_a_value_beyond_training_is_still_not_a_gap():
    random = np.random.default_rng(0)
    income = np.where(random.random(600) < 0.2, np.nan, random.uniform(20, 100, 600))
    y = np.where(random.random(600) < np.where(np.isnan(income), 0.8, 0.05), "bad", "good")
    search = quick(n_trials=1, search_space={"max_bin": 2}).fit(pd.DataFrame({"income": income}), y)
    highest, above = search.predict_proba(pd.DataFrame({"income": [100, 1e6]}))[:, 0]
    assert above == pytest.approx(highest)


def test_in_a_sparse_matrix_a_value_beyond_training_is_not_a_zero():
    counts = RANDOM.integers(0, 4, (1500, 1)).astype(float)
    search = fitted(sparse.csr_matrix(counts), np.where(counts[:, 0] == 0, 1, -3))
    highest, above = search.predict_proba(sparse.csr_matrix([[3.0], [50.0]]))[:, 0]
    assert above == pytest.approx(highest)


def test_a_first_gap_is_an_ordinary_row():
    table = pd.DataFrame({"score": RANDOM.integers(1, 10, 1500) * 1.0, "job": RANDOM.choice(list("abc"), 1500)})
    search = fitted(table, 4 - table.score + table.job.map({"a": -2, "b": 0, "c": 2}))
    gaps, ordinary = risks(search, {"score": [np.nan, 5], "job": [None, "b"]})
    assert gaps == ordinary


@pytest.mark.parametrize("n_rare", [0, 60])
def test_a_new_level_is_not_a_blank(n_rare):
    jobs = RANDOM.choice(np.array([*"abcde", None]), 2000)
    jobs[:n_rare] = [f"rare {number}" for number in range(n_rare)]
    search = fitted(pd.DataFrame({"job": jobs}), np.where(pd.isna(jobs), 2, -2.5))
    new, blank = risks(search, {"job": ["pilot", None]})
    assert new < 0.25 < 0.7 < blank


def test_a_fold_knows_only_the_levels_that_two_of_its_own_rows_have():
    """The level "b" has one training row and one held-out row. Twenty others have one row each."""
    shops = ["a"] * 39 + ["b", *(f"s{number}" for number in range(20)), "a", "b"]
    folds = [(np.arange(60), np.array([60, 61]))]
    objective = CostObjective(pd.DataFrame({"shop": shops}), np.resize(["bad", "good"], 62), COSTS, cv=folds)
    assert objective.setup.schema.columns[0].coded == ("a", "b", "(rare)")
    assert objective.setup.trainer.fold(FitRequest({}, 0)).held.cut()[:, 0].tolist() == [0, 2]


def test_the_last_bin_of_a_date_has_the_latest_twentieth_of_the_rows():
    values = np.arange(2000, dtype=np.float32)[:, None]
    as_number, as_date = (cuts_for(values, np.zeros(2000, int), 64, {}, (), dates) for dates in ((), (0,)))
    assert as_number[as_number < FAR].max() > 1990
    assert 1860 < as_date[as_date < FAR].max() <= 1900


def test_arithmetic_takes_a_value_beyond_training_as_that_end_of_its_range():
    ranges = np.array([[1.0, 2.0]]), np.array([[10.0, 20.0]])
    ratio = Arithmetic(np.array([0]), np.array([1]), np.array([0]), np.array([[5.0, 5.0]]), *ranges)
    rows = np.array([[500, 4], [3, 0], [np.nan, 4]])
    np.testing.assert_array_equal(ratio(rows, {})[:, 0], [2.5, 1.5, np.nan])


def test_a_range_is_widened_to_round_numbers():
    assert blurred_range(20_013.57, 59_871.2) == pytest.approx((20_000, 59_900))
