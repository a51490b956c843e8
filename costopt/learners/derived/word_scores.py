"""Fit the scores of a column of free text: linear classifiers of its terms.

A text's *items* are its words and its pairs of neighbouring words. A *term* is what gets a weight: an item, or a piece
of a word. `FOLDED` reads words without their case.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow.compute as pc
from scipy import sparse

from costopt._base.arrays import Floats, Ints, Mask
from costopt._base.words import FOLDED
from costopt.data.features.derived import Words
from costopt.data.features.notes import Notes
from costopt.data.units import FEWEST_UNITS
from costopt.learners.derived.training_rows import TrainingRows
from costopt.validation.probe import EARNS
from costopt.validation.sampling import sample_by_class

PIECE_SIZES = (3, 4)  # Each run of so many characters within a word is a term too.
# Pieces make about ten times as many terms. With more text than this, whole words are seen often enough without them.
_MOST_LETTERS_FOR_PIECES = 3_000_000
# These two bound the size of a model.
_MOST_TERMS = 50_000
_MOST_WEIGHTS = 500_000
_UNITS_OF_A_COMMON_WORD = 10  # Few customers write so many notes.
_MOST_TERMS_IN_A_FIT = 2_000_000  # Counted once for each row that has them. Beyond that, a fit gets a sample of rows.
# Each class gets two scores: a steady one with a strong penalty and no pairs, and a trusting one with a weak penalty
# and every term. These are their values of scikit-learn's C.
_STEADY = 0.1
_TRUSTING = 1.0


def fit_words(column: int, notes: Notes, rows: TrainingRows) -> tuple[Words, Callable[[], Floats]]:
    """Choose the terms of a column of text, and fit linear scores of the classes on them.

    `notes` are the texts of `rows`, and `column` is their position in the matrix. The step's columns are the steady
    scores, the trusting scores, and last the number of words.

    It gives the step, and a function that makes those columns for these rows, none of which has then learnt from its
    own label. That takes more fits, so it is left to the callers that need the columns.
    """
    piece_sizes = PIECE_SIZES if notes.n_letters() <= _MOST_LETTERS_FOR_PIECES else ()
    terms = notes.terms(FOLDED, piece_sizes)
    counts = notes.counts(FOLDED, is_damped=True)  # By row and item. One that comes n times counts 1 + ln n.

    kept, n_units = _terms_to_keep(terms, counts, rows)
    # A term's rarity is its smoothed inverse document frequency, as in scikit-learn's TfidfTransformer. But a unit that
    # has a word in many rows counts only once.
    idf = 1 + np.log((1 + len(rows.y)) / (1 + np.minimum(n_units, len(rows.y))))
    scaled = _tf_idf(counts @ terms.of_items[:, kept].tocsr(), idf)
    del counts

    names = terms.names.take(kept).to_pylist()
    is_pair = _are_pairs(terms.names.take(kept))

    def weights_from(known: Ints) -> Floats:
        # Pairs are many and mostly noise, so the steady scores do without them.
        steady = _fit_scores(scaled, ~is_pair, known, rows, _STEADY)
        return np.hstack([steady, _fit_scores(scaled, np.ones_like(is_pair), known, rows, _TRUSTING)])

    def cross_fitted() -> Floats:
        scores = rows.cross_fitted(lambda known, asked: scaled[asked] @ weights_from(known))
        return np.column_stack([scores, notes.n_words(FOLDED)])

    # The step multiplies plain counts, so its weights include the rarity. Their last column is no score: from it, the
    # step works out the divisor that `_tf_idf` uses.
    all_rows = np.arange(len(rows.y))
    weights = np.column_stack([weights_from(all_rows) * idf[:, None], idf**2])
    if not names:  # A saved step needs one row to show its shape.
        names = ["_"]
        weights = np.zeros((1, weights.shape[1]))
    return Words(column, names, weights.round(6), FOLDED.name, piece_sizes, is_damped=True), cross_fitted


def _terms_to_keep(terms: Any, counts: Any, rows: TrainingRows) -> tuple[Ints, Floats]:
    """Pick the commonest terms that enough units have. Give their positions, and how common each is.

    That is the number of units that have the term. For a piece of several words, it is the sum of those words' numbers.
    `counts` is a matrix of the rows by their items, and `terms.of_items` one of the items by their terms.
    """
    units_by_item = rows.units.per_cell(counts)
    units_by_term = terms.of_items.sign().T @ units_by_item
    is_word = terms.of_items @ _are_pairs(terms.names).astype(np.float32) == 0
    is_rare_word = is_word & (units_by_item >= FEWEST_UNITS) & (units_by_item < _UNITS_OF_A_COMMON_WORD)
    fewest_units = _fewest_units(counts[:, is_rare_word], rows)
    is_shared = units_by_term >= fewest_units

    # One unit may have a piece in many words. So if no one word has enough units, the piece's own are counted.
    has_shared_item = terms.of_items.T @ (units_by_item >= fewest_units).astype(np.float32) > 0
    doubtful = np.flatnonzero(is_shared & ~has_shared_item)
    is_shared[doubtful] = rows.units.per_cell(counts @ terms.of_items[:, doubtful].tocsr()) >= fewest_units
    shared = np.flatnonzero(is_shared)

    weights_per_term = 2 * len(_scored_classes(rows))
    most_terms = min(_MOST_TERMS, _MOST_WEIGHTS // weights_per_term)
    commonest_first = shared[np.argsort(-units_by_term[shared], kind="stable")]
    kept = np.sort(commonest_first[:most_terms])
    return kept, units_by_term[kept]


def _are_pairs(names: Any) -> Mask:
    """Mark the terms that are two words."""
    return pc.match_substring(names, " ").to_numpy(zero_copy_only=False)


def _fewest_units(rare_words: Any, rows: TrainingRows) -> int:
    """How many units must have a term for it to be kept. `rare_words` has each row's counts of those that few have.

    A rare word may be the name of a customer who wrote twice. So rare words are kept only if, as a kind, they tell.
    Each fold asks that anew, since one answer for the whole table would depend on its held-out labels.
    """
    probe = rows.probe()
    if rare_words.nnz and probe.earnings(rare_words[probe.rows].sign()) >= EARNS:
        return FEWEST_UNITS
    return _UNITS_OF_A_COMMON_WORD


def _tf_idf(counts: Any, idf: Floats) -> Any:
    """Weigh the counts by their terms' rarity, and scale each row to about unit length.

    It changes `counts` in place, since that can be large.
    """
    idf = idf.astype(np.float32)
    lengths = np.sqrt(counts @ idf**2 + 1)  # The 1 keeps a text with no known term from being divided by zero.
    counts.data *= idf[counts.indices]
    counts.data /= np.repeat(lengths, np.diff(counts.indptr))
    return sparse.csr_matrix(counts)


def _scored_classes(rows: TrainingRows) -> list[int]:
    """The classes that get a score: one of two, or else all."""
    return [1] if rows.n_classes == 2 else list(range(rows.n_classes))


def _fit_scores(scaled: Any, is_used: Mask, known: Ints, rows: TrainingRows, trust: float) -> Floats:
    """Fit a linear classifier on the `known` rows and the terms that are marked in `is_used`.

    It gives the weights by term and class. A class that is too rare among those rows gets zeros. `trust` is
    scikit-learn's C, so a larger one penalises less.
    """
    from sklearn.svm import LinearSVC  # Only a study of text waits for this import.

    labels = _scored_classes(rows)
    by_term = np.zeros((len(is_used), len(labels)))
    n_used = int(np.count_nonzero(is_used[scaled.indices]))
    if not len(known) or not n_used:
        return by_term
    most_rows = _MOST_TERMS_IN_A_FIT * len(rows.y) // n_used
    sampled, multiples = sample_by_class(rows.y[known], most_rows, rows.seed)
    known = known[sampled]
    terms = scaled[known][:, is_used].astype(float)
    weights = rows.weights[known] * multiples
    for position, label in enumerate(labels):
        is_in_class = rows.y[known] == label
        if 1 < is_in_class.sum() < len(known) - 1:
            # The primal solver draws no random numbers, so folds on other threads cannot change its result.
            machine = LinearSVC(C=trust, dual=False, tol=1e-2, random_state=0)
            by_term[is_used, position] = machine.fit(terms, is_in_class, weights).coef_[0]
    return by_term
