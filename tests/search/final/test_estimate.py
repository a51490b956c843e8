"""Each part of the estimate, on cases that can be worked out by hand."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from support import loans, quick

from costopt import CostMatrix, CostObjective
from costopt.decisions.intervals import cost_interval
from costopt.decisions.rule import Decider
from costopt.search.final.estimate import StudyChoice, gain_from_averaging
from costopt.search.storage import records
from costopt.validation.scheme import FittedRule

# A right decision costs 1, and a wrong one 3.
COSTS = CostMatrix([[1, 3], [3, 1]], rows="true", classes=[0, 1])
Y = np.arange(120) % 2
FOLDS = [(np.flatnonzero(np.arange(120) // 40 != fold), np.arange(40) + 40 * fold) for fold in range(3)]
SETTINGS = {"strategy": "threshold"}


@pytest.fixture(scope="module")
def validation():
    rows = pd.DataFrame({"noise": np.random.default_rng(0).normal(size=120)})
    return CostObjective(rows, Y, COSTS, cv=FOLDS, thresholds="theoretical").setup.validation


def wrong_in(*n_wrong):
    """Decisions that are wrong on the first so many rows of each fold."""
    return Y ^ (np.arange(120) % 40 < np.repeat(n_wrong, 40))


def margins_for(decisions):
    return np.eye(2)[decisions]


def judged(validation, decisions):
    return FittedRule(None, None, validation.sample(np.full((120, 2), 0.5)), decisions)


def trial(validation, *n_wrong):
    decisions = wrong_in(*n_wrong)
    calibration, _ = validation.calibrated(margins_for(decisions))
    outcome = records.Outcome(SETTINGS, Decider("threshold", calibration, None), [], 0, [], 0, 0, [])
    stored = {
        records.PREDICTIONS: records.pack_margins(margins_for(decisions)),
        records.DECISIONS: records.pack_decisions(decisions),
    }
    return records.Complete(SimpleNamespace(user_attrs=stored), outcome)


def test_the_gain_shrinks_only_the_avoidable_cost(validation):
    """With 30 wrong rows the cost is 1.5, of which 0.5 is avoidable. Luck makes that 0.6, and the gain 0.5 again."""
    assert validation.estimate(judged(validation, wrong_in(10, 10, 10)), 0.1, 0.2).value == pytest.approx(1.5)


def test_the_interval_is_a_twentieth_wider_than_that_of_the_rows(validation):
    rows = judged(validation, wrong_in(10, 10, 10))
    estimate, measured = validation.estimate(rows, 0.1, 0), cost_interval(rows.sample, rows.decisions)
    assert estimate.high - estimate.low == pytest.approx(1.05 * (measured.high - measured.low))


def test_a_constant_decision_is_not_corrected(validation):
    assert validation.estimate(judged(validation, np.zeros(120, int)), 0.3, 0.2).value == 2


def test_a_winner_that_owes_its_lead_to_one_fold_is_charged_for_it(validation):
    """Without the first fold the other trial wins, and it has 8 more wrong rows there, at 2 each."""
    winner, other = trial(validation, 0, 6, 6), trial(validation, 8, 4, 4)
    choice = StudyChoice(validation, [winner, other], winner.decisions, may_blend=False)
    assert validation.luck(choice) == pytest.approx(8 * 2 / 120)


def test_a_winner_that_leads_in_every_fold_had_no_luck(validation):
    winner, other = trial(validation, 2, 2, 2), trial(validation, 6, 6, 6)
    assert validation.luck(StudyChoice(validation, [winner, other], winner.decisions, may_blend=False)) == 0


def test_fold_models_that_agree_gain_nothing_from_being_averaged():
    X, y = loans(300)
    objective = CostObjective(X, y, CostMatrix.binary("bad", fn=5, fp=1), cv=3)
    validation, schema = objective.setup.validation, objective.setup.schema
    features = SimpleNamespace(encoder=schema.encoder, transform=lambda table, _: table)
    features = type("Features", (), vars(features) | {"transform": staticmethod(features.transform)})()

    def gain(*shifts):
        """Each fold's model is the debt, and its own multiple of the amount."""
        predictors = [
            SimpleNamespace(margins=lambda table, shift=shift: np.c_[table.debt + shift * table.amount, 0 * table.debt])
            for shift in shifts
        ]
        fits = [SimpleNamespace(predictor=predictor) for predictor in predictors]
        candidate = SimpleNamespace(fits=fits, features=[features] * 3)
        held = np.c_[X.debt, 0 * X.debt][validation.held]
        blend = SimpleNamespace(used=[(candidate, 1)], margins=lambda of=lambda _: held: of(candidate))
        return gain_from_averaging(validation, schema, blend)

    assert gain(0.1, 0.1, 0.1) == 0
    assert 0.01 < gain(0, 0.1, 0.2) < gain(0, 0.3, 0.6)


def test_on_noise_the_estimate_takes_back_what_choosing_gained():
    X, y = loans(300)
    extra = []
    for seed in range(3):
        noise = np.random.default_rng(seed).permutation(y)
        search = quick(CostMatrix.binary("bad", fn=2.2, fp=1), n_trials=10, pruner=None, random_state=seed)
        extra.append(search.fit(X, noise).estimated_cost_.value - search.best_cost_)
    assert np.mean(extra) > 0.01
