"""MetaCost's relabelling (Domingos, 1999), in its out-of-bag form, around any learner."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from costopt._base.arrays import Floats, Ints, softmax, take
from costopt.decisions.calibration import fit_calibration
from costopt.decisions.constraints.bounds import Bound, confusion_table
from costopt.decisions.constraints.prices import solve_prices
from costopt.decisions.costs.matrix import CostMatrix
from costopt.decisions.rule import Rule, cost_rows
from costopt.decisions.sample import Sample
from costopt.learners.base import EvalSet, FoldFit, Learner, Task

_ROUNDS_WITHOUT_EARLY_STOPPING = 50  # For a bag of a tiny table that drew every row, and so has none to stop on.
_BAGS_IN_A_LOOK = 2  # The fewest that leave most rows out of some bag.


@dataclass(frozen=True)
class MetaCost(Learner):
    """Relabels each row with its cheapest class, by bagged probabilities, and trains `base` on the new labels.

    With `quick_bags`, as in a search, the bags take fewer, larger steps and are calibrated afterwards.
    """

    base: Learner
    quick_bags: bool

    def fit(self, task: Task) -> FoldFit:
        """Train the bags, relabel the rows by them, and train the last model on the new labels."""
        data = task.data
        train, held = task.fold.split
        weights = None
        if (task.weights != 1).any():
            weights = task.weights
        train_proba, held_proba = self._bagged_proba(task, weights)
        if self.quick_bags:  # A bag that stops early is too unsure of itself, and would relabel too many rows.
            calibration = fit_calibration(_logs(train_proba), task.y, task.weights)
            train_proba = calibration.proba(_logs(train_proba))
            held_proba[:] = calibration.proba(_logs(held_proba))

        out_of_bag = replace(data.sample(train, train_proba), weights=weights)
        rule = relabelling_rule(out_of_bag, task.bounds)
        new_y = out_of_bag.decide(rule)
        eval_set = replace(task.eval_set, y=rule.decide(held_proba, cost_rows(data.costs, held)))
        # The new labels already hold the costs, so the last model has no class weights.
        fit = self.base.fit(replace(task, y=new_y, eval_set=eval_set, class_weights=np.ones_like(task.class_weights)))
        n_classes = len(fit.offset)
        relabelled = confusion_table(task.y, new_y, weights, (n_classes, n_classes))
        return replace(fit, relabelled=relabelled, learnt_y=new_y)

    def _bagged_proba(self, task: Task, weights: Floats | None) -> tuple[Floats, Floats]:
        """Train the bags. It gives the training rows' out-of-bag probabilities, and the held-out rows' mean ones."""
        train, held = task.fold.split
        n_bags = task.settings["n_bags"]
        if task.effort == "look":
            n_bags = min(n_bags, _BAGS_IN_A_LOOK)
        if self.quick_bags and task.effort == "whole":
            task = replace(task, effort="quick")
        held_proba = np.zeros((len(held), len(task.class_weights)))

        def fit_bag(number: int, counts: Ints) -> Floats:
            """Train one bag, add its share to `held_proba`, and give its probabilities for the training rows."""
            # A bag stops on the rows that it did not draw, so no held-out label reaches it.
            undrawn = np.flatnonzero(counts == 0)
            rounds = None
            if not len(undrawn):
                rounds = task.settings.get("n_estimators", _ROUNDS_WITHOUT_EARLY_STOPPING)
            bag = replace(
                task,
                weights=counts * task.weights,
                counts=counts,
                seed=task.seed + 1 + number,
                rounds=rounds,
                eval_set=EvalSet(task.y[undrawn], take(weights, undrawn), undrawn),
            )
            fit = self.base.fit(bag)
            held_proba[:] += softmax(fit.raw_margins + fit.offset) / n_bags
            return softmax(np.asarray(fit.train_margins))

        bags = task.validation.bags(train, n_bags, task.seed)
        return out_of_bag_proba(bags, fit_bag), held_proba


def _logs(proba: Floats) -> Floats:
    """The probabilities' logarithms, which are kept finite."""
    return np.log(np.maximum(proba, 1e-12))


def require_plain_actions(costs: CostMatrix) -> None:
    """Refuse costs whose actions are not exactly the classes."""
    if costs.actions != costs.classes:
        raise ValueError(
            "MetaCost relabels rows as classes, so it cannot learn actions that are not classes. "
            "Use strategy='threshold' with these costs."
        )


def out_of_bag_proba(bags: list[Ints], predict: Callable[[int, Ints], Floats]) -> Floats:
    """Each row's mean probabilities from the models that did not see it, or from all if every one did.

    `predict(number, counts)` fits one bag's model, and gives its probabilities for all the rows.
    """
    total: Any = 0.0
    unseen_total: Any = 0.0
    for number, counts in enumerate(bags):
        proba = predict(number, counts)
        total = total + proba
        unseen_total = unseen_total + proba * (counts == 0)[:, None]
    n_unseen = np.sum([counts == 0 for counts in bags], axis=0)[:, None]
    return np.where(n_unseen > 0, unseen_total / np.maximum(n_unseen, 1), total / len(bags))


def relabelling_rule(out_of_bag: Sample, bounds: Sequence[Bound] = ()) -> Rule:
    """Make the rule that relabels each row as the class of least expected cost, with any constraints priced in.

    Constraints must go into the labels. The last model is sure of itself everywhere but near the labels' boundary, so
    its scores could not rank the rows around any other cut.
    """
    rule = Rule.theoretical("expected_cost", out_of_bag.costs)
    if not bounds:
        return rule
    return solve_prices(out_of_bag, rule, bounds, thorough=False).rule
