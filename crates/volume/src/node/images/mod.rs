//! A node's work with images: filling a volume from one, and uploading a volume as one.
//!
//! An image is a stranger's file. Its bytes reach a volume only after they have matched Glance's
//! hash and [`inspect`] has passed their header, and no other program ever opens them.

mod cache;
mod download;
mod encrypting;
mod fill;
mod inspect;
mod qcow2;
mod upload;

use std::path::PathBuf;
use std::time::Duration;

use arneb_rpc::Timestamp;

use super::holder::Holder;
use crate::Peers;
use crate::driver::{Driver, Error, Progress, Result, is_zeros};
use crate::model::{Image, Operation, Volume};
use crate::peers::{Pass, PeerError, SealedToken};

/// How long Glance may be out of reach before an operation fails
const GLANCE_PATIENCE: Duration = Duration::from_secs(45);

/// How a backend gets and keeps images
#[derive(Clone, Default)]
pub struct ImageSettings {
    /// They include Glance
    pub peers: Peers,
    /// A folder of this backend's own, where an image is kept until it has been copied. Without
    /// one, none is downloaded.
    pub download_folder: Option<PathBuf>,
    /// What a download must leave free on that folder's disk
    pub free_bytes_min: u64,
    /// The room for cached images, where 0 turns the cache off; by default a tenth of the backend's
    pub cache_gib_max: Option<u32>,
    /// The most images in the cache, if there is to be such a limit
    pub cache_count_max: Option<u32>,
}

/// One attempt at an operation that involves an image. Its methods block.
pub(super) struct ImageWork<'a> {
    pub(super) settings: &'a ImageSettings,
    pub(super) driver: &'a dyn Driver,
    pub(super) progress: &'a Progress,
    pub(super) holder: &'a Holder,
    pub(super) operation: &'a Operation,
    pub(super) volume: &'a Volume,
    /// See [`Stats::can_clone_images`](crate::driver::Stats::can_clone_images)
    pub(super) can_clone_images: bool,
}

impl ImageWork<'_> {
    fn revisit(&self, image_id: &str, token: &SealedToken) -> Result<(Image, Pass)> {
        let found = self.settings.peers.glance().revisit(image_id, token);
        found.map_err(|error| self.glance_failed(error))?.ok_or_else(|| {
            Error::Refused(format!("Image {image_id} has been deleted, or is no longer visible."))
        })
    }

    fn glance_failed(&self, error: PeerError) -> Error {
        let is_out_of_patience = |since: Timestamp| since.0 + GLANCE_PATIENCE < Timestamp::now().0;
        match error {
            PeerError::Unavailable(..)
                if !self.operation.failing_since.is_some_and(is_out_of_patience) =>
            {
                Error::transient(error)
            }
            _ => Error::Refused(format!("The image was not transferred: {error}.")),
        }
    }
}
