"""What MLflow must be told of a saved model, as a plain record. Only making it needs the model's own libraries."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd

LOADER = "costopt.tracking.served"
FILE_IN_FOLDER, TRUSTED = "data/costopt_model/model.costopt", "trusted.json"


@dataclass(frozen=True, eq=False)
class ServedSpec:
    """`inputs` is None for a sparse matrix. `outputs` has MLflow's type by name. `own_modules` are the user's."""

    file: Path
    trusted: list[str]
    inputs: list[str] | None
    needed: list[str]
    outputs: dict[str, str]
    example: pd.DataFrame | None
    requirements: list[str]
    own_modules: list[str]
