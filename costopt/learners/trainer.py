"""A study's encoded folds, and the training of any one of them with a trial's settings."""

import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import sklearn

from costopt._base.arrays import Floats, take
from costopt._base.tables import take_rows
from costopt.data.dataset import Dataset
from costopt.data.features.derived import Step
from costopt.data.features.encoding import Encoder
from costopt.data.features.preprocessing import Features, Preprocessor, fit_preprocessed
from costopt.data.schema.schema import Schema
from costopt.decisions.constraints.bounds import Bound
from costopt.decisions.rule import METACOST
from costopt.learners.base import DERIVED, EvalSet, Fold, FoldFit, Learner, Rows, Task
from costopt.learners.deriving import Labelled, fit_derived, fit_words, refitted
from costopt.learners.metacost import MetaCost
from costopt.learners.parameters import unconstrainable
from costopt.learners.threads import find_native_libraries
from costopt.model.members.estimator import plain_features
from costopt.validation.scheme import Validation
from costopt.validation.settings import Settings
from costopt.validation.splits import Split

# Below the first, a round's time hardly depends on the rows, so a sample would only add noise.
_FEWEST_ROWS_IN_A_LOOK, _LOOK_SHARE = 4_000, 1 / 6
_ROWS_BEFORE_SAMPLING = 150_000  # More hardly change which settings win, so a fold then grows by the cube root.


@dataclass(frozen=True)
class FitRequest:
    """No `fold` means all the rows, and then `rounds` must be given. A look takes a share of the rows and rounds.

    With `companion`, that one is trained in place of the settings' strategy.
    """

    settings: Settings
    fold: int | None
    rounds: int | None = None
    is_look: bool = False
    companion: str | None = None


class Trainer:
    """The result of `fit` depends on its request alone, whichever thread or process runs it.

    `look_fold` is the fold on which trials get their first look. With `fits_whole` it can also train on all the rows,
    and with `samples` it trains on a sample of any very large fold.
    """

    def __init__(
        self,
        validation: Validation,
        schema: Schema,
        learner: Learner,
        seed: int,
        *,
        preprocessor: Preprocessor | None = None,
        companions: Mapping[str, Learner] | None = None,
        bounds: Sequence[Bound] = (),
        look_fold: int = 0,
        fits_whole: bool = True,
        samples: bool = False,
        quick_bags: bool = True,
        derives: bool = True,
    ) -> None:
        data = validation.data
        self.validation, self.schema, self.learner, self.seed = validation, schema, learner, seed
        self.companions, self._metacost = companions or {}, MetaCost(learner, quick_bags)
        self.bounds, self._preprocessor = bounds, preprocessor
        # scikit-learn keeps its configuration for each thread, so the pool's threads and Dask's workers would lack it.
        self._sklearn_config = sklearn.get_config()
        if self.companions or not learner.is_tuned:
            find_native_libraries()
        if preprocessor is None:
            self._features = plain_features(schema)
            self._values = self._features.transform(schema.select(data.table), schema)
        # A preprocessor's columns are its user's choice, and a sparse matrix has too many.
        self.can_derive = derives and preprocessor is None and not schema.is_sparse
        self._samples, self._look_fold = samples, look_fold
        self.folds = [self._fold(split, number) for number, split in enumerate(validation.splits)]
        if fits_whole:  # One row stands in for its held-out matrix.
            self.whole = self._fold(Split(np.arange(len(data.y)), np.arange(1)), None)
        self._made: dict[Any, Fold] = {}
        self._locks: dict[Any, Any] = {}

    def fold(self, request: FitRequest) -> Fold:
        """Derived columns are fitted when a trial first needs them, and serve all later trials."""
        number = self._look_fold % len(self.folds) if request.is_look else request.fold
        fold = self.whole if number is None else self.folds[number]
        if request.settings.get("features") == DERIVED:
            fold = self._once((number, DERIVED), partial(self._derived, fold))
        if request.is_look:
            n_rows = max(_FEWEST_ROWS_IN_A_LOOK, round(_LOOK_SHARE * len(fold.split.train)))
            fold = self._once(fold, partial(fold.sampled, n_rows, self.data.y, self.seed))
        return fold

    @property
    def data(self) -> Dataset:
        return self.validation.data

    def held_with_fewer_rows(self, features: Features, number: int, share: float) -> Floats:
        """A fold's held-out matrix, with all that is learnt from labels taken from a share of its training units."""
        train, held = self.validation.splits[number]
        units = np.arange(len(self.data.y)) if self.data.groups is None else self.data.groups
        kept = train[np.random.default_rng(0).random(units.max() + 1)[units[train]] < share]
        kept = kept if len(kept) else train
        weights = np.ones(len(kept)) if self.data.weights is None else self.data.weights[kept]
        rows, texts = (
            Labelled.of(self.validation, kept, weights, 0),
            self.schema.encoder.texts(self.schema.select(self.data.table)),
        )
        steps = [
            refitted(step, self._values[kept], {at: cells[kept] for at, cells in texts.items()}, rows)
            for step in features.encoder.steps
        ]
        return replace(features.encoder, steps=tuple(steps)).derive(
            self._values[held], {at: cells[held] for at, cells in texts.items()}
        )

    def labelled(self, fold: Fold) -> Labelled:
        return Labelled.of(self.validation, fold.split.train, fold.weights(self.data.weights), self.seed)

    def with_folds(self, folds: Validation) -> "Trainer":
        """The same learner on other folds of the same rows."""
        options: Any = {"preprocessor": self._preprocessor, "bounds": self.bounds, "samples": self.learner.is_tuned}
        return Trainer(folds, self.schema, self.learner, self.seed, fits_whole=False, **options)

    def class_weights(self, settings: Settings) -> Floats:
        weights = np.round(self.data.scale / self.data.scale.min(), 8) ** settings.get("class_weight_power", 0.0)
        weights[self.data.by_mistake_cost[0]] *= settings.get("scale_pos_weight", 1.0)
        return weights

    @property
    def encoders(self) -> list[Encoder]:
        return [fold.features.encoder for fold in self.folds]

    @property
    def time_name(self) -> str | None:
        return self.validation.time_name

    @property
    def time_columns(self) -> tuple[int, ...]:
        """The matrix's columns that come from the time, if trials can hide them. A preprocessor may mix them in."""
        sources = () if self._preprocessor or self.schema.is_sparse else self.schema.encoder.sources
        return tuple(at for at, name in enumerate(sources) if name == self.time_name)

    def hidden(self, settings: Settings, fold: Fold) -> tuple[int, ...]:
        time = () if settings.get("use_time", True) else self.time_columns
        return *time, *fold.replaced, *unconstrainable(settings, fold.features.encoder)

    def training_weights(self, fold: Fold, settings: Settings) -> Floats:
        return fold.weights(self.data.weights) * self.validation.age_weights(
            fold.split.train, settings.get("half_life")
        )

    def __getstate__(self) -> dict[str, Any]:
        # Workers train on the encoded values, so the user's table need not travel.
        return vars(self) | {
            "validation": replace(self.validation, data=replace(self.data, table=None)),
            "_made": {},
            "_locks": {},
        }

    def _once(self, key: Any, make: Callable[[], Fold]) -> Fold:
        with self._locks.setdefault(key, threading.Lock()):
            return self._made[key] if key in self._made else self._made.setdefault(key, make())

    def _fold(self, split: Split, number: int | None) -> Fold:
        """With the columns of any free text, which every trial gets."""
        fold = self._encoded(split)
        if self._samples and number is not None:
            n_rows = round(_ROWS_BEFORE_SAMPLING * (fold.size / _ROWS_BEFORE_SAMPLING) ** (1 / 3))
            fold = fold.sampled(n_rows, self.data.y, self.seed + number)
        for at, cells in (
            self.schema.encoder.texts(self.schema.select(self.data.table)).items() if self._has_text else ()
        ):
            step, train = fit_words(at, cells[fold.split.train], self.labelled(fold))
            fold = _with_columns(fold, [step], train(), step(None, {at: cells[fold.split.held]}))
        return fold

    @property
    def _has_text(self) -> bool:
        return self._preprocessor is None and bool(self.schema.encoder.text_columns)

    def _derived(self, fold: Fold) -> Fold:
        encoder = fold.features.encoder
        steps, train, replaced = fit_derived(fold.train.cut(), encoder, self.time_columns, self.labelled(fold))
        held = replace(encoder, steps=tuple(steps)).derive(fold.held.cut()[:, : encoder.n_own], {})[:, encoder.n_own :]
        return replace(_with_columns(fold, steps, train, held), replaced=tuple(replaced))

    def _encoded(self, split: Split) -> Fold:
        if self._preprocessor is None:
            is_whole = np.array_equal(split.train, np.arange(len(self.data.y)))
            train_rows = Rows(self._values, None if is_whole else split.train)
            return Fold(split, self._features, train_rows, Rows(self._values, split.held))
        table, labels = self.schema.select(self.data.table), self.data.labels[split.train]
        features, train = fit_preprocessed(
            self._preprocessor, take_rows(table, split.train), labels, self.schema, self.seed
        )
        return Fold(split, features, Rows(train), Rows(features.transform(take_rows(table, split.held), self.schema)))

    def fit(self, request: FitRequest, threads: int = 0, cancelled: Callable[[], bool] = lambda: False) -> FoldFit:
        with sklearn.config_context(**self._sklearn_config):
            return self._fit(request, threads, cancelled)

    def _fit(self, request: FitRequest, threads: int, cancelled: Callable[[], bool]) -> FoldFit:
        data, settings, fold = self.data, request.settings, self.fold(request)
        for finished in (*self.folds, *self._made.values()) if request.fold is None else ():  # To free their memory.
            finished.cache.clear()
        # Every trial draws the same rows and columns on a fold, which makes their differences less noisy.
        seed = (self.seed + 7919 * (len(self.folds) if request.fold is None else request.fold)) % 2**31
        train, held = fold.split
        task = Task(
            settings=settings,
            fold=fold,
            y=data.y[train],
            weights=self.training_weights(fold, settings),
            hidden=self.hidden(settings, fold),
            class_weights=self.class_weights(settings),
            eval_set=EvalSet(data.y[held], take(data.weights, held)),
            rounds=request.rounds,
            seed=seed,
            validation=self.validation,
            bounds=self.bounds,
            threads=threads,
            cancelled=cancelled,
            effort="look" if request.is_look else "whole",
        )
        learner = self._metacost if settings.get("strategy") == METACOST else self.learner
        if settings.get("early_stopping") and request.fold is not None and learner is self.learner:
            task = _stopping_on_its_own_rows(task)
        fit = (learner if request.companion is None else self.companions[request.companion]).fit(task)
        if request.fold is None:
            fold.cache.clear()
        return fit


def _stopping_on_its_own_rows(task: Task) -> Task:
    """A period's outcomes are not known when its model is trained, so some training rows are set aside to stop on."""
    is_aside = task.validation.set_aside(task.fold.split.train)
    if not is_aside.any():
        return replace(task, rounds=task.rounds or 1)
    aside = EvalSet(task.y[is_aside], task.weights[is_aside], np.flatnonzero(is_aside))
    return replace(task, weights=task.weights * ~is_aside, eval_set=aside)


def _with_columns(fold: Fold, steps: Sequence[Step], train: Floats, held: Floats) -> Fold:
    features = fold.features.with_steps(steps)
    return replace(fold, features=features, train=fold.train.beside(train), held=fold.held.beside(held))
