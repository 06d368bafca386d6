use arneb_rpc::Timestamp;
use arneb_rpc::service::Liveness;
use serde_json::{Value, json};

use super::new_id;
use crate::db::{Result, Tx, json_column, record, text_enum};
use crate::driver::Stats;

text_enum! {
    /// What Cinder calls a service's binary, which is also its topic
    enum Program {
        Scheduler = "cinder-scheduler",
        Node = "cinder-volume",
        Backup = "cinder-backup",
    }
}

record! {
    /// A scheduler, one backend of a node, or a host's backup store
    #[table("services")]
    struct Service {
        id: String,
        program: Program,
        /// `HOST`, or for a backend `HOST@BACKEND`
        host: String,
        zone: String,
        is_disabled: bool,
        disabled_reason: Option<String>,
        is_frozen: bool,
        /// It has said that it is down, so there is no need to wait for its silence
        is_stopped: bool,
        seen_at: Timestamp,
        /// What a backend's driver said at `measured_at`
        stats: Option<Stats>,
        measured_at: Timestamp,
        /// The sum of its volumes' and snapshots' claims, which the ledger keeps
        claimed_gib: i64,
    }
}

json_column!(Stats);

impl Service {
    pub(crate) fn all(tx: &Tx) -> Result<Vec<Self>> {
        tx.select("ORDER BY program, host", &[])
    }

    pub(crate) fn find(tx: &Tx, program: Program, host: &str) -> Result<Option<Self>> {
        Ok(tx.select("WHERE host = ?1 AND program = ?2", &[&host, &program])?.pop())
    }

    /// Records a start. What an administrator has set stays.
    pub(crate) fn register(
        tx: &Tx,
        program: Program,
        host: &str,
        zone: &str,
        stats: Option<Stats>,
    ) -> Result<()> {
        let now = Timestamp::now();
        let (zone, seen_at, measured_at, is_stopped) = (zone.into(), now, now, false);
        match Self::find(tx, program, host)? {
            Some(known) => {
                tx.update(&Self { zone, seen_at, stats, measured_at, is_stopped, ..known })
            }
            None => tx.insert(&Self {
                id: new_id(),
                program,
                host: host.into(),
                zone,
                is_disabled: false,
                disabled_reason: None,
                is_frozen: false,
                is_stopped,
                seen_at,
                stats,
                measured_at,
                claimed_gib: 0,
            }),
        }
    }

    /// Records a sign of life, and whether the service says that it is down
    pub(crate) fn report(tx: &Tx, program: Program, host: &str, is_stopped: bool) -> Result<()> {
        let sql =
            "UPDATE services SET seen_at = ?1, is_stopped = ?2 WHERE host = ?3 AND program = ?4";
        tx.execute(sql, &[&Timestamp::now(), &is_stopped, &host, &program])
    }

    pub(crate) fn is_up(&self) -> bool {
        is_up(self.is_stopped, self.seen_at)
    }

    fn into_pool(mut self) -> Option<Pool> {
        Some(Pool { stats: self.stats.take()?, service: self })
    }
}

pub(super) fn is_up(is_stopped: bool, seen_at: Timestamp) -> bool {
    let silence = (Timestamp::now().0 - seen_at.0).to_std().unwrap_or_default();
    !is_stopped && Liveness::default().is_up(silence)
}

/// A backend's storage. Each backend has one pool, which is named after it.
pub(crate) struct Pool {
    pub(crate) service: Service,
    pub(crate) stats: Stats,
}

impl Pool {
    pub(crate) fn all(tx: &Tx) -> Result<Vec<Self>> {
        Ok(Service::all(tx)?.into_iter().filter_map(Service::into_pool).collect())
    }

    pub(crate) fn find(tx: &Tx, backend: &str) -> Result<Option<Self>> {
        Ok(Service::find(tx, Program::Node, backend)?.and_then(Service::into_pool))
    }

    /// Makes `HOST@BACKEND` of `HOST@BACKEND#POOL`
    pub(crate) fn backend_in(full_name: &str) -> &str {
        full_name.split_once('#').map_or(full_name, |(backend, _)| backend)
    }

    /// Makes `HOST@BACKEND#POOL` of `HOST@BACKEND`
    pub(crate) fn full_name(backend: &str) -> String {
        format!("{backend}#{}", short_name(backend))
    }

    pub(crate) fn name(&self) -> String {
        Self::full_name(&self.service.host)
    }

    pub(crate) fn free_gib(&self) -> i64 {
        self.stats.free_gib.unwrap_or(self.stats.total_gib - self.service.claimed_gib).max(0)
    }

    /// What extra specs are matched against, and what `get_pools` shows
    pub(crate) fn capabilities(&self) -> Value {
        let Self { service, stats } = self;
        let mut capabilities = json!({
            "pool_name": short_name(&service.host),
            "volume_backend_name": short_name(&service.host),
            "vendor_name": stats.vendor_name,
            "driver_version": stats.driver_version,
            "storage_protocol": stats.storage_protocol,
            "location_info": stats.storage_id,
            "total_capacity_gb": stats.total_gib,
            "free_capacity_gb": self.free_gib(),
            "allocated_capacity_gb": service.claimed_gib,
            "provisioned_capacity_gb": service.claimed_gib,
            "reserved_percentage": stats.reserved_percent,
            "thick_provisioning_support": true,
            "thin_provisioning_support": stats.thin_ratio.is_some(),
            "max_over_subscription_ratio": stats.thin_ratio.unwrap_or(1.0),
            "multiattach": stats.can_multiattach,
            "online_extend_support": stats.can_extend_attached,
            "online_copy_support": stats.can_copy_attached,
            "QoS_support": false,
            "timestamp": service.measured_at,
        });
        for (key, value) in &stats.extra {
            capabilities[key] = value.clone();
        }
        capabilities
    }
}

fn short_name(backend: &str) -> &str {
    backend.rsplit_once('@').map_or(backend, |(_, name)| name)
}
