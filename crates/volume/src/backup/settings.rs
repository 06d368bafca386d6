//! What an operator sets for backups. The types have no `Debug`, since they hold secrets.

use std::path::PathBuf;

use super::Compression;
use crate::Account;
use crate::driver::RbdSettings;

/// Where and how backups are kept
#[derive(Clone)]
pub struct BackupSettings {
    /// Where
    pub store: StoreSettings,
    /// How chunks are compressed. Ceph has none.
    pub compression: Compression,
    /// Whether a container that is missing is made
    pub creates_containers: bool,
}

/// One kind of store, with its settings
#[derive(Clone)]
pub enum StoreSettings {
    /// A folder that every node reaches, or without a path one in the node's data folder
    Folder(Option<PathBuf>),
    /// A share of an NFS server, which the node mounts
    Nfs {
        /// `HOST:/PATH`
        share: String,
        /// It is mounted in this folder, under the MD5 of its name
        mount_base: PathBuf,
        /// What `mount` gets after `-o`
        mount_options: Option<String>,
    },
    /// A service with the API of S3
    S3(S3Settings),
    /// Swift
    Swift(Box<SwiftSettings>),
    /// A pool of Ceph, of which only the pool and the login count
    Ceph(RbdSettings),
}

/// How to reach S3
#[derive(Clone)]
pub struct S3Settings {
    /// The service's URL, to whose path the bucket is added
    pub url: String,
    /// The region that requests are signed for
    pub region: String,
    /// The key's id
    pub access_key: String,
    /// Its secret
    pub secret_key: String,
    /// The bucket of a backup for which none is named
    pub bucket: String,
    /// The key with which the service encrypts each object (SSE-C)
    pub customer_key: Option<String>,
    /// The authorities that signed its certificate, in place of the system's
    pub ca_file: Option<PathBuf>,
}

/// How to reach Swift
#[derive(Clone)]
pub struct SwiftSettings {
    /// Whose account keeps the backups
    pub login: SwiftLogin,
    /// The catalog's region to use; by default the first
    pub region: Option<String>,
    /// The catalog's interface to use; `public` by default
    pub interface: Option<String>,
    /// The container of a backup for which none is named
    pub container: String,
    /// The storage policy of the containers that are made
    pub storage_policy: Option<String>,
    /// The authorities that signed its certificate, in place of the system's
    pub ca_file: Option<PathBuf>,
}

/// A way into Swift
#[derive(Clone)]
pub enum SwiftLogin {
    /// Each project's own account, with its user's token
    PerUser {
        /// What the project's id is appended to, in place of the catalog's URL
        url: Option<String>,
    },
    /// One account, through Swift's own login
    V1 {
        /// Where to log in
        url: String,
        /// The user
        user: String,
        /// The user's key
        key: String,
    },
    /// One account, through Keystone
    Keystone(Account),
}

impl StoreSettings {
    /// Returns the class of Cinder's driver for it
    pub(super) fn service(&self) -> &'static str {
        match self {
            Self::Folder(_) => "cinder.backup.drivers.posix.PosixBackupDriver",
            Self::Nfs { .. } => "cinder.backup.drivers.nfs.NFSBackupDriver",
            Self::S3(_) => "cinder.backup.drivers.s3.S3BackupDriver",
            Self::Swift(_) => "cinder.backup.drivers.swift.SwiftBackupDriver",
            Self::Ceph(_) => "cinder.backup.drivers.ceph.CephBackupDriver",
        }
    }
}
