//! Reads a file of settings as editors save it.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use crate::{Error, Origin};

const FILE_BYTES_MAX: u64 = 1 << 20;

/// Returns the text of a UTF-8 file of at most 1 MiB, with no byte order mark and with each line ending in LF
pub fn read_text(path: &Path) -> Result<String, Error> {
    let bytes = read_bytes(path).map_err(|error| Error::Unreadable { path: path.into(), error })?;
    let text = str::from_utf8(&bytes).map_err(|error| {
        let line = bytes[..error.valid_up_to()].split(|&byte| byte == b'\n').count();
        Origin::Line(path.into(), line).error("this is not UTF-8; save the file as UTF-8")
    })?;
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"))
}

fn read_bytes(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    match File::open(path)?.take(FILE_BYTES_MAX + 1).read_to_end(&mut bytes)? as u64 {
        ..=FILE_BYTES_MAX => Ok(bytes),
        _ => Err(io::Error::other("it is larger than 1 MiB")),
    }
}
