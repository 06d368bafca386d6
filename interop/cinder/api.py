"""A small client of the Block Storage API, by default as an administrator without Keystone."""

import http.client
import json
import time
from contextlib import closing
from dataclasses import dataclass
from typing import Any


class WrongAnswerError(Exception):
    pass


@dataclass(frozen=True)
class BlockStorage:
    port: int
    project: str = "a" * 32  # Cinder routes only hexadecimal ids
    token: str | None = None
    service_token: str | None = None
    patience_seconds: float = 60

    def request(self, method: str, path: str, statuses: tuple[int, ...], body: Any = None) -> Any:
        """Returns the JSON of a success, or None."""
        headers = {
            "X-Auth-Token": self.token or f"admin:{self.project}",
            "Content-Type": "application/json",
            "OpenStack-API-Version": "volume 3.71",
        }
        if self.service_token:
            headers["X-Service-Token"] = self.service_token
        connection = http.client.HTTPConnection(
            "127.0.0.1", self.port, timeout=self.patience_seconds
        )
        with closing(connection):
            connection.request(
                method, f"/v3/{self.project}{path}", body and json.dumps(body), headers
            )
            reply = connection.getresponse()
            data = reply.read()
        if reply.status not in statuses:
            raise WrongAnswerError(f"{method} {path}: {reply.status} {data[:200]!r}")
        return json.loads(data) if reply.status < 300 and data else None

    def pools(self) -> list[Any]:
        return list(self.request("GET", "/scheduler-stats/get_pools?detail=true", (200,))["pools"])

    def lift_quota(self) -> None:
        quota = {"quota_set": {"volumes": -1, "snapshots": -1, "gigabytes": -1, "backups": -1}}
        self.request("PUT", f"/os-quota-sets/{self.project}", (200,), quota)

    def volumes(self) -> list[Any]:
        return list(self.request("GET", "/volumes/detail", (200,))["volumes"])

    def create(self, **fields: object) -> str:
        """Returns the id of a new volume, by default of 1 GiB, once it is available."""
        return self._make("volume", {"size": 1, **fields})

    def take_snapshot(self, volume: str) -> str:
        return self._make("snapshot", {"volume_id": volume})

    def back_up(self, volume: str, **fields: object) -> str:
        backup = self._make("backup", {"volume_id": volume, **fields})
        self.wait("volume", volume, "backing-up", "available")
        return backup

    def restore(self, backup: str, volume: str | None = None) -> str:
        """Returns the volume, which is a new one if none is given."""
        body = {"restore": {"volume_id": volume}}
        reply = self.request("POST", f"/backups/{backup}/restore", (202,), body)
        restored: str = reply["restore"]["volume_id"]
        self.wait("volume", restored, "restoring-backup", "available")
        self.wait("backup", backup, "restoring", "available")
        return restored

    def delete(self, volume: str) -> None:
        self.request("DELETE", f"/volumes/{volume}", (202,))
        self.wait("volume", volume, "deleting", "gone")

    def wait(self, kind: str, name: str, meanwhile: str, goal: str) -> None:
        began = time.monotonic()
        while True:
            reply = self.request("GET", f"/{kind}s/{name}", (200, 404))
            status = reply[kind]["status"] if reply else "gone"
            if status == goal:
                return
            # Only some ways to make a volume from an image pass through it.
            status = "creating" if (status, meanwhile) == ("downloading", "creating") else status
            waited = time.monotonic() - began
            if status != meanwhile or waited > self.patience_seconds:
                reason = reply and reply[kind].get("fail_reason")
                raise WrongAnswerError(f"{kind} {name} is {status}, not {goal}. {reason or ''}")
            # A quick service is seen at once, and a slow one is not swamped.
            time.sleep(min(max(0.001, waited / 5), 0.25))

    def _make(self, kind: str, fields: object) -> str:
        name: str = self.request("POST", f"/{kind}s", (202,), {kind: fields})[kind]["id"]
        self.wait(kind, name, "creating", "available")
        return name
