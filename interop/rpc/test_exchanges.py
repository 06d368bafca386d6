"""What a client and a server do together. Each test runs both ways round, in each mode."""

import datetime

from interop.rpc.peers import equal, raised, unique


def test_a_call_returns_any_value(client, server):
    topic = server.serve()
    for value in (None, '卷 "é" \\ \U0001f600', [0.1, -(2**70), {"a": [True]}], "x" * 300_000):
        equal(client.call(topic, "echo", {"value": value}), value)


def test_the_context_keeps_unknown_keys(client, server):
    context = {"request_id": "req-1", "auth_token": "hunter2", "catalog": [{"a": None}]}
    equal(client.call(server.serve(), "context", context=context), context)


def test_requests_reach_any_server_a_named_one_or_all(client, server):
    topic = server.serve(server="a")
    server.serve(topic, server="b")
    work = {"name": "call", "seconds": 0}
    equal({client.call(topic, "work", work) for _ in range(8)}, {"a", "b"})
    equal({client.call(topic, "work", work, server="b") for _ in range(4)}, {"b"})

    one, everybody = unique("one"), unique("everybody")
    client.cast_work(topic, one, server="b")
    client.cast_work(topic, everybody, fanout=True)
    reached = server.events(2, event="finished", name=everybody)
    equal(sorted(event["server"] for event in reached), ["a", "b"])
    equal([event["server"] for event in server.events(1, event="finished", name=one)], ["b"])


def test_version_and_namespace_choose_the_endpoint(client, server):
    topic = server.serve()
    equal(client.call(topic, "echo", {"value": 1}, version="1.2"), 1)
    equal(client.call(topic, "which", version="2.0"), "second")
    equal(client.call(topic, "which", namespace="admin"), "admin")

    error = raised(lambda: client.call(topic, "which"))
    equal(str(error), "NoSuchMethod: Endpoint does not support RPC method which")
    error = raised(lambda: client.call(topic, "echo", version="1.3"))
    equal(error.text, "Endpoint does not support RPC version 1.3. Attempted method: echo")
    equal(raised(lambda: client.call(topic, "which", namespace="")).type, "UnsupportedVersion")


def test_exceptions_keep_their_class_and_fields(client, server):
    topic = server.serve()
    error = raised(lambda: client.call(topic, "fail", {"message": "no room"}))
    equal(str(error).splitlines()[0], "ValueError: no room")
    equal(str(raised(lambda: client.call(topic, "find", {"disk": "d1"}))), "DiskNotFound: d1 404")
    for args in ({}, {"value": 1, "surplus": 2}):
        equal(raised(lambda args=args: client.call(topic, "echo", args)).type, "TypeError")


def test_a_versioned_object_keeps_unset_fields_apart_from_null(client, server):
    topic = server.serve()
    for label in ({}, {"label": None}):
        data = {"size": 1, "created_at": "2031-05-06T07:08:09Z"} | label
        disk = {"name": "Disk", "namespace": "interop", "version": "1.2", "data": data}
        grown = disk | {"data": data | {"size": 2}, "changes": ["size"]}
        sent, expected = ({f"versioned_object.{k}": v for k, v in d.items()} for d in (disk, grown))
        equal(client.call(topic, "grow", {"disk": sent}), expected)


def test_keep_alives_carry_a_monitored_call_past_its_monitor_timeout(client, server):
    work = {"name": "slow", "seconds": 3.2}
    equal(client.call(server.serve(), "work", work, monitor=3), "a")


def test_a_notification_waits_for_a_listener_and_carries_no_token(client, server):
    topic, context = unique("events"), {"project_id": "p1", "auth_token": "hunter2"}
    pool = unique("pool")
    for priority, bare in (("info", False), ("error", True)):
        notification = {"method": f"{pool}.{priority}", "args": {"size": 1}, "context": context}
        client.do("notify", topic=topic, priority=priority, bare=bare, **notification)
    before = len(server.events(event="notified", pool=None))
    server.do("listen", topic=topic)

    events = server.events(before + 2, event="notified", pool=None)[before:]
    notifications = sorted((e["batch"][0] for e in events), key=lambda n: n["priority"])
    for notification, priority in zip(notifications, ("error", "info"), strict=True):
        assert "hunter2" not in str(notification)
        equal(notification.pop("context")["project_id"], "p1")
        sent = datetime.datetime.fromisoformat(notification.pop("timestamp") + "+00:00")
        assert abs(datetime.datetime.now(datetime.UTC) - sent).total_seconds() < 600
        expected = {"publisher_id": "peer.host", "event_type": f"{pool}.{priority}"}
        equal(notification, expected | {"priority": priority, "payload": {"size": 1}})


def test_each_pool_gets_its_own_copy_in_batches_or_after_a_requeue(client, server):
    topic, batching, requeueing = unique("events"), unique("pool"), unique("pool")
    server.do("listen", topic=topic, pool=batching, batch=3)
    server.do("listen", topic=topic, pool=requeueing, requeue_first=True)
    for name in "abc":
        client.do("notify", topic=topic, method=name)

    [event] = server.events(1, event="notified", pool=batching)
    equal([notification["event_type"] for notification in event["batch"]], ["a", "b", "c"])
    seen = [e["batch"][0]["event_type"] for e in server.events(4, pool=requeueing)]
    equal(sorted(seen), sorted(["a", "b", "c", seen[0]]))
