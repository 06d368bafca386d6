//! The totals of quota usage and of claimed space.
//!
//! Summing the rows would make each create slower than the last. The totals are instead moved by
//! the very call that writes a volume or a snapshot, in its transaction, so they cannot drift.

use std::collections::HashMap;
use std::iter::Sum;

use super::{Snapshot, Volume};
use crate::db::{Result, Tx};

/// What counts against a quota
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Usage {
    pub(crate) volumes: i64,
    pub(crate) snapshots: i64,
    pub(crate) gigabytes: i64,
    /// Held for extensions that are under way
    pub(crate) reserved_gigabytes: i64,
}

impl Usage {
    /// Returns a project's usage by the id of the volume type
    pub(crate) fn of_project(tx: &Tx, project_id: &str) -> Result<HashMap<String, Self>> {
        let sql = "SELECT type_id, volumes, snapshots, gigabytes, reserved_gigabytes \
                   FROM quota_usage WHERE project_id = ?1";
        let rows = tx.rows(sql, &[&project_id])?.into_iter().map(|mut row| {
            let type_id = row.take("type_id")?;
            let usage = Self {
                volumes: row.take("volumes")?,
                snapshots: row.take("snapshots")?,
                gigabytes: row.take("gigabytes")?,
                reserved_gigabytes: row.take("reserved_gigabytes")?,
            };
            Ok((type_id, usage))
        });
        rows.collect()
    }
}

impl<'a> Sum<&'a Self> for Usage {
    fn sum<I: Iterator<Item = &'a Self>>(parts: I) -> Self {
        parts.fold(Self::default(), |total, part| Self {
            volumes: total.volumes + part.volumes,
            snapshots: total.snapshots + part.snapshots,
            gigabytes: total.gigabytes + part.gigabytes,
            reserved_gigabytes: total.reserved_gigabytes + part.reserved_gigabytes,
        })
    }
}

pub(super) trait Charged {
    /// The project, the type, and what it takes of their quota
    fn usage(&self) -> (&str, &str, Usage);
    /// The backend, and the GiB that it takes there
    fn claim(&self) -> Option<(&str, i64)>;
}

impl Charged for Volume {
    fn usage(&self) -> (&str, &str, Usage) {
        let reserved_gigabytes = self.new_size.map_or(0, |new_size| (new_size - self.size).max(0));
        let usage = Usage { volumes: 1, snapshots: 0, gigabytes: self.size, reserved_gigabytes };
        (
            &self.project_id,
            &self.type_id,
            if self.target_of.is_some() { Usage::default() } else { usage },
        )
    }

    fn claim(&self) -> Option<(&str, i64)> {
        Some((self.backend.as_deref()?, self.claimed_gib))
    }
}

impl Charged for Snapshot {
    fn usage(&self) -> (&str, &str, Usage) {
        let usage = Usage { snapshots: 1, gigabytes: self.size, ..Usage::default() };
        (&self.project_id, &self.type_id, usage)
    }

    fn claim(&self) -> Option<(&str, i64)> {
        Some((&self.backend, self.claimed_gib))
    }
}

/// Works all totals out from the rows, in a database that had none before those were inserted
pub(crate) fn recount(tx: &Tx) -> Result<()> {
    tx.execute("DELETE FROM quota_usage", &[])?;
    let usage = "INSERT INTO quota_usage \
                 SELECT project_id, type_id, SUM(volumes), SUM(snapshots), SUM(size), 0 FROM ( \
                 SELECT project_id, type_id, 1 AS volumes, 0 AS snapshots, size FROM volumes UNION ALL \
                 SELECT project_id, type_id, 0, 1, size FROM snapshots) AS disks GROUP BY 1, 2";
    tx.execute(usage, &[])?;
    let claims = "UPDATE services SET claimed_gib = claimed_gib + \
                  (SELECT COALESCE(SUM(claimed_gib), 0) FROM volumes WHERE backend = host) + \
                  (SELECT COALESCE(SUM(claimed_gib), 0) FROM snapshots WHERE backend = host) \
                  WHERE program = 'cinder-volume'";
    tx.execute(claims, &[])
}

/// Takes a row's old state out of the totals, and puts its new state in
pub(super) fn post<R: Charged>(tx: &Tx, before: Option<&R>, after: Option<&R>) -> Result<()> {
    let usage_differs = before.map(R::usage) != after.map(R::usage);
    let claim_differs = before.and_then(R::claim) != after.and_then(R::claim);
    for (sign, row) in [(-1, before), (1, after)] {
        let Some(row) = row else { continue };
        if usage_differs {
            add_usage(tx, sign, row.usage())?;
        }
        if claim_differs && let Some((backend, gib)) = row.claim() {
            let sql = "UPDATE services SET claimed_gib = claimed_gib + ?1 \
                       WHERE host = ?2 AND program = 'cinder-volume'";
            tx.execute(sql, &[&(sign * gib), &backend])?;
        }
    }
    Ok(())
}

fn add_usage(tx: &Tx, sign: i64, (project_id, type_id, usage): (&str, &str, Usage)) -> Result<()> {
    let sql = "INSERT INTO quota_usage VALUES (?1, ?2, ?3, ?4, ?5, ?6) \
               ON CONFLICT (project_id, type_id) DO UPDATE SET \
               volumes = quota_usage.volumes + ?3, snapshots = quota_usage.snapshots + ?4, \
               gigabytes = quota_usage.gigabytes + ?5, \
               reserved_gigabytes = quota_usage.reserved_gigabytes + ?6";
    let [volumes, snapshots, gigabytes, reserved] =
        [usage.volumes, usage.snapshots, usage.gigabytes, usage.reserved_gigabytes]
            .map(|amount| sign * amount);
    tx.execute(sql, &[&project_id, &type_id, &volumes, &snapshots, &gigabytes, &reserved])
}
