"""A column of categories, and how a new cell finds its level."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from costopt._base.arrays import EXACT_IN_FLOAT64, Floats
from costopt._base.labels import listed
from costopt._base.numbers import MISSING_WORDS
from costopt._base.privacy import without_long_numbers
from costopt.data.schema.column_types.base import NUMBER_TYPES, ColumnType, NotPlain, lost_digits, require_missing
from costopt.data.schema.column_types.levels import level_text, number_in, trimmed_level

UNKNOWN_LEVEL = -1.0  # What `parse` gives for a level that has no code of its own.


@dataclass(frozen=True)
class CategoryColumn(ColumnType):
    """A column of categories. A level's code is its position in `levels`."""

    kind = "category"

    levels: tuple[str, ...] = ()
    values: tuple[Any, ...] = ()  # Each level as a preprocessor gets it.
    dtype: str = "text"  # A preprocessor gets a column of "text", "object", "category" or "ordered".
    missing_as: str | None = None  # The level of a missing cell, if training had a word such as "NA" and no gap.
    any_case: bool = False  # Whether "North" is the level "north". Models before format 4 took it for a new one.
    rare: int | None = None  # The code of a level that is not among `levels`. With None, it counts as missing.
    fill: int | None = None  # The code of a gap. With None, it stays missing.
    hides_digits: bool = False  # Whether the levels have a digest in place of any long number.

    @cached_property
    def coded(self) -> tuple[str, ...]:
        """What each code stands for: the levels, and last "(rare)" if the rare levels have a code of their own."""
        if self.rare != len(self.levels):
            return self.levels
        name = "(rare)"
        while name in self._codes:
            name += "*"
        return *self.levels, name

    def parse(self, column: pd.Series) -> NDArray[Any]:
        """Each cell's position in `levels`, or `UNKNOWN_LEVEL` for a new level, or NaN for a missing cell."""
        levels, level_of_row = self._distinct_levels(column)
        positions = np.array([self._position_of(level) for level in levels], np.float32)
        return positions[level_of_row]

    def encode(self, values: NDArray[Any]) -> list[Floats]:
        """What `parse` gave, with the code `rare` for each new level and `fill` for each gap."""
        rare_code = np.nan if self.rare is None else self.rare
        codes = np.where(values == UNKNOWN_LEVEL, rare_code, values)
        if self.fill is None:
            return [codes]
        return [np.where(np.isnan(values), self.fill, codes)]

    def codes(self, column: pd.Series) -> Floats:
        """Each cell's code: `parse` and `encode` at once."""
        return self.encode(self.parse(column))[0]

    def encode_cell(self, cell: Any) -> Sequence[float]:
        """One cell's code, in a tuple. A number that may have lost digits, or that fits two levels, is `NotPlain`."""
        if type(cell) is str and cell in self._exact_texts:
            return (self._codes[cell],)
        if isinstance(cell, np.generic) and type(cell) in NUMBER_TYPES:
            cell = cell.item()
        if not isinstance(cell, str | int | float) or cell != cell:
            require_missing(cell)
            return (self._code_of(self.missing_as),)
        if isinstance(cell, float) and abs(cell) >= EXACT_IN_FLOAT64:
            raise NotPlain
        if len(self._by_number.get(cell, ())) > 1:  # type: ignore[arg-type]
            raise NotPlain
        return (self._code_of(self._level_of(cell)),)

    def typed(self, column: pd.Series) -> Any:
        """Each cell as its level's entry in `values`. A new level is missing in a Categorical, and otherwise text."""
        levels, level_of_row = self._distinct_levels(column)
        if self.dtype in ("category", "ordered"):
            codes = np.array([self._codes.get(level, -1) for level in levels])
            return pd.Categorical.from_codes(codes[level_of_row], list(self.values), ordered=self.dtype == "ordered")

        value_by_level: dict[str | None, Any] = dict(zip(self.levels, self.values, strict=True))
        value_by_level[None] = np.nan
        values = np.array([value_by_level.get(level, level) for level in levels], object)
        cells = pd.Series(values[level_of_row], index=column.index, dtype=object)
        if self.dtype == "object" or cells.isna().all():
            return cells
        return cells.infer_objects()

    def unseen(self, column: pd.Series) -> pd.Series:
        """The cells whose level is not among `levels`. A preprocessor's column does not list all, so it gives none."""
        if self.values or not self.levels:
            return column[:0]
        levels, level_of_row = self._distinct_levels(column)
        is_new = np.array([bool(level) and level not in self._codes for level in levels])
        return column[is_new[level_of_row]]

    def check(self) -> None:
        valid_codes = {None, *range(len(self.coded))}
        if self.rare not in valid_codes or self.fill not in valid_codes:
            raise ValueError(f"the codes of {self.name!r} are not valid")

    def _position_of(self, level: str | None) -> float:
        """What `parse` gives for this level."""
        if level in self._codes:
            return self._codes[level]
        if level:
            return UNKNOWN_LEVEL
        return np.nan

    def _code_of(self, level: str | None) -> float:
        """What `encode` gives for this level."""
        fallback = self.rare if level else self.fill
        code = self._codes.get(level, fallback)
        return np.nan if code is None else code

    def _distinct_levels(self, column: pd.Series) -> tuple[list[str | None], NDArray[Any]]:
        """The level of each distinct cell, and each row's position in that list.

        A missing cell has the position -1, so its level comes last.
        """
        if isinstance(column.dtype, pd.CategoricalDtype):
            categorical = column.cat.remove_unused_categories().cat
            level_of_row = categorical.codes.to_numpy()
            distinct_cells = categorical.categories
        else:
            level_of_row, distinct_cells = pd.factorize(column)
        if distinct_cells.dtype.kind in "iuf":
            self._require_clear_numbers(distinct_cells)
        levels = [self._level_of(cell) for cell in distinct_cells.tolist()]
        return [*levels, self.missing_as], level_of_row

    def _require_clear_numbers(self, numbers: pd.Index) -> None:
        """Refuse numbers that have lost what told their levels apart, as "01" and "1" do."""
        if numbers.dtype.kind == "f" and self.hides_digits and (np.abs(numbers) >= EXACT_IN_FLOAT64).any():
            raise lost_digits(self.name)
        for number in numbers.tolist():
            levels = self._by_number.get(number, ())
            if len(levels) > 1:
                raise ValueError(
                    f"The column {self.name!r} came as numbers, so {number!r} could be any of the levels "
                    f"{listed(levels)}. Pass it as text."
                )

    def _level_of(self, cell: Any) -> str | None:
        """The level that a cell stands for, or its own text if it is new. Ever looser matches are tried in turn."""
        if type(cell) is str and cell in self._exact_texts:
            return cell
        if self.hides_digits:
            cell = without_long_numbers(level_text(cell))

        text = level_text(cell)
        if text in self._codes:
            return text

        trimmed = trimmed_level(cell)
        if trimmed in self._by_trimmed:
            return self._by_trimmed[trimmed]
        if trimmed.lower() in MISSING_WORDS or trimmed in self.marks:
            return self.missing_as

        # `costopt predict` writes an apostrophe before text that a spreadsheet would run.
        in_any_case = self._by_case.get(trimmed.removeprefix("'").casefold(), [])
        if len(in_any_case) == 1:
            return in_any_case[0]

        # A CSV reader or a spreadsheet turns the level "01" into 1. That can be undone, unless "1" is a level too.
        with_same_number = self._by_number.get(number_in(trimmed), [])
        if len(with_same_number) == 1:
            return with_same_number[0]
        return trimmed

    @cached_property
    def _codes(self) -> dict[str | None, int]:
        return {level: code for code, level in enumerate(self.levels)}

    @cached_property
    def _exact_texts(self) -> set[str]:
        """The levels that a cell with the same text matches at once."""
        return {level for level in self.levels if level_text(level) == level}

    @cached_property
    def _by_trimmed(self) -> dict[str, str]:
        """The levels, by their text without outer spaces."""
        return {level.strip(): level for level in self.levels}

    @cached_property
    def _by_case(self) -> dict[str, list[str]]:
        """The levels that share each text in lower case. It is empty unless `any_case` is set."""
        spellings: dict[str, list[str]] = {}
        if self.any_case:
            for level in self.levels:
                spellings.setdefault(level.casefold(), []).append(level)
        return spellings

    @cached_property
    def _by_number(self) -> dict[float | None, list[str]]:
        """The levels that spell each number. In a column of only true and false, those are 1 and 0."""
        if set(self.levels) <= {"true", "false"}:
            return {int(level == "true"): [level] for level in self.levels}
        spellings: dict[float | None, list[str]] = {}
        for level in self.levels:
            number = number_in(level)
            if number is not None:
                spellings.setdefault(number, []).append(level)
        return spellings
