"""As much of Glance's API as the volume service and Cinder use, with no Keystone."""

import hashlib
import json
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

_FIELDS = {
    "name": "image",
    "container_format": "bare",
    "min_disk": 0,
    "min_ram": 0,
    "visibility": "public",
    "created_at": "2030-01-01T00:00:00Z",
    "updated_at": "2030-01-01T00:00:00Z",
}
_FURTHER_KEYS = ("id", "status", "size", "disk_format", "os_hash_algo", "os_hash_value")
_SCHEMA = {"name": "image", "properties": {key: {} for key in (*_FIELDS, *_FURTHER_KEYS)}}


class Glance(ThreadingHTTPServer):
    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.records: dict[str, dict[str, Any]] = {}
        self.files: dict[str, bytes] = {}
        self.downloads: list[str] = []
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def add(self, data: bytes, **fields: object) -> str:
        """Returns the id of a new image."""
        image = str(uuid.uuid4())
        self.records[image] = {"id": image, **_FIELDS}
        self.store(image, data)
        self.records[image] |= fields
        return image

    def store(self, image: str, data: bytes) -> None:
        self.files[image] = data
        digest = {"os_hash_algo": "sha512", "os_hash_value": hashlib.sha512(data).hexdigest()}
        self.records[image] |= {"status": "active", "size": len(data), **digest}


class _Handler(BaseHTTPRequestHandler):
    server: Glance

    def do_GET(self) -> None:
        match self.path.removeprefix("/v2").split("/")[1:]:
            case ["versions"]:
                self._reply(200, b'{"versions": [{"id": "v2.16", "status": "CURRENT"}]}')
            case ["schemas", "image"]:
                self._reply(200, json.dumps(_SCHEMA).encode())
            case ["images", image]:
                self._reply(200, json.dumps(self.server.records[image]).encode())
            case ["images", image, "file"]:
                self.server.downloads.append(image)
                self._reply(200, self.server.files[image], "octet-stream")
            case _:
                self._reply(404, b"")

    def do_POST(self) -> None:
        record = json.loads(self._body()) | {"status": "queued"}
        self.server.records[record["id"]] = record
        self._reply(201, json.dumps(record).encode())

    def do_PUT(self) -> None:
        self.server.store(self.path.split("/")[3], self._body())
        self._reply(204, b"")

    def log_message(self, *_: object) -> None:
        pass

    def _body(self) -> bytes:
        return self.rfile.read(int(self.headers["Content-Length"]))

    def _reply(self, status: int, body: bytes, kind: str = "json") -> None:
        self.send_response(status)
        self.send_header("Content-Type", f"application/{kind}")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)
