"""Python's garbage collector, paused where it would only waste time."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collector_paused() -> Iterator[None]:
    """Pause the garbage collector during a short step that imports a large library.

    An import makes many objects and frees almost none. Each collection that it sets off walks through all of them,
    which for MLflow and Matplotlib takes a second in all.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
