"""Fit derived columns on a fold's training rows. Those that use labels are cross-fitted, so no row gets its own."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
import xgboost as xgb
from scipy import sparse

from costopt._base.arrays import Floats, Ints
from costopt._base.words import terms_of, words_of
from costopt.data.features.derived import Arithmetic, Codes, Directions, Step, Texts, Words, keys_of_codes
from costopt.data.features.encoding import Encoder, hiding
from costopt.data.schema.column_types import NumberColumn
from costopt.data.units import Units
from costopt.validation.sampling import sample_by_class
from costopt.validation.scheme import Validation
from costopt.validation.splits import Split

MOST_DERIVED = 16  # Besides those of text. More made trials slower, and the models no cheaper.
_MOST_TERMS, _MOST_TERM_WEIGHTS, _MOST_KEYS, _MOST_RATES = 50_000, 500_000, 200_000, 10
_MOST_ROWS_TO_CHOOSE = 12_000
# So many columns are tried as codes, in pairs of codes, in arithmetic and in directions, and so many directions.
_N_CODES, _N_PAIRED, _N_COMBINED, _N_MIXED, _N_DIRECTIONS = 32, 6, 9, 60, 20
_WORD_C = (0.5, 20)  # Each class gets two scores: one from the common words, and one that trusts rare ones too.
_SMOOTHING = 3  # A code's rates count so many rows of the overall mix.
_FEW_LEVELS, _FEW_NUMBERS = 4, 10  # Trees tell so few apart by themselves.
_MANY_LEVELS = 30  # Trees overfit a category with more, so they get only its rates.
_LEAST_LOADING = 0.1  # Smaller ones are dropped, so that a direction stands for few columns.


@dataclass(frozen=True, eq=False)
class Labelled:
    """Some of a study's rows, to learn from. `places` are theirs in the table, and `weights` have a mean of 1."""

    validation: Validation
    places: Ints
    y: Ints
    weights: Floats
    n_classes: int
    seed: int

    @classmethod
    def of(cls, validation: Validation, places: Ints, weights: Floats, seed: int) -> "Labelled":
        data = validation.data
        return cls(validation, places, data.y[places], weights / weights.mean(), len(data.scale), seed)

    @property
    def units(self) -> Units:
        return self.validation.data.units.rows(self.places)

    def rows(self, rows: Ints, multiples: Any = 1) -> "Labelled":
        weights = self.weights[rows] * multiples
        return replace(self, places=self.places[rows], y=self.y[rows], weights=weights / weights.mean())

    @cached_property
    def inner_splits(self) -> list[Split]:
        return self.validation.inner_splits(self.places, self.seed)

    def cross_fitted(self, outputs: Callable[[Ints, Ints], Floats]) -> Floats:
        """Each row's `outputs(known, asked)`, from the rows that the scheme lets it learn from."""
        by_split = np.concatenate([outputs(*split) for split in self.inner_splits])
        return by_split[np.argsort(np.concatenate([split.held for split in self.inner_splits]))]


def fit_words(column: int, cells: Any, rows: Labelled) -> tuple[Words, Callable[[], Floats]]:
    """The step, and what gives its columns for these rows."""
    from sklearn.feature_extraction.text import CountVectorizer
    from sklearn.linear_model import LogisticRegression

    scored = [1] if rows.n_classes == 2 else list(range(rows.n_classes))
    most = min(_MOST_TERMS, _MOST_TERM_WEIGHTS // len(scored) // len(_WORD_C))
    counter = CountVectorizer(analyzer=terms_of, min_df=2, max_features=most, dtype=float)
    try:
        counts, terms = counter.fit_transform(cells), counter.get_feature_names_out().tolist()
    except ValueError:  # No two cells share a term.
        counts, terms = sparse.csr_matrix((len(cells), 1)), ["_"]
    idf = np.log((1 + len(cells)) / (1 + np.bincount(counts.indices, minlength=len(terms)))) + 1
    scaled = (sparse.diags(1 / np.sqrt(counts @ idf**2 + 1)) @ counts @ sparse.diags(idf)).tocsr()

    def weights_from(known: Ints) -> Floats:
        """By term and score. A class that is too rare among these rows gets zeros."""
        found = np.zeros((len(terms), len(_WORD_C), len(scored)))
        for at, label in enumerate(scored):
            if 1 < (is_own := rows.y[known] == label).sum() < len(known) - 1:
                model = LogisticRegression(solver="newton-cg", tol=1e-3, warm_start=True)
                for which, c in enumerate(_WORD_C):
                    found[:, which, at] = model.fit(scaled[known], is_own, c * rows.weights[known]).coef_[0]
        return found.reshape(len(terms), -1)

    def columns() -> Floats:
        scores = rows.cross_fitted(lambda known, asked: scaled[asked] @ weights_from(known))
        return np.column_stack([scores, [len(words_of(cell)) for cell in cells]])

    step = Words(column, terms, np.column_stack([weights_from(np.arange(len(cells))) * idf[:, None], idf**2]))
    return step, columns


def fit_derived(
    values: Floats, encoder: Encoder, apart: Sequence[int], rows: Labelled
) -> tuple[list[Step], Floats, list[int]]:
    """The steps, their columns for these rows, and the categories that those replace.

    `values` has the encoder's columns, those of text too. Nothing is derived from the columns `apart`.
    Many columns are tried on a sample, and those that a few trees gain most from are kept.
    """
    at, multiples = sample_by_class(rows.y, _MOST_ROWS_TO_CHOOSE, rows.seed)
    some, sample = values[at].astype(float), rows.rows(at, multiples)
    codes, pairable, numbers = _roles(some, encoder, apart)
    replaced = [column for column in codes if len(encoder.levels.get(column, ())) > _MANY_LEVELS]
    given, width = hiding(some, tuple(replaced)), values.shape[1]

    singles, columns = _fit_codes(some, [(one, one) for one in codes], None, sample)
    gains: Any = np.bincount(np.append(np.arange(width), singles.left), _gains([given, columns], encoder, sample, 5))
    pairable, numbers = (sorted(own, key=lambda column: -gains[column]) for own in (pairable, numbers))

    pairs, of_pairs = _fit_codes(some, list(combinations(pairable[:_N_PAIRED], 2)), None, sample)
    sums = [(*pair, operator) for pair in combinations(numbers[:_N_COMBINED], 2) for operator in range(3)]
    arithmetic = _arithmetic(some, sums)
    directions = _fit_directions(some, numbers[:_N_MIXED], sample.weights)
    with np.errstate(all="ignore"):
        tried = [np.hstack([columns, of_pairs]), arithmetic(some, {}), directions(some, {})]
    gains = _gains([given, *tried], encoder, sample, 10)[width:]
    is_kept = (gains > 0) & (np.argsort(np.argsort(-gains, kind="stable")) < MOST_DERIVED)
    of_codes, of_sums, of_directions = np.split(is_kept, np.cumsum([one.shape[1] for one in tried])[:-1])

    left, right, parts = (
        np.append(getattr(singles, name), getattr(pairs, name))[of_codes] for name in ("left", "right", "part")
    )
    exact = values.astype(float)
    kept, columns = _fit_codes(exact, list(zip(left, right, strict=True)), parts, rows)
    others = [
        _arithmetic(some, np.array(sums)[of_sums]),
        replace(directions, loadings=directions.loadings[:, of_directions]),
    ]
    with np.errstate(all="ignore"):
        columns = np.hstack([columns, *(step(exact, {}) for step in others)])
    return [step for step in (kept, *others) if step.inputs], columns, replaced


def refitted(step: Step, values: Floats, texts: Texts, rows: Labelled) -> Step:
    """The same columns, with what they learn from labels taken from these rows."""
    if isinstance(step, Words):
        return fit_words(step.column, texts[step.column], rows)[0]
    if isinstance(step, Codes):
        return _fit_codes(values.astype(float), list(zip(step.left, step.right, strict=True)), step.part, rows)[0]
    return step


def _roles(values: Floats, encoder: Encoder, apart: Sequence[int]) -> tuple[list[int], list[int], list[int]]:
    """The columns that may be codes, that may be codes in a pair, and that may be measurements."""
    counts, pairable, numbers = dict[int, int](), [], []
    for at in (at for at in range(encoder.n_own) if at not in apart):
        distinct = np.unique(values[~np.isnan(values[:, at]), at])
        own = encoder.columns[at] if at < len(encoder.columns) else None  # The others are weekdays and hours.
        is_whole = own is None or isinstance(own, NumberColumn) and (bool(own.knots) or not (distinct % 1).any())
        if len(distinct) > 1 and (at in encoder.levels or is_whole and len(distinct) < 0.7 * len(values)):
            pairable.append(at)
            counts |= (
                {at: len(distinct)} if len(distinct) > (_FEW_LEVELS if at in encoder.levels else _FEW_NUMBERS) else {}
            )
        if len(distinct) > 2 and own is not None and at not in encoder.levels:
            numbers.append(at)
    return sorted(counts, key=lambda at: -counts[at])[:_N_CODES], pairable, numbers


def _fit_codes(values: Floats, pairs: list[Any], parts: Any, rows: Labelled) -> tuple[Codes, Floats]:
    """A column for each pair and its part, or with no `parts` for each pair and every part."""
    shares = np.bincount(rows.y, rows.weights, rows.n_classes) / len(rows.y)
    classes = np.array([1]) if rows.n_classes == 2 else np.sort(np.argsort(-shares, kind="stable")[:_MOST_RATES])
    distinct, tags = np.unique(np.array(pairs, int).reshape(-1, 2), axis=0, return_inverse=True)
    if parts is None:
        tags, parts = np.repeat(tags, len(classes) + 1), np.tile(np.arange(len(classes) + 1), len(pairs))
    left, right = distinct.T
    keys, key_of = np.unique(keys_of_codes(values, left, right, np.arange(len(left))), return_inverse=True)
    key_of, tags = key_of.reshape(len(values), len(left)), tags.ravel()

    is_shared = {at: pd.Series(values[:, at]).duplicated(keep=False).to_numpy() for at in distinct.ravel()}
    fewest = np.full(len(keys), 2)  # A value that only one row has may be somebody's number, and is never stored.
    for tag in np.flatnonzero(left != right):
        fewest[key_of[is_shared[left[tag]] & is_shared[right[tag]], tag]] = 1

    def table_from(known: Ints) -> tuple[Floats, Any]:
        """A row for unknown codes and one for each key. Also which keys have enough rows to be known."""
        cells, y, weights = key_of[known].ravel(), *(np.repeat(one[known], len(left)) for one in (rows.y, rows.weights))
        counts = np.bincount(cells, minlength=len(keys))
        is_known = (counts >= fewest) & (
            counts >= (np.sort(counts)[-_MOST_KEYS - 1] + 1 if len(keys) > _MOST_KEYS else 0)
        )
        sums = np.bincount(
            (cells + 1) * rows.n_classes + y, weights * is_known[cells], (len(keys) + 1) * rows.n_classes
        )
        sums, whole = sums.reshape(-1, rows.n_classes), rows.weights[known].sum()
        usual = (np.bincount(rows.y[known], rows.weights[known], rows.n_classes) + 0.5) / (whole + rows.n_classes / 2)
        totals = sums.sum(axis=1, keepdims=True)
        rates = (sums + _SMOOTHING * usual)[:, classes] / (totals + _SMOOTHING)
        return np.hstack([rates - usual[classes], totals / max(whole, 1)]), is_known

    columns = rows.cross_fitted(lambda known, asked: table_from(known)[0][key_of[asked][:, tags] + 1, parts])
    table, is_known = table_from(np.arange(len(values)))
    return Codes(left[tags], right[tags], tags, parts, keys[is_known], table[np.append(True, is_known)]), columns


def _arithmetic(values: Floats, sums: Any) -> Arithmetic:
    left, right, operator = np.array(sums, int).reshape(-1, 3).T
    medians = {at: np.nanmedian(values[:, at]) for at in {*left, *right}}
    return Arithmetic(
        left, right, operator, np.array([[medians[at] for at in pair] for pair in zip(left, right, strict=True)])
    )


def _fit_directions(values: Floats, numbers: list[int], weights: Floats) -> Directions:
    columns = np.array(numbers if len(numbers) > 2 else [], int)
    low, centre, high = np.nanquantile(values[:, columns], [0.01, 0.5, 0.99], axis=0).reshape(3, -1)
    step = Directions(columns, low, high, centre, np.ones(len(columns)), np.eye(len(columns)))
    if not len(columns):
        return step
    covariance = np.cov(step(values, {}), rowvar=False, aweights=weights, ddof=0)
    scale = np.where(covariance.diagonal() > 0, np.sqrt(covariance.diagonal()), 1)
    loadings = np.linalg.eigh(covariance / np.outer(scale, scale))[1][:, ::-1][:, :_N_DIRECTIONS]
    loadings *= np.sign(loadings[np.abs(loadings).argmax(axis=0), np.arange(loadings.shape[1])])
    return replace(step, scale=scale, loadings=loadings * (np.abs(loadings) >= _LEAST_LOADING))


def _gains(blocks: list[Floats], encoder: Encoder, rows: Labelled, rounds: int) -> Floats:
    """What a few quick trees gain from each column."""
    values = np.hstack(blocks)
    types = ["c" if at in encoder.levels else "q" for at in range(values.shape[1])]
    options: Any = {"feature_types": types, "enable_categorical": True, "max_bin": 32, "nthread": 1}
    matrix = xgb.QuantileDMatrix(values.astype(np.float32), rows.y, weight=rows.weights, **options)
    parameters = {"max_depth": 5, "max_bin": 32, "colsample_bynode": 0.4, "lambda": 5, "nthread": 1, "seed": rows.seed}
    goal = (
        {"objective": "multi:softprob", "num_class": rows.n_classes}
        if rows.n_classes > 2
        else {"objective": "binary:logistic"}
    )
    booster = xgb.Booster(parameters | goal | {"base_score": 0.5, "seed_per_iteration": True}, [matrix])
    for done in range(rounds):
        booster.update(matrix, done)
    gains = booster.get_score(importance_type="total_gain")
    return np.array([gains.get(f"f{at}", 0.0) for at in range(values.shape[1])])
