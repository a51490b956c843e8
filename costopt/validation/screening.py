"""Which columns earn their place in a model, by what the probe finds. No column is judged by its name."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from costopt._base.arrays import Floats, Ints
from costopt._base.labels import listed
from costopt._base.wording import column_type
from costopt._base.words import FOLDED
from costopt.data.dataset import Dataset
from costopt.data.features.derived import Span
from costopt.data.features.encoding import Encoder, Reading
from costopt.data.features.notes import Notes
from costopt.data.schema.column_types import DAY, CategoryColumn, ColumnType, DateColumn, NumberColumn, TextColumn
from costopt.data.schema.middles import fill_for
from costopt.data.schema.ordinary import with_ordinary_values
from costopt.data.schema.schema import Schema
from costopt.data.units import FEWEST_UNITS, one_hot
from costopt.validation.identifiers import is_counter, is_like_an_identifier
from costopt.validation.leaks import counters
from costopt.validation.probe import EARNS, Probe, bands_of
from costopt.validation.scheme import Validation

_EARNS_IN_A_PAIR = 4.5  # It is higher than `EARNS`, since many pairs are tried and one may stand out by chance.
_MANY_VALUES = 60  # A column with fewer names states or months, and nobody in particular.
_MOST_SUSPECTS = 10  # More columns than this on one scale are measurements, and no identifiers.
# These two bound the time that a wide table takes.
_MOST_PARTNERS = 30
_MOST_SPANS = 10
_MOST_ROWS_OF_TEXT = 10_000  # Each has about a hundred terms.
# A month must have come round again to be told from a trend, and so must a day of the month.
_DAYS_NEEDED = {"month": 540, "day": 60}


def screened(data: Dataset, schema: Schema, kept: set[str]) -> tuple[Schema, tuple[str, ...]]:
    """Leave out the columns that count rows, or whose many values tell nothing, and refine the others.

    It gives the schema as a model will have it, and a note on any many-valued columns that were left out. The columns
    that are named in `kept` always stay.
    """
    if schema.is_sparse:  # A sparse matrix goes to the trees whole, so a counter only gets a warning.
        doubts = {name: fault for name, fault in counters(data, schema).items() if name not in kept}
        schema = schema.with_doubts(doubts)
        return with_ordinary_values(schema, schema.select(data.table), data.y), ()
    screen = _Screen(data, schema)
    schema = replace(schema, columns=tuple(map(screen.refined, schema.columns)))
    candidates = [column for column in schema.columns if column.name not in kept]
    counting = [column.name for column in candidates if screen.counts_rows_or_units(column)]
    idle = screen.idle([column for column in candidates if column.name not in counting])
    identifiers = [name for name in idle if screen.names_each_unit(schema.by_name[name])]

    doubts = {}
    for name in (*counting, *identifiers):
        what = "looks like an identifier and tells nothing of other rows"
        if name in counting:
            what = "counts the rows"
        option = column_type(name, schema.by_name[name].kind)
        doubts[name] = f"The column {name!r} {what}, so it is left out of the model. To use it, pass " + option + "."
    others = [name for name in idle if name not in identifiers]
    schema = schema.with_doubts(doubts).without(doubts, "an identifier")
    schema = schema.without(others, "many values that tell nothing")
    schema = with_ordinary_values(schema, schema.select(data.table), data.y)
    if not others:
        return schema, ()
    return schema, (f"The many values of {listed(others)} told nothing of held-out rows, so none of them is kept.",)


@dataclass(frozen=True, eq=False)
class _Screen:
    """Asks the probe about each of a schema's columns."""

    data: Dataset
    schema: Schema

    @cached_property
    def probe(self) -> Probe:
        return Probe(self.data)

    @cached_property
    def cells(self) -> dict[str, pd.Series]:
        columns = (cells for _, cells in self.schema.select(self.data.table).items())
        return dict(zip(self.schema.by_name, columns, strict=True))

    @cached_property
    def n_units(self) -> int:
        if self.data.groups is None:
            return len(self.data.y)
        return len(np.unique(self.data.groups))

    def refined(self, column: ColumnType) -> ColumnType:
        """The column with the parts of a date that tell, or with only the levels that several units have."""
        if isinstance(column, DateColumn):
            return self._with_calendar(column)
        if isinstance(column, CategoryColumn) and self.data.groups is not None:
            return self._with_shared_levels(column)
        return column

    def idle(self, columns: list[ColumnType]) -> list[str]:
        """The many-valued columns that tell nothing of other units, alone or beside another column."""
        numbers = [column for column in columns if is_like_an_identifier(column, self.cells[column.name])]
        suspects = [column for column in columns if self._has_many_levels(column)]
        suspects += [column for column in self._on_scales_of_few(numbers) if not self._goes_with_another(column)]
        return [column.name for column in suspects if not self._earns(column)]

    def counts_rows_or_units(self, column: ColumnType) -> bool:
        """Say whether the column is a running number, either of the rows or of the outcomes that rows share."""
        cells = self.cells[column.name]
        if is_counter(column, cells):
            return True
        if self.data.outcomes is None:
            return False
        first_rows = np.unique(self.data.outcomes, return_index=True)[1]
        return is_counter(column, cells.iloc[first_rows])

    def names_each_unit(self, column: ColumnType) -> bool:
        """Whether it has a value for most units, as an identifier does."""
        return isinstance(column, CategoryColumn) and self.cells[column.name].nunique() > self.n_units / 2

    def _with_calendar(self, column: DateColumn) -> DateColumn:
        """The date with its month and its day of the month, where those earn their place."""
        seconds = self._values(column)
        if np.isnan(seconds).all():
            return column
        n_days = (np.nanmax(seconds) - np.nanmin(seconds)) / DAY
        parts = replace(column, parts=tuple(_DAYS_NEEDED)).encode(seconds)[1:]
        telling = [
            name
            for (name, needed), values in zip(_DAYS_NEEDED.items(), parts, strict=True)
            if n_days >= needed and self.probe.earnings(_in_bands(values)) >= EARNS
        ]
        if not telling:
            return column
        note = f"{column.note}; also their {' and '.join(telling)}"
        return replace(column, parts=(*column.parts, *telling), note=note)

    def _with_shared_levels(self, column: CategoryColumn) -> CategoryColumn:
        """The category without the levels of a single unit, however many rows that unit has."""
        codes = np.nan_to_num(column.parse(self.cells[column.name]), nan=-1).astype(np.intp)
        n_units = self.data.units.per_code(codes, len(column.levels))
        levels = tuple(level for level, count in zip(column.levels, n_units, strict=True) if count >= FEWEST_UNITS)
        note = column.note.replace(f": {len(column.levels):,} levels", f": {len(levels):,} levels")
        return replace(column, levels=levels, note=note)

    def _on_scales_of_few(self, columns: list[ColumnType]) -> list[ColumnType]:
        """Those of these columns of numbers whose range overlaps the ranges of only a few of the others."""
        lows = np.array([pd.Series(self._values(column)).min() for column in columns])
        highs = np.array([pd.Series(self._values(column)).max() for column in columns])
        n_overlapping = [
            np.count_nonzero((lows <= high) & (low <= highs)) for low, high in zip(lows, highs, strict=True)
        ]
        return [column for column, count in zip(columns, n_overlapping, strict=True) if count <= _MOST_SUSPECTS]

    def _has_many_levels(self, column: ColumnType) -> bool:
        if not isinstance(column, CategoryColumn):
            return False
        return isinstance(column, TextColumn) or self.cells[column.name].nunique() > _MANY_VALUES

    def _values(self, column: ColumnType) -> Floats:
        """The column's values in the probe's rows."""
        return column.parse(self.cells[column.name].iloc[self.probe.rows]).astype(float)

    def _cells_of(self, column: ColumnType, n_bands: int) -> Ints:
        """Sort the probe's rows into numbered sets: by level for a category, and otherwise into bands of values."""
        values = self._values(column)
        if isinstance(column, CategoryColumn):
            return _codes(values)
        return bands_of(values, n_bands)

    def _earns(self, column: ColumnType) -> bool:
        """Whether the column tells of other units: by its values, its words or its size, or beside another column."""
        values = self._values(column)
        if self.probe.earnings(one_hot(_codes(values))) >= EARNS:
            return True
        if isinstance(column, TextColumn):
            return self._words_earn(column)
        if isinstance(column, NumberColumn) and self.probe.earnings(_in_bands(values)) >= EARNS:
            return True
        cells = self._cells_of(column, 4)
        for partner in self._partners(column):
            partner_cells = self._cells_of(partner, 4)
            pairs = pd.factorize(cells * (partner_cells.max() + 1) + partner_cells)[0]
            if self.probe.earnings(one_hot(pairs), partner_cells) >= _EARNS_IN_A_PAIR:
                return True
        return False

    def _words_earn(self, column: TextColumn) -> bool:
        """Whether the words, the pieces of words or the lengths of a text tell of other units."""
        probe = Probe(self.data, _MOST_ROWS_OF_TEXT)
        notes = Notes(column.as_arrow(self.cells[column.name].iloc[probe.rows]))
        terms = (notes.counts(FOLDED, is_damped=False) @ notes.terms(FOLDED, (3,)).of_items.tocsr()).sign()
        words = notes.counts(FOLDED, is_damped=False).sign()
        lengths = _in_bands(notes.n_words(FOLDED).astype(float))
        return any(probe.earnings(cells[:, cells.getnnz(axis=0) > 1]) >= EARNS for cells in (words, terms, lengths))

    def _partners(self, column: ColumnType) -> list[ColumnType]:
        """The other columns beside which this one is tried."""
        others = [other for other in self.schema.columns if other.name != column.name]
        return [other for other in others if other.kind in ("number", "category", "date")][:_MOST_PARTNERS]

    def _goes_with_another(self, column: ColumnType) -> bool:
        """Say whether the column rises or falls with another column of numbers.

        It is then a measurement, whose difference from that one may tell.
        """
        ranks = pd.Series(self._values(column)).rank()
        numbers = [other for other in self._partners(column) if isinstance(other, NumberColumn)]
        with np.errstate(all="ignore"):
            return any(abs(ranks.corr(pd.Series(self._values(other)).rank())) > 0.5 for other in numbers)


@dataclass(frozen=True)
class Verdicts:
    """What the probe finds of the matrix's columns.

    Later rows all fall in a date's last bin, so the `idle_dates`, which tell nothing, are hidden from the trees. The
    `idle_codes` are whole numbers with many values, none of which tells more than its size does. `spans` are the times
    between dates that do tell.
    """

    idle_dates: tuple[int, ...] = ()
    idle_codes: tuple[int, ...] = ()
    spans: tuple[Span, ...] = ()

    @classmethod
    def of(cls, validation: Validation, encoder: Encoder, reading: Reading) -> "Verdicts":
        """Probe each date, each column of whole numbers and the time between each pair of dates.

        The study's own time is never called idle. A sparse matrix is not probed.
        """
        if encoder.is_sparse:
            return cls()
        probe = Probe(validation.data)
        idle_dates = []
        idle_codes = []
        for position, column in enumerate(encoder.columns):
            if isinstance(column, DateColumn) and column.name != validation.time_name:
                if probe.earnings(_in_bands(reading.values[probe.rows, position])) < EARNS:
                    idle_dates.append(position)
            elif isinstance(column, NumberColumn) and _is_idle_code(probe, reading.values[probe.rows, position]):
                idle_codes.append(position)

        earnings = {}
        for start, end in combinations(encoder.date_columns, 2):
            seconds = Span(start, end, None)(None, reading.cells)[:, 0]
            earnings[Span(start, end, fill_for(seconds))] = probe.earnings(_in_bands(seconds[probe.rows]))
        best = sorted(earnings, key=lambda span: -earnings[span])[:_MOST_SPANS]
        return cls(tuple(idle_dates), tuple(idle_codes), tuple(span for span in best if earnings[span] >= EARNS))


def _is_idle_code(probe: Probe, values: Floats) -> bool:
    """Say whether these are many whole numbers, whose exact values tell no more of the label than their sizes do."""
    if (np.nan_to_num(values[:1000]) % 1).any():
        return False
    codes = _codes(values)
    return bool(codes.max() > _MANY_VALUES and probe.earnings(one_hot(codes), bands_of(values, 10)) < EARNS)


def _codes(values: Floats) -> Ints:
    """A number for each distinct value, with 0 for gaps."""
    return pd.factorize(values)[0] + 1


def _in_bands(values: Floats) -> Any:
    """Each value's membership of bands of three widths. Wide bands show a trend, and narrow ones a short spell."""
    return sparse.hstack([one_hot(bands_of(values, n_bands)) for n_bands in (3, 12, 48)], "csr")
