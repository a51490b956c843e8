"""The mix of classes: estimating it from probabilities, and checking one that a user gives."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from costopt._base.arrays import NUMBER, Floats, Ints
from costopt._base.labels import Label, listed
from costopt.decisions.calibration import fit_calibration
from costopt.decisions.rule import normalised

# The estimate is pulled towards the old mix as if by a few rows of each class, and by this share of the new rows.
_PRIOR_ROWS, _PRIOR_SHARE = 2.0, 0.004
_MOST_STEPS, _TOLERANCE = 2000, 1e-6  # EM creeps where classes overlap. A step is one product, so many are cheap.


def estimate_mix(proba: Floats, old: Floats, weights: Floats | None) -> Floats:
    """By Saerens, Latinne and Decaestecker's EM method (2002). `proba` is calibrated for the mix `old`."""
    weights = np.ones(len(proba)) if weights is None else weights / weights.mean()
    prior_rows = (_PRIOR_ROWS * len(old) + _PRIOR_SHARE * len(proba)) * old
    ratios, mix = np.divide(proba, old, out=np.zeros_like(proba), where=old > 0), old
    for _ in range(_MOST_STEPS):
        counts = mix * ((weights / np.maximum(ratios @ mix, 1e-300)) @ ratios) + prior_rows
        mix, before = counts / counts.sum(), mix
        if (np.abs(mix - before) <= _TOLERANCE * mix).all():
            break
    return mix


def calibrated_mix(proba: Floats, y: Ints, weights: Floats | None, usual: Floats) -> Floats:
    """The mix that `proba` is calibrated for: these rows' own, less the change in odds that would fit it to them."""
    counts = np.bincount(y, None if weights is None else weights / weights.mean(), len(usual)) + _PRIOR_ROWS * usual
    change = fit_calibration(np.log(np.maximum(proba, 1e-300)), y, weights, pull=(1e9, 0.5))  # The slope stays at 1.
    return normalised(counts * np.exp(-change.bias))


def mix_vector(rates: Any, classes: Sequence[Label], old: Floats) -> Floats:
    """Shares by label as a vector. One class may be left out, and takes the remainder."""
    rates = rates.to_dict() if isinstance(rates, pd.Series) else rates
    if not isinstance(rates, Mapping):
        raise ValueError(f"Base rates must be a dict by label, such as {{{classes[-1]!r}: 0.2}}, not {rates!r:.80}.")
    if sum(label not in rates for label in classes) > 1 or any(label not in classes for label in rates):
        raise ValueError(f"The base rates name {listed(rates)}, but the classes are {listed(classes)}.")
    if not all(isinstance(rate, NUMBER) and 0 <= float(rate) <= 1 for rate in rates.values()):
        raise ValueError(f"Base rates must be shares between 0 and 1, not {dict(rates)!r}.")
    total = sum(map(float, rates.values()))
    mix = np.array([rates.get(label, 1 - total) for label in classes], float)
    if abs(mix.sum() - 1) > 0.011 or mix.min() < 0:
        raise ValueError(f"Base rates must add up to 1, but these make {total:.4g}.")
    if unseen := [label for label, new, was in zip(classes, mix, old, strict=True) if new and not was]:
        raise ValueError(f"The model saw no row of {listed(unseen)}, so that class can have no base rate but 0.")
    if gone := [label for label, new, was in zip(classes, mix, old, strict=True) if was and not new]:
        raise ValueError(f"A base rate of 0 would rule {listed(gone)} out whatever a row shows. Give a small one.")
    return mix / mix.sum()
