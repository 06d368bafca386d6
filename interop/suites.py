"""Every suite. They start in this order, so the long ones come first."""

from interop.celery import suite as celery
from interop.cinder import suite as cinder
from interop.cinder import takeover
from interop.clients import go, python, tutorial
from interop.cluster import suite as cluster
from interop.cluster import up as cluster_up
from interop.compare import suite as compare
from interop.console import suite as console
from interop.ctl import suite as ctl
from interop.deployers import suite as deployers
from interop.driver import suite as driver
from interop.harness.suite import Suite
from interop.migrate import nova
from interop.migrate import suite as migrate
from interop.monitoring import prometheus
from interop.monitoring import suite as monitoring
from interop.observer import masking
from interop.observer import suite as observer
from interop.operating import definitions, ldap, links, rabbitmqadmin, tls
from interop.oslo import suite as oslo
from interop.packages import suite as packages
from interop.protocols import suite as protocols
from interop.rpc import suite as rpc
from interop.volume import (
    apart,
    ceph,
    contract,
    full_disk,
    iscsi,
    link,
    luks,
    lvm,
    mounts,
    readme,
    tempest,
)
from interop.volume.cloud import suite as cloud

SUITES: list[Suite] = [
    *ceph.SUITES,
    *lvm.SUITES,
    cinder.SUITE,
    takeover.SUITE,
    luks.SUITE,
    *packages.SUITES,
    nova.SUITE,
    cloud.SUITE,
    *tempest.SUITES,
    *apart.SUITES,
    link.SUITE,
    *iscsi.SUITES,
    readme.SUITE,
    contract.SUITE,
    rabbitmqadmin.SUITE,
    ctl.SUITE,
    deployers.SUITE,
    observer.SUITE,
    monitoring.SUITE,
    prometheus.SUITE,
    console.SUITE,
    *compare.SUITES,
    *python.SUITES,
    *oslo.SUITES,
    *rpc.SUITES,
    *driver.SUITES,
    *migrate.SUITES,
    protocols.SUITE,
    celery.SUITE,
    cluster.SUITE,
    cluster_up.SUITE,
    links.SUITE,
    definitions.SUITE,
    ldap.SUITE,
    go.SUITE,
    full_disk.SUITE,
    *mounts.SUITES,
    masking.SUITE,
    tls.SUITE,
    tutorial.SUITE,
]
