"""How many rows a large table's study spends on each of its jobs. They go by the rows whose mistakes cost money."""

from dataclasses import replace

import numpy as np

from costopt.decisions.intervals import effective_groups
from costopt.decisions.rule import regret
from costopt.validation.scheme import Validation
from costopt.validation.splits import Split, purged

LARGE_TABLE = 15_000  # A study of fewer rows takes seconds, and needs all of them for everything.
# With n costly rows held out, a cost is known to about 1 / √n of itself. So these two give 3% and 2%.
_FEWEST_HELD = 1_000
_MOST_HELD = 2_500
# These four are judgements, which trade a trial's time against how well the trials are ranked.
_USEFUL_PER_COSTLY_ROW = 10  # Further rows of a common class teach little about a rare one.
_MOST_USEFUL_ROWS = 250_000  # It caps a trial's time, however large the table.
_FEWEST_IN_A_TRIAL = 6_000  # So few rows train quickly, so there is little to save below it.
_SHARE_IN_A_TRIAL = 1 / 6  # A trial needs only enough rows to be ranked, and not to be the best model.


def costly_rows(validation: Validation) -> float:
    """Count the rows that a cost effectively rests on. With 500 frauds among a million rows, that is about 500.

    Each constant action is wrong on some rows, and each limit counts some. The smallest of those sets is counted, as
    the number of independent rows of equal weight that would be as informative. Costs that differ by row are
    averaged first, so a cost that rests on a few huge amounts is counted as resting on their whole class.
    """
    data = validation.data
    weights = data.weights
    if weights is None:
        weights = np.ones(len(data.y))
    regrets = regret(data.costs)
    if regrets.ndim == 3:  # Each row has its own costs.
        regrets = regrets.mean(axis=0)
    # A stake says how much each row matters, on any scale. For a constant action, that is what it wastes on the row.
    stakes = list(regrets[data.y].T)
    # A limit's `counted` is classes by actions, with 1 where a row counts towards its share, as a caught fraud does
    # towards a recall. A row's stake in the limit is whether any action would make it count.
    stakes += [bound.counted[data.y].any(axis=1) for bound in validation.thresholding.bounds]
    counts = [effective_groups(weights * stake, data.groups, len(data.y)) for stake in stakes if stake.any()]
    return min(counts, default=0.0)


def narrowed(validation: Validation) -> Validation:
    """Keep only as many of a large table's shuffled folds as the estimate needs.

    If even one fold holds out more costly rows than are needed, its spare rows go to training. A limit by segment needs
    the rows of every segment, so it keeps all the folds.
    """
    if len(validation.data.y) < LARGE_TABLE or any(bound.key for bound in validation.thresholding.bounds):
        return validation
    costly_in_a_fold = costly_rows(validation) / len(validation.splits)
    n_folds = int(np.ceil(_FEWEST_HELD / max(costly_in_a_fold, 1)))
    if n_folds >= len(validation.splits):
        return validation
    splits = list(validation.splits[:n_folds])
    if costly_in_a_fold > _MOST_HELD:
        whole_fold = splits[0].held
        held = whole_fold[validation.some_units(whole_fold, _MOST_HELD / costly_in_a_fold)]
        train = np.setdiff1d(np.arange(len(validation.data.y)), held, assume_unique=True)
        splits = [purged(Split(train, held), validation.data.outcomes)]
    return replace(validation, splits=splits, is_narrowed=True)


def rows_in_a_trial(validation: Validation) -> int:
    """The most rows that a trial trains on in one fold. A million rows with 500 frauds give 6,000.

    For a large table that is a share of the useful rows, which are taken to be ten for each of the `costly_rows`.
    """
    n_rows = len(validation.data.y)
    if n_rows < LARGE_TABLE:
        return n_rows
    useful_rows = min(n_rows, _USEFUL_PER_COSTLY_ROW * costly_rows(validation), _MOST_USEFUL_ROWS)
    return max(_FEWEST_IN_A_TRIAL, round(_SHARE_IN_A_TRIAL * useful_rows))
