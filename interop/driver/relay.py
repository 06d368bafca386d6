"""A host in front of a broker, which counts its connections and can be frozen."""

import socket
import threading
from contextlib import suppress


class Relay:
    def __init__(self, broker_port: int) -> None:
        self.accepted_count = 0
        self._broker_port = broker_port
        self._is_frozen = False
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._sockets = [self._listener]
        self.host = f"guest:guest@127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def freeze(self) -> None:
        """From now on it still accepts connections, and passes nothing on in either direction."""
        self._is_frozen = True

    def close(self) -> None:
        for each in self._sockets:
            with suppress(OSError), each:
                each.shutdown(socket.SHUT_RDWR)

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                self.accepted_count += 1
                broker = socket.create_connection(("127.0.0.1", self._broker_port))
                self._sockets += [client, broker]
                for ends in ((client, broker), (broker, client)):
                    ends[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._copy, args=ends, daemon=True).start()

    def _copy(self, source: socket.socket, sink: socket.socket) -> None:
        with suppress(OSError):
            while (data := source.recv(65536)) and not self._is_frozen:
                sink.sendall(data)
            if not self._is_frozen:
                sink.shutdown(socket.SHUT_WR)
