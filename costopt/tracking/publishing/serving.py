"""The second process's side: it answers each request on standard input, and ends when its parent does."""

import gc
import os
import pickle
import queue
import signal
import sys
import threading
from contextlib import suppress


def serve() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # On Windows, Ctrl-C reaches every process of the console.
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Whatever a library prints must stay out of the replies.
    requests: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    threading.Thread(target=_read, args=[requests], daemon=True).start()
    gc.disable()  # Importing makes little garbage, and collections would add a fifth to its time.
    from costopt.tracking.publishing.in_process import InProcess

    gc.freeze()
    gc.enable()
    publisher = InProcess()
    while True:
        method, *arguments = pickle.loads(requests.get())
        with suppress(BrokenPipeError):
            pickle.dump(getattr(publisher, method)(*arguments), replies)
            replies.flush()


def _read(requests: queue.SimpleQueue[bytes]) -> None:
    """On its own thread, so that a parent's death is seen in the middle of any work. A resumed study mends the rest."""
    with suppress(EOFError, pickle.UnpicklingError), open(sys.stdin.fileno(), "rb", closefd=False) as stream:
        while True:
            requests.put(pickle.load(stream))
    os._exit(0)
