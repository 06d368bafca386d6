//! The qcow2 format, as `docs/interop/qcow2.rst` in QEMU's source describes it.
//!
//! No tool is run on an image. The reader is given one open file and can open no other, so a
//! header has no way to bring in a file of the node's.

mod header;
mod reader;
mod writer;

pub(super) use self::reader::Reader;
pub(super) use self::writer::Layout;
use crate::driver::Error;

pub(super) const MAGIC: &[u8] = b"QFI\xfb";
/// Of an entry in an L1 table, an L2 table or the refcount table
const ENTRY_BYTES: u64 = 8;
/// The bits of an L1 or L2 entry that hold an offset in the file
const OFFSET_MASK: u64 = 0x00ff_ffff_ffff_fe00;

fn refusal(problem: &str) -> Error {
    Error::Refused(format!("The qcow2 image is refused, since {problem}."))
}

#[cfg(test)]
mod tests;
