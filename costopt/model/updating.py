"""A model for another mix of classes, or recalibrated on new rows. The boosters stay as they are."""

from dataclasses import replace

import numpy as np

from costopt._base.arrays import Floats
from costopt.decisions.calibration import Calibration, fit_calibration
from costopt.decisions.constraints.kinds import bind_constraints, require_possible, unmet
from costopt.decisions.constraints.prices import solve_prices, warn_if_few_rows
from costopt.decisions.sample import Sample
from costopt.model.parts import ModelParts

# Precisions of the change in the slope and in each bias. A few rows then move the biases far more than the slope.
_RECALIBRATION_PRIOR = (40.0, 4.0)


def with_mix(parts: ModelParts, mix: Floats) -> ModelParts:
    old = parts.averages.shares
    shift = np.log(np.divide(mix, old, out=np.ones_like(mix), where=old > 0))
    return _calibrated(parts, Calibration(1.0, shift), mix)


def recalibrated(parts: ModelParts, sample: Sample) -> ModelParts:
    """`sample` has the model's present probabilities. Any constraints are solved again on its rows."""
    scores = np.log(np.maximum(sample.proba, 1e-300))
    change = fit_calibration(scores, sample.y, sample.weights, _RECALIBRATION_PRIOR)
    sample = replace(sample, proba=change.proba(scores))
    parts = _calibrated(parts, change, np.average(sample.proba, axis=0, weights=sample.weights))
    if not parts.constraints or parts.decider.rule is None:
        return parts
    bounds = bind_constraints(parts.constraints, parts.costs)
    require_possible(bounds, sample.y, sample.weights)
    priced = solve_prices(sample, replace(parts.decider.rule, prices=None), bounds, thorough=True)
    if priced.shortfall:
        raise unmet(bounds, priced.nearest, "on these rows")
    warn_if_few_rows(sample, priced.rule, bounds)
    return replace(parts, decider=replace(parts.decider, rule=priced.rule))


def _calibrated(parts: ModelParts, change: Calibration, shares: Floats) -> ModelParts:
    decider = parts.decider
    if decider.learnt_costs and decider.rule is None:
        raise ValueError(
            "A MetaCost model decides by its raw scores, which hold the old mix of classes, so new probabilities would "
            "change no decision. Run a new study, or first give it thresholds with with_thresholds."
        )
    old = decider.calibration
    calibration = Calibration(change.slope * old.slope, change.slope * old.bias + change.bias)
    return replace(
        parts, decider=replace(decider, calibration=calibration), averages=replace(parts.averages, shares=shares)
    )
