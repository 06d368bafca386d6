//! One connection between two nodes: a greeting that says what it is for, and then frames.

mod tls;

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use futures_util::future::BoxFuture;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

pub use tls::{Secret, SecretError};

use crate::clients::Traffic;

/// Nodes with different ones cannot be in one cluster. Version 1 was that of release 0.1.0
const PROTOCOL_VERSION: u32 = 2;
/// For connecting, the TLS handshake and the greeting
pub(crate) const OPEN_TIMEOUT: Duration = Duration::from_secs(2);

/// Bytes to and from a node that has the cluster's secret
pub trait Stream: AsyncRead + AsyncWrite + Send + Sync + Unpin {}

impl<S: AsyncRead + AsyncWrite + Send + Sync + Unpin> Stream for S {}

/// The network, which a simulation replaces
pub(crate) trait Dial: Send + Sync {
    /// Fails with `PermissionDenied` if what answers has another secret
    fn dial(&self, address: SocketAddr) -> BoxFuture<'_, io::Result<Box<dyn Stream>>>;
}

/// What the node that connects says first
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Greeting {
    pub(crate) version: u32,
    /// Its own address, as a member
    pub(crate) from: SocketAddr,
    pub(crate) cluster_id: Option<u64>,
    pub(crate) purpose: Purpose,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Purpose {
    /// To be sent reports, which any holder of the secret may see
    Watch,
    /// Raft's requests, for the data folder with this id
    Raft(u64),
    /// The clients that have connected there
    Clients(Traffic),
}

impl Greeting {
    pub(crate) fn new(from: SocketAddr, cluster_id: Option<u64>, purpose: Purpose) -> Self {
        Self { version: PROTOCOL_VERSION, from, cluster_id, purpose }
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

/// A frame is its length in four bytes, and then that much
///
/// Greetings and reports are JSON, so that a later release can add to them. The rest is `postcard`.
/// No method is cancel safe: drop the link after a timeout.
pub(crate) struct Link<S = Box<dyn Stream>>(pub(crate) S);

impl Link {
    /// The kind of error with which [`Self::open`] passes on the other node's refusal
    pub(crate) const REFUSED: io::ErrorKind = io::ErrorKind::Unsupported;

    /// Connects, greets, and waits to be accepted
    pub(crate) async fn open(
        dialer: &dyn Dial,
        address: SocketAddr,
        greeting: &Greeting,
    ) -> io::Result<Self> {
        within(OPEN_TIMEOUT, async {
            let mut link = Self(dialer.dial(address).await?);
            link.send_json(greeting).await?;
            let answer: Result<(), String> = link.receive_json().await?;
            answer.map(|()| link).map_err(|why| io::Error::new(Self::REFUSED, why))
        })
        .await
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
