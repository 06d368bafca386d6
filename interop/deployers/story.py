"""Runs one story, inside the namespaces that the suite has made: `STORY FOLDER BINARY`."""

import importlib
import os
import sys
from pathlib import Path

from interop.deployers.host import Network
from interop.deployers.steps import Steps

if __name__ == "__main__":
    story, folder, binary = sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3])
    os.environ["PATH"] += ":/usr/sbin:/sbin"
    with (folder / "report").open("w") as report:
        module = importlib.import_module(f"interop.deployers.{story}")
        module.tell(Network(folder, binary), Steps(report))
