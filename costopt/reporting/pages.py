"""HTML pages that need no other file. Whatever a user named stays text in them."""

import math
import os
import re
from collections.abc import Iterable
from typing import Any

import jinja2
import pandas as pd

from costopt._base.arrays import NUMBER
from costopt._base.files import atomic_write
from costopt._base.wording import significant
from costopt.decisions.constraints.kinds import constraint_in_words
from costopt.decisions.costs.cells import as_cell
from costopt.decisions.intervals import amount, percent, percent_in_a_column
from costopt.reporting.limits import Limit
from costopt.reporting.plots.labels import is_right_to_left, width
from costopt.reporting.segments import segment_name

# Unicode's marks around a run of text whose direction must not affect its neighbours.
_START_ISOLATE = "\u2068"
_END_ISOLATE = "\u2069"
_ALL_DIGITS = 15  # A float keeps so many decimal digits exactly.
_MOST_ACROSS = 6  # So many columns of figures fit across a printed page.
# The letters of a table's headings that fit across a printed page. A4 has about 600 px between its margins beside a
# column of dates, and a bold letter of 9 pt takes about 8.5 px.
_ROOM_ACROSS = 70
_ROOM_AROUND_A_NAME = 3  # A heading has two quotation marks and a gap.


def write_page(page: str, path: str | os.PathLike[str]) -> None:
    """Write the page as UTF-8. An existing file is replaced only by a complete one."""
    with atomic_write(path) as stream:
        stream.write(page.encode())


def page_from(template: str, **context: Any) -> str:
    """The HTML of a file of `templates/`, filled in with these values.

    A value named `ordered` is a function that puts a table's classes and actions in the user's order. The template
    uses it as a filter.
    """
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("costopt.reporting"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,  # With these two, a line that has only a tag leaves nothing on the page.
        lstrip_blocks=True,
        finalize=_isolate_right_to_left,
    )
    environment.filters |= {
        "amount": amount,
        "cell": _cell_in_words,
        "limit": constraint_in_words,
        "narrow_parts": _narrow_parts,
        "ordered": context.get("ordered"),
        "percent": percent,
        "reached": _share_reached,
        "segment": segment_name,
        "share": percent_in_a_column,
        "with_commas": "{:,.0f}".format,
    }
    environment.tests["nan"] = math.isnan
    return environment.get_template(template).render(**context)


def columns_that_fit(names: Iterable[Any]) -> int:
    """How many columns under these names fit across a printed page, with no name broken."""
    widest = max(width(str(name)) for name in names) + _ROOM_AROUND_A_NAME
    return max(1, min(_ROOM_ACROSS // widest, _MOST_ACROSS))


def _narrow_parts(table: pd.DataFrame) -> list[pd.DataFrame]:
    """The table cut into tables of a few columns each, which fit across a printed page."""
    return [table.iloc[:, first : first + _MOST_ACROSS] for first in range(0, table.shape[1], _MOST_ACROSS)]


def _cell_in_words(value: Any) -> str:
    """A cell of a cost matrix, as the user stated it."""
    if isinstance(value, NUMBER):
        return significant(float(value), _ALL_DIGITS)
    return str(as_cell(value))


def _share_reached(limit: Limit) -> str:
    """The share that was measured for a limit, with its worst segment if it has one."""
    if limit.segment:
        return f"{limit.share.as_percent()}, for {limit.segment}"
    return limit.share.as_percent()


def _isolate_right_to_left(value: Any) -> Any:
    """Put right-to-left labels between Unicode's isolates, so that the words and figures beside them stay put."""
    if hasattr(value, "__html__"):  # This is markup already, and would be escaped if it were made plain text.
        return value
    text = str(value)
    if not is_right_to_left(text):
        return value
    if "“" in text:  # This is a sentence, and its labels are the parts in quotation marks.
        return re.sub("“(.*?)”", f"“{_START_ISOLATE}\\1{_END_ISOLATE}”", text)
    return f"{_START_ISOLATE}{text}{_END_ISOLATE}"
