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
from costopt.decisions.costs.matrix import costs_in_words
from costopt.decisions.intervals import amount
from costopt.model.model_file import types_to_trust, write_model
from costopt.reporting.decided_rows import model_in
from costopt.reporting.monitoring.result import Monitoring
from costopt.reporting.savings import OTHERS, costs_by_period, mean_costs
from costopt.search.config import Config
from costopt.tracking import registry
from costopt.tracking.callback import destination_of
from costopt.tracking.destination import Destination, TrackingRefused
from costopt.tracking.publisher import Publisher
from costopt.tracking.runs.describing import LONGEST_VALUE, as_markdown, label_keys, of_model, short
from costopt.tracking.runs.model_writer import ModelWriter
from costopt.tracking.runs.run_data import KIND, NOTE, PARENT, RunData

_OWN_METRICS = ("cost", "estimate", "estimate_low", "estimate_high")
_OPTIONS = ("time", "label_delay", "strategy", "n_trials")
_WHICH_PERIOD = (
    "The metrics that begin with “mean” are over all the periods. Each of the others has a step for every period, "
    "and the tables show its value for the last period only."
)
_MOST_LISTED = 40  # A description has a limited length.


class SingleRun:
    """Whatever is put in `folder` is uploaded at the end. A server's fault is a warning, unless `is_strict`."""

    def __init__(
        self, destination: Destination, kind: str, name: str, params: Mapping[str, Any], is_strict: bool = False
    ) -> None:
        self._kind, self._name, self._is_strict = kind, destination.run_name or name[:250], is_strict
        self._params = {
            name: short(one if isinstance(one, float) else str(one)) for name, one in params.items() if one is not None
        }
        self.publisher = Publisher(destination, is_patient=is_strict)

    def __enter__(self) -> "SingleRun":
        self.publisher.send(self._open)
        if not self.publisher.wait() and isinstance(self.publisher.error, TrackingRefused):
            self.publisher.close()
            raise self.publisher.error
        self._scratch = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        self.folder = Path(self._scratch.name)
        return self

    def log(self, metrics: Mapping[str, float], step: int = 0, tags: Mapping[str, str] | None = None) -> None:
        data = RunData({}, {name: one for name, one in metrics.items() if np.isfinite(one)}, dict(tags or {}))
        self.publisher.send(lambda: self.publisher.log(self.run.info.run_id, data, step))

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        status = "FINISHED" if error is None else "FAILED" if isinstance(error, Exception) else "KILLED"
        with closing(publisher := self.publisher), self._scratch:
            if any(self.folder.iterdir()):
                publisher.send(lambda: publisher.upload_to_run(self.run.info.run_id, self.folder))
            publisher.send(lambda: publisher.mlflow.set_terminated(self.run.info.run_id, status))
            if not publisher.wait():
                fault = (
                    f"MLflow at {publisher.destination.shown} did not record this {self._kind}: {publisher.failure}."
                )
                if self._is_strict:
                    raise ConnectionError(fault)
                warnings.warn(fault, stacklevel=3)

    def _open(self) -> None:
        publisher, destination = self.publisher, self.publisher.destination
        tags = {**destination.tags, KIND: self._kind}
        tags |= {PARENT: destination.outer_run_id} if destination.outer_run_id else {}
        experiment_id = publisher.experiment_id
        self.run = publisher.mlflow.create_run(experiment_id, tags=tags, run_name=self._name)
        publisher.log(self.run.info.run_id, RunData(self._params))


def _description(sentences: Sequence[str], costs: pd.DataFrame) -> dict[str, str]:
    """In Markdown, with a line for each of the latest periods. MLflow gives a table no padding, so this is code."""
    shown = costs.tail(_MOST_LISTED).map(amount, na_action="ignore").rename_axis(index=None, columns=None)
    table = indent(shown.to_string(na_rep="–", col_space={name: len(name) + 2 for name in shown}), "    ")
    words = "\n\n".join(map(as_markdown, sentences))
    return {NOTE: f"{words[: LONGEST_VALUE - len(table) - 2]}\n\n{table}"}


@contextmanager
def logging_backtest(
    config: Config, data: Dataset, options: dict[str, Any], lines: list[dict[str, Any]]
) -> Iterator[Any]:
    """It gives a function that logs one period's lines. `lines` has them all by the end."""
    params = {name: getattr(config, name) for name in _OPTIONS} | options
    params["costs"] = costs_in_words(data.matrix, data.by_mistake_cost[0])
    every = f" every {options['every']}" * (options["every"] is not None)
    name = (
        f"backtest {config.study_name or data.target or ''}".strip()
        + f": {options['renew']}{every} from {options['start']}"
    )

    def log(own: list[dict[str, Any]]) -> None:
        metrics = {name: own[0][name] for name in ("rows", *OTHERS) if name in own[0]}
        metrics |= {f"{name}_{line['renew']}": line[name] for line in own for name in _OWN_METRICS}
        run.log(metrics, len(lines) // len(own) - 1)

    with SingleRun(destination_of(config.tracking), "backtest", name, params) as run:
        try:
            yield log
        finally:
            if lines:
                _log_backtest_table(run, pd.DataFrame(lines))


def _log_backtest_table(run: SingleRun, table: pd.DataFrame) -> None:
    from costopt.reporting.plots import drawing, search_plots  # Matplotlib is slow to import.

    means = {f"mean_{name}" if name in OTHERS else f"mean_cost_{name}": one for name, one in mean_costs(table).items()}
    costs, overall = costs_by_period(table)
    run.log(means, tags=_description([f"Cost per row. {overall}.", _WHICH_PERIOD], costs))
    table.to_csv(run.folder / "backtest.csv", index=False)
    (run.folder / "backtest.png").write_bytes(drawing.render(search_plots.backtest(table), "png"))


def log_monitoring(found: Monitoring, tracking: Any) -> None:
    table, keys = found.periods, label_keys(found.periods.columns)
    name = f"monitor {found.model.target or ''}".strip() + f": {found.verdict}, {found.spans[-1]}"
    with SingleRun(destination_of(tracking), "monitor", name, {"verdict": found.verdict}) as run:
        for step, (_, row) in enumerate(table.iterrows()):
            run.log({keys[str(measure)]: value for measure, value in row.items()}, step)
        shown = table[["rows", "expected_cost", "cost"]].set_axis(found.spans)
        run.log({"alerts": len(found.current)}, tags=_description([found.summary, *found.current.message], shown))
        found.report(run.folder / "monitor.html")


def register(model: Any, name: str, alias: str | None = None, *, tracking: Any = None) -> str:
    """Add any model, such as a loaded or a recalibrated one, to MLflow's registry, ready to be served.

    Parameters
    ----------
    model : CostModel or fitted costopt classifier
        A search whose model is in MLflow is linked to its study's run. Any other model gets a run of its own.
    name : str
        The registered model, which gets a new version.
    alias : str, optional
        Such as "champion". It moves to this version.
    tracking : str or MLflowTracker, optional
        The store. By default the one in which this process last registered that name, or else the usual one.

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
    parts, logged = model_in(model), []
    registry.check_registry_names(name, alias)
    if tracking is None and getattr(model, "_logged_model", None):
        return registry.register(model._logged_model, name, alias)
    # A new version goes beside the earlier ones, unless the user has chosen a store since.
    earlier = None if mlflow.is_tracking_uri_set() else registry.store_for(name)
    destination, data = destination_of(tracking or earlier or True), of_model(parts)
    with SingleRun(destination, "model", f"model {name}", data.params, is_strict=True) as run:
        write_model(parts, file := run.folder / "model.costopt")
        writer = ModelWriter(run.publisher)
        run.log(data.metrics)
        run.publisher.send(
            lambda: logged.append(writer.log(run.run, file, types_to_trust(file), data.params, "registered"))
        )
    return registry.register(logged[0], name, alias)
