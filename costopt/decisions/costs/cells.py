"""One cell of a cost matrix. Nothing outside this file asks which kind of cell it has."""

from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple, NoReturn, Protocol

import numpy as np

from costopt._base.arrays import NUMBER, Floats
from costopt._base.ceilings import MAX_COST
from costopt._base.labels import did_you_mean, plain_label
from costopt._base.wording import as_stated
from costopt.decisions.costs import formula_parser, formula_tree


class Cell(Protocol):
    """What one action costs for one true class: a number, or a way to work one out for each row.

    `str` puts it into words. The members are private, since users hold cells too. `assumed` is the names of the
    matrix's assumptions.
    """

    @property
    def _names(self) -> tuple[str | int, ...]:
        """The columns of X and the assumptions that it reads."""

    def _columns(self, assumed: Collection[str]) -> tuple[str | int, ...]:
        """Those of its names that are columns."""

    def _is_linear(self, assumed: Collection[str]) -> bool:
        """Whether its mean is its value at the columns' means."""

    def _point_at_unknown(self, known: Collection[str]) -> None:
        """For a formula, raise an error that points at any name not in `known`. Other cells do nothing."""

    def _value(self, values: Mapping[Any, Any]) -> Any:
        """One number, or one for each row, given each name's value."""

    def _json(self) -> Any:
        """What is stored for it. `cell_from_json` reads that."""


class _Plain:
    """The members of `Cell` that a fixed number and a `Column` share, since neither reads an assumption."""

    _names: Any

    def _columns(self, assumed: Collection[str]) -> tuple[str | int, ...]:
        return self._names

    def _is_linear(self, assumed: Collection[str]) -> bool:
        return True

    def _point_at_unknown(self, known: Collection[str]) -> None:
        pass


class _NoArithmetic:
    """Answers arithmetic on a cell, such as `Column("amount") * 2`, with an error that says what to write."""

    def _refuse(self, *_: Any) -> NoReturn:
        raise TypeError(
            f"A {type(self).__name__} cannot be used in arithmetic. Write the whole cost as the text of one Formula, "
            'such as Formula("amount * 0.6 + 20").'
        )

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __rtruediv__ = _refuse
    __floordiv__ = __rfloordiv__ = __mod__ = __rmod__ = __pow__ = __rpow__ = _refuse
    __neg__ = __pos__ = __abs__ = __lt__ = __gt__ = _refuse


def finite(value: Any, what: str) -> float:
    """Check that a value is a number that can be a cost, and give it as a float. `what` names it in the error."""
    is_number = isinstance(value, NUMBER) and not isinstance(value, bool)
    if not is_number or value != value or abs(value) > MAX_COST:
        raise ValueError(f"{what} must be a finite number, no larger than {MAX_COST:g}, but is {value!r:.80}.")
    return float(value)


class Fixed(_Plain, float):
    """The same cost for every row."""

    _names = ()

    def _value(self, values: Mapping[Any, Any]) -> float:
        return float(self)

    def _json(self) -> float:
        return float(self)

    def __str__(self) -> str:
        return as_stated(self)


@dataclass(frozen=True)
class Column(_Plain, _NoArithmetic):
    """A cost that differs by row: `X[name] * times + plus`.

    Parameters
    ----------
    name : str or int
        The column's name, or for an array its position.
    times : float, default=1
        What the column is multiplied by.
    plus : float, default=0
        What is then added.

    Examples
    --------
    >>> import pandas as pd
    >>> from costopt import Column, CostMatrix, mean_cost
    >>> costs = CostMatrix.binary(positive="bad", fn=Column("amount", times=0.5, plus=20), fp=1)
    >>> mean_cost(["bad"], ["good"], costs, X=pd.DataFrame({"amount": [1000]}))
    520.0
    """

    name: str | int
    times: float = 1
    plus: float = 0

    def __post_init__(self) -> None:
        if not isinstance(self.name, str | int | np.integer):
            raise ValueError(f"A Column is named by text or by position, not by {self.name!r:.80}.")
        object.__setattr__(self, "name", plain_label(self.name))
        object.__setattr__(self, "times", finite(self.times, "A Column's times"))
        object.__setattr__(self, "plus", finite(self.plus, "A Column's plus"))

    @property
    def _names(self) -> tuple[str | int, ...]:
        return (self.name,)

    def _value(self, values: Mapping[Any, Any]) -> Floats:
        return values[self.name] * self.times + self.plus

    def _json(self) -> dict[str, Any]:
        return asdict(self)

    def __str__(self) -> str:
        text = str(self.name)
        if self.times != 1:
            text = f"{as_stated(self.times)} × {text}"
        if self.plus > 0:
            text += f" +{as_stated(self.plus)}"
        elif self.plus < 0:
            text += f" {as_stated(self.plus)}"
        return text


@dataclass(frozen=True)
class Formula(_NoArithmetic):
    """A cost that is worked out from columns of X and from the matrix's assumptions.

    Parameters
    ----------
    text : str
        Numbers, names, `+ - * / **`, brackets, `min`, `max` and `abs`. A name with spaces or signs goes between
        backticks. It may be 2,000 characters long and 100 steps deep, and is never run as a program.

    Examples
    --------
    >>> import pandas as pd
    >>> from costopt import CostMatrix, Formula, mean_cost
    >>> costs = CostMatrix.binary("bad", fn=Formula("amount * lgd + 20"), fp=1, assume={"lgd": (0.4, 0.6, 0.8)})
    >>> mean_cost(["bad"], ["good"], costs, X=pd.DataFrame({"amount": [1000]}))
    620.0
    """

    text: str

    def __post_init__(self) -> None:
        if not isinstance(self.text, str):
            raise ValueError(f'A Formula is text, such as "amount * 0.6 + 20", not {self.text!r:.80}.')
        formula_parser.parse(self.text)

    @property
    def _tree(self) -> formula_tree.Node:
        return formula_parser.parse(self.text)

    @property
    def _names(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(use.name for use in formula_tree.names_in(self._tree)))

    def _columns(self, assumed: Collection[str]) -> tuple[str, ...]:
        return tuple(name for name in self._names if name not in assumed)

    def _is_linear(self, assumed: Collection[str]) -> bool:
        return formula_tree.is_linear(self._tree, lambda name: name not in assumed)

    def _point_at_unknown(self, known: Collection[str]) -> None:
        for use in formula_tree.names_in(self._tree):
            if use.name not in known:
                problem = f"names {use.name!r}, which is neither a column nor an assumption."
                # A formula's names are often short forms, such as amt, so a loose match is still worth a hint.
                hint = did_you_mean(use.name, known, least_likeness=0.3)
                raise formula_tree.slip(self.text, use.at, problem + hint)

    def _value(self, values: Mapping[Any, Any]) -> Any:
        return formula_tree.value_of(self._tree, self.text, values)

    def _json(self) -> dict[str, Any]:
        return {"formula": self.text}

    def __str__(self) -> str:
        return self.text.strip()


def as_cell(value: Any) -> Cell:
    """The cell for what a user wrote in a matrix. Plain text is a column's name."""
    if isinstance(value, Column | Formula):
        return value
    if isinstance(value, str):
        return Column(value)
    return Fixed(finite(value, "A cost that names no column"))


def cell_from_json(stored: Any) -> Cell:
    if not isinstance(stored, dict):
        return as_cell(stored)
    if "formula" not in stored:
        return Column(**stored)
    if len(stored) > 1:
        raise ValueError(f'A cell with a "formula" has no other key, but one is {stored!r:.80}.')
    return Formula(stored["formula"])


class Assumption(NamedTuple):
    """A figure that formulas name, with the range that it may have. For one that is known, all three are equal."""

    low: float
    likely: float
    high: float

    @property
    def stated(self) -> float | tuple[float, ...]:
        """The figure or its range, as `assume=` takes it."""
        return tuple(self) if self.low < self.high else self.likely

    def __str__(self) -> str:
        if self.low < self.high:
            return f"{as_stated(self.likely)} ({as_stated(self.low)} to {as_stated(self.high)})"
        return as_stated(self.likely)


def checked_assumptions(assume: Any) -> dict[str, Assumption]:
    """A user's `assume` argument, checked, as an `Assumption` for each name."""
    if not isinstance(assume, Mapping) or not all(isinstance(name, str) for name in assume):
        raise ValueError(f"assume must be a dict by name, such as {{'lgd': (0.4, 0.6, 0.8)}}, not {assume!r:.80}.")
    return {name: _checked_assumption(name, stated) for name, stated in assume.items()}


def _checked_assumption(name: str, stated: Any) -> Assumption:
    is_range = isinstance(stated, list | tuple) or np.ndim(stated) == 1
    figures = stated if is_range else [stated, stated, stated]
    values = [finite(figure, f"The assumption {name!r}") for figure in figures]
    if len(values) != 3 or values != sorted(values):
        raise ValueError(
            f"The assumption {name!r} must be one value, or low, likely and high in that order, not {stated!r:.80}."
        )
    return Assumption(*values)
