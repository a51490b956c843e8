"""The search of a large Dask table for rows that belong together, such as copies, where no groups were given."""

import warnings
from functools import partial
from typing import Any

import pandas as pd

from costopt._base.labels import factorize_labels
from costopt.data.row_hashes import is_sampled
from costopt.data.schema.schema import Inputs, Schema
from costopt.distributed.table import Part, Partitions
from costopt.search.config import Config
from costopt.validation.units import Link, links_in

# The size of each is a judgement.
_FIRST_ROWS_TRIED = 20_000  # They are gathered in the caller's process, so there must be a limit.
_FEWEST_DISTINCT = 200  # Fewer distinct rows cannot show whether they are equal by chance.


def find_units(X: Any, partitions: Partitions, n_rows: int, config: Config) -> Any:
    """A Dask Series with a hash that each row shares with the others of its unit, or None if no units show.

    Whole copies are sought among rows that are drawn by their hash, since a row's copies are then drawn with it. If
    those show nothing, near copies are sought among the first rows.
    """
    features = _columns_named(X, Inputs.of(partitions.empty, config.ignore).features)
    drawn_rows = partitions.reduce(partial(_drawn_by_hash, features, n_rows), Part.joined, config.client)
    link = _first_link(drawn_rows, config, drawn_from=n_rows)
    if link is None:
        first_rows = partitions.reduce(_first_rows, _first_rows_of_several, config.client)
        link = _first_link(first_rows, config, drawn_from=None)
    if link is None:
        return None
    return X[_columns_named(X, link.columns)].map_partitions(_row_hashes, meta=(None, "u8"))


def _first_link(rows: Part, config: Config, drawn_from: int | None) -> Link | None:
    """The first set of columns whose equal values mark rows of one unit. None if there is none, or too few rows.

    If the rows were drawn by their hash, `drawn_from` is the number of rows in the whole table.
    """
    if len(rows.X.drop_duplicates()) < _FEWEST_DISTINCT:
        return None
    with warnings.catch_warnings(action="ignore"):  # The study's own schema will give these warnings.
        schema = Schema.fit(rows.X, config.ignore, config.column_types)
    y, _ = factorize_labels(rows.y)
    return next(links_in(schema, rows.X, y, n_rows=drawn_from), None)


def _columns_named(X: Any, names: Any) -> list[Any]:
    """X's own labels for the columns that a schema knows by their text."""
    return [label for label in X.columns if str(label) in names]


def _row_hashes(rows: pd.DataFrame) -> pd.Series:
    return pd.util.hash_pandas_object(rows, index=False)


def _drawn_by_hash(features: list[Any], n_rows: int, part: Part) -> Part:
    """The partition's share of a sample of a table of `n_rows`. Rows with equal features are drawn together."""
    hashes = _row_hashes(part.X[features]).to_numpy()
    return part.rows(is_sampled(hashes, n_rows))


def _first_rows(part: Part) -> Part:
    return _first_rows_of_several([part])


def _first_rows_of_several(parts: list[Part]) -> Part:
    return Part.joined(parts).rows(slice(_FIRST_ROWS_TRIED))
