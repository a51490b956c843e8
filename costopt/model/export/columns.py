"""The graph's inputs, and from them the trees' matrix: `Encoder.transform` in ONNX's operators.

Two terms recur. A column's *origin* is a number that is taken off its values, so that float32 keeps them apart. Its
*knots*, if it has any, are sorted values among which each cell is ranked, and the trees then get that rank.
"""

import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from costopt._base.ceilings import MAX_COST
from costopt._base.labels import listed
from costopt._base.numbers import MISSING_WORDS
from costopt._base.wording import column_type
from costopt._base.words import SPELLINGS
from costopt.data.features.encoding import Encoder, Reading
from costopt.data.schema.column_types import (
    UNKNOWN_LEVEL,
    CategoryColumn,
    ColumnType,
    DateColumn,
    DurationColumn,
    EmptyColumn,
    NumberColumn,
    Quantity,
    TextColumn,
    number_in,
)
from costopt.model.export.graph import ML, Graph, Tensor
from costopt.model.export.inputs import DENSE_INPUT, input_names, text_inputs
from costopt.model.export.text.column import Text
from costopt.model.parts import ModelParts

_PLAIN_NUMBER = r"[-+]?(\d{1,100}(\.\d{0,100})?|\.\d{1,100})"  # Text that ONNX's cast to a number cannot fail on.
_TRUTH_WORDS = ["true", "True", "TRUE", "false", "False", "FALSE"]
_DURATION_DECIMALS = 6  # `predict` reads a duration to the microsecond.


def spellings(column: CategoryColumn) -> list[str]:
    """The ways to write a level, or a gap, that the file knows: "Gold", "gold" and "GOLD", or "3" and "3.0".

    Standard ONNX can only match text exactly. The way in which free text is folded would serve for any spelling, but
    would tie every file to ONNX Runtime's own tokenizer, and to a table of some 60,000 characters.
    """
    texts = list(column.levels)
    for level in column.levels:
        texts += [level.strip(), unicodedata.normalize("NFD", level), level.lower(), level.upper(), level.title()]
        number = number_in(level)
        if number is not None:
            texts.append(str(number))
        if isinstance(number, int):
            texts.append(f"{number}.0")
    words = ["true", "false", "0", "1", "NaN", *MISSING_WORDS]
    return list(dict.fromkeys([*texts, *words, *map(str.upper, words), *map(str.title, words)]))


def number_of_level(level: str) -> float:
    """The number that a level's text stands for, or NaN. "true" is 1, and "false" is 0."""
    if level.lower() in ("true", "false"):
        return float(level.lower() == "true")
    number = number_in(level)
    return np.nan if number is None else float(number)


class Columns:
    """A new `graph` with the model's inputs, and the steps that read them. `names` has each column's input.

    All the inputs that are numbers stand in one tensor, so that plain ones need no node of their own.
    """

    def __init__(self, parts: ModelParts) -> None:
        self._schema = parts.schema
        self.names = input_names(parts)
        self.graph = Graph(list(self.names.values()))
        self._texts: dict[str, Tensor] = {}
        self._free_texts: dict[str, Text] = {}
        self._numbers: Tensor | None = None
        self._number_positions: dict[str, int] = {}
        if self._schema.inputs.named:
            self._add_named_inputs(text_inputs(parts))
        else:
            self._add_dense_input()

    def _add_named_inputs(self, text_columns: set[str]) -> None:
        numbers: list[Tensor] = []
        for column, input_name in self.names.items():
            if column in text_columns:
                self._texts[column] = self.graph.input(input_name, str, 1)
            else:
                self._number_positions[column] = len(numbers)
                numbers.append(self.graph.input(input_name, float, 1))
        if numbers:
            self._numbers = self.graph.beside(numbers)

    def _add_dense_input(self) -> None:
        columns = self._schema.inputs.columns
        self._numbers = self.graph.input(DENSE_INPUT, float, len(columns))
        self._number_positions = {column: position for position, column in enumerate(columns)}

    def amount(self, name: str) -> Tensor:
        """A cost column as numbers. A row gets no decision if its number is missing or too large.

        A cost column that is also a category comes as text, and is parsed.
        """
        if name in self._texts:
            values = self._numbers_in(self._texts[name])
        else:
            values = self._number_inputs([name])
        self.graph.require(abs(values) <= MAX_COST)
        return values

    def _numbers_in(self, text: Tensor) -> Tensor:
        """The number that each text stands for, or NaN."""
        is_plain = self.graph.node("RegexFullMatch", text, pattern=_PLAIN_NUMBER)
        plain_numbers = is_plain.where(text, "0").astype(float)
        truth_values = self._looked_up(text, _TRUTH_WORDS, list(map(number_of_level, _TRUTH_WORDS))).astype(float)
        return is_plain.where(plain_numbers, truth_values)

    def matrix(self, encoder: Encoder) -> Tensor:
        """The matrix that this encoder makes, with its derived columns."""
        columns = self._schema.columns
        # Derived columns also read free text, and dates in whole seconds, which the matrix of float32 does not hold.
        exact_cells: dict[int, Any] = {}
        for position in encoder.text_columns:
            exact_cells[position] = self._free_text(columns[position])
        for position in encoder.date_columns:
            exact_cells[position] = np.floor(self._features([columns[position].name]))
        return encoder.derive(Reading(self._plain_columns(), exact_cells))

    def _plain_columns(self) -> Tensor:
        """The matrix without derived columns: one for each of the table's columns, and then the parts of the dates."""
        columns = self._schema.columns
        numbers = [column for column in columns if isinstance(column, NumberColumn)]
        blocks = [self._plain_numbers(numbers)] if numbers else []

        # This says where each output of each column stands among the blocks' columns. A number that has knots is
        # among the plain ones too, but its rank then takes that entry over.
        positions = {(column.name, 0): position for position, column in enumerate(numbers)}
        width = len(numbers)
        for column in columns:
            for output, tensor in enumerate(self._outputs(column)):
                positions[column.name, output] = width
                blocks.append(tensor)
                width += 1

        order = [positions[column.name, 0] for column in columns]
        order += [positions[column.name, output] for column in columns for output in range(1, len(column.outputs))]
        return self.graph.beside(blocks).columns(order)

    def _plain_numbers(self, columns: Sequence[NumberColumn]) -> Tensor:
        """These columns in float32, with their gaps filled and their origins taken off."""
        values: Any = self._features([column.name for column in columns])
        self.graph.require(~np.isinf(values.astype(np.float32)))
        fills = [np.nan if column.fill is None else column.fill for column in columns]
        filled: Any = np.where(np.isnan(values), fills, values)
        return (filled - [column.origin for column in columns]).astype(np.float32)

    def _outputs(self, column: ColumnType) -> list[Tensor]:
        """The columns of the matrix that one column of the table gives, in float32: one, or more for a date.

        A number without knots gives an empty list, since `_plain_numbers` reads all of those together.
        """
        if isinstance(column, CategoryColumn):
            return [self.codes(column)]
        if isinstance(column, EmptyColumn):
            return [self._gaps().astype(np.float32)]
        assert isinstance(column, Quantity)
        if isinstance(column, NumberColumn) and not column.knots:
            return []
        return [output.astype(np.float32) for output in self._quantity_outputs(column)]

    def _quantity_outputs(self, column: Quantity) -> list[Tensor]:
        """A number, a duration or a date as the trees get it, followed by any parts of the date."""
        if column.has_long_knots:
            raise ValueError(
                f"This model cannot be exported: the column {column.name!r} has whole numbers with more digits than "
                "ONNX's input, a float64, holds. Fit with that column ignored, or as a category."
            )
        values = self._features([column.name])
        if isinstance(column, NumberColumn):
            return [_ranked(values, column)]
        self.graph.require(~np.isinf(values))
        if isinstance(column, DurationColumn):
            return [_ranked(column.filled(values.round(_DURATION_DECIMALS)), column)]
        assert isinstance(column, DateColumn)
        seconds = column.filled(np.floor(values))
        date_parts = column.parts_at(_on_local_clock(seconds, column)) if column.parts else []
        return [_ranked(seconds, column), *date_parts]

    def _gaps(self) -> Tensor:
        """A column of NaN. It is made from any input, which gives it the number of rows."""
        if self._numbers is not None:
            return self._numbers.columns([0]) * np.nan
        any_text = next(iter(self._texts.values()))
        return self._looked_up(any_text, [""], [np.nan]).astype(float)

    def codes(self, column: CategoryColumn) -> Tensor:
        """The code of each row's level, in float32."""
        for_others, for_gaps = column.encode(np.array([UNKNOWN_LEVEL, np.nan]))[0].tolist()
        if isinstance(column, TextColumn):
            for_other_phrases = for_others if column.levels else np.nan
            return self._free_text(column).codes(column.levels, for_other_phrases, for_gaps)
        if column.hides_digits:
            raise ValueError(
                f"This model cannot be exported: it does not keep the long numbers of {column.name!r}, and ONNX would "
                "need them. If they are nobody's own, fit with " + column_type(column.name, "category") + "."
            )
        if column.name not in self._texts:
            return self._codes_of_numbers(column, for_others)
        texts = spellings(column)
        # In the file's input, the empty text stands for a gap.
        cells = [None if text == "" else text for text in texts]
        codes = column.codes(pd.Series(cells, dtype=object))
        return self._looked_up(self._texts[column.name], texts, codes.tolist(), for_others)

    def _codes_of_numbers(self, column: CategoryColumn, for_others: float) -> Tensor:
        """The codes of a category that comes as numbers, as in an array. Each level must be a different number."""
        level_numbers = np.sort([number_of_level(level) for level in column.levels])
        if not (np.diff(level_numbers, prepend=-np.inf) > 0).all():
            raise ValueError(
                f"This model cannot be exported: its input {column.name} is a number, but that column "
                f"has the levels {listed(column.levels, 5)}. Fit on a DataFrame with named columns."
            )
        # These two tables have an entry for a gap, and then one for each level.
        numbers = np.append(np.nan, level_numbers)
        codes = column.codes(pd.Series(numbers)).astype(np.float32)

        values = self._number_inputs([column.name])
        nearest = values.count_reached(level_numbers)
        is_level = values == nearest.look_up(numbers)
        other_codes = np.isnan(values).where(codes[0], np.float32(for_others))
        return is_level.where(nearest.look_up(codes), other_codes)

    def _free_text(self, column: Any) -> Text:
        """A column of free text, which is cut into words only once."""
        if column.name not in self._texts:
            raise ValueError(
                "This model cannot be exported: it is of an array with text. Fit on a DataFrame with named columns."
            )
        if column.name not in self._free_texts:
            self._free_texts[column.name] = Text(self._texts[column.name], SPELLINGS[column.spelling])
        return self._free_texts[column.name]

    def _looked_up(self, text: Tensor, keys: list[str], values: list[float], otherwise: float = np.nan) -> Tensor:
        """Replace each text that is among `keys` with its entry in `values`, and any other with `otherwise`."""
        table = {"keys_strings": keys, "values_floats": values, "default_float": otherwise}
        return self.graph.node("LabelEncoder", text, domain=ML, **table)

    def _number_inputs(self, names: Sequence[str]) -> Tensor:
        assert self._numbers is not None
        return self._numbers.columns([self._number_positions[name] for name in names])

    def _features(self, names: Sequence[str]) -> Tensor:
        """These inputs as the trees see them. To a model of a sparse matrix, a zero is a gap."""
        values = self._number_inputs(names)
        if self._schema.is_sparse:
            return (values == 0).where(np.nan, values)
        return values


def _on_local_clock(seconds: Tensor, column: DateColumn) -> Tensor:
    """Seconds in UTC, moved by the offset that the column's time zone had at each moment."""
    changes, offsets = column.clock
    if not len(changes):
        return seconds + offsets
    return seconds + seconds.count_reached(changes).look_up(offsets)


def _ranked(values: Tensor, column: Quantity) -> Tensor:
    """The values as the trees get them. NaN stays NaN.

    A model of an earlier format may have knots. A value then becomes the count of knots at or below it, plus half of
    its share of the way to the next one, as in `ranks.ranked`.
    """
    if not column.knots:
        return column.for_trees(values)
    knots = np.array(column.knots)
    raised = values
    if column.slack:  # A value that misses a knot only by rounding counts as that knot.
        raised = values + column.slack * abs(values)
    n_passed = raised.count_reached(knots)

    # These tables have an entry for each number of knots that a value can have passed.
    ranks = np.append(0.5, 1 + np.arange(len(knots)))
    starts = np.append(knots[0], knots)
    widths = np.concatenate([[np.inf], np.diff(knots), [np.inf]])

    share_of_step = (values - n_passed.look_up(starts)) / n_passed.look_up(widths)
    rise = np.minimum(np.maximum(share_of_step, 0), 1) / 2
    return np.isnan(values).where(values, n_passed.look_up(ranks) + rise)
