use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;

use arneb_rpc::BoxError;

use crate::{DatabaseError, driver};

/// Why a part of the service could not start
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The database is out of reach, or of a later release
    #[error(transparent)]
    Database(#[from] DatabaseError),
    /// The broker refused the login or a queue
    #[error("{0}")]
    Rpc(BoxError),
    /// A [`Name`](crate::Name) is empty, too long, or has other characters
    #[error(
        "{0:?} is no name: use up to 100 letters, digits, '.', '_', ':' and '-', starting with a letter \
         or a digit"
    )]
    Name(String),
    /// The address is taken, or is not this machine's
    #[error("cannot listen on {0}: {1}")]
    Listen(SocketAddr, io::Error),
    /// The API was to listen beyond loopback with no check of tokens
    #[error(
        "without Keystone everybody is an administrator, so the volume API listens only on \
         loopback, not on {0}"
    )]
    Exposed(SocketAddr),
    /// Keystone's URL is not an HTTP one
    #[error("Keystone's URL must look like https://HOST:5000/v3")]
    KeystoneUrl,
    /// The URL of Glance, Nova or a backup store is not an HTTP one
    #[error("{0}'s URL must look like https://HOST:PORT/PATH")]
    PeerUrl(&'static str),
    /// The API's public URL is not an HTTP one
    #[error("expected a URL like https://HOST/PREFIX")]
    PublicUrl,
    /// A file of authorities is of no use
    #[error(transparent)]
    Authorities(#[from] arneb_net::TlsError),
    /// A backend's folder cannot be made or written
    #[error("cannot use {path}: {1}", path = .0.display())]
    Folder(PathBuf, io::Error),
    /// Two nodes were given one folder
    #[error("another node is serving {}", .0.display())]
    FolderInUse(PathBuf),
    /// The driver failed at its first task
    #[error("backend {0}: {1}")]
    Driver(String, driver::Error),
    /// A node was started with the wrong folder, or under another node's name
    #[error(
        "{0} has volumes or is running on other storage than this: start it with the data \
         directory that it had, or give this node another host name"
    )]
    OtherStorage(String),
    /// A node was started on its old folder with another host name
    #[error(
        "{0} is on the storage of {1}, which has volumes: start it with the host name that it had"
    )]
    OtherName(String, String),
    /// A backend's folder was on a file system that is no longer there
    #[error(
        "{0} was on a disk at {1}, which is not mounted. If that disk is gone for good, give the \
         backend another name"
    )]
    Unmounted(String, String),
    /// A backend's folder has been emptied, or has another disk mounted on it
    #[error("the storage of {0} has none of its volumes, such as {1}: is its disk mounted?")]
    VolumesMissing(String, String),
}
