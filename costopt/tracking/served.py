"""The MLflow model's loader. The model carries a copy of this package, so it loads where costopt is not installed.

Every logged model names this module as its loader, so it must keep its name.
"""

import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from costopt.api.cost_model import CostModel
from costopt.model.explanation import values_as_text
from costopt.model.model_file import read_model
from costopt.tracking.workarounds import allow_csv

FILE_IN_FOLDER, TRUSTED = "data/costopt_model/model.costopt", "trusted.json"


class _Served:
    def __init__(self, model: CostModel) -> None:
        self._model = model

    def predict(self, model_input: Any, params: Any = None) -> pd.DataFrame:
        from mlflow.exceptions import MlflowException

        try:
            rows, given = _as_rows(model_input), params or {}
            table = self._model.decide(rows).to_frame(bool(given.get("expected_costs")))
            if not given.get("reasons"):
                return table
            labels = {str(label): label for label in (*self._model.costs.actions, *self._model.costs.classes)}
            toward = labels.get(given["toward"], given["toward"]) if given.get("toward") else None
            reasons = values_as_text(self._model.reasons(rows, given["reasons"], toward)).astype(object)
            return pd.concat([table, reasons.where(reasons.notna(), None)], axis=1)  # JSON has null, but no NaN.
        except (ValueError, TypeError) as error:
            # The server answers this code with status 400 and the message.
            raise MlflowException.invalid_parameter_value(str(error)) from error

    def get_raw_model(self) -> CostModel:
        return self._model


def _as_rows(given: Any) -> Any:
    """MLflow's `inputs` and `instances` requests arrive as columns by name, or as records."""
    if isinstance(given, dict) and not any(map(np.ndim, given.values())):
        given = [given]
    if isinstance(given, dict):
        columns = {name: np.atleast_1d(np.asarray(values, dtype=object)) for name, values in given.items()}
        return pd.DataFrame({name: [_plain(value) for value in column] for name, column in columns.items()})
    if isinstance(given, list | np.ndarray) and len(given) and isinstance(given[0], dict):
        return [{name: _plain(value) for name, value in row.items()} for row in given]
    return given


def _plain(value: Any) -> Any:
    return value.item() if isinstance(value, np.ndarray) else value


def _load_pyfunc(path: str) -> _Served:
    if "mlflow.pyfunc.scoring_server" in sys.modules:
        allow_csv()
    trusted = json.loads((Path(path) / TRUSTED).read_text())
    return _Served(CostModel(read_model(Path(path) / Path(FILE_IN_FOLDER).name, trusted)))
