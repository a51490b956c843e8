"""A saved model as an MLflow model, in few files, since each is a request to the server."""

import json
import re
import shutil
import warnings
from pathlib import Path
from typing import Any

import mlflow.pyfunc
import numpy as np
import pandas as pd
from mlflow.models import Model, ModelSignature
from mlflow.types import ColSpec, ParamSchema, ParamSpec, Schema
from mlflow.types.schema import AnyType

from costopt.api.cost_model import CostModel
from costopt.data.schema.column_types import CategoryColumn, DateColumn, DurationColumn, RawColumn, TextColumn
from costopt.decisions.costs.matrix import array_of
from costopt.model.model_file import stored_objects
from costopt.tracking import served
from costopt.tracking.registry import load
from costopt.tracking.runs.model_code import requirements_of, zip_code
from costopt.tracking.served import FILE_IN_FOLDER, TRUSTED

_CODE_ARCHIVE = "code.zip"
_MLFLOW_TYPE_BY_DTYPE_KIND = {"b": "boolean", "i": "long", "f": "double"}
_MADE_UP_CELLS: dict[type, Any] = {
    DateColumn: "2000-01-01T00:00:00",
    DurationColumn: "1 days",
    CategoryColumn: "example",
    TextColumn: "example",
}


def save_served(file: Path, trusted: list[str], scratch: Path, model_id: str | None, run_id: str) -> Path:
    """Write the saved model in `file` as an MLflow model, in a new folder inside `scratch`, and return that folder."""
    model = load(file, trusted)
    needed_columns = model.__model_parts__().needed
    example = _example(model, needed_columns)
    signature = _signature(model, needed_columns)
    requirements = requirements_of(bool(stored_objects(file)), trusted)
    data_folder = _write_data_folder(file, trusted, scratch)

    folder = scratch / "model"
    ml_model = Model(run_id=run_id, model_id=model_id, signature=signature)
    # MLflow warns if it is passed a signature without an example. `ml_model` has the signature in any case.
    passed_signature = None if example is None else signature
    # MLflow reads the example with calls that pandas has deprecated, which is no concern of the user's.
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        mlflow.pyfunc.save_model(
            str(folder),
            loader_module=served.__name__,
            data_path=str(data_folder),
            mlflow_model=ml_model,
            signature=passed_signature,
            input_example=example,
            metadata={"input_columns": needed_columns},
            pip_requirements=requirements.packages,
        )

    zip_code(folder / _CODE_ARCHIVE, requirements.user_modules)
    # MLflow puts the flavour's "code" on the path, and Python can import from a zip file.
    ml_model.flavors["python_function"]["code"] = _CODE_ARCHIVE
    ml_model.save(str(folder / "MLmodel"))
    return folder


def _write_data_folder(file: Path, trusted: list[str], scratch: Path) -> Path:
    """Write the folder that the loader is given: the saved model, and the types that it may load."""
    place_in_model = Path(FILE_IN_FOLDER)
    folder = scratch / place_in_model.parent.name
    folder.mkdir()
    shutil.copy(file, folder / place_in_model.name)
    (folder / TRUSTED).write_text(json.dumps(trusted))
    return folder


def _signature(model: CostModel, needed_columns: list[str]) -> ModelSignature:
    """The columns that the served model takes and gives, and the options of a request."""
    decision_type = _MLFLOW_TYPE_BY_DTYPE_KIND.get(model.actions_.dtype.kind, "string")
    outputs = [ColSpec(decision_type, "decision")]
    outputs += [ColSpec("double", f"probability_{label}") for label in model.costs.classes]
    options = [
        ParamSpec("reasons", "long", 0),
        ParamSpec("toward", "string", ""),
        ParamSpec("expected_costs", "boolean", False),
    ]
    return ModelSignature(inputs=_inputs(model, needed_columns), outputs=Schema(outputs), params=ParamSchema(options))


def _inputs(model: CostModel, needed_columns: list[str]) -> Schema | None:
    """The input columns, each of any type, or None if they cannot be listed.

    MLflow's own types refuse categories, and whole numbers sent for floats.
    """
    if model.input_schema_.is_sparse:
        return None  # A signature of columns refuses a sparse matrix.
    names = model.input_schema_.inputs.columns
    if not names:
        return None
    are_numbered = all(re.fullmatch(r"-?\d+", name) for name in names)
    if are_numbered:
        return Schema([ColSpec(AnyType()) for _ in names])  # With names, MLflow would not match 0 with "0".
    return Schema([ColSpec(AnyType(), name, required=name in needed_columns) for name in names])


def _example(model: CostModel, needed_columns: list[str]) -> pd.DataFrame | None:
    """One made-up row, so that no real one is logged. It is None if the model might refuse such a row."""
    schema = model.input_schema_
    # Columns without names go by their positions, so none of them can be left out.
    names = needed_columns if schema.inputs.named else schema.inputs.columns
    row = {}
    for name in names:
        column = schema.by_name.get(name)
        if isinstance(column, RawColumn) or schema.is_sparse:  # Only the user's preprocessor can read a raw column.
            return None
        row[name] = _MADE_UP_CELLS.get(type(column), 1.0)
    try:
        array_of(model.costs, dict.fromkeys(model.costs.columns, np.ones(1)))
    except ValueError:  # A formula may divide by zero on such a row.
        return None
    return pd.DataFrame([row])
