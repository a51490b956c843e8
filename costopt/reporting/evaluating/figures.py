"""Working out the numbers of an evaluation."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import logit

from costopt._base.arrays import Floats, mean
from costopt.decisions.constraints.bounds import Bound, bind_constraints, confusion_table
from costopt.decisions.constraints.without_model import constant_keeps
from costopt.decisions.intervals import Estimate, cost_interval, effective_rows
from costopt.decisions.rule import row_costs
from costopt.decisions.sample import Sample, measures, money_caught
from costopt.reporting.decided_rows import DecidedRows
from costopt.reporting.evaluating.by_risk import risk_bands
from costopt.reporting.evaluating.by_segment import measures_of, segment_tables
from costopt.reporting.evaluating.rivals import rivals_of
from costopt.reporting.limits import Limit
from costopt.reporting.savings import Saving

# A class's share differs from the expected one only if the difference is both sure and large.
_SURE_SHIFT = 3.5  # Standard errors. Chance gives so many about once in 2,000 times.
_LARGE_SHIFT = np.log(4 / 3)  # The odds change by a third.
_TINY = 1e-9  # It is larger than any rounding of a share, and smaller than any difference that matters.


class EvaluationFigures:
    """The numbers of an `Evaluation`, whose docstring defines each of them.

    Most are worked out at once, as attributes. The properties follow from those, or are too slow to work out unasked.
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
        counts = self._sum_by_outcome(decided.sample.weights)
        self._set_confusion_tables(counts)
        self._set_shares(counts)

        bounds = bind_constraints(decided.model.constraints, decided.matrix)
        self._set_limits(bounds)
        self._set_savings(bounds)

    def _sum_by_outcome(self, values: Floats | None) -> Floats:
        """The sum of the rows' values, or their number, for each true class and decision."""
        shape = (len(self._classes), len(self._actions))
        return confusion_table(self.rows.sample.y, self.rows.decisions, values, shape)

    def _set_confusion_tables(self, counts: Floats) -> None:
        """Set the table of rows or weight, which `counts` holds, and the table of costs."""
        sample = self.rows.sample
        if _counts_whole_rows(sample):
            self.is_weighted = False
            self.confusion = pd.DataFrame(counts.round().astype(int), self._classes, self._actions)
        else:
            self.is_weighted = bool((np.asarray(sample.weights) != 1).any())
            self.confusion = pd.DataFrame(counts, self._classes, self._actions)
        costs = row_costs(sample.costs, sample.y, self.rows.decisions)
        weighted_costs = costs if sample.weights is None else costs * sample.weights
        costs_per_row = self._sum_by_outcome(weighted_costs) / counts.sum()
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

        with np.errstate(invalid="ignore"):
            caught = (counts * decided.catching).sum(axis=1) / counts.sum(axis=1)
            hit_rate = counts[decided.model.class_position()] / counts.sum(axis=0)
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
        self.constraints = _limit_table(self.limits)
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
        self.baseline_action, self.saving = rivals.baseline
        self.baseline_cost = self.saving.other_cost
        self.permitted_action, self.permitted_saving = rivals.permitted
        self.permitted_cost = self.permitted_saving.other_cost
        self.cheapest_action, self.cheapest_saving = rivals.cheapest
        self.blind_saving = Saving.of(decided.sample, decided.decisions, decided.blind)
        self.blind_cost = self.blind_saving.other_cost

        self._random_rival = rivals.random
        self.random_saving: Saving | None = None
        self.random_cost: float | None = None
        self.random_rates: pd.Series | None = None
        if rivals.random is not None:
            self.random_saving = rivals.random.saving
            self.random_cost = self.random_saving.other_cost
            mix_by_row = np.broadcast_to(rivals.random.mix, (len(decided.decisions), len(self._actions)))
            rates = np.average(mix_by_row, axis=0, weights=decided.sample.weights)
            self.random_rates = pd.Series(rates.round(12), self._actions, name="random_rates")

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
        return self.random_rates is not None and int(np.count_nonzero(self.random_rates)) > 1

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
        """Each action's share in the way of deciding that reports compare with, and the saving over it."""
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
        cuts = None if edges is None else _checked_edges(edges)
        if not isinstance(n, int | np.integer) or n < 1:
            raise ValueError(f"The number of bands must be a whole number, 1 or more, not {n!r}.")
        model = self.rows.model
        position = model.class_position(toward)
        if self.rows.by_risk is not None and len(model.costs.classes) > 2 and position != model.class_position():
            raise ValueError("A large Dask table is banded only by the risk of the costliest class. Evaluate a sample.")
        decided = self._rows_with_risks
        return risk_bands(decided.sample, decided.decisions, position, int(n), cuts)

    @property
    def largest_gap(self) -> pd.Series | None:
        """The row of `gaps` for the action whose rate differs most between two segments."""
        if self.gaps is None:
            return None
        rate_gaps = self.gaps[self.gaps.index.astype(str).str.startswith("rate_")]
        if rate_gaps.empty:
            return None
        # With two actions the gaps are equal, so the tie goes to the action that is right for the costliest class.
        decided = self.rows
        favoured_action = decided.matrix.actions[decided.right_actions[decided.model.class_position()]]
        tie_breaks = np.where(rate_gaps.index == f"rate_{favoured_action}", _TINY, 0.0)
        return rate_gaps.iloc[int(np.argmax(rate_gaps.gap + tie_breaks))]

    def to_frame(self) -> pd.DataFrame:
        """One row per figure: `measure`, the `true` class and `decision` it is about, `value`, `low` and `high`."""
        lines: list[dict[str, Any]] = [
            {"measure": "cost", "value": self.cost, "low": self.interval[0], "high": self.interval[1]},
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
        figures_by_label = {
            "confusion": self.confusion.stack(),
            "confusion_cost": self.confusion_cost.stack(),
            "recall": self.recall,
            "precision": self.precision,
            "rate": self.rate,
            "caught": self.caught,
            "money_caught": self.money_caught,
            "hit_rate": self.hit_rate,
        }
        for measure, values in figures_by_label.items():
            if values is not None:
                lines += values.rename("value").reset_index().assign(measure=measure).to_dict("records")
        lines += [{"measure": name, **limit} for name, limit in self.constraints.iterrows()]
        frame = pd.DataFrame(lines, columns=["measure", "true", "decision", "value", "low", "high"], dtype=object)
        return frame.astype({"measure": "str", "value": float, "low": float, "high": float})


def _counts_whole_rows(sample: Sample) -> bool:
    """Whether the sample has no weights, or only those that say how many rows each of its own stands for."""
    if sample.weights is None:
        return True
    return sample.counts is not None and np.array_equal(sample.counts, sample.weights)


def _limit_table(limits: Sequence[Limit]) -> pd.DataFrame:
    """A line for each limit: what it allows, the share that was reached with its interval, and the verdict."""
    table = pd.DataFrame(
        [(limit.value, limit.share.value, limit.share.low, limit.share.high, limit.full_verdict) for limit in limits],
        index=[repr(limit.bound.constraint) for limit in limits],
        columns=["limit", "value", "low", "high", "verdict"],
    )
    if any(limit.bound.key for limit in limits):
        table["segment"] = [limit.segment for limit in limits]
    return table


def _checked_edges(edges: Sequence[float]) -> Floats:
    """A user's edges of bands as an array. A last edge of 1 is dropped, since the highest band ends there anyway."""
    cuts = np.array(edges, float, ndmin=1)
    are_rising = len(cuts) > 0 and (np.diff(cuts) > 0).all()
    if not (are_rising and cuts[0] >= 0 and cuts[-1] <= 1):
        raise ValueError(f"edges must be rising risks between 0 and 1, such as [0.05, 0.2], not {edges!r:.80}.")
    return cuts[cuts < 1]


def _share_saved(cost: float, other_cost: float) -> float | None:
    if other_cost > 0:
        return 1 - cost / other_cost
    return None


def class_share(sample: Sample, position: int) -> dict[str, Any]:
    """One class's share of the rows, as the model `expected` it and as `observed`, and whether it clearly `differs`."""
    proba = sample.proba[:, position]
    is_of_class = sample.y == position
    expected = mean(proba, sample.weights)
    observed = mean(is_of_class, sample.weights)

    residuals = is_of_class - proba
    expected_variance = mean(proba * (1 - proba), sample.weights)
    observed_variance = mean(residuals**2, sample.weights)
    variance = (expected_variance + observed_variance) / 2
    standard_error = np.sqrt(variance / effective_rows(residuals, sample.weights, sample.groups, sample.counts))

    is_sure = abs(observed - expected) > _SURE_SHIFT * standard_error
    is_large = abs(logit(np.clip(observed, _TINY, 1 - _TINY)) - logit(expected)) > _LARGE_SHIFT
    return {"expected": expected, "observed": observed, "differs": bool(is_sure and is_large)}
