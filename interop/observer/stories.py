"""One cloud goes from healthy through every fault. Each story leaves what the next expects."""

import os
import pty
import re
import signal
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any
from urllib.parse import parse_qsl, urlencode

from interop.harness.process import Process
from interop.observer.questions import SECRET, Operator, eventually
from interop.oslo.suite import oslo_python
from interop.rpc.peers import MODES, Cloud, Peer, equal, raised, unique

_TIMEOUT_SECONDS = 2
_FOR_EVER_SECONDS = 600
_PREFIX = f"ERROR nova.api [None req-1 {'a' * 32} {'b' * 32} - - default default] oslo_messaging."
_THIEF = """
import amqp, sys
with amqp.Connection(sys.argv[1], virtual_host=sys.argv[2]) as connection:
    connection.channel().basic_consume(sys.argv[3], callback=lambda _: None, no_ack=True)
    while True:
        connection.drain_events()
"""


@contextmanager
def _frozen(peer: Peer) -> Iterator[None]:
    os.kill(peer.process.pid, signal.SIGSTOP)
    try:
        # On a busy machine its threads run on for a moment.
        os.waitid(os.P_PID, peer.process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
        yield
    finally:
        os.kill(peer.process.pid, signal.SIGCONT)


def _pid(peer: Peer) -> str:
    return f"peer.py (pid {peer.process.pid} on 127.0.0.1)"


class Stories:
    def __init__(self, cloud: Cloud, mode: str, operator: Operator) -> None:
        self._cloud, self._mode, self._operator = cloud, mode, operator
        self._client_name = unique("python")
        self._client, self._server = cloud.python(self._client_name), cloud.python()
        # Takes one message at a time, so that a backlog forms, and has a fanout queue to orphan.
        sluggish = {"rabbit_qos_prefetch_count": "1", "rabbit_stream_fanout": "0"}
        options = urlencode(dict(parse_qsl(cloud.options)) | sluggish)
        self._sluggard = replace(cloud, options=options).python()
        self._server.serve("compute", "host")
        self._sluggard.serve("ironic.conductor", "host")

    def all(self) -> list[Callable[[], None]]:
        return [getattr(self, name) for name in vars(Stories) if name.startswith("test_")]

    def _time_out(self, topic: str, method: str = "echo", **args: Any) -> str:
        """Returns the line that a service would log."""
        args = args or {"value": SECRET}
        error = raised(lambda: self._client.call(topic, method, args, timeout=_TIMEOUT_SECONDS))
        equal(error.type, "MessagingTimeout")
        return f"{_PREFIX}{error}"

    def _begin(self, caller: Peer, topic: str, method: str, **args: Any) -> str:
        """Starts a call that has all the time it needs, and returns its id once it is delivered."""
        context = {"request_id": unique("req"), "auth_token": SECRET}
        call = {"topic": topic, "method": method, "args": args, "context": context}
        caller.begin("call", timeout=_FOR_EVER_SECONDS, **call)
        msg_id: str = self._operator.hops(context["request_id"], 1)[0]["msg_id"]
        return msg_id

    def _reply_queues(self) -> set[str]:
        queues = self._operator.broker.api("GET", ("queues", self._operator.vhost))
        return {queue["name"] for queue in queues if queue["name"].startswith("reply_")}

    def test_trace_and_answered(self) -> None:
        client, context = self._client, {"request_id": "req-trace", "auth_token": SECRET}
        client.call("compute", "echo", {"value": SECRET}, server="host", context=context)
        client.cast_work("compute", SECRET, context=context)
        client.cast_work("compute", SECRET, context=context, fanout=True)
        raised(lambda: client.call("compute", "fail", {"message": SECRET}, context=context))
        hops = self._operator.hops("req-trace", 4)
        expected = [
            ("echo", "call", "compute.host"),
            ("work", "cast", "compute"),
            ("work", "fanout", ""),
            ("fail", "call", "compute"),
        ]
        equal([(hop["method"], hop["kind"], hop["routing_key"]) for hop in hops], expected)
        pids = {(hop["sender"]["pid"], hop["receiver"]["pid"]) for hop in hops}
        equal(pids, {(client.process.pid, self._server.process.pid)})
        assert "raised ValueError" in self._operator.run("trace", "req-trace").output
        self._operator.expect_verdict(hops[0]["msg_id"], "answered", _pid(self._server))
        self._operator.expect_verdict(hops[3]["msg_id"], "answered", "ValueError")

    def test_doctor_is_silent_on_a_healthy_cloud(self) -> None:
        self._client.cast_work("cinder-backup", "nobody need listen", fanout=True)
        self._operator.expect_findings()

    def test_unknown(self) -> None:
        self._operator.expect_verdict("0" * 32, "unknown", "remembers every call since 2")

    def test_unroutable(self) -> None:
        self._operator.expect_verdict(self._time_out("nowhere"), "unroutable", "'nowhere'")

    def test_no_reply(self) -> None:
        pending = self._begin(self._client, "compute", "work", name="a", seconds=_FOR_EVER_SECONDS)
        self._operator.expect_verdict(pending, "pending", "is working on it")
        line = self._time_out("compute", "work", name="b", seconds=_FOR_EVER_SECONDS)
        self._operator.expect_verdict(line, "no-reply", _pid(self._server), "1 other call open")

    def test_calls_time_out(self) -> None:
        self._time_out("compute", "work", name="d", seconds=_FOR_EVER_SECONDS)
        self._operator.expect_findings(("calls-time-out", "compute"))
        self._client.call("compute", "echo", {"value": SECRET})
        self._operator.expect_findings()

    def test_top(self) -> None:
        rows = {(row["topic"], row["method"]): row for row in self._operator.ask("top")}
        keys = ("calls", "casts", "errors", "timeouts", "open")
        equal([rows["compute", "work"][key] for key in keys], [3, 2, 0, 2, 1])
        equal([rows["compute", "fail"][key] for key in keys], [1, 0, 1, 0, 0])
        assert rows["compute", "echo"]["latency_ms"]["p99"] > 0
        assert re.search(r"compute +fail .* 1 +0 +1 +0 +0", self._operator.run("top").output)

        terminal, its_end = pty.openpty()
        with subprocess.Popen(self._operator.command("top"), stdin=its_end, stdout=its_end) as top:
            os.close(its_end)
            shown = b""
            for awaited, key in ((b"TIMEOUTS", b"e"), (b"By errors", b"q")):
                while awaited not in shown:
                    shown += os.read(terminal, 4096)
                os.write(terminal, key)
        os.close(terminal)
        equal(top.returncode, 0)

    def test_not_acked_backlog_frozen_consumer_and_late_reply(self) -> None:
        topic, who = "ironic.conductor", _pid(self._sluggard)
        with _frozen(self._sluggard):
            held = self._time_out(topic)
            self._operator.expect_verdict(held, "not-acked", who)
            for _ in range(3):
                self._client.cast_work(topic, "ahead")
            line = self._time_out(topic)
            self._operator.expect_verdict(line, "expired-in-queue", "backlog of 3 messages")
            self._operator.expect_findings(("frozen-consumer", topic))
        self._operator.expect_verdict(held, "late-reply", who, "gave up after 2 s")
        assert self._operator.ask("why", held)["call"]["reply_ms"] > 2000 * _TIMEOUT_SECONDS
        self._operator.expect_findings()

    def test_unread_notifications(self) -> None:
        self._client.do("notify", topic="events", method="volume.create.end", bare=True)
        self._operator.expect_findings(("unread-notifications", "events.info"))
        self._server.do("listen", topic="events")
        self._operator.expect_findings()

    def test_unroutable_casts(self) -> None:
        self._client.cast_work("scheduler", "lost")
        self._operator.expect_findings(("unroutable-casts", "scheduler"))
        self._server.serve("scheduler")
        self._operator.expect_findings()

    def test_reply_misdelivered_and_shared_reply_queue(self) -> None:
        [queue], broker = self._reply_queues(), self._operator.broker
        if self._mode == "kolla":
            # As when two containers have the same host name.
            twin = self._cloud.python(self._client_name)
            twin.begin("call", topic="compute", method="echo", args={"value": 1})
            other = twin.process
        else:
            # Names are random here, so oslo.messaging never does this by itself.
            arguments = [f"127.0.0.1:{broker.port}", self._operator.vhost, queue]
            log = self._cloud.context.new_folder("thief") / "log"
            other = Process([oslo_python(), "-c", _THIEF, *arguments], log)
        self._cloud.cleanup.callback(other.kill)
        self._operator.expect_findings(("shared-reply-queue", queue))
        ids = [self._begin(self._client, "compute", "echo", value=1) for _ in range(3)]

        def stolen() -> str:
            verdicts = {self._operator.ask("why", it)["verdict"]: it for it in ids}
            equal(set(verdicts), {"answered", "reply-misdelivered"})
            return verdicts["reply-misdelivered"]

        self._operator.expect_verdict(eventually(stolen), "reply-misdelivered", _pid(self._client))
        other.kill()
        self._operator.expect_findings()

    def test_reply_unroutable_and_missing_reply_queue(self) -> None:
        known, caller = self._reply_queues(), self._cloud.python()
        with _frozen(self._server):
            with _frozen(self._sluggard):
                unread = self._begin(caller, "ironic.conductor", "echo", value=1)
                gone = self._begin(caller, "compute", "echo", value=1)
                caller.kill()
            self._operator.expect_verdict(unread, "reply-unroutable", "nobody was reading")
            [queue] = self._reply_queues() - known
            self._operator.broker.api("DELETE", ("queues", self._operator.vhost, queue))
        self._operator.expect_verdict(gone, "reply-unroutable", f"is gone: '{queue}'")
        self._operator.expect_findings(("missing-reply-queue", queue))

    def test_server_gone_no_consumer_no_server_and_orphaned_fanout_queue(self) -> None:
        topic, seconds = "ironic.conductor", _FOR_EVER_SECONDS
        running = self._begin(self._client, topic, "work", name="c", seconds=seconds)
        self._operator.expect_verdict(running, "pending", "is working on it")
        self._sluggard.kill()
        self._operator.expect_verdict(running, "server-gone", _pid(self._sluggard))
        self._operator.expect_verdict(
            self._time_out(topic), "expired-in-queue", "no consumer since"
        )
        self._client.cast_work(topic, "waits", server="host")
        self._client.cast_work(topic, "waits", fanout=True)
        self._operator.expect_findings(
            ("no-server", topic),
            ("no-server", f"{topic}.host"),
            ("missing-reply-queue", "reply_"),
            ("orphaned-fanout-queue", f"{topic}_fanout_"),
        )

    def test_queue_mode_mismatch(self) -> None:
        [options] = (options for mode, options in MODES.items() if mode != self._mode)
        stranger = replace(self._cloud, options=options).python()
        stranger.begin("serve", topic="compute", server="other")

        def check() -> None:
            findings = self._operator.ask("doctor")
            clashes = [it["summary"] for it in findings if it["fault"] == "queue-mode-mismatch"]
            assert clashes and all(_pid(stranger) in it for it in clashes), findings

        eventually(check)
