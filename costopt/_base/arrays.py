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


class ArrayRecord:
    """A dataclass that is stored as JSON, with lists for its arrays."""

    def to_json(self) -> dict[str, Any]:
        return {name: value.tolist() if isinstance(value, np.ndarray) else value for name, value in vars(self).items()}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        return cls(**{name: np.array(one, float) if isinstance(one, list) else one for name, one in stored.items()})


def whole_number(value: Any, name: str, least: int = 1) -> int:
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < least:
        raise ValueError(f"{name} must be a whole number, {least} or more, not {value!r}.")
    return int(value)


def unmasked(values: Any) -> Any:
    """A masked array's masked cells are missing. NumPy's own conversion would show what lies under the mask."""
    if not np.ma.is_masked(values):
        return values
    is_exact = values.dtype.kind in "bf" or (values.dtype.kind in "iu" and np.abs(values.data).max() < 2**53)
    return (values if values.dtype.kind == "f" else values.astype(float if is_exact else object)).filled(np.nan)


def take(values: NDArray[Any] | None, rows: Any) -> NDArray[Any] | None:
    return None if values is None else values[rows]


def mean(values: NDArray[Any], weights: Floats | None) -> float:
    return float(np.average(values, weights=weights))


def normalised(values: Floats) -> Floats:
    return values / values.sum()


def by_class(margins: Floats) -> Floats:
    """With two classes, XGBoost and scikit-learn give one margin, for the second."""
    return np.column_stack([np.zeros_like(margins), margins]) if margins.ndim == 1 else margins


def row_sums(values: Floats) -> Floats:
    # NumPy reduces a short last axis several times more slowly than it multiplies by ones.
    return values @ np.ones(values.shape[-1], values.dtype)


def log_softmax(margins: Floats) -> Floats:
    by_class = np.array(margins.T, dtype=float, order="C")
    by_class -= by_class.max(axis=0)
    by_class -= np.log(np.exp(by_class).sum(axis=0))
    return by_class.T


def softmax(margins: Floats) -> Floats:
    return np.exp(log_softmax(margins))


def seed_from(random_state: Any) -> int:
    if random_state is None:
        return secrets.randbelow(2**31)
    if isinstance(random_state, np.random.RandomState | np.random.Generator):
        return int(random_state.random() * 2**31)
    if not isinstance(random_state, Integral) or not 0 <= int(random_state) < 2**32:
        raise ValueError(f"random_state must be None or a whole number from 0 to 2**32 - 1, not {random_state!r}.")
    return int(random_state)
