"""HTML pages that need no other file. Whatever a user named stays text in them."""

import os
import re
from typing import Any

import jinja2

from costopt._base.arrays import NUMBER
from costopt._base.files import atomic_write
from costopt._base.wording import significant
from costopt.decisions.constraints.kinds import constraint_in_words
from costopt.decisions.costs.cells import as_cell
from costopt.decisions.intervals import amount, percent, percent_in_a_column
from costopt.reporting.plots.drawing import is_right_to_left
from costopt.reporting.segments import segment_name


def write_page(page: str, path: str | os.PathLike[str]) -> None:
    with atomic_write(path) as stream:
        stream.write(page.encode())


def page_from(template: str, **context: Any) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("costopt.reporting"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_isolated,
    )
    environment.filters |= {
        "amount": amount,
        "percent": percent,
        "cell": _cell,
        "share": percent_in_a_column,
        "limit": constraint_in_words,
    }
    environment.filters |= {"segment": segment_name, "ordered": context.get("ordered")}
    environment.filters["found"] = lambda one: one.share.as_percent() + f", for {one.segment}" * bool(one.segment)
    return environment.get_template(template).render(**context)


def _cell(value: Any) -> str:
    return significant(float(value), 15) if isinstance(value, NUMBER) else str(as_cell(value))


def _isolated(value: Any) -> Any:
    """Right-to-left labels between Unicode's isolates, so that the words and figures beside them stay put."""
    if hasattr(value, "__html__") or not is_right_to_left(text := str(value)):
        return value
    return re.sub("“(.*?)”", "“\u2068\\1\u2069”", text) if "“" in text else f"\u2068{text}\u2069"
