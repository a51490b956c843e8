"""Columns that name a row or a person. They cannot help on new rows, and a saved model must not hold them."""

import re

import numpy as np
import pandas as pd

from costopt._base.numbers import cells_as_text, matches
from costopt.data.schema import dates
from costopt.data.schema.column_types import CategoryColumn, ColumnType, NumberColumn, TextColumn

_FEWEST_ROWS = 30  # In fewer rows, values are distinct by chance.
_NUMBERED = "(row|customer|account|policy)[ _]?(no|number)|unnamed: 0|column 1"
_IDENTIFIER_NAME = re.compile(rf"(?i:(^|[\W_])(id|uuid|key)|^({_NUMBERED}))$|[a-z](Id|ID)$")
_PERSON_NAME = re.compile(r"(?i)^((full|customer|client|patient|contact)[ _]?)?name$|address")
_NUMBER_NAME = re.compile(
    r"(?i:(^|[\W_])(nr|no|num|ssn|pan)|number|nummer|phone|card|account)\W?$|[a-z](Nr|No|Num)\W?$"
)
# E-mail addresses, card and account numbers, and UUIDs.
_PERSONAL = r"^(\S+@\S+\.\S+|([A-Z]{2})?(\d[ -]?){12,}|[0-9a-fA-F-]{32,})$"
_LATEST_EPOCH = 2**31  # The year 2038. Ten digits beyond it are no seconds since 1970.


def is_identifier(own: ColumnType, column: pd.Series) -> bool:
    """Numbers need a telling name, or more digits than an amount has, since measurements can all be distinct too."""
    is_named_so, first = _IDENTIFIER_NAME.search(own.name) is not None, column.iloc[:5_000].dropna()
    if first.nunique() < len(first) / 20 or len(cells := column.dropna()) < _FEWEST_ROWS:
        return False
    if isinstance(own, TextColumn) and not (is_named_so or _PERSON_NAME.search(own.name)):
        return False
    if isinstance(own, CategoryColumn):
        is_personal = matches(cells_as_text(cells.iloc[:200]), _PERSONAL).mean() > 0.5
        return bool(cells.nunique() / len(cells) > (0.1 if is_personal else 0.5 if is_named_so else 0.9))
    if (
        not isinstance(own, NumberColumn)
        or own.unit
        or (np.nan_to_num(own.floats(cells.iloc[:200]), posinf=0.5, neginf=0.5) % 1).any()
    ):
        return False
    if is_named_so:
        return bool(cells.nunique() / len(cells) > 0.5)
    ends = np.nanquantile(own.floats(cells), [0, 1])
    shortest, longest = np.floor(np.log10(np.maximum(ends, 1))) + 1
    is_epoch = longest in (10, 13, 16, 19) and ends[1] / 10 ** (longest - 10) < _LATEST_EPOCH
    if _NUMBER_NAME.search(own.name):
        is_code = shortest >= 7 and longest - shortest <= 1
    else:
        is_code = shortest >= 12 and longest - shortest <= 1 and not is_epoch and not dates.formats_of_numbers(ends)
    return bool(is_code and cells.nunique() / len(cells) > 0.1)
