//! What users have: volumes, and all that belongs to them.

use std::collections::{HashMap, HashSet};

use serde_json::{Map, Value, json};

use super::Error;
use super::catalog::Catalog;
use super::rows::{Problem, Reader, Row};
use crate::driver::{ConnectionInfo, Connector};
use crate::model::backup::{Backup, BackupStatus};
use crate::model::{
    Attachment, AttachmentStatus, Connection, ConnectionState, Group, GroupSnapshot, Metadata,
    MigrationStatus, Pool, Snapshot, SnapshotStatus, Transfer, Volume, VolumeStatus,
    flag_from_text, new_id,
};
use crate::random;

/// Stands for the one key in `cinder.conf`, with which Cinder can do without Barbican
const FIXED_KEY_ID: &str = "00000000-0000-0000-0000-000000000000";

type Pairs = HashMap<String, Metadata>;

pub(super) struct Holdings {
    pub(super) groups: Vec<Group>,
    pub(super) group_snapshots: Vec<GroupSnapshot>,
    pub(super) volumes: Vec<Volume>,
    pub(super) snapshots: Vec<Snapshot>,
    pub(super) attachments: Vec<Attachment>,
    pub(super) connections: Vec<Connection>,
    pub(super) transfers: Vec<Transfer>,
    pub(super) backups: Vec<Backup>,
    /// By a volume's id, the format that Cinder has noted for its file
    pub(super) formats: HashMap<String, String>,
}

/// The volumes by their ids
struct Index<'a> {
    taken: HashMap<&'a str, &'a Volume>,
    /// Those too that have a problem. What belongs to them need not be named as well.
    live: HashSet<String>,
    /// The iSCSI export of those that have one
    exports: HashMap<String, ConnectionInfo>,
}

impl Holdings {
    pub(super) fn read(reader: &mut Reader, catalog: &Catalog) -> Result<Self, Error> {
        let (groups, group_snapshots) = super::groups::read(reader, catalog)?;
        let mut metadata = reader.pairs("volume_metadata", "volume_id key value")?;
        let mut admin_metadata = reader.pairs("volume_admin_metadata", "volume_id key value")?;
        let mut image_metadata = reader.pairs("volume_glance_metadata", "volume_id key value")?;
        let (mut live, mut exports, mut formats) = (HashSet::new(), HashMap::new(), HashMap::new());
        let group_ids = HashSet::<_>::from_iter(groups.iter().map(|it| &it.id));
        let volumes = reader.table("volumes", VOLUME_COLUMNS, |row| {
            let id = row.id("id")?.unwrap_or_default();
            live.insert(id.clone());
            exports.extend(iscsi_export(row).map(|it| (id.clone(), it)));
            let mut noted = admin_metadata.remove(&id).unwrap_or_default();
            formats.extend(noted.remove("format").map(|it| (id.clone(), it)));
            Ok(Volume {
                metadata: metadata.remove(&id).unwrap_or_default(),
                image_metadata: image_metadata.remove(&id).unwrap_or_default(),
                read_only_flag: noted.get("readonly").and_then(|it| flag_from_text(it)),
                group_id: row.name("group_id").filter(|id| group_ids.contains(id)),
                ..volume(row, id, catalog)?
            })
        })?;
        let index =
            Index { taken: volumes.iter().map(|it| (&*it.id, it)).collect(), live, exports };
        let snapshots = read_snapshots(reader, &index, catalog, &group_snapshots)?;
        let attached =
            reader.table("volume_attachment", ATTACHMENT_COLUMNS, |row| attachment(row, &index))?;
        let (attachments, connections): (_, Vec<_>) = attached.into_iter().flatten().unzip();
        let columns = "id volume_id display_name salt crypt_hash no_snapshots created_at";
        let transfers = reader
            .table("transfers", columns, |row| transfer(row, &index))?
            .into_iter()
            .flatten()
            .collect();
        let mut metadata = reader.pairs("backup_metadata", "backup_id key value")?;
        let backups = reader.table("backups", BACKUP_COLUMNS, |row| backup(row, &mut metadata))?;
        let connections = connections.into_iter().flatten().collect();
        Ok(Self {
            groups,
            group_snapshots,
            volumes,
            snapshots,
            attachments,
            connections,
            transfers,
            backups,
            formats,
        })
    }
}

impl Index<'_> {
    /// Returns `None` if the row's volume has a problem of its own
    fn volume_of(&self, row: &Row) -> Result<Option<&Volume>, Problem> {
        let id = row.required("volume_id")?;
        match self.taken.get(&*id) {
            None if !self.live.contains(&id) => Err(format!("its volume {id} is deleted")),
            found => Ok(found.copied()),
        }
    }
}

const VOLUME_COLUMNS: &str = "id _name_id project_id user_id size host cluster_name availability_zone status \
    migration_status replication_status display_name display_description volume_type_id snapshot_id source_volid \
    group_id consistencygroup_id bootable multiattach encryption_key_id provider_location provider_auth created_at updated_at";

fn volume(row: &Row, id: String, catalog: &Catalog) -> Result<Volume, Problem> {
    use VolumeStatus::{
        Available, AwaitingTransfer, Error, ErrorDeleting, ErrorExtending, ErrorManaging,
        ErrorRestoring, InUse, Maintenance, Reserved,
    };
    let lasting = [
        Available,
        Reserved,
        InUse,
        AwaitingTransfer,
        Maintenance,
        Error,
        ErrorDeleting,
        ErrorExtending,
        ErrorRestoring,
        ErrorManaging,
    ];
    let migration_status = match row.name("migration_status").as_deref() {
        None | Some("none") => None,
        Some(text @ ("success" | "error")) => MigrationStatus::parse(text),
        Some(text) => {
            return Err(format!("a migration is under way ({text}). Let Cinder finish that"));
        }
    };
    if row.name("replication_status").is_some_and(|it| it != "disabled" && it != "not-capable") {
        return Err("it is replicated, and Arneb does not support replication".into());
    } else if row.name("consistencygroup_id").is_some() {
        return Err(
            "it is in a consistency group, and Arneb has only their successors, groups".into()
        );
    }
    let type_id = row.required("volume_type_id")?;
    let volume_type = catalog
        .types
        .iter()
        .find(|it| it.id == type_id)
        .ok_or_else(|| format!("its type {type_id} is deleted"))?;
    let (size, backend) = (row.integer("size")?.unwrap_or(0), backend(row));
    Ok(Volume {
        name_id: row.id("_name_id")?.filter(|it| *it != id),
        id,
        name: row.text("display_name"),
        description: row.text("display_description"),
        status: row.status("status", VolumeStatus::parse, &lasting)?,
        zone: row.text("availability_zone"),
        claimed_gib: if backend.is_some() { size } else { 0 },
        backend,
        snapshot_id: row.name("snapshot_id"),
        source_volume_id: row.name("source_volid"),
        is_bootable: row.flag("bootable"),
        is_multiattach: row.flag("multiattach"),
        migration_status,
        encryption_key_id: key_id(row)?,
        created_at: row.created_at()?,
        updated_at: row.time("updated_at")?,
        ..Volume::new(
            &row.required("project_id")?,
            &row.text("user_id").unwrap_or_default(),
            size,
            volume_type,
        )
    })
}

/// The nodes of a cluster share its name
pub(super) fn backend(row: &Row) -> Option<String> {
    row.name("cluster_name").or(row.name("host")).map(|it| Pool::backend_in(&it).into())
}

fn key_id(row: &Row) -> Result<Option<String>, Problem> {
    match row.id("encryption_key_id")? {
        Some(id) if id == FIXED_KEY_ID => {
            Err("it is encrypted with a fixed_key. Let Cinder move its keys to Barbican".into())
        }
        id => Ok(id),
    }
}

/// Reads `IP:PORT[;IP:PORT],TID IQN LUN` and `CHAP USER SECRET`
fn iscsi_export(row: &Row) -> Option<ConnectionInfo> {
    let words = |column| <[&str; 3]>::try_from(Vec::from_iter(row.get(column)?.split(' '))).ok();
    let ([portals, iqn, lun], [method, user, secret]) =
        (words("provider_location")?, words("provider_auth")?);
    let data = json!({
        "target_portal": portals.split([';', ',']).next(),
        "target_iqn": iqn,
        "target_lun": lun.parse::<u32>().ok()?,
        "auth_method": method,
        "auth_username": user,
        "auth_password": secret,
    });
    Some(ConnectionInfo { driver_volume_type: "iscsi".into(), data })
}

fn read_snapshots(
    reader: &mut Reader,
    index: &Index,
    catalog: &Catalog,
    group_snapshots: &[GroupSnapshot],
) -> Result<Vec<Snapshot>, Error> {
    let mut metadata = reader.pairs("snapshot_metadata", "snapshot_id key value")?;
    let mut image_metadata = reader.pairs("volume_glance_metadata", "snapshot_id key value")?;
    let columns = "id volume_id project_id user_id status progress volume_size volume_type_id display_name \
        display_description group_snapshot_id encryption_key_id created_at updated_at";
    let group_ids = HashSet::<_>::from_iter(group_snapshots.iter().map(|it| &it.id));
    let snapshots = reader.table("snapshots", columns, |row| {
        use SnapshotStatus::{Available, Error, ErrorDeleting};
        let Some(volume) = index.volume_of(row)? else { return Ok(None) };
        let (id, size) =
            (row.id("id")?.unwrap_or_default(), row.integer("volume_size")?.unwrap_or(volume.size));
        let type_id =
            row.name("volume_type_id").filter(|id| catalog.types.iter().any(|it| it.id == *id));
        Ok(Some(Snapshot {
            project_id: row.required("project_id")?,
            name: row.text("display_name"),
            description: row.text("display_description"),
            metadata: metadata.remove(&id).unwrap_or_default(),
            image_metadata: image_metadata.remove(&id).unwrap_or_default(),
            status: row.status(
                "status",
                SnapshotStatus::parse,
                &[Available, Error, ErrorDeleting],
            )?,
            progress: row.text("progress").unwrap_or_default(),
            size,
            claimed_gib: size,
            type_id: type_id.unwrap_or(volume.type_id.clone()),
            group_snapshot_id: row.name("group_snapshot_id").filter(|id| group_ids.contains(id)),
            encryption_key_id: key_id(row)?,
            created_at: row.created_at()?,
            updated_at: row.time("updated_at")?,
            id,
            ..Snapshot::new(volume, &row.text("user_id").unwrap_or_default())
        }))
    });
    Ok(snapshots?.into_iter().flatten().collect())
}

const ATTACHMENT_COLUMNS: &str = "id volume_id instance_uuid attached_host mountpoint attach_time attach_status \
    attach_mode connector connection_info created_at";

/// A connection keeps what Nova was told, by which an exporter finds its live target
fn attachment(
    row: &Row,
    index: &Index,
) -> Result<Option<(Attachment, Option<Connection>)>, Problem> {
    if row.get("attach_status") == Some("detached") {
        return Ok(None);
    }
    let Some(volume) = index.volume_of(row)? else { return Ok(None) };
    let attachment = Attachment {
        id: row.required("id")?,
        volume_id: volume.id.clone(),
        project_id: volume.project_id.clone(),
        instance_id: row.name("instance_uuid"),
        host_name: row.text("attached_host"),
        mountpoint: row.text("mountpoint"),
        status: row.status(
            "attach_status",
            AttachmentStatus::parse,
            &[AttachmentStatus::Reserved, AttachmentStatus::Attached],
        )?,
        is_read_only: row.get("attach_mode") == Some("ro"),
        created_at: row.created_at()?,
        attached_at: row.time("attach_time")?,
    };
    let told = row.get("connection_info").and_then(|text| {
        let mut data: Map<_, _> = serde_json::from_str(text).ok()?;
        let Value::String(driver_volume_type) = data.remove("driver_volume_type")? else {
            return None;
        };
        Some(ConnectionInfo {
            driver_volume_type,
            data: data.remove("data").unwrap_or(data.into()),
        })
    });
    // Of an attachment that the older actions made, only its volume tells.
    let older =
        index.exports.get(&volume.id).filter(|_| attachment.status == AttachmentStatus::Attached);
    let connector: Connector =
        row.get("connector").and_then(|it| serde_json::from_str(it).ok()).unwrap_or_default();
    let connection = told.or(older.cloned()).map(|info| Connection {
        id: new_id(),
        volume_id: volume.id.clone(),
        backend: volume.backend.clone().unwrap_or_default(),
        attachment_id: Some(attachment.id.clone()),
        initiator: connector.initiator.clone().or(connector.host.clone()),
        connector,
        secret: hex::encode(random::<16>()),
        is_read_only: attachment.is_read_only,
        state: ConnectionState::Open,
        info: Some(info),
    });
    Ok(Some((attachment, connection)))
}

/// One whose volume has been reset or deleted can never be accepted, and is left out
fn transfer(row: &Row, index: &Index) -> Result<Option<Transfer>, Problem> {
    let volume = index.volume_of(row).ok().flatten();
    let Some(volume) = volume.filter(|it| it.status == VolumeStatus::AwaitingTransfer) else {
        return Ok(None);
    };
    if volume.encryption_key_id.is_some() {
        return Err(
            "its volume is encrypted, and Arneb cannot transfer a key. Accept or delete it first"
                .into(),
        );
    }
    Ok(Some(Transfer {
        id: row.required("id")?,
        volume_id: volume.id.clone(),
        project_id: volume.project_id.clone(),
        name: row.text("display_name"),
        salt: row.required("salt")?,
        key_hash: row.required("crypt_hash")?,
        leaves_snapshots: row.flag("no_snapshots"),
        created_at: row.created_at()?,
    }))
}

const BACKUP_COLUMNS: &str = "id project_id user_id volume_id snapshot_id parent_id display_name display_description \
    status fail_reason size availability_zone service container service_metadata object_count encryption_key_id \
    restore_volume_id data_timestamp created_at updated_at";

fn backup(row: &Row, metadata: &mut Pairs) -> Result<Backup, Problem> {
    use BackupStatus::{Available, Error, ErrorDeleting};
    let id = row.required("id")?;
    let backup = Backup {
        project_id: row.required("project_id")?,
        user_id: row.text("user_id").unwrap_or_default(),
        name: row.text("display_name"),
        description: row.text("display_description"),
        metadata: metadata.remove(&id).unwrap_or_default(),
        status: row.status("status", BackupStatus::parse, &[Available, Error, ErrorDeleting])?,
        fail_reason: row.text("fail_reason"),
        size: row.integer("size")?.unwrap_or(0),
        volume_id: row.required("volume_id")?,
        snapshot_id: row.name("snapshot_id"),
        parent_id: row.name("parent_id"),
        zone: row.text("availability_zone"),
        service: row.text("service").unwrap_or_default(),
        container: row.name("container"),
        service_metadata: row.name("service_metadata"),
        object_count: row.integer("object_count")?.unwrap_or(0),
        host: None,
        encryption_key_id: key_id(row)?,
        restore_volume_id: row.name("restore_volume_id"),
        token: None,
        delete_due_at: None,
        data_timestamp: row.time("data_timestamp")?.unwrap_or(row.created_at()?),
        created_at: row.created_at()?,
        updated_at: row.time("updated_at")?,
        id,
    };
    match backup.place() {
        Err(problem) if backup.status == Available => Err(problem.into()),
        _ => Ok(backup),
    }
}
