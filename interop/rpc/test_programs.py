"""The `arneb rpc` commands and the library's examples, as their users run them."""

import json
import os
import re
import signal

from interop.harness import process
from interop.harness.install import REPOSITORY
from interop.oslo.suite import oslo_python
from interop.rpc.peers import equal, example, unique


def arneb(cloud, *arguments):
    flags = ["--url", cloud.url(), "--exchange", cloud.exchange]
    return process.run([cloud.context.binary, "rpc", *arguments, *flags], 60)


def start(cloud, ready, *command):
    started = process.Process(command, cloud.context.new_folder("program") / "log")
    cloud.cleanup.callback(started.kill)
    wait_for(started, ready)
    return started


def wait_for(program, text, count=1):
    program.wait_until(text, lambda: program.output().count(text) >= count, 60)


def test_call_prints_the_result_or_the_remote_error(cloud):
    topic = cloud.python().serve()
    called = arneb(cloud, "call", topic, "echo", '{"value": [1180591620717411303425, "é"]}')
    equal((called.code, json.loads(called.output)), (0, [2**70 + 1, "é"]))
    equal(arneb(cloud, "call", topic, "which", "--version", "2.1").output, '"second"\n')
    equal(arneb(cloud, "call", topic, "which", "--namespace", "admin").output, '"admin"\n')
    context = json.loads(arneb(cloud, "call", topic, "context", "--context", '{"a": 1}').output)
    equal((context["a"], context["request_id"][:4]), (1, "req-"))

    failed = arneb(cloud, "call", topic, "fail", '{"message": "no \\u001b[2J room"}')
    equal(failed.code, 1)
    assert failed.output.startswith("arneb: ValueError: no  [2J room\narneb: Traceback"), failed
    failed = arneb(cloud, "call", topic, "fail", '{"message": "no room"}', "--json")
    equal(json.loads(failed.output.splitlines()[0])["error"]["class"], "ValueError")
    slow = arneb(cloud, "call", topic, "work", '{"name": "", "seconds": 9}', "--timeout", "1")
    assert slow.code == 1 and re.search("no reply to message ID [0-9a-f]{32}", slow.output)


def test_cast_fanout_and_ping_reach_python(cloud):
    python = cloud.python()
    topic = python.serve(server="a")
    python.serve(topic, server="b")
    work = '{"name": "%s", "seconds": 0}'
    equal(arneb(cloud, "cast", topic, "work", work % "one", "--server", "b").code, 0)
    equal(arneb(cloud, "fanout", topic, "work", work % "all").code, 0)
    finished = sorted((e["name"], e["server"]) for e in python.events(3, event="finished"))
    equal(finished, [("all", "a"), ("all", "b"), ("one", "b")])
    assert arneb(cloud, "ping", topic, "--server", "a").output.startswith("pong from a in ")


def test_a_command_names_what_is_wrong(cloud):
    for arguments, cause in (
        (["ping", "nobody"], 'no server listens on "nobody"'),
        (["cast", "nobody", "m"], 'no server listens on "nobody"'),
        (["call", "t", "m", "{'a': 1}"], "ARGS_JSON is not JSON"),
        (["call", "t", "m", "[1]"], "must be a JSON object"),
        (["call", "t" * 256, "m"], "the topic is over 255 bytes"),
        (["fanout", "t", "m", "--server", "a"], "leave out --server"),
    ):
        failed = arneb(cloud, *arguments)
        assert failed.code == 1 and cause in failed.output, failed.output
    url = cloud.url().replace("guest:guest", "guest:hunter2")
    denied = process.run([cloud.context.binary, "rpc", "ping", "t", "--url", url], 30)
    assert "ACCESS_REFUSED" in denied.output and "hunter2" not in denied.output, denied.output


def test_listen_prints_notifications_and_takes_none_from_others(cloud):
    rust, topic = cloud.rust(), unique("events")
    flags = ["--json", "--url", cloud.url(), "--exchange", cloud.exchange]
    listen = start(cloud, "listening", cloud.context.binary, "rpc", "listen", topic, *flags)
    rust.do("notify", topic=topic, priority="error", method="disk.lost", args={"size": 1})
    wait_for(listen, "disk.lost")
    equal(listen.terminate(), 0)
    equal(json.loads(listen.output().splitlines()[1])["payload"], {"size": 1})
    rust.do("listen", topic=topic)
    rust.events(1, event="notified")


def test_the_benchmark_prints_its_figures(cloud):
    flags = ["--seconds", "0.1", "--topic", unique("demo"), "--url", cloud.url()]
    finished = process.run([cloud.context.binary, "bench", "rpc", *flags], 60)
    figures = json.loads(finished.output)
    assert figures["casts_handled"] == figures["casts"] > 0 and figures["server_rss_mib"] > 0
    assert figures["sequential"]["calls_per_s"] > 0 and figures["concurrent32"]["calls"] >= 32


def test_the_benchmark_and_oslo_messaging_play_either_role_for_each_other(cloud):
    rust = [cloud.context.binary, "bench", "rpc"]
    python = [oslo_python(), "-W", "ignore", REPOSITORY / "interop/rpc/yardstick.py"]
    for client, server in ((rust, python), (python, rust)):
        flags = ["--seconds", "0.02", "--topic", unique("demo"), "--url", cloud.url()]
        start(cloud, "ready", *server, "--role", "server", *flags)
        finished = process.run([*client, "--role", "client", *flags], 90)
        assert finished.code == 0, finished.output
        assert json.loads(finished.output.splitlines()[-1])["concurrent32"]["calls"] >= 32


def test_the_echo_example_answers(cloud):
    start(cloud, "serving", example("echo"), "--url", cloud.url())
    command = ["rpc", "call", "echo", "echo", '{"text": "hello"}', "--url", cloud.url()]
    equal(process.run([cloud.context.binary, *command], 60).output, '"hello"\n')


def test_the_compute_example_serves_both_clients_and_obeys_signals(cloud):
    config = cloud.context.new_folder("config") / "compute.toml"
    config.write_text(f'transport_url = "{cloud.url()}"\n[settings]\nmemory_mib = 2048\n')
    hosts = [
        start(
            cloud, "audited free_mib=2048", example("compute"), "--config", config, "--host", name
        )
        for name in ("node-1", "node-2")
    ]
    script = REPOSITORY / "crates/rpc/rpc/examples/compute_client.py"
    for runs, client in enumerate(([example("compute_client")], [oslo_python(), "-B", script]), 1):
        finished = process.run([*client, cloud.url()], 60)
        expected = (
            "any host: web runs on node-(.)\none host: database runs on node-2\n"
            "refused: node-2 has (512|1024) MiB left\nall hosts: destroy web\n"
        )
        assert finished.code == 0 and re.search(expected, finished.output), finished.output
        wait_for(hosts[1], 'destroyed name="database"', runs)

    os.kill(hosts[0].pid, signal.SIGHUP)
    wait_for(hosts[0], "reloaded")
    equal([host.terminate() for host in hosts], [0, 0])
