//! The members as operators know them: a number and an address each.

use std::fmt;
use std::ops::Deref;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{Address, AddressError, NodeName, NodeNameError};

/// One member, written `NUMBER=HOST:PORT`, `NAME@HOST:PORT` or `NUMBER=NAME@HOST:PORT`
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct MemberAddress {
    /// What `--node` says there, or else what its name gives
    pub number: u16,
    /// Where the other nodes reach it
    pub address: Address,
    /// What `--node-name` says there
    pub node_name: Option<NodeName>,
}

impl MemberAddress {
    /// One that has no name of its own
    pub fn new(number: u16, address: Address) -> Self {
        Self { number, address, node_name: None }
    }

    /// One that is reached at the host of its name
    pub fn named(name: NodeName, port: u16) -> Result<Self, AddressError> {
        let address = format!("{}:{port}", name.host()).parse()?;
        Ok(Self { number: name.number(), address, node_name: Some(name) })
    }

    /// What the management API calls it
    pub fn name(&self) -> String {
        let numbered = || format!("arneb{}@{}", self.number, self.address.host());
        self.node_name.map_or_else(numbered, String::from)
    }

    /// What its operator knows it by, for the log
    pub(crate) fn label(&self) -> String {
        self.node_name.map_or_else(|| self.number.to_string(), String::from)
    }
}

impl fmt::Display for MemberAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { number, address, node_name } = self;
        match node_name {
            None => write!(f, "{number}={address}"),
            Some(name) if name.number() == *number => write!(f, "{name}:{}", address.port()),
            Some(name) => write!(f, "{number}={name}:{}", address.port()),
        }
    }
}

impl FromStr for MemberAddress {
    type Err = MemberListError;

    fn from_str(text: &str) -> Result<Self, MemberListError> {
        use MemberListError::Malformed;
        let (number, place) = match text.split_once('=') {
            Some((number, place)) => (Some(number.trim().parse().map_err(|_| Malformed)?), place),
            None => (None, text),
        };
        let member = match place.rsplit_once(':').filter(|_| place.contains('@')) {
            Some((name, port)) => {
                let named = Self::named(name.parse()?, port.trim().parse().map_err(|_| Malformed)?);
                named.map(|named| Self { number: number.unwrap_or(named.number), ..named })
            }
            None => {
                let number = number.ok_or(Malformed)?;
                place.parse().map(|address| Self::new(number, address))
            }
        };
        member.map_err(|error| match error {
            AddressError::Malformed => Malformed,
            error => MemberListError::Address(error),
        })
    }
}

/// A list of members, in the order of their numbers
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct MemberList(Vec<MemberAddress>);

/// What is wrong with a list of members
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "the messages say it")]
pub enum MemberListError {
    #[error("expected NUMBER=HOST:PORT, such as 1=node1.example.com:25672, or NAME@HOST:PORT")]
    Malformed,
    #[error(transparent)]
    Name(#[from] NodeNameError),
    #[error(transparent)]
    Address(AddressError),
    #[error("the members {0} and {1} have the same number or address")]
    Twice(Box<MemberAddress>, Box<MemberAddress>),
    #[error("a cluster has at most {} nodes", MemberList::COUNT_MAX)]
    TooMany,
}

impl MemberList {
    /// Five, and room to add before removing
    pub const COUNT_MAX: usize = 7;

    /// Checks an operator's list
    pub fn new(member_list: &[MemberAddress]) -> Result<Self, MemberListError> {
        if member_list.len() > Self::COUNT_MAX {
            return Err(MemberListError::TooMany);
        }
        for (at, &member_address) in member_list.iter().enumerate() {
            let clashes = |other: &&MemberAddress| {
                other.number == member_address.number || other.address == member_address.address
            };
            if let Some(&earlier) = member_list[..at].iter().find(clashes) {
                return Err(MemberListError::Twice(earlier.into(), member_address.into()));
            }
        }
        Ok(member_list.iter().copied().collect())
    }

    /// The member with this number
    pub fn get(&self, number: u16) -> Option<MemberAddress> {
        self.iter().find(|member_address| member_address.number == number).copied()
    }

    /// Whether `other` has the same numbers, whatever its addresses
    pub(crate) fn has_numbers_of(&self, other: &Self) -> bool {
        self.iter().all(|member| other.get(member.number).is_some())
            && other.iter().all(|member| self.get(member.number).is_some())
    }

    pub(crate) fn without(&self, number: u16) -> Self {
        self.iter().filter(|member_address| member_address.number != number).copied().collect()
    }
}

impl FromIterator<MemberAddress> for MemberList {
    fn from_iter<I: IntoIterator<Item = MemberAddress>>(member_list: I) -> Self {
        let mut member_list = Vec::from_iter(member_list);
        member_list.sort_unstable();
        member_list.dedup();
        Self(member_list)
    }
}

impl Deref for MemberList {
    type Target = [MemberAddress];

    fn deref(&self) -> &[MemberAddress] {
        &self.0
    }
}

impl fmt::Display for MemberList {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.iter().map(MemberAddress::to_string).collect::<Vec<_>>().join(","))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<MemberList, MemberListError> {
        MemberList::new(&text.split(',').map(str::parse).collect::<Result<Vec<_>, _>>()?)
    }

    #[test]
    fn order_and_spaces_do_not_matter() {
        let member_list = parse("2 = [::1]:2, 1=10.0.0.1:1").unwrap();
        assert_eq!(member_list.to_string(), "1=10.0.0.1:1,2=[::1]:2");
    }

    #[test]
    fn a_name_keeps_its_case_and_gives_a_number_unless_it_has_one() {
        let member_list = parse("rabbit@Control1:25672,7=rabbit@b.example:1").unwrap();
        assert_eq!(member_list.to_string(), "7=rabbit@b.example:1,rabbit@Control1:25672");
        let MemberAddress { number, address, .. } = member_list[1];
        assert_eq!((number, address.host()), (1251, "control1"));
        assert_eq!(member_list[1].name(), "rabbit@Control1");
    }

    #[test]
    fn a_list_that_could_not_work_is_refused() {
        for (text, cause) in [
            ("10.0.0.1:1", "expected NUMBER=HOST:PORT"),
            ("1=10.0.0.1", "expected NUMBER=HOST:PORT"),
            ("rabbit@node", "or NAME@HOST:PORT"),
            ("rab bit@node:1", "expected NAME@HOST"),
            ("1=0.0.0.0:1", "0.0.0.0:1 is not an address"),
            ("1=node:0", "node:0 is not an address"),
            ("1=node:1,2=NODE:1", "the same number or address"),
            ("1=10.0.0.1:0", "10.0.0.1:0 is not an address"),
            ("1=10.0.0.1:1,1=10.0.0.2:1", "the same number or address"),
            ("1=10.0.0.1:1,2=10.0.0.1:1", "the same number or address"),
        ] {
            assert!(parse(text).unwrap_err().to_string().contains(cause), "{text}");
        }
    }
}
