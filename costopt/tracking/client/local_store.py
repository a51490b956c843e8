"""MLflow's SQLite database and artifacts under mlruns/."""

import os
import re
import secrets
import sqlite3
from contextlib import closing
from pathlib import Path
from urllib.parse import urlparse
from urllib.request import url2pathname

from sqlalchemy import make_url

_OWN_LOCATION = re.compile(r"(.*)/artifacts/costopt-[0-9a-f]{8}")
# MLflow stores absolute paths and has no public way to change them. This is the only use of its private schema.
_PATH_COLUMNS = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
)


def local_uri(root: Path) -> str:
    """SQLAlchemy would decode a percent sign, and cut the path at a question mark."""
    path = (root / "mlflow.db").as_posix()
    if not _decodes_paths() and "?" in path:
        raise ValueError(f"This SQLAlchemy cannot open {path}, since it has a question mark. Work in another folder.")
    return "sqlite:///" + (path.replace("%", "%25").replace("?", "%3F") if _decodes_paths() else path)


def _decodes_paths() -> bool:
    """SQLAlchemy 2.1 does, and 2.0 does not."""
    return make_url("sqlite:///%25").database == "%"


def root_of(uri: str) -> Path | None:
    """The folder, if this URI means the database in an mlruns/ folder."""
    if not uri.startswith("sqlite:///"):
        return None
    database = Path(make_url(uri).database or "").resolve()
    return (
        database.parent
        if database.name == "mlflow.db" and (database.parent.name == "mlruns" or (database.parent / "studies").is_dir())
        else None
    )


def new_artifact_location(root: Path) -> str:
    return (root / "artifacts" / f"costopt-{secrets.token_hex(4)}").as_uri()


def path_of(location: str) -> str:
    """A file URI with a host is a network share, and keeps that host."""
    if not location.startswith("file:"):
        return location
    parts = urlparse(location)
    host = "" if parts.netloc in ("", "localhost") else os.sep * 2 + parts.netloc
    return host + url2pathname(parts.path)


def is_on_this_machine(location: str) -> bool:
    return location.startswith(("file:///", "file://localhost/", "/")) or Path(location).is_absolute()


def repair_paths(root: Path) -> None:
    """Point a moved or copied folder's artifacts at itself, so that a copy never writes into its original."""
    if not (root / "mlflow.db").exists():
        return
    with closing(sqlite3.connect(root / "mlflow.db", timeout=30)) as database, database:
        tables = {name for (name,) in database.execute("SELECT name FROM sqlite_master")}
        if "experiments" not in tables:
            return
        locations = dict(database.execute("SELECT experiment_id, artifact_location FROM experiments"))
        former = {
            Path(path_of(match[1]))
            for location in locations.values()
            if (match := _OWN_LOCATION.fullmatch(location or ""))
        }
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
