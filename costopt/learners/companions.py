"""Other kinds of model, to blend with the boosters. They are scikit-learn's own, or the user's."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import NearestNeighbors
from sklearn.neural_network import MLPClassifier
from sklearn.utils.validation import has_fit_parameter

from costopt._base.arrays import Floats, Ints, log_softmax, mean
from costopt.learners.base import Cancelled, FoldFit, Learner, Task
from costopt.learners.estimator import fit_classifier, require_classifier
from costopt.learners.threads import openmp_threads
from costopt.model.classifier import Fitted, last_step
from costopt.model.members.companion import CompanionPredictor, Distances, Standardiser

_MOST_ROWS = 50_000  # Beyond this a companion would take longer than the search, and adds little to the trees.
# Neighbours are found by brute force, in a time that follows the pairs of kept and scored rows.
_MOST_NEIGHBOURS, _FEWEST_NEIGHBOURS, _MOST_PAIRS = 20_000, 2_000, 2e9
_MOST_EPOCHS, _MOST_ROWS_SEEN, _MOST_ROWS_TO_STOP_ON = 100, 1_000_000, 10_000  # They bound the network's time.
_PATIENCE, _LEAST_GAIN = 5, 2e-3  # A network's loss wavers between epochs, so one flat epoch must not stop it.


@dataclass(frozen=True, eq=False)
class _Rows:
    """A companion's training rows, standardised, with weights whose mean is 1."""

    standardiser: Standardiser
    values: Floats
    y: Ints
    weights: Floats
    n_classes: int


class Companion(Learner):
    def fit(self, task: Task) -> FoldFit:
        if task.cancelled():
            raise Cancelled
        fold = task.fold.sampled(self._most_rows(len(task.data.y)), task.data.y, task.seed)
        train, n_classes = fold.split.train, len(task.class_weights)
        weights = fold.weights(task.data.weights)
        counted = np.flatnonzero(weights)
        values, y, weights = fold.train.cut()[counted], task.data.y[train[counted]], weights[counted]
        standardiser = Standardiser.fit(values, y, fold.features.encoder.levels)
        rows = _Rows(standardiser, standardiser.transform(values), y, weights / weights.mean(), n_classes)
        with openmp_threads(task.threads):
            predictor, losses = self._fit(rows, task)
            margins = predictor.margins(fold.held.cut())
        rounds = min(losses, key=losses.__getitem__, default=1)
        return FoldFit(predictor, margins, np.zeros(n_classes), rounds)

    def _most_rows(self, n_rows: int) -> int:
        return _MOST_ROWS

    def _fit(self, rows: _Rows, task: Task) -> tuple[CompanionPredictor, dict[int, float]]:
        """The predictor, and the held-out log loss by epoch if it stopped early on that."""
        raise NotImplementedError


def _logistic(values: Floats, rows: _Rows, strength: float) -> Fitted:
    """Dividing the weights multiplies the penalty, whose own parameter scikit-learn renames in 1.10."""
    return Fitted.of(
        LogisticRegression(max_iter=2000, tol=1e-3), values, rows.y, rows.weights / strength, rows.n_classes
    )


class Logistic(Companion):
    def _fit(self, rows: _Rows, task: Task) -> tuple[CompanionPredictor, dict[int, float]]:
        return CompanionPredictor(rows.standardiser, _logistic(rows.values, rows, 3)), {}


@dataclass(frozen=True)
class Classifier(Companion):
    """One that takes no weights is trained on rows that are drawn by weight."""

    estimator: Any

    def _fit(self, rows: _Rows, task: Task) -> tuple[CompanionPredictor, dict[int, float]]:
        values, y, weights = rows.values, rows.y, rows.weights if np.ptp(rows.weights) else None
        if weights is not None and not has_fit_parameter(last_step(self.estimator), "sample_weight"):
            drawn = drawn_by_weight(weights, task.seed)
            values, y, weights = values[drawn], y[drawn], None
        return CompanionPredictor(rows.standardiser, fit_classifier(self.estimator, values, y, weights, task)), {}


def drawn_by_weight(weights: Floats, seed: int) -> Ints:
    """Each row as often as its weight, rounded up or down by chance. That is systematic sampling, in a random order."""
    random = np.random.default_rng(seed)
    order = random.permutation(len(weights))
    return np.repeat(order, np.diff(np.floor(np.cumsum(weights[order]) + random.random()), prepend=0).astype(int))


class Network(Companion):
    """Stopped early on the held-out rows, as the boosters are."""

    is_averaged = True

    def _fit(self, rows: _Rows, task: Task) -> tuple[CompanionPredictor, dict[int, float]]:
        n_rows, random = len(rows.y), np.random.default_rng(task.seed)
        network = MLPClassifier(
            (128, 64), alpha=0.01, batch_size=min(128, n_rows), learning_rate_init=0.004, random_state=task.seed
        )
        classes, stop = np.arange(rows.n_classes), slice(None, None, len(task.eval_set.y) // _MOST_ROWS_TO_STOP_ON + 1)
        held, held_y = rows.standardiser.transform(task.fold.held.cut()[stop]), task.eval_set.y[stop]
        held_weights = None if task.eval_set.weights is None else task.eval_set.weights[stop]
        losses: dict[int, float] = {}
        best, best_epoch = network, 0
        for epoch in range(1, (task.rounds or min(_MOST_EPOCHS, _MOST_ROWS_SEEN // n_rows)) + 1):
            if task.cancelled():
                raise Cancelled
            # Rows are drawn by weight, since scikit-learn 1.6's network takes none.
            is_weighted = np.ptp(rows.weights) > 0
            order = (
                random.choice(n_rows, n_rows, p=rows.weights / n_rows) if is_weighted else random.permutation(n_rows)
            )
            network.partial_fit(rows.values[order], rows.y[order], classes=classes)
            if task.rounds:
                continue
            log_proba = log_softmax(Fitted(network, classes, rows.n_classes).margins(held))
            losses[epoch] = -mean(log_proba[np.arange(len(held_y)), held_y], held_weights)
            if not best_epoch or losses[epoch] < losses[best_epoch] * (1 - _LEAST_GAIN):
                best, best_epoch = copy.deepcopy(network), epoch
            if epoch - best_epoch >= _PATIENCE:
                break
        # An epoch that gained too little to be kept must not pass for the best.
        losses = {
            epoch: max(loss, losses[best_epoch] + 1e-12 * (epoch != best_epoch)) for epoch, loss in losses.items()
        }
        return CompanionPredictor(rows.standardiser, Fitted(best, classes, rows.n_classes)), losses


@dataclass(frozen=True)
class Neighbours(Companion):
    """Logistic regression on a row's distances to its nearest rows of each class."""

    by_importance: bool

    def _most_rows(self, n_rows: int) -> int:
        return int(np.clip(_MOST_PAIRS / n_rows, _FEWEST_NEIGHBOURS, _MOST_NEIGHBOURS))

    def _fit(self, rows: _Rows, task: Task) -> tuple[CompanionPredictor, dict[int, float]]:
        standardiser, values = rows.standardiser, rows.values
        if self.by_importance:
            trees = ExtraTreesClassifier(16, max_features=0.5, min_samples_leaf=5, random_state=task.seed)
            standardiser = standardiser.weighted(trees.fit(values, rows.y).feature_importances_)
            values = (values * standardiser.factors).astype(np.float32)
        present, own_class = np.unique(rows.y, return_inverse=True)
        indexes = [NearestNeighbors(algorithm="brute").fit(values[rows.y == label]) for label in present]
        distances = Distances(indexes, 0.1 * float(np.sqrt(values.var(axis=0).sum())) or 1.0)
        fitted = _logistic(distances.transform(values, own_class), rows, 0.1)
        return CompanionPredictor(standardiser, fitted, distances), {}


def companions_from(option: Any, taken: str) -> dict[str, Companion]:
    """`taken` is the name of the learner that they join."""
    if isinstance(option, str) and option == "auto":
        return {
            "network": Network(),
            "neighbours": Neighbours(by_importance=False),
            "weighted_neighbours": Neighbours(by_importance=True),
            "logistic": Logistic(),
        }
    if not isinstance(option, Mapping):
        raise ValueError(f"companions must be None, 'auto' or a dict of names to classifiers, not {option!r:.200}.")
    for name, estimator in option.items():
        if not isinstance(name, str) or name in ("", taken):
            raise ValueError(f"A companion's name must be text, and other than {taken!r}, not {name!r}.")
        require_classifier(estimator, f"The companion {name!r}")
    return {name: Classifier(estimator) for name, estimator in option.items()}
