"""Ways to measure the time and the memory of a call. Those of memory need Linux."""

import contextlib
import multiprocessing
import re
import time
import timeit
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch


def seconds(call, *arguments, **options):
    """The time that one call takes by the clock on the wall."""
    started = time.perf_counter()
    call(*arguments, **options)
    return time.perf_counter() - started


def cpu_seconds(call, *arguments, **options):
    """The CPU time that one call takes, on all the threads of this process."""
    started = time.process_time()
    call(*arguments, **options)
    return time.process_time() - started


def fastest(call, n_turns=7, calls_a_turn=1):
    """The seconds that a call takes in the fastest of several turns, which is the one that was least disturbed."""
    return min(timeit.repeat(call, repeat=n_turns, number=calls_a_turn)) / calls_a_turn


@contextlib.contextmanager
def time_inside(owner, name, clock=time.perf_counter):
    """Give an object whose `seconds` add up the time spent in one method of the class `owner` while the block runs."""
    method = getattr(owner, name)
    total = SimpleNamespace(seconds=0.0)

    def timed_method(*arguments, **options):
        started = clock()
        try:
            return method(*arguments, **options)
        finally:
            total.seconds += clock() - started

    with patch.object(owner, name, timed_method):
        yield total


def peak_bytes():
    """The most memory that this process has held. getrusage would give a new process its parent's peak."""
    status = Path("/proc/self/status").read_text()
    kibibytes = re.search(r"VmHWM:\s*(\d+)", status)[1]
    return int(kibibytes) * 1024


def reset_peak():
    """Set this process's peak back to the memory that it holds now."""
    Path("/proc/self/clear_refs").write_text("5")


def in_new_process(call, *arguments, **options):
    """The result of a call in a new process, which can reuse neither the memory nor the imports of an earlier one."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(call, *arguments, **options).result()
