"""When a study has had enough, on hand-built trials."""

from optuna.trial import TrialState, create_trial

from costopt.search.storage.records import OUTCOME
from costopt.search.trials.budget import Budget

PRUNED = create_trial(state=TrialState.PRUNED)
FAILED = create_trial(state=TrialState.FAIL)
RUNNING = create_trial(state=TrialState.RUNNING)


def complete(cost, shortfall=0):
    return create_trial(value=cost, user_attrs={OUTCOME: {"cv_cost": cost, "shortfall": shortfall}})


def budget(n_trials=None, patience=None):
    """Perfect decisions cost 1."""
    return Budget(n_trials, timeout=None, patience=patience, least_cost=1, is_stopped=lambda: False)


def test_a_pruned_trial_counts_and_a_failed_one_does_not():
    assert budget(n_trials=2).is_met([complete(2), PRUNED])
    assert not budget(n_trials=2).is_met([complete(2), FAILED])


def test_a_running_trial_takes_up_room():
    assert budget(n_trials=3).has_room([complete(2), RUNNING])
    assert not budget(n_trials=2).has_room([complete(2), RUNNING])


def test_only_a_saving_of_a_two_hundredth_of_the_avoidable_cost_renews_patience():
    """Of a cost of 3, 2 is avoidable. So the next trial must cost less than 2.99."""
    assert budget(patience=1).is_met([complete(3), complete(2.991)])
    assert not budget(patience=1).is_met([complete(3), complete(2.989)])


def test_coming_nearer_to_the_constraints_renews_patience_at_any_cost():
    assert not budget(patience=1).is_met([complete(2, shortfall=0.2), complete(9, shortfall=0.1)])


def test_the_last_trial_must_be_completed_if_no_other_was():
    assert budget(n_trials=3).needs_a_complete_trial([PRUNED, PRUNED])
    assert not budget(n_trials=3).needs_a_complete_trial([PRUNED])
    assert not budget(n_trials=3).needs_a_complete_trial([PRUNED, complete(2)])
