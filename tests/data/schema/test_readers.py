"""The table of readers: which one takes a column, and how much of it is enough."""

from datetime import timedelta

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from costopt._base.numbers import TwoReadings
from costopt._base.tables import CellError
from costopt.data.schema.type_inference import Inference, Stated
from costopt.data.schema.type_inference.readers import READERS, reader_for
from costopt.data.schema.type_inference.score import Score
from costopt.data.timeline import TimeColumn

# A column for each reader, by the name of its score, in the order of the table.
EXAMPLES = {
    "score_gaps": [None, None],
    "score_containers": [[1], [2]],
    "score_typed_durations": [timedelta(days=1)],
    "score_timestamps": ["2024-01-31 10:30"],
    "score_dates_in_digits": [1.2023, 2.2023, 3.2023, 4.2023, 5.2023, 6.2023],
    "score_blanks": ["", " "],
    "score_padded_codes": ["007", "120"],
    "score_long_codes": [3, 3, 4_100_000_001, 4_100_000_002, 3] * 3,
    "score_numbers_before_a_word": [f"{n} months" for n in range(2, 22)],
    "score_numbers": ["$5", "$1,200.50"],
    "score_written_durations": ["14:30"],
    "score_written_dates": ["25/12/2018"],
    "score_unreadable_dates": [f"{day}. März 2021" for day in range(1, 21)],
    "score_free_text": [f"note {n}" for n in range(40)],
    "score_categories": ["north", "south"],
}


def column(cells, kind=None):
    kinds = {} if kind is None else {"c": kind}
    return Inference(pd.Series(cells), "c", Stated(kinds))


def test_each_reader_has_an_example():
    assert [reader.score.__name__ for reader in READERS] == list(EXAMPLES)


@pytest.mark.parametrize(("name", "cells"), EXAMPLES.items(), ids=list(EXAMPLES))
def test_no_earlier_reader_takes_a_readers_example(name, cells):
    assert reader_for(column(cells)).score.__name__ == name


@pytest.mark.parametrize(("odd_cell", "value"), [("missing", np.nan), ("#DIV/0!", np.nan), ("60", 60)])
def test_one_odd_cell_leaves_numbers_before_a_word_numbers(odd_cell, value):
    cells = [odd_cell, *(f"{grams} g" for grams in range(1, 31))]
    values = column(cells).decide().parse(pd.Series(cells))
    np.testing.assert_array_equal(values, [value, *range(1, 31)])


def test_a_word_among_numbers_before_a_word_is_warned_of():
    inference = column(["unknown", *EXAMPLES["score_numbers_before_a_word"]])
    inference.decide()
    assert "'unknown' counts as missing, in 1 row" in inference.doubts[0]


def test_a_letter_after_a_few_numbers_is_no_unit():
    house_numbers = [*map(str, range(1, 31)), *(f"{number}A" for number in range(1, 26))]
    assert column(house_numbers).decide().kind != "number"


def test_signs_and_spreadsheet_errors_count_neither_as_read_nor_as_words():
    text = pa.array(["1", "2", "?", "#DIV/0!", "unknown"])
    is_read = np.array([True, True, False, False, False])
    assert Score.of(text, is_read) == Score(n_cells=5, n_read=2, n_unread_words=1)


@pytest.mark.parametrize(
    ("n_read", "n_words", "is_enough"),
    [
        (0, 0, False),
        (1, 0, True),
        (19, 1, False),  # Beside so few values, a word is a level.
        (20, 1, True),
        (20, 5, True),  # Five are a fifth of 25.
        (20, 6, False),
        (1000, 20, True),
        (1000, 21, False),  # Nobody has so many ways to write "missing".
    ],
)
def test_how_many_unread_words_are_taken_for_marks(n_read, n_words, is_enough):
    assert Score(n_read + n_words, n_read, n_words).is_enough == is_enough


@pytest.mark.parametrize(
    ("kind", "decided"), [(None, "category"), ("number", "number"), ("text", "text"), ("%d%m%Y", "date")]
)
def test_a_stated_kind_narrows_the_table(kind, decided):
    assert column(["01022020", "25122021"], kind).decide().kind == decided


@pytest.mark.parametrize("kind", ["number", "date"])
def test_the_last_reader_of_a_stated_kind_refuses_what_it_cannot_read(kind):
    with pytest.raises(CellError, match=f"holds {kind}s, but it has 'north'"):
        column(["north"], kind).decide()


def test_a_time_with_an_unclear_mark_is_refused_before_a_word_too():
    table = pd.DataFrame({"age": [f"1,{n} days" for n in range(100, 120)]})
    with pytest.raises(TwoReadings, match="'1,100' could be 1100 or 1.1"):
        TimeColumn.of(table, "age", None)


@pytest.mark.parametrize("cell", ["", "NA"])
def test_a_stated_date_may_be_blank_in_every_row(cell):
    date_type = column([cell, cell], "date").decide()
    np.testing.assert_array_equal(date_type.floats(pd.Series([cell, "1970-01-02"])), [np.nan, 86_400])


def test_a_time_of_written_durations_is_read_as_durations_as_a_feature_too():
    table = pd.DataFrame({"since": ["0 days 00:01:00", "1 days 00:00:00"]})
    stated = TimeColumn.of(table, "since", None).stating(Stated())
    feature = Inference(table["since"], "since", stated).decide()
    assert feature.floats(table["since"]).tolist() == [60, 86_400]
