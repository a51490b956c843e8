"""Which levels the monitor takes for parts of the calendar, whose mix changes with the season."""

import pytest

from costopt.model.spreads import _is_calendar_word


@pytest.mark.parametrize("level", ["jan", "sept", "sep.", "march", "thurs", "2024"])
def test_a_month_a_weekday_or_a_year_is_of_the_calendar(level):
    assert _is_calendar_word(level)


@pytest.mark.parametrize("level", ["married", "separated", "declined", "monthly", "ma", "12"])
def test_a_word_that_only_begins_like_one_is_not(level):
    assert not _is_calendar_word(level)
