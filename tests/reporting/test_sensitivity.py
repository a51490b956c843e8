import json
import re
from functools import cache

import numpy as np
import pandas as pd
import pytest
from support import COSTS, GRADE_COSTS, graded, loans, run, tiny, words

import costopt
from costopt import CostMatrix, Formula, MaxRate, mean_cost, plots, sensitivity
from costopt.reporting.break_even import Findings, main_table
from costopt.reporting.sensitivity import WhatIf

pytestmark = pytest.mark.usefixtures("no_plots")
X, y = loans(1500, seed=1)
WEIGHTS = np.random.default_rng(0).exponential(size=1500) * (X.index % 9 > 0)
TODAY = np.where(X.debt > 1, "bad", "good")
OFFER = CostMatrix.binary(
    "bad",
    tp=Formula("fee - take_up * amount * 40"),
    fp=Formula("fee"),
    fn=0,
    assume={"fee": (19, 20, 21), "take_up": (0.05, 0.45, 0.55)},
)


@pytest.fixture(scope="module")
def plain():
    return tiny().fit(*loans(), sample_weight=np.arange(600) % 9 > 0)


@pytest.fixture(scope="module")
def offer():
    return tiny(OFFER).fit(*loans())


def by_hand(model, costs, X, y, weights, incumbent=None):
    """The figures of a sensitivity table's line, from the public functions that cost decisions."""
    now = model.predict(X)
    if_known = model.with_costs(costs).predict(X)

    def cost(decisions):
        return mean_cost(y, decisions, costs, X=X, sample_weight=weights)

    other = min(([action] * len(y) for action in model.actions_), key=cost) if incumbent is None else incumbent
    paired = costopt.compare({"now": model, "other": other}, X, y, costs=costs, sample_weight=weights).loc["other"]
    saving = cost(other) - cost(now), paired.difference_low, paired.difference_high
    return [cost(now), cost(if_known), np.average(now != if_known, weights=weights), *saving]


@pytest.mark.parametrize(("weights", "incumbent"), [(None, None), (WEIGHTS, None), (None, TODAY)])
def test_each_figure_by_hand(plain, offer, weights, incumbent):
    options = {"sample_weight": weights, "incumbent": incumbent}
    for search, vary, costs in [
        (plain, {"bad as good": [0.1]}, CostMatrix.binary("bad", fn=0.5, fp=1)),
        (plain, {"good as bad": [0.5]}, CostMatrix.binary("bad", fn=5, fp=0.5)),
        (offer, {"take_up": [0.2]}, OFFER.assuming(take_up=0.2)),
    ]:
        figures = sensitivity(search, X, y, vary=vary, **options).iloc[0, 2:].tolist()
        expected = by_hand(search.best_estimator_, costs, X, y, weights, incumbent)
        assert figures[:4] == pytest.approx(expected[:4])
        assert figures[4:] == pytest.approx(expected[4:], abs=1e-5)


@pytest.mark.parametrize("rule", ["expected_cost", "ratio"])
def test_three_classes_and_either_rule(rule):
    model = tiny(GRADE_COSTS, rule=rule).fit(*graded(300)).best_estimator_
    rows = graded(seed=1)
    table = sensitivity(model, *rows).set_index(["assumption", "value"])
    doubled = CostMatrix([[0, 1, 4], [2, 0, 1], [18, 3, 0]], rows="true", classes=GRADE_COSTS.classes)
    assert table.loc["high as low", 2].tolist() == pytest.approx(by_hand(model, doubled, *rows, None))
    assert table.index.levshape == (6, 5)
    assert (table.xs(1, level="value").changed == 0).all()


def test_with_groups_the_interval_is_that_of_the_rows(plain):
    groups = X.debt.round(1)
    figures = sensitivity(plain, X, y, vary={"bad as good": 1}, groups=groups).iloc[0, 5:].tolist()
    assert figures == pytest.approx(list(vars(plain.evaluate(X, y, groups=groups).cheapest_saving.per_row).values()))


def test_by_default_it_spans_the_stated_ranges(offer):
    values = sensitivity(offer, X, y).groupby("assumption").value.agg(list)
    assert values.take_up == [step / 20 for step in range(1, 12)]
    assert values.fee[::5] == [19, 20, 21]


def test_values_that_cannot_be_tried_are_refused(offer):
    for vary, cause in [
        ({"takeup": [1]}, "Did you mean 'take_up'"),
        ({"fee": []}, "no values"),
        ({"fee": "2"}, "finite"),
    ]:
        with pytest.raises(ValueError, match=cause):
            sensitivity(offer, X, y, vary=vary)


def test_a_smaller_gain_is_drawn_as_a_worse_result(plain):
    model = plain.best_estimator_.with_costs(CostMatrix.binary("bad", tp=-200, fp=65, fn=0))
    halved = mean_cost(y, model.predict(X), CostMatrix.binary("bad", tp=-100, fp=65, fn=0))
    for source in ([model, X, y], [sensitivity(model, X, y)]):
        values, costs = plots.cost_sensitivity(*source).axes[0].lines[0].get_data()
        assert (values[0], costs[0]) == pytest.approx((0.5, halved))
        assert halved > -model.score(X, y)


@cache
def report_on_sure_leavers():
    """Of 200 rows, the model knows which 50 are bad. It flags them all, for a fee of 20 each.

    Forty have an amount of 3, and bring back 120 * take_up each. Ten have 2.4, and bring back 96 * take_up.
    """
    is_bad = np.arange(200) % 4 == 0
    rows = pd.DataFrame({"a": is_bad, "amount": np.repeat([3, 2.4], [160, 40])})
    labels = np.where(is_bad, "bad", "good")
    return words(tiny(OFFER, thresholds="theoretical", ignore="amount").fit(rows, labels), rows, labels)


def test_the_report_shows_a_formula_and_the_range_of_its_assumption():
    assert "fee - take_up * amount * 40" in report_on_sure_leavers()
    assert "0.45 (0.05 to 0.55)" in report_on_sure_leavers()


def test_the_assumption_that_moves_the_saving_most_is_named():
    """Over its range the fee moves the total by 50 * 2 = 100, and take_up by 5760 * 0.5 = 2880."""
    assert "matters most is “take_up”" in report_on_sure_leavers()


def test_the_break_even_is_where_the_gains_equal_the_fees():
    """The fees are 50 * 20 = 1000, and the gains (40 * 120 + 10 * 96) * take_up. 1000 / 5760 = 0.174."""
    sentence = "stops paying if “take_up” is below 0.174, where it breaks even with always deciding “good”"
    assert sentence in report_on_sure_leavers()


def test_the_value_to_decide_by_is_that_whose_worst_loss_is_least():
    """What each choice loses against knowing the truth, which is most at an end of the range:

    decide by      flags       if it is 0.05                if it is 0.55                 worst per row
    up to 0.15     nobody      0                            40 * 46 + 10 * 32.8 = 2168    10.84
    0.2            the forty   40 * 14 = 560                10 * 32.8 = 328               2.8
    0.25 or more   all fifty   40 * 14 + 10 * 15.2 = 712    0                             3.56
    """
    assert "decide as if “take_up” were 0.2. That loses at most 2.8 per" in report_on_sure_leavers()
    assert "the stated value can lose 3.56" in report_on_sure_leavers()


def test_a_studys_own_rows_give_finite_intervals_though_some_weigh_nothing(plain):
    assert np.isfinite(main_table(WhatIf.of(plain, None, None, None, None, None)).saving_low).all()


def test_a_studys_own_rows_can_be_costed_again(offer):
    what_if = WhatIf.of(offer, None, None, None, None, None)
    assert what_if.costs_at("take_up", 0.45).tolist() == what_if.decided.sample.costs.tolist()
    assert Findings(what_if, main_table(what_if)).break_evens("take_up")[0][0] == pytest.approx(0.17, abs=0.03)


def test_a_formula_that_fails_in_its_range_does_not_stop_the_report(plain):
    costs = CostMatrix.binary("bad", fn=Formula("1 / share"), fp=1, assume={"share": (0, 0.2, 1)})
    assert "divides by zero, where share is 0" in words(plain.best_estimator_.with_costs(costs), X, y)


@pytest.mark.parametrize("options", [{"constraints": [MaxRate("bad", 0.3)]}, {"strategy": "metacost", "n_bags": 2}])
def test_what_cannot_be_worked_out_is_said(options):
    search = tiny(**options).fit(*loans())
    table = sensitivity(search, X, y)
    assert table[["cost_if_known", "changed"]].isna().all(axis=None)
    assert table.cost[table.value == 1].tolist() == pytest.approx([-search.score(X, y)] * 2)
    assert re.search("cannot be worked out for this model, since (its limits|MetaCost)", words(search))


@pytest.fixture
def offer_files(offer):
    offer.best_estimator_.save("model")
    X.assign(outcome=y, today=TODAY).to_csv("rows.csv", index=False)
    return "model", "rows.csv"


def test_the_command_tells_of_the_break_even(offer_files):
    assert "stops paying if “take_up” is below" in run("sensitivity", *offer_files).stdout


def test_the_commands_json_is_the_functions_table(offer, offer_files):
    shown = run("sensitivity", *offer_files, "--vary", "fee=5:30", "--incumbent", "today", "--json").stdout
    expected = sensitivity(offer, X, y, vary={"fee": [5, 30]}, incumbent=TODAY)
    pd.testing.assert_frame_equal(pd.DataFrame(json.loads(shown)["table"]), expected)


def test_net_benefit_by_hand(plain):
    model, everybody, nobody = (
        dict(line.get_xydata()) for line in plots.net_benefit(plain, X, y, WEIGHTS).axes[0].lines
    )
    worth = np.where(y == "bad", 1, -0.2 / 0.8)
    assert model[0.2] == pytest.approx(np.average(worth * (plain.predict_proba(X)[:, 0] >= 0.2), weights=WEIGHTS))
    assert (everybody[0.2], nobody[0.2]) == pytest.approx((np.average(worth, weights=WEIGHTS), 0))


def test_evaluate_charges_the_same_decisions_by_other_costs(plain):
    more = {"good": {"call": 1, "good": 0, "bad": 2}, "bad": {"call": 1, "good": Formula("loss ** 2"), "bad": 0}}
    costs = CostMatrix(more, rows="true")
    rows = X.assign(loss=X.amount / 2)
    evaluation = plain.evaluate(rows, y, WEIGHTS, costs=costs, by="region")
    assert evaluation.cost == pytest.approx(mean_cost(y, plain.predict(X), costs, X=rows, sample_weight=WEIGHTS))
    assert (evaluation.baseline_action, evaluation.rate["call"]) == ("call", 0)
    assert "north" in str(evaluation)


def test_charging_by_the_models_own_costs_changes_nothing(plain):
    assert plain.evaluate(X, y, costs=COSTS).to_frame().equals(plain.evaluate(X, y).to_frame())


def test_costs_without_the_models_actions_are_refused(plain):
    with pytest.raises(ValueError, match="must have the model's classes"):
        plain.evaluate(X, y, costs=CostMatrix([[0, 1], [1, 0]], rows="true", classes=["good", "bad"], actions=[0, 1]))


@pytest.mark.parametrize(("fee", "side"), [(Formula("x"), "above"), (Formula("10 - x"), "below")])
def test_a_break_even_names_the_side_on_which_the_model_stops_paying(fee, side):
    """Flagging no row costs 3 for each bad one, and the model pays `fee` for each flag. So it breaks even at 3."""
    rows = pd.DataFrame({"a": np.arange(200) % 4 == 0})
    labels = np.where(np.arange(200) % 4 == 0, "bad", "good")
    likely, even = (1, 3) if side == "above" else (9, 7)
    costs = CostMatrix.binary("bad", fn=3, fp=50, tp=fee, assume={"x": (0.5, likely, 9.5)})
    what_if = WhatIf.of(tiny(costs).fit(rows, labels), rows, labels, None, None, None)
    assert f"if “x” is {side} {even}," in Findings(what_if, main_table(what_if)).sentences[1]


def test_of_many_cells_those_with_most_at_stake_are_varied():
    """Each class is a quarter of the rows and is decided rightly. Only the cells of the rival, "a", are at stake."""
    labels = np.array(list("abcd") * 50)
    rows = pd.DataFrame({"code": labels})
    cells = [[0, 9, 9, 9], [1, 0, 9, 9], [2, 9, 0, 9], [3, 9, 9, 0]]
    model = tiny(CostMatrix(cells, rows="true", classes=list("abcd"))).fit(rows, labels)
    varied = set(main_table(WhatIf.of(model, rows, labels, None, None, None)).assumption)
    assert len(varied) == 6
    assert varied > {"b as a", "c as a", "d as a"}
