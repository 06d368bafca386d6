"""Throwaway certificates, and the configuration of a RabbitMQ that demands one from its clients."""

from pathlib import Path

from interop.harness import install
from interop.harness.brokers import RABBITMQ
from interop.harness.process import free_port


class Tls:
    """`folder` gets ca.pem, a leaf.pem for localhost that it signed, and an unrelated other.pem."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.port = free_port()
        self._certify("ca")
        self._certify("other")
        extensions = "-addext subjectAltName=DNS:localhost -addext basicConstraints=CA:FALSE"
        self._certify("leaf", f"-CA ca.pem -CAkey ca.key {extensions}")

    def rabbitmq_config(self) -> str:
        return (
            f"listeners.ssl.1 = 127.0.0.1:{self.port}\n"
            f"ssl_options.cacertfile = {self.folder}/ca.pem\n"
            f"ssl_options.certfile = {self.folder}/leaf.pem\n"
            f"ssl_options.keyfile = {self.folder}/leaf.key\n"
            "ssl_options.verify = verify_peer\n"
            "ssl_options.fail_if_no_peer_cert = true\n"
        )

    def _certify(self, name: str, flags: str = "") -> None:
        key = f"-newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -keyout {name}.key"
        arguments = f"req -x509 {key} -subj /CN={name} -out {name}.pem {flags}"
        install.step(install.conda(RABBITMQ) / "openssl", *arguments.split(), cwd=self.folder)
