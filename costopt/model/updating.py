"""A model with other thresholds, costs, base rates or calibration. The boosters stay as they are."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from costopt._base.arrays import Floats
from costopt._base.labels import listed
from costopt.decisions.any_classifier import warn_if_wrong_labels_win
from costopt.decisions.calibration import Calibration, fit_calibration, mix_vector
from costopt.decisions.constraints.bounds import FEWEST_COUNTED, Bound, UnmetConstraints, bind_constraints
from costopt.decisions.constraints.prices import constrained
from costopt.decisions.costs.matrix import CostMatrix, bind, check_names
from costopt.decisions.intervals import cost_interval
from costopt.decisions.rule import Rule, check_rule, threshold_vector
from costopt.decisions.sample import Sample
from costopt.model.parts import ModelParts
from costopt.model.profile import HeldOut, Scores
from costopt.model.row_context import POOLED

# Precisions of the change in the slope and in each bias. A few rows then move the biases far more than the slope.
_RECALIBRATION_PRIOR = (40.0, 4.0)


def with_thresholds(parts: ModelParts, thresholds: Any) -> ModelParts:
    _refuse_if_constrained(parts, "with_thresholds")
    rule = parts.unpriced_rule.with_thresholds(threshold_vector(thresholds, parts.costs.classes))
    return _with_stated_thresholds(_deciding_by(parts, rule))


def with_costs(parts: ModelParts, costs: CostMatrix) -> ModelParts:
    _refuse_if_constrained(parts, "with_costs")
    rule, averages, classes = parts.rule, parts.averages, parts.costs.classes
    if parts.decider.learnt_costs:
        raise ValueError("A MetaCost model learnt its costs through its labels, so other costs need a new study.")
    if rule is None:
        raise ValueError("This model takes the highest score whatever the costs. Call with_thresholds first.")
    costs = bind(costs, classes, "The model")
    if costs.classes != classes:
        raise ValueError(f"The costs have the classes {listed(costs.classes)}, the model {listed(classes)}.")
    check_rule(rule.kind, costs.classes, costs.actions)
    check_names(costs, parts.schema.inputs.columns)
    scale = averages.scale(costs)
    if rule.kind == "ratio" and not averages.are_exact_for(costs):
        raise ValueError(
            "rule='ratio' decides by each class's mean cost, and the mean of a new formula that is not linear needs "
            "the training rows. Fit again, as with CostSearchCV.from_model(model, n_trials=1)."
        )
    warn_if_wrong_labels_win(averages.mean_costs(costs), costs)
    if costs.columns:
        # The class means give a per-row scale only roughly. The old scale shows how roughly, and that cancels.
        scale = scale * rule.scale / averages.scale(parts.costs)
    changed = _deciding_by(replace(parts, costs=costs), rule.rescaled(scale))
    space = parts.option("search_space") or {}
    was_stated = isinstance(parts.option("thresholds"), dict) or space != _without_thresholds(space)
    return _with_stated_thresholds(changed) if was_stated else changed


def with_base_rates(parts: ModelParts, rates: Any) -> ModelParts:
    _refuse_if_constrained(parts, "with_base_rates", "Use recalibrate on labelled rows, which solves them again")
    mix = mix_vector(rates, parts.costs.classes, old := parts.averages.shares)
    shift = np.log(np.divide(mix, old, out=np.ones_like(mix), where=old > 0))
    stated = list(zip(parts.costs.classes, mix.tolist(), strict=True))
    return _calibrated(parts, Calibration(1.0, shift), mix, stated)


def recalibrated(parts: ModelParts, sample: Sample) -> ModelParts:
    """`sample` has the model's present probabilities. Any constraints are solved again on its rows."""
    scores = np.log(np.maximum(sample.proba, 1e-300))
    change = fit_calibration(scores, sample.y, sample.weights, _RECALIBRATION_PRIOR)
    sample = replace(sample, proba=change.proba(scores))
    parts = _calibrated(parts, change, np.average(sample.proba, axis=0, weights=sample.weights))
    if parts.constraints and parts.decider.rule is not None:
        bounds, unpriced = bind_constraints(parts.constraints, parts.costs), replace(parts.decider.rule, prices=None)
        if unseen := [one.constraint for one in bounds if one.key and one.key not in sample.context.codes]:
            raise ValueError(f"To meet {unseen[0]} again, X needs the column {unseen[0]._column!r}.")
        _require_rows_in_each_segment(parts, bounds, sample)
        parts = _deciding_by(parts, constrained(sample, unpriced, bounds, "on these rows"))
    if parts.profile is None:
        return parts
    decisions = parts.decider.decide(sample.proba, sample.proba, sample.costs, sample.context)
    profile = replace(
        parts.profile,
        scores=Scores.of(sample, sample, parts.averages.shares, parts.profile.risky),
        held_out=HeldOut.of(sample, decisions),
        estimate=cost_interval(sample, decisions),
    )
    return replace(parts, profile=profile)


def _calibrated(parts: ModelParts, change: Calibration, shares: Floats, stated: list[Any] | None = None) -> ModelParts:
    """`stated` are the base rates, if the user has stated them."""
    decider = parts.decider
    if decider.learnt_costs and decider.rule is None:
        raise ValueError(
            "A MetaCost model decides by its raw scores, which hold the old mix of classes, so new probabilities would "
            "change no decision. Run a new study, or first give it thresholds with with_thresholds."
        )
    old = decider.calibration
    calibration = Calibration(change.slope * old.slope, change.slope * old.bias + change.bias)
    recipe = parts.recipe and parts.recipe.with_base_rates(stated)
    parts = replace(parts, decider=replace(decider, calibration=calibration), recipe=recipe)
    return _deciding_by(replace(parts, averages=replace(parts.averages, shares=shares)), decider.rule)


def _require_rows_in_each_segment(parts: ModelParts, bounds: Sequence[Bound], sample: Sample) -> None:
    """A segment needs as many rows to be priced again as it did to be priced at first."""
    for bound in (bound for bound in bounds if bound.key):
        segments, n_counted = parts.row_context.segments[bound.key], bound.sizes(sample)
        is_large = bound.can_price(np.bincount(sample.context.codes[bound.key], minlength=len(n_counted)), n_counted)
        small = [name for name, has_rows in zip(segments.names, is_large, strict=False) if not has_rows]
        if segments.is_pool_priced and n_counted[len(segments.names)] < FEWEST_COUNTED:
            small.append(POOLED)
        if small:
            raise UnmetConstraints(
                f"To meet {bound.constraint} again, these rows have too few of {listed(small)}. Bring more rows."
            )


def _with_stated_thresholds(parts: ModelParts) -> ModelParts:
    """The user has set its thresholds, so a search that renews it keeps them."""
    if parts.recipe is None:
        return parts
    recipe = parts.recipe.with_options(thresholds=parts.thresholds)
    if parts.option("search_space"):
        recipe = recipe.with_options(search_space=_without_thresholds(parts.option("search_space")))
    return replace(parts, recipe=recipe)


def _without_thresholds(search_space: Mapping[str, Any]) -> dict[str, Any]:
    return {name: setting for name, setting in search_space.items() if not str(name).startswith("threshold_")}


def _deciding_by(parts: ModelParts, rule: Rule | None) -> ModelParts:
    profile = parts.profile and parts.profile.for_other_decisions()
    return replace(parts, decider=replace(parts.decider, rule=rule), profile=profile)


def _refuse_if_constrained(
    parts: ModelParts, method: str, advice: str = "Fit again, as with CostSearchCV.from_model(model, n_trials=1)"
) -> None:
    if parts.constraints:
        raise ValueError(
            f"{method} would break the constraints {listed(parts.constraints)}: their prices were solved on "
            f"out-of-fold rows, which the model does not keep. {advice}."
        )
