//! What a checkpoint says of the folder that it is in. A copy on another node gets its own.

use arneb_core::Millis;
use minicbor::{Decode, Encode};

use crate::encoding::{is_format_1, write};
use crate::{FormatError, Standing};

/// The note of a checkpoint
#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct CheckpointNote {
    /// `None` if the folder is that of a broker that runs alone
    #[n(0)]
    pub standing: Option<Standing>,
    /// `None` in format 1, whose deadlines are in the wall clock's time
    #[n(1)]
    pub clock: Option<ClockReading>,
}

/// One moment by both clocks
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub struct ClockReading {
    /// The broker's time, in which deadlines are stored
    #[n(0)]
    pub steady: Millis,
    /// The wall clock's
    #[n(1)]
    pub wall: Millis,
}

impl CheckpointNote {
    /// Its stored form
    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        write(self, &mut bytes);
        bytes
    }

    /// Reads what any release has written. Format 1 had only a standing, or nothing
    pub fn decode(bytes: &[u8]) -> Result<Self, FormatError> {
        if !is_format_1(bytes) {
            return Ok(minicbor::decode(bytes)?);
        }
        let standing = (!bytes.is_empty()).then(|| postcard::from_bytes(bytes)).transpose()?;
        Ok(Self { standing, clock: None })
    }
}
