"""Which summaries a notebook's running cell has printed.

Without this, a cell that ends with `fit` would show its summary twice: as `fit` prints it, and as the cell's value.
"""

import sys
from typing import Any

_shown_in_this_cell: list[Any] = []


def note_shown(result: Any) -> None:
    """Remember, until the running cell ends, that this result's summary has been printed."""
    ipython = sys.modules.get("IPython")
    if ipython is None:
        return
    shell = ipython.get_ipython()
    if shell is not None:
        _shown_in_this_cell.append(result)
        shell.events.register("post_run_cell", _forget)  # Registering the same function again does nothing.


def is_shown_in_this_cell(result: Any) -> bool:
    return any(result is shown for shown in _shown_in_this_cell)


def _forget(*_: Any) -> None:
    _shown_in_this_cell.clear()
