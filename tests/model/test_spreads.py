"""Which columns a profile watches, and which levels it takes for parts of the calendar, whose mix is seasonal."""

import numpy as np
import pytest
from support import loans, tiny

import costopt
from costopt import CostMatrix
from costopt.model.spreads import _is_calendar_word


@pytest.mark.parametrize("level", ["jan", "sept", "sep.", "march", "thurs", "2024"])
def test_a_month_a_weekday_or_a_year_is_of_the_calendar(level):
    assert _is_calendar_word(level)


@pytest.mark.parametrize("level", ["married", "separated", "declined", "monthly", "ma", "12"])
def test_a_word_that_only_begins_like_one_is_not(level):
    assert not _is_calendar_word(level)


def test_a_time_column_that_is_no_feature_may_be_a_cost():
    X, y = loans(300)
    X["day"] = np.arange(1.0, 301)
    costs = CostMatrix.binary(positive="bad", fn="day", fp=100)
    search = tiny(costs, time="day", ignore=["day"]).fit(X, y)
    (spread,) = [spread for spread in search.__model_parts__().profile.spreads if spread.name == "day"]
    assert spread.shares == [1, 0]
    assert costopt.monitor(search, X).periods.rows.sum() == 300
