"""MetaCost's relabelling (Domingos, 1999), in its out-of-bag form, for any base model."""

from collections.abc import Callable, Sequence

import numpy as np

from costopt.decisions.arrays import Floats, Ints
from costopt.decisions.constraints import Bound
from costopt.decisions.costs import CostMatrix
from costopt.decisions.prices import solve_prices
from costopt.decisions.rule import Rule
from costopt.decisions.sample import Sample


def require_plain_actions(costs: CostMatrix) -> None:
    if costs.actions != costs.classes:
        raise ValueError(
            "MetaCost relabels rows as classes, so it cannot learn actions that are not classes. "
            "Use strategy='threshold' with these costs."
        )


def draw_bags(n_rows: int, groups: Ints | None, n_bags: int, seed: int) -> list[Ints]:
    """How often each row is drawn into each bootstrap sample. Groups are drawn whole."""
    units = np.arange(n_rows) if groups is None else np.unique(groups, return_inverse=True)[1]
    n_units, random = int(units.max()) + 1, np.random.default_rng(seed)
    return [np.bincount(random.integers(n_units, size=n_units), minlength=n_units)[units] for _ in range(n_bags)]


def out_of_bag_proba(bags: list[Ints], predict: Callable[[int, Ints], Floats]) -> Floats:
    """Each row's mean probabilities from the models that did not see it, or from all if every one did.

    `predict(number, counts)` fits one bag's model, and gives its probabilities for all the rows.
    """
    total, unseen_total = 0.0, 0.0
    for number, counts in enumerate(bags):
        proba = predict(number, counts)
        total, unseen_total = total + proba, unseen_total + proba * (counts == 0)[:, None]  # type: ignore[assignment]
    n_unseen = np.sum([counts == 0 for counts in bags], axis=0)[:, None]
    return np.where(n_unseen > 0, unseen_total / np.maximum(n_unseen, 1), total / len(bags))


def relabelling_rule(out_of_bag: Sample, bounds: Sequence[Bound] = ()) -> Rule:
    """The class of least expected cost, with any constraints priced in.

    The last model's scores saturate away from its labels' boundary, so a constraint could not be met out there.
    """
    rule = Rule.theoretical("expected_cost", out_of_bag.costs)
    return solve_prices(out_of_bag, rule, bounds, thorough=False).rule if bounds else rule
