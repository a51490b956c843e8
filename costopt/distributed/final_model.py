"""The winner of a study on a sample, trained on the partitions and settled on rows that it has not seen."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from operator import getitem
from typing import Any

import dask
import numpy as np
import pandas as pd
from optuna.trial import FrozenTrial

from costopt._base.arrays import Floats, Ints, take
from costopt._base.labels import listed
from costopt.data.features.encoding import Encoder, Values, hiding
from costopt.data.row_hashes import Hashes, is_sampled, row_hashes
from costopt.data.schema.schema import Schema
from costopt.data.timeline import Fading
from costopt.decisions.constraints.bounds import unmet
from costopt.decisions.constraints.prices import warn_if_few_rows
from costopt.decisions.costs.matrix import CostMatrix, array_of, cost_columns
from costopt.decisions.intervals import Estimate, cost_interval, warn_if_few_groups
from costopt.decisions.sample import Sample
from costopt.distributed.boosting import Block, ClusterTraining
from costopt.distributed.samples import Census, Division, Draw
from costopt.distributed.table import Part, Partitions
from costopt.learners.base import FoldFit
from costopt.learners.boosters.boosting import booster_parameters
from costopt.learners.boosters.cuts import at_cuts
from costopt.learners.boosters.matrices import cuts_of
from costopt.learners.folds import Fold
from costopt.learners.trainer import FitRequest, Trainer
from costopt.model.members.ensemble import Member, Predictor
from costopt.model.parts import ModelParts
from costopt.search.final.blend import Candidate
from costopt.search.final.finishing import rounds_on_all_rows
from costopt.search.pipeline import Setup, Source, conclude
from costopt.search.result import RowCounts, StudyResult
from costopt.search.storage.records import Complete
from costopt.validation.scheme import FittedRule, Validation
from costopt.validation.settings import Settings
from costopt.validation.splits import Split

_FEWEST_HELD_OF_A_CLASS = 30  # With fewer, a class's share is unsure by more than a fifth of itself.


@dataclass(frozen=True, eq=False)
class SampledHashes:
    """A bounded sample of the hashes of `n_trained` training rows."""

    hashes: Hashes
    y: Ints
    n_trained: int

    @classmethod
    def of(cls, hashes: Hashes, y: Ints, n_in_table: int) -> "SampledHashes":
        kept = is_sampled(hashes, n_in_table)
        return cls(hashes[kept], y[kept], len(y))

    @classmethod
    def joined(cls, parts: Sequence["SampledHashes"]) -> "SampledHashes":
        hashes, y, n_trained = zip(*(vars(part).values() for part in parts), strict=True)
        return cls(np.concatenate(hashes), np.concatenate(y), sum(n_trained))


@dataclass(frozen=True, eq=False)
class _Held:
    """One partition's held-out rows, encoded and waiting for the booster that will score them."""

    values: Values
    y: Ints
    costs: Floats
    weights: Floats
    groups: Ints | None
    columns: dict[Any, Floats]

    def scored(self, predictor: Predictor, n_classes: int) -> tuple[Floats, Sample, dict[Any, Floats]]:
        """Their raw margins, the rows with no probabilities yet, and their cost columns."""
        margins = predictor.margins(self.values) if len(self.y) else np.empty((0, n_classes))
        return margins, Sample(self.y, margins[:, :0], self.costs, self.weights, self.groups), self.columns


@dataclass(frozen=True, eq=False)
class _Encoding:
    """`factors` turn a row's own weight into its weight in training, by class. `fading` goes by the rows' keys.

    `encoders` were fitted on each half of the sample, and last on all of it. A training row is read by the other
    half's, which has not seen its label. It is then lowered to the `cuts`.
    """

    schema: Schema
    matrix: CostMatrix
    division: Division
    factors: Floats
    fading: Fading | None
    hidden: tuple[int, ...]
    held_multiples: Floats
    n_rows: int
    encoders: Sequence[Encoder]
    cuts: Floats
    first_partition: int

    def __call__(self, part: Part) -> tuple[Any, ...]:
        """The values, labels and weights of the partition's training rows, hashes, and its held-out rows."""
        y, keys, reserved, drawn = self.division.divide(part)
        values = self._values(part, reserved)
        weights = np.ones(len(y)) if part.weights is None else part.weights
        train, held = ~reserved, np.flatnonzero(reserved & drawn)
        columns = cost_columns(self.matrix, self.schema.for_costs(part.X.iloc[held], self.matrix.columns))
        costs, held_weights = array_of(self.matrix, columns), (weights * self.held_multiples[y])[held]
        rows = _Held(values[held], y[held], costs, held_weights, take(part.groups, held), columns)
        weights = weights * self.factors[y] * (1 if self.fading is None else self.fading(keys))
        labels = y[train].astype(np.float32)
        hashes = SampledHashes.of(row_hashes(self.schema, self.schema.select(part.X))[train], y[train], self.n_rows)
        values = at_cuts(hiding(values[train], self.hidden), self.cuts, self.schema.encoder.levels)
        weights = weights[train]
        if part.number == self.first_partition:
            # One row of next to no weight has each column's last cut, which no real row reaches.
            values = np.vstack([values, np.nanmax(self.cuts, axis=0)])
            labels, weights = np.append(labels, np.float32(0)), np.append(weights, 1e-9)
        return values, labels, weights.astype(np.float32), hashes, rows

    def _values(self, part: Part, reserved: Any) -> Values:
        features = self.schema.select(part.X)
        reading, (*of_halves, whole) = self.schema.encoder.read(features), self.encoders
        values = whole.derive(reading)
        for half, encoder in enumerate(of_halves):
            rows = np.flatnonzero(~reserved & (_halves(self.schema, part) != half))
            values[rows] = encoder.derive(reading.rows(rows))
        return values


def _halves(schema: Schema, part: Part) -> Ints:
    """0 or 1 for each row, in the sample and in its partition alike. A group's rows all get the same."""
    hashes = row_hashes(schema, schema.select(part.X)) if part.groups is None else part.groups
    return (pd.util.hash_array(np.asarray(hashes)) % 2).astype(int)


@dataclass(frozen=True, eq=False)
class Reserved(Validation):
    """The scheme for rows that the final booster itself did not train on. `data` is still the searched sample."""

    rows: Sample
    columns: dict[Any, Floats]

    @cached_property
    def held_rows(self) -> Sample:
        return self.rows

    holds_out_every_row = False

    @property
    def cost_columns(self) -> dict[Any, Floats]:
        return self.columns

    def judge_final(
        self, margins: Floats, final_scores: Callable[[], Floats], settings: Settings, rivals: Sequence[Sample]
    ) -> FittedRule:
        _warn_if_few(self.rows, self.data.matrix.classes)
        judged, bounds = self.judge(margins, settings), self.thresholding.bounds
        if judged.priced.shortfall:
            raise unmet(bounds, judged.priced.nearest, "by the final model")
        warn_if_few_rows(judged.sample, judged.priced.rule, bounds)
        return judged

    def class_mix(self, model: ModelParts) -> Floats:
        return self.rows.class_shares if self.rows.class_shares.all() else model.averages.shares

    def decisions_for(self, model: ModelParts, decisions: Ints) -> Ints:
        return decisions

    def estimate(self, judged: FittedRule, luck: float, gain: float) -> Estimate:
        """The trials never saw these rows, and they are too many for the thresholds to fit their noise."""
        return cost_interval(judged.sample, judged.decisions)


@dataclass(frozen=True, eq=False, kw_only=True)
class PartitionedSource(Source):
    """Its trials run on the sample in `draw`, and its winner is trained on the partitions."""

    partitions: Partitions
    census: Census
    division: Division
    draw: Draw

    def prepare(self, seed: int) -> Setup:
        setup = super().prepare(seed)
        return replace(setup, spec=setup.spec | {"rows": self.census.n_rows})

    def conclude(
        self, setup: Setup, trials: list[FrozenTrial], ranked: Sequence[Complete], candidates: Sequence[Candidate]
    ) -> StudyResult:
        training, held_out = ClusterTraining(self.config.client), None
        predictor, waiting, hashes = training.watched(partial(self._train, setup, winner := candidates[0], training))
        features = setup.trainer.fold(FitRequest(winner.settings, None)).features
        winner = replace(winner, fit_whole=lambda: Member(predictor, features, 1.0))
        if self.config.time is None:  # Under time no row is reserved, since the latest teach most.
            offset = winner.fits[0].offset
            margins, held_out = training.watched(partial(self._score, setup.validation, predictor, waiting))
            winner = replace(winner, fits=[FoldFit(predictor, margins, offset)], features=[features])
        trained_on = replace(setup.hashed, hashes=hashes.hashes, y=hashes.y, n_rows=hashes.n_trained)
        result = conclude(setup, trials, ranked, [winner], held_out, trained_on)
        counts = self.census.n_rows, len(self.draw.y), hashes.n_trained, self.draw.rows.weights is not None
        return replace(result, partitioned=RowCounts(*counts))

    def warn_of_interruption(self) -> None:
        warnings.warn(
            f"The study was interrupted, so its model has learnt from a sample of {len(self.draw.y):,} rows only. "
            "Fit a named study again to train it on the whole table.",
            stacklevel=2,
        )

    def _train(
        self, setup: Setup, winner: Candidate, training: ClusterTraining
    ) -> tuple[Predictor, list[Any], SampledHashes]:
        """The booster, futures of each partition's held-out rows, and hashes of the table."""
        client, trainer, data, settings = self.config.client, setup.trainer, setup.trainer.data, winner.settings
        by_class, whole = trainer.class_weights(settings), trainer.fold(FitRequest(settings, None))
        hidden = trainer.hidden(settings, whole)
        cuts = cuts_of(whole, data.y, settings["max_bin"], hidden)
        totals = np.bincount(data.y, trainer.training_weights(whole, settings), len(by_class)) * by_class
        unit = self.draw.counts[0].sum() / totals.sum()  # As in the search, the mean weight is 1.
        fading = data.timeline.fading(len(data.y), settings.get("half_life")) if data.timeline else None
        encoding = _Encoding(
            *(
                setup.schema,
                data.matrix,
                self.division,
                by_class * unit,
                fading,
                hidden,
            ),
            *(self.draw.multiples[1], self.census.n_rows, self._encoders(trainer, whole), cuts, min(self.census.sizes)),
        )
        encoded = [one for number, one in enumerate(self.partitions.map(encoding)) if number in self.census.sizes]
        # Computed in one go, so that each partition is read once and no worker keeps it.
        futures = client.compute([dask.delayed(getitem)(one, field) for one in encoded for field in range(5)])
        hashes = client.gather(futures[3::5])
        sizes = [one.n_trained for one in hashes]
        encoder, mix = whole.features.encoder, totals * unit
        parameters = booster_parameters(settings, encoder, data.rising, mix, self.config.device, trainer.seed)
        blocks = [Block(*futures[at : at + 3]) for at in range(0, len(futures), 5)]
        rounds = rounds_on_all_rows(trainer, settings, winner.fits, min(len(data.y) / sum(sizes), 1.0))
        sizes[0] += 1  # That partition has the far row too.
        predictor = training.train(blocks, sizes, parameters, rounds, len(encoder.names), encoder.feature_types)
        return predictor, futures[4::5], SampledHashes.joined(hashes)

    def _encoders(self, trainer: Trainer, whole: Fold) -> list[Encoder]:
        encoder = whole.features.encoder
        if not encoder.steps:
            return [encoder]
        halves = _halves(trainer.schema, self.draw.rows)[trainer.data.places]
        return [*(trainer.maker.refitted_on(whole, np.flatnonzero(halves == half)) for half in (0, 1)), encoder]

    def _score(self, searched: Validation, predictor: Predictor, waiting: list[Any]) -> tuple[Floats, Reserved]:
        sent, client = dask.delayed(predictor, pure=False, traverse=False), self.config.client
        jobs = [dask.delayed(_Held.scored)(one, sent, len(self.data.scale)) for one in waiting]
        margins, samples, columns = zip(*client.gather(client.compute(jobs)), strict=True)
        joined = {name: np.concatenate([own[name] for own in columns]) for name in columns[0]}
        rows = Sample.joined(samples)
        splits = [Split(np.arange(0), np.arange(len(rows.y)))]
        return np.concatenate(margins), Reserved(searched.data, splits, searched.thresholding, rows, joined)


def _warn_if_few(held: Sample, classes: Sequence[Any]) -> None:
    warn_if_few_groups(held.weights, held.groups)
    counts = np.bincount(held.y, minlength=len(classes))
    if np.count_nonzero(counts) < 2:
        raise ValueError(
            f"The held-out rows all have the class {classes[held.y[0]]!r}, so the model cannot be calibrated. The "
            "other classes are too rare, or under time order they end before the latest rows begin."
        )
    if few := [label for label, count in zip(classes, counts, strict=True) if count < _FEWEST_HELD_OF_A_CLASS]:
        warnings.warn(
            f"Fewer than {_FEWEST_HELD_OF_A_CLASS} held-out rows have the class {listed(few)}, so its probability and "
            "its part of the estimated cost are rough. Fit on a pandas sample that keeps all of its rows.",
            stacklevel=2,
        )
