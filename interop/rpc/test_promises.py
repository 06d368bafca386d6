"""What the Rust end promises beyond oslo.messaging, with Python as its peer. Runs in each mode."""

import math

from interop.rpc.peers import Raised, equal, raised, unique


def names(events):
    return [event["name"] for event in events]


def test_both_languages_serve_one_topic(cloud, python):
    rust = cloud.rust()
    topic = python.serve(server="python")
    rust.serve(topic, server="rust")
    work = {"name": "call", "seconds": 0}
    equal({rust.call(topic, "work", work) for _ in range(8)}, {"python", "rust"})
    for sender in (python, rust):
        sender.cast_work(topic, name := unique("fanout"), fanout=True)
        python.events(1, event="finished", name=name)
        rust.events(1, event="finished", name=name)


def test_both_standard_pings_are_answered(cloud, python):
    topic = cloud.rust().serve()
    equal(python.call(topic, "oslo_rpc_server_ping", {"anything": 1}), "pong")
    pong = python.call(topic, "ping", {"arg": [1]}, namespace="baseapi", version="1.1")
    equal(pong, {"service": topic, "arg": [1]})


def test_nan_and_infinity_are_accepted(cloud, python):
    echoed = python.call(cloud.rust().serve(), "echo", {"value": [math.nan, -math.inf]})
    equal(echoed, ["NaN", "-Infinity"])


def test_kill_9_of_a_busy_server_loses_no_cast(cloud, python):
    doomed = cloud.rust()
    topic = doomed.serve(concurrency=8)
    for number in range(200):
        python.cast_work(topic, str(number), seconds=600 if number < 8 else 0)
    doomed.events(8, event="started")
    doomed.kill()
    equal(len(doomed.events(event="started")), 8)

    heir = cloud.rust()
    heir.serve(topic, concurrency=200)
    started = heir.events(200, event="started")
    equal(sorted(map(int, names(started))), list(range(200)))
    equal({int(event["name"]) for event in started if event["redelivered"]}, set(range(8)))


def test_a_call_whose_caller_has_given_up_is_not_started(cloud, python):
    rust = cloud.rust()
    topic = rust.serve(concurrency=1)
    python.call(topic, "echo", {"value": "warms up"})
    work = {"name": "slow", "seconds": 1}
    calls = [
        python.begin("call", topic=topic, method="work", args=work, timeout=1.5) for _ in range(10)
    ]
    answers = []
    for call in calls:
        try:
            answers.append(call())
        except Raised as error:
            equal(error.type, "MessagingTimeout")
    python.call(topic, "echo", {"value": "comes after them all"})
    # The second starts in time, and ends too late.
    equal((len(answers), len(rust.events(event="started"))), (1, 2))


def test_a_busy_server_leaves_work_to_an_idle_one(cloud, python):
    rust = cloud.rust()
    topic = rust.serve(server="busy", concurrency=1)
    python.cast_work(topic, "long", seconds=600, server="busy")
    rust.events(1, event="started")
    python.serve(topic, server="idle")
    work = {"name": "short", "seconds": 0}
    equal({python.call(topic, "work", work, timeout=10) for _ in range(6)}, {"idle"})


def test_a_server_that_never_ran_is_named_at_once(cloud, python):
    rust = cloud.rust()
    topic = python.serve()
    for verb in ("call", "cast"):
        error = raised(lambda verb=verb: rust.do(verb, topic=topic, server="ghost", method="echo"))
        equal(error.type, "Unroutable")
        assert f'"{topic}.ghost"' in error.text


def test_a_monitored_call_fails_soon_after_its_server_dies(cloud, python):
    doomed = cloud.python()
    work = {"name": "endless", "seconds": 600}
    command = {"topic": doomed.serve(), "method": "work", "args": work}
    call = cloud.rust().begin("call", timeout=600, monitor=2, **command)
    doomed.events(1, event="started")
    doomed.kill()
    assert "no keep-alive" in raised(call).text


def test_a_restarted_server_does_not_run_the_last_fanout_again(cloud, python):
    name = unique("rust")
    first = cloud.rust(name)
    topic = first.serve()
    python.cast_work(topic, "old", fanout=True)
    first.events(1, event="finished")
    first.do("stop")
    first.kill()

    second = cloud.rust(name)
    second.serve(topic)
    python.cast_work(topic, "new", fanout=True)
    second.events(1, event="finished", name="new")
    equal(names(second.events(event="started")), ["new"])


def test_a_stop_finishes_running_work_and_leaves_the_rest(cloud, python):
    rust = cloud.rust()
    topic = rust.serve(concurrency=1)
    call = python.begin("call", topic=topic, method="work", args={"name": "call", "seconds": 1})
    rust.events(1, event="started")
    stopped = rust.begin("stop")
    python.cast_work(topic, later := unique("later"))
    stopped()
    equal(names(rust.events(event="finished")), ["call"])
    equal(call(), "a")
    python.serve(topic)
    python.events(1, event="finished", name=later)


def test_no_token_or_password_is_logged(cloud, python):
    rust = cloud.rust()
    topic, context = rust.serve(), {"auth_token": "hunter2", "request_id": unique("req")}
    raised(lambda: python.call(topic, "work", {"name": "x", "seconds": "hunter2"}, context=context))
    log = rust.process.output()
    assert context["request_id"] in log and "hunter2" not in log and "guest" not in log, log
