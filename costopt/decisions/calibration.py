"""From margins to probabilities of the true classes: a blend's weights, a temperature, and the classes' mix."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import minimize
from scipy.special import chdtri

from costopt._base.arrays import NUMBER, ArrayRecord, Floats, Ints, log_softmax, normalised, row_sums, softmax
from costopt._base.labels import Label, listed

# A weak pull towards leaving the margins alone, which keeps separable rows and absent classes finite.
_PRIOR = (2.0, 0.5)  # On the slope, and on each bias.
_LEAST_SLOPE = 1e-3  # A negative slope would reverse the model's ranking.
# Weights are pulled towards a half for the first model and equal shares for the rest, by this many nats a unit squared.
_PULL, _BIAS_PULL, _LEAST_FIRST = 30.0, 0.5, 0.1
# A model must lower the first one's total log loss by this much. Noise does so about one time in six.
_LEAST_GAIN = 0.5
# The estimate is pulled towards the old mix as if by a few rows of each class, and by this share of the new rows.
_PRIOR_ROWS, _PRIOR_SHARE = 2.0, 0.004
_CHANCE = 0.01
_MOST_STEPS, _TOLERANCE = 2000, 1e-6  # EM creeps where classes overlap. A step is one product, so many are cheap.


@dataclass(frozen=True, eq=False)
class Calibration(ArrayRecord):
    """softmax(slope × margins + bias)."""

    slope: float
    bias: Floats

    def proba(self, margins: Floats) -> Floats:
        return softmax(self.slope * margins.astype(float) + self.bias)


def fit_calibration(
    margins: Floats, y: Ints, weights: Floats | None = None, pull: tuple[float, float] = _PRIOR
) -> Calibration:
    """Minimise log loss by Newton's method. With g + 1 unknowns it takes a few passes over the rows."""
    n_rows, n_classes = margins.shape
    centred = margins - (row_sums(margins) / n_classes)[:, None].astype(float)
    weights = np.ones(n_rows) if weights is None else weights / weights.mean()
    rows = np.arange(n_rows)
    observed = np.concatenate([[weights @ centred[rows, y]], np.bincount(y, weights, n_classes)])
    prior = np.concatenate([pull[:1], np.full(n_classes, pull[1])])
    neutral = np.concatenate([[1.0], np.zeros(n_classes)])

    def measure(point: Floats) -> tuple[float, Floats]:
        log_proba = log_softmax(point[0] * centred + point[1:])
        return float(prior @ (point - neutral) ** 2 / 2 - weights @ log_proba[rows, y]), np.exp(log_proba)

    point = neutral
    loss, proba = measure(point)
    for _ in range(50):
        predicted, curvature = _moments(centred, proba, weights)
        gradient = predicted - observed + prior * (point - neutral)
        curvature += np.diag(prior)
        step = np.linalg.solve(curvature, gradient)
        if point[0] - step[0] < _LEAST_SLOPE:
            # Hold the slope at its bound, and move the biases alone.
            step[0] = point[0] - _LEAST_SLOPE
            step[1:] = np.linalg.solve(curvature[1:, 1:], gradient[1:] - curvature[1:, 0] * step[0])
        if gradient @ step < 1e-3:
            break
        for _ in range(20):
            trial_loss, proba = measure(point - step)
            if trial_loss <= loss:
                break
            step /= 2
        point, loss = point - step, trial_loss
    return Calibration(float(point[0]), point[1:])


def _moments(margins: Floats, proba: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """The mean and covariance, under `proba`, of the true class's margin and of the class indicators."""
    weighted = proba * weights[:, None]
    mean_margin = row_sums(proba * margins)
    spread = margins - mean_margin[:, None]
    counts, cross = weights @ proba, np.einsum("nj,nj->j", weighted, spread)
    covariance = np.empty((len(counts) + 1,) * 2)
    covariance[0, 0] = np.einsum("nj,nj,nj->", weighted, spread, spread)
    covariance[0, 1:] = covariance[1:, 0] = cross
    covariance[1:, 1:] = np.diag(counts) - weighted.T @ proba
    return np.concatenate([[weights @ mean_margin], counts]), covariance


def blend_weights(margins: Floats, y: Ints, weights: Floats | None) -> Floats:
    """Shares that sum to 1, from out-of-fold `margins` by model, row and class."""
    margins = margins - margins.mean(axis=2, keepdims=True)
    weights = np.ones(len(y)) if weights is None else weights / weights.mean()
    alone = _fit(margins[:1], y, weights, np.ones(1), 1.0)[1]
    paired = [_fit(margins[[0, other]], y, weights, np.eye(2)[0], 1.0)[1] for other in range(1, len(margins))]
    members = np.flatnonzero([True, *(alone - np.array(paired) > _LEAST_GAIN)])
    shares = np.zeros(len(margins))
    prior = np.array([0.5, *[0.5 / max(len(members) - 1, 1)] * (len(members) - 1)])
    shares[members] = _fit(margins[members], y, weights, prior, _PULL)[0]
    shares[1:] *= shares[1:] >= 0.02 * shares.sum()  # Not worth its size and time.
    return shares / shares.sum()


def _fit(margins: Floats, y: Ints, weights: Floats, prior: Floats, pull: float) -> tuple[Floats, float]:
    """Weights that are not negative, fitted by log loss with a bias for each class. Also that loss."""
    n_models, n_rows, n_classes = margins.shape
    flat, rows = margins.reshape(n_models, -1), np.arange(n_rows)

    def loss_and_gradient(point: Floats) -> tuple[float, Floats]:
        gaps, bias = point[:n_models] - prior, point[n_models:]
        log_proba = log_softmax((point[:n_models] @ flat).reshape(n_rows, n_classes) + bias)
        errors = np.exp(log_proba)
        errors[rows, y] -= 1
        errors *= weights[:, None]
        loss = (pull * gaps @ gaps + _BIAS_PULL * bias @ bias) / 2 - weights @ log_proba[rows, y]
        return float(loss), np.concatenate(
            [flat @ errors.ravel() + pull * gaps, errors.sum(axis=0) + _BIAS_PULL * bias]
        )

    bounds = [(_LEAST_FIRST, None), *[(0, None)] * (n_models - 1), *[(None, None)] * n_classes]
    found = minimize(
        loss_and_gradient, np.append(prior, np.zeros(n_classes)), jac=True, method="L-BFGS-B", bounds=bounds
    )
    return found.x[:n_models], float(found.fun)


def estimate_mix(proba: Floats, old: Floats, weights: Floats | None) -> Floats:
    """By Saerens, Latinne and Decaestecker's EM method (2002). `proba` is calibrated for the mix `old`.

    Chance alone can halve the estimate of a rare class, so the old mix stands unless the likelihood rejects it.
    """
    weights = np.ones(len(proba)) if weights is None else weights / weights.mean()
    prior_rows = (_PRIOR_ROWS * len(old) + _PRIOR_SHARE * len(proba)) * old
    ratios, mix = np.divide(proba, old, out=np.zeros_like(proba), where=old > 0), old
    for _ in range(_MOST_STEPS):
        counts = mix * ((weights / np.maximum(ratios @ mix, 1e-300)) @ ratios) + prior_rows
        mix, before = counts / counts.sum(), mix
        if (np.abs(mix - before) <= _TOLERANCE * mix).all():
            break
    evidence = 2 * weights @ np.log(np.maximum(ratios @ mix, 1e-300))
    return mix if evidence > chdtri(len(old) - 1, _CHANCE) else old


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
