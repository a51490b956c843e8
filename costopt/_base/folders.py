"""Where studies and their runs are kept."""

from pathlib import Path


def default_root() -> Path:
    return Path("mlruns").resolve()
