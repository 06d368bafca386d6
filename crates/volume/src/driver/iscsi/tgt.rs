//! iSCSI exports, through `tgtadm`.
//!
//! tgt keeps SCSI reservations for each target, so the writers of a multiattach volume share one.
//! Each initiator has an account of its own there. A target has one read-only switch, so a reader
//! gets its own, as does a client that names no initiator.
//!
//! A target lets initiators in as its last step: one that does is complete. From then on it always
//! has an account, since without one it would ask for no password.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Mutex;
use std::time::Duration;

use super::{Login, account, initiator, volume_iqn};
use crate::driver::{ConnectionInfo, Disk, Export, Exporter, Result, run};
use crate::lock;

const LUN: u8 = 1;

/// Another process may take the number that was free a moment ago
const NUMBERING_ATTEMPTS_MAX: usize = 5;

/// For each request to `tgtd`, which answers in milliseconds unless it is frozen
pub(super) const REPLY_TIMEOUT: Duration = Duration::from_secs(10);

/// Keeps this process's backends from racing for target numbers
static NUMBERING: Mutex<()> = Mutex::new(());

/// A running `tgtd`. It outlives the node, so a restart of the node interrupts no client.
#[derive(Clone, Debug)]
pub struct Iscsi {
    /// Where initiators reach it
    pub portal: SocketAddr,
    /// Its `--control-port`, which is 0 unless it was started with one
    pub control_port: u16,
}

pub(in crate::driver) struct Tgt {
    pub(in crate::driver) daemon: Iscsi,
    /// Holds each volume's file or device, as `volume-ID`
    pub(in crate::driver) folder: PathBuf,
    /// Whether a single writer too gets the volume's target, and the disk Cinder's SCSI identity
    pub(in crate::driver) has_cinder_names: bool,
    pub(in crate::driver) can_discard: bool,
}

struct Target {
    tid: String,
    /// In the order in which they were bound
    users: Vec<String>,
    is_complete: bool,
}

impl Exporter for Tgt {
    fn connect(&self, export: &Export, others: &[Export]) -> Result<ConnectionInfo> {
        self.path(export).metadata()?;
        let login = self.login(export, others);
        self.admit(export, &login)?;
        Ok(login.into_info(self.daemon.portal, LUN, self.can_discard))
    }

    fn disconnect(&self, export: &Export, others: &[Export]) -> Result<()> {
        let login = self.login(export, others);
        let staying =
            Vec::from_iter(others.iter().filter(|it| self.login(it, &[]).iqn == login.iqn));
        if staying.is_empty() {
            if let Some(target) = self.targets()?.get(&login.iqn) {
                self.admin("target", "delete", &[&"--force", &"--tid", &target.tid])?;
            }
            return self.delete_account(&login.user);
        }
        if staying.iter().any(|it| self.login(it, &[]).user == login.user) {
            return Ok(());
        }
        // If `tgtd` has just been restarted, the account that goes may be the target's only one.
        staying.iter().try_for_each(|it| self.admit(it, &self.login(it, &[])))?;
        let Some(target) = self.targets()?.remove(&login.iqn) else { return Ok(()) };
        self.unbind_account(&target, &login.user)?;
        self.delete_account(&login.user)?;
        let (tid, names) = (&target.tid, Vec::from_iter(staying.into_iter().filter_map(initiator)));
        let sessions = self.admin("conn", "show", &[&"--tid", tid])?;
        for [sid, cid, name] in parse_connections(&sessions) {
            if !names.iter().any(|it| it.eq_ignore_ascii_case(name)) {
                self.admin("conn", "delete", &[&"--tid", tid, &"--sid", &sid, &"--cid", &cid])?;
            }
        }
        Ok(())
    }

    fn restore(&self, exports: &[Export]) -> Result<()> {
        let (targets, mut outcome) = (self.targets()?, Ok(()));
        for export in exports {
            let login = self.login(export, &[]);
            let target = targets.get(&login.iqn);
            if target.is_some_and(|it| it.is_complete && it.users.contains(&login.user)) {
                continue;
            }
            match self.admit(export, &login) {
                Ok(()) => {}
                Err(error) if error.is_transient() => return Err(error),
                // One that fails does not keep the others away.
                Err(error) => outcome = Err(error),
            }
        }
        outcome
    }

    /// tgt reads a size only when it opens a path, which it does anew only for a unit that is
    /// offline. One request does both and brings the unit back, so sessions and reservations stay.
    fn resize(&self, exports: &[Export]) -> Result<()> {
        let mut targets = self.targets()?;
        for export in exports {
            if let Some(target) = targets.remove(&self.login(export, &[]).iqn) {
                let params = format!("online=0,path={}", self.path(export).display());
                self.update_unit(&target.tid, &params)
                    .inspect_err(|_| _ = self.update_unit(&target.tid, "online=1"))?;
            }
        }
        Ok(())
    }
}

impl Tgt {
    fn path(&self, export: &Export) -> PathBuf {
        self.folder.join(Disk::Volume(&export.volume_id).to_string())
    }

    fn login(&self, export: &Export, others: &[Export]) -> Login {
        let is_shared = (export.is_multiattach || self.has_cinder_names)
            && !export.is_read_only
            && initiator(export).is_some();
        let iqn = volume_iqn(&export.volume_id);
        Login::choose(export, others, if is_shared { iqn } else { format!("{iqn}.{}", export.id) })
    }

    /// Makes whatever the client lacks
    fn admit(&self, export: &Export, login: &Login) -> Result<()> {
        let target = match self.targets()?.remove(&login.iqn) {
            Some(target) if target.is_complete => target,
            Some(remains) => {
                self.admin("target", "delete", &[&"--force", &"--tid", &remains.tid])?;
                self.build(export, login)?
            }
            None => self.build(export, login)?,
        };
        let tid = &target.tid;
        if !target.users.contains(&login.user) {
            if !self.has_account(&login.user)? {
                account::add(self.daemon.control_port, &login.user, &login.secret)?;
            }
            self.admin("account", "bind", &[&"--tid", tid, &"--user", &login.user])?;
        }
        if !target.is_complete {
            self.admin("target", "bind", &[&"--tid", tid, &"--initiator-address", &"ALL"])?;
        }
        Ok(())
    }

    /// `tgtd` crashes when it lists a target whose accounts have a gap, so only the last can be taken
    /// off. Those after `user` are put back. Sessions go on meanwhile, and no new one is let in.
    fn unbind_account(&self, Target { tid, users, .. }: &Target, user: &str) -> Result<()> {
        let Some(place) = users.iter().position(|it| it == user) else { return Ok(()) };
        let account =
            |op, user| self.admin("account", op, &[&"--tid", tid, &"--user", user]).map(drop);
        let acl = |op| self.admin("target", op, &[&"--tid", tid, &"--initiator-address", &"ALL"]);
        acl("unbind")?;
        users[place..].iter().rev().try_for_each(|user| account("unbind", user))?;
        users[place + 1..].iter().try_for_each(|user| account("bind", user))?;
        acl("bind").map(drop)
    }

    /// Makes a target with its disk, which lets nobody in yet
    fn build(&self, export: &Export, login: &Login) -> Result<Target> {
        let (tid, lun, path) = (self.new_target(&login.iqn)?, LUN.to_string(), self.path(export));
        let unit: [&dyn AsRef<OsStr>; _] =
            [&"--tid", &tid, &"--lun", &lun, &"--backing-store", &path];
        self.admin("logicalunit", "new", &unit)?;
        // By default a disk's identity comes from the target's number, which other nodes use too.
        let serial = match self.has_cinder_names {
            true => Disk::Volume(&export.volume_id).to_string(),
            false => export.volume_id.replace('-', ""),
        };
        let [read_only, thin] = [export.is_read_only, self.can_discard].map(u8::from);
        let params = format!(
            "scsi_id={serial},scsi_sn={serial},readonly={read_only},thin_provisioning={thin}"
        );
        self.update_unit(&tid, &params)?;
        Ok(Target { tid, users: Vec::new(), is_complete: false })
    }

    fn new_target(&self, iqn: &str) -> Result<String> {
        let _numbering = lock(&NUMBERING);
        let attempt = || {
            let highest = self.targets()?.values().filter_map(|it| it.tid.parse().ok()).max();
            let tid = (highest.unwrap_or(0_u32) + 1).to_string();
            self.admin("target", "new", &[&"--tid", &tid, &"--targetname", &iqn])?;
            Ok(tid)
        };
        (1..NUMBERING_ATTEMPTS_MAX).fold(attempt(), |outcome: Result<String>, _| match outcome {
            Err(error) if !error.is_transient() => attempt(),
            outcome => outcome,
        })
    }

    fn update_unit(&self, tid: &str, params: &str) -> Result<()> {
        let lun = LUN.to_string();
        self.admin("logicalunit", "update", &[&"--tid", &tid, &"--lun", &lun, &"--params", &params])
            .map(drop)
    }

    fn has_account(&self, user: &str) -> Result<bool> {
        Ok(self.admin("account", "show", &[])?.lines().any(|line| line.trim() == user))
    }

    fn delete_account(&self, user: &str) -> Result<()> {
        if self.has_account(user)? {
            self.admin("account", "delete", &[&"--user", &user])?;
        }
        Ok(())
    }

    fn targets(&self) -> Result<HashMap<String, Target>> {
        Ok(parse_targets(&self.admin("target", "show", &[])?))
    }

    fn admin(&self, mode: &str, op: &str, arguments: &[&dyn AsRef<OsStr>]) -> Result<String> {
        let port = self.daemon.control_port.to_string();
        let request: [&dyn AsRef<OsStr>; _] =
            [&"--control-port", &port, &"--lld", &"iscsi", &"--mode", &mode, &"--op", &op];
        run("tgtadm", &[&request, arguments].concat(), REPLY_TIMEOUT)
    }
}

fn parse_targets(listing: &str) -> HashMap<String, Target> {
    let listing = format!("\n{listing}");
    let targets = listing.split("\nTarget ").filter_map(|section| {
        let (tid, iqn) = section.lines().next()?.split_once(": ")?;
        let (rest, acl) = section.rsplit_once("ACL information:").unwrap_or_default();
        let (_, accounts) = rest.rsplit_once("Account information:").unwrap_or_default();
        let users = accounts.split_whitespace().map(String::from).collect();
        let is_complete = acl.lines().any(|line| line.trim() == "ALL");
        Some((iqn.into(), Target { tid: tid.into(), users, is_complete }))
    });
    targets.collect()
}

/// Returns the session, the number and the initiator of each connection
fn parse_connections(listing: &str) -> Vec<[&str; 3]> {
    let (mut connections, mut sid, mut cid) = (Vec::new(), "", "");
    for line in listing.lines() {
        match line.trim().split_once(": ") {
            Some(("Session", number)) => sid = number,
            Some(("Connection", number)) => cid = number,
            Some(("Initiator", name)) => connections.push([sid, cid, name]),
            _ => {}
        }
    }
    connections
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn target_that_lets_nobody_in_is_incomplete() {
        let listing = "Target 1: iqn.a:x\n    LUN information:\n    ACL information:\n        ALL\n\
                       Target 12: iqn.a:y\n    Account information:\n        ALL\n    ACL information:\n";
        let targets = parse_targets(listing);
        let [x, y] = ["iqn.a:x", "iqn.a:y"].map(|iqn| &targets[iqn]);
        assert_eq!((&*x.tid, x.is_complete), ("1", true));
        assert_eq!((&*y.tid, y.is_complete), ("12", false));
        assert!(parse_targets("").is_empty());
    }
}
