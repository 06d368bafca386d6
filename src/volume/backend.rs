//! The backends, from `--backend` or from `cinder.conf`. Both use Cinder's names for the options.

mod drivers;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::net::SocketAddr;

use anyhow::{Result, bail, ensure};
use arneb_settings::value::{address, count};
use arneb_volume::driver::{DriverSettings, FileSettings, Iscsi};
use arneb_volume::{Error, ImageSettings, Name, NodeOptions};
use tracing::warn;

use self::drivers::DRIVERS;
pub(super) use self::drivers::text;
use super::backups::Backups;
use super::cinder_conf::{CinderConf, DEFAULT};
use super::options::Options;

const THIN_RATIO_MAX: f64 = 1000.0;

type ReadDriver = fn(&Storage, &Options) -> Result<DriverSettings>;

#[derive(clap::Args, Default)]
pub(crate) struct Storage {
    /// A backend; repeat it for several. NAME=GIB keeps files, in so much room or without =GIB in
    /// the disk's. 'NAME=DRIVER OPTION=VALUE ...' takes Cinder's options [default: default]
    #[arg(id = "volume.backend", long = "backend", value_name = "NAME=GIB")]
    #[arg(value_delimiter = ',', value_parser = declaration)]
    backends: Vec<Declaration>,
    /// The backends' availability zone [default: nova]
    #[arg(id = "volume.zone", long = "zone", value_name = "NAME")]
    zone: Option<Name>,
    /// Let sizes add up to this many times the room. Writes fail if the disk then fills up
    #[arg(id = "volume.thin", long = "thin", value_name = "RATIO", value_parser = ratio)]
    thin_ratio: Option<f64>,
    /// Attach through the tgtd that initiators reach here, and not by a file's path
    #[arg(id = "volume.iscsi_portal", long = "iscsi-portal", value_name = "ADDRESS")]
    #[arg(value_parser = portal)]
    iscsi_portal: Option<SocketAddr>,
    /// That tgtd's --control-port
    #[arg(id = "volume.tgt_control_port", long = "tgt-control-port", value_name = "NUMBER")]
    #[arg(default_value = "0", value_parser = count(0..=32767_u16))]
    tgt_control_port: u16,
    #[command(flatten)]
    pub(super) backups: Backups,
}

/// The value of one `--backend`
#[derive(Clone)]
struct Declaration {
    name: Name,
    kind: Kind,
    options: BTreeMap<String, String>,
}

#[derive(Clone, Copy)]
enum Kind {
    Files { total_gib: Option<u32> },
    Other(ReadDriver),
}

pub(crate) struct Backend {
    pub(super) name: Name,
    /// If it has one apart from the node's
    pub(super) host: Option<Name>,
    /// The name under which several nodes serve it together
    pub(super) cluster: Option<Name>,
    pub(super) zone: Name,
    pub(super) driver: DriverSettings,
    pub(super) options: NodeOptions,
}

impl Storage {
    /// Returns those of `--backend`, or else those of `cinder.conf`, or else one that keeps files
    pub(super) fn backends(
        &self,
        conf: &CinderConf,
        own_host: Option<&Name>,
    ) -> Result<Vec<Backend>> {
        let zone = default_zone(conf)?;
        let inherited = self.inherited(conf, own_host, &zone);
        let mut declared = self.backends.clone();
        if declared.is_empty() {
            let inherited = inherited?;
            if !inherited.is_empty() {
                return Ok(inherited);
            } else if !Options::Conf(conf, vec![DEFAULT]).list("enabled_backends")?.is_empty() {
                bail!(
                    "Arneb has a driver for none of the enabled_backends of cinder.conf; give --backend"
                );
            }
            declared.push(declaration("default").expect("it is a name"));
        }
        let file_count = declared.iter().filter(|it| matches!(it.kind, Kind::Files { .. })).count();
        let mut backends = Vec::<Backend>::new();
        for Declaration { name, kind, options } in declared {
            ensure!(backends.iter().all(|it| it.name != name), "the backend {name} is given twice");
            ensure!(
                file_count == 1 || !matches!(kind, Kind::Files { total_gib: None }),
                "backends that share a disk each need their room: --backend {name}=GIB"
            );
            let label = format!("backend {name}");
            let options = Options::Own(&label, RefCell::new(options));
            backends.push(self.backend(name.clone(), kind, &options, own_host, &zone)?);
            options.finish()?;
        }
        Ok(backends)
    }

    /// Returns those of `cinder.conf` for which Arneb has a driver
    pub(super) fn of_cinder(&self, conf: &CinderConf) -> Result<Vec<Backend>> {
        self.inherited(conf, None, &default_zone(conf)?)
    }

    fn inherited(
        &self,
        conf: &CinderConf,
        own_host: Option<&Name>,
        zone: &Name,
    ) -> Result<Vec<Backend>> {
        let defaults = Options::Conf(conf, vec![DEFAULT]);
        let (names, mut backends) = (defaults.list("enabled_backends")?, Vec::<Backend>::new());
        for section in &names {
            let options = Options::Conf(conf, vec![section, "backend_defaults"]);
            let class = options.text("volume_driver")?.unwrap_or(".lvm.LVMVolumeDriver".into());
            let Some((_, _, read)) = DRIVERS.iter().find(|(_, end, _)| class.ends_with(end)) else {
                warn!("the backend {section} of cinder.conf is left out: Arneb has no {class}");
                options.decline("volume_driver")?;
                continue;
            };
            let name = section.parse()?;
            if backends.iter().all(|it| it.name != name) {
                backends.push(self.backend(name, Kind::Other(*read), &options, own_host, zone)?);
            }
        }

        Ok(backends)
    }

    fn backend(
        &self,
        name: Name,
        kind: Kind,
        options: &Options,
        own_host: Option<&Name>,
        zone: &Name,
    ) -> Result<Backend> {
        let driver = match kind {
            Kind::Files { total_gib } => {
                let (thin_ratio, control_port) = (self.thin_ratio(options)?, self.tgt_control_port);
                let iscsi = self.iscsi_portal.map(|portal| Iscsi { portal, control_port });
                DriverSettings::File(FileSettings { total_gib, thin_ratio, iscsi })
            }
            Kind::Other(read) => read(self, options)?,
        };
        let host = options.choose(own_host.cloned(), options.parsed("backend_host", str::parse)?);
        let own_zone = options.parsed("backend_availability_zone", str::parse)?;
        let zone = options.choose(self.zone.clone(), own_zone).unwrap_or(zone.clone());
        let cluster = match options {
            Options::Conf(conf, _) => {
                Options::Conf(conf, vec![DEFAULT]).parsed("cluster", str::parse)?
            }
            Options::Own(..) => options.parsed("cluster", str::parse)?,
        };
        Ok(Backend { name, host, cluster, zone, driver, options: node_options(options)? })
    }

    fn thin_ratio(&self, options: &Options) -> Result<Option<f64>> {
        const KEY: &str = "max_over_subscription_ratio";
        let given =
            options.parsed(KEY, |text| (text != "auto").then(|| ratio(text)).transpose())?;
        if given == Some(None) {
            options.decline(KEY)?;
        }
        Ok(options.choose(self.thin_ratio, given.flatten()))
    }
}

fn default_zone(conf: &CinderConf) -> Result<Name> {
    let zone =
        Options::Conf(conf, vec![DEFAULT]).parsed("storage_availability_zone", str::parse)?;
    Ok(zone.map_or_else(|| "nova".parse(), Ok)?)
}

/// As in Cinder, a limit of 0 is none
fn node_options(options: &Options) -> Result<NodeOptions> {
    let limit = |key| anyhow::Ok(options.parsed(key, count(0..=u32::MAX))?);
    let cache_gib_max =
        limit("image_volume_cache_max_size_gb")?.map(|gib| if gib == 0 { u32::MAX } else { gib });
    let has_cache = options.flag("image_volume_cache_enabled")?.unwrap_or(true);
    let name = options.text("volume_backend_name")?;
    Ok(NodeOptions {
        copy_bytes_per_second_max: options.parsed("volume_copy_bps_limit", count(0..=u64::MAX))?,
        reserved_percent: options.parsed("reserved_percentage", count(0..=100_u8))?.unwrap_or(0),
        capabilities: name
            .into_iter()
            .map(|it| ("volume_backend_name".into(), it.into()))
            .collect(),
        images: ImageSettings {
            cache_gib_max: if has_cache { cache_gib_max } else { Some(0) },
            cache_count_max: limit("image_volume_cache_max_count")?.filter(|count| *count > 0),
            ..ImageSettings::default()
        },
        ..NodeOptions::default()
    })
}

fn declaration(text: &str) -> Result<Declaration, String> {
    // Which is also what an empty list in the file comes to.
    if text.eq_ignore_ascii_case("none") {
        return Err("expected NAME=GIB, since a node needs a backend".into());
    }
    let (name, rest) = text.split_once('=').map_or((text, None), |(name, rest)| (name, Some(rest)));
    let mut words = rest.unwrap_or_default().split_whitespace();
    let first = rest.map(|_| words.next().unwrap_or_default()).filter(|it| *it != "files");
    let drivers = || Vec::from_iter(DRIVERS.iter().map(|it| it.0).chain(["files"])).join(", ");
    let wrong = |expected| {
        format!(
            "{expected}, in GiB and with no unit: fast=500. Or one of the drivers {}",
            drivers()
        )
    };
    let kind = match DRIVERS.iter().find(|(name, ..)| Some(*name) == first) {
        Some((.., read)) => Kind::Other(*read),
        None => {
            Kind::Files { total_gib: first.map(count(1..=u32::MAX)).transpose().map_err(wrong)? }
        }
    };
    let option = |word: &str| {
        let (key, value) = word
            .split_once('=')
            .ok_or_else(|| wrong("expected OPTION=VALUE after the room".into()))?;
        // A comma would end the backend.
        Ok((key.into(), value.replace("%2C", ",")))
    };
    Ok(Declaration {
        name: name.trim().parse().map_err(|error: Error| error.to_string())?,
        kind,
        options: words.map(option).collect::<Result<_, String>>()?,
    })
}

fn ratio(text: &str) -> Result<f64, String> {
    let ratio = text.parse().ok().filter(|ratio| (1.0..=THIN_RATIO_MAX).contains(ratio));
    ratio.ok_or_else(|| format!("expected a number from 1 to {THIN_RATIO_MAX}"))
}

fn portal(text: &str) -> Result<SocketAddr, String> {
    let portal = address(text)?;
    if portal.ip().is_unspecified() || portal.port() == 0 {
        return Err(
            "initiators are given this address, so it must be one that they can reach".into()
        );
    }
    Ok(portal)
}
