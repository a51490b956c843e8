"""A study of a Dask DataFrame: search on a sample, and train the winner on the partitions."""

import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import optuna

from costopt._base.numbers import UNKNOWN
from costopt._base.tables import column_names, is_partitioned
from costopt.data.checks import warned
from costopt.data.checks.training_rows import TrainingRows
from costopt.data.dataset import Dataset
from costopt.data.schema.column_types import NumberColumn
from costopt.data.schema.schema import Schema
from costopt.data.schema.stated import Stated, settled_on
from costopt.data.splits import TimeOrder
from costopt.data.timeline import TimeColumn, Timeline
from costopt.decisions.decider import METACOST
from costopt.distributed.boosting import ClusterTraining, require_own_cards
from costopt.distributed.final_model import PartitionedRows, partitioned_result, train_on_partitions
from costopt.distributed.marks import as_numbers, cells_that_tell
from costopt.distributed.samples import (
    Census,
    Division,
    Draw,
    RowOrder,
    folds_of_sample,
    most_searched,
    require_known_cv,
)
from costopt.distributed.schema import whole_schema
from costopt.distributed.table import Part, Partitions, some_values
from costopt.learners.base import Settings
from costopt.model.members.ensemble import Predictor
from costopt.search.config import Config
from costopt.search.final.winner import choose_winner
from costopt.search.objective import Objective
from costopt.search.problem import Problem, as_time_order
from costopt.search.result import StudyResult
from costopt.search.study_defaults import StudyDefaults
from costopt.search.workers.dask_pool import connected
from costopt.search.workers.local_pool import Pool

_TIMES_TRIED = 200  # From each partition. Enough distinct dates to have a day above 12, which settles their format.


@contextmanager
def partitioned_objective(
    X: Any, y: Any, costs: Any, weights: Any, groups: Any, config: Config, seed: int, defaults: StudyDefaults
) -> Iterator[Objective]:
    """A table no larger than the sample would be gets an ordinary study."""
    _refuse_what_needs_every_row(config)
    empty = Partitions(X, y, weights, groups).empty
    Schema.fit(empty, config.ignore, config.column_types)  # A misspelt name is found before any work.
    with ExitStack() as stack:
        config = replace(config, client=connected(config.client, stack))
        stated = Stated.of(config.column_types, column_names(empty))
        if is_partitioned(weights):
            given = stated.formats.get(str(weights.name), UNKNOWN)
            weights = as_numbers(weights, NumberColumn(str(weights.name), given=given), config.client)
        if defaults.reads_as_1_1:
            stated = stated.for_old_study(empty, None)[0]
        stated = settled_on(cells_that_tell(X).compute(scheduler=config.client), stated)
        config, partitions = replace(config, column_types=stated), Partitions(X, y, weights, groups)
        column = None if config.time is None else _time_column(X, partitions, config)
        if column and not defaults.models_time:
            config = as_time_order(config, column)
        order = RowOrder(TimeOrder(column) if column else config.cv, seed)
        census = partitions.reduce(partial(Census.of, order), Census.merged, config.client)
        warned(census.cautions)
        if census.n_rows > most_searched(partitions.empty.shape[1]):
            yield _on_a_sample(partitions, census, order, costs, config, defaults)
        else:
            rows = partitions.reduce(_itself, Part.joined, config.client)
            data = Dataset.checked(rows.X, rows.y, costs, rows.weights, rows.groups, config.column_types)
            yield Objective(Problem(replace(data, cautions=census.cautions), config, seed, defaults))


def _time_column(X: Any, partitions: Partitions, config: Config) -> TimeColumn:
    some = partitions.empty
    if config.time in list(some.columns):
        some = some_values(X[config.time], _TIMES_TRIED, config.client).to_frame().reindex(columns=some.columns)
    return TimeColumn.of(some, config.time, config.column_types)


def _itself(part: Part) -> Part:
    return part


def _refuse_what_needs_every_row(config: Config) -> None:
    strategy = (config.search_space or {}).get("strategy", config.strategy)
    strategies = [strategy] if isinstance(strategy, str) else getattr(strategy, "choices", strategy)
    for is_given, what, why in (
        (
            METACOST in strategies,
            f"strategy {METACOST!r}",
            "only plain boosting is distributed, and MetaCost trains many bags",
        ),
        (config.estimator is not None, "an estimator", "only XGBoost is trained on the partitions"),
        (config.companions is not None, "companions", "scikit-learn's models need all of their rows in one process"),
        (config.preprocessor is not None, "a preprocessor", "it would have to be fitted on all rows in one process"),
        (config.refit not in ("auto", "single"), f"refit={config.refit!r}", "the fold models see only a sample"),
    ):
        if is_given:
            raise ValueError(
                f"A Dask DataFrame cannot be fitted with {what}: {why}. Leave that out, or fit on a pandas sample."
            )
    require_known_cv(config.cv)
    if config.client is None:
        raise ValueError(
            "A Dask DataFrame needs a cluster: pass client=, such as dask.distributed.Client(). If the table fits in "
            "memory, X.compute() will do too."
        )


def _on_a_sample(
    partitions: Partitions, census: Census, order: RowOrder, costs: Any, config: Config, defaults: StudyDefaults
) -> Objective:
    require_own_cards(config.client, config.device)
    division = Division.of(census, order, costs, most_searched(partitions.empty.shape[1]), reserves=config.time is None)
    draw = partitions.reduce(partial(Draw.of, division), Draw.merged, config.client)
    data = Dataset.checked(draw.rows.X, draw.rows.y, costs, draw.weights, draw.rows.groups, config.column_types)
    if config.time is not None:
        data = replace(data, timeline=Timeline.of(data.table, order.cv.column, config.label_delay))
    schema = whole_schema(partitions, data, config.ignore, config.client)
    config = replace(config, cv=folds_of_sample(config.cv, census, draw), refit="single")
    problem = Problem(replace(data, cautions=census.cautions), config, order.seed, defaults, schema)
    problem.spec["rows"] = census.n_rows
    kind = ReservingObjective if config.time is None else ForwardObjective
    return kind(problem, PartitionedRows(partitions, census, division, draw))


class PartitionedObjective(Objective):
    """Its trials run on a sample, and its winner is trained on the partitions."""

    def __init__(self, problem: Problem, rows: PartitionedRows) -> None:
        super().__init__(problem)
        self._rows = rows

    def result_if_any(self, study: optuna.Study) -> StudyResult | None:
        """After Ctrl-C nobody wants to wait for the whole table."""
        if (result := super().result_if_any(study)) is not None:
            warnings.warn(
                f"The study was interrupted, so its model has learnt from a sample of {len(self.problem.data.y):,} "
                "rows only. Fit a named study again to train it on the whole table.",
                stacklevel=2,
            )
        return result


class ReservingObjective(PartitionedObjective):
    """The winner's calibration, rule and estimate come from rows that no model has trained on."""

    def result(
        self, study: optuna.Study, pool: Pool | None = None, number: int | None = None, fit_whole: Any = None
    ) -> StudyResult:
        return partitioned_result(self.problem, self._rows, study, choose_winner(self.problem, study, number))


class ForwardObjective(PartitionedObjective):
    """Under time the latest rows teach most, so none is reserved, and the sample's periods settle the rule."""

    _training_rows: TrainingRows | None = None

    def result(
        self, study: optuna.Study, pool: Pool | None = None, number: int | None = None, fit_whole: Any = None
    ) -> StudyResult:
        result = super().result(study, pool, number, self._on_partitions)
        model = replace(result.model, training_rows=self._training_rows)
        return replace(result, model=model, partitioned=self._rows.counts(self._rows.census.n_rows))

    def _on_partitions(self, settings: Settings, rounds: int) -> Predictor:
        training = ClusterTraining(self.problem.config.client)
        train = partial(train_on_partitions, self.problem, self._rows, settings, lambda _: rounds, training)
        predictor, _, hashes = training.watched(train)
        self._training_rows = TrainingRows.of(hashes.trained(self.problem))
        return predictor
