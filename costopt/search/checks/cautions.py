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

_N_LOOSER_VALUES = 100  # So many looser values are tried for a limit, from its own to no limit at all.
_MOST_SEGMENTS_NAMED = 20  # That keeps a note to a few lines.
_SLIGHT_MOVE = 0.01  # A threshold that moves by less than this share of itself is not worth a caution.


def pooled_segments(context: RowContext) -> tuple[str, ...]:
    """A note for each column with segments that are too small to keep a limit on their own."""
    notes = []
    for segments in context.segments.values():
        if not segments.pooled:
            continue
        if segments.is_pool_priced:
            fate = "keep the limit together, as one segment"
        elif segments.stand_in is None:  # The limit holds in each segment, and is not on a gap between groups.
            fate = "get the prices that meet the limit on all rows together, as new ones will"
        else:
            fate = "are left out of the gap"
        names = listed(segments.pooled, _MOST_SEGMENTS_NAMED)
        notes.append(f"In {segments.column!r}, {names} had too few rows, so they {fate}.")
    return tuple(dict.fromkeys(notes))


def moved_thresholds(users_settings: Mapping[str, Any], rule: Rule | None, data: Dataset) -> Iterator[str]:
    """A caution for each threshold that the constraints have moved from the user's number, or out of their range.

    `users_settings` has a number or a distribution under names such as "threshold_bad".
    """
    if rule is None or not rule.is_priced:
        return
    thresholds = dict(zip(threshold_names(data), rule.thresholds, strict=True))
    for name in sorted(thresholds.keys() & users_settings.keys()):
        ends = possible_values(users_settings[name])
        lowest = (1 - _SLIGHT_MOVE) * min(ends)
        highest = (1 + _SLIGHT_MOVE) * max(ends)
        if not lowest <= thresholds[name] <= highest:
            stated_range = " to ".join(f"{end:.3g}" for end in ends)
            yield f"{name} was set to {stated_range}, and was moved to {thresholds[name]:.3g} to meet the constraints."


def useless_limits(model: ModelParts, sample: Sample, decisions: Ints) -> Iterator[str]:
    """A caution, if the model would clearly pay without its limits and does not with them.

    To pay is to be cheaper than deciding with no model. The caution says how far a limit must be loosened for that.
    """
    bounds = bind_constraints(model.constraints, model.costs)
    if not bounds or model.rule is None:
        return
    rule = model.unpriced_rule
    if _pays(sample, decisions, bounds):
        return
    if not _pays(sample, sample.decide(rule), ()):
        return
    cures = []
    for index, bound in enumerate(bounds):
        paying_value = _nearest_paying_value(sample, rule, bounds, index)
        if paying_value is not None:
            cures.append(f"{paying_value:g} for {bound.constraint}")
    if cures:
        advice = f"The nearest value that leaves a saving is {', or '.join(cures)}."
    else:
        advice = "No one of them is to blame."
    yield f"The limits are met only by a model that saves nothing clear against having none. {advice}"


def _nearest_paying_value(sample: Sample, rule: Rule, bounds: Sequence[Bound], index: int) -> float | None:
    """The strictest looser value of the limit at `index` at which the model pays, or None if there is none."""
    bound = bounds[index]
    is_upper_limit = bound.sign > 0
    no_limit = 1.0 if is_upper_limit else 0.0
    looser_values = np.linspace(bound.value, no_limit, _N_LOOSER_VALUES + 1)[1:].round(2).tolist()
    # The values are taken to run from not paying to paying, so that bisection can find the change.
    first_paying = bisect_left(looser_values, True, key=partial(_pays_at, sample, rule, bounds, index))
    if first_paying == len(looser_values):
        return None
    return looser_values[first_paying]


def _pays_at(sample: Sample, rule: Rule, bounds: Sequence[Bound], index: int, value: float) -> bool:
    """Whether the model meets the limits and pays, once the limit at `index` has this value."""
    decisions, _, is_met = priced_at(sample, rule, bounds, index, value)
    looser_bounds = list(bounds)
    looser_bounds[index] = replace(bounds[index], constraint=with_value(bounds[index].constraint, value))
    return is_met and _pays(sample, decisions, looser_bounds)


def _pays(sample: Sample, decisions: Ints, bounds: Sequence[Bound]) -> bool:
    """Whether the decisions are clearly cheaper than any that need no model and keep these limits."""
    # With no model, actions are drawn at random. `mix` has each action's share in the cheapest such draw.
    if bounds:
        mix = cheapest_mix(bounds, sample)
    else:
        costs_by_action = np.average(true_class_costs(sample.costs, sample.y), axis=0, weights=sample.weights)
        mix = np.zeros(len(costs_by_action))
        mix[costs_by_action.argmin()] = 1.0
    if mix is None:  # The limits cannot be kept without a model.
        return True
    return saving_over_mix(sample, decisions, mix).low > 0
