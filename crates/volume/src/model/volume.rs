use arneb_rpc::Timestamp;

use super::{
    Attachment, AttachmentStatus, Connection, ImageSource, Metadata, MigrationStatus, Pool,
    VolumeType, ledger, new_id,
};
use crate::db::{Result, Tx, record, text_enum};

text_enum! {
    enum VolumeStatus {
        Creating = "creating",
        Available = "available",
        Reserved = "reserved",
        Attaching = "attaching",
        InUse = "in-use",
        Detaching = "detaching",
        Extending = "extending",
        Reverting = "reverting",
        Downloading = "downloading",
        Uploading = "uploading",
        BackingUp = "backing-up",
        RestoringBackup = "restoring-backup",
        Deleting = "deleting",
        AwaitingTransfer = "awaiting-transfer",
        Maintenance = "maintenance",
        Retyping = "retyping",
        Error = "error",
        ErrorDeleting = "error_deleting",
        ErrorExtending = "error_extending",
        ErrorRestoring = "error_restoring",
        ErrorManaging = "error_managing",
    }
}

text_enum! {
    enum SnapshotStatus {
        Creating = "creating",
        Available = "available",
        Restoring = "restoring",
        BackingUp = "backing-up",
        Deleting = "deleting",
        Error = "error",
        ErrorDeleting = "error_deleting",
        ErrorManaging = "error_managing",
    }
}

record! {
    #[table("volumes", on_change = ledger::post)]
    struct Volume {
        id: String,
        project_id: String,
        user_id: String,
        name: Option<String>,
        description: Option<String>,
        metadata: Metadata,
        status: VolumeStatus,
        /// In GiB
        size: i64,
        /// What an extension will make it; quota is reserved for the difference
        new_size: Option<i64>,
        type_id: String,
        zone: Option<String>,
        /// `HOST@BACKEND`. Without one, no storage holds anything of this volume.
        backend: Option<String>,
        /// What the scheduler has granted it in the backend's pool
        claimed_gib: i64,
        snapshot_id: Option<String>,
        source_volume_id: Option<String>,
        group_id: Option<String>,
        is_bootable: bool,
        /// What it keeps of the image that it came from, which Nova boots by
        image_metadata: Metadata,
        /// None until somebody sets it, and only then does the metadata show it
        read_only_flag: Option<bool>,
        is_multiattach: bool,
        /// The id in its disk's name, if a migration has made that another than its own
        name_id: Option<String>,
        migration_status: Option<MigrationStatus>,
        /// The volume whose migration it serves. It then takes no quota, and users don't see it.
        target_of: Option<String>,
        /// Its key in Barbican, which its snapshots, clones and backups share
        encryption_key_id: Option<String>,
        created_at: Timestamp,
        updated_at: Option<Timestamp>,
    }
}

record! {
    #[table("snapshots", on_change = ledger::post)]
    struct Snapshot {
        id: String,
        volume_id: String,
        group_snapshot_id: Option<String>,
        project_id: String,
        user_id: String,
        name: Option<String>,
        description: Option<String>,
        metadata: Metadata,
        status: SnapshotStatus,
        progress: String,
        /// The volume's size, type and image metadata when it was taken
        size: i64,
        type_id: String,
        image_metadata: Metadata,
        encryption_key_id: Option<String>,
        backend: String,
        claimed_gib: i64,
        created_at: Timestamp,
        updated_at: Option<Timestamp>,
    }
}

impl VolumeStatus {
    /// Whether the attachments alone decide this status
    pub(crate) fn follows_attachments(self) -> bool {
        matches!(
            self,
            Self::Available | Self::Reserved | Self::Attaching | Self::InUse | Self::Detaching
        )
    }
}

impl Volume {
    /// Returns a blank one that is yet to be made
    pub(crate) fn new(
        project_id: &str,
        user_id: &str,
        size: i64,
        volume_type: &VolumeType,
    ) -> Self {
        Self {
            id: new_id(),
            project_id: project_id.into(),
            user_id: user_id.into(),
            name: None,
            description: None,
            metadata: Metadata::new(),
            status: VolumeStatus::Creating,
            size,
            new_size: None,
            type_id: volume_type.id.clone(),
            zone: None,
            backend: None,
            claimed_gib: 0,
            snapshot_id: None,
            source_volume_id: None,
            group_id: None,
            is_bootable: false,
            image_metadata: Metadata::new(),
            read_only_flag: None,
            is_multiattach: volume_type.is_multiattach(),
            name_id: None,
            migration_status: None,
            target_of: None,
            encryption_key_id: None,
            created_at: Timestamp::now(),
            updated_at: None,
        }
    }

    /// The id by which drivers know it
    pub(crate) fn disk_id(&self) -> &str {
        self.name_id.as_ref().unwrap_or(&self.id)
    }

    pub(crate) fn save(&mut self, tx: &Tx) -> Result<()> {
        self.updated_at = Some(Timestamp::now());
        tx.update(self)
    }

    pub(crate) fn save_as(&mut self, tx: &Tx, status: VolumeStatus) -> Result<()> {
        self.status = status;
        self.save(tx)
    }

    /// Saves it with the status that its attachments give it
    pub(crate) fn save_at_rest(&mut self, tx: &Tx) -> Result<()> {
        self.save_as(tx, self.status_at_rest(tx)?)
    }

    /// Whether `os-reserve` holds it for one more client, of which the status is the only record
    pub(crate) fn awaits_another_client(&self, tx: &Tx) -> Result<bool> {
        Ok(self.is_multiattach
            && self.status == VolumeStatus::Attaching
            && self.status_at_rest(tx)? != VolumeStatus::Attaching)
    }

    fn status_at_rest(&self, tx: &Tx) -> Result<VolumeStatus> {
        let attachments = self.attachments(tx)?;
        let by_precedence = [
            (AttachmentStatus::Attached, VolumeStatus::InUse),
            (AttachmentStatus::Attaching, VolumeStatus::Attaching),
            (AttachmentStatus::Detaching, VolumeStatus::Detaching),
            (AttachmentStatus::Reserved, VolumeStatus::Reserved),
        ];
        let found = by_precedence
            .into_iter()
            .find(|(wanted, _)| attachments.iter().any(|it| it.status == *wanted));
        Ok(found.map_or(VolumeStatus::Available, |(_, status)| status))
    }

    /// To be called when an attachment has changed. An operation or an error keeps its status.
    pub(crate) fn follow_attachments(&mut self, tx: &Tx) -> Result<()> {
        if self.status.follows_attachments() { self.save_at_rest(tx) } else { Ok(()) }
    }

    /// Gives back the quota and the space that an extension holds
    pub(crate) fn drop_extension(&mut self) {
        self.new_size = None;
        self.claimed_gib = self.claimed_gib.min(self.size);
    }

    /// Notes that it now holds this image
    pub(crate) fn take_after(&mut self, image: &ImageSource) {
        self.image_metadata = image.metadata.clone();
        self.is_bootable = true;
    }

    pub(crate) fn is_read_only(&self) -> bool {
        self.read_only_flag == Some(true)
    }

    /// `HOST@BACKEND#POOL`
    pub(crate) fn host(&self) -> Option<String> {
        self.backend.as_deref().map(Pool::full_name)
    }

    /// Oldest first
    pub(crate) fn snapshots(&self, tx: &Tx) -> Result<Vec<Snapshot>> {
        tx.select("WHERE volume_id = ?1 ORDER BY created_at", &[&self.id])
    }

    pub(crate) fn attachments(&self, tx: &Tx) -> Result<Vec<Attachment>> {
        tx.select("WHERE volume_id = ?1 ORDER BY created_at", &[&self.id])
    }

    pub(crate) fn connections(&self, tx: &Tx) -> Result<Vec<Connection>> {
        tx.select("WHERE volume_id = ?1", &[&self.id])
    }

    /// Whether somebody may be writing to it, whatever its status has been reset to
    pub(crate) fn is_attached(&self, tx: &Tx) -> Result<bool> {
        Ok(!self.attachments(tx)?.is_empty() || !self.connections(tx)?.is_empty())
    }
}

impl Snapshot {
    /// Returns one that is yet to be taken
    pub(crate) fn new(volume: &Volume, user_id: &str) -> Self {
        Self {
            id: new_id(),
            volume_id: volume.id.clone(),
            group_snapshot_id: None,
            project_id: volume.project_id.clone(),
            user_id: user_id.into(),
            name: None,
            description: None,
            metadata: Metadata::new(),
            status: SnapshotStatus::Creating,
            progress: "0%".into(),
            size: volume.size,
            type_id: volume.type_id.clone(),
            image_metadata: volume.image_metadata.clone(),
            encryption_key_id: volume.encryption_key_id.clone(),
            backend: volume.backend.clone().unwrap_or_default(),
            claimed_gib: 0,
            created_at: Timestamp::now(),
            updated_at: None,
        }
    }

    pub(crate) fn save(&mut self, tx: &Tx) -> Result<()> {
        self.updated_at = Some(Timestamp::now());
        tx.update(self)
    }

    pub(crate) fn save_as(&mut self, tx: &Tx, status: SnapshotStatus) -> Result<()> {
        self.status = status;
        self.save(tx)
    }
}
