"""Unmodified Keystone on SQLite, with the user, password and project `admin`."""

import base64
import json
import os
import urllib.request
from typing import Any

from interop.harness import install
from interop.harness.process import Process, accepts, free_port
from interop.harness.suite import Context

_PINS = ("keystone==30.0.0", "waitress")
_KEY_FOLDERS = ("fernet_tokens", "fernet_receipts", "credential")
_CONFIG = """\
[DEFAULT]
use_stderr = true
[database]
connection = sqlite:///{folder}/keystone.db
sqlite_synchronous = false
[cache]
enabled = true
backend = dogpile.cache.memory
[identity]
password_hash_rounds = 4
[token]
expiration = {token_seconds}
[oslo_messaging_notifications]
driver = noop
"""
# Keystone would read the server's arguments as its own, and SQLite takes one writer at a time.
_SERVER = """\
import waitress
from keystone.wsgi.api import application
waitress.serve(application, listen="127.0.0.1:{port}", threads=1)
"""
_HTTP = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Keystone:
    def __init__(self, context: Context, token_seconds: int = 3600) -> None:
        venv, folder = install.venv("keystone", *_PINS), context.new_folder("keystone")
        port = free_port()
        self.url = f"http://127.0.0.1:{port}/v3"
        (keys := folder / "keys").mkdir(mode=0o700)
        (keys / "0").write_bytes(base64.urlsafe_b64encode(os.urandom(32)))
        sections = "".join(f"[{name}]\nkey_repository = {keys}\n" for name in _KEY_FOLDERS)
        config = folder / "keystone.conf"
        config.write_text(_CONFIG.format(folder=folder, token_seconds=token_seconds) + sections)
        manage = (f"{venv}/keystone-manage", f"--config-file={config}")
        install.step(*manage, "db_sync")
        options = ["--bootstrap-password=admin", "--bootstrap-region-id=RegionOne"]
        options += [f"--bootstrap-{kind}-url={self.url}" for kind in ("public", "admin")]
        install.step(*manage, "bootstrap", *options)

        command = [f"{venv}/python", "-c", _SERVER.format(port=port)]
        server = Process(command, folder / "log", {"OS_KEYSTONE_CONFIG_DIR": str(folder)})
        context.cleanup.callback(server.kill)
        server.wait_until("Keystone", lambda: accepts(port))

    def token(self, user: str, project: str) -> str:
        """A user's password is their name."""
        domain = {"domain": {"id": "default"}}
        password = {"user": {"name": user, "password": user, **domain}}
        identity = {"methods": ["password"], "password": password}
        auth = {"identity": identity, "scope": {"project": {"name": project, **domain}}}
        return str(self._send("POST", "auth/tokens", {"auth": auth}, "")[0]["X-Subject-Token"])

    def request(self, method: str, path: str, body: object = None) -> Any:
        return self._send(method, path, body, self.token("admin", "admin"))[1]

    def create(self, kind: str, **fields: str) -> str:
        """Returns the new record's id."""
        return str(self.request("POST", f"{kind}s", {kind: fields})[kind]["id"])

    def add_user(self, name: str, role: str, project_id: str, *further_roles: str) -> None:
        user_id = self.create("user", name=name, password=name)
        for each in (role, *further_roles):
            role_id = self.request("GET", f"roles?name={each}")["roles"][0]["id"]
            self.request("PUT", f"projects/{project_id}/users/{user_id}/roles/{role_id}")

    def add_block_storage(self, url: str) -> None:
        service = self.create("service", type="block-storage", name="cinder")
        self.create(
            "endpoint", service_id=service, interface="public", region_id="RegionOne", url=url
        )

    def _send(self, method: str, path: str, body: object, token: str) -> tuple[Any, Any]:
        headers = {"Content-Type": "application/json"} | ({"X-Auth-Token": token} if token else {})
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(f"{self.url}/{path}", data, headers, method=method)
        with _HTTP.open(request, timeout=60) as response:
            return response.headers, json.loads(response.read() or "null")
