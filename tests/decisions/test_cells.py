"""A limit is a set of cells of rows, and all that reads a limit reads the same cells."""

import re

import numpy as np
import pandas as pd
import pytest
from support import COSTS, loans, quick, words

import costopt
from costopt import MaxRate, MinPrecision, MinRatio, MinRecall
from costopt.decisions.constraints.kinds import with_value

pytestmark = pytest.mark.usefixtures("no_pictures")
NORTH = MaxRate("bad", {"north": 0.05}, per="region")
X, y = loans(3000)
NEW, TRUTH = loans(9000, seed=1)


def fitted(*limits, rows=X, labels=y):
    return quick(constraints=limits, n_trials=1).fit(rows, labels)


@pytest.fixture(scope="module")
def capped_north():
    return fitted(NORTH, MinRecall("bad", 0.6))


def test_a_cap_on_one_segment_leaves_the_others_free(capped_north):
    rates = pd.Series(capped_north.predict(NEW) == "bad").groupby(NEW.region).mean()
    assert rates["north"] < 0.08
    assert rates["south"] > 0.4


def test_the_baseline_may_flag_the_other_segments(capped_north):
    simple_rule = costopt.mean_cost(TRUTH, np.where(NEW.region == "north", "good", "bad"), COSTS)
    assert capped_north.evaluate(NEW, TRUTH).without_model[1].other_cost <= simple_rule


def test_recalibrating_names_a_segment_that_has_too_few_rows(capped_north):
    is_kept = (NEW.region != "north") | (NEW.index < 40)
    with pytest.raises(ValueError, match="north"):
        capped_north.best_estimator_.recalibrate(NEW[is_kept], TRUTH[is_kept])


def test_a_stricter_value_is_priced_as_fitting_it_would_be():
    limit = MaxRate("bad", 0.35)
    as_fitted, stricter = costopt.trade_off(fitted(limit), limit, [0.35, 0.15]).itertuples()
    assert as_fitted.extra == 0
    assert stricter.cost == pytest.approx(fitted(MaxRate("bad", 0.15)).evaluate().cost, rel=0.03)


def with_small_regions(rows):
    """A third of the rows, the riskiest by their debt, are spread over forty small regions."""
    small = "isle " + (rows.index % 40).astype(str)
    return rows.assign(region=np.where(rows.debt > 0.43, small, "mainland"))


def test_small_segments_keep_the_limit_together():
    search = fitted(MaxRate("bad", 0.2, per="region"), rows=with_small_regions(X))
    new = with_small_regions(NEW)
    assert (search.predict(new)[new.region != "mainland"] == "bad").mean() == pytest.approx(0.2, abs=0.04)


def test_a_verdict_names_the_group_that_it_leaves_out():
    search = fitted(MinRatio("good", 0.5, by="region"))
    new = NEW.assign(region=NEW.region.mask(NEW.index < 18, "overseas"))
    assert "leaving out 'overseas'" in search.evaluate(new, TRUTH).constraints.verdict.item()


def test_a_precision_that_only_flagging_nobody_meets_is_refused():
    noise = np.random.default_rng(0).permutation(y)
    with pytest.raises(ValueError, match="MinPrecision"):
        fitted(MinPrecision("bad", 0.9, per="region"), labels=noise)


def test_only_a_search_prices_other_values_in_its_report(capped_north):
    price = r"At [\d.]+% it would cost [\d.]+ more per case"
    assert re.search(price, words(capped_north))
    assert not re.search(price, words(capped_north.best_estimator_, NEW, TRUTH))


def test_sensitivity_and_a_backtest_have_a_baseline_within_the_limit():
    limit = MaxRate("bad", 0.1)
    rows = X.assign(day=X.index)
    search = fitted(limit)
    bad_share = (TRUTH == "bad").mean()
    as_stated = costopt.sensitivity(search, NEW, TRUTH, vary={"bad as good": [1]}).iloc[0]
    assert as_stated.saving + as_stated.cost == pytest.approx(0.1 * (1 - bad_share) + 0.9 * 5 * bad_share)
    table = costopt.backtest(quick(constraints=[limit], n_trials=1, time="day"), rows, y, every=3000, renew="never")
    bad_share = (y[1500:] == "bad").mean()
    assert table.baseline_cost.item() == pytest.approx(0.1 * (1 - bad_share) + 0.9 * 5 * bad_share)


def test_values_by_segment_move_in_proportion():
    cap = MaxRate("bad", {"north": 0.05, "south": 0.3}, per="region")
    assert with_value(cap, 0.3) == cap
    assert with_value(cap, 0.15).value == {"north": 0.025, "south": 0.15}
    recall = MinRecall("bad", {"north": 0.9, "south": 0.6}, per="region")
    assert with_value(recall, 0.8).value == {"north": 0.95, "south": 0.8}


def test_a_verdict_names_a_limited_segment_that_has_no_rows(capped_north):
    verdict = capped_north.evaluate(NEW.replace({"north": "Nord"}), TRUTH).constraints.verdict.iloc[0]
    assert "leaving out 'north'" in verdict
