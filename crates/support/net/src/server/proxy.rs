//! The PROXY protocol, by which a load balancer names its client before that client's first byte.

use std::io;
use std::net::SocketAddr;

use ppp::{v1, v2};
use tokio::io::{AsyncRead, AsyncReadExt};

/// As long as the shortest greeting of a client that sends no header, so that it is refused at once
const SIGN_BYTES: usize = 8;
/// The protocol's own limit
const V1_BYTES_MAX: usize = 107;
/// Far more than the fields that balancers add
const V2_BYTES_MAX: usize = 16 << 10;

/// What a header says of its connection
#[derive(Debug, PartialEq)]
pub(super) enum Header {
    /// It is the balancer's own, such as a health check
    Local,
    /// It is a client's, whose address the balancer cannot give
    Unknown,
    /// It is that of the client at `peer`, which has connected to `local`
    Client { peer: SocketAddr, local: SocketAddr },
}

/// Reads a header of either version, and not one byte more. A wrong one is `InvalidData`
pub(super) async fn read(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<Header> {
    let mut bytes = Vec::new();
    fill(stream, &mut bytes, SIGN_BYTES).await?;
    if bytes.starts_with(v1::PROTOCOL_PREFIX.as_bytes()) {
        while !bytes.ends_with(b"\n") && bytes.len() < V1_BYTES_MAX {
            bytes.push(stream.read_u8().await?);
        }
        return parse_v1(&bytes).ok_or_else(|| invalid("its header of version 1 is malformed"));
    }
    if !v2::PROTOCOL_PREFIX.starts_with(&bytes) {
        return Err(invalid("it has sent no header"));
    }
    const FIXED_BYTES: usize = 16;
    fill(stream, &mut bytes, FIXED_BYTES).await?;
    let len = FIXED_BYTES + usize::from(u16::from_be_bytes([bytes[14], bytes[15]]));
    if len > V2_BYTES_MAX {
        return Err(invalid("its header is longer than 16 KiB"));
    }
    fill(stream, &mut bytes, len).await?;
    parse_v2(&bytes).ok_or_else(|| invalid("its header of version 2 is malformed"))
}

async fn fill(
    stream: &mut (impl AsyncRead + Unpin),
    bytes: &mut Vec<u8>,
    len: usize,
) -> io::Result<()> {
    let start = bytes.len();
    bytes.resize(len, 0);
    stream.read_exact(&mut bytes[start..]).await.map(drop)
}

fn parse_v1(bytes: &[u8]) -> Option<Header> {
    // The parser slices text by bytes, and the protocol allows nothing else anyway.
    let line = str::from_utf8(bytes).ok().filter(|line| line.is_ascii())?;
    Some(match v1::Header::try_from(line).ok().filter(|it| it.header == line)?.addresses {
        v1::Addresses::Unknown => Header::Unknown,
        v1::Addresses::Tcp4(addresses) => addresses.into(),
        v1::Addresses::Tcp6(addresses) => addresses.into(),
    })
}

fn parse_v2(bytes: &[u8]) -> Option<Header> {
    let header = v2::Header::try_from(bytes).ok()?;
    Some(match (header.command, header.addresses) {
        (v2::Command::Local, _) => Header::Local,
        (_, v2::Addresses::IPv4(addresses)) => addresses.into(),
        (_, v2::Addresses::IPv6(addresses)) => addresses.into(),
        (_, v2::Addresses::Unspecified | v2::Addresses::Unix(_)) => Header::Unknown,
    })
}

fn invalid(problem: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, problem)
}

impl From<v2::IPv4> for Header {
    fn from(it: v2::IPv4) -> Self {
        let peer = (it.source_address, it.source_port).into();
        Self::Client { peer, local: (it.destination_address, it.destination_port).into() }
    }
}

impl From<v2::IPv6> for Header {
    fn from(it: v2::IPv6) -> Self {
        let peer = (it.source_address, it.source_port).into();
        Self::Client { peer, local: (it.destination_address, it.destination_port).into() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const V1: &[u8] = b"PROXY TCP4 203.0.113.7 192.0.2.1 40000 5672\r\n";
    /// With one extra field
    const V2: &[u8] =
        b"\r\n\r\n\0\r\nQUIT\n\x21\x11\0\x10\xcb\0\x71\x07\xc0\0\x02\x01\x9c\x40\x16\x28\x04\0\x01\0";

    #[tokio::test]
    async fn a_header_is_read_and_what_follows_it_is_left() {
        let client = |peer: &str, local: &str| Header::Client {
            peer: peer.parse().unwrap(),
            local: local.parse().unwrap(),
        };
        for (bytes, meaning) in [
            (V1, client("203.0.113.7:40000", "192.0.2.1:5672")),
            (V2, client("203.0.113.7:40000", "192.0.2.1:5672")),
            (b"PROXY TCP6 2001:db8::7 ::1 1 2\r\n", client("[2001:db8::7]:1", "[::1]:2")),
            (b"PROXY UNKNOWN\r\n", Header::Unknown),
            (b"\r\n\r\n\0\r\nQUIT\n\x20\0\0\0", Header::Local),
        ] {
            let mut stream = &[bytes, b"AMQP"].concat()[..];
            assert_eq!(read(&mut stream).await.unwrap(), meaning);
            assert_eq!(stream, b"AMQP");
        }
    }

    #[tokio::test]
    async fn a_header_that_is_missing_wrong_or_too_long_is_refused_without_waiting_for_more() {
        let endless = [b"PROXY UNKNOWN ", &[b'x'; 93][..]].concat();
        for mut bytes in [
            &b"AMQP\0\0\x09\x01"[..],
            b"PROXY TCP4 not an address\r\n",
            b"\r\n\r\n\0\r\nQUIT\n\x71\x11\0\0",
            b"\r\n\r\n\0\r\nQUIT\n\x21\x11\xff\xff",
            &endless,
        ] {
            assert_eq!(read(&mut bytes).await.unwrap_err().kind(), io::ErrorKind::InvalidData);
        }
    }

    #[tokio::test]
    async fn no_damage_to_a_header_causes_a_panic() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let mut bytes = random.choice([V1, V2]).unwrap().to_vec();
            for _ in 0..random.usize(1..4) {
                let (at, byte) = (random.usize(..bytes.len()), random.u8(..));
                bytes[at] = random.choice([byte, b'\r', b'\n', b' ', 0]).unwrap();
            }
            _ = read(&mut &bytes[..]).await;
        }
    }
}
