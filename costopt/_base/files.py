"""Files on disk: where studies are kept, how one is replaced safely, and how JSON from anyone is read."""

import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO
from urllib.parse import urlparse
from urllib.request import url2pathname

from costopt._base.ceilings import MAX_NESTING
from costopt._base.labels import listed


def default_root() -> Path:
    """The folder in which studies are kept unless the user names another."""
    return Path("mlruns").resolve()


def can_write_in(folder: Path) -> bool:
    """Whether a file could be created in this folder, which need not exist yet."""
    resolved = folder.resolve()
    nearest = next(path for path in (resolved, *resolved.parents) if path.exists())
    return nearest.is_dir() and os.access(nearest, os.W_OK)


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Open a file for writing, such that a reader sees either all of the old content or all of the new."""
    if Path(path).exists() and not Path(path).is_file():  # A pipe or a device must not be replaced.
        with Path(path).open("wb") as stream:
            yield stream
        return
    target = Path(path).resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("wb") as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        if target.is_file():
            partial.chmod(target.stat().st_mode)
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def parse_json(content: bytes) -> Any:
    """Read JSON, but refuse a document that is nested too deeply or that repeats a key."""
    too_deep = ValueError(f"it is nested more deeply than the limit of {MAX_NESTING} levels")
    try:
        document = json.loads(content, object_pairs_hook=_without_repeats)
    except RecursionError:
        raise too_deep from None
    if _is_too_deep(document):
        raise too_deep
    return document


def _is_too_deep(document: Any) -> bool:
    """Whether the document has more than `MAX_NESTING` levels of lists and dicts."""
    level = [document]
    for _ in range(MAX_NESTING + 1):
        containers = [node for node in level if isinstance(node, dict | list)]
        if not containers:
            return False
        level = []
        for container in containers:
            children = container.values() if isinstance(container, dict) else container
            level.extend(children)
    return True


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """One JSON object as a dict. A repeated key is refused."""
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        raise ValueError(f"an object repeats one of its keys: {listed(key for key, _ in pairs)}")
    return mapping


def path_of(location: str) -> str:
    """The path that a file URI stands for. Any other location is given back as it is."""
    if not location.startswith("file:"):
        return location
    parts = urlparse(location)
    path = url2pathname(parts.path)
    if parts.netloc in ("", "localhost"):
        return path
    # A file URI with a host is a network share.
    return os.sep * 2 + parts.netloc + path


def is_on_this_machine(location: str) -> bool:
    """Whether a location is an absolute path, or a file URI that names no other host."""
    return location.startswith(("file:///", "file://localhost/", "/")) or Path(location).is_absolute()
