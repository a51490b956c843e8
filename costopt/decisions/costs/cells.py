"""One cell of a cost matrix. Nothing outside this file asks which kind of cell it has."""

from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple, NoReturn, Protocol

import numpy as np

from costopt._base.arrays import NUMBER, Floats
from costopt._base.ceilings import MAX_COST
from costopt._base.labels import did_you_mean, plain_label
from costopt._base.wording import as_stated
from costopt.decisions.costs import formula_tree


class Cell(Protocol):
    """`str` puts it into words. The members are private, since users hold cells too. `assumed` holds names."""

    @property
    def _names(self) -> tuple[str | int, ...]:
        """The columns of X and the assumptions that it reads."""

    def _columns(self, assumed: Collection[str]) -> tuple[str | int, ...]:
        """Those of its names that are columns."""

    def _is_linear(self, assumed: Collection[str]) -> bool:
        """Whether its mean is its value at the columns' means."""

    def _point_at_unknown(self, known: Collection[str]) -> None:
        """If it has a text to point at, raise an error there for a name that is not known."""

    def _value(self, values: Mapping[Any, Any]) -> Any:
        """One number, or one for each row, given each name's value."""

    def _json(self) -> Any: ...


class _Plain:
    """A cell that reads at most a column, as it is."""

    _names: Any

    def _columns(self, assumed: Collection[str]) -> tuple[str | int, ...]:
        return self._names

    def _is_linear(self, assumed: Collection[str]) -> bool:
        return True

    def _point_at_unknown(self, known: Collection[str]) -> None:
        pass


class _NoArithmetic:
    def _refuse(self, *_: Any) -> NoReturn:
        raise TypeError(
            f"A {type(self).__name__} cannot be used in arithmetic. Write the whole cost as the text of one Formula, "
            'such as Formula("amount * 0.6 + 20").'
        )

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __rtruediv__ = _refuse
    __floordiv__ = __rfloordiv__ = __mod__ = __rmod__ = __pow__ = __rpow__ = _refuse
    __neg__ = __pos__ = __abs__ = __lt__ = __gt__ = _refuse


def finite(value: Any, what: str) -> float:
    if not isinstance(value, NUMBER) or isinstance(value, bool) or value != value or abs(value) > MAX_COST:  # type: ignore[operator]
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
        plus = f" {'+' * (self.plus > 0)}{as_stated(self.plus)}" * (self.plus != 0)
        return f"{as_stated(self.times)} × " * (self.times != 1) + str(self.name) + plus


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
        formula_tree.parse(self.text)

    @property
    def _tree(self) -> formula_tree.Node:
        return formula_tree.parse(self.text)

    @property
    def _names(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(one.name for one in formula_tree.names_in(self._tree)))

    def _columns(self, assumed: Collection[str]) -> tuple[str, ...]:
        return tuple(name for name in self._names if name not in assumed)

    def _is_linear(self, assumed: Collection[str]) -> bool:
        return formula_tree.is_linear(self._tree, lambda name: name not in assumed)

    def _point_at_unknown(self, known: Collection[str]) -> None:
        for one in formula_tree.names_in(self._tree):
            if one.name not in known:
                problem = f"names {one.name!r}, which is neither a column nor an assumption."
                raise formula_tree.slip(self.text, one.at, problem + did_you_mean(one.name, known, 0.3))

    def _value(self, values: Mapping[Any, Any]) -> Any:
        return formula_tree.value_of(self.text, values)

    def _json(self) -> dict[str, Any]:
        return {"formula": self.text}

    def __str__(self) -> str:
        return self.text.strip()


def as_cell(value: Any) -> Cell:
    if isinstance(value, Column | Formula):
        return value
    return Column(value) if isinstance(value, str) else Fixed(finite(value, "A cost that names no column"))


def cell_from_json(stored: Any) -> Cell:
    if not isinstance(stored, dict):
        return as_cell(stored)
    if "formula" in stored and len(stored) > 1:
        raise ValueError(f'A cell with a "formula" has no other key, but one is {stored!r:.80}.')
    return Formula(stored["formula"]) if "formula" in stored else Column(**stored)


class Assumption(NamedTuple):
    """For a figure that is known, all three are equal."""

    low: float
    likely: float
    high: float

    @property
    def stated(self) -> float | tuple[float, ...]:
        """As `assume=` takes it."""
        return tuple(self) if self.low < self.high else self.likely

    def __str__(self) -> str:
        return as_stated(self.likely) + f" ({as_stated(self.low)} to {as_stated(self.high)})" * (self.low < self.high)


def checked_assumptions(given: Any) -> dict[str, Assumption]:
    if not isinstance(given, Mapping) or not all(isinstance(name, str) for name in given):
        raise ValueError(f"assume must be a dict by name, such as {{'lgd': (0.4, 0.6, 0.8)}}, not {given!r:.80}.")
    return {name: _checked(name, value) for name, value in given.items()}


def _checked(name: str, given: Any) -> Assumption:
    is_range = isinstance(given, list | tuple) or np.ndim(given) == 1
    values = [finite(one, f"The assumption {name!r}") for one in (given if is_range else [given] * 3)]
    if len(values) != 3 or values != sorted(values):
        raise ValueError(
            f"The assumption {name!r} must be one value, or low, likely and high in that order, not {given!r:.80}."
        )
    return Assumption(*values)
