"""Arneb and RabbitMQ with every protocol switched on, and where each is served."""

from dataclasses import dataclass, field
from typing import Self

from interop.harness.brokers import Broker
from interop.harness.process import free_port

PLUGINS = ("stomp", "web_stomp", "mqtt", "web_mqtt", "stream")


@dataclass(frozen=True)
class Ports:
    stomp: int = field(default_factory=free_port)
    web_stomp: int = field(default_factory=free_port)
    mqtt: int = field(default_factory=free_port)
    web_mqtt: int = field(default_factory=free_port)
    stream: int = field(default_factory=free_port)

    def arneb_flags(self) -> list[str]:
        return [f"--{name.replace('_', '-')}=127.0.0.1:{vars(self)[name]}" for name in PLUGINS]

    def rabbitmq_config(self) -> str:
        lines = ["stream.advertised_host = 127.0.0.1"]
        for name, port in vars(self).items():
            if name.startswith("web_"):
                lines += [f"{name}.tcp.ip = 127.0.0.1", f"{name}.tcp.port = {port}"]
            else:
                lines += [f"{name}.listeners.tcp.1 = 127.0.0.1:{port}"]
        return "\n".join(lines)


@dataclass(frozen=True)
class Site(Ports):
    """What a test knows of a broker."""

    amqp: int = 0
    http: int = 0

    @classmethod
    def of(cls, broker: Broker, ports: Ports) -> Self:
        return cls(**vars(ports), amqp=broker.port, http=broker.http_port)
