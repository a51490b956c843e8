"""What a model's decisions cost on labelled rows, and what they save."""

from collections.abc import Sequence
from dataclasses import astuple
from html import escape
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import logit

from costopt._base.arrays import Floats, mean
from costopt._base.wording import NO_MATHEMATICS
from costopt.decisions.constraints.bounds import (
    Bound,
    bind_constraints,
    confusion_table,
)
from costopt.decisions.constraints.without_model import cheapest_constants, cheapest_mix, constant_keeps
from costopt.decisions.costs.matrix import CostMatrix
from costopt.decisions.intervals import Estimate, amount, cost_interval, effective_rows, percent
from costopt.decisions.rule import row_costs, true_class_costs
from costopt.decisions.sample import Sample, measures, money_caught
from costopt.model.parts import ModelParts
from costopt.reporting.decided_rows import DecidedRows
from costopt.reporting.limits import Limit
from costopt.reporting.savings import Saving, mix_in_words
from costopt.reporting.segments import measures_of, risk_bands, segment_name, segment_tables


class Evaluation:
    """Costs are means per row. Print it for the same in words.

    `baseline_action` is the cheapest constant decision, chosen on the training rows. `permitted_action` is the same,
    unless that breaks a constraint which another constant keeps. `blind_cost` is that of the same model acting on its
    likeliest class. The confusion tables have true classes in the rows, and `confusion_cost` adds up to `cost`. Recall
    and precision count a class's own action, or else the action that costs least on it.

    `saving`, `permitted_saving` and `blind_saving` compare the model with those three, row by row. `cheapest_action` is
    the cheapest constant decision on these very rows. `class_shares` has each class's `expected` and `observed` share.

    `caught` is recall that also counts actions such as a review, and with per-row costs `money_caught` is the same by
    the money at stake. `hit_rate` is the share of each action's rows that are of the class whose mistakes cost most.

    With constraints, `random_rates` are the shares of the cheapest random decision that keeps them, `random_cost` is
    its cost, and `random_saving` the saving over it. `limit_cost` is what the model would save without them.

    With `by`, `segments` has the figures by segment, and `gaps` each one's largest gap between two large ones.
    """

    def __init__(self, rows: DecidedRows, by: pd.DataFrame | None = None) -> None:
        sample, matrix, decisions = rows.sample, rows.matrix, rows.decisions
        y, weights, bounds = sample.y, sample.weights, bind_constraints(rows.model.constraints, matrix)
        self.rows, self.n_rows, cost = rows, sample.n_rows, cost_interval(sample, decisions)
        self.cost, self.interval = cost.value, (cost.low, cost.high)
        tables: Any = (None, None) if by is None else segment_tables(rows, by)
        self.segments, self.gaps = tables

        classes, actions = pd.Index(matrix.classes, name="true"), pd.Index(matrix.actions, name="decision")
        charged, shape = row_costs(sample.costs, y, decisions), (len(classes), len(actions))
        counts = confusion_table(y, decisions, weights, shape)
        money = confusion_table(y, decisions, charged if weights is None else charged * weights, shape)
        are_rows = weights is None or (sample.counts is not None and np.array_equal(sample.counts, weights))
        self.is_weighted = not are_rows and bool((np.asarray(weights) != 1).any())
        self.confusion = pd.DataFrame(counts.round().astype(int) if are_rows else counts, classes, actions)
        self.confusion_cost = pd.DataFrame(money / counts.sum(), classes, actions)
        self.class_shares = pd.DataFrame([class_share(sample, at) for at in range(len(classes))], classes)

        found = measures(counts, rows.right_actions)
        self.recall = pd.Series(found["recall"], classes, name="recall")
        self.precision, self.rate = (pd.Series(found[name], actions, name=name) for name in ("precision", "rate"))
        with np.errstate(invalid="ignore"):
            self.caught = pd.Series((counts * rows.catching).sum(axis=1) / counts.sum(axis=1), classes, name="caught")
            hit_rate = counts[rows.model.class_position()] / counts.sum(axis=0)
        self.hit_rate = pd.Series(hit_rate, actions, name="hit_rate")
        in_money = money_caught(sample, decisions, rows.right_actions, rows.catching) if matrix.columns else None
        self.money_caught = None if in_money is None else pd.Series(in_money, classes, name="money_caught")

        names, columns = [repr(one.constraint) for one in bounds], ["limit", "value", "low", "high", "verdict"]
        self.limits = [Limit.of(bound, sample, decisions) for bound in bounds]
        self.constraints = pd.DataFrame(
            [(one.value, *astuple(one.share), one.full_verdict) for one in self.limits], names, columns
        )
        if any(bound.key for bound in bounds):
            self.constraints["segment"] = [one.segment for one in self.limits]
        self.keeps_limits = {
            one: constant_keeps(bounds, sample.class_shares, at) for at, one in enumerate(matrix.actions)
        }
        self.limit_cost = cost_interval(sample, decisions, rows.without_limits) if bounds else None

        rivals = _rivals(rows, bounds)
        self.baseline_action, self.baseline_cost, self.saving = rivals["baseline"]
        self.permitted_action, self.permitted_cost, self.permitted_saving = rivals["permitted"]
        self.cheapest_action, _, self.cheapest_saving = rivals["cheapest"]
        _, self.blind_cost, self.blind_saving = rivals["blind"]
        self._random_mix, self.random_cost, self.random_saving = rivals["random"]
        self.random_rates = None
        if self._random_mix is not None:
            by_row = np.broadcast_to(self._random_mix, (len(y), len(actions)))
            self.random_rates = pd.Series(
                np.average(by_row, axis=0, weights=weights).round(12), actions, name="random_rates"
            )

    @property
    def is_random_cheaper(self) -> bool:
        """Whether the cheapest way to keep the limits without a model mixes several actions."""
        return self.random_rates is not None and int(np.count_nonzero(self.random_rates)) > 1

    @property
    def without_model(self) -> tuple[Floats, Saving]:
        """The way of deciding that reports compare with, as `cheapest_mix` gives it, and the saving over it."""
        if self.is_random_cheaper and self.random_saving:
            return self._random_mix, self.random_saving
        actions = self.rows.matrix.actions
        return np.eye(len(actions))[actions.index(self.permitted_action)], self.permitted_saving

    @property
    def without_model_in_words(self) -> str:
        return mix_in_words(self.without_model[0], self.rows.matrix.actions, self.rows.sample.weights)

    @property
    def limit_cost_in_words(self) -> str | None:
        if (found := self.limit_cost) is None:
            return None
        if found.value == found.low == found.high == 0:
            return "The limits cost nothing here: the model would decide the same without them."
        if found.low <= 0:
            ends = f"{found.shown(found.low)} to {found.shown(found.high)}"
            return f"The limits have no clear cost here: the 95% interval is {ends} per case."
        return f"The limits cost {found} per case, against the same model deciding without them."

    @property
    def catch_in_words(self) -> str | None:
        """For the class whose mistakes cost most, where recall alone would mislead."""
        rows, at = self.rows, self.rows.model.class_position()
        catching = [
            f"“{action}”" for action, is_in in zip(rows.matrix.actions, rows.catching[at], strict=True) if is_in
        ]
        money = np.nan if self.money_caught is None else self.money_caught.iloc[at]
        if np.isnan(self.caught.iloc[at]) or (len(catching) == 1 and np.isnan(money)):
            return None
        return (
            f"Of the “{rows.matrix.classes[at]}” cases, {percent(self.caught.iloc[at])} are caught: they get "
            + " or ".join(catching)
            + ("." if np.isnan(money) else f". They hold {percent(money)} of the money at stake in such cases.")
        )

    @property
    def auc(self) -> float:
        """The area under the ROC curve, for the class whose mistakes cost most against the rest."""
        return (self.rows.by_risk or self.rows).sample.auc(self.rows.model.class_position())

    @property
    def intervals(self) -> dict[str, Estimate]:
        """The cost and each rate, recall and precision with its 95% interval, under names such as "recall_bad"."""
        return {name: one for name, (one, _) in measures_of(self.rows, np.arange(len(self.rows.decisions))).items()}

    def bands(self, n: int = 10, toward: Any = None, edges: Sequence[float] | None = None) -> pd.DataFrame:
        """`n` bands of equal size, from the highest risk of the class `toward`: by default the costliest to mistake.

        `edges` cuts at these risks instead. A band runs `from` one edge to `below` the next. Empty ones are left out.
        """
        cuts = None if edges is None else np.array(edges, float, ndmin=1)
        if cuts is not None and not (len(cuts) and (np.diff(cuts) > 0).all() and cuts[0] >= 0 and cuts[-1] <= 1):
            raise ValueError(f"edges must be rising risks between 0 and 1, such as [0.05, 0.2], not {edges!r:.80}.")
        if not isinstance(n, int | np.integer) or n < 1:
            raise ValueError(f"The number of bands must be a whole number, 1 or more, not {n!r}.")
        rows, parts = self.rows.by_risk or self.rows, self.rows.model
        position = parts.class_position(toward)
        if self.rows.by_risk and len(parts.costs.classes) > 2 and position != parts.class_position():
            raise ValueError("A large Dask table is banded only by the risk of the costliest class. Evaluate a sample.")
        return risk_bands(rows.sample, rows.decisions, position, int(n), None if cuts is None else cuts[cuts < 1])

    @property
    def largest_gap(self) -> pd.Series | None:
        """The row of `gaps` for the action whose rate differs most between two segments."""
        if self.gaps is None or not (rates := self.gaps[self.gaps.index.astype(str).str.startswith("rate_")]).size:
            return None
        # With two actions the gaps are equal, and the one that matters is that for the costliest class.
        wary = self.rows.matrix.actions[self.rows.right_actions[self.rows.model.class_position()]]
        return rates.iloc[int(np.argmax(rates.gap + 1e-9 * (rates.index == f"rate_{wary}")))]

    @property
    def gap_in_words(self) -> str | None:
        if (gap := self.largest_gap) is None or self.segments is None:
            return None
        points, rates = Estimate(100 * gap.gap, 100 * gap.low, 100 * gap.high), self.segments[gap.name].to_dict()
        return (
            f"The largest gap is in the share decided “{gap.name.removeprefix('rate_')}”: "
            f"{percent(rates[gap.highest])} of “{segment_name(gap.highest)}” against "
            f"{percent(rates[gap.lowest])} of “{segment_name(gap.lowest)}”. "
            f"In percentage points that is {points}{', so it may be chance' if gap.low <= 0 else ''}."
        )

    @property
    def is_beaten_by_another_constant(self) -> bool:
        saving = self.cheapest_saving
        is_other = self.cheapest_action not in (self.baseline_action, self.permitted_action)
        return is_other and saving.per_row.value < 0 and not saving.is_nothing

    @property
    def shift_in_words(self) -> str | None:
        """A remark, if some class is clearly more or less common than the model expected."""
        found = "; ".join(
            f"“{label}” is {percent(row.observed)} of them, where it expected {percent(row.expected)}"
            for label, row in self.class_shares[self.class_shares.differs].head(3).iterrows()
        )
        return f"These rows are not what the model expected: {found}. It may need retraining." if found else None

    @property
    def savings(self) -> float | None:
        """The share of the baseline's cost that is saved, or None if that cost is not positive."""
        return share_saved(self.cost, self.baseline_cost)

    @property
    def savings_over_blind(self) -> float | None:
        return share_saved(self.cost, self.blind_cost)

    def to_frame(self) -> pd.DataFrame:
        """One row per figure: `measure`, the `true` class and `decision` it is about, `value`, `low` and `high`."""
        rows: list[dict[str, Any]] = [
            {"measure": "cost", "value": self.cost, "low": self.interval[0], "high": self.interval[1]},
            {"measure": "baseline_cost", "decision": self.baseline_action, "value": self.baseline_cost},
            {"measure": "savings", "value": self.savings},
            {"measure": "saving_per_row", **vars(self.saving.per_row)},
            {"measure": "permitted_cost", "decision": self.permitted_action, "value": self.permitted_cost},
            {"measure": "blind_cost", "value": self.blind_cost},
            {"measure": "savings_over_blind", "value": self.savings_over_blind},
        ]
        if self.limit_cost is not None:
            rows += [
                {"measure": "random_cost", "value": self.random_cost},
                {"measure": "limit_cost", **vars(self.limit_cost)},
            ]
        shares = ("recall", "precision", "rate", "caught", "money_caught", "hit_rate")
        for measure in ("confusion", "confusion_cost", *shares):
            if (values := getattr(self, measure)) is None:
                continue
            table = (values.stack() if values.ndim == 2 else values).rename("value").reset_index()
            rows += table.assign(measure=measure).to_dict("records")
        rows += [{"measure": name, **row} for name, row in self.constraints.iterrows()]
        frame = pd.DataFrame(rows, columns=["measure", "true", "decision", "value", "low", "high"], dtype=object)
        return frame.astype({"measure": "str", "value": float, "low": float, "high": float})

    def __repr__(self) -> str:
        cost = Estimate(self.cost, *self.interval)
        lines = [
            f"A limit is missed: {self._limit_in_words(name, limit)}"
            for name, limit in self.constraints.iterrows()
            if limit.verdict.startswith("missed")
        ]
        lines.append(f"Cost per row: {cost}, on {self.n_rows:,} {'weighted rows' if self.is_weighted else 'rows'}")
        lines += self._savings_in_words()
        lines += filter(None, [self.limit_cost_in_words, self.catch_in_words, *self.rows.cautions, self.shift_in_words])
        in_percent: dict[str, Any] = {"float_format": percent, "na_rep": "-"}
        by_class, shown = self.class_shares[["expected", "observed"]].add_suffix(" share"), self.rows.shown
        by_action = pd.DataFrame({"rate": self.rate, "precision": self.precision})
        if self.rows.catching.sum() > len(by_class):
            by_class["caught"], by_action["hit rate"] = self.caught, self.hit_rate
        else:
            by_class["recall"] = self.recall
        if self.money_caught is not None:
            by_class["money caught"] = self.money_caught
        lines += [
            f"\nConfusion table, in {'weight' if self.is_weighted else 'rows'}",
            shown(self.confusion).to_string(float_format=amount),
            f"\nCost per row, by kind of outcome\n{shown(self.confusion_cost).to_string(float_format=cost.shown)}",
            f"\n{shown(by_class).to_string(**in_percent)}",
            f"\n{shown(by_action).to_string(**in_percent)}",
        ]
        if len(self.constraints):
            lines.append("\nConstraints hold on average, not in each batch. On these rows:")
            lines += [self._limit_in_words(name, limit) for name, limit in self.constraints.iterrows()]
        if self.segments is not None:
            table = self.segments.drop(columns=["cost_low", "cost_high"])
            formats = dict.fromkeys(table.select_dtypes(float), percent) | {"cost": cost.shown}
            lines += filter(None, [f"\n{table.to_string(formatters=formats, na_rep='-')}", self.gap_in_words])
        return "\n".join(lines)

    @staticmethod
    def _limit_in_words(name: Any, limit: pd.Series) -> str:
        if np.isnan(limit.value):
            return f"{name}: {limit.verdict}. It needs its column, and 20 rows of a segment."
        words = f"{name}: {Estimate(limit.value, limit.low, limit.high).as_percent()}, {limit.verdict}"
        if limit.get("segment"):
            words += f" (the worst: {limit.segment})"
        return words

    def _savings_in_words(self) -> list[str]:
        """A line for each simpler way of deciding. A way that is the same as an earlier one is left out."""
        lines = []
        if self.is_random_cheaper:
            _, saving = self.without_model
            lines.append(f"Savings against {self.without_model_in_words}, at {saving.other()}: {saving}")
        constants = {}
        if self.is_beaten_by_another_constant:
            constants[self.cheapest_action] = "the cheapest constant on these rows", self.cheapest_saving
        role = "the cheapest constant decision"
        if self.cheapest_action != self.baseline_action:
            role += " in training"
        constants.setdefault(self.baseline_action, (role, self.saving))
        constants.setdefault(self.permitted_action, ("the cheapest one permitted", self.permitted_saving))
        for action, (role, saving) in constants.items():
            if not self.keeps_limits[action]:
                role += ", which breaks the constraints"
            lines.append(f"Savings against always deciding {action!r}, {role} ({saving.other()}): {saving}")
        blind_actions = {self.rows.matrix.actions[position] for position in np.unique(self.rows.blind)}
        if len(blind_actions) > 1 or not blind_actions <= constants.keys():
            saving = self.blind_saving
            lines.append(f"Savings against the same model blind to costs ({saving.other()}): {saving}")
        return lines

    def _repr_html_(self) -> str:
        sentences, _, tables = repr(self).partition("\n\n")
        paragraphs = "".join(f"<p>{escape(one)}</p>" for one in sentences.splitlines())
        return f"<div {NO_MATHEMATICS}>{paragraphs}<pre>{escape(tables)}</pre></div>"


def share_saved(cost: float, other: float) -> float | None:
    return 1 - cost / other if other > 0 else None


def _chosen_on(model: ModelParts, matrix: CostMatrix, sample: Sample) -> tuple[Floats, Floats]:
    """The classes' shares and each action's mean cost: in training, unless that is unknown, as for a new formula."""
    if (averages := model.averages).are_exact_for(matrix):
        return averages.shares, averages.shares @ averages.mean_costs(matrix)
    return sample.class_shares, np.average(true_class_costs(sample.costs, sample.y), axis=0, weights=sample.weights)


def mix_without_model(model: ModelParts, sample: Sample) -> Floats:
    """Each action's share in the cheapest way to decide, within any limits, that needs no model."""
    bounds, (shares, totals) = bind_constraints(model.constraints, model.costs), _chosen_on(model, model.costs, sample)
    mix = cheapest_mix(bounds, sample, (shares, totals)) if bounds else None
    return np.eye(len(totals))[cheapest_constants(bounds, shares, totals)[1]] if mix is None else mix


def _rivals(rows: DecidedRows, bounds: Sequence[Bound]) -> dict[str, Any]:
    """Each simpler way of deciding, by its role: what it decides, what that costs, and the model's saving over it."""
    sample, matrix = rows.sample, rows.matrix
    shares, totals = _chosen_on(rows.model, matrix, sample)
    cheapest = int(np.average(true_class_costs(sample.costs, sample.y), axis=0, weights=sample.weights).argmin())
    constants = (*cheapest_constants(bounds, shares, totals), cheapest)
    savings = {at: Saving.of(sample, rows.decisions, np.full(len(sample.y), at)) for at in set(constants)}
    roles = zip(("baseline", "permitted", "cheapest"), constants, strict=True)
    found: dict[str, Any] = {role: (matrix.actions[at], savings[at]) for role, at in roles}
    found["blind"] = None, Saving.of(sample, rows.decisions, rows.blind)
    if bounds and (mix := cheapest_mix(bounds, sample, (shares, totals))) is not None:
        found["random"] = mix, Saving.over_mix(sample, rows.decisions, mix)
    return {"random": (None,) * 3} | {role: (what, one.other_cost, one) for role, (what, one) in found.items()}


def class_share(sample: Sample, position: int) -> dict[str, Any]:
    """A difference is clear if it passes three and a half standard errors, and changes the odds by a third."""
    proba, is_it = sample.proba[:, position], sample.y == position
    expected, observed = mean(proba, sample.weights), mean(is_it, sample.weights)
    variance = mean(proba * (1 - proba), sample.weights) + mean((is_it - proba) ** 2, sample.weights)
    error = np.sqrt(variance / 2 / effective_rows(is_it - proba, sample.weights, sample.groups, sample.counts))
    is_large = abs(logit(np.clip(observed, 1e-9, 1 - 1e-9)) - logit(expected)) > np.log(4 / 3)
    differs = bool(is_large and abs(observed - expected) > 3.5 * error)
    return {"expected": expected, "observed": observed, "differs": differs}
