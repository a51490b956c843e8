"""Columns as the float32 matrix that XGBoost reads.

Levels get codes of our own, because XGBoost 3.2 confuses non-ASCII categories and refuses unseen ones.
"""

import re
import unicodedata
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype
from scipy import sparse

from costopt.decisions.arrays import Floats
from costopt.decisions.labels import listed
from costopt.decisions.limits import MAX_LEVELS
from costopt.decisions.tables import Table

Values: TypeAlias = Any  # a float32 array or CSR matrix

_NUMBERS = {"floating", "integer", "mixed-integer-float", "decimal", "boolean", "empty"}
_TIMES = {"datetime64", "datetime", "date", "timedelta64", "timedelta", "time", "period"}
_TRUTH = {"true": 1.0, "false": 0.0}


def level_text(value: Any) -> str:
    """Levels match as text, so that 3, 3.0 and "3" are one level however they travelled. "03" is another."""
    if isinstance(value, Real) and not isinstance(value, bool) and float(value).is_integer():
        return str(int(value))  # type: ignore[call-overload]
    text = unicodedata.normalize("NFC", str(value))  # An accent may be a character of its own, as macOS writes it.
    return text.lower() if text.lower() in _TRUTH else text


def holds_numbers(column: pd.Series) -> bool:
    return not isinstance(column.dtype, pd.CategoricalDtype) and infer_dtype(column, skipna=True) in _NUMBERS


def as_numbers(column: pd.Series, name: str) -> Floats:
    """A column that held numbers in training, whatever its type is now."""
    if column.dtype.kind in "biuf":
        return column.to_numpy(float, na_value=np.nan)
    _refuse_unusable(column, name)
    codes, distinct = pd.factorize(column)
    spelt = pd.Series([_TRUTH.get(str(value).strip().lower(), value) for value in distinct], dtype=object)
    numbers = pd.to_numeric(spelt, errors="coerce").to_numpy(float, na_value=np.nan)
    if words := [value for value in spelt[np.isnan(numbers)] if str(value).strip()]:
        raise ValueError(
            f"The column {name!r} held numbers in training, but now holds {listed(words, 5)}. "
            "Correct these values, or make them missing."
        )
    return np.append(numbers, np.nan)[codes]


@dataclass(frozen=True)
class Encoder:
    """`levels` has the known levels of each categorical column, by position.

    XGBoost reads a sparse matrix's zeros as missing and a dense one's as 0, so input always takes the training form.
    """

    names: tuple[str, ...]
    levels: Mapping[int, tuple[str, ...]]
    is_sparse: bool

    @classmethod
    def fit(cls, table: Table, names: Sequence[str]) -> "Encoder":
        if sparse.issparse(table):
            return cls(tuple(names), {}, True)
        levels = {}
        for position, (name, (_, column)) in enumerate(zip(names, table.items(), strict=True)):
            _refuse_unusable(column, name)
            if not holds_numbers(column):
                levels[position] = _levels(column, name)
        return cls(tuple(names), levels, False)

    @property
    def feature_types(self) -> list[str] | None:
        return ["c" if position in self.levels else "q" for position in range(len(self.names))] if self.levels else None

    def transform(self, table: Table) -> Values:
        with np.errstate(over="ignore"):
            if sparse.issparse(table) and self.is_sparse:
                values = table.astype(np.float32)
            else:
                values = self._dense(pd.DataFrame(table.toarray()) if sparse.issparse(table) else table)
                values = sparse.csr_matrix(values) if self.is_sparse else values
        if self.is_sparse:
            values.sum_duplicates()
            values.eliminate_zeros()
        infinite = np.isinf(values.data if self.is_sparse else values)
        if infinite.any():
            columns = np.unique(values.indices[infinite]) if self.is_sparse else np.flatnonzero(infinite.any(axis=0))
            raise ValueError(
                f"The column {listed(self.names[column] for column in columns)} holds infinite values, or values too "
                "large for float32. Replace them with a finite number, or with NaN for missing."
            )
        return values

    def _dense(self, frame: pd.DataFrame) -> Floats:
        plain = [
            position
            for position, dtype in enumerate(frame.dtypes.tolist())
            if isinstance(dtype, np.dtype) and dtype.kind in "biuf" and position not in self.levels
        ]
        if len(plain) == frame.shape[1]:
            return np.ascontiguousarray(frame.to_numpy(np.float32))
        values = np.empty(frame.shape, np.float32)
        values[:, plain] = frame.iloc[:, plain].to_numpy(np.float32)
        for position in sorted(set(range(frame.shape[1])) - set(plain)):
            column = frame.iloc[:, position]
            is_category = position in self.levels
            values[:, position] = (
                self._codes(column, position) if is_category else as_numbers(column, self.names[position])
            )
        return values

    def _codes(self, column: pd.Series, position: int) -> Floats:
        if isinstance(column.dtype, pd.CategoricalDtype) and len(column.dtype.categories) <= len(column):
            found, distinct = column.array.codes, column.dtype.categories
        else:
            found, distinct = column.array.factorize()
        known = self._code_of[position]
        if distinct.dtype.kind in "iuf":
            known = self._codes_of_numbers(position, distinct.tolist())
        return np.array([*(known.get(level_text(value), np.nan) for value in distinct.tolist()), np.nan], "f")[found]

    def _codes_of_numbers(self, position: int, numbers: list[float]) -> dict[str, int]:
        """A CSV reader turns the level "01" into 1. That can be undone, unless "1" is a level too."""
        spellings = self._spellings[position]
        for number in numbers:
            if len(alike := spellings.get(number, ())) > 1:
                raise ValueError(
                    f"The column {self.names[position]!r} came as numbers, so {number!r} could be any of the levels "
                    f"{listed(alike)}. Pass it as text."
                )
        known = self._code_of[position]
        return {level_text(number): known[spellings[number][0]] for number in numbers if number in spellings}

    @cached_property
    def _spellings(self) -> dict[int, dict[float, list[str]]]:
        by_column: dict[int, dict[float, list[str]]] = {position: {} for position in self.levels}
        for position, levels in self.levels.items():
            for level in levels:
                if re.fullmatch(r"[-+]?(\d{1,300}(\.\d*)?|\.\d+)(e[-+]\d+)?|-?inf", level):
                    number = int(level) if level.lstrip("+-").isdigit() else float(level)
                    by_column[position].setdefault(number, []).append(level)
        return by_column

    @cached_property
    def _code_of(self) -> dict[int, dict[str, int]]:
        return {position: {level: code for code, level in enumerate(own)} for position, own in self.levels.items()}

    def to_json(self) -> dict[str, Any]:
        columns = [{"name": name, "levels": self.levels.get(position)} for position, name in enumerate(self.names)]
        return {"columns": columns, "sparse": self.is_sparse}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Encoder":
        columns = stored["columns"]
        levels = {index: tuple(one["levels"]) for index, one in enumerate(columns) if one["levels"] is not None}
        return cls(tuple(one["name"] for one in columns), levels, stored["sparse"])


def _refuse_unusable(column: pd.Series, name: str) -> None:
    content = infer_dtype(column.dtype.categories if isinstance(column.dtype, pd.CategoricalDtype) else column)
    if content in _TIMES or column.dtype.kind in "mM":
        raise ValueError(
            f"The column {name!r} holds dates or durations. Turn it into numbers, such as days since a start or the "
            "month, or list it in ignore."
        )
    if content == "complex":
        raise ValueError(f"Complex data not supported, as in the column {name!r}. Split it into two real columns.")


def _levels(column: pd.Series, name: str) -> tuple[str, ...]:
    try:
        distinct = column.dropna().unique()
    except TypeError as error:
        raise TypeError(
            f"The column {name!r} holds lists or other containers, but each argument must be a string or a number. "
            "Flatten it, or list it in ignore."
        ) from error
    if len(distinct) > MAX_LEVELS:
        raise ValueError(
            f"The column {name!r} has {len(distinct):,} levels, and the limit is {MAX_LEVELS:,}. If it is an "
            "identifier, list it in ignore. Otherwise convert it to numbers, or encode it with a preprocessor."
        )
    return tuple(sorted({level_text(value) for value in distinct.tolist()}))


def warn_about_suspect_columns(table: Table, encoder: Encoder) -> None:
    """Identifiers, and numbers that a stray word has turned into text."""
    n_rows = table.shape[0]
    if encoder.is_sparse or n_rows < 30:
        return
    for position, name in enumerate(encoder.names):
        levels = encoder.levels.get(position)
        if levels is not None and len(levels) >= 20:
            words = [
                level for level, number in zip(levels, pd.to_numeric(levels, "coerce"), strict=True) if np.isnan(number)
            ]
            if 0 < len(words) <= len(levels) / 5:
                warnings.warn(
                    f"The column {name!r} is mostly numbers, but {listed(words, 5)} makes it text, so each value "
                    "counts as a category. Convert it with pd.to_numeric(..., errors='coerce').",
                    stacklevel=2,
                )
                continue
        if len(levels) > 0.9 * n_rows if levels is not None else _counts_rows(table.iloc[:, position], name):
            warnings.warn(
                f"The column {name!r} looks like a row identifier: nearly every row has its own value. It can leak "
                f"the label and cannot help on new rows. Unless it is a real measurement, pass ignore=[{name!r}].",
                stacklevel=2,
            )


def _counts_rows(column: pd.Series, name: str) -> bool:
    if column.dtype.kind not in "iu" or column.hasnans or not column.is_unique:
        return False
    # Distinct by chance is likely for amounts in a wide range, and not for numbers packed this closely.
    packed = float(column.max()) - float(column.min()) < len(column) ** 2 / 20
    return packed or name.lower() == "id" or name.endswith(("_id", " id", "Id", "ID"))
