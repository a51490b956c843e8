"""The kinds of column. Each takes two steps on the way to the trees.

`parse` turns cells of any type into numbers, seconds or the positions of levels, by the column's one format. `encode`
turns those into the matrix's columns, by arithmetic alone.
"""

import re
import unicodedata
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from datetime import UTC, date, datetime, time, timedelta
from functools import cached_property
from numbers import Real
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from costopt._base.arrays import Floats
from costopt._base.labels import listed
from costopt._base.numbers import (
    MISSING_WORDS,
    UNKNOWN,
    NumberFormat,
    cells_as_text,
    matches,
    may_be_text,
    plain_floats,
    read_numbers,
    units_in,
    written_cells,
)
from costopt._base.privacy import digest, without_long_numbers
from costopt._base.tables import CellError
from costopt._base.words import LOWER, SPELLINGS
from costopt.data.features.ranks import EXACT_IN_FLOAT64, rank_of, ranked, slack_of
from costopt.data.schema.dates import (
    DateFormat,
    as_datetime,
    fitting_formats,
    in_utc,
    month_and_day,
    read_dates,
    read_durations,
    zone_changes,
    zone_named,
)

# With at most 300 digits, a whole number is within the range of a float.
_NUMBER = re.compile(r"[-+]?(\d{1,300}(\.\d*)?|\.\d+)([eE][-+]?\d+)?|-?inf")
_PLAIN_NUMBER = re.compile(r"-?\d{1,15}(\.\d+)?", re.ASCII)
_PLAIN_AMOUNT = re.compile(r"[$£€]?(\d{1,15}|[1-9]\d{0,2}(,\d{3}){1,4})(\.\d+)?", re.ASCII)
_NUMBER_TYPES = {float, int, bool, *(np.dtype(code).type for code in "?bhilqBHILQfd")}
_LARGEST_FLOAT32 = float(np.finfo(np.float32).max)
_EPOCH, _SECOND = datetime(1970, 1, 1), timedelta(seconds=1)
_MOST_DAYS = 36_500  # In a longer duration, a float's last digits depend on how it was worked out.
DAY = 86_400
UNKNOWN_LEVEL = -1.0  # What `parse` gives for a level that has no code of its own.
_MOST_TELLING = 200  # Enough distinct dates to have a day above 12.
# A plain number in a column of percentages is suspect at ten times the largest in training, or well past 100%.
_FAR_OUTSIDE, _PAST_THE_WHOLE = 10, 1.5


class NotPlain(Exception):
    """A cell that must be read with its column, where it may get a warning or an error."""


def _missing(cell: Any) -> float:
    """NaN for a cell that is plainly missing."""
    if cell is None or cell is pd.NA or cell is pd.NaT or (isinstance(cell, float) and cell != cell):
        return np.nan
    raise NotPlain


def level_text(value: Any) -> str:
    """Levels match as text, so that 3, 3.0 and "3" are one level however they travelled. "03" is another."""
    if isinstance(value, Real) and not isinstance(value, bool) and float(value).is_integer():
        return str(int(value))  # type: ignore[call-overload]
    if isinstance(value, datetime) and value.tzinfo is None and value.time() == time():
        return value.date().isoformat()
    text = unicodedata.normalize("NFC", str(value))  # An accent may be a character of its own, as macOS writes it.
    return text.lower() if text.lower() in ("true", "false") else text


def trimmed_level(value: Any) -> str:
    return level_text(value.strip() if isinstance(value, str) else value)


def number_in(text: str) -> float | None:
    if not _NUMBER.fullmatch(text):
        return None
    return int(text) if text.lstrip("+-").isdigit() else float(text)


@dataclass(frozen=True)
class ColumnType:
    """`note` says in words how the column is read.

    Cells in `marks` were no such value in training, and are missing. A mark that few rows had is kept as its digest.
    """

    kind: ClassVar[str]
    held = "numbers"
    name: str
    note: str = ""
    marks: tuple[str, ...] = ()

    @property
    def outputs(self) -> tuple[str, ...]:
        """The names of the columns that `encode` gives."""
        return (self.name,)

    def parse(self, column: pd.Series) -> NDArray[Any]:
        """A number for each cell, and NaN for a missing one."""
        raise NotImplementedError

    def encode(self, values: NDArray[Any]) -> list[Floats]:
        """What `parse` gave, as one array for each of `outputs`."""
        return [values]

    def encode_cell(self, cell: Any) -> Sequence[float]:
        """Both steps on one cell, with the same result. It raises `NotPlain` unless that is quick and certain."""
        raise NotPlain

    def typed(self, column: pd.Series) -> Any:
        """The cells as a preprocessor got them in training."""
        raise NotImplementedError

    def check(self) -> None:
        """Raise if a file has given it parts that could not be used."""
        self.encode_cell(None)

    def _is_mark(self, cell: Any) -> bool:
        text = trimmed_level(cell)
        return text in self.marks or digest(text) in self.marks

    def _require_read(self, column: pd.Series, unread: NDArray[np.bool_], advice: str = "") -> None:
        cells = column[unread].astype(object)
        cells = cells[~cells.map(self._is_mark).to_numpy(bool)]
        if len(cells):
            shown = listed(cells.unique().tolist(), 5)
            fault = f"The column {self.name!r} held {self.held} in training, but now holds {shown}."
            raise CellError(f"{fault} Correct these values, or make them missing.{advice}", cells, self.held)

    def to_json(self) -> dict[str, Any]:
        changed = {one.name: getattr(self, one.name) for one in fields(self) if getattr(self, one.name) != one.default}
        changed.pop("given", None)
        return {"type": type(self).__name__.removesuffix("Column").lower(), **changed}


@dataclass(frozen=True)
class Quantity(ColumnType):
    """Numbers, dates or durations.

    The trees get each value less `origin`, or with `knots` its rank. A gap counts as `fill`, if that is set.
    """

    kind = "number"
    knots: tuple[float, ...] = field(default=(), kw_only=True)
    origin: float = field(default=0.0, kw_only=True)
    fill: float | None = field(default=None, kw_only=True)

    def floats(self, column: pd.Series) -> Floats:
        """Dates give whole seconds since 1970, and durations seconds."""
        raise NotImplementedError

    def parse(self, column: pd.Series) -> NDArray[Any]:
        return self.floats(column)

    def encode(self, values: NDArray[Any]) -> list[Floats]:
        return [self.for_trees(self.filled(values))]

    def filled(self, values: Any) -> Any:
        return values if self.fill is None else np.where(np.isnan(values), self.fill, values)

    def for_trees(self, values: Any) -> Any:
        if self.knots:
            return ranked(values, self.knots)
        return values - self.origin if self.origin else values

    def _cell_for_trees(self, value: float) -> float:
        return rank_of(value, self.knots, self.slack) if self.knots else value - self.origin

    def _filled_cell(self, cell: Any) -> float:
        value = self.parse_cell(cell)
        return self.fill if value != value and self.fill is not None else value

    def parse_cell(self, cell: Any) -> float:
        raise NotImplementedError

    def encode_cell(self, cell: Any) -> Sequence[float]:
        value = self._filled_cell(cell)
        if self.has_long_knots and abs(value) >= EXACT_IN_FLOAT64:
            value = int(cell) if isinstance(cell, int | np.integer) else _missing(cell)
        return (self._cell_for_trees(value),)

    @cached_property
    def slack(self) -> float:
        return 0 if self.has_long_knots else slack_of(self.knots)

    @cached_property
    def has_long_knots(self) -> bool:
        """Whether they have more digits than a float holds."""
        return bool(self.knots) and (isinstance(self.knots[0], int) or isinstance(self.knots[-1], int))


@dataclass(frozen=True)
class NumberColumn(Quantity):
    """`written` is the format of training, and `given` what is known of the rows at hand, which is not saved.

    `unit` is the currency or percent sign of training. If training had percentages, `percent` is the largest as a
    share. If its decimal mark was a guess, `largest` is its largest value. `suffix` is a word that followed the
    numbers, such as "month", which may also be in the plural.
    """

    written: NumberFormat = UNKNOWN
    percent: float = 0
    dtype: str | None = None
    given: NumberFormat = UNKNOWN
    unit: str = ""
    largest: float = 0
    suffix: str = ""

    def floats(self, column: pd.Series, is_money: bool = False) -> Floats:
        if column.dtype.kind == "c":
            raise ValueError(f"Complex data not supported, as in the column {self.name!r}.")
        column = column if column.name == self.name else column.rename(self.name)
        # A cell that counted as missing in training says nothing about the marks of the others.
        known = column.mask(column.isin(self._marks_as_cells)) if self.marks else column
        known = without_suffix(known, self.suffix)
        values, unread = read_numbers(known, self.given, self.written, is_money)
        self._require_read(column, unread)
        if may_be_text(known) and plain_floats(text := cells_as_text(known)) is None:
            self._require_unit(pc.unique(text.filter(pa.array(~np.isnan(values)))))
        if (
            self._limit
            and len(far := column[np.abs(values) > self._limit])
            and not matches(written_cells(far), self._sign).all()
        ):
            how = "13.5% was read as 0.135" if self.percent else f"{self.written.unclear!r} was read by a guess"
            cure = "Add the % sign, or divide them by 100" if self.percent else "Write them as then, or train again"
            raise ValueError(
                f"The column {self.name!r} has plain numbers above {self._limit:.3g}, far beyond those of training, "
                f"where {how}. {cure}."
            )
        return values

    def _require_unit(self, text: Any) -> None:
        """A column of plain numbers takes any one currency, since it may well have been in that."""
        found, own = units_in(text), "%" if self.percent else self.unit
        if found and (len(found) > 1 or (found != [own] and (own or found == ["%"]))):
            raise ValueError(
                f"The column {self.name!r} held {f'amounts in {own}' if own else 'plain numbers'} in training, but now "
                f"has {listed(found)}. Convert its values to the unit of training, and write them as then."
            )

    def parse(self, column: pd.Series) -> NDArray[Any]:
        """Floats, or Python's own numbers if the knots have more digits than a float holds."""
        values = self.floats(column)
        if not self.has_long_knots:
            return values
        if column.dtype.kind == "f" and (np.abs(values[np.isfinite(values)]) >= EXACT_IN_FLOAT64).any():
            raise _lost_digits(self.name)
        return exact_numbers(column, values)

    def parse_cell(self, cell: Any) -> float:
        if isinstance(cell, str):
            is_known = self.written.decimal == "." and not self.written.unclear
            if self.given != UNKNOWN or self.written.decimal == "," or self.percent or cell in self.marks:
                raise NotPlain
            if not (_PLAIN_NUMBER.fullmatch(cell) or (is_known and _PLAIN_AMOUNT.fullmatch(cell))):
                raise NotPlain
            if self._limit or (self.unit and cell[0] in "$£€" and cell[0] != self.unit):
                raise NotPlain
            return float(cell.lstrip("$£€").replace(",", ""))
        if type(cell) not in _NUMBER_TYPES:
            return _missing(cell)
        if (
            abs(cell if type(cell) is int else float(cell)) > (self._limit or _LARGEST_FLOAT32)
            or cell in self._marks_as_cells
        ):
            raise NotPlain
        return float(cell)

    @cached_property
    def _marks_as_cells(self) -> list[Any]:
        """A mark such as -999 may come as a number."""
        return [*self.marks, *(number for mark in self.marks if (number := number_in(mark)) is not None)]

    @property
    def _sign(self) -> str:
        """A pattern for the cells that are written as training's were, and so may be as large as they like."""
        return "%" if self.percent else r"\d[.,]\d{3}(\D|$)"

    @cached_property
    def _limit(self) -> float:
        """Plain numbers above it are probably in another unit than training's. 0 is no limit."""
        if self.written.unclear and not self.percent:
            return _FAR_OUTSIDE**2 * self.largest or 999
        return min(_FAR_OUTSIDE * self.percent, _PAST_THE_WHOLE * max(self.percent, 1))

    @property
    def is_plain(self) -> bool:
        """Whether true numbers need no check or change."""
        return not self._limit and len(self._marks_as_cells) == len(self.marks)

    def encode(self, values: NDArray[Any]) -> list[Floats]:
        # A number that float32 cannot hold stays as it is, and the encoder refuses it.
        is_too_large = bool(self.knots) and (np.abs(values.astype(float)) > np.finfo(np.float32).max).any()
        return [values.astype(float)] if is_too_large else super().encode(values)

    def to_json(self) -> dict[str, Any]:
        written = {name: value for name, value in asdict(self.written).items() if value is not None}
        return super().to_json() | {"written": written}

    def typed(self, column: pd.Series) -> Any:
        if column.dtype.kind in "biuf" and self.dtype in (None, str(column.dtype)) and self.is_plain:
            return column
        values = self.floats(column)
        with np.errstate(all="ignore"):
            converted = values.astype(self.dtype or float)
        return converted if converted.dtype.kind == "f" or np.array_equal(converted, values) else values


def _lost_digits(name: str) -> ValueError:
    return ValueError(
        f"The column {name!r} came as floats, which have lost the last digits of its long whole numbers. Pass it as "
        "text, or with the dtype Int64."
    )


def without_suffix(column: pd.Series, suffix: str) -> pd.Series:
    if not suffix or not may_be_text(column):
        return column
    bare = pc.replace_substring_regex(cells_as_text(column), rf"(?i)\s*{suffix}s?$", "")
    return pd.Series(bare.to_numpy(zero_copy_only=False), column.index, object, column.name)


def exact_numbers(column: pd.Series, values: Floats) -> NDArray[Any]:
    """`values` as Python's numbers, with every digit of those that are whole."""
    exact = values.astype(object)
    long = np.flatnonzero(np.isfinite(values) & (np.abs(values) >= EXACT_IN_FLOAT64))
    for row, cell in zip(long, column.iloc[long], strict=True):
        exact[row] = int(number_in(str(cell).strip()) or values[row])
    return exact


@dataclass(frozen=True)
class CategoryColumn(ColumnType):
    """`values` has each level as a preprocessor gets it, in a column of `dtype`.

    A missing cell stands for `missing_as`, if set: training then had that word, such as "NA", and no missing cell.
    The trees get the code `rare` for a level that is not among `levels`, and `fill` for a gap. Without those, both are
    missing. With `hides_digits`, a level has a digest in place of any long number.
    """

    kind = "category"
    levels: tuple[str, ...] = ()
    values: tuple[Any, ...] = ()
    dtype: str = "text"  # or "object", "category" or "ordered"
    missing_as: str | None = None
    any_case: bool = False  # Whether "North" is the level "north". Models before format 4 took it for a new one.
    rare: int | None = None
    fill: int | None = None
    hides_digits: bool = False

    @cached_property
    def coded(self) -> tuple[str, ...]:
        """What each code stands for. The rare levels may have one together."""
        if self.rare != len(self.levels):
            return self.levels
        name = "(rare)"
        while name in self._codes:
            name += "*"
        return *self.levels, name

    def parse(self, column: pd.Series) -> NDArray[Any]:
        rows, cells = _factorized(column)
        return np.array([self._position_of(level) for level in self._levels_of(cells)], "f")[rows]

    def encode(self, values: NDArray[Any]) -> list[Floats]:
        codes = np.where(values == UNKNOWN_LEVEL, np.nan if self.rare is None else self.rare, values)
        return [codes if self.fill is None else np.where(np.isnan(values), self.fill, codes)]

    def codes(self, column: pd.Series) -> Floats:
        """Both steps at once."""
        return self.encode(self.parse(column))[0]

    def check(self) -> None:
        if not {self.rare, self.fill} <= {None, *range(len(self.coded))}:
            raise ValueError(f"the codes of {self.name!r} are not valid")

    def _position_of(self, level: str | None) -> float:
        return self._codes.get(level, UNKNOWN_LEVEL if level else np.nan)

    def _code_of(self, level: str | None) -> float:
        """As `encode` gives it."""
        code = self._codes.get(level, self.rare if level else self.fill)
        return np.nan if code is None else code

    def encode_cell(self, cell: Any) -> Sequence[float]:
        if type(cell) is str and cell in self._exact_texts:
            return (self._codes[cell],)
        cell = cell.item() if isinstance(cell, np.generic) and type(cell) in _NUMBER_TYPES else cell
        if not isinstance(cell, str | int | float) or cell != cell:
            _missing(cell)
            return (self._code_of(self.missing_as),)
        if isinstance(cell, float) and abs(cell) >= EXACT_IN_FLOAT64:
            raise NotPlain
        if len(self._by_number.get(cell, ())) > 1:  # type: ignore[arg-type]
            raise NotPlain
        return (self._code_of(self._level_of(cell)),)

    def typed(self, column: pd.Series) -> Any:
        rows, cells = _factorized(column)
        levels = self._levels_of(cells)
        if self.dtype in ("category", "ordered"):
            codes = np.array([self._codes.get(level, -1) for level in levels])
            return pd.Categorical.from_codes(codes[rows], list(self.values), self.dtype == "ordered")
        spelt: dict[str | None, Any] = dict(zip(self.levels, self.values, strict=True)) | {None: np.nan}
        found = np.array([spelt.get(level, level) for level in levels], object)[rows]
        typed = pd.Series(found, column.index, object)
        return typed if self.dtype == "object" or typed.isna().all() else typed.infer_objects()

    def unseen(self, column: pd.Series) -> pd.Series:
        """The cells whose level training never had. For a preprocessor not all levels are kept, so none are given."""
        if self.values or not self.levels:
            return column[:0]
        rows, cells = _factorized(column)
        return column[np.array([bool(level) and level not in self._codes for level in self._levels_of(cells)])[rows]]

    def _levels_of(self, cells: pd.Index) -> list[str | None]:
        """The level of each distinct cell, or its own text if it is new, and last the level of a missing cell."""
        if cells.dtype.kind == "f" and self.hides_digits and (np.abs(cells) >= EXACT_IN_FLOAT64).any():
            raise _lost_digits(self.name)
        if cells.dtype.kind in "iuf":
            for number in cells.tolist():
                if len(alike := self._by_number.get(number, ())) > 1:
                    raise ValueError(
                        f"The column {self.name!r} came as numbers, so {number!r} could be any of the levels "
                        f"{listed(alike)}. Pass it as text."
                    )
        return [*map(self._level_of, cells.tolist()), self.missing_as]

    def _level_of(self, cell: Any) -> str | None:
        if type(cell) is str and cell in self._exact_texts:
            return cell
        if self.hides_digits:
            cell = without_long_numbers(level_text(cell))
        if (text := level_text(cell)) in self._codes:
            return text
        if (text := trimmed_level(cell)) in self._by_trimmed:
            return self._by_trimmed[text]
        if text.lower() in MISSING_WORDS or text in self.marks:
            return self.missing_as
        # `costopt predict` writes an apostrophe before text that a spreadsheet would run.
        if len(alike := self._by_case.get(text.removeprefix("'").casefold(), [])) == 1:
            return alike[0]
        # A CSV reader or a spreadsheet turns the level "01" into 1. That can be undone, unless "1" is a level too.
        alike = self._by_number.get(number_in(text), [])
        return alike[0] if len(alike) == 1 else text

    @cached_property
    def _codes(self) -> dict[str | None, int]:
        return {level: code for code, level in enumerate(self.levels)}

    @cached_property
    def _exact_texts(self) -> set[str]:
        """The levels that a cell with the same text matches at once."""
        return {level for level in self.levels if level_text(level) == level}

    @cached_property
    def _by_trimmed(self) -> dict[str, str]:
        return {level.strip(): level for level in self.levels}

    @cached_property
    def _by_case(self) -> dict[str, list[str]]:
        spellings: dict[str, list[str]] = {}
        for level in self.levels if self.any_case else ():
            spellings.setdefault(level.casefold(), []).append(level)
        return spellings

    @cached_property
    def _by_number(self) -> dict[float | None, list[str]]:
        if set(self.levels) <= {"true", "false"}:
            return {int(level == "true"): [level] for level in self.levels}
        spellings: dict[float | None, list[str]] = {}
        for level in self.levels:
            if (number := number_in(level)) is not None:
                spellings.setdefault(number, []).append(level)
        return spellings


@dataclass(frozen=True)
class TextColumn(CategoryColumn):
    """Free text, whose words derived columns read. Short text that repeats, such as a job title, has levels too."""

    kind = "text"
    spelling: str = LOWER.name

    def parse(self, column: pd.Series) -> NDArray[Any]:
        return super().parse(column) if self.levels else np.full(len(column), np.nan)

    def encode_cell(self, cell: Any) -> Sequence[float]:
        if not isinstance(cell, str):
            _missing(cell)
        return (self._code_of(self._level_of(cell) if self.levels else None),)

    def check(self) -> None:
        super().check()
        self._level_of("")

    def as_arrow(self, column: pd.Series) -> pa.Array:
        if not isinstance(column.dtype, pd.StringDtype):
            column = self.typed(column)
        text = pa.array(column, pa.large_string(), from_pandas=True)
        return text.combine_chunks() if isinstance(text, pa.ChunkedArray) else text

    def typed(self, column: pd.Series) -> Any:
        """A missing cell is blank text."""
        return column.astype(object).map(_as_text).astype(object)

    def unseen(self, column: pd.Series) -> pd.Series:
        return column[:0]

    def _level_of(self, cell: Any) -> str | None:
        return " ".join(SPELLINGS[self.spelling].words(_as_text(cell)))


def _as_text(cell: Any) -> str:
    return cell if isinstance(cell, str) else "" if pd.isna(cell) is True else level_text(cell)


def _factorized(column: pd.Series) -> tuple[NDArray[Any], pd.Index]:
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = column.cat.remove_unused_categories()
        return column.cat.codes.to_numpy(), column.cat.categories
    return pd.factorize(column)


@dataclass(frozen=True)
class DateColumn(Quantity):
    """The trees get whole seconds since 1970, and the `parts`.

    Those are read on the clock of `zone` if `is_local`, and otherwise on one that is `offset` seconds ahead of UTC.
    """

    kind = "date"
    format: str = "%Y-%m-%d"
    zone: str | None = None
    offset: int = 0
    unit: str = "us"
    parts: tuple[str, ...] = ()
    is_local: bool = False
    is_guess: bool = False  # Training did not show which is the day, so rows that show another order prove it wrong.
    given: str | None = None  # The format of the rows at hand, where they come in parts. It is not saved.

    @property
    def held(self) -> str:  # type: ignore[override]
        return f"dates in the format {self.format}"

    @property
    def outputs(self) -> tuple[str, ...]:
        return self.name, *(f"{self.name} ({part})" for part in self.parts)

    def telling(self, column: pd.Series) -> pd.Series:
        """Some of the cells that the saved format cannot read."""
        cells = column[read_dates(column, DateFormat.given(self.format)).unread].drop_duplicates()
        return cells[~cells.isin(self.marks)].iloc[:: len(cells) // _MOST_TELLING + 1]

    def settled(self, telling: pd.Series) -> "DateColumn":
        """For rows with these cells: in their format, if they show which is the day and the century."""
        formats = fitting_formats(cells_as_text(telling).to_pylist()) if len(telling) else []
        is_clear = len(formats) == 1 and "%y" not in formats[0]
        is_swapped = is_clear and self.is_guess and sorted(formats[0]) == sorted(self.format)
        return replace(self, given=formats[0] if is_clear and not is_swapped else self.format)

    def read(self, column: pd.Series) -> NDArray[np.datetime64]:
        """The instants, in UTC."""
        instants = read_dates(column, DateFormat.given(self.given or self.format))
        if instants.unread.any() and self.given is None:
            other = read_dates(column, DateFormat.given(self.settled(self.telling(column)).given or self.format))
            instants = other if other.unread.sum() < instants.unread.sum() else instants
        advice = " In JSON, write dates as ISO text." if column.dtype.kind in "iuf" else ""
        self._require_read(column, instants.unread, advice)
        has_zone = ~np.isnan(instants.offsets[~np.isnat(instants.clock)])
        if (has_zone != (self.zone is not None)).any():
            warnings.warn(
                f"The column {self.name!r} has times {'without' if self.zone else 'with'} a time zone, unlike in "
                f"training. Those without one are taken to be in {self.zone or 'UTC'}.",
                stacklevel=2,
            )
        return in_utc(instants, zone_named(self.zone))

    def floats(self, column: pd.Series) -> Floats:
        instants = self.read(column).astype("datetime64[s]")
        return np.where(np.isnat(instants), np.nan, instants.astype(np.int64))

    @cached_property
    def clock(self) -> tuple[Floats, Floats]:
        """The instants at which the clock changes, and its seconds ahead of UTC before the first and from each on."""
        return zone_changes(self.zone) if self.is_local else (np.empty(0), np.array([float(self.offset)]))

    def encode(self, values: NDArray[Any]) -> list[Floats]:
        changes, offsets = self.clock
        values = self.filled(values)
        return [self.for_trees(values), *self.parts_at(values + offsets[changes.searchsorted(values, "right")])]

    def parse_cell(self, cell: Any) -> float:
        if cell is pd.NaT or not isinstance(cell, str | date):
            return _missing(cell)
        found = as_datetime(cell, self.format)
        if found is None or (found.tzinfo is None) != (self.zone is None):
            raise NotPlain
        return float((found - (_EPOCH.replace(tzinfo=UTC) if self.zone else _EPOCH)) // _SECOND)

    def encode_cell(self, cell: Any) -> Sequence[float]:
        value, (changes, offsets) = self._filled_cell(cell), self.clock
        parts = self.parts_at(value + offsets[changes.searchsorted(value, "right")]) if self.parts else ()
        return self._cell_for_trees(value), *parts

    def parts_at(self, local_seconds: Any) -> list[Any]:
        hours = np.floor(local_seconds / 3600)
        days = np.floor(hours / 24)
        # 1 January 1970 was a Thursday, and Monday is 0. On floats, NumPy's % is several times slower than this.
        parts = {"weekday": days + 3 - 7 * np.floor((days + 3) / 7), "hour": hours - 24 * days}
        if "month" in self.parts or "day" in self.parts:
            parts["month"], parts["day"] = month_and_day(days)
        return [parts[name] for name in self.parts]

    def typed(self, column: pd.Series) -> Any:
        dates = pd.DatetimeIndex(self.read(column)).as_unit(self.unit)
        return dates if self.zone is None else dates.tz_localize("UTC").tz_convert(zone_named(self.zone))


@dataclass(frozen=True)
class DurationColumn(Quantity):
    held = "durations"
    unit: str = "us"

    def floats(self, column: pd.Series) -> Floats:
        seconds, unread = read_durations(column)
        self._require_read(column, unread, " A bare number has no unit: write '3 days 04:05:06'.")
        return seconds

    def parse_cell(self, cell: Any) -> float:
        if isinstance(cell, timedelta) and not getattr(cell, "nanoseconds", 0) and abs(cell.days) < _MOST_DAYS:
            return float(np.round(cell / _SECOND, 6))
        return _missing(cell)

    def typed(self, column: pd.Series) -> Any:
        return pd.to_timedelta(np.round(self.parse(column) * 1e6), "us").as_unit(self.unit)


@dataclass(frozen=True)
class EmptyColumn(ColumnType):
    """It had no value in training, or none of use, so whatever it holds now counts as missing."""

    kind = "unused"
    dtype: str = "float64"

    def parse(self, column: pd.Series) -> NDArray[Any]:
        return np.full(len(column), np.nan)

    def encode_cell(self, cell: Any) -> Sequence[float]:
        return (np.nan,)

    def typed(self, column: pd.Series) -> Any:
        return pd.Series(np.nan, column.index, self.dtype)


@dataclass(frozen=True)
class RawColumn(ColumnType):
    """Only a preprocessor can read it, as with a column of lists."""

    kind = "category"

    def check(self) -> None:
        """It has no parts."""

    def typed(self, column: pd.Series) -> Any:
        is_loose = column.dtype == object or column.isna().all()
        return column.astype(object).where(column.notna(), np.nan) if is_loose else column


_TYPES = {
    one.__name__.removesuffix("Column").lower(): one
    for one in (NumberColumn, CategoryColumn, TextColumn, DateColumn, DurationColumn, EmptyColumn, RawColumn)
}


def column_from_json(stored: Mapping[str, Any]) -> ColumnType:
    given: dict[str, Any] = {name: tuple(value) if isinstance(value, list) else value for name, value in stored.items()}
    given |= {"written": NumberFormat(**given["written"])} if "written" in given else {}
    return _TYPES[given.pop("type")](**given)
