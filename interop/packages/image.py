"""The image, used as RabbitMQ's official one is, and the compose file."""

from interop.harness import install
from interop.harness.suite import Context
from interop.packages import debian
from interop.packages.sandbox import Shell, Story, quoted

_PORTS = "-p 127.0.0.1:5672:5672 -p 127.0.0.1:15672:15672 -p 127.0.0.1:15692:15692"


def amqp(command: str, login: str, host: str = "127.0.0.1", vhost: str = "%2F") -> str:
    """One of amqp-tools' commands, which the server's root has."""
    return f"chroot {quoted(debian.server_root())} amqp-{command} -u amqp://{login}@{host}/{vhost}"


def send(body: str, **broker: str) -> str:
    return f"{amqp('declare-queue -dq kept', **broker)} && " + amqp(
        f"publish -pr kept -b {body}", **broker
    )


def receive(**broker: str) -> str:
    return amqp("get -q kept", **broker)


def run(context: Context, sh: Shell) -> Story:
    story = Story(context)
    admin = "-e RABBITMQ_DEFAULT_USER=admin -e RABBITMQ_DEFAULT_PASS=secret"

    def start(options: str) -> None:
        sh("podman rm --force --ignore mq")
        sh(f"podman run -d --name mq --hostname mq {_PORTS} {options} arneb")
        sh.eventually("podman exec mq rabbitmqctl await_startup || { podman logs mq; false; }")

    @story.step
    def the_image_takes_the_official_variables_user_and_ports() -> None:
        start(f"{admin} -e RABBITMQ_DEFAULT_VHOST=shop -v kept:/var/lib/rabbitmq")
        sh(send("first", login="admin:secret", vhost="shop"))
        sh("curl -fsS -u admin:secret 127.0.0.1:15672/api/overview 127.0.0.1:15692/metrics")
        sh.prints("podman exec mq stat -c %u:%g /proc/1", "999:999")
        assert "Server startup complete" in sh("podman logs mq")

    @story.step
    def a_new_container_finds_the_volumes_messages_after_root_has_taken_its_files() -> None:
        sh("podman stop mq")
        sh.prints("podman inspect -f '{{.State.ExitCode}}' mq", "0")
        sh("podman run --rm -v kept:/var/lib/rabbitmq arneb chown -R root /var/lib/rabbitmq")
        start("-v kept:/var/lib/rabbitmq")
        sh.prints(receive(login="admin:secret", vhost="shop"), "first")

    @story.step
    def guest_is_let_in_only_if_the_variables_ask_for_it() -> None:
        start("")
        sh.fails(send("no", login="guest:guest"), "ACCESS_REFUSED")
        start("-e RABBITMQ_DEFAULT_USER=guest -e RABBITMQ_DEFAULT_PASS=guest")
        sh(send("yes", login="guest:guest"))

    @story.step
    def the_image_runs_as_any_user_on_a_read_only_root_with_a_mounted_file() -> None:
        (file := context.new_folder("settings") / "mine.conf").write_text("default_vhost = mine\n")
        start(f"{admin} --user 4242:4242 --read-only -v {file}:/etc/rabbitmq/conf.d/20-mine.conf")
        sh(send("second", login="admin:secret", vhost="mine"))

    @story.step
    def a_retired_variable_for_tls_stops_the_start() -> None:
        sh("podman rm --force mq")
        sh.fails("podman run --rm -e RABBITMQ_SSL_KEYFILE=/key arneb", "RABBITMQ_SSL_KEYFILE")

    @story.step
    def docker_compose_needs_a_password_and_keeps_messages_across_down_and_up() -> None:
        socket = "unix:///run/podman.sock"
        sh(f"setsid -f podman system service --time 0 {socket} >/dev/null 2>&1")
        sh.eventually("test -S /run/podman.sock")
        program = install.conda("docker-compose=5.5.1") / "docker-compose"
        variables = (f"DOCKER_HOST={socket}", f"DOCKER_CONFIG={context.new_folder('docker')}")
        compose = quoted("env", *variables, program, "-f", debian.PACKAGING / "compose.yaml")
        sh.fails(f"{compose} up -d", "choose a password")

        def up() -> None:
            sh(f"RABBITMQ_DEFAULT_PASS=secret {compose} up -d --no-build")
            # With no systemd to keep the time, podman runs a health check only when asked.
            sh.eventually("podman healthcheck run arneb-broker-1")

        up()
        sh(send("third", login="admin:secret"))
        sh(f"RABBITMQ_DEFAULT_PASS=secret {compose} down")
        up()
        sh.prints(receive(login="admin:secret"), "third")

    return story
