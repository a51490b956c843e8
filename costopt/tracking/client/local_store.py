"""MLflow's SQLite database and artifacts under mlruns/."""

import os
import secrets
from pathlib import Path
from urllib.parse import urlparse
from urllib.request import url2pathname


def local_uri(root: Path) -> str:
    """SQLAlchemy would decode a percent sign, and cut the path at a question mark."""
    from sqlalchemy import make_url  # It is slow to import, and a second process should start first.

    path = (root / "mlflow.db").as_posix()
    decodes = make_url("sqlite:///%25").database == "%"  # SQLAlchemy 2.1 does, and 2.0 does not.
    if not decodes and "?" in path:
        raise ValueError(f"This SQLAlchemy cannot open {path}, since it has a question mark. Work in another folder.")
    return "sqlite:///" + (path.replace("%", "%25").replace("?", "%3F") if decodes else path)


def root_of(uri: str) -> Path | None:
    """The folder, if this URI means the database in an mlruns/ folder."""
    from sqlalchemy import make_url

    if not uri.startswith("sqlite:///"):
        return None
    database = Path(make_url(uri).database or "").resolve()
    is_own = database.parent.name == "mlruns" or (database.parent / "studies").is_dir()
    return database.parent if database.name == "mlflow.db" and is_own else None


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
