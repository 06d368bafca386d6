//! How clients reach a volume.

use std::io::ErrorKind;
use std::net::{IpAddr, UdpSocket};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Disk, Error, Result};

/// Opens and closes the ways in to one backend's volumes
///
/// The rules of [`Driver`](super::Driver) hold here too. Two calls about one volume never run at
/// once on a node. `others` are the volume's other open exports, with which one may share a target.
pub trait Exporter: Send + Sync {
    /// Opens a way in to a volume, and says how to take it
    fn connect(&self, export: &Export, others: &[Export]) -> Result<ConnectionInfo>;

    /// Closes that way, and ends the sessions that use it
    fn disconnect(&self, export: &Export, others: &[Export]) -> Result<()>;

    /// Opens again those of `exports` that have been lost. It is called at the start and every few
    /// seconds, if any export is open.
    fn restore(&self, _exports: &[Export]) -> Result<()> {
        Ok(())
    }

    /// Shows the new size of a volume that has been extended to its open `exports`
    fn resize(&self, _exports: &[Export]) -> Result<()> {
        Ok(())
    }
}

/// One client's way in to a volume. It has no `Debug`, since it holds a secret.
#[derive(Clone, Default)]
pub struct Export {
    /// A UUID of its own
    pub id: String,
    /// The volume, by the id in its [`Disk`]
    pub volume_id: String,
    /// Random letters and digits, for the exporter to use as a password
    pub secret: String,
    /// Whether the client must not write
    pub is_read_only: bool,
    /// Whether other clients may write to the volume at the same time
    pub is_multiattach: bool,
    /// The client
    pub connector: Connector,
    /// What its client was told, if it has been opened
    pub opened: Option<ConnectionInfo>,
}

/// What a client says of itself, in the terms of os-brick
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Connector {
    /// Its name
    pub host: Option<String>,
    /// An address of its machine
    pub ip: Option<String>,
    /// Its iSCSI name
    pub initiator: Option<String>,
}

/// How to reach a volume, in the terms of os-brick. It has no `Debug`, since it may hold a secret.
#[derive(Clone, Serialize, Deserialize)]
pub struct ConnectionInfo {
    /// The kind of connector, such as `iscsi`
    pub driver_volume_type: String,
    /// What that connector needs
    pub data: Value,
}

/// Gives a client on this machine the path of a volume's file
pub(super) struct Local {
    pub(super) folder: PathBuf,
}

impl Local {
    const VOLUME_TYPE: &str = "local";
}

impl Exporter for Local {
    fn connect(&self, export: &Export, _: &[Export]) -> Result<ConnectionInfo> {
        // `host` would not tell: Nova sends the name of its service there.
        let ip = export.connector.ip.as_ref().and_then(|ip| ip.parse().ok());
        if let Some(ip) = ip.filter(|&ip| !is_of_this_machine(ip)) {
            return Err(Error::Refused(format!(
                "The connector at {ip} is on another machine than the volume, whose backend offers \
                 only local connections. Start the volume's node with --iscsi-portal, or use a \
                 backend of Ceph, LVM or NFS."
            )));
        }
        let file = self.folder.join(Disk::Volume(&export.volume_id).to_string());
        file.metadata()?;
        let data = json!({"device_path": file.to_string_lossy()});
        Ok(ConnectionInfo { driver_volume_type: Self::VOLUME_TYPE.into(), data })
    }

    fn disconnect(&self, export: &Export, _: &[Export]) -> Result<()> {
        match &export.opened {
            // tgtd outlives the node, so the client may well still be connected.
            Some(info) if info.driver_volume_type != Self::VOLUME_TYPE => {
                Err(Error::failed("to close an iSCSI export, start the node with its portal"))
            }
            _ => Ok(()),
        }
    }
}

/// A socket binds only to an address of its own machine. Nothing is sent.
fn is_of_this_machine(ip: IpAddr) -> bool {
    !UdpSocket::bind((ip, 0)).is_err_and(|error| error.kind() == ErrorKind::AddrNotAvailable)
}
