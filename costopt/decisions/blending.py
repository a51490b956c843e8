"""The weights with which several models' margins are summed. The first model always has one."""

import numpy as np
from scipy.optimize import minimize

from costopt._base.arrays import Floats, Ints, log_softmax

# Weights are pulled towards a half for the first model and equal shares for the rest, by this many nats a unit squared.
_PULL, _BIAS_PULL, _LEAST_FIRST = 30.0, 0.5, 0.1
# A model must lower the first one's total log loss by this much. Noise does so about one time in six.
_LEAST_GAIN = 0.5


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
