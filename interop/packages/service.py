"""Both packages from installation to removal, on a machine that systemd has booted."""

from interop.harness.suite import Context
from interop.packages import debian
from interop.packages.debian import OWN_ADDRESS
from interop.packages.formats import Deb, Format
from interop.packages.sandbox import Story

GUEST = "amqp://guest:guest@127.0.0.1"
NOVA = f"amqp://nova:secret@{OWN_ADDRESS}"
FOLDERS = "/var/lib/rabbitmq /var/log/rabbitmq"


def send(url: str, body: str) -> str:
    return f"amqp-declare-queue -u {url} -dq kept && amqp-publish -u {url} -pr kept -b {body}"


def receive(url: str) -> str:
    return f"amqp-get -u {url} -q kept"


def main_pid(unit: str) -> str:
    return f"systemctl show --value -p MainPID {unit}"


def run(context: Context, kind: type[Format]) -> Story:
    sh = debian.start(context, debian.server_root())
    packages, story = kind(context, sh), Story(context)

    def listeners() -> set[str]:
        return {line.split()[3] for line in sh("ss -Hltn").splitlines()}

    @story.step
    def installing_arneb_starts_nothing() -> None:
        packages.install("arneb")
        sh.fails("systemctl is-enabled arneb", "disabled")
        assert listeners() == set()

    @story.step
    def arneb_has_its_manual_and_completions() -> None:
        assert "--data-dir" in sh("man arneb-broker")
        sh(". /usr/share/bash-completion/completions/arneb && complete -p arneb")

    @story.step
    def arneb_service_serves_this_machine_only() -> None:
        sh("systemctl enable --now arneb")
        assert listeners() == {"127.0.0.1:5672", "127.0.0.1:15672"}
        sh(f"{send(GUEST, 'first')} && systemctl reload arneb && systemctl restart arneb")
        sh.prints(receive(GUEST), "first")

    @story.step
    def root_manages_arneb_service_with_no_account() -> None:
        sh("arneb ctl delete_user guest && arneb ctl add_vhost after-guest")

    @story.step
    def the_volume_service_works_in_the_units_sandbox() -> None:
        sh("""
            mkdir /etc/systemd/system/arneb.service.d
            printf '%s\\n' '[Service]' 'ExecStart=' \\
                'ExecStart=/usr/bin/arneb up --config /etc/arneb/arneb.toml' \\
                >/etc/systemd/system/arneb.service.d/override.conf
            systemctl daemon-reload && systemctl restart arneb""")
        curl = "curl -fsS -H 'X-Auth-Token: me:demo' http://127.0.0.1:8776/v3/volumes"
        sh(f"""{curl} --json '{{"volume": {{"size": 1}}}}'""")
        sh.eventually(f"""{curl}/detail | grep '"available"'""")

    @story.step
    def installing_rabbitmq_server_starts_no_second_broker() -> None:
        packages.install("rabbitmq-server")
        sh.fails("systemctl is-enabled rabbitmq-server", "disabled")
        sh.fails("systemctl is-active rabbitmq-server", "inactive")

    @story.step
    def systemd_finds_no_fault_in_the_units() -> None:
        sh.prints("systemd-analyze verify arneb.service rabbitmq-server.service", "")

    @story.step
    def the_packages_version_begins_with_rabbitmqctls() -> None:
        version = packages.version("rabbitmq-server")
        assert version.startswith(sh("rabbitmqctl --version") + "-1"), version

    @story.step
    def rabbitmq_server_starts_as_rabbitmqs_package_of_that_format_does() -> None:
        sh("systemctl disable --now arneb")
        packages.remove("rabbitmq-server")
        packages.install("rabbitmq-server")
        if kind is not Deb:
            assert listeners() == set()
            sh("systemctl enable --now rabbitmq-server")
        sh("systemctl is-enabled rabbitmq-server")
        sh.prints(f"stat -c %U /proc/$({main_pid('rabbitmq-server')})", "rabbitmq")

    @story.step
    def guest_is_refused_from_the_network() -> None:
        sh(f"amqp-declare-queue -u {GUEST} -dq kept")
        sh.fails(f"amqp-declare-queue -s {OWN_ADDRESS} -dq kept", "ACCESS_REFUSED")

    @story.step
    def root_and_rabbitmq_can_run_the_commands_and_nobody_else() -> None:
        sh("rabbitmqctl add_user nova secret")
        sh("runuser -u rabbitmq -- rabbitmqctl set_permissions nova '.*' '.*' '.*'")
        sh.fails("runuser -u nobody -- rabbitmqctl add_user intruder secret")
        assert "intruder" not in sh("rabbitmqctl list_users")
        sh(send(NOVA, "second"))

    @story.step
    def root_leaves_no_file_that_the_service_cannot_read() -> None:
        sh("""
            systemctl stop rabbitmq-server
            umask 077
            rabbitmq-plugins enable --offline rabbitmq_management
            rm /var/lib/rabbitmq/.erlang.cookie
            rabbitmq-server &
            rabbitmqctl wait --timeout 60 /var/lib/rabbitmq/mnesia/rabbit@box.pid
            rabbitmqctl export_definitions definitions.json
            rabbitmqctl shutdown && wait $!""")
        sh.prints(f"find {FOLDERS} ! -user rabbitmq", "")
        sh("systemctl start rabbitmq-server && curl -fsS -u guest:guest 127.0.0.1:15672/api/whoami")

    @story.step
    def the_file_in_etc_default_sets_limits_and_variables() -> None:
        sh("""
            printf '%s\\n' 'ulimit -n 4000' ARNEB_PROMETHEUS=127.0.0.1:9419 \\
                >>/etc/default/rabbitmq-server
            systemctl restart rabbitmq-server""")
        sh(f"grep 'open files *4000' /proc/$({main_pid('rabbitmq-server')})/limits")
        assert "127.0.0.1:9419" in listeners()

    @story.step
    def the_log_goes_on_in_a_new_file_after_logrotate() -> None:
        log = "/var/log/rabbitmq/rabbit@box.log"
        sh(f"logrotate --force /etc/logrotate.d/rabbitmq-server && test -s {log}.1")
        sh.fails(receive("amqp://stranger:secret@127.0.0.1"))
        sh.eventually(f"grep stranger {log}", 10)

    @story.step
    def a_wrong_setting_is_not_tried_again() -> None:
        sh("echo 'channel_max = plenty' >/etc/rabbitmq/rabbitmq.conf")
        sh.fails("systemctl restart rabbitmq-server")
        sh.prints("systemctl show --value -p SubState rabbitmq-server", "failed")
        sh("rm /etc/rabbitmq/rabbitmq.conf && systemctl start rabbitmq-server")

    @story.step
    def an_upgrade_restarts_what_runs_and_keeps_messages_and_settings() -> None:
        before = sh(main_pid("rabbitmq-server"))
        packages.upgrade()
        assert packages.version("arneb").endswith("-2")
        assert sh(main_pid("rabbitmq-server")) not in (before, "0")
        sh.prints(main_pid("arneb"), "0")
        assert "127.0.0.1:9419" in listeners()
        sh.prints(receive(NOVA), "second")

    @story.step
    def an_upgrade_does_not_bring_rabbitmq_back() -> None:
        packages.upgrade_to_a_later_rabbitmq()
        assert "arneb" in packages.version("rabbitmq-server")

    @story.step
    def removal_stops_the_broker_and_keeps_its_data() -> None:
        sh(send(NOVA, "third"))
        packages.remove("rabbitmq-server")
        assert listeners() == set()
        sh("systemctl enable --now arneb")
        packages.remove("arneb")
        assert listeners() == set()
        sh.prints("find /etc /usr -xtype l '(' -lname '*rabbitmq*' -o -lname '*arneb*' ')'", "")

        packages.install("arneb")
        sh("systemctl start arneb")
        assert "after-guest" in sh("arneb ctl list_vhosts && systemctl stop arneb")
        packages.install("rabbitmq-server")
        sh("systemctl start rabbitmq-server")
        sh.prints(receive(NOVA), "third")

    return story
