"""What a trial's run shows: its settings, its costs and how it ended.

`spec` is what the study stores of its options. It is None if the study's objective is not costopt's.

A trial's cost is logged in four forms:

- `CV_COST` is its cost on all the folds, which only a complete trial has.
- `PROJECTED` is the same, or for a pruned trial what that would likely have been.
- `COST` is the projected cost, rounded for the table.
- `ORDER` is the projected cost, changed so as to sort the table.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from optuna.trial import FrozenTrial, TrialState

from costopt._base.wording import significant
from costopt.search.storage import records
from costopt.search.trials.space import relevant
from costopt.tracking.runs.run_data import COST, CV_COST, ORDER, PROJECTED, SHORTFALL, STATE, TRIAL, RunData
from costopt.tracking.runs.texts import (
    as_params,
    exact_params_tag,
    keyed_by_label,
    thresholds_in,
    thresholds_of,
    with_thresholds,
)

# To break ties in the table, a trial's cost is raised by this share for each trial before it. That is some 450 times
# the precision of a float, so it is never rounded away, and far less than any real difference in cost.
_TIE_STEP = 1e-13
# In a study of up to so many trials, a pruned one stands behind every complete one of the same cost.
_PLACES_BEHIND_IF_PRUNED = 1e4
_LAST_IN_ORDER = 1e300  # It is above any cost, and finite, since not every store can hold infinity.


class _Findings(NamedTuple):
    """What a trial had found by the time it ended."""

    settings: dict[str, Any]
    thresholds: list[float] | None
    fold_costs: list[float]
    metrics: dict[str, float]


def describe_trial(trial: FrozenTrial, spec: Mapping[str, Any] | None) -> RunData:
    """The params, metrics and tags that are logged to a finished trial's run."""
    if spec is None:
        return RunData(as_params(trial.params), _metrics_of_any_trial(trial), exact_params_tag(trial.params))

    findings = _findings(trial, spec)
    classes = spec["options"]["costs"]["classes"]
    params = as_params(with_thresholds(findings.settings, classes, findings.thresholds))
    params["origin"] = records.origin_of(trial)

    metrics = _metrics_of_any_trial(trial) | findings.metrics
    if PROJECTED in metrics:
        metrics[COST] = float(significant(metrics[PROJECTED], digits=4, thousands=""))
        metrics[ORDER] = _sort_key(trial, metrics[PROJECTED], metrics.get(SHORTFALL, 0.0))
    metrics |= thresholds_in(params)
    return RunData(params, metrics, exact_params_tag(findings.settings), steps={"fold_cost": findings.fold_costs})


def trial_tags(trial: FrozenTrial) -> dict[str, str]:
    """The tags that a trial's run is created with."""
    tags = {TRIAL: str(trial.number), STATE: records.STATE_NAMES[trial.state]}
    if trial.state == TrialState.FAIL:
        unknown_cause = "It ended without a result: its process may have been killed."
        tags["costopt.error"] = trial.user_attrs.get(records.ERROR, unknown_cause)
    return tags


def _metrics_of_any_trial(trial: FrozenTrial) -> dict[str, float]:
    """The metrics that need no spec.

    Only a complete trial has a `cv_cost`, so that no partial cost is ever sorted or plotted among those.
    """
    metrics = {"folds": float(records.folds_done(trial))}
    if records.LOOK in trial.user_attrs:
        metrics["look_cost"] = trial.user_attrs[records.LOOK]
    if trial.state == TrialState.COMPLETE:
        metrics[CV_COST] = trial.values[0]
        metrics[PROJECTED] = trial.values[0]
    elif trial.state == TrialState.PRUNED and records.PARTIAL_COST in trial.user_attrs:
        metrics["partial_cost"] = trial.user_attrs[records.PARTIAL_COST]
    return metrics


def _findings(trial: FrozenTrial, spec: Mapping[str, Any]) -> _Findings:
    """A trial's settings, thresholds and costs: its final ones if it is complete, and otherwise its last."""
    outcome = records.outcome_of(trial)
    if outcome is None:
        return _findings_so_far(trial, spec)
    return _final_findings(trial, spec, outcome)


def _settings_so_far(trial: FrozenTrial, spec: Mapping[str, Any]) -> dict[str, Any]:
    """The fixed settings, the sampled ones, and those that the trial noted as it ran."""
    noted_settings = trial.user_attrs.get(records.PARTIAL, {}).get("settings", {})
    return relevant(spec["fixed"] | trial.params | noted_settings)


def _findings_so_far(trial: FrozenTrial, spec: Mapping[str, Any]) -> _Findings:
    """What a pruned or failed trial had noted when it was stopped."""
    progress = trial.user_attrs.get(records.PARTIAL, {})

    thresholds = progress.get("thresholds")
    were_sampled = bool(thresholds_in(trial.params))
    are_solved_at_end = spec["options"]["thresholds"] in ("auto", "solve") and not were_sampled
    if are_solved_at_end:
        # This trial never got thresholds of its own. It noted only those that follow from the costs alone.
        thresholds = None

    # A pruned trial reports its projected cost as its last step.
    projected_cost = trial.intermediate_values.get(spec["n_folds"], np.nan)
    metrics = {}
    if progress and np.isfinite(projected_cost):
        metrics[PROJECTED] = projected_cost
    return _Findings(_settings_so_far(trial, spec), thresholds, progress.get("fold_costs", []), metrics)


def _final_findings(trial: FrozenTrial, spec: Mapping[str, Any], outcome: records.Outcome) -> _Findings:
    """What a complete trial found on all its folds."""
    metrics = {
        CV_COST: outcome.cv_cost,
        PROJECTED: outcome.cv_cost,
        "score": records.score_of(trial),
        "rounds": sum(outcome.rounds) / len(outcome.rounds),
        "folds": len(outcome.rounds),
    }
    costs = spec["options"]["costs"]
    for measure in records.MEASURES:
        labels = costs["classes"] if measure == "recall" else costs["actions"]
        metrics |= keyed_by_label(f"{measure}_", labels, trial.user_attrs.get(measure, {}))
    if outcome.nearest:  # It has an entry for each constraint, so it is empty if there are none.
        metrics[SHORTFALL] = outcome.shortfall
    settings = _settings_so_far(trial, spec) | outcome.settings
    return _Findings(settings, thresholds_of(outcome.decider.rule), outcome.fold_costs, metrics)


def _sort_key(trial: FrozenTrial, cost: float, shortfall: float) -> float:
    """A number by which the table sorts the trials, cheapest first.

    It is the cost, nudged so that the earlier trial wins a tie. All that miss a limit tie for last place.
    """
    if shortfall:
        return _LAST_IN_ORDER
    place: float = trial.number
    if trial.state != TrialState.COMPLETE:
        place += _PLACES_BEHIND_IF_PRUNED
    scale = abs(cost) if cost else 1
    return cost + _TIE_STEP * scale * place
