//! Which pools can take a request, and which of them is best.

use super::specs;
use crate::driver::Stats;
use crate::model::{Hints, Pool, VolumeType};

/// What a request needs of a pool
pub(crate) struct Demand<'a> {
    pub(crate) gib: i64,
    pub(crate) volume_type: &'a VolumeType,
    pub(crate) zone: Option<&'a str>,
    /// The backends whose drivers have failed at it
    pub(crate) tried: &'a [String],
    pub(crate) hints: &'a Hints,
}

/// Why a filter turned a pool away. Users read it, so it holds no spec's value.
#[derive(Debug, PartialEq, thiserror::Error)]
pub(crate) enum Refusal {
    #[error("RetryFilter: its driver failed at this volume")]
    Tried,
    #[error("the scheduler hints")]
    Hints,
    #[error("ServiceFilter: its service is disabled")]
    Disabled,
    #[error("AvailabilityZoneFilter: it is in the zone {0}")]
    Zone(String),
    #[error("CapabilitiesFilter: it does not meet the extra spec {0}")]
    Spec(String),
    #[error("CapacityFilter: it has room for {room} GiB, not {wanted}")]
    Capacity { room: i64, wanted: i64 },
    /// The last filter, so the pool would do if it came back
    #[error("ServiceFilter: its service is down")]
    Down,
}

impl<'a> Demand<'a> {
    pub(crate) fn new(gib: i64, volume_type: &'a VolumeType, zone: Option<&'a str>) -> Self {
        static NO_HINTS: Hints = Hints { wanted: Vec::new(), unwanted: Vec::new() };
        Self { gib, volume_type, zone, tried: &[], hints: &NO_HINTS }
    }

    /// Returns the pool with the most room among those that pass, or else each pool's refusal
    pub(crate) fn choose<'p>(
        &self,
        pools: &'p [Pool],
    ) -> Result<&'p Pool, Vec<(&'p Pool, Refusal)>> {
        let fitting = pools.iter().filter(|pool| self.refusal(pool).is_none());
        // Of equals, `max_by_key` takes the last.
        fitting.rev().max_by_key(|pool| self.room(pool)).ok_or_else(|| {
            pools.iter().filter_map(|pool| Some((pool, self.refusal(pool)?))).collect()
        })
    }

    fn refusal(&self, pool: &Pool) -> Option<Refusal> {
        let (service, room) = (&pool.service, self.room(pool));
        if self.tried.contains(&service.host) {
            Some(Refusal::Tried)
        } else if self.hints.unwanted.contains(&service.host)
            || !(self.hints.wanted.is_empty() || self.hints.wanted.contains(&service.host))
        {
            Some(Refusal::Hints)
        } else if service.is_disabled || service.is_frozen {
            Some(Refusal::Disabled)
        } else if self.zone.is_some_and(|zone| zone != service.zone) {
            Some(Refusal::Zone(service.zone.clone()))
        } else if let Some(refusal) = mismatch(self.volume_type, pool) {
            Some(refusal)
        } else if room < self.gib {
            Some(Refusal::Capacity { room, wanted: self.gib })
        } else {
            (!service.is_up()).then_some(Refusal::Down)
        }
    }

    fn room(&self, pool: &Pool) -> i64 {
        let must_be_thick = self.volume_type.spec("provisioning:type") == Some("thick");
        let Stats { total_gib, free_gib, reserved_percent, thin_ratio, .. } = pool.stats;
        let ratio = thin_ratio.filter(|_| !must_be_thick).unwrap_or(1.0);
        let reserved_gib = total_gib * i64::from(reserved_percent) / 100;
        let offered = |gib: i64| ((gib - reserved_gib) as f64 * ratio) as i64;
        let unclaimed = offered(total_gib) - pool.service.claimed_gib;
        free_gib.map_or(unclaimed, |free_gib| unclaimed.min(offered(free_gib))).max(0)
    }
}

/// Returns why a volume of this type cannot be in this pool, whatever its size
pub(crate) fn mismatch(volume_type: &VolumeType, pool: &Pool) -> Option<Refusal> {
    if !volume_type.allows_zone(&pool.service.zone) {
        return Some(Refusal::Zone(pool.service.zone.clone()));
    }
    let specs = Some(&volume_type.extra_specs).filter(|specs| !specs.is_empty())?;
    specs::first_unmet(specs, pool.capabilities()).map(|key| Refusal::Spec(key.into()))
}
