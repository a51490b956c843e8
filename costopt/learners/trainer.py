"""The training of any one of a study's folds with a trial's settings."""

import copy
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import sklearn

from costopt._base.arrays import Floats, take
from costopt.data.dataset import Dataset
from costopt.data.features.encoding import Encoder
from costopt.data.features.preprocessing import Preprocessor
from costopt.data.schema.schema import Schema
from costopt.decisions.constraints.bounds import Bound
from costopt.decisions.rule import METACOST
from costopt.learners.base import DERIVED, PLAIN, EvalSet, FoldFit, Learner, Task
from costopt.learners.boosters.parameters import unconstrainable
from costopt.learners.folds import Fold, FoldMaker
from costopt.learners.metacost import MetaCost
from costopt.learners.threads import find_native_libraries
from costopt.validation.scheme import Validation
from costopt.validation.settings import Settings
from costopt.validation.splits import Split

# Below the first, a round's time hardly depends on the rows, so a sample would only add noise.
_FEWEST_ROWS_IN_A_LOOK, _LOOK_SHARE = 4_000, 1 / 6


@dataclass(frozen=True)
class FitRequest:
    """No `fold` means all the rows, and then `rounds` must be given. A look takes a share of the rows and rounds.

    A fit that `is_full` takes all of its fold's training rows, where a trial of a large table takes a sample.
    With `companion`, that one is trained in place of the settings' strategy.
    """

    settings: Settings
    fold: int | None
    rounds: int | None = None
    is_look: bool = False
    is_full: bool = False
    companion: str | None = None


class Trainer:
    """The result of `fit` depends on its request alone, whichever thread or process runs it.

    A trial trains on at most `most_rows` of a fold. With `fits_whole` it can also train on all the rows.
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
        most_rows: int | None = None,
        fits_whole: bool = True,
        quick_bags: bool = True,
    ) -> None:
        self.validation = validation
        self.schema = schema
        self.learner = learner
        self.seed = seed
        self.companions = companions or {}
        self.bounds = bounds
        self._metacost = MetaCost(learner, quick_bags)
        self._preprocessor = preprocessor
        self._most_rows = most_rows or len(self.data.y)
        # scikit-learn keeps its configuration for each thread, so the pool's threads and Dask's workers would lack it.
        self._sklearn_config = sklearn.get_config()
        if self.companions or not learner.is_tuned:
            find_native_libraries()
        self.maker = FoldMaker(validation, schema, preprocessor, seed)
        self._made: dict[Any, Fold] = {}
        self._locks: dict[Any, Any] = {}

        # Making a fold may import a library, which is safe only before any thread trains.
        self.fold(FitRequest({}, 0))
        if preprocessor is not None:  # It needs the user's table, which does not travel to Dask's workers.
            for number in (*range(self.n_folds), *([None] if fits_whole else [])):
                self.fold(FitRequest({}, number))
                self.fold(FitRequest({}, number, is_full=True))

    @property
    def data(self) -> Dataset:
        return self.validation.data

    @property
    def n_folds(self) -> int:
        return len(self.validation.splits)

    @property
    def is_sampled(self) -> bool:
        """Whether trials train on only some of their folds' rows."""
        return any(len(split.train) > self._most_rows for split in self.validation.splits)

    @property
    def can_derive(self) -> bool:
        """A preprocessor's columns are its user's choice, and a sparse matrix has too many."""
        return self._preprocessor is None and not self.schema.is_sparse

    @property
    def encoders(self) -> list[Encoder]:
        """One for each set of columns that a fold may have, before any are derived. A preprocessor's can differ."""
        numbers = range(1 if self._preprocessor is None else self.n_folds)
        return [self.fold(FitRequest({}, number)).features.encoder for number in numbers]

    @property
    def time_name(self) -> str | None:
        return self.validation.time_name

    @property
    def time_columns(self) -> tuple[int, ...]:
        """The matrix's columns that come from the time, if trials can hide them. A preprocessor may mix them in."""
        sources = self.schema.encoder.sources if self.can_derive else ()
        return tuple(position for position, name in enumerate(sources) if name == self.time_name)

    def fold(self, request: FitRequest) -> Fold:
        """A fold is made when a trial first needs it, and serves all later trials."""
        number = self.validation.look_fold % self.n_folds if request.is_look else request.fold
        is_full = number is None or (request.is_full and self.is_sampled)
        fold = self._once((number, is_full, PLAIN), lambda: self._plain(number, is_full))
        if request.settings.get("features") == DERIVED:
            apart = (*self.time_columns, *self.maker.verdicts.idle_dates)
            fold = self._once((number, is_full, DERIVED), lambda: self.maker.derived(fold, apart))
        if request.is_look:
            n_rows = max(_FEWEST_ROWS_IN_A_LOOK, round(_LOOK_SHARE * len(fold.split.train)))
            fold = self._once(fold, lambda: fold.sampled(n_rows, self.data.y, self.seed))
        return fold

    def with_splits(self, splits: Sequence[Split]) -> "Trainer":
        """The same learner on other folds of the same rows."""
        other = object.__new__(Trainer)  # A copy would go through `__getstate__`, and lose the table.
        vars(other).update(vars(self))
        other.validation = replace(self.validation, splits=splits)
        other._made, other._locks = {}, {}
        return other

    def class_weights(self, settings: Settings) -> Floats:
        weights = np.round(self.data.scale / self.data.scale.min(), 8) ** settings.get("class_weight_power", 0.0)
        weights[self.data.by_mistake_cost[0]] *= settings.get("scale_pos_weight", 1.0)
        return weights

    def hidden(self, settings: Settings, fold: Fold) -> tuple[int, ...]:
        """The columns that a trial must not split on."""
        time = () if settings.get("use_time", True) else self.time_columns
        return *time, *self.maker.verdicts.idle_dates, *fold.replaced, *unconstrainable(settings, fold.features.encoder)

    def training_weights(self, fold: Fold, settings: Settings) -> Floats:
        by_age = self.validation.age_weights(fold.split.train, settings.get("half_life"))
        return fold.weights(self.data.weights) * by_age

    def fit(self, request: FitRequest, threads: int = 0, cancelled: Callable[[], bool] = lambda: False) -> FoldFit:
        with sklearn.config_context(**self._sklearn_config):
            task = self._task(request, threads, cancelled)
            if request.companion is not None:
                return self.companions[request.companion].fit(task)
            if request.settings.get("strategy") == METACOST:
                return self._metacost.fit(task)
            if request.settings.get("early_stopping") and request.fold is not None:
                task = _stopping_on_its_own_rows(task)
            return self.learner.fit(task)

    def __getstate__(self) -> dict[str, Any]:
        # Workers train on the encoded values, so the user's table need not travel.
        validation = replace(self.validation, data=replace(self.data, table=None))
        maker = copy.copy(self.maker)
        maker.validation = validation
        made = {} if self._preprocessor is None else dict(self._made)
        return vars(self) | {"validation": validation, "maker": maker, "_made": made, "_locks": {}}

    def _once(self, key: Any, make: Callable[[], Fold]) -> Fold:
        with self._locks.setdefault(key, threading.Lock()):
            if key not in self._made:
                self._made[key] = make()
            return self._made[key]

    def _plain(self, number: int | None, is_full: bool) -> Fold:
        if not is_full:
            assert number is not None
            return self.maker.plain(self.validation.splits[number], self._most_rows)
        every_row = Split(np.arange(len(self.data.y)), np.arange(1))  # One row stands in for the held-out ones.
        split = every_row if number is None else self.validation.splits[number]
        return replace(self.maker.plain(split, len(split.train)), is_reused=False)

    def _task(self, request: FitRequest, threads: int, cancelled: Callable[[], bool]) -> Task:
        if request.fold is None or (request.is_full and self.is_sampled):  # The trials are over.
            for finished in list(self._made.values()):
                finished.cache.clear()
        data, settings, fold = self.data, request.settings, self.fold(request)
        # Every trial draws the same rows and columns on a fold, which makes their differences less noisy.
        seed = (self.seed + 7919 * (self.n_folds if request.fold is None else request.fold)) % 2**31
        train, held = fold.split
        return Task(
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


def _stopping_on_its_own_rows(task: Task) -> Task:
    """A period's outcomes are not known when its model is trained, so some training rows are set aside to stop on."""
    is_aside = task.validation.set_aside(task.fold.split.train)
    if not is_aside.any():
        return replace(task, rounds=task.rounds or 1)
    aside = EvalSet(task.y[is_aside], task.weights[is_aside], np.flatnonzero(is_aside))
    return replace(task, weights=np.where(is_aside, 0, task.weights), eval_set=aside)
