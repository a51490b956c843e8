"""ONNX reads free text as it is written."""

from itertools import product

import numpy as np
import onnxruntime
import pandas as pd
import pyarrow as pa
import pytest
from support import noted, onnx_proba, quick

from costopt._base.words import SPELLINGS
from costopt.data.features.derived import Words
from costopt.data.features.notes import Notes
from costopt.model.export.graph import Graph
from costopt.model.export.text.column import Text

TEXTS = [
    "Paid, PAID & paid!  late_fee: £1,250.00",
    "",
    " ?! ",
    "STRASSE straße Ünlü İŞ ﬁne… Ｎ/A",
    "call 555-123-4567 or 5551234567 re E4012\nthanks\t😡😡",
    "退款 not 退款 한국어 किताब।",
    "x" * 200 + " a|b|c /var/log/app.log",
]


def run(step, texts):
    graph = Graph(["text"])
    columns = step(None, {0: Text(graph.input("text", str, 1), SPELLINGS[step.spelling])})
    graph.output("columns", columns, float, step.weights.shape[1])
    graph.output("is_read", graph.conditions[0], bool, 1)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 4
    session = onnxruntime.InferenceSession(graph.model({}).SerializeToString(), options)
    return session.run(None, {"text": np.array(texts, object).reshape(-1, 1)})


def step_of_every_term(spelling, piece_sizes, is_damped):
    items = [item for text in TEXTS for item in SPELLINGS[spelling].items(text)[0]]
    terms = sorted({term for item in items for term in SPELLINGS[spelling].terms(item, piece_sizes)})
    return Words(0, terms, np.random.default_rng(0).random((len(terms), 2)), spelling, piece_sizes, is_damped)


@pytest.mark.parametrize("options", [("folded", (3, 4), True), ("folded", (), True), ("lower", (), False)], ids=str)
def test_a_table_one_row_and_onnx_find_the_same_terms(options):
    step = step_of_every_term(*options)
    one_by_one = step(None, {0: TEXTS})
    np.testing.assert_allclose(step(None, {0: Notes(pa.array(TEXTS))}), one_by_one)
    columns, is_read = run(step, TEXTS)
    np.testing.assert_allclose(columns, one_by_one)
    assert is_read.all()


def test_threads_that_add_to_one_rows_sums_lose_nothing():
    words = ["".join(letters) for letters in product("abcdefghijkl", repeat=4)]
    # With few scores the sum is too little work for a second thread. A race shows in about half of the runs.
    n_scores = 20
    step = Words(0, words, np.ones((len(words), n_scores + 1)), "folded")
    score = 12**4 / np.sqrt(12**4 + 1)
    for _ in range(10):
        columns, _ = run(step, [" ".join(words)])
        np.testing.assert_allclose(columns, [[score] * n_scores + [12**4]])


def test_a_row_that_cannot_be_read_leaves_the_others_alone():
    step = step_of_every_term("folded", (3,), True)
    columns, is_read = run(step, ["a\x1eb", "𓀀", TEXTS[0]])
    assert is_read.ravel().tolist() == [False, False, True]
    np.testing.assert_allclose(columns[2:], step(None, {0: TEXTS[:1]}))


def test_phrases_that_are_levels_are_matched_by_their_words():
    X, y = noted(1200)
    titles = pd.DataFrame({"title": X.notes.str.split().str[2:4].str.join(" ")})
    search = quick(n_trials=1).fit(titles, y)
    assert search.best_estimator_.input_schema_.columns[0].levels
    new = pd.DataFrame({"title": [*titles.title[:50].str.title(), *titles.title[:50] + "!", "never seen", None]})
    np.testing.assert_allclose(onnx_proba(search, new), search.predict_proba(new), atol=1e-5)
