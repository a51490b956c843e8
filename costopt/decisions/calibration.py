"""From margins to probabilities of the true classes: a blend's weights, a temperature, and the classes' mix."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import minimize
from scipy.special import chdtri

from costopt._base.arrays import (
    NUMBER,
    ArrayRecord,
    Floats,
    Ints,
    log_softmax,
    normalised,
    relative_weights,
    row_sums,
    softmax,
)
from costopt._base.labels import Label, listed

# A weak pull towards leaving the margins alone, which keeps separable rows and absent classes finite.
_PRIOR = (2.0, 0.5)  # On the slope, and on each bias.
_FIXED_SLOPE = (1e9, 0.5)  # A pull so strong that the slope stays at 1.
_LEAST_SLOPE = 1e-3  # A negative slope would reverse the model's ranking.
# Newton's method needs only a few steps. These two bound one that goes astray.
_MOST_NEWTON_STEPS = 50
_MOST_HALVINGS = 20
_LEAST_PROMISE = 1e-3  # A step that promises to lower the total log loss by less is not taken.

# A weak pull towards the first model alone, with no biases. It too keeps separable rows finite.
_BLEND_PULL = 1.0
_BLEND_BIAS_PULL = 0.5
_LEAST_FIRST_WEIGHT = 0.1  # The first model always stays in the blend.
# A model must lower the first one's total log loss by this much. Noise does so about one time in six.
_LEAST_GAIN = 0.5
_LEAST_BLEND_SHARE = 0.02  # A model with less is not worth its size and time.

# An estimated mix is pulled towards the old one as if by a few rows of each class, and by a share of the new rows.
_PRIOR_ROWS = 2.0
_PRIOR_SHARE = 0.004
_CHANCE = 0.01  # Of rejecting an old mix that still holds.
# EM creeps where classes overlap. A step is one product, so many are cheap.
_MOST_EM_STEPS = 2000
_EM_TOLERANCE = 1e-6
_TINY = 1e-300  # It stands in for 0 under a logarithm or a division.
_ROUNDING_OF_RATES = 0.011  # Rates in whole percents may add up to 99% or 101%.


@dataclass(frozen=True, eq=False)
class Calibration(ArrayRecord):
    """Turns a model's margins into probabilities, as softmax(slope × margins + bias)."""

    slope: float
    bias: Floats

    def proba(self, margins: Floats) -> Floats:
        return softmax(self.slope * margins.astype(float) + self.bias)


def fit_calibration(
    margins: Floats, y: Ints, weights: Floats | None = None, pull: tuple[float, float] = _PRIOR
) -> Calibration:
    """The calibration with the least log loss on these rows.

    `pull` says how strongly the slope is drawn towards 1, and each bias towards 0. With so few unknowns, Newton's
    method takes only a few passes over the rows, and is quicker than SciPy's L-BFGS-B. A point, below, is the slope
    followed by the biases.
    """
    n_rows, n_classes = margins.shape
    centred = margins - (row_sums(margins) / n_classes)[:, None].astype(float)
    row_weights = relative_weights(weights, n_rows)
    rows = np.arange(n_rows)
    observed_totals = np.concatenate([[row_weights @ centred[rows, y]], np.bincount(y, row_weights, n_classes)])
    slope_pull, bias_pull = pull
    pulls = np.concatenate([[slope_pull], np.full(n_classes, bias_pull)])
    neutral_point = np.concatenate([[1.0], np.zeros(n_classes)])

    def loss_and_proba(point: Floats) -> tuple[float, Floats]:
        log_proba = log_softmax(point[0] * centred + point[1:])
        penalty = pulls @ (point - neutral_point) ** 2 / 2
        return float(penalty - row_weights @ log_proba[rows, y]), np.exp(log_proba)

    point = neutral_point
    loss, proba = loss_and_proba(point)
    for _ in range(_MOST_NEWTON_STEPS):
        expected_totals, covariance = _moments(centred, proba, row_weights)
        gradient = expected_totals - observed_totals + pulls * (point - neutral_point)
        step = _newton_step(gradient, covariance + np.diag(pulls), slope=point[0])
        if gradient @ step < _LEAST_PROMISE:
            break
        for _ in range(_MOST_HALVINGS):
            new_loss, proba = loss_and_proba(point - step)
            if new_loss <= loss:
                break
            step /= 2
        else:
            break  # No step in that direction lowers the loss, so the point stands.
        point = point - step
        loss = new_loss
    return Calibration(float(point[0]), point[1:])


def _newton_step(gradient: Floats, curvature: Floats, slope: float) -> Floats:
    """What to take from the slope and the biases, without the slope falling below its bound."""
    step = np.linalg.solve(curvature, gradient)
    if slope - step[0] < _LEAST_SLOPE:
        # The slope is held at its bound, and the biases move alone.
        step[0] = slope - _LEAST_SLOPE
        step[1:] = np.linalg.solve(curvature[1:, 1:], gradient[1:] - curvature[1:, 0] * step[0])
    return step


def _moments(margins: Floats, proba: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """The mean and the covariance of a vector of totals, if each row's class were drawn from `proba`.

    The vector holds the sum of the drawn classes' margins, and then each class's count. Its covariance is the
    curvature of the log loss.
    """
    weighted_proba = proba * weights[:, None]
    mean_margins = row_sums(proba * margins)
    deviations = margins - mean_margins[:, None]
    class_counts = weights @ proba
    margin_with_counts = np.einsum("nj,nj->j", weighted_proba, deviations)

    size = 1 + len(class_counts)
    covariance = np.empty((size, size))
    covariance[0, 0] = np.einsum("nj,nj,nj->", weighted_proba, deviations, deviations)
    covariance[0, 1:] = margin_with_counts
    covariance[1:, 0] = margin_with_counts
    covariance[1:, 1:] = np.diag(class_counts) - weighted_proba.T @ proba
    return np.concatenate([[weights @ mean_margins], class_counts]), covariance


def blend_weights(margins: Floats, y: Ints, weights: Floats | None) -> Floats:
    """Each model's share in a blend, from out-of-fold `margins` by model, row and class. The shares sum to 1.

    The first model is always in the blend. Another joins only if it improves on the first alone.
    """
    centred = margins - margins.mean(axis=2, keepdims=True)
    row_weights = relative_weights(weights, len(y))
    _, loss_alone = _fit_blend(centred[:1], y, row_weights)
    members = [0]
    for other in range(1, len(centred)):
        _, loss_as_pair = _fit_blend(centred[[0, other]], y, row_weights)
        if loss_alone - loss_as_pair > _LEAST_GAIN:
            members.append(other)

    shares = np.zeros(len(centred))
    shares[members], _ = _fit_blend(centred[members], y, row_weights)
    is_negligible = shares < _LEAST_BLEND_SHARE * shares.sum()
    is_negligible[0] = False
    shares[is_negligible] = 0
    return normalised(shares)


def _fit_blend(margins: Floats, y: Ints, weights: Floats) -> tuple[Floats, float]:
    """The models' weights with the least log loss, none negative, and that loss.

    They are fitted together with a bias for each class. A point, below, is the weights followed by the biases.
    """
    n_models, n_rows, n_classes = margins.shape
    flat_margins = margins.reshape(n_models, -1)
    rows = np.arange(n_rows)
    first_alone = np.eye(n_models)[0]

    def loss_and_gradient(point: Floats) -> tuple[float, Floats]:
        model_weights = point[:n_models]
        bias = point[n_models:]
        gaps = model_weights - first_alone
        log_proba = log_softmax((model_weights @ flat_margins).reshape(n_rows, n_classes) + bias)
        penalty = (_BLEND_PULL * gaps @ gaps + _BLEND_BIAS_PULL * bias @ bias) / 2
        loss = penalty - weights @ log_proba[rows, y]

        errors = np.exp(log_proba)
        errors[rows, y] -= 1
        errors *= weights[:, None]
        weight_gradient = flat_margins @ errors.ravel() + _BLEND_PULL * gaps
        bias_gradient = errors.sum(axis=0) + _BLEND_BIAS_PULL * bias
        return float(loss), np.concatenate([weight_gradient, bias_gradient])

    start = np.append(first_alone, np.zeros(n_classes))
    lower_bounds = np.concatenate([[_LEAST_FIRST_WEIGHT], np.zeros(n_models - 1), np.full(n_classes, -np.inf)])
    bounds = [(lower_bound, None) for lower_bound in lower_bounds]
    result = minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B", bounds=bounds)
    return result.x[:n_models], float(result.fun)


def estimate_mix(proba: Floats, old: Floats, weights: Floats | None) -> Floats:
    """The classes' shares among rows without labels, whose `proba` is calibrated for the mix `old`.

    This is Saerens, Latinne and Decaestecker's EM method (2002). Chance alone can halve the estimate of a rare class,
    so the old mix stands unless the likelihood rejects it.
    """
    row_weights = relative_weights(weights, len(proba))
    prior_rows = (_PRIOR_ROWS * len(old) + _PRIOR_SHARE * len(proba)) * old
    ratios = np.divide(proba, old, out=np.zeros_like(proba), where=old > 0)

    def likelihoods(mix: Floats) -> Floats:
        """How much likelier each row is under this mix than under the old one."""
        return np.maximum(ratios @ mix, _TINY)

    mix = old
    for _ in range(_MOST_EM_STEPS):
        previous_mix = mix
        expected_counts = mix * ((row_weights / likelihoods(mix)) @ ratios)
        mix = normalised(expected_counts + prior_rows)
        if (np.abs(mix - previous_mix) <= _EM_TOLERANCE * mix).all():
            break

    # This is a likelihood-ratio test, whose statistic has a chi-squared distribution if the old mix holds.
    evidence = 2 * row_weights @ np.log(likelihoods(mix))
    if evidence > chdtri(len(old) - 1, _CHANCE):
        return mix
    return old


def calibrated_mix(proba: Floats, y: Ints, weights: Floats | None, usual: Floats) -> Floats:
    """Estimate the shares of the classes for which `proba` is calibrated, from labelled rows.

    It starts from these rows' own shares, pulled a little towards the `usual` ones. It then undoes the change in each
    class's odds that would fit `proba` to these rows.
    """
    counts = np.bincount(y, relative_weights(weights, len(y)), len(usual)) + _PRIOR_ROWS * usual
    change = fit_calibration(np.log(np.maximum(proba, _TINY)), y, weights, pull=_FIXED_SLOPE)
    return normalised(counts * np.exp(-change.bias))


def mix_vector(rates: Any, classes: Sequence[Label], old: Floats) -> Floats:
    """A user's base rates by label, checked, as a vector. One class may be left out, and takes the remainder."""
    if isinstance(rates, pd.Series):
        rates = rates.to_dict()
    if not isinstance(rates, Mapping):
        raise ValueError(f"Base rates must be a dict by label, such as {{{classes[-1]!r}: 0.2}}, not {rates!r:.80}.")
    n_left_out = sum(label not in rates for label in classes)
    if n_left_out > 1 or any(label not in classes for label in rates):
        raise ValueError(f"The base rates name {listed(rates)}, but the classes are {listed(classes)}.")
    if not all(isinstance(rate, NUMBER) and 0 <= float(rate) <= 1 for rate in rates.values()):
        raise ValueError(f"Base rates must be shares between 0 and 1, not {dict(rates)!r}.")

    total = sum(map(float, rates.values()))
    mix = np.array([rates.get(label, 1 - total) for label in classes], float)
    if abs(mix.sum() - 1) > _ROUNDING_OF_RATES or mix.min() < 0:
        raise ValueError(f"Base rates must add up to 1, but these make {total:.4g}.")

    unseen_classes = [classes[position] for position in np.flatnonzero((mix != 0) & (old == 0)).tolist()]
    if unseen_classes:
        raise ValueError(
            f"The model saw no row of {listed(unseen_classes)}, so that class can have no base rate but 0."
        )
    ruled_out = [classes[position] for position in np.flatnonzero((mix == 0) & (old != 0)).tolist()]
    if ruled_out:
        raise ValueError(f"A base rate of 0 would rule {listed(ruled_out)} out whatever a row shows. Give a small one.")
    return normalised(mix)
