"""Runs that are no study: a backtest, a monitor's findings, and a model that is registered by itself."""

import tempfile
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from textwrap import indent
from typing import Any

import mlflow
import numpy as np
import pandas as pd

from costopt.data.dataset import Dataset
from costopt.decisions.costs.wording import costs_in_words
from costopt.decisions.intervals import amount
from costopt.model.model_file import types_to_trust, write_model
from costopt.reporting.decided_rows import model_in
from costopt.reporting.monitoring.result import Monitoring
from costopt.reporting.savings import OTHERS, costs_by_period, mean_costs
from costopt.search.config import Config
from costopt.tracking import registry
from costopt.tracking.callback import destination_of
from costopt.tracking.destination import Destination, TrackingRefused
from costopt.tracking.lookup import store_of_name
from costopt.tracking.publisher import Publisher
from costopt.tracking.runs.model_writer import ModelWriter
from costopt.tracking.runs.result_description import describe_model
from costopt.tracking.runs.run_data import KIND, LONGEST_RUN_NAME, NOTE, PARENT, RunData, status_after
from costopt.tracking.runs.texts import LONGEST_VALUE, as_markdown, label_keys, short

# A backtest has these figures for each way of renewing the model. The others of a period are the same for all ways.
_FIGURES_BY_RENEWAL = ("cost", "estimate", "estimate_low", "estimate_high")
_BACKTEST_SETTINGS = ("time", "label_delay", "strategy", "n_trials")
_WHICH_PERIOD = (
    "The metrics that begin with “mean” are over all the periods. Each of the others has a step for every period, "
    "and the tables show its value for the last period only."
)
_MOST_PERIODS_LISTED = 40  # A description has a limited length.


class SingleRun:
    """One MLflow run, open for the length of a `with` block. Whatever is put in `folder` is uploaded at the end.

    A server's fault is a warning, unless `is_strict`.
    """

    def __init__(
        self, destination: Destination, kind: str, name: str, params: Mapping[str, Any], is_strict: bool = False
    ) -> None:
        self._kind = kind
        self._name = name[:LONGEST_RUN_NAME]
        if destination.run_name:
            self._name = destination.run_name
        self._is_strict = is_strict
        self._params = {param: _param_text(value) for param, value in params.items() if value is not None}
        self._publisher = Publisher(destination, is_patient=is_strict)
        self._models = ModelWriter(self._publisher)
        self._run: Any = None  # MLflow's run, once it has been created.
        self.model: registry.LoggedModel | None = None

    def __enter__(self) -> "SingleRun":
        self._publisher.tasks.add(self._create_run)
        self._publisher.tasks.wait()
        if isinstance(self._publisher.tasks.error, TrackingRefused):
            self._publisher.close()
            raise self._publisher.tasks.error
        self._scratch = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        self.folder = Path(self._scratch.name)
        return self

    def log(self, metrics: Mapping[str, float], step: int = 0, tags: Mapping[str, str] | None = None) -> None:
        """Queue the tags, and those of the metrics that are finite."""
        finite_metrics = {name: value for name, value in metrics.items() if np.isfinite(value)}
        copied_tags = {} if tags is None else dict(tags)
        data = RunData(metrics=finite_metrics, tags=copied_tags)
        self._publisher.tasks.add(lambda: self._publisher.log(self._run.info.run_id, data, step))

    def log_model(self, file: Path, params: dict[str, str]) -> None:
        """Queue a saved model, to be logged as a servable one. After the block it is in `model`."""

        def upload() -> None:
            # The mark is the end of the logged model's name.
            self.model = self._models.log(self._run, file, types_to_trust(file), params, mark="registered")

        self._publisher.tasks.add(upload)

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        publisher = self._publisher
        status = status_after(error)
        with closing(publisher), self._scratch:
            if any(self.folder.iterdir()):
                publisher.tasks.add(lambda: publisher.upload_to_run(self._run.info.run_id, self.folder))
            publisher.tasks.add(lambda: publisher.request().set_terminated(self._run.info.run_id, status))
            if publisher.tasks.wait():
                return
            fault = f"MLflow at {publisher.destination.shown} did not record this {self._kind}: {publisher.failure}."
            self._end_as_failed()
            if self._is_strict:
                raise ConnectionError(fault)
            warnings.warn(fault, stacklevel=3)

    def _end_as_failed(self) -> None:
        """After a failed task, try to end the run and to delete any half-uploaded model. The server may be alive."""
        if self._run is None:
            return
        publisher = self._publisher
        publisher.tasks.try_again()
        publisher.tasks.add(lambda: publisher.request().set_terminated(self._run.info.run_id, "FAILED"))
        publisher.tasks.wait()
        self._models.discard_pending()

    def _create_run(self) -> None:
        """Create the run with its params. If this fails, the publisher skips the later tasks, which need the run."""
        publisher = self._publisher
        destination = publisher.destination
        tags = {**destination.tags, KIND: self._kind}
        if destination.outer_run_id:
            tags[PARENT] = destination.outer_run_id
        experiment_id = publisher.experiment_id()
        self._run = publisher.request().create_run(experiment_id, tags=tags, run_name=self._name)
        publisher.log(self._run.info.run_id, RunData(params=self._params))


def _param_text(value: Any) -> str:
    """A float to four digits, or any other value as `str` writes it, cut to what MLflow takes."""
    if isinstance(value, float):
        return short(value)
    return short(str(value))


def _description(sentences: Sequence[str], costs: pd.DataFrame) -> str:
    """A run's description in Markdown: the sentences, and then a table with a line for each of the latest periods."""
    latest = costs.tail(_MOST_PERIODS_LISTED).map(amount, na_action="ignore").rename_axis(index=None, columns=None)
    widths = {name: len(name) + 2 for name in latest}
    # MLflow gives a Markdown table no padding, so this one is indented, and shows as code.
    table = indent(latest.to_string(na_rep="–", col_space=widths), "    ")
    ending = f"\n\n{table}"
    words = "\n\n".join(map(as_markdown, sentences))
    return words[: LONGEST_VALUE - len(ending)] + ending


@contextmanager
def logging_backtest(
    config: Config, data: Dataset, options: dict[str, Any], lines: list[dict[str, Any]]
) -> Iterator[Any]:
    """Open a backtest's run, and yield a function that logs one period's lines as a step.

    A line is a dict of figures, and a period has one for each way of renewing the model, such as "never" or "refit".
    The caller adds them to `lines` before it logs them, and the whole of `lines` is logged as a table at the end.
    """
    params = {name: getattr(config, name) for name in _BACKTEST_SETTINGS} | options
    costliest_class = data.by_mistake_cost[0]
    params["costs"] = costs_in_words(data.matrix, costliest_class)
    run = SingleRun(destination_of(config.tracking), "backtest", _backtest_name(config, data, options), params)

    def log_period(period_lines: list[dict[str, Any]]) -> None:
        n_periods_done = len(lines) // len(period_lines)
        run.log(_period_metrics(period_lines), step=n_periods_done - 1)

    with run:
        try:
            yield log_period
        finally:
            if lines:
                _log_backtest_table(run, pd.DataFrame(lines))


def _backtest_name(config: Config, data: Dataset, options: dict[str, Any]) -> str:
    """The name of a backtest's run, such as "backtest fraud: refit every M from 2024-01-01"."""
    subject = config.study_name if config.study_name else data.target
    title = f"backtest {subject}".strip() if subject else "backtest"
    schedule = str(options["renew"])
    if options["every"] is not None:
        schedule += f" every {options['every']}"
    return f"{title}: {schedule} from {options['start']}"


def _period_metrics(period_lines: list[dict[str, Any]]) -> dict[str, float]:
    """One period's figures. Those that depend on the way of renewing get its name, as in `cost_refit`."""
    first_line = period_lines[0]
    # `OTHERS` names the costs of deciding without the model, such as `baseline_cost`.
    metrics = {name: first_line[name] for name in ("rows", *OTHERS) if name in first_line}
    for line in period_lines:
        for name in _FIGURES_BY_RENEWAL:
            metrics[f"{name}_{line['renew']}"] = line[name]
    return metrics


def _log_backtest_table(run: SingleRun, table: pd.DataFrame) -> None:
    """Log the mean costs over all the periods, a description, and the table as a file and as a plot."""
    from costopt.reporting.plots import drawing, search_plots  # Matplotlib is slow to import.

    means = {}
    for name, mean in mean_costs(table).items():
        metric = f"mean_{name}" if name in OTHERS else f"mean_cost_{name}"
        means[metric] = mean
    costs, means_in_words = costs_by_period(table)
    description = _description([f"Cost per row. {means_in_words}.", _WHICH_PERIOD], costs)
    run.log(means, tags={NOTE: description})
    table.to_csv(run.folder / "backtest.csv", index=False)
    (run.folder / "backtest.png").write_bytes(drawing.render(search_plots.backtest(table), "png"))


def log_monitoring(monitoring: Monitoring, tracking: Any) -> None:
    """Log a monitor's findings as one run, with a step for each period, and with its report."""
    periods = monitoring.periods
    key_by_measure = label_keys(periods.columns)
    target = monitoring.model.target
    title = f"monitor {target}".strip() if target else "monitor"
    name = f"{title}: {monitoring.verdict}, {monitoring.spans[-1]}"
    with SingleRun(destination_of(tracking), "monitor", name, {"verdict": monitoring.verdict}) as run:
        for step, (_, period) in enumerate(periods.iterrows()):
            run.log({key_by_measure[str(measure)]: value for measure, value in period.items()}, step)
        alerts = monitoring.current
        costs = periods[["rows", "expected_cost", "cost"]].set_axis(monitoring.spans)
        description = _description([monitoring.summary, *alerts.message], costs)
        run.log({"alerts": len(alerts)}, tags={NOTE: description})
        monitoring.report(run.folder / "monitor.html")


def register(model: Any, name: str, alias: str | None = None, *, tracking: Any = None) -> str:
    """Add any model, such as a loaded or a recalibrated one, to MLflow's registry, ready to be served.

    Parameters
    ----------
    model : CostModel or fitted costopt classifier
        A search whose model is in MLflow is linked to its study's run, unless `tracking` is given. Any other model
        gets a run of its own.
    name : str
        The registered model, which gets a new version.
    alias : str, optional
        Such as "champion". It moves to this version.
    tracking : str or MLflowTracker, optional
        The store. By default the usual one or, if MLflow's tracking URI is not set, any in which this process last
        registered that name.

    Returns
    -------
    uri : str
        The version, as "models:/NAME/VERSION".

    Examples
    --------
    >>> import costopt
    >>> from sklearn.datasets import make_classification
    >>> X, y = make_classification(300, random_state=0)
    >>> costs = costopt.CostMatrix.binary(positive=1, fn=5, fp=1)
    >>> search = costopt.CostSearchCV(costs, n_trials=1, tracking=False, verbose=0).fit(X, y)
    >>> costopt.register(search.with_base_rates({1: 0.1}), "offers", "champion")
    'models:/offers/1'
    """
    parts = model_in(model)
    registry.check_registry_names(name, alias)
    if tracking is None and getattr(model, "_logged_model", None):
        return registry.register(model._logged_model, name, alias)

    destination = _destination_of_version(name, tracking)
    data = describe_model(parts)
    with SingleRun(destination, "model", f"model {name}", data.params, is_strict=True) as run:
        file = run.folder / "model.costopt"
        write_model(parts, file)
        run.log(data.metrics)
        run.log_model(file, data.params)
    assert run.model is not None  # A strict run raises if it could not log its model.
    return registry.register(run.model, name, alias)


def _destination_of_version(name: str, tracking: Any) -> Destination:
    """Where a new version of a registered model goes: beside the earlier ones, unless the user has chosen a store."""
    if tracking:
        return destination_of(tracking)
    earlier_store = store_of_name(name)
    if earlier_store and not mlflow.is_tracking_uri_set():
        return destination_of(earlier_store)
    return destination_of(True)
