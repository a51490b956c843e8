"""Limits on recall, precision, how often an action is taken and how evenly. Each is a share, held on average."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import numpy as np

from costopt._base.arrays import NUMBER, Floats
from costopt._base.labels import Label, listed, plain_label
from costopt.decisions.costs.matrix import CostMatrix

_LABELS = ("label", "action", "actions", "among")


class Constraint:
    """A limit on one share of the confusion table. Each kind is a frozen dataclass, whose other fields are labels."""

    value: Any
    confidence: float | None
    per: Any = None
    _is_upper: ClassVar[bool] = False

    def _cells(self, costs: CostMatrix) -> tuple[Floats, Floats]:
        """The share is the rows in the first table's cells, over those in the second's."""
        raise NotImplementedError

    def _words(self) -> str:
        """What follows "At least 90% of"."""
        raise NotImplementedError

    def __post_init__(self) -> None:
        name, value, confidence = type(self).__name__, self.value, self.confidence
        is_by_segment = isinstance(value, Mapping) and len(value) and self.per is not None
        if not all(
            isinstance(one, NUMBER) and 0 <= float(one) <= 1 for one in (value.values() if is_by_segment else [value])
        ):
            raise ValueError(
                f"{name} takes a share between 0 and 1, such as 0.1, or with per a dict of those, not {value!r}."
            )
        if not isinstance(self._column, str | int | None):
            raise ValueError(f"{name} takes the name of a column of X as per or by, not {self._column!r:.80}.")
        value = {str(segment): float(one) for segment, one in value.items()} if is_by_segment else float(value)
        if confidence is not None and not (isinstance(confidence, NUMBER) and 0.5 <= float(confidence) < 1):
            raise ValueError(f"confidence must be None, or at least 0.5 and below 1, such as 0.95, not {confidence!r}.")
        vars(self).update(self._labels(plain_label), value=value, confidence=confidence and float(confidence))

    @property
    def _column(self) -> Any:
        """The column whose segments it is about, if any."""
        return self.per

    def _labels(self, spell: Callable[[Any], Label]) -> dict[str, Any]:
        """The fields that name classes or actions, each label passed through `spell`."""
        given = {
            name: one for name, one in vars(self).items() if name in _LABELS and (one is not None or name == "label")
        }
        return {
            name: tuple(map(spell, _several(one)))
            if name == "actions" or _is_list(one) and name == "action"
            else spell(one)
            for name, one in given.items()
        }

    def __repr__(self) -> str:
        shown = {
            name: list(one) if isinstance(one, tuple) else one for name, one in vars(self).items() if one is not None
        }
        first, value, *others = shown.items()
        named = [f"{name}={one!r}" for name, one in others]
        return f"{type(self).__name__}({', '.join([repr(first[1]), repr(value[1]), *named])})"


def _is_list(labels: Any) -> bool:
    return isinstance(labels, Iterable) and not isinstance(labels, str)


def _several(labels: Any) -> Sequence[Label]:
    return tuple(labels) if _is_list(labels) else (labels,)


def _either(actions: Any) -> str:
    return " or ".join(f"“{action}”" for action in _several(actions))


@dataclass(frozen=True, repr=False)
class MinRecall(Constraint):
    """At least a given share of one class's rows are caught.

    Parameters
    ----------
    label : label
        The class.
    value : float or dict
        The limit, as a share between 0 and 1. With `per` it may be a dict by segment, and other segments have none.
    actions : list, optional
        The actions that count as catching it. By default the one of its own name.
    confidence : float, optional
        None aims at the limit. With 0.95, the model's true value is on the right side of it in 95 studies of 100.
    per : column name, optional
        The limit then holds in each of that column's segments, and the rule reads the column.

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
    value: Any
    actions: Sequence[Label] | None = None
    confidence: float | None = None
    per: Any = None

    def _cells(self, costs: CostMatrix) -> tuple[Floats, Floats]:
        true = cells_of(self, [self.label], costs, "classes")
        catching = [self.label] if self.actions is None else self.actions
        hint = " Say which of them catch the class, with actions=[...]."
        return true * cells_of(self, catching, costs, "actions", hint), true

    def _words(self) -> str:
        return f"“{self.label}” cases get {_either(self.actions or [self.label])}"


@dataclass(frozen=True, repr=False)
class MinPrecision(Constraint):
    """At least a given share of the rows decided as a class truly are of that class.

    Parameters
    ----------
    label : label
        The class.
    value : float or dict
        The limit, as a share between 0 and 1. With `per` it may be a dict by segment, and other segments have none.
    confidence : float, optional
        None aims at the limit. With 0.95, the model's true value is on the right side of it in 95 studies of 100.
    actions : list, optional
        The actions whose rows are counted. By default the one of its own name.
    per : column name, optional
        The limit then holds in each of that column's segments, and the rule reads the column.

    Examples
    --------
    >>> import costopt
    >>> costopt.MinPrecision("repaid", 0.9, actions=["approve"])  # At most 10% bad loans among approvals.
    MinPrecision('repaid', 0.9, actions=['approve'])
    """

    label: Label
    value: Any
    confidence: float | None = None
    actions: Sequence[Label] | None = None
    per: Any = None

    def _cells(self, costs: CostMatrix) -> tuple[Floats, Floats]:
        true = cells_of(self, [self.label], costs, "classes")
        hint = " Say which of them it is about, with actions=[...]."
        taken = cells_of(self, [self.label] if self.actions is None else self.actions, costs, "actions", hint)
        return true * taken, taken

    def _words(self) -> str:
        return f"the cases decided {_either(self.actions or [self.label])} truly are" + f" “{self.label}”" * bool(
            self.actions
        )


@dataclass(frozen=True, repr=False)
class MaxRate(Constraint):
    """At most a given share of all rows get an action.

    Parameters
    ----------
    action : label or list
        The action, or several that count together.
    value : float or dict
        The limit, as a share between 0 and 1. With `per` it may be a dict by segment, and other segments have none.
    confidence : float, optional
        None aims at the limit. With 0.95, the model's true value is on the right side of it in 95 studies of 100.
    per : column name, optional
        The limit then holds in each of that column's segments, and the rule reads the column.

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

    action: Any
    value: Any
    confidence: float | None = None
    per: Any = None

    _is_upper = True

    def _cells(self, costs: CostMatrix) -> tuple[Floats, Floats]:
        return (taken := cells_of(self, _several(self.action), costs, "actions")), np.ones_like(taken)

    def _words(self) -> str:
        return f"cases get {_either(self.action)}"


@dataclass(frozen=True, repr=False)
class MinRatio(Constraint):
    """No group gets an action at less than a given share of the rate of the group that gets it most.

    The rule does not read the group. The other columns stand in for it when prices are set.

    Parameters
    ----------
    action : label or list
        The action, such as an approval, or several that count together.
    value : float
        The least ratio, such as 0.8.
    by : column name
        Each training row's group, with gaps where it is unknown. It is no feature, and new rows need not have it.
    among : label, optional
        Count only the rows of this true class, as for equal opportunity.
    confidence : float, optional
        None aims at the limit. With 0.95, the model's true value is on the right side of it in 95 studies of 100.

    Examples
    --------
    >>> import costopt
    >>> costopt.MinRatio("approve", 0.8, by="sex")
    MinRatio('approve', 0.8, by='sex')
    """

    action: Any
    value: float
    _: KW_ONLY
    by: Any
    among: Label | None = None
    confidence: float | None = None

    @property
    def _column(self) -> Any:
        return [] if self.by is None else self.by

    def _cells(self, costs: CostMatrix) -> tuple[Floats, Floats]:
        """Each group's rate is its rows in the first table's cells, over those in the second's."""
        among = cells_of(self, costs.classes if self.among is None else [self.among], costs, "classes")
        return among * cells_of(self, _several(self.action), costs, "actions"), among

    def _words(self) -> str:
        among = "" if self.among is None else f" among its “{self.among}” cases"
        return f"the top group's rate of {_either(self.action)} goes to every group of “{self.by}”{among}"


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
    value, where = constraint.value, "" if constraint.per is None else f", in each “{constraint.per}”"
    if isinstance(value, dict):
        shares = ", ".join(f"{one * 100:g}% in “{segment}”" for segment, one in value.items())
        return f"At {side} this share of {constraint._words()}, by “{constraint.per}”: {shares}{sure}"
    return f"At {side} {value * 100:g}% of {constraint._words()}{where}{sure}"


def constraint_to_json(constraint: Constraint) -> dict[str, Any]:
    stated = {
        name: one
        for name, one in vars(constraint).items()
        if one is not None or (name, type(constraint)) == ("actions", MinRecall)
    }
    return {"kind": type(constraint).__name__, **stated}


def constraint_from_json(stored: Mapping[str, Any]) -> Constraint:
    kinds = {kind.__name__: kind for kind in Constraint.__subclasses__()}
    return kinds[stored["kind"]](**{key: value for key, value in stored.items() if key != "kind"})


def changed(constraint: Constraint, **fields: Any) -> Constraint:
    return type(constraint)(**vars(constraint) | fields)


def with_value(constraint: Constraint, value: float) -> Constraint:
    """The same limit at another value. Of values by segment that is the loosest, and the others keep in proportion."""
    if not isinstance(constraint.value, dict):
        return changed(constraint, value=value)
    # A limit allows a share of the rows: its value if it is a cap, and otherwise what its value leaves.
    end = 0 if constraint._is_upper else 1
    allowed = {name: old - end for name, old in constraint.value.items()}
    loosest = max(allowed.values(), key=abs)
    if loosest == 0:
        return changed(constraint, value=dict.fromkeys(allowed, value))
    values = {name: round(end + (value - end) * share / loosest, 12) for name, share in allowed.items()}
    return changed(constraint, value=values)


def is_same_limit(first: Constraint, second: Constraint) -> bool:
    """Whether the two limit the same share of the same rows, whatever their values and confidences."""
    named = [set(limit.value) if isinstance(limit.value, dict) else None for limit in (first, second)]
    if named[0] != named[1]:
        return False
    return changed(first, value=0, confidence=None) == changed(second, value=0, confidence=None)
