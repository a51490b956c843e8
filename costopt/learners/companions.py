"""Other kinds of model, to blend with the boosters. They are scikit-learn's own, or the user's.

Their sizes and penalties are fixed, and no study searches them.
"""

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

from costopt._base.arrays import Floats, Ints, log_softmax, mean, take
from costopt.learners.base import Cancelled, FoldFit, Learner, Task
from costopt.learners.estimator import fit_classifier, require_classifier
from costopt.learners.threads import openmp_threads
from costopt.model.classifier import Fitted, last_step
from costopt.model.members.companion import CompanionPredictor, Distances, Standardiser

_MOST_ROWS = 50_000  # Beyond this a companion would take longer than the search, and adds little to the trees.
# Neighbours are found by brute force, in a time that grows with the kept rows times the scored ones.
_MOST_NEIGHBOURS = 20_000
_FEWEST_NEIGHBOURS = 2_000
_MOST_PAIRS = 2e9
# These three bound the network's time.
_MOST_EPOCHS = 100
_MOST_ROWS_SEEN = 1_000_000
_MOST_ROWS_TO_STOP_ON = 10_000
# A network's loss wavers between epochs, so one flat epoch must not stop it.
_PATIENCE = 5
_LEAST_GAIN = 2e-3  # An epoch is flat unless it lowers the best loss by more than this share.


@dataclass(frozen=True, eq=False)
class _Rows:
    """A companion's training rows, standardised, with weights whose mean is 1."""

    standardiser: Standardiser
    values: Floats
    y: Ints
    weights: Floats
    n_classes: int


class Companion(Learner):
    """A learner that gets standardised rows and no search."""

    def fit(self, task: Task) -> FoldFit:
        """Train on the fold's standardised training rows, or on a sample if they are many, and score the held-out rows.

        It uses no class weights, so its margins need no offset.
        """
        if task.cancelled():
            raise Cancelled
        fold = task.fold.sampled(self._most_rows(len(task.data.y)), task.data.y, task.seed)
        train = fold.split.train
        n_classes = len(task.class_weights)
        weights = fold.weights(task.data.weights)
        counted = np.flatnonzero(weights)
        values = fold.train.cut()[counted]  # `cut` copies the rows out as a matrix.
        y = task.data.y[train[counted]]
        weights = weights[counted]
        standardiser = Standardiser.fit(values, y, fold.features.encoder.levels, task.hidden)
        rows = _Rows(standardiser, standardiser.transform(values), y, weights / weights.mean(), n_classes)
        with openmp_threads(task.threads):
            predictor, rounds = self._fit(rows, task)
            margins = predictor.margins(fold.held.cut())
        return FoldFit(predictor, raw_margins=margins, offset=np.zeros(n_classes), rounds=rounds)

    def _most_rows(self, n_rows: int) -> int:
        """The most rows that it trains on, in a table of `n_rows`."""
        return _MOST_ROWS

    def _fit(self, rows: _Rows, task: Task) -> tuple[CompanionPredictor, int]:
        """The predictor, and the number of epochs after which it stopped early, or else 1."""
        raise NotImplementedError


def _logistic(values: Floats, rows: _Rows, strength: float) -> Fitted:
    """Fit a logistic regression with this `strength` of penalty.

    Dividing the weights multiplies the penalty, whose own parameter scikit-learn renames in 1.10.
    """
    return Fitted.of(
        LogisticRegression(max_iter=2000, tol=1e-3), values, rows.y, rows.weights / strength, rows.n_classes
    )


class Logistic(Companion):
    """Logistic regression on the standardised columns."""

    def _fit(self, rows: _Rows, task: Task) -> tuple[CompanionPredictor, int]:
        return CompanionPredictor(rows.standardiser, _logistic(rows.values, rows, strength=3)), 1


@dataclass(frozen=True)
class Classifier(Companion):
    """A classifier of the user's. If it takes no weights, it is trained on rows that are drawn by weight."""

    estimator: Any

    def _fit(self, rows: _Rows, task: Task) -> tuple[CompanionPredictor, int]:
        values = rows.values
        y = rows.y
        weights = None
        if np.ptp(rows.weights):
            weights = rows.weights
        if weights is not None and not has_fit_parameter(last_step(self.estimator), "sample_weight"):
            drawn = drawn_by_weight(weights, task.seed)
            values = values[drawn]
            y = y[drawn]
            weights = None
        return CompanionPredictor(rows.standardiser, fit_classifier(self.estimator, values, y, weights, task)), 1


def drawn_by_weight(weights: Floats, seed: int) -> Ints:
    """Draw each row as often as its weight says. A row of weight 2.3 is drawn three times in 30% of cases, or twice."""
    random = np.random.default_rng(seed)
    order = random.permutation(len(weights))
    n_drawn_so_far = np.floor(np.cumsum(weights[order]) + random.random())
    return np.repeat(order, np.diff(n_drawn_so_far, prepend=0).astype(int))


class Network(Companion):
    """A small neural network. It is stopped early on the held-out rows, as the boosters are."""

    is_averaged = True

    def _fit(self, rows: _Rows, task: Task) -> tuple[CompanionPredictor, int]:
        """Train for `task.rounds` epochs, or else until the held-out loss stops falling, and keep the best epoch."""
        n_rows = len(rows.y)
        random = np.random.default_rng(task.seed)
        network = MLPClassifier(
            (128, 64), alpha=0.01, batch_size=min(128, n_rows), learning_rate_init=0.004, random_state=task.seed
        )
        classes = np.arange(rows.n_classes)
        # A companion's `eval_set` is always the fold's held-out rows. Unlike a booster, it never gets `train_rows`.
        every_few = slice(None, None, len(task.eval_set.y) // _MOST_ROWS_TO_STOP_ON + 1)
        held = rows.standardiser.transform(task.fold.held.cut()[every_few])
        held_y = task.eval_set.y[every_few]
        held_weights = take(task.eval_set.weights, every_few)
        n_epochs = task.rounds
        if not n_epochs:
            n_epochs = min(_MOST_EPOCHS, _MOST_ROWS_SEEN // n_rows)

        best_network = network
        best_epoch = 0
        best_loss = np.inf
        for epoch in range(1, n_epochs + 1):
            if task.cancelled():
                raise Cancelled
            order = _rows_of_an_epoch(rows.weights, random)
            network.partial_fit(rows.values[order], rows.y[order], classes=classes)
            if task.rounds:
                continue
            log_proba = log_softmax(Fitted(network, classes, rows.n_classes).margins(held))
            loss = -mean(log_proba[np.arange(len(held_y)), held_y], held_weights)
            if not best_epoch or loss < best_loss * (1 - _LEAST_GAIN):
                best_network = copy.deepcopy(network)
                best_epoch = epoch
                best_loss = loss
            if epoch - best_epoch >= _PATIENCE:
                break
        fitted = Fitted(best_network, classes, rows.n_classes)
        return CompanionPredictor(rows.standardiser, fitted), max(best_epoch, 1)


def _rows_of_an_epoch(weights: Floats, random: np.random.Generator) -> Ints:
    """The rows in a random order. They are drawn by weight, since scikit-learn 1.6's network takes no weights."""
    n_rows = len(weights)
    if np.ptp(weights) > 0:
        return random.choice(n_rows, n_rows, p=weights / n_rows)
    return random.permutation(n_rows)


@dataclass(frozen=True)
class Neighbours(Companion):
    """Logistic regression on a row's distances to its nearest rows of each class.

    With `by_importance`, each column counts in the distances by how useful a few random trees find it.
    """

    by_importance: bool

    def _most_rows(self, n_rows: int) -> int:
        return int(np.clip(_MOST_PAIRS / n_rows, _FEWEST_NEIGHBOURS, _MOST_NEIGHBOURS))

    def _fit(self, rows: _Rows, task: Task) -> tuple[CompanionPredictor, int]:
        standardiser = rows.standardiser
        values = rows.values
        if self.by_importance:
            trees = ExtraTreesClassifier(16, max_features=0.5, min_samples_leaf=5, random_state=task.seed)
            standardiser = standardiser.weighted(trees.fit(values, rows.y).feature_importances_)
            values = (values * standardiser.factors).astype(np.float32)
        present, class_of_row = np.unique(rows.y, return_inverse=True)
        indexes = [NearestNeighbors(algorithm="brute").fit(values[rows.y == label]) for label in present]
        # The regression reads log(1 + distance / floor), so distances far under a tenth of the spread count as none.
        spread = float(np.sqrt(values.var(axis=0).sum()))
        floor = 0.1 * spread if spread else 1.0
        distances = Distances(indexes, floor)
        # Given its class, a training row is not counted as its own neighbour.
        fitted = _logistic(distances.transform(values, class_of_row), rows, strength=0.1)
        return CompanionPredictor(standardiser, fitted, distances), 1


def companions_from(option: Any, taken: str) -> dict[str, Companion]:
    """The companions that the option asks for, by name. `taken` is the name of the learner that they join.

    It is not called for None, which asks for no companions.
    """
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
