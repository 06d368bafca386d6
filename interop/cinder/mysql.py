"""A private MySQL, which listens only on a socket in a folder."""

import getpass
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from interop.harness import install
from interop.harness.process import Process

PIN = "mysql-server=9.6.0"


def initialize(data: Path, folder: Path, databases: Iterable[str]) -> None:
    statements = (f"CREATE DATABASE {name} CHARACTER SET utf8mb3;\n" for name in databases)
    (folder / "init.sql").write_text("".join(statements))
    install.step(*_command(data), "--initialize-insecure", f"--init-file={folder}/init.sql")


@contextmanager
def running(data: Path, folder: Path) -> Iterator[Process]:
    server = Process([*_command(data), f"--socket={folder}/mysql.sock"], folder / "mysql.log")
    try:
        server.wait_until("MySQL", lambda: "ready for connections" in server.output())
        yield server
    finally:
        server.kill()


def url(folder: Path, database: str) -> str:
    return f"mysql+pymysql://root@localhost/{database}?charset=utf8&unix_socket={folder}/mysql.sock"


def _command(data: Path) -> list[str]:
    return [
        f"{install.conda(PIN)}/mysqld",
        "--no-defaults",
        f"--user={getpass.getuser()}",
        f"--datadir={data}",
        "--skip-networking",
        "--mysqlx=off",
        "--skip-log-bin",
        "--performance-schema=off",
        "--innodb-redo-log-capacity=16M",
    ]
