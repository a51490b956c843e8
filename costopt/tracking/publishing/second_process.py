"""Publishing from a second process, which imports MLflow and opens its database while the first trials run.

It is a plain subprocess, since multiprocessing would run the user's script again wherever that has no main guard.
"""

import os
import pickle
import subprocess
import sys
from contextlib import suppress
from typing import IO, Any, cast

from costopt.tracking.client.destination import Destination
from costopt.tracking.publishing.base import Standing

_SERVE = "from costopt.tracking.publishing.serving import serve; serve()"


class SecondProcess:
    def __init__(self) -> None:
        # It must find the same costopt, and the user's own modules. It has no work for numerical threads.
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path)), "OPENBLAS_NUM_THREADS": "1"}
        command, pipe = [sys.executable, "-P", "-c", _SERVE], subprocess.PIPE
        # In a session of its own, Ctrl-C does not reach it, so it can still log the best model so far.
        self._process = subprocess.Popen(command, stdin=pipe, stdout=pipe, env=environment, start_new_session=True)
        self._requests, self._replies = cast(IO[bytes], self._process.stdin), cast(IO[bytes], self._process.stdout)
        self._is_idle = False

    def start(self, destination: Destination, key: str, name: str, is_patient: bool) -> None:
        self._call("start", destination, key, name, is_patient)

    def send(self, step: str, *arguments: Any) -> Standing:
        return self._call("send", step, *arguments)

    def wait(self) -> Standing:
        return self._call("wait")

    def close(self) -> None:
        try:
            if self._is_idle:
                self._call("close")
        finally:
            self._is_idle = False
            self._process.kill()
            self._process.wait()
            with suppress(OSError):
                self._requests.close()
            self._replies.close()

    def _call(self, *request: Any) -> Any:
        self._is_idle = False
        try:
            pickle.dump(pickle.dumps(request), self._requests)
            self._requests.flush()
            reply = pickle.load(self._replies)
        except (OSError, EOFError, ValueError, pickle.UnpicklingError):
            return Standing("the process that writes to it has ended")
        self._is_idle = True
        return reply
