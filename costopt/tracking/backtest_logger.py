"""A backtest as one MLflow run, with a step for each period. No fault of a server's reaches the backtest."""

import tempfile
import warnings
from collections.abc import Mapping
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from costopt.data.dataset import Dataset
from costopt.decisions.costs.matrix import costs_in_words
from costopt.decisions.rule import class_scale, classes_by_mistake_cost
from costopt.reporting.savings import OTHERS, mean_costs
from costopt.search.config import Config
from costopt.tracking.callback import destination_of
from costopt.tracking.destination import TrackingRefused
from costopt.tracking.publisher import Publisher
from costopt.tracking.runs.describing import short
from costopt.tracking.runs.run_data import KIND, PARENT, RunData

_OWN_METRICS = ("cost", "estimate", "estimate_low", "estimate_high")
_OPTIONS = ("time", "label_delay", "strategy", "n_trials")


class BacktestLogger:
    def __init__(self, config: Config, data: Dataset, options: Mapping[str, Any]) -> None:
        self._destination, self._name = destination_of(config.tracking), config.study_name
        counts = np.bincount(data.y, data.weights, len(data.matrix.classes))
        costs = costs_in_words(data.matrix, classes_by_mistake_cost(class_scale(data.costs, data.weights), counts)[0])
        params = {name: getattr(config, name) for name in _OPTIONS} | {"costs": costs, **options}
        self._params = {name: short(str(value)) for name, value in params.items() if value is not None}
        self._periods: list[list[dict[str, Any]]] = []

    def __enter__(self) -> "BacktestLogger":
        self._publisher = Publisher(self._destination)
        self._publisher.send(self._open)
        if not self._publisher.wait() and isinstance(self._publisher.error, TrackingRefused):
            self._publisher.close()
            raise self._publisher.error
        return self

    def log(self, lines: list[dict[str, Any]]) -> None:
        """One period's lines of the table."""
        metrics = {name: lines[0][name] for name in ("rows", *OTHERS) if name in lines[0]}
        metrics |= {f"{name}_{line['renew']}": line[name] for line in lines for name in _OWN_METRICS}
        self._publisher.send(partial(self._log, RunData(metrics=metrics), len(self._periods)))
        self._periods.append(lines)

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        status = "FINISHED" if error is None else "FAILED" if isinstance(error, Exception) else "KILLED"
        with closing(publisher := self._publisher), tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
            if self._periods:
                self._send_results(pd.DataFrame([line for lines in self._periods for line in lines]), Path(scratch))
            publisher.send(lambda: self._publisher.mlflow.set_terminated(self._run_id, status))
            if not publisher.wait():
                warnings.warn(
                    f"MLflow at {self._destination.shown} did not record this backtest: {publisher.failure}.",
                    stacklevel=3,
                )

    def _open(self) -> None:
        publisher, destination = self._publisher, self._destination
        tags = {**destination.tags, KIND: "backtest"}
        tags |= {PARENT: destination.outer_run_id} if destination.outer_run_id else {}
        name = destination.run_name or f"backtest {self._name or ''}".strip()
        self._run_id = publisher.mlflow.create_run(publisher.experiment_id, tags=tags, run_name=name).info.run_id
        self._log(RunData(self._params))

    def _log(self, data: RunData, step: int = 0) -> None:
        self._publisher.log(self._run_id, data, step)

    def _send_results(self, table: pd.DataFrame, folder: Path) -> None:
        from costopt.reporting.plots import drawing, search_plots  # Matplotlib is slow to import.

        means = {
            f"mean_{name}" if name in OTHERS else f"mean_cost_{name}": one for name, one in mean_costs(table).items()
        }
        self._publisher.send(partial(self._log, RunData(metrics=means)))
        table.to_csv(folder / "backtest.csv", index=False)
        (folder / "backtest.png").write_bytes(drawing.render(search_plots.backtest(table), "png"))
        self._publisher.send(
            lambda: self._publisher.upload_to_run(self._publisher.mlflow.get_run(self._run_id), folder)
        )
