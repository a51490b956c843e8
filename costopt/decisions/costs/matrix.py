"""What each decision costs, as the user states it."""

import copy
import warnings
from collections.abc import Collection, Iterable, Mapping, Sequence
from html import escape
from typing import Any, Literal

import numpy as np
import pandas as pd

from costopt._base.arrays import Floats
from costopt._base.ceilings import MAX_ACTIONS, MAX_CLASSES, MAX_COST
from costopt._base.labels import Label, did_you_mean, in_order, listed, plain_label, positions, recoding_hint
from costopt._base.numbers import read_numbers
from costopt._base.tables import CellError, as_table, column_names, column_of
from costopt._base.wording import NO_MATHEMATICS
from costopt.decisions.costs.cells import Assumption, Cell, as_cell, cell_from_json, checked_assumptions
from costopt.decisions.rule import class_scale, theoretical_thresholds

_SIZE_LIMITS = f"It needs at least two of each, and the limits are {MAX_CLASSES} classes and {MAX_ACTIONS} actions."


def _names(labels: Iterable[Any], what: str) -> tuple[Label, ...]:
    if isinstance(labels, str | set | frozenset) or not isinstance(labels, Iterable):
        raise ValueError(f"{what} must be a list of labels in the matrix's order, not {labels!r:.80}.")
    names = tuple(plain_label(label) for label in labels)
    if len(set(names)) < len(names):
        raise ValueError(f"{what} names a label twice: {listed(names)}.")
    return names


def _grid(values: Any) -> tuple[list[list[Any]], Sequence[Any] | None, Sequence[Any] | None]:
    """The cells row by row, with the row and column labels if `values` brings its own."""
    if isinstance(values, pd.DataFrame):
        return values.astype(object).to_numpy().tolist(), list(values.index), list(values.columns)
    if isinstance(values, Mapping) and values and all(isinstance(row, Mapping) for row in values.values()):
        columns = list(dict.fromkeys(label for row in values.values() for label in row))
        for label, row in values.items():
            if len(row) < len(columns):
                lacking = [column for column in columns if column not in row]
                raise ValueError(f"The costs for {label!r} lack {listed(lacking)}. State every cell, zeros too.")
        return [[row[column] for column in columns] for row in values.values()], list(values), columns
    line = list | tuple | np.ndarray
    if isinstance(values, np.ndarray) and values.size > MAX_CLASSES * MAX_ACTIONS:
        raise ValueError(f"The cost matrix has shape {values.shape}. {_SIZE_LIMITS}")
    rows = values.tolist() if isinstance(values, np.ndarray) else values
    if not isinstance(rows, line) or len(rows) == 0 or not all(isinstance(row, line) for row in rows):
        raise ValueError("Costs must be a nested list, a 2-D array, a nested dict or a DataFrame.")
    if len({len(row) for row in rows}) > 1:
        raise ValueError(f"The rows of the cost matrix differ in length: {listed(len(row) for row in rows)}.")
    return [list(row) for row in rows], None, None


def _axis(own: Sequence[Any] | None, given: Iterable[Any] | None, what: str) -> tuple[Label, ...] | None:
    names = None if given is None else _names(given, what)
    if own is None:
        return names
    brought = _names(own, what)
    if names is not None and set(names) != set(brought):
        raise ValueError(f"{what} is {listed(names)}, but the costs are labelled {listed(brought)}. Leave it out.")
    return brought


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
        if rows not in ("true", "predicted"):
            raise ValueError(f"rows must be 'true' or 'predicted', to say what each row stands for, not {rows!r}.")
        grid, down, across = _grid(values)
        if rows == "predicted":
            grid, down, across = [list(column) for column in zip(*grid, strict=True)], across, down
        n_classes, n_actions = len(grid), len(grid[0]) if grid else 0
        if not (2 <= n_classes <= MAX_CLASSES and 2 <= n_actions <= MAX_ACTIONS):
            raise ValueError(f"The cost matrix has {n_classes} classes and {n_actions} actions. {_SIZE_LIMITS}")
        true = _axis(down, classes, "classes") or tuple(range(n_classes))
        taken = _axis(across, actions, "actions") or true
        if (len(true), len(taken)) != (n_classes, n_actions):
            raise ValueError(
                f"With rows={rows!r} the matrix has {n_classes} true classes and {n_actions} actions, but "
                f"{len(true)} classes and {len(taken)} actions are named. Check rows=, classes= and actions=."
            )
        self.classes: tuple[Label, ...] = true
        self.actions: tuple[Label, ...] = taken
        self._cells = [[as_cell(value) for value in row] for row in grid]
        self._other_class_unnamed = False
        self._stated_order = tuple(range(n_classes))  # Binding sorts the classes. This is how the user had them.
        self._assume(assume)
        used = list(dict.fromkeys(name for cell in cells_in(self) for name in cell._names))
        for name in self._assumed:
            if name not in used:
                warnings.warn(f"No formula uses the assumption {name!r}.{did_you_mean(name, used)}", stacklevel=2)

    def _assume(self, given: Mapping[str, Any] | None) -> None:
        self._assumed: dict[str, Assumption] = checked_assumptions({} if given is None else given)
        for cell in cells_in(self):
            _refuse_shared_names(self, columns := cell._columns(self._assumed))
            if not columns:
                cell._value(likely_values(self))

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
                known = f"They assume {listed(self._assumed) or 'nothing'}.{did_you_mean(name, self._assumed)}"
                raise ValueError(f"The costs have no assumption {name!r}. {known}")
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
        return isinstance(other, CostMatrix) and all(
            one == vars(other)[name] for name, one in vars(self).items() if name != "_stated_order"
        )

    def __hash__(self) -> int:
        return hash((self.classes, self.actions))

    def _repr_html_(self) -> str:
        """In a notebook it is a table, with the true classes down the side and the decisions along the top."""
        down, across = stated_order(self)
        table = self.to_frame().iloc[down, across].map(lambda cell: str(cell).removesuffix(".0")).to_html()
        assumptions = "".join(f"<p>{escape(f'{name} = {figure}')}</p>" for name, figure in self._assumed.items())
        return f"<div {NO_MATHEMATICS}>{table}{assumptions}</div>"

    def __repr__(self) -> str:
        assume = f", assume={_stated(self)!r}" if self._assumed else ""
        if self._other_class_unnamed:
            (tn, fp), (fn, tp) = self._cells
            return f"CostMatrix.binary({self.classes[1]!r}, fn={fn!r}, fp={fp!r}, tp={tp!r}, tn={tn!r}{assume})"
        actions = "" if self.actions == self.classes else f", actions={list(self.actions)!r}"
        return f"CostMatrix({self._cells!r}, rows='true', classes={list(self.classes)!r}{actions}{assume})"


def cells_in(costs: CostMatrix) -> list[Cell]:
    """Row by row, with true classes in the rows."""
    return [cell for row in costs._cells for cell in row]


def likely_values(costs: CostMatrix) -> dict[Any, Any]:
    return {name: one.likely for name, one in costs._assumed.items()}


def _stated(costs: CostMatrix) -> dict[str, Any]:
    return {name: one.stated for name, one in costs._assumed.items()}


def relabelled(costs: CostMatrix, classes: Iterable[Label], actions: Iterable[Label]) -> CostMatrix:
    changed = copy.copy(costs)
    changed.classes, changed.actions, changed._other_class_unnamed = tuple(classes), tuple(actions), False
    return changed


def bind(costs: CostMatrix, labels: Sequence[Label], name: str = "y") -> CostMatrix:
    """The same costs in one standard order, with classes spelt as `labels` spells them (True or 1, say).

    However a matrix was written, it binds to the same arrays, so ties fall the same way.
    """
    if not isinstance(costs, CostMatrix):
        raise TypeError(f"costs must be a CostMatrix, such as CostMatrix(values, rows='true'), not {costs!r:.80}.")
    classes, actions = costs.classes, costs.actions
    if costs._other_class_unnamed:
        classes = actions = _name_other_class(classes, labels, name)
    positions(labels, classes, name)
    spelling = {label: label for label in (*classes, *labels)}
    ordered = in_order(spelling[label] for label in classes)
    offered = ordered if set(actions) == set(classes) else actions
    bound = relabelled(costs, ordered, offered)
    bound._cells = [[costs._cells[classes.index(true)][actions.index(taken)] for taken in offered] for true in ordered]
    if not costs._other_class_unnamed:
        bound._stated_order = tuple(ordered.index(classes[position]) for position in costs._stated_order)
    return bound


def stated_order(costs: CostMatrix) -> tuple[list[int], list[int]]:
    """The positions of the classes and of the actions, in the order in which the user wrote them."""
    classes = list(costs._stated_order)
    return classes, classes if costs.actions == costs.classes else list(range(len(costs.actions)))


def named_positive(costs: CostMatrix) -> Label | None:
    """The positive class of a matrix made by `binary`."""
    return costs.classes[1] if costs._other_class_unnamed else None


def _name_other_class(classes: Sequence[Label], labels: Sequence[Label], name: str) -> tuple[Label, Label]:
    placeholder, positive = classes
    others = [label for label in labels if label != positive]
    if any(isinstance(label, float) and not label.is_integer() for label in others) and len(others) > 1:
        raise ValueError(f"{name} looks like a continuous target, with values {listed(labels)}. Pass class labels.")
    if len(others) > 1:
        raise ValueError(
            f"CostMatrix.binary needs {name} to hold the positive label {positive!r} and one other, but it holds "
            f"{listed(labels)}. Labels match by value and type. For more classes, write a full CostMatrix."
            + recoding_hint(labels)
        )
    return (others[0] if others else placeholder), positive


def cost_array(costs: CostMatrix, X: Any = None, n_rows: int | None = None) -> Floats:
    """Shape (classes, actions), or (rows, classes, actions) if any cost differs by row."""
    return array_of(costs, cost_columns(costs, X, n_rows))


def array_of(costs: CostMatrix, columns: Mapping[Any, Floats]) -> Floats:
    """The same, from what `cost_columns` gives."""
    array = np.empty((*np.shape(next(iter(columns.values()), 0)), len(costs.classes), len(costs.actions)))
    values = likely_values(costs) | dict(columns)
    for true, row in enumerate(costs._cells):
        for taken, cell in enumerate(row):
            array[..., true, taken] = cell._value(values)
    return array


def cost_columns(costs: CostMatrix, X: Any, n_rows: int | None = None) -> dict[Any, Floats]:
    names = costs.columns
    if names and X is None:
        raise ValueError(f"The costs read the columns {listed(names)}, so pass X as well.")
    if names or (costs._assumed and hasattr(X, "columns")):
        check_names(costs, column_names(as_table(X)))
    return {name: _cost_column(X, name, n_rows) for name in names}


def check_names(costs: CostMatrix, columns: Collection[str]) -> None:
    """Each name in a formula must be a column or an assumption, and not both."""
    _refuse_shared_names(costs, columns)
    known = dict.fromkeys([*columns, *costs._assumed])
    for cell in cells_in(costs):
        cell._point_at_unknown(known)


def _refuse_shared_names(costs: CostMatrix, columns: Collection[Any]) -> None:
    if shared := [name for name in columns if str(name) in costs._assumed]:
        raise ValueError(
            f"{shared[0]!r} is both a column and an assumption. Rename one of them. Only a formula can read an "
            "assumption: plain text in a cell is a column's name."
        )


def _cost_column(X: Any, name: str | int, n_rows: int | None) -> Floats:
    column = column_of(X, name)
    if column is None:
        raise ValueError(
            f"The cost column {name!r} is not in X. Add it, or correct its name in the cost matrix."
            + did_you_mean(name, column_names(as_table(X)))
            + " For arithmetic, use a Formula." * any(sign in str(name) for sign in "+*/")
        )
    if n_rows is not None and len(column) != n_rows:
        raise ValueError(f"X has {len(column)} rows, but {n_rows} are being costed. They match by position.")
    if column.dtype.kind in "mM":
        raise ValueError(f"The cost column {name!r} holds dates or durations. Convert it to numbers.")
    values = read_numbers(column)[0]
    wrong = np.flatnonzero(~(np.abs(values) <= MAX_COST))
    if len(wrong):
        raise CellError(
            f"The cost column {name!r} must hold finite numbers, but {len(wrong)} rows do not: position {wrong[0]} "
            f"holds {column.iloc[wrong[:1]].tolist()[0]!r}. Fill in or drop those rows.",
            column.iloc[wrong],
            "costs",
        )
    return values


def costs_in_words(costs: CostMatrix, positive: int) -> str:
    """On one line. Two classes are spoken of as `binary` does, with the class at `positive` as the positive one."""
    assumed = ", ".join(f"{name} = {one}" for name, one in costs._assumed.items())
    return _cells_in_words(costs, positive) + f", assuming {assumed}" * bool(assumed)


def _cells_in_words(costs: CostMatrix, positive: int) -> str:
    cells, yes, no = [list(map(str, row)) for row in costs._cells], positive, 1 - positive
    if len(costs.classes) != 2 or costs.actions != costs.classes:
        down, across = stated_order(costs)
        rows = "; ".join(f"{costs.classes[true]}: {', '.join(cells[true][at] for at in across)}" for true in down)
        return f"{rows} (for {', '.join(str(costs.actions[at]) for at in across)})"
    named = {"fn": cells[yes][no], "fp": cells[no][yes], "tp": cells[yes][yes], "tn": cells[no][no]}
    shown = ", ".join(f"{name} {cell}" for name, cell in named.items() if cell != "0" or name[0] == "f")
    return f"{shown} (positive: {costs.classes[yes]})"


def costs_to_json(costs: CostMatrix) -> dict[str, Any]:
    cells = [[cell._json() for cell in row] for row in costs._cells]
    assumed = {"assume": _stated(costs)} if costs._assumed else {}
    return {**assumed, "classes": list(costs.classes), "actions": list(costs.actions), "values": cells}


def costs_from_json(stored: Mapping[str, Any]) -> CostMatrix:
    cells = [[cell_from_json(cell) for cell in row] for row in stored["values"]]
    costs = CostMatrix(cells, rows="true", classes=stored["classes"], actions=stored["actions"])
    costs._assume(stored.get("assume"))
    return costs
