"""Cinder's API, scheduler and volume service on a private MySQL.

SQLite will not do: concurrent requests fail with "database is locked".
"""

import os
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from interop.cinder import mysql
from interop.cinder.api import BlockStorage
from interop.harness import install
from interop.harness.brokers import Broker
from interop.harness.process import Process, accepts, free_port
from interop.harness.suite import Context

BACKENDS = ("a", "b")

_PINS = ("cinder==29.0.0", "pymysql")


@dataclass(frozen=True)
class Storage:
    backends: Mapping[str, str]
    """The lines of each one's section."""
    defaults: str = ""
    """Further lines of `[DEFAULT]`."""
    env: Mapping[str, str] = field(default_factory=dict)


FILES = Storage(dict.fromkeys(BACKENDS, "volume_driver = interop.cinder.driver.SparseFiles\n"))


def start(context: Context, broker: Broker, storage: Storage = FILES) -> BlockStorage:
    """Returns once the scheduler has heard from every backend, through the broker."""
    venv, folder = install.venv("cinder", *_PINS), context.folder
    shutil.copytree(_migrated_database(context, venv), folder / "database")
    context.cleanup.enter_context(mysql.running(folder / "database", folder))
    api = BlockStorage(free_port())
    config = folder / "cinder.conf"
    services = _service_config(venv, folder, broker, api.port, storage)
    config.write_text(services + _database_config(folder))

    # Its helper for what needs root is found on the PATH.
    env = {**storage.env, "PATH": f"{storage.env.get('PATH', os.environ['PATH'])}:{venv}"}

    def launch(service: str) -> Process:
        command = [f"{venv}/cinder-{service}", f"--config-file={config}"]
        process = Process(command, folder / f"{service}.log", env, folder)
        context.cleanup.callback(process.kill)
        return process

    _, volume_service, api_service = map(launch, ("scheduler", "volume", "api"))
    api_service.wait_until("Cinder's API", lambda: accepts(api.port), 300)
    volume_service.wait_until(
        "the backends", lambda: len(api.pools()) == len(storage.backends), 180
    )
    return api


def _migrated_database(context: Context, venv: Path) -> Path:
    def migrate(home: Path) -> None:
        data, folder = home / "data", context.new_folder("migration")
        (config := folder / "cinder.conf").write_text(_database_config(folder))
        mysql.initialize(data, folder, ["cinder"])
        with mysql.running(data, folder) as server:
            install.step(venv / "cinder-manage", f"--config-file={config}", "db", "sync")
            server.terminate()

    return install.installed("cinder-database", f"{_PINS} {mysql.PIN}", migrate) / "data"


def _database_config(folder: Path) -> str:
    return f"[database]\nconnection = {mysql.url(folder, 'cinder')}\n"


def _service_config(
    venv: Path, folder: Path, broker: Broker, api_port: int, storage: Storage
) -> str:
    return f"""\
[DEFAULT]
host = interop
my_ip = 127.0.0.1
transport_url = {broker.transport_url}
osapi_volume_listen = 127.0.0.1
osapi_volume_listen_port = {api_port}
osapi_volume_workers = 2
auth_strategy = noauth
api_paste_config = {venv.parent}/etc/cinder/api-paste.ini
resource_query_filters_file = {venv.parent}/etc/cinder/resource_filters.json
state_path = {folder}
enabled_backends = {",".join(storage.backends)}
{storage.defaults}
[oslo_concurrency]
lock_path = {folder}/locks
[key_manager]
backend = cinder.keymgr.conf_key_mgr.ConfKeyManager
fixed_key = {"0" * 64}
""" + "".join(f"[{name}]\n{lines}" for name, lines in storage.backends.items())
