"""How each column was spread in training, as the shares of a few bins. The monitor puts new rows in the same bins.

There is a kind of `Spread` for each kind of column. Its `fitted` chooses the bins, and its `bins` sorts cells into
them. `profile.py` fills in the shares. A level or a word gets a bin only if several units have it, and numbers are
rounded, except a short whole number that several units have.
"""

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

# These are the positions of the last bins, counted from the end. Only a category has the bins RARE and NEW.
RARE = -3
NEW = -2
MISSING = -1
_QUANTILES = (0.005, 0.03, *np.arange(1, 10) / 10, 0.97, 0.995)  # The deciles, and finer bins in both tails.
_MOST_NAMED = 20  # So many levels, words or distinct numbers get a bin each, which keeps a profile small.
_MONTHS_AND_DAYS = {name.lower() for name in (*calendar.month_name[1:], *calendar.day_name)}
_MONTH_NUMBERS = range(1, 13)
# A column whose bins all have such a typical value is taken for the year of the row. The range is a judgement.
_YEARS = range(1990, 2100)
_STUCK_FACTOR = 10  # A date is stuck if it has so many times the rows of a busy date. The factor is a judgement.
_NEVER_STUCK = 2**53  # No table has so many rows, and any reader of JSON holds this number exactly.


@dataclass(frozen=True)
class Spread:
    """One column's shares of some bins. This plain kind has two: the cells that are filled, and the gaps."""

    kind: ClassVar[str] = "filled"
    is_ordered: ClassVar[bool] = False

    name: str
    cuts: list[Any] = field(default_factory=list)  # What defines the bins. Each kind says what it keeps here.
    typical: list[Any] = field(default_factory=list)  # A value to show for each bin.
    shares: list[float] = field(default_factory=list)
    # The shares of the same rows counted plainly, such as without weights. New rows may lie anywhere between the two.
    other_shares: list[float] | None = None
    likeness: list[list[float]] = field(default_factory=list)  # How alike neighbouring rows were, from `likeness_of`.

    @property
    def n_bins(self) -> int:
        """The number of bins, which is one for each cut, one for all other values, and one for the gaps."""
        return len(self.cuts) + 2

    @property
    def blank_share(self) -> float:
        """The share of the rows whose cell tells the model nothing."""
        return self.shares[MISSING]

    @property
    def impossible_bins(self) -> list[int]:
        """The bins that only a fault would fill, such as that of a number far beyond those of training."""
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

    `cuts` are the edges between the bins. The first and the last lie far beyond the values of training.
    """

    kind = "numbers"
    is_ordered = True

    def fitted(self, schema: Schema, cells: pd.Series, units: Units) -> Spread:
        """This spread with edges that suit the cells, and a typical value for each bin.

        With no number among the cells, it gives a plain `Spread`.
        """
        values = self.values(schema, cells)
        filled_rows = np.flatnonzero(np.isfinite(values))
        rows_in_order = filled_rows[np.argsort(values[filled_rows])]
        in_order = values[rows_in_order]
        if not len(in_order):
            return Spread(self.name)
        cuts = _cuts_for(in_order)
        rows_by_bin = np.split(rows_in_order, np.searchsorted(in_order, cuts, "right"))
        nearest_cuts = [*cuts, cuts[-1]]
        typical = []
        for rows, nearest_cut in zip(rows_by_bin, nearest_cuts, strict=True):
            if len(rows):
                typical.append(usual_value(values[rows], units.rows(rows)))
            else:
                typical.append(nearest_cut)
        return replace(self, cuts=cuts, typical=typical)

    @property
    def impossible_bins(self) -> list[int]:
        return [0, len(self.cuts)]  # These lie below the first edge and above the last.

    @property
    def is_calendar(self) -> bool:
        values = [value for value, share in zip(self.typical, self.shares, strict=False) if share]
        are_years = all(value in _YEARS for value in values)
        return are_years or values == list(_MONTH_NUMBERS)

    def values(self, schema: Schema, cells: pd.Series) -> Floats:
        """The cells as numbers, with NaN for a gap. A column that is no feature holds costs, so it is read as money."""
        column = schema.by_name.get(self.name)
        if isinstance(column, DurationColumn):
            return column.floats(cells)
        return schema.numbers(self.name).floats(cells, is_money=column is None)

    def bins(self, schema: Schema, cells: pd.Series) -> Ints:
        return self.bins_of(self.values(schema, cells))

    def bins_of(self, values: Floats) -> Ints:
        return np.where(np.isnan(values), self.n_bins + MISSING, np.searchsorted(self.cuts, values))


def _cuts_for(in_order: Floats) -> list[float]:
    """The edges of the bins for these sorted values. Each is rounded and lies between values, so none is a row's own.

    Besides the inner edges, each end has one just outside the values, and one so far out that only a fault passes it.
    Fifty 0s and fifty 10s give [-30, -0.5, 5, 10.5, 40]. How far out those lie is a judgement.
    """
    distinct, counts = np.unique(in_order, return_counts=True)
    inner = _inner_cuts(distinct, counts)
    lowest = float(distinct[0])
    highest = float(distinct[-1])

    # The near edges lie a tenth of the outer bin's width outside. With no inner edge, that width is the range plus 1.
    # `blurred` rounds to a step of at most a tenth of its second argument, so they stay outside.
    first_width = min([highest + 1, *inner]) - lowest
    last_width = highest - max([lowest - 1, *inner])
    near_ends = [blurred(lowest - first_width / 10, first_width), blurred(highest + last_width / 10, last_width)]

    # The far edges lie three ranges outside. They also leave room for a value to double, or to move by 1.
    far = max(3 * (highest - lowest), abs(lowest), abs(highest), 1.0)
    far_ends = [blurred(lowest - far, far), blurred(highest + far, far)]
    return sorted({far_ends[0], *near_ends, *inner, far_ends[1]})


def _inner_cuts(distinct: Floats, counts: Ints) -> list[float]:
    """Edges half-way between neighbouring values: above each of `_QUANTILES`, and on both sides of a common value.

    A common value has at least `FEWEST_TO_LEARN` rows. Where there are more than `_MOST_NAMED` distinct values, it also
    needs one row in `_MOST_NAMED`, so that no more than so many can be common.
    """
    n_rows = int(counts.sum())
    if len(distinct) <= _MOST_NAMED:
        is_common = counts >= FEWEST_TO_LEARN
    else:
        is_common = counts >= max(n_rows / _MOST_NAMED, FEWEST_TO_LEARN)
    common = np.flatnonzero(is_common)
    at_quantiles = np.searchsorted(np.cumsum(counts), np.array(_QUANTILES) * n_rows)

    # An edge is known by the position of the value below it.
    below_edges = np.unique([*at_quantiles, *common, *(common - 1)])
    below_edges = below_edges[(below_edges >= 0) & (below_edges < len(distinct) - 1)]
    neighbours = zip(distinct[below_edges], distinct[below_edges + 1], strict=True)
    return [blurred((low + high) / 2, high - low) for low, high in neighbours]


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
    """One word of each cell of free text, drawn at random. `cuts` are the commonest words.

    Each of those has a bin. Then comes a bin for any other word, and one for a blank cell.
    """

    kind = "words"

    def fitted(self, schema: Schema, cells: pd.Series, units: Units) -> Spread:
        codes, words = pd.factorize(self._drawn_words(schema, cells))
        common = words[_commonest(units.per_code(codes, len(words)))]
        return replace(self, cuts=[word for word in common if word])

    def bins(self, schema: Schema, cells: pd.Series) -> Ints:
        words = self._drawn_words(schema, cells)
        positions = pd.Index(self.cuts, object).get_indexer(words)
        other_words_bin = len(self.cuts)
        bins = np.where(positions < 0, other_words_bin, positions)
        return np.where(pd.isna(words), self.n_bins + MISSING, bins)

    def _drawn_words(self, schema: Schema, cells: pd.Series) -> Any:
        """Draw one word of each cell, without its case or accents, and with 0 for each digit.

        A chunk, which is what stands between two spaces, is drawn, and its first word is taken. The result is None for
        a blank cell, and "" for a chunk with no word, such as "--".
        """
        chunks = pc.utf8_split_whitespace(_stripped_text(schema, self.name, cells))
        # All the cells' chunks lie end to end, and `offsets` says where each cell's begin.
        offsets = chunks.offsets.to_numpy()
        drawn_positions = np.random.default_rng(0).integers(offsets[:-1], offsets[1:])
        drawn = chunks.flatten().take(drawn_positions).dictionary_encode()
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
    """A category. `cuts` are the codes of the commonest levels, and `typical` are those levels.

    Each of those has a bin. Then come RARE for training's other levels, NEW for those that it lacked, and MISSING.
    """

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
        if not levels:
            return False
        are_month_numbers = levels == set(map(str, _MONTH_NUMBERS))
        return are_month_numbers or all(map(_is_calendar_word, levels))

    def reader(self, schema: Schema) -> CategoryColumn:
        """The column type that turns its cells into codes."""
        column = schema.by_name[self.name]
        assert isinstance(column, CategoryColumn)
        return column

    def bins(self, schema: Schema, cells: pd.Series) -> Ints:
        reader = self.reader(schema)
        codes = reader.parse(cells)
        positions = pd.Index(self.cuts, float).get_indexer(codes)
        # A reader has `values` only if it feeds a preprocessor. It then keeps only the commonest levels, so a level
        # that it does not know, whose code is negative, need not be new.
        is_new = (codes < 0) & (not reader.values)
        bins = np.select([np.isnan(codes), is_new, positions < 0], [MISSING, NEW, RARE], positions)
        return bins % self.n_bins  # This turns the positions from the end into plain ones.

    def unfamiliar(self, schema: Schema, cells: pd.Series, units: Units) -> Mask:
        reader = self.reader(schema)
        if reader.values:  # It feeds a preprocessor, to which no level is new, as `bins` explains.
            return np.zeros(len(cells), bool)
        codes = self._codes(schema, cells)
        # A level is stored only if `FEWEST_UNITS` units have it. Without one of its units, such a level would not be.
        is_barely_known = units.per_code(codes, len(reader.levels)) <= FEWEST_UNITS
        return np.append(is_barely_known, False)[codes]  # The code -1 picks the last entry.

    def _codes(self, schema: Schema, cells: pd.Series) -> Ints:
        """Each cell's code, or -1 for a gap or an unknown level."""
        return np.nan_to_num(self.reader(schema).parse(cells), nan=-1).astype(int)


def _is_calendar_word(level: str) -> bool:
    """Whether this level, in lower case, is a year, a month or a weekday. A name may be cut short, as in "sept"."""
    is_year = level.isdecimal() and int(level) in _YEARS
    start = level.removesuffix(".")
    return is_year or any(name.startswith(start) and start.startswith(name[:3]) for name in _MONTHS_AND_DAYS)


class SegmentSpread(LevelSpread):
    """The column of a limit, where it is no category among the features. It knows only the `typical` levels."""

    kind = "segments"

    def fitted(self, schema: Schema, cells: pd.Series, units: Units) -> Spread:
        """This spread with a bin for each of the commonest labels. Its `reader` gives those the codes 0, 1, 2..."""
        codes, labels = pd.factorize(labels_of(cells, are_groups=False))  # So "NA" is a label, and not a blank.
        common_labels = labels[_commonest(units.per_code(codes, len(labels)))]
        # A long number may be somebody's, so a digest stands in its place.
        common = [without_long_numbers(label) for label in common_labels]
        return replace(self, cuts=list(range(len(common))), typical=common)

    def reader(self, schema: Schema) -> CategoryColumn:
        return CategoryColumn(self.name, levels=tuple(self.typical), any_case=True, hides_digits=True)


def _commonest(n_units: Ints) -> Ints:
    """Pick the codes that get a bin each, commonest first. `n_units` says how many units have each code."""
    codes = np.argsort(-n_units, kind="stable")[:_MOST_NAMED]
    return codes[n_units[codes] >= FEWEST_TO_LEARN]


class DateSpread(Spread):
    """A column of dates. Time moves on, so any later date is ordinary, and only two kinds of fault are watched for.

    A date is EARLIER if it lies long before training. It is STUCK if far too many rows have it, as when a feed fills in
    a default. The two `cuts` are the moment that counts as long before, and the most rows that may share a date.
    """

    kind = "dates"
    EARLIER, ORDINARY, STUCK = range(3)

    def fitted(self, schema: Schema, cells: pd.Series, is_time: bool) -> Spread:
        """This spread with its two `cuts`. `is_time` says that the column is the study's time, which is never stuck."""
        seconds = pd.Series(self._seconds(schema, cells)).dropna()
        if seconds.empty:
            return Spread(self.name)
        span = max(seconds.max() - seconds.min(), 365 * DAY)
        # A quarter of the span is a judgement. It is about three months, at the least.
        long_before = blurred(seconds.min() - span / 4, span)
        if is_time:
            most_alike = _NEVER_STUCK  # Any number of rows may happen on one day.
        else:
            # The few rows that are added leave room for chance where the busiest date has only a row or two.
            most_alike = _STUCK_FACTOR * int(seconds.value_counts().max()) + FEWEST_TO_LEARN
        return replace(self, cuts=[long_before, most_alike])

    @property
    def n_bins(self) -> int:
        return 4  # They are EARLIER, ORDINARY, STUCK and MISSING.

    @property
    def impossible_bins(self) -> list[int]:
        return [self.EARLIER]

    def bins(self, schema: Schema, cells: pd.Series) -> Ints:
        seconds = self._seconds(schema, cells)
        long_before, most_alike = self.cuts
        _, codes, counts = np.unique(seconds, return_inverse=True, return_counts=True)
        # A busier feed has more rows on every date. The median count shows that, if there are three counts or more.
        # The blanks together have one count, as if they were a date.
        usual_count = np.median(counts) if len(counts) > 2 else 0
        is_stuck = counts[codes] > max(most_alike, _STUCK_FACTOR * usual_count)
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
        return [WordSpread(name).fitted(schema, cells, units), LengthSpread(name).fitted(schema, cells, units)]
    if isinstance(column, CategoryColumn):
        return [LevelSpread(name).fitted(schema, cells, units)]
    if isinstance(column, DateColumn):
        return [DateSpread(name).fitted(schema, cells, is_time)]
    has_numbers = column is None or isinstance(column, Quantity) or cells.dtype.kind in "biuf"
    if has_numbers and not is_time:
        return [NumberSpread(name).fitted(schema, cells, units)]
    return [Spread(name)]


def spread_from_json(stored: Mapping[str, Any]) -> Spread:
    all_types = (Spread, NumberSpread, LengthSpread, WordSpread, LevelSpread, SegmentSpread, DateSpread)
    type_by_kind = {spread_type.kind: spread_type for spread_type in all_types}
    fields = dict(stored)
    spread_type = type_by_kind[fields.pop("kind")]
    spread = spread_type(**fields)
    if not isinstance(spread.name, str) or np.array(spread.shares, float).shape != (spread.n_bins,):
        raise ValueError("profile is not valid")
    return spread


def is_blank(schema: Schema, name: str, cells: pd.Series) -> Mask:
    """Whether each cell tells the model nothing: it is empty, or has a level that training lacked."""
    column = schema.by_name.get(name)  # It is None for a column that only the costs read.
    if isinstance(column, TextColumn):
        return pc.equal(_stripped_text(schema, name, cells), "").to_numpy(zero_copy_only=False)
    if isinstance(column, CategoryColumn) and not column.values:  # With `values`, it does not list every level.
        is_known_level = column.parse(cells) >= 0
        return ~is_known_level
    if isinstance(column, Quantity):
        return pd.isna(column.parse(cells))
    return pd.isna(cells.to_numpy())
