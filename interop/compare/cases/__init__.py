"""The scripted cases of the `edges` suite. RabbitMQ's answers are the expected ones."""

from interop.compare.cases import (
    access,
    arguments,
    consuming,
    frames,
    limits,
    policies,
    publishing,
    streams,
    topology,
)
from interop.compare.cases.table import CASES

__all__ = [
    "CASES",
    "access",
    "arguments",
    "consuming",
    "frames",
    "limits",
    "policies",
    "publishing",
    "streams",
    "topology",
]
