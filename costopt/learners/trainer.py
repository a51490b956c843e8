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
from costopt.learners.base import DERIVED, PLAIN, Effort, EvalSet, FoldFit, Learner, Task
from costopt.learners.boosters.parameters import unconstrainable
from costopt.learners.folds import Fold, FoldMaker
from costopt.learners.metacost import MetaCost
from costopt.learners.threads import find_native_libraries
from costopt.validation.scheme import Validation
from costopt.validation.settings import Settings
from costopt.validation.splits import Split

# Below so many rows, a round's time hardly depends on the rows, so a sample would only add noise.
_FEWEST_ROWS_IN_A_LOOK = 4_000
_LOOK_SHARE = 1 / 6  # A look trains on this share of its fold's rows, or on the number above if that is more.
_SEED_STEP = 7919  # A large step keeps one fold's seed apart from those of another fold's bags.


@dataclass(frozen=True)
class FitRequest:
    """Which fold to train, with which settings.

    No `fold` means all the rows, and then `rounds` must be given. A look takes a share of the rows and rounds.

    A fit that `is_full` takes all of its fold's training rows, where a trial of a large table takes a sample. With
    `companion`, that one is trained in place of the settings' strategy.
    """

    settings: Settings
    fold: int | None
    rounds: int | None = None
    is_look: bool = False
    is_full: bool = False
    companion: str | None = None


class Trainer:
    """Trains any fold of a study.

    The result of `fit` depends on its request alone, whichever thread or process runs it.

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
        self.companions = {} if companions is None else companions
        self.bounds = bounds
        self._metacost = MetaCost(learner, quick_bags)
        self._preprocessor = preprocessor
        self._most_rows = len(self.data.y) if most_rows is None else most_rows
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
            for number in range(self.n_folds):
                self.fold(FitRequest({}, number))
                self.fold(FitRequest({}, number, is_full=True))
            if fits_whole:
                self.fold(FitRequest({}, None))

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
        """Whether trials may get derived columns.

        They get none after a preprocessor, whose columns are its user's choice, or for a sparse matrix, which has too
        many.
        """
        return self._preprocessor is None and not self.schema.is_sparse

    @property
    def encoders(self) -> list[Encoder]:
        """An encoder for each set of columns that a fold may have, before any are derived."""
        n_different = 1 if self._preprocessor is None else self.n_folds
        return [self.fold(FitRequest({}, number)).features.encoder for number in range(n_different)]

    @property
    def time_name(self) -> str | None:
        return self.validation.time_name

    @property
    def time_columns(self) -> tuple[int, ...]:
        """The matrix's columns that come from the time, if trials can hide them. A preprocessor may mix them in."""
        if not self.can_derive:
            return ()
        sources = self.schema.encoder.sources
        return tuple(position for position, name in enumerate(sources) if name == self.time_name)

    def fold(self, request: FitRequest) -> Fold:
        """The request's fold. It is made when a trial first needs it, and serves all later trials."""
        number = request.fold
        if request.is_look:
            number = self.validation.look_fold % self.n_folds
        is_full = number is None or (request.is_full and self.is_sampled)
        fold = self._once((number, is_full, PLAIN), lambda: self._plain(number, is_full))
        if request.settings.get("features") == DERIVED:
            apart = (*self.time_columns, *self.maker.verdicts.idle_dates)
            fold = self._once((number, is_full, DERIVED), lambda: self.maker.derived(fold, apart))
        if request.is_look:
            n_rows = max(_FEWEST_ROWS_IN_A_LOOK, round(_LOOK_SHARE * len(fold.split.train)))
            # A look's sample is kept with the fold that it is drawn from as its key.
            fold = self._once(fold, lambda: fold.sampled(n_rows, self.data.y, self.seed))
        return fold

    def with_splits(self, splits: Sequence[Split]) -> "Trainer":
        """The same learner on other folds of the same rows."""
        other = object.__new__(Trainer)  # A copy would go through `__getstate__`, and lose the table.
        vars(other).update(vars(self))
        other.validation = replace(self.validation, splits=splits)
        other._made = {}
        other._locks = {}
        return other

    def class_weights(self, settings: Settings) -> Floats:
        """Each class's weight in training, which the settings move towards what its mistakes cost."""
        cost_ratios = np.round(self.data.scale / self.data.scale.min(), 8)  # Rounding makes them alike in any currency.
        weights = cost_ratios ** settings.get("class_weight_power", 0.0)
        dearest_class = self.data.by_mistake_cost[0]
        weights[dearest_class] *= settings.get("scale_pos_weight", 1.0)
        return weights

    def hidden(self, settings: Settings, fold: Fold) -> tuple[int, ...]:
        """The positions of the columns that a trial must not split on.

        They are the time if `use_time` is off, the dates that tell nothing, the categories that their rates replace,
        and the derived columns that would break a monotone or an interaction constraint.
        """
        columns: list[int] = []
        if not settings.get("use_time", True):
            columns += self.time_columns
        columns += self.maker.verdicts.idle_dates
        columns += fold.replaced
        columns += unconstrainable(settings, fold.features.encoder)
        return tuple(columns)

    def training_weights(self, fold: Fold, settings: Settings) -> Floats:
        """Weigh the fold's training rows by the user's weights, by the rows that each stands for, and by their age."""
        by_age = self.validation.age_weights(fold.split.train, settings.get("half_life"))
        return fold.weights(self.data.weights) * by_age

    def fit(self, request: FitRequest, threads: int = 0, cancelled: Callable[[], bool] = lambda: False) -> FoldFit:
        """Train one fold, or all the rows. Training stops early if `cancelled` becomes true."""
        with sklearn.config_context(**self._sklearn_config):
            task = self._task(request, threads, cancelled)
            if request.companion is not None:
                return self.companions[request.companion].fit(task)
            if request.settings.get("strategy") == METACOST:
                return self._metacost.fit(task)
            if request.settings.get("early_stopping") and request.fold is not None:
                task = _stopping_on_training_rows(task)
            return self.learner.fit(task)

    def __getstate__(self) -> dict[str, Any]:
        # Workers train on the encoded values, so the user's table need not travel.
        validation = replace(self.validation, data=replace(self.data, table=None))
        maker = copy.copy(self.maker)
        maker.validation = validation
        made = {}
        if self._preprocessor is not None:  # A worker could not make these folds, which need the table.
            made = dict(self._made)
        return vars(self) | {"validation": validation, "maker": maker, "_made": made, "_locks": {}}

    def _once(self, key: Any, make: Callable[[], Fold]) -> Fold:
        """The fold that is kept under this key. The first thread that asks makes it, and any others wait."""
        with self._locks.setdefault(key, threading.Lock()):
            if key not in self._made:
                self._made[key] = make()
            return self._made[key]

    def _plain(self, number: int | None, is_full: bool) -> Fold:
        """Make the fold of this number without the searched derived columns. With no number, it trains on all the rows.

        Unless it `is_full`, it trains on a sample of at most `most_rows`. A full fold is trained once, so it keeps no
        matrices.
        """
        if not is_full:
            assert number is not None
            return self.maker.plain(self.validation.splits[number], self._most_rows)
        if number is None:
            split = Split(np.arange(len(self.data.y)), np.arange(1))  # One row stands in for the held-out ones.
        else:
            split = self.validation.splits[number]
        return replace(self.maker.plain(split, len(split.train)), is_reused=False)

    def _task(self, request: FitRequest, threads: int, cancelled: Callable[[], bool]) -> Task:
        """Gather all that a learner needs for this request. A final fit first frees the matrices that trials kept."""
        are_trials_over = request.fold is None or (request.is_full and self.is_sampled)
        if are_trials_over:
            for finished in list(self._made.values()):
                finished.cache.clear()
        data = self.data
        settings = request.settings
        fold = self.fold(request)
        # Every trial draws the same rows and columns on a fold, which makes their differences less noisy.
        number = self.n_folds if request.fold is None else request.fold
        seed = (self.seed + _SEED_STEP * number) % 2**31
        train, held = fold.split
        effort: Effort = "look" if request.is_look else "whole"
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
            effort=effort,
        )


def _stopping_on_training_rows(task: Task) -> Task:
    """The task with some training rows set aside to stop on.

    A period's outcomes are not known when its model is trained, so it may not stop on those.
    """
    is_aside = task.validation.set_aside(task.fold.split.train)
    if not is_aside.any():
        rounds = task.rounds if task.rounds else 1
        return replace(task, rounds=rounds)
    aside = EvalSet(task.y[is_aside], task.weights[is_aside], np.flatnonzero(is_aside))
    return replace(task, weights=np.where(is_aside, 0, task.weights), eval_set=aside)
