"""How many threads a classifier's native code may use."""

from contextlib import AbstractContextManager
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController


@cache
def _controller() -> Any:
    return ThreadpoolController()


def find_native_libraries() -> None:
    """Find the loaded libraries whose threads can be limited, and remember them for `openmp_threads`.

    Call this before folds train side by side. The search holds the loader's lock, and can deadlock with an import.
    """
    _controller.cache_clear()
    _controller()


def openmp_threads(n_threads: int) -> AbstractContextManager[Any]:
    """A context in which OpenMP uses so many threads. 0 leaves the number as it is."""
    limit = n_threads if n_threads else None
    return _controller().limit(limits=limit, user_api="openmp")
