"""Keep MLflow from talking, or from autologging, on a study's behalf. Everything is put back afterwards."""

import logging
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

_RUN_LINKS = "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT"
_CHATTY_LOGGERS = ("mlflow.store.db.utils", "alembic.runtime.migration", "mlflow.utils.environment")
_lock, _users, _former = threading.Lock(), 0, None


def _matters(record: logging.LogRecord) -> bool:
    # An environment made by uv has no pip, which harms nothing.
    return record.levelno >= logging.WARNING and "installed pip version" not in record.getMessage()


@contextmanager
def quiet_mlflow() -> Iterator[None]:
    """Against a server, MLflow prints two links for every run that ends. Studies on several threads share this."""
    global _users, _former
    with _lock:
        _users += 1
        if _users == 1:
            _former = os.environ.get(_RUN_LINKS)
            os.environ[_RUN_LINKS] = "true"
            for name in _CHATTY_LOGGERS:
                logging.getLogger(name).addFilter(_matters)
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if _users == 0:
                del os.environ[_RUN_LINKS]
                os.environ.update({} if _former is None else {_RUN_LINKS: _former})
                for name in _CHATTY_LOGGERS:
                    logging.getLogger(name).removeFilter(_matters)


def without_autologging() -> AbstractContextManager[object]:
    """scikit-learn autologging would make a run for every fold's preprocessor."""
    if "mlflow" not in sys.modules:
        return nullcontext()
    from mlflow.utils.autologging_utils import disable_autologging

    return disable_autologging()
