"""Names, values and descriptions as the runs show them."""

import pytest

from costopt.tracking.runs.result_writer import updated_description
from costopt.tracking.runs.texts import key, label_keys


@pytest.mark.parametrize(
    ("label", "expected"),
    [
        ("<30", "below_30"),
        (">30", "above_30"),
        ("<=50K", "at_most_50K"),
        ("65+", "65_plus"),
        ("1.5", "1.5"),
        ("a b", "a b"),
        ("../x", "x"),
    ],
)
def test_a_key_names_its_class(label, expected):
    assert label_keys([label]) == {label: expected}


def test_labels_that_would_share_a_key_get_distinct_ones():
    assert len(set(label_keys(["a/b", "a:b", "a_b", "?", "!"]).values())) == 5


def test_a_word_with_vowel_marks_gets_a_stand_in():
    assert key("खराब").isascii()
    assert key("threshold_खराब") == "threshold_" + key("खराब")


def test_a_word_without_vowel_marks_stays():
    assert key("कल") == "कल"


def test_words_that_differ_only_in_their_marks_get_distinct_keys():
    assert len({key(word) for word in ("दिल", "दाल", "ดี", "ดู")}) == 4


@pytest.mark.parametrize(
    ("description", "earlier_sentences", "expected"),
    [
        (None, None, "New. Open report.html under Artifacts for the whole picture."),
        ("Mine.", None, "New.\n\nMine."),
        ("Mine. Old. Mine too.", "Old.", "Mine. New. Mine too."),
        ("Mine alone.", "Old.", "Mine alone."),
    ],
)
def test_only_costopts_own_sentences_are_replaced(description, earlier_sentences, expected):
    assert updated_description(description, earlier_sentences, "New.") == expected
