"""The boosters that stand in for a row's group."""

import numpy as np
import pytest
from support import COSTS, loans

from costopt import CostObjective, MinRatio


@pytest.mark.filterwarnings("error")
def test_a_period_with_no_group_in_its_past_finds_every_group_as_likely_as_usual():
    X, y = loans(1200)
    day = np.arange(1200)
    table = X.assign(day=day, group=np.where(day < 650, None, np.where(day % 3, "a", "b")))
    objective = CostObjective(table, y, COSTS, time="day", constraints=[MinRatio("good", 0.8, by="group")])
    validation = objective.setup.validation
    (chances,) = validation.data.context.chances.values()
    assert (chances[validation.splits[0].held] == 1).all()
