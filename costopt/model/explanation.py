"""Each feature's contribution to a row's calibrated score, from XGBoost's own SHAP values."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xgboost as xgb
from scipy import sparse

from costopt._base.arrays import Floats, Ints
from costopt._base.labels import listed
from costopt._base.tables import Table, column_names, take_rows
from costopt.data.features.derived import Span, Step, Words
from costopt.data.features.encoding import Encoder, Values
from costopt.data.features.origins import MixedColumns, origins
from costopt.data.features.preprocessing import Features
from costopt.decisions.costs.matrix import cost_array
from costopt.decisions.sample import right_actions
from costopt.model.members.ensemble import BOOSTERS, Ensemble
from costopt.model.parts import ModelParts, Prediction

_MOST_WORDS = 3  # So many words of a free text still fit in a reason's cell.
_CELLS_AT_ONCE = 2_000_000  # It bounds the memory of XGBoost's contributions and of their way back to the inputs.


def contributions(parts: ModelParts, table: Table, toward: Ints) -> Floats:
    """How far each feature pushes each row `toward` a class, as rows by features, and then the base value.

    A row sums to that class's score less the mean of the other classes' scores.
    """
    ensemble = parts.ensemble
    calibration = parts.decider.calibration
    n_classes = len(parts.costs.classes)
    _require_boosters_alone(ensemble)
    contrasts = _contrasts(toward, n_classes)
    selected = ensemble.schema.select(table)

    pushes = np.zeros((table.shape[0], len(ensemble.schema.inputs.features) + 1))
    for features in dict.fromkeys(member.features for member in ensemble.members):
        summing = _summing_matrix(features, ensemble)
        batch_size = _CELLS_AT_ONCE // (len(features.encoder.names) * n_classes) + 1
        for start in range(0, len(pushes), batch_size):
            rows = slice(start, start + batch_size)
            values = features.transform(take_rows(selected, rows), ensemble.schema)
            by_column = _pushes_of_boosters(ensemble, features, values, contrasts[rows])
            by_own_column = _to_own_columns(by_column, features.encoder, values)
            pushes[rows] += calibration.slope * (by_own_column @ summing)
    pushes[:, -1] += contrasts @ (calibration.slope * ensemble.offset + calibration.bias)
    return pushes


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


def _contrasts(toward: Ints, n_classes: int) -> Floats:
    """For each row, the weights that give its class's score less the mean of the others' scores."""
    return np.where(np.arange(n_classes) == toward[:, None], 1, -1 / (n_classes - 1))


def _pushes_of_boosters(ensemble: Ensemble, features: Features, values: Values, contrasts: Floats) -> Floats:
    """The weighted sum of the contributions of the boosters that read this matrix."""
    matrix = xgb.DMatrix(values, feature_types=features.encoder.feature_types, enable_categorical=True)
    weighted = (
        member.weight * _pushes_of_booster(booster, matrix, contrasts)
        for booster, member in ensemble.boosters
        if member.features is features
    )
    return np.asarray(sum(weighted))


def _pushes_of_booster(booster: xgb.Booster, matrix: xgb.DMatrix, contrasts: Floats) -> Floats:
    """One booster's contributions to each row's contrast, by column of its matrix, and then its base value."""
    try:
        shap_values = booster.predict(matrix, pred_contribs=True, validate_features=False)
    except xgb.core.XGBoostError as error:
        raise ValueError(f"XGBoost gives no contributions for these boosters: {str(error).splitlines()[0]}") from error
    has_two_classes = shap_values.ndim == 2
    if has_two_classes:
        return contrasts[:, 1:] * shap_values
    return np.einsum("nkf,nk->nf", shap_values, contrasts)


def _to_own_columns(pushes: Floats, encoder: Encoder, values: Values) -> Floats:
    """The contributions without the derived columns, each of which hands its own back to its inputs."""
    own_pushes = np.hstack([pushes[:, : encoder.n_own], pushes[:, -1:]]).astype(float)
    start = encoder.n_own
    for step in encoder.steps:
        end = start + len(step.inputs)
        step_pushes = pushes[:, start:end]
        start = end
        if isinstance(step, Words | Span):
            for column, share in step.inputs[0].items():
                own_pushes[:, column] += share * step_pushes.sum(axis=1)
        else:
            with np.errstate(all="ignore"):
                for column, shares in _shares_by_input(step, values[:, : encoder.n_own].astype(float)):
                    own_pushes[:, column] += (step_pushes * shares).sum(axis=1)
    return own_pushes


def _shares_by_input(step: Step, values: Floats) -> Iterator[tuple[int, Floats]]:
    """Each input of a step, with its share of each derived column in each row, by how far it moved that column.

    An input's move is the change when that input alone is made usual. Moves that cancel would take huge shares, so the
    shares of moves m that sum to t are m (t + m) / (t² + Σ m²), which add up to 1 and keep near the range 0 to 1.
    Where nothing moves, the step's fixed shares are used.
    """
    inputs = step.inputs
    actual = step(values, {})
    moves = {}
    for column in sorted({column for shares in inputs for column in shares}):
        made_usual = np.where(np.arange(values.shape[1]) == column, step.usual(column), values)
        moves[column] = np.nan_to_num(actual - step(made_usual, {}))
    total = sum(moves.values())
    denominator = total**2 + sum(move**2 for move in moves.values())
    for column, move in moves.items():
        fixed_shares = [shares.get(column, 0.0) for shares in inputs]
        yield column, np.where(denominator > 0, move * (total + move) / denominator, fixed_shares)


def _summing_matrix(features: Features, ensemble: Ensemble) -> sparse.csr_array:
    """The matrix that adds each of a booster's own columns to the user's column behind it, and keeps the base value."""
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


def classes_behind(parts: ModelParts, table: Table, codes: Ints, labels: Sequence[Any]) -> Ints:
    """The class that stands behind each row's label, which is a class or an action. `codes` point into `labels`.

    An action stands for the likeliest class that it suits best. One that is best for no class, such as a review, stands
    for the costlier of two classes, or for the likeliest of more.
    """
    classes = parts.costs.classes
    actions = parts.costs.actions
    is_behind = np.zeros((len(labels), len(classes)), bool)
    for code, label in enumerate(labels):
        if label in classes:
            is_behind[code, classes.index(label)] = True
        elif label in actions:
            best_actions = right_actions(parts.costs, parts.averages.mean_costs(parts.costs))
            is_behind[code] = best_actions == actions.index(label)
        else:
            choices = listed(dict.fromkeys((*classes, *actions)))
            raise ValueError(f"toward must be one of the classes or actions {choices}, not {label!r}.")

    suits_none = ~is_behind.any(axis=1)
    if len(classes) == 2:
        is_behind[suits_none, parts.class_position()] = True
    else:
        is_behind[suits_none] = True

    if (is_behind.sum(axis=1) == 1).all():
        return is_behind.argmax(axis=1)[codes]
    return np.where(is_behind[codes], parts.proba(table), -1).argmax(axis=1)


def own_classes(parts: ModelParts, table: Table) -> Ints:
    """The class behind each row's decision. Without the columns that the rule reads, it is the likeliest class."""
    if set(parts.needed) <= set(column_names(table)):
        return classes_behind(parts, table, parts.decide(table).decisions, parts.costs.actions)
    return parts.proba(table).argmax(axis=1)


def with_telling_words(parts: ModelParts, features: Table, toward: Ints) -> Table:
    """The features, with each free text replaced by its few words that speak most for the row's class."""
    encoder = parts.ensemble.members[0].features.encoder
    step_by_column = {step.column: step for step in encoder.steps if isinstance(step, Words)}
    if not step_by_column:
        return features
    contrasts = _contrasts(toward, len(parts.costs.classes))
    shown = features.copy(deep=False)
    for position, step in step_by_column.items():
        texts = encoder.columns[position].typed(features.iloc[:, position])
        words = [step.telling(text, contrast, _MOST_WORDS) for text, contrast in zip(texts, contrasts, strict=True)]
        shown.isetitem(position, words)
    return shown


def top_reasons(
    pushes: Floats, features: Table, names: Sequence[str], top: int, families: Mapping[str, Any]
) -> pd.DataFrame:
    """For each row, the name, value and contribution of the `top` features or families that push it hardest.

    A row with fewer than `top` that push it has missing cells for the rest.
    A family's value is that of its column that pushes hardest, with that column's name.
    """
    columns_by_reason = _columns_by_reason(names, families)
    n_reasons = len(columns_by_reason)
    labels = np.array([*columns_by_reason, None], object)  # The position -1 stands for no reason.
    if families:
        groups = columns_by_reason.values()
        reason_pushes = np.column_stack([pushes[:, columns].sum(axis=1) for columns in groups])
        strongest_columns = np.column_stack([columns[pushes[:, columns].argmax(axis=1)] for columns in groups])
    else:
        reason_pushes = pushes
        strongest_columns = np.broadcast_to(np.arange(n_reasons), pushes.shape)

    rows = np.arange(len(pushes))
    order = np.argsort(-reason_pushes, axis=1, kind="stable")
    table = {}
    for rank in range(top):
        reasons = order[:, min(rank, n_reasons - 1)]
        is_reason = (reason_pushes[rows, reasons] > 0) & (rank < n_reasons)
        columns = strongest_columns[rows, reasons]
        values = np.full(len(rows), None, object)
        for column in np.unique(columns[is_reason]):
            column_rows = np.flatnonzero(is_reason & (columns == column))
            cells = _cells_at(features, column_rows, column)
            if labels[reasons[column_rows[0]]] in families:
                values[column_rows] = [f"{names[column]}: {cell}" for cell in cells]
            else:
                values[column_rows] = cells.astype(object)
        table[f"reason_{rank + 1}"] = pd.Series(labels[np.where(is_reason, reasons, -1)], dtype=object)
        table[f"value_{rank + 1}"] = pd.Series(values, dtype=object)
        table[f"contribution_{rank + 1}"] = pd.Series(np.where(is_reason, reason_pushes[rows, reasons], np.nan))
    return pd.DataFrame(table)


def _cells_at(features: Table, rows: Ints, column: int) -> Any:
    if sparse.issparse(features):
        return features[rows][:, [column]].toarray()[:, 0]
    return features.iloc[rows, column]


def _columns_by_reason(names: Sequence[str], families: Mapping[str, Any]) -> dict[str, Ints]:
    """The positions of the columns behind each possible reason: a column that is in no family, or a family."""
    is_well_formed = isinstance(families, Mapping) and all(
        isinstance(columns, list | tuple) and columns for columns in families.values()
    )
    if not is_well_formed:
        raise TypeError(f"families must be a dict of names to lists of columns, not {families!r:.80}.")
    in_families = [str(name) for columns in families.values() for name in columns]
    unknown = [name for name in in_families if name not in names]
    if unknown:
        raise ValueError(
            f"families names {listed(unknown)}, which the model does not read. It reads {listed(names, 30)}."
        )

    positions = {name: np.array([position]) for position, name in enumerate(names) if name not in in_families}
    ambiguous = [name for name in dict.fromkeys(in_families) if in_families.count(name) > 1]
    ambiguous += [family for family in families if family in positions]
    if ambiguous:
        raise ValueError(f"In families, {listed(ambiguous)} would stand for two things. Put each column in one family.")
    for family, columns in families.items():
        positions[family] = np.array([names.index(str(name)) for name in columns])
    return positions


def decided_by(parts: ModelParts, prediction: Prediction) -> pd.Series:
    """What decided each row, where the same risk at the usual costs and with no limits would get another action.

    That is the row's cost columns, or "a limit". It is None where the risk alone decided.
    """
    causes = np.full(len(prediction.proba), None, object)
    if parts.rule is None:
        return pd.Series(causes, dtype=object)
    if parts.costs.columns:
        usual_costs = parts.averages.mean_costs(parts.costs)
    else:
        usual_costs = cost_array(parts.costs)
    rule = parts.unpriced_rule
    is_by_risk = rule.decide(prediction.proba, usual_costs) == prediction.decisions
    is_by_row_costs = rule.decide(prediction.proba, prediction.costs) == prediction.decisions
    cost_columns = ", ".join(map(str, parts.costs.columns))
    causes[~is_by_risk] = np.where(is_by_row_costs[~is_by_risk], cost_columns, "a limit")
    return pd.Series(causes, dtype=object)


def values_as_text(reasons: pd.DataFrame) -> pd.DataFrame:
    """The reasons with their names and values as text, since a column of a file or a reply needs one type."""
    names = [name for name in reasons if not name.startswith("contribution_")]
    return reasons.assign(**{name: reasons[name].map(str, na_action="ignore").astype("string") for name in names})
