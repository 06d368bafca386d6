//! The cluster's secret, and links over real sockets that only its holders can open.

use std::fmt;
use std::io;
use std::net::SocketAddr;

use arneb_net::ClusterTls;
use futures_util::future::BoxFuture;
use tokio::net::{TcpStream, lookup_host};
use tokio::time::timeout;

use super::{Dial, Link, Lookup, OPEN_TIMEOUT, Stream, within};
use crate::Address;

/// How much is encrypted for one system call. With rustls's 64 KiB, a batch would take many
const WRITE_BYTES_MAX: usize = 256 << 10;

/// What the nodes of one cluster share, and nobody else knows
#[derive(Clone)]
pub struct Secret(String);

/// A secret that is too short to withstand guessing, or too long to be one
#[derive(Debug, thiserror::Error)]
#[error(
    "a cluster secret has {} to {} bytes; make one with `openssl rand -hex 32`",
    Secret::BYTES_MIN,
    Secret::BYTES_MAX
)]
pub struct SecretError;

impl Secret {
    const BYTES_MIN: usize = 16;
    const BYTES_MAX: usize = 4096;

    /// Space around it does not count
    pub fn new(text: &str) -> Result<Self, SecretError> {
        let text = text.trim();
        (Self::BYTES_MIN..=Self::BYTES_MAX)
            .contains(&text.len())
            .then(|| Self(text.into()))
            .ok_or(SecretError)
    }

    /// RabbitMQ's cookie, which may be as short as its operator likes
    pub fn of_cookie(text: &str) -> Result<Self, SecretError> {
        match text.trim() {
            short if (1..Self::BYTES_MIN).contains(&short.len()) => Ok(Self(short.into())),
            text => Self::new(text),
        }
    }

    /// A password for `user` that every node can work out, and that does not give the secret away
    pub fn password_for(&self, user: &str) -> String {
        let key = ClusterTls::derive_key(self.0.as_bytes(), &format!("arneb password of {user}"));
        key.iter().map(|byte| format!("{byte:02x}")).collect()
    }

    pub(crate) fn tls(&self) -> ClusterTls {
        ClusterTls::new(self.0.as_bytes())
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Secret").finish_non_exhaustive()
    }
}

impl Dial for ClusterTls {
    fn look_up(&self, address: &Address) -> Lookup {
        let text = address.to_string();
        // tokio asks the system on a thread for blocking work.
        Box::pin(async move { Ok(lookup_host(text).await?.collect()) })
    }

    fn dial(&self, socket: SocketAddr) -> BoxFuture<'_, io::Result<Box<dyn Stream>>> {
        Box::pin(async move {
            // A firewall's refusal must not be taken for another secret.
            let stream =
                within(OPEN_TIMEOUT, TcpStream::connect(socket)).await.map_err(io::Error::other)?;
            stream.set_nodelay(true)?;
            match timeout(OPEN_TIMEOUT, self.connect(stream, socket)).await {
                Ok(Err(error)) if error.kind() == Link::OTHER_SECRET => {
                    Err(io::Error::new(Link::OTHER_SECRET, "it has another cluster secret"))
                }
                Ok(stream) => {
                    let mut stream = stream?;
                    stream.get_mut().1.set_buffer_limit(Some(WRITE_BYTES_MAX));
                    Ok(Box::new(stream) as Box<dyn Stream>)
                }
                Err(_) => Err(Link::silence()),
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_line_end_of_a_secrets_file_does_not_count() {
        assert_eq!(Secret::new("the same sixteen bytes\r\n").unwrap().0, "the same sixteen bytes");
    }
}
