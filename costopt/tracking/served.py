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
from costopt.model.explanation.reasons import values_as_text
from costopt.model.model_file import read_model
from costopt.tracking.workarounds import allow_csv

FILE_IN_FOLDER = "data/costopt_model/model.costopt"  # Where the saved model lies in the folder of an MLflow model.
TRUSTED = "trusted.json"  # It lies beside the saved model, and names the types that may be loaded from it.


class _Served:
    """A costopt model with the interface that MLflow serves."""

    def __init__(self, model: CostModel) -> None:
        self._model = model

    def predict(self, model_input: Any, params: Any = None) -> pd.DataFrame:
        """Each row's decision and probabilities. `params` may ask for `expected_costs` and `reasons` too."""
        from mlflow.exceptions import MlflowException

        if not params:
            params = {}
        try:
            rows = _as_rows(model_input)
            decisions = self._model.decide(rows).to_frame(bool(params.get("expected_costs")))
            if not params.get("reasons"):
                return decisions
            reasons = self._reasons(rows, params["reasons"], params.get("toward"))
            return pd.concat([decisions, reasons], axis=1)
        except (ValueError, TypeError) as error:
            # The server answers this code with status 400 and the message.
            raise MlflowException.invalid_parameter_value(str(error)) from error

    def get_raw_model(self) -> CostModel:
        return self._model

    def _reasons(self, rows: Any, n_reasons: int, toward_text: str | None) -> pd.DataFrame:
        """Each row's reasons, in a form that JSON can hold. A request can name a label only by its text."""
        toward = None
        if toward_text:
            costs = self._model.costs
            label_by_text = {str(label): label for label in (*costs.actions, *costs.classes)}
            toward = label_by_text.get(toward_text, toward_text)
        reasons = values_as_text(self._model.reasons(rows, n_reasons, toward)).astype(object)
        return reasons.where(reasons.notna(), None)  # JSON has null, but no NaN.


def _as_rows(request: Any) -> Any:
    """A request's rows, in a form that the model reads.

    MLflow's `inputs` and `instances` arrive as one record, as columns by name, or as a list of records.
    """
    if isinstance(request, dict):
        is_one_record = not any(map(np.ndim, request.values()))
        if is_one_record:
            return [_plain_record(request)]
        return pd.DataFrame({name: _plain_column(values) for name, values in request.items()})
    if isinstance(request, list | np.ndarray) and len(request) and isinstance(request[0], dict):
        return [_plain_record(record) for record in request]
    return request


def _plain_record(record: dict[str, Any]) -> dict[str, Any]:
    return {name: _plain(value) for name, value in record.items()}


def _plain_column(values: Any) -> list[Any]:
    cells = np.atleast_1d(np.asarray(values, dtype=object))
    return [_plain(cell) for cell in cells]


def _plain(value: Any) -> Any:
    """The value itself, where MLflow has wrapped it in an array."""
    return value.item() if isinstance(value, np.ndarray) else value


def _load_pyfunc(path: str) -> _Served:
    """Open the model in the data folder `path`. MLflow calls this by its name."""
    if "mlflow.pyfunc.scoring_server" in sys.modules:
        allow_csv()
    trusted = json.loads((Path(path) / TRUSTED).read_text())
    file = Path(path) / Path(FILE_IN_FOLDER).name
    return _Served(CostModel(read_model(file, trusted)))
