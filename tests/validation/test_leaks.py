"""A column that gives the label away, or counts the rows, gets a warning however it reaches a model."""

import numpy as np
import pytest
from sklearn.preprocessing import FunctionTransformer
from support import COSTS, loans

from costopt import CostObjective

X, y = loans(300)
NUMBERS = X.drop(columns="region")
IS_BAD = (y == "bad").to_numpy()
pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def test_a_rare_class_that_leaks_through_a_preprocessor_is_warned_of():
    """None of the twelve bad rows is among every eleventh row, as an even sample of 200 would take them."""
    table = loans(2000)[0].drop(columns="region")
    is_bad = np.isin(np.arange(2000), 1 + 110 * np.arange(12))
    labels = np.where(is_bad, "bad", "good")
    with pytest.warns(UserWarning, match="'refund' gives the label away"):
        CostObjective(table.assign(refund=is_bad * 1.0), labels, COSTS, preprocessor=FunctionTransformer())
