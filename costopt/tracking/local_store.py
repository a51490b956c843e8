"""MLflow's SQLite database in an mlruns/ folder, which is where runs go by default. `root` always means that folder."""

import secrets
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

from filelock import FileLock

from costopt._base.files import atomic_write


def local_uri(root: Path) -> str:
    """The tracking URI of the database in `root`.

    SQLAlchemy would decode a percent sign, and cut the path at a question mark, so both are escaped where it allows.
    """
    from sqlalchemy import make_url  # It is slow to import.

    path = (root / "mlflow.db").as_posix()
    decodes_escapes = make_url("sqlite:///%25").database == "%"  # SQLAlchemy 2.1 does, and 2.0 does not.
    if decodes_escapes:
        return "sqlite:///" + path.replace("%", "%25").replace("?", "%3F")
    if "?" in path:
        raise ValueError(f"This SQLAlchemy cannot open {path}, since it has a question mark. Work in another folder.")
    return "sqlite:///" + path


def root_of(uri: str) -> Path | None:
    """The mlruns/ folder whose database this URI means, or None. A renamed folder is known by its studies/."""
    from sqlalchemy import make_url

    if not uri.startswith("sqlite:///"):
        return None
    path = make_url(uri).database
    if not path:  # The database is in memory.
        return None
    database = Path(path).resolve()
    folder = database.parent
    is_mlruns = folder.name == "mlruns" or (folder / "studies").is_dir()
    if database.name == "mlflow.db" and is_mlruns:
        return folder
    return None


def create_database(root: Path) -> None:
    """Create the database, unless it is there.

    MLflow creates its tables in many steps, and can never open a database in which they were cut short. So it is made
    elsewhere, and put in place whole.
    """
    from mlflow import MlflowClient

    database = root / "mlflow.db"
    if database.exists():
        return
    root.mkdir(parents=True, exist_ok=True)
    with FileLock(root / "mlflow.db.lock"), tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        if database.exists():  # Another study had the lock first.
            return
        MlflowClient(local_uri(Path(scratch)))
        with atomic_write(database) as stream:
            stream.write(Path(scratch, "mlflow.db").read_bytes())


def is_half_made(root: Path) -> bool:
    """Whether the database's creation was cut short. MLflow adds its first experiment only after all the tables."""
    with closing(sqlite3.connect(root / "mlflow.db")) as database:
        if database.execute("SELECT 1 FROM sqlite_master WHERE name = 'experiments'").fetchone() is None:
            return True
        return database.execute("SELECT 1 FROM experiments").fetchone() is None


def new_artifact_location(root: Path) -> str:
    """A folder for a new experiment's files, named so that `repair_paths` knows it after `root` has moved."""
    return (root / "artifacts" / f"costopt-{secrets.token_hex(4)}").as_uri()
