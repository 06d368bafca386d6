//! iSCSI exports, through `tgtadm`.
//!
//! Each export is a target of its own with its own CHAP account, so that closing one ends only that
//! client's access. A target lets initiators in as its last step: one that does is complete.

mod account;

use std::collections::HashMap;
use std::ffi::OsStr;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Mutex;
use std::time::Duration;

use serde_json::json;
use subprocess::{Exec, Redirection};

use super::{ConnectionInfo, Export};
use crate::lock;

/// Another process may take the number that was free a moment ago
const NUMBERING_ATTEMPTS_MAX: usize = 5;

/// For each request to `tgtd`, which answers in milliseconds unless it is frozen
const REPLY_TIMEOUT: Duration = Duration::from_secs(10);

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

#[derive(Debug, PartialEq)]
struct Target {
    number: u32,
    is_complete: bool,
}

impl Iscsi {
    pub(super) const VOLUME_TYPE: &str = "iscsi";

    pub(super) fn connect(&self, export: &Export, file: &Path) -> io::Result<ConnectionInfo> {
        if !self.missing(std::slice::from_ref(export))?.is_empty() {
            self.disconnect(export)?;
            self.build(export, file).inspect_err(|_| _ = self.disconnect(export))?;
        }
        let data = json!({
            "target_portal": self.portal,
            "target_iqn": iqn(export),
            "target_lun": 1,
            "target_discovered": false,
            "auth_method": "CHAP",
            "auth_username": export.id,
            "auth_password": export.secret,
        });
        Ok(ConnectionInfo { driver_volume_type: Self::VOLUME_TYPE.into(), data })
    }

    pub(super) fn disconnect(&self, export: &Export) -> io::Result<()> {
        // The target goes first: without its account it would let anybody in.
        if let Some(target) = self.targets()?.get(&iqn(export)) {
            self.admin("target", "delete", &[&"--force", &"--tid", &target.number.to_string()])?;
        }
        if self.admin("account", "show", &[])?.lines().any(|line| line.trim() == export.id) {
            self.admin("account", "delete", &[&"--user", &export.id])?;
        }
        Ok(())
    }

    pub(super) fn check(&self) -> io::Result<()> {
        self.targets().map(drop)
    }

    pub(super) fn missing<'a>(&self, exports: &'a [Export]) -> io::Result<Vec<&'a Export>> {
        let targets = self.targets()?;
        let is_there = |export| targets.get(&iqn(export)).is_some_and(|target| target.is_complete);
        Ok(exports.iter().filter(|export| !is_there(export)).collect())
    }

    fn build(&self, export: &Export, file: &Path) -> io::Result<()> {
        let tid = self.new_target(&iqn(export))?.to_string();
        self.admin(
            "logicalunit",
            "new",
            &[&"--tid", &tid, &"--lun", &"1", &"--backing-store", &file],
        )?;
        // By default a disk's identity comes from the target's number, which other nodes use too.
        let (serial, read_only) =
            (export.volume_id.replace('-', ""), u8::from(export.is_read_only));
        let params = format!("scsi_id={serial},scsi_sn={serial},readonly={read_only}");
        self.admin(
            "logicalunit",
            "update",
            &[&"--tid", &tid, &"--lun", &"1", &"--params", &params],
        )?;
        account::add(self.control_port, &export.id, &export.secret)?;
        self.admin("account", "bind", &[&"--tid", &tid, &"--user", &export.id])?;
        self.admin("target", "bind", &[&"--tid", &tid, &"--initiator-address", &"ALL"]).map(drop)
    }

    fn new_target(&self, iqn: &str) -> io::Result<u32> {
        let _numbering = lock(&NUMBERING);
        let attempt = || {
            let number = self.targets()?.values().map(|it| it.number).max().unwrap_or(0) + 1;
            self.admin("target", "new", &[&"--tid", &number.to_string(), &"--targetname", &iqn])?;
            Ok(number)
        };
        (1..NUMBERING_ATTEMPTS_MAX).fold(attempt(), |outcome: io::Result<u32>, _| match outcome {
            Err(error) if error.kind() != ErrorKind::TimedOut => attempt(),
            outcome => outcome,
        })
    }

    fn targets(&self) -> io::Result<HashMap<String, Target>> {
        Ok(parse_targets(&self.admin("target", "show", &[])?))
    }

    /// Every user of the machine can read the arguments, so none may be a secret
    fn admin(&self, mode: &str, op: &str, arguments: &[&dyn AsRef<OsStr>]) -> io::Result<String> {
        let mut tgtadm = Exec::cmd("tgtadm")
            .args(["--control-port", &self.control_port.to_string(), "--lld", "iscsi"])
            .args(["--mode", mode, "--op", op])
            .args(arguments.iter().map(|argument| argument.as_ref()))
            .stdout(Redirection::Pipe)
            .stderr(Redirection::Pipe)
            .start()
            .map_err(|error| {
                io::Error::other(format!("cannot run tgtadm, of the package tgt: {error}"))
            })?;
        let output = tgtadm.communicate().and_then(|it| it.limit_time(REPLY_TIMEOUT).read_string());
        let (listing, complaint) = output.map_err(|error| {
            _ = tgtadm.kill();
            io::Error::new(error.kind(), format!("{op} {mode}: no answer from tgtd: {error}"))
        })?;
        if !tgtadm.wait()?.success() {
            return Err(io::Error::other(format!("{op} {mode}: {}", complaint.trim())));
        }
        Ok(listing)
    }
}

fn iqn(export: &Export) -> String {
    format!("iqn.2010-10.org.openstack:volume-{}.{}", export.volume_id, export.id)
}

fn parse_targets(listing: &str) -> HashMap<String, Target> {
    let listing = format!("\n{listing}");
    let targets = listing.split("\nTarget ").filter_map(|section| {
        let (number, iqn) = section.lines().next()?.split_once(": ")?;
        let (_, acl) = section.split_once("ACL information:").unwrap_or_default();
        let is_complete = acl.lines().any(|line| line.trim() == "ALL");
        Some((iqn.into(), Target { number: number.parse().ok()?, is_complete }))
    });
    targets.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn target_that_lets_nobody_in_is_incomplete() {
        let listing = "Target 1: iqn.a:x\n    LUN information:\n    ACL information:\n        ALL\n\
                       Target 12: iqn.a:y\n    Account information:\n        ALL\n    ACL information:\n";
        let targets = parse_targets(listing);
        assert_eq!(targets["iqn.a:x"], Target { number: 1, is_complete: true });
        assert_eq!(targets["iqn.a:y"], Target { number: 12, is_complete: false });
        assert!(parse_targets("").is_empty());
    }
}
