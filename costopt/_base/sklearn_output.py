"""scikit-learn's `transform_output` changes what a pipeline's steps hand on, so a fitted part remembers it."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any


def present_output() -> str:
    from sklearn import get_config  # A model of boosters alone predicts without scikit-learn.

    return str(get_config()["transform_output"])


def with_output(transform_output: str | None) -> AbstractContextManager[Any]:
    """None leaves the setting as it is."""
    from sklearn import config_context

    return nullcontext() if transform_output is None else config_context(transform_output=transform_output)
