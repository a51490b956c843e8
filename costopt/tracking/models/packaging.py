"""A saved model as an MLflow model, in few files, since each is a request to the server."""

import json
import re
import shutil
import zipfile
from importlib.util import find_spec
from pathlib import Path

import mlflow.pyfunc
from mlflow.models import Model, ModelSignature
from mlflow.types import ColSpec, ParamSchema, ParamSpec, Schema
from mlflow.types.schema import AnyType

from costopt.tracking.models.served_spec import FILE_IN_FOLDER, LOADER, TRUSTED, ServedSpec

_CODE = "code.zip"


def save_served(spec: ServedSpec, scratch: Path, model_id: str | None, run_id: str) -> Path:
    data, target = scratch / Path(FILE_IN_FOLDER).parent.name, scratch / "model"
    data.mkdir()
    shutil.copy(spec.file, data / Path(FILE_IN_FOLDER).name)
    (data / TRUSTED).write_text(json.dumps(spec.trusted))
    described = Model(run_id=run_id, model_id=model_id, signature=(signature := _signature(spec)))
    mlflow.pyfunc.save_model(
        str(target),
        loader_module=LOADER,
        data_path=str(data),
        mlflow_model=described,
        signature=None if spec.example is None else signature,  # Given here without an example, MLflow would warn.
        input_example=spec.example,
        metadata={"input_columns": spec.needed},
        pip_requirements=spec.requirements,
    )
    _zip_code(target / _CODE, spec.own_modules)
    described.flavors["python_function"]["code"] = _CODE  # MLflow puts this on the path, and Python imports from it.
    described.save(str(target / "MLmodel"))
    return target


def _signature(spec: ServedSpec) -> ModelSignature:
    """Inputs are of any type, since MLflow's own types refuse categories, and whole numbers sent for floats."""
    names = spec.inputs or []
    if all(re.fullmatch(r"-?\d+", name) for name in names):  # MLflow would not match 0 with "0".
        inputs = [ColSpec(AnyType()) for _ in names]
    else:
        inputs = [ColSpec(AnyType(), name, required=name in spec.needed) for name in names]
    return ModelSignature(
        inputs=Schema(inputs) if inputs else None,  # A signature of columns refuses a sparse matrix.
        outputs=Schema([ColSpec(kind, name) for name, kind in spec.outputs.items()]),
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
