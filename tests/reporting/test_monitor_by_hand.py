"""The monitor's arithmetic, on cases small enough to work out by hand. Nothing is trained."""

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from costopt.decisions.sample import Sample
from costopt.model.profile import differ, distance, likeness_of, oversureness
from costopt.reporting.evaluating.class_shares import class_share
from costopt.reporting.monitoring.chance import Blocks, Check
from costopt.reporting.monitoring.settling import actions_without_outcomes, settled_until

DAYS = np.arange(100.0)


def test_the_distance_is_the_share_of_rows_that_change_bins():
    assert distance(np.array([0.5, 0.5, 0]), [0.25, 0.5, 0.25]) == 0.25


@pytest.mark.parametrize(("n_rows", "is_different"), [(23, False), (25, True)])
def test_shares_differ_from_enough_rows_on(n_rows, is_different):
    """4 × 2 × (0.8 − 0.6)² / (2 / n) is 0.16 n, which passes 3.84 between 23 and 25 rows."""
    assert differ(np.array([0.36, 0.64]), [0.64, 0.36], n_rows, n_rows, 0.05) == is_different


def test_the_auc_with_weights_and_ties_is_scikit_learns():
    random = np.random.default_rng(0)
    risks = random.random(200).round(1)
    y = random.integers(2, size=200)
    weights = random.random(200)
    sample = Sample(y, np.column_stack([1 - risks, risks]), np.eye(2), weights)
    assert sample.auc(1) == pytest.approx(roc_auc_score(y, risks, sample_weight=weights))


def test_outcomes_are_settled_until_the_day_on_which_they_stop():
    assert settled_until(DAYS, DAYS < 60) == 59


def test_evenly_spread_outcomes_are_all_settled():
    assert settled_until(DAYS, DAYS % 2 == 0) == np.inf


def test_outcomes_that_come_back_are_all_settled():
    """By day 39 there are 40 where 28 are due. That lead of 12 is past 1.63 × √(100 × 0.7 × 0.3), which is 7.5."""
    assert settled_until(DAYS, (DAYS < 40) | (DAYS >= 70)) == np.inf


@pytest.mark.parametrize(("n_declined", "expected"), [(4, []), (5, [1])])
def test_an_action_gets_no_outcomes_only_if_enough_were_due(n_declined, expected):
    """Of 100 rows, all but the declined have one. So 4 declined rows are due 3.84, and 5 are due 4.75."""
    decisions = (np.arange(100) < n_declined).astype(int)
    assert actions_without_outcomes(decisions, has_outcome=decisions == 0) == expected


@pytest.mark.parametrize(
    ("n_rows", "observed", "differs"),
    [(100, 0.6, False), (400, 0.6, True), (10_000, 0.55, False)],
    ids=["not sure", "sure and large", "not large"],
)
def test_a_class_differs_if_its_shift_is_sure_and_large(n_rows, observed, differs):
    """At even chances the standard error is 0.5 / √n, so these are 2, 4 and 10. The last odds change by only 2 / 9."""
    y = (np.arange(n_rows) < round(observed * n_rows)).astype(int)
    sample = Sample(y, np.full((n_rows, 2), 0.5), 1 - np.eye(2))
    assert class_share(sample, 1) == (0.5, pytest.approx(observed), differs)


def counted(seen, expected=10.0, n_held_out=1e9, likeness=None):
    """A check of blocks of 100 rows, with one side."""
    seen = np.array(seen, float)[:, None]
    blocks = Blocks(100 * np.arange(len(seen) + 1))
    expected = np.full_like(seen, expected)
    return list(Check(blocks, seen, expected, expected, 1.0, n_held_out, likeness).episodes())


def test_chance_is_that_of_a_poisson_count():
    # 2 × (18 ln 1.8 − 8) is 2.27², and 2 × (19 ln 1.9 − 9) is 2.53². One in a hundred lies at 2.33.
    assert not counted([18])
    assert counted([19])


def test_few_held_out_rows_or_alike_neighbours_explain_more():
    # Each doubles the variance. 2 × (22 ln 2.2 − 12) / 2 is 2.31², and 23 gives 2.48².
    for options in ({"n_held_out": 100}, {"likeness": np.array([[0.01]])}):
        assert not counted([22], **options)
        assert counted([23], **options)


def test_an_episode_has_its_own_rows_and_ends():
    (over,) = counted([10] * 5 + [40] * 3 + [10] * 4)
    assert (over.rows, over.is_current) == (slice(500, 800), False)
    (lasting,) = counted([10] * 5 + [40] * 3)
    assert (lasting.rows, lasting.is_current) == (slice(500, 800), True)


def test_stretches_of_one_value_are_wholly_alike_unless_the_label_explains_them():
    bins = np.repeat([0, 1] * 4, 256)
    labels = np.arange(2048) % 2
    assert likeness_of(bins, 3, labels)[1] == [1.0, 0.0]
    assert likeness_of(bins, 3, bins)[1] == [0.0, 0.0]
    assert likeness_of(labels, 3, bins)[1] == [0.0, 0.0]


def test_only_oversureness_beyond_two_standard_errors_counts():
    """Each row cost 3 where 2 was foretold. The error of that excess of 1 is 0.1 on 100 rows, and 0.5 on 4."""
    true = np.full(100, 3.0)
    foretold = np.full(100, 2.0)
    assert oversureness(true, foretold, None, 100) == pytest.approx(1.4)
    assert oversureness(true, foretold, None, 4) == 1
