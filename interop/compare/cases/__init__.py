"""The scripted cases of the `edges` suite. RabbitMQ's answers are the expected ones."""

from interop.compare.cases import (
    arguments,
    consuming,
    frames,
    limits,
    publishing,
    streams,
    topology,
)
from interop.compare.cases.table import CASES

__all__ = [
    "CASES",
    "arguments",
    "consuming",
    "frames",
    "limits",
    "publishing",
    "streams",
    "topology",
]
