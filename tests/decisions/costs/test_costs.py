import numpy as np
import pandas as pd
import pytest

from costopt import Column, CostMatrix, mean_cost
from costopt.decisions.costs.matrix import bind, cost_array

TRUE = ["good", "bad", "bad", "good"]
DECIDED = ["bad", "good", "bad", "good"]


@pytest.mark.parametrize(
    "costs",
    [
        CostMatrix([[0, 1], [5, 0]], rows="true", classes=["good", "bad"]),
        CostMatrix(np.array([[0, 5], [1, 0]]), rows="predicted", classes=["good", "bad"]),
        CostMatrix({"bad": {"good": 5, "bad": 0}, "good": {"bad": 1, "good": 0}}, rows="true"),
        CostMatrix(pd.DataFrame([[5, 0], [0, 1]], ["good", "bad"], ["bad", "good"]), rows="predicted"),
        CostMatrix.binary("bad", fn=5, fp=1),
        CostMatrix.binary("good", fn=1, fp=5),
    ],
)
def test_every_way_of_writing_a_matrix_means_the_same(costs):
    assert cost_array(bind(costs, ["good", "bad"])).tolist() == [[0, 5], [1, 0]]
    assert mean_cost(TRUE, DECIDED, costs) == 1.5


def test_theoretical_thresholds_match_the_published_ones():
    assert CostMatrix([[0, 1], [3, 0]], rows="true", classes=["good", "bad"]).theoretical_thresholds() == pytest.approx(
        {"good": 0.75, "bad": 0.25}
    )
    assert CostMatrix.binary("bad", fn=5, fp=1).theoretical_thresholds()["bad"] == pytest.approx(1 / 6)


def test_per_row_costs_gains_and_weights():
    costs = CostMatrix.binary("bad", fn=Column("amount", 0.5, plus=2), fp="fee", tn=-1)
    X = pd.DataFrame({"amount": [10, 20, 30, 40], "fee": [3, 4, 5, 6]})
    assert mean_cost(TRUE, DECIDED, costs, X=X) == (3 + 12 + 0 - 1) / 4
    assert mean_cost(TRUE, DECIDED, costs, X=X, sample_weight=[1, 3, 0, 0]) == (3 + 36) / 4


def test_labels_match_by_value():
    costs = CostMatrix([[0, 7], [1, 0]], rows="true", classes=[1, 0])
    assert mean_cost([1.0, 0.0], [False, False], costs) == 3.5


def test_a_batch_of_one_class_can_be_costed():
    assert mean_cost(["bad"], ["bad"], CostMatrix.binary("bad", fn=5, fp=1, tp=2)) == 2


def test_actions_need_not_be_classes():
    costs = CostMatrix([[0, 9], [1, 1], [3, 0]], rows="predicted", classes=[0, 1], actions=["pass", "check", "stop"])
    assert mean_cost([0, 1, 1], ["stop", "pass", "check"], costs) == 13 / 3


@pytest.mark.parametrize(
    ("values", "options", "message"),
    [
        ([[0, np.inf], [1, 0]], {}, "finite"),
        ([[0, None], [1, 0]], {}, "finite"),
        ([[0, 1], [1]], {}, "differ in length"),
        ([0, 1], {}, "nested list"),
        ([[0, 1, 2], [1, 0, 2]], {}, "actions="),
        ([[0, 1], [1, 0]], {"classes": ["a", "a"]}, "twice"),
        ([[0, 1], [1, 0]], {"classes": {"a", "b"}}, "order"),
        ([[0, 1], [1, 0]], {"rows": "actual"}, "'true' or 'predicted'"),
        ({"a": {"a": 0, "b": 1}, "b": {"a": 1}}, {}, "lack 'b'"),
        (np.zeros((257, 257)), {}, "limits are 256"),
    ],
)
def test_a_bad_matrix_is_refused(values, options, message):
    with pytest.raises(ValueError, match=message):
        CostMatrix(values, **{"rows": "true"} | options)


def test_rows_has_no_default():
    with pytest.raises(TypeError, match="rows"):
        CostMatrix([[0, 1], [1, 0]])


def test_unnamed_classes_never_match_by_sorted_position():
    with pytest.raises(ValueError, match="lacks: 'good', 'bad'"):
        mean_cost(TRUE, DECIDED, CostMatrix([[0, 1], [5, 0]], rows="true"))
