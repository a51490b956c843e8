"""How a table is divided and sampled, on partitions that are made by hand. No cluster is needed."""

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import TimeSeriesSplit

pytest.importorskip("dask")

from costopt.distributed.samples import Census, Division, Draw, RowOrder, folds_of_sample, most_searched  # noqa: E402
from costopt.distributed.table import Part  # noqa: E402

IN_ORDER = RowOrder(TimeSeriesSplit(2), seed=0)


def partition(number, labels, weights=None):
    return Part(number, pd.DataFrame({"x": range(len(labels))}), pd.Series(labels), weights, None, None)


@pytest.mark.parametrize(("n_columns", "n_rows"), [(10, 100_000), (400, 50_000), (5_000, 20_000)])
def test_a_wider_table_is_searched_on_fewer_rows(n_columns, n_rows):
    assert most_searched(n_columns) == n_rows


def test_the_cut_is_the_key_that_reserves_the_nearest_share():
    """From the keys 2, 3 and 4 on lie 60%, 30% and 10% of the rows."""
    census = Census({}, {0: 100}, keys=np.array([1.0, 2, 3, 4]), rows_per_key=np.array([40.0, 30, 20, 10]))
    assert census.cut(0.25) == (3, 0.3)
    assert census.cut(1.0) == (2, 0.6)


def test_a_drawn_row_is_weighted_for_those_of_its_class_and_side():
    """The keys are 0, 1/6 and so on, so the last two rows are reserved. No "good" row is drawn."""
    division = Division(IN_ORDER, ("bad", "good"), cut=0.6, rates=np.array([[1.0, 0.0], [1.0, 0.0]]))
    rows = partition(0, ["bad", "good", "good", "bad", "bad", "good"], weights=np.arange(1.0, 7))
    draw = Draw.of(division, rows)
    assert draw.counts.tolist() == [[2, 2], [1, 1]]
    assert draw.n_drawn.tolist() == [[2, 0], [1, 0]]
    assert draw.weights.tolist() == [1, 4]


def test_a_time_series_split_counts_in_rows_of_the_table():
    """Of 9 rows, the folds hold out 3 to 5 and then 6 to 8. The sample has the rows 0, 2, 4, 6 and 8."""
    census = Census({}, {0: 4, 1: 5}, np.empty(0), np.empty(0))
    keys = np.array([0, 2 / 4, 1, 1 + 2 / 5, 1 + 4 / 5])
    draw = Draw(None, None, keys, counts=np.array([[4, 5], [0, 0]]), n_drawn=None)
    folds = folds_of_sample(TimeSeriesSplit(2), census, draw)
    assert [(split.train.tolist(), split.held.tolist()) for split in folds] == [
        ([0, 1], [2]),
        ([0, 1, 2], [3, 4]),
    ]
