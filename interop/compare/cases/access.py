"""What a user with few permissions may do."""

from interop.compare.cases.publishing import REPLY_TO
from interop.compare.cases.table import case, fill
from interop.compare.script import Script


def user(s: Script, *, configure: str = "", write: str = "", read: str = "") -> Script:
    s.put("users/few", {"password": "few", "tags": ""})
    s.put("permissions/%2F/few", {"configure": configure, "write": write, "read": read})
    few = s.other()
    few.user = "few"
    return few


@case
def only_a_new_outlet_needs_rights(s: Script) -> None:
    few = user(s, configure=".*", read=".*")
    dead_letters, alternate = {"x-dead-letter-exchange": "y"}, {"alternate-exchange": "y"}
    for script in (few, s, few):
        script.queue("q", dead_letters)
        script.exchange("x", "fanout", alternate)
    few.queue("q", {"x-dead-letter-exchange": "z"})


@case
def asking_needs_no_right(s: Script) -> None:
    few = user(s, write="^amq.default$")
    s.queue("q")
    few.inspect("q")
    few.exchange("amq.direct", "direct", passive=True)
    few.queue("q")
    s.consume(REPLY_TO, "c", no_ack=True)
    fill(s, "q", "a", reply_to=REPLY_TO)
    address = s.get("q", no_ack=True).properties["reply_to"]
    few.queue(address)
    few.consume(REPLY_TO, "c", no_ack=True)
    few.publish(address, "reply")
    s.receive()


@case
def rights_come_before_existence(s: Script) -> None:
    few = user(s)
    few.publish("k", exchange="none")
    few.get("none")
    few.consume("none", "c")
    few.bind("none", "none")
    few.queue("")
    for name in ("queue.purge", "queue.delete"):
        few.call(name, queue="none")
    few.call("exchange.delete", exchange="none")


@case
def topic_permissions(s: Script) -> None:
    few = user(s, configure=".*", write=".*", read=".*")
    s.queue("q")
    s.put(
        "topic-permissions/%2F/few", {"exchange": "amq.topic", "write": "^{username}", "read": ""}
    )
    for key in ("few.a", "other", ""):
        few.publish(key, exchange="amq.topic")
        few.bind("q", "amq.topic", key)
    few.publish("few", exchange="amq.topic", headers={"BCC": ["other"]})
