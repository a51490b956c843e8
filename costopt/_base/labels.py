"""Labels, weights and groups: checked once, then carried as positions."""

import difflib
import warnings
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from costopt._base.arrays import Floats, Ints, unmasked
from costopt._base.ceilings import MAX_CLASSES
from costopt._base.numbers import read_numbers

Label: TypeAlias = str | int | float | bool


def plain_label(value: Any) -> Label:
    label = value.item() if isinstance(value, np.generic) else value
    if isinstance(label, complex):
        raise ValueError(f"Complex data not supported, as in the label {value!r}.")
    if not isinstance(label, str | int | float) or label != label:
        raise ValueError(f"Unknown label type: {value!r}. A label must be text, a number or a boolean.")
    return label


def in_order(labels: Iterable[Label]) -> tuple[Label, ...]:
    """Sorted as scikit-learn sorts classes, with numbers before text if there are both."""
    return tuple(sorted(labels, key=lambda label: (isinstance(label, str), label)))


def listed(values: Iterable[Any], most: int = 10) -> str:
    shown = [repr(value) for value in values]
    return ", ".join(shown[:most]) + (f" and {len(shown) - most} more" if len(shown) > most else "")


def did_you_mean(name: Any, known: Iterable[Any], least_likeness: float = 0.6) -> str:
    """A sentence that names the nearest of `known`, whatever its case, or nothing if none is alike."""
    by_lower = {str(one).lower(): one for one in known}
    nearest = difflib.get_close_matches(str(name).lower(), by_lower, 1, least_likeness)
    return f" Did you mean {by_lower[nearest[0]]!r}?" if nearest else ""


def label_array(labels: Sequence[Label]) -> NDArray[Any]:
    """An array that gives each label back as it is. NumPy alone would turn 1 into '1' beside text."""
    kinds = {type(label) for label in labels}
    return np.array(labels, dtype=None if len(kinds) == 1 and kinds != {str} else object)


def one_per_row(values: Any, name: str, n_rows: int | None) -> Any:
    if not isinstance(values, pd.Series | pd.Index | pd.api.extensions.ExtensionArray):
        values = np.asarray(unmasked(values), dtype=object if isinstance(values, list | tuple) else None)
        if values.ndim == 2 and values.shape[1] == 1:
            values = values[:, 0]
        if values.ndim != 1:
            raise ValueError(f"{name} should be a 1d array, with one value per row, but has shape {values.shape}.")
    if n_rows is not None and len(values) != n_rows:
        raise ValueError(f"{name} has {len(values)} values for {n_rows} rows. They match by position.")
    return values


def factorize_labels(y: Any, name: str = "y", n_rows: int | None = None) -> tuple[Ints, list[Label]]:
    """The distinct labels, and each row's position among them."""
    if y is None:
        raise ValueError(f"This requires {name} to be passed, but the target {name} is None.")
    codes, distinct = pd.factorize(one_per_row(y, name, n_rows))
    if len(codes) == 0:
        raise ValueError(f"{name} is empty: there are 0 samples.")
    if codes.min() < 0:
        missing = np.flatnonzero(codes < 0)
        raise ValueError(
            f"{name} has {len(missing)} missing labels (NaN), the first at position {missing[0]}. "
            "Drop those rows or label them."
        )
    if len(distinct) > MAX_CLASSES:
        raise ValueError(
            f"{name} has {len(distinct):,} distinct values, and the limit is {MAX_CLASSES} classes. "
            "It looks like a continuous target or an identifier: pass class labels."
        )
    return codes, [plain_label(label) for label in distinct]


def positions(labels: Sequence[Label], known: Sequence[Label], name: str, kind: str = "classes") -> Ints:
    """Where each label stands in `known`, matched by value."""
    index = {label: position for position, label in enumerate(known)}
    unknown = [label for label in labels if label not in index]
    if unknown:
        continuous = any(isinstance(label, float) and not label.is_integer() for label in unknown)
        raise ValueError(
            f"{name} has labels that the cost matrix lacks: {listed(unknown)}. Its {kind} are {listed(known)}. "
            + (
                "This looks like a continuous target: pass class labels."
                if continuous
                else f"Labels match by value and type, so correct them or name them in the matrix's {kind}."
            )
            + recoding_hint(labels)
        )
    return np.array([index[label] for label in labels], dtype=np.intp)


def recoding_hint(labels: Sequence[Label]) -> str:
    hint = " Some of scikit-learn's tools recode labels to 0, 1, 2...: inside those, state the costs in such codes."
    return hint if set(labels) == set(range(len(labels))) else ""


def encode_labels(y: Any, known: Sequence[Label], name: str = "y", n_rows: int | None = None) -> Ints:
    codes, distinct = factorize_labels(y, name, n_rows)
    return positions(distinct, known, name)[codes]


def require_several_classes(y: Ints, classes: Sequence[Label]) -> None:
    counts = np.bincount(y, minlength=len(classes))
    if np.count_nonzero(counts) < 2:
        raise ValueError(
            f"The rows that count hold one class only, {classes[y[0]]!r}. Learning needs examples of two or more."
        )
    if absent := [label for label, count in zip(classes, counts, strict=True) if count == 0]:
        warnings.warn(
            f"No training row has the class {listed(absent)}, so its probability will be near zero.", stacklevel=2
        )


def check_weights(sample_weight: Any, n_rows: int, may_all_be_zero: bool = False) -> Floats | None:
    if sample_weight is None:
        return None
    values = one_per_row(sample_weight, "sample_weight", n_rows)
    weights = read_numbers(pd.Series(values, name=getattr(values, "name", None) or "sample_weight"))[0]
    wrong = np.flatnonzero(~(np.isfinite(weights) & (weights >= 0)))
    if len(wrong):
        raise ValueError(f"sample_weight must be finite numbers, none negative. See position {wrong[0]}.")
    if not weights.any() and not may_all_be_zero:
        raise ValueError("Every sample_weight is zero. At least one row needs a non-zero weight.")
    return weights


def check_groups(groups: Any, n_rows: int) -> Ints | None:
    return None if groups is None else factorize_groups(one_per_row(groups, "groups", n_rows), sort=True)[0]


def factorize_groups(groups: Any, sort: bool = False) -> tuple[Ints, Any]:
    """Each row's position among the distinct groups, and those."""
    codes, distinct = pd.factorize(groups, sort=sort)
    if codes.min() < 0:
        raise ValueError(f"groups is missing at position {codes.argmin()}. Give such rows a group of their own.")
    return codes, distinct
