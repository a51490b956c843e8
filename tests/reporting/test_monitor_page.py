"""The monitor's page in a browser: at a phone's width, and printed."""

import base64
import re

import numpy as np
import pandas as pd
import pytest
from support import graded, tiny

import costopt
from costopt import CostMatrix

pytestmark = pytest.mark.slow
QUEUES = [f"queue_{letter}_for_the_team" for letter in "abcdefg"]
A4_BETWEEN_MARGINS = {"width": 718, "height": 1000}  # That is 190 mm, at 96 px to the inch.
# The words of these cells that do not stand on one line.
BROKEN_WORDS = """selector => [...document.querySelectorAll(selector)].flatMap(cell => {
    const texts = document.createTreeWalker(cell, NodeFilter.SHOW_TEXT), broken = [];
    while (texts.nextNode()) {
        for (const word of texts.currentNode.data.matchAll(/\\S+/g)) {
            const range = new Range();
            range.setStart(texts.currentNode, word.index);
            range.setEnd(texts.currentNode, word.index + word[0].length);
            if (range.getClientRects().length > 1) broken.push(word[0]);
        }
    }
    return broken})"""


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    """The page of four weeks of rows, for a model of seven classes with long names."""
    search = tiny(CostMatrix(1 - np.eye(7), rows="true", classes=QUEUES)).fit(*graded(300, labels=QUEUES))
    X, y = graded(280, seed=1, labels=QUEUES)
    X["day"] = pd.date_range("2026-06-01", periods=28).repeat(10)
    path = tmp_path_factory.mktemp("monitor") / "page.html"
    costopt.monitor(search, X, y, time="day", every="W").report(path)
    return path


def test_no_heading_repeats_the_plots_title(path):
    html = path.read_text("utf-8")
    picture = base64.b64decode(re.search('base64,([^"]+)"', html)[1]).decode()
    assert (html + picture).count("Cost by period") == 1


def test_on_a_phone_the_costs_need_no_scrolling_and_dates_stay_whole(path, page):
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto(path.as_uri())
    for table in page.locator("table:not(.rates)").all():
        assert table.evaluate("table => table.scrollWidth - table.clientWidth") == 0
    assert page.evaluate(BROKEN_WORDS, "td") == []


def test_in_print_long_names_stay_whole_and_on_the_sheet(path, page):
    page.set_viewport_size(A4_BETWEEN_MARGINS)
    page.emulate_media(media="print")
    page.goto(path.as_uri())
    assert page.evaluate(BROKEN_WORDS, "th") == []
    assert page.evaluate("document.documentElement.scrollWidth") <= A4_BETWEEN_MARGINS["width"]
