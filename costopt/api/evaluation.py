"""`costopt.evaluate`, for rows in memory or on Dask."""

from typing import Any

from costopt._base.tables import column_names, is_partitioned
from costopt.decisions.costs.matrix import CostMatrix, array_of, check_names
from costopt.reporting.evaluation import Evaluation, summarise
from costopt.reporting.scored import model_in, other_costs, scored


def evaluate(
    model: Any,
    X: Any,
    y: Any,
    sample_weight: Any = None,
    groups: Any = None,
    *,
    by: Any = None,
    costs: CostMatrix | None = None,
) -> Evaluation:
    """What a model's decisions cost, and save, on rows that it has not seen.

    Parameters
    ----------
    model : CostModel or fitted costopt classifier
        The model to judge.
    X : DataFrame, array or sparse matrix
        The rows. A Dask DataFrame is scored partition by partition, and the others are then Dask Series.
    y : array
        Their labels.
    sample_weight : array, optional
        How much each row counts.
    groups : array, optional
        Rows with the same value, such as one customer's, are not independent.
    by : column name, array, list of names or DataFrame, optional
        Each row's segment, such as its age group or region. It need not be a feature. Several columns are crossed.
    costs : CostMatrix, optional
        Other costs to charge the same decisions by. The model still decides by its own.

    Returns
    -------
    evaluation : Evaluation
        It has `cost`, `interval`, `savings`, `confusion`, `segments` and more. Print it for the same in words.

    Examples
    --------
    >>> import costopt
    >>> from sklearn.datasets import make_classification
    >>> X, y = make_classification(300, random_state=0)
    >>> costs = costopt.CostMatrix.binary(positive=1, fn=5, fp=1)
    >>> search = costopt.CostSearchCV(costs, n_trials=3, tracking=False, verbose=0).fit(X[:200], y[:200])
    >>> evaluation = costopt.evaluate(search, X[200:], y[200:])
    >>> evaluation.n_rows, evaluation.baseline_action
    (100, 1)
    """
    if X is None or y is None:
        raise ValueError("evaluate needs both X and y.")
    parts = model_in(model)
    charged = None if costs is None else other_costs(parts, costs)
    if is_partitioned(X):
        from costopt.distributed.evaluation import scored_partitions

        return summarise(*scored_partitions(parts, X, y, sample_weight, groups, by, charged))
    rows = scored(model, X, y, sample_weight, groups, by=by)
    if charged is not None:
        check_names(charged, column_names(parts.schema.inputs.align(X)))
        columns = {name: values[rows.positions] for name, values in parts.cost_columns(X, charged).items()}
        rows = rows.charged_by(charged, array_of(charged, columns))
    return summarise(rows, rows.segments_by(X, by))
