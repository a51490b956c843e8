"""Decide which columns a model gets, by what the probe says of their cells. No column is judged by its name.

Row counters are left out. So is a column that could name somebody, if it tells nothing of the label. A date gets its
month and its day of the month, if those tell.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from costopt._base.arrays import Floats, Ints
from costopt._base.labels import listed
from costopt._base.wording import column_type
from costopt._base.words import FOLDED
from costopt.data.dataset import Dataset
from costopt.data.features.notes import Notes
from costopt.data.schema.column_types import DAY, CategoryColumn, ColumnType, DateColumn, NumberColumn, TextColumn
from costopt.data.schema.ordinary import with_ordinary_values
from costopt.data.schema.schema import Schema
from costopt.data.units import FEWEST_UNITS, one_hot
from costopt.validation.identifiers import MANY_VALUES, is_counter, is_like_an_identifier
from costopt.validation.leaks import counters
from costopt.validation.probe import EARNS, Probe, bands_of, cells_by_band, cells_by_value, codes_of

# A column that tells nothing alone is tried beside so many others at most, which bounds the time of a wide table.
_MOST_PARTNERS = 30
# Of the 7,500 columns of noise that are described at `EARNS`, one reached this. So all of a column's pairs together
# pass by chance about as seldom as the column does alone.
_EARNS_IN_A_PAIR = 4.5
_BANDS_IN_A_PAIR = 4  # Two columns of numbers then make 16 cells, which even a few hundred rows fill.
# A table may well have a few identifiers of one length. More columns than this on one scale are taken for measurements,
# such as a bank of sensors, which may tell together though none does alone. The number is a judgement.
_MOST_IDENTIFIERS_ON_A_SCALE = 10
# Two columns of equal variance have a difference of 2(1 − r) times that variance. So above this correlation, their
# difference is steadier than either, and may tell what neither does.
_RELATED = 0.5
_MOST_ROWS_OF_TEXT = 10_000  # At about a hundred terms each, they make a matrix of a million entries.
# A part of a date can be told from a trend only if it has come round again. In 540 days half of the months have, and in
# 60 days nearly every day of the month has.
_DAYS_NEEDED = {"month": 540, "day": 60}


def screened(data: Dataset, schema: Schema, kept: set[str]) -> tuple[Schema, tuple[str, ...]]:
    """Give the schema as a model will have it, and any note for the user. The columns named in `kept` always stay."""
    if schema.is_sparse:
        # A sparse matrix goes to the trees whole, so a counter only gets a warning.
        doubts = {name: fault for name, fault in counters(data, schema).items() if name not in kept}
        return _with_ordinary_values(schema.with_doubts(doubts), data), ()

    screen = _Screen(data, schema)
    refined = replace(schema, columns=tuple(map(screen.refined, schema.columns)))
    candidates = [column for column in refined.columns if column.name not in kept]
    counting = [column for column in candidates if screen.is_running_number(column)]
    counting_names = {column.name for column in counting}
    suspects = screen.suspects([column for column in candidates if column.name not in counting_names])
    idle = [column for column in suspects if not screen.earns(column)]

    doubts = {column.name: _left_out(column, "counts the rows") for column in counting}
    for column in idle:
        if screen.has_a_level_for_most_units(column):
            doubts[column.name] = _left_out(column, "looks like an identifier and tells nothing of other rows")
    without_identifiers = refined.with_doubts(doubts).without(doubts, "an identifier")

    # The other idle columns need nothing from the user, so they get a note and no warning.
    other_names = [column.name for column in idle if column.name not in doubts]
    without_idle = without_identifiers.without(other_names, "many values that tell nothing")
    notes: tuple[str, ...] = ()
    if other_names:
        notes = (f"The many values of {listed(other_names)} told nothing of held-out rows, so none of them is kept.",)
    return _with_ordinary_values(without_idle, data), notes


def _with_ordinary_values(schema: Schema, data: Dataset) -> Schema:
    """The schema with what each column takes for a gap, or for a level, that training never saw."""
    return with_ordinary_values(schema, schema.select(data.table), data.y, data.units)


def _left_out(column: ColumnType, reason: str) -> str:
    """Word the warning that a column is left out of the model."""
    what = f"The column {column.name!r} {reason}, so it is left out of the model. To use it, pass "
    return what + column_type(column.name, column.kind) + "."


@dataclass(frozen=True, eq=False)
class _Screen:
    """The questions that `screened` asks about each of a schema's columns."""

    data: Dataset
    schema: Schema

    @cached_property
    def _probe(self) -> Probe:
        return Probe(self.data)

    @cached_property
    def _cells(self) -> dict[str, pd.Series]:
        """Each feature's cells, by its name."""
        columns = (cells for _, cells in self.schema.select(self.data.table).items())
        return dict(zip(self.schema.by_name, columns, strict=True))

    def _values(self, column: ColumnType) -> Floats:
        """The column's values in the probe's rows."""
        cells = self._cells[column.name].iloc[self._probe.rows]
        return column.parse(cells).astype(float)

    # How much of a column does the model get?

    def refined(self, column: ColumnType) -> ColumnType:
        """Add to a date the parts that tell, and take from a category the levels that only one unit has."""
        if isinstance(column, DateColumn):
            return self._with_telling_parts(column)
        if isinstance(column, CategoryColumn) and self.data.groups is not None:
            return self._with_shared_levels(column)
        return column

    def _with_telling_parts(self, column: DateColumn) -> DateColumn:
        """The date with its month and its day of the month, where those earn their place."""
        seconds = self._values(column)
        if np.isnan(seconds).all():
            return column
        n_days = (np.nanmax(seconds) - np.nanmin(seconds)) / DAY
        # `encode` gives the date itself, and then a column for each of its parts.
        _, *values_by_part = replace(column, parts=tuple(_DAYS_NEEDED)).encode(seconds)
        telling_parts = []
        for part, values in zip(_DAYS_NEEDED, values_by_part, strict=True):
            if n_days >= _DAYS_NEEDED[part] and self._probe.earnings(cells_by_band(values)) >= EARNS:
                telling_parts.append(part)
        if not telling_parts:
            return column
        note = f"{column.note}; also their {' and '.join(telling_parts)}"
        return replace(column, parts=(*column.parts, *telling_parts), note=note)

    def _with_shared_levels(self, column: CategoryColumn) -> CategoryColumn:
        """The category without the levels of a single unit, however many rows that unit has."""
        codes = np.nan_to_num(column.parse(self._cells[column.name]), nan=-1).astype(np.intp)
        n_units = self.data.units.per_code(codes, len(column.levels))
        levels = tuple(level for level, count in zip(column.levels, n_units, strict=True) if count >= FEWEST_UNITS)
        note = column.note.replace(f": {len(column.levels):,} levels", f": {len(levels):,} levels")
        return replace(column, levels=levels, note=note)

    # Could a column name a row, or a person?

    def is_running_number(self, column: ColumnType) -> bool:
        """Say whether the column counts the rows, as 1, 2, 3 does, or the units that share a label, as 1, 1, 2 does."""
        cells = self._cells[column.name]
        if is_counter(column, cells):
            return True
        if self.data.outcomes is None:
            return False
        # Rows with one number among `outcomes` record one event, so one row of each is enough.
        _, first_rows = np.unique(self.data.outcomes, return_index=True)
        return is_counter(column, cells.iloc[first_rows])

    def has_a_level_for_most_units(self, column: ColumnType) -> bool:
        if not isinstance(column, CategoryColumn):
            return False
        n_units = len(self.data.y)
        if self.data.groups is not None:
            n_units = len(np.unique(self.data.groups))
        return self._cells[column.name].nunique() > n_units / 2

    def suspects(self, columns: list[ColumnType]) -> list[ColumnType]:
        """Pick the columns that could name somebody: text, categories of many levels, and numbers such as a card's."""
        categories = [column for column in columns if self._has_many_levels(column)]
        lookalikes = [column for column in columns if is_like_an_identifier(column, self._cells[column.name])]
        numbers = [column for column in self._without_crowded_scales(lookalikes) if not self._is_related(column)]
        return categories + numbers

    def _has_many_levels(self, column: ColumnType) -> bool:
        if isinstance(column, TextColumn):
            return True
        return isinstance(column, CategoryColumn) and self._cells[column.name].nunique() > MANY_VALUES

    def _without_crowded_scales(self, columns: list[ColumnType]) -> list[ColumnType]:
        """Drop from these columns of numbers each one whose range overlaps the ranges of many of the others."""
        lows = np.empty(len(columns))
        highs = np.empty(len(columns))
        for position, column in enumerate(columns):
            values = pd.Series(self._values(column))
            lows[position] = values.min()
            highs[position] = values.max()
        uncrowded = []
        for column, low, high in zip(columns, lows, highs, strict=True):
            n_on_its_scale = np.count_nonzero((lows <= high) & (low <= highs))
            if n_on_its_scale <= _MOST_IDENTIFIERS_ON_A_SCALE:
                uncrowded.append(column)
        return uncrowded

    def _is_related(self, column: ColumnType) -> bool:
        """Say whether the column rises or falls with another column of numbers, as a measurement may."""
        ranks = pd.Series(self._values(column)).rank()
        for partner in self._partners(column):
            if not isinstance(partner, NumberColumn):
                continue
            with np.errstate(all="ignore"):  # A constant column has no correlation.
                correlation = ranks.corr(pd.Series(self._values(partner)).rank())
            if abs(correlation) > _RELATED:
                return True
        return False

    # Does a column tell of the label?

    def earns(self, column: ColumnType) -> bool:
        """Say whether the column tells of the label: by its values, its words or its size, or beside another column."""
        values = self._values(column)
        if self._probe.earnings(cells_by_value(values)) >= EARNS:
            return True
        if isinstance(column, TextColumn):
            return self._earns_by_words(column)
        if isinstance(column, NumberColumn) and self._probe.earnings(cells_by_band(values)) >= EARNS:
            return True
        return self._earns_in_a_pair(column)

    def _earns_by_words(self, column: TextColumn) -> bool:
        """Say whether a text tells of the label by its words, by three-letter pieces of them, or by its length."""
        probe = Probe(self.data, _MOST_ROWS_OF_TEXT)
        notes = Notes(column.as_arrow(self._cells[column.name].iloc[probe.rows]))
        # `FOLDED` reads words without their case. An item is a word or a pair, and a word's terms include its pieces.
        items_by_row = notes.counts(FOLDED, is_damped=False)
        terms_by_item = notes.terms(FOLDED, piece_sizes=(3,)).of_items.tocsr()
        by_word = items_by_row.sign()
        by_piece = (items_by_row @ terms_by_item).sign()
        by_length = cells_by_band(notes.n_words(FOLDED).astype(float))
        for membership in (by_word, by_piece, by_length):
            is_shared = membership.getnnz(axis=0) > 1
            if probe.earnings(membership[:, is_shared]) >= EARNS:
                return True
        return False

    def _earns_in_a_pair(self, column: ColumnType) -> bool:
        """Say whether the column and some partner together tell more than that partner does alone."""
        codes = self._coarse_codes(column)
        for partner in self._partners(column):
            partner_codes = self._coarse_codes(partner)
            pair_codes, _ = pd.factorize(codes * (partner_codes.max() + 1) + partner_codes)
            if self._probe.earnings(one_hot(pair_codes), within=partner_codes) >= _EARNS_IN_A_PAIR:
                return True
        return False

    def _coarse_codes(self, column: ColumnType) -> Ints:
        """Number the probe's rows by their level of a category, or by their wide band of any other column."""
        values = self._values(column)
        if isinstance(column, CategoryColumn):
            return codes_of(values)
        return bands_of(values, _BANDS_IN_A_PAIR)

    def _partners(self, column: ColumnType) -> list[ColumnType]:
        """The other columns beside which this one is tried."""
        comparable = [other for other in self.schema.columns if other.kind in ("number", "category", "date")]
        return [other for other in comparable if other.name != column.name][:_MOST_PARTNERS]
