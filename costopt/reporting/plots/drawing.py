"""What the plots share. Figures are made without pyplot, so no window opens and no global state changes."""

import io
import os
import threading
import unicodedata
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, cast

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties, findfont, get_font

from costopt._base.arrays import Floats
from costopt._base.wording import significant

BLUE, ORANGE, GREY = "#1f5fa8", "#d9730d", "#8a8f98"
MOST_IN_A_GRID = 4  # More cells leave no room for their figures.
_WIDTH = 4.4  # Inches.
_rendering = threading.Lock()
_JOINERS = "\u200c\u200d"  # Unseen, but part of the spelling in Persian and in Indian scripts.
_LEFT_TO_RIGHT = "\u200e"


class _NotebookFigure(Figure):
    """A notebook shows a figure that pyplot has never seen only if the figure can draw itself."""

    def _repr_png_(self) -> bytes:
        return render(self, "png")


def percent_tick(share: float, _position: float) -> str:
    return f"{significant(share * 100, 6)}%"


def amount_tick(value: float, _position: float) -> str:
    return significant(value, 6)


def figure(title: str, n_panels: int = 1, height: float = 3.1, shares_x: bool = True) -> tuple[Figure, list[Axes]]:
    """It is narrow, so that its text can still be read at a phone's width."""
    canvas = _NotebookFigure(figsize=(_WIDTH, height), layout="constrained")
    canvas.suptitle(title, x=0.01, ha="left", fontweight="bold", fontsize=10)
    panels = list(canvas.subplots(n_panels, 1, sharex=shares_x, squeeze=False)[:, 0])
    for panel in panels:
        panel.spines[["top", "right"]].set_visible(False)
    return canvas, panels


def with_legend(panel: Axes) -> Figure:
    """The panel's figure, with a legend under the plot, where it covers nothing."""
    # Passed explicitly, since Matplotlib leaves out labels that start with an underscore.
    lines = [line for line in panel.get_lines() if not str(line.get_label()).startswith("_child")]
    labels, canvas = fitted((line.get_label() for line in lines), 38), cast(Figure, panel.figure)
    widest = max(width(part) for label in labels for part in label.split("\n"))
    n_columns = max(min(50 // (widest + 8), 3), 1)
    canvas.set_figheight(canvas.get_figheight() + 0.22 * sum(label.count("\n") + 1 for label in labels) / n_columns)
    options: dict[str, Any] = {"frameon": False, "columnspacing": 0.8, "handlelength": 1.4, "handletextpad": 0.2}
    canvas.legend(lines, [f" {label}" for label in labels], loc="outside lower center", ncols=n_columns, **options)
    return canvas


def label_rows(panel: Axes, labels: Iterable[Any], across: int = 22, least: float = 0.26, most_lines: int = 3) -> None:
    """From the top down, in a figure that is made tall enough for them."""
    shown = pair_labels(labels, across) if isinstance(labels, pd.MultiIndex) else fitted(labels, across, most_lines)
    # A browser draws other scripts narrower than Matplotlib lays them out, so only the starts of their lines align.
    panel.set_yticks(range(len(shown)), shown, multialignment="right" if "".join(shown).isascii() else "left")
    panel.set_ylim(max(len(shown), 1) - 0.5, -0.5)
    each = max([least, *(0.1 + 0.18 * (label.count("\n") + 1) for label in shown)])
    cast(Figure, panel.figure).set_figheight(1.0 + each * max(len(shown), 2))


def bars(title: str, values: pd.Series, measure: str, most: int = 15, are_shares: bool = True) -> Figure:
    top = values.sort_values(ascending=False, key=abs).head(most)
    canvas, (panel,) = figure(title)
    panel.barh(np.arange(len(top)), top.to_numpy(float), color=BLUE)
    label_rows(panel, top.index)
    panel.xaxis.set_major_formatter(percent_tick if are_shares else amount_tick)
    panel.locator_params("x", nbins=3)
    canvas.supxlabel(measure, x=0.98, ha="right", fontsize=10)
    return canvas


def grid(
    title: str, values: Floats, cells: Sequence[Sequence[str]], rows: Sequence[Any], columns: Sequence[Any], across: str
) -> Figure:
    """For a few classes, since every cell has its figure written in it."""
    canvas, (panel,) = figure(title)
    reach = float(np.abs(values).max()) or 1.0
    panel.imshow(values, cmap="RdBu_r", vmin=-1.6 * reach, vmax=1.6 * reach, aspect="auto")
    label_rows(panel, rows, 12, 0.55, 4)
    shown = fitted(columns, 32 // len(columns), 4)
    panel.set_xticks(range(len(columns)), shown)
    canvas.set_figheight(canvas.get_figheight() + 0.18 * max(label.count("\n") for label in shown))
    panel.set(xlabel=across, ylabel="True class")
    for row, column in np.ndindex(values.shape):
        panel.text(column, row, cells[row][column], ha="center", va="center", fontsize=9, in_layout=False)
    return canvas


def pairs(values: Floats, rows: Sequence[Any], columns: Sequence[Any]) -> pd.Series:
    """A table's largest cells, by row and column, for when it is too large to draw."""
    cells = pd.Series(
        values.ravel(), pd.MultiIndex.from_product([list(map(str, one)) for one in (rows, columns)]), float
    )
    return cells[cells != 0].sort_values(key=lambda cell: -cell.abs(), kind="stable").head(10)


def render(canvas: Figure, kind: str) -> bytes:
    stream = io.BytesIO()
    with _drawing():
        if (engine := canvas.get_layout_engine()) is not None:  # With an engine, saving would draw the figure twice.
            engine.execute(canvas)
            canvas.set_layout_engine(None)
        canvas.savefig(stream, format=kind, dpi=200)
    return stream.getvalue()


@contextmanager
def _drawing() -> Iterator[None]:
    """In SVG, text stays text, so that a browser shows any script. The default font of a PNG lacks some."""
    with _rendering, matplotlib.rc_context({"svg.fonttype": "none"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not support")
        yield


def is_right_to_left(text: str) -> bool:
    return not text.isascii() and any(unicodedata.bidirectional(letter) in ("R", "AL") for letter in text)


def pair_labels(pairs: Iterable[tuple[Any, Any]], across: int) -> list[str]:
    """Each as "first → second". The two are fitted apart, and the arrow keeps its sense in any script."""
    pairs = [(str(first), str(second)) for first, second in pairs]
    labels = list(dict.fromkeys(label for pair in pairs for label in pair))
    shown, found = dict(zip(labels, fitted(labels, across - 2), strict=True)), []
    for first, second in pairs:
        is_reversed = is_right_to_left(first + second)
        space = "\n" if is_reversed or width(first + second) > across - 3 else " "
        found.append(f"{shown[first]}{space}{_LEFT_TO_RIGHT * is_reversed}→ {shown[second]}")
    return found


def width(text: str) -> int:
    """In Latin letters. A Japanese one takes two, and so does the box that Matplotlib lays out for one it lacks."""
    if text.isascii():
        return len(text)
    font = get_font(findfont(FontProperties()))
    return sum(
        2
        if unicodedata.east_asian_width(one) in "WF" or not font.get_char_index(ord(one))
        else not unicodedata.combining(one)
        for one in text
    )


def fitted(labels: Iterable[Any], across: int, most_lines: int = 2) -> list[str]:
    """For Matplotlib to show literally. One that is too long keeps its start, and its end or what sets it apart."""
    texts = ["".join(one if one.isprintable() or one in _JOINERS else " " for one in str(label)) for label in labels]
    shown = [_shortened(text, len(text), across, most_lines) for text in texts]
    for clash in [one for one, count in Counter(shown).items() if count > 1]:
        alike = [at for at, one in enumerate(shown) if one == clash]
        shared = len(os.path.commonprefix([texts[at] for at in alike]))
        for at in alike:
            shown[at] = _shortened(texts[at], shared + across // 2, across, most_lines)
    counts = Counter(shown)
    return [(one if counts[one] == 1 else f"{one}\n({at})").replace("$", r"\$") for at, one in enumerate(shown, 1)]


def _shortened(text: str, end: int, across: int, most_lines: int) -> str:
    if len(lines := _wrapped(text, across)) <= most_lines:
        return "\n".join(lines)
    kept, more = text[:end], "…" * (end < len(text))
    for size in range(min(across * most_lines, len(kept) - 1), 1, -1):
        start = size * 2 // 5
        if len(lines := _wrapped(f"{kept[:start]}…{kept[start - size :]}{more}", across)) <= most_lines:
            break
    return "\n".join(lines)


def _syllables(text: str) -> list[str]:
    """Each letter with its marks, such as Hindi's vowel signs, which cannot begin a line."""
    found: list[str] = []
    for letter in text:
        if found and unicodedata.category(letter).startswith("M"):
            found[-1] += letter
        else:
            found.append(letter)
    return found


def _wrapped(text: str, across: int) -> list[str]:
    lines = [""]
    for letter in _syllables(text):
        if width(lines[-1] + letter) > across and lines[-1]:
            at = len(lines[-1]) if letter == " " else max(map(lines[-1].rfind, " _-")) + 1 or len(lines[-1])
            lines[-1:] = lines[-1][:at].rstrip(), lines[-1][at:]
        lines[-1] = (lines[-1] + letter).lstrip() if len(lines) > 1 else lines[-1] + letter
    return lines
