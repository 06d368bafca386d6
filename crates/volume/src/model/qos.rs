use arneb_rpc::Timestamp;
use serde_json::{Map, Value};

use super::{Metadata, VolumeType};
use crate::db::{Result, Tx, record, text_enum};

text_enum! {
    /// Who enforces QoS specs
    enum Consumer {
        /// The hypervisor
        FrontEnd = "front-end",
        /// The storage
        BackEnd = "back-end",
        Both = "both",
    }
}

record! {
    /// Limits on the speed of the volumes of some types
    #[table("qos_specs")]
    struct QosSpecs {
        id: String,
        name: String,
        consumer: Consumer,
        specs: Metadata,
        created_at: Timestamp,
    }
}

/// The limits that can be given for each GiB, as `NAME_per_gb`
const SCALABLE: [&str; 6] = [
    "read_iops_sec",
    "read_bytes_sec",
    "write_iops_sec",
    "write_bytes_sec",
    "total_iops_sec",
    "total_bytes_sec",
];

impl QosSpecs {
    /// Returns what a hypervisor is to enforce on a volume of this type and size
    pub(crate) fn for_hypervisor(tx: &Tx, volume_type: &VolumeType, size: i64) -> Result<Value> {
        let qos = volume_type.qos_specs_id.as_ref().map(|id| tx.get::<Self>(id)).transpose()?;
        let Some(Self { mut specs, .. }) = qos.filter(|it| it.consumer != Consumer::BackEnd) else {
            return Ok(Value::Null);
        };
        let mut scaled = Map::new();
        for name in SCALABLE {
            let mut take = |end| specs.remove(&format!("{name}_{end}"))?.trim().parse::<i64>().ok();
            if let Some(per_gib) = take("per_gb") {
                let limit = per_gib.saturating_mul(size).max(take("per_gb_min").unwrap_or(0));
                scaled.insert(name.into(), limit.min(take("max").unwrap_or(limit)).into());
            }
        }
        Ok(specs.into_iter().map(|(key, value)| (key, Value::from(value))).chain(scaled).collect())
    }

    /// Whether a hypervisor takes the value of this key for a number
    pub(crate) fn is_numeric(key: &str) -> bool {
        SCALABLE.iter().chain(&["size_iops_sec"]).any(|name| key.starts_with(name))
    }
}
