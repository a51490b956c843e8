"""A study of a Dask DataFrame: search on a sample, and train the winner on the partitions."""

import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import pandas as pd

from costopt._base.labels import factorize_labels
from costopt._base.numbers import UNKNOWN
from costopt._base.tables import column_names, is_partitioned
from costopt.data.dataset import Dataset
from costopt.data.row_hashes import is_sampled
from costopt.data.schema.column_types import NumberColumn
from costopt.data.schema.schema import Inputs, Schema
from costopt.data.schema.type_inference import Stated, settled_on
from costopt.data.timeline import TimeColumn, Timeline
from costopt.decisions.rule import METACOST
from costopt.distributed.boosting import require_own_cards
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
from costopt.search.config import Config
from costopt.search.pipeline import Source
from costopt.search.pools import connected
from costopt.validation.units import links_in

_ROWS_TRIED, _FEWEST_DISTINCT = 20_000, 200  # Fewer distinct rows cannot show whether they are equal by chance.
_TIMES_TRIED = 200  # From each partition. Enough distinct dates to have a day above 12, which settles their format.


@contextmanager
def partitioned_source(
    X: Any, y: Any, costs: Any, weights: Any, groups: Any, config: Config, seed: int
) -> Iterator[Source]:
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
        stated = settled_on(cells_that_tell(X).compute(scheduler=config.client), stated)
        config, partitions = replace(config, column_types=stated), Partitions(X, y, weights, groups)
        column = None if config.time is None else _time_column(X, partitions, config)
        config = replace(config, column_types=column.stating(stated)) if column else config
        order = RowOrder(config.cv, seed, column)
        census = partitions.reduce(partial(Census.of, order), Census.merged, config.client)
        if census.n_rows > most_searched(partitions.empty.shape[1]):
            if groups is None and column is None and (units := _units(X, partitions, census, config)) is not None:
                partitions = Partitions(X, y, weights, units)
                census = partitions.reduce(partial(Census.of, order), Census.merged, config.client)
            yield _on_a_sample(partitions, census, order, costs, config)
        else:
            rows = partitions.reduce(_itself, Part.joined, config.client)
            data = Dataset.checked(rows.X, rows.y, costs, rows.weights, rows.groups, config.column_types)
            yield Source(data, config)


def _time_column(X: Any, partitions: Partitions, config: Config) -> TimeColumn:
    some = partitions.empty
    if config.time in list(some.columns):
        some = some_values(X[config.time], _TIMES_TRIED, config.client).to_frame().reindex(columns=some.columns)
    return TimeColumn.of(some, config.time, config.column_types)


def _units(X: Any, partitions: Partitions, census: Census, config: Config) -> Any:
    """Lazily, a value that each row shares with its copies, or None if the table has none.

    Whole copies are sought among rows that are drawn by their hash, and near ones among the first rows.
    """
    features = [name for name in X.columns if str(name) in Inputs.of(partitions.empty, config.ignore).features]

    def hashed(rows: pd.DataFrame) -> pd.Series:
        return pd.util.hash_pandas_object(rows, index=False)

    def drawn(part: Part) -> Part:
        return part.rows(is_sampled(hashed(part.X[features]).to_numpy(), census.n_rows))

    def first(parts: list[Part]) -> Part:
        return Part.joined(parts).rows(slice(_ROWS_TRIED))

    for work, merge, n_rows in ((drawn, Part.joined, census.n_rows), (lambda part: first([part]), first, None)):
        if len((rows := partitions.reduce(work, merge, config.client)).X.drop_duplicates()) < _FEWEST_DISTINCT:
            continue
        with warnings.catch_warnings(action="ignore"):
            schema = Schema.fit(rows.X, config.ignore, config.column_types)
        for link in links_in(schema, rows.X, factorize_labels(rows.y)[0], n_rows=n_rows):
            return X[[name for name in X.columns if str(name) in link.columns]].map_partitions(
                hashed, meta=(None, "u8")
            )
    return None


def _itself(part: Part) -> Part:
    return part


def _refuse_what_needs_every_row(config: Config) -> None:
    limits = config.constraints if isinstance(config.constraints, list | tuple) else [config.constraints]
    is_by_row = any(getattr(one, "_column", None) is not None for one in limits)
    for is_given, what, why in (
        (
            METACOST in config.strategies,
            f"strategy {METACOST!r}",
            "only plain boosting is distributed, and MetaCost trains many bags",
        ),
        (is_by_row, "per or MinRatio", "their prices are solved on rows in one process"),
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


def _on_a_sample(partitions: Partitions, census: Census, order: RowOrder, costs: Any, config: Config) -> Source:
    require_own_cards(config.client, config.device)
    division = Division.of(census, order, costs, most_searched(partitions.empty.shape[1]), reserves=config.time is None)
    draw = partitions.reduce(partial(Draw.of, division), Draw.merged, config.client)
    data = Dataset.checked(draw.rows.X, draw.rows.y, costs, draw.weights, draw.rows.groups, config.column_types)
    if order.time is not None:
        data = replace(data, timeline=Timeline.of(data.table, order.time, config.label_delay))
    schema = whole_schema(partitions, data, config.ignore, config.client)
    config = replace(config, cv=folds_of_sample(config.cv, census, draw), refit="single")
    return PartitionedSource(data, config, schema, partitions=partitions, census=census, division=division, draw=draw)
