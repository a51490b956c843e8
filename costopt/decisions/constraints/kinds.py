"""Limits on recall, precision and how often an action is taken. Each is a share of rows, held on average."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from costopt._base.arrays import NUMBER, Floats
from costopt._base.labels import Label, listed, plain_label
from costopt.decisions.costs.matrix import CostMatrix


class Constraint:
    """A limit on one share of the confusion table. Each kind is a frozen dataclass, whose other fields are labels."""

    value: float
    confidence: float | None
    _is_upper: ClassVar[bool] = False

    def _cells(self, costs: CostMatrix) -> tuple[Floats, Floats]:
        """The share is the rows in the first table's cells, over those in the second's."""
        raise NotImplementedError

    def _words(self) -> str:
        """What follows "At least 90% of"."""
        raise NotImplementedError

    def __post_init__(self) -> None:
        name, value, confidence = type(self).__name__, self.value, self.confidence
        if not isinstance(value, NUMBER) or not 0 <= float(value) <= 1:
            raise ValueError(f"{name} takes a share between 0 and 1, such as 0.1, not {value!r}.")
        if confidence is not None and not (isinstance(confidence, NUMBER) and 0.5 <= float(confidence) < 1):
            raise ValueError(f"confidence must be None, or at least 0.5 and below 1, such as 0.95, not {confidence!r}.")
        vars(self).update(self._labels(plain_label), value=float(value), confidence=confidence and float(confidence))

    def _labels(self, spell: Callable[[Any], Label]) -> dict[str, Any]:
        """The fields that name classes or actions, each label passed through `spell`."""
        given = {name: one for name, one in vars(self).items() if name not in ("value", "confidence")}
        return {
            name: one and tuple(map(spell, one)) if name == "actions" else spell(one) for name, one in given.items()
        }

    def __repr__(self) -> str:
        first, value, *others = vars(self).items()
        named = [f"{name}={list(one) if isinstance(one, tuple) else one!r}" for name, one in others if one is not None]
        return f"{type(self).__name__}({', '.join([repr(first[1]), repr(value[1]), *named])})"


@dataclass(frozen=True, repr=False)
class MinRecall(Constraint):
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
        if self.actions is not None:
            several = isinstance(self.actions, Iterable) and not isinstance(self.actions, str)
            vars(self)["actions"] = tuple(self.actions) if several else (self.actions,)
        super().__post_init__()

    def _cells(self, costs: CostMatrix) -> tuple[Floats, Floats]:
        true = cells_of(self, [self.label], costs, "classes")
        catching = [self.label] if self.actions is None else self.actions
        hint = " Say which of them catch the class, with actions=[...]."
        return true * cells_of(self, catching, costs, "actions", hint), true

    def _words(self) -> str:
        return f"“{self.label}” cases get " + " or ".join(f"“{action}”" for action in self.actions or [self.label])


@dataclass(frozen=True, repr=False)
class MinPrecision(Constraint):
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

    def _cells(self, costs: CostMatrix) -> tuple[Floats, Floats]:
        true = cells_of(self, [self.label], costs, "classes")
        taken = cells_of(self, [self.label], costs, "actions", " Precision needs an action named as its class.")
        return true * taken, taken

    def _words(self) -> str:
        return f"the cases decided “{self.label}” truly are"


@dataclass(frozen=True, repr=False)
class MaxRate(Constraint):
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

    _is_upper = True

    def _cells(self, costs: CostMatrix) -> tuple[Floats, Floats]:
        return (taken := cells_of(self, [self.action], costs, "actions")), np.ones_like(taken)

    def _words(self) -> str:
        return f"cases get “{self.action}”"


def cells_of(constraint: Constraint, labels: Sequence[Label], costs: CostMatrix, axis: str, hint: str = "") -> Floats:
    """A (classes, actions) table, with 1 in the rows or the columns of these labels."""
    known = getattr(costs, axis)
    if not labels or any(label not in known for label in labels):
        raise ValueError(f"{constraint} names {listed(labels)}, but the {axis} are {listed(known)}.{hint}")
    marks = np.array([label in labels for label in known])
    return np.ones((len(costs.classes), len(costs.actions))) * (marks[:, None] if axis == "classes" else marks)


def constraint_in_words(constraint: Constraint) -> str:
    sure = f", with {100 * constraint.confidence:g}% confidence" if constraint.confidence else ""
    side = "most" if constraint._is_upper else "least"
    return f"At {side} {constraint.value * 100:g}% of {constraint._words()}{sure}"


def constraint_to_json(constraint: Constraint) -> dict[str, Any]:
    stated = {name: one for name, one in vars(constraint).items() if name != "confidence" or one is not None}
    return {"kind": type(constraint).__name__, **stated}


def constraint_from_json(stored: Mapping[str, Any]) -> Constraint:
    kinds = {kind.__name__: kind for kind in Constraint.__subclasses__()}
    return kinds[stored["kind"]](**{key: value for key, value in stored.items() if key != "kind"})


def changed(constraint: Constraint, **fields: Any) -> Constraint:
    return type(constraint)(**vars(constraint) | fields)
