"""Telling a slow or busy server from a dead one.

One call of MLflow's client can be many requests: the files of an upload, or the retries after "429 Too Many Requests".
It has no hook that shows them. urllib3 logs each reply with its status, so that log is read.
"""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_thread = threading.local()
_watchers: list[int] = []  # The level of urllib3's logger before the first of them, once for each.
_watching = threading.Lock()


def on_reply(callback: Callable[[int], None]) -> None:
    """While replies are watched, call this with the status of each that the present thread gets."""
    _thread.callback = callback


@contextmanager
def watching_replies() -> Iterator[None]:
    logger = logging.getLogger("urllib3.connectionpool")
    with _watching:
        _watchers.append(_watchers[0] if _watchers else logger.level)
        logger.addFilter(_note_reply)
        logger.setLevel(logging.DEBUG)
    try:
        yield
    finally:
        with _watching:
            level = _watchers.pop()
            if not _watchers:
                logger.setLevel(level)
                logger.removeFilter(_note_reply)


def _note_reply(record: logging.LogRecord) -> bool:
    """It lets through only what the logger would have shown anyway."""
    if hasattr(_thread, "callback") and str(record.msg).endswith('" %s %s') and isinstance(record.args, tuple):
        _thread.callback(record.args[-2])
    return record.levelno >= (next(iter(_watchers), 0) or logging.getLogger("urllib3").getEffectiveLevel())
