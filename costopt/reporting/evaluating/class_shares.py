"""Whether a class is as common in some rows as the model expected."""

from typing import NamedTuple

import numpy as np
from scipy.special import logit

from costopt._base.arrays import Floats, Mask, mean
from costopt.decisions.intervals import effective_rows
from costopt.decisions.sample import Sample

_SURE_SHIFT = 3.5  # Chance gives so many standard errors about once in 2,000 times.
_LARGE_SHIFT = np.log(4 / 3)  # Many rows make any shift sure, so the odds must also change by a third.
_TINY_SHARE = 1e-9  # It stands in for a share of 0, whose log-odds are infinite.


class ClassShare(NamedTuple):
    """A class's share of the rows, as the model `expected` it and as `observed`.

    It `differs` if the difference is both sure and large.
    """

    expected: float
    observed: float
    differs: bool


def class_share(sample: Sample, position: int) -> ClassShare:
    """Compare the mean probability of the class at `position` with its share of the rows."""
    proba = sample.proba[:, position]
    is_of_class = sample.y == position
    expected = mean(proba, sample.weights)
    observed = mean(is_of_class, sample.weights)

    is_sure = abs(observed - expected) > _SURE_SHIFT * _standard_error(sample, proba, is_of_class)
    observed_log_odds = logit(np.clip(observed, _TINY_SHARE, 1 - _TINY_SHARE))
    is_large = abs(observed_log_odds - logit(expected)) > _LARGE_SHIFT
    return ClassShare(expected, observed, differs=bool(is_sure and is_large))


def _standard_error(sample: Sample, proba: Floats, is_of_class: Mask) -> float:
    """The standard error of the observed share less the expected one.

    The variance that the model foretells is too low if it is oversure, and the observed one is too low if a rare class
    happens to be absent. So their mean is taken.
    """
    residuals = is_of_class - proba
    expected_variance = mean(proba * (1 - proba), sample.weights)
    observed_variance = mean(residuals**2, sample.weights)
    variance = (expected_variance + observed_variance) / 2
    n_rows = effective_rows(residuals, sample.weights, sample.groups, sample.counts)
    return float(np.sqrt(variance / n_rows))
