"""The graph's inputs, and from them the trees' matrix: `Encoder.encode` in ONNX's operators."""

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
from costopt.model.export.text import Text
from costopt.model.parts import ModelParts

OUTPUTS = ("decision", "probabilities", "expected_costs")
DENSE_INPUT = "X"
_PLAIN_NUMBER = r"[-+]?(\d{1,100}(\.\d{0,100})?|\.\d{1,100})"


def input_names(parts: ModelParts) -> dict[str, str]:
    """For each column that is read, in training order, the name of its input."""
    schema, read, names = parts.schema, dict.fromkeys(parts.needed), {}
    is_named = schema.inputs.named
    for column in dict.fromkeys(name for name in (*schema.inputs.columns, *read) if name in read):
        name = column
        while name in ("", *OUTPUTS) or (name != column and name in read):
            name = f"input_{name}"
        names[column] = name if is_named else DENSE_INPUT
    return names


def text_inputs(parts: ModelParts) -> set[str]:
    """The columns that the file takes as text: the categories, and those that only the limits read."""
    schema = parts.schema
    if not schema.inputs.named:
        return set()
    categories = {column.name for column in schema.columns if isinstance(column, CategoryColumn)}
    for_limits_only = set(parts.needed) - set(schema.required) - set(map(str, parts.costs.columns))
    return categories | for_limits_only


def spellings(own: CategoryColumn) -> list[str]:
    """ONNX matches text exactly, so these are the ways to write a level, or a gap, that the file knows."""
    found = list(own.levels)
    for level in own.levels:
        found += [level.strip(), unicodedata.normalize("NFD", level), level.lower(), level.upper(), level.title()]
        if (number := number_in(level)) is not None:
            found += [str(number), f"{number}.0"] if isinstance(number, int) else [str(number)]
    words = ["true", "false", "0", "1", "NaN", *MISSING_WORDS]
    return list(dict.fromkeys([*found, *words, *map(str.upper, words), *map(str.title, words)]))


def number_of_level(level: str) -> float:
    number = {"true": 1, "false": 0}.get(level.lower(), number_in(level))
    return np.nan if number is None else float(number)


class Columns:
    def __init__(self, parts: ModelParts) -> None:
        self._schema = schema = parts.schema
        self.names = input_names(parts)
        self.graph = graph = Graph(list(self.names.values()))
        # All the numbers stand in one tensor, so that plain ones need no node of their own.
        if schema.inputs.named:
            texts = text_inputs(parts)
            given = {name: graph.input(own, str if name in texts else float, 1) for name, own in self.names.items()}
            self._texts = {name: one for name, one in given.items() if name in texts}
            numbers = [name for name in given if name not in self._texts]
            self._numbers = graph.beside([given[name] for name in numbers]) if numbers else None
        else:
            self._texts, numbers = {}, list(schema.inputs.columns)
            self._numbers = graph.input(DENSE_INPUT, float, len(numbers))
        self._notes: dict[str, Text] = {}
        self._positions = {name: position for position, name in enumerate(numbers)}

    def amount(self, name: str) -> Tensor:
        """A cost column. One that is also a category comes as text."""
        if (text := self._texts.get(name)) is None:
            values = self._taken([name])
        else:
            is_plain = self.graph.node("RegexFullMatch", text, pattern=_PLAIN_NUMBER)
            words = [word for one in ("true", "false") for word in (one, one.title(), one.upper())]
            as_word = self._encoded(text, words, list(map(number_of_level, words))).astype(float)
            values = is_plain.where(is_plain.where(text, "0").astype(float), as_word)
        (abs(values) <= MAX_COST).all()
        return values

    def matrix(self, encoder: Encoder) -> Tensor:
        columns = self._schema.columns
        numbers = [own.name for own in columns if isinstance(own, NumberColumn)]
        if numbers:
            plain = self._plain([own for own in columns if isinstance(own, NumberColumn)])
        blocks = [plain] if numbers else []
        place = {(name, 0): at for at, name in enumerate(numbers)}
        for own in columns:
            for output, tensor in enumerate(self._outputs(own)):
                place[own.name, output] = len(numbers) + len(blocks) - bool(numbers)
                blocks.append(tensor)
        parts = [(own.name, output) for own in columns for output in range(1, len(own.outputs))]
        order = [place[key] for key in (*((own.name, 0) for own in columns), *parts)]
        cells: dict[int, Any] = {position: self._text(columns[position]) for position in encoder.text_columns}
        cells |= {position: np.floor(self._features([columns[position].name])) for position in encoder.date_columns}
        return encoder.derive(Reading(self.graph.beside(blocks).columns(order), cells))

    def _plain(self, columns: Sequence[NumberColumn]) -> Tensor:
        values: Any = self._features([column.name for column in columns])
        (~np.isinf(values.astype(np.float32))).all()
        fills = [np.nan if column.fill is None else column.fill for column in columns]
        values = np.where(np.isnan(values), fills, values)
        return (values - [column.origin for column in columns]).astype(np.float32)

    def _text(self, column: Any) -> Text:
        if column.name not in self._texts:
            raise ValueError(
                "This model cannot be exported: it is of an array with text. Fit on a DataFrame with named columns."
            )
        if column.name not in self._notes:
            self._notes[column.name] = Text(self._texts[column.name], SPELLINGS[column.spelling])
        return self._notes[column.name]

    def nothing(self) -> Tensor:
        """A column of NaN."""
        if self._numbers is None:
            return self._encoded(next(iter(self._texts.values())), [""], [np.nan]).astype(float)
        return self._numbers.columns([0]) * np.nan

    def _outputs(self, own: ColumnType) -> list[Tensor]:
        """In float32. There are none for a plain number."""
        if isinstance(own, CategoryColumn):
            return [self.codes(own)]
        if isinstance(own, EmptyColumn):
            return [self.nothing().astype(np.float32)]
        assert isinstance(own, Quantity)
        if isinstance(own, NumberColumn) and not own.knots:
            return []
        if own.has_long_knots:
            raise ValueError(
                f"This model cannot be exported: the column {own.name!r} has whole numbers with more digits than "
                "ONNX's input, a float64, holds. Fit with that column ignored, or as a category."
            )
        values, parts = self._features([own.name]), []
        if not isinstance(own, NumberColumn):
            (~np.isinf(values)).all()
        if isinstance(own, DurationColumn):
            values = own.filled(values.round(6))
        if isinstance(own, DateColumn):
            values, (changes, offsets) = own.filled(np.floor(values)), own.clock
            if own.parts:
                parts = own.parts_at(
                    values + (values.count_reached(changes).look_up(offsets) if len(changes) else offsets)
                )
        return [one.astype(np.float32) for one in (_ranked(values, own), *parts)]

    def codes(self, own: CategoryColumn) -> Tensor:
        for_others, for_gaps = own.encode(np.array([UNKNOWN_LEVEL, np.nan]))[0].tolist()
        if isinstance(own, TextColumn):
            return self._text(own).codes(own.levels, for_others if own.levels else np.nan, for_gaps)
        if own.hides_digits:
            raise ValueError(
                f"This model cannot be exported: it does not keep the long numbers of {own.name!r}, and ONNX would "
                "need them. If they are nobody's own, fit with " + column_type(own.name, "category") + "."
            )
        if own.name in self._texts:
            texts = spellings(own)
            codes = own.codes(pd.Series([text or None for text in texts], dtype=object))
            return self._encoded(self._texts[own.name], texts, codes.tolist(), for_others)
        numbers = np.sort([number_of_level(level) for level in own.levels])
        if not (np.diff(numbers, prepend=-np.inf) > 0).all():
            raise ValueError(
                f"This model cannot be exported: its input {own.name} is a number, but that column "
                f"has the levels {listed(own.levels, 5)}. Fit on a DataFrame with named columns."
            )
        values, codes = self._taken([own.name]), own.codes(pd.Series([np.nan, *numbers])).astype(np.float32)
        at = values.count_reached(numbers)
        is_known = values == at.look_up(np.append(np.nan, numbers))
        return is_known.where(at.look_up(codes), np.isnan(values).where(codes[0], np.float32(for_others)))

    def _encoded(self, text: Tensor, keys: list[str], values: list[float], otherwise: float = np.nan) -> Tensor:
        table = {"keys_strings": keys, "values_floats": values, "default_float": otherwise}
        return self.graph.node("LabelEncoder", text, domain=ML, **table)

    def _taken(self, names: Sequence[str]) -> Tensor:
        assert self._numbers is not None
        return self._numbers.columns([self._positions[name] for name in names])

    def _features(self, names: Sequence[str]) -> Tensor:
        values = self._taken(names)
        return (values == 0).where(np.nan, values) if self._schema.is_sparse else values


def _ranked(values: Tensor, own: Quantity) -> Tensor:
    """As `ranks.ranked`, with tables that also cover the values outside the knots. NaN stays NaN."""
    if not own.knots:
        return own.for_trees(values)
    knots = np.array(own.knots)
    passed = (values + own.slack * abs(values) if own.slack else values).count_reached(knots)
    starts, widths = np.append(knots[0], knots), np.concatenate([[np.inf], np.diff(knots), [np.inf]])
    share = np.minimum(np.maximum((values - passed.look_up(starts)) / passed.look_up(widths), 0), 1)
    return np.isnan(values).where(values, passed.look_up(np.append(0.5, 1 + np.arange(len(knots)))) + share / 2)
