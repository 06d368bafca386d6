"""Runs in tempest's environment: `tempest_worker.py LEFT_OUT PATTERN REPORT`.

The report maps each test that ran to its failure, or to null.
"""

import json
import multiprocessing
import re
import sys
import unittest
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import tempest

_PREFIX = "tempest.api.volume."
_CLASSES_AT_ONCE = 4

_tests_by_class: dict[str, list[unittest.TestCase]] = defaultdict(list)


def _name(test: unittest.TestCase) -> str:
    return test.id().partition("[")[0].replace(_PREFIX, "")


def _flatten(suite: unittest.TestSuite) -> Iterator[Any]:
    for item in suite:
        yield from _flatten(item) if isinstance(item, unittest.TestSuite) else [item]


class _Recorder(unittest.TestResult):
    def __init__(self) -> None:
        super().__init__()
        self.passed: list[str] = []

    def addSuccess(self, test: unittest.TestCase) -> None:
        self.passed.append(_name(test))


def _run_class(name: str) -> dict[str, str | None]:
    result = _Recorder()
    unittest.TestSuite(_tests_by_class[name]).run(result)
    failures = {_name(test): text for test, text in result.errors + result.failures}
    return dict.fromkeys(result.passed) | failures


def main(left_out: str, pattern: str, report: str) -> None:
    root = Path(tempest.__path__[0])
    found = unittest.TestLoader().discover(str(root / "api/volume"), top_level_dir=str(root.parent))
    for test in _flatten(found):
        # Some classes would set up a network or an image client for the sake of a few tests.
        type(test).create_default_network = False
        type(test).images_client = None
        if re.search(pattern, name := _name(test)) and not re.search(left_out, name):
            _tests_by_class[name.rpartition(".")[0]].append(test)
    outcomes: dict[str, str | None] = {}
    with multiprocessing.get_context("fork").Pool(_CLASSES_AT_ONCE) as pool:
        for of_class in pool.imap_unordered(_run_class, _tests_by_class):
            outcomes |= of_class
    Path(report).write_text(json.dumps(outcomes))


if __name__ == "__main__":
    main(*sys.argv[1:])
