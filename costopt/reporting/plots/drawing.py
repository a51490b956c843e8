"""What the plots share. Figures are made without pyplot, so no window opens and no global state changes.

Heights and widths of figures are in inches. The room for a label is in Latin letters.
"""

import io
import threading
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, cast

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from costopt._base.arrays import Floats
from costopt._base.wording import significant
from costopt.reporting.plots.labels import fitted, pair_labels, width

BLUE = "#1f5fa8"
ORANGE = "#d9730d"
GREY = "#8a8f98"
MOST_IN_A_GRID = 4  # More cells leave no room for their figures.
LINE_HEIGHT = 0.18  # What one more line of a label adds to a figure.

_WIDTH = 4.4  # This is narrow, so that the text can still be read at a phone's width.
_FRAME_HEIGHT = 1.0  # What the title and the horizontal axis take.
_ROW_GAP = 0.1  # The space between the labels of two rows.
_MOST_BARS = 15
_MOST_CELLS_AS_BARS = 10
_GRID_ROOM = 32  # The room that the labels of a grid's columns share.
_GRID_PALENESS = 1.6  # The colour scale reaches so far past the largest cell, so that black text can be read on it.

_LEGEND_ROOM = 50
_LEGEND_LABEL_ROOM = 38
_LEGEND_KEY_ROOM = 8  # What each entry takes beside its label, for the sample of its line and the gaps.
_LEGEND_LINE_HEIGHT = 0.22
_MOST_LEGEND_COLUMNS = 3

_rendering = threading.Lock()  # Matplotlib's settings are global, so only one thread at a time may change them.


class _NotebookFigure(Figure):
    """A figure that can draw itself. A notebook shows one that pyplot has never seen only if it can."""

    def _repr_png_(self) -> bytes:
        return render(self, "png")


def percent_tick(share: float, _position: float) -> str:
    return f"{significant(share * 100, 6)}%"


def amount_tick(value: float, _position: float) -> str:
    return significant(value, 6)


def figure(title: str, n_panels: int = 1, height: float = 3.1, shares_x: bool = True) -> tuple[Figure, list[Axes]]:
    """An empty figure with its title, and its panels from the top down."""
    canvas = _NotebookFigure(figsize=(_WIDTH, height), layout="constrained")
    canvas.suptitle(title, x=0.01, ha="left", fontweight="bold", fontsize=10)
    panels = list(canvas.subplots(n_panels, 1, sharex=shares_x, squeeze=False)[:, 0])
    for panel in panels:
        panel.spines[["top", "right"]].set_visible(False)
    return canvas, panels


def add_height(canvas: Figure, inches: float) -> None:
    canvas.set_figheight(canvas.get_figheight() + inches)


def with_legend(panel: Axes) -> Figure:
    """The panel's figure, with a legend under the plot, where it covers nothing."""
    canvas = cast(Figure, panel.figure)
    # Matplotlib would leave out a user's label that starts with an underscore, so the lines are passed explicitly and
    # each label gets a space in front. A line that was given no label is called "_child0" or the like.
    lines = [line for line in panel.get_lines() if not str(line.get_label()).startswith("_child")]
    labels = fitted([line.get_label() for line in lines], _LEGEND_LABEL_ROOM)
    text_lines = [text for label in labels for text in label.split("\n")]
    column_room = max(map(width, text_lines)) + _LEGEND_KEY_ROOM
    n_columns = int(np.clip(_LEGEND_ROOM // column_room, 1, _MOST_LEGEND_COLUMNS))
    add_height(canvas, _LEGEND_LINE_HEIGHT * len(text_lines) / n_columns)
    canvas.legend(
        lines,
        [f" {label}" for label in labels],
        loc="outside lower center",
        ncols=n_columns,
        frameon=False,
        columnspacing=0.8,
        handlelength=1.4,
        handletextpad=0.2,
    )
    return canvas


def label_rows(
    panel: Axes, labels: Iterable[Any], across: int = 22, least_height: float = 0.26, most_lines: int = 3
) -> None:
    """Label the panel's rows from the top down, and make its figure tall enough for them.

    `across` is the room for a line of a label, and `least_height` is that of one row. The pairs of a MultiIndex are
    written as "first → second".
    """
    if isinstance(labels, pd.MultiIndex):
        texts = pair_labels(labels, across)
    else:
        texts = fitted(labels, across, most_lines)
    # A browser draws other scripts narrower than Matplotlib lays them out, so only the starts of their lines align.
    alignment = "right" if "".join(texts).isascii() else "left"
    panel.set_yticks(range(len(texts)), texts, multialignment=alignment)
    panel.set_ylim(max(len(texts), 1) - 0.5, -0.5)
    label_heights = [_ROW_GAP + LINE_HEIGHT * (text.count("\n") + 1) for text in texts]
    row_height = max([least_height, *label_heights])
    cast(Figure, panel.figure).set_figheight(_FRAME_HEIGHT + row_height * max(len(texts), 2))


def bars(title: str, values: pd.Series, measure: str, are_shares: bool = True) -> Figure:
    """A figure of the largest values as horizontal bars. `measure` says what they are."""
    largest = values.sort_values(ascending=False, key=abs).head(_MOST_BARS)
    canvas, (panel,) = figure(title)
    panel.barh(np.arange(len(largest)), largest.to_numpy(float), color=BLUE)
    label_rows(panel, largest.index)
    formatter = percent_tick if are_shares else amount_tick
    panel.xaxis.set_major_formatter(formatter)
    panel.locator_params("x", nbins=3)
    canvas.supxlabel(measure, x=0.98, ha="right", fontsize=10)
    return canvas


def grid(
    title: str,
    values: Floats,
    texts: Sequence[Sequence[str]],
    classes: Sequence[Any],
    columns: Sequence[Any],
    columns_title: str,
) -> Figure:
    """A figure of a small table with a row for each true class. Each cell has its text, and is red if positive."""
    canvas, (panel,) = figure(title)
    largest = float(np.abs(values).max())
    if largest == 0:
        largest = 1.0
    reach = _GRID_PALENESS * largest
    panel.imshow(values, cmap="RdBu_r", vmin=-reach, vmax=reach, aspect="auto")
    label_rows(panel, classes, across=12, least_height=0.55, most_lines=4)
    column_labels = fitted(columns, _GRID_ROOM // len(columns), most_lines=4)
    panel.set_xticks(range(len(columns)), column_labels)
    add_height(canvas, LINE_HEIGHT * max(label.count("\n") for label in column_labels))
    panel.set(xlabel=columns_title, ylabel="True class")
    for row, column in np.ndindex(values.shape):
        panel.text(column, row, texts[row][column], ha="center", va="center", fontsize=9, in_layout=False)
    return canvas


def largest_cells(values: Floats, rows: Sequence[Any], columns: Sequence[Any]) -> pd.Series:
    """A table's largest cells, by row and column, for when it is too large to draw."""
    pairs = pd.MultiIndex.from_product([list(map(str, rows)), list(map(str, columns))])
    cells = pd.Series(values.ravel(), index=pairs, dtype=float)
    by_size = cells[cells != 0].sort_values(key=lambda cell: -cell.abs(), kind="stable")
    return by_size.head(_MOST_CELLS_AS_BARS)


def render(canvas: Figure, kind: str) -> bytes:
    """The figure as the bytes of a file of this kind, such as "svg" or "png". Its layout is fixed from then on."""
    stream = io.BytesIO()
    with _drawing():
        engine = canvas.get_layout_engine()
        if engine is not None:  # With an engine, saving would draw the figure twice.
            engine.execute(canvas)
            canvas.set_layout_engine(None)
        canvas.savefig(stream, format=kind, dpi=200)
    return stream.getvalue()


@contextmanager
def _drawing() -> Iterator[None]:
    """Hold the settings for drawing a figure.

    In SVG, text stays text, so that a browser shows any script. The default font of a PNG lacks some scripts, and
    Matplotlib's warnings of that are silenced.
    """
    with _rendering, matplotlib.rc_context({"svg.fonttype": "none"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not support")
        yield
