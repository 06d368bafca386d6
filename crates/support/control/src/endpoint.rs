//! The two ways in which a command reaches a node.

use std::path::PathBuf;
use std::{fmt, io};

use arneb_net::ClusterTls;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;

use crate::socket;

/// Bytes to and from a node
pub trait Stream: AsyncRead + AsyncWrite + Send + Sync + Unpin {}

impl<S: AsyncRead + AsyncWrite + Send + Sync + Unpin> Stream for S {}

/// Where a node takes orders
#[derive(Clone)]
pub enum Endpoint {
    /// The control socket of the node that runs on this data folder
    Socket(PathBuf),
    /// A node's cluster port
    Remote {
        /// `HOST:PORT`
        address: String,
        /// The cluster's. Space around it does not count
        secret: String,
    },
}

/// Why a node cannot be reached
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "the messages say it")]
pub enum ConnectError {
    #[error("no node is running on the data folder {}", .0.display())]
    NoNode(PathBuf),
    #[error("this user may not use the control socket of {}: be root, or the user of the broker", .0.display())]
    NotAllowed(PathBuf),
    #[error("the node at {0} has another cluster secret")]
    OtherSecret(String),
    #[error("cannot reach a node at {place}: {error}")]
    Unreachable { place: String, error: io::Error },
}

impl Endpoint {
    /// Opens a connection that speaks HTTP/1.1. It has no timeout of its own
    pub async fn connect(&self) -> Result<Box<dyn Stream>, ConnectError> {
        use io::ErrorKind::{ConnectionRefused, NotFound, PermissionDenied};
        let unreachable = |error| ConnectError::Unreachable { place: self.to_string(), error };
        match self {
            Self::Socket(data_dir) => match socket::connect(data_dir).await {
                Ok(stream) => Ok(Box::new(stream)),
                Err(error) => Err(match error.kind() {
                    NotFound | ConnectionRefused => ConnectError::NoNode(data_dir.clone()),
                    PermissionDenied => ConnectError::NotAllowed(data_dir.clone()),
                    _ => unreachable(error),
                }),
            },
            Self::Remote { address, secret } => {
                let stream = TcpStream::connect(address).await.map_err(unreachable)?;
                stream.set_nodelay(true).map_err(unreachable)?;
                match ClusterTls::new(secret.trim().as_bytes()).connect_for_control(stream).await {
                    Ok(stream) => Ok(Box::new(stream)),
                    Err(error) if error.kind() == PermissionDenied => {
                        Err(ConnectError::OtherSecret(address.clone()))
                    }
                    Err(error) => Err(unreachable(error)),
                }
            }
        }
    }
}

/// Without the secret
impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Socket(data_dir) => write!(f, "the control socket of {}", data_dir.display()),
            Self::Remote { address, .. } => f.write_str(address),
        }
    }
}

impl fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
