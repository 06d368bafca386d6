//! Ceph's block devices, through `librbd.so.1`.
//!
//! The library is opened at the first [`Cluster::connect`], so a program builds and runs without
//! Ceph. A [`Cluster`] has [`Pool`]s, which hold [`Image`]s. Each keeps what it came from alive.
//!
//! Every call blocks. An error has the [`ErrorKind`](std::io::ErrorKind) of librbd's number, and names
//! the call. A client that the cluster has blocklisted gets `ConnectionAborted`, and must connect anew.

#![allow(unsafe_code)]
#![warn(clippy::undocumented_unsafe_blocks)]

mod closing;
mod cluster;
mod ffi;
mod image;
mod pool;

pub use crate::cluster::{Cluster, Login};
pub use crate::image::{Image, Link, feature};
pub use crate::pool::Pool;

/// Is told how much of a long call is done, and of what total. It returns whether to go on; if
/// not, the call ends with `Interrupted`.
pub type OnProgress<'a> = &'a (dyn Fn(u64, u64) -> bool + Sync);
