"""From a model's file back to a column's type."""

from collections.abc import Mapping
from typing import Any

from costopt._base.numbers import NumberFormat
from costopt.data.schema.column_types.base import ColumnType
from costopt.data.schema.column_types.categories import CategoryColumn
from costopt.data.schema.column_types.numbers import NumberColumn
from costopt.data.schema.column_types.text import TextColumn
from costopt.data.schema.column_types.times import DateColumn, DurationColumn
from costopt.data.schema.column_types.unparsed import EmptyColumn, RawColumn

_TYPES = (NumberColumn, CategoryColumn, TextColumn, DateColumn, DurationColumn, EmptyColumn, RawColumn)
_TYPE_BY_NAME = {column_type.stored_name(): column_type for column_type in _TYPES}


def column_from_json(stored: Mapping[str, Any]) -> ColumnType:
    """The column that `ColumnType.to_json` wrote."""
    fields: dict[str, Any] = {}
    for name, value in stored.items():
        fields[name] = tuple(value) if isinstance(value, list) else value
    if "written" in fields:
        fields["written"] = NumberFormat(**fields["written"])
    column_type = _TYPE_BY_NAME[fields.pop("type")]
    return column_type(**fields)
