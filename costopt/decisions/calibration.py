"""Temperature and bias: the map from a model's margins to probabilities of the true classes."""

from dataclasses import dataclass

import numpy as np

from costopt._base.arrays import ArrayRecord, Floats, Ints, log_softmax, row_sums, softmax

# A weak pull towards leaving the margins alone, which keeps separable rows and absent classes finite.
_PRIOR = (2.0, 0.5)  # On the slope, and on each bias.
_LEAST_SLOPE = 1e-3  # A negative slope would reverse the model's ranking.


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
