"""The drawing of routes, and where a message would go."""

from itertools import combinations

from playwright.sync_api import expect

from interop.console.queues import bodies, fill


def overlap(a, b):
    return all(
        a[at] < b[at] + b[size] and b[at] < a[at] + a[size]
        for at, size in [("x", "width"), ("y", "height")]
    )


def test_the_drawing_leads_from_an_exchange_through_a_cycle(console, channel, vhost):
    fill(channel, "work", **{"x-dead-letter-exchange": "amq.fanout"})
    fill(channel, "retry", "a", **{"x-dead-letter-exchange": "amq.topic"})
    channel.queue_bind("work", "amq.topic", "job.*")
    channel.queue_bind("retry", "amq.fanout")
    console.open("routing", vhost=vhost)
    expect(console.main.locator(".route")).to_have_count(4)
    boxes = [console.main.locator("svg a", has_text=it) for it in ("amq.fanout", "retry", "work")]
    assert boxes[0].bounding_box()["x"] < boxes[1].bounding_box()["x"]
    expect(console.main.locator(".route text")).to_have_text("job.*")
    boxes[1].click()
    expect(console.tile("Ready")).to_have_text("1")


def test_a_route_is_followed_over_every_hop_and_each_has_its_label(console, channel, vhost):
    fill(channel, "q")
    fill(channel, "unrelated")
    for name in ("front", "back"):
        channel.exchange_declare(name, "direct", auto_delete=False)
    channel.exchange_bind("back", "front", "paid")
    channel.queue_bind("q", "back", "paid")
    channel.queue_bind("q", "amq.direct", "paid ")
    channel.queue_bind("unrelated", "amq.topic", "#")
    labels, names = console.main.locator(".route text"), console.main.locator("svg a title")
    console.open("routing", vhost=vhost, search="front")
    expect(names).to_have_text(["back", "front", "q"])
    console.main.get_by_role("searchbox").fill("paid")
    expect(labels).to_have_text(["paid\N{OPEN BOX}", "paid", "paid"])
    boxes = [it.bounding_box() for it in labels.all()]
    assert not any(overlap(a, b) for a, b in combinations(boxes, 2))

    trial = console.main.get_by_label("Where would a message go?")
    for exchange, key, words, passed in [
        ("front", "paid", "to 1 queue", ["back", "front", "q"]),
        ("amq.direct", "paid", "to no queue", []),
        ("amq.direct", "paid ", "to 1 queue", ["amq.direct", "q"]),
        ("absent", "", "no exchange 'absent'", None),
    ]:
        trial.get_by_label("Exchange").fill(exchange)
        trial.get_by_label("Routing key").fill(key)
        console.click("Try")
        expect(trial).to_contain_text(words)
        if passed is not None:
            expect(names).to_have_text(passed)
    assert bodies(channel, "q") == []


def test_long_names_fit_and_none_looks_like_another(console, channel, vhost):
    names = [f"{'注文処理' * 9}{middle}{'待ち行列' * 9}" for middle in "甲乙"]
    names += [f"{'W' * 100}{middle}{'W' * 100}" for middle in "12"]
    for name in names:
        fill(channel, name)
        channel.queue_bind(name, "amq.fanout")
    console.open("routing", vhost=vhost)
    boxes = console.main.locator("svg a.queue").all()
    labels = [box.locator("text").first for box in boxes]
    assert len({label.text_content() for label in labels}) == len(names)
    for box, label in zip(boxes, labels, strict=True):
        assert label.bounding_box()["width"] < box.locator("rect").bounding_box()["width"]

    console.open("queues", vhost=vhost)
    is_cut = "all => all.some(it => it.scrollWidth > it.clientWidth)"
    assert not console.main.locator("a.name, .scroll").evaluate_all(is_cut)
