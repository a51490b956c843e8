"""Opening a stored study, for `CostSearchCV` or for a user's own objective.

A study of an older format is carried forward here. Its trials held other rows out, so they cannot be compared with
new ones. It stays as it is, and a successor tries its best settings again.
"""

import warnings
from collections.abc import Callable, Sequence
from itertools import groupby, islice
from typing import Any, NamedTuple

import optuna
from optuna.pruners import NopPruner
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial

from costopt.search.objective import Objective, choose_winner, link, objective_of
from costopt.search.preparing import Setup
from costopt.search.resuming import is_old, require_same_task, store_or_check_spec, stored_spec
from costopt.search.storage import records
from costopt.search.storage.records import Complete, Outcome
from costopt.search.storage.store import Store, study_in_memory
from costopt.search.trials.budget import COUNTED
from costopt.search.trials.sampler import PresetsThenTPE
from costopt.search.trials.starts import starting_settings

# So many of an old study's best trials are tried again. Its winner was partly lucky, so a runner-up may win now.
_MOST_CARRIED = 3
# Objectives that share a user's own study may differ in these. Under any other difference, their trials could not be
# compared or rebuilt.
_FREE_IN_OWN_STUDY = ("cv", "n_bags", "search_space", "refit")


# The studies of `CostSearchCV`


class Predecessor(NamedTuple):
    """A study of an older format, which the one that is to run carries forward."""

    study: optuna.Study

    def best_settings(self, setup: Setup, advice: str) -> list[dict[str, Any]]:
        """The settings that the successor tries first. Other labels or costs are refused, with this advice."""
        require_same_task(self.study, setup.spec, advice)
        best_trials = records.ranked(records.finished(self.study))[:_MOST_CARRIED]
        return starting_settings(best_trials, setup.space)

    def trials_left(self, n_trials: int, n_starts: int) -> int:
        """How many of `n_trials` fall to the successor. It gets enough to try its starts, and at least one."""
        n_done = len(self.study.get_trials(deepcopy=False, states=COUNTED))
        return max(n_trials - n_done, min(n_starts, n_trials), 1)

    def hand_over(self, successor: optuna.Study, spec: dict[str, Any]) -> dict[str, Any]:
        """The spec to store with the successor. If that has none yet, this study's name is added, with a warning."""
        if stored_spec(successor) is not None:
            return spec
        warnings.warn(
            f"The study {self.study.study_name!r} is from an earlier costopt, and stays as it is. It goes on as "
            f"{successor.study_name!r}, which tries its best settings first. Its trials count towards the total.",
            stacklevel=3,
        )
        return spec | {"predecessor": self.study.study_name}


class StudyToRun(NamedTuple):
    """The name to run under, or None for a study that has none yet.

    `spec` is the one that is stored already, if any. Until a successor has its own, it is its `predecessor`'s.
    """

    name: str | None
    spec: dict[str, Any] | None = None
    predecessor: Predecessor | None = None


def study_to_run(store: Store, name: str, if_exists: str) -> StudyToRun:
    """The study that a user means by this name: a new one, the latest one, or a successor to an old one."""
    generations = store.generations(name)  # Such as ["loans", "loans#2"].
    if if_exists == "new" or not generations:
        return StudyToRun(store.name_for(name, if_exists))
    latest = store.study(generations[-1])
    spec = stored_spec(latest)
    if is_old(spec):
        return StudyToRun(store.name_for(name, "new"), spec, Predecessor(latest))
    if len(generations) == 1:
        return StudyToRun(latest.study_name, spec)

    previous = store.study(generations[-2])
    previous_spec = stored_spec(previous)
    if not is_old(previous_spec):
        return StudyToRun(latest.study_name, spec)
    if spec is None:  # The latest is a successor that was killed before it stored its spec.
        return StudyToRun(latest.study_name, previous_spec, Predecessor(previous))
    if "predecessor" in spec:
        return StudyToRun(latest.study_name, spec, Predecessor(previous))
    return StudyToRun(latest.study_name, spec)  # The user started it afresh, beside the old study.


# A user's own study


class StudyToConclude(NamedTuple):
    """The study to make a model from, and the number of the trial that the user has picked in it, if any.

    `winner` is the trial of the user's own study whose settings that model will have.
    """

    study: optuna.Study
    number: int | None
    winner: FrozenTrial


def join_own_study(study: optuna.Study, objective: Objective, adds_trials: bool) -> None:
    """Check that a user's study suits this objective, and tie the two together.

    A study of an older format is left unchanged until the objective `adds_trials` to it.
    """
    if objective_of(study) is objective:
        return
    if StudyDirection.MINIMIZE not in study.directions:
        raise ValueError("CostObjective gives a cost, so create the study with direction='minimize'.")
    advice = "Give this objective a study of its own."
    if is_old(stored_spec(study)):
        require_same_task(study, objective.setup.spec, advice)
        if not adds_trials:
            return
    store_or_check_spec(study, objective.setup.spec, _FREE_IN_OWN_STUDY, advice)
    link(study, objective)


def study_to_conclude(
    study: optuna.Study, number: int | None, setup: Setup, run_trial: Callable[[optuna.Trial], float]
) -> StudyToConclude:
    """Which study to make the model from: the user's own, or one in which its old trials were run again.

    Trials of an older format held other rows out. So `run_trial` runs the best of them again, or the one that `number`
    picks, in a successor in memory. The successor is given, unless a trial of the present format does as well.
    """
    bounds = setup.validation.thresholding.bounds
    if number is None:
        ranked = records.ranked(records.finished(study))
    else:
        ranked = choose_winner(study, bounds, number)[:1]
    old_trials = _best_of_older_formats(ranked)
    if old_trials:
        successor = _run_again(old_trials, setup, run_trial)
        best_again = records.ranked(records.finished(successor))[0]
        has_present_trials = records.format_of(ranked[0].trial) == records.FORMAT_VERSION
        if not has_present_trials or _is_better(best_again.outcome, ranked[0].outcome):
            winner = choose_winner(successor, bounds)[0]
            return StudyToConclude(successor, None, old_trials[winner.trial.number].trial)
    winner = choose_winner(study, bounds, number)[0]
    return StudyToConclude(study, number, winner.trial)


def _best_of_older_formats(ranked: Sequence[Complete]) -> list[Complete]:
    """The best few trials of each format but the present one."""
    best_trials: list[Complete] = []
    for version, trials in groupby(ranked, key=lambda complete: records.format_of(complete.trial)):
        if version != records.FORMAT_VERSION:
            best_trials += islice(trials, _MOST_CARRIED)
    return best_trials


def _run_again(
    old_trials: Sequence[Complete], setup: Setup, run_trial: Callable[[optuna.Trial], float]
) -> optuna.Study:
    """A study in memory with a trial for the settings of each of these, in the same order."""
    # What a start leaves unsaid is taken from the first preset.
    presets = [setup.space.presets[0] for _ in old_trials]
    sampler = PresetsThenTPE(presets, seed=0, constrained=bool(setup.validation.thresholding.bounds))
    successor = study_in_memory("successor", sampler, NopPruner())
    for old_trial in old_trials:
        starts = starting_settings([old_trial], setup.space)
        # If none of its settings applies any more, the preset runs as it is.
        successor.enqueue_trial(starts[0] if starts else {})
    successor.optimize(run_trial, len(old_trials))
    return successor


def _is_better(outcome: Outcome, other: Outcome) -> bool:
    """Whether a trial came nearer to the constraints than the other, or as near and cost less."""
    return (outcome.shortfall, outcome.cv_cost) < (other.shortfall, other.cv_cost)
