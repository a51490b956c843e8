"""Any scikit-learn classifier or pipeline, as a learner."""

import copy
import inspect
import re
import warnings
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from costopt._base.arrays import Floats, Ints
from costopt._base.labels import did_you_mean, listed
from costopt._base.tables import take_rows
from costopt.data.features.encoding import Encoder
from costopt.learners.base import Cancelled, FoldFit, Learner, Task
from costopt.learners.threads import openmp_threads
from costopt.learners.trainer import FitRequest, Trainer
from costopt.model.classifier import Fitted, last_step, library_of
from costopt.model.members.estimator import ESTIMATOR, EstimatorPredictor, estimator_input
from costopt.validation.scheme import Validation
from costopt.validation.settings import Settings

PREFIX = "estimator__"  # It marks the settings that are parameters of the user's classifier.
_LIKE_A_SLIP = 0.8  # Two names are so alike if one letter in five is mistyped.


def require_classifier(
    estimator: Any, role: str = ESTIMATOR, methods: Sequence[str] = ("predict_proba", "decision_function")
) -> None:
    """Raise unless this is a classifier with one of these `methods`. `role` names it in the message."""
    # A stack with the default final estimator has predict_proba only once it is fitted.
    is_stack_of_classifiers = hasattr(estimator, "final_estimator") and hasattr(type(estimator), "predict_proba")
    gives_scores = is_stack_of_classifiers or any(hasattr(estimator, method) for method in methods)
    if isinstance(estimator, type) or not gives_scores or not hasattr(estimator, "get_params"):
        raise TypeError(
            f"{role} must be an instance of a scikit-learn classifier with {' or '.join(methods)}, not "
            f"{estimator!r:.200}."
        )


def copy_estimator(estimator: Any) -> Any:
    """Make an unfitted copy of the estimator.

    scikit-learn cannot clone a CatBoost that was given a list, so any such list becomes a tuple.
    """
    if not _catboosts_in(estimator):
        return clone(estimator)
    copied = copy.deepcopy(estimator)
    for catboost in _catboosts_in(copied):
        tuples = {name: tuple(value) for name, value in catboost.get_params().items() if isinstance(value, list)}
        catboost.set_params(**tuples)
    return clone(copied)


def _catboosts_in(estimator: Any) -> list[Any]:
    return [part for part in _parts(estimator).values() if library_of(part) == "catboost"]


def _prepare_catboost(model: Any, features: Any, task: Task) -> None:
    """Give CatBoost the task's seed and threads, and tell it of categories. It must stay quiet and write no folder."""
    set_by_user = {name for name, value in model.get_params().items() if value is not None}
    wanted: dict[str, Any] = {"allow_writing_files": False}
    wanted["thread_count"] = task.threads if task.threads else -1
    if "random_state" not in set_by_user:
        wanted["random_seed"] = task.seed
    if not set_by_user & {"verbose", "silent", "logging_level"}:
        wanted["verbose"] = False
    if isinstance(features, pd.DataFrame):
        wanted["cat_features"] = tuple(features.select_dtypes(exclude=["number", "bool"]))
    model.set_params(**{name: value for name, value in wanted.items() if name not in set_by_user})


def fit_classifier(estimator: Any, features: Any, y: Ints, weights: Floats | None, task: Task) -> Fitted:
    """Fit a copy. Where it has no seed or no number of threads, it gets the task's."""
    estimator = copy_estimator(estimator)
    for catboost in _catboosts_in(estimator):
        # Inside a pipeline it gets another step's output, whose categories are not known here.
        its_features = features if catboost is estimator else None
        _prepare_catboost(catboost, its_features, task)

    parts = _parts(estimator)
    for name, value in estimator.get_params().items():
        if value is not None:
            continue
        path, _, parameter = name.rpartition("__")
        if parameter == "random_state":
            estimator.set_params(**{name: task.seed})
        # scikit-learn's n_jobs=None is one thread. Other libraries would take every core, for each fold at once.
        if parameter == "n_jobs" and task.threads and library_of(parts.get(path)) != "sklearn":
            estimator.set_params(**{name: task.threads})
    with openmp_threads(task.threads):
        return Fitted.of(estimator, features, y, weights, len(task.class_weights))


class Estimator(Learner):
    """The user's own classifier. It has no default space."""

    name = ESTIMATOR

    def __init__(self, estimator: Any) -> None:
        require_classifier(estimator)
        self.estimator = estimator
        self.title = type(last_step(estimator)).__name__
        self._defaults = {PREFIX + name: value for name, value in _parameters(estimator).items()}

    def names(self, given: Collection[str]) -> dict[str, str]:
        unlisted = [name for name in given if self._is_unlisted_in_lightgbm(name)]
        return {name: name for name in (*self._defaults, *unlisted)}

    def _is_unlisted_in_lightgbm(self, name: str) -> bool:
        """Say whether to accept this name as one of the parameters that LightGBM takes but does not list.

        A name that is nearly a listed one is taken for a slip, and is not accepted.
        """
        if not name.startswith(PREFIX):
            return False
        path, _, parameter = name.removeprefix(PREFIX).rpartition("__")
        if library_of(_parts(self.estimator).get(path)) != "lightgbm":
            return False
        known = [listed_name.rpartition("__")[2] for listed_name in self._defaults]
        return not did_you_mean(parameter, known, _LIKE_A_SLIP)

    def first_trials(self, validation: Validation) -> list[dict[str, Any]]:
        return [self._defaults | {"use_time": True}]

    def check(self, name: str, value: Any, validation: Validation, encoders: Sequence[Encoder]) -> None:
        """Refuse a list for a parameter whose default is a number. The user probably meant choices to search."""
        if isinstance(value, list) and isinstance(self._defaults.get(name), int | float):
            raise ValueError(
                f"search_space has {name}={value!r}. Give one value to fix it, or an Optuna distribution to search it, "
                "such as CategoricalDistribution(choices)."
            )

    def fit(self, task: Task) -> FoldFit:
        """Fit a copy of the user's classifier with the trial's parameters, and score the held-out rows."""
        if task.cancelled():
            raise Cancelled
        values = task.fold.train.cut()
        encoder = task.fold.features.encoder
        drawn, y, weights = _rows_to_fit_on(values, task)
        features = estimator_input(drawn, encoder, task.hidden)
        fitted = fit_classifier(self._with_settings(task.settings), features, y, weights, task)
        predictor = EstimatorPredictor(fitted, encoder, task.hidden)
        with openmp_threads(task.threads):
            on_train = None
            if task.eval_set.train_rows is not None:
                on_train = predictor.margins(values)
            on_held = predictor.margins(task.fold.held.cut())
        return FoldFit(predictor, on_held, np.zeros(fitted.n_classes), train_margins=on_train)

    def _with_settings(self, settings: Settings) -> Any:
        """An unfitted copy of the user's classifier, with those of a trial's settings that are its parameters."""
        parameters = {
            name.removeprefix(PREFIX): clone(value, safe=False)
            for name, value in settings.items()
            if name.startswith(PREFIX)
        }
        estimator = copy_estimator(self.estimator)
        if parameters:
            estimator.set_params(**parameters)
        return estimator


def _rows_to_fit_on(values: Any, task: Task) -> tuple[Any, Ints, Floats | None]:
    """Give the task's training rows, their labels and their weights, or None if the rows need no weights.

    A bag's rows are repeated as often as they were drawn, so that the estimator need not take weights.
    """
    y = task.y
    weights = task.weights
    if task.counts is not None:
        rows = np.repeat(np.arange(len(y)), task.counts)
        values = take_rows(values, rows)
        y = y[rows]
        weights = weights[rows] / task.counts[rows]
    if task.data.weights is None and (weights == 1).all():
        return values, y, None
    return values, y, weights


def try_out(trainer: Trainer, probes: Sequence[Settings]) -> None:
    """Train the first fold with each of the `probes` in turn until one works, and raise if none does."""
    errors = []
    for settings in probes:
        try:
            with warnings.catch_warnings(action="ignore"):
                trainer.fit(FitRequest(settings, 0), 1)
            return
        except Exception as error:  # A user's classifier may fail with any error.
            errors.append(error)
    cause = f"{type(errors[0]).__name__}: {str(errors[0]).strip():.500}"
    advice = _advice_on_input(trainer, probes[0], cause)
    raise ValueError(
        f"The estimator {trainer.learner.title} could not be trained. {cause}\n{advice}".strip()
    ) from errors[0]


def _parts(estimator: Any) -> dict[str, Any]:
    """The estimator and those inside it, by their path."""
    parts = {"": estimator}
    for path, value in estimator.get_params().items():
        if hasattr(value, "get_params") and not isinstance(value, type):
            parts[path] = value
    return parts


def _parameters(estimator: Any) -> dict[str, Any]:
    """Every parameter's value, by its path. CatBoost lists only those that were set, so constructors are asked too."""
    declared = {}
    for path, part in _parts(estimator).items():
        for name, parameter in inspect.signature(type(part)).parameters.items():
            if parameter.default is not parameter.empty:
                declared[f"{path}__{name}".removeprefix("__")] = parameter.default
    return declared | estimator.get_params()


def _advice_on_input(trainer: Trainer, settings: Settings, cause: str) -> str:
    """Word some advice for a classifier's error, whose text is `cause`. It is empty if there is none to give.

    It names the categories, gaps or weights that the classifier was given, if the error speaks of such things.
    """
    fold = trainer.fold(FitRequest({}, 0))
    encoder = fold.features.encoder
    values = fold.train.cut()
    facts = []
    if encoder.levels:
        facts.append(f"{listed([encoder.names[at] for at in encoder.levels], 5)} as pandas categories")
    if not encoder.is_sparse:
        is_gap = np.isnan(values)
        with_gaps = np.flatnonzero(is_gap.any(axis=0) & ~is_gap.all(axis=0))
        if len(with_gaps):
            facts.append(f"{listed([encoder.names[at] for at in with_gaps], 5)} with missing values")

    advice = ""
    if facts and re.search(r"(?i)categor|string|convert|dtype|\bNaN\b|missing", cause):
        advice = f"It gets {', and '.join(facts)}. If it cannot take those, put an encoder or an imputer before it. "
    is_weighted = trainer.data.weights is not None or bool(settings.get("half_life"))
    if is_weighted and "weight" in cause:
        advice += "It is given sample_weight."
    return advice
