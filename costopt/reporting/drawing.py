"""What the plots share. Figures are made without pyplot, so no window opens and no global state changes."""

import io
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from costopt.decisions.arrays import Floats

BLUE, ORANGE, GREY = "#1f5fa8", "#d9730d", "#8a8f98"
_MOST_CELLS_WITH_TEXT = 100
_rendering = threading.Lock()


class _NotebookFigure(Figure):
    """A notebook shows a figure that pyplot has never seen only if the figure can draw itself."""

    def _repr_png_(self) -> bytes:
        return render(self, "png")


def text(label: Any, most: int = 32) -> str:
    """A user's label as Matplotlib must get it to show it literally."""
    shown = "".join(letter if letter.isprintable() else " " for letter in str(label))
    return (shown if len(shown) <= most else shown[: most - 1] + "…").replace("$", r"\$")


def percent_tick(share: float, _position: float) -> str:
    return f"{share * 100:g}%"


def figure(title: str, n_panels: int = 1, height: float = 3.6) -> tuple[Figure, list[Axes]]:
    canvas = _NotebookFigure(figsize=(8, height), layout="constrained")
    canvas.suptitle(title, x=0.01, ha="left", fontweight="bold", fontsize=11)
    panels = list(canvas.subplots(1, n_panels, squeeze=False)[0])
    for panel in panels:
        panel.spines[["top", "right"]].set_visible(False)
    return canvas, panels


def legend(panel: Axes) -> None:
    # Passed explicitly, since Matplotlib leaves out labels that start with an underscore.
    lines = [line for line in panel.get_lines() if not str(line.get_label()).startswith("_child")]
    if 0 < len(lines) <= 14:
        panel.legend(lines, [f" {line.get_label()}" for line in lines], frameon=False, fontsize=8)


def bars(title: str, shares: pd.Series, measure: str, most: int = 15) -> Figure:
    top = shares.sort_values(ascending=False).head(most)[::-1]
    canvas, (panel,) = figure(title, height=1.2 + 0.24 * max(len(top), 3))
    panel.barh(np.arange(len(top)), top.to_numpy(float), color=BLUE)
    panel.set_yticks(np.arange(len(top)), [text(name) for name in top.index])
    panel.xaxis.set_major_formatter(percent_tick)
    panel.set_xlabel(measure)
    return canvas


def grid(
    title: str, values: Floats, cells: Sequence[Sequence[str]], rows: Sequence[Any], columns: Sequence[Any], across: str
) -> Figure:
    canvas, (panel,) = figure(title, height=min(1.8 + 0.45 * len(rows), 8))
    reach = float(np.abs(values).max()) or 1.0
    panel.imshow(values, cmap="RdBu_r", vmin=-1.6 * reach, vmax=1.6 * reach, aspect="auto")
    panel.set_xticks(
        range(len(columns)), [text(label, 16) for label in columns], rotation=0 if len(columns) < 7 else 90
    )
    panel.set_yticks(range(len(rows)), [text(label) for label in rows])
    panel.set(xlabel=across, ylabel="True class")
    if values.size <= _MOST_CELLS_WITH_TEXT:
        for row, column in np.ndindex(values.shape):
            panel.text(column, row, cells[row][column], ha="center", va="center", fontsize=9, in_layout=False)
    return canvas


def fix_layout(canvas: Figure) -> None:
    """While a figure has a layout engine, even the one named "none", every rendering draws it twice."""
    with _drawing():
        if (engine := canvas.get_layout_engine()) is not None:
            engine.execute(canvas)
        canvas.set_layout_engine(None)


def render(canvas: Figure, kind: str) -> bytes:
    stream = io.BytesIO()
    with _drawing():
        canvas.savefig(stream, format=kind, dpi=110)
    return stream.getvalue()


@contextmanager
def _drawing() -> Iterator[None]:
    """In SVG, text stays text, so that a browser shows any script. The default font of a PNG lacks some."""
    with _rendering, matplotlib.rc_context({"svg.fonttype": "none"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not support")
        yield
