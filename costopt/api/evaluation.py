"""`costopt.evaluate`, for rows in memory or on Dask."""

from typing import Any

from costopt._base.tables import is_partitioned
from costopt.reporting.evaluation import Evaluation, summarise
from costopt.reporting.scored import model_in, scored


def evaluate(
    model: Any, X: Any, y: Any, sample_weight: Any = None, groups: Any = None, *, by: Any = None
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
    by : column name or array, optional
        Each row's segment, such as its age group or region. It need not be a feature.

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
    if is_partitioned(X):
        from costopt.distributed.evaluation import scored_partitions

        return summarise(*scored_partitions(model_in(model), X, y, sample_weight, groups, by))
    rows = scored(model, X, y, sample_weight, groups, by=by)
    return summarise(rows, None if by is None else rows.values_of(X, by, "by"))
