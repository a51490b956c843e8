"""The MLflow model. It carries a copy of this package, so it loads where costopt is not installed.

Every logged model names this module as its loader, so it must keep its name.
"""

import json
import shutil
import zipfile
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import costopt
from costopt.learners.xgboost_checks import XGBOOST_VERSION
from costopt.model.cost_model import CostModel, load

_MODEL, _TRUSTED = "model.costopt", "trusted.json"


class _Served:
    def __init__(self, model: CostModel) -> None:
        self._model = model

    def predict(self, model_input: Any, params: Any = None) -> pd.DataFrame:
        from mlflow.exceptions import MlflowException

        try:
            return self._model.decide(_as_rows(model_input)).to_frame()
        except (ValueError, TypeError) as error:
            # The server answers this code with status 400 and the message.
            raise MlflowException.invalid_parameter_value(str(error)) from error

    def get_raw_model(self) -> CostModel:
        return self._model


def _as_rows(given: Any) -> Any:
    """MLflow's `inputs` and `instances` requests arrive as columns by name, or as records."""
    if isinstance(given, dict):
        columns = {name: np.atleast_1d(np.asarray(values, dtype=object)) for name, values in given.items()}
        return pd.DataFrame({name: [_plain(value) for value in column] for name, column in columns.items()})
    if isinstance(given, list | np.ndarray) and len(given) and isinstance(given[0], dict):
        return pd.DataFrame([{name: _plain(value) for name, value in row.items()} for row in given])
    return given


def _plain(value: Any) -> Any:
    return value.item() if isinstance(value, np.ndarray) else value


def _load_pyfunc(path: str) -> _Served:
    return _Served(load(Path(path) / _MODEL, trusted=json.loads((Path(path) / _TRUSTED).read_text())))


def save_served(model_file: Path, trusted: list[str], scratch: Path, model_id: str, run_id: str) -> Path:
    import mlflow.pyfunc
    from mlflow.models import Model

    data, code, target = scratch / "costopt_model", scratch / "code" / "costopt", scratch / "model"
    data.mkdir()
    shutil.copy(model_file, data / _MODEL)
    (data / _TRUSTED).write_text(json.dumps(trusted))
    shutil.copytree(Path(costopt.__file__).parent, code, ignore=shutil.ignore_patterns("__pycache__"))
    model = load(model_file, trusted)
    features = model.input_schema_.required
    mlflow.pyfunc.save_model(
        str(target),
        loader_module=__name__,
        data_path=str(data),
        code_paths=[str(code)],
        # Given here, the signature needs no input example, which would put a training row into the model.
        mlflow_model=Model(run_id=run_id, model_id=model_id, signature=_signature(model)),
        metadata={"input_columns": list(dict.fromkeys([*features, *map(str, model.costs.columns)]))},
        pip_requirements=_requirements(model_file),
    )
    return target


def _signature(model: CostModel) -> Any:
    """Outputs only. With typed inputs MLflow refuses categories and whole numbers, and with untyped ones, CSV."""
    from mlflow.models import ModelSignature
    from mlflow.types import ColSpec, Schema

    kinds = {"b": "boolean", "i": "long", "f": "double"}
    decision = ColSpec(kinds.get(model.actions_.dtype.kind, "string"), "decision")
    return ModelSignature(
        outputs=Schema([decision, *(ColSpec("double", f"probability_{label}") for label in model.costs.classes)]),
    )


def _requirements(model_file: Path) -> list[str]:
    """Never this package's own name: on PyPI it belongs to someone else."""
    with zipfile.ZipFile(model_file) as archive:
        has_preprocessor = any(name.endswith(".skops") for name in archive.namelist())
    names = ["mlflow", "numpy", "pandas", "pyarrow", "scipy", *(["scikit-learn", "skops"] if has_preprocessor else [])]
    return [*(f"{name}=={version(name)}" for name in names), f"xgboost=={XGBOOST_VERSION}"]
