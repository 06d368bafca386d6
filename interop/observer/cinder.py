"""What the observer must say of unmodified Cinder."""

from typing import Any

from interop.harness.brokers import Arneb
from interop.observer.questions import Operator
from interop.rpc.peers import equal


def latest_creation(broker: Arneb) -> str:
    """The id of the latest request that created a volume."""
    requests = broker.api("GET", "rpc/requests?count=1000")
    request_id: str = next(it["request_id"] for it in requests if it["method"] == "create_volume")
    return request_id


def trace_a_creation(broker: Arneb) -> None:
    hops: list[Any] = Operator(broker).ask("trace", latest_creation(broker))
    path = [(hop["method"], hop["sender"]["program"], hop["receiver"]["program"]) for hop in hops]
    expected = [
        ("create_volume", "cinder-api", "cinder-scheduler"),
        ("create_volume", "cinder-scheduler", "cinder-volume"),
    ]
    equal(path[:2], expected)


def doctor_finds_nothing(broker: Arneb) -> None:
    equal(Operator(broker).ask("doctor"), [])
