//! The name of a node, such as `rabbit@control1`.

use std::fmt;

use dns_lookup::{AddrInfoHints, getaddrinfo};

/// Erlang's limit
const BYTES_MAX: usize = 255;

/// `NAME@HOST`. It is safe as the name of a file
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodeName {
    name: String,
    host: String,
}

impl NodeName {
    /// Parses `text`, and adds this machine's name if it has no host
    pub(crate) fn new(text: &str, is_long: bool) -> Result<Self, &'static str> {
        let (name, host) = match text.split_once('@') {
            Some((name, host)) => (name, host.to_owned()),
            None => (text, this_host(is_long)),
        };
        let is_made_of = |part: &str, others: &str| {
            part.chars().all(|it| it.is_ascii_alphanumeric() || others.contains(it))
                && !part.is_empty()
        };
        if is_made_of(name, "_-.") && is_made_of(&host, "_-.:") && text.len() <= BYTES_MAX {
            Ok(Self { name: name.into(), host })
        } else {
            Err("expected a node's name, such as rabbit@control1")
        }
    }

    /// What follows the `@`
    pub fn host(&self) -> &str {
        &self.host
    }
}

impl fmt::Display for NodeName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}@{}", self.name, self.host)
    }
}

fn this_host(is_long: bool) -> String {
    let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
    match (host.split_once('.'), is_long) {
        (Some((short, _)), false) => short.into(),
        (None, true) => canonical_name(&host).unwrap_or(host),
        _ => host,
    }
}

/// As `hostname -f` finds it
fn canonical_name(host: &str) -> Option<String> {
    let hints = AddrInfoHints { flags: libc::AI_CANONNAME, ..AddrInfoHints::default() };
    getaddrinfo(Some(host), None, Some(hints)).ok()?.next()?.ok()?.canonname
}
