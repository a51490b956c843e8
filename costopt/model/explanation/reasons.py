"""A row's reasons: the few features that push it hardest toward a class, each with its value.

A *family* is several columns that the user wants to count as one reason, such as all those of a credit record.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from costopt._base.arrays import Floats, Ints
from costopt._base.labels import listed
from costopt._base.tables import Table
from costopt.data.features.derived import Words
from costopt.decisions.costs.matrix import cost_array
from costopt.model.explanation.contributions import class_contrasts
from costopt.model.parts import ModelParts, Prediction

_MOST_WORDS = 3  # So many words of a free text still fit in a reason's cell.
_NO_REASON = -1  # As a position, it picks the None that follows the reasons' names.


def top_reasons(
    by_column: Floats, features: Table, names: Sequence[str], top: int, families: Mapping[str, Any]
) -> pd.DataFrame:
    """The table of `reason_1`, `value_1`, `contribution_1` and so on, up to `top`, from the largest contribution down.

    `features` has the rows' cells, in columns with these `names`, and `by_column` has each cell's contribution. Only a
    positive contribution is a reason, so a row's last cells may be missing. A family's value is that of its strongest
    column, as "loans: 2".
    """
    columns_by_reason = _columns_by_reason(names, families)
    n_reasons = len(columns_by_reason)
    reason_names = np.array([*columns_by_reason, None], object)
    by_reason, strongest_columns = _summed_by_reason(by_column, columns_by_reason, has_families=bool(families))
    largest_first = np.argsort(-by_reason, axis=1, kind="stable")
    family_columns = {column for family in families for column in columns_by_reason[family]}

    rows = np.arange(len(by_column))
    table = {}
    for rank in range(top):
        reasons = largest_first[:, min(rank, n_reasons - 1)]
        contribution = by_reason[rows, reasons]
        is_given = (contribution > 0) & (rank < n_reasons)
        shown_columns = np.where(is_given, strongest_columns[rows, reasons], _NO_REASON)
        values = _shown_values(features, names, shown_columns, family_columns)
        table[f"reason_{rank + 1}"] = pd.Series(reason_names[np.where(is_given, reasons, _NO_REASON)], dtype=object)
        table[f"value_{rank + 1}"] = pd.Series(values, dtype=object)
        table[f"contribution_{rank + 1}"] = pd.Series(np.where(is_given, contribution, np.nan))
    return pd.DataFrame(table)


def _summed_by_reason(
    by_column: Floats, columns_by_reason: Mapping[str, Ints], has_families: bool
) -> tuple[Floats, Ints]:
    """Two arrays of rows by reasons: the sum of the reason's contributions, and its column that contributes most."""
    if not has_families:
        # Each column is then a reason, and a wide table need not be copied.
        return by_column, np.broadcast_to(np.arange(by_column.shape[1]), by_column.shape)
    sums = []
    strongest_columns = []
    for columns in columns_by_reason.values():
        contributions = by_column[:, columns]
        sums.append(contributions.sum(axis=1))
        strongest_columns.append(columns[contributions.argmax(axis=1)])
    return np.column_stack(sums), np.column_stack(strongest_columns)


def _shown_values(features: Table, names: Sequence[str], shown_columns: Ints, family_columns: set[int]) -> Any:
    """Each row's cell in its entry of `shown_columns`, or None. A cell of a family's column has that column's name."""
    values = np.full(len(shown_columns), None, object)
    for column in np.unique(shown_columns[shown_columns != _NO_REASON]):
        rows = np.flatnonzero(shown_columns == column)
        cells = _cells_at(features, rows, column)
        if column in family_columns:
            values[rows] = [f"{names[column]}: {cell}" for cell in cells]
        else:
            values[rows] = cells.astype(object)
    return values


def _cells_at(features: Table, rows: Ints, column: int) -> Any:
    if sparse.issparse(features):
        return features[rows][:, [column]].toarray()[:, 0]
    return features.iloc[rows, column]


def _columns_by_reason(names: Sequence[str], families: Mapping[str, Any]) -> dict[str, Ints]:
    """The positions of the columns behind each possible reason: a column that is in no family, or a family."""
    in_families = _checked_family_members(names, families)
    positions = {name: np.array([position]) for position, name in enumerate(names) if name not in in_families}
    in_two_families = [name for name in dict.fromkeys(in_families) if in_families.count(name) > 1]
    named_like_a_column = [family for family in families if family in positions]
    ambiguous = in_two_families + named_like_a_column
    if ambiguous:
        raise ValueError(f"In families, {listed(ambiguous)} would stand for two things. Put each column in one family.")
    for family, columns in families.items():
        positions[family] = np.array([names.index(str(name)) for name in columns])
    return positions


def _checked_family_members(names: Sequence[str], families: Any) -> list[str]:
    """All the columns that a user's `families` list, which must be among `names`."""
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
    return in_families


def with_telling_words(parts: ModelParts, features: Table, toward: Ints) -> Table:
    """The features, with each free text replaced by its few words that speak most for the row's class."""
    encoder = parts.ensemble.members[0].features.encoder
    step_by_column = {step.column: step for step in encoder.steps if isinstance(step, Words)}
    if not step_by_column:
        return features
    contrasts = class_contrasts(toward, len(parts.costs.classes))
    shown = features.copy(deep=False)
    for position, step in step_by_column.items():
        texts = encoder.columns[position].typed(features.iloc[:, position])
        words = [step.telling(text, contrast, _MOST_WORDS) for text, contrast in zip(texts, contrasts, strict=True)]
        shown.isetitem(position, words)
    return shown


def decided_by(parts: ModelParts, prediction: Prediction) -> pd.Series:
    """For each row, what besides its probabilities decided it: the names of the cost columns, "a limit", or None.

    It is None if those probabilities would get the same action at the mean costs and with no limits. Otherwise it is
    the cost columns, if the row's own costs give that action with no limits. Otherwise it is "a limit".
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
    causes[~is_by_risk & is_by_row_costs] = ", ".join(map(str, parts.costs.columns))
    causes[~is_by_risk & ~is_by_row_costs] = "a limit"
    return pd.Series(causes, dtype=object)


def values_as_text(reasons: pd.DataFrame) -> pd.DataFrame:
    """The reasons with their names and values as text, since a column of a file or a reply needs one type."""
    names = [name for name in reasons if not name.startswith("contribution_")]
    return reasons.assign(**{name: reasons[name].map(str, na_action="ignore").astype("string") for name in names})
