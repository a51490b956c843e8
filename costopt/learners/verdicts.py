"""Ask the probe, once for a study, which dates the trees may see, and which derived columns are worth trying."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np

from costopt._base.arrays import Floats
from costopt.data.features.derived import Span
from costopt.data.features.encoding import Encoder, Reading
from costopt.data.schema.column_types import DateColumn, NumberColumn
from costopt.data.schema.middles import fill_for
from costopt.data.units import Units, one_hot
from costopt.validation.identifiers import MANY_VALUES
from costopt.validation.probe import EARNS, Probe, bands_of, cells_by_band, codes_of
from costopt.validation.scheme import Validation

_MOST_SPANS = 10  # That is every pair of five dates. The pairs of more would slow each trial.
_FIRST_ROWS = 1_000  # So many rows are enough to see that a column is not of whole numbers.
# A code, such as a shop's number, must tell more than its size does. For its size, the values are cut into tenths.
_BANDS_OF_SIZE = 10


@dataclass(frozen=True)
class Verdicts:
    """What the probe says of the matrix's columns, by their positions."""

    # These dates tell nothing. They are hidden from the trees, since later rows would all fall in their last bin.
    idle_dates: tuple[int, ...] = ()
    # These whole numbers tell no more by their exact values than by their sizes, so they are not taken for codes.
    idle_codes: tuple[int, ...] = ()
    # These times between two dates do tell, so every trial gets them.
    spans: tuple[Span, ...] = ()

    @classmethod
    def of(cls, validation: Validation, encoder: Encoder, reading: Reading) -> "Verdicts":
        """Probe each date, each column of whole numbers and the time between each pair of dates.

        The study's time column is never among the `idle_dates`. A sparse matrix is not probed.
        """
        if encoder.is_sparse:
            return cls()
        probe = Probe(validation.data)
        idle_dates = []
        idle_codes = []
        for position, column in enumerate(encoder.columns):
            values = reading.values[probe.rows, position]
            is_plain_date = isinstance(column, DateColumn) and column.name != validation.time_name
            if is_plain_date and probe.earnings(cells_by_band(values)) < EARNS:
                idle_dates.append(position)
            if isinstance(column, NumberColumn) and _is_idle_code(probe, values):
                idle_codes.append(position)
        return cls(tuple(idle_dates), tuple(idle_codes), _telling_spans(probe, encoder, reading, validation.data.units))


def _is_idle_code(probe: Probe, values: Floats) -> bool:
    """Say whether these are many whole numbers, whose exact values tell no more of the label than their sizes do."""
    has_fractions = (np.nan_to_num(values[:_FIRST_ROWS]) % 1).any()
    if has_fractions:
        return False
    codes = codes_of(values)
    if codes.max() <= MANY_VALUES:
        return False
    return probe.earnings(one_hot(codes), within=bands_of(values, _BANDS_OF_SIZE)) < EARNS


def _telling_spans(probe: Probe, encoder: Encoder, reading: Reading, units: Units) -> tuple[Span, ...]:
    """The spans that tell of the label, the most telling first. A `Span` computes the time between two dates."""
    earnings = {}
    for start, end in combinations(encoder.date_columns, 2):
        seconds = (reading.cells[end] - reading.cells[start])[:, 0]  # It is NaN where either date is missing.
        span = Span(start, end, fill=fill_for(seconds, units))
        earnings[span] = probe.earnings(cells_by_band(seconds[probe.rows]))
    best = sorted(earnings, key=lambda span: -earnings[span])[:_MOST_SPANS]
    return tuple(span for span in best if earnings[span] >= EARNS)
