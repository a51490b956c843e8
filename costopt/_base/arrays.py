"""Array types, seeds, and the few numerical helpers that every layer shares."""

import secrets
from collections.abc import Mapping
from decimal import Decimal
from numbers import Integral, Real
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.floating[Any]]
Ints: TypeAlias = NDArray[np.integer[Any]]
Mask: TypeAlias = NDArray[np.bool_]
NUMBER = Real | Decimal
EXACT_IN_FLOAT64 = 2**53  # A float holds every whole number below this exactly.


class ArrayRecord:
    """A dataclass that is stored as JSON, with lists for its arrays."""

    def to_json(self) -> dict[str, Any]:
        stored = dict(vars(self))
        for name, value in stored.items():
            if isinstance(value, np.ndarray):
                stored[name] = value.tolist()
        return stored

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        fields = {}
        for name, value in stored.items():
            fields[name] = np.array(value, float) if isinstance(value, list) else value
        return cls(**fields)


def whole_number(value: Any, name: str, least: int = 1) -> int:
    """Check that the argument called `name` is a whole number of at least `least`, and give it as an int."""
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < least:
        raise ValueError(f"{name} must be a whole number, {least} or more, not {value!r}.")
    return int(value)


def as_array(values: Any) -> NDArray[Any]:
    """A user's values as an array, in which masked cells are missing and a list's items keep their types."""
    dtype = object if isinstance(values, list | tuple) else None
    return np.asarray(_unmasked(values), dtype=dtype)


def _unmasked(values: Any) -> Any:
    """NaN in place of a masked array's masked cells. NumPy's own conversion would show what lies under the mask."""
    if not np.ma.is_masked(values):
        return values
    kind = values.dtype.kind
    if kind == "f":
        return values.filled(np.nan)
    is_exact_as_float = kind == "b" or (kind in "iu" and np.abs(values.data).max() < EXACT_IN_FLOAT64)
    dtype = float if is_exact_as_float else object
    return values.astype(dtype).filled(np.nan)


def take(values: NDArray[Any] | None, rows: Any) -> NDArray[Any] | None:
    """Some rows of an optional array, such as weights."""
    return None if values is None else values[rows]


def rows_by_code(codes: Ints, n_codes: int) -> list[Ints]:
    """For each code from 0 up, the positions of the rows that have it, in order."""
    ends = np.cumsum(np.bincount(codes, minlength=n_codes))
    return np.split(np.argsort(codes, kind="stable"), ends[:-1])


def mean(values: NDArray[Any], weights: Floats | None) -> float:
    """The weighted mean, or without weights the plain one."""
    return float(np.average(values, weights=weights))


def normalised(values: Floats) -> Floats:
    """The values, scaled to add up to 1."""
    return values / values.sum()


def relative_weights(weights: Floats | None, n_rows: int) -> Floats:
    """Each row's weight, scaled to a mean of 1. Without weights, every row has 1."""
    if weights is None:
        return np.ones(n_rows)
    return weights / weights.mean()


def divisor(value: Any) -> Any:
    """The value, or 1 if it is 0. It suits a scale, which is 0 only where all that it scales is 0 too."""
    return 1.0 if value == 0 else value


def by_class(margins: Floats) -> Floats:
    """Margins with a column for each class. With two classes, XGBoost and scikit-learn give only the second's."""
    if margins.ndim == 1:
        return np.column_stack([np.zeros_like(margins), margins])
    return margins


def row_sums(values: Floats) -> Floats:
    """The sums along the last axis."""
    # NumPy reduces a short last axis several times more slowly than it multiplies by ones.
    return values @ np.ones(values.shape[-1], values.dtype)


def log_softmax(margins: Floats) -> Floats:
    """Log probabilities, from margins by row and class."""
    # The work is done on a transposed copy, since NumPy is slow to reduce a short last axis.
    class_rows = np.array(margins.T, dtype=float, order="C")
    class_rows -= class_rows.max(axis=0)
    class_rows -= np.log(np.exp(class_rows).sum(axis=0))
    return class_rows.T


def softmax(margins: Floats) -> Floats:
    """Probabilities, from margins by row and class."""
    return np.exp(log_softmax(margins))


def seed_from(random_state: Any) -> int:
    """One whole number for a `random_state` of any kind. None gives a new one each time."""
    # A new seed is below 2**31, so that it fits a signed 32-bit integer. NumPy takes a user's up to 2**32.
    if random_state is None:
        return secrets.randbelow(2**31)
    if isinstance(random_state, np.random.RandomState | np.random.Generator):
        return int(random_state.random() * 2**31)
    if not isinstance(random_state, Integral) or not 0 <= int(random_state) < 2**32:
        raise ValueError(f"random_state must be None or a whole number from 0 to 2**32 - 1, not {random_state!r}.")
    return int(random_state)
