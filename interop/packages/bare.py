"""The .deb in a root that has nothing but apt, as when an image is built from it."""

from interop.harness.suite import Context
from interop.packages import debian
from interop.packages.sandbox import Story


def run(context: Context) -> Story:
    sh, story = debian.start(context, debian.bare_root()), Story(context)

    @story.step
    def arneb_up_runs_from_the_deb_in_a_bare_root() -> None:
        sh("dpkg --install /packages/1/arneb_*.deb")
        sh("""
            cd /tmp
            arneb up >greeting &
            timeout 60 sh -c 'until grep -s "Arneb is up" greeting; do sleep 0.1; done'
            arneb ctl list_vhosts | grep -x volume
            kill $! && wait $!""")

    @story.step
    def kollas_recipe_for_an_image_gives_a_broker_that_runs_as_rabbitmq() -> None:
        sh("""
            groupadd --gid 42439 rabbitmq
            useradd --uid 42439 --gid rabbitmq --home-dir /var/lib/rabbitmq -m rabbitmq
            dpkg --install /packages/1/rabbitmq-server_*.deb
            rm -rf /var/lib/rabbitmq/*
            /usr/lib/rabbitmq/bin/rabbitmq-plugins enable --offline \\
                rabbitmq_management rabbitmq_prometheus""")
        sh.fails("test -e /var/lib/rabbitmq/.erlang.cookie")  # every container would share it
        sh("""
            runuser -u rabbitmq -- bash -ec '
                /usr/sbin/rabbitmq-server &
                rabbitmqctl wait --timeout 60 /var/lib/rabbitmq/mnesia/rabbit@box.pid
                rabbitmq-diagnostics -q check_port_listener 15692
                rabbitmqctl shutdown && wait $!'""")

    return story
