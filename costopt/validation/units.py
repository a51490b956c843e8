"""Find the rows that belong together. This is done once, and all that splits or counts rows goes by the result."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from costopt._base.arrays import Ints
from costopt._base.tables import Table, column_of, warned
from costopt._base.wording import column_type
from costopt.data.dataset import Dataset
from costopt.data.row_hashes import HashedRows, column_hashes
from costopt.data.schema.column_types import CategoryColumn
from costopt.data.schema.schema import Schema
from costopt.validation.probe import Agreement

_FEWEST_UNITS = 30  # Fewer values are the levels of a category, and too few to draw folds from.
_LEAST_REPEATS = 0.05  # Of the rows. Fewer lower the cost by less than its interval could show.
_MOST_IN_A_UNIT = 0.1  # Of the rows. A value that more of them share is a usual one, such as a default.
_FEW_ROWS = 12  # A value with more rows may be a code that settles the label, so it needs more evidence.
# How often the labels differ within a value, over how often they differ between neighbouring values.
_NEVER, _SELDOM = 0.05, 0.5
_OVER_SAMPLED = 1.5  # One class has so many times the copies of another.


class Link(NamedTuple):
    """Rows that are equal in these `columns` belong together, and have the same number among the `codes`."""

    columns: list[str]
    codes: Ints
    are_copies: bool
    share_an_outcome: bool


def with_units(data: Dataset, schema: Schema) -> tuple[Dataset, tuple[str, ...]]:
    """The rows with their outcomes and their joined groups, and a note on each kind of link that was found."""
    categories = [name for name, kind in data.stated.kinds.items() if kind == "category"]
    groups, outcomes, notes = data.groups, None, []
    if groups is not None and _share_their_labels(groups, data.y):
        outcomes = groups
    for link in links_in(schema, data.table, data.y, categories):
        if link.share_an_outcome:
            outcomes = _joined(outcomes, link.codes)
        joined = _joined(groups, link.codes)
        if groups is not None and _count(joined) == _count(groups):
            continue  # The link lies within the groups.
        # Copies in several groups can chain them all together. They are then only kept out of each other's training.
        if groups is None or _can_be_split(joined, groups):
            groups = joined
        notes.append(_in_words(link, data, schema))
    return replace(data, groups=groups, outcomes=outcomes), tuple(notes)


def links_in(
    schema: Schema, table: Table, y: Ints, categories: Collection[str] = (), n_rows: int | None = None
) -> Iterator[Link]:
    """Any copies, and then any columns that name a unit. The table may be a sample of one of `n_rows`."""
    columns = {name: column_of(table, name) for name in schema.inputs.columns if isinstance(table, pd.DataFrame)}
    n_distinct = {name: _count_values(cells) for name, cells in columns.items()}
    repeating = [name for name in columns if n_distinct[name] <= (1 - _LEAST_REPEATS) * len(y)]

    # Copies may have been given numbers, names or times of their own, which only hide that they are copies.
    labelling = {name for name in columns.keys() - repeating if not _has_fractions(columns[name])}
    compared = schema.without(labelling)
    hashed = replace(HashedRows.of(compared, table, y), n_rows=n_rows or len(y))
    units = None
    if compared.required and hashed.has_copies:
        units = _numbered(_without_usual(pd.factorize(hashed.hashes)[0], None))
        yield Link(list(compared.required), units, True, True)

    # An ignored column is the likeliest to be the unit's own name, so it comes first.
    for name in sorted(repeating, key=lambda name: name in schema.required):
        if name in categories or n_distinct[name] < _FEWEST_UNITS:
            continue
        link = _link_by(name, schema, table, y, units)
        if link is not None:
            units = _joined(units, link.codes)
            yield link


def _link_by(name: str, schema: Schema, table: Table, y: Ints, units: Ints | None) -> Link | None:
    """The link that this column makes, beyond the `units` that are known already.

    A column names a unit if rows of one value agree in their label, though rows of neighbouring values do not. A
    measurement that settles the label, or a code that only one class has, fails the second test.
    """
    codes = _without_usual(_codes_in_order(column_of(table, name)), y)
    beyond = codes.copy()
    if units is not None:
        beyond[pd.Index(units).duplicated()] = -1
    sizes = np.bincount(beyond + 1)
    beyond[sizes[beyond + 1] < 2] = -1
    sizes = sizes[1:][sizes[1:] > 1]
    n_repeats = int((sizes - 1).sum())
    if len(sizes) < _FEWEST_UNITS or n_repeats < _LEAST_REPEATS * len(y):
        return None

    pairs = Agreement.of(beyond)
    within, between = pairs.differing(y)
    shares = np.bincount(y[beyond >= 0]) / np.count_nonzero(beyond >= 0)
    by_chance = 1 - shares @ shares
    if between < by_chance / 2 or between * n_repeats < _FEWEST_UNITS or within >= _SELDOM * between:
        return None

    never_differs = within < _NEVER * between
    if never_differs and np.median(sizes) <= _FEW_ROWS:
        return Link([name], _numbered(codes), False, True)
    column = schema.by_name.get(name)
    is_read_by_level = isinstance(column, CategoryColumn) and bool(column.levels)
    if (column is None or (never_differs and not is_read_by_level)) and _marks_a_feature(name, pairs, schema, table):
        return Link([name], _numbered(codes), False, never_differs)
    return None


def _marks_a_feature(name: str, pairs: Agreement, schema: Schema, table: Table) -> bool:
    """Whether some other feature is the same within each value, and differs between them, as a customer's age does."""
    features = schema.select(table)
    for column, hashes in zip(schema.columns, column_hashes(schema, features), strict=False):
        within, between = pairs.differing(hashes)
        if column.name != name and within < 0.02 and between > 0.5:
            return True
    return False


def _share_their_labels(groups: Ints, y: Ints) -> bool:
    pairs = Agreement.of(np.random.default_rng(0).permutation(groups.max() + 1)[groups])
    if not len(pairs.same[0]) or not len(pairs.neighbouring[0]):
        return False
    within, between = pairs.differing(y)
    return within < _NEVER * between


def _count_values(cells: pd.Series) -> int:
    if isinstance(cells.dtype, np.dtype) and cells.dtype.kind in "iuf":
        in_order = np.sort(cells.to_numpy())  # That is several times faster than hashing them.
        return 1 + int(np.count_nonzero(in_order[1:] > in_order[:-1]))
    try:
        return int(cells.nunique())
    except TypeError:  # An ignored column may hold lists.
        return len(cells)


def _has_fractions(cells: pd.Series) -> bool:
    return cells.dtype.kind == "f" and bool((cells % 1 > 0).any())


def _codes_in_order(cells: pd.Series) -> Ints:
    """Each cell's position among the sorted values, or −1 for a gap. Numbers that came as text sort as numbers."""
    codes, values = pd.factorize(cells)
    keys: Any = pd.Series(values)
    if keys.dtype.kind not in "iufmM":
        numbers = pd.to_numeric(keys.astype(str), errors="coerce")
        keys = numbers if numbers.notna().mean() > 0.9 else keys.astype(str)
    ranks = keys.rank(method="first", na_option="bottom").to_numpy(np.intp) - 1
    return np.append(ranks, -1)[codes]


def _without_usual(codes: Ints, y: Ints | None) -> Ints:
    """With −1 for a value that names nobody: one that a tenth of the rows have, or a large one whose labels differ."""
    sizes = np.bincount(codes + 1)
    is_usual = sizes > _MOST_IN_A_UNIT * len(codes)
    if y is not None and (sizes[1:] > 1).any():
        some_label = np.zeros(len(sizes), y.dtype)
        some_label[codes + 1] = y
        is_mixed = np.bincount(codes + 1, y != some_label[codes + 1]) > 0
        is_usual |= is_mixed & (sizes > 10 * np.median(sizes[1:][sizes[1:] > 1]))
    return np.where(is_usual[codes + 1], -1, codes)


def _numbered(codes: Ints) -> Ints:
    """Numbers from 0. Each row whose code is −1 gets one of its own."""
    return pd.factorize(np.where(codes < 0, -1 - np.arange(len(codes)), codes))[0]


def _joined(first: Ints | None, second: Ints) -> Ints:
    """Units in which any two rows are together that are together in either numbering."""
    if first is None:
        return second
    n_rows = len(first)
    edges = sparse.coo_matrix((np.ones(n_rows), (_numbered(first), n_rows + second)), (2 * n_rows, 2 * n_rows))
    return pd.factorize(connected_components(edges, directed=False)[1][n_rows + second])[0]


def _count(units: Ints) -> int:
    return len(np.unique(units))


def _can_be_split(joined: Ints, groups: Ints) -> bool:
    largest = np.bincount(joined).max()
    return bool(largest <= max(_MOST_IN_A_UNIT * len(joined), np.bincount(groups).max()))


def _in_words(link: Link, data: Dataset, schema: Schema) -> str:
    n_rows, n_units = len(data.y), _count(link.codes)
    if not link.are_copies:
        (name,) = link.columns
        note = (
            f"Rows with the same {name!r} share their label, as the lines of one order do. So the {n_rows:,} rows "
            f"count as {n_units:,}, each of which was kept on one side of every fold."
        )
        if isinstance(schema.by_name.get(name), CategoryColumn):
            note += " If new rows will have these very values, pass " + column_type(name, "category") + "."
            warned([note])
        return note
    note = f"The {n_rows:,} rows are copies of {n_units:,}, as after a join, so copies were kept in one fold."
    originals = np.unique(link.codes, return_index=True)[1]
    copies = np.bincount(data.y) / np.maximum(np.bincount(data.y[originals], minlength=data.y.max() + 1), 1)
    if data.groups is None and copies.max() > _OVER_SAMPLED * copies[copies > 0].min():
        note += (
            f" Most are of the class {data.matrix.classes[copies.argmax()]!r}. If it was over-sampled, drop the "
            "copies: the costs do that job, and the model and its estimate are for the mix that they were given."
        )
        warned([note])
    return note
