"""The simpler ways of deciding that a model is compared with."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from costopt._base.arrays import Floats
from costopt._base.labels import Label
from costopt.decisions.constraints.bounds import Bound, bind_constraints
from costopt.decisions.constraints.without_model import cheapest_constants, cheapest_mix
from costopt.decisions.costs.matrix import CostMatrix
from costopt.decisions.rule import true_class_costs
from costopt.decisions.sample import Sample
from costopt.model.parts import ModelParts
from costopt.reporting.decided_rows import DecidedRows
from costopt.reporting.savings import Saving


class ConstantRival(NamedTuple):
    """Taking one action for every row, and the model's saving over that."""

    action: Label
    saving: Saving


class RandomRival(NamedTuple):
    """Drawing actions at random in the shares of `mix`, and the model's saving over that."""

    mix: Floats
    saving: Saving


class Rivals(NamedTuple):
    """The rivals that need no model."""

    baseline: ConstantRival  # The cheapest constant in training.
    permitted: ConstantRival  # The cheapest in training that keeps the limits, if any does.
    cheapest: ConstantRival  # The cheapest on the rows that are judged.
    random: RandomRival | None  # The cheapest mix that keeps the limits, if there are limits and a mix can.


def rivals_of(decided: DecidedRows, bounds: Sequence[Bound]) -> Rivals:
    """Choose each rival, and measure the decisions against it."""
    sample = decided.sample
    class_shares, action_costs = _averages_to_choose_by(decided.model, decided.matrix, sample)
    baseline, permitted = cheapest_constants(bounds, class_shares, action_costs)
    cheapest = int(mean_action_costs(sample, sample.costs).argmin())
    constants = {}
    for position in {baseline, permitted, cheapest}:  # They are often the same action, which is then measured once.
        saving = Saving.of(sample, decided.decisions, np.full(len(sample.y), position))
        constants[position] = ConstantRival(decided.matrix.actions[position], saving)
    random = None
    if bounds:
        mix = cheapest_mix(bounds, sample, (class_shares, action_costs))
        if mix is not None:
            random = RandomRival(mix, Saving.over_mix(sample, decided.decisions, mix))
    return Rivals(constants[baseline], constants[permitted], constants[cheapest], random)


def mix_without_model(model: ModelParts, sample: Sample) -> Floats:
    """Each action's share in the cheapest way to decide, within any limits, that needs no model."""
    bounds = bind_constraints(model.constraints, model.costs)
    class_shares, action_costs = _averages_to_choose_by(model, model.costs, sample)
    if bounds:
        mix = cheapest_mix(bounds, sample, (class_shares, action_costs))
        if mix is not None:
            return mix
    _, permitted = cheapest_constants(bounds, class_shares, action_costs)
    return np.eye(len(action_costs))[permitted]


def _averages_to_choose_by(model: ModelParts, matrix: CostMatrix, sample: Sample) -> tuple[Floats, Floats]:
    """The classes' shares and each action's mean cost, by which a rival is chosen.

    They are those of the training rows. If those are unknown, as for a new formula, they are the sample's.
    """
    averages = model.averages
    if averages.are_exact_for(matrix):
        return averages.shares, averages.shares @ averages.mean_costs(matrix)
    return sample.class_shares, mean_action_costs(sample, sample.costs)


def mean_action_costs(sample: Sample, costs: Floats) -> Floats:
    """What each action would cost per row under these costs, if it were taken for every row."""
    return np.average(true_class_costs(costs, sample.y), axis=0, weights=sample.weights)
