"""The rows that the final booster does not train on. It is calibrated, given its rule and estimated on them."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from costopt._base.arrays import Floats, Ints
from costopt._base.labels import listed
from costopt.data.features.encoding import Values
from costopt.decisions.constraints.bounds import unmet
from costopt.decisions.constraints.prices import warn_if_few_rows
from costopt.decisions.intervals import Estimate, cost_interval, warn_if_few_groups
from costopt.decisions.sample import Sample
from costopt.model.members.ensemble import Predictor
from costopt.model.parts import ModelParts
from costopt.validation.scheme import FittedRule, Validation
from costopt.validation.settings import Settings

_FEWEST_HELD_OF_A_CLASS = 30  # A count of 30 has a standard error of 1 / sqrt(30), or 18%, of itself.


class HeldMargins(NamedTuple):
    """The final booster's raw margins on held-out rows, and those rows. The sample has no probabilities yet."""

    margins: Floats
    sample: Sample
    cost_columns: dict[Any, Floats]

    @classmethod
    def joined(cls, parts: Sequence["HeldMargins"]) -> "HeldMargins":
        cost_columns = {}
        for name in parts[0].cost_columns:
            cost_columns[name] = np.concatenate([part.cost_columns[name] for part in parts])
        margins = np.concatenate([part.margins for part in parts])
        return cls(margins, Sample.joined([part.sample for part in parts]), cost_columns)


@dataclass(frozen=True, eq=False)
class HeldRows:
    """One partition's held-out rows, encoded and waiting on their worker for the booster that will score them."""

    values: Values
    y: Ints
    costs: Floats
    weights: Floats
    groups: Ints | None
    cost_columns: dict[Any, Floats]

    def scored(self, predictor: Predictor, n_classes: int) -> HeldMargins:
        """These rows with the booster's margins on them, and without their features, which stay on the worker."""
        if len(self.y):
            margins = predictor.margins(self.values)
        else:
            margins = np.empty((0, n_classes))
        no_probabilities = margins[:, :0]
        sample = Sample(self.y, no_probabilities, self.costs, self.weights, self.groups)
        return HeldMargins(margins, sample, self.cost_columns)


@dataclass(frozen=True, eq=False)
class Reserved(Validation):
    """A `Validation` that judges the final booster on the reserved `rows`, in place of the search's folds.

    `columns` are those rows' cost columns. `data` is still the searched sample.
    """

    rows: Sample
    columns: dict[Any, Floats]

    holds_out_every_row = False

    @cached_property
    def held_rows(self) -> Sample:
        return self.rows

    @property
    def cost_columns(self) -> dict[Any, Floats]:
        return self.columns

    def judge_final(
        self, margins: Floats, final_scores: Callable[[], Floats], settings: Settings, rivals: Sequence[Sample]
    ) -> FittedRule:
        """Calibrate the final booster and solve its rule on these rows. Raise if no rule meets the constraints.

        The `margins` are the final booster's own, and no trial saw these rows, so `final_scores` and `rivals` are not
        needed.
        """
        _check_enough_rows(self.rows, self.data.matrix.classes)
        fitted_rule = self.judge(margins, settings)
        bounds = self.thresholding.bounds
        if fitted_rule.priced.shortfall:  # Even the nearest rule misses a limit.
            raise unmet(bounds, fitted_rule.priced.nearest, "by the final model")
        warn_if_few_rows(fitted_rule.sample, fitted_rule.priced.rule, bounds)
        return fitted_rule

    def class_mix(self, model: ModelParts) -> Floats:
        """The classes' shares among these rows, or the model's own if a class is missing from them."""
        if self.rows.class_shares.all():
            return self.rows.class_shares
        return model.averages.shares

    def decisions_for(self, model: ModelParts, decisions: Ints) -> Ints:
        """The decisions as they are, since the final booster itself made them."""
        return decisions

    def estimate(self, judged: FittedRule, luck: float, gain: float) -> Estimate:
        """The plain cost of the decisions on these rows, with its interval.

        It needs no correction, so `luck` and `gain` are not used. The trials never saw these rows, and they are too
        many for the thresholds to fit their noise.
        """
        return cost_interval(judged.sample, judged.decisions)


def _check_enough_rows(held: Sample, classes: Sequence[Any]) -> None:
    """Raise if the held-out rows have only one class, and warn if they have few groups, or few rows of a class."""
    warn_if_few_groups(held.weights, held.groups)
    counts = np.bincount(held.y, minlength=len(classes))
    if np.count_nonzero(counts) < 2:
        raise ValueError(
            f"The held-out rows all have the class {classes[held.y[0]]!r}, so the model cannot be calibrated. The "
            "other classes are too rare, or under time order they end before the latest rows begin."
        )
    rare_classes = [label for label, count in zip(classes, counts, strict=True) if count < _FEWEST_HELD_OF_A_CLASS]
    if rare_classes:
        warnings.warn(
            f"Fewer than {_FEWEST_HELD_OF_A_CLASS} held-out rows have the class {listed(rare_classes)}, so its "
            "probability and its part of the estimated cost are rough. Fit on a pandas sample that keeps all of its "
            "rows.",
            stacklevel=2,
        )
