//! A node's name, as RabbitMQ's tools write it.

use std::fmt;
use std::str::FromStr;

use arrayvec::ArrayString;
use serde::{Deserialize, Serialize};

/// `NAME@HOST`, such as `rabbit@mq1`. Unlike an [`Address`](crate::Address), it keeps its case
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct NodeName(ArrayString<{ NodeName::BYTES_MAX }>);

/// Some text is not a [`NodeName`]
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "expected NAME@HOST, such as rabbit@mq1, of at most {} letters, digits, dots, hyphens and underscores",
    NodeName::BYTES_MAX
)]
pub struct NodeNameError;

impl NodeName {
    /// As Erlang has it
    const BYTES_MAX: usize = 255;

    /// What follows the `@`
    pub fn host(&self) -> &str {
        self.0.split_once('@').expect("it has been checked").1
    }

    /// The member's number that every node works out for this name. It is stored, so it must never change
    pub(crate) fn number(&self) -> u16 {
        crc32fast::hash(self.0.as_bytes()) as u16
    }
}

impl FromStr for NodeName {
    type Err = NodeNameError;

    fn from_str(text: &str) -> Result<Self, NodeNameError> {
        let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b".-_".contains(&byte);
        let is_part = |part: &str| !part.is_empty() && part.bytes().all(is_allowed);
        let text = text.trim();
        match text.split_once('@') {
            Some((name, host)) if is_part(name) && is_part(host) => {
                ArrayString::from(text).map(Self).map_err(|_| NodeNameError)
            }
            _ => Err(NodeNameError),
        }
    }
}

impl TryFrom<String> for NodeName {
    type Error = NodeNameError;

    fn try_from(text: String) -> Result<Self, NodeNameError> {
        text.parse()
    }
}

impl From<NodeName> for String {
    fn from(name: NodeName) -> Self {
        name.0.as_str().into()
    }
}

impl fmt::Display for NodeName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
