//! iSCSI exports through the kernel's target, LIO.
//!
//! It is driven through configfs, as `targetcli` does it, so no secret is ever an argument. A volume
//! has one target, and each initiator an ACL there with its own CHAP account. An ACL gets its user as
//! the last step, and until then nobody can log in to it.

use std::fs;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::{Login, initiator, neighbours, volume_iqn};
use crate::driver::{ConnectionInfo, Disk, Error, Export, Exporter, Result, run};

const ROOT: &str = "/sys/kernel/config/target";
const LUN: u8 = 0;
const MODPROBE_TIMEOUT: Duration = Duration::from_secs(60);

pub(in crate::driver) struct Lio {
    pub(in crate::driver) portal: SocketAddr,
    /// Holds each volume's device, as `volume-ID`
    pub(in crate::driver) folder: PathBuf,
    pub(in crate::driver) can_discard: bool,
}

impl Exporter for Lio {
    fn connect(&self, export: &Export, others: &[Export]) -> Result<ConnectionInfo> {
        let Some(initiator) = initiator(export) else {
            return Err(Error::Refused(
                "This volume's backend admits clients by their iSCSI names, so the connector needs \
                 an initiator such as iqn.2005-03.org.open-iscsi:compute-1.".into(),
            ));
        };
        // An initiator has one view of a disk, which is either read-only or not.
        if neighbours(export, others).any(|it| it.is_read_only != export.is_read_only) {
            return Err(Error::Refused(format!(
                "The initiator {initiator} has this volume in another mode already."
            )));
        }
        let login = Login::choose(export, others, volume_iqn(&export.volume_id));
        self.admit(export, &initiator, &login)?;
        Ok(login.into_info(self.portal, LUN, self.can_discard))
    }

    fn disconnect(&self, export: &Export, others: &[Export]) -> Result<()> {
        let group = portal_group(&export.volume_id);
        if others.is_empty() {
            return Ok(remove_target(&export.volume_id)?);
        }
        match initiator(export) {
            Some(initiator) if neighbours(export, others).next().is_none() => {
                Ok(remove_acl(&group.join("acls").join(initiator))?)
            }
            _ => Ok(()),
        }
    }

    fn restore(&self, exports: &[Export]) -> Result<()> {
        if !Path::new(ROOT).join("iscsi").try_exists()? {
            run(
                "modprobe",
                &[&"-a", &"iscsi_target_mod", &"target_core_iblock"],
                MODPROBE_TIMEOUT,
            )?;
            make(&Path::new(ROOT).join("iscsi"))?;
        }
        // LIO writes a file there at each change of a SCSI reservation, which fails without the folder.
        make(&Path::new(&read(&Path::new(ROOT).join("dbroot"))).join("pr"))?;
        let restore = |export: &Export| match (initiator(export), Login::given_to(export)) {
            (Some(initiator), Some(login)) => self.admit(export, &initiator, &login),
            _ => Ok(()),
        };
        // One that fails does not keep the others away.
        Vec::from_iter(exports.iter().map(restore)).into_iter().collect()
    }
}

impl Lio {
    /// Makes whatever the initiator lacks
    fn admit(&self, export: &Export, initiator: &str, login: &Login) -> Result<()> {
        let group = portal_group(&export.volume_id);
        let (unit, acl) = (group.join("lun/lun_0"), group.join("acls").join(initiator));
        if !is_on(&group.join("enable")) {
            self.build(&export.volume_id)?;
        }
        if !has_link(&acl.join("lun_0"))? || read(&acl.join("auth/userid")) != login.user {
            remove_acl(&acl)?;
            make(&acl.join("lun_0"))?;
            symlink(unit, acl.join("lun_0/disk"))?;
            set(&acl.join("lun_0/write_protect"), if export.is_read_only { "1" } else { "0" })?;
            set(&acl.join("auth/password"), &login.secret)?;
            set(&acl.join("auth/userid"), &login.user)?;
        }
        Ok(())
    }

    /// Makes a volume's target, which is enabled as the last step
    fn build(&self, volume_id: &str) -> io::Result<()> {
        remove_target(volume_id)?;
        let (store, group) = (backstore(volume_id), portal_group(volume_id));
        let device = self.folder.join(Disk::Volume(volume_id).to_string());
        make(&store)?;
        set(&store.join("control"), &format!("udev_path={}", device.display()))?;
        set(&store.join("udev_path"), &device.to_string_lossy())?;
        set(&store.join("enable"), "1")?;
        // The disk's identity, which thus outlasts the target.
        set(&store.join("wwn/vpd_unit_serial"), volume_id)?;
        if self.can_discard {
            set(&store.join("attrib/emulate_tpu"), "1")?;
        }
        make(&group.join("lun/lun_0"))?;
        symlink(store, group.join("lun/lun_0/disk"))?;
        set(&group.join("attrib/authentication"), "1")?;
        make(&group.join("np").join(self.portal.to_string()))?;
        set(&group.join("enable"), "1")
    }
}

fn backstore(volume_id: &str) -> PathBuf {
    Path::new(ROOT).join("core/iblock_0").join(volume_iqn(volume_id))
}

fn portal_group(volume_id: &str) -> PathBuf {
    Path::new(ROOT).join("iscsi").join(volume_iqn(volume_id)).join("tpgt_1")
}

fn remove_target(volume_id: &str) -> io::Result<()> {
    let group = portal_group(volume_id);
    if is_on(&group.join("enable")) {
        set(&group.join("enable"), "0")?;
    }
    entries(&group.join("acls"))?.iter().try_for_each(|acl| remove_acl(acl))?;
    entries(&group.join("np"))?.iter().try_for_each(|portal| remove(portal))?;
    remove(&group.join("lun/lun_0"))?;
    remove(&group)?;
    remove(&group.with_file_name(""))?;
    // Cinder's `rtslib` puts each backstore in a folder of its own.
    let folders = entries(&Path::new(ROOT).join("core"))?.into_iter().filter(|it| it.is_dir());
    folders.into_iter().try_for_each(|folder| remove(&folder.join(volume_iqn(volume_id))))
}

/// Ends the initiator's session too
fn remove_acl(acl: &Path) -> io::Result<()> {
    remove(&acl.join("lun_0"))?;
    remove(acl)
}

/// Removes an object with its links. Its attributes go with it.
fn remove(folder: &Path) -> io::Result<()> {
    entries(folder)?.iter().filter(|it| it.is_symlink()).try_for_each(fs::remove_file)?;
    match fs::remove_dir(folder) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        outcome => outcome.map_err(|error| at(folder, error)),
    }
}

fn has_link(folder: &Path) -> io::Result<bool> {
    Ok(entries(folder)?.iter().any(|it| it.is_symlink()))
}

fn entries(folder: &Path) -> io::Result<Vec<PathBuf>> {
    match fs::read_dir(folder) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
        entries => entries?.map(|entry| Ok(entry?.path())).collect(),
    }
}

fn make(folder: &Path) -> io::Result<()> {
    fs::create_dir_all(folder).map_err(|error| at(folder, error))
}

fn set(attribute: &Path, value: &str) -> io::Result<()> {
    fs::write(attribute, value).map_err(|error| at(attribute, error))
}

fn read(attribute: &Path) -> String {
    fs::read_to_string(attribute).unwrap_or_default().trim().into()
}

fn is_on(attribute: &Path) -> bool {
    read(attribute) == "1"
}

fn at(path: &Path, error: io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}
