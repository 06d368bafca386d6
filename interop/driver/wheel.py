"""Builds this checkout's wheel, and lends it to the Python that has oslo.messaging."""

import atexit
import functools
import shutil
import tempfile
import threading
import zipfile
from pathlib import Path

from interop.harness import install

SOURCE = install.REPOSITORY / "crates/rpc/python"

_MATURIN = "maturin==1.16.0"
_lock = threading.Lock()


def maturin(*arguments: str | Path) -> None:
    install.step(install.venv("maturin", _MATURIN) / "maturin", *arguments, cwd=SOURCE)


def unpacked(*flags: str) -> Path:
    """Returns a folder with the driver, built without optimization unless `flags` ask."""
    with _lock:
        return _unpacked(*flags)


def environment() -> dict[str, str]:
    """Returns the variables with which a Python finds both the driver and `interop`."""
    return {"PYTHONPATH": f"{install.REPOSITORY}:{unpacked()}"}


@functools.cache
def _unpacked(*flags: str) -> Path:
    folder = Path(tempfile.mkdtemp(prefix="arneb-messaging-"))
    atexit.register(shutil.rmtree, folder)
    maturin("build", "--locked", "--strip", "--compression-method=stored", "--out", folder, *flags)
    [wheel] = folder.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(folder / "site")
    return folder / "site"
