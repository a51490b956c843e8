"""A split's rows as a learner gets them. Whatever is learnt from cells is learnt here, from the training rows alone."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy import sparse

from costopt._base.arrays import Floats, Ints, take
from costopt._base.tables import take_rows
from costopt.data.features.derived import Step
from costopt.data.features.encoding import Encoder, Reading, Values
from costopt.data.features.preprocessing import Features, Preprocessor, fit_preprocessed
from costopt.data.schema.column_types import CategoryColumn
from costopt.data.schema.schema import Schema
from costopt.data.units import FEWEST_UNITS
from costopt.learners.derived.choosing import choose_derived, fitted_on, refitted, sample_to_choose_on
from costopt.learners.derived.training_rows import TrainingRows
from costopt.learners.derived.word_scores import fit_words
from costopt.learners.verdicts import Verdicts
from costopt.model.members.estimator import is_left_unread, plain_features
from costopt.validation.sampling import sample_by_class
from costopt.validation.scheme import Validation
from costopt.validation.splits import Split


@dataclass(frozen=True, eq=False)
class MatrixRows:
    """Some rows of a matrix. Folds share one matrix and cut their rows from it only while they need them.

    `derived` has these rows' derived columns, which differ from fold to fold. So do the `recodings`: by column, they
    turn a level that is too rare in this fold into the code for rare levels.
    """

    values: Values
    positions: Ints
    recodings: Mapping[int, Floats] = field(default_factory=dict)
    derived: Floats | None = None

    @classmethod
    def all_of(cls, values: Values) -> "MatrixRows":
        return cls(values, np.arange(values.shape[0]))

    @property
    def n_rows(self) -> int:
        return len(self.positions)

    @property
    def cells_per_row(self) -> int:
        """About how many values a row stores. For a sparse matrix, that is the mean number of its entries."""
        if sparse.issparse(self.values):
            return int(self.values.nnz // self.values.shape[0] + 1)
        if self.derived is None:
            return int(self.values.shape[1])
        return int(self.values.shape[1] + self.derived.shape[1])

    def plain_columns(self) -> Values:
        """A copy of these rows of the shared matrix, without the derived columns."""
        values = take_rows(self.values, self.positions)
        for column, recoding in self.recodings.items():
            has_code = ~np.isnan(values[:, column])
            values[has_code, column] = recoding[values[has_code, column].astype(np.intp)]
        return values

    def cut(self) -> Values:
        """Cut these rows out of the shared matrix as a copy, with their derived columns."""
        if self.derived is None:
            return self.plain_columns()
        return np.hstack([self.plain_columns(), self.derived])

    def beside(self, columns: Floats) -> "MatrixRows":
        """These rows with more derived columns."""
        blocks = [columns] if self.derived is None else [self.derived, columns]
        return replace(self, derived=np.hstack(blocks, dtype=self.values.dtype))

    def rows(self, rows: Ints) -> "MatrixRows":
        return replace(self, positions=self.positions[rows], derived=take(self.derived, rows))


@dataclass(frozen=True, eq=False)
class Fold:
    """A split's rows as matrices, with the features that made them.

    `multiples` says how many rows each training row stands for, if they are a sample.

    `replaced` are the columns that derived ones stand in for. If the fold `is_reused`, a learner may keep in `cache`
    whatever it would otherwise build again for each trial. That never leaves the process.
    """

    split: Split
    features: Features
    train: MatrixRows
    held: MatrixRows
    multiples: Floats | None = None
    replaced: tuple[int, ...] = ()
    is_reused: bool = True
    cache: dict[str, Any] = field(default_factory=dict, init=False)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"cache": {}}

    @property
    def size(self) -> int:
        """The number of training rows before any sampling."""
        if self.multiples is None:
            return len(self.split.train)
        return round(float(self.multiples.sum()))

    def weights(self, of_all_rows: Floats | None) -> Floats:
        """The training rows' weights, from those of all the rows."""
        weights: Floats = np.ones(len(self.split.train))
        if of_all_rows is not None:
            weights = of_all_rows[self.split.train]
        if self.multiples is None:
            return weights
        return weights * self.multiples

    def sampled(self, n_rows: int, y: Ints, seed: int) -> "Fold":
        """This fold with about `n_rows` training rows."""
        if n_rows >= len(self.split.train):
            return self
        kept, multiples = sample_by_class(y[self.split.train], n_rows, seed)
        if self.multiples is not None:
            multiples = multiples * self.multiples[kept]
        split = Split(self.split.train[kept], self.split.held)
        return replace(self, split=split, train=self.train.rows(kept), multiples=multiples)

    def with_step(self, step: Step, train: Floats, held: Floats) -> "Fold":
        """This fold with one more derived step, whose columns are `train` and `held`."""
        features = self.features.with_steps([step])
        return replace(self, features=features, train=self.train.beside(train), held=self.held.beside(held))


class FoldMaker:
    """It reads the table once, and makes any split's fold from that. A preprocessor is fitted for each split."""

    def __init__(self, validation: Validation, schema: Schema, preprocessor: Preprocessor | None, seed: int) -> None:
        self.validation = validation
        self._schema = schema
        self._preprocessor = preprocessor
        self._seed = seed
        self.verdicts = Verdicts()  # They say which dates and codes tell nothing, and which spans between dates tell.
        if preprocessor is not None:
            return
        self._features = plain_features(schema)
        table = schema.select(validation.data.table)
        if is_left_unread(schema):  # A wrapped classifier reads the columns itself, so none is encoded or probed.
            self._reading = Reading(self._features.transform(table, schema), {})
        else:
            self._reading = schema.encoder.read(table)
            self.verdicts = Verdicts.of(validation, schema.encoder, self._reading)

    def plain(self, split: Split, n_rows: int) -> Fold:
        """Make the split's fold, with at most `n_rows` to train on.

        It has the derived columns that every trial gets: the spans between dates, and the scores of text.
        """
        if self._preprocessor is not None:
            return self._preprocessed(split).sampled(n_rows, self.validation.data.y, self._seed)
        values = self._reading.values
        fold = Fold(split, self._features, MatrixRows(values, split.train), MatrixRows(values, split.held))
        fold = fold.sampled(n_rows, self.validation.data.y, self._seed)
        recodings = self._recodings(fold.split.train)
        fold = replace(fold, train=replace(fold.train, recodings=recodings))
        fold = replace(fold, held=replace(fold.held, recodings=recodings))

        train_cells = self._cells_of(fold.split.train)
        held_cells = self._cells_of(fold.split.held)
        # A step is called with a matrix and cells. These two kinds read only the cells, so they get None for the first.
        for span in self.verdicts.spans:
            fold = fold.with_step(span, span(None, train_cells), span(None, held_cells))
        for column in self._schema.encoder.text_columns:
            words, cross_fitted = fit_words(column, train_cells[column], self.labelled(fold))
            fold = fold.with_step(words, cross_fitted(), words(None, held_cells))
        return fold

    def derived(self, fold: Fold, apart: Sequence[int]) -> Fold:
        """The fold with its most useful derived columns. Nothing is derived from the columns `apart`."""
        rows = self.labelled(fold)
        encoder = fold.features.encoder
        positions, sample = sample_to_choose_on(rows)
        chosen = choose_derived(fold.train.rows(positions).cut(), encoder, sample, apart, self.verdicts.idle_codes)
        train = Reading(fold.train.plain_columns(), {})
        held = Reading(fold.held.plain_columns(), {})
        for unfitted in chosen.steps:
            step, columns = fitted_on(unfitted, train, rows, encoder)
            fold = fold.with_step(step, columns, encoder.columns_of(step, held))
        return replace(fold, replaced=tuple(chosen.replaced))

    def refitted_on(self, fold: Fold, kept: Ints) -> Encoder:
        """The fold's encoder, with all that it learns from labels taken from these of its training rows."""
        encoder = fold.features.encoder
        if not len(kept):
            return encoder
        rows = self.labelled(fold).rows(kept)
        reading = Reading(fold.train.rows(kept).plain_columns(), self._cells_of(fold.split.train[kept]))
        return replace(encoder, steps=tuple(refitted(step, reading, rows, encoder) for step in encoder.steps))

    def held_with_fewer_rows(self, fold: Fold, share: float) -> Values:
        """The held-out matrix, with all that is learnt from labels taken from a share of the training units."""
        encoder = self.refitted_on(fold, self.validation.some_units(fold.split.train, share))
        return encoder.derive(Reading(fold.held.plain_columns(), self._cells_of(fold.split.held)))

    def labelled(self, fold: Fold) -> TrainingRows:
        """The fold's training rows, with their labels and weights."""
        weights = fold.weights(self.validation.data.weights)
        return TrainingRows.of(self.validation, fold.split.train, weights, self._seed)

    def _cells_of(self, rows: Ints) -> dict[int, Any]:
        """These rows of the columns that are kept as cells: text, and exact dates."""
        return {position: cells[rows] for position, cells in self._reading.cells.items()}

    def _recodings(self, train: Ints) -> dict[int, Floats]:
        """Map each category's codes, by its column, to those that a model of the `train` rows would give.

        A level that too few of these rows' units have gets the code for rare levels. A column with no such level is
        left out.
        """
        recodings = {}
        units = self.validation.data.units.rows(train)
        for position, column in enumerate(self._schema.columns):
            if not isinstance(column, CategoryColumn) or column.rare is None:
                continue
            codes = np.nan_to_num(self._reading.values[train, position], nan=-1).astype(np.intp)
            is_known = units.per_code(codes, len(column.coded)) >= FEWEST_UNITS
            if not is_known.all():
                recodings[position] = np.where(is_known, np.arange(len(is_known)), column.rare).astype(np.float32)
        return recodings

    def _preprocessed(self, split: Split) -> Fold:
        """The split's fold, from a preprocessor that is fitted on its training rows."""
        assert self._preprocessor is not None
        data = self.validation.data
        schema = self._schema
        table = schema.select(data.table)
        features, train = fit_preprocessed(
            self._preprocessor, take_rows(table, split.train), data.labels[split.train], schema, self._seed
        )
        held = features.transform(take_rows(table, split.held), schema)
        return Fold(split, features, MatrixRows.all_of(train), MatrixRows.all_of(held))
