"""Choose and fit the derived columns of one fold. Many are tried on a sample, and the most useful are kept.

There are three kinds. The *rates* of a code, such as a postcode, are the classes' shares among the rows that have it.
*Arithmetic* is the ratio, difference or product of two numbers. *Directions* are principal components of several.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import xgboost as xgb

from costopt._base.arrays import Floats, Mask
from costopt._base.privacy import blurred, blurred_range
from costopt.data.features.derived import OPERATORS, Arithmetic, Codes, Directions, Step, Words
from costopt.data.features.encoding import Encoder, Reading, hiding
from costopt.data.schema.column_types import DateColumn, NumberColumn
from costopt.data.schema.middles import usual_value
from costopt.data.units import Units
from costopt.learners.derived.code_rates import fit_codes
from costopt.learners.derived.training_rows import TrainingRows
from costopt.learners.derived.word_scores import fit_words
from costopt.validation.sampling import sample_by_class

_MOST_DERIVED = 16  # Besides those of text and dates. More made trials slower, and the models no cheaper.
# The next eight bound the time of choosing, which each fold pays once.
_MOST_ROWS_TO_CHOOSE = 12_000
_ROUNDS_TO_RANK = 5
_ROUNDS_TO_CHOOSE = 10
_N_CODES = 32  # The most columns that are tried as single codes.
_N_PAIRED = 6  # The most columns that are tried in pairs of codes.
_N_COMBINED = 9  # The most columns that are tried in arithmetic.
_N_MIXED = 60  # The most columns that go into directions.
_N_DIRECTIONS = 20  # The most directions that are tried.
# A column with no more levels or whole numbers than these gets no rates of its own, since trees tell so few apart.
_FEW_LEVELS = 4
_FEW_NUMBERS = 10
_MOST_DISTINCT_IN_A_CODE = 0.7  # As a share of the rows. Above it, most values are one row's and have no rate.
_MANY_LEVELS = 30  # Trees overfit a category with more, so they get only its rates.
_LEAST_LOADING = 0.1  # Smaller ones are dropped, so that a direction stands for few columns.


class Roles(NamedTuple):
    """The positions of the columns from which others may be derived.

    `codes` may get rates of their own, `pairable` may get rates in a pair, and `numbers` may go into arithmetic and
    directions.
    """

    codes: list[int]
    pairable: list[int]
    numbers: list[int]

    @classmethod
    def of(cls, values: Floats, encoder: Encoder, apart: Collection[int], no_codes: Collection[int]) -> "Roles":
        """Sort the columns into their roles.

        Nothing is derived from the columns `apart`, and those in `no_codes` are not taken for codes.
        """
        n_values_by_code: dict[int, int] = {}
        pairable = []
        numbers = []
        for position in range(encoder.n_own):
            distinct = np.unique(values[~np.isnan(values[:, position]), position])
            if position in apart or len(distinct) < 2:
                continue
            if position not in no_codes and _may_be_codes(position, distinct, len(values), encoder):
                pairable.append(position)
                few = _FEW_LEVELS if position in encoder.levels else _FEW_NUMBERS
                if len(distinct) > few:
                    n_values_by_code[position] = len(distinct)
            if len(distinct) > 2 and _is_a_quantity(position, encoder):
                numbers.append(position)
        codes = sorted(n_values_by_code, key=lambda position: -n_values_by_code[position])
        return cls(codes[:_N_CODES], pairable, numbers)


def _is_part_of_a_date(position: int, encoder: Encoder) -> bool:
    """Whether this is a column such as a weekday. Those come after the table's columns."""
    return position >= len(encoder.columns)


def _may_be_codes(position: int, distinct: Floats, n_rows: int, encoder: Encoder) -> bool:
    """Say whether a column with these `distinct` values is a category, or has whole numbers that repeat."""
    if position in encoder.levels:
        return True
    if len(distinct) >= _MOST_DISTINCT_IN_A_CODE * n_rows:
        return False
    if _is_part_of_a_date(position, encoder):
        return True
    return isinstance(encoder.columns[position], NumberColumn) and not (distinct % 1).any()


def _is_a_quantity(position: int, encoder: Encoder) -> bool:
    """Say whether arithmetic on this column has a meaning. Dates are left to spans, which have their exact values."""
    if position in encoder.levels or _is_part_of_a_date(position, encoder):
        return False
    return not isinstance(encoder.columns[position], DateColumn)


class Chosen(NamedTuple):
    """The derived `steps` of a fold. `replaced` are the categories that their rates stand in for."""

    steps: list[Step]
    replaced: list[int]


def choose_derived(
    values: Floats, encoder: Encoder, rows: TrainingRows, apart: Collection[int], no_codes: Collection[int]
) -> Chosen:
    """Try many derived columns beside the plain ones, and keep those that a few quick trees gain most from.

    `values` are those of `rows`, which are a sample. They have the encoder's columns, those of text too. `apart` and
    `no_codes` are as in `Roles.of`.
    """
    roles = Roles.of(values, encoder, apart, no_codes)
    replaced = [position for position in roles.codes if len(encoder.levels.get(position, ())) > _MANY_LEVELS]
    visible = hiding(values, [*replaced, *apart])
    width = values.shape[1]

    # A first few trees rank the columns, so that only the most useful are combined. A rate's gain goes to its column.
    singles, single_rates = fit_codes(values, [(position, position) for position in roles.codes], None, rows)
    sources = np.append(np.arange(width), singles.left)  # `left` has the column that each rate comes from.
    gain_by_source = np.bincount(sources, _gains([visible, single_rates], encoder, rows, _ROUNDS_TO_RANK))
    pairable = sorted(roles.pairable, key=lambda position: -gain_by_source[position])
    numbers = sorted(roles.numbers, key=lambda position: -gain_by_source[position])

    pairs, pair_rates = fit_codes(values, list(combinations(pairable[:_N_PAIRED], 2)), None, rows)
    arithmetic = _arithmetic(values, numbers[:_N_COMBINED], rows.units)
    directions = _fit_directions(values, numbers[:_N_MIXED], rows.weights)
    with np.errstate(all="ignore"):
        tried = [np.hstack([single_rates, pair_rates]), arithmetic(values, {}), directions(values, {})]
    gains = _gains([visible, *tried], encoder, rows, _ROUNDS_TO_CHOOSE)[width:]

    is_kept = _most_useful(gains, singles, replaced)
    block_ends = np.cumsum([block.shape[1] for block in tried])
    is_kept_code, is_kept_formula, is_kept_direction = np.split(is_kept, block_ends[:-1])
    steps: list[Step] = [
        _kept_codes(singles, pairs, is_kept_code),
        Arithmetic(**{name: by_formula[is_kept_formula] for name, by_formula in vars(arithmetic).items()}),
        replace(directions, loadings=directions.loadings[:, is_kept_direction]),
    ]
    return Chosen([step for step in steps if step.inputs], replaced)


def _most_useful(gains: Floats, singles: Codes, replaced: Sequence[int]) -> Mask:
    """Mark the derived columns to keep: those of highest gain, with room for one more for each two `replaced` columns.

    `gains` has one for each derived column that was tried, and begins with those of the `singles`.
    """
    gains = gains.copy()
    # A category that is replaced has nothing but its rates, and they grow with the rows. So its best one is kept.
    for position in replaced:
        is_class_rate = singles.part < singles.part.max()  # The last part is the code's share of the rows.
        its_rates = np.flatnonzero((singles.left == position) & is_class_rate)
        best_rate = its_rates[gains[its_rates].argmax()]
        gains[best_rate] += gains.max() + 1
    ranks = np.argsort(np.argsort(-gains, kind="stable"))
    return (gains > 0) & (ranks < _MOST_DERIVED + len(replaced) // 2)


def _kept_codes(singles: Codes, pairs: Codes, is_kept: Mask) -> Codes:
    """Join the marked columns of two steps into one step. Its table is of no use until `fitted_on` learns it again."""
    left = np.append(singles.left, pairs.left)
    right = np.append(singles.right, pairs.right)
    part = np.append(singles.part, pairs.part)
    return replace(singles, left=left[is_kept], right=right[is_kept], part=part[is_kept])


def sample_to_choose_on(rows: TrainingRows) -> tuple[Any, TrainingRows]:
    """Draw the rows on which derived columns are tried. Give their positions among `rows`, and the sample."""
    positions, multiples = sample_by_class(rows.y, _MOST_ROWS_TO_CHOOSE, rows.seed)
    return positions, rows.rows(positions, multiples)


def fitted_on(step: Step, reading: Reading, rows: TrainingRows, encoder: Encoder) -> tuple[Step, Floats]:
    """Fit a step again on these rows, if it learns from labels, and give it with its columns for training on them.

    In those columns, no row has learnt from its own label.
    """
    if isinstance(step, Words):
        words, cross_fitted = fit_words(step.column, reading.cells[step.column], rows)
        return words, cross_fitted()
    if isinstance(step, Codes):
        return fit_codes(reading.values, np.column_stack([step.left, step.right]).tolist(), step.part, rows)
    return step, encoder.columns_of(step, reading)


def refitted(step: Step, reading: Reading, rows: TrainingRows, encoder: Encoder) -> Step:
    """Fit a step again on these rows, if it learns from labels. Unlike `fitted_on`, it gives no columns."""
    if isinstance(step, Words):
        return fit_words(step.column, reading.cells[step.column], rows)[0]
    if isinstance(step, Codes):
        return fitted_on(step, reading, rows, encoder)[0]
    return step


def _arithmetic(values: Floats, numbers: Sequence[int], units: Units) -> Arithmetic:
    """Make a step that applies every operator to every pair of these columns."""
    formulas = [(*pair, operator) for pair in combinations(numbers, 2) for operator in range(len(OPERATORS))]
    left, right, operator = np.array(formulas, int).reshape(-1, 3).T
    usual, lows, highs = np.zeros((3, values.shape[1]))
    for position in numbers:
        column = values[:, position].astype(float)
        usual[position] = usual_value(column, units)
        lows[position], highs[position] = blurred_range(np.nanmin(column), np.nanmax(column))
    # The step keeps each input's usual value, and the rounded range to which it clips that input.
    pairs = np.column_stack([left, right])
    return Arithmetic(left, right, operator, usual[pairs], lows[pairs], highs[pairs])


def _fit_directions(values: Floats, numbers: list[int], weights: Floats) -> Directions:
    """Make a step of these columns' principal components, once each is clipped to its usual range and scaled."""
    if len(numbers) <= 2:  # Arithmetic already combines two columns.
        numbers = []
    columns = np.array(numbers, int)
    quantiles = np.nanquantile(values[:, columns].astype(float), [0.01, 0.5, 0.99], axis=0).reshape(3, -1)
    spreads = quantiles[2] - quantiles[0]
    # A quantile may be one row's very value, so each is rounded before the model keeps it.
    low, centre, high = (np.array(list(map(blurred, row, spreads / 10))) for row in quantiles)
    step = Directions(columns, low, high, centre, np.ones(len(columns)), np.eye(len(columns)))
    if not len(columns):
        return step
    covariance = np.cov(step(values, {}), rowvar=False, aweights=weights, ddof=0)
    scale = np.where(covariance.diagonal() > 0, np.sqrt(covariance.diagonal()), 1)
    _, weakest_first = np.linalg.eigh(covariance / np.outer(scale, scale))
    loadings = weakest_first[:, ::-1][:, :_N_DIRECTIONS]
    # An eigenvector's sign is arbitrary, so its largest entry is made positive.
    largest_entries = loadings[np.abs(loadings).argmax(axis=0), np.arange(loadings.shape[1])]
    loadings *= np.sign(largest_entries)
    return replace(step, scale=scale, loadings=np.where(np.abs(loadings) >= _LEAST_LOADING, loadings, 0.0))


def _gains(blocks: list[Floats], encoder: Encoder, rows: TrainingRows, rounds: int) -> Floats:
    """Train a few quick trees on the `blocks`, side by side, and give each column's total gain."""
    values = np.hstack(blocks, dtype=np.float32)
    types = ["c" if position in encoder.levels else "q" for position in range(values.shape[1])]
    matrix = xgb.QuantileDMatrix(
        values, rows.y, weight=rows.weights, feature_types=types, enable_categorical=True, max_bin=32, nthread=1
    )
    parameters = {"max_depth": 5, "max_bin": 32, "colsample_bynode": 0.4, "lambda": 5, "base_score": 0.5}
    parameters |= {"nthread": 1, "seed": rows.seed, "seed_per_iteration": True}
    objective: dict[str, Any] = {"objective": "binary:logistic"}
    if rows.n_classes > 2:
        objective = {"objective": "multi:softprob", "num_class": rows.n_classes}
    booster = xgb.Booster(parameters | objective, [matrix])
    for done in range(rounds):
        booster.update(matrix, done)
    gains = booster.get_score(importance_type="total_gain")
    return np.array([gains.get(f"f{position}", 0.0) for position in range(values.shape[1])])
