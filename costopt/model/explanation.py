"""Each feature's contribution to a row's calibrated score, from XGBoost's own SHAP values."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xgboost as xgb
from scipy import sparse

from costopt._base.arrays import Floats, Ints
from costopt._base.labels import listed
from costopt._base.tables import Table, column_names, take_rows
from costopt.data.features.derived import Span, Words
from costopt.data.features.encoding import Encoder, Values
from costopt.data.features.preprocessing import Features, MixedColumns, origins
from costopt.decisions.costs.matrix import cost_array
from costopt.decisions.sample import right_actions
from costopt.model.members.ensemble import BOOSTERS, Ensemble
from costopt.model.parts import ModelParts, Prediction

_MOST_WORDS = 3
_CELLS_AT_ONCE = 2_000_000  # It bounds the memory of XGBoost's contributions and of their way back to the inputs.


def contributions(parts: ModelParts, table: Table, toward: Ints) -> Floats:
    """Rows by features, and then the base value. A row sums to the class's score less the mean of the others'."""
    ensemble, calibration, n_classes = parts.ensemble, parts.decider.calibration, len(parts.costs.classes)
    _require_boosters_alone(ensemble)
    contrast = _contrasts(toward, n_classes)
    selected = ensemble.schema.select(table)
    found = np.zeros((table.shape[0], len(ensemble.schema.inputs.features) + 1))
    for own in dict.fromkeys(member.features for member in ensemble.members):
        summing = _summing_matrix(own, ensemble)
        step = _CELLS_AT_ONCE // (len(own.encoder.names) * n_classes) + 1
        for start in range(0, len(found), step):
            rows = slice(start, start + step)
            values = own.transform(take_rows(selected, rows), ensemble.schema)
            matrix = xgb.DMatrix(values, feature_types=own.encoder.feature_types, enable_categorical=True)
            shares = sum(
                member.weight * _by_column(booster, matrix, contrast[rows])
                for booster, member in ensemble.boosters
                if member.features is own
            )
            found[rows] += calibration.slope * (_to_own_columns(np.asarray(shares), own.encoder, values) @ summing)
    found[:, -1] += contrast @ (calibration.slope * ensemble.offset + calibration.bias)
    return found


def classes_behind(parts: ModelParts, table: Table, codes: Ints, labels: Sequence[Any]) -> Ints:
    """The class that stands behind each row's label, which is a class or an action. `codes` point into `labels`.

    An action stands for the likeliest class that it suits best. One that is best for no class, such as a review, stands
    for the costlier of two classes, or for the likeliest of more.
    """
    classes, actions = parts.costs.classes, parts.costs.actions
    is_behind = np.zeros((len(labels), len(classes)), bool)
    for code, label in enumerate(labels):
        if label in classes:
            is_behind[code, classes.index(label)] = True
        elif label in actions:
            is_behind[code] = right_actions(parts.costs, parts.averages.mean_costs(parts.costs)) == actions.index(label)
        else:
            known = listed(dict.fromkeys((*classes, *actions)))
            raise ValueError(f"toward must be one of the classes or actions {known}, not {label!r}.")
    suits_none = ~is_behind.any(axis=1)
    is_behind[suits_none, parts.class_position() if len(classes) == 2 else slice(None)] = True
    if (is_behind.sum(axis=1) == 1).all():
        return is_behind.argmax(axis=1)[codes]
    return np.where(is_behind[codes], parts.proba(table), -1).argmax(axis=1)


def own_classes(parts: ModelParts, table: Table) -> Ints:
    """The class behind each row's decision. Without the columns that the rule reads, it is the likeliest class."""
    if set(parts.needed) <= set(column_names(table)):
        return classes_behind(parts, table, parts.decide(table).decisions, parts.costs.actions)
    return parts.proba(table).argmax(axis=1)


def _to_own_columns(shares: Floats, encoder: Encoder, values: Values) -> Floats:
    """Each derived column's contribution goes back to its inputs, by how far each of them moved it in that row.

    An input's move is the change when that input alone is made usual. Moves that cancel would take huge shares, so the
    shares of moves m that sum to t are m (t + m) / (t² + Σ m²), which add up to 1 and keep near the range 0 to 1.
    """
    found, end = np.hstack([shares[:, : encoder.n_own], shares[:, -1:]]).astype(float), encoder.n_own
    for step in encoder.steps:
        own, inputs = (
            shares[:, end : (end := end + len(step.inputs))],
            sorted({at for one in step.inputs for at in one}),
        )
        if isinstance(step, Words | Span):
            for column, share in step.inputs[0].items():
                found[:, column] += share * own.sum(axis=1)
            continue
        exact, moves = values[:, : encoder.n_own].astype(float), []
        with np.errstate(all="ignore"):
            for at in inputs:
                changed = np.where(np.arange(encoder.n_own) == at, step.usual(at), exact)
                moves.append(np.nan_to_num(step(exact, {}) - step(changed, {})))
            total = sum(moves)
            whole = total**2 + sum(move**2 for move in moves)
            for at, move in zip(inputs, moves, strict=True):
                even = [one.get(at, 0.0) for one in step.inputs]
                found[:, at] += (own * np.where(whole > 0, move * (total + move) / whole, even)).sum(axis=1)
    return found


def _by_column(booster: xgb.Booster, matrix: xgb.DMatrix, contrast: Floats) -> Floats:
    try:
        shares = booster.predict(matrix, pred_contribs=True, validate_features=False)
    except xgb.core.XGBoostError as error:
        raise ValueError(f"XGBoost gives no contributions for these boosters: {str(error).splitlines()[0]}") from error
    return contrast[:, 1:] * shares if shares.ndim == 2 else np.einsum("nkf,nk->nf", shares, contrast)


def _contrasts(toward: Ints, n_classes: int) -> Floats:
    return np.where(np.arange(n_classes) == toward[:, None], 1, -1 / (n_classes - 1))


def _require_boosters_alone(ensemble: Ensemble) -> None:
    if not ensemble.boosters:
        raise ValueError(
            "This model cannot be explained, since contributions come from costopt's own boosters alone. Where reasons "
            "are owed, run a search without estimator."
        )
    if companions := [name for name in ensemble.blend if name != BOOSTERS]:
        raise ValueError(
            f"This model cannot be explained: {1 - ensemble.blend[BOOSTERS]:.0%} of its score comes from the "
            f"companions {listed(companions)}, which give no contributions. Where reasons are owed, fit without."
        )


def _summing_matrix(features: Features, ensemble: Ensemble) -> sparse.csr_array:
    """From a booster's columns and its base value, to the user's."""
    position = {name: at for at, name in enumerate(ensemble.schema.inputs.features)}
    try:
        targets = [*(position[name] for name in origins(features, ensemble.schema)), len(position)]
    except MixedColumns as error:
        raise ValueError(
            f"This model cannot be explained in your columns: its preprocessor's {error} may mix several into one. "
            "Give that step one column at a time, in a ColumnTransformer. To explain the preprocessor's outputs "
            "instead, use boosters_ and transform(X)."
        ) from None
    shape = len(targets), len(position) + 1
    return sparse.csr_array((np.ones(len(targets)), (np.arange(len(targets)), targets)), shape)


def with_telling_words(parts: ModelParts, features: Table, toward: Ints) -> Table:
    """In place of each free text, its few words that speak most for the class."""
    encoder, n_classes = parts.ensemble.members[0].features.encoder, len(parts.costs.classes)
    contrasts = _contrasts(toward, n_classes)
    for at, step in {step.column: step for step in encoder.steps if isinstance(step, Words)}.items():
        cells, features = encoder.columns[at].typed(features.iloc[:, at]), features.copy(deep=False)
        features.isetitem(
            at, [step.telling(cell, own, _MOST_WORDS) for cell, own in zip(cells, contrasts, strict=True)]
        )
    return features


def top_reasons(
    pushes: Floats, features: Table, names: Sequence[str], top: int, families: Mapping[str, Any]
) -> pd.DataFrame:
    """A row with fewer than `top` features that push it has missing cells for the rest.

    A family's value is that of its column that pushes hardest, with that column's name.
    """
    members = _members(names, families)
    strongest = np.column_stack([own[pushes[:, own].argmax(axis=1)] for own in members.values()]) if families else None
    pushes = np.column_stack([pushes[:, own].sum(axis=1) for own in members.values()]) if families else pushes
    rows, order = np.arange(len(pushes)), np.argsort(-pushes, axis=1, kind="stable")
    table, labels, is_sparse = {}, np.array([*members, None], object), sparse.issparse(features)
    for rank in range(top):
        reasons = order[:, min(rank, len(members) - 1)]
        is_reason = (pushes[rows, reasons] > 0) & (rank < len(members))
        values, columns = np.full(len(rows), None, object), reasons if strongest is None else strongest[rows, reasons]
        for column in np.unique(columns[is_reason]):
            chosen = np.flatnonzero(is_reason & (columns == column))
            cells = features[chosen][:, [column]].toarray()[:, 0] if is_sparse else features.iloc[chosen, column]
            is_family = labels[reasons[chosen[0]]] in families
            values[chosen] = [f"{names[column]}: {cell}" for cell in cells] if is_family else cells.astype(object)
        table[f"reason_{rank + 1}"] = pd.Series(labels[np.where(is_reason, reasons, -1)], dtype=object)
        table[f"value_{rank + 1}"] = pd.Series(values, dtype=object)
        table[f"contribution_{rank + 1}"] = pd.Series(np.where(is_reason, pushes[rows, reasons], np.nan))
    return pd.DataFrame(table)


def _members(names: Sequence[str], families: Mapping[str, Any]) -> dict[str, Ints]:
    """The positions of each family's columns. A column that is in none is its own."""
    if not isinstance(families, Mapping) or not all(isinstance(own, list | tuple) and own for own in families.values()):
        raise TypeError(f"families must be a dict of names to lists of columns, not {families!r:.80}.")
    named = [str(name) for own in families.values() for name in own]
    if unknown := [name for name in named if name not in names]:
        raise ValueError(
            f"families names {listed(unknown)}, which the model does not read. It reads {listed(names, 30)}."
        )
    alone = {name: np.array([at]) for at, name in enumerate(names) if name not in named}
    if twice := [name for name in dict.fromkeys(named) if named.count(name) > 1] + [
        name for name in families if name in alone
    ]:
        raise ValueError(f"In families, {listed(twice)} would stand for two things. Put each column in one family.")
    return alone | {family: np.array([names.index(str(name)) for name in own]) for family, own in families.items()}


def decided_by(parts: ModelParts, found: Prediction) -> pd.Series:
    """What decided each row, where the same risk at the usual costs and with no limits would get another action."""
    causes = np.full(len(found.proba), None, object)
    if parts.rule is not None:
        rule, usual = (
            parts.unpriced_rule,
            parts.averages.mean_costs(parts.costs) if parts.costs.columns else cost_array(parts.costs),
        )
        by_risk, by_own_costs = (rule.decide(found.proba, costs) == found.decisions for costs in (usual, found.costs))
        causes[~by_risk] = np.where(by_own_costs[~by_risk], ", ".join(map(str, parts.costs.columns)), "a limit")
    return pd.Series(causes, dtype=object)


def values_as_text(reasons: pd.DataFrame) -> pd.DataFrame:
    """For a file or a reply, whose columns need one type each."""
    texts = [name for name in reasons if not name.startswith("contribution_")]
    return reasons.assign(**{name: reasons[name].map(str, na_action="ignore").astype("string") for name in texts})
