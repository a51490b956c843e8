"""The scheme that suits a study's rows and its `cv`."""

import warnings
from typing import Any

from costopt.data.dataset import Dataset
from costopt.decisions.modes import ThresholdMode
from costopt.validation.forward import Forward
from costopt.validation.scheme import Validation
from costopt.validation.splits import draw_splits, forward_splits, kept_apart


def scheme_for(as_given: Dataset, data: Dataset, cv: Any, seed: int, thresholding: ThresholdMode) -> Validation:
    """Folds in time if the rows have times, and otherwise those that `cv` asks for.

    `data` is `as_given` as it is trained on: with its units, and without the rows of no weight.
    """
    timeline = data.timeline
    if timeline is None:
        return Validation(data, draw_splits(as_given, data, cv, seed), thresholding)
    # In service a customer's earlier labels are known, so a group may be on both sides of a fold. Only rows that record
    # one and the same event, which have one number among `outcomes`, may not.
    splits = [split for split in kept_apart(forward_splits(timeline, cv), data.outcomes) if len(split.train)]
    if not splits:
        which = " with a known outcome" if timeline.delay else ""
        raise ValueError(f"No rows{which} come before the latest ones in time, so there is nothing to train on.")
    if len(splits) < cv:
        warnings.warn(
            f"Only {len(splits)} of {cv} periods can be held out, since rows of one moment stay together and each "
            "period needs earlier rows to train on. The estimate is the rougher for it.",
            stacklevel=2,
        )
    return Forward(data, splits, thresholding, timeline)
