"""The peer of the `rpc` suites, under threads or under eventlet."""

import interop.driver.patching  # noqa: F401  # isort: skip

import sys

from interop.rpc import peer

if __name__ == "__main__":
    peer.main(*sys.argv[1:])
