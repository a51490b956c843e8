"""Labels, weights and groups: checked once, then carried as positions."""

import difflib
import warnings
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from costopt._base.arrays import Floats, Ints, as_array
from costopt._base.ceilings import MAX_CLASSES
from costopt._base.numbers import read_numbers

Label: TypeAlias = str | int | float | bool


def plain_label(value: Any) -> Label:
    """A label as one of Python's own types, which JSON can hold. Anything else, and NaN, is refused."""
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
    """Values for a message, with commas between them. Those after the first `most` are only counted."""
    texts = [repr(value) for value in values]
    first_few = ", ".join(texts[:most])
    if len(texts) > most:
        return f"{first_few} and {len(texts) - most} more"
    return first_few


def did_you_mean(name: Any, known: Iterable[Any], least_likeness: float = 0.6) -> str:
    """A sentence that names the nearest of `known`, whatever its case, or nothing if none is alike.

    Likeness is difflib's ratio, from 0 to 1, and 0.6 is that library's default.
    """
    by_lower_case = {str(candidate).lower(): candidate for candidate in known}
    nearest = difflib.get_close_matches(str(name).lower(), by_lower_case, 1, least_likeness)
    if not nearest:
        return ""
    return f" Did you mean {by_lower_case[nearest[0]]!r}?"


def has_fractions(labels: Iterable[Label]) -> bool:
    """Whether any label is a number that is not whole, which suggests a continuous target."""
    return any(isinstance(label, float) and not label.is_integer() for label in labels)


def label_array(labels: Sequence[Label]) -> NDArray[Any]:
    """An array that gives each label back as it is. NumPy alone would turn 1 into '1' beside text."""
    kinds = {type(label) for label in labels}
    if len(kinds) == 1 and kinds != {str}:
        return np.array(labels)
    return np.array(labels, dtype=object)


def one_per_row(values: Any, name: str, n_rows: int | None) -> Any:
    """Check that the argument called `name` has one value for each row, and give it with one dimension."""
    if not isinstance(values, pd.Series | pd.Index | pd.api.extensions.ExtensionArray):
        values = as_array(values)
        if values.ndim == 2 and values.shape[1] == 1:
            values = values[:, 0]
        if values.ndim != 1:
            raise ValueError(f"{name} should be a 1d array, with one value per row, but has shape {values.shape}.")
    if n_rows is not None and len(values) != n_rows:
        raise ValueError(f"{name} has {len(values)} values for {n_rows} rows. They match by position.")
    return values


def factorize_labels(y: Any, name: str = "y", n_rows: int | None = None) -> tuple[Ints, list[Label]]:
    """Each row's position among the distinct labels, and those labels."""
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
    """Where each label stands in `known`. Labels match as in a dict, so 1 matches 1.0 but not "1".

    A label that is not known is refused. That error calls the labels `name`, and the known ones `kind`.
    """
    position_by_label = {label: position for position, label in enumerate(known)}
    unknown_labels = [label for label in labels if label not in position_by_label]
    if unknown_labels:
        if has_fractions(unknown_labels):
            advice = "This looks like a continuous target: pass class labels."
        else:
            advice = f"Labels match by value and type, so correct them or name them in the matrix's {kind}."
        raise ValueError(
            f"{name} has labels that the cost matrix lacks: {listed(unknown_labels)}. Its {kind} are {listed(known)}. "
            f"{advice}{recoding_hint(labels)}"
        )
    return np.array([position_by_label[label] for label in labels], dtype=np.intp)


def recoding_hint(labels: Sequence[Label]) -> str:
    """A sentence for an error if the labels are 0, 1, 2 and so on, as they are after recoding. Otherwise nothing."""
    if set(labels) != set(range(len(labels))):
        return ""
    return " Some of scikit-learn's tools recode labels to 0, 1, 2...: inside those, state the costs in such codes."


def encode_labels(
    y: Any, known: Sequence[Label], name: str = "y", n_rows: int | None = None, kind: str = "classes"
) -> Ints:
    """Each row's label as its position in `known`. An error calls the labels `name`, and the known ones `kind`."""
    codes, distinct = factorize_labels(y, name, n_rows)
    return positions(distinct, known, name, kind)[codes]


def require_several_classes(y: Ints, classes: Sequence[Label]) -> None:
    """Refuse rows that are all of one class, and warn of any class that has no row."""
    counts = np.bincount(y, minlength=len(classes))
    if np.count_nonzero(counts) < 2:
        raise ValueError(
            f"The rows that count hold one class only, {classes[y[0]]!r}. Learning needs examples of two or more."
        )
    absent_classes = [label for label, count in zip(classes, counts, strict=True) if count == 0]
    if absent_classes:
        warnings.warn(
            f"No training row has the class {listed(absent_classes)}, so its probability will be near zero.",
            stacklevel=2,
        )


def as_named_column(values: Any, default_name: str) -> pd.Series:
    """The values as a Series with a name that an error can quote: their own, if they have one."""
    name = getattr(values, "name", None)
    if not name:
        name = default_name
    return pd.Series(values, name=name)


def check_weights(sample_weight: Any, n_rows: int, may_all_be_zero: bool = False) -> Floats | None:
    """A user's weights as finite numbers, none negative, or None if there are no weights."""
    if sample_weight is None:
        return None
    values = one_per_row(sample_weight, "sample_weight", n_rows)
    weights, _ = read_numbers(as_named_column(values, "sample_weight"))
    wrong_rows = np.flatnonzero(~(np.isfinite(weights) & (weights >= 0)))
    if len(wrong_rows):
        raise ValueError(f"sample_weight must be finite numbers, none negative. See position {wrong_rows[0]}.")
    if not weights.any() and not may_all_be_zero:
        raise ValueError("Every sample_weight is zero. At least one row needs a non-zero weight.")
    return weights


def check_groups(groups: Any, n_rows: int) -> Ints | None:
    """A user's groups as whole numbers from 0, in their sorted order, or None if there are no groups."""
    if groups is None:
        return None
    codes, _ = factorize_groups(one_per_row(groups, "groups", n_rows), sort=True)
    return codes


def factorize_groups(groups: Any, sort: bool = False) -> tuple[Ints, Any]:
    """Each row's position among the distinct groups, and those groups."""
    codes, distinct = pd.factorize(groups, sort=sort)
    if codes.min() < 0:
        raise ValueError(f"groups is missing at position {codes.argmin()}. Give such rows a group of their own.")
    return codes, distinct
