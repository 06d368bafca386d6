"""Podman in a sandbox, with a store of its own that holds the image."""

from interop.harness.suite import Context
from interop.packages import debian, sandbox
from interop.packages.sandbox import Shell, quoted

_BASE = "localhost/bare-debian"


def start(context: Context) -> Shell:
    """Returns a shell in which `podman` has the image arneb, built on a bare Debian root."""
    home = context.new_folder("podman")
    (home / "storage.conf").write_text(
        f'[storage]\ndriver = "overlay"\ngraphroot = "{home}/store"\nrunroot = "/run/containers"\n'
    )
    (home / "containers.conf").write_text(f"""
        [containers]
        cgroups = "disabled"
        default_ulimits = []
        log_driver = "k8s-file"
        [engine]
        cgroup_manager = "cgroupfs"
        events_logger = "file"
        [network]
        network_config_dir = "{home}/networks"
    """)
    variables = (
        f"CONTAINERS_CONF={home}/containers.conf",
        f"CONTAINERS_STORAGE_CONF={home}/storage.conf",
    )
    # As the first process, tini reaps the monitors that podman leaves behind.
    pid = sandbox.start(context, ["tini", "--", "sleep", "infinity"], "tini")
    enter = ("nsenter", f"--target={pid}", "--mount", "--pid", "--cgroup")
    shell = Shell((*enter, "--net", "env", *variables))
    # Podman keeps its locks, its cache and its addresses at fixed paths.
    shell("""
        for folder in /dev/shm /var/lib/cni /var/lib/containers; do
            mkdir -p $folder && mount -t tmpfs tmpfs $folder
        done
        ip link set lo up""")

    # The build stays on this machine's network, for apt.
    builder = Shell((*enter, "env", *variables, "BUILDAH_ISOLATION=chroot"))
    builder(f"tar -C {quoted(debian.bare_root())} -c . | podman import - {_BASE}")
    options = ("--arneb", str(context.binary), "--engine", "podman", "--base", _BASE)
    builder(quoted(debian.SCRIPT, *options, "image"))
    return shell
