//! The options of each driver but the files'. Names and defaults are Cinder's.

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use arneb_settings::value::count;
use arneb_volume::driver::{
    DriverSettings, Iscsi, LvmSettings, NfsSettings, Provisioning, RbdSettings, Target,
};

use super::{DEFAULT, Options, ReadDriver, Storage};
use crate::volume::cinder_conf::read_text;

/// Each driver's name in `--backend`, and the end of its `volume_driver`
pub(super) const DRIVERS: &[(&str, &str, ReadDriver)] = &[
    ("rbd", ".rbd.RBDDriver", rbd),
    ("lvm", ".lvm.LVMVolumeDriver", lvm),
    ("nfs", ".nfs.NfsDriver", nfs),
];

const THIN_RATIO_DEFAULT: f64 = 20.0;
const ISCSI_PORT_DEFAULT: u16 = 3260;

fn rbd(storage: &Storage, options: &Options) -> Result<DriverSettings> {
    let usual = RbdSettings::default();
    Ok(DriverSettings::Rbd(RbdSettings {
        pool: text(options, "rbd_pool")?.unwrap_or(usual.pool),
        user: text(options, "rbd_user")?,
        conf: text(options, "rbd_ceph_conf")?.map(PathBuf::from),
        keyring: text(options, "rbd_keyring_conf")?.map(PathBuf::from),
        cluster_name: text(options, "rbd_cluster_name")?.unwrap_or(usual.cluster_name),
        secret_uuid: text(options, "rbd_secret_uuid")?,
        thin_ratio: thin_ratio(storage, options)?,
        clone_depth_max: options
            .parsed("rbd_max_clone_depth", count(0..=u32::MAX))?
            .unwrap_or(usual.clone_depth_max),
        flattens_from_snapshot: options
            .flag("rbd_flatten_volume_from_snapshot")?
            .unwrap_or(usual.flattens_from_snapshot),
    }))
}

fn lvm(storage: &Storage, options: &Options) -> Result<DriverSettings> {
    let provisioning = options.parsed("lvm_type", |text| match text {
        "auto" => Ok(Provisioning::Auto),
        "thin" => Ok(Provisioning::Thin),
        "default" => Ok(Provisioning::Thick),
        _ => Err("expected auto, thin, or default for thick"),
    })?;
    let uses_lio = options.parsed("target_helper", |text| match text {
        "tgtadm" => Ok(false),
        "lioadm" => Ok(true),
        _ => Err("expected tgtadm or lioadm"),
    })?;
    options.parsed("target_protocol", |text| {
        (text == "iscsi").then_some(()).ok_or("expected iscsi")
    })?;
    let portal = portal(storage, options)?;
    Ok(DriverSettings::Lvm(LvmSettings {
        group: text(options, "volume_group")?.unwrap_or("cinder-volumes".into()),
        provisioning: provisioning.unwrap_or_default(),
        thin_ratio: thin_ratio(storage, options)?,
        target: match uses_lio {
            Some(true) => Target::Lio { portal },
            _ => Target::Tgt(Iscsi { portal, control_port: storage.tgt_control_port }),
        },
    }))
}

fn portal(storage: &Storage, options: &Options) -> Result<SocketAddr> {
    let flag = storage.iscsi_portal;
    let ip = options.parsed("target_ip_address", str::parse::<IpAddr>)?;
    let ip = match (options.choose(flag.map(|it| it.ip()), ip), options) {
        (None, Options::Conf(conf, _)) => {
            Options::Conf(conf, vec![DEFAULT]).parsed("my_ip", str::parse)?
        }
        (ip, _) => ip,
    };
    let Some(ip) = ip.filter(|ip| !ip.is_unspecified()) else {
        bail!(
            "an LVM backend needs the address at which initiators reach it: give target_ip_address or --iscsi-portal"
        );
    };
    let port = options
        .choose(flag.map(|it| it.port()), options.parsed("target_port", count(1..=u16::MAX))?);
    Ok(SocketAddr::new(ip, port.unwrap_or(ISCSI_PORT_DEFAULT)))
}

fn nfs(storage: &Storage, options: &Options) -> Result<DriverSettings> {
    let given = options.any_text(&["nas_mount_options", "nfs_mount_options"])?;
    let (share, listed) = match (text(options, "nas_host")?, text(options, "nas_share_path")?) {
        (Some(host), Some(path)) => (format!("{host}:{path}"), None),
        _ => {
            let path =
                text(options, "nfs_shares_config")?.unwrap_or("/etc/cinder/nfs_shares".into());
            let share = read_text(path.as_ref()).map_err(Into::into).and_then(|it| only_share(&it));
            share.with_context(|| {
                format!("an NFS backend needs nas_host and nas_share_path, or a share in {path}")
            })?
        }
    };
    let mount_base = text(options, "nfs_mount_point_base")?.unwrap_or("/var/lib/cinder/mnt".into());
    Ok(DriverSettings::Nfs(NfsSettings {
        share,
        mount_base: mount_base.into(),
        mount_options: listed.or(given.map(|it| bare_options(&it))).filter(|it| !it.is_empty()),
        thin_ratio: thin_ratio(storage, options)?,
    }))
}

/// Reads a file of lines such as `HOST:/PATH -o OPTIONS`
fn only_share(listing: &str) -> Result<(String, Option<String>)> {
    let lines = listing.trim_start_matches('\u{feff}').split(['\n', '\r']).map(str::trim);
    let lines = Vec::from_iter(lines.filter(|it| !it.is_empty() && !it.starts_with('#')));
    ensure!(lines.len() == 1, "it lists {} shares, and a backend has one", lines.len());
    Ok(match lines[0].split_once(char::is_whitespace) {
        Some((share, options)) => (share.into(), Some(bare_options(options))),
        None => (lines[0].into(), None),
    })
}

fn bare_options(text: &str) -> String {
    text.trim().trim_start_matches("-o").trim().into()
}

fn thin_ratio(storage: &Storage, options: &Options) -> Result<f64> {
    Ok(storage.thin_ratio(options)?.unwrap_or(THIN_RATIO_DEFAULT))
}

/// As in Cinder, an empty value is none
pub(in crate::volume) fn text(options: &Options, key: &str) -> Result<Option<String>> {
    Ok(options.text(key)?.filter(|text| !text.is_empty()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn list_of_shares_must_have_exactly_one() {
        let share = only_share("\u{feff}# ours\r\n\nfiler:/volumes\t-o vers=4.1,hard\n").unwrap();
        assert_eq!(share, ("filer:/volumes".into(), Some("vers=4.1,hard".into())));
        assert!(only_share("a:/x\nb:/y").is_err() && only_share("").is_err());
    }
}
