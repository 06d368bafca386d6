use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::{fs, io};

use serde::{Deserialize, Serialize};

/// Where storage is among a machine's file systems
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Location {
    /// The absolute path that the driver uses
    pub folder: String,
    /// Where the file system that holds it is mounted
    pub mount_point: String,
}

impl Location {
    /// Looks up a folder that exists
    pub fn of(folder: &Path) -> io::Result<Self> {
        let real = folder.canonicalize()?;
        let device = fs::metadata(&real)?.dev();
        let is_on_device = |path: &&Path| fs::metadata(path).is_ok_and(|it| it.dev() == device);
        let mount_point = real.ancestors().take_while(is_on_device).last().unwrap_or(&real);
        Ok(Self {
            folder: std::path::absolute(folder)?.to_string_lossy().into(),
            mount_point: mount_point.to_string_lossy().into(),
        })
    }

    /// Whether the same folder now lies on a file system that used to be covered by its own
    pub(crate) fn lacks_the_disk_of(&self, before: &Self) -> bool {
        self.folder == before.folder
            && self.mount_point != before.mount_point
            && Path::new(&before.mount_point).starts_with(&self.mount_point)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mount_point_is_that_of_the_folder_behind_any_link() {
        let folder = tempfile::tempdir().unwrap();
        let link = folder.path().join("volumes");
        std::os::unix::fs::symlink("/proc/self", &link).unwrap();
        let expected = Location { folder: link.display().to_string(), mount_point: "/proc".into() };
        assert_eq!(Location::of(&link).unwrap(), expected);
    }

    #[test]
    fn lost_disk_is_told_from_a_new_one_and_from_a_move() {
        let at = |folder: &str, mount_point: &str| Location {
            folder: folder.into(),
            mount_point: mount_point.into(),
        };
        let before = at("/srv/data/volumes/a", "/srv/data");
        for (now, is_lost) in [
            (at("/srv/data/volumes/a", "/"), true),
            (at("/srv/data/volumes/a", "/srv"), true),
            (at("/srv/data/volumes/a", "/srv/data"), false),
            (at("/srv/data/volumes/a", "/srv/data/volumes"), false),
            (at("/var/data/volumes/a", "/"), false),
        ] {
            assert_eq!(now.lacks_the_disk_of(&before), is_lost, "{now:?}");
        }
    }
}
