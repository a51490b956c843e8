"""Train one fold, or all the rows, with one trial's settings."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xgboost as xgb

from costopt.data.dataset import Dataset
from costopt.data.preprocessing import Features, Preprocessor, fit_preprocessed
from costopt.data.schema import Schema
from costopt.data.splits import Split
from costopt.decisions.arrays import Floats, Ints, softmax, take
from costopt.decisions.constraints import Bound, confusion_table
from costopt.decisions.rule import class_scale, cost_rows
from costopt.decisions.sample import Sample
from costopt.decisions.tables import take_rows
from costopt.training.boosting import Grown, Watch, by_class, grow, objective_parameters
from costopt.training.fold import Fold, Rows
from costopt.training.metacost import draw_bags, out_of_bag_proba, relabelling_rule
from costopt.training.parameters import Settings, class_weights, classes_by_dearness, rising_class, tree_parameters

_ROUNDS_WITH_NOTHING_TO_WATCH = 50
# Keeping every node's histogram doubles the memory of a deep trial, for the same trees in about the same time.
_ON_CPU = {"max_cached_hist_node": 256}


@dataclass(frozen=True, eq=False)
class FoldFit(Grown):
    """`offset` divides the class weights out of the booster's margins. `relabelled` is old class by new class."""

    offset: Floats
    relabelled: Floats | None = None


class Trainer:
    """The result of `fit` depends on its arguments alone, whichever thread or process runs it."""

    def __init__(
        self,
        data: Dataset,
        schema: Schema,
        splits: Sequence[Split],
        preprocessor: Preprocessor | None,
        seed: int,
        device: str,
        bounds: Sequence[Bound] = (),
    ) -> None:
        self.data, self.schema, self.seed, self.device = data, schema, seed, device
        self._bounds = bounds
        self.scale = class_scale(data.costs, data.weights)
        self.by_dearness = classes_by_dearness(self.scale, data.y, data.weights)
        self.rising = rising_class(data.matrix.classes, data.positive, int(self.by_dearness[0]))
        self._preprocessor = preprocessor
        if preprocessor is None:
            self._features = Features(schema.encoder)
            self._values = schema.encoder.transform(schema.select(data.table))
        self.folds = [self._fold(split) for split in splits]

    def prepare_whole(self) -> None:
        """Add all the rows as one fold. Its rounds must be given, and one row stands in for its held-out matrix."""
        self.whole = self._fold(Split(np.arange(len(self.data.y)), np.arange(1)))

    def __getstate__(self) -> dict[str, Any]:
        # Workers train on the encoded values, so the user's table need not travel.
        return vars(self) | {"data": replace(self.data, table=None)}

    def _fold(self, split: Split) -> Fold:
        if self._preprocessor is None:
            is_whole = np.array_equal(split.train, np.arange(len(self.data.y)))
            train_rows = Rows(self._values, None if is_whole else split.train)
            return Fold(split, self._features, train_rows, Rows(self._values, split.held))
        table, labels = self.schema.select(self.data.table), self.data.labels[split.train]
        features, train = fit_preprocessed(
            self._preprocessor, take_rows(table, split.train), labels, self.schema, self.seed
        )
        return Fold(split, features, Rows(train), Rows(features.transform(take_rows(table, split.held), self.schema)))

    def fit(
        self, settings: Settings, number: int | None, threads: int, cancelled: Callable[[], bool], rounds: int | None
    ) -> FoldFit:
        """Train on fold `number`, or on all the rows if that is None. `rounds` overrides early stopping."""
        fold = self.whole if number is None else self.folds[number]
        if number is None:
            for finished in self.folds:  # Or this last step would be the study's peak of memory.
                finished.release()
        encoder = fold.features.encoder
        parameters = {
            **(_ON_CPU if self.device == "cpu" else {}),
            **tree_parameters(settings, encoder, self.rising),
            "device": self.device,
            "nthread": threads,
            # Every trial draws the same rows and columns on a fold, which makes their differences less noisy.
            "seed": (self.seed + 7919 * (len(self.folds) if number is None else number)) % 2**31,
            # Without this, XGBoost 3.2's row sampling depends on what its thread trained before.
            "seed_per_iteration": True,
        }
        with fold.matrices(settings["max_bin"], threads) as (train, held):
            job = _Job(self.data, fold.split, parameters, train, held, cancelled)
            weights = class_weights(settings, self.scale, int(self.by_dearness[0]))
            fixed_rounds = settings.get("n_estimators")
            if settings["strategy"] == "metacost":
                return job.metacost(weights, self._bounds, settings["n_bags"], fixed_rounds, rounds or fixed_rounds)
            return job.weighted(weights, rounds or fixed_rounds)


@dataclass(frozen=True, eq=False)
class _Job:
    data: Dataset
    split: Split
    parameters: dict[str, Any]
    train: xgb.DMatrix
    held: xgb.DMatrix
    cancelled: Callable[[], bool]

    def weighted(self, class_weights: Floats, rounds: int | None) -> FoldFit:
        y, offset = self.data.y[self.split.train], -np.log(class_weights)
        grown = self._grow(y, class_weights[y], self._watch_held(self.data.y[self.split.held], offset), rounds)
        return FoldFit(**vars(grown), offset=offset)

    def metacost(
        self, class_weights: Floats, bounds: Sequence[Bound], n_bags: int, bag_rounds: int | None, rounds: int | None
    ) -> FoldFit:
        data, (train, held) = self.data, self.split
        y, weights, offset = data.y[train], take(data.weights, train), -np.log(class_weights)
        held_proba = np.zeros((len(held), len(class_weights)))

        def predict(number: int, counts: Ints) -> Floats:
            # A bag stops on the rows that it did not draw, so no held-out label reaches it.
            unseen = np.flatnonzero(counts == 0)
            watch = Watch(self.train, y[unseen], take(weights, unseen), offset, unseen)
            bag = replace(self, parameters={**self.parameters, "seed": self.parameters["seed"] + 1 + number})
            own_rounds = bag_rounds or (None if len(unseen) else _ROUNDS_WITH_NOTHING_TO_WATCH)
            grown = bag._grow(y, counts * class_weights[y], watch, own_rounds)
            held_proba[:] += softmax(by_class(grown.booster.predict(self.held, output_margin=True)) + offset) / n_bags
            return softmax(grown.margins)

        bags = draw_bags(len(train), take(data.groups, train), n_bags, self.parameters["seed"])
        out_of_bag = Sample(y, out_of_bag_proba(bags, predict), cost_rows(data.costs, train), weights)
        rule = relabelling_rule(out_of_bag, bounds)
        new_y = out_of_bag.decide(rule)
        # The new labels already hold the costs, so the last model has no class weights.
        no_offset = np.zeros_like(offset)
        watch = self._watch_held(rule.decide(held_proba, cost_rows(data.costs, held)), no_offset)
        grown = self._grow(new_y, np.ones(len(train)), watch, rounds)
        return FoldFit(
            **vars(grown), offset=no_offset, relabelled=confusion_table(y, new_y, weights, (len(offset),) * 2)
        )

    def _watch_held(self, y: Ints, offset: Floats) -> Watch:
        return Watch(self.held, y, take(self.data.weights, self.split.held), offset)

    def _grow(self, y: Ints, weights: Floats, watch: Watch, rounds: int | None) -> Grown:
        if self.data.weights is not None:
            weights = weights * self.data.weights[self.split.train]
        # With a mean weight of 1, lambda and min_child_weight mean the same whatever the weights' unit.
        weights = weights / weights.mean()
        self.train.set_label(y.astype(np.float32))
        self.train.set_weight(weights.astype(np.float32))
        parameters = {**self.parameters, **objective_parameters(y, weights, len(watch.offset))}
        return grow(parameters, self.train, watch, rounds, self.cancelled)
