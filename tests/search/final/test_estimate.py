"""Each part of the estimate, on cases that can be worked out by hand."""

from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
from support import loans, quick

from costopt import CostMatrix, CostObjective
from costopt.decisions.intervals import cost_interval
from costopt.decisions.rule import Decider
from costopt.learners.base import FoldFit
from costopt.learners.trainer import FitRequest
from costopt.search.final.blend import Blend, Candidate
from costopt.search.final.estimate import StudyChoice, gain_from_averaging, gain_from_fuller_tables
from costopt.search.storage import records
from costopt.validation.scheme import FittedRule

# A right decision costs 1, and a wrong one 3.
COSTS = CostMatrix([[1, 3], [3, 1]], rows="true", classes=[0, 1])
Y = np.arange(120) % 2
FOLD_OF_ROW = np.arange(120) // 40
FOLDS = [(np.flatnonzero(fold != FOLD_OF_ROW), np.flatnonzero(fold == FOLD_OF_ROW)) for fold in range(3)]
SETTINGS = {"strategy": "threshold"}


@pytest.fixture(scope="module")
def prepared():
    rows = pd.DataFrame({"noise": np.random.default_rng(0).normal(size=120)})
    return CostObjective(rows, Y, COSTS, cv=FOLDS, thresholds="theoretical").setup


@pytest.fixture(scope="module")
def validation(prepared):
    return prepared.validation


def wrong_in(*n_wrong):
    """Decisions that are wrong on the first so many rows of each fold."""
    return Y ^ (np.arange(120) % 40 < np.repeat(n_wrong, 40))


def margins_for(decisions):
    return np.eye(2)[decisions]


def judged(validation, decisions):
    return FittedRule(None, None, validation.sample(np.full((120, 2), 0.5)), decisions)


def trial(validation, *n_wrong, shortfall=0):
    """A complete trial that is wrong on so many rows of each fold."""
    decisions = wrong_in(*n_wrong)
    calibration, _ = validation.calibrated(margins_for(decisions))
    decider = Decider("threshold", calibration, None)
    outcome = records.Outcome(
        SETTINGS, decider, rounds=[], cv_cost=0, fold_costs=[], shortfall=shortfall, nearest=[], smooth_regret=0
    )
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
    estimate = validation.estimate(rows, 0.1, 0)
    measured = cost_interval(rows.sample, rows.decisions)
    assert estimate.high - estimate.low == pytest.approx(1.05 * (measured.high - measured.low))


def test_a_constant_decision_is_not_corrected(validation):
    assert validation.estimate(judged(validation, np.zeros(120, int)), 0.3, 0.2).value == 2


def test_a_winner_that_owes_its_lead_to_one_fold_is_charged_for_it(validation):
    """Without the first fold the other trial wins, and it has 8 more wrong rows there, at 2 each."""
    winner = trial(validation, 0, 6, 6)
    other = trial(validation, 8, 4, 4)
    choice = StudyChoice(validation, [winner, other], winner.decisions, may_blend=False)
    assert validation.luck(choice) == pytest.approx(8 * 2 / 120)


def test_a_winner_that_leads_in_every_fold_had_no_luck(validation):
    winner = trial(validation, 2, 2, 2)
    other = trial(validation, 6, 6, 6)
    assert validation.luck(StudyChoice(validation, [winner, other], winner.decisions, may_blend=False)) == 0


def test_without_the_fold_that_it_owes_its_lead_to_the_winner_is_not_chosen_again(validation):
    """In the last two folds the winner has 12 wrong rows, and the other trial 8."""
    winner = trial(validation, 0, 6, 6)
    other = trial(validation, 8, 4, 4)
    choice = StudyChoice(validation, [winner, other], winner.decisions, may_blend=False)
    margins, _ = choice.again(is_seen=FOLD_OF_ROW > 0)
    assert margins.argmax(axis=1).tolist() == wrong_in(8, 4, 4).tolist()


def test_a_trial_that_misses_the_constraints_is_never_chosen_again(validation):
    winner = trial(validation, 6, 6, 6)
    cheaper = trial(validation, 0, 0, 0, shortfall=0.1)
    assert validation.luck(StudyChoice(validation, [winner, cheaper], winner.decisions, may_blend=False)) == 0


# In the cases below the out-of-fold scores give odds of 3 to 1, and are wrong on a fourth of the rows. So they are
# calibrated, and their Brier score is 3/4 * 1/4 = 3/16. Scores that say nothing have 1/4. The smoothed regret is a
# multiple of the Brier score.
LOG_ODDS = np.log(3)
SCORES = LOG_ODDS * margins_for(wrong_in(10, 10, 10))


class FixedScores:
    """A fold model that gives these margins, whatever it is asked."""

    def __init__(self, margins):
        self._margins = margins

    def margins(self, values):
        return self._margins


def blend_of(fold_models, features):
    """A blend of one trial, whose out-of-fold margins are SCORES."""
    fits = [
        FoldFit(FixedScores(margins), SCORES[fold == FOLD_OF_ROW], np.zeros(2))
        for fold, margins in enumerate(fold_models)
    ]
    return Blend([Candidate("xgboost", SETTINGS, fits, [features] * 3, 1.0, None)], np.ones(1))


def gain_when_models_stray(prepared, by, on_rows_of):
    """The gain from averaging, if each fold's model strays `by` so much on the rows of the fold `on_rows_of` it."""
    fold_models = [SCORES + np.outer(on_rows_of(fold) == FOLD_OF_ROW, [0, by]) for fold in range(3)]
    blend = blend_of(fold_models, prepared.trainer.fold(FitRequest({}, 0)).features)
    return gain_from_averaging(prepared.validation, prepared.schema, blend)


def next_fold(fold):
    return (fold + 1) % 3


def test_fold_models_that_agree_gain_nothing_from_being_averaged(prepared):
    assert gain_when_models_stray(prepared, by=0, on_rows_of=next_fold) == 0


def test_averaging_gains_what_the_fold_models_scatter_would_cost_once_more(prepared):
    """The two models that trained on a row differ by √2 times its score, so the scatter is as large as the score.

    Adding it and taking it away leaves half of the scores doubled, which calibration undoes, and half at nothing. The
    Brier score becomes (3/16 + 1/4) / 2 = 7/32, which is a sixth more than 3/16.
    """
    gain = gain_when_models_stray(prepared, by=np.sqrt(2) * LOG_ODDS, on_rows_of=next_fold)
    assert gain == pytest.approx(1 / 6, abs=0.003)


def test_the_model_that_held_a_row_out_is_no_part_of_that_rows_scatter(prepared):
    assert gain_when_models_stray(prepared, by=5, on_rows_of=lambda fold: fold) == 0


def test_fuller_tables_gain_what_poorer_ones_would_cost(validation):
    """With poorer tables the first fold's scores say nothing, and the others' stay as they were.

    The Brier score becomes (1/4 + 3/16 + 3/16) / 3 = 5/24, which is a ninth more than 3/16.
    """
    trainer = Mock()
    features = trainer.fold.return_value.features
    features.encoder.steps = ["the rates of a code"]
    poorer_scores = [np.zeros((40, 2)), SCORES[40:80], SCORES[80:]]
    gain = gain_from_fuller_tables(validation, trainer, blend_of(poorer_scores, features))
    assert gain == pytest.approx(1 / 9, abs=0.003)


def test_a_model_without_derived_columns_gains_nothing_from_fuller_tables(prepared):
    blend = blend_of([np.zeros((40, 2))] * 3, prepared.trainer.fold(FitRequest({}, 0)).features)
    assert gain_from_fuller_tables(prepared.validation, prepared.trainer, blend) == 0


def test_on_noise_the_estimate_takes_back_what_choosing_gained():
    X, y = loans(300)
    extra = []
    for seed in range(3):
        noise = np.random.default_rng(seed).permutation(y)
        search = quick(CostMatrix.binary("bad", fn=2.2, fp=1), n_trials=10, pruner=None, random_state=seed)
        extra.append(search.fit(X, noise).estimated_cost_.value - search.best_cost_)
    assert np.mean(extra) > 0.01
