"""Where costopt reaches past a library's public interface, since nothing public does the job.

`allow_csv` replaces a method of MLflow's, and `repair_paths` writes to its tables. Each says why. The tests in
`tests/tracking/test_workarounds.py` fail if MLflow changes what they rely on.
"""

import re
import sqlite3
from contextlib import closing
from functools import cache, wraps
from pathlib import Path
from typing import Any

from costopt._base.files import path_of

# This matches the folders that `new_artifact_location` names. Its group is the mlruns/ folder.
_COSTOPT_LOCATION = re.compile(r"(.*)/artifacts/costopt-[0-9a-f]{8}")
# These are the tables and columns in which MLflow stores a path.
_PATH_COLUMNS = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
)


@cache
def allow_csv() -> None:
    """Make MLflow's server take CSV requests for a model whose inputs are of any type.

    Before 3.19 it refuses them, since it finds no dtype for such an input. Typed inputs would refuse categories, and
    Unity Catalog refuses a signature without inputs. So `Schema` is patched to give no dtypes, and pandas infers them.
    """
    import mlflow
    from mlflow.types.schema import AnyType, Schema

    major, minor = map(int, mlflow.__version__.split(".")[:2])
    if (major, minor) >= (3, 19):
        return
    unpatched = Schema.pandas_types

    @wraps(unpatched)
    def pandas_types(schema: Schema) -> list[Any]:
        if all(isinstance(column.type, AnyType) for column in schema.inputs):
            return []
        return unpatched(schema)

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
        locations = dict(database.execute("SELECT experiment_id, COALESCE(artifact_location, '') FROM experiments"))
        for old_root in _former_roots(root, locations):
            # MLflow stores some paths as file: URIs, and others as they are.
            _replace_prefix(database, tables, old_root.as_uri(), root.as_uri())
            _replace_prefix(database, tables, str(old_root), str(root))


def _former_roots(root: Path, locations: dict[int, str]) -> set[Path]:
    """The other folders in which this database has been, as its experiments' artifact locations show."""
    roots = set()
    for location in locations.values():
        match = _COSTOPT_LOCATION.fullmatch(location)
        if match:
            roots.add(Path(path_of(match[1])))
    if not roots:
        # costopt has created no experiment here. MLflow's default one, number 0, may show where the folder was.
        default_parent = Path(path_of(locations.get(0, ""))).parent
        if default_parent.name == "mlruns" and _has_copied_artifacts(root, default_parent, locations):
            roots.add(default_parent)
    return roots - {root}


def _has_copied_artifacts(root: Path, old_root: Path, locations: dict[int, str]) -> bool:
    """Whether some experiment's files were in `old_root`, and have come along to `root`.

    Experiments that the user created have MLflow's own layout, mlruns/<id>, which may truly lie elsewhere.
    """
    for experiment_id, location in locations.items():
        was_in_old_root = Path(path_of(location)) == old_root / str(experiment_id)
        if was_in_old_root and (root / str(experiment_id)).is_dir():
            return True
    return False


def _replace_prefix(database: sqlite3.Connection, tables: set[str], old_folder: str, new_folder: str) -> None:
    """Rewrite each stored path inside `old_folder` as the same path inside `new_folder`."""
    for table, column in _PATH_COLUMNS:
        if table in tables:
            database.execute(
                f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1) "
                f"WHERE substr({column}, 1, length(:old)) = :old",
                {"old": f"{old_folder}/", "new": f"{new_folder}/"},
            )
