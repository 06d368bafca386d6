"""A small client of the Block Storage API, as an administrator without Keystone."""

import http.client
import json
import time
from contextlib import closing
from dataclasses import dataclass
from typing import Any

_PATIENCE_SECONDS = 60


class WrongAnswerError(Exception):
    pass


@dataclass(frozen=True)
class BlockStorage:
    port: int
    project: str = "a" * 32  # Cinder routes only hexadecimal ids

    def request(self, method: str, path: str, statuses: tuple[int, ...], body: Any = None) -> Any:
        """Returns the JSON of a success, or None."""
        headers = {"X-Auth-Token": f"admin:{self.project}", "Content-Type": "application/json"}
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=_PATIENCE_SECONDS)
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
        return list(self.request("GET", "/scheduler-stats/get_pools", (200,))["pools"])

    def lift_quota(self) -> None:
        quota = {"quota_set": {"volumes": -1, "gigabytes": -1}}
        self.request("PUT", f"/os-quota-sets/{self.project}", (200,), quota)

    def volumes(self) -> list[Any]:
        return list(self.request("GET", "/volumes/detail", (200,))["volumes"])

    def create(self) -> str:
        """Returns the id of a new volume of 1 GiB, once it is available."""
        volume: str = self.request("POST", "/volumes", (202,), {"volume": {"size": 1}})["volume"][
            "id"
        ]
        self._wait(volume, "creating", "available")
        return volume

    def delete(self, volume: str) -> None:
        self.request("DELETE", f"/volumes/{volume}", (202,))
        self._wait(volume, "deleting", "gone")

    def _wait(self, volume: str, meanwhile: str, goal: str) -> None:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while True:
            reply = self.request("GET", f"/volumes/{volume}", (200, 404))
            status = reply["volume"]["status"] if reply else "gone"
            if status == goal:
                return
            if status != meanwhile or time.monotonic() > deadline:
                raise WrongAnswerError(f"volume {volume} is {status}, not {goal}")
            time.sleep(0.2)
