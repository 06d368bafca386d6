//! The backup store, from `--backups` or from `cinder.conf`. Both use Cinder's names for the options.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use arneb_volume::driver::RbdSettings;
use arneb_volume::{
    Account, BackupSettings, Login, Named, S3Settings, StoreSettings, SwiftLogin, SwiftSettings,
};
use tracing::warn;

use super::backend::text;
use super::cinder_conf::{CinderConf, DEFAULT};
use super::options::Options;

const DEFAULT_CONTAINER: &str = "volumebackups";
const STATE_PATH_DEFAULT: &str = "/var/lib/cinder";
/// The options that `--backups` must not have, since `ps` may show it
const SECRETS: [&str; 2] = ["backup_s3_store_secret_key", "backup_swift_key"];

type ReadStore = fn(&Backups, &Options) -> Result<StoreSettings>;

/// Each store's name in `--backups`, and the module of its `backup_driver`
const STORES: &[(&str, &str, ReadStore)] = &[
    ("folder", "posix", folder),
    ("nfs", "nfs", nfs),
    ("s3", "s3", s3),
    ("swift", "swift", swift),
    ("ceph", "ceph", ceph),
];

#[derive(clap::Args, Default)]
pub(crate) struct Backups {
    /// Where backups go: a folder's path, none, or 'STORE OPTION=VALUE ...' with folder, nfs, s3,
    /// swift or ceph and Cinder's options [default: backups, in the data folder]
    #[arg(id = "volume.backups", long = "backups", value_name = "STORE")]
    store: Option<String>,
    /// S3's secret key, or Swift's key. Give it as a variable or in the file, so that ps does not
    /// show it
    #[arg(id = "volume.backup_secret", long = "backup-secret", value_name = "SECRET")]
    secret: Option<String>,
}

impl Backups {
    /// Returns that of `--backups`, or else that of `cinder.conf`, or else the node's own folder
    pub(super) fn settings(&self, conf: &CinderConf) -> Result<Option<BackupSettings>> {
        let inherited = self.inherited(&Options::Conf(conf, vec![DEFAULT]));
        let Some(text) = self.store.as_deref().map(str::trim) else { return inherited };
        if text.eq_ignore_ascii_case("none") {
            return Ok(None);
        }
        let (name, words) = declaration(text)?;
        let Some((.., read)) = STORES.iter().find(|store| store.0 == name) else {
            bail!(
                "--backups takes a path that begins with / or ./, none, folder, nfs, s3, swift or ceph"
            );
        };
        if let Some(key) = SECRETS.iter().find(|key| words.contains_key(**key)) {
            bail!(
                "--backups: give {key} as the key backup_secret, or as ARNEB_VOLUME_BACKUP_SECRET"
            );
        }
        let options = Options::Own("--backups", RefCell::new(words));
        let settings = with_common_options(read(self, &options)?, &options)?;
        options.finish().map(|()| Some(settings))
    }

    fn inherited(&self, options: &Options) -> Result<Option<BackupSettings>> {
        // Swift is Cinder's default, but a file with no word of it is one of a cloud without backups.
        let swift_options = options.any_text(&["backup_swift_url", "backup_swift_auth"])?;
        let class = text(options, "backup_driver")?;
        let Some(class) = class.or(swift_options.map(|_| "cinder.backup.drivers.swift".into()))
        else {
            return with_common_options(StoreSettings::Folder(None), options).map(Some);
        };
        let module =
            class.strip_prefix("cinder.backup.drivers.").and_then(|it| it.split('.').next());
        let Some((.., read)) = STORES.iter().find(|store| Some(store.1) == module) else {
            warn!("there are no backups: Arneb has no {class}");
            return options.decline("backup_driver").map(|()| None);
        };
        with_common_options(read(self, options)?, options).map(Some)
    }

    fn secret(&self, options: &Options, key: &str) -> Result<String> {
        let secret = self.secret.clone().or(text(options, key)?);
        secret.with_context(|| {
            format!("the backup store needs backup_secret, or {key} in cinder.conf")
        })
    }
}

/// Returns a store's name and its options. Errors repeat no word, which may be a secret.
fn declaration(text: &str) -> Result<(&str, BTreeMap<String, String>)> {
    if text.starts_with(['/', '.']) {
        return Ok(("folder", BTreeMap::from([("backup_posix_path".into(), text.into())])));
    }
    let mut words = text.split_whitespace();
    let name = words.next().unwrap_or_default();
    let option = |word: &str| {
        let (key, value) =
            word.split_once('=').context("--backups: expected OPTION=VALUE after the store")?;
        Ok((key.into(), value.into()))
    };
    Ok((name, words.map(option).collect::<Result<_>>()?))
}

fn with_common_options(store: StoreSettings, options: &Options) -> Result<BackupSettings> {
    Ok(BackupSettings {
        store,
        compression: options
            .parsed("backup_compression_algorithm", str::parse)?
            .unwrap_or_default(),
        creates_containers: options.flag("backup_create_containers")?.unwrap_or(true),
    })
}

fn folder(_: &Backups, options: &Options) -> Result<StoreSettings> {
    Ok(StoreSettings::Folder(match path(options, "backup_posix_path")? {
        None if matches!(options, Options::Conf(..)) => Some(state_path(options)?.join("backup")),
        path => path,
    }))
}

fn nfs(_: &Backups, options: &Options) -> Result<StoreSettings> {
    let mount_base = path(options, "backup_mount_point_base")?;
    Ok(StoreSettings::Nfs {
        share: required(options, "backup_share")?,
        mount_base: mount_base.unwrap_or(state_path(options)?.join("backup_mount")),
        mount_options: text(options, "backup_mount_options")?,
    })
}

fn s3(backups: &Backups, options: &Options) -> Result<StoreSettings> {
    // Certificates are always checked.
    if options.flag("backup_s3_verify_ssl")? == Some(false) {
        options.decline("backup_s3_verify_ssl")?;
    }
    // As in Cinder, the key counts only beside an algorithm, of which S3 knows one.
    let algorithm = text(options, "backup_s3_sse_customer_algorithm")?;
    ensure!(
        algorithm.as_ref().is_none_or(|it| it == "AES256"),
        "backup_s3_sse_customer_algorithm must be AES256"
    );
    Ok(StoreSettings::S3(S3Settings {
        url: required(options, "backup_s3_endpoint_url")?,
        region: text(options, "backup_s3_region")?.unwrap_or("us-east-1".into()),
        access_key: required(options, "backup_s3_store_access_key")?,
        secret_key: backups.secret(options, "backup_s3_store_secret_key")?,
        bucket: text(options, "backup_s3_store_bucket")?.unwrap_or(DEFAULT_CONTAINER.into()),
        customer_key: algorithm
            .map(|_| required(options, "backup_s3_sse_customer_key"))
            .transpose()?,
        ca_file: path(options, "backup_s3_ca_cert_file")?,
    }))
}

fn swift(backups: &Backups, options: &Options) -> Result<StoreSettings> {
    let login = match text(options, "backup_swift_auth")?.as_deref() {
        None | Some("per_user") => SwiftLogin::PerUser { url: text(options, "backup_swift_url")? },
        Some("single_user") => single_user(backups, options)?,
        Some(_) => bail!("backup_swift_auth must be per_user or single_user"),
    };
    // The service's token always goes beside a user's.
    options.flag("backup_swift_service_auth")?;
    let interface =
        |info: String| info.rsplit(':').next().map(|it| it.trim_end_matches("URL").into());
    Ok(StoreSettings::Swift(Box::new(SwiftSettings {
        login,
        region: text(options, "backup_swift_region_name")?,
        interface: text(options, "swift_catalog_info")?.and_then(interface),
        container: text(options, "backup_swift_container")?.unwrap_or(DEFAULT_CONTAINER.into()),
        storage_policy: text(options, "backup_swift_create_storage_policy")?,
        ca_file: path(options, "backup_swift_ca_cert_file")?,
    })))
}

fn single_user(backups: &Backups, options: &Options) -> Result<SwiftLogin> {
    let (url, user) =
        (required(options, "backup_swift_auth_url")?, required(options, "backup_swift_user")?);
    let key = backups.secret(options, "backup_swift_key")?;
    match text(options, "backup_swift_auth_version")?.as_deref() {
        None | Some("1" | "1.0") => return Ok(SwiftLogin::V1 { url, user, key }),
        Some("3" | "3.0") => {}
        Some(_) => bail!("backup_swift_auth_version must be 1 or 3"),
    }
    let domain =
        |key| anyhow::Ok(text(options, key)?.map_or(Named::Id("default".into()), Named::Name));
    let project = options.any_text(&["backup_swift_project", "backup_swift_tenant"])?;
    let login = Login::Password {
        user: Named::Name(user),
        user_domain: domain("backup_swift_user_domain")?,
        password: key,
        project: Named::Name(project.context("the backup store needs backup_swift_project")?),
        project_domain: domain("backup_swift_project_domain")?,
    };
    Ok(SwiftLogin::Keystone(Account { keystone: url, login }))
}

fn ceph(_: &Backups, options: &Options) -> Result<StoreSettings> {
    Ok(StoreSettings::Ceph(RbdSettings {
        pool: text(options, "backup_ceph_pool")?.unwrap_or("backups".into()),
        user: Some(text(options, "backup_ceph_user")?.unwrap_or("cinder".into())),
        conf: path(options, "backup_ceph_conf")?,
        ..RbdSettings::default()
    }))
}

fn state_path(options: &Options) -> Result<PathBuf> {
    Ok(path(options, "state_path")?.unwrap_or(STATE_PATH_DEFAULT.into()))
}

fn path(options: &Options, key: &str) -> Result<Option<PathBuf>> {
    Ok(text(options, key)?.map(PathBuf::from))
}

fn required(options: &Options, key: &str) -> Result<String> {
    text(options, key)?.with_context(|| format!("the backup store needs {key}"))
}
