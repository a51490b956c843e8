"""The target column of a file, and labels typed on the command line."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import pandas as pd

from costopt._base.labels import Label, listed
from costopt._base.limits import MAX_CLASSES
from costopt.data.io.files import TableFile
from costopt.data.schema.column_types import level_text


def read_labels(file: TableFile, labels: pd.Series) -> tuple[pd.Series, list[str]]:
    """The labels, and their problems. Only an empty cell, or a mark named with --na, is missing: NA is a label."""
    missing, problems = labels.isna() | labels.isin(["", *file.dialect.na]), []
    if missing.any():
        problems.append(
            f"The target {labels.name!r} is missing in {missing.sum()} rows, first on {file.where(missing.idxmax())}. "
            "Label those rows, or remove them."
        )
    labels = labels[~missing]
    distinct = labels.unique().tolist()
    if len(distinct) <= MAX_CLASSES:
        problems += near_copies(distinct, lambda label: f" ({file.where((labels == label).idxmax())})")
    # Whole numbers that are written back as they came: no leading zero, and well within int64.
    if file.is_text and all(re.fullmatch(r"0|-?[1-9]\d{0,15}", label) for label in distinct):
        return labels.astype("int64"), problems
    return labels, problems


def near_copies(distinct: Iterable[Any], place_of: Callable[[Any], str]) -> Iterator[str]:
    first_spelling: dict[str, Any] = {}
    for label in distinct:
        first = first_spelling.setdefault(" ".join(unicodedata.normalize("NFKC", str(label)).casefold().split()), label)
        if first != label:
            yield (
                f"The target has both {first!r} and {label!r}{place_of(label)}, which differ "
                "only in case, spaces or encoding. Spell them alike if they are one class, and further apart if not."
            )


def respell(label: Any, known: Sequence[Label]) -> Any:
    """The known label that reads the same, since a flag or a file cannot say whether 1 is text or a number."""
    for spelling in (str, lambda one: level_text(one).removesuffix(".0")):
        for one in known:
            if spelling(one).strip() == spelling(label).strip():
                return one
    return label


def require_known(label: Any, known: Sequence[Label], flag: str) -> Label:
    if (found := respell(label, known)) not in known:
        # Few tasks have so many classes, and a column of measurements nearly always has more values.
        hint = " That looks like a continuous target, not class labels." if len(known) > 20 else ""
        raise ValueError(f"{flag} is {label!r}, but the target's labels are {listed(known)}.{hint}")
    return found
