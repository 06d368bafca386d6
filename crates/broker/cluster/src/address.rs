//! Where a node is reached.

use std::fmt;
use std::net::SocketAddr;
use std::str::FromStr;

use arrayvec::ArrayString;
use serde::{Deserialize, Serialize};

/// The longest name in the DNS
const NAME_BYTES_MAX: usize = 253;

/// `HOST:PORT`, where the host is a name or an IP address
///
/// It is kept in one spelling, so two that are written alike but for case compare equal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Address(ArrayString<{ NAME_BYTES_MAX + ":65535".len() }>);

/// Why some text is not an [`Address`]
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "the messages say it")]
pub enum AddressError {
    #[error("expected HOST:PORT, such as node1.example.com:25672 or 192.0.2.1:25672")]
    Malformed,
    #[error("{0} is not an address at which other nodes could reach one")]
    Unreachable(String),
}

impl Address {
    /// The name, or the IP address without brackets
    pub fn host(&self) -> &str {
        self.split().0.trim_matches(['[', ']'])
    }

    pub(crate) fn port(&self) -> u16 {
        self.split().1.parse().expect("it was written from a number")
    }

    /// `None` for a name, which has to be resolved
    pub(crate) fn socket(&self) -> Option<SocketAddr> {
        self.0.parse().ok()
    }

    fn split(&self) -> (&str, &str) {
        self.0.rsplit_once(':').expect("it has a port")
    }

    fn of(text: &str) -> Self {
        Self(ArrayString::from(text).expect("its length has been checked"))
    }
}

/// Containers' names may have `_`. A last label of digits alone is a mistyped IP address
fn is_host_name(name: &str) -> bool {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
    let is_label = |label: &str| (1..=63).contains(&label.len()) && label.bytes().all(is_allowed);
    let mut labels = name.strip_suffix('.').unwrap_or(name).rsplit('.');
    name.len() <= NAME_BYTES_MAX
        && labels.clone().all(is_label)
        && labels.next().is_some_and(|last| !last.bytes().all(|byte| byte.is_ascii_digit()))
}

impl FromStr for Address {
    type Err = AddressError;

    fn from_str(text: &str) -> Result<Self, AddressError> {
        let text = text.trim();
        let address = text.parse::<SocketAddr>().map(Self::from).or_else(|_| {
            let (name, port) = text.rsplit_once(':').ok_or(AddressError::Malformed)?;
            match port.parse::<u16>() {
                Ok(port) if is_host_name(name) => {
                    Ok(Self::of(&format!("{}:{port}", name.to_ascii_lowercase())))
                }
                _ => Err(AddressError::Malformed),
            }
        })?;
        if address.port() == 0 || address.socket().is_some_and(|it| it.ip().is_unspecified()) {
            return Err(AddressError::Unreachable(address.into()));
        }
        Ok(address)
    }
}

impl From<SocketAddr> for Address {
    fn from(socket: SocketAddr) -> Self {
        Self::of(&socket.to_string())
    }
}

impl TryFrom<String> for Address {
    type Error = AddressError;

    fn try_from(text: String) -> Result<Self, AddressError> {
        text.parse()
    }
}

impl From<Address> for String {
    fn from(address: Address) -> Self {
        address.0.as_str().into()
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_is_a_name_or_an_ip_address() {
        for (text, host, is_name) in [
            ("Arneb-0.arneb.svc.cluster.local.:1", "arneb-0.arneb.svc.cluster.local.", true),
            (" cloud_broker_1:01 ", "cloud_broker_1", true),
            ("192.0.2.1:1", "192.0.2.1", false),
            ("[2001:DB8:0::1]:1", "2001:db8::1", false),
        ] {
            let address: Address = text.parse().unwrap();
            assert_eq!((address.host(), address.port()), (host, 1));
            assert_eq!(address.socket().is_none(), is_name, "{text}");
        }
    }

    #[test]
    fn the_longest_name_fits_and_a_longer_one_is_refused() {
        let name = "a.".repeat(126) + "a";
        assert_eq!(format!("{name}:65535").parse::<Address>().unwrap().host(), name);
        assert_eq!(format!("{name}a:65535").parse::<Address>(), Err(AddressError::Malformed));
    }

    #[test]
    fn what_is_neither_is_refused() {
        for text in ["", "node", ":1", "node:", "node:65536", "a..b:1", "a b:1", "é:1", "::1:1"] {
            assert_eq!(text.parse::<Address>(), Err(AddressError::Malformed), "{text}");
        }
        assert_eq!("192.0.2.256:1".parse::<Address>(), Err(AddressError::Malformed));
    }
}
