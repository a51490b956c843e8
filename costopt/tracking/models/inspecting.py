"""A saved model's columns, an example row and its requirements."""

import sys
from importlib.metadata import Distribution, distribution, packages_distributions, version
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from costopt.api.cost_model import CostModel
from costopt.data.schema.column_types import CategoryColumn, DateColumn, DurationColumn, RawColumn
from costopt.decisions.costs.matrix import array_of
from costopt.learners.xgboost.checks import XGBOOST_VERSION
from costopt.model.file.model_file import stored_objects
from costopt.tracking.loading import load
from costopt.tracking.models.served_spec import ServedSpec

_ALWAYS_THERE = ("__main__", "costopt", "numpy", "pandas", "scipy", "sklearn", "xgboost")
_MADE_UP: dict[type, Any] = {DateColumn: "2000-01-01T00:00:00", DurationColumn: "1 days", CategoryColumn: "example"}


def served_spec(model_file: Path, trusted: list[str]) -> ServedSpec:
    model = load(model_file, trusted)
    schema, kinds = model.input_schema_, {"b": "boolean", "i": "long", "f": "double"}
    needed = list(dict.fromkeys([*schema.required, *map(str, model.costs.columns)]))
    outputs = {"decision": kinds.get(model.actions_.dtype.kind, "string")}
    outputs |= {f"probability_{label}": "double" for label in model.costs.classes}
    inputs = None if schema.is_sparse else list(schema.inputs.columns)
    requirements = _requirements(bool(stored_objects(model_file)), trusted)
    return ServedSpec(model_file, trusted, inputs, needed, outputs, _example(model, needed), *requirements)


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
