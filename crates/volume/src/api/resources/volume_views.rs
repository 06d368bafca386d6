//! Showing and listing volumes.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use arneb_rpc::Timestamp;
use serde_json::{Value, json};

use crate::api::call::{Call, Reply};
use crate::api::fault::Result;
use crate::api::fields::{invalid, parse_flag};
use crate::api::listing::{self, Listing, in_scope};
use crate::db::Selection;
use crate::model::{
    Attachment, AttachmentStatus, ClusterMember, Operation, Pool, Volume, VolumeType,
};

/// It is a key of the metadata, since clients drop or refuse a field that Cinder lacks
const PROGRESS: &str = "arneb:progress";

pub(super) const LISTING: Listing<Volume> = Listing {
    collection: "volumes",
    sort_keys: &[
        ("name", "COALESCE(name, '')"),
        ("display_name", "COALESCE(name, '')"),
        ("status", "status"),
        ("size", "size"),
        ("availability_zone", "COALESCE(zone, '')"),
        ("bootable", "is_bootable"),
        ("host", "COALESCE(backend, '')"),
        ("project_id", "project_id"),
        ("user_id", "user_id"),
        ("volume_type_id", "type_id"),
        ("updated_at", "COALESCE(updated_at, 0)"),
    ],
    text_filters: &[
        ("id", "id"),
        ("name", "name"),
        ("display_name", "name"),
        ("description", "description"),
        ("status", "status"),
        ("availability_zone", "zone"),
        ("user_id", "user_id"),
        ("volume_type_id", "type_id"),
        ("snapshot_id", "snapshot_id"),
        ("source_volid", "source_volume_id"),
        ("group_id", "group_id"),
        ("migration_status", "migration_status"),
    ],
    filter,
};

pub(in crate::api) fn show(call: &Call, id: &str) -> Result<Reply> {
    let volume: Volume = call.find(id)?;
    let mut view = view_alone(call, &volume)?;
    add_details(call, &volume, &mut view)?;
    Ok(Reply::ok(json!({"volume": view})))
}

/// Only an administrator sees the targets of migrations
fn visible(call: &Call) -> Result<Selection<Volume>> {
    let mut selection = in_scope(call)?;
    if !call.is_admin() {
        selection.compare("COALESCE(target_of, '')", "=", &"");
    }
    Ok(selection)
}

pub(in crate::api) fn list(call: &Call) -> Result<Reply> {
    LISTING.page(call, visible(call)?)?.reply(|volume| {
        Ok(json!({"id": volume.id, "name": volume.name, "links": call.links("volumes", &volume.id)}))
    })
}

pub(in crate::api) fn list_in_detail(call: &Call) -> Result<Reply> {
    let listed = LISTING.page(call, visible(call)?)?;
    let mut types = Selection::<VolumeType>::all();
    let type_ids: BTreeSet<_> = listed.records.iter().map(|it| it.type_id.as_str()).collect();
    types.is_among("id", type_ids.into_iter());
    let type_names: HashMap<_, _> =
        types.fetch(call.tx)?.into_iter().map(|it| (it.id, it.name)).collect();
    let mut selection = Selection::<Attachment>::all();
    selection.is_among("volume_id", listed.records.iter().map(|it| it.id.as_str()));
    let mut attachments = HashMap::<_, Vec<_>>::new();
    for attachment in selection.fetch(call.tx)? {
        attachments.entry(attachment.volume_id.clone()).or_default().push(attachment);
    }
    let clusters = clusters(call)?;
    listed.reply(|volume| {
        let attachments = attachments.remove(&volume.id).unwrap_or_default();
        let mut view = view(call, volume, &type_names[&volume.type_id], &attachments, &clusters);
        add_details(call, volume, &mut view)?;
        Ok(view)
    })
}

pub(in crate::api) fn summary(call: &Call) -> Result<Reply> {
    call.since(12)?;
    let mut selection = visible(call)?;
    LISTING.apply_filters(call, &mut selection)?;
    let [count, size] = ["COUNT(*)", "SUM(size)"].map(|total| selection.total(call.tx, total));
    let mut summary = json!({"total_count": count?, "total_size": size?});
    if call.version >= 36 {
        let mut values = BTreeMap::<_, BTreeSet<_>>::new();
        selection.compare("metadata", "<>", &"{}");
        for (key, value) in selection.fetch(call.tx)?.into_iter().flat_map(|it| it.metadata) {
            values.entry(key).or_default().insert(value);
        }
        summary["metadata"] = json!(values);
    }
    Ok(Reply::ok(json!({"volume-summary": summary})))
}

pub(super) fn view_alone(call: &Call, volume: &Volume) -> Result<Value> {
    let volume_type: VolumeType = call.tx.get(&volume.type_id)?;
    Ok(view(call, volume, &volume_type.name, &volume.attachments(call.tx)?, &clusters(call)?))
}

/// Returns the backends that are clusters, if the caller is shown that
fn clusters(call: &Call) -> Result<Vec<String>> {
    Ok(if call.version >= 61 && call.is_admin() {
        ClusterMember::clusters(call.tx)?
    } else {
        Vec::new()
    })
}

fn migration_status(volume: &Volume) -> Value {
    match &volume.target_of {
        Some(source_id) => format!("target:{source_id}").into(),
        None => json!(volume.migration_status),
    }
}

fn view(
    call: &Call,
    volume: &Volume,
    type_name: &str,
    attachments: &[Attachment],
    clusters: &[String],
) -> Value {
    let is_clustered = volume.backend.as_ref().is_some_and(|it| clusters.contains(it));
    let attached =
        attachments.iter().filter(|it| it.status == AttachmentStatus::Attached).map(|it| {
            json!({
                "id": volume.id,
                "volume_id": volume.id,
                "attachment_id": it.id,
                "server_id": it.instance_id,
                "host_name": it.host_name.as_ref().filter(|_| call.is_admin()),
                "device": it.mountpoint,
                "attached_at": it.attached_at,
            })
        });
    let mut view = json!({
        "id": volume.id,
        "name": volume.name,
        "description": volume.description,
        "status": volume.status,
        "size": volume.size,
        "availability_zone": volume.zone,
        "volume_type": type_name,
        "metadata": volume.metadata,
        "attachments": attached.collect::<Value>(),
        "snapshot_id": volume.snapshot_id,
        "source_volid": volume.source_volume_id,
        "user_id": volume.user_id,
        "bootable": volume.is_bootable.to_string(),
        "multiattach": volume.is_multiattach,
        "encrypted": volume.encryption_key_id.is_some(),
        "replication_status": null,
        "consistencygroup_id": null,
        "created_at": volume.created_at,
        "updated_at": volume.updated_at,
        "links": call.links("volumes", &volume.id),
    });
    if let Some(is_read_only) = volume.read_only_flag {
        view["metadata"]["readonly"] = if is_read_only { "True" } else { "False" }.into();
    }
    if let Some(id) = volume.encryption_key_id.as_ref().filter(|_| call.version >= 64) {
        view["encryption_key_id"] = json!(id);
    }
    // Each with its first version, and whether it is for administrators alone
    let later_fields = [
        ("migration_status", 0, true, migration_status(volume)),
        ("group_id", 13, false, json!(volume.group_id)),
        ("provider_id", 21, true, Value::Null),
        ("service_uuid", 48, false, Value::Null),
        ("shared_targets", 48, false, false.into()),
        ("cluster_name", 61, true, json!(volume.host().filter(|_| is_clustered))),
        ("volume_type_id", 63, false, volume.type_id.as_str().into()),
        ("consumes_quota", 65, false, volume.target_of.is_none().into()),
    ];
    for (key, since, is_for_admins, value) in later_fields {
        if call.version >= since && (call.is_admin() || !is_for_admins) {
            view[key] = value;
        }
    }
    view
}

/// Cinder leaves these out of its answers to a create and an update
fn add_details(call: &Call, volume: &Volume, view: &mut Value) -> Result<()> {
    if !volume.image_metadata.is_empty() {
        view["volume_image_metadata"] = json!(volume.image_metadata);
    }
    let target = if volume.is_migrating() { volume.migration_target(call.tx)? } else { None };
    if (target.is_some() || !volume.status.follows_attachments())
        && let Some(operation) = Operation::of(call.tx, &target.as_ref().unwrap_or(volume).id)?
        && operation.moves_bytes()
    {
        view["metadata"][PROGRESS] = format!("{}%", operation.percent).into();
    }
    view["os-vol-tenant-attr:tenant_id"] = json!(volume.project_id);
    if call.is_admin() {
        view["os-vol-host-attr:host"] = json!(volume.host());
        view["os-vol-mig-status-attr:migstat"] = migration_status(volume);
        view["os-vol-mig-status-attr:name_id"] = json!(volume.name_id);
    }
    Ok(())
}

fn filter(call: &Call, selection: &mut Selection<Volume>, key: &str, value: &str) -> Result<bool> {
    match key {
        "metadata" => listing::require_metadata(call, selection, value)?,
        "bootable" => selection.require("is_bootable = ?", &parse_flag(key, value)?),
        "multiattach" => selection.require("is_multiattach = ?", &parse_flag(key, value)?),
        "consumes_quota" => selection.compare(
            "COALESCE(target_of, '')",
            if parse_flag(key, value)? { "=" } else { "<>" },
            &"",
        ),
        "size" => {
            selection.require(
                "size = ?",
                &value.parse::<i64>().map_err(|_| invalid(key, "an integer"))?,
            );
        }
        "host" if call.is_admin() => {
            let backend = Pool::backend_in(value);
            selection
                .require("backend = ? OR substr(backend, 1, length(?) + 1) = ? || '@'", &backend);
        }
        "created_at" if call.version >= 60 => compare_times(selection, "created_at", value)?,
        "updated_at" if call.version >= 60 => compare_times(selection, "updated_at", value)?,

        "glance_metadata" if call.version >= 4 => {
            for (name, wanted) in listing::pairs(key, value)? {
                selection.has_pair(call.tx, "image_metadata", &name, &wanted);
            }
        }

        _ => return Ok(false),
    }
    Ok(true)
}

/// Reads `gt:TIME,lte:TIME`
fn compare_times(
    selection: &mut Selection<Volume>,
    column: &'static str,
    text: &str,
) -> Result<()> {
    const OPERATORS: [(&str, &str); 6] =
        [("gt", ">"), ("gte", ">="), ("eq", "="), ("neq", "<>"), ("lt", "<"), ("lte", "<=")];
    let parse = |comparison: &str| {
        let (name, time) = comparison.split_once(':')?;
        let (_, operator) = OPERATORS.into_iter().find(|(known, _)| *known == name)?;
        let midnight = || format!("{time}T00:00:00").parse();
        Some((operator, time.parse::<Timestamp>().or_else(|_| midnight()).ok()?))
    };
    for comparison in text.splitn(OPERATORS.len(), ',') {
        let (operator, time) =
            parse(comparison).ok_or_else(|| invalid(column, "like gt:2030-01-31T12:00:00"))?;
        selection.compare(column, operator, &time);
    }
    Ok(())
}
