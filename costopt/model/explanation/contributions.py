"""How much each of the user's columns adds to a row's calibrated score.

XGBoost's SHAP values split a booster's margin among the columns of its matrix. Those are the table's columns as the
trees get them, followed by any derived columns. Three steps lead from there to the user's columns:

1. The boosters' values are added up, by their weights in the model.
2. Each derived column hands its contribution back to the columns that it was made from.
3. Columns that come from one of the user's, such as a date and its weekday, are added up.

In every array of contributions, the last column is the base value, which is the same for all rows toward one class.
"""

from collections.abc import Iterator

import numpy as np
import xgboost as xgb
from scipy import sparse

from costopt._base.arrays import Floats, Ints
from costopt._base.labels import listed
from costopt._base.tables import Table, take_rows
from costopt.data.features.derived import Span, Step, Words
from costopt.data.features.encoding import Encoder, Values
from costopt.data.features.origins import MixedColumns, origins
from costopt.data.features.preprocessing import Features
from costopt.model.members.ensemble import BOOSTERS, Ensemble
from costopt.model.parts import ModelParts

_CELLS_AT_ONCE = 2_000_000  # An array of so many floats takes 16 MB, which bounds the memory of a batch's steps.


def contributions(parts: ModelParts, table: Table, toward: Ints) -> Floats:
    """How far each feature pushes each row `toward` a class, as rows by features, and then the base value.

    A row sums to that class's score less the mean of the other classes' scores. For two classes that is the log odds.
    """
    ensemble = parts.ensemble
    calibration = parts.decider.calibration
    n_classes = len(parts.costs.classes)
    _require_boosters_alone(ensemble)
    contrasts = class_contrasts(toward, n_classes)
    selected = ensemble.schema.select(table)

    by_feature = np.zeros((table.shape[0], len(ensemble.schema.inputs.features) + 1))
    distinct_encodings = dict.fromkeys(member.features for member in ensemble.members)
    for features in distinct_encodings:
        to_users_columns = _summing_matrix(features, ensemble)
        batch_size = _CELLS_AT_ONCE // (len(features.encoder.names) * n_classes) + 1
        for start in range(0, len(by_feature), batch_size):
            rows = slice(start, start + batch_size)
            values = features.transform(take_rows(selected, rows), ensemble.schema)
            by_matrix_column = _weighted_shap_values(ensemble, features, values, contrasts[rows])
            by_plain_column = hand_back_derived(by_matrix_column, features.encoder, values)
            by_feature[rows] += calibration.slope * (by_plain_column @ to_users_columns)
    by_feature[:, -1] += contrasts @ (calibration.slope * ensemble.offset + calibration.bias)
    return by_feature


def class_contrasts(toward: Ints, n_classes: int) -> Floats:
    """For each row, the weights that give its class's score less the mean of the others' scores.

    Toward the first of three classes they are 1, -0.5 and -0.5.
    """
    is_toward = np.arange(n_classes) == toward[:, None]
    return np.where(is_toward, 1, -1 / (n_classes - 1))


def _require_boosters_alone(ensemble: Ensemble) -> None:
    if not ensemble.boosters:
        raise ValueError(
            "This model cannot be explained, since contributions come from costopt's own boosters alone. Where reasons "
            "are owed, run a search without estimator."
        )
    companions = [name for name in ensemble.blend if name != BOOSTERS]
    if companions:
        raise ValueError(
            f"This model cannot be explained: {1 - ensemble.blend[BOOSTERS]:.0%} of its score comes from the "
            f"companions {listed(companions)}, which give no contributions. Where reasons are owed, fit without."
        )


def _weighted_shap_values(ensemble: Ensemble, features: Features, values: Values, contrasts: Floats) -> Floats:
    """Add up the SHAP values of the boosters that read the matrix `values`, each times its weight in the model."""
    matrix = xgb.DMatrix(values, feature_types=features.encoder.feature_types, enable_categorical=True)
    weighted = (
        member.weight * _shap_values(booster, matrix, contrasts)
        for booster, member in ensemble.boosters
        if member.features is features
    )
    return np.asarray(sum(weighted))


def _shap_values(booster: xgb.Booster, matrix: xgb.DMatrix, contrasts: Floats) -> Floats:
    """One booster's SHAP values as rows by columns, with its classes combined by each row's `contrasts`."""
    try:
        shap_values = booster.predict(matrix, pred_contribs=True, validate_features=False)
    except xgb.core.XGBoostError as error:
        raise ValueError(f"XGBoost gives no contributions for these boosters: {str(error).splitlines()[0]}") from error
    has_two_classes = shap_values.ndim == 2
    if has_two_classes:
        return contrasts[:, 1:] * shap_values  # The booster scores the second class, and the first has a score of 0.
    return np.einsum("rkc,rk->rc", shap_values, contrasts)  # The axes are the rows, the classes k and the columns.


def hand_back_derived(by_column: Floats, encoder: Encoder, values: Values) -> Floats:
    """Share each derived column's contribution among the plain columns that it was made from, and drop its column.

    What debt / income contributes goes to debt and to income, so each row keeps its total.

    `by_column` has the contributions of the columns of the matrix `values`, which `encoder` made. The result has those
    of the plain columns, which are the ones that are not derived, and then the base value.
    """
    n_plain = encoder.n_own
    by_plain_column = np.hstack([by_column[:, :n_plain], by_column[:, -1:]]).astype(float)
    start = n_plain
    for step in encoder.steps:
        end = start + len(step.inputs)
        by_derived_column = by_column[:, start:end]
        start = end
        if isinstance(step, Words | Span):
            # These steps read texts and dates that are not in the matrix, so their inputs take fixed shares.
            for column, share in step.inputs[0].items():
                by_plain_column[:, column] += share * by_derived_column.sum(axis=1)
        else:
            with np.errstate(all="ignore"):
                for column, shares in _shares_by_input(step, values[:, :n_plain].astype(float)):
                    by_plain_column[:, column] += (by_derived_column * shares).sum(axis=1)
    return by_plain_column


def _shares_by_input(step: Step, values: Floats) -> Iterator[tuple[int, Floats]]:
    """Give each input column of a step, with its shares of the step's columns, as rows by derived columns.

    An input's share goes by its *move* m, which is how much the derived value changes if that input alone is set to its
    usual value. If debt is high and income is usual, debt gets all of debt / income.

    With t for the sum of the moves, the plain share m / t would be huge where moves cancel. So the share is
    m (t + m) / (t² + Σ m²). Those still add up to 1, and keep near the range 0 to 1.
    """
    fixed_shares = step.inputs
    input_columns = sorted({column for shares in fixed_shares for column in shares})
    derived_values = step(values, {})
    moves = {}
    for column in input_columns:
        is_column = np.arange(values.shape[1]) == column
        with_usual_value = np.where(is_column, step.usual(column), values)
        moves[column] = np.nan_to_num(derived_values - step(with_usual_value, {}))

    total_move = sum(moves.values())
    denominator = total_move**2 + sum(move**2 for move in moves.values())
    for column, move in moves.items():
        if_nothing_moves = [shares.get(column, 0.0) for shares in fixed_shares]
        yield column, np.where(denominator > 0, move * (total_move + move) / denominator, if_nothing_moves)


def _summing_matrix(features: Features, ensemble: Ensemble) -> sparse.csr_array:
    """A matrix of plain columns by the user's columns, with 1 where the first comes from the second.

    Its last row and column pass the base value through.
    """
    try:
        sources = origins(features, ensemble.schema)
    except MixedColumns as error:
        raise ValueError(
            f"This model cannot be explained in your columns: its preprocessor's {error} may mix several into one. "
            "Give that step one column at a time, in a ColumnTransformer. To explain the preprocessor's outputs "
            "instead, use boosters_ and transform(X)."
        ) from None
    positions = {name: position for position, name in enumerate(ensemble.schema.inputs.features)}
    base_position = len(positions)
    targets = [positions[name] for name in sources] + [base_position]
    shape = len(targets), base_position + 1
    return sparse.csr_array((np.ones(len(targets)), (np.arange(len(targets)), targets)), shape)
