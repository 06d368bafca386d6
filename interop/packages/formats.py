"""What an operator types for each format of package."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from interop.harness.suite import Context
from interop.packages import debian
from interop.packages.sandbox import Shell, quoted

LATER_RABBITMQ = "99.0.0"


@dataclass
class Format(ABC):
    context: Context
    machine: Shell

    @abstractmethod
    def install(self, package: str) -> None:
        """Installs the first release, with what it depends on."""

    @abstractmethod
    def upgrade(self) -> None:
        """Brings both packages to the second release."""

    @abstractmethod
    def upgrade_to_a_later_rabbitmq(self) -> None:
        """Tries a routine upgrade, with a package on offer that has RabbitMQ's kind of version."""

    @abstractmethod
    def remove(self, package: str) -> None:
        """Removes it as thoroughly as the format can."""

    @abstractmethod
    def version(self, package: str) -> str:
        """Asks as openstack-ansible does."""


class Deb(Format):
    def install(self, package: str) -> None:
        debian.offer(self.machine, debian.build(self.context, "deb"))
        self.machine(f"apt-get install -y {package}")

    def upgrade(self) -> None:
        debian.offer(self.machine, debian.build(self.context, "deb", release=2))
        self.machine("apt-get upgrade -y")

    def upgrade_to_a_later_rabbitmq(self) -> None:
        tree, out = self.context.new_folder("tree"), self.context.folder / "packages/rabbitmq"
        (tree / "DEBIAN").mkdir()
        (tree / "DEBIAN/control").write_text(
            f"Package: rabbitmq-server\nVersion: {LATER_RABBITMQ}-1\nArchitecture: all\n"
            "Maintainer: nobody\nDescription: empty\n"
        )
        out.mkdir()
        Shell()(quoted("dpkg-deb", "--build", tree, out))
        debian.offer(self.machine, out)
        assert LATER_RABBITMQ in self.machine("apt-cache policy rabbitmq-server")
        self.machine("apt-get dist-upgrade -y && rm /etc/apt/sources.list.d/rabbitmq.list")

    def remove(self, package: str) -> None:
        self.machine(f"apt-get purge -y {package}")

    def version(self, package: str) -> str:
        return self.machine(f"dpkg-query -W -f='${{Version}}' {package}")


class Rpm(Format):
    """On Debian, where rpm knows nothing of the C library, and so must not check dependencies."""

    def install(self, package: str) -> None:
        debian.build(self.context, "rpm")
        self._rpm(f"--install /packages/1/{package}-*.rpm")

    def upgrade(self) -> None:
        debian.build(self.context, "rpm", release=2)
        self._rpm("--upgrade /packages/2/*.rpm")

    def upgrade_to_a_later_rabbitmq(self) -> None:
        self.machine(f"""
            cd /tmp
            printf '%s\\n' 'Name: rabbitmq-server' 'Version: {LATER_RABBITMQ}' 'Release: 1' \\
                'Summary: empty' 'License: none' 'BuildArch: noarch' %description %files >empty.spec
            rpmbuild -bb -D '_rpmdir /tmp' empty.spec""")
        self.machine.fails("rpm --force-debian --upgrade /tmp/noarch/*.rpm", "which is newer")

    def remove(self, package: str) -> None:
        self._rpm(f"--erase {package}")

    def version(self, package: str) -> str:
        return self.machine(f"rpm -q --queryformat '%{{VERSION}}-%{{RELEASE}}' {package}")

    def _rpm(self, arguments: str) -> None:
        # A scriptlet that fails after the files are in place is only a warning to rpm.
        output = self.machine(f"rpm --force-debian --nodeps {arguments}")
        assert "scriptlet failed" not in output, output
