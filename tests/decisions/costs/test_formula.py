import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import loans, run, tiny

import costopt
from costopt import Column, CostMatrix, Formula, MaxRate, mean_cost
from costopt.decisions.costs.matrix import cost_array
from costopt.decisions.costs.stored import costs_to_json
from costopt.tracking.runs.study_description import describe_study

ROWS = pd.DataFrame({"amount": [10.0, 40.0], "term": [2, 0], "net pay": [3, 5], "min": [7, 8], "a`b": [1, 2]})


def missed(text, X=ROWS, **assume):
    return cost_array(CostMatrix.binary("bad", fn=Formula(text), fp=1, assume=assume), X)[..., 1, 0].tolist()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2 + 3 * 4 - 1", 13),
        ("(2 + 3) * 4", 20),
        ("8 / 4 / 2 - 3 - 1", -3),
        ("-2 ** 2 + 2 ** 3 ** 2 + 2 ** -1 * 4", 510),
        ("1e2 + .5 - -1.", 101.5),
        ("min(amount, 30, 25) + max(term, 1) * abs(1 - 3)", [14, 27]),
        ("`net pay` * min + `a``b`", [22, 42]),
    ],
)
def test_arithmetic(text, expected):
    assert missed(text) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [("class + None", 3), ("007 + 1", 8), ("  class\n* 5\n", 5), ("\ufb01 - fi", 1), ("((class)) * ((None) + 1)", 3)],
)
def test_a_formula_is_not_held_to_pythons_spelling(text, expected):
    """Python has keywords, refuses leading zeros and loose line breaks, and reads the ligature as two letters."""
    rows = pd.DataFrame({"class": [1], "None": [2], "\ufb01": [4], "fi": [3]})
    assert np.ravel(missed(text, rows)).tolist() == [expected]


@pytest.mark.parametrize(
    "text",
    ["1_000", "0x10", "1j", "7 // 2", "1 if 1 else 2", "1 # note", "1, 2", "min(1, 2,)", "min(*a)", "(abs)(1)", "a[0]"],
)
def test_python_that_is_no_formula_is_refused(text):
    with pytest.raises(ValueError, match="At character"):
        Formula(text)


@given(st.text("a1.e+-*/(), `min", max_size=12))
def test_any_text_is_a_formula_or_a_clear_error(text):
    try:
        missed(text, pd.DataFrame({"a": [2.0]}))
    except ValueError as error:
        assert str(error).startswith("At character")


@pytest.mark.parametrize(
    ("text", "at", "message"),
    [
        ("amount * * 2", 9, "needs a number or a name"),
        ("(amount + 1", 11, "closing bracket"),
        ("amount ^ 2", 7, r"write \*\*"),
        ("2 * Amont", 4, "Did you mean 'amount'"),
        ("net pay", 4, "backticks"),
        ("__import__('os')", 0, "only min, max and abs"),
        ("amount.real", 6, "has '.'"),
        ("min(amount)", 0, "two or more"),
        ("min(amount, 2,500)", 13, "comma between digits"),
        ("min(amount / term, 5)", 11, "divides by zero in 1 of 2 rows, the first at position 1, where amount is 40"),
        ("((amount)) / (term)", 11, "divides by zero"),
        ("term ** -1", 5, "divides by zero"),
        ("(term - 1) ** 0.5", 11, "root of a negative"),
        ("9 ** 9 ** 9", 2, "passes the limit"),
    ],
)
def test_a_slip_is_pointed_at(text, at, message):
    with pytest.raises(ValueError, match=message) as caught:
        missed(text)
    assert str(caught.value).splitlines()[1:] == [f"    {text}", f"    {' ' * at}^"]


@pytest.mark.parametrize("text", ["1" + " " * 2000, "(" * 101 + "1" + ")" * 101, "-" * 900 + "1", "1" + "+1" * 101])
def test_length_and_depth_have_limits(text):
    with pytest.raises(ValueError, match="limit"):
        Formula(text)


def test_a_formula_may_be_as_deep_as_the_limit():
    assert missed("abs(" * 100 + "1" + ")" * 100) == 1


ASSUMING = CostMatrix.binary("bad", fn=Formula("lgd * 10"), fp=Formula("fee"), assume={"fee": 2, "lgd": (0, 0.6, 1)})


def test_assumptions_are_not_columns():
    assert ASSUMING.columns == []
    assert ASSUMING.assumptions == {"fee": (2, 2, 2), "lgd": (0, 0.6, 1)}


def test_costs_use_the_likely_value_of_an_assumption():
    assert ASSUMING.theoretical_thresholds()["bad"] == 2 / (2 + 6)


def test_assuming_gives_another_matrix():
    assert ASSUMING.assuming(lgd=0.2).theoretical_thresholds()["bad"] == 2 / (2 + 2)
    assert ASSUMING.assuming(fee=3) != ASSUMING


def test_assumptions_survive_repr_and_pickling():
    assert eval(repr(ASSUMING)) == ASSUMING
    assert pickle.loads(pickle.dumps(ASSUMING)) == ASSUMING


def test_a_misspelt_assumption_is_refused_with_a_suggestion():
    with pytest.raises(ValueError, match="Did you mean 'lgd'"):
        ASSUMING.assuming(lgd2=1)


@pytest.mark.parametrize("stated", [(1, 0.5, 2), (0, 1), "0.5", np.nan, True])
def test_an_assumption_is_one_number_or_three_in_order(stated):
    with pytest.raises(ValueError, match="assumption 'lgd'"):
        ASSUMING.assuming(lgd=stated)


def test_an_unused_assumption_is_warned_of():
    with pytest.warns(UserWarning, match="No formula uses the assumption 'amont'"):
        missed("amount", amont=1)


def test_a_name_cannot_be_both_a_column_and_an_assumption():
    with pytest.raises(ValueError, match="'term' is both"):
        missed("term", term=3)
    with pytest.raises(ValueError, match="'fee' is both"):
        CostMatrix.binary("bad", fn="fee", fp=1, assume={"fee": 1})


@pytest.mark.parametrize("text", ["c * 2", "1 - c", "-c", "c / c", "np.float64(2) * c", "min(c, 5)"])
def test_arithmetic_on_a_column_names_formula(text):
    with pytest.raises(TypeError, match="Formula"):
        eval(text, {"c": Column("amount"), "np": np})


def test_profits_typed_as_costs_are_questioned():
    profits = CostMatrix.binary("bad", tp=200, fp=-65, fn=0)
    with pytest.warns(UserWarning, match="wrong label is the cheapest"):
        costopt.tune_thresholds(["bad", "good"], np.eye(2), profits, classes=["bad", "good"])


# Nearly all of the cost lies in the few large loans, and at the mean amount there is none.
CURVED = CostMatrix.binary("bad", fn=Formula("max(amount - 7, 0) * lgd"), fp=1, assume={"lgd": (5, 20, 30)})


@pytest.fixture(scope="module")
def curved():
    return tiny(CURVED).fit(*loans())


def test_a_formula_that_is_not_linear_keeps_its_true_means(curved):
    curved.best_estimator_.save("model")
    model = costopt.load("model")
    assert model.costs == curved.best_estimator_.costs
    assert model.costs.assumptions == CURVED.assumptions
    assert model.baselines_ == ("bad", "bad")
    assert model.__model_parts__().class_position() == 0


def test_with_costs_takes_a_new_assumption(curved):
    X, y = loans(seed=1)
    costs = CURVED.assuming(lgd=30)
    model = curved.best_estimator_.with_costs(costs)
    assert (model.predict(X) == "bad").sum() > (curved.predict(X) == "bad").sum()
    evaluation = costopt.evaluate(model, X, y)
    assert (evaluation.baseline_action, evaluation.cost) == ("bad", mean_cost(y, model.predict(X), costs, X=X))
    with pytest.warns(UserWarning, match="a guess"):
        assert model.baselines_
    with pytest.raises(ValueError, match="'debt' is both"):
        model.with_costs(CostMatrix.binary("bad", fn=Formula("debt"), fp=1, assume={"debt": 3}))


@pytest.mark.parametrize("options", [{"strategy": "metacost", "n_bags": 2}, {"constraints": [MaxRate("bad", 0.3)]}])
def test_a_formula_gives_the_model_that_its_column_would(options):
    X, y = loans(300)
    X["loss"] = np.maximum(X.amount - 7, 0) * 20
    both = CURVED, CostMatrix.binary("bad", fn="loss", fp=1)
    by_formula, by_column = (tiny(costs, ignore=["loss"], **options).fit(X, y) for costs in both)
    assert (by_formula.predict(X) == by_column.predict(X)).all()
    assert by_formula.best_cost_ == by_column.best_cost_
    assert by_formula.best_estimator_.baselines_ == by_column.best_estimator_.baselines_


def test_mlflow_is_given_the_formula_and_each_assumption(curved):
    params = describe_study(curved.study_.user_attrs["costopt:spec"]).params
    assert params["assume_lgd"] == "20 (5 to 30)"
    assert "max(amount - 7, 0) * lgd" in params["costs"]


@pytest.mark.parametrize(
    "flags",
    [
        ["--positive", "bad", "--fn", "=max(amount - 7, 0) * lgd", "--fp", "=fee"],
        ["--costs", "costs.csv", "--rows", "true"],
        ["--costs", "costs.json", "--rows", "true"],
    ],
)
def test_the_command_line_takes_formulas(flags):
    X, y = loans(100)
    X.assign(y=y, **{"=fee": 1}).to_csv("rows.csv", index=False)
    Path("costs.csv").write_text(',bad,good\nbad,0,"=max(amount - 7, 0) * lgd"\ngood,=fee,0\n')
    cells = {"bad": {"bad": 0, "good": {"formula": "max(amount - 7, 0) * lgd"}}, "good": {"bad": "=fee", "good": 0}}
    Path("costs.json").write_text(json.dumps(cells))
    tune = ["tune", "rows.csv", "--target", "y", *flags, "--trials", 1, "--jobs", 1, "--no-tracking", "--out", "model"]
    assert "names 'lgd', which is neither" in run(*tune).stderr
    assert run(*tune, "--assume", "lgd=5:20:30").exit_code == 0
    stored = costs_to_json(costopt.load("model").costs)
    assert stored["values"] == [[0, cells["bad"]["good"]], [{"name": "=fee", "times": 1, "plus": 0}, 0]]
    assert stored["assume"] == {"lgd": (5, 20, 30)}


@pytest.mark.parametrize(
    ("text", "mean"), [("a * b", (1 * 1 + 4 * 4) / 2), ("1 / a", (1 + 1 / 4) / 2), ("2 * a + b", 7.5)]
)
def test_a_cost_that_is_not_linear_is_averaged_over_the_rows_and_not_taken_at_their_mean(text, mean):
    rows = pd.DataFrame({"a": np.resize([1.0, 4.0], 80), "b": np.resize([1.0, 4.0], 80)})
    model = tiny(CostMatrix.binary("bad", fn=Formula(text), fp=1)).fit(rows, np.repeat(["bad", "good"], 40))
    parts = model.__model_parts__()
    assert parts.averages.mean_costs(parts.costs)[0, 1] == pytest.approx(mean)
