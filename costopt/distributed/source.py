"""A study of a Dask DataFrame: search on a sample, and train the winner on the partitions."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import pandas as pd

from costopt._base.numbers import UNKNOWN
from costopt._base.tables import column_names, is_partitioned
from costopt.data.dataset import Dataset
from costopt.data.schema.column_types import NumberColumn
from costopt.data.schema.schema import Schema
from costopt.data.schema.type_inference import Stated, settled_on
from costopt.data.timeline import TimeColumn, Timeline
from costopt.decisions.rule import METACOST
from costopt.distributed.boosting import require_a_card_each
from costopt.distributed.final_model import PartitionedSource
from costopt.distributed.samples import (
    Census,
    Division,
    Draw,
    RowOrder,
    folds_of_sample,
    most_searched,
    require_known_cv,
)
from costopt.distributed.schema import as_numbers, cells_that_tell, whole_schema
from costopt.distributed.table import Part, Partitions, some_values
from costopt.distributed.units import find_units
from costopt.search.config import Config
from costopt.search.pipeline import Source
from costopt.search.pools import connected

# So many distinct times are read from each partition. Most likely one has a day above 12, which shows the format.
_TIMES_TRIED = 200


@contextmanager
def partitioned_source(
    X: Any, y: Any, costs: Any, weights: Any, groups: Any, config: Config, seed: int
) -> Iterator[Source]:
    """Yield the `Source` from which a study of a Dask table gets its rows. The cluster is connected meanwhile."""
    _refuse_what_needs_every_row(config)
    require_known_cv(config.cv)
    _require_cluster(config)
    empty = Partitions(X, y, weights, groups).empty
    Schema.fit(empty, config.ignore, config.column_types)  # A misspelt name is found before any work.
    with ExitStack() as stack:
        client = connected(config.client, stack)
        stated = Stated.of(config.column_types, column_names(empty))  # The kinds and formats that the user gave.
        if is_partitioned(weights):
            stated_format = stated.formats.get(str(weights.name), UNKNOWN)
            weights = as_numbers(weights, NumberColumn(str(weights.name), given=stated_format), client)
        # The formats are settled from all the partitions, so that none is read in its own way.
        settled = settled_on(cells_that_tell(X).compute(scheduler=client), stated)
        yield _source(X, y, costs, weights, groups, replace(config, client=client, column_types=settled), seed)


def _source(X: Any, y: Any, costs: Any, weights: Any, groups: Any, config: Config, seed: int) -> Source:
    """Make the study's source: the whole table in memory if it is small enough, and otherwise a sample of it.

    A large table with neither groups nor time is first searched for units, which then serve as its groups.
    """
    partitions = Partitions(X, y, weights, groups)
    time_column = None
    if config.time is not None:
        time_column = _time_column(X, partitions.empty, config)
        # The column's format is stated, so that it is read in the same way as a feature.
        config = replace(config, column_types=time_column.stating(config.column_types))
    order = RowOrder(config.cv, seed, time_column)
    census = _census(partitions, order, config)
    if census.n_rows <= most_searched(partitions.empty.shape[1]):
        return _in_memory(partitions, costs, config)

    if groups is None and time_column is None:
        units = find_units(X, partitions, census.n_rows, config)
        if units is not None:
            # The units serve as groups. Rows get their keys from their groups, so the census is taken again.
            partitions = Partitions(X, y, weights, units)
            census = _census(partitions, order, config)
    return _on_a_sample(partitions, census, order, costs, config)


def _census(partitions: Partitions, order: RowOrder, config: Config) -> Census:
    """Count the table's rows by label and by partition, and collect some of their keys.

    A key is the number that `order` gives a row: its time, its place, or a random one that its group shares.
    """
    return partitions.reduce(partial(Census.of, order), Census.merged, config.client)


def _time_column(X: Any, empty: pd.DataFrame, config: Config) -> TimeColumn:
    """The time column, with its format settled from some times of every partition."""
    examples = empty  # If the column is missing, `TimeColumn.of` says so.
    if config.time in list(empty.columns):
        times = some_values(X[config.time], _TIMES_TRIED, config.client)
        examples = times.to_frame().reindex(columns=empty.columns)
    return TimeColumn.of(examples, config.time, config.column_types)


def _in_memory(partitions: Partitions, costs: Any, config: Config) -> Source:
    """Fetch the whole table, for an ordinary study."""
    rows = partitions.reduce(_all_rows, Part.joined, config.client)
    data = Dataset.checked(rows.X, rows.y, costs, rows.weights, rows.groups, config.column_types)
    return Source(data, config)


def _all_rows(part: Part) -> Part:
    return part


def _on_a_sample(partitions: Partitions, census: Census, order: RowOrder, costs: Any, config: Config) -> Source:
    """Draw the sample to search on, and settle the schema from the whole table."""
    require_a_card_each(config.client, config.device)
    n_searched = most_searched(partitions.empty.shape[1])
    # The division says which rows are reserved from training, to judge the final model, and which are drawn for the
    # search. With a time column none is reserved, since the latest rows teach most.
    division = Division.of(census, order, costs, n_searched, reserves=config.time is None)
    draw = partitions.reduce(partial(Draw.of, division), Draw.merged, config.client)
    # `draw.weights` are the rows' own, raised so that each also stands for the rows that were not drawn.
    data = Dataset.checked(draw.rows.X, draw.rows.y, costs, draw.weights, draw.rows.groups, config.column_types)
    if order.time is not None:
        data = replace(data, timeline=Timeline.of(data.table, order.time, config.label_delay))
    schema = whole_schema(partitions, data, config.ignore, config.client)
    sample_config = replace(config, cv=folds_of_sample(config.cv, census, draw), refit="single")
    return PartitionedSource(
        data, sample_config, schema, partitions=partitions, census=census, division=division, draw=draw
    )


def _refuse_what_needs_every_row(config: Config) -> None:
    """Raise for an option that works only with all the rows in one process."""
    if METACOST in config.strategies:
        raise _refusal(f"strategy {METACOST!r}", "only plain boosting is distributed, and MetaCost trains many bags")
    if _has_limit_by_column(config.constraints):
        raise _refusal("per or MinRatio", "their prices are solved on rows in one process")
    if config.estimator is not None:
        raise _refusal("an estimator", "only XGBoost is trained on the partitions")
    if config.companions is not None:
        raise _refusal("companions", "scikit-learn's models need all of their rows in one process")
    if config.preprocessor is not None:
        raise _refusal("a preprocessor", "it would have to be fitted on all rows in one process")
    if config.refit not in ("auto", "single"):
        raise _refusal(f"refit={config.refit!r}", "the fold models see only a sample")


def _refusal(option: str, reason: str) -> ValueError:
    return ValueError(
        f"A Dask DataFrame cannot be fitted with {option}: {reason}. Leave that out, or fit on a pandas sample."
    )


def _has_limit_by_column(constraints: Any) -> bool:
    """Whether any constraint goes by a column. They are as the user gave them: a list, a single one, or None."""
    if not isinstance(constraints, list | tuple):
        constraints = [constraints]
    return any(getattr(constraint, "_column", None) is not None for constraint in constraints)


def _require_cluster(config: Config) -> None:
    if config.client is None:
        raise ValueError(
            "A Dask DataFrame needs a cluster: pass client=, such as dask.distributed.Client(). If the table fits in "
            "memory, X.compute() will do too."
        )
