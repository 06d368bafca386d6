//! RabbitMQ's feature flags, which clients and deployment tools check before they go on.
//!
//! They are those of the release that Arneb answers as, all enabled, and they switch nothing.

use axum::http::StatusCode;
use serde_json::json;

use crate::caller::{Administrator, Caller};
use crate::error::{Error, Result};
use crate::forms::Name;
use crate::listing::Listing;
use crate::request::{Path, Query};

/// What no node of that release runs without
const REQUIRED: &[&str] = &[
    "classic_mirrored_queue_version",
    "classic_queue_type_delivery_support",
    "direct_exchange_routing_v2",
    "drop_unroutable_metric",
    "empty_basic_get_metric",
    "feature_flags_v2",
    "implicit_default_bindings",
    "listener_records_in_ets",
    "maintenance_mode_status",
    "message_containers",
    "quorum_queue",
    "restart_streams",
    "stream_filtering",
    "stream_queue",
    "stream_sac_coordinator_unblock_group",
    "stream_single_active_consumer",
    "stream_update_config_command",
    "tracking_records_in_ets",
    "user_limits",
    "virtual_host_metadata",
];

/// What a new node of that release has enabled as well
const STABLE: &[&str] = &[
    "detailed_queues_endpoint",
    "khepri_db",
    "message_containers_deaths_v2",
    "quorum_queue_non_voters",
    "rabbit_exchange_type_local_random",
    "rabbitmq_4.0.0",
    "rabbitmq_4.1.0",
    "rabbitmq_4.2.0",
];

/// Each flag's name and stability
fn flags() -> impl Iterator<Item = (&'static str, &'static str)> {
    let required = REQUIRED.iter().map(|&name| (name, "required"));
    required.chain(STABLE.iter().map(|&name| (name, "stable")))
}

pub(super) async fn list(caller: Caller, listing: Query<Listing>) -> Result {
    let describe = |(name, stability)| {
        json!({
            "name": name,
            "desc": "A flag of RabbitMQ's, which switches nothing in Arneb",
            "doc_url": "",
            "state": "enabled",
            "stability": stability,
            "provided_by": "rabbit",
        })
    };
    listing.0.answer(caller, move |_: &Caller| Ok(flags().map(describe).collect())).await
}

pub(super) async fn enable(_: Administrator, Path(name): Path<Name>) -> Result<StatusCode> {
    let is_known = flags().any(|(known, _)| known == &*name);
    if is_known { Ok(StatusCode::NO_CONTENT) } else { Err(Error::bad("unsupported")) }
}
