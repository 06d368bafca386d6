"""The same program on the rabbit driver and on this one."""

import json
import re

from interop.rpc.peers import equal, unique

_VARYING = re.compile(r"[0-9a-f]{32}|(?<=message_id)[^,]+|(?<=timestamp)[^,]+")


def test_the_bytes_are_those_of_the_rabbit_driver(stage):
    sent = {}
    for scheme in ("rabbit", "arneb"):
        topic = stage.idle_topic()
        equal(stage.run("send_odd_values", topic, scheme), "True\n")
        messages = stage.take(topic) + stage.take(f"{topic}.info")
        # The rabbit driver starts a call's clock later, and so has a little more time left.
        assert 590_000 < int(messages[1]["properties"].pop("expiration")) <= 600_000
        sent[scheme] = [(it["properties"], _VARYING.sub("", it["payload"])) for it in messages]
    equal(len(sent["rabbit"]), 4)
    equal(sent["arneb"], sent["rabbit"])


def test_nan_comes_back_and_a_result_without_json_form_is_an_error(stage):
    output = stage.run("echo_odd_values", unique("topic"))
    # The server logs the error too, before or after the caller prints it.
    assert re.search("^Cannot convert <object", output, re.MULTILINE), output


def test_each_mistake_raises_what_the_rabbit_driver_raises_and_shows_no_secret(stage):
    outputs = [stage.run("make_mistakes", unique("t"), scheme) for scheme in ("rabbit", "arneb")]
    theirs, ours = (json.loads(output.splitlines()[-1]) for output in outputs)
    unlike = {name: (theirs[name], ours[name]) for name in theirs}
    equal({name: it for name, it in unlike.items() if it[0][0][0] not in it[1][0]}, {})
    assert "qourum" in ours["unknown option"][1]
    assert "hunter2" not in outputs[1], outputs[1]


def test_both_drivers_in_one_service_draw_queue_names_from_one_count(stage):
    cloud, name = stage.cloud.with_options("use_queue_manager=1&hostname=interop"), unique("api")
    peer = cloud.driver(stage.concurrency, name)
    topic = peer.serve()
    for scheme in ("arneb", "rabbit"):
        equal(peer.call(topic, "echo", {"value": scheme}, scheme=scheme), scheme)
    queues = {it["name"] for it in stage.broker.api("GET", "queues") if name in it["name"]}
    prefixes = enumerate((f"{topic}_fanout", "reply", "reply"), 1)
    equal(queues, {f"{prefix}_interop:{name}:{number}" for number, prefix in prefixes})


def test_options_that_have_no_meaning_here_are_taken_as_they_are(stage):
    options = "rpc_conn_pool_size=5&conn_pool_ttl=9&ssl_ca_file=/absent&ssl_version=TLSv1_2"
    driver = stage.driver(options=f"{options}&rabbit_qos_prefetch_count=-1")
    equal(driver.call(driver.serve(), "echo", {"value": 1}), 1)
