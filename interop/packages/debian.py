"""Fresh Debian machines, and the packages that go into them."""

from pathlib import Path

from interop.harness import install
from interop.harness.suite import Context
from interop.packages import sandbox
from interop.packages.sandbox import Shell, quoted

SCRIPT = install.REPOSITORY / "scripts/package"
PACKAGING = install.REPOSITORY / "packaging"
OWN_ADDRESS = "192.0.2.1"
"""A machine's address besides loopback. A client that connects to it is remote to the broker."""

_RELEASE = "bookworm"
_SERVER = ("systemd-sysv", "dbus", "amqp-tools", "curl", "iproute2", "logrotate", "man-db", "rpm")
_NAME_THE_HOST = (
    'echo box >"$1/etc/hostname"',
    'printf "127.0.0.1 localhost\\n127.0.1.1 box\\n" >"$1/etc/hosts"',
)
_PATH = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin"


def _root(name: str, packages: tuple[str, ...], *hooks: str) -> Path:
    options = ["--variant=apt", *(f"--include={it}" for it in packages)]
    options += [f"--customize-hook={it}" for it in (*_NAME_THE_HOST, *hooks)]

    def bootstrap(home: Path) -> None:
        # In a namespace, so that an interrupted run leaves nothing mounted in the cache.
        install.step("unshare", "--mount", "mmdebstrap", *options, _RELEASE, home / "root")

    return install.installed(f"debian-{name}", f"{_RELEASE} {options}", bootstrap) / "root"


def bare_root() -> Path:
    """Has apt and what that needs, and no systemd."""
    return _root("bare", ())


def server_root() -> Path:
    return _root("server", _SERVER)


def rabbitmq_root() -> Path:
    """Has Debian's RabbitMQ installed, and its package in /root."""
    download = 'chroot "$1" env -C /root apt-get download rabbitmq-server'
    return _root("rabbitmq", (*_SERVER, "rabbitmq-server"), download)


def build(context: Context, kind: str, release: int = 1) -> Path:
    """Builds a release once, and returns its folder. A machine has that as /packages/RELEASE."""
    out = context.folder / "packages" / str(release)
    options = ["--arneb", str(context.binary), "--out", str(out), "--release", str(release)]
    if not any(out.glob(f"*.{kind}")):
        install.step(SCRIPT, *options, "--uncompressed", kind)
    return out


def start(context: Context, root: Path) -> Shell:
    """Boots a root, if it has systemd. What the machine changes is kept in memory only."""
    has_systemd = (root / "usr/lib/systemd/systemd").exists()
    (packages := context.folder / "packages").mkdir(exist_ok=True)
    command = ["env", "SYSTEMD_NSPAWN_LOCK=0", "systemd-nspawn", f"--directory={root}"]
    command += ["--volatile=overlay", "--private-network", f"--bind-ro={packages}:/packages"]
    command += ["--machine=box", "--register=no", "--keep-unit", "--link-journal=no"]
    command += ["--console=pipe", *(["--boot"] if has_systemd else ["-a", "sleep", "infinity"])]
    pid = sandbox.start(context, command, "systemd" if has_systemd else "sleep")
    variables = (_PATH, "HOME=/root", "DEBIAN_FRONTEND=noninteractive")
    machine = Shell(("nsenter", "--all", f"--target={pid}", "env", "-i", *variables))
    if has_systemd:
        machine.eventually("systemctl is-system-running --wait")
        machine(f"ip address add {OWN_ADDRESS} dev lo")
    return machine


def offer(machine: Shell, folder: Path) -> None:
    """Makes a folder of packages one of the machine's apt repositories, and drops Debian's."""
    Shell()(f"cd {quoted(folder)} && dpkg-scanpackages . >Packages")
    machine(f"""
        rm -f /etc/apt/sources.list
        echo 'deb [trusted=yes] file:/packages/{folder.name} ./' \\
            >/etc/apt/sources.list.d/{folder.name}.list
        apt-get update""")
