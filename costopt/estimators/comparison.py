"""Several ways of deciding the same rows, compared row by row."""

from collections.abc import Mapping
from dataclasses import astuple, replace
from typing import Any

import numpy as np
import pandas as pd

from costopt._base.arrays import Floats, Ints
from costopt._base.labels import encode_labels, factorize_labels, listed
from costopt._base.tables import as_table, column_names, require_aligned, row_values, warned
from costopt.data.schema.keys import keys_of
from costopt.decisions.constraints.bounds import bind_constraints
from costopt.decisions.costs.matrix import CostMatrix, bind, check_names, cost_array, costs_to_json
from costopt.decisions.intervals import cost_interval, warn_if_few_groups
from costopt.decisions.sample import Sample
from costopt.reporting.decided_rows import model_in, segment_columns
from costopt.reporting.limits import missed_limits
from costopt.reporting.segments import segments_of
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
        constraints, `missed_limits` names those that each entry clearly breaks.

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
    is_uri = {name: isinstance(one, str) and one.startswith(("models:/", "runs:/")) for name, one in entries.items()}
    entries = {name: load(one) if is_uri[name] else one for name, one in entries.items()}
    models = {name: model_in(one) for name, one in entries.items() if hasattr(one, "__model_parts__")}
    first, limited = next(iter(models.values()), None), next((one for one in models.values() if one.constraints), None)
    matrix = _agreed_costs(models, costs, y)
    true = encode_labels(y, matrix.classes)
    table = pd.DataFrame(index=range(len(true))) if X is None and first is None else as_table(X)
    if table.shape[0] != len(true):
        raise ValueError(f"X has {table.shape[0]} rows, but y has {len(true)}.")
    decisions, probabilities = {}, []
    for name, entry in entries.items():
        if name in models:
            prediction = models[name].decide(X)
            entry = prediction.actions
            probabilities += [prediction.proba] if models[name].costs.classes == matrix.classes else []
        elif hasattr(entry, "predict"):
            raise TypeError(f"{name!r} is not one of costopt's models. Pass its decisions: its predict(X).")
        role = f"The entry {name!r}"
        decisions[name] = encode_labels(row_values(table, entry, role), matrix.actions, role, len(true))
    if first is not None:
        table = first.schema.inputs.align(X)
        if costs is not None:
            check_names(matrix, column_names(table))
        table = first.schema.for_costs(table, matrix.columns)
        for model in models.values():
            sample_weight, groups = model.weights_and_groups(X, sample_weight, groups)
        sample_weight = first.schema.amounts(sample_weight)
    proba = np.mean(probabilities or [_shares_by_decisions(true, decisions, len(matrix.classes))], axis=0)
    sample, counted = Sample.checked(y, matrix.classes, proba, cost_array(matrix, table), sample_weight, groups)
    warn_if_few_groups(sample.weights, sample.groups)
    given = {f"the entry {name!r}": entry for name, entry in entries.items()}
    require_aligned(X, y=y, sample_weight=sample_weight, groups=groups, **given)
    warned(one for name, model in models.items() for one in model.seen_among(X, counted, f"the model {name!r}"))
    taken = [own[counted] for own in decisions.values()]
    names = pd.Index(list(entries), name="name", tupleize_cols=False)
    if by is None and limited and set(limited.costs.actions) == set(matrix.actions):
        bounds = bind_constraints(limited.constraints, matrix)
        sample = replace(
            sample, context=limited.row_context.of(limited.schema, limited.schema.inputs.align(X)).rows(counted)
        )
        return _paired(sample, taken, names).assign(missed_limits=[missed_limits(bounds, sample, own) for own in taken])
    if by is None:
        return _paired(sample, taken, names)
    require_aligned(X, by=by)
    segments = segment_columns(first.schema.inputs.align(X) if first else table, by).iloc[counted]
    codes, labels = segments_of([keys_of(first.schema, one) if first else one for _, one in segments.items()], None)
    members = pd.Series(codes).groupby(codes).indices.values()
    tables = [_paired(sample.rows(own), [one[own] for one in taken], names).assign(rows=len(own)) for own in members]
    return pd.concat(tables, keys=labels, names=[*labels.names, "name"])


def _paired(sample: Sample, taken: list[Ints], names: pd.Index) -> pd.DataFrame:
    rows = [astuple(cost_interval(sample, own)) + astuple(cost_interval(sample, own, taken[0])) for own in taken]
    return pd.DataFrame(
        rows, names, [f"{measure}{end}" for measure in ("cost", "difference") for end in ("", "_low", "_high")]
    )


def _agreed_costs(models: Mapping[Any, Any], costs: CostMatrix | None, y: Any) -> CostMatrix:
    if costs is not None:
        known = [label for model in models.values() for label in model.costs.classes]
        return bind(costs, list(dict.fromkeys([*factorize_labels(y)[1], *known])))
    if not models:
        raise ValueError("None of the entries is a model, so compare needs costs=.")
    (name, first), *others = models.items()
    if differing := [other for other, model in others if costs_to_json(model.costs) != costs_to_json(first.costs)]:
        raise ValueError(
            f"{listed(differing)} and {name!r} have different costs. Pass the costs= to judge them all by."
        )
    return first.costs


def _shares_by_decisions(y: Ints, decisions: Mapping[Any, Ints], n_classes: int) -> Floats:
    """With no model to ask, the interval takes a row's chances from the rows that were decided alike."""
    cells = np.unique(np.column_stack(list(decisions.values())), axis=0, return_inverse=True)[1].ravel()
    counts = np.bincount(cells * n_classes + y, minlength=(cells.max() + 1) * n_classes).reshape(-1, n_classes)
    smoothed = counts + 2 / n_classes
    return (smoothed / smoothed.sum(axis=1, keepdims=True))[cells]
