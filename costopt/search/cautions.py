"""What a user should hear about a study's limits and thresholds."""

from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from costopt._base.arrays import Ints
from costopt._base.labels import listed
from costopt.data.dataset import Dataset
from costopt.decisions.constraints.bounds import Bound, bind_constraints
from costopt.decisions.constraints.kinds import with_value
from costopt.decisions.constraints.prices import priced_at
from costopt.decisions.constraints.without_model import cheapest_mix
from costopt.decisions.intervals import saving_over_mix
from costopt.decisions.rule import Rule, true_class_costs
from costopt.decisions.sample import Sample
from costopt.learners.base import possible_values
from costopt.model.parts import ModelParts
from costopt.model.row_context import RowContext
from costopt.validation.settings import threshold_names

_N_RELAXED = 100  # The looser values that are tried for a limit, from its own to none at all.


def pooled_segments(context: RowContext) -> tuple[str, ...]:
    notes = []
    for segments in context.segments.values():
        if segments.is_pool_priced:
            fate = "keep the limit together, as one segment"
        elif segments.stand_in is None:
            fate = "get the prices that meet the limit on all rows together, as new ones will"
        else:
            fate = "are left out of the gap"
        if segments.pooled:
            notes.append(f"In {segments.column!r}, {listed(segments.pooled, 20)} had too few rows, so they {fate}.")
    return tuple(dict.fromkeys(notes))


def moved_thresholds(given: Mapping[str, Any], rule: Rule | None, data: Dataset) -> Iterator[str]:
    """A caution for each threshold that the constraints have moved from the user's number, or out of their range."""
    if rule is None or not rule.is_priced:
        return
    final = dict(zip(threshold_names(data), rule.thresholds, strict=True))
    for name in sorted(final.keys() & given.keys()):
        ends = possible_values(given[name])
        if not 0.99 * min(ends) <= final[name] <= 1.01 * max(ends):
            wanted = " to ".join(f"{end:.3g}" for end in ends)
            yield f"{name} was set to {wanted}, and was moved to {final[name]:.3g} to meet the constraints."


def useless_limits(model: ModelParts, sample: Sample, decisions: Ints) -> Iterator[str]:
    """A caution, if the model would clearly pay without its limits and does not with them."""
    bounds = bind_constraints(model.constraints, model.costs)
    if not bounds or model.rule is None:
        return
    rule = model.unpriced_rule
    if _pays(sample, decisions, bounds) or not _pays(sample, sample.decide(rule), ()):
        return
    cures = []
    for index, bound in enumerate(bounds):
        looser = np.linspace(bound.value, float(bound.sign > 0), _N_RELAXED + 1)[1:].round(2).tolist()
        first_paying = bisect_left(looser, True, key=partial(_pays_at, sample, rule, bounds, index))
        if first_paying < len(looser):
            cures.append(f"{looser[first_paying]:g} for {bound.constraint}")
    cure = "No one of them is to blame."
    if cures:
        cure = f"The nearest value that leaves a saving is {', or '.join(cures)}."
    yield f"The limits are met only by a model that saves nothing clear against having none. {cure}"


def _pays(sample: Sample, decisions: Ints, bounds: Sequence[Bound]) -> bool:
    """Whether the decisions are clearly cheaper than any that need no model and keep these limits."""
    if bounds:
        mix = cheapest_mix(bounds, sample)
    else:
        of_constants = np.average(true_class_costs(sample.costs, sample.y), axis=0, weights=sample.weights)
        mix = np.eye(len(of_constants))[of_constants.argmin()]
    return mix is None or saving_over_mix(sample, decisions, mix).low > 0


def _pays_at(sample: Sample, rule: Rule, bounds: Sequence[Bound], index: int, value: float) -> bool:
    decisions, _, is_met = priced_at(sample, rule, bounds, index, value)
    relaxed = list(bounds)
    relaxed[index] = replace(bounds[index], constraint=with_value(bounds[index].constraint, value))
    return is_met and _pays(sample, decisions, relaxed)
