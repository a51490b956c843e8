"""The arithmetic of reporting, on cases small enough to work out by hand. Nothing is trained."""

import numpy as np
import pandas as pd
import pytest

from costopt import CostMatrix, MaxRate, MinRecall
from costopt.decisions.constraints.bounds import bind_constraints
from costopt.decisions.intervals import Estimate
from costopt.decisions.sample import Sample
from costopt.reporting.break_even import by_swing
from costopt.reporting.evaluating.by_risk import risk_bands
from costopt.reporting.plots.curves import net_benefits
from costopt.reporting.plots.labels import fitted
from costopt.reporting.savings import Saving, mean_costs, mix_in_words
from costopt.reporting.segments import segments_of
from costopt.reporting.trade_off import _usual_levels, levels_in_words

# Four rows. A missed row of class 1 costs 5, and a false alarm 1.
RISKS = np.array([0.9, 0.6, 0.3, 0.1])
SAMPLE = Sample(np.array([1, 0, 1, 0]), np.column_stack([1 - RISKS, RISKS]), np.array([[0.0, 1.0], [5.0, 0.0]]))
# The second row is a false alarm and the third is missed, so these cost 6 / 4 per row.
DECISIONS = np.array([1, 1, 0, 0])


def test_the_saving_over_flagging_nobody():
    """That misses two rows, and costs 10 / 4."""
    saving = Saving.of(SAMPLE, DECISIONS, np.zeros(4, int))
    assert (saving.other_cost, saving.per_row.value, saving.share) == pytest.approx((2.5, 1.0, 0.4))


def test_the_saving_over_tossing_a_coin():
    """That is half way between flagging nobody, at 10 / 4, and everybody, at 2 / 4."""
    saving = Saving.over_mix(SAMPLE, DECISIONS, np.array([0.5, 0.5]))
    assert saving.other_cost == pytest.approx(1.5)
    assert saving.is_nothing


def test_a_saving_that_is_moved_to_another_cost_takes_its_interval_along():
    saving = Saving(Estimate(1.0, 0.5, 2.0), other_cost=3.0, other_size=3.0)
    assert saving.at_cost(2.5, widening=2.0).per_row == Estimate(0.5, -0.5, 2.5)


def test_a_mix_of_one_action_is_called_a_constant():
    assert mix_in_words(np.array([0.0, 1.0]), ["good", "bad"]) == "always deciding “bad”"


def test_bands_of_equal_size_run_from_the_highest_risk():
    bands = risk_bands(SAMPLE, DECISIONS, position=1, n_bands=2)
    assert bands.expected_rate.tolist() == pytest.approx([0.75, 0.2])
    assert bands.cost.tolist() == [0.5, 2.5]
    assert bands.cumulative_capture.tolist() == [0.5, 1.0]


def test_a_risk_on_an_edge_is_in_the_band_above_and_an_empty_band_is_left_out():
    bands = risk_bands(SAMPLE, DECISIONS, position=1, n_bands=10, edges=np.array([0.05, 0.3]))
    assert bands[["from", "below", "rows"]].to_numpy().tolist() == [[0.3, 1, 3], [0.05, 0.3, 1]]


def test_the_net_benefit_of_treating_the_three_riskiest_rows():
    """At a threshold of 0.2, a false positive takes away a quarter of a true one."""
    by_model, by_treating_all = net_benefits(SAMPLE, position=1, thresholds=np.array([0.2]))
    assert by_model.tolist() == pytest.approx([(2 - 1 / 4) / 4])
    assert by_treating_all.tolist() == pytest.approx([(2 - 2 / 4) / 4])


def test_crossed_columns_have_a_segment_for_each_combination_that_occurs():
    region = pd.Series(["south", "north", "south", "north"], name="region")
    plan = pd.Series(["a", "b", None, "b"], name="plan")
    row_segments, labels = segments_of([region, plan], counts=None)
    assert labels.tolist() == [("north", "b"), ("south", "a"), ("south", "(missing)")]
    assert row_segments.tolist() == [1, 0, 2, 0]


def test_assumptions_are_ranked_by_how_far_they_move_the_saving():
    table = pd.DataFrame({"assumption": ["fee", "fee", "loss", "loss"], "saving": [9, 10, 2, -1]})
    assert by_swing(table) == ["loss", "fee"]


def test_a_backtests_mean_cost_counts_each_period_by_its_rows():
    table = pd.DataFrame({"renew": "never", "rows": [10, 30], "cost": [1.0, 5.0], "baseline_cost": [2.0, 6.0]})
    assert mean_costs(table) == {"never": 4.0, "baseline_cost": 5.0}


def test_the_levels_of_a_slack_limit_reach_those_that_bind():
    costs = CostMatrix.binary(positive=1, fn=5, fp=1)
    recall, rate = bind_constraints([MinRecall(1, 0.5), MaxRate(1, 0.8)], costs)
    assert _usual_levels(recall, share_without_limits=0.88) == [0.5, 0.88, 0.89, 0.9, 0.91, 0.92, 0.93, 0.94]
    assert _usual_levels(rate, share_without_limits=0.12) == [0.06, 0.07, 0.08, 0.09, 0.1, 0.11, 0.12, 0.8]


def test_only_the_nearest_and_furthest_levels_of_a_limit_are_put_in_words():
    table = pd.DataFrame(
        [
            (0.2, False, 0.0, 0.0, 0.0),
            (0.3, True, 9.0, 8.0, 10.0),
            (0.4, True, 0.5, 0.4, 0.6),
            (0.5, True, 0.0, 0.0, 0.0),
            (0.6, True, -0.1, -0.3, 0.1),
        ],
        columns=["value", "met", "extra", "extra_low", "extra_high"],
    )
    table.attrs["stated"] = 0.5
    assert levels_in_words(table) == (
        "At 20% it could not be met. At 40% it would cost 0.50 more per case. "
        "At 60% the cost would not be clearly different."
    )


def test_a_label_is_wrapped_between_words():
    assert fitted(["late_payments this year"], across=10, most_lines=3) == ["late_\npayments\nthis year"]
