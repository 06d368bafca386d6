"""Checks all the Python with pinned ruff and mypy. --fix repairs first."""

import argparse
import subprocess
import sys
from pathlib import Path

from interop.harness import install

# pytest is here for its type annotations.
_PINS = ("ruff==0.17.8", "mypy==2.5.0", "pytest==9.2.0")
_FOLDERS = ("interop", "examples", "crates/rpc/rpc/examples", "crates/rpc/python")
_FIXES = ("ruff check --fix-only --quiet", "ruff format --quiet")
_CHECKS = (
    "ruff check",
    "ruff format --check",
    "mypy --config-file interop/pyproject.toml --scripts-are-modules",
)


def _scripts() -> list[Path]:
    """They have no suffix, so the tools would not find them."""
    files = (it for it in sorted((install.REPOSITORY / "scripts").iterdir()) if it.is_file())
    return [it for it in files if it.read_bytes().startswith(b"#!/usr/bin/env python3")]


def main() -> int:
    parser = argparse.ArgumentParser(prog="interop/lint", description=__doc__)
    parser.add_argument("--fix", action="store_true")
    commands = (*_FIXES, *_CHECKS) if parser.parse_args().fix else _CHECKS
    tools = install.venv("lint", *_PINS)
    codes = [
        subprocess.call([tools / tool, *arguments, *_FOLDERS, *_scripts()], cwd=install.REPOSITORY)
        for tool, *arguments in map(str.split, commands)
    ]
    return 1 if any(codes) else 0


if __name__ == "__main__":
    sys.exit(main())
