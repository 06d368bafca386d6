"""How a story says what must hold."""

import json
import time
import traceback
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TextIO, TypeVar

from pika.exceptions import AMQPError

T = TypeVar("T")


@dataclass
class Steps:
    """Writes a line of JSON for each step: its title, and its failure or null."""

    report: TextIO

    @contextmanager
    def __call__(self, title: str, vital: bool = False) -> Iterator[None]:
        """The story goes on after a step has failed, unless that is `vital`."""
        failure = None
        try:
            yield
        except Exception:
            failure = traceback.format_exc()
        print(json.dumps([title, failure]), file=self.report, flush=True)
        if failure and vital:
            raise SystemExit(f"it cannot go on without: {title}")


def same(got: object, wanted: object, what: str) -> None:
    assert got == wanted, f"{what}: {got!r}, not {wanted!r}"


def until(holds: Callable[[], T], why: str, seconds: float = 30) -> T:
    """Calls `holds` until its result is true. An error from the broker counts as not yet."""
    deadline, last = time.monotonic() + seconds, ""
    while True:
        try:
            if seen := holds():
                return seen
        except (AssertionError, OSError, LookupError, ValueError, AMQPError) as error:
            last = f" ({error!r})"
        assert time.monotonic() < deadline, f"after {seconds} s, {why}{last}"
        time.sleep(0.1)


def together(function: Callable[[T], object], items: Iterable[T]) -> None:
    with ThreadPoolExecutor() as pool:
        list(pool.map(function, items))
