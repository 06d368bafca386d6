"""OpenStack's own tests of the Block Storage API, and Keystone's projects and roles."""

import json
import uuid
from collections.abc import Iterator
from dataclasses import replace

from interop.cinder.api import BlockStorage
from interop.harness import install, process
from interop.harness.suite import Context, Result, Suite, check
from interop.volume import service
from interop.volume.keystone import Keystone

_PIN = "tempest==47.0.0"
# It needs Glance. Others that need a service skip.
_LEFT_OUT = r"test_volume_extend$"
# So that a test which starts to skip itself is noticed
_TEST_COUNT = 195
_SECONDS = 1200
_CONFIG = """\
[DEFAULT]
log_file = tempest.log
[oslo_concurrency]
lock_path = {folder}
[auth]
admin_username = admin
admin_password = admin
admin_project_name = admin
admin_domain_name = Default
create_isolated_networks = false
tempest_roles = member
[identity]
uri_v3 = {keystone}
region = RegionOne
v3_endpoint_type = publicURL
[service_available]
nova = false
glance = false
neutron = false
swift = false
horizon = false
[compute-feature-enabled]
volume_multiattach = true
[validation]
run_validation = false
[volume]
build_timeout = 60
backend_names = a,b
min_microversion = 3.0
max_microversion = 3.71
vendor_name = Open Source
storage_protocol = local
manage_snapshot_ref = source-name,snapshot-%s
[volume-feature-enabled]
backup = false
multi_backend = true
manage_volume = true
manage_snapshot = true
"""


def _projects_and_roles_are_enforced(keystone: Keystone, api: BlockStorage) -> None:
    projects = {name: keystone.create("project", name=name) for name in ("ours", "theirs")}

    def client(name: str, role: str, project: str) -> BlockStorage:
        keystone.add_user(name, role, projects[project])
        return replace(api, project=projects[project], token=keystone.token(name, project))

    owner, reader = client("owner", "member", "ours"), client("reader", "reader", "ours")
    stranger = client("stranger", "member", "theirs")
    volume = owner.create()
    assert [listed["id"] for listed in reader.volumes()] == [volume]
    assert stranger.request("GET", "/volumes?all_tenants=1", (200,)) == {"volumes": []}
    for caller, status in ((reader, 403), (stranger, 404), (replace(owner, token="a:b"), 401)):
        caller.request("DELETE", f"/volumes/{volume}", (status,))
    owner.request("GET", "/os-services", (403,))
    owner.delete(volume)


def _nova_detaches_for_a_user_whose_token_has_expired(context: Context) -> None:
    keystone = Keystone(context, token_seconds=10)
    arneb = service.up(context, "--backend=a=10", f"--keystone={keystone.url}")
    project = keystone.create("project", name="ours")
    keystone.add_user("owner", "member", project)
    keystone.add_user("nova", "service", keystone.create("project", name="services"))
    owner = replace(arneb.volumes, project=project, token=keystone.token("owner", "ours"))
    fields = {"volume_uuid": owner.create(), "instance_uuid": str(uuid.uuid4())}
    body = {"attachment": {**fields, "connector": {"host": "compute-1"}}}
    path = f"/attachments/{owner.request('POST', '/attachments', (200,), body)['attachment']['id']}"
    owner.request("DELETE", path, (409,))

    arneb.process.wait_until("the expiry", lambda: not owner.request("GET", path, (200, 401)))
    replace(owner, service_token=keystone.token("owner", "ours")).request("DELETE", path, (401,))
    replace(owner, service_token=keystone.token("nova", "services")).request("DELETE", path, (200,))
    owner.request("GET", "/volumes", (401,))


def _run(context: Context) -> Iterator[Result]:
    venv, keystone = install.venv("tempest", _PIN), Keystone(context)
    flags = ("--backend=a=1000", "--backend=b=1000", f"--keystone={keystone.url}")
    api = service.up(context, *flags).volumes
    keystone.add_block_storage(f"http://127.0.0.1:{api.port}/v3")

    folder = context.new_folder("tempest")
    (folder / "tempest.conf").write_text(_CONFIG.format(folder=folder, keystone=keystone.url))
    worker = [f"{venv}/python", "-m", "interop.volume.tempest_worker"]
    command = [*worker, _LEFT_OUT, context.pattern, "report.json"]
    finished = process.run(command, _SECONDS, {"TEMPEST_CONFIG_DIR": str(folder)}, folder)
    if finished.code != 0:
        raise install.SetupError(finished.output)
    outcomes = json.loads((folder / "report.json").read_text())
    yield from (Result(test, failure) for test, failure in outcomes.items())
    if not context.pattern and len(outcomes) != _TEST_COUNT:
        yield Result("(the suite itself)", f"{len(outcomes)} tests ran, not {_TEST_COUNT}")


def _run_roles(context: Context) -> Iterator[Result]:
    keystone = Keystone(context)
    api = service.up(context, "--backend=a=10", f"--keystone={keystone.url}").volumes
    yield check("projects and roles", lambda: _projects_and_roles_are_enforced(keystone, api))
    yield check("service token", lambda: _nova_detaches_for_a_user_whose_token_has_expired(context))


SUITES = [
    Suite("tempest", "OpenStack's tests of the volume API, with Keystone", _run, slow=True),
    Suite(
        "volume-roles", "projects, roles and service tokens, with Keystone", _run_roles, slow=True
    ),
]
