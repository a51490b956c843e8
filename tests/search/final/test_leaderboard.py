from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from optuna.samplers import GridSampler
from sklearn.base import BaseEstimator, ClassifierMixin
from support import mlflow_client, quick

from costopt import CostMatrix, MinPrecision
from costopt.search.final.leaderboard import runners_up_in_words
from costopt.validation import scheme

EVEN = CostMatrix.binary(1, fn=1, fp=1)


class Reader(ClassifierMixin, BaseEstimator):
    """It reads its answer from one column."""

    def __init__(self, column="best"):
        self.column = column

    def fit(self, X, y):
        return self

    def predict_proba(self, X):
        return np.column_stack([0.9 - 0.8 * X[self.column], 0.1 + 0.8 * X[self.column]])


def answers(groups=None, **options):
    """Of 1,000 rows, "best" gets 200 wrong. "worse" gets 20 more wrong, and "other" 210 different ones."""
    y = np.arange(1000) % 2
    row = np.arange(1000)
    X = pd.DataFrame({"best": y ^ (row < 200), "worse": y ^ (row < 220), "other": y ^ (row >= 790)})
    grid = GridSampler({"estimator__column": list(X)}, seed=0)
    return quick(EVEN, estimator=Reader(), sampler=grid, pruner=None, thresholds="theoretical", **options).fit(
        X, y, groups=groups
    )


@pytest.mark.filterwarnings("ignore")
@pytest.mark.usefixtures("no_pictures")
def test_differences_are_paired_by_row_and_told_everywhere(capsys):
    search = answers(tracking=True, verbose=1)
    board = search.leaderboard_
    assert list(board)[:5] == ["trial", "cv_cost", "difference", "difference_low", "difference_high"]
    assert board.iloc[0].to_dict().items() >= (search.best_params_ | {"trial": search.best_trial_}).items()
    assert board.estimator__column.tolist() == ["best", "other", "worse"]
    assert board.difference.tolist() == pytest.approx([0, 0.01, 0.02])
    widths = 2 * 1.96 * np.sqrt([0, 0.41 / 1000, 0.02 / 1000])
    assert (board.difference_high - board.difference_low).tolist() == pytest.approx(widths, rel=0.06)
    search.report("report.html")
    note = mlflow_client().get_run(search.run_id_).data.tags["mlflow.note.content"]
    sentence = "Of the 2 runners-up, 1 is tied with the chosen trial, within chance, and 1 is really dearer."
    page = Path("report.html").read_text(encoding="utf-8")
    assert all(sentence in text for text in (capsys.readouterr().out, search._repr_html_(), page, note))


@pytest.mark.filterwarnings("ignore")
def test_the_interval_is_for_all_rows_where_only_some_are_stored(monkeypatch):
    monkeypatch.setattr(scheme, "_MOST_STORED_ROWS", 250)
    other = answers().leaderboard_.iloc[1]
    assert other.difference == pytest.approx(0.01)
    assert other.difference_high - other.difference_low == pytest.approx(2 * 1.96 * np.sqrt(0.41 / 1000), rel=0.1)


@pytest.mark.filterwarnings("ignore")
def test_the_interval_leans_towards_the_trials_own_extra_mistakes():
    """ "worse" has 20 extra mistakes and saves none, so its long tail is on the dear side."""
    worse = answers().leaderboard_.iloc[2]
    assert worse.difference_high - worse.difference > worse.difference - worse.difference_low > 0


@pytest.mark.filterwarnings("ignore")
def test_with_groups_the_interval_stays_that_of_the_stored_rows(monkeypatch):
    monkeypatch.setattr(scheme, "_MOST_STORED_ROWS", 250)
    other = answers(groups=np.arange(1000)).leaderboard_.iloc[1]
    assert other.difference_high - other.difference_low == pytest.approx(2 * 1.96 * np.sqrt(0.41 / 250), rel=0.1)


def test_a_trial_that_is_surely_cheaper_than_a_picked_one_is_called_so():
    board = pd.DataFrame({"difference_low": [0, -3, -1, 1], "difference_high": [0, -1, 1, 2]})
    assert runners_up_in_words(board[:2]) == "The runner-up is really cheaper."
    assert runners_up_in_words(board).endswith("within chance, 1 is really dearer, and 1 is really cheaper.")


@pytest.mark.filterwarnings("ignore")
def test_one_that_breaks_a_constraint_is_no_runner_up():
    """ "best" and "other" are right on 80% and 79% of the rows that they flag, and "worse" on 78%."""
    search = answers(constraints=[MinPrecision(1, 0.785)])
    board = search.leaderboard_
    assert board.estimator__column.tolist() == ["best", "other", "worse"]
    assert board.meets_constraints.tolist() == [True, True, False]
    assert runners_up_in_words(board) == "The runner-up is tied with the chosen trial, within chance."
    assert runners_up_in_words(board.iloc[[0, 2]]).endswith("there is no runner-up.")
