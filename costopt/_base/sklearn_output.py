"""scikit-learn's `transform_output` changes what a pipeline's steps hand on, so a fitted part remembers it."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any


def present_output() -> str:
    """The setting that is in force, such as "default" or "pandas"."""
    from sklearn import get_config  # A model of boosters alone predicts without scikit-learn.

    return str(get_config()["transform_output"])


def with_output(transform_output: str | None) -> AbstractContextManager[Any]:
    """A context in which the setting has this value. None leaves it as it is."""
    if transform_output is None:
        return nullcontext()
    from sklearn import config_context

    return config_context(transform_output=transform_output)
