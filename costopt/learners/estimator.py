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

PREFIX = "estimator__"


def require_classifier(
    estimator: Any, role: str = ESTIMATOR, methods: Sequence[str] = ("predict_proba", "decision_function")
) -> None:
    # A stack with the default final estimator has predict_proba only once it is fitted.
    gives_scores = any(hasattr(estimator, method) for method in (*methods, "final_estimator"))
    if isinstance(estimator, type) or not gives_scores or not hasattr(estimator, "get_params"):
        raise TypeError(
            f"{role} must be an instance of a scikit-learn classifier with {' or '.join(methods)}, not "
            f"{estimator!r:.200}."
        )


def copy_estimator(estimator: Any) -> Any:
    """Unfitted. scikit-learn cannot clone a CatBoost that was given a list, so any such list becomes a tuple."""
    if not any(library_of(part) == "catboost" for part in _parts(estimator).values()):
        return clone(estimator)
    for part in _parts(estimator := copy.deepcopy(estimator)).values():
        if library_of(part) == "catboost":
            part.set_params(**{name: tuple(one) for name, one in part.get_params().items() if isinstance(one, list)})
    return clone(estimator)


def _prepare_catboost(model: Any, features: Any, task: Task) -> None:
    """It has its own names for the seed and the threads, must be told of categories, and would write a folder."""
    given = {name for name, value in model.get_params().items() if value is not None}
    wanted = {"allow_writing_files": False, "thread_count": task.threads or -1}
    wanted |= {} if "random_state" in given else {"random_seed": task.seed}
    wanted |= {} if given & {"verbose", "silent", "logging_level"} else {"verbose": False}
    if isinstance(features, pd.DataFrame):
        wanted["cat_features"] = tuple(features.select_dtypes(exclude=["number", "bool"]))  # type: ignore[assignment]
    model.set_params(**{name: value for name, value in wanted.items() if name not in given})


def fit_classifier(estimator: Any, features: Any, y: Ints, weights: Floats | None, task: Task) -> Fitted:
    """Fit a copy. Where it has no seed or no number of threads, it gets the task's."""
    parts = _parts(estimator := copy_estimator(estimator))
    for part in (part for part in parts.values() if library_of(part) == "catboost"):
        _prepare_catboost(part, features if part is estimator else None, task)
    for name, value in estimator.get_params().items():
        path, _, own = name.rpartition("__")
        # scikit-learn's n_jobs=None is one thread. Other libraries would take every core, for each fold at once.
        takes_threads = own == "n_jobs" and task.threads and not type(parts.get(path)).__module__.startswith("sklearn")
        if value is None and (own == "random_state" or takes_threads):
            estimator.set_params(**{name: task.threads if takes_threads else task.seed})
    with openmp_threads(task.threads):
        return Fitted.of(estimator, features, y, weights, len(task.class_weights))


class Estimator(Learner):
    """The user's own classifier. It has no default space."""

    name = ESTIMATOR

    def __init__(self, estimator: Any) -> None:
        require_classifier(estimator)
        self.estimator = estimator
        self.title = type(last_step(estimator)).__name__
        self._own = {PREFIX + name: value for name, value in _parameters(estimator).items()}

    def names(self, given: Collection[str]) -> dict[str, str]:
        unlisted = [name for name in given if self._is_unlisted_in_lightgbm(name)]
        return {name: name for name in (*self._own, *unlisted)}

    def _is_unlisted_in_lightgbm(self, name: str) -> bool:
        """LightGBM takes parameters that it does not list. A name that is nearly a listed one is a slip."""
        if not name.startswith(PREFIX):
            return False
        path, _, parameter = name.removeprefix(PREFIX).rpartition("__")
        if library_of(_parts(self.estimator).get(path)) != "lightgbm":
            return False
        known = [listed_name.rpartition("__")[2] for listed_name in self._own]
        return not did_you_mean(parameter, known, 0.8)

    def first_trials(self, validation: Validation) -> list[dict[str, Any]]:
        return [self._own | {"use_time": True}]

    def check(self, name: str, value: Any, validation: Validation, encoders: Sequence[Encoder]) -> None:
        if isinstance(value, list) and isinstance(self._own.get(name), int | float):
            raise ValueError(
                f"search_space has {name}={value!r}. Give one value to fix it, or an Optuna distribution to search it, "
                "such as CategoricalDistribution(choices)."
            )

    def fit(self, task: Task) -> FoldFit:
        if task.cancelled():
            raise Cancelled
        chosen = {
            name.removeprefix(PREFIX): clone(value, safe=False)
            for name, value in task.settings.items()
            if name.startswith(PREFIX)
        }
        values, encoder = task.fold.train.cut(), task.fold.features.encoder
        drawn, y, weights = values, task.y, task.weights
        if task.counts is not None:  # A bag's rows are repeated, so that the estimator need not take weights.
            rows = np.repeat(np.arange(len(y)), task.counts)
            drawn, y, weights = take_rows(values, rows), y[rows], weights[rows] / task.counts[rows]
        is_weighted = task.data.weights is not None or (weights != 1).any()
        estimator, features = copy_estimator(self.estimator), estimator_input(drawn, encoder, task.hidden)
        if chosen:
            estimator.set_params(**chosen)
        fitted = fit_classifier(estimator, features, y, weights if is_weighted else None, task)
        predictor = EstimatorPredictor(fitted, encoder, task.hidden)
        with openmp_threads(task.threads):
            on_train = None if task.eval_set.train_rows is None else predictor.margins(values)
            on_held = predictor.margins(task.fold.held.cut())
        return FoldFit(predictor, on_held, np.zeros(fitted.n_classes), train_margins=on_train)


def try_out(trainer: Trainer, probes: Sequence[Settings]) -> None:
    """Raise before the study if the estimator cannot be trained with any of these settings."""
    errors = []
    for settings in probes:
        try:
            with warnings.catch_warnings(action="ignore"):
                trainer.fit(FitRequest(settings, 0), 1)
            return
        except Exception as error:  # A user's classifier may fail with any error.
            errors.append(error)
    cause = f"{type(errors[0]).__name__}: {str(errors[0]).strip():.500}"
    given = _what_it_gets(trainer, probes[0], cause)
    raise ValueError(
        f"The estimator {trainer.learner.title} could not be trained. {cause}\n{given}".strip()
    ) from errors[0]


def _parts(estimator: Any) -> dict[str, Any]:
    """Itself and the estimators inside it, by their path."""
    inner = estimator.get_params().items()
    return {"": estimator} | {
        name: one for name, one in inner if hasattr(one, "get_params") and not isinstance(one, type)
    }


def _parameters(estimator: Any) -> dict[str, Any]:
    """CatBoost lists only those that were set, so the constructors are asked too."""
    declared = {
        f"{path}__{name}".removeprefix("__"): one.default
        for path, part in _parts(estimator).items()
        for name, one in inspect.signature(type(part)).parameters.items()
        if one.default is not one.empty
    }
    return declared | estimator.get_params()


def _what_it_gets(trainer: Trainer, settings: Settings, cause: str) -> str:
    """What a classifier was given, as far as its error speaks of that."""
    fold = trainer.fold(FitRequest({}, 0))
    encoder, values = fold.features.encoder, fold.train.cut()
    gaps: Any = [] if encoder.is_sparse else np.flatnonzero(np.ptp(np.isnan(values).astype(np.int8), axis=0))
    facts = [
        f"{listed([encoder.names[at] for at in columns], 5)} {how}"
        for columns, how in ((encoder.levels, "as pandas categories"), (gaps, "with missing values"))
        if len(columns)
    ]
    advice = f"It gets {', and '.join(facts)}. If it cannot take those, put an encoder or an imputer before it. "
    is_weighted = trainer.data.weights is not None or settings.get("half_life")
    is_of_cells = re.search(r"(?i)categor|string|convert|dtype|\bNaN\b|missing", cause)
    return advice * bool(facts and is_of_cells) + "It is given sample_weight." * bool(is_weighted and "weight" in cause)
