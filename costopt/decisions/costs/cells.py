"""One cell of a cost matrix. Nothing outside this file asks which kind of cell it has."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, Protocol

import numpy as np

from costopt._base.arrays import NUMBER, Floats
from costopt._base.labels import plain_label
from costopt._base.limits import MAX_COST


class Cell(Protocol):
    """`str` puts it into words. The members are private, since users hold cells too."""

    @property
    def _columns(self) -> tuple[str | int, ...]:
        """The columns of X that it reads."""

    def _value(self, columns: Mapping[Any, Floats]) -> Any:
        """One number, or one for each row of these columns."""

    def _json(self) -> Any: ...


def _finite(value: Any, what: str) -> float:
    if not isinstance(value, NUMBER) or isinstance(value, bool) or value != value or abs(value) > MAX_COST:  # type: ignore[operator]
        raise ValueError(f"{what} must be a finite number, no larger than {MAX_COST:g}, but is {value!r:.80}.")
    return float(value)


class Fixed(float):
    """The same cost for every row."""

    _columns = ()

    def _value(self, columns: Mapping[Any, Floats]) -> float:
        return float(self)

    def _json(self) -> float:
        return float(self)

    def __str__(self) -> str:
        return f"{self:.10g}"


@dataclass(frozen=True)
class Column:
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
        object.__setattr__(self, "times", _finite(self.times, "A Column's times"))
        object.__setattr__(self, "plus", _finite(self.plus, "A Column's plus"))

    @property
    def _columns(self) -> tuple[str | int, ...]:
        return (self.name,)

    def _value(self, columns: Mapping[Any, Floats]) -> Floats:
        return columns[self.name] * self.times + self.plus

    def _json(self) -> dict[str, Any]:
        return asdict(self)

    def __str__(self) -> str:
        return f"{self.times:.10g} × " * (self.times != 1) + str(self.name) + f" {self.plus:+.10g}" * (self.plus != 0)


def as_cell(value: Any) -> Cell:
    if isinstance(value, Column):
        return value
    return Column(value) if isinstance(value, str) else Fixed(_finite(value, "A cost that names no column"))


def cell_from_json(stored: Any) -> Cell:
    return Column(**stored) if isinstance(stored, dict) else as_cell(stored)
