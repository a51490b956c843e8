"""Where costopt reaches past a library's public interface, since nothing public does the job.

Each function says why. `tests/tracking/test_workarounds.py` fails when what one relies on changes, or is not needed.
"""

import re
import sqlite3
from contextlib import closing
from functools import cache, wraps
from pathlib import Path
from typing import Any

from costopt._base.files import path_of

_OWN_LOCATION = re.compile(r"(.*)/artifacts/costopt-[0-9a-f]{8}")  # As `new_artifact_location` names them.
_PATH_COLUMNS = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
)


@cache
def allow_csv() -> None:
    """Before 3.19, MLflow's server refuses a CSV request if an input is of any type, since it finds no dtype for it.

    Typed inputs would refuse categories, and Unity Catalog refuses a signature without inputs. So `Schema` is patched
    to give no dtypes, and pandas infers them.
    """
    import mlflow
    from mlflow.types.schema import AnyType, Schema

    if tuple(int(number) for number in mlflow.__version__.split(".")[:2]) >= (3, 19):
        return
    typed = Schema.pandas_types

    @wraps(typed)
    def pandas_types(schema: Schema) -> list[Any]:
        return [] if all(isinstance(one.type, AnyType) for one in schema.inputs) else typed(schema)

    Schema.pandas_types = pandas_types


def repair_paths(root: Path) -> None:
    """Point a moved or copied folder's artifacts at itself, so that a copy never writes into its original.

    MLflow stores each artifact's path as an absolute one, and has no way to change it. So SQL rewrites its tables.
    """
    if not (root / "mlflow.db").exists():
        return
    # Another process may be writing. This waits a little longer for it than MLflow's own 20 seconds.
    with closing(sqlite3.connect(root / "mlflow.db", timeout=30)) as database, database:
        tables = {name for (name,) in database.execute("SELECT name FROM sqlite_master")}
        if "experiments" not in tables:
            return
        locations = dict(database.execute("SELECT experiment_id, artifact_location FROM experiments"))
        matches = (_OWN_LOCATION.fullmatch(location or "") for location in locations.values())
        former = {Path(path_of(match[1])) for match in matches if match}
        default = Path(path_of(locations.get(0) or ""))
        if not former and default.parent.name == "mlruns" and _has_copied_artifacts(root, default.parent, locations):
            former = {default.parent}
        for old_root in former - {root}:
            for old, new in ((old_root.as_uri(), root.as_uri()), (str(old_root), str(root))):
                for table, column in _PATH_COLUMNS:
                    if table in tables:
                        database.execute(
                            f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1) "
                            f"WHERE substr({column}, 1, length(:old)) = :old",
                            {"old": f"{old}/", "new": f"{new}/"},
                        )


def _has_copied_artifacts(root: Path, old_root: Path, locations: dict[int, str]) -> bool:
    """Experiments that the user created have MLflow's own layout, mlruns/<id>, which may truly lie elsewhere."""
    return any(
        Path(path_of(location or "")) == old_root / str(number) and (root / str(number)).is_dir()
        for number, location in locations.items()
    )
