"""A saved model as an MLflow model, in few files, since each is a request to the server."""

import json
import re
import shutil
import sys
import warnings
import zipfile
from importlib.metadata import Distribution, distribution, packages_distributions, version
from importlib.util import find_spec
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
from costopt.model.model_file import XGBOOST_VERSION, stored_objects
from costopt.tracking import served
from costopt.tracking.registry import load
from costopt.tracking.served import FILE_IN_FOLDER, TRUSTED

_CODE = "code.zip"
_ALWAYS_THERE = ("__main__", "costopt", "numpy", "pandas", "scipy", "sklearn", "xgboost")
_MADE_UP: dict[type, Any] = {
    DateColumn: "2000-01-01T00:00:00",
    DurationColumn: "1 days",
    CategoryColumn: "example",
    TextColumn: "example",
}


def save_served(file: Path, trusted: list[str], scratch: Path, model_id: str | None, run_id: str) -> Path:
    model = load(file, trusted)
    needed = model.__model_parts__().needed
    example, (requirements, own_modules) = _example(model, needed), _requirements(bool(stored_objects(file)), trusted)
    data, target = scratch / Path(FILE_IN_FOLDER).parent.name, scratch / "model"
    data.mkdir()
    shutil.copy(file, data / Path(FILE_IN_FOLDER).name)
    (data / TRUSTED).write_text(json.dumps(trusted))
    described = Model(run_id=run_id, model_id=model_id, signature=(signature := _signature(model, needed)))
    # MLflow reads the example with calls that pandas has deprecated, which is no concern of the user's.
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        mlflow.pyfunc.save_model(
            str(target),
            loader_module=served.__name__,
            data_path=str(data),
            mlflow_model=described,
            signature=None if example is None else signature,  # Given here without an example, MLflow would warn.
            input_example=example,
            metadata={"input_columns": needed},
            pip_requirements=requirements,
        )
    _zip_code(target / _CODE, own_modules)
    described.flavors["python_function"]["code"] = _CODE  # MLflow puts this on the path, and Python imports from it.
    described.save(str(target / "MLmodel"))
    return target


def _signature(model: CostModel, needed: list[str]) -> ModelSignature:
    """Inputs are of any type, since MLflow's own types refuse categories, and whole numbers sent for floats."""
    names = [] if model.input_schema_.is_sparse else model.input_schema_.inputs.columns
    decision = {"b": "boolean", "i": "long", "f": "double"}.get(model.actions_.dtype.kind, "string")
    probabilities = [ColSpec("double", f"probability_{label}") for label in model.costs.classes]
    if all(re.fullmatch(r"-?\d+", name) for name in names):  # MLflow would not match 0 with "0".
        inputs = [ColSpec(AnyType()) for _ in names]
    else:
        inputs = [ColSpec(AnyType(), name, required=name in needed) for name in names]
    return ModelSignature(
        inputs=Schema(inputs) if inputs else None,  # A signature of columns refuses a sparse matrix.
        outputs=Schema([ColSpec(decision, "decision"), *probabilities]),
        params=ParamSchema(
            [
                ParamSpec("reasons", "long", 0),
                ParamSpec("toward", "string", ""),
                ParamSpec("expected_costs", "boolean", False),
            ]
        ),
    )


def _zip_code(target: Path, own_modules: list[str]) -> None:
    """This package, and of the user's own the Python files of each top-level module that the model refers to."""
    with zipfile.ZipFile(target, "w", zipfile.ZIP_DEFLATED, compresslevel=1, strict_timestamps=False) as archive:
        for name in dict.fromkeys(["costopt", *(module.partition(".")[0] for module in own_modules)]):
            spec = find_spec(name)
            if spec is not None and spec.origin and not spec.submodule_search_locations:
                archive.write(spec.origin, Path(spec.origin).name)
            for folder in map(Path, (spec and spec.submodule_search_locations) or ()):
                for path in [folder, *sorted(folder.rglob("*"))]:
                    is_package = path.is_dir() and path.name.isidentifier() and path.name != "__pycache__"
                    if path.suffix == ".py" or is_package:
                        archive.write(path, path.relative_to(folder.parent))


def _example(model: CostModel, needed: list[str]) -> pd.DataFrame | None:
    """One made-up row."""
    schema, row = model.input_schema_, {}
    for name in needed if schema.inputs.named else schema.inputs.columns:
        column = schema.by_name.get(name)
        if isinstance(column, RawColumn) or schema.is_sparse:
            return None
        row[name] = _MADE_UP.get(type(column), 1.0)
    try:
        array_of(model.costs, dict.fromkeys(model.costs.columns, np.ones(1)))
    except ValueError:  # A formula may divide by zero on such a row.
        return None
    return pd.DataFrame([row])


def _requirements(has_objects: bool, trusted: list[str]) -> tuple[list[str], list[str]]:
    """The packages to install, and the user's own modules. A name that on PyPI may be another's is never required."""
    modules = {name.rpartition(".")[0] for name in trusted}
    names = ["mlflow", "numpy", "pandas", "pyarrow", "scipy", *(["scikit-learn", "skops"] if has_objects else [])]
    own: list[str] = []
    others = {one for one in modules if one.partition(".")[0] not in (*sys.stdlib_module_names, *_ALWAYS_THERE)}
    providers = packages_distributions() if others else {}
    for module in sorted(others):
        found = providers.get(module.partition(".")[0], [])
        published = [name for name in found if _is_published(distribution(name))]
        names, own = names + published, own + ([] if published else [module])
    return [*(f"{name}=={version(name)}" for name in dict.fromkeys(names)), f"xgboost=={XGBOOST_VERSION}"], own


def _is_published(package: Distribution) -> bool:
    """One installed from a folder or a URL records that place. So does conda's, with the folder it was built in."""
    return package.read_text("direct_url.json") is None or (package.read_text("INSTALLER") or "").strip() == "conda"
