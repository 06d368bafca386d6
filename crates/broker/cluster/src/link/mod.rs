//! One connection between two nodes: a greeting that says what it is for, and then frames.

mod dialer;
mod resolver;
mod tls;

use std::io;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

pub(crate) use dialer::{Dial, Dialer};
pub(crate) use resolver::{Lookup, SOCKET_COUNT_MAX};
pub use tls::{Secret, SecretError};

use crate::clients::Traffic;
use crate::{Address, MemberAddress};

/// Nodes with different ones cannot be in one cluster. Version 1 was that of release 0.1.0
pub(crate) const PROTOCOL_VERSION: u32 = 2;
/// For each of resolving, connecting, the TLS handshake and the greeting
pub(crate) const OPEN_TIMEOUT: Duration = Duration::from_secs(2);

/// Bytes to and from a node that has the cluster's secret
pub trait Stream: AsyncRead + AsyncWrite + Send + Sync + Unpin {}

impl<S: AsyncRead + AsyncWrite + Send + Sync + Unpin> Stream for S {}

/// What the node that connects says first
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Greeting {
    pub(crate) version: u32,
    /// Its own address, as a member
    pub(crate) from: Address,
    /// Of its data folder. Version 1 lacks it, and must still be understood to be refused
    #[serde(default)]
    pub(crate) id: u64,
    /// The address of the node that it means to reach, unless any will do
    pub(crate) to: Option<Address>,
    pub(crate) cluster_id: Option<u64>,
    #[serde(default)]
    pub(crate) has_data: bool,
    pub(crate) purpose: Purpose,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Purpose {
    /// To be sent reports, which any holder of the secret may see
    Watch,
    /// Raft's requests, for the data folder with this id
    Raft(u64),
    /// To be told who is there, which a process that runs no node tells too
    Identify,
    /// To be invited into the cluster
    Join,
    /// To be taken out of it
    Leave,
    /// The clients that have connected there
    Clients(Traffic),
}

impl Greeting {
    /// For a single question or request, for which no data folder matters
    pub(crate) fn of_visitor(from: Address, to: Option<Address>, purpose: Purpose) -> Self {
        Self {
            version: PROTOCOL_VERSION,
            from,
            id: 0,
            to,
            cluster_id: None,
            has_data: false,
            purpose,
        }
    }

    /// Refuses a link of another release, or one that is meant for another than `me`
    pub(crate) fn check_addressee(&self, me: MemberAddress) -> Result<(), Refusal> {
        self.check_version().map_err(Refusal::Reason)?;
        match self.to.is_some_and(|to| to != me.address) {
            true => Err(Refusal::OtherNode(me.into())),
            false => Ok(()),
        }
    }

    pub(crate) fn check_version(&self) -> Result<(), String> {
        match self.version {
            PROTOCOL_VERSION => Ok(()),
            other => {
                Err(format!("it speaks version {PROTOCOL_VERSION} between nodes, and not {other}"))
            }
        }
    }
}

/// Why a node does not accept a link
#[derive(Debug, Serialize, Deserialize)]
#[serde(untagged)]
pub(crate) enum Refusal {
    /// In words, which every version understands
    Reason(String),
    /// The link has reached this node, and was meant for another
    OtherNode(Box<MemberAddress>),
}

impl From<Refusal> for io::Error {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::Reason(why) => Self::new(Link::REFUSED, why),
            Refusal::OtherNode(member) => Self::new(Link::OTHER_NODE, member.to_string()),
        }
    }
}

/// A frame is its length in four bytes, and then that much
///
/// Greetings and reports are JSON, so that a later release can add to them. The rest is `postcard`.
/// No method is cancel safe: drop the link after a timeout.
pub(crate) struct Link<S = Box<dyn Stream>>(pub(crate) S);

/// The kinds of error with which a link fails to open, besides that nobody is there
impl Link {
    /// The other node has refused it, and the message says why
    pub(crate) const REFUSED: io::ErrorKind = io::ErrorKind::Unsupported;
    /// What answers has another secret
    pub(crate) const OTHER_SECRET: io::ErrorKind = io::ErrorKind::PermissionDenied;
    /// What answers has another address, and the message is its `MemberAddress`
    pub(crate) const OTHER_NODE: io::ErrorKind = io::ErrorKind::AddrInUse;
    /// Something has taken the connection, and says nothing
    pub(crate) const SILENT: io::ErrorKind = io::ErrorKind::ResourceBusy;
    /// The name has never resolved
    pub(crate) const UNRESOLVED: io::ErrorKind = io::ErrorKind::NotFound;

    pub(crate) fn silence() -> io::Error {
        io::Error::new(Self::SILENT, "it takes connections, and does not answer")
    }

    fn has_met_somebody(error: &io::Error) -> bool {
        [Self::REFUSED, Self::OTHER_SECRET, Self::OTHER_NODE, Self::SILENT].contains(&error.kind())
    }
}

impl<S: Stream> Link<S> {
    const JSON_BYTES_MAX: u32 = 1 << 20;
    /// More is allocated only as it arrives
    const TRUSTED_BYTES_MAX: u32 = 4 << 20;

    pub(crate) async fn send(
        &mut self,
        value: &impl Serialize,
        bytes_hint: usize,
    ) -> io::Result<()> {
        let mut frame = Vec::with_capacity(bytes_hint + 256);
        frame.extend([0; 4]);
        self.write(postcard::to_io(value, frame).map_err(io::Error::other)?).await
    }

    pub(crate) async fn receive<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        postcard::from_bytes(&self.read(u32::MAX).await?).map_err(io::Error::other)
    }

    pub(crate) async fn send_json(&mut self, value: &impl Serialize) -> io::Result<()> {
        let mut frame = vec![0; 4];
        serde_json::to_writer(&mut frame, value)?;
        self.write(frame).await
    }

    pub(crate) async fn receive_json<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        Ok(serde_json::from_slice(&self.read(Self::JSON_BYTES_MAX).await?)?)
    }

    async fn write(&mut self, mut frame: Vec<u8>) -> io::Result<()> {
        let len = u32::try_from(frame.len() - 4).map_err(io::Error::other)?;
        frame[..4].copy_from_slice(&len.to_be_bytes());
        self.0.write_all(&frame).await?;
        self.0.flush().await
    }

    async fn read(&mut self, len_max: u32) -> io::Result<Vec<u8>> {
        let len = self.0.read_u32().await?;
        if len > len_max {
            return Err(io::Error::other(format!(
                "a frame of {len} bytes is over the limit of {len_max}"
            )));
        }
        let mut frame = Vec::with_capacity(len.min(Self::TRUSTED_BYTES_MAX) as usize);
        let read_len = (&mut self.0).take(len.into()).read_to_end(&mut frame).await?;
        if read_len < len as usize { Err(io::ErrorKind::UnexpectedEof.into()) } else { Ok(frame) }
    }
}

pub(crate) async fn within<T>(
    timeout: Duration,
    work: impl Future<Output = io::Result<T>>,
) -> io::Result<T> {
    tokio::time::timeout(timeout, work).await?
}
