"""Find the rows that belong together. This is done once, and all that splits or counts rows goes by the result."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from costopt._base.arrays import Ints
from costopt._base.labels import listed
from costopt._base.tables import Table, column_of, warned
from costopt._base.wording import column_type
from costopt.data.dataset import Dataset
from costopt.data.row_hashes import HashedRows, column_hashes
from costopt.data.schema.column_types import CategoryColumn
from costopt.data.schema.schema import Schema
from costopt.data.shared_columns import shared_columns
from costopt.validation.probe import Agreement

# Which columns could name a unit?

# Fewer values are taken for the levels of a category. As units they would leave each of five folds under six.
_FEWEST_VALUES = 30
# This share of the rows must repeat a value. A repeat lets a fold copy the labels of two rows at most, so fewer repeats
# can flatter the cost of only a tenth of the rows.
_LEAST_REPEATS = 0.05
# This share of the rows is half of a default fold. A value with more is a usual one, such as a default, and no unit.
_MOST_IN_A_UNIT = 0.1
# So is a value with mixed labels and this many times the rows of the typical one. That is a judgement.
_FAR_MORE_ROWS = 10
# A year of monthly rows is still few. A value with more may be a code that settles the label, and needs more proof.
_FEW_ROWS = 12

# Do the rows of one value share their label?

# These are ceilings on how often labels differ within a value, over how often they do between neighbouring values.
# Say that two classes are equally common, and that a share e of the rows lack their unit's label. Then 2e(1 − e) of the
# pairs differ within a unit and half of them between units, so the ratio is 4e(1 − e).
_NEVER = 0.05  # It allows e = 1.3%.
_HARDLY = 0.25  # It allows e = 6.7%.
_SELDOM = 0.5  # It allows e = 15%.
# Random labels must be expected to differ in so many pairs. By Poisson's law, they then differ in under half as many
# once in a thousand columns, and in under a quarter once in two million.
_FEWEST_DIFFERING_PAIRS = 30

# Does a feature belong to the unit, as a customer's age does?

# At most this share of pairs differ within a unit. A slip spoils two pairs, so it allows 1% of slips.
_SAME_WITHIN = 0.02
# Over this share differ between units, which is more than a feature of two values gives by chance.
_OTHER_BETWEEN = 0.5

# A class with over so many times another's copies per row may have been over-sampled. That is half way to doubling it.
_OVER_SAMPLED = 1.5
_MOSTLY_NUMBERS = 0.9  # Text sorts as numbers if this share of its values are numbers. The rest may be "unknown".


class Link(NamedTuple):
    """A reason for rows to stay together.

    Rows that are equal in these `columns` belong together, and have the same number among the `codes`. They
    `share_an_outcome` if they record one event, and so have one label.
    """

    columns: list[str]
    codes: Ints
    are_copies: bool
    share_an_outcome: bool


def with_units(data: Dataset, schema: Schema) -> tuple[Dataset, tuple[str, ...]]:
    """Find the rows that belong together, and give the dataset with its `groups` and `outcomes` set by them.

    Each has a number for every row, or is None. Rows of one group are not independent, as a customer's are not. Rows of
    one outcome record the same event, as copies do.

    It also gives a note for the user on each link that the user's own groups did not already cover.
    """
    categories = [name for name, kind in data.stated.kinds.items() if kind == "category"]
    groups = data.groups
    outcomes = None
    notes = []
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
        if link.are_copies:
            notes.append(_note_on_copies(link, data))
        else:
            notes.append(_note_on_shared_values(link, schema))
    return replace(data, groups=groups, outcomes=outcomes), tuple(notes)


def links_in(
    schema: Schema, table: Table, y: Ints, categories: Collection[str] = (), n_rows: int | None = None
) -> Iterator[Link]:
    """Yield each reason for rows to stay together: any copies, then any columns that name a unit, alone or together.

    A column that is named in `categories` never names a unit. The table may be a sample of one that has `n_rows`.
    """
    columns = {}
    if isinstance(table, pd.DataFrame):
        columns = {name: column_of(table, name) for name in schema.inputs.columns}
    n_distinct = {name: _count_values(cells) for name, cells in columns.items()}
    repeating = [name for name in columns if n_distinct[name] <= (1 - _LEAST_REPEATS) * len(y)]

    units = None
    unique_columns = {name: columns[name] for name in columns.keys() - repeating}
    link = _link_by_copies(schema, table, y, unique_columns, n_rows)
    if link is not None:
        units = link.codes
        yield link

    # An ignored column, which is not `required`, is the likeliest to be the unit's own name. So it comes first.
    for name in sorted(repeating, key=lambda name: name in schema.required):
        if name in categories or n_distinct[name] < _FEWEST_VALUES:
            continue
        link = _link_by(name, schema, table, y, units)
        if link is not None:
            units = _joined(units, link.codes)
            yield link

    features = {name: columns[name] for name in repeating if name in schema.required and name not in categories}
    # These are sets of columns in which far more pairs of rows are equal than chance explains.
    for names in shared_columns(features, n_distinct):
        link = _link_by_several(names, table, y, units)
        if link is not None:
            units = _joined(units, link.codes)
            yield link


def _link_by_copies(
    schema: Schema, table: Table, y: Ints, unique_columns: Mapping[str, pd.Series], n_rows: int | None
) -> Link | None:
    """The link between rows that are copies of each other, or None if chance explains those that are equal.

    `unique_columns` hardly ever repeat a value. Those of them that have no fractions are left out of the comparison.
    """
    # Copies may have been given new numbers, names or times, which only hide that they are copies.
    labelling = {name for name, cells in unique_columns.items() if not _has_fractions(cells)}
    compared = schema.without(labelling)
    if n_rows is None:
        n_rows = len(y)
    hashed = replace(HashedRows.of(compared, table, y), n_rows=n_rows)
    if not compared.required or not hashed.has_copies:
        return None
    codes, _ = pd.factorize(hashed.hashes)
    units = _numbered(_without_usual(codes, None))
    return Link(list(compared.required), units, are_copies=True, share_an_outcome=True)


class _Repeats(NamedTuple):
    """The evidence on whether a column's repeated values name units.

    `within`, `between` and `by_chance` are the shares of pairs of rows whose labels differ: for pairs with the same
    value, with neighbouring values, and drawn at random. `has_few_rows` says that the typical value has few rows.
    """

    pairs: Agreement
    within: float
    between: float
    by_chance: float
    has_few_rows: bool

    @classmethod
    def of(cls, codes: Ints, y: Ints, units: Ints | None) -> "_Repeats | None":
        """Measure how well labels agree among the rows of each code. A code of −1 leaves its row out.

        It gives None if too few values repeat, beyond the `units` that are known already, to show anything.
        """
        # A unit that is known already counts as one row, and a value that is left with one row shows nothing.
        codes = codes.copy()
        if units is not None:
            codes[pd.Index(units).duplicated()] = -1
        sizes = np.bincount(codes + 1)
        codes[sizes[codes + 1] < 2] = -1
        repeated_sizes = sizes[1:][sizes[1:] > 1]
        n_repeats = int((repeated_sizes - 1).sum())
        if len(repeated_sizes) < _FEWEST_VALUES or n_repeats < _LEAST_REPEATS * len(y):
            return None

        pairs = Agreement.of(codes)
        within, between = pairs.differing(y)
        shares = np.bincount(y[codes >= 0]) / np.count_nonzero(codes >= 0)
        by_chance = float(1 - shares @ shares)
        if by_chance * n_repeats < _FEWEST_DIFFERING_PAIRS:
            return None
        return cls(pairs, within, between, by_chance, bool(np.median(repeated_sizes) <= _FEW_ROWS))

    @property
    def neighbours_agree(self) -> bool:
        """Whether rows of neighbouring values differ in label less than half as often as random rows do.

        That is so for a measurement that settles the label, or a code that only one class has.
        """
        return self.between < self.by_chance / 2

    def differ_less(self, share: float) -> bool:
        """Whether labels differ within a value less than this share as often as between values."""
        return self.within < share * self.between


def _link_by(name: str, schema: Schema, table: Table, y: Ints, units: Ints | None) -> Link | None:
    """The link that this column makes, beyond the `units` that are known already.

    A column names a unit if rows of one value agree in their label, though rows of neighbouring values do not. Where
    that is less clear, some feature must bear it out.
    """
    cells = column_of(table, name)
    codes = _without_usual(_codes_in_order(cells), y)
    repeats = _Repeats.of(codes, y, units)
    if repeats is None:
        return None

    if repeats.neighbours_agree:
        # Units that were numbered in a file that is sorted by label agree with their neighbours too.
        is_numbering = repeats.has_few_rows and pd.Index(codes).is_monotonic_increasing
        may_name_a_unit = is_numbering and repeats.within < _NEVER * repeats.by_chance
        shares_an_outcome = True
    else:
        shares_an_outcome = repeats.differ_less(_NEVER)
        if shares_an_outcome and repeats.has_few_rows:
            return Link([name], _numbered(codes), are_copies=False, share_an_outcome=True)
        # A feature may be a code with a real effect, so it needs more agreement than an ignored column does.
        ceiling = _HARDLY if name in schema.by_name else _SELDOM
        may_name_a_unit = repeats.differ_less(ceiling)
    if may_name_a_unit and _has_a_constant_feature(name, repeats.pairs, schema, table):
        return Link([name], _numbered(codes), are_copies=False, share_an_outcome=shares_an_outcome)
    return None


def _link_by_several(names: Sequence[str], table: Table, y: Ints, units: Ints | None) -> Link | None:
    """The link that these columns make together, if rows that are equal in all of them share their label."""
    codes: Ints = np.zeros(len(y), np.int64)
    for name in names:
        in_order = _codes_in_order(column_of(table, name)) + 1
        codes = np.unique(codes * (in_order.max() + 1) + in_order, return_inverse=True)[1]
    codes = _without_usual(codes, y)
    repeats = _Repeats.of(codes, y, units)
    if repeats is None or repeats.neighbours_agree or not repeats.differ_less(_NEVER):
        return None
    return Link(list(names), _numbered(codes), are_copies=False, share_an_outcome=True)


def _has_a_constant_feature(name: str, pairs: Agreement, schema: Schema, table: Table) -> bool:
    """Whether some other feature is the same within each value, and differs between them, as a customer's age does."""
    features = schema.select(table)
    for column, hashes in zip(schema.columns, column_hashes(schema, features), strict=False):
        within, between = pairs.differing(hashes)
        if column.name != name and within < _SAME_WITHIN and between > _OTHER_BETWEEN:
            return True
    return False


def _share_their_labels(groups: Ints, y: Ints) -> bool:
    """Say whether the rows of a group nearly always have one label, as the monthly rows of one loan do."""
    # The groups are numbered anew at random, since those that are neighbours in a file may well agree.
    new_numbers = np.random.default_rng(0).permutation(groups.max() + 1)
    pairs = Agreement.of(new_numbers[groups])
    if not len(pairs.same[0]) or not len(pairs.neighbouring[0]):
        return False
    within, between = pairs.differing(y)
    return within < _NEVER * between


def _count_values(cells: pd.Series) -> int:
    """The number of distinct values among the cells."""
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
        keys = keys.astype(str)
        numbers = pd.to_numeric(keys, errors="coerce")
        if numbers.notna().mean() > _MOSTLY_NUMBERS:
            keys = numbers
    ranks = keys.rank(method="first", na_option="bottom").to_numpy(np.intp) - 1
    return np.append(ranks, -1)[codes]  # A gap's code is −1, which picks the appended −1.


def _without_usual(codes: Ints, y: Ints | None) -> Ints:
    """Put −1 in place of each code that is too common to name a unit.

    That is one which over a tenth of the rows have. Given `y`, it is also one whose labels differ and which has over
    ten times the rows of a typical repeated code.
    """
    sizes = np.bincount(codes + 1)  # The first is that of the gaps.
    is_usual = sizes > _MOST_IN_A_UNIT * len(codes)
    repeated_sizes = sizes[1:][sizes[1:] > 1]
    if y is not None and len(repeated_sizes):
        some_label = np.zeros(len(sizes), y.dtype)
        some_label[codes + 1] = y
        is_mixed = np.bincount(codes + 1, y != some_label[codes + 1]) > 0
        is_usual |= is_mixed & (sizes > _FAR_MORE_ROWS * np.median(repeated_sizes))
    return np.where(is_usual[codes + 1], -1, codes)


def _numbered(codes: Ints) -> Ints:
    """Number the codes from 0, with a new number for each −1. So 7, −1, 7, −1 gives 0, 1, 0, 2."""
    distinct_negatives = -1 - np.arange(len(codes))
    return pd.factorize(np.where(codes < 0, distinct_negatives, codes))[0]


def _joined(first: Ints | None, second: Ints) -> Ints:
    """Merge two numberings of units into one, in which rows are together if either numbering links them."""
    if first is None:
        return second
    n_rows = len(first)
    # Each row is an edge, from its unit in the first numbering to its unit in the second.
    edges = sparse.coo_matrix((np.ones(n_rows), (_numbered(first), n_rows + second)), (2 * n_rows, 2 * n_rows))
    _, components = connected_components(edges, directed=False)
    return pd.factorize(components[n_rows + second])[0]


def _count(units: Ints) -> int:
    return len(np.unique(units))


def _can_be_split(joined: Ints, groups: Ints) -> bool:
    """Whether folds can be drawn from the `joined` groups: none is over a tenth of the rows and larger than before."""
    largest = np.bincount(joined).max()
    return bool(largest <= max(_MOST_IN_A_UNIT * len(joined), np.bincount(groups).max()))


def _note_on_shared_values(link: Link, schema: Schema) -> str:
    """Word a note on a link by columns. It is a warning too if the column might be a category after all."""
    note = (
        f"Rows with the same {listed(link.columns)} share their label, as the lines of one order do. "
        f"So the {len(link.codes):,} rows count as {_count(link.codes):,}, each of which was kept on one side of "
        "every fold."
    )
    name = link.columns[0]
    if len(link.columns) == 1 and isinstance(schema.by_name.get(name), CategoryColumn):
        note += " If new rows will have these very values, pass " + column_type(name, "category") + "."
        warned([note])
    return note


def _note_on_copies(link: Link, data: Dataset) -> str:
    """Word a note on copied rows. It is a warning too if one class seems to have been over-sampled."""
    _, originals = np.unique(link.codes, return_index=True)
    note = (
        f"The {len(data.y):,} rows are copies of {len(originals):,}, as after a join, so copies were kept in one fold."
    )
    n_originals = np.bincount(data.y[originals], minlength=data.y.max() + 1)
    copies_by_class = np.bincount(data.y) / np.maximum(n_originals, 1)
    fewest_copies = copies_by_class[copies_by_class > 0].min()
    if data.groups is None and copies_by_class.max() > _OVER_SAMPLED * fewest_copies:
        label = data.matrix.classes[copies_by_class.argmax()]
        note += (
            f" Most are of the class {label!r}. If it was over-sampled, drop the copies: the costs do that job, and "
            "the model and its estimate are for the mix that they were given."
        )
        warned([note])
    return note
