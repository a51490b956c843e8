"""The queue on which requests are made, with plain functions as its tasks."""

import threading
from contextlib import closing
from functools import partial

import pytest

from costopt.tracking.destination import Destination
from costopt.tracking.publisher import Publisher, TaskQueue

PATIENCE = 30  # A test that is broken fails after so many seconds, and does not hang.


@pytest.fixture
def tasks():
    queue = TaskQueue(is_remote=True)
    yield queue
    queue.close()


@pytest.fixture
def answer():
    """An event that stands for a server's answer."""
    event = threading.Event()
    yield event
    event.set()


def fail():
    raise OSError("The disk is full")


def overdue_request(tasks, answer):
    tasks.set_deadline(0)
    answer.wait(PATIENCE)


def test_tasks_run_in_order(tasks):
    done = []
    for number in range(3):
        tasks.add(partial(done.append, number))
    assert tasks.wait()
    assert done == [0, 1, 2]


def test_the_tasks_after_a_failure_are_skipped(tasks):
    done = []
    tasks.add(fail)
    tasks.add(partial(done.append, "later"))
    assert not tasks.wait()
    assert str(tasks.error) == "The disk is full"
    assert done == []


def test_after_trying_again_only_new_tasks_run(tasks):
    done = []
    tasks.add(fail)
    tasks.add(partial(done.append, "skipped"))
    tasks.try_again()
    tasks.add(partial(done.append, "new"))
    assert tasks.wait()
    assert done == ["new"]


def test_the_wait_ends_when_a_request_is_overdue(tasks, answer):
    tasks.add(partial(overdue_request, tasks, answer))
    assert not tasks.wait()
    assert isinstance(tasks.error, TimeoutError)


def test_trying_again_keeps_the_error_while_a_request_hangs(tasks, answer):
    tasks.add(partial(overdue_request, tasks, answer))
    tasks.try_again()
    assert isinstance(tasks.error, TimeoutError)


def test_a_local_store_is_waited_for_past_its_deadline(answer):
    tasks = TaskQueue(is_remote=False)
    tasks.add(partial(overdue_request, tasks, answer))
    threading.Timer(0.2, answer.set).start()
    assert tasks.wait()
    tasks.close()


def test_parallel_tasks_run_at_the_same_time(tasks):
    """Each of the two can end only once the other has begun."""
    meeting = threading.Barrier(2, timeout=PATIENCE)
    for _ in range(2):
        tasks.add(partial(tasks.start_in_parallel, meeting.wait))
    assert tasks.wait()


def test_a_failure_in_parallel_ends_the_task_that_waits_for_it(tasks):
    done = []

    def upload_and_then_mark():
        tasks.start_in_parallel(fail)
        tasks.finish_parallel()
        done.append("marked")

    tasks.add(upload_and_then_mark)
    assert not tasks.wait()
    assert done == []


def test_a_long_error_is_cut_without_showing_part_of_a_password():
    """The 600th character of the message is inside the password."""

    def fail_at_length():
        raise OSError("x" * 580 + " http://me:secretpassword@host/api/2.0")

    with closing(Publisher(Destination("sqlite:///unused.db"))) as publisher:
        publisher.tasks.add(fail_at_length)
        publisher.tasks.wait()
        assert publisher.failure == "x" * 580 + " http://host/api/2.0"
