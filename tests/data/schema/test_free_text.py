"""Which columns are free text, and how their cells are cut into terms."""

import pytest

from costopt._base.words import FOLDED
from costopt.data.schema.type_inference.text import is_free_text

REGIONS = ["north", "south", "east", "west"]
TOPICS = ["card", "loan", "fee", "rate", "limit", "refund"]
SENTENCES = [f"my {first} and {second}" for first in TOPICS for second in TOPICS]
PAYMENTS = [f"{merchant} {number}" for merchant in ("BETWIN", "GROCER") for number in range(20)]


@pytest.mark.parametrize(
    ("cells", "rows_per_value", "expected"),
    [
        (SENTENCES, 100, True),
        (SENTENCES[:30], 1, False),
        ([f"k{number}" for number in range(40)], 1.2, True),
        ([f"k{number}" for number in range(40)], 1.25, False),
        ([f"shop {number}" for number in range(40)], 2, False),
        ([f"{region} shop {number}" for region in REGIONS for number in range(10)], 100, False),
        (PAYMENTS, 19, True),
        (PAYMENTS, 20, False),
    ],
    ids=["sentences", "a menu", "unique", "single words", "one name", "labels", "rare payments", "common payments"],
)
def test_what_is_free_text(cells, rows_per_value, expected):
    assert is_free_text(cells, rows_per_value) == expected


def test_the_items_of_a_text_are_its_words_its_pairs_and_its_capitals():
    assert FOLDED.items("Late FEE") == ({"late": 1, "fee": 1, "late fee": 1, "^^": 2}, 2)


def test_the_terms_of_a_word_are_itself_and_its_pieces():
    assert FOLDED.terms("fee", [3]) == ["fee", "~<fe", "~fee", "~ee>"]


@pytest.mark.parametrize(("word", "term"), [("2024", "2024"), ("48291", "00000")])
def test_a_long_number_is_known_only_by_its_shape(word, term):
    assert FOLDED.terms(word, []) == [term]
