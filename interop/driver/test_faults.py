"""The rabbit driver's faults, which this one must not have, under threads and eventlet."""

import json
from contextlib import suppress
from dataclasses import replace

from interop.rpc.peers import MODES, Raised, equal, raised, unique


def started(*peers):
    return sorted(event["name"] for peer in peers for event in peer.events(event="started"))


def test_a_busy_interpreter_misses_no_heartbeat_and_no_keep_alive(stage):
    relay = stage.relay()
    driver = stage.driver(relay, options="heartbeat_timeout_threshold=2")
    topic = driver.serve()
    driver.call(topic, "echo", {"value": "opens both connections"})
    equal(stage.rabbit.call(topic, "hold_the_gil", {"seconds": 7}, monitor=3), "a")
    equal(driver.call(topic, "echo", {"value": 1}), 1)
    equal(relay.accepted_count, 2)


def test_a_process_has_two_connections(stage):
    relay = stage.relay()
    driver, events = stage.driver(relay), unique("events")
    topics = [driver.serve(), driver.serve()]
    driver.do("listen", topic=events)
    driver.do("notify", topic=events, method="event")
    work = {"method": "work", "args": {"name": "call", "seconds": 0.2}}
    calls = [driver.begin("call", topic=topics[number % 2], **work) for number in range(40)]
    equal({call() for call in calls}, {"a"})
    driver.events(1, event="notified")
    equal(relay.accepted_count, 2)


def test_a_kill_loses_no_waiting_cast_and_repeats_no_started_one(stage):
    doomed, names = stage.driver(), [f"{number:02}" for number in range(40)]
    topic = doomed.serve(concurrency=4)
    for name in names:
        stage.rabbit.cast_work(topic, name, seconds=600)
    doomed.events(4, event="started")
    doomed.kill()
    equal(started(doomed), names[:4])

    heir = stage.driver()
    heir.serve(topic)
    heir.events(36, event="started")
    heir.call(topic, "echo", {"value": "comes after them all"})
    equal(started(heir), names[4:])


def test_a_stuck_interpreter_loses_no_cast_though_it_has_free_threads(stage):
    doomed, names = stage.driver(), [str(number) for number in range(8)]
    topic = doomed.serve()
    stage.rabbit.do("cast", topic=topic, method="hold_the_gil", args={"seconds": 600})
    doomed.events(1, event="holding")
    for name in names:
        stage.rabbit.cast_work(topic, name)
    doomed.kill()

    heir = stage.driver()
    heir.serve(topic)
    heir.events(8, event="started")
    equal((started(doomed), started(heir), heir.events(event="holding")), ([], names, []))


def test_a_call_whose_caller_has_left_is_not_started(stage):
    driver = stage.driver()
    # It waits in the broker for a thread, or in the process for the interpreter.
    for concurrency, method, event in ((1, "work", "started"), (8, "hold_the_gil", "holding")):
        topic = driver.serve(concurrency=concurrency)
        args = {"seconds": 2} | ({"name": "first"} if method == "work" else {})
        first = stage.rabbit.begin("call", topic=topic, method=method, args=args)
        driver.events(1, event=event)
        late = {"topic": topic, "method": "work", "args": {"name": "late", "seconds": 0}}
        equal(raised(stage.rabbit.begin("call", timeout=0.3, **late)).type, "MessagingTimeout")
        first()
        stage.rabbit.call(topic, "echo", {"value": "comes after it"})
    equal(started(driver), ["first"])


def test_a_missing_reply_queue_holds_no_thread(stage):
    driver = stage.driver()
    topic = driver.serve(concurrency=1)
    call = {"method": "work", "args": {"name": "orphan", "seconds": 0}, "_reply_q": "vanished"}
    for number in range(3):
        stage.publish(topic, json.dumps(call | {"_msg_id": str(number)}))
    equal(stage.rabbit.call(topic, "echo", {"value": 1}, timeout=20), 1)
    equal(started(driver), ["orphan"] * 3)


def test_the_timeout_covers_connecting_and_publishing(stage):
    topic = stage.rabbit.serve()
    for is_connected, stall in ((False, "no connection"), (True, "the broker did not answer")):
        relay = stage.relay()
        driver = stage.driver(relay)
        if is_connected:
            driver.call(topic, "echo", {"value": 1})
        relay.freeze()
        error = raised(driver.begin("call", topic=topic, method="echo", timeout=0.5))
        assert error.type == "MessagingTimeout" and stall in error.text, error


def test_a_frozen_broker_is_left_within_the_heartbeat_timeout_and_not_tried_next(stage):
    relays = [stage.relay(), stage.relay()]
    options = "heartbeat_timeout_threshold=2&kombu_failover_strategy=shuffle"
    driver, topic = stage.driver(*relays, options=options), stage.rabbit.serve()
    driver.call(topic, "echo", {"value": 1})
    spare, used = sorted(relays, key=lambda relay: relay.accepted_count)
    used.freeze()
    equal(driver.call(topic, "echo", {"value": 2}), 2)
    equal((used.accepted_count, spare.accepted_count), (2, 2))
    assert "no heartbeat or answer from the broker within 2s" in driver.process.output()


def test_calls_and_casts_go_on_through_a_kill_of_a_clusters_leader(stage):
    cluster = replace(stage.cloud.context, cleanup=stage.cloud.cleanup).cluster()
    hosts = ",".join(f"guest:guest@127.0.0.1:{node.port}" for node in cluster.nodes)
    cloud = replace(stage.cloud, base_url=f"rabbit://{hosts}/", options=MODES["kolla"])
    client, server = cloud.driver(stage.concurrency), cloud.driver(stage.concurrency)
    topic = server.serve()
    work = {"name": "call", "seconds": 1}
    under_way = client.begin("call", topic=topic, method="work", args=work)
    server.events(1, event="started")
    cluster.leader().kill()
    names = [str(number) for number in range(10)]
    for name in names:
        client.cast_work(topic, name)
    equal((under_way(), client.call(topic, "echo", {"value": 1})), ("a", 1))
    server.events(11, event="finished")
    equal(started(server), [*names, "call"])
    cluster.restore()


def test_a_stop_finishes_running_work_and_leaves_the_rest(stage):
    driver, work = stage.driver(), {"name": "call", "seconds": 1}
    topic = driver.serve(concurrency=1)
    call = stage.rabbit.begin("call", topic=topic, method="work", args=work)
    driver.events(1, event="started")
    stopped = driver.begin("stop", topic=topic)
    stage.rabbit.cast_work(topic, "later")
    stopped()
    equal((call(), started(driver)), ("a", ["call"]))
    driver.serve(topic)
    driver.events(1, event="finished", name="later")


def test_unreadable_messages_are_rejected_and_no_secret_is_logged(stage):
    driver = stage.driver()
    topic, events = driver.serve(concurrency=1), unique("events")
    driver.do("listen", topic=events)
    deep = '{"_context_auth_token": "hunter2", "args": ' + "[" * 20_000 + "]" * 20_000 + "}"
    later = '{"oslo.version": "2.1", "oslo.message": "{}"}'
    bodies = (
        "",
        '"hunter2"',
        "[null, null, null, null]",
        '{"_unique_id": ["hunter2"]}',
        deep,
        later,
    )
    for body in bodies:
        stage.publish(topic, body)
        stage.publish(f"{events}.info", body)
    with suppress(Raised):
        driver.call(topic, "absent", context={"auth_token": "hunter2"})
    driver.do("notify", topic=events, method="good")
    driver.events(1, event="notified")

    def are_all_logged():
        return driver.process.output().count("rejected a") == 2 * len(bodies)

    driver.process.wait_until("the warnings", are_all_logged, 30)
    driver.do("stop", topic=topic)
    equal(stage.take(topic), [])
    assert "hunter2" not in driver.process.output() and "guest" not in driver.process.output()
