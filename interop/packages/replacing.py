"""Arneb's rabbitmq-server takes the place of Debian's, and gives it back."""

from interop.harness.suite import Context
from interop.packages import debian
from interop.packages.sandbox import Story
from interop.packages.service import GUEST, receive, send

_CHECKSUMS = "find /var/lib/rabbitmq -type f -exec md5sum {} + >/root/checksums"
_UNCHANGED = "md5sum --check --quiet /root/checksums"


def run(context: Context) -> Story:
    sh, story = debian.start(context, debian.rabbitmq_root()), Story(context)
    debian.offer(sh, debian.build(context, "deb"))

    @story.step
    def a_rabbitmq_that_runs_is_not_replaced() -> None:
        sh(send(GUEST, "old"))
        sh.fails("apt-get dist-upgrade -y", "RabbitMQ is running")
        sh("apt-get install -y --fix-broken && rabbitmqctl status | grep Erlang")

    @story.step
    def once_it_is_stopped_it_is_replaced_and_its_data_is_left_alone() -> None:
        sh(f"systemctl stop rabbitmq-server && {_CHECKSUMS}")
        sh("apt-get install -y rabbitmq-server")
        sh.prints("systemctl show --value -p SubState rabbitmq-server", "failed")
        assert "/var/lib/rabbitmq/mnesia/rabbit@box" in sh("journalctl -u rabbitmq-server")
        sh(_UNCHANGED)

    @story.step
    def with_that_data_moved_aside_arneb_serves() -> None:
        sh("""
            mv /var/lib/rabbitmq/mnesia /var/lib/rabbitmq/mnesia.rabbitmq
            systemctl start rabbitmq-server""")
        sh(send(GUEST, "new"))
        sh.prints(receive(GUEST), "new")

    @story.step
    def going_back_finds_rabbitmqs_messages() -> None:
        sh("""
            systemctl stop rabbitmq-server
            mv /var/lib/rabbitmq/mnesia /var/lib/rabbitmq/mnesia.arneb
            mv /var/lib/rabbitmq/mnesia.rabbitmq /var/lib/rabbitmq/mnesia
            apt-get install -y --allow-downgrades /root/rabbitmq-server_*.deb
            systemctl start rabbitmq-server""")
        sh.prints(receive(GUEST), "old")
        sh.prints("ls /etc/apt/preferences.d", "")

    @story.step
    def a_purge_after_replacing_deletes_no_data_as_debians_would() -> None:
        sh(f"systemctl stop rabbitmq-server && {_CHECKSUMS}")
        sh("apt-get install -y rabbitmq-server && apt-get purge -y rabbitmq-server arneb")
        sh(_UNCHANGED)

    return story
