"""Keep MLflow from talking, or from autologging, on a study's behalf. Everything is put back afterwards."""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext

_RUN_LINKS = "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT"
_CHATTY_LOGGERS = ("mlflow.store.db.utils", "alembic.runtime.migration", "mlflow.utils.environment", "mlflow.pyfunc")


@contextmanager
def quiet_mlflow() -> Iterator[None]:
    """Against a server, MLflow prints two links for every run that ends."""

    def matters(record: logging.LogRecord) -> bool:
        # An environment made by uv has no pip, which harms nothing.
        return record.levelno >= logging.WARNING and "installed pip version" not in record.getMessage()

    with ExitStack() as undo:
        if _RUN_LINKS not in os.environ:
            os.environ[_RUN_LINKS] = "true"
            undo.callback(os.environ.pop, _RUN_LINKS, None)
        for logger in map(logging.getLogger, _CHATTY_LOGGERS):
            logger.addFilter(matters)
            undo.callback(logger.removeFilter, matters)
        yield


def without_autologging() -> AbstractContextManager[object]:
    """scikit-learn autologging would make a run for every fold's preprocessor."""
    if "mlflow" not in sys.modules:
        return nullcontext()
    from mlflow.utils.autologging_utils import disable_autologging

    return disable_autologging()
