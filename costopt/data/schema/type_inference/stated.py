"""What a user, a file and its flags have said about the columns."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from costopt._base.labels import listed
from costopt._base.numbers import UNKNOWN, NumberFormat, may_be_text, written_cells
from costopt._base.wording import COLUMN_TYPES

KINDS = ("number", "category", "text", "date")
AS_WRITTEN = "as written"  # Never numbers or dates: free text if it holds sentences, and otherwise categories.

# A number that shows its marks, such as 1.234,5. With exactly three decimals it would not show which mark is which.
_EXAMPLE_OF_MARKS = re.compile(r"\d+(?:(?P<thousands>[^\w%])\d{3})*(?P<decimal>[.,])(?:\d\d?|\d{4,})")


@dataclass(frozen=True)
class Stated:
    """What is known of the columns before their cells are looked at."""

    kinds: Mapping[str, str] = field(default_factory=dict)  # By column: one of `KINDS`, or a date's format.
    formats: Mapping[str, NumberFormat] = field(default_factory=dict)  # By column: its marks, if it holds numbers.
    is_strict: bool = False  # Whether a word among numbers or dates is refused. A file's user can name it with --na.
    na: tuple[str, ...] = ()  # The marks for a missing value that the file was read with.
    file: NumberFormat = UNKNOWN  # What was said of the numbers of that whole file.

    @classmethod
    def of(cls, column_types: Any, names: Sequence[str]) -> "Stated":
        """The option `column_types`, checked against the names of X's columns."""
        if isinstance(column_types, Stated):
            return column_types
        if column_types is None:
            return cls()
        if not isinstance(column_types, Mapping):
            raise TypeError(
                f"column_types must be a dict by column, such as {{'zip': 'category'}}, not {column_types!r}."
            )
        entries = {str(name): entry for name, entry in column_types.items()}
        unknown_names = [name for name in entries if name not in names]
        if unknown_names:
            raise ValueError(
                COLUMN_TYPES + f" names {listed(unknown_names)}, which X lacks. Its columns are {listed(names, 30)}."
            )

        kinds = {}
        formats = {}
        for name, entry in entries.items():
            example = _EXAMPLE_OF_MARKS.fullmatch(str(entry))
            if example and example["decimal"] != example["thousands"]:
                kinds[name] = "number"
                formats[name] = NumberFormat(decimal=example["decimal"], thousands=example["thousands"])
            elif isinstance(entry, str) and (entry in (*KINDS, AS_WRITTEN) or is_date_format(entry)):
                kinds[name] = entry
            else:
                raise ValueError(
                    COLUMN_TYPES + f" has {entry!r} for {name!r}. It takes {listed(KINDS)}, an example of a number's "
                    "marks such as '1.234,5', or a date's format such as '%d/%m/%Y'."
                )
        return cls(kinds, formats)

    def in_file(self, source: NumberFormat, names: Sequence[str]) -> "Stated":
        """A copy in which these columns have `source`, the format of numbers that a file and its flags give.

        A column whose marks were stated by an example, such as "1.234,5", keeps those.
        """
        formats = dict.fromkeys(names, source)
        for name, example in self.formats.items():
            formats[name] = replace(example, separator=source.separator)
        return replace(self, formats=formats, file=source)


def is_date_format(kind: str | None) -> bool:
    """Whether a stated kind is a format such as "%d/%m/%Y"."""
    return kind is not None and "%" in kind


def settled_on(cells: Any, stated: Stated) -> Stated:
    """`stated` with the decimal marks that these columns show, so that any few rows are read as all would be.

    `cells` is a frame, or a dict of columns. An array has no text, and so adds nothing.
    """
    if not hasattr(cells, "items"):
        return stated
    formats = dict(stated.formats)
    for name, column in cells.items():
        if not may_be_text(column):
            continue
        shown_format = stated.formats.get(str(name), UNKNOWN).settled(written_cells(column))
        if shown_format.decimal and not shown_format.unclear:
            formats[str(name)] = shown_format
    return replace(stated, formats=formats)
