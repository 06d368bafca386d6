//! What a compute host and its clients share: one declaration, so that they can't drift apart.

use arneb_rpc::{Exception, Timestamp};
use serde::{Deserialize, Serialize};

/// Not `compute`, so that the example never takes a real Nova's requests
pub(crate) const TOPIC: &str = "example-compute";

arneb_rpc::interface! {
    /// A host that runs instances
    #[rpc(client = ComputeClient, version = "1.1")]
    pub(crate) trait Compute {
        /// Starts an instance, or raises [`OutOfMemory`]
        call fn boot(name: String, memory_mib: u32) -> Instance;
        /// Returns the host's instances
        call fn list_instances() -> Vec<Instance>;
        /// Removes the instance of that name, if the host has one
        #[since = "1.1"]
        cast fn destroy(name: String);
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Instance {
    pub(crate) name: String,
    pub(crate) host: String,
    pub(crate) memory_mib: u32,
    pub(crate) booted_at: Timestamp,
}

/// Python rebuilds this as `compute_errors.OutOfMemory(message, host=..., free_mib=...)`
#[derive(Debug, thiserror::Error, Serialize, Deserialize)]
#[error("{host} has only {free_mib} MiB free")]
pub(crate) struct OutOfMemory {
    pub(crate) host: String,
    pub(crate) free_mib: u32,
}

impl Exception for OutOfMemory {
    const MODULE: &str = "compute_errors";
    const CLASS: &str = "OutOfMemory";
}
