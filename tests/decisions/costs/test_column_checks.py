"""Cost columns that a scaler has changed, and real ones that look a little like those."""

import numpy as np
import pytest
from sklearn.preprocessing import MinMaxScaler

from costopt.decisions.costs.column_checks import refuse_scaled_costs


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_amounts_scaled_from_0_to_1_are_refused_in_either_precision(dtype):
    columns = np.random.default_rng(0).lognormal(6, 1, (500, 10)).round(2).astype(dtype)
    for scaled in MinMaxScaler().fit_transform(columns).T:
        with pytest.raises(ValueError, match="a lowest value of 0 and one highest of 1"):
            refuse_scaled_costs({"amount": scaled.astype(float)})


def test_a_loss_rate_with_one_total_loss_is_accepted():
    """These are also the very cells that MaxAbsScaler makes of the amounts 1 to 30."""
    refuse_scaled_costs({"loss_rate": np.arange(1, 31) / 30})


def test_a_rate_that_crowds_at_0_and_at_1_is_accepted():
    refuse_scaled_costs({"loss_rate": np.array([1e-8, *np.linspace(0.1, 0.9, 30), 1 - 2e-8, 1 - 1e-8])})
