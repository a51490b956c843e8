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
    return Path("mlruns").resolve()


def can_write_in(folder: Path) -> bool:
    """Whether a file could be created in this folder, which need not exist yet."""
    nearest = next(one for one in (folder.resolve(), *folder.resolve().parents) if one.exists())
    return nearest.is_dir() and os.access(nearest, os.W_OK)


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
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
    too_deep = ValueError(f"it is nested more deeply than the limit of {MAX_NESTING} levels")
    try:
        document = json.loads(content, object_pairs_hook=_without_repeats)
    except RecursionError:
        raise too_deep from None
    level = [document]
    for _ in range(MAX_NESTING + 1):
        containers = [
            node.values() if isinstance(node, dict) else node for node in level if isinstance(node, dict | list)
        ]
        if not containers:
            return document
        level = [child for container in containers for child in container]
    raise too_deep


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        raise ValueError(f"an object repeats one of its keys: {listed(key for key, _ in pairs)}")
    return mapping


def path_of(location: str) -> str:
    """A file URI with a host is a network share, and keeps that host."""
    if not location.startswith("file:"):
        return location
    parts = urlparse(location)
    host = "" if parts.netloc in ("", "localhost") else os.sep * 2 + parts.netloc
    return host + url2pathname(parts.path)


def is_on_this_machine(location: str) -> bool:
    return location.startswith(("file:///", "file://localhost/", "/")) or Path(location).is_absolute()
