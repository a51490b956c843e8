"""MLflow's autologging is paused while costopt trains, or each fold's classifier would get a run of its own."""

import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager


class _Pause:
    """Turns autologging off for the length of a `with` block, which several threads may be inside at once.

    MLflow has one switch for the whole process, so the first to enter turns it off and the last to leave, on.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._n_inside = 0
        self._switch = ExitStack()

    @contextmanager
    def __call__(self) -> Iterator[None]:
        # Autologging cannot be on unless the user has imported MLflow, so it is not imported here.
        autologging = sys.modules.get("mlflow.utils.autologging_utils")
        if autologging is None:
            yield
            return
        with self._lock:
            if self._n_inside == 0:
                self._switch.enter_context(autologging.disable_autologging())
            self._n_inside += 1
        try:
            yield
        finally:
            with self._lock:
                self._n_inside -= 1
                if self._n_inside == 0:
                    self._switch.close()


without_autologging = _Pause()
