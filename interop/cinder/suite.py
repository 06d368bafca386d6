"""Creates, lists and deletes volumes. Each request crosses the broker on its way to a backend."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from interop.cinder import deployment
from interop.harness.brokers import Arneb
from interop.harness.suite import Context, Result, Suite, check
from interop.observer.cinder import doctor_finds_nothing, trace_a_creation

_VOLUMES = 40
_CLIENTS = 8


def _run(context: Context) -> Iterator[Result]:
    broker = context.broker()
    api = deployment.Deployment(context, broker).api
    api.lift_quota()
    created: list[str] = []

    def create_volumes() -> None:
        with ThreadPoolExecutor(_CLIENTS) as clients:
            created.extend(clients.map(lambda _: api.create(), range(_VOLUMES)))

    def list_volumes() -> None:
        listed = [volume["id"] for volume in api.volumes()]
        assert len(listed) == _VOLUMES, f"{len(listed)} volumes are listed"
        assert sorted(listed) == sorted(created)
        assert volume_files() == sorted(f"volume-{volume}" for volume in created)

    def delete_volumes() -> None:
        with ThreadPoolExecutor(_CLIENTS) as clients:
            list(clients.map(api.delete, created))
        assert api.volumes() == []
        assert volume_files() == []

    def no_messaging_errors() -> None:
        lines = [
            line for log in context.folder.glob("*.log") for line in log.read_text().split("\n")
        ]
        errors = [line for line in lines if " ERROR oslo" in line and "messaging" in line]
        assert not errors, "\n".join(errors)

    def volume_files() -> list[str]:
        return sorted(file.name for file in context.folder.glob("*/volume-*"))

    # Each step builds on the one before, so -k selects none of them away.
    for test in (create_volumes, list_volumes, delete_volumes, no_messaging_errors):
        yield check(test.__name__, test)
    if isinstance(broker, Arneb):
        for question in (trace_a_creation, doctor_finds_nothing):
            yield check(question.__name__, partial(question, broker))


SUITE = Suite("cinder", "unmodified Cinder creates, lists and deletes volumes", _run, slow=True)
