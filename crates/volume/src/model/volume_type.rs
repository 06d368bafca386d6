use arneb_rpc::Timestamp;

use super::Metadata;
use crate::db::{Result, Tx, record};

record! {
    #[table("volume_types")]
    struct VolumeType {
        id: String,
        name: String,
        description: Option<String>,
        is_public: bool,
        extra_specs: Metadata,
        created_at: Timestamp,
    }
}

impl VolumeType {
    /// `__DEFAULT__`, which the first migration makes and nobody can delete
    pub(crate) const DEFAULT_ID: &str = "00000000-0000-4000-8000-000000000001";
    pub(crate) const ZONES_SPEC: &str = "RESKEY:availability_zones";

    pub(crate) fn named(tx: &Tx, name: &str) -> Result<Option<Self>> {
        Ok(tx.select("WHERE name = ?1", &[&name])?.pop())
    }

    pub(crate) fn spec(&self, key: &str) -> Option<&str> {
        self.extra_specs.get(key).map(String::as_str)
    }

    pub(crate) fn is_multiattach(&self) -> bool {
        self.spec("multiattach") == Some("<is> True")
    }

    pub(crate) fn allows_zone(&self, zone: &str) -> bool {
        self.spec(Self::ZONES_SPEC).is_none_or(|zones| zones.split(',').any(|it| it.trim() == zone))
    }

    /// The projects that may use it while it is private
    pub(crate) fn projects(&self, tx: &Tx) -> Result<Vec<String>> {
        tx.column("SELECT project_id FROM type_access WHERE type_id = ?1", &[&self.id])
    }
}
