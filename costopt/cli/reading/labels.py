"""Labels from a file or a flag, where nothing says whether 1 is a number or text."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import pandas as pd

from costopt._base.ceilings import MAX_CLASSES
from costopt._base.labels import Label, listed
from costopt.data.io.files import TableFile
from costopt.data.schema.column_types import level_text

# A whole number that is written back as it came: it has no leading zero, and lies well within int64.
_WHOLE_NUMBER = re.compile(r"0|-?[1-9]\d{0,15}")
# Few tasks have more classes, and a column of measurements nearly always has more values.
_MOST_LIKELY_CLASSES = 20
# Labels are few. This bounds the work on a wrong column, which is refused afterwards.
_MOST_RESPELT = 1000


def read_labels(file: TableFile, column: pd.Series) -> tuple[pd.Series, list[str]]:
    """The column's labels without any that are missing, and a message for each problem with them.

    Only an empty cell, or a mark named with --na, is missing. So NA is a label. A text file's labels become ints if
    all are whole numbers.
    """
    problems = []
    is_missing = column.isna() | column.isin(["", *file.dialect.na])
    if is_missing.any():
        problems.append(
            f"The target {column.name!r} is missing in {is_missing.sum()} rows, "
            f"first on {file.where(is_missing.idxmax())}. Label those rows, or remove them."
        )
    labels = column[~is_missing]

    def place_of(label: Any) -> str:
        return f" ({file.where((labels == label).idxmax())})"

    distinct_labels = labels.unique().tolist()
    if len(distinct_labels) <= MAX_CLASSES:
        problems += near_copies(distinct_labels, place_of)
    if file.is_text and all(_WHOLE_NUMBER.fullmatch(label) for label in distinct_labels):
        return labels.astype("int64"), problems
    return labels, problems


def near_copies(distinct_labels: Iterable[Any], place_of: Callable[[Any], str] | None = None) -> Iterator[str]:
    """A problem for each label that differs from an earlier one only in case, spaces or encoding."""
    first_spellings: dict[str, Any] = {}
    for label in distinct_labels:
        words = unicodedata.normalize("NFKC", str(label)).casefold().split()
        first = first_spellings.setdefault(" ".join(words), label)
        if first != label:
            place = place_of(label) if place_of else ""
            yield (
                f"The target has both {first!r} and {label!r}{place}, which differ "
                "only in case, spaces or encoding. Spell them alike if they are one class, and further apart if not."
            )


def respell(label: Any, known_labels: Sequence[Label]) -> Any:
    """The known label that reads the same as this one, or else this one. So "1" gives the known label 1.

    An exact spelling is preferred to a loose one.
    """
    for spell in (str, _loose_spelling):
        for known_label in known_labels:
            if _reads_the_same(spell(label), spell(known_label)):
                return known_label
    return label


def _reads_the_same(text: str, known_text: str) -> bool:
    """Whether two texts are equal, but for spaces around them and the apostrophe that `costopt predict` may add."""
    bare_text = text.strip()
    if not known_text.startswith("'"):
        bare_text = bare_text.removeprefix("'")
    return bare_text == known_text.strip()


def _loose_spelling(label: Any) -> str:
    """The label as text in which 1 and 1.0 are alike, and so are True and TRUE."""
    return level_text(label).removesuffix(".0")


def respelt(labels: pd.Series, known_labels: Sequence[Label]) -> pd.Series:
    """A column of labels, with each spelt as the known label that reads the same."""
    cells = labels.astype(object)
    spellings = {label: respell(label, known_labels) for label in cells.dropna().unique()[:_MOST_RESPELT]}
    respelt_cells = cells.map(spellings)
    return respelt_cells.where(respelt_cells.notna(), cells)


def require_known(label: Any, known_labels: Sequence[Label], flag: str) -> Label:
    """The known label that a flag names. It is an error if there is none."""
    respelt_label = respell(label, known_labels)
    if respelt_label in known_labels:
        return respelt_label
    message = f"{flag} is {label!r}, but the target's labels are {listed(known_labels)}."
    if len(known_labels) > _MOST_LIKELY_CLASSES:
        message += " That looks like a continuous target, not class labels."
    raise ValueError(message)
