"""A model's recipe: every option of the search that made it, as plain data. `search/renewing.py` fills and reads it."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from datetime import timedelta
from typing import Any

import numpy as np
import pandas as pd

from costopt._base.labels import Label
from costopt._base.numbers import NumberFormat
from costopt.data.schema.type_inference import Stated


class Unstorable(TypeError):
    """A value that plain data cannot stand for, such as a function or a fitted object."""


@dataclass(frozen=True)
class Inherited:
    """What a search knew besides its options, and what a search that renews its model must know too."""

    # These two are the names of columns. Each is "" if the values had no name, and None if none were given.
    weights: str | None = None
    groups: str | None = None
    are_features: list[str] = field(default_factory=list)  # Those of the two columns that were features too.
    rising: Label | None = None  # The class that monotone constraints are about.
    base_rates: list[tuple[Label, float]] | None = None  # Any shares of the classes that the user stated.
    # The winning trial's parameters, under the names that a function for `search_space` gave them.
    suggested: dict[str, Any] = field(default_factory=dict)
    # This lists "weights" or "groups" if that name came from a Series, whose values need not be the column's:
    # `1 / X.amount` is still named "amount".
    unsure: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Recipe:
    """All that is needed to run a model's search again.

    `options` are `packed`. `unsaved` names those that could not be, which must be given again.
    """

    options: Mapping[str, Any]
    unsaved: list[str] = field(default_factory=list)
    inherited: Inherited = Inherited()

    def option(self, name: str) -> Any:
        """An option as it was given, or None if it is not recorded."""
        return unpacked(self.options.get(name))

    def with_options(self, **options: Any) -> "Recipe":
        """A copy in which these options are set."""
        changes = {name: packed(value) for name, value in options.items()}
        return replace(self, options={**self.options, **changes})

    def with_base_rates(self, base_rates: list[tuple[Label, float]] | None) -> "Recipe":
        return replace(self, inherited=replace(self.inherited, base_rates=base_rates))

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Recipe":
        return cls(dict(stored["options"]), list(stored["unsaved"]), Inherited(**stored["inherited"]))


@dataclass(frozen=True)
class Range:
    """One of Optuna's distributions, as its own JSON. A model opens without Optuna."""

    text: str


def packed(value: Any) -> Any:
    """The value as JSON, from which `unpacked` gives an equal one. Types that JSON lacks are named.

    (1, 2) becomes {"tuple": [1, 2]}. A dict is named too, since its keys need not be text.
    """
    if isinstance(value, timedelta | np.timedelta64):
        return {"length": pd.Timedelta(value).isoformat()}
    if isinstance(value, np.generic | np.ndarray | pd.Index):
        value = value.tolist()
    if isinstance(value, bool | int | str | None) or (isinstance(value, float) and np.isfinite(value)):
        return value
    if isinstance(value, list):
        return [packed(entry) for entry in value]
    if isinstance(value, tuple):
        return {"tuple": packed(list(value))}
    if isinstance(value, Mapping):
        return {"dict": [packed(list(pair)) for pair in value.items()]}
    if isinstance(value, Range):
        return {"range": value.text}
    if isinstance(value, Stated):  # This is what the user said of the columns' types and of how numbers are written.
        column_marks = {name: [form.decimal, form.thousands] for name, form in value.formats.items() if form.decimal}
        file_marks = [value.file.decimal, value.file.thousands]
        return {"stated": packed([value.kinds, column_marks, value.na, file_marks])}
    raise Unstorable(repr(value))


def unpacked(stored: Any) -> Any:
    """The value that `packed` turned into this JSON."""
    if isinstance(stored, list):
        return [unpacked(entry) for entry in stored]
    if not isinstance(stored, dict):
        return stored
    ((kind, content),) = stored.items()
    if kind == "stated":
        kinds, column_marks, na, file_marks = unpacked(content)
        formats = {name: NumberFormat(*marks) for name, marks in column_marks.items()}
        return Stated(kinds, formats, na=na, file=NumberFormat(*file_marks))
    types: dict[str, Any] = {"length": pd.Timedelta, "tuple": tuple, "dict": dict, "range": Range}
    return types[kind](unpacked(content))
