"""The winner of a study on a sample, trained on the partitions and settled on rows that it has not seen."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import getitem
from typing import Any

import dask
import numpy as np
import optuna
import pandas as pd
from numpy.typing import NDArray
from optuna.trial import FrozenTrial

from costopt._base.arrays import Floats, Ints, softmax, take
from costopt._base.labels import listed
from costopt.data.checks import warned
from costopt.data.checks.row_hashes import row_hashes
from costopt.data.checks.training_rows import TrainingRows
from costopt.data.features.encoding import Values, hiding
from costopt.data.schema.schema import Schema
from costopt.data.timeline import Fading
from costopt.decisions.calibration import fit_calibration
from costopt.decisions.constraints.bounds import unmet
from costopt.decisions.constraints.prices import PricedRule, warn_if_few_rows
from costopt.decisions.costs.matrix import CostMatrix, array_of, cost_columns
from costopt.decisions.decider import Decider
from costopt.decisions.intervals import cost_interval, warn_if_few_groups
from costopt.decisions.rule import cost_rows, normalised
from costopt.decisions.sample import Sample
from costopt.distributed.boosting import Block, ClusterTraining
from costopt.distributed.hashes import SampledHashes
from costopt.distributed.samples import Census, Division, Draw
from costopt.distributed.table import Part, Partitions
from costopt.learners.base import Settings
from costopt.learners.xgboost.boosting import booster_parameters
from costopt.model.members.ensemble import BOOSTERS, Ensemble, Member, Predictor
from costopt.search.final.cautions import time_cautions
from costopt.search.final.estimate import stored_sample
from costopt.search.final.leaderboard import leaderboard
from costopt.search.final.model import assembled, rounds_on_more_rows
from costopt.search.problem import Problem
from costopt.search.result import RowCounts, StudyResult
from costopt.search.storage import records
from costopt.search.storage.records import Outcome
from costopt.search.trials.trial import start_of

_FEWEST_HELD_OF_A_CLASS = 30  # With fewer, a class's share is unsure by more than a fifth of itself.


@dataclass(frozen=True, eq=False)
class PartitionedRows:
    partitions: Partitions
    census: Census
    division: Division
    draw: Draw

    def counts(self, n_trained: int) -> RowCounts:
        return RowCounts(self.census.n_rows, len(self.draw.y), n_trained, self.draw.rows.weights is not None)


@dataclass(frozen=True, eq=False)
class _Held:
    """One partition's held-out rows, encoded and waiting for the booster that will score them."""

    values: Values
    y: Ints
    costs: Floats
    weights: Floats
    groups: Ints | None
    columns: dict[Any, Floats]

    def scored(self, predictor: Predictor, offset: Floats) -> tuple[Floats, Sample, dict[Any, Floats]]:
        """Their margins, the rows with their uncalibrated probabilities, and their cost columns."""
        margins = (predictor.margins(self.values) if len(self.y) else np.empty((0, len(offset)))) + offset
        return margins, Sample(self.y, softmax(margins), self.costs, self.weights, self.groups), self.columns


@dataclass(frozen=True, eq=False)
class _Encoding:
    """`factors` turn a row's own weight into its weight in training, by class. `fading` goes by the rows' keys."""

    schema: Schema
    matrix: CostMatrix
    division: Division
    factors: Floats
    fading: Fading | None
    hidden: tuple[int, ...]
    held_multiples: Floats
    held_groups: NDArray[np.uint64]
    n_rows: int

    def __call__(self, part: Part) -> tuple[Any, ...]:
        """The values, labels and weights of the partition's training rows, hashes, and its held-out rows."""
        y, keys, reserved, drawn = self.division.divide(part)
        values = self.schema.encoder.transform(self.schema.select(part.X))
        weights = np.ones(len(y)) if part.weights is None else part.weights
        train, held = ~reserved, np.flatnonzero(reserved & drawn)
        if part.groups is not None and len(self.held_groups):
            train &= ~np.isin(part.groups, self.held_groups)
        columns = cost_columns(self.matrix, self.schema.for_costs(part.X.iloc[held], self.matrix.columns))
        costs, held_weights = array_of(self.matrix, columns), (weights * self.held_multiples[y])[held]
        rows = _Held(values[held], y[held], costs, held_weights, take(part.groups, held), columns)
        weights = weights * self.factors[y] * (1 if self.fading is None else self.fading(keys))
        labels = y[train].astype(np.float32)
        hashes = SampledHashes.of(row_hashes(self.schema, self.schema.select(part.X)), y, train, self.n_rows)
        return hiding(values[train], self.hidden), labels, weights[train].astype(np.float32), hashes, rows


def partitioned_result(
    problem: Problem, rows: PartitionedRows, study: optuna.Study, ranked: Sequence[tuple[FrozenTrial, Outcome]]
) -> StudyResult:
    """The winner, settled on the reserved rows."""
    (trial, outcome), training = ranked[0], ClusterTraining(problem.config.client)
    ensemble, margins, held, columns, hashes = training.watched(partial(_scored, problem, rows, outcome, training))
    _warn_if_few(problem, held)
    decider, sample, priced = _settled(problem, outcome, margins, held)
    if priced.shortfall:
        raise unmet(problem.thresholding.bounds, priced.nearest, "by the final model")
    warn_if_few_rows(sample, priced.rule, problem.thresholding.bounds)
    shares = np.bincount(held.y, held.weights, len(ensemble.offset)).astype(float)
    # The calibration stands for the mix of the held rows, which under time order is not that of the others.
    known = TrainingRows.of(hashes.trained(problem))
    model = replace(assembled(problem, trial, outcome, ensemble, decider), training_rows=known)
    model = replace(model, averages=replace(model.averages, shares=normalised(shares))) if shares.all() else model
    return StudyResult(
        trials=records.finished(study),
        number=trial.number,
        cv_cost=outcome.cv_cost,
        estimate=cost_interval(sample, _crossed_decisions(problem, outcome, margins, held)),
        model=model,
        members=pd.DataFrame({"weight": 1.0, "cv_cost": outcome.cv_cost}, [BOOSTERS]),
        leaderboard=leaderboard(problem, ranked),
        sample=sample,
        decisions=decider.decide(margins, sample.proba, sample.costs),
        relabelled=None,
        n_held_out=len(held.y),
        cost_columns=columns,
        cautions=problem.data.cautions
        + warned(hashes.caution(problem) + _time_cautions(problem, rows, trial, outcome)),
        partitioned=rows.counts(hashes.n_trained),
    )


def _time_cautions(problem: Problem, rows: PartitionedRows, trial: FrozenTrial, outcome: Outcome) -> list[str]:
    """From the searched rows, since the dates of the reserved ones stay on the workers."""
    margins, sample = stored_sample(problem, trial, outcome)
    decisions = outcome.decider.decide(margins, sample.proba, sample.costs)
    return time_cautions(problem, problem.held[problem.stored_positions], sample, decisions, rows.division.order.cv)


def train_on_partitions(
    problem: Problem, rows: PartitionedRows, settings: Settings, rounds: Callable[[int], int], training: ClusterTraining
) -> tuple[Predictor, list[Any], SampledHashes]:
    """The booster, futures of each partition's held-out rows, and hashes. `rounds` goes by the training rows."""
    client, trainer, data, draw = problem.config.client, problem.trainer, problem.data, rows.draw
    by_class = trainer.class_weights(settings)
    totals = np.bincount(data.y, trainer.training_weights(trainer.whole, settings), len(by_class)) * by_class
    unit = draw.counts[0].sum() / totals.sum()  # As in the search, the mean weight is 1.
    fading = None if data.timeline is None else data.timeline.fading(len(data.y), settings.get("half_life"))
    in_time = fading, trainer.hidden(settings)
    held = draw.multiples[1], draw.held_groups
    encoding = _Encoding(
        problem.schema, data.matrix, rows.division, by_class * unit, *in_time, *held, rows.census.n_rows
    )
    encoded = [one for number, one in enumerate(rows.partitions.map(encoding)) if number in rows.census.sizes]
    # Computed in one go, so that each partition is read once and no worker keeps it.
    futures = client.compute([dask.delayed(getitem)(one, field) for one in encoded for field in range(5)])
    hashes = client.gather(futures[3::5])
    sizes = [one.n_trained for one in hashes]
    if not (n_rows := sum(sizes)):
        raise ValueError("Every group reaches into the latest rows, so there is nothing to train on. Drop groups.")
    encoder, mix = problem.schema.encoder, totals * unit
    parameters = booster_parameters(settings, encoder, trainer.rising, mix, trainer.device, problem.seed)
    blocks = [Block(*futures[at : at + 3]) for at in range(0, len(futures), 5)]
    predictor = training.train(blocks, sizes, parameters, rounds(n_rows), len(encoder.names), encoder.feature_types)
    return predictor, futures[4::5], SampledHashes.joined(hashes)


def _scored(
    problem: Problem, rows: PartitionedRows, outcome: Outcome, training: ClusterTraining
) -> tuple[Ensemble, Floats, Sample, dict[Any, Floats], SampledHashes]:
    """The booster, its margins on the held-out rows, those rows, their cost columns, and hashes of the table."""

    def rounds(n_rows: int) -> int:
        return rounds_on_more_rows(problem, outcome, min(len(rows.draw.y) / n_rows, 1.0))

    client, trainer = problem.config.client, problem.trainer
    predictor, waiting, hashes = train_on_partitions(problem, rows, outcome.settings, rounds, training)
    offset = -np.log(trainer.class_weights(outcome.settings))
    ensemble = Ensemble(problem.schema, [Member(predictor, trainer.folds[0].features, 1.0)], offset)
    ensemble.use_cores(problem.config.cores)
    sent = dask.delayed(predictor, pure=False, traverse=False)
    jobs = [dask.delayed(_Held.scored)(one, sent, offset) for one in waiting]
    margins, held, columns = zip(*client.gather(client.compute(jobs)), strict=True)
    joined = {name: np.concatenate([own[name] for own in columns]) for name in columns[0]}
    return ensemble, np.concatenate(margins), Sample.joined(held), joined, hashes


def _settled(problem: Problem, outcome: Outcome, margins: Floats, held: Sample) -> tuple[Decider, Sample, PricedRule]:
    calibration, mode = fit_calibration(margins, held.y, held.weights), problem.thresholding.mode_for(False)
    sample = replace(held, proba=calibration.proba(margins))
    priced = problem.thresholding.solve(sample, mode, start_of(problem, outcome))
    rule = None if mode == "argmax" else priced.rule
    return replace(outcome.decider, calibration=calibration, rule=rule), sample, priced


def _crossed_decisions(problem: Problem, outcome: Outcome, margins: Floats, held: Sample) -> Ints:
    """Each half of the rows is decided by the calibration and rule of the other, so that the estimate is unbiased."""
    in_first = (np.arange(len(held.y)) if held.groups is None else held.groups) % 2 == 0
    decisions = np.empty(len(held.y), np.intp)
    for half in (in_first, ~in_first) if not in_first.all() else (in_first,):
        other, own = half if half.all() else ~half, margins[half]
        decider = _settled(problem, outcome, margins[other], held.rows(other))[0]
        decisions[half] = decider.decide(own, decider.calibration.proba(own), cost_rows(held.costs, half))
    return decisions


def _warn_if_few(problem: Problem, held: Sample) -> None:
    warn_if_few_groups(held.weights, held.groups)
    classes = problem.data.matrix.classes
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
