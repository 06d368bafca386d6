//! The members as operators know them: a number and an address each.

use std::fmt;
use std::net::SocketAddr;
use std::ops::Deref;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// One member, written `NUMBER=IP:PORT`
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Seat {
    /// What `--node` says there
    pub number: u16,
    /// Where the other nodes reach it
    pub address: SocketAddr,
}

impl Seat {
    /// What the management API calls it
    pub fn name(&self) -> String {
        format!("arneb{}@{}", self.number, self.address.ip())
    }
}

impl fmt::Display for Seat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}={}", self.number, self.address)
    }
}

impl FromStr for Seat {
    type Err = SeatsError;

    fn from_str(text: &str) -> Result<Self, SeatsError> {
        let parse = |(number, address): (&str, &str)| {
            Some(Self {
                number: number.trim().parse().ok()?,
                address: address.trim().parse().ok()?,
            })
        };
        let seat = text.split_once('=').and_then(parse).ok_or(SeatsError::Malformed)?;
        if seat.address.ip().is_unspecified() || seat.address.port() == 0 {
            return Err(SeatsError::Unreachable(seat.address));
        }
        Ok(seat)
    }
}

/// A list of members, in the order of their numbers
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Seats(Vec<Seat>);

/// What is wrong with a list of members
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "the messages say it")]
pub enum SeatsError {
    #[error("expected NUMBER=IP:PORT, such as 1=192.0.2.1:25672")]
    Malformed,
    #[error("{0} is not an address at which other nodes could reach one")]
    Unreachable(SocketAddr),
    #[error("the members {0} and {1} have the same number or address")]
    Twice(Seat, Seat),
    #[error("a cluster has at most {} nodes", Seats::COUNT_MAX)]
    TooMany,
}

impl Seats {
    /// Five, and room to add before removing
    pub const COUNT_MAX: usize = 7;

    /// Checks an operator's list
    pub fn new(seats: &[Seat]) -> Result<Self, SeatsError> {
        if seats.len() > Self::COUNT_MAX {
            return Err(SeatsError::TooMany);
        }
        for (at, &seat) in seats.iter().enumerate() {
            let clashes =
                |other: &&Seat| other.number == seat.number || other.address == seat.address;
            if let Some(&earlier) = seats[..at].iter().find(clashes) {
                return Err(SeatsError::Twice(earlier, seat));
            }
        }
        Ok(seats.iter().copied().collect())
    }

    /// The member with this number
    pub fn get(&self, number: u16) -> Option<Seat> {
        self.iter().find(|seat| seat.number == number).copied()
    }

    /// Whether `members` are these, where a node that is being replaced has two addresses
    pub(crate) fn describe(&self, members: &Self) -> bool {
        self.iter().all(|seat| members.contains(seat))
            && members.iter().all(|member| self.get(member.number).is_some())
    }

    pub(crate) fn without(&self, number: u16) -> Self {
        self.iter().filter(|seat| seat.number != number).copied().collect()
    }
}

impl FromIterator<Seat> for Seats {
    fn from_iter<I: IntoIterator<Item = Seat>>(seats: I) -> Self {
        let mut seats = Vec::from_iter(seats);
        seats.sort_unstable();
        seats.dedup();
        Self(seats)
    }
}

impl Deref for Seats {
    type Target = [Seat];

    fn deref(&self) -> &[Seat] {
        &self.0
    }
}

impl fmt::Display for Seats {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.iter().map(Seat::to_string).collect::<Vec<_>>().join(","))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<Seats, SeatsError> {
        Seats::new(&text.split(',').map(str::parse).collect::<Result<Vec<_>, _>>()?)
    }

    #[test]
    fn order_and_spaces_do_not_matter() {
        let seats = parse("2 = [::1]:2, 1=10.0.0.1:1").unwrap();
        assert_eq!(seats.to_string(), "1=10.0.0.1:1,2=[::1]:2");
    }

    #[test]
    fn a_list_that_could_not_work_is_refused() {
        for (text, cause) in [
            ("10.0.0.1:1", "expected NUMBER=IP:PORT"),
            ("1=10.0.0.1", "expected NUMBER=IP:PORT"),
            ("1=0.0.0.0:1", "0.0.0.0:1 is not an address"),
            ("1=10.0.0.1:0", "10.0.0.1:0 is not an address"),
            ("1=10.0.0.1:1,1=10.0.0.2:1", "the same number or address"),
            ("1=10.0.0.1:1,2=10.0.0.1:1", "the same number or address"),
        ] {
            assert!(parse(text).unwrap_err().to_string().contains(cause), "{text}");
        }
    }
}
