"""Inside pytest: selects tests, and keeps a file that maps each to its failure, or to null."""

import json
import os
import re
import sys
from pathlib import Path

import pytest

_NOT_REACHED = "pytest ended before this test did"
_failures: dict[str, str | None] = {}
_called: set[str] = set()


def _save() -> None:
    Path(os.environ["INTEROP_REPORT"]).write_text(json.dumps(_failures))


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(session: pytest.Session, items: list[pytest.Item]) -> None:
    items[:] = [item for item in items if re.search(os.environ["INTEROP_PATTERN"], item.nodeid)]
    _failures.update({item.nodeid: _NOT_REACHED for item in items})
    if not session.testsfailed:
        _save()


def pytest_runtest_logreport(report: pytest.TestReport) -> None:
    if _failures[report.nodeid] != _NOT_REACHED or str(report.outcome) == "rerun":
        return
    if not report.passed:
        _failures[report.nodeid] = report.longreprtext
    elif report.when == "call":
        _called.add(report.nodeid)
    elif report.when == "teardown" and report.nodeid in _called:
        _failures[report.nodeid] = None
    _save()


@pytest.hookimpl(trylast=True)
def pytest_unconfigure() -> None:
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(0)  # a failed test may leave threads that never end
