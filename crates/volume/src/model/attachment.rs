use arneb_rpc::Timestamp;

use super::Volume;
use crate::db::{Result, Tx, json_column, record, text_enum};
use crate::driver::{ConnectionInfo, Connector, Export};

text_enum! {
    enum AttachmentStatus {
        Reserved = "reserved",
        Attaching = "attaching",
        Attached = "attached",
        /// It goes when its connection has been closed
        Detaching = "detaching",
    }
}

text_enum! {
    /// The API asks for a change, and the node makes it
    enum ConnectionState {
        Opening = "opening",
        Open = "open",
        Closing = "closing",
    }
}

record! {
    /// Who uses a volume
    #[table("attachments")]
    struct Attachment {
        id: String,
        volume_id: String,
        project_id: String,
        instance_id: Option<String>,
        host_name: Option<String>,
        mountpoint: Option<String>,
        status: AttachmentStatus,
        is_read_only: bool,
        created_at: Timestamp,
        attached_at: Option<Timestamp>,
    }
}

record! {
    /// One way in to a volume's data. The row exists for as long as the way might.
    #[table("connections")]
    struct Connection {
        id: String,
        volume_id: String,
        backend: String,
        /// None if `os-initialize_connection` made it
        attachment_id: Option<String>,
        /// The connector's initiator, or else its host
        initiator: Option<String>,
        connector: Connector,
        secret: String,
        is_read_only: bool,
        state: ConnectionState,
        /// What the driver answered when it was opened
        info: Option<ConnectionInfo>,
    }
}

json_column!(ConnectionInfo, Connector);

impl Attachment {
    pub(crate) fn connection(&self, tx: &Tx) -> Result<Option<Connection>> {
        let clauses = "WHERE volume_id = ?1 AND attachment_id = ?2";
        Ok(tx.select(clauses, &[&self.volume_id, &self.id])?.pop())
    }
}

impl Connection {
    pub(crate) fn export(&self, volume: &Volume) -> Export {
        Export {
            id: self.id.clone(),
            volume_id: volume.disk_id().into(),
            secret: self.secret.clone(),
            is_read_only: self.is_read_only,
            is_multiattach: volume.is_multiattach,
            connector: self.connector.clone(),
            opened: self.info.clone(),
        }
    }

    /// Asks the node to cut it off
    pub(crate) fn close(mut self, tx: &Tx) -> Result<()> {
        self.state = ConnectionState::Closing;
        tx.update(&self)
    }
}
