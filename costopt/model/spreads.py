"""How each column was spread in training, as shares of a few bins. No bin has a value of a single unit."""

import calendar
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from costopt._base.arrays import Floats, Ints, Mask
from costopt._base.privacy import blurred, without_long_numbers
from costopt._base.words import FOLDED
from costopt.data.schema.column_types import DAY, CategoryColumn, DateColumn, DurationColumn, Quantity, TextColumn
from costopt.data.schema.middles import FEWEST_TO_LEARN, usual_value
from costopt.data.schema.schema import Schema
from costopt.data.units import FEWEST_UNITS, Units
from costopt.model.row_context import labels_of

# The last bins. Only levels can be rare or new.
RARE = -3
NEW = -2
MISSING = -1
_QUANTILES = (0.005, 0.03, *np.arange(1, 10) / 10, 0.97, 0.995)
_MOST_NAMED = 20  # So many levels, words or distinct numbers get a bin each.
_MONTHS_AND_DAYS = {name[:3].lower() for name in (*calendar.month_name[1:], *calendar.day_name)}


@dataclass(frozen=True)
class Spread:
    """The `shares` of a column's bins, of which the last is for gaps. This plain kind has one more, for the rest.

    `other_shares` is a second reading of the same rows, such as without their weights. Anything between is as usual.
    `likeness` is as `profile.likeness_of` gives it. Each kind says what its `cuts` and `typical` values are.
    """

    kind: ClassVar[str] = "filled"
    is_ordered: ClassVar[bool] = False

    name: str
    cuts: list[Any] = field(default_factory=list)
    typical: list[Any] = field(default_factory=list)
    shares: list[float] = field(default_factory=list)
    other_shares: list[float] | None = None
    likeness: list[list[float]] = field(default_factory=list)

    @property
    def n_bins(self) -> int:
        return len(self.cuts) + 2

    @property
    def blank_share(self) -> float:
        """The share of the rows whose cell tells the model nothing."""
        return self.shares[MISSING]

    @property
    def impossible_bins(self) -> list[int]:
        """The bins that no passing of time would fill."""
        return []

    @property
    def is_calendar(self) -> bool:
        """Whether it holds months, weekdays or years, of which a batch may well have only one."""
        return False

    def bins(self, schema: Schema, cells: pd.Series) -> Ints:
        """The bin of each cell."""
        return is_blank(schema, self.name, cells).astype(int)

    def unfamiliar(self, schema: Schema, cells: pd.Series, units: Units) -> Mask:
        """The training rows whose level would have been new, had their own unit been held out."""
        return np.zeros(len(cells), bool)

    def to_json(self) -> dict[str, Any]:
        return {"kind": self.kind, **asdict(self)}


class NumberSpread(Spread):
    """A column of numbers.

    `cuts` are the bins' edges, and `typical` has a value for each bin. The outermost lie far beyond training.
    """

    kind = "numbers"
    is_ordered = True

    def fitted(self, schema: Schema, cells: pd.Series) -> Spread:
        """This spread with bins that suit the cells."""
        values = self.values(schema, cells)
        in_order = np.sort(values[np.isfinite(values)])
        if not len(in_order):
            return Spread(self.name)
        cuts = _cuts_for(in_order)
        by_bin = np.split(in_order, np.searchsorted(in_order, cuts, "right"))
        nearest_cuts = [*cuts, cuts[-1]]
        typical = [usual_value(part) if len(part) else cut for part, cut in zip(by_bin, nearest_cuts, strict=True)]
        return replace(self, cuts=cuts, typical=typical)

    @property
    def impossible_bins(self) -> list[int]:
        return [0, len(self.cuts)]

    @property
    def is_calendar(self) -> bool:
        values = [value for value, share in zip(self.typical, self.shares, strict=False) if share]
        are_years = all(value in range(1990, 2100) for value in values)
        return are_years or values == list(range(1, 13))

    def values(self, schema: Schema, cells: pd.Series) -> Floats:
        column = schema.by_name.get(self.name)
        if isinstance(column, DurationColumn):
            return column.floats(cells)
        return schema.numbers(self.name).floats(cells, is_money=column is None)

    def bins(self, schema: Schema, cells: pd.Series) -> Ints:
        return self.bins_of(self.values(schema, cells))

    def bins_of(self, values: Floats) -> Ints:
        return np.where(np.isnan(values), self.n_bins + MISSING, np.searchsorted(self.cuts, values))


def _cuts_for(in_order: Floats) -> list[float]:
    """Edges that lie between values: around each common value, at the quantiles, at the ends, and far beyond those."""
    distinct, counts = np.unique(in_order, return_counts=True)
    is_common = counts >= max(len(in_order) / _MOST_NAMED, FEWEST_TO_LEARN)
    if len(distinct) <= _MOST_NAMED:
        is_common = counts >= FEWEST_TO_LEARN
    at_quantiles = np.searchsorted(np.cumsum(counts), np.array(_QUANTILES) * len(in_order))
    lower = np.unique([*at_quantiles, *np.flatnonzero(is_common), *(np.flatnonzero(is_common) - 1)])
    lower = lower[(lower >= 0) & (lower < len(distinct) - 1)]
    inner = [
        blurred((low + high) / 2, high - low) for low, high in zip(distinct[lower], distinct[lower + 1], strict=True)
    ]

    lowest = float(distinct[0])
    highest = float(distinct[-1])
    below = min([highest + 1, *inner]) - lowest
    above = highest - max([lowest - 1, *inner])
    far = max(3 * (highest - lowest), abs(lowest), abs(highest), 1.0)
    ends = [blurred(lowest - below / 10, below), blurred(highest + above / 10, above)]
    return sorted({blurred(lowest - far, far), *ends, *inner, blurred(highest + far, far)})


class LengthSpread(NumberSpread):
    """The number of characters in each cell of free text."""

    kind = "lengths"

    @property
    def is_calendar(self) -> bool:
        return False

    def values(self, schema: Schema, cells: pd.Series) -> Floats:
        lengths = pc.utf8_length(_stripped_text(schema, self.name, cells)).to_numpy().astype(float)
        return np.where(lengths > 0, lengths, np.nan)


class WordSpread(Spread):
    """One word of each cell of free text, drawn at random. `cuts` are the commonest words."""

    kind = "words"

    def fitted(self, schema: Schema, cells: pd.Series, units: Units) -> Spread:
        codes, words = pd.factorize(self._drawn_words(schema, cells))
        common = words[_commonest(units.per_code(codes, len(words)))]
        return replace(self, cuts=[word for word in common if word])

    def bins(self, schema: Schema, cells: pd.Series) -> Ints:
        words = self._drawn_words(schema, cells)
        positions = pd.Index(self.cuts, object).get_indexer(words)
        return np.select([pd.isna(words), positions < 0], [self.n_bins + MISSING, len(self.cuts)], positions)

    def _drawn_words(self, schema: Schema, cells: pd.Series) -> Any:
        """One word of each cell. It is None for a blank cell, and empty for a mark that is no word."""
        chunks = pc.utf8_split_whitespace(_stripped_text(schema, self.name, cells))
        offsets = chunks.offsets.to_numpy()
        drawn = chunks.flatten().take(np.random.default_rng(0).integers(offsets[:-1], offsets[1:])).dictionary_encode()
        words = []
        for chunk in drawn.dictionary.to_pylist():
            first_word = "".join(FOLDED.words(chunk)[:1])
            words.append(FOLDED.loose(first_word) if chunk else None)
        return np.array(words, object)[drawn.indices.to_numpy()]


def _stripped_text(schema: Schema, name: str, cells: pd.Series) -> Any:
    column = schema.by_name[name]
    assert isinstance(column, TextColumn)
    return pc.utf8_trim_whitespace(column.as_arrow(cells).fill_null(""))


class LevelSpread(Spread):
    """A category. `cuts` are the codes of the commonest levels, and `typical` are those levels."""

    kind = "levels"

    def fitted(self, schema: Schema, cells: pd.Series, units: Units) -> Spread:
        levels = self.reader(schema).levels
        common = _commonest(units.per_code(self._codes(schema, cells), len(levels))).tolist()
        return replace(self, cuts=common, typical=[levels[code] for code in common])

    @property
    def n_bins(self) -> int:
        return len(self.cuts) + 3

    @property
    def blank_share(self) -> float:
        return self.shares[NEW] + self.shares[MISSING]

    @property
    def is_calendar(self) -> bool:
        levels = {str(level).lower() for level in self.typical}
        return bool(levels) and (levels == set(map(str, range(1, 13))) or all(map(_is_calendar_word, levels)))

    def reader(self, schema: Schema) -> CategoryColumn:
        column = schema.by_name[self.name]
        assert isinstance(column, CategoryColumn)
        return column

    def bins(self, schema: Schema, cells: pd.Series) -> Ints:
        reader = self.reader(schema)
        codes = reader.parse(cells)
        positions = pd.Index(self.cuts, float).get_indexer(codes)
        # For a preprocessor only the commonest levels are kept, so the others need not be new.
        is_new = (codes < 0) & (not reader.values)
        return np.select([np.isnan(codes), is_new, positions < 0], [MISSING, NEW, RARE], positions) % self.n_bins

    def unfamiliar(self, schema: Schema, cells: pd.Series, units: Units) -> Mask:
        reader = self.reader(schema)
        codes = self._codes(schema, cells)
        is_barely_known = units.per_code(codes, len(reader.levels)) <= FEWEST_UNITS
        return np.append(is_barely_known, False)[codes] & (not reader.values)

    def _codes(self, schema: Schema, cells: pd.Series) -> Ints:
        return np.nan_to_num(self.reader(schema).parse(cells), nan=-1).astype(int)


def _is_calendar_word(level: str) -> bool:
    is_year = level.isdecimal() and int(level) in range(1990, 2100)
    return is_year or level[:3] in _MONTHS_AND_DAYS


class SegmentSpread(LevelSpread):
    """The column of a limit, where it is no category among the features. It knows only the `typical` levels."""

    kind = "segments"

    def fitted(self, schema: Schema, cells: pd.Series, units: Units) -> Spread:
        codes, labels = pd.factorize(labels_of(cells, are_groups=False))
        common = [without_long_numbers(label) for label in labels[_commonest(units.per_code(codes, len(labels)))]]
        return replace(self, cuts=list(range(len(common))), typical=common)

    def reader(self, schema: Schema) -> CategoryColumn:
        return CategoryColumn(self.name, levels=tuple(self.typical), any_case=True, hides_digits=True)


def _commonest(n_units: Ints) -> Ints:
    """The codes that most units have, as far as they are common enough to be stored."""
    codes = np.argsort(-n_units, kind="stable")[:_MOST_NAMED]
    return codes[n_units[codes] >= FEWEST_TO_LEARN]


class DateSpread(Spread):
    """Dates always move on, so any later one is ordinary. The bins are: long before training, ordinary, and stuck.

    The `cuts` are the moment that is long before, and the most rows that can share a date without its being stuck.
    """

    kind = "dates"
    EARLIER, ORDINARY, STUCK = range(3)

    def fitted(self, schema: Schema, cells: pd.Series, is_time: bool) -> Spread:
        seconds = pd.Series(self._seconds(schema, cells)).dropna()
        if seconds.empty:
            return Spread(self.name)
        span = max(seconds.max() - seconds.min(), 365 * DAY)
        # Any number of rows may happen on one day, so the study's own time is never stuck.
        most_alike = 2**53 if is_time else 10 * int(seconds.value_counts().max()) + FEWEST_TO_LEARN
        return replace(self, cuts=[blurred(seconds.min() - span / 4, span), most_alike])

    @property
    def impossible_bins(self) -> list[int]:
        return [self.EARLIER]

    def bins(self, schema: Schema, cells: pd.Series) -> Ints:
        seconds = self._seconds(schema, cells)
        (long_before, most_alike) = self.cuts
        _, codes, counts = np.unique(seconds, return_inverse=True, return_counts=True)
        # A busier feed has more rows on every date, and not on one alone.
        usual_count = np.median(counts) if len(counts) > 2 else 0
        is_stuck = counts[codes] > max(most_alike, 10 * usual_count)
        cases = [np.isnan(seconds), seconds < long_before, is_stuck]
        return np.select(cases, [self.n_bins + MISSING, self.EARLIER, self.STUCK], self.ORDINARY)

    def _seconds(self, schema: Schema, cells: pd.Series) -> Floats:
        column = schema.by_name[self.name]
        assert isinstance(column, DateColumn)
        return column.floats(cells)


def unfilled_spreads(schema: Schema, name: str, cells: pd.Series, units: Units, is_time: bool) -> list[Spread]:
    """The ways in which this column is watched, with their bins but as yet no shares."""
    column = schema.by_name.get(name)
    if isinstance(column, TextColumn):
        return [WordSpread(name).fitted(schema, cells, units), LengthSpread(name).fitted(schema, cells)]
    if isinstance(column, CategoryColumn):
        return [LevelSpread(name).fitted(schema, cells, units)]
    if isinstance(column, DateColumn):
        return [DateSpread(name).fitted(schema, cells, is_time)]
    has_numbers = column is None or isinstance(column, Quantity) or cells.dtype.kind in "biuf"
    if has_numbers and not is_time:
        return [NumberSpread(name).fitted(schema, cells)]
    return [Spread(name)]


def spread_from_json(stored: Mapping[str, Any]) -> Spread:
    kinds = (Spread, NumberSpread, LengthSpread, WordSpread, LevelSpread, SegmentSpread, DateSpread)
    fields = dict(stored)
    spread = {kind.kind: kind for kind in kinds}[fields.pop("kind")](**fields)
    if not isinstance(spread.name, str) or np.array(spread.shares, float).shape != (spread.n_bins,):
        raise ValueError("profile is not valid")
    return spread


def is_blank(schema: Schema, name: str, cells: pd.Series) -> Mask:
    """Whether each cell tells the model nothing: it is empty, or has a level that training lacked."""
    column = schema.by_name[name]
    if isinstance(column, TextColumn):
        return pc.equal(_stripped_text(schema, name, cells), "").to_numpy(zero_copy_only=False)
    if isinstance(column, CategoryColumn) and not column.values:
        return ~(column.parse(cells) >= 0)
    if isinstance(column, Quantity):
        return pd.isna(column.parse(cells))
    return pd.isna(cells.to_numpy())
