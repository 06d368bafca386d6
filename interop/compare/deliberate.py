"""The cases of `edges` in which Arneb means to differ from RabbitMQ, each with its reason.

A case that is listed here fails if it stops differing. Keep docs/compatibility.md in step.
"""

DELIBERATE_DIFFERENCES: dict[str, str] = {}
