"""Installs pinned tools into the user's cache, once for each set of pins."""

import fcntl
import hashlib
import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "arneb-interop"
INTEROP = Path(__file__).resolve().parent.parent
REPOSITORY = INTEROP.parent
RELEASE_BINARY = REPOSITORY / "target/release/arneb"

_UV = "uv==0.14.0"
# Pins whatever the named packages depend on, to its last release before this time.
_RELEASED_BEFORE = "2026-12-31T00:00:00Z"


class SetupError(Exception):
    """A tool could not be installed or started."""


def installed(name: str, recipe: str, install: Callable[[Path], None]) -> Path:
    """Returns a folder that `install` has filled. It runs again when `recipe` changes."""
    home = CACHE / f"{name}-{hashlib.sha256(recipe.encode()).hexdigest()[:8]}"
    done = home / ".installed"
    CACHE.mkdir(parents=True, exist_ok=True)
    with open(f"{home}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not done.exists():
            print(f"installing {name} into {home}", file=sys.stderr, flush=True)
            shutil.rmtree(home, ignore_errors=True)
            home.mkdir()
            install(home)
            done.touch()
    return home


def venv(name: str, *pins: str) -> Path:
    """Returns the `bin` folder of a virtual environment with these `NAME==VERSION` packages."""

    def install(home: Path) -> None:
        uv = _installer() / "uv"
        step(uv, "venv", "--python", sys.executable, home)
        pinned = ["--exclude-newer", _RELEASED_BEFORE, *pins]
        step(uv, "pip", "install", "--system-certs", "--python", home, *pinned)

    return installed(name, f"{sys.version} {_RELEASED_BEFORE} {pins}", install) / "bin"


def source_package(pin: str) -> Path:
    """Returns the unpacked source of a `NAME==VERSION` from PyPI, which holds its tests."""
    name = pin.partition("==")[0]

    def install(home: Path) -> None:
        step(_installer() / "pip", "download", "--no-deps", "--no-binary", name, pin, cwd=home)
        step("tar", "--strip-components=1", "-xf", *home.glob("*.tar.gz"), cwd=home)

    return installed(f"{name}-source", pin, install)


def conda(pin: str) -> Path:
    """Returns the `bin` folder of a `NAME=VERSION` from conda-forge."""

    def install(home: Path) -> None:
        step("micromamba", "create", "-y", "-p", home / "prefix", "-c", "conda-forge", pin)

    return installed(pin.partition("=")[0], pin, install) / "prefix/bin"


def crate(pin: str) -> Path:
    """Returns the `bin` folder of a `NAME@VERSION` from crates.io, built without optimization."""

    def install(home: Path) -> None:
        command = ["cargo", "install", "--debug", "--locked", "--no-default-features", pin]
        step(*command, "--root", home, cwd=home, env={"CARGO_PROFILE_DEV_DEBUG": "false"})

    return installed(pin.partition("@")[0], pin, install) / "bin"


def step(*command: str | Path, cwd: Path | None = None, env: dict[str, str] | None = None) -> None:
    """Runs one step of a set-up, in silence unless it fails."""
    if not shutil.which(command[0]):
        raise SetupError(f"{command[0]} is not installed; interop/README.md lists what is needed")
    environment = os.environ | (env or {})
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    if done.returncode:
        raise SetupError(f"{done.stdout}{done.stderr}\nfailed: {' '.join(map(str, command))}")


def _installer() -> Path:
    def install(home: Path) -> None:
        step(sys.executable, "-m", "venv", home)
        step(home / "bin/pip", "install", _UV)

    return installed("uv", f"{sys.version} {_UV}", install) / "bin"
