"""Every suite. They start in this order, so the long ones come first."""

from interop.cinder import suite as cinder
from interop.clients import go, python
from interop.compare import suite as compare
from interop.ctl import suite as ctl
from interop.harness.suite import Suite
from interop.oslo import suite as oslo
from interop.rpc import suite as rpc
from interop.volume import apart, iscsi, tempest

SUITES: list[Suite] = [
    cinder.SUITE,
    *tempest.SUITES,
    *apart.SUITES,
    ctl.SUITE,
    *compare.SUITES,
    *python.SUITES,
    *oslo.SUITES,
    *rpc.SUITES,
    go.SUITE,
    *iscsi.SUITES,
]
