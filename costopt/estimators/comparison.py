"""Several ways of deciding the same rows, compared row by row."""

from collections.abc import Mapping
from dataclasses import astuple, replace
from typing import Any

import numpy as np
import pandas as pd

from costopt._base.arrays import Floats, Ints
from costopt._base.labels import encode_labels, factorize_labels, listed
from costopt._base.tables import Table, as_table, column_names, require_aligned, row_values, warned
from costopt.data.schema.keys import keys_of
from costopt.decisions.constraints.bounds import bind_constraints
from costopt.decisions.costs.matrix import CostMatrix, bind, check_names, cost_array
from costopt.decisions.costs.stored import costs_to_json
from costopt.decisions.intervals import cost_interval, warn_if_few_groups
from costopt.decisions.sample import Sample
from costopt.model.parts import ModelParts
from costopt.reporting.decided_rows import model_in
from costopt.reporting.limits import missed_limits
from costopt.reporting.segments import segment_columns, segments_of
from costopt.tracking.registry import load


def compare(
    entries: Mapping[Any, Any],
    X: Any,
    y: Any,
    *,
    costs: CostMatrix | None = None,
    sample_weight: Any = None,
    groups: Any = None,
    by: Any = None,
) -> pd.DataFrame:
    """What each way of deciding costs on the same rows, and how much more or less than the first.

    The differences are paired by row, so they are far surer than the costs themselves.

    Parameters
    ----------
    entries : dict
        By name: a model, a fitted search, a "models:/" URI, the decision for each row, or the name of a
        column of X that holds those.
    X : DataFrame, array or sparse matrix
        Rows that no model has seen.
    y : array
        Their labels.
    costs : CostMatrix, optional
        By default the models' own, which must then agree.
    sample_weight : array, optional
        How much each row counts.
    groups : array, optional
        Rows with the same value, such as one customer's, are not independent.
    by : column name, array, list of names or DataFrame, optional
        Each row's segment, as in `evaluate`. The table then has each name within each segment, and its `rows`.

    Returns
    -------
    table : DataFrame
        By name: `cost` per row, and its `difference` from the first entry's, each with `_low` and `_high` for its 95%
        interval. An entry whose `difference_high` is below 0 is surely cheaper than the first. If a model has
        constraints and there is no `by`, `missed_limits` names those that each entry clearly breaks. They are the first
        such model's, and the costs must have its actions.

    Examples
    --------
    >>> import costopt
    >>> from sklearn.datasets import make_classification
    >>> X, y = make_classification(600, random_state=0)
    >>> costs = costopt.CostMatrix.binary(positive=1, fn=5, fp=1)
    >>> search = costopt.CostSearchCV(costs, n_trials=3, tracking=False, verbose=0).fit(X[:300], y[:300])
    >>> table = costopt.compare({"flag none": [0] * 300, "model": search}, X[300:], y[300:])
    >>> bool(table.difference_high["model"] < 0)
    True
    """
    if not isinstance(entries, Mapping) or not entries:
        raise ValueError("compare needs a dict by name, such as {'today': decisions, 'new': model}.")
    entries = {name: _loaded_if_uri(entry) for name, entry in entries.items()}
    models = {name: model_in(entry) for name, entry in entries.items() if hasattr(entry, "__model_parts__")}
    first_model = next(iter(models.values()), None)
    matrix = _agreed_costs(models, costs, y)
    true_classes = encode_labels(y, matrix.classes)
    table = _table_of(X, len(true_classes), is_needed=bool(models))
    all_decisions, proba = _decisions_and_probabilities(entries, models, X, table, true_classes, matrix)

    cost_table = table
    if first_model is not None:
        # The first model says what the columns are called, and how amounts that are written as text are read.
        table = first_model.schema.inputs.align(X)
        if costs is not None:
            check_names(matrix, column_names(table))
        cost_table = first_model.schema.for_costs(table, matrix.columns)
        # Weights or groups that are not given come from the first model whose column of them is in X.
        for model in models.values():
            sample_weight, groups = model.weights_and_groups(X, sample_weight, groups)
        sample_weight = first_model.schema.amounts(sample_weight)
    # `counted` has the positions of the rows whose weight is not zero, and the sample has only those.
    sample, counted = Sample.checked(y, matrix.classes, proba, cost_array(matrix, cost_table), sample_weight, groups)

    warn_if_few_groups(sample.weights, sample.groups)
    entries_by_role = {f"the entry {name!r}": entry for name, entry in entries.items()}
    require_aligned(X, y=y, sample_weight=sample_weight, groups=groups, **entries_by_role)
    warned(caution for name, model in models.items() for caution in model.seen_among(X, counted, f"the model {name!r}"))

    decisions = {name: actions[counted] for name, actions in all_decisions.items()}
    if by is not None:
        require_aligned(X, by=by)
        return _paired_by_segment(sample, decisions, segment_columns(table, by).iloc[counted], first_model)

    comparison = _paired(sample, decisions)
    limited_model = next((model for model in models.values() if model.constraints), None)
    if limited_model is not None and set(limited_model.costs.actions) == set(matrix.actions):
        comparison["missed_limits"] = _limits_missed(limited_model, matrix, X, sample, counted, decisions)
    return comparison


def _limits_missed(
    model: ModelParts, matrix: CostMatrix, X: Any, sample: Sample, counted: Ints, decisions: Mapping[Any, Ints]
) -> list[Any]:
    """For each entry, name those of this model's limits that it clearly breaks. `sample` has X's `counted` rows."""
    bounds = bind_constraints(model.constraints, matrix)
    context = model.row_context.of(model.schema, model.schema.inputs.align(X))
    with_context = replace(sample, context=context.rows(counted))
    return [missed_limits(bounds, with_context, actions) for actions in decisions.values()]


def _loaded_if_uri(entry: Any) -> Any:
    if isinstance(entry, str) and entry.startswith(("models:/", "runs:/")):
        return load(entry)
    return entry


def _agreed_costs(models: Mapping[Any, ModelParts], costs: CostMatrix | None, y: Any) -> CostMatrix:
    """The costs that every entry is judged by: those that are stated, or else the ones that all the models have."""
    if costs is not None:
        model_classes = [label for model in models.values() for label in model.costs.classes]
        _, labels = factorize_labels(y)
        return bind(costs, list(dict.fromkeys([*labels, *model_classes])))
    if not models:
        raise ValueError("None of the entries is a model, so compare needs costs=.")
    (first_name, first_model), *others = models.items()
    differing = [name for name, model in others if costs_to_json(model.costs) != costs_to_json(first_model.costs)]
    if differing:
        raise ValueError(
            f"{listed(differing)} and {first_name!r} have different costs. Pass the costs= to judge them all by."
        )
    return first_model.costs


def _table_of(X: Any, n_rows: int, is_needed: bool) -> Table:
    """X as a table of so many rows. If no model needs it, X may be None."""
    if X is None and not is_needed:
        return pd.DataFrame(index=range(n_rows))
    table = as_table(X)
    if table.shape[0] != n_rows:
        raise ValueError(f"X has {table.shape[0]} rows, but y has {n_rows}.")
    return table


def _decisions_and_probabilities(
    entries: Mapping[Any, Any], models: Mapping[Any, ModelParts], X: Any, table: Table, y: Ints, matrix: CostMatrix
) -> tuple[dict[Any, Ints], Floats]:
    """Each entry's decisions as positions of actions, and the rows' probabilities, which the intervals need.

    The probabilities are by row and class. They are the mean of those of the models that have the matrix's classes.
    """
    decisions = {}
    probabilities = []
    for name, entry in entries.items():
        if name in models:
            prediction = models[name].decide(X)
            column = prediction.actions
            if models[name].costs.classes == matrix.classes:
                probabilities.append(prediction.proba)
        elif hasattr(entry, "predict"):
            raise TypeError(f"{name!r} is not one of costopt's models. Pass its decisions: its predict(X).")
        else:
            column = entry
        role = f"The entry {name!r}"
        decisions[name] = encode_labels(row_values(table, column, role), matrix.actions, role, len(y), kind="actions")
    if not probabilities:
        return decisions, _shares_by_decisions(y, decisions, len(matrix.classes))
    return decisions, np.mean(probabilities, axis=0)


def _shares_by_decisions(y: Ints, decisions: Mapping[Any, Ints], n_classes: int) -> Floats:
    """Each row's probabilities when there is no model to ask: the classes' shares among the rows decided alike."""
    decisions_by_row = np.column_stack(list(decisions.values()))
    patterns, pattern_of_row = np.unique(decisions_by_row, axis=0, return_inverse=True)
    pattern_of_row = pattern_of_row.ravel()
    counts = np.bincount(pattern_of_row * n_classes + y, minlength=len(patterns) * n_classes).reshape(-1, n_classes)
    smoothed = counts + 2 / n_classes  # Two more rows, shared among the classes, keep each share above 0.
    shares = smoothed / smoothed.sum(axis=1, keepdims=True)
    return shares[pattern_of_row]


def _paired(sample: Sample, decisions: Mapping[Any, Ints]) -> pd.DataFrame:
    """Each entry's cost, and its difference from the first entry's, with their intervals."""
    first_actions = next(iter(decisions.values()))
    rows = []
    for actions in decisions.values():
        cost = cost_interval(sample, actions)
        difference = cost_interval(sample, actions, first_actions)
        rows.append(astuple(cost) + astuple(difference))
    names = pd.Index(list(decisions), name="name", tupleize_cols=False)
    return pd.DataFrame(
        rows, names, ["cost", "cost_low", "cost_high", "difference", "difference_low", "difference_high"]
    )


def _paired_by_segment(
    sample: Sample, decisions: Mapping[Any, Ints], segments: pd.DataFrame, model: ModelParts | None
) -> pd.DataFrame:
    """Each entry's cost, and its difference from the first entry's, within each segment.

    If there is a model, the segments' columns are read as it reads them.
    """
    columns = [column for _, column in segments.items()]
    if model is not None:
        columns = [keys_of(model.schema, column) for column in columns]
    codes, labels = segments_of(columns, None)
    tables = []
    for rows in pd.Series(codes).groupby(codes).indices.values():
        segment_decisions = {name: actions[rows] for name, actions in decisions.items()}
        tables.append(_paired(sample.rows(rows), segment_decisions).assign(rows=len(rows)))
    return pd.concat(tables, keys=labels, names=[*labels.names, "name"])
