//! Whether an image's bytes are of the format that Glance was told.
//!
//! A raw image that is really of another format is refused too. Its bytes would do no harm here,
//! but a tool that later guessed the volume's format would follow that header.

use super::qcow2;
use crate::driver::{Blocks, Error, Result};
use crate::model::DiskFormat;

/// Up to the end of an ISO's first volume descriptor
const HEAD_BYTES: u64 = 34 << 10;
/// Each format's name, with an offset and the bytes that it has there
const SIGNATURES: &[(&str, usize, &[u8])] = &[
    ("qcow2", 0, qcow2::MAGIC),
    ("QED", 0, b"QED\0"),
    ("VMDK", 0, b"KDMV"),
    ("VMDK", 0, b"COWD"),
    ("VHD", 0, b"conectix"),
    ("VHDX", 0, b"vhdxfile"),
    ("VDI", 0x40, b"\x7f\x10\xda\xbe"),
    ("LUKS", 0, b"LUKS\xba\xbe"),
    ("Parallels", 0, b"WithoutFreeSpace"),
    ("Parallels", 0, b"WithouFreSpacExt"),
];
const ISO_SIGNATURE_OFFSET: usize = 0x8001;
const ISO_SIGNATURES: &[&[u8]] = &[b"CD001", b"BEA01", b"NSR02", b"NSR03"];

/// Returns the disk that the image holds, if it fits in `volume_bytes`
pub(super) fn open(
    image: impl Blocks + 'static,
    format: DiskFormat,
    volume_bytes: u64,
) -> Result<Box<dyn Blocks>> {
    let disk: Box<dyn Blocks> = match format {
        DiskFormat::Qcow2 => Box::new(qcow2::Reader::open(image)?),
        DiskFormat::Raw | DiskFormat::Iso => Box::new(image),
    };
    check_fit(disk.size_bytes()?, volume_bytes)?;
    check_plain(&*disk, format)?;
    Ok(disk)
}

pub(super) fn check_fit(disk_bytes: u64, volume_bytes: u64) -> Result<()> {
    if disk_bytes > volume_bytes {
        return Err(Error::Refused(format!(
            "The image's virtual size of {disk_bytes} bytes is more than the volume's {volume_bytes}."
        )));
    }
    Ok(())
}

/// Checks the bytes that a volume would begin with
pub(super) fn check_plain(disk: &dyn Blocks, declared: DiskFormat) -> Result<()> {
    let mut head = vec![0; disk.size_bytes()?.min(HEAD_BYTES) as usize];
    disk.read_at(&mut head, 0)?;
    let has = |offset: usize, bytes| head.get(offset..).is_some_and(|it| it.starts_with(bytes));
    let signed = SIGNATURES.iter().find(|(_, offset, bytes)| has(*offset, bytes));
    let found = match signed {
        // An encrypted disk is a fair thing to pack in qcow2, and names no file.
        Some(("LUKS", ..)) if declared == DiskFormat::Qcow2 => return Ok(()),
        Some((name, ..)) => name,
        None if is_vmdk_descriptor(&head) => "VMDK",
        None if declared == DiskFormat::Iso
            && !ISO_SIGNATURES.iter().any(|bytes| has(ISO_SIGNATURE_OFFSET, bytes)) =>
        {
            "something else"
        }
        None => return Ok(()),
    };
    let declared = declared.name();
    Err(Error::Refused(format!("The image is declared as {declared}, but its disk holds {found}.")))
}

/// That format is text, in which comments and blank lines come before the first setting
fn is_vmdk_descriptor(head: &[u8]) -> bool {
    let text = head.split(|&byte| byte == 0).next().unwrap_or_default();
    let mut lines = text.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii);
    text.starts_with(b"# Disk DescriptorFile")
        || lines.any(|line| {
            line.starts_with(b"createType")
                || matches!(line, b"version=1" | b"version=2" | b"version=3")
        })
}

#[cfg(test)]
mod tests {
    use std::fs::File;

    use super::*;

    fn image_with(offset: u64, bytes: &[u8]) -> File {
        let file = tempfile::tempfile().unwrap();
        Blocks::write_at(&file, bytes, offset).unwrap();
        file
    }

    #[test]
    fn raw_or_iso_image_that_is_really_of_another_format_is_refused() {
        let descriptor = b"# comment\n\nversion=1\nRW 1 FLAT \"secret\" 0\n";
        for &(name, offset, bytes) in SIGNATURES.iter().chain([&("VMDK", 0, &descriptor[..])]) {
            for format in [DiskFormat::Raw, DiskFormat::Iso] {
                let image = image_with(offset as u64, bytes);
                Blocks::write_at(&image, b"CD001", 0x8001).unwrap();
                let refusal = open(image, format, 1 << 20).err().unwrap().to_string();
                assert!(refusal.contains(name), "{refusal}");
            }
        }
    }

    #[test]
    fn iso_must_be_one_and_any_other_bytes_are_raw() {
        assert!(open(image_with(0x8001, b"CD001"), DiskFormat::Iso, 1 << 20).is_ok());
        assert!(open(image_with(0, b"plain"), DiskFormat::Iso, 1 << 20).is_err());
        assert!(open(image_with(0, b"plain"), DiskFormat::Qcow2, 1 << 20).is_err());
        assert!(open(image_with(0, b"plain"), DiskFormat::Raw, 5).is_ok());
        assert!(open(image_with(0, b"plain"), DiskFormat::Raw, 4).is_err());
    }
}
