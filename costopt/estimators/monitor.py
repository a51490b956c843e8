"""`costopt.monitor`."""

from typing import Any

from costopt._base.tables import column_names, column_of, require_aligned
from costopt.reporting.decided_rows import model_in
from costopt.reporting.monitoring.dating import Dating, time_column, time_of
from costopt.reporting.monitoring.result import Monitoring
from costopt.reporting.monitoring.watch import Watch


def monitor(
    model: Any,
    X: Any,
    y: Any = None,
    *,
    time: Any = None,
    every: Any = None,
    sample_weight: Any = None,
    tracking: Any = False,
) -> Monitoring:
    """Whether a model's input looks as it did in training, and with outcomes, whether it still costs what it should.

    Parameters
    ----------
    model : CostModel or fitted costopt classifier
        The model at work.
    X : DataFrame, array or sparse matrix
        The rows that it has decided since.
    y : array, optional
        Their outcomes, with gaps for those that are not yet known.
    time : column name or False, optional
        The column that says when each row happened. By default the model's own, if X has it. False is one period.
    every : str, timedelta or number, optional
        A period's length, as in `backtest`. By default days, weeks, months or longer, of 300 rows or more. It
        shapes the table of periods, and never the verdict.
    sample_weight : array, optional
        How much each row counts.
    tracking : bool, str or MLflowTracker, default=False
        Whether, or to which URI, the findings are logged in MLflow.

    Returns
    -------
    monitoring : Monitoring
        Its `verdict` is "ok", "look" or "act". `alerts` has each one's `period`, `column`, `kind`, `message` and
        `level`, with the current ones and the gravest first. `periods` has each one's `rows`, the actions' rates and
        the `expected_cost`. Where some of its `outcomes` can be `judged`, it has their `cost` beside the `estimate` and
        the `baseline_cost`. `report(path)` writes a page.

    Examples
    --------
    >>> import costopt
    >>> from sklearn.datasets import make_classification
    >>> X, y = make_classification(900, random_state=0)
    >>> costs = costopt.CostMatrix.binary(positive=1, fn=5, fp=1)
    >>> search = costopt.CostSearchCV(costs, n_trials=3, tracking=False, verbose=0).fit(X[:600], y[:600])
    >>> costopt.monitor(search, X[600:]).verdict, costopt.monitor(search, X[600:] * 100).verdict
    ('ok', 'act')
    """
    parts = model_in(model)
    table = parts.schema.inputs.align(X)
    sample_weight, _ = parts.weights_and_groups(X, sample_weight, None)
    require_aligned(X, y=y, sample_weight=sample_weight)
    dating = Dating.without_time()
    time = time_of(parts, column_names(table), time, every)
    if time is not None and table.shape[0]:
        dating = Dating.of(time_column(parts, table, time), [column_of(table, time)], every)
    watch = Watch(parts, dating, most_outcomes=table.shape[0])
    watch.add(table, y, sample_weight)
    return logged(watch.result(), tracking)


def logged(monitoring: Monitoring, tracking: Any) -> Monitoring:
    """The findings, once they are logged to MLflow if `tracking` asks for that."""
    if tracking is not False:
        from costopt.tracking.single_runs import log_monitoring

        log_monitoring(monitoring, tracking)
    return monitoring
