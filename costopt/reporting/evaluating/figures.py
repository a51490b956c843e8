"""The numbers of an evaluation, as attributes. The other modules of this folder work out the harder ones."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from costopt._base.arrays import Floats
from costopt.decisions.constraints.bounds import Bound, bind_constraints, confusion_table
from costopt.decisions.constraints.without_model import constant_keeps
from costopt.decisions.intervals import Estimate, cost_interval
from costopt.decisions.rule import row_costs
from costopt.decisions.sample import Sample, measures, money_caught
from costopt.reporting.decided_rows import DecidedRows
from costopt.reporting.evaluating.by_risk import checked_edges, risk_bands
from costopt.reporting.evaluating.by_segment import largest_rate_gap, measures_of, segment_tables
from costopt.reporting.evaluating.class_shares import class_share
from costopt.reporting.evaluating.rivals import RandomRival, rivals_of
from costopt.reporting.limits import Limit, limit_table
from costopt.reporting.savings import Saving

_DIGITS_OF_A_RATE = 12  # Rounding to so many digits makes the rate of an action that the solver left out exactly 0.


class EvaluationFigures:
    """The numbers of an `Evaluation`, whose docstring defines each of them.

    Most are worked out at once, and each `_set` method fills in one group of attributes. The properties
    follow from those, or are too slow to work out unasked.
    """

    def __init__(self, decided: DecidedRows, by: pd.DataFrame | None = None) -> None:
        self.rows = decided
        self.n_rows = decided.sample.n_rows
        cost = cost_interval(decided.sample, decided.decisions)
        self.cost = cost.value
        self.interval = (cost.low, cost.high)

        self.segments: Any = None
        self.gaps: Any = None
        if by is not None:
            self.segments, self.gaps = segment_tables(decided, by)

        self._classes = pd.Index(decided.matrix.classes, name="true")
        self._actions = pd.Index(decided.matrix.actions, name="decision")
        counts = self._sum_by_cell(decided.sample.weights)
        self._set_confusion(counts)
        self._set_confusion_cost(counts)
        self._set_shares(counts)

        bounds = bind_constraints(decided.model.constraints, decided.matrix)
        self._set_limits(bounds)
        self._set_savings(bounds)

    def _sum_by_cell(self, values: Floats | None) -> Floats:
        """Add up a value of each row, in a table of true classes by decisions. With None, count the rows."""
        shape = (len(self._classes), len(self._actions))
        return confusion_table(self.rows.sample.y, self.rows.decisions, values, shape)

    def _set_confusion(self, counts: Floats) -> None:
        """Set the confusion table, and whether it holds weights and not numbers of rows."""
        sample = self.rows.sample
        if _counts_whole_rows(sample):
            self.is_weighted = False
            self.confusion = pd.DataFrame(counts.round().astype(int), self._classes, self._actions)
        else:
            self.is_weighted = bool((np.asarray(sample.weights) != 1).any())
            self.confusion = pd.DataFrame(counts, self._classes, self._actions)

    def _set_confusion_cost(self, counts: Floats) -> None:
        """Set the table of what each true class and decision adds to the cost per row."""
        sample = self.rows.sample
        costs = row_costs(sample.costs, sample.y, self.rows.decisions)
        if sample.weights is not None:
            costs = costs * sample.weights
        costs_per_row = self._sum_by_cell(costs) / counts.sum()
        self.confusion_cost = pd.DataFrame(costs_per_row, self._classes, self._actions)

    def _set_shares(self, counts: Floats) -> None:
        """Set recall, precision and the other shares of the confusion table. A share of no rows is NaN."""
        decided = self.rows
        by_class = [class_share(decided.sample, position) for position in range(len(self._classes))]
        self.class_shares = pd.DataFrame(by_class, self._classes)

        shares = measures(counts, decided.right_actions)
        self.recall = pd.Series(shares["recall"], self._classes, name="recall")
        self.precision = pd.Series(shares["precision"], self._actions, name="precision")
        self.rate = pd.Series(shares["rate"], self._actions, name="rate")

        # A row is caught if its action is right for its class, or is one such as a review. The risky class is the one
        # whose mistakes cost most, and an action's hit rate is that class's share of its rows.
        caught_by_class = (counts * decided.catching).sum(axis=1)
        risky_by_action = counts[decided.model.class_position()]
        with np.errstate(invalid="ignore"):
            caught = caught_by_class / counts.sum(axis=1)
            hit_rate = risky_by_action / counts.sum(axis=0)
        self.caught = pd.Series(caught, self._classes, name="caught")
        self.hit_rate = pd.Series(hit_rate, self._actions, name="hit_rate")

        self.money_caught: pd.Series | None = None
        if decided.matrix.columns:
            in_money = money_caught(decided.sample, decided.decisions, decided.right_actions, decided.catching)
            self.money_caught = pd.Series(in_money, self._classes, name="money_caught")

    def _set_limits(self, bounds: Sequence[Bound]) -> None:
        """Set whether the decisions keep each limit, whether each constant decision would, and what the limits cost."""
        decided = self.rows
        self.limits = [Limit.of(bound, decided.sample, decided.decisions) for bound in bounds]
        self.constraints = limit_table(self.limits)
        self.keeps_limits = {
            action: constant_keeps(bounds, decided.sample.class_shares, position)
            for position, action in enumerate(decided.matrix.actions)
        }
        self.limit_cost: Estimate | None = None
        if bounds:
            self.limit_cost = cost_interval(decided.sample, decided.decisions, decided.without_limits)

    def _set_savings(self, bounds: Sequence[Bound]) -> None:
        """Set what each simpler way of deciding does and costs, and what the model saves against it."""
        decided = self.rows
        rivals = rivals_of(decided, bounds)
        # Three rivals take one action for every row. The baseline is the cheapest in training, the permitted one is the
        # cheapest there that keeps the limits, and the cheapest is so on these rows.
        self.baseline_action, self.saving = rivals.baseline
        self.baseline_cost = self.saving.other_cost
        self.permitted_action, self.permitted_saving = rivals.permitted
        self.permitted_cost = self.permitted_saving.other_cost
        self.cheapest_action, self.cheapest_saving = rivals.cheapest
        # The blind rival is the same model, acting on its likeliest class whatever the costs.
        self.blind_saving = Saving.of(decided.sample, decided.decisions, decided.blind)
        self.blind_cost = self.blind_saving.other_cost

        self._set_random_rival(rivals.random)

    def _set_random_rival(self, rival: RandomRival | None) -> None:
        """Set the figures of deciding at random within the limits. They are None if there is no such rival."""
        self._random_rival = rival
        self.random_saving: Saving | None = None
        self.random_cost: float | None = None
        self.random_rates: pd.Series | None = None
        if rival is None:
            return
        self.random_saving = rival.saving
        self.random_cost = rival.saving.other_cost
        # Under limits by segment, each row has a mix of its own.
        mix_by_row = np.broadcast_to(rival.mix, (len(self.rows.decisions), len(self._actions)))
        rates = np.average(mix_by_row, axis=0, weights=self.rows.sample.weights)
        self.random_rates = pd.Series(rates.round(_DIGITS_OF_A_RATE), self._actions, name="random_rates")

    @property
    def savings(self) -> float | None:
        """The share of the baseline's cost that is saved, or None if that cost is not positive."""
        return _share_saved(self.cost, self.baseline_cost)

    @property
    def savings_over_blind(self) -> float | None:
        """The share of `blind_cost` that is saved, or None if that cost is not positive."""
        return _share_saved(self.cost, self.blind_cost)

    @property
    def is_random_cheaper(self) -> bool:
        """Whether the cheapest way to keep the limits without a model mixes several actions."""
        if self.random_rates is None:
            return False
        return int(np.count_nonzero(self.random_rates)) > 1

    @property
    def is_beaten_by_another_constant(self) -> bool:
        """Whether the cheapest constant decision on these rows beats the model, and is not one of its baselines.

        The baselines are `baseline_action` and `permitted_action`, which were chosen on the training rows.
        """
        if self.cheapest_action in (self.baseline_action, self.permitted_action):
            return False
        return self.cheapest_saving.per_row.value < 0 and not self.cheapest_saving.is_nothing

    @property
    def without_model(self) -> tuple[Floats, Saving]:
        """Each action's share in the cheapest permitted way to decide without a model, and the saving over it."""
        if self._random_rival is not None and self.is_random_cheaper:
            return self._random_rival.mix, self._random_rival.saving
        actions = self.rows.matrix.actions
        always_permitted = np.eye(len(actions))[actions.index(self.permitted_action)]
        return always_permitted, self.permitted_saving

    @property
    def _rows_with_risks(self) -> DecidedRows:
        """The rows in a form that keeps their risks apart, which a large Dask table's usual sums do not."""
        if self.rows.by_risk is not None:
            return self.rows.by_risk
        return self.rows

    @property
    def auc(self) -> float:
        """The area under the ROC curve, for the class whose mistakes cost most against the rest."""
        return self._rows_with_risks.sample.auc(self.rows.model.class_position())

    @property
    def intervals(self) -> dict[str, Estimate]:
        """The cost and each rate, recall and precision with its 95% interval, under names such as "recall_bad"."""
        all_rows = np.arange(len(self.rows.decisions))
        return {name: measure.estimate for name, measure in measures_of(self.rows, all_rows).items()}

    def bands(self, n: int = 10, toward: Any = None, edges: Sequence[float] | None = None) -> pd.DataFrame:
        """`n` bands of equal size, from the highest risk of the class `toward`: by default the costliest to mistake.

        `edges` cuts at these risks instead. A band runs `from` one edge to `below` the next. Empty ones are left out.
        """
        cuts = None if edges is None else checked_edges(edges)
        if not isinstance(n, int | np.integer) or n < 1:
            raise ValueError(f"The number of bands must be a whole number, 1 or more, not {n!r}.")
        model = self.rows.model
        position = model.class_position(toward)
        # With two classes, either one's risk gives the other's.
        needs_other_risks = len(model.costs.classes) > 2 and position != model.class_position()
        if needs_other_risks and self.rows.by_risk is not None:
            raise ValueError("A large Dask table is banded only by the risk of the costliest class. Evaluate a sample.")
        decided = self._rows_with_risks
        return risk_bands(decided.sample, decided.decisions, position, int(n), cuts)

    @property
    def largest_gap(self) -> pd.Series | None:
        """The row of `gaps` for the action whose rate differs most between two segments."""
        if self.gaps is None:
            return None
        return largest_rate_gap(self.gaps, self.rows)

    def to_frame(self) -> pd.DataFrame:
        """One row per figure: `measure`, the `true` class and `decision` it is about, `value`, `low` and `high`."""
        lines = [*self._cost_lines(), *self._lines_by_label()]
        lines += [{"measure": name, **limit} for name, limit in self.constraints.iterrows()]
        frame = pd.DataFrame(lines, columns=["measure", "true", "decision", "value", "low", "high"], dtype=object)
        return frame.astype({"measure": "str", "value": float, "low": float, "high": float})

    def _cost_lines(self) -> list[dict[str, Any]]:
        """The lines of `to_frame` for the costs and savings of all the rows together."""
        low, high = self.interval
        lines: list[dict[str, Any]] = [
            {"measure": "cost", "value": self.cost, "low": low, "high": high},
            {"measure": "baseline_cost", "decision": self.baseline_action, "value": self.baseline_cost},
            {"measure": "savings", "value": self.savings},
            {"measure": "saving_per_row", **vars(self.saving.per_row)},
            {"measure": "permitted_cost", "decision": self.permitted_action, "value": self.permitted_cost},
            {"measure": "blind_cost", "value": self.blind_cost},
            {"measure": "savings_over_blind", "value": self.savings_over_blind},
        ]
        if self.limit_cost is not None:
            lines.append({"measure": "random_cost", "value": self.random_cost})
            lines.append({"measure": "limit_cost", **vars(self.limit_cost)})
        return lines

    def _lines_by_label(self) -> list[dict[str, Any]]:
        """The lines of `to_frame` for the figures that go by true class, by decision, or by both."""
        figures = {
            "confusion": self.confusion.stack(),
            "confusion_cost": self.confusion_cost.stack(),
            "recall": self.recall,
            "precision": self.precision,
            "rate": self.rate,
            "caught": self.caught,
            "money_caught": self.money_caught,
            "hit_rate": self.hit_rate,
        }
        lines = []
        for measure, values in figures.items():
            if values is not None:
                table = values.rename("value").reset_index()
                lines += table.assign(measure=measure).to_dict("records")
        return lines


def _counts_whole_rows(sample: Sample) -> bool:
    """Whether the user gave no weights. A Dask table's sample then has them all the same, as its counts of rows."""
    if sample.weights is None:
        return True
    return sample.counts is not None and np.array_equal(sample.counts, sample.weights)


def _share_saved(cost: float, other_cost: float) -> float | None:
    """The share of `other_cost` that is saved: 0.25 for a cost of 3 against 4. Only a positive cost has shares."""
    if other_cost > 0:
        return 1 - cost / other_cost
    return None
