"""Runs pytest in a pinned environment, and turns its reports into results."""

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from interop.harness import install, process
from interop.harness.suite import Context, Result

_PINS = ("pytest==9.2.0", "pytest-timeout==2.4.0")
_TEST_SECONDS = 60
_SUITE_SECONDS = 600


def pytest_venv(name: str, *pins: str) -> Path:
    """Like `install.venv`, with pytest added."""
    return install.venv(name, *_PINS, *pins)


def run_pytest(
    context: Context,
    venv: Path,
    folder: Path,
    arguments: Sequence[str] = (),
    env: Mapping[str, str] | None = None,
) -> Iterator[Result]:
    """Runs `pytest ARGUMENTS` in `folder`. A test that is skipped, or never reached, fails."""
    report = context.new_folder("pytest") / "report.json"
    command: list[str | Path] = [venv / "python", "-m", "pytest", *arguments]
    command += ["-p", "interop.harness.pytest_plugin", "-p", "no:cacheprovider"]
    command += ["-q", "--tb=short", "-o", "log_cli=false", f"--timeout={_TEST_SECONDS}"]
    settings = {"INTEROP_REPORT": str(report), "INTEROP_PATTERN": context.pattern}
    finished = process.run(command, _SUITE_SECONDS, {**settings, **(env or {})}, folder)
    if not report.exists():
        raise install.SetupError(f"{finished.output}\npytest could not collect its tests")
    for test, failure in json.loads(report.read_text()).items():
        yield Result(test, failure)
