//! A log file that rotates itself, or follows a rotation by logrotate.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::thread::{self, JoinHandle};
use std::time::SystemTime;

use flate2::Compression;
use flate2::write::GzEncoder;

use super::period::Period;

#[derive(Clone, Copy)]
pub(super) struct Rotation {
    pub(super) bytes_max: Option<u64>,
    pub(super) period: Option<Period>,
    /// Of the old files, of which `.0` is the newest
    pub(super) kept_count: u16,
    pub(super) compresses: bool,
}

/// Takes one line a write
pub(super) struct LogFile {
    path: PathBuf,
    file: File,
    rotation: Rotation,
    /// What compresses the newest of the old files
    compressor: Option<JoinHandle<io::Result<()>>>,
}

impl LogFile {
    pub(super) fn open(path: &Path, rotation: Rotation) -> io::Result<Self> {
        fs::create_dir_all(path.with_file_name(""))?;
        Ok(Self { path: path.into(), file: append_to(path)?, rotation, compressor: None })
    }

    /// Makes `file` the one that the next line belongs in
    fn refresh(&mut self) -> io::Result<()> {
        let own = self.file.metadata()?;
        let Rotation { bytes_max, period, .. } = self.rotation;
        let is_full = bytes_max.is_some_and(|max| own.len() >= max);
        let modified = own.modified()?;
        let is_old =
            own.len() > 0 && period.is_some_and(|it| it.separates(modified, SystemTime::now()));
        match fs::metadata(&self.path) {
            Ok(named) if (named.dev(), named.ino()) == (own.dev(), own.ino()) => {
                if !own.is_file() || !is_full && !is_old {
                    return Ok(());
                }
                self.rotate()?;
            }
            _ => {}
        }
        self.file = append_to(&self.path)?;
        Ok(())
    }

    fn rotate(&mut self) -> io::Result<()> {
        // If it has failed, the file has stayed as it was.
        _ = self.compressor.take().map(JoinHandle::join);
        let Some(last) = self.rotation.kept_count.checked_sub(1) else {
            return fs::remove_file(&self.path);
        };
        for suffix in ["", ".gz"] {
            let old = |number: u16| self.path.with_added_extension(format!("{number}{suffix}"));
            // Any of them may be missing.
            _ = fs::remove_file(old(last));
            (0..last).rev().for_each(|number| _ = fs::rename(old(number), old(number + 1)));
        }
        let newest = self.path.with_added_extension("0");
        fs::rename(&self.path, &newest)?;
        if self.rotation.compresses {
            self.compressor = thread::Builder::new().spawn(move || compress(&newest)).ok();
        }
        Ok(())
    }
}

impl Write for LogFile {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        // If no new file can be made, the line goes in the old one.
        _ = self.refresh();
        self.file.write_all(line).map(|()| line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn append_to(path: &Path) -> io::Result<File> {
    OpenOptions::new().append(true).create(true).mode(0o644).open(path)
}

fn compress(path: &Path) -> io::Result<()> {
    let mut encoder =
        GzEncoder::new(File::create(path.with_added_extension("gz"))?, Compression::fast());
    io::copy(&mut File::open(path)?, &mut encoder)?;
    encoder.finish()?.sync_all()?;
    fs::remove_file(path)
}

#[cfg(test)]
mod tests {
    use std::io::Read;
    use std::time::Duration;

    use super::*;

    const NEVER: Rotation =
        Rotation { bytes_max: None, period: None, kept_count: 2, compresses: false };

    /// Each file's name and text
    fn contents(folder: &Path) -> Vec<String> {
        let mut all = Vec::from_iter(fs::read_dir(folder).unwrap().map(|entry| {
            let (path, mut text) = (entry.unwrap().path(), String::new());
            let mut file: Box<dyn Read> = Box::new(File::open(&path).unwrap());
            if path.extension().is_some_and(|it| it == "gz") {
                file = Box::new(flate2::read::GzDecoder::new(file));
            }
            file.read_to_string(&mut text).unwrap();
            format!("{} {text}", path.file_name().unwrap().display())
        }));
        all.sort();
        all
    }

    #[test]
    fn a_full_file_is_rotated_and_only_the_newest_are_kept() {
        for (compresses, expected) in [
            (false, ["log g", "log.0 ef", "log.1 cd"]),
            (true, ["log g", "log.0.gz ef", "log.1.gz cd"]),
        ] {
            let folder = tempfile::tempdir().unwrap();
            let rotation = Rotation { bytes_max: Some(2), compresses, ..NEVER };
            let mut log = LogFile::open(&folder.path().join("log"), rotation).unwrap();
            b"abcdefg".chunks(1).for_each(|line| log.write_all(line).unwrap());
            log.compressor.take().map(|it| it.join().unwrap()).transpose().unwrap();
            assert_eq!(contents(folder.path()), expected);
        }
    }

    #[test]
    fn a_file_of_an_earlier_period_is_rotated() {
        let folder = tempfile::tempdir().unwrap();
        let rotation = Rotation { period: Period::parse("$D0").ok(), ..NEVER };
        let mut log = LogFile::open(&folder.path().join("log"), rotation).unwrap();
        log.write_all(b"a").unwrap();
        log.file.set_modified(SystemTime::now() - Duration::from_hours(25)).unwrap();
        log.write_all(b"b").unwrap();
        assert_eq!(contents(folder.path()), ["log b", "log.0 a"]);
    }

    #[test]
    fn a_file_that_logrotate_has_renamed_is_made_again() {
        let folder = tempfile::tempdir().unwrap();
        let mut log = LogFile::open(&folder.path().join("log"), NEVER).unwrap();
        log.write_all(b"a").unwrap();
        fs::rename(folder.path().join("log"), folder.path().join("old")).unwrap();
        log.write_all(b"b").unwrap();
        assert_eq!(contents(folder.path()), ["log b", "old a"]);
    }
}
