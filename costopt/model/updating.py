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
from costopt.decisions.rule import THRESHOLD_PREFIX, Rule, check_rule, threshold_vector
from costopt.decisions.sample import Sample
from costopt.model.parts import ModelParts
from costopt.model.profile import HeldOut, Scores
from costopt.model.row_context import POOLED

# These are the precisions of the change in the slope and in each bias, which are spreads of 0.16 and 0.5. A changed mix
# of classes moves only the biases, so a few rows may move those far more than the slope.
_RECALIBRATION_PRIOR = (40.0, 4.0)
_LEAST_PROBABILITY = 1e-300  # It keeps a logarithm finite.


def with_thresholds(parts: ModelParts, thresholds: Any) -> ModelParts:
    """The model with thresholds that the user has chosen."""
    _refuse_if_constrained(parts, "with_thresholds")
    rule = parts.unpriced_rule.with_thresholds(threshold_vector(thresholds, parts.costs.classes))
    return _with_stated_thresholds(_deciding_by(parts, rule))


def with_costs(parts: ModelParts, costs: CostMatrix) -> ModelParts:
    """The model with other costs. Its thresholds stay as far from the theoretical ones as they were.

    A `scale` is what the worst mistake on each class costs, and sets those theoretical thresholds.
    """
    _refuse_if_constrained(parts, "with_costs")
    if parts.decider.learnt_costs:
        raise ValueError("A MetaCost model learnt its costs through its labels, so other costs need a new study.")
    rule = parts.rule
    if rule is None:
        raise ValueError("This model takes the highest score whatever the costs. Call with_thresholds first.")
    new_costs = _checked_costs(parts, rule, costs)
    warn_if_wrong_labels_win(parts.averages.mean_costs(new_costs), new_costs)

    scale = parts.averages.scale(new_costs)
    if new_costs.columns:
        # The class means give the scale of per-row costs only roughly. For the old costs the true scale is known too,
        # so the new one is corrected by the same factor.
        scale = scale * rule.scale / parts.averages.scale(parts.costs)
    changed = _deciding_by(replace(parts, costs=new_costs), rule.rescaled(scale))
    if _has_stated_thresholds(parts):
        return _with_stated_thresholds(changed)
    return changed


def _checked_costs(parts: ModelParts, rule: Rule, costs: CostMatrix) -> CostMatrix:
    """The costs in the order of the model's classes, unless the model could not decide by them."""
    classes = parts.costs.classes
    ordered = bind(costs, classes, "The model")
    if ordered.classes != classes:
        raise ValueError(f"The costs have the classes {listed(ordered.classes)}, the model {listed(classes)}.")
    check_rule(rule.kind, ordered.classes, ordered.actions)
    check_names(ordered, parts.schema.inputs.columns)
    parts.averages.mean_costs(ordered)  # This refuses a column whose means the model does not keep.
    if rule.kind == "ratio" and not parts.averages.are_exact_for(ordered):
        raise ValueError(
            "rule='ratio' decides by each class's mean cost, and the mean of a new formula that is not linear needs "
            "the training rows. Fit again, as with CostSearchCV.from_model(model, n_trials=1)."
        )
    return ordered


def with_base_rates(parts: ModelParts, rates: Any) -> ModelParts:
    """The model for rows in which the classes have other shares."""
    _refuse_if_constrained(parts, "with_base_rates", "Use recalibrate on labelled rows, which solves them again")
    old_shares = parts.averages.shares
    new_shares = mix_vector(rates, parts.costs.classes, old_shares)
    ratios = np.divide(new_shares, old_shares, out=np.ones_like(new_shares), where=old_shares > 0)
    stated_rates = list(zip(parts.costs.classes, new_shares.tolist(), strict=True))
    return _calibrated(parts, Calibration(1.0, np.log(ratios)), new_shares, stated_rates)


def recalibrated(parts: ModelParts, sample: Sample) -> ModelParts:
    """The model calibrated on labelled rows, with any constraints solved again on them.

    `sample` has the model's present probabilities.
    """
    scores = np.log(np.maximum(sample.proba, _LEAST_PROBABILITY))
    change = fit_calibration(scores, sample.y, sample.weights, _RECALIBRATION_PRIOR)
    new_sample = replace(sample, proba=change.proba(scores))
    new_shares = np.average(new_sample.proba, axis=0, weights=new_sample.weights)
    calibrated = _calibrated(parts, change, new_shares)
    priced = _priced_again(calibrated, new_sample)
    return _with_profile_of(priced, new_sample)


def _priced_again(parts: ModelParts, sample: Sample) -> ModelParts:
    """The model with the prices that keep its constraints on these rows."""
    if not parts.constraints or parts.rule is None:
        return parts
    bounds = bind_constraints(parts.constraints, parts.costs)
    for bound in bounds:
        if bound.key and bound.key not in sample.context.codes:
            raise ValueError(f"To meet {bound.constraint} again, X needs the column {bound.constraint._column!r}.")
    _require_rows_in_each_segment(parts, bounds, sample)
    unpriced = replace(parts.rule, prices=None)
    return _deciding_by(parts, constrained(sample, unpriced, bounds, "on these rows"))


def _with_profile_of(parts: ModelParts, sample: Sample) -> ModelParts:
    """The model with these rows as the held-out ones that a monitor compares new rows with."""
    if parts.profile is None:
        return parts
    # A sample has no margins. Only a MetaCost model without a rule would read them, and `_calibrated` refuses one.
    decisions = parts.decider.decide(
        margins=sample.proba, proba=sample.proba, costs=sample.costs, context=sample.context
    )
    # The final model scored these rows, and they are held out too, so they serve as both. `risky` is the position of
    # the class whose risk is the score.
    scores = Scores.of(held_out=sample, final=sample, mix=parts.averages.shares, risky=parts.profile.risky)
    profile = replace(
        parts.profile,
        scores=scores,
        held_out=HeldOut.of(sample, decisions),
        estimate=cost_interval(sample, decisions),
    )
    return replace(parts, profile=profile)


def _calibrated(
    parts: ModelParts, change: Calibration, shares: Floats, stated_rates: list[Any] | None = None
) -> ModelParts:
    """The model with `change` applied after its own calibration, and with these `shares` of the classes.

    `stated_rates` are the base rates, if the user has stated them.
    """
    decider = parts.decider
    if decider.learnt_costs and decider.rule is None:
        raise ValueError(
            "A MetaCost model decides by its raw scores, which hold the old mix of classes, so new probabilities would "
            "change no decision. Run a new study, or first give it thresholds with with_thresholds."
        )
    old = decider.calibration
    calibration = Calibration(change.slope * old.slope, change.slope * old.bias + change.bias)
    recipe = None if parts.recipe is None else parts.recipe.with_base_rates(stated_rates)
    changed = replace(
        parts,
        decider=replace(decider, calibration=calibration),
        averages=replace(parts.averages, shares=shares),
        recipe=recipe,
    )
    return _deciding_by(changed, decider.rule)


def _require_rows_in_each_segment(parts: ModelParts, bounds: Sequence[Bound], sample: Sample) -> None:
    """Raise if the sample has too few rows of a segment that has a price. The minimum is the same as in the study."""
    for bound in bounds:
        if not bound.key:  # Only a limit that goes by a column has a key.
            continue
        segments = parts.row_context.segments[bound.key]
        n_counted = bound.sizes(sample)  # By segment, the rows that the limit is about, such as the frauds.
        n_rows = np.bincount(sample.context.codes[bound.key], minlength=len(n_counted))
        is_large = bound.can_price(n_rows, n_counted)
        # The arrays begin with the named segments. The next entry is the pool of those too small for their own price.
        small = [name for name, has_rows in zip(segments.names, is_large, strict=False) if not has_rows]
        if segments.is_pool_priced and n_counted[len(segments.names)] < FEWEST_COUNTED:
            small.append(POOLED)
        if small:
            raise UnmetConstraints(
                f"To meet {bound.constraint} again, these rows have too few of {listed(small)}. Bring more rows."
            )


def _has_stated_thresholds(parts: ModelParts) -> bool:
    """Whether the user set any threshold, by `thresholds` or in `search_space`."""
    if isinstance(parts.option("thresholds"), dict):
        return True
    search_space = parts.option("search_space")
    if not search_space:
        return False
    return search_space != _without_thresholds(search_space)


def _with_stated_thresholds(parts: ModelParts) -> ModelParts:
    """The model with its present thresholds in its recipe, so that a search that renews it keeps them."""
    if parts.recipe is None:
        return parts
    changes: dict[str, Any] = {"thresholds": parts.thresholds}
    search_space = parts.option("search_space")
    if search_space:
        changes["search_space"] = _without_thresholds(search_space)
    return replace(parts, recipe=parts.recipe.with_options(**changes))


def _without_thresholds(search_space: Mapping[str, Any]) -> dict[str, Any]:
    return {name: setting for name, setting in search_space.items() if not str(name).startswith(THRESHOLD_PREFIX)}


def _deciding_by(parts: ModelParts, rule: Rule | None) -> ModelParts:
    """The model with this rule. Its profile drops the figures that were of the old decisions."""
    profile = None if parts.profile is None else parts.profile.for_other_decisions()
    return replace(parts, decider=replace(parts.decider, rule=rule), profile=profile)


def _refuse_if_constrained(
    parts: ModelParts, method: str, advice: str = "Fit again, as with CostSearchCV.from_model(model, n_trials=1)"
) -> None:
    if parts.constraints:
        raise ValueError(
            f"{method} would break the constraints {listed(parts.constraints)}: their prices were solved on "
            f"out-of-fold rows, which the model does not keep. {advice}."
        )
