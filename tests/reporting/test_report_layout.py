"""The report in a browser: wide, at a phone's width, and printed."""

import base64
import io
import itertools
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import graded, loans, quick

from costopt import CostMatrix, plots
from costopt.reporting.plots.drawing import grid
from costopt.reporting.plots.labels import fitted, width

COMPLAINTS = [
    f"Customer complaints received in the {n} months before the application, all channels" for n in (3, 6, 9, 12)
]
JAPANESE = ["返済が遅れる見込みのあるお客様", "返済が遅れる見込みのないお客様", "すでに返済を終えられたお客様"]
HINDI = ["ग्राहक जिसने समय पर भुगतान किया", "विलंबित भुगतान वाले ग्राहक", "भुगतान नहीं करने वाले ग्राहक"]
pytestmark = pytest.mark.slow
TEXTS = """() => [...document.querySelectorAll('svg text')].map(text => {
    const box = text.getBoundingClientRect(), whole = text.ownerSVGElement.getBoundingClientRect();
    return {text: text.textContent, left: box.left, right: box.right, top: box.top + 2.5, bottom: box.bottom - 2.5,
            inside: box.left >= whole.left - 1 && box.right <= whole.right + 1}})"""


def test_labels_stay_apart_and_fit():
    alike = [f"{'the same start ' * 9}{n}{' and the same end' * 9}" for n in range(3)]
    for labels in (COMPLAINTS, JAPANESE, HINDI, alike, ["a\nb", "a b"]):
        shown = fitted(labels, 12, 3)
        assert len(set(shown)) == len(labels)
        assert max(width(line) for label in shown for line in label.split("\n")) <= 12


@pytest.mark.filterwarnings("ignore:Glyph", "ignore:Matplotlib currently")
def test_hindi_labels_do_not_overprint():
    figure = grid("", np.eye(3), np.eye(3), HINDI, HINDI, "Decision")
    figure.draw_without_rendering()
    boxes = [label.get_window_extent() for label in figure.axes[0].get_xticklabels()]
    assert not any(left.overlaps(right) for left, right in itertools.pairwise(boxes))


def report_of(kind):
    if kind == "binary":
        X, y = loans()
        X = X.set_axis(COMPLAINTS, axis=1)
        y = (y == "bad").astype(int).rename("defaulted")
        costs = CostMatrix.binary(1, fn=5, fp=1)
    else:
        labels = JAPANESE if kind == "japanese" else [f"grade {letter}" for letter in "ABCDEFGHIJKLMNOPQRSTUVWXYZ"]
        X, y = graded(900, labels=labels)
        X = X.set_axis([f"{name}の数" for name in JAPANESE], axis=1)
        costs = CostMatrix(1 - np.eye(len(labels)), rows="true", classes=labels)
    search = quick(costs, n_trials=1).fit(X, y)
    by = pd.Series(np.resize(COMPLAINTS, len(y)), name="channel")
    path = Path("report.html").resolve()
    search.report(path, X, y, incumbent=y.sample(frac=1, random_state=0).to_numpy(), by=by)
    return search, path


@pytest.mark.parametrize("kind", ["binary", "japanese", "letters"])
def test_wide_narrow_and_printed(kind, page):
    from pypdf import PdfReader

    search, path = report_of(kind)
    pictures = [base64.b64decode(code).decode() for code in re.findall(r'base64,([^"]+)"', path.read_text())]
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto(path.as_uri())
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    for picture, shown in zip(pictures, page.evaluate("[...document.images].map(image => image.width)"), strict=True):
        sizes = map(float, re.findall(r"font(?:-size)?: (?:\d00 )?([\d.]+)px", picture))
        assert min(sizes) * shown / float(re.search(r'viewBox="0 0 ([\d.]+)', picture)[1]) >= 9
    assert ("defaulted = 1" in page.inner_text("#rule")) == (kind == "binary")

    page.set_viewport_size({"width": 1200, "height": 900})
    headings = page.locator("h2").all_inner_texts()
    sheets = [sheet.extract_text().strip() for sheet in PdfReader(io.BytesIO(page.pdf(format="A4"))).pages]
    assert not [sheet for sheet in sheets if sheet.splitlines()[-1].strip() in headings]
    if kind == "letters":
        assert all(f"Decide“{label}”".replace(" ", "") in "".join("".join(sheets).split()) for label in search.classes_)
        assert len(plots.cost_curve(search).legends[0].texts) == 5 + 2

    for picture in pictures:
        page.goto("about:blank")
        page.set_content(picture[picture.index("<svg") :])
        texts = page.evaluate(TEXTS)
        assert [text["text"] for text in texts if not text["inside"]] == []
        for first, second in itertools.combinations(texts, 2):
            are_side_by_side = min(first["right"], second["right"]) <= max(first["left"], second["left"]) + 1
            are_stacked = min(first["bottom"], second["bottom"]) <= max(first["top"], second["top"])
            assert are_side_by_side or are_stacked, (first, second)
    figure = plots.recall_precision(search)
    figure.draw_without_rendering()
    assert not any(figure.legends[0].get_window_extent().overlaps(panel.get_window_extent()) for panel in figure.axes)
