use hyper::StatusCode;
use serde_json::json;

use super::{backups, encryption, groups, guards, hints, images, quotas, types, volume_views};
use crate::api::call::{Call, Owned, Reply};
use crate::api::fault::{Fault, Result};
use crate::api::fields::{Fields, LABELS};
use crate::model::backup::Backup;
use crate::model::{
    Group, Metadata, Operation, Pool, Snapshot, SnapshotStatus, Task, Usage, Volume,
};

/// Besides the labels
const FIELDS: &[&str] = &[
    "size",
    "metadata",
    "volume_type",
    "availability_zone",
    "snapshot_id",
    "source_volid",
    "imageRef",
    "image_id",
    "backup_id",
    "group_id",
];
/// Cinder's fields, with the features that they ask for
const UNSUPPORTED_FIELDS: &[(&str, &str)] = &[
    ("consistencygroup_id", "consistency groups; use group_id"),
    ("source_replica", "replication"),
    ("multiattach", "the field multiattach; use a type with multiattach=\"<is> True\""),
];

/// What a new volume copies
struct Source {
    /// The volume itself, or the snapshot's
    volume: Volume,
    size: i64,
    type_id: String,
    image_metadata: Metadata,
    encryption_key_id: Option<String>,
}

pub(in crate::api) fn create(call: &Call) -> Result<Reply> {
    let fields = call.fields("volume")?;
    refuse_unsupported(call, fields)?;
    if call.version < 47 && fields.is_set("backup_id") {
        return Err(Fault::bad_request("The field backup_id needs API version 3.47."));
    }
    let group = fields.uuid("group_id")?.map(|id| groups::find_available(call, &id)).transpose()?;
    let view = volume_views::view_alone(call, &begin(call, fields, group.as_ref())?)?;
    Ok(Reply::json(StatusCode::ACCEPTED, &json!({"volume": view})))
}

/// Records the volume that `fields` ask for, and begins to make it
pub(super) fn begin(call: &Call, fields: Fields, group: Option<&Group>) -> Result<Volume> {
    let (mut snapshot_id, source_volume_id) =
        (fields.uuid("snapshot_id")?, fields.uuid("source_volid")?);
    let image = fields.name("imageRef")?.or(fields.name("image_id")?);
    let backup_id = fields.uuid("backup_id")?;
    if [&snapshot_id, &source_volume_id, &image, &backup_id].into_iter().flatten().count() > 1 {
        return Err(Fault::bad_request(
            "Give only one of snapshot_id, source_volid, imageRef and backup_id.",
        ));
    }
    let backup: Option<Backup> = backup_id.map(|id| call.find(&id)).transpose()?;
    backup.iter().try_for_each(|backup| backups::check_restorable(call, backup))?;
    let mut image = image.map(|id_or_name| images::find(call, &id_or_name)).transpose()?;
    let image_type = image.as_ref().and_then(|it| it.image.property("cinder_img_volume_type"));
    if call.version >= 46
        && let Some(id) = image.as_ref().and_then(|it| it.image.boot_snapshot_id())
    {
        (snapshot_id, image) = (Some(id), None);
    }
    let source = find_source(call, snapshot_id.as_deref(), source_volume_id.as_deref())?;
    let size = match source.as_ref().map(|it| it.size).or(backup.as_ref().map(|it| it.size)) {
        Some(source_size) => size_of_copy(fields, source_size)?,
        None => fields.required("size", Fields::size)?,
    };
    let image = image.map(|image| image.source_for(call, size)).transpose()?;
    let volume_type = match (fields.name("volume_type")?, &source) {
        (Some(name_or_id), _) => types::find_by_name_or_id(call, &name_or_id)?,
        (None, Some(source)) => call.tx.get(&source.type_id)?,
        (None, None) if let Some(original) = encrypted_original(call, backup.as_ref())? => {
            call.tx.get(&original.type_id)?
        }
        // As in Cinder, an image may name a type that this cloud lacks.
        (None, None) => match image_type.map(|name| types::find_by_name_or_id(call, name)) {
            Some(Err(Fault { status: StatusCode::NOT_FOUND, .. })) | None => types::default(call)?,
            Some(outcome) => outcome?,
        },
    };
    let inherited_key_id = source
        .as_ref()
        .map(|it| &it.encryption_key_id)
        .or(backup.as_ref().map(|it| &it.encryption_key_id))
        .cloned();
    let (source, image_metadata) = source.map(|it| (it.volume, it.image_metadata)).unzip();
    let mut volume = Volume {
        metadata: fields.pairs("metadata")?.unwrap_or_default(),
        zone: choose_zone(call, fields.name("availability_zone")?, source.as_ref())?,
        is_bootable: source.as_ref().is_some_and(|source| source.is_bootable),
        backend: source.and_then(|source| source.backend),
        snapshot_id,
        source_volume_id,
        image_metadata: image_metadata.unwrap_or_default(),
        ..Volume::new(&call.caller.project_id, &call.caller.user_id, size, &volume_type)
    };
    if let Some(group) = group {
        volume.backend = volume.backend.or(group.backend.clone().filter(|_| backup.is_none()));
        groups::check_may_join(call, group, &volume)?;
        (volume.group_id, volume.zone) = (Some(group.id.clone()), group.zone.clone());
    }
    let hints = hints::read(call)?;
    fields.update_labels(&mut volume.name, &mut volume.description)?;

    let usage = Usage { volumes: 1, gigabytes: size, ..Usage::default() };
    quotas::admit(call, &volume.project_id, &volume_type, usage, Some(size))?;
    // Last of all, so that a request which is refused makes no key.
    let is_copy = inherited_key_id.is_some();
    volume.encryption_key_id = encryption::key_of_new_volume(call, &volume_type, inherited_key_id)?;
    call.tx.insert(&volume)?;
    if let Some(backup) = backup {
        backups::begin_restore(call, backup, &volume)?;
    } else {
        let task = Task::CreateVolume { tried: Vec::new(), image, hints };
        let key_token = encryption::lend_token(call, &volume).filter(|_| !is_copy);
        // Even a volume whose backend is settled must claim its room.
        let operation = Operation {
            key_token,
            backend: None,
            ..Operation::on_volume(task, &volume, &call.context)
        };
        call.outbox.begin(call.tx, operation, &volume)?;
    }
    Ok(volume)
}

/// Returns the volume of an encrypted backup, whose type a restored one gets by default
fn encrypted_original(call: &Call, backup: Option<&Backup>) -> Result<Option<Volume>> {
    let id = backup.filter(|it| it.encryption_key_id.is_some()).map(|it| &it.volume_id);
    Ok(id.map(|id| call.tx.find(id)).transpose()?.flatten())
}

fn refuse_unsupported(call: &Call, fields: Fields) -> Result<()> {
    if let Some((_, feature)) = UNSUPPORTED_FIELDS.iter().find(|(key, _)| fields.is_set(key)) {
        return Err(Fault::unsupported(feature));
    }

    // Until 3.53 Cinder takes any field, and clients rely on that.
    if call.version >= 53 { fields.allow_only(&[&LABELS, FIELDS].concat()) } else { Ok(()) }
}

fn find_source(
    call: &Call,
    snapshot_id: Option<&str>,
    volume_id: Option<&str>,
) -> Result<Option<Source>> {
    match (snapshot_id, volume_id) {
        (None, None) => Ok(None),
        (Some(id), _) => {
            let Snapshot {
                status,
                volume_id,
                size,
                type_id,
                image_metadata,
                encryption_key_id,
                ..
            } = call.find(id)?;
            guards::status_among(Snapshot::KIND, id, status, &[SnapshotStatus::Available])?;
            Ok(Some(Source {
                volume: call.tx.get(&volume_id)?,
                size,
                type_id,
                image_metadata,
                encryption_key_id,
            }))
        }
        (None, Some(id)) => {
            let volume: Volume = call.find(id)?;
            guards::can_be_copied(call, &volume)?;
            let (type_id, image_metadata) = (volume.type_id.clone(), volume.image_metadata.clone());
            let encryption_key_id = volume.encryption_key_id.clone();
            Ok(Some(Source {
                size: volume.size,
                type_id,
                image_metadata,
                encryption_key_id,
                volume,
            }))
        }
    }
}

fn size_of_copy(fields: Fields, source_size: i64) -> Result<i64> {
    let size = fields.size("size")?.unwrap_or(source_size);
    if size < source_size {
        return Err(Fault::bad_request(format!(
            "Invalid input received: Volume size {size} GiB cannot be smaller than its source's {source_size} GiB."
        )));
    }
    Ok(size)
}

/// Returns `None` to leave the choice to the scheduler
pub(super) fn choose_zone(
    call: &Call,
    asked: Option<String>,
    source: Option<&Volume>,
) -> Result<Option<String>> {
    let mut zones: Vec<_> = match source {
        Some(source) => vec![guards::pool(call, source)?.service.zone],
        None => Pool::all(call.tx)?.into_iter().map(|pool| pool.service.zone).collect(),
    };
    zones.sort();
    zones.dedup();
    match asked {
        // While no node has started, any zone may yet come.
        Some(zone) if zones.is_empty() || zones.contains(&zone) => Ok(Some(zone)),
        Some(zone) => Err(Fault::bad_request(format!(
            "Availability zone '{zone}' is invalid. This volume can be in: {}.",
            zones.join(", ")
        ))),
        None => Ok(zones.pop().filter(|_| zones.is_empty())),
    }
}
