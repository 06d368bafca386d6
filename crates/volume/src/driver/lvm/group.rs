//! LVM's commands, on one volume group.

use std::ffi::OsStr;
use std::path::PathBuf;
use std::time::Duration;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::driver::{Error, Result, run};

/// A command may wait for the group's lock, and for udev
const COMMAND_TIMEOUT: Duration = Duration::from_secs(120);

pub(super) struct Group {
    pub(super) name: String,
}

/// A logical volume, as `lvs` reports it. Every figure is text there.
#[derive(Deserialize)]
pub(super) struct Logical {
    pub(super) lv_name: String,
    lv_size: String,
    lv_attr: String,
    /// What it is a snapshot of, or else empty
    pub(super) origin: String,
    data_percent: String,
    metadata_percent: String,
}

/// The group, as `vgs` reports it
#[derive(Deserialize)]
pub(super) struct Totals {
    pub(super) vg_uuid: String,
    vg_free: String,
}

impl Logical {
    pub(super) fn size_bytes(&self) -> u64 {
        self.lv_size.parse().unwrap_or_default()
    }

    pub(super) fn is_thin_pool(&self) -> bool {
        self.lv_attr.starts_with('t')
    }

    pub(super) fn is_thin(&self) -> bool {
        self.lv_attr.starts_with('V')
    }

    /// Whether it is a plain volume, the origin of a thick snapshot, or such a snapshot
    pub(super) fn is_thick(&self) -> bool {
        self.lv_attr.starts_with(['-', 'o', 's'])
    }

    /// Whether it is a thick snapshot, which has room of its own for what its origin overwrites
    pub(super) fn is_thick_snapshot(&self) -> bool {
        self.lv_attr.starts_with(['s', 'S'])
    }

    pub(super) fn is_open(&self) -> bool {
        self.lv_attr.as_bytes().get(5) == Some(&b'o')
    }

    /// Whether it is a thin pool that wipes a chunk before it hands it out
    pub(super) fn zeroes_new_chunks(&self) -> bool {
        self.lv_attr.as_bytes().get(7) == Some(&b'z')
    }

    /// A thin pool is full when either its data or its metadata is
    pub(super) fn free_bytes(&self) -> u64 {
        let percent = |text: &str| text.parse::<f64>().unwrap_or_default();
        let used = percent(&self.data_percent).max(percent(&self.metadata_percent)) / 100.0;
        (self.size_bytes() as f64 * (1.0 - used)) as u64
    }
}

impl Totals {
    pub(super) fn free_bytes(&self) -> u64 {
        self.vg_free.parse().unwrap_or_default()
    }
}

impl Group {
    pub(super) fn totals(&self) -> Result<Totals> {
        let mut rows = report("vgs", "vg", "vg_uuid,vg_free", &self.name)?;
        rows.pop().ok_or_else(|| Error::failed(format!("there is no volume group {}", self.name)))
    }

    pub(super) fn list(&self) -> Result<Vec<Logical>> {
        let fields = "lv_name,lv_size,lv_attr,origin,data_percent,metadata_percent";
        report("lvs", "lv", fields, &self.name)
    }

    pub(super) fn find(&self, name: &str) -> Result<Option<Logical>> {
        Ok(self.list()?.into_iter().find(|it| it.lv_name == name))
    }

    pub(super) fn get(&self, name: &str) -> Result<Logical> {
        self.find(name)?.ok_or_else(|| Error::failed(format!("there is no {}", self.path(name))))
    }

    /// Returns where a volume lies, as ranges such as `/dev/sdb:0-255`
    pub(super) fn extents(&self, name: &str) -> Result<Vec<String>> {
        let path = self.path(name);
        let ranges = command("lvs", &[&"--noheadings", &"--options", &"seg_pe_ranges", &path])?;
        Ok(ranges.split_whitespace().map(String::from).collect())
    }

    /// Makes a volume with extents of its own. They hold whatever they held before.
    pub(super) fn create_thick(&self, name: &str, size_bytes: u64) -> Result<()> {
        let size = format!("{size_bytes}b");
        change(
            "lvcreate",
            &[&"--wipesignatures", &"n", &"--size", &size, &"--name", &name, &self.name],
        )
    }

    pub(super) fn create_thin(&self, name: &str, size_bytes: u64, pool: &str) -> Result<()> {
        let size = format!("{size_bytes}b");
        change(
            "lvcreate",
            &[&"--thin", &"--virtualsize", &size, &"--name", &name, &self.path(pool)],
        )
    }

    pub(super) fn create_pool(&self, name: &str) -> Result<()> {
        change(
            "lvcreate",
            &[&"--thin", &"--extents", &"95%FREE", &"--zero", &"y", &self.path(name)],
        )
    }

    /// A thick snapshot gets room for all of its origin, so that it never overflows
    pub(super) fn create_snapshot(&self, name: &str, origin: &str, is_thin: bool) -> Result<()> {
        // The kernel keeps each chunk that has changed in memory, and LVM's default is only 4 KiB.
        let room: &[&dyn AsRef<OsStr>] = match is_thin {
            true => &[&"--setactivationskip", &"n"],
            false => &[&"--extents", &"100%ORIGIN", &"--chunksize", &"64k"],
        };
        change("lvcreate", &[room, &[&"--snapshot", &"--name", &name, &self.path(origin)]].concat())
    }

    /// Takes the new extents from `ranges`, if there are any
    pub(super) fn extend(&self, name: &str, size_bytes: u64, ranges: &[String]) -> Result<()> {
        let (size, path) = (format!("{size_bytes}b"), self.path(name));
        let mut arguments: Vec<&dyn AsRef<OsStr>> = vec![&"--size", &size, &path];
        arguments.extend(ranges.iter().map(|range| range as &dyn AsRef<OsStr>));
        change("lvextend", &arguments)
    }

    pub(super) fn rename(&self, name: &str, new_name: &str) -> Result<()> {
        change("lvrename", &[&self.name, &name, &new_name])
    }

    pub(super) fn remove(&self, name: &str) -> Result<()> {
        change("lvremove", &[&"--force", &self.path(name)])
    }

    /// Returns a volume's device, which it activates if need be
    pub(super) fn activate(&self, name: &str) -> Result<PathBuf> {
        let device = self.folder().join(name);
        if !device.try_exists()? {
            change(
                "lvchange",
                &[&"--activate", &"y", &"--ignoreactivationskip", &self.path(name)],
            )?;
        }
        Ok(device)
    }

    pub(super) fn deactivate(&self, name: &str) -> Result<()> {
        change("lvchange", &[&"--activate", &"n", &self.path(name)])
    }

    /// Where the devices of its active volumes are
    pub(super) fn folder(&self) -> PathBuf {
        PathBuf::from("/dev").join(&self.name)
    }

    /// The device in which a thick snapshot keeps what its origin has overwritten
    pub(super) fn cow_device(&self, name: &str) -> PathBuf {
        let [group, name] = [&*self.name, name].map(|it| it.replace('-', "--"));
        format!("/dev/mapper/{group}-{name}-cow").into()
    }

    fn path(&self, name: &str) -> String {
        format!("{}/{name}", self.name)
    }
}

fn report<T: DeserializeOwned>(
    program: &str,
    key: &str,
    fields: &str,
    group: &str,
) -> Result<Vec<T>> {
    let text = command(
        program,
        &[
            &"--reportformat",
            &"json",
            &"--units",
            &"b",
            &"--nosuffix",
            &"--options",
            &fields,
            &group,
        ],
    )?;
    let report: Value = serde_json::from_str(&text).map_err(Error::failed)?;
    Vec::deserialize(&report["report"][0][key]).map_err(Error::failed)
}

fn change(program: &str, arguments: &[&dyn AsRef<OsStr>]) -> Result<()> {
    command(program, &[&[&"--yes" as &dyn AsRef<OsStr>], arguments].concat()).map(drop)
}

fn command(program: &str, arguments: &[&dyn AsRef<OsStr>]) -> Result<String> {
    run(program, arguments, COMMAND_TIMEOUT).map_err(|error| match error {
        // udev opens a device for a moment after each change.
        Error::Failed(cause) if cause.to_string().contains(" in use") => Error::Transient(cause),
        error => error,
    })
}
