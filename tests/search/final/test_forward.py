"""The formulas for rows in time, each on a case that can be worked out by hand."""

import numpy as np
import pandas as pd
import pytest

from costopt import CostMatrix, CostObjective
from costopt.learners.trainer import FitRequest
from costopt.validation import forward

EVEN = CostMatrix.binary(1, fn=1, fp=1)


def setup_of(y, **options):
    """One row at each of the times 0, 1, 2 and so on."""
    X = pd.DataFrame({"at": np.arange(len(y), dtype=float), "noise": np.random.default_rng(0).normal(size=len(y))})
    return CostObjective(X, y, EVEN, time="at", n_jobs=1, **options).setup


def test_a_folds_rows_fade_from_its_own_latest_row():
    """The first fold has the times 0 to 100. Without the outer 1% they span 1 to 99, so a half-life of 0.5 is 49."""
    trainer = setup_of(np.arange(202) % 2, cv=2).trainer
    weights = trainer.training_weights(trainer.fold(FitRequest({}, 0)), {"half_life": 0.5})
    assert len(weights) == 101
    assert weights[[1, 50, 99, 100]] == pytest.approx([0.25, 0.5, 1, 1])


def test_a_calibration_fades_from_the_latest_row_that_it_knows():
    """It knows the times up to 300, which span 3 to 297. So a half-life of 0.25 is 73.5, and 224 is one old."""
    validation = setup_of(np.arange(402) % 2, cv=2).validation
    _, past, _ = validation._from_the_past(np.zeros((100, 2)), {"calibration_half_life": 0.25}, "theoretical")
    assert past.weights[[224 - 201, 297 - 201]] == pytest.approx([0.5 ** (73 / 73.5), 1])


def test_a_threshold_moves_only_as_far_as_the_periods_agree(monkeypatch):
    """Flagging the rows at 0.4 gains 50 in each of two periods. Two periods show no more than chance could."""
    monkeypatch.setattr(forward, "shared_calibration", lambda *_: forward.Calibration(1.0, np.zeros(2)))
    validation = setup_of(np.arange(400) % 2, cv=2).validation
    risk = np.resize([0.2, 0.4], 200)
    rule = validation._from_the_past(np.log(np.c_[1 - risk, risk]), {}, "solve")[2]
    # The least step is a tenth of the way from even odds to those of 0.3, in logarithms.
    assert rule.thresholds[1] / rule.thresholds[0] == pytest.approx((0.3 / 0.7) ** 0.1)


def test_a_periods_variance_follows_from_its_interval():
    table = pd.DataFrame({"cost": [1.0, 5.0], "low": [1 - 1.96, 5 - 3 * 1.96], "high": [1 + 1.96, 5 + 3 * 1.96]})
    assert forward.Periods(table).variances == pytest.approx([1, 9])
