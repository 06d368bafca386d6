//! Limits. A project's own come first, then those of the class `default`, then the built-in ones.

use std::collections::HashMap;

use super::Usage;
use crate::db::{Result, Tx, text_enum};

pub(crate) const UNLIMITED: i64 = -1;
/// Stands for the type's id in a limit that covers all types
pub(crate) const ALL_TYPES: &str = "";

text_enum! {
    #[derive(Hash)]
    enum Resource {
        Volumes = "volumes",
        Snapshots = "snapshots",
        Gigabytes = "gigabytes",
        PerVolumeGigabytes = "per_volume_gigabytes",
        Backups = "backups",
        BackupGigabytes = "backup_gigabytes",
        Groups = "groups",
    }
}

impl Resource {
    /// These also have a limit for each type
    pub(crate) const BY_TYPE: [Self; 3] = [Self::Volumes, Self::Snapshots, Self::Gigabytes];
    pub(crate) const OTHERS: [Self; 4] =
        [Self::PerVolumeGigabytes, Self::Backups, Self::BackupGigabytes, Self::Groups];

    /// Returns how much is in use, and how much is reserved
    pub(crate) fn share_of(self, usage: Usage) -> (i64, i64) {
        match self {
            Self::Volumes => (usage.volumes, 0),
            Self::Snapshots => (usage.snapshots, 0),
            Self::Gigabytes => (usage.gigabytes, usage.reserved_gigabytes),
            Self::PerVolumeGigabytes | Self::Backups | Self::BackupGigabytes | Self::Groups => {
                (0, 0)
            }
        }
    }

    fn built_in_limit(self) -> i64 {
        match self {
            Self::Volumes | Self::Snapshots | Self::Backups | Self::Groups => 10,
            Self::Gigabytes | Self::BackupGigabytes => 1000,
            Self::PerVolumeGigabytes => UNLIMITED,
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Owner<'a> {
    Project(&'a str),
    Class(&'a str),
}

impl<'a> Owner<'a> {
    pub(crate) const DEFAULT: Self = Self::Class("default");

    pub(crate) fn limits(self, tx: &Tx) -> Result<Limits> {
        let sql = "SELECT resource, type_id, hard_limit FROM quota_limits \
                   WHERE is_class = ?1 AND owner = ?2";
        let mut limits = HashMap::new();
        for (is_class, owner) in [Self::DEFAULT.key(), self.key()] {
            for mut row in tx.rows(sql, &[&is_class, &owner])? {
                limits
                    .insert((row.take("resource")?, row.take("type_id")?), row.take("hard_limit")?);
            }
        }
        Ok(Limits(limits))
    }

    pub(crate) fn has_set(self, tx: &Tx, resource: Resource, type_id: &str) -> Result<bool> {
        let sql = "SELECT hard_limit FROM quota_limits \
                   WHERE is_class = ?1 AND owner = ?2 AND resource = ?3 AND type_id = ?4";
        let (is_class, owner) = self.key();
        Ok(!tx.rows(sql, &[&is_class, &owner, &resource, &type_id])?.is_empty())
    }

    pub(crate) fn set(self, tx: &Tx, resource: Resource, type_id: &str, limit: i64) -> Result<()> {
        let sql = "INSERT INTO quota_limits VALUES (?1, ?2, ?3, ?4, ?5) \
                   ON CONFLICT (is_class, owner, resource, type_id) DO UPDATE SET hard_limit = ?5";
        let (is_class, owner) = self.key();
        tx.execute(sql, &[&is_class, &owner, &resource, &type_id, &limit])
    }

    pub(crate) fn clear(self, tx: &Tx) -> Result<()> {
        let (is_class, owner) = self.key();
        tx.execute(
            "DELETE FROM quota_limits WHERE is_class = ?1 AND owner = ?2",
            &[&is_class, &owner],
        )
    }

    fn key(self) -> (bool, &'a str) {
        match self {
            Self::Project(id) => (false, id),
            Self::Class(name) => (true, name),
        }
    }
}

pub(crate) struct Limits(HashMap<(Resource, String), i64>);

impl Limits {
    pub(crate) fn get(&self, resource: Resource, type_id: &str) -> i64 {
        let unset = if type_id == ALL_TYPES { resource.built_in_limit() } else { UNLIMITED };
        self.0.get(&(resource, type_id.into())).copied().unwrap_or(unset)
    }
}
