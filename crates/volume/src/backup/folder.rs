//! A container that is a folder, with a file for each object.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, File};
use std::io::{self, BufWriter, ErrorKind, Read};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::PathBuf;

use rustix::fs::statvfs;

use super::objects::{Body, Objects};
use crate::driver::{Error, Result};

const BUFFER_BYTES: usize = 1 << 20;

pub(super) struct Folder {
    root: PathBuf,
    path: PathBuf,
    /// Whether it was made for one backup, and so goes with that
    is_own: bool,
    /// No object is begun while its disk has less than this free
    free_bytes_min: u64,
}

impl Folder {
    pub(super) fn open(
        root: PathBuf,
        container: &str,
        is_own: bool,
        free_bytes_min: u64,
    ) -> Result<Self> {
        // Without its root, every backup would seem to have been deleted.
        if !root.is_dir() {
            return Err(Error::transient(format!("the folder {} is missing", root.display())));
        }
        Ok(Self { path: root.join(container), root, is_own, free_bytes_min })
    }

    fn write(&self, name: &str, body: Body) -> io::Result<()> {
        let disk = statvfs(&self.path)?;
        if disk.f_bavail * disk.f_frsize < self.free_bytes_min {
            return Err(ErrorKind::StorageFull.into());
        }
        let partial = self.path.join(format!("{name}.partial"));
        let file =
            File::options().write(true).create(true).truncate(true).mode(0o660).open(&partial)?;
        let mut writer = BufWriter::with_capacity(BUFFER_BYTES, file);
        io::copy(&mut body(), &mut writer)?;
        writer.into_inner()?.sync_all()?;
        fs::rename(partial, self.path.join(name))
    }
}

impl Objects for Folder {
    fn make_container(&self) -> Result<()> {
        DirBuilder::new().recursive(true).mode(0o770).create(&self.path)?;
        let mut parents = self.path.ancestors().skip(1).take_while(|it| it.starts_with(&self.root));
        Ok(parents.try_for_each(|parent| File::open(parent)?.sync_all())?)
    }

    fn list(&self, prefix: &str) -> Result<BTreeMap<String, u64>> {
        let mut lengths = BTreeMap::new();
        for entry in if_there(fs::read_dir(&self.path))?.into_iter().flatten() {
            let entry = entry?;
            if let Some(name) = entry.file_name().to_str().filter(|it| it.starts_with(prefix))
                && let Some(metadata) = if_there(entry.metadata())?
            {
                lengths.insert(name.into(), metadata.len());
            }
        }
        Ok(lengths)
    }

    fn get(&self, name: &str) -> Result<Option<Box<dyn Read>>> {
        Ok(if_there(File::open(self.path.join(name)))?.map(|file| Box::new(file) as _))
    }

    fn put(&self, name: &str, body: Body) -> Result<()> {
        self.write(name, body).map_err(|error| match error.kind() {
            ErrorKind::StorageFull | ErrorKind::QuotaExceeded => {
                Error::Refused("The backup store is full.".into())
            }
            _ => error.into(),
        })
    }

    fn delete(&self, name: &str) -> Result<()> {
        Ok(if_there(fs::remove_file(self.path.join(name))).map(drop)?)
    }

    fn flush(&self) -> Result<()> {
        Ok(File::open(&self.path)?.sync_all()?)
    }

    fn finish_delete(&self) -> Result<()> {
        if let Some(folder) = if_there(File::open(&self.path))? {
            folder.sync_all()?;
        }
        if self.is_own {
            // It stays if somebody has put something else there.
            _ = fs::remove_dir(&self.path);
        }
        Ok(())
    }
}

fn if_there<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            Ok(None)
        }
        outcome => outcome.map(Some),
    }
}
