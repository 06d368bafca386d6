"""Prometheus scrapes a cluster, and finds data for the dashboard and the alerts in packaging/."""

import json
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from interop.harness import install, process
from interop.harness.suite import Context, Result, Suite, check
from interop.monitoring.scene import ask, set_scene, settle

_RULES = install.REPOSITORY / "packaging/prometheus/arneb-alerts.yml"
_DASHBOARD = install.REPOSITORY / "packaging/grafana/arneb.json"
_VARIABLES = {"$node": ".+", "$__rate_interval": "1m"}


def _program(name: str) -> Path:
    """From Debian's package, which is unpacked and not installed, so that no service starts."""

    def unpack(home: Path) -> None:
        install.step("apt-get", "download", "prometheus", cwd=home)
        install.step("dpkg", "--extract", *home.glob("*.deb"), home)

    return install.installed("prometheus", "Debian's", unpack) / "usr/bin" / name


def _promtool(*arguments: str | Path) -> None:
    finished = process.run([_program("promtool"), *arguments], 60)
    assert finished.code == 0, finished.output


def _start(context: Context, targets: list[int]) -> int:
    """Returns its port."""
    folder, port = context.new_folder("prometheus"), process.free_port()
    job = {
        "job_name": "arneb",
        "static_configs": [{"targets": [f"127.0.0.1:{it}" for it in targets]}],
    }
    config = {
        "global": {"scrape_interval": "1s"},
        "rule_files": [str(_RULES)],
        "scrape_configs": [job],
    }
    (folder / "config.yml").write_text(json.dumps(config))
    flags = [
        "--config.file=config.yml",
        "--storage.tsdb.path=data",
        f"--web.listen-address=127.0.0.1:{port}",
    ]
    server = process.Process([_program("prometheus"), *flags], folder / "log", cwd=folder)
    context.cleanup.callback(server.kill)
    server.wait_until(
        "Prometheus", lambda: process.accepts(port) and ask(port, "GET", "/-/ready")[0] == 200
    )
    return port


def _query(port: int, expression: str) -> Any:
    for name, value in _VARIABLES.items():
        expression = expression.replace(name, value)
    status, text = ask(port, "GET", f"/api/v1/query?{urlencode({'query': expression})}")
    assert status == 200, f"{expression}: {text}"
    return json.loads(text)["data"]["result"]


def _have_data(port: int, expressions: set[str]) -> None:
    assert expressions
    settle(lambda: [f"no data for {it}" for it in sorted(expressions) if not _query(port, it)])


def _series(file: Path) -> set[str]:
    return set(re.findall(r"\b(?:arneb|rabbitmq)_\w+", file.read_text())) - {"rabbitmq_cluster"}


def _run(context: Context) -> Iterator[Result]:
    cluster = context.cluster()
    port = _start(context, [node.http_port for node in cluster.nodes])
    context.cleanup.callback(set_scene(cluster.follower()).close)
    panels = json.loads(_DASHBOARD.read_text())["panels"]
    queries = {target["expr"] for panel in panels for target in panel.get("targets", [])}
    truths = {
        "count(up == 1) == 3",
        "sum(rabbitmq_queue_messages_ready) == 6",
        "sum(rabbitmq_global_messages_confirmed_total) == 6",
        "sum(rabbitmq_connections) == 1",
        "count(erlang_vm_dist_node_state == 3) == 6",
    }
    tests = {
        "the rules pass promtool": partial(_promtool, "check", "rules", _RULES),
        "each alert fires for its fault alone": partial(
            _promtool, "test", "rules", Path(__file__).with_name("alerts_test.yml")
        ),
        "every series of the rules exists": partial(_have_data, port, _series(_RULES)),
        "every series of the dashboard exists": partial(_have_data, port, _series(_DASHBOARD)),
        "every panel has data": partial(_have_data, port, queries),
        "a sum over the nodes counts everything once": partial(_have_data, port, truths),
    }
    yield from (check(test, body) for test, body in tests.items() if context.selects(test))


SUITE = Suite("prometheus", "the dashboard and the alerts, on a cluster", _run, needs_arneb=True)
