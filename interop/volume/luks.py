"""Encrypted volumes, whose keys real Barbican keeps and whose bytes QEMU reads."""

import base64
import os
import urllib.error
import urllib.request
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from interop.cinder.api import BlockStorage
from interop.harness import install
from interop.harness.process import Process, accepts, free_port
from interop.harness.suite import Context, Result, Suite, check
from interop.volume import service
from interop.volume.glance import Glance
from interop.volume.keystone import Keystone

_PINS = ("barbican==23.0.0", "waitress")
_SERVER = """\
import waitress
from paste import deploy
application = deploy.loadapp("config:{folder}/paste.ini", name="main")
waitress.serve(application, listen="127.0.0.1:{port}", threads=1)
"""
_HTTP = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def _start_barbican(context: Context, keystone: Keystone) -> str:
    venv, folder = install.venv("barbican", *_PINS), context.new_folder("barbican")
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    paste = (venv.parent / "etc/barbican/barbican-api-paste.ini").read_text()
    (folder / "paste.ini").write_text(paste)
    (folder / "barbican.conf").write_text(f"""\
[DEFAULT]
host_href = {url}
db_auto_create = true
[database]
connection = sqlite:///{folder}/barbican.db
[simple_crypto_plugin]
kek = {base64.urlsafe_b64encode(os.urandom(32)).decode()}
[keystone_authtoken]
auth_type = password
auth_url = {keystone.url}
interface = public
username = admin
password = admin
project_name = admin
user_domain_id = default
project_domain_id = default
""")
    command = [f"{venv}/python", "-c", _SERVER.format(folder=folder, port=port)]
    server = Process(command, folder / "log", {"HOME": str(folder)})
    context.cleanup.callback(server.kill)
    server.wait_until("Barbican", lambda: accepts(port))
    return url


def _key(barbican: str, api: BlockStorage, key_id: str) -> bytes | None:
    """Reads it as Nova does, with the user's token."""
    headers = {"X-Auth-Token": str(api.token), "Accept": "application/octet-stream"}
    request = urllib.request.Request(f"{barbican}/v1/secrets/{key_id}/payload", headers=headers)
    try:
        with _HTTP.open(request, timeout=60) as response:
            return bytes(response.read())
    except urllib.error.HTTPError as error:
        assert error.code == 404, error
        return None


def _qemu_reads_the_image_and_the_key_goes_with_the_last_volume(context: Context) -> None:
    keystone, glance = Keystone(context), Glance()
    barbican = _start_barbican(context, keystone)
    flags = (f"--keystone={keystone.url}", f"--barbican={barbican}", f"--glance={glance.url}")
    arneb = service.up(context, "--backend=a=10", *flags)
    admin_project = keystone.request("GET", "projects?name=admin")["projects"][0]["id"]
    admin = replace(arneb.volumes, project=admin_project, token=keystone.token("admin", "admin"))
    made = admin.request("POST", "/types", (200,), {"volume_type": {"name": "secret"}})
    specs = {"provider": "luks", "cipher": "aes-xts-plain64", "key_size": 256}
    path = f"/types/{made['volume_type']['id']}/encryption"
    admin.request("POST", path, (200,), {"encryption": specs})
    keystone.add_user("owner", "member", project := keystone.create("project", name="ours"))
    api = replace(admin, project=project, token=keystone.token("owner", "ours"))

    data = bytes(512) + os.urandom(5 << 20) + bytes(1 << 20)
    source = api.create(volume_type="secret", imageRef=glance.add(data, disk_format="raw"))
    clone = api.create(source_volid=source)
    key_id = api.request("GET", f"/volumes/{clone}/encryption", (200,))["encryption_key_id"]
    api.delete(source)
    key = _key(barbican, api, key_id)
    assert key and key.hex() not in arneb.process.output()

    (secret := context.folder / "secret").write_text(key.hex())
    disk = f"driver=raw,size={len(data)},file.driver=luks,file.key-secret=key"
    disk += f",file.file.filename={arneb.data_dir}/volumes/a/volume-{clone}"
    flags = (f"--object=secret,id=key,file={secret}", "--image-opts", disk)
    install.step("qemu-img", "convert", *flags, "-O", "raw", plain := context.folder / "plain")
    assert plain.read_bytes() == data

    api.delete(clone)
    arneb.process.wait_until("the key's deletion", lambda: not _key(barbican, api, key_id))


def _run(context: Context) -> Iterator[Result]:
    test = _qemu_reads_the_image_and_the_key_goes_with_the_last_volume
    yield check(test.__name__.strip("_"), partial(test, context))


SUITE = Suite("volume-luks", "encrypted volumes, with Barbican and QEMU", _run, slow=True)
