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
        qos_specs_id: Option<String>,
        created_at: Timestamp,
    }
}

record! {
    /// The type that a project's volumes get if none is asked for
    #[table("default_types")]
    struct DefaultType {
        /// The project's
        id: String,
        type_id: String,
    }
}

impl VolumeType {
    /// The type that the first migration makes. An import replaces it with Cinder's of the same name.
    pub(crate) const DEFAULT_ID: &str = "00000000-0000-4000-8000-000000000001";
    pub(crate) const DEFAULT_NAME: &str = "__DEFAULT__";
    pub(crate) const ZONES_SPEC: &str = "RESKEY:availability_zones";

    /// Returns the type that volumes get if nobody has chosen another, and that nobody can delete
    pub(crate) fn built_in(tx: &Tx) -> Result<Self> {
        match tx.find(Self::DEFAULT_ID)? {
            Some(own) => Ok(own),
            None => {
                Self::named(tx, Self::DEFAULT_NAME)?.map_or_else(|| tx.get(Self::DEFAULT_ID), Ok)
            }
        }
    }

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
