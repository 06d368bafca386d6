use std::ffi::c_int;
use std::io;
use std::ptr::{null, null_mut};
use std::sync::Arc;

use crate::closing::Closing;
use crate::ffi::{
    BUFFER_TOO_SMALL, Handle, c_text, call, functions, progress_argument, report_progress,
};
use crate::{Cluster, Image, OnProgress, feature};

/// Objects of 4 MiB
const ORDER: c_int = 22;
/// The most that [`Pool::read_object`] returns
const OBJECT_BYTES_MAX: usize = 4096;

/// One of a cluster's pools
pub struct Pool {
    handle: Handle,
    cluster: Arc<Cluster>,
    closing: Arc<Closing>,
}

// SAFETY: An I/O context may be shared among threads, as long as none changes its settings.
unsafe impl Send for Pool {}
// SAFETY: As for `Send`.
unsafe impl Sync for Pool {}

impl Pool {
    /// Opens a pool that exists
    pub fn open(cluster: &Arc<Cluster>, name: &str) -> io::Result<Arc<Self>> {
        let (name, mut handle) = (c_text(name)?, null_mut());
        // SAFETY: The cluster is connected, and `handle` can be written.
        unsafe { call!(rados_ioctx_create(cluster.0, name.as_ptr(), &mut handle)) }?;
        Ok(Arc::new(Self { handle, cluster: Arc::clone(cluster), closing: Arc::default() }))
    }

    /// Returns its cluster
    pub fn cluster(&self) -> &Arc<Cluster> {
        &self.cluster
    }

    /// Makes an image, with the cluster's default features
    pub fn create_image(&self, name: &str, size_bytes: u64) -> io::Result<()> {
        let (name, mut order) = (c_text(name)?, ORDER);
        // SAFETY: The handle is valid, and the arguments outlive the call.
        unsafe { call!(rbd_create(self.handle, name.as_ptr(), size_bytes, &mut order)) }.map(drop)
    }

    /// Makes an image that shares the blocks of a snapshot, with the cluster's default features
    pub fn clone_image(
        &self,
        name: &str,
        from: &Pool,
        parent: &str,
        snapshot: &str,
    ) -> io::Result<()> {
        let features = self.cluster.option("rbd_default_features")?.parse().unwrap_or(0_u64);
        let (name, parent, snapshot) = (c_text(name)?, c_text(parent)?, c_text(snapshot)?);
        let (features, mut order) = (features | feature::LAYERING, ORDER);
        // SAFETY: Both handles are valid, and the arguments outlive the call.
        unsafe {
            call!(rbd_clone(
                from.handle,
                parent.as_ptr(),
                snapshot.as_ptr(),
                self.handle,
                name.as_ptr(),
                features,
                &mut order
            ))
        }
        .map(drop)
    }

    /// Returns the names of its images
    pub fn image_names(&self) -> io::Result<Vec<String>> {
        let mut room = 1 << 16;
        loop {
            let mut names = vec![0_u8; room];
            // SAFETY: The buffer has `room` bytes, and librbd says how many it needs if that is too few.
            match unsafe { call!(rbd_list(self.handle, names.as_mut_ptr().cast(), &mut room)) } {
                Err(error) if error.kind() == BUFFER_TOO_SMALL => {}
                length => {
                    let names = String::from_utf8_lossy(&names[..length?]);
                    return Ok(names.split_terminator('\0').map(String::from).collect());
                }
            }
        }
    }

    /// Gives an image another name
    pub fn rename_image(&self, name: &str, new_name: &str) -> io::Result<()> {
        self.closing.wait_for(name);
        let (name, new_name) = (c_text(name)?, c_text(new_name)?);
        // SAFETY: The handle is valid, and the strings outlive the call.
        unsafe { call!(rbd_rename(self.handle, name.as_ptr(), new_name.as_ptr())) }.map(drop)
    }

    /// Removes an image that has no snapshots and is open nowhere, or the remains of one
    pub fn remove_image(&self, name: &str, on_progress: OnProgress) -> io::Result<()> {
        self.closing.wait_for(name);
        let (name, argument) = (c_text(name)?, progress_argument(&on_progress));
        // SAFETY: The handle is valid, and librbd reports only during the call.
        unsafe {
            call!(rbd_remove_with_progress(self.handle, name.as_ptr(), report_progress, argument))
        }
        .map(drop)
    }

    /// Removes an image that is in the trash, even if its time has not come
    pub fn remove_from_trash(&self, id: &str, on_progress: OnProgress) -> io::Result<()> {
        let (id, argument) = (c_text(id)?, progress_argument(&on_progress));
        // SAFETY: The handle is valid, and librbd reports only during the call.
        unsafe {
            call!(rbd_trash_remove_with_progress(
                self.handle,
                id.as_ptr(),
                true,
                report_progress,
                argument
            ))
        }
        .map(drop)
    }

    /// Opens an image for changes. Until it is closed, nobody can remove it.
    pub fn open_image(self: &Arc<Self>, name: &str) -> io::Result<Image> {
        self.closing.wait_for(name);
        self.require("rbd_id", name)?;
        let (name, mut handle) = (c_text(name)?, null_mut());
        // SAFETY: The pool's handle is valid, and `handle` can be written.
        unsafe { call!(rbd_open(self.handle, name.as_ptr(), &mut handle, null())) }?;
        Ok(Image::new(handle, self))
    }

    /// Closes the image `name` in the background. To open, rename or remove it here waits for that,
    /// and to everybody else it is open for a moment longer.
    pub fn close_later(&self, name: &str, image: Image) {
        self.closing.begin(name, image);
    }

    /// Opens an image for changes by its id, which a rename keeps
    pub fn open_image_by_id(self: &Arc<Self>, id: &str) -> io::Result<Image> {
        self.require("rbd_header", id)?;
        let (id, mut handle) = (c_text(id)?, null_mut());
        // SAFETY: The pool's handle is valid, and `handle` can be written.
        unsafe { call!(rbd_open_by_id(self.handle, id.as_ptr(), &mut handle, null())) }?;
        Ok(Image::new(handle, self))
    }

    /// Opens an image, or one of its snapshots, for reading
    pub fn view_image(self: &Arc<Self>, name: &str, snapshot: Option<&str>) -> io::Result<Image> {
        self.require("rbd_id", name)?;
        let (name, mut handle) = (c_text(name)?, null_mut());
        // SAFETY: The pool's handle is valid, and `handle` can be written.
        unsafe { call!(rbd_open_read_only(self.handle, name.as_ptr(), &mut handle, null())) }?;
        let image = Image::new(handle, self);
        snapshot.map_or(Ok(()), |snapshot| image.turn_to_snapshot(snapshot))?;
        Ok(image)
    }

    /// Opens an image for reading by its id
    pub fn view_image_by_id(self: &Arc<Self>, id: &str) -> io::Result<Image> {
        self.require("rbd_header", id)?;
        let (id, mut handle) = (c_text(id)?, null_mut());
        // SAFETY: The pool's handle is valid, and `handle` can be written.
        unsafe { call!(rbd_open_by_id_read_only(self.handle, id.as_ptr(), &mut handle, null())) }?;
        Ok(Image::new(handle, self))
    }

    /// Fails unless one of an image's own objects exists. Ceph 16's librbd now and then deadlocks in
    /// an open that fails, so none is tried that is known to.
    fn require(&self, prefix: &str, key: &str) -> io::Result<()> {
        let found = self.read_object(&format!("{prefix}.{key}"));
        found
            .map(drop)
            .map_err(|error| io::Error::new(error.kind(), format!("image {key}: {error}")))
    }

    /// Returns the first 4 KiB of a plain object
    pub fn read_object(&self, name: &str) -> io::Result<Vec<u8>> {
        self.read_object_up_to(name, OBJECT_BYTES_MAX)
    }

    /// Returns so many bytes from the start of a plain object, or all if it has fewer
    pub fn read_object_up_to(&self, name: &str, bytes_max: usize) -> io::Result<Vec<u8>> {
        let (name, mut bytes) = (c_text(name)?, vec![0_u8; bytes_max]);
        // SAFETY: The handle is valid, and the buffer has this length.
        let length = unsafe {
            call!(rados_read(self.handle, name.as_ptr(), bytes.as_mut_ptr().cast(), bytes.len(), 0))
        }?;
        bytes.truncate(length);
        Ok(bytes)
    }

    /// Makes or replaces a plain object, in one step
    pub fn write_object(&self, name: &str, bytes: &[u8]) -> io::Result<()> {
        let name = c_text(name)?;
        // SAFETY: The handle is valid, and the bytes have this length.
        unsafe {
            call!(rados_write_full(self.handle, name.as_ptr(), bytes.as_ptr().cast(), bytes.len()))
        }
        .map(drop)
    }

    /// Removes a plain object
    pub fn remove_object(&self, name: &str) -> io::Result<()> {
        let name = c_text(name)?;
        // SAFETY: The handle is valid, and the string outlives the call.
        unsafe { call!(rados_remove(self.handle, name.as_ptr())) }.map(drop)
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        if let Ok(functions) = functions() {
            // SAFETY: Every image holds its pool, so none is open.
            unsafe { (functions.rados_ioctx_destroy)(self.handle) };
        }
    }
}
