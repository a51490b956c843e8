"""From a packed file, a pipe or the standard input to a plain file on disk, which can be read twice."""

import gzip
import re
import shutil
import sys
import zipfile
import zlib
from pathlib import Path
from typing import Any

from costopt._base.labels import listed

_NO_TABLE = re.compile(r"/$|(^|/)(\.|__MACOSX)")  # In an archive: a folder, a hidden file, or what macOS adds.
# An archive that needs a password raises RuntimeError.
_UNPACKING_ERRORS = (zipfile.BadZipFile, gzip.BadGzipFile, EOFError, zlib.error, RuntimeError)


def unpacked(path: Path, shown: str, scratch: Path) -> Path:
    """The path itself if it is a plain file, and otherwise a copy in the folder `scratch`. "-" is standard input."""
    try:
        if str(path) == "-":
            return _copied(sys.stdin.buffer, "", scratch)
        if path.suffix.lower() == ".zip":
            return _unzipped(path, scratch)
        if path.suffix.lower() == ".gz":
            with gzip.open(path) as stream:
                return _copied(stream, path.stem, scratch)
        if not path.is_file():  # It is a pipe.
            with path.open("rb") as pipe:
                return _copied(pipe, path.name, scratch)
    except _UNPACKING_ERRORS as error:
        raise ValueError(f"{shown} cannot be unpacked: {error}.") from None
    return path


def _unzipped(path: Path, scratch: Path) -> Path:
    """A copy of the archive's only file."""
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if not _NO_TABLE.search(name)]
        if len(names) != 1:
            contents = listed(names) if names else "none"
            raise ValueError(f"{path} must hold one file, but holds {contents}. Unpack the table.")
        with archive.open(names[0]) as member:
            return _copied(member, names[0], scratch)


def _copied(stream: Any, name: str, scratch: Path) -> Path:
    """A file with the stream's bytes. It keeps the suffix of `name`, which tells its format."""
    target = scratch / f"table{Path(name).suffix}"
    with target.open("wb") as copy:
        shutil.copyfileobj(stream, copy)
    return target
