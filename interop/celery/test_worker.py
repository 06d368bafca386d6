"""One worker for each type of queue, with a prefetch of two."""

import sys

import pytest

from interop.celery.tasks import PREFETCH, application
from interop.harness.process import Process

PATIENCE = 30
HOUR = 3600


@pytest.fixture(scope="module", params=["classic", "quorum"])
def app(request, tmp_path_factory):
    arguments = (f"tasks-{request.param}", request.param)
    log = tmp_path_factory.mktemp("worker") / "log"
    worker = Process([sys.executable, "-m", "interop.celery.tasks", *arguments], log)
    try:
        worker.wait_until("the worker", lambda: " ready." in worker.output(), 50)
        with application(*arguments) as app:
            yield app
    finally:
        worker.kill()
        print(worker.output())


def test_a_task_returns_its_result(app):
    assert app.send_task("add", (2, 3)).get(PATIENCE) == 5


def test_a_task_is_retried_after_its_countdown(app):
    assert app.send_task("stumble").get(PATIENCE) == 1


def test_the_worker_answers_a_broadcast(app):
    [reply] = app.control.ping(timeout=PATIENCE, limit=1)
    assert list(reply.values()) == [{"ok": "pong"}]


def test_tasks_that_are_due_later_do_not_hold_up_one_that_is_due_now(app):
    for _ in range(3 * PREFETCH):
        app.send_task("add", (0, 0), countdown=HOUR)
    assert app.send_task("add", (1, 1)).get(PATIENCE) == 2
