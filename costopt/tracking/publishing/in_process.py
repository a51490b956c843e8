"""Publishing on threads of the present process."""

import threading
from contextlib import ExitStack, nullcontext
from functools import partial
from typing import Any

from costopt.tracking.client.background import BackgroundLogger
from costopt.tracking.client.connection import Connection
from costopt.tracking.client.destination import Destination, TrackingRefused, without_credentials
from costopt.tracking.client.quiet import quiet_mlflow
from costopt.tracking.publishing.base import Standing
from costopt.tracking.runs.run_writer import RunWriter
from costopt.tracking.workarounds.replies import watching_replies

_SECONDS_TO_DISCARD = 3  # One request to a live server. If it fails, the next upload discards the model.


class InProcess:
    def __init__(self) -> None:
        self._cleanup = ExitStack()

    def start(self, destination: Destination, key: str, name: str, is_patient: bool) -> None:
        self._cleanup.enter_context(quiet_mlflow())
        self._cleanup.enter_context(watching_replies() if destination.is_remote else nullcontext())
        self._destination, self._background = destination, BackgroundLogger(destination.is_remote)
        self._writer = RunWriter(Connection(destination, self._background, is_patient), key, name)
        self._cleanup.callback(self._discard_pending_model)
        self._cleanup.callback(self._background.stop)

    def send(self, step: str, *arguments: Any) -> Standing:
        self._background.send(partial(getattr(self._writer, step), *arguments))
        return self._standing(self._background.has_failed)

    def wait(self) -> Standing:
        return self._standing(not self._background.wait())

    def close(self) -> None:
        self._cleanup.close()

    def _standing(self, has_failed: bool) -> Standing:
        error, writer = self._background.error, self._writer
        failure = without_credentials(f"{error!s:.600}") or repr(error) if error else "it does not answer"
        found = writer.run_id, writer.status, writer.published, writer.model
        return Standing(failure if has_failed else None, isinstance(error, TrackingRefused), *found)

    def _discard_pending_model(self) -> None:
        """The upload's own thread may be stuck, and the server dead, so this gets another thread and little time."""
        if self._writer.models.pending is not None:
            discard = lambda: self._writer.models.discard_pending(self._destination.connect())  # noqa: E731
            (thread := threading.Thread(target=discard, daemon=True)).start()
            thread.join(_SECONDS_TO_DISCARD)
