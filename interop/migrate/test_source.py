"""What only a real RabbitMQ can show of `arneb migrate`. Each test has a vhost of its own."""

import base64
import json
import os
import signal
import subprocess
import time
import urllib.request
import uuid

import amqp
import pytest

OLD, NEW = map(int, os.environ["PORTS"].split())
OLD_HTTP, NEW_HTTP = os.environ["HTTP_PORTS"].split()
QUORUM, STREAM = {"x-queue-type": "quorum"}, {"x-queue-type": "stream"}


def api(port, method, path, body=None):
    login = {"authorization": f"Basic {base64.b64encode(b'guest:guest').decode()}"}
    data = body and json.dumps(body).encode()
    request = urllib.request.Request(f"http://127.0.0.1:{port}/api/{path}", data, login)
    request.add_header("content-type", "application/json")
    request.method = method
    with urllib.request.urlopen(request) as response:
        return json.loads(response.read() or "null")


def until(holds):
    while not holds():
        time.sleep(0.01)


class Site:
    def __init__(self, vhost):
        self.vhost, self.connections = vhost, []
        self.command = [os.environ["ARNEB"], "migrate", "--vhost", vhost]
        for flag, port in (("--from", OLD_HTTP), ("--to", NEW_HTTP)):
            api(port, "PUT", f"vhosts/{vhost}")
            self.command += [flag, f"http://guest:guest@127.0.0.1:{port}"]
        self.old, self.new = self.channel(OLD), self.channel(NEW)

    def channel(self, port, **options):
        connection = amqp.Connection(f"127.0.0.1:{port}", virtual_host=self.vhost, **options)
        connection.connect()
        self.connections.append(connection)
        return connection.channel()

    def queue(self, name, arguments=None, bodies=(), auto_delete=False, **properties):
        self.old.queue_declare(name, durable=True, auto_delete=auto_delete, arguments=arguments)
        before = count(self.old, name)
        for body in bodies:
            self.old.basic_publish(amqp.Message(body, **properties), routing_key=name)
        until(lambda: count(self.old, name) == before + len(bodies))

    def append(self, port, bodies):
        channel = self.channel(port, confirm_publish=True)
        for body in bodies:
            channel.basic_publish(amqp.Message(body), routing_key="stream")

    def migrate(self, *flags):
        done = subprocess.run([*self.command, *flags], capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout


@pytest.fixture
def site():
    site = Site(uuid.uuid4().hex)
    yield site
    for connection in site.connections:
        connection.close()
    api(OLD_HTTP, "DELETE", f"vhosts/{site.vhost}")


def count(channel, queue):
    return channel.queue_declare(queue, passive=True).message_count


def take(channel, queue, number, **arguments):
    messages = []
    channel.basic_qos(0, 65535, False)
    tag = channel.basic_consume(queue, callback=messages.append, arguments=arguments)
    while len(messages) < number:
        channel.connection.drain_events()
    channel.basic_cancel(tag)
    return messages[:number]


def numbers(last):
    return [str(number) for number in range(last)]


def test_every_kind_of_queue_keeps_its_order_and_stays(site):
    kinds = {
        "classic": {},
        "quorum": QUORUM,
        "single": QUORUM | {"x-single-active-consumer": True},
        "no returns": QUORUM | {"x-delivery-limit": 0},
        "full": QUORUM | {"x-max-length": 29, "x-overflow": "reject-publish"},
        "auto-delete": {},
    }
    for name, arguments in kinds.items():
        site.queue(name, arguments, numbers(30), auto_delete=name == "auto-delete")
    assert "Would move 180 messages from 6 queues" in site.migrate("--dry-run")
    assert "Moved 180 messages" in site.migrate()
    for name in kinds:
        assert (count(site.old, name), count(site.new, name)) == (0, 30)
        assert [it.body for it in take(site.new, name, 30)] == numbers(30)


def test_what_is_not_durable_is_copied_and_what_is_exclusive_is_not(site):
    site.old.exchange_declare("fanout", "fanout", durable=False, auto_delete=True)
    for name in ("transient", "exclusive"):
        site.old.queue_declare(name, exclusive=name == "exclusive", auto_delete=False)
        site.old.queue_bind(name, "fanout")
    assert "'exclusive' in vhost" in site.migrate()
    site.new.basic_publish(amqp.Message("hello"), "fanout")
    assert count(site.new, "transient") == 1
    assert [it["name"] for it in api(NEW_HTTP, "GET", f"queues/{site.vhost}")] == ["transient"]


def test_a_dead_letter_and_a_returned_message_go_on_counting(site):
    def outlet(queue):
        return {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": queue}

    def reject(channel, queue, requeue, into):
        channel.basic_reject(channel.basic_get(queue).delivery_tag, requeue)
        until(lambda: count(channel, into) == 1)

    site.queue("retry", outlet("work"))
    site.queue("work", outlet("retry"), ["job"], user_id="guest", priority=3)
    site.queue("returned", QUORUM, ["again"])
    reject(site.old, "work", False, "retry")
    reject(site.old, "returned", True, "returned")
    site.migrate()
    assert site.new.basic_get("returned").headers == {"x-delivery-count": 1}
    reject(site.new, "retry", False, "work")
    reject(site.new, "work", False, "retry")
    job = site.new.basic_get("retry")
    assert {it["queue"]: it["count"] for it in job.headers["x-death"]} == {"work": 2, "retry": 1}
    assert (job.user_id, job.priority) == ("guest", 3)


def test_a_quorum_queues_policy_is_seen_and_no_message_goes_back_to_it(site):
    definition = {"delivery-limit": 0, "message-ttl": 600_000, "max-length-bytes": 1000}
    api(OLD_HTTP, "PUT", f"policies/{site.vhost}/p", {"pattern": "", "definition": definition})
    deep = {}
    for _ in range(70):
        deep = {"n": deep}
    site.queue("strict", QUORUM, ["deep"], application_headers=deep)
    assert "time to live begins anew at the target: 'strict'" in site.migrate()
    # The target's queue now has less room than its limit, so the source's statistics are asked.
    site.queue("strict", QUORUM, ["later"])
    site.migrate()
    first, second = take(site.new, "strict", 2)
    assert (first.body, list(first.headers)) == (b"deep", ["x-original-properties"])
    assert second.body == "later"


def test_messages_that_expire_on_the_way_hold_nothing_up(site):
    site.queue("mixed", {}, ["first"])
    site.queue("mixed", {}, ["expired"], expiration="1")
    site.migrate()
    assert [site.new.basic_get("mixed").body, site.new.basic_get("mixed")] == ["first", None]


def test_a_stream_that_has_lost_its_head_keeps_its_offsets(site):
    def offsets(channel, number, start):
        messages = take(channel, "stream", number, **{"x-stream-offset": start})
        return [(it.headers["x-stream-offset"], it.body.strip()) for it in messages]

    sizes = {"x-max-length-bytes": 20_000, "x-stream-max-segment-size-bytes": 5000}
    site.old.queue_declare("stream", durable=True, auto_delete=False, arguments=STREAM | sizes)
    site.append(OLD, [number.ljust(1000) for number in numbers(50)])
    until(lambda: offsets(site.old, 1, "first")[0][0] > 0)
    site.migrate()
    site.append(OLD, ["50"])
    assert "copied 1 message " in site.migrate()
    assert "copied 0 messages" in site.migrate()
    site.append(NEW, ["new"])
    # RabbitMQ gives offsets to records of its own too, so some are missing between the messages.
    ((end, _),) = offsets(site.old, 1, "last")
    tail = offsets(site.old, 5, end - 10)
    assert end > 50 and offsets(site.new, 5, end - 10) == tail
    assert offsets(site.new, 2, end) == [(end, "50"), (end + 1, "new")]


@pytest.mark.parametrize("kind", ["classic", "quorum"])
def test_a_killed_run_loses_nothing(site, kind):
    total = 20_000
    site.queue("backlog", {"x-queue-type": kind}, numbers(total), delivery_mode=2)
    site.migrate("--definitions-only")
    with subprocess.Popen(site.command) as run:
        until(lambda: count(site.new, "backlog") > 1)
        run.send_signal(signal.SIGKILL)
    until(lambda: site.old.queue_declare("backlog", passive=True).consumer_count == 0)
    assert count(site.old, "backlog") > 0
    site.migrate()
    moved = take(site.new, "backlog", count(site.new, "backlog"))
    assert list(dict.fromkeys(it.body for it in moved)) == numbers(total)
    assert len(moved) <= total + 1000
    assert count(site.old, "backlog") == 0
