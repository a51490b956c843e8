"""A table of runs, in the form in which MLflow's UI saves one."""

from collections.abc import Iterable
from typing import Any

NAME_COLUMN = "attributes.`Run Name`"
# Widths are in pixels. The name and "Created" cannot be hidden. Narrowed, they leave a small screen room for the rest.
_PINNED_WIDTHS = {NAME_COLUMN: 215, "runDateAndNestInfo": 36}
# A header needs these margins, and about so much for each letter. No column is made narrower than the last width.
_HEADER_MARGINS = 28
_LETTER_WIDTH = 8
_NARROWEST = 88


def columns_of(kind: str, names: Iterable[str]) -> list[str]:
    """The UI's ids for the columns of these names. `kind` is "metrics", "params" or "tags"."""
    return [f"{kind}.`{name}`" for name in names]


def table_state(query: str, sorted_by: str | None, columns: list[str], widths: dict[str, int]) -> dict[str, Any]:
    """A table of the runs that match `query`, with the lowest of the metric `sorted_by` first, or else the latest.

    A column that is not in `widths` is as wide as its whole header.
    """
    header_widths = {column: _header_width(column) for column in columns}
    order_key = f"metrics.`{sorted_by}`" if sorted_by else "attributes.start_time"
    return {
        "searchFilter": query,
        "orderByKey": order_key,
        "orderByAsc": bool(sorted_by),
        "selectedColumns": columns,
        "columnOrder": [*_PINNED_WIDTHS, *columns],
        "columnWidths": header_widths | _PINNED_WIDTHS | widths,
    }


def _header_width(column: str) -> int:
    name = column.split("`")[1]
    return max(_HEADER_MARGINS + _LETTER_WIDTH * len(name), _NARROWEST)
