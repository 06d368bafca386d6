"""Glance, Placement and Nova with two computes, on loopback and on MySQL."""

import json
import shutil
import urllib.request
from collections.abc import Callable
from pathlib import Path
from typing import Any

from interop.cinder import mysql
from interop.harness import install
from interop.harness.process import Process, accepts, free_port
from interop.harness.pytests import pytest_venv
from interop.harness.suite import Context
from interop.volume.keystone import Keystone

_PINS = ("glance==33.0.0", "openstack-placement==16.0.0", "nova==34.0.0", "waitress", "pymysql")
_STANDINS = "interop.volume.cloud.standins"
_PATHS = {"image": "", "placement": "", "network": "", "compute": "/v2.1"}
_HTTP = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class OpenStack:
    """Its users are `admin`, `demo` and `service`, each with that name as password and project."""

    def __init__(self, context: Context) -> None:
        self._context, self.folder = context, context.new_folder("openstack")
        self.venv, self.keystone = pytest_venv("openstack", *_PINS), Keystone(context)
        self._ports = {kind: free_port() for kind in _PATHS}
        self.urls = {it: f"http://127.0.0.1:{self._ports[it]}{_PATHS[it]}" for it in _PATHS}
        self.nova_processes: list[Process] = []
        keystone = self.keystone
        keystone.add_user("demo", "member", keystone.create("project", name="demo"))
        project = keystone.create("project", name="service")
        keystone.add_user("service", "service", project, "admin")
        for kind, url in self.urls.items():
            service = keystone.create("service", type=kind, name=kind)
            for interface in ("public", "internal"):
                place = {"interface": interface, "region_id": "RegionOne", "url": url}
                keystone.create("endpoint", service_id=service, **place)

    def login(self, *sections: str) -> str:
        """Returns these sections of a service's configuration, each with the service's account."""
        fields = f"auth_type = password\nauth_url = {self.keystone.url}\n"
        fields += "".join(f"{key} = service\n" for key in ("username", "password", "project_name"))
        fields += "user_domain_id = default\nproject_domain_id = default\n"
        return "".join(f"[{section}]\n{fields}" for section in sections)

    def start(self, transport_url: str, more_config: Callable[[], str] = str) -> None:
        """Returns once servers can be scheduled. `more_config` is for each of Nova's hosts."""
        data = self.folder / "database"
        mysql.initialize(data, self.folder, ("glance", "placement", "nova_api", "nova", "cell0"))
        self._context.cleanup.enter_context(mysql.running(data, self.folder))
        self._configure(transport_url, more_config)
        self._manage("glance", "glance-api", "db_sync")
        self._manage("placement", "placement", "db", "sync")
        self._manage("nova", "nova", "api_db", "sync")
        cell0 = f"--database_connection={self._database('cell0')}"
        self._manage("nova", "nova", "cell_v2", "map_cell0", cell0)
        self._manage("nova", "nova", "cell_v2", "create_cell", "--name=cell1")
        self._manage("nova", "nova", "db", "sync")
        for kind, module in (
            ("network", _STANDINS),
            ("placement", "placement.wsgi.api"),
            ("image", "glance.wsgi.api"),
        ):
            self._serve(kind, module)
        self.start_nova()
        self.nova_processes[-1].wait_until("both computes", lambda: self._candidate_count() == 2)
        self._manage("nova", "nova", "cell_v2", "discover_hosts")

    def start_nova(self) -> None:
        """Returns once its API listens."""
        started = self.nova_processes = [self._serve("compute", "nova.wsgi.osapi_compute")]
        for name in ("nova-conductor", "nova-scheduler"):
            config = f"--config-file={self.folder}/nova.conf"
            started.append(self._launch(name, self.venv / name, config))
        for name in ("compute1", "compute2"):
            config = f"--config-file={self.folder}/{name}.conf"
            command = ("-m", _STANDINS, "compute", config)
            started.append(self._launch(name, self.venv / "python", *command))

    def _candidate_count(self) -> int:
        url = f"{self.urls['placement']}/allocation_candidates?resources=VCPU:1"
        headers = {"X-Auth-Token": self.keystone.token("admin", "admin")}
        headers["OpenStack-API-Version"] = "placement 1.12"
        with _HTTP.open(urllib.request.Request(url, headers=headers), timeout=60) as response:
            found: Any = json.load(response)
        return len(found["allocation_requests"])

    def _configure(self, transport_url: str, more_config: Callable[[], str]) -> None:
        folder, etc = self.folder, self.venv.parent / "etc"
        shutil.copy(etc / "nova/api-paste.ini", folder)
        shared = f"[oslo_concurrency]\nlock_path = {folder}\n{self.login('keystone_authtoken')}"
        shared += "service_token_roles_required = true\ninterface = public\n"
        shared += "[oslo_messaging_notifications]\ndriver = noop\n"
        configs = {
            "placement": f"[placement_database]\nconnection = {self._database('placement')}\n",
            "glance-api": f"""\
[DEFAULT]
enabled_import_methods = []
enabled_backends = images:file
[images]
filesystem_store_datadir = {folder}/images
[database]
connection = {self._database("glance")}
[glance_store]
default_backend = images
[os_glance_staging_store]
filesystem_store_datadir = {folder}/staging
[os_glance_tasks_store]
filesystem_store_datadir = {folder}/tasks
[paste_deploy]
flavor = keystone
config_file = {etc}/glance/glance-api-paste.ini
""",
        }
        for host in ("nova", "compute1", "compute2"):
            (folder / host).mkdir()
            configs[host] = f"""\
[DEFAULT]
host = {host}
my_ip = 127.0.0.1
transport_url = {transport_url}
state_path = {folder}/{host}
compute_driver = fake.Hypervisor
[conductor]
workers = 1
[scheduler]
workers = 1
[quota]
driver = nova.quota.NoopQuotaDriver
[vnc]
enabled = false
{self.login("placement", "neutron", "cinder", "service_user")}send_service_user_token = true
{more_config()}"""
        for section, name in (("api_database", "nova_api"), ("database", "nova")):
            configs["nova"] += f"[{section}]\nconnection = {self._database(name)}\n"
        for name, text in configs.items():
            (folder / f"{name}.conf").write_text(text + shared)

    def _database(self, name: str) -> str:
        return mysql.url(self.folder, name)

    def _manage(self, service: str, config: str, *arguments: str) -> None:
        config_file = f"--config-file={self.folder}/{config}.conf"
        install.step(self.venv / f"{service}-manage", config_file, *arguments)

    def _serve(self, kind: str, module: str) -> Process:
        port = self._ports[kind]
        server = self._launch(kind, self.venv / "python", "-m", _STANDINS, module, str(port))
        server.wait_until(kind, lambda: accepts(port))
        return server

    def _launch(self, name: str, *command: str | Path) -> Process:
        env = {f"OS_{it}_CONFIG_DIR": str(self.folder) for it in ("NOVA", "GLANCE", "PLACEMENT")}
        process = Process(command, self.folder / f"{name}.log", env)
        self._context.cleanup.callback(process.kill)
        return process
