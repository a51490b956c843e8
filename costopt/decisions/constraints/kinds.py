"""Limits on recall, precision and how often an action is taken. Each is a share of rows, held on average."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, TypeAlias

import numpy as np
from scipy.optimize import linprog
from scipy.special import stdtrit

from costopt._base.arrays import NUMBER, Floats, Ints
from costopt._base.labels import Label, listed, plain_label
from costopt.decisions.costs.matrix import CostMatrix


class UnmetConstraints(ValueError):
    """No decision rule that was found meets the constraints."""


def _check_numbers(constraint: Any) -> None:
    name, value, confidence = type(constraint).__name__, constraint.value, constraint.confidence
    if not isinstance(value, NUMBER) or not 0 <= float(value) <= 1:
        raise ValueError(f"{name} takes a share between 0 and 1, such as 0.1, not {value!r}.")
    if confidence is not None and not (isinstance(confidence, NUMBER) and 0.5 <= float(confidence) < 1):
        raise ValueError(f"confidence must be None, or at least 0.5 and below 1, such as 0.95, not {confidence!r}.")
    object.__setattr__(constraint, "value", float(value))
    object.__setattr__(constraint, "confidence", confidence and float(confidence))


def _confidence(constraint: Any) -> str:
    return "" if constraint.confidence is None else f", confidence={constraint.confidence!r}"


@dataclass(frozen=True)
class MinRecall:
    """At least a given share of one class's rows are caught.

    Parameters
    ----------
    label : label
        The class.
    value : float
        The limit, as a share between 0 and 1.
    actions : list, optional
        The actions that count as catching it. By default the one of its own name.
    confidence : float, optional
        None aims at the limit. With 0.95, the model's true value is on the right side of it in 95 studies of 100.

    Examples
    --------
    >>> import numpy as np, costopt
    >>> risk = np.linspace(0, 1, 2000)
    >>> y, proba = (np.random.RandomState(0).rand(2000) < risk).astype(int), np.column_stack([1 - risk, risk])
    >>> costs = costopt.CostMatrix.binary(positive=1, fn=2, fp=1)
    >>> tuned = costopt.tune_thresholds(y, proba, costs, classes=[0, 1], constraints=[costopt.MinRecall(1, 0.97)])
    >>> bool(tuned.decide(proba)[y == 1].mean() >= 0.97)
    True
    """

    label: Label
    value: float
    actions: Sequence[Label] | None = None
    confidence: float | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "label", plain_label(self.label))
        _check_numbers(self)
        if self.actions is not None:
            several = isinstance(self.actions, Iterable) and not isinstance(self.actions, str)
            object.__setattr__(self, "actions", tuple(map(plain_label, self.actions if several else [self.actions])))

    def __repr__(self) -> str:
        actions = "" if self.actions is None else f", actions={list(self.actions)!r}"
        return f"MinRecall({self.label!r}, {self.value!r}{actions}{_confidence(self)})"


@dataclass(frozen=True)
class MinPrecision:
    """At least a given share of the rows decided as a class truly are of that class.

    Parameters
    ----------
    label : label
        The class.
    value : float
        The limit, as a share between 0 and 1.
    confidence : float, optional
        None aims at the limit. With 0.95, the model's true value is on the right side of it in 95 studies of 100.

    Examples
    --------
    >>> import numpy as np, costopt
    >>> risk = np.linspace(0, 1, 2000)
    >>> y, proba = (np.random.RandomState(0).rand(2000) < risk).astype(int), np.column_stack([1 - risk, risk])
    >>> costs = costopt.CostMatrix.binary(positive=1, fn=2, fp=1)
    >>> tuned = costopt.tune_thresholds(y, proba, costs, classes=[0, 1], constraints=[costopt.MinPrecision(1, 0.8)])
    >>> round(float(y[tuned.decide(proba) == 1].mean()), 1)
    0.8
    """

    label: Label
    value: float
    confidence: float | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "label", plain_label(self.label))
        _check_numbers(self)

    def __repr__(self) -> str:
        return f"MinPrecision({self.label!r}, {self.value!r}{_confidence(self)})"


@dataclass(frozen=True)
class MaxRate:
    """At most a given share of all rows get one action.

    Parameters
    ----------
    action : label
        The action.
    value : float
        The limit, as a share between 0 and 1.
    confidence : float, optional
        None aims at the limit. With 0.95, the model's true value is on the right side of it in 95 studies of 100.

    Examples
    --------
    >>> import numpy as np, costopt
    >>> risk = np.linspace(0, 1, 2000)
    >>> y, proba = (np.random.RandomState(0).rand(2000) < risk).astype(int), np.column_stack([1 - risk, risk])
    >>> costs = costopt.CostMatrix.binary(positive=1, fn=2, fp=1)
    >>> tuned = costopt.tune_thresholds(y, proba, costs, classes=[0, 1], constraints=[costopt.MaxRate(1, 0.2)])
    >>> round(float(tuned.decide(proba).mean()), 1)
    0.2
    """

    action: Label
    value: float
    confidence: float | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "action", plain_label(self.action))
        _check_numbers(self)

    def __repr__(self) -> str:
        return f"MaxRate({self.action!r}, {self.value!r}{_confidence(self)})"


Constraint: TypeAlias = MinRecall | MinPrecision | MaxRate
_KINDS = {kind.__name__: kind for kind in (MinRecall, MinPrecision, MaxRate)}


@dataclass(frozen=True, eq=False)
class Bound:
    """A constraint as a share: the rows in the `counted` cells of the confusion table, over those in the `base`.

    The limit is made stricter by `allowance`, and under a confidence by a margin for sampling error. For that, a row of
    the base is worth `row_worth` independent ones, and the margin has `n_groups` − 1 degrees of freedom.
    """

    constraint: Constraint
    counted: Floats
    base: Floats
    allowance: float = 0.0
    row_worth: float = 1.0
    n_groups: float = np.inf

    def without_confidence(self) -> "Bound":
        return replace(self, constraint=replace(self.constraint, confidence=None))

    @property
    def sign(self) -> int:
        return 1 if isinstance(self.constraint, MaxRate) else -1

    @property
    def excess(self) -> Floats:
        """A (classes, actions) table whose total over the rows is at most 0 when the constraint is met."""
        return self.sign * (self.counted - self.constraint.value * self.base)

    def share(self, confusion: Floats) -> float:
        base = float((confusion * self.base).sum())
        return float((confusion * self.counted).sum()) / base if base > 0 else np.nan

    def margin(self, n_rows: Any) -> Any:
        """How far a binomial share's quantile lies from the limit: Cornish and Fisher's expansion, plus half a row."""
        limit, confidence = self.constraint.value, self.constraint.confidence
        if confidence is None:
            return 0.0
        # Precision does not move one way with the cut, so the search gets several tries at passing by chance.
        risk = (1 - confidence) / (2 if isinstance(self.constraint, MinPrecision) else 1)
        z, n_rows = stdtrit(np.clip(self.n_groups - 1, 1, 1e9), 1 - risk), np.maximum(n_rows * self.row_worth, 1e-9)
        skew = -self.sign * (z**2 - 1) * (1 - 2 * limit) / 6
        return z * np.sqrt(limit * (1 - limit) / n_rows) + np.maximum(skew + 0.5, 0) / n_rows

    def shortfall(self, share: Any, n_rows: Any = np.inf) -> Any:
        """By how much a share of `n_rows` misses the constraint. A share of no rows misses it wholly."""
        required = self.constraint.value - self.sign * (self.allowance + self.margin(n_rows))
        # Catching every row, or flagging none, is as safe as can be. A precision of 1 on a few rows shows nothing.
        required = np.clip(required, 0, 2 if isinstance(self.constraint, MinPrecision) else 1)
        miss = np.nan_to_num(self.sign * (share - required), nan=1.0)
        return np.where(miss > 1e-9, miss, 0.0)


def confusion_table(y: Ints, decisions: Ints, weights: Floats | None, shape: Sequence[int]) -> Floats:
    """The weight of the rows of each true class that got each action."""
    return np.bincount(y * shape[1] + decisions, weights, shape[0] * shape[1]).reshape(shape).astype(float)


def bind_constraints(constraints: Any, costs: CostMatrix) -> tuple[Bound, ...]:
    if constraints is None:
        return ()
    given = list(constraints) if isinstance(constraints, list | tuple) else [constraints]
    if not all(isinstance(constraint, Constraint) for constraint in given):
        raise TypeError(f"constraints must be a list of MinRecall, MinPrecision and MaxRate, not {constraints!r}.")
    return tuple(_bind(constraint, costs) for constraint in given)


def _bind(constraint: Constraint, costs: CostMatrix) -> Bound:
    def mark(labels: Sequence[Label], known: Sequence[Label], kind: str, hint: str = "") -> Floats:
        if not labels or any(label not in known for label in labels):
            raise ValueError(f"{constraint} names {listed(labels)}, but the {kind} are {listed(known)}.{hint}")
        return np.array([label in labels for label in known], dtype=float)

    every_class, every_action = np.ones(len(costs.classes)), np.ones(len(costs.actions))
    if isinstance(constraint, MaxRate):
        taken = mark([constraint.action], costs.actions, "actions")
        return Bound(constraint, np.outer(every_class, taken), np.outer(every_class, every_action))
    true = mark([constraint.label], costs.classes, "classes")
    if isinstance(constraint, MinPrecision):
        taken = mark([constraint.label], costs.actions, "actions", " Precision needs an action named as its class.")
        return Bound(constraint, np.outer(true, taken), np.outer(every_class, taken))
    catching = [constraint.label] if constraint.actions is None else constraint.actions
    taken = mark(catching, costs.actions, "actions", " Say which of them catch the class, with actions=[...].")
    return Bound(constraint, np.outer(true, taken), np.outer(true, every_action))


def unmet(bounds: Sequence[Bound], nearest: Sequence[float], reason: str) -> UnmetConstraints:
    reach = "; ".join(
        f"for {bound.constraint} it is {value:.3f}"
        if np.isfinite(value)
        else f"{bound.constraint} has no rows to count"
        for bound, value in zip(bounds, nearest, strict=True)
    )
    if any(bound.constraint.confidence for bound in bounds):
        reach += ". A confidence needs room between the limit and that value"
    others = ", with the others held," if len(bounds) > 1 else ""
    return UnmetConstraints(
        f"The constraints cannot be met {reason}. Relax one to its nearest reachable value{others} or drop it: {reach}."
    )


def require_possible(bounds: Sequence[Bound], y: Ints, weights: Floats | None) -> None:
    """Refuse constraints that no model could meet, even one that knew every label."""
    if not bounds:
        return
    class_shares = np.bincount(y, weights, len(bounds[0].base)) / (len(y) if weights is None else weights.sum())
    for bound in bounds:
        if not (class_shares @ bound.counted).any():
            raise UnmetConstraints(f"{bound.constraint} cannot be met: no training row has that class.")
        n_rows = int(bound.base.max(axis=1)[y].sum())
        if not 0 <= bound.constraint.value - bound.sign * replace(bound, row_worth=1).margin(n_rows) <= 1:
            raise UnmetConstraints(
                f"{bound.constraint} cannot be shown on the {n_rows:,} held-out rows that count for it, even without "
                "one mistake. Relax the limit or the confidence, or bring more rows."
            )
    if not _possible(bounds, class_shares):
        nearest = [_nearest_possible(bounds, index, class_shares) for index in range(len(bounds))]
        raise unmet(bounds, nearest, "together, even by a perfect model")


def _possible(bounds: Sequence[Bound], class_shares: Floats) -> bool:
    n_classes, n_actions = bounds[0].base.shape
    solution = linprog(
        np.zeros(n_classes * n_actions),
        A_ub=[bound.excess.ravel() for bound in bounds],
        b_ub=np.zeros(len(bounds)),
        A_eq=np.repeat(np.eye(n_classes), n_actions, axis=1),
        b_eq=class_shares,
    )
    return bool(solution.success)


def _nearest_possible(bounds: Sequence[Bound], index: int, class_shares: Floats) -> float:
    bound, others = bounds[index], [*bounds[:index], *bounds[index + 1 :]]
    strict, loose = bound.constraint.value, float(bound.sign > 0)
    for _ in range(14):
        value = (strict + loose) / 2
        relaxed = replace(bound, constraint=replace(bound.constraint, value=value))
        strict, loose = (strict, value) if _possible([*others, relaxed], class_shares) else (value, loose)
    return loose


def constraint_to_json(constraint: Constraint) -> dict[str, Any]:
    stated = {name: one for name, one in asdict(constraint).items() if name != "confidence" or one is not None}
    return {"kind": type(constraint).__name__, **stated}


def constraint_from_json(stored: Mapping[str, Any]) -> Constraint:
    return _KINDS[stored["kind"]](**{key: value for key, value in stored.items() if key != "kind"})
