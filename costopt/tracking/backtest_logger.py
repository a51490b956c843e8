"""A backtest as one MLflow run, with a step for each period. No fault of a server's reaches the backtest."""

import tempfile
import warnings
from collections.abc import Mapping
from contextlib import ExitStack, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from costopt.data.dataset import Dataset
from costopt.decisions.costs.matrix import costs_in_words
from costopt.decisions.rule import class_scale, classes_by_mistake_cost
from costopt.reporting.backtest import OTHERS, mean_costs
from costopt.search.config import Config
from costopt.tracking.callback import destination_of
from costopt.tracking.client.background import BackgroundLogger
from costopt.tracking.client.connection import Connection
from costopt.tracking.client.destination import TrackingRefused, without_credentials
from costopt.tracking.client.quiet import quiet_mlflow
from costopt.tracking.runs.names import short
from costopt.tracking.runs.run_data import KIND, PARENT, RunData
from costopt.tracking.workarounds.replies import watching_replies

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
        is_remote = self._destination.is_remote
        with ExitStack() as cleanup:
            cleanup.enter_context(quiet_mlflow())
            cleanup.enter_context(watching_replies() if is_remote else nullcontext())
            background = self._background = BackgroundLogger(is_remote)
            cleanup.callback(background.stop)
            self._connection = Connection(self._destination, background, is_patient=False)
            background.send(self._open)
            if not background.wait() and isinstance(background.error, TrackingRefused):
                raise background.error
            self._cleanup = cleanup.pop_all()
        return self

    def log(self, lines: list[dict[str, Any]]) -> None:
        """One period's lines of the table."""
        metrics = {name: lines[0][name] for name in ("rows", *OTHERS) if name in lines[0]}
        metrics |= {f"{name}_{line['renew']}": line[name] for line in lines for name in _OWN_METRICS}
        self._background.send(partial(self._log, RunData(metrics=metrics), len(self._periods)))
        self._periods.append(lines)

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        status = "FINISHED" if error is None else "FAILED" if isinstance(error, Exception) else "KILLED"
        background = self._background
        with self._cleanup, tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
            if self._periods:
                self._send_results(pd.DataFrame([line for lines in self._periods for line in lines]), Path(scratch))
            background.send(lambda: self._connection.mlflow.set_terminated(self._run_id, status))
            if not background.wait():
                cause = without_credentials(f"{background.error!s:.300}") if background.error else "it does not answer"
                warnings.warn(
                    f"MLflow at {self._destination.shown} did not record this backtest: {cause}.", stacklevel=3
                )

    def _open(self) -> None:
        connection, destination = self._connection, self._destination
        connection.open()
        tags = {**destination.tags, KIND: "backtest"}
        tags |= {PARENT: destination.outer_run_id} if destination.outer_run_id else {}
        name = destination.run_name or f"backtest {self._name or ''}".strip()
        self._run_id = connection.mlflow.create_run(connection.experiment_id, tags=tags, run_name=name).info.run_id
        self._log(RunData(self._params))

    def _log(self, data: RunData, step: int = 0) -> None:
        self._connection.log(self._run_id, data, step)

    def _send_results(self, table: pd.DataFrame, folder: Path) -> None:
        from costopt.reporting.plots import drawing, time_plots  # Matplotlib is slow to import.

        means = {
            f"mean_{name}" if name in OTHERS else f"mean_cost_{name}": one for name, one in mean_costs(table).items()
        }
        self._background.send(partial(self._log, RunData(metrics=means)))
        table.to_csv(folder / "backtest.csv", index=False)
        (folder / "backtest.png").write_bytes(drawing.render(time_plots.backtest(table), "png"))
        connection = self._connection
        self._background.send(lambda: connection.upload_to_run(connection.mlflow.get_run(self._run_id), folder))
