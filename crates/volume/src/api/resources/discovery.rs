//! What clients read to learn what the API can do.

use hyper::StatusCode;
use serde_json::{Value, json};

use super::{
    attachments, backups, group_snapshots, groups, messages, snapshots, types, volume_views,
};
use crate::api::call::{Call, Reply};
use crate::api::fault::Result;
use crate::api::listing::Listing;
use crate::api::version;

/// When Cinder added the last microversion that is served here
const UPDATED: &str = "2023-08-31T00:00:00Z";

/// Cinder's names and aliases
const EXTENSIONS: &[(&str, &str, &str)] = &[
    ("AdminActions", "os-admin-actions", "Reset a status, and delete or detach by force."),
    ("AvailabilityZones", "os-availability-zone", "List zones."),
    ("Backups", "backups", "Back volumes up, and restore them."),
    ("Capabilities", "capabilities", "Describe a backend."),
    (
        "Extended_snapshot_attributes",
        "os-extended-snapshot-attributes",
        "Show a snapshot's project and progress.",
    ),
    ("Hosts", "os-hosts", "List hosts, and what they hold."),
    ("Qos_specs_manage", "qos-specs", "Limit the speed of a type's volumes."),
    ("QuotaClasses", "os-quota-class-sets", "Set default quotas."),
    ("Quotas", "os-quota-sets", "Set a project's quotas."),
    ("Scheduler_stats", "scheduler-stats", "List pools."),
    ("SchedulerHints", "OS-SCH-HNT", "Put a volume beside others, or apart from them."),
    ("Services", "os-services", "List, disable and freeze services."),
    ("SnapshotActions", "os-snapshot-actions", "Report a snapshot's progress."),
    ("SnapshotManage", "os-snapshot-manage", "Take over a snapshot that the storage has."),
    ("SnapshotUnmanage", "os-snapshot-unmanage", "Forget a snapshot, and keep its data."),
    ("TypesExtraSpecs", "os-types-extra-specs", "Set a type's extra specs."),
    ("TypesManage", "os-types-manage", "Create, change and delete types."),
    ("UsedLimits", "os-used-limits", "Show usage beside limits."),
    ("VolumeActions", "os-volume-actions", "Attach, detach, extend and retype volumes."),
    (
        "VolumeEncryptionMetadata",
        "os-volume-encryption-metadata",
        "Show how a volume is encrypted.",
    ),
    ("VolumeHostAttribute", "os-vol-host-attr", "Show a volume's host."),
    ("VolumeImageMetadata", "os-vol-image-meta", "Show and set what a volume keeps of its image."),
    ("VolumeManage", "os-volume-manage", "Take over a volume that the storage has."),
    ("VolumeMigStatusAttribute", "os-vol-mig-status-attr", "Show how a migration stands."),
    ("VolumeTenantAttribute", "os-vol-tenant-attr", "Show a volume's project."),
    ("VolumeTransfer", "os-volume-transfer", "Give a volume to another project."),
    ("VolumeTypeAccess", "os-volume-type-access", "Keep a type to some projects."),
    ("VolumeTypeEncryption", "encryption", "Have a type's volumes encrypted."),
    ("VolumeUnmanage", "os-volume-unmanage", "Forget a volume, and keep its data."),
];

pub(in crate::api) fn versions(status: StatusCode, base_url: &str) -> Reply {
    let version = json!({
        "id": "v3.0",
        "status": "CURRENT",
        "min_version": "3.0",
        "version": format!("3.{}", version::LATEST),
        "updated": UPDATED,
        "links": [{"rel": "self", "href": format!("{base_url}/v3/")}],
        "media-types": [
            {"base": "application/json", "type": "application/vnd.openstack.volume+json;version=3"},
        ],
    });
    Reply::json(status, &json!({"versions": [version]}))
}

pub(in crate::api) fn extensions() -> Reply {
    let views = EXTENSIONS.iter().map(|(name, alias, description)| {
        json!({"name": name, "alias": alias, "description": description, "updated": UPDATED, "links": []})
    });
    Reply::ok(json!({"extensions": views.collect::<Value>()}))
}

pub(in crate::api) fn resource_filters(call: &Call) -> Result<Reply> {
    fn with<R>(listing: Listing<R>, others: &[&'static str]) -> Vec<&'static str> {
        listing.text_filters.iter().map(|&(key, _)| key).chain(others.iter().copied()).collect()
    }
    call.since(33)?;
    let of_volumes = [
        "metadata",
        "glance_metadata",
        "bootable",
        "multiattach",
        "size",
        "created_at",
        "updated_at",
        "consumes_quota",
    ];
    let resources = [
        ("volume", with(volume_views::LISTING, &of_volumes)),
        (
            "snapshot",
            with(snapshots::LISTING, &["metadata", "availability_zone", "consumes_quota"]),
        ),
        ("backup", with(backups::LISTING, &["metadata"])),
        ("group", with(groups::LISTING, &[])),
        ("group_snapshot", with(group_snapshots::LISTING, &[])),
        ("attachment", with(attachments::LISTING, &[])),
        ("message", with(messages::LISTING, &["message_level"])),
        ("volume_type", with(types::LISTING, &["is_public", "extra_specs"])),
        ("pool", vec!["name", "volume_type"]),
    ];
    let asked = resources
        .iter()
        .filter(|(name, _)| call.parameter("resource").is_none_or(|it| it == *name));
    let views = asked.map(|(name, filters)| json!({"resource": name, "filters": filters}));
    Ok(Reply::ok(json!({"resource_filters": views.collect::<Value>()})))
}
