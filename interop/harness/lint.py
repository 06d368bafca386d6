"""Checks the Python in interop/ with pinned ruff and mypy. --fix first repairs what it can."""

import argparse
import subprocess
import sys

from interop.harness import install

# pytest is here for its type annotations.
_PINS = ("ruff==0.17.8", "mypy==2.5.0", "pytest==9.2.0")
_FIXES = ("ruff check --fix-only --quiet interop", "ruff format --quiet interop")
_CHECKS = (
    "ruff check interop",
    "ruff format --check interop",
    "mypy --config-file interop/pyproject.toml interop",
)


def main() -> int:
    parser = argparse.ArgumentParser(prog="interop/lint", description=__doc__)
    parser.add_argument("--fix", action="store_true")
    commands = (*_FIXES, *_CHECKS) if parser.parse_args().fix else _CHECKS
    tools = install.venv("lint", *_PINS)
    codes = [
        subprocess.call([tools / tool, *arguments], cwd=install.REPOSITORY)
        for tool, *arguments in map(str.split, commands)
    ]
    return 1 if any(codes) else 0


if __name__ == "__main__":
    sys.exit(main())
