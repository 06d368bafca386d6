"""The README's walk-through, as typed. Only the ports differ, so that it can run anywhere."""

import os
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from interop.harness import install, process
from interop.harness.suite import Context, Result, Suite, check
from interop.volume import service

_PINS = ("python-openstackclient==10.5.0", "python-cinderclient==9.10.0")
_ADDRESS = "127.0.0.1:8776"
_SECONDS = 300
# By the command that a block uses: the names and sizes of the volumes that it leaves behind.
_LEFT_BEHIND = {
    "openstack": {"first": 1, "copy": 2},
    "cinder": {"second": 1},
    "curl": {"third": 1},
}


def _follow(context: Context, blocks: list[str], client: str, tools: Path) -> None:
    script = "".join(block for block in blocks if re.search(f"^{client} ", block, re.M))
    assert _ADDRESS in script, f"the README does not show {client}"
    arneb = service.up(context)
    script = script.replace(_ADDRESS, f"127.0.0.1:{arneb.volumes.port}")
    # None of the developer's own clouds
    clean = ["env", "-i", f"PATH={tools}:{os.environ['PATH']}", f"HOME={context.folder}"]
    finished = process.run([*clean, "bash", "-exc", script], _SECONDS, cwd=context.folder)
    assert finished.code == 0, finished.output

    api = replace(arneb.volumes, project="demo")
    volumes = api.volumes()
    assert {it["name"]: it["size"] for it in volumes} == _LEFT_BEHIND[client], finished.output
    for volume in volumes:
        api.wait("volume", volume["id"], "creating", "available")
        assert volume["id"] in finished.output
        file = arneb.data_dir / f"volumes/default/volume-{volume['id']}"
        assert file.stat().st_size == volume["size"] << 30


def _starts_with_up(blocks: list[str]) -> None:
    first = blocks[0].splitlines()[0].partition("#")[0].split()
    assert first == ["cargo", "run", "--release", "--", "up"], first


def _run(context: Context) -> Iterator[Result]:
    tools = install.venv("openstack", *_PINS)
    readme = (install.REPOSITORY / "README.md").read_text()
    blocks = re.findall(r"^```sh\n(.*?)^```", readme, re.M | re.S)
    tests = {"arneb up": partial(_starts_with_up, blocks)}
    tests |= {name: partial(_follow, context, blocks, name, tools) for name in _LEFT_BEHIND}
    yield from (check(name, test) for name, test in tests.items() if context.selects(name))


SUITE = Suite("readme", "the README's openstack, cinder and curl commands", _run, needs_arneb=True)
