"""`arneb rpc why`, `trace`, `top` and `doctor`, as an operator runs them."""

import json
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from interop.harness import process
from interop.harness.brokers import Arneb

SECRET = "gAAAAABsecret"
"""Stands for tokens, arguments and results. No answer may hold it."""

_PATIENCE_SECONDS = 60

T = TypeVar("T")


def eventually(check: Callable[[], T]) -> T:
    """Repeats a check that fails by assertion, for what the broker learns a moment later."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while True:
        try:
            return check()
        except AssertionError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.2)


@dataclass(frozen=True)
class Operator:
    broker: Arneb
    vhost: str = "/"

    def command(self, *words: str) -> list[str]:
        where = ["--api", self.broker.http_url, "--vhost", self.vhost]
        return [str(self.broker.binary), "rpc", *words, *where]

    def run(self, *words: str) -> process.Finished:
        finished = process.run(self.command(*words), _PATIENCE_SECONDS)
        if SECRET in finished.output:
            raise RuntimeError(f"{words[0]} shows a secret: {finished.output}")
        return finished

    def ask(self, *words: str) -> Any:
        return json.loads(self.run(*words, "--json").output)

    def expect_verdict(self, text: str, verdict: str, *words: str) -> None:
        """`text` is a message ID or a log line. The plain answer must have all of `words`."""

        def check() -> None:
            plain = self.run("why", text)
            assert plain.code == 0 and plain.output.startswith(f"{verdict}: "), plain.output
            assert all(word in plain.output for word in words), f"{words}: {plain.output}"

        eventually(check)
        assert self.ask("why", text)["verdict"] == verdict

    def expect_findings(self, *expected: tuple[str, str]) -> None:
        """Each is a fault and how its subject begins. The doctor must find these and no other."""

        def check() -> None:
            findings = self.ask("doctor")
            assert [it["fault"] for it in findings] == [it[0] for it in expected], findings
            for finding, (_, subject) in zip(findings, expected, strict=True):
                assert finding["subject"].startswith(subject), findings

        eventually(check)
        plain = self.run("doctor")
        assert plain.code == (1 if expected else 0), plain
        assert plain.output.count("Cure: ") == len(expected), plain.output
        assert expected or not plain.output, plain.output

    def hops(self, request_id: str, count: int) -> list[Any]:
        """A trace, once it has so many hops and each has been delivered."""

        def check() -> list[Any]:
            hops: list[Any] = self.ask("trace", request_id)
            assert len(hops) == count and all(hop["receiver"] for hop in hops), hops
            return hops

        return eventually(check)
