"""Decide what kind a training column is, from what its user stated and from its cells. No other code does."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import timedelta, timezone
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pandas.api.types import infer_dtype, is_hashable

from costopt._base.arrays import Floats
from costopt._base.ceilings import MAX_LEVELS
from costopt._base.labels import listed
from costopt._base.numbers import (
    MISSING_WORDS,
    PASS_NUMBERS,
    SHEET_ERROR,
    UNKNOWN,
    NumberFormat,
    TwoReadings,
    cells_as_text,
    matches,
    may_be_text,
    parse_amounts,
    plain_floats,
    read_numbers,
    units_in,
    without_missing_words,
    written_cells,
)
from costopt._base.privacy import LONG_NUMBER, digest, without_long_numbers
from costopt._base.tables import CellError
from costopt._base.wording import COLUMN_TYPES, Advice, column_type
from costopt._base.words import FOLDED, is_free_text
from costopt.data.features.ranks import EXACT_IN_FLOAT64
from costopt.data.schema import dates
from costopt.data.schema.column_types import (
    DAY,
    CategoryColumn,
    ColumnType,
    DateColumn,
    DurationColumn,
    EmptyColumn,
    NumberColumn,
    RawColumn,
    TextColumn,
    level_text,
    number_in,
    trimmed_level,
    without_suffix,
)
from costopt.data.schema.middles import origin_for

KINDS = ("number", "category", "text", "date")
AS_WRITTEN = "as written"  # Never numbers or dates: free text if it holds sentences, and otherwise categories.
_EXAMPLE = re.compile(r"\d+(?:(?P<thousands>[^\w%])\d{3})*(?P<decimal>[.,])(?:\d\d?|\d{4,})")
_NUMBERS = {"floating", "integer", "mixed-integer-float", "decimal", "boolean", "empty"}
_DATES, _DURATIONS = {"datetime64", "datetime", "date", "period"}, {"timedelta64", "timedelta", "time"}
# With fewer values than this, as in 0, 1, 2 and "3+", a word is a level like the others and not a slip.
_MANY_VALUES = 20
_MOST_DECLARED, _MOST_WORDS_IN_A_LEVEL = 100, 6
_MOST_MARKS = 20  # People have few ways to write "missing". More words than this are content.
_FEWEST_WITH_A_MARK = 20  # A word that fewer rows have in place of a number may be a remark about somebody.
_MOST_CELLS_TRIED = 2_000  # Dates are parsed one by one in each format, so an even sample chooses the format.
_LIST_IN_IGNORE = Advice("list it in ignore", "pass it to --ignore")


@dataclass(frozen=True)
class Stated:
    """A kind is one of `KINDS`, or a date's format. A column's entry in `formats` applies if it holds numbers.

    With `is_strict`, a word among numbers or dates is refused. A file's user can name such a word with --na.
    """

    kinds: Mapping[str, str] = field(default_factory=dict)
    formats: Mapping[str, NumberFormat] = field(default_factory=dict)
    is_strict: bool = False
    na: tuple[str, ...] = ()  # The marks for a missing value that its file was read with.
    file: NumberFormat = UNKNOWN  # What was said of the numbers of that whole file.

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
            elif not isinstance(kind, str) or (kind not in (*KINDS, AS_WRITTEN) and "%" not in kind):
                raise ValueError(
                    COLUMN_TYPES + f" has {kind!r} for {name!r}. It takes {listed(KINDS)}, an example of a number's "
                    "marks such as '1.234,5', or a date's format such as '%d/%m/%Y'."
                )
        return cls(kinds, formats)

    def in_file(self, source: NumberFormat, names: Sequence[str]) -> "Stated":
        """With what a file and its flags say of these columns. A column's own example counts for more."""
        own = {name: replace(one, separator=source.separator) for name, one in self.formats.items()}
        return replace(self, formats=dict.fromkeys(names, source) | own, file=source)


def settled_on(cells: Any, stated: Stated) -> Stated:
    """With the marks that these columns show, so that any few of their rows are read as all of them would be."""
    columns = {str(name): one for name, one in cells.items() if may_be_text(one)} if hasattr(cells, "items") else {}
    found = {name: stated.formats.get(name, UNKNOWN).settled(written_cells(one)) for name, one in columns.items()}
    clear = {name: one for name, one in found.items() if one.decimal and not one.unclear}
    return replace(stated, formats={**stated.formats, **clear})


def floats_if_plain(cells: Any) -> Any:
    """None unless the schema would read the floats just as it reads the text."""
    if (values := plain_floats(cells)) is None:
        values = plain_floats(without_missing_words(cells))
        if values is None or np.isnan(values).all():  # "None" in every row may yet be a level.
            return None
    is_code = matches(cells.filter(pc.starts_with(cells, "0")), r"^0\d+$").any()
    is_long = (np.abs(values) >= EXACT_IN_FLOAT64).any() and matches(cells, r"^-?\d{16,}$").any()
    return None if is_code or is_long else values


def holds_numbers(column: pd.Series) -> bool:
    return infer_dtype(column, skipna=True) in _NUMBERS


@dataclass
class Inference:
    """One column's kind and format, and the `doubts` that its user should hear.

    Without `parse_text`, text is always categories. If the column is a sample, `others` has the telling cells of the
    whole table. One that `is_time` may be dates such as 20240131.
    """

    column: pd.Series
    name: str
    said: Stated = Stated()
    for_preprocessor: bool = False
    parse_text: bool = True
    others: pd.Series | None = None
    is_cost: bool = False
    is_time: bool = False

    def __post_init__(self) -> None:
        self.stated, self._sample = self.said.kinds.get(self.name), self.column
        if self.others is not None:
            is_category = isinstance(self.column.dtype, pd.CategoricalDtype)
            self.column = pd.concat([self.column, self.others], ignore_index=True)
            self.column = self.column.astype("category") if is_category else self.column
        self.doubts: list[str] = []
        self.quotes: list[str] = []  # The cells that the doubts show.
        self.two_readings: str | None = None  # A feature gets a warning of this, and money or time a refusal.

    def as_money(self) -> NumberColumn:
        """For a column that costs or weights are read from."""
        if self._format.unclear:
            raise TwoReadings(self._format.doubt(self.name) + self._to_settle_marks)
        if not may_be_text(self.column):
            return NumberColumn(self.name, written=self._format)
        if len(cells := self.column[self._numbers[1]].astype(object)):
            fault = f"The column {self.name!r} must hold finite numbers, but has {listed(cells.unique().tolist(), 5)}."
            raise CellError(f"{fault} Correct or drop those rows.", cells, "numbers")
        return NumberColumn(self.name, written=self._format, percent=self._percent(), unit=self._unit)

    @cached_property
    def _format(self) -> NumberFormat:
        found = given = self.said.formats.get(self.name, UNKNOWN)
        if may_be_text(self.column) and given.decimal is None:
            text = written_cells(self._distinct)
            # Stating the kind "number" confirms that 1,850 has no decimals.
            found = given.settled(text, NumberFormat(separator="," if self.stated == "number" else None))
            if found.unclear and _are_thousands(text):
                found = replace(found, decimal="," if "." in found.unclear else ".")
        return found if found.decimal else UNKNOWN

    @cached_property
    def _unit(self) -> str:
        text = self._distinct_text
        if len(units := units_in(text.filter(pa.array(~np.isnan(self._format.parse(text)))))) > 1:
            raise ValueError(
                f"The column {self.name!r} mixes {listed(units)}, so its amounts cannot be compared. Convert them to "
                "one unit, or if they are categories pass " + column_type(self.name, "category") + "."
            )
        return "".join(units)

    @cached_property
    def _numbers(self) -> tuple[Floats, NDArray[np.bool_]]:
        return read_numbers(self.column, replace(self._format, unclear=None))

    @property
    def _to_settle_marks(self) -> str:
        in_python = (
            f"{PASS_NUMBERS}, or pass {column_type(self.name, '1.234,5')} or {column_type(self.name, '1,234.5')}"
        )
        return Advice(in_python, PASS_NUMBERS.in_flags) + " to settle it."

    def _percent(self) -> float:
        shares = self._distinct_text.filter(pa.array(matches(self._distinct_text, "%")))
        return _rounded_up(float(np.nan_to_num(np.abs(self._format.parse(shares)), posinf=0).max(initial=0)))

    def decide(self) -> ColumnType:
        found = self._kind()
        if isinstance(found, CategoryColumn) and len(found.levels) > MAX_LEVELS:
            raise ValueError(
                f"The column {self.name!r} has {len(found.levels):,} levels, and the limit is {MAX_LEVELS:,}. If it is "
                "an identifier, " + _LIST_IN_IGNORE + ". Otherwise make it numbers, or encode it with a preprocessor."
            )
        return replace(found, marks=tuple(dict.fromkeys([*found.marks, *self.said.na])))

    def _kind(self) -> ColumnType:
        column, content = self.column, infer_dtype(self.column, skipna=True)
        if content == "complex":
            raise ValueError(
                f"Complex data not supported, as in the column {self.name!r}. Split it into two real columns."
            )
        if column.isna().all():
            return self._empty()
        if column.dtype == object and content != "string" and not all(map(is_hashable, column)):
            if self.for_preprocessor:
                return RawColumn(self.name, "passed to the preprocessor as it is")
            raise TypeError(
                f"The column {self.name!r} holds lists or other containers, but each argument must be a string or a "
                "number. Flatten it, or " + _LIST_IN_IGNORE + "."
            )
        if self.stated == "category":
            return self._category()
        if self.stated in ("text", AS_WRITTEN) or (content == "categorical" and self.stated is None):
            return self._text_or_category()
        if (content in _DURATIONS or column.dtype.kind == "m") and self.stated in (None, "number", "date"):
            return self._duration()
        if self.stated == "number":
            suffix = _suffix_of(self._distinct_text, 1) if may_be_text(column) else ""
            return self._number_before(suffix) if suffix else self._number()
        if self.stated is not None or content in _DATES or column.dtype.kind == "M":
            return self._date()
        if formats := self._formats_of_numbers():
            if len(formats) > 1 and not formats[0].startswith("%Y"):
                raise TwoReadings(
                    f"The column {self.name!r} holds dates in which day and month cannot be told apart. Pass "
                    + (column_type(self.name, formats[0]) + " or " + column_type(self.name, formats[1]) + ".")
                )
            self.stated = formats[0]
            return self._date()
        return self._number_or_codes() if holds_numbers(column) else self._from_text()

    def _number_or_codes(self) -> ColumnType:
        """Whole numbers that repeat as codes do are levels, if they lie in clusters that float32 cannot keep apart."""
        may_be_codes = self.parse_text and not (self.for_preprocessor or self.is_cost or self.is_time)
        values, unread = self._numbers
        known = values[np.isfinite(values)]
        if not may_be_codes or unread.any() or not (np.abs(known) > 2**24).any() or (known % 1).any():
            return self._number()
        n_distinct = len(self._distinct_text)
        n_kept_apart = len(np.unique((known - origin_for(known)).astype(np.float32)))
        if n_kept_apart < 0.95 * n_distinct and n_distinct <= min(len(known) / 3, MAX_LEVELS):
            return self._category("codes with many digits")
        return self._number()

    def _formats_of_numbers(self) -> list[str]:
        """A feature such as 20240131 is in the right order as it is, but 06.2023 is not."""
        if not self.parse_text or self.is_cost or self.column.dtype.kind == "b":
            return []
        for cells in (self.column.iloc[:20].dropna(), None):  # The first few spare most columns the rest.
            cells = self._distinct.iloc[:: len(self._distinct) // _MOST_CELLS_TRIED + 1] if cells is None else cells
            values = pd.to_numeric(cells.astype(object), errors="coerce").to_numpy(float)
            formats = dates.formats_of_numbers(values, *([] if self.is_time else [["%m.%Y"]]))
            if len(values) and not formats:
                return []
        return formats if self.is_time or len(values) >= 6 else []

    def _from_text(self) -> ColumnType:
        if self.parse_text and dates.are_timestamps(self.column):  # The usual long column of distinct text.
            return self._date(is_iso=True)
        text = self._distinct_text
        if len(text) == 0:
            return self._empty() if self.column.dropna().astype(str).str.strip().eq("").all() else self._category()
        if not self.parse_text or not matches(text, r"(?i)\d|^(true|false)$").any():
            return self._text_or_category()
        is_amount = ~np.isnan(self._format.parse(text))
        if not is_amount.all():  # Numbers with the wrong mark must not pass for categories.
            is_amount |= ~np.isnan(parse_amounts(text, "." if self._format.decimal == "," else ","))
        if (is_padded := matches(text, r"^0\d+$")).any():
            return self._codes(text, is_amount, is_padded)
        if self._mostly(text, is_amount):
            return self._number_or_codes()
        suffix = _suffix_of(text)
        if suffix and not self.for_preprocessor:
            return self._number_before(suffix)
        # A fifth is also the largest share of words that `_mostly` takes for marks.
        if is_amount.mean() > 0.8 and len(text) >= _MANY_VALUES:
            words = text.filter(pa.array(~is_amount)).to_pylist()
            self.doubts.append(
                f"The column {self.name!r} is mostly numbers, but {self._quoted(words, 5)} "
                "makes each value a category. Correct those, or if they are codes pass "
                + column_type(self.name, "category")
                + "."
            )
        tried = text[:: -(-len(text) // _MOST_CELLS_TRIED)]
        cells = tried.to_pylist()
        if self._mostly(tried, np.array(list(map(dates.is_duration, cells)))):
            return self._duration()
        if formats := dates.fitting_formats(cells):
            parse = dates.DateFormat(formats[0]).parser()
            if self._mostly(tried, np.array([parse(cell) is not None for cell in cells])):
                return self._date()
        return self._unread_dates(tried) or self._text_or_category()

    def _text_or_category(self) -> ColumnType:
        some = [
            cell for cell in self._distinct.iloc[:: len(self._distinct) // _MOST_CELLS_TRIED + 1] if type(cell) is str
        ]
        n_words = np.mean([len(cell.split()) for cell in some] or [0])
        # A preprocessor that has had no gap in a column of phrases may be reading their words.
        may_be_read = (
            self.for_preprocessor and n_words >= 2 and not self.column.hasnans and self.column.dtype != "category"
        )
        n_filled = int(self.column.count())
        is_text = self.parse_text and (may_be_read or is_free_text(some, n_filled / max(len(self._distinct), 1)))
        if self.for_preprocessor and n_words < 2:  # A preprocessor gets blanks for the gaps of free text only.
            is_text = False
        if self.stated != "text" and not is_text:
            return self._category()
        if self.for_preprocessor:
            return TextColumn(self.name, "free text", spelling=FOLDED.name)
        return TextColumn(self.name, "free text", levels=self._repeated_phrases(), spelling=FOLDED.name)

    def _repeated_phrases(self) -> tuple[str, ...]:
        """Short texts that several rows have, such as job titles, unless nearly all rows have their own."""
        if len(self._distinct) > 0.8 * self._sample.count():
            return ()
        counts = self._sample.value_counts()
        counts = counts.groupby([" ".join(FOLDED.words(level_text(cell))) for cell in counts.index]).sum()
        repeated = counts[counts > 1].nlargest(MAX_LEVELS).index
        short = [phrase for phrase in repeated if 0 < len(phrase.split()) <= _MOST_WORDS_IN_A_LEVEL]
        return tuple(sorted(phrase for phrase in short if not LONG_NUMBER.search(phrase)))

    def _codes(self, text: Any, is_amount: NDArray[np.bool_], is_padded: NDArray[np.bool_]) -> ColumnType:
        """Codes have one length, or are few."""
        lengths = pc.unique(pc.utf8_length(text))
        is_odd = len(text) >= _MANY_VALUES and (len(lengths) > 1 or is_padded.sum() == 1)
        if self._mostly(text, is_amount) and (is_odd or matches(text.filter(pa.array(is_amount)), r"\D").any()):
            self.doubts.append(
                f"The column {self.name!r} looks like numbers, but the leading zero of "
                f"{self._quoted(text.filter(pa.array(is_padded)).to_pylist(), 3)} makes each value a category. "
                "To settle it, pass "
                + (column_type(self.name, "number") + " or " + column_type(self.name, "category") + ".")
            )
        return self._category("codes with leading zeros")

    def _unread_dates(self, text: Any) -> ColumnType | None:
        """As categories, dates teach nothing: new rows have other ones."""
        if len(text) < _MANY_VALUES or self.for_preprocessor:
            return None
        if (example := dates.unread_date(text)) is None:
            return None
        self.doubts.append(
            f"The column {self.name!r} looks like dates, such as {self._quoted([example])}, but no one format reads "
            "them all, so it is not used. Write them as 2021-03-05, or state "
            "their format. If they are categories, pass " + column_type(self.name, "category") + "."
        )
        return EmptyColumn(self.name, "dates that could not be read", (), "object")

    @cached_property
    def _distinct(self) -> pd.Series:
        return pd.Series(self.column.unique(), dtype=self.column.dtype).dropna()

    @cached_property
    def _distinct_text(self) -> Any:
        """Sorted, so that the order of the rows changes nothing."""
        text = pc.unique(without_missing_words(cells_as_text(self._distinct))).drop_null()
        return text.take(pc.sort_indices(text))

    @staticmethod
    def _mostly(text: Any, read: NDArray[np.bool_]) -> bool:
        """Whether the cells that were not read are few enough to be marks for a missing value."""
        words = ~read & matches(text, r"[\pL\pN]") & ~matches(text, SHEET_ERROR)
        if not words.any():
            return bool(read.any())
        return bool(read.sum() >= _MANY_VALUES and words.sum() <= min(_MOST_MARKS, len(text) / 5))

    def _marks(self, unread: NDArray[np.bool_], kind: str) -> tuple[str, ...]:
        cells = self.column[unread].astype(object)
        marks = tuple(sorted(set(map(trimmed_level, cells.unique()))))
        if marks and self.stated is not None:
            raise CellError(
                COLUMN_TYPES + f" says that {self.name!r} holds {kind}, but it has {listed(marks, 5)}. "
                "Correct these values, or make them missing.",
                cells,
                kind.split()[0],
            )
        if marks and self.said.is_strict:
            advice = f" If it holds categories, pass --text {self.name!r}."
            raise CellError(f"The column {self.name!r} has {listed(marks, 5)}.", cells, kind, advice)
        if marks:
            self.doubts.append(
                f"The column {self.name!r} is mostly {kind}, so {self._quoted(marks, 5)} counts as missing, in "
                f"{len(cells):,} rows. If that is wrong, correct those rows or pass "
                + column_type(self.name, "category")
                + "."
            )
        counts = cells.map(trimmed_level).value_counts()
        is_common = counts >= _FEWEST_WITH_A_MARK
        return tuple(mark if is_common[mark] and not LONG_NUMBER.search(mark) else digest(mark) for mark in marks)

    def _quoted(self, cells: Sequence[Any], most: int = 1) -> str:
        self.quotes.append(listed(cells, most))
        return self.quotes[-1]

    def _empty(self) -> ColumnType:
        return EmptyColumn(self.name, "empty in training", (), "float64" if self.column.dtype.kind == "f" else "object")

    def _number(self) -> ColumnType:
        column, written, note, percent = self.column, self._format, "numbers", 0.0
        if not holds_numbers(column):
            note, percent = note + self._how_written(), self._percent()
        values, unread = self._numbers
        marks = self._marks(unread, "numbers")
        dtype = getattr(column.dtype, "numpy_dtype", column.dtype)
        if dtype.kind not in "biuf" or (dtype.kind != "f" and np.isnan(values).any()):
            dtype = np.dtype(float)
        unit = "" if holds_numbers(column) else self._unit
        largest = 0.0
        if written.unclear:
            largest = _rounded_up(float(np.nanmax(np.abs(values))))
            written = replace(written, unclear=re.sub(r"\d", "1", written.unclear))  # Its shape is all that is needed.
        return NumberColumn(self.name, note, marks, written, percent, dtype.name, UNKNOWN, unit, largest)

    def _number_before(self, suffix: str) -> ColumnType:
        """Cells such as "36 months"."""
        bare = replace(self, column=without_suffix(self.column, suffix), others=None)
        column = bare._number()
        self.doubts += bare.doubts
        self.quotes += bare.quotes
        return replace(column, note=f"{column.note}, before the word {suffix!r}", suffix=suffix)  # type: ignore[call-arg]

    def _how_written(self) -> str:
        unit, decimal = self._unit, self._format.decimal
        if self._format.unclear:
            self.two_readings = self._format.doubt(self.name) + self._to_settle_marks
            self.doubts.append(self._format.warning(self.name) + self._to_settle_marks)
            self.quotes.append(self._format.warning(self.name).removeprefix(f"In the column {self.name!r}, ").strip())
        if unit == "%":
            return ", from percentages: 13.5% is 0.135"
        return (f", from amounts in {unit}" if unit else "") + (", with decimal commas" if decimal == "," else "")

    def _category(self, note: str = "categories") -> ColumnType:
        column, dtype = self.column, "object" if self.column.dtype == object else "text"
        cells = self._distinct.tolist()
        if isinstance(column.dtype, pd.CategoricalDtype):
            dtype = "ordered" if column.dtype.ordered else "category"
            cells = column.dtype.categories.tolist() if self.for_preprocessor else cells
        elif self.for_preprocessor and infer_dtype(column, skipna=True) != "string":
            dtype = "category" if holds_numbers(column) else dtype
            cells = sorted(cells) if dtype == "category" else list(map(level_text, cells))
        spelt = {trimmed_level(cell): _storable(cell) for cell in cells}
        # A level that only one row has teaches nothing, and may be somebody's name or number.
        # A preprocessor may rely on a short list of declared categories.
        if not (self.for_preprocessor and dtype in ("category", "ordered") and len(spelt) <= _MOST_DECLARED):
            counts = (column if self.others is None else self.others).value_counts()
            counts = counts.groupby(list(map(trimmed_level, counts.index))).sum()
            spelt = {
                one: value for one, value in spelt.items() if counts.get(one, 2) > 1 or one.lower() in MISSING_WORDS
            }
        # A CSV request turns a word such as NA into a missing cell, which can be undone if nothing else was missing.
        words = sorted(level for level in spelt if level.lower() in MISSING_WORDS)
        missing_as = words[0] if len(words) == 1 and not column.hasnans else None
        if missing_as != "" or not self.for_preprocessor:
            spelt.pop("", None)
        note += f": {len(spelt):,} levels"
        if any(words) and missing_as is None:
            note += f"; a CSV request to a served model cannot tell {listed(filter(None, words))} from missing"
        if not self.for_preprocessor:
            # Whoever states that a column holds categories has said that its codes are to be kept as they are.
            levels = set(spelt if self.stated == "category" else map(without_long_numbers, spelt))
            return CategoryColumn(
                self.name,
                note,
                levels=tuple(sorted(levels)),
                missing_as=missing_as or None,
                any_case=True,
                hides_digits=levels != set(spelt),
            )
        if dtype in ("text", "object"):  # Other text arrives as it is, so a model need not hold it.
            spelt = {level: value for level, value in spelt.items() if _changes_on_the_way(level)}
        return CategoryColumn(self.name, note, (), tuple(spelt), tuple(spelt.values()), dtype, missing_as, True)

    def _date(self, is_iso: bool = False) -> ColumnType:
        column = self.column
        is_typed = is_iso or column.dtype.kind == "M" or infer_dtype(column, skipna=True) in _DATES
        form = self._date_format() if not is_typed or "%" in (self.stated or "") else dates.DateFormat()
        instants = dates.read_dates(column, form)
        marks = self._marks(instants.unread, "dates" if form == dates.DateFormat() else f"dates in the format {form}")
        zone, offset, is_local = None, 0, False
        if not np.isnan(instants.offsets).all():
            # Text keeps offsets and no zone. With the largest, midnight stays on its day all year.
            offset, named = int(np.nanmax(instants.offsets)), None if is_iso else _zone_name(self._distinct)
            zone = named or str(timezone(timedelta(seconds=offset))).removeprefix("UTC") or "UTC"
            is_local = named not in (None, "UTC")
        unit = column.dt.unit if column.dtype.kind == "M" and not isinstance(column.dtype, pd.ArrowDtype) else "us"
        found = DateColumn(self.name, "", marks, str(form), zone, offset, unit, ("weekday", "hour"), is_local)
        seconds = found.floats(column)
        seconds = seconds[~np.isnan(seconds)]
        clock = instants.clock[~np.isnat(instants.clock)]
        has_days = (clock.astype("datetime64[D]") != clock.astype("datetime64[M]")).any()
        has_hours = (clock.astype("datetime64[s]").astype(np.int64) % DAY).any()
        each = zip(found.parts, (has_days, has_hours), found.encode(seconds)[1:], strict=True)
        parts = tuple(part for part, has, values in each if has and np.ptp(values))
        note = "dates" + ("" if form == dates.DateFormat() else f" in the format {form}")
        note += f", with their {' and '.join(parts)}" if parts else ""
        return replace(found, note=note, parts=parts, is_guess=bool(self.two_readings))

    def _date_format(self) -> dates.DateFormat:
        cells = self._distinct_text.to_pylist()
        if "%" in (self.stated or ""):
            form = dates.DateFormat.given(str(self.stated))
        elif holds_numbers(self.column) or all(cell.isdigit() for cell in cells):
            form = dates.DateFormat("%Y%m%d" if len(cells[0].partition(".")[0]) == 8 else "%Y-%m-%d")
        else:
            formats = dates.fitting_formats(cells[:: -(-len(cells) // _MOST_CELLS_TRIED)]) or [
                dates.DateFormat().pattern
            ]
            form = dates.DateFormat(formats[0])
            if len(formats) > 1:
                self.two_readings = (
                    f"The column {self.name!r} holds dates such as {self._quoted([cells[len(cells) // 2]])}, in which "
                    f"day and month cannot be told apart. They are read as {formats[0]}. To settle it, pass "
                    + (column_type(self.name, formats[0]) + " or " + column_type(self.name, formats[1]) + ".")
                )
                self.doubts.append(self.two_readings)
        if "%y" not in form.pattern or form.first_year is not None:
            return form
        years = [found.year for found in map(form.parser(()), cells) if found]
        form = replace(form, first_year=dates.likely_first_year(years or [2000]))
        if self.stated in (None, "date") and years:
            read = [found.year for found in map(form.parser(()), cells) if found]
            self.doubts.append(
                f"The column {self.name!r} has two-digit years, so their century cannot be told. They are read as "
                f"{min(read)} to {max(read)}. To settle it, pass "
                + column_type(self.name, form)
                + ", with the earliest year that they can mean."
            )
        return form

    def _duration(self) -> ColumnType:
        _, unread = dates.read_durations(self.column)
        unit = self.column.dt.unit if isinstance(self.column.dtype, np.dtypes.TimeDelta64DType) else "us"
        marks = self._marks(unread, "durations")
        return DurationColumn(self.name, "durations, in seconds", marks, unit)


def _are_thousands(text: Any) -> bool:
    """Beside cells such as 950, many such as 1.850 are thousands. Decimals would be written 950.000, or else 1.85."""
    is_marked = matches(text, r"\d[.,]\d")
    return bool(is_marked.sum() >= 5 and (matches(text, r"[1-9]\d\d") & ~is_marked).any())


def _zone_name(moments: pd.Series) -> str | None:
    """That of the one named zone that they all have."""
    zones = {getattr(one, "tzinfo", None) for one in (moments if moments.dtype == object else moments.iloc[:1])}
    names = {getattr(zone, "key", None) or getattr(zone, "zone", None) for zone in zones}
    return names.pop() if len(names) == 1 else None


def _storable(cell: Any) -> Any:
    if isinstance(cell, str):
        return cell.strip()
    return cell if isinstance(cell, int | float) and np.isfinite(float(cell)) else level_text(cell)


def _changes_on_the_way(level: str) -> bool:
    return level.lower() in (*MISSING_WORDS, "true", "false") or number_in(level) is not None


def _suffix_of(text: Any, fewest: int = _MANY_VALUES) -> str:
    """The one word that follows the number in all of these cells, in the singular. Few values are as well levels."""
    pattern = r"^[-+]?\d[\d.,]* ?(?P<word>\pL{1,20})$"
    if len(text) < fewest or not matches(text[:20], pattern).all() or not matches(text, pattern).all():
        return ""
    words = {word.lower() for word in pc.extract_regex(text, pattern).field("word").unique().to_pylist()}
    singulars = {word.removesuffix("s") or word for word in words}
    return singulars.pop() if len(singulars) == 1 and not units_in(text) else ""


def _rounded_up(value: float) -> float:
    """To two digits, so that it is no row's own value."""
    if not 0 < value < np.inf:
        return value
    decimals = 1 - int(np.floor(np.log10(value)))
    return round(float(np.ceil(round(value * 10.0**decimals, 6))) / 10.0**decimals, decimals)
