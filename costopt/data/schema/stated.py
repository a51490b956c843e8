"""What the user has said of the columns: in `column_types`, or by a file and its flags."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from costopt._base.advice import COLUMN_TYPES
from costopt._base.labels import listed
from costopt._base.numbers import (
    UNKNOWN,
    NumberFormat,
    cells_as_text,
    matches,
    may_be_text,
    plain_floats,
    without_missing_words,
    written_cells,
)
from costopt._base.tables import Table
from costopt.data.features.ranks import EXACT_IN_FLOAT64

KINDS = ("number", "category", "date")
_EXAMPLE = re.compile(r"\d+(?:(?P<thousands>[^\w%])\d{3})*(?P<decimal>[.,])(?:\d\d?|\d{4,})")


@dataclass(frozen=True)
class Stated:
    """A kind is one of `KINDS`, or a date's format. A column's entry in `formats` applies if it holds numbers.

    With `as_in_1_1`, columns are read as that release read them, so that its studies resume.
    """

    kinds: Mapping[str, str] = field(default_factory=dict)
    formats: Mapping[str, NumberFormat] = field(default_factory=dict)
    as_in_1_1: bool = False
    kinds_in_1_1: Mapping[str, str | None] = field(default_factory=dict)  # None for a column that it did not find.

    @classmethod
    def of(cls, column_types: Any, names: Sequence[str]) -> "Stated":
        if isinstance(column_types, Stated):
            return column_types
        if not isinstance(column_types, Mapping | None):
            raise TypeError(
                f"column_types must be a dict by column, such as {{'zip': 'category'}}, not {column_types!r}."
            )
        kinds, formats = {str(name): kind for name, kind in (column_types or {}).items()}, {}
        if unknown := [name for name in kinds if name not in names]:
            raise ValueError(
                COLUMN_TYPES + f" names {listed(unknown)}, which X lacks. Its columns are {listed(names, 30)}."
            )
        for name, kind in kinds.items():
            if (marks := _EXAMPLE.fullmatch(str(kind))) and marks["decimal"] != marks["thousands"]:
                kinds[name], formats[name] = "number", NumberFormat(**marks.groupdict())
            elif not isinstance(kind, str) or (kind not in KINDS and "%" not in kind):
                raise ValueError(
                    COLUMN_TYPES + f" has {kind!r} for {name!r}. It takes {listed(KINDS)}, an example of a number's "
                    "marks such as '1.234,5', or a date's format such as '%d/%m/%Y'."
                )
        return cls(kinds, formats)

    def in_file(self, source: NumberFormat, names: Sequence[str]) -> "Stated":
        """With what a file and its flags say of these columns. A column's own example counts for more."""
        own = {name: replace(one, separator=source.separator) for name, one in self.formats.items()}
        return replace(self, formats=dict.fromkeys(names, source) | own)

    def for_old_study(self, table: Table, weights: Any) -> tuple["Stated", Table, Any]:
        """Itself, the table and the weights as release 1.1 had them, since its studies hold their fingerprints."""
        in_python = {name: one for name, one in self.formats.items() if one.separator is None}
        if len(in_python) < len(self.formats):
            table = pd.DataFrame({name: self._rewritten(column) for name, column in table.items()}, copy=False)
        lost = [name for name, kind in self.kinds_in_1_1.items() if kind is None and name in table]
        kinds = {name: kind for name, kind in self.kinds_in_1_1.items() if kind} | dict(self.kinds)
        return (
            Stated(kinds, in_python, as_in_1_1=True),
            table.drop(columns=lost) if lost else table,
            self._rewritten(weights),
        )

    def _rewritten(self, column: Any) -> Any:
        """That release's command line gave a file's amounts decimal points, and made floats of the plain ones."""
        given = self.formats.get(name := getattr(column, "name", ""), UNKNOWN)
        if given.separator is None or not may_be_text(column) or self.kinds.get(name, "number") != "number":
            return column
        if given.decimal == "," or given.thousands:
            rewritten = column.str.replace(given.thousands or ".", "").str.replace(given.decimal or ".", ".")
            is_amount = ~np.isnan(given.parse(without_missing_words(cells_as_text(column))))
            column = column.mask(is_amount, rewritten) if is_amount.sum() > column.count() / 2 else column
        floats = floats_if_plain(cells_as_text(column))
        return column if floats is None else pd.Series(floats, column.index, name=column.name)


def settled_on(cells: Any, stated: Stated) -> Stated:
    """With the marks that these columns show, so that any few of their rows are read as all of them would be."""
    columns = {str(name): one for name, one in cells.items() if may_be_text(one)} if hasattr(cells, "items") else {}
    found = {name: stated.formats.get(name, UNKNOWN).settled(written_cells(one)) for name, one in columns.items()}
    clear = {name: one for name, one in found.items() if one.decimal and not one.unclear}
    return stated if stated.as_in_1_1 else replace(stated, formats={**stated.formats, **clear})


def floats_if_plain(cells: Any) -> Any:
    """None unless the schema would read the floats just as it reads the text."""
    if (values := plain_floats(cells)) is None:
        values = plain_floats(without_missing_words(cells))
        if values is None or np.isnan(values).all():  # "None" in every row may yet be a level.
            return None
    is_code = (values == np.floor(values)).any() and matches(cells, r"^0\d+$").any()
    is_long = (np.abs(values) >= EXACT_IN_FLOAT64).any() and matches(cells, r"^-?\d{16,}$").any()
    return None if is_code or is_long else values
