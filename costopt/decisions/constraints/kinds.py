"""Limits on recall, precision, how often an action is taken and how evenly. Each is a share, held on average."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import numpy as np

from costopt._base.arrays import NUMBER, Floats
from costopt._base.labels import Label, listed, plain_label
from costopt.decisions.costs.matrix import CostMatrix

_LABEL_FIELDS = ("label", "action", "actions", "among")


class Constraint:
    """A limit on one share of the confusion table.

    Each kind is a frozen dataclass whose first field names a class or an action, and whose second is `value`. That is
    the least share, or with `_is_upper` the most.
    """

    value: Any
    confidence: float | None
    per: Any = None
    _is_upper: ClassVar[bool] = False

    def _cells(self, costs: CostMatrix) -> tuple[Floats, Floats]:
        """Two (classes, actions) tables of 0 and 1. The share is the rows in the first, over those in the second."""
        raise NotImplementedError

    def _words(self) -> str:
        """The words that follow "At least 90% of"."""
        raise NotImplementedError

    def __post_init__(self) -> None:
        value = self._checked_value()
        if not isinstance(self._column, str | int | None):
            name = type(self).__name__
            raise ValueError(f"{name} takes the name of a column of X as per or by, not {self._column!r:.80}.")
        confidence = _checked_confidence(self.confidence)
        # The dataclass is frozen, so its checked fields are set through its dict.
        vars(self).update(self._labels(plain_label), value=value, confidence=confidence)

    def _checked_value(self) -> float | dict[str, float]:
        """The limit as a float, or as a float for each segment's name."""
        value = self.value
        is_by_segment = isinstance(value, Mapping) and len(value) > 0 and self.per is not None
        shares = value.values() if is_by_segment else [value]
        if not all(isinstance(share, NUMBER) and 0 <= float(share) <= 1 for share in shares):
            name = type(self).__name__
            raise ValueError(
                f"{name} takes a share between 0 and 1, such as 0.1, or with per a dict of those, not {value!r}."
            )
        if is_by_segment:
            return {str(segment): float(share) for segment, share in value.items()}
        return float(value)

    @property
    def _column(self) -> Any:
        """The column whose segments it is about, if any."""
        return self.per

    def _labels(self, spell: Callable[[Any], Label]) -> dict[str, Any]:
        """The fields that name classes or actions, such as {"label": "bad", "actions": ("decline", "review")}.

        `spell` is applied to each label, and lists become tuples.
        """
        fields: dict[str, Any] = {}
        for name, value in vars(self).items():
            is_left_out = value is None and name != "label"
            if name not in _LABEL_FIELDS or is_left_out:
                continue
            if name == "actions" or (name == "action" and _is_list(value)):
                fields[name] = tuple(spell(label) for label in _as_labels(value))
            else:
                fields[name] = spell(value)
        return fields

    def __repr__(self) -> str:
        arguments: list[str] = []
        for name, value in vars(self).items():
            if value is None:
                continue
            text = repr(list(value)) if isinstance(value, tuple) else repr(value)
            is_positional = len(arguments) < 2
            argument = text if is_positional else f"{name}={text}"
            arguments.append(argument)
        return f"{type(self).__name__}({', '.join(arguments)})"


def _checked_confidence(confidence: Any) -> float | None:
    if confidence is None:
        return None
    if not (isinstance(confidence, NUMBER) and 0.5 <= float(confidence) < 1):
        raise ValueError(f"confidence must be None, or at least 0.5 and below 1, such as 0.95, not {confidence!r}.")
    return float(confidence)


def _is_list(labels: Any) -> bool:
    return isinstance(labels, Iterable) and not isinstance(labels, str)


def _as_labels(labels: Any) -> Sequence[Label]:
    """One label or several, as a tuple."""
    return tuple(labels) if _is_list(labels) else (labels,)


def _any_of(actions: Any) -> str:
    """One action or several, in words."""
    return " or ".join(f"“{action}”" for action in _as_labels(actions))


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
        in_class = cells_of(self, [self.label], costs, "classes")
        actions = [self.label] if self.actions is None else self.actions
        hint = " Say which of them catch the class, with actions=[...]."
        caught = cells_of(self, actions, costs, "actions", hint)
        return in_class * caught, in_class

    def _words(self) -> str:
        actions = self.actions if self.actions else [self.label]
        return f"“{self.label}” cases get {_any_of(actions)}"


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
        in_class = cells_of(self, [self.label], costs, "classes")
        actions = [self.label] if self.actions is None else self.actions
        hint = " Say which of them it is about, with actions=[...]."
        decided = cells_of(self, actions, costs, "actions", hint)
        return in_class * decided, decided

    def _words(self) -> str:
        if self.actions:
            return f"the cases decided {_any_of(self.actions)} truly are “{self.label}”"
        return f"the cases decided “{self.label}” truly are"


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
        decided = cells_of(self, _as_labels(self.action), costs, "actions")
        return decided, np.ones_like(decided)

    def _words(self) -> str:
        return f"cases get {_any_of(self.action)}"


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
        """The column of groups. It is required, so for None this gives [], which `__post_init__` refuses."""
        return [] if self.by is None else self.by

    def _cells(self, costs: CostMatrix) -> tuple[Floats, Floats]:
        """Each group's rate is its rows in the first table's cells, over those in the second's."""
        classes = costs.classes if self.among is None else [self.among]
        in_classes = cells_of(self, classes, costs, "classes")
        decided = cells_of(self, _as_labels(self.action), costs, "actions")
        return in_classes * decided, in_classes

    def _words(self) -> str:
        among = "" if self.among is None else f" among its “{self.among}” cases"
        return f"the top group's rate of {_any_of(self.action)} goes to every group of “{self.by}”{among}"


def cells_of(constraint: Constraint, labels: Sequence[Label], costs: CostMatrix, axis: str, hint: str = "") -> Floats:
    """A (classes, actions) table, with 1 in the rows or the columns of these labels.

    `axis` is "classes" or "actions". `hint` ends the error if the matrix lacks a label.
    """
    axis_labels = getattr(costs, axis)
    if not labels or any(label not in axis_labels for label in labels):
        raise ValueError(f"{constraint} names {listed(labels)}, but the {axis} are {listed(axis_labels)}.{hint}")
    is_named = np.array([label in labels for label in axis_labels])
    table = np.zeros((len(costs.classes), len(costs.actions)))
    if axis == "classes":
        table[is_named, :] = 1
    else:
        table[:, is_named] = 1
    return table


def constraint_in_words(constraint: Constraint) -> str:
    """A sentence such as "At least 90% of “bad” cases get “decline”", without its full stop."""
    side = "most" if constraint._is_upper else "least"
    if isinstance(constraint.value, dict):
        shares = ", ".join(f"{share * 100:g}% in “{segment}”" for segment, share in constraint.value.items())
        text = f"At {side} this share of {constraint._words()}, by “{constraint.per}”: {shares}"
    else:
        text = f"At {side} {constraint.value * 100:g}% of {constraint._words()}"
        if constraint.per is not None:
            text += f", in each “{constraint.per}”"
    if constraint.confidence:
        text += f", with {100 * constraint.confidence:g}% confidence"
    return text


def constraint_to_json(constraint: Constraint) -> dict[str, Any]:
    """The constraint's kind, and its fields that are set."""
    stored = {"kind": type(constraint).__name__}
    for name, value in vars(constraint).items():
        # Stored studies have a MinRecall's `actions` even where it is None, and the same limit must give the same JSON.
        is_always_stored = type(constraint) is MinRecall and name == "actions"
        if value is not None or is_always_stored:
            stored[name] = value
    return stored


def constraint_from_json(stored: Mapping[str, Any]) -> Constraint:
    kinds = {kind.__name__: kind for kind in Constraint.__subclasses__()}
    fields = {name: value for name, value in stored.items() if name != "kind"}
    return kinds[stored["kind"]](**fields)


def changed(constraint: Constraint, **fields: Any) -> Constraint:
    """A copy of the constraint, with other values in these fields."""
    return type(constraint)(**(vars(constraint) | fields))


def with_value(constraint: Constraint, value: float) -> Constraint:
    """The same limit at another value. Values by segment keep their proportions, and the loosest becomes `value`.

    Rates of at most 0.05 in the north and 0.3 in the south become 0.025 and 0.15, for a value of 0.15.
    """
    if not isinstance(constraint.value, dict):
        return changed(constraint, value=value)
    # What keeps in proportion is each segment's slack: how far its limit is from the strictest that there could be.
    strictest = 0 if constraint._is_upper else 1
    slacks = {segment: limit - strictest for segment, limit in constraint.value.items()}
    most_slack = max(slacks.values(), key=abs)
    if most_slack == 0:
        return changed(constraint, value=dict.fromkeys(slacks, value))
    values = {}
    for segment, slack in slacks.items():
        new_slack = (value - strictest) * slack / most_slack
        values[segment] = round(strictest + new_slack, 12)  # So 0.15 is not shown as 0.15000000000000002.
    return changed(constraint, value=values)


def is_same_limit(first: Constraint, second: Constraint) -> bool:
    """Whether the two limit the same share of the same rows, whatever their values and confidences."""
    if _named_segments(first) != _named_segments(second):
        return False
    return changed(first, value=0, confidence=None) == changed(second, value=0, confidence=None)


def _named_segments(constraint: Constraint) -> set[str] | None:
    return set(constraint.value) if isinstance(constraint.value, dict) else None
