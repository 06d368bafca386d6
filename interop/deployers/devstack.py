"""devstack: a package with no configuration, whose guest is deleted, under a unit."""

from interop.deployers.client import GUEST
from interop.deployers.host import UNAVAILABLE, Network, round_trip
from interop.deployers.steps import Steps, same, until


def tell(network: Network, step: Steps) -> None:
    box, stack = network.host("box"), ("stackrabbit", "second")

    def listed(name: str) -> list[str]:
        return box.sh(f"""rabbitmqctl list_users | awk '$1 == "{name}" {{ print $1 }}'""").split()

    with step("starts with no configuration at all", vital=True):
        box.start()
        box.sh("rabbitmqctl await_startup")

    with step("list_users has each name in its first column"):
        same(listed("guest"), ["guest"], "lines for guest")

    with step("guest may log in from the host itself, and from nowhere else"):
        assert box.inside(lambda: box.admits(GUEST, address="127.0.0.1")), (
            "guest is refused on loopback"
        )
        assert not box.admits(GUEST), "guest is let in from another machine"

    with step("add_user and set_permissions give a working account", vital=True):
        box.account = ("stackrabbit", "first")
        box.add_account()
        same(listed("stackrabbit"), ["stackrabbit"], "lines for the new user")
        round_trip(box, box, "first")

    with step("adding the user again fails, and leaves its password"):
        box.fails("rabbitmqctl add_user stackrabbit other")
        assert box.admits(), "the password changed"

    with step("change_password takes effect at once"):
        box.sh("rabbitmqctl change_password stackrabbit second")
        old, box.account = box.account, stack
        assert box.admits() and not box.admits(old), (
            "the old password works, or the new one does not"
        )

    with step("with guest deleted and no administrator left, rabbitmqctl still works"):
        box.sh("rabbitmqctl delete_user guest")
        same(box.users(), {"stackrabbit": []}, "users")
        assert not box.inside(lambda: box.admits(GUEST, address="127.0.0.1")), "guest still logs in"

    with step("so does arneb ctl, through the socket of the node's data folder"):
        line = f"arneb ctl -s --data-dir mnesia/{box.node} list_users"
        same(box.sh(line), "stackrabbit\t[]\n", "users")

    with step("add_vhost, list_vhosts and set_permissions -p make a cell's vhost"):
        box.sh("rabbitmqctl add_vhost nova_cell1")
        same(
            box.sh("rabbitmqctl list_vhosts | grep nova_cell1"), "nova_cell1\n", "the vhost's line"
        )
        assert not box.admits(vhost="nova_cell1"), "the user is let in before it has permissions"
        box.sh("rabbitmqctl set_permissions -p nova_cell1 stackrabbit '.*' '.*' '.*'")
        round_trip(box, box, "cell", vhost="nova_cell1")

    with step("an unknown verb is exit 64"):
        box.sh("rabbitmqctl no_such_verb", 64)

    with step("the unit's stop, rabbitmqctl shutdown, returns when the node is gone"):
        with box.client() as client:
            client.queue("kept")
            client.send("kept", "across the restart")
        box.sh("rabbitmqctl shutdown")
        assert not box.listens(5672), "the node still listens"
        same(box.ended(10), 0, "the server's exit status")

    with step("with the node down, a command is exit 69"):
        box.sh("rabbitmqctl list_users", UNAVAILABLE)

    with (
        step("under a Type=notify unit, READY=1 comes once clients are served"),
        box.systemd_socket("notify") as systemd,
    ):
        box.env["NOTIFY_SOCKET"] = "/run/systemd/notify"
        box.launch()
        systemd.settimeout(0.2)
        until(
            lambda: box.server.poll() is not None or b"READY=1" in systemd.recv(4096),
            "no READY=1",
            120,
        )
        box.alive()
        assert box.admits(), "ready, but a client is refused"

    with step("after the restart the users, the vhost and a message are there, and guest is not"):
        box.ready()
        same(sorted(box.users()), ["stackrabbit"], "users")
        assert box.admits(vhost="nova_cell1"), "the vhost or its permissions are gone"
        with box.client() as client:
            same(client.bodies("kept"), ["across the restart"], "the queue")
