"""Cinder's services on a private MySQL.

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
from interop.volume.ceph import Ceph

BACKENDS = ("a", "b")

_PINS = ("cinder==29.0.0", "pymysql", "boto3", "python-swiftclient")


@dataclass(frozen=True)
class Storage:
    backends: Mapping[str, str]
    """The lines of each one's section."""
    defaults: str = ""
    """Further lines of `[DEFAULT]`."""
    env: Mapping[str, str] = field(default_factory=dict)


FILES = Storage(dict.fromkeys(BACKENDS, "volume_driver = interop.cinder.driver.SparseFiles\n"))


class Deployment:
    """It is ready once the scheduler has heard from every backend, through the broker."""

    def __init__(self, context: Context, broker: Broker, storage: Storage = FILES) -> None:
        self._context, self._broker = context, broker
        self._venv = install.venv("cinder", *_PINS)
        folder = context.folder
        shutil.copytree(_migrated_database(context, self._venv), folder / "database")
        context.cleanup.enter_context(mysql.running(folder / "database", folder))
        self.api, self.config = BlockStorage(free_port()), folder / "cinder.conf"
        services = _service_config(self._venv, folder, broker, self.api.port, storage)
        self.config.write_text(services + _database_config(folder))
        # Its helper for what needs root is found on the PATH.
        path = f"{storage.env.get('PATH', os.environ['PATH'])}:{self._venv}"
        packages = filter(None, [str(install.REPOSITORY), storage.env.get("PYTHONPATH")])
        self._env = {**storage.env, "PATH": path, "PYTHONPATH": ":".join(packages)}
        self._services: dict[str, Process] = {}

        _, volume, api = map(self._launch, ("scheduler", "volume", "api"))
        api.wait_until("Cinder's API", lambda: accepts(self.api.port), 300)
        volume.wait_until(
            "the backends", lambda: len(self.api.pools()) == len(storage.backends), 180
        )

    def back_up_to(self, options: Mapping[str, str]) -> None:
        """Starts its backup service anew, with these options."""
        (further := self.config.with_name("cinder.conf.d")).mkdir(exist_ok=True)
        lines = "".join(f"{key} = {value}\n" for key, value in options.items())
        (further / "backups.conf").write_text(f"[DEFAULT]\n{lines}")
        if earlier := self._services.get("backup"):
            earlier.kill()
            (self._context.folder / "backup.log").unlink()
        service = self._launch("backup", f"--config-dir={further}")
        service.wait_until("its start", lambda: "Cleaning up incomplete" in service.output())
        service.wait_until("its queues", self._has_backup_consumers)

    def _has_backup_consumers(self) -> bool:
        queues = self._broker.api("GET", "queues")
        return any(
            it["name"].startswith("cinder-backup_fanout") and it.get("consumers") for it in queues
        )

    def stop(self) -> None:
        """Its database goes on running."""
        for service in self._services.values():
            service.kill()

    def run_sql(self, statements: str) -> None:
        program = "import pymysql, sys; pymysql.connect(user='root', unix_socket=sys.argv[1], "
        program += "db='cinder', autocommit=True).query(sys.argv[2])"
        socket = self._context.folder / "mysql.sock"
        install.step(self._venv / "python", "-c", program, socket, statements)

    def _launch(self, name: str, *flags: str) -> Process:
        program = [f"{self._venv}/python", "-m", "interop.cinder.launch", name]
        command = [*program, f"--config-file={self.config}", *flags]
        folder = self._context.folder
        process = self._services[name] = Process(command, folder / f"{name}.log", self._env, folder)
        self._context.cleanup.callback(process.kill)
        return process


def on_ceph(context: Context, cluster: Ceph, defaults: str = "", options: str = "") -> Storage:
    """Returns one backend in the pool `volumes`, with these further `options`."""
    # Cinder must see only these two of Debian's Python packages, since the others are too old.
    bindings = context.new_folder("bindings")
    for name in "rados", "rbd":
        (module,) = Path(cluster.env["PYTHONPATH"]).glob(f"{name}.*.so")
        (bindings / module.name).symlink_to(module)
    # It starts qemu-img as `sudo cinder-rootwrap CONF qemu-img`, and is root already.
    (sudo := context.new_folder("bin") / "sudo").write_text('#!/bin/sh\nshift 2\nexec "$@"\n')
    # Ceph's own tool needs the other packages.
    tool = shutil.which("ceph", path=cluster.env["PATH"])
    script = f'#!/bin/sh\nPYTHONPATH={cluster.env["PYTHONPATH"]} exec {tool} "$@"\n'
    sudo.with_name("ceph").write_text(script)
    for program in sudo.parent.iterdir():
        program.chmod(0o755)
    env = {"PYTHONPATH": str(bindings), "PATH": f"{sudo.parent}:{cluster.env['PATH']}"}
    backend = f"""\
volume_driver = cinder.volume.drivers.rbd.RBDDriver
rbd_ceph_conf = {cluster.conf}
rbd_user = cinder
rbd_pool = volumes
volume_backend_name = a
{options}"""
    return Storage({"a": backend}, defaults, cluster.env | env)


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
report_interval = 2
periodic_fuzzy_delay = 0
enabled_backends = {",".join(storage.backends)}
{storage.defaults}
[oslo_concurrency]
lock_path = {folder}/locks
[key_manager]
backend = cinder.keymgr.conf_key_mgr.ConfKeyManager
fixed_key = {"0" * 64}
""" + "".join(f"[{name}]\n{lines}" for name, lines in storage.backends.items())
