"""`arneb bench rpc`, played by oslo.messaging: the same roles, requests and figures."""

import argparse
import json
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import oslo_messaging
from oslo_config import cfg

Figures = dict[str, Any]

_CALLERS = 32
_WORKLOAD = json.loads(
    (Path(__file__).parents[2] / "crates/tools/bench/src/rpc/workload.json").read_text()
)
_CONTEXT, _SPEC = _WORKLOAD["context"], _WORKLOAD["spec"]


class Demo:
    def echo(self, _context: object, value: object) -> object:
        return value

    @oslo_messaging.expected_exceptions(ValueError)
    def fail(self, _context: object, message: str) -> None:
        raise ValueError(message)

    def sleep(self, _context: object, seconds: float) -> float:
        time.sleep(seconds)
        return seconds


def serve(transport: Any, topic: str) -> None:
    target = oslo_messaging.Target(topic=topic, server="server1")
    oslo_messaging.get_rpc_server(transport, target, [Demo()]).start()
    print("ready", flush=True)
    threading.Event().wait()


def echo(client: Any, value: object) -> None:
    if (echoed := client.call(_CONTEXT, "echo", value=value)) != value:
        raise ValueError(f"echo({value!r}) gave {echoed!r}")


def calls(client: Any, callers: int, seconds: float) -> Figures:
    began = time.monotonic()

    def caller(number: int) -> list[float]:
        times: list[float] = []
        while (start := time.monotonic()) < began + seconds or not times:
            echo(client, _SPEC | {"n": [number, len(times)]})
            times.append(time.monotonic() - start)
        return times

    with ThreadPoolExecutor(callers) as pool:
        times = sorted(it for part in pool.map(caller, range(callers)) for it in part)
    return {
        "calls": len(times),
        "calls_per_s": round(len(times) / (time.monotonic() - began), 1),
        "p50_ms": round(times[len(times) // 2] * 1e3, 3),
        "p99_ms": round(times[len(times) * 99 // 100] * 1e3, 3),
    }


def measure(transport: Any, topic: str, seconds: float) -> Figures:
    target = oslo_messaging.Target(topic=topic, version="1.0")
    client = oslo_messaging.get_rpc_client(transport, target, timeout=10, retry=0)
    # This opens the pooled connections of both ends, which is not to be measured.
    calls(client, _CALLERS, min(seconds, 1))
    return {
        "sequential": calls(client, 1, seconds),
        f"concurrent{_CALLERS}": calls(client, _CALLERS, seconds),
    }


def measure_own_server(transport: Any, topic: str, seconds: float) -> Figures:
    command = [sys.executable, "-W", "ignore", __file__, *sys.argv[1:], "--role", "server"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
        try:
            if not server.stdout or server.stdout.readline() != b"ready\n":
                raise ChildProcessError("the server did not start")
            figures = measure(transport, topic, seconds)
            pages = int(Path(f"/proc/{server.pid}/statm").read_text().split()[1])
            return figures | {"server_rss_mib": round(pages * os.sysconf("SC_PAGESIZE") / 2**20, 1)}
        finally:
            server.kill()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--url", required=True)
    parser.add_argument("--role", choices=["both", "server", "client"], default="both")
    parser.add_argument("--topic", default="demo")
    parser.add_argument("--seconds", type=float, default=5)
    options = parser.parse_args()
    transport = oslo_messaging.get_rpc_transport(cfg.ConfigOpts(), options.url)
    if options.role == "server":
        serve(transport, options.topic)
    else:
        run = measure_own_server if options.role == "both" else measure
        print(json.dumps(run(transport, options.topic, options.seconds)), flush=True)
    os._exit(0)  # the library's threads never end


if __name__ == "__main__":
    main()
