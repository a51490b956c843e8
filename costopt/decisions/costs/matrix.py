"""The public `CostMatrix`, and the functions through which the rest of costopt reads one.

A matrix takes two steps on its way to a decision. `bind` matches its classes with the labels of some rows, and puts
them in a standard order. `cost_array` then works its cells out, as the numbers that the rule reads.

These are functions, and not methods, so that they stay out of the public interface.
"""

import copy
import warnings
from collections.abc import Collection, Iterable, Mapping, Sequence
from html import escape
from typing import Any, Literal

import numpy as np
import pandas as pd

from costopt._base.arrays import Floats
from costopt._base.ceilings import MAX_ACTIONS, MAX_CLASSES
from costopt._base.labels import Label, did_you_mean, has_fractions, in_order, listed, positions, recoding_hint
from costopt._base.tables import as_table, column_names
from costopt._base.wording import NO_MATHEMATICS
from costopt.decisions.costs.cells import Assumption, Cell, as_cell, checked_assumptions
from costopt.decisions.costs.columns import read_cost_column
from costopt.decisions.costs.grid import SIZE_LIMITS, Grid, axis_labels, read_grid
from costopt.decisions.rule import class_scale, theoretical_thresholds


class CostMatrix:
    """The cost of each action for each true class. Negative costs are gains.

    Parameters
    ----------
    values : nested list, array, nested dict or DataFrame
        A cell is a number, the name of a column of X, a `Column` or a `Formula`. A dict or a DataFrame brings its own
        labels.
    rows : {"true", "predicted"}
        What each row stands for. It has no default, because a transposed matrix would fail silently.
    classes : list, optional
        The labels of the true classes. By default 0, 1, 2 and so on.
    actions : list, optional
        What can be decided. By default the classes.
    assume : dict, optional
        The figures that formulas name: each a value, or (low, likely, high). Studies and decisions use the likely one.

    Examples
    --------
    >>> from costopt import CostMatrix
    >>> CostMatrix([[0, 1], [3, 0]], rows="true", classes=["good", "bad"]).theoretical_thresholds()
    {'good': 0.75, 'bad': 0.25}
    """

    def __init__(
        self,
        values: Any,
        *,
        rows: Literal["true", "predicted"],
        classes: Iterable[Any] | None = None,
        actions: Iterable[Any] | None = None,
        assume: Mapping[str, Any] | None = None,
    ) -> None:
        grid = _grid_by_true_class(values, rows)
        n_classes, n_actions = grid.shape
        self.classes: tuple[Label, ...] = axis_labels(grid.row_labels, classes, "classes", tuple(range(n_classes)))
        self.actions: tuple[Label, ...] = axis_labels(grid.column_labels, actions, "actions", self.classes)
        if len(self.classes) != n_classes or len(self.actions) != n_actions:
            raise ValueError(
                f"With rows={rows!r} the matrix has {n_classes} true classes and {n_actions} actions, but "
                f"{len(self.classes)} classes and {len(self.actions)} actions are named. Check rows=, classes= and "
                "actions=."
            )
        self._cells = [[as_cell(value) for value in row] for row in grid.cells]
        # `binary` is told only the positive class. The first class then has a placeholder, until `bind` sees y.
        self._other_class_unnamed = False
        # `bind` sorts the classes. These are their positions in the order that the user wrote, which reports keep.
        self._stated_order = tuple(range(n_classes))
        self._assume(assume)
        self._warn_of_unused_assumptions()

    def _assume(self, assume: Mapping[str, Any] | None) -> None:
        """Set the assumptions, and check the cells under them."""
        if assume is None:
            assume = {}
        self._assumed: dict[str, Assumption] = checked_assumptions(assume)
        for cell in cells_in(self):
            columns = cell._columns(self._assumed)
            _refuse_shared_names(self, columns)
            if not columns:
                # A cell that reads no column can be worked out at once, so a division by zero is refused now.
                cell._value(likely_values(self))

    def _warn_of_unused_assumptions(self) -> None:
        used_names = list(dict.fromkeys(name for cell in cells_in(self) for name in cell._names))
        for name in self._assumed:
            if name not in used_names:
                hint = did_you_mean(name, used_names)
                warnings.warn(f"No formula uses the assumption {name!r}.{hint}", stacklevel=3)

    @classmethod
    def binary(
        cls, positive: Any, *, fn: Any, fp: Any, tp: Any = 0, tn: Any = 0, assume: Mapping[str, Any] | None = None
    ) -> "CostMatrix":
        """Two classes: `fn` is the cost of missing `positive`, and `fp` of a false alarm. y names the other class.

        Inside a scikit-learn tool that recodes labels to 0 and 1, such as `VotingClassifier`, `positive=1` on the
        labels 1 and 2 would mean the label 2, and nothing can tell. Encode y as 0 and 1 yourself there.
        """
        costs = cls([[tn, fp], [fn, tp]], rows="true", classes=[f"not {positive}", positive], assume=assume)
        costs._other_class_unnamed = True
        return costs

    @property
    def columns(self) -> list[str | int]:
        """The columns of X that costs are read from."""
        return list(dict.fromkeys(name for cell in cells_in(self) for name in cell._columns(self._assumed)))

    @property
    def assumptions(self) -> dict[str, Assumption]:
        """By name, each one's `low`, `likely` and `high` value."""
        return dict(self._assumed)

    def assuming(self, /, **assumptions: Any) -> "CostMatrix":
        """A new matrix in which these assumptions are replaced, each by a value or by (low, likely, high)."""
        for name in assumptions:
            if name not in self._assumed:
                assumed = listed(self._assumed) if self._assumed else "nothing"
                hint = did_you_mean(name, self._assumed)
                raise ValueError(f"The costs have no assumption {name!r}. They assume {assumed}.{hint}")
        changed = copy.copy(self)
        changed._assume(self._assumed | assumptions)
        return changed

    def theoretical_thresholds(self, X: Any = None, sample_weight: Any = None) -> dict[Label, float]:
        """The thresholds that give the decision of least expected cost. Per-row costs need X."""
        weights = None if sample_weight is None else np.asarray(sample_weight, dtype=float)
        thresholds = theoretical_thresholds(class_scale(cost_array(self, X), weights))
        return dict(zip(self.classes, thresholds.tolist(), strict=True))

    def to_frame(self) -> pd.DataFrame:
        """The cells, with true classes in the rows and actions in the columns."""
        return pd.DataFrame(
            self._cells, index=pd.Index(self.classes, name="true"), columns=pd.Index(self.actions, name="decision")
        )

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, CostMatrix):
            return False
        return (
            self.classes == other.classes
            and self.actions == other.actions
            and self._cells == other._cells
            and self._assumed == other._assumed
            and self._other_class_unnamed == other._other_class_unnamed
        )

    def __hash__(self) -> int:
        return hash((self.classes, self.actions))

    def _repr_html_(self) -> str:
        """In a notebook it is a table, with the true classes down the side and the decisions along the top."""
        class_order, action_order = stated_order(self)
        cells = self.to_frame().iloc[class_order, action_order]
        table = cells.map(lambda cell: str(cell).removesuffix(".0")).to_html()
        assumptions = "".join(f"<p>{escape(assumption)}</p>" for assumption in assumptions_in_words(self))
        return f"<div {NO_MATHEMATICS}>{table}{assumptions}</div>"

    def __repr__(self) -> str:
        if self._other_class_unnamed:
            maker = "CostMatrix.binary"
            (tn, fp), (fn, tp) = self._cells
            arguments = f"{self.classes[1]!r}, fn={fn!r}, fp={fp!r}, tp={tp!r}, tn={tn!r}"
        else:
            maker = "CostMatrix"
            arguments = f"{self._cells!r}, rows='true', classes={list(self.classes)!r}"
            if self.actions != self.classes:
                arguments += f", actions={list(self.actions)!r}"
        if self._assumed:
            arguments += f", assume={stated_assumptions(self)!r}"
        return f"{maker}({arguments})"


def _grid_by_true_class(values: Any, rows: str) -> Grid:
    """The user's values with a row for each true class and a column for each action, if their size is allowed."""
    if rows not in ("true", "predicted"):
        raise ValueError(f"rows must be 'true' or 'predicted', to say what each row stands for, not {rows!r}.")
    grid = read_grid(values)
    if rows == "predicted":
        grid = grid.transposed()
    n_classes, n_actions = grid.shape
    if not (2 <= n_classes <= MAX_CLASSES and 2 <= n_actions <= MAX_ACTIONS):
        raise ValueError(f"The cost matrix has {n_classes} classes and {n_actions} actions. {SIZE_LIMITS}")
    return grid


# What a matrix holds


def cells_in(costs: CostMatrix) -> list[Cell]:
    """All the cells, row by row, with true classes in the rows."""
    return [cell for row in costs._cells for cell in row]


def likely_values(costs: CostMatrix) -> dict[Any, Any]:
    """Each assumption's likely value, by name."""
    return {name: assumption.likely for name, assumption in costs._assumed.items()}


def stated_assumptions(costs: CostMatrix) -> dict[str, Any]:
    """The assumptions, as `assume=` takes them."""
    return {name: assumption.stated for name, assumption in costs._assumed.items()}


def assumptions_in_words(costs: CostMatrix) -> list[str]:
    """Words for each assumption, such as "lgd = 0.6 (0.4 to 0.8)"."""
    return [f"{name} = {assumption}" for name, assumption in costs._assumed.items()]


def stated_order(costs: CostMatrix) -> tuple[list[int], list[int]]:
    """The positions of the classes and of the actions, in the order in which the user wrote them.

    Where the actions are the classes, `bind` lines them up, so both then follow the order of the classes.
    """
    class_order = list(costs._stated_order)
    if costs.actions == costs.classes:
        return class_order, class_order
    return class_order, list(range(len(costs.actions)))


def named_positive(costs: CostMatrix) -> Label | None:
    """The positive class of a matrix that `binary` made and that is not yet bound, or None for any other."""
    if costs._other_class_unnamed:
        return costs.classes[1]
    return None


# Matching a matrix with the labels of some rows


def bind(costs: CostMatrix, labels: Sequence[Label], name: str = "y") -> CostMatrix:
    """A copy whose classes are sorted, and spelt as the rows' distinct `labels` spell them.

    A matrix of the classes [1, 0], bound to the labels [False, True], has the classes (False, True), and its cells move
    with them. So however a matrix was written it gives the same arrays, and ties fall the same way.

    A label that the matrix lacks is refused. `name` is what that error calls the labels.
    """
    if not isinstance(costs, CostMatrix):
        raise TypeError(f"costs must be a CostMatrix, such as CostMatrix(values, rows='true'), not {costs!r:.80}.")
    classes = costs.classes
    actions = costs.actions
    if costs._other_class_unnamed:
        classes = _name_other_class(classes, labels, name)
        actions = classes
    positions(labels, classes, name)  # This refuses unknown labels.

    # True and 1 are one key of a dict, which keeps the later of their spellings as its value.
    spelling = {label: label for label in (*classes, *labels)}
    bound_classes = in_order(spelling[label] for label in classes)
    if set(actions) == set(classes):
        bound_actions = bound_classes
    else:
        bound_actions = actions

    bound = relabelled(costs, bound_classes, bound_actions)
    old_rows = [classes.index(label) for label in bound_classes]
    old_columns = [actions.index(label) for label in bound_actions]
    bound._cells = [[costs._cells[row][column] for column in old_columns] for row in old_rows]
    if not costs._other_class_unnamed:  # The user of `binary` wrote the classes in no order.
        bound._stated_order = tuple(bound_classes.index(classes[position]) for position in costs._stated_order)
    return bound


def relabelled(costs: CostMatrix, classes: Iterable[Label], actions: Iterable[Label]) -> CostMatrix:
    """A copy with the same cells under other labels."""
    changed = copy.copy(costs)
    changed.classes = tuple(classes)
    changed.actions = tuple(actions)
    changed._other_class_unnamed = False
    return changed


def _name_other_class(classes: Sequence[Label], labels: Sequence[Label], name: str) -> tuple[Label, Label]:
    """The two classes of a matrix that `binary` made, with the rows' other label in place of the placeholder.

    ("not bad", "bad") becomes ("good", "bad"). The placeholder stays if every row has the positive label.
    """
    placeholder, positive = classes
    others = [label for label in labels if label != positive]
    if not others:
        return placeholder, positive
    if len(others) == 1:
        return others[0], positive
    if has_fractions(others):
        raise ValueError(f"{name} looks like a continuous target, with values {listed(labels)}. Pass class labels.")
    raise ValueError(
        f"CostMatrix.binary needs {name} to hold the positive label {positive!r} and one other, but it holds "
        f"{listed(labels)}. Labels match by value and type. For more classes, write a full CostMatrix."
        + recoding_hint(labels)
    )


# Working the cells out


def cost_array(costs: CostMatrix, X: Any = None, n_rows: int | None = None) -> Floats:
    """The costs as numbers, of shape (classes, actions), or (rows, classes, actions) if any differs by row."""
    return array_of(costs, cost_columns(costs, X, n_rows))


def array_of(costs: CostMatrix, columns: Mapping[Any, Floats]) -> Floats:
    """The same array as `cost_array` gives, from cost columns that are read already."""
    shape: tuple[int, ...] = (len(costs.classes), len(costs.actions))
    if columns:
        any_column = next(iter(columns.values()))
        shape = np.shape(any_column) + shape
    array = np.empty(shape)
    value_by_name = likely_values(costs) | dict(columns)
    for true_class, row in enumerate(costs._cells):
        for action, cell in enumerate(row):
            array[..., true_class, action] = cell._value(value_by_name)
    return array


def cost_columns(costs: CostMatrix, X: Any, n_rows: int | None = None) -> dict[Any, Floats]:
    """The columns of X that the costs read, by name, as checked numbers."""
    names = costs.columns
    if names and X is None:
        raise ValueError(f"The costs read the columns {listed(names)}, so pass X as well.")
    may_share_a_name = bool(costs._assumed) and hasattr(X, "columns")
    if names or may_share_a_name:
        check_names(costs, column_names(as_table(X)))
    return {name: read_cost_column(X, name, n_rows) for name in names}


def check_names(costs: CostMatrix, columns: Collection[str]) -> None:
    """Refuse a name in a formula unless it is one of these columns or an assumption, and not both."""
    _refuse_shared_names(costs, columns)
    known_names = dict.fromkeys([*columns, *costs._assumed])
    for cell in cells_in(costs):
        cell._point_at_unknown(known_names)


def _refuse_shared_names(costs: CostMatrix, columns: Collection[Any]) -> None:
    """Refuse a column that has the name of an assumption, since a formula could mean either."""
    for name in columns:
        if str(name) in costs._assumed:
            raise ValueError(
                f"{name!r} is both a column and an assumption. Rename one of them. Only a formula can read an "
                "assumption: plain text in a cell is a column's name."
            )
