"""The kinds of column. Each takes two steps on the way to the trees.

`parse` turns cells of any type into numbers, seconds or the positions of levels, by the column's one format. `encode`
turns those into the matrix's columns, by arithmetic alone.
"""

from costopt.data.schema.column_types.base import ColumnType, NotPlain
from costopt.data.schema.column_types.categories import UNKNOWN_LEVEL, CategoryColumn
from costopt.data.schema.column_types.levels import level_text, number_in, trimmed_level
from costopt.data.schema.column_types.numbers import NumberColumn, without_suffix
from costopt.data.schema.column_types.quantity import Quantity
from costopt.data.schema.column_types.stored import column_from_json
from costopt.data.schema.column_types.text import TextColumn
from costopt.data.schema.column_types.times import DAY, DateColumn, DurationColumn
from costopt.data.schema.column_types.unparsed import EmptyColumn, RawColumn

__all__ = [
    "DAY",
    "UNKNOWN_LEVEL",
    "CategoryColumn",
    "ColumnType",
    "DateColumn",
    "DurationColumn",
    "EmptyColumn",
    "NotPlain",
    "NumberColumn",
    "Quantity",
    "RawColumn",
    "TextColumn",
    "column_from_json",
    "level_text",
    "number_in",
    "trimmed_level",
    "without_suffix",
]
