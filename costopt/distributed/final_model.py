"""The winner of a study on a sample, trained on the partitions and settled on rows that it has not seen."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import getitem
from typing import Any, NamedTuple

import dask
import numpy as np
from optuna.trial import FrozenTrial

from costopt._base.arrays import Floats
from costopt.data.features.encoding import Encoder
from costopt.distributed.boosting import Block, ClusterTraining
from costopt.distributed.partition_encoder import EncodedPartition, PartitionEncoder, SampledHashes, halves
from costopt.distributed.reserved import HeldMargins, HeldRows, Reserved
from costopt.distributed.samples import RESERVED, TRAINING, Census, Division, Draw
from costopt.distributed.table import Partitions
from costopt.learners.base import FoldFit
from costopt.learners.boosters.boosting import booster_parameters
from costopt.learners.boosters.matrices import cuts_of
from costopt.learners.folds import Fold
from costopt.learners.trainer import FitRequest, Trainer
from costopt.model.members.ensemble import Member, Predictor
from costopt.search.concluding import conclude
from costopt.search.final.blend import Candidate
from costopt.search.final.finishing import rounds_on_all_rows
from costopt.search.pipeline import Source
from costopt.search.preparing import Setup
from costopt.search.result import RowCounts, StudyResult
from costopt.search.storage.records import Complete
from costopt.validation.scheme import Validation
from costopt.validation.settings import Settings
from costopt.validation.splits import Split


class _Trained(NamedTuple):
    """What the final training gives."""

    predictor: Predictor
    held_futures: list[Any]  # A future of each partition's `HeldRows`.
    hashes: SampledHashes  # Of the rows that it was trained on.


@dataclass(frozen=True, eq=False, kw_only=True)
class PartitionedSource(Source):
    """The rows of a study of a large Dask table.

    Its trials run on the sample in `draw`, and its winner is trained on the partitions.
    """

    partitions: Partitions
    census: Census
    division: Division
    draw: Draw

    def prepare(self, seed: int) -> Setup:
        """Prepare a study of the sample, but record the size of the whole table."""
        setup = super().prepare(seed)
        return replace(setup, spec=setup.spec | {"rows": self.census.n_rows})

    def conclude(
        self, setup: Setup, trials: list[FrozenTrial], ranked: Sequence[Complete], candidates: Sequence[Candidate]
    ) -> StudyResult:
        """Train the best candidate's settings on the partitions, and make the model from that one booster."""
        winner = candidates[0]
        cluster = ClusterTraining(self.config.client)
        trained = cluster.watched(partial(self._train, setup, winner, cluster))
        features = setup.trainer.fold(FitRequest(winner.settings, fold=None)).features
        member = Member(trained.predictor, features, weight=1.0)
        candidate = replace(winner, fit_whole=lambda: member)

        # With a time column no row is reserved, since the latest teach most. The calibration, the rule and the
        # estimate then come from the sample's folds.
        reserved = None
        if self.config.time is None:
            held = cluster.watched(partial(self._score_held_rows, trained))
            reserved = _as_validation(held, setup.validation)
            only_fit = FoldFit(trained.predictor, held.margins, winner.fits[0].offset)
            candidate = replace(candidate, fits=[only_fit], features=[features])

        hashes = trained.hashes
        trained_on = replace(setup.hashed, hashes=hashes.hashes, y=hashes.y, n_rows=hashes.n_trained)
        result = conclude(setup, trials, ranked, [candidate], reserved, trained_on)
        counts = RowCounts(
            whole=self.census.n_rows,
            searched=len(self.draw.y),
            trained=hashes.n_trained,
            is_weighted=self.draw.rows.weights is not None,
        )
        return replace(result, partitioned=counts)

    def warn_of_interruption(self) -> None:
        warnings.warn(
            f"The study was interrupted, so its model has learnt from a sample of {len(self.draw.y):,} rows only. "
            "Fit a named study again to train it on the whole table.",
            stacklevel=2,
        )

    def _train(self, setup: Setup, winner: Candidate, cluster: ClusterTraining) -> _Trained:
        """Encode the partitions on the workers, and train one booster on all their training rows."""
        trainer = setup.trainer
        settings = winner.settings
        whole_sample = trainer.fold(FitRequest(settings, fold=None))  # All the searched rows, encoded.
        class_factors, class_totals = self._class_weights(trainer, settings, whole_sample)

        futures = self._start_encoding(self._partition_encoder(setup, settings, whole_sample, class_factors))
        hashes_by_partition = self.config.client.gather([partition.hashes for partition in futures])
        hashes = SampledHashes.joined(hashes_by_partition)
        blocks = [Block(partition.values, partition.y, partition.weights) for partition in futures]
        block_sizes = [partition_hashes.n_trained for partition_hashes in hashes_by_partition]
        block_sizes[0] += 1  # `PartitionEncoder` adds one made-up row to the first partition.

        encoder = whole_sample.features.encoder
        device = self.config.device
        parameters = booster_parameters(settings, encoder, trainer.data.rising, class_totals, device, trainer.seed)
        share_searched = min(len(trainer.data.y) / hashes.n_trained, 1.0)
        rounds = rounds_on_all_rows(trainer, settings, winner.fits, share_searched)
        predictor = cluster.train(blocks, block_sizes, parameters, rounds, len(encoder.names), encoder.feature_types)
        return _Trained(predictor, [partition.held for partition in futures], hashes)

    def _class_weights(self, trainer: Trainer, settings: Settings, whole_sample: Fold) -> tuple[Floats, Floats]:
        """By class: the factor on a row's weight in training, and the total weight that the table's rows then have.

        As in the search, they are scaled so that the mean weight is 1.
        """
        factors = trainer.class_weights(settings)
        row_weights = trainer.training_weights(whole_sample, settings)
        totals = np.bincount(trainer.data.y, row_weights, len(factors)) * factors
        scale = self.draw.counts[TRAINING].sum() / totals.sum()
        return factors * scale, totals * scale

    def _partition_encoder(
        self, setup: Setup, settings: Settings, whole_sample: Fold, class_factors: Floats
    ) -> PartitionEncoder:
        """Make the function that encodes and weights a partition's rows as the winning trial did the sample's."""
        trainer = setup.trainer
        data = trainer.data
        hidden = trainer.hidden(settings, whole_sample)  # The columns that the winner does not see.
        cuts = cuts_of(whole_sample, data.y, settings["max_bin"], hidden)
        fading = None
        if data.timeline:
            fading = data.timeline.fading(len(data.y), settings.get("half_life"))
        return PartitionEncoder(
            schema=setup.schema,
            matrix=data.matrix,
            division=self.division,
            n_rows=self.census.n_rows,
            encoder=whole_sample.features.encoder,
            half_encoders=self._half_encoders(trainer, whole_sample),
            hidden=hidden,
            cuts=cuts,
            first_partition=min(self.census.sizes),
            class_factors=class_factors,
            fading=fading,
            held_multiples=self.draw.multiples[RESERVED],
        )

    def _half_encoders(self, trainer: Trainer, whole_sample: Fold) -> list[Encoder]:
        """Fit the encoder again on each half of the sample, or give none if it derives no columns.

        A training row is then read by the other half's encoder, which has not seen its label.
        """
        if not whole_sample.features.encoder.steps:
            return []
        half_of_drawn_row = halves(trainer.schema, self.draw.rows)
        half_of_row = half_of_drawn_row[trainer.data.places]  # The trainer may hold the rows in another order.
        return [trainer.maker.refitted_on(whole_sample, np.flatnonzero(half_of_row == half)) for half in (0, 1)]

    def _start_encoding(self, encoder: PartitionEncoder) -> list[EncodedPartition]:
        """Start to encode each partition that has rows. Each field of the results is a future of its own."""
        lazy_results = self.partitions.map(encoder)
        n_fields = len(EncodedPartition._fields)
        lazy_fields = []
        for number, lazy_result in enumerate(lazy_results):
            if number in self.census.sizes:
                lazy_fields += [dask.delayed(getitem)(lazy_result, field) for field in range(n_fields)]
        # They are computed in one go, so that each partition is read once and no worker keeps it.
        futures = self.config.client.compute(lazy_fields)
        return [EncodedPartition(*futures[start : start + n_fields]) for start in range(0, len(futures), n_fields)]

    def _score_held_rows(self, trained: _Trained) -> HeldMargins:
        """Send the booster to the held-out rows, and gather them with their margins."""
        client = self.config.client
        n_classes = len(self.data.scale)
        sent_predictor = dask.delayed(trained.predictor, pure=False, traverse=False)
        jobs = [dask.delayed(HeldRows.scored)(held, sent_predictor, n_classes) for held in trained.held_futures]
        return HeldMargins.joined(client.gather(client.compute(jobs)))


def _as_validation(held: HeldMargins, searched: Validation) -> Reserved:
    """The held-out rows as a scheme of one fold, which holds all of them out."""
    only_split = Split(train=np.arange(0), held=np.arange(len(held.sample.y)))
    return Reserved(searched.data, [only_split], searched.thresholding, held.sample, held.cost_columns)
