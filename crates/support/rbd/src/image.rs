use std::ffi::{c_int, c_void};
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::ptr::null;
use std::sync::{Arc, Mutex};

use crate::ffi::{
    BUFFER_TOO_SMALL, Handle, LinkedImage, SnapInfo, SnapSpec, c_text, call, functions,
    progress_argument, report_progress, text_at, text_in,
};
use crate::{OnProgress, Pool};

/// The bits of [`Image::features`]
pub mod feature {
    /// It can be cloned
    pub const LAYERING: u64 = 1;
    /// One client writes at a time
    pub const EXCLUSIVE_LOCK: u64 = 1 << 2;
    /// It knows which objects exist. This needs the lock.
    pub const OBJECT_MAP: u64 = 1 << 3;
    /// It knows which objects have changed. This needs the map.
    pub const FAST_DIFF: u64 = 1 << 4;
    /// Its writes are journaled. This needs the lock.
    pub const JOURNALING: u64 = 1 << 6;
}

/// An open image, or a snapshot of one
pub struct Image {
    handle: Handle,
    _pool: Arc<Pool>,
}

// SAFETY: An image's handle is tied to no thread.
unsafe impl Send for Image {}

/// A parent or a child of an image
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Link {
    /// Its pool's name
    pub pool: String,
    /// Its id
    pub id: String,
    /// Its name
    pub name: String,
}

/// Defines a method that passes a snapshot's name to one function
macro_rules! on_snapshot {
    ($(#[$doc:meta])* $method:ident = $function:ident) => {
        $(#[$doc])*
        pub fn $method(&self, name: &str) -> io::Result<()> {
            let name = c_text(name)?;
            // SAFETY: The handle is valid, and the string outlives the call.
            unsafe { call!($function(self.handle, name.as_ptr())) }.map(drop)
        }
    };
}

impl Image {
    pub(crate) fn new(handle: Handle, pool: &Arc<Pool>) -> Self {
        Self { handle, _pool: Arc::clone(pool) }
    }

    /// Returns its id, which a rename keeps
    pub fn id(&self) -> io::Result<String> {
        let mut buffer = [0_u8; 256];
        // SAFETY: The handle is valid, and the buffer has this length.
        unsafe { call!(rbd_get_id(self.handle, buffer.as_mut_ptr().cast(), buffer.len())) }?;
        Ok(text_in(&buffer))
    }

    /// Returns its name. For an image that was opened by its id, that is the one in the pool's list.
    pub fn name(&self) -> io::Result<String> {
        let mut buffer = [0_u8; 4096];
        // SAFETY: The handle is valid, and the buffer has this length.
        unsafe { call!(rbd_get_name(self.handle, buffer.as_mut_ptr().cast(), &mut buffer.len())) }?;
        Ok(text_in(&buffer))
    }

    /// Returns its length
    pub fn size_bytes(&self) -> io::Result<u64> {
        let mut size_bytes = 0;
        // SAFETY: The handle is valid, and the number can be written.
        unsafe { call!(rbd_get_size(self.handle, &mut size_bytes)) }?;
        Ok(size_bytes)
    }

    /// Makes it at least so long. It never shrinks.
    pub fn grow(&self, size_bytes: u64) -> io::Result<()> {
        if self.size_bytes()? < size_bytes {
            // SAFETY: The handle is valid.
            unsafe { call!(rbd_resize(self.handle, size_bytes)) }?;
        }
        Ok(())
    }

    /// Returns its [`feature`] bits
    pub fn features(&self) -> io::Result<u64> {
        let mut features = 0;
        // SAFETY: The handle is valid, and the number can be written.
        unsafe { call!(rbd_get_features(self.handle, &mut features)) }?;
        Ok(features)
    }

    /// Turns off features that it has
    pub fn disable_features(&self, features: u64) -> io::Result<()> {
        // SAFETY: The handle is valid.
        unsafe { call!(rbd_update_features(self.handle, features, 0)) }.map(drop)
    }

    /// Fills all of `buffer`
    pub fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        // SAFETY: The handle is valid, and the buffer has this length.
        let length = unsafe {
            call!(rbd_read(self.handle, offset, buffer.len(), buffer.as_mut_ptr().cast()))
        }?;
        if length == buffer.len() { Ok(()) } else { Err(ErrorKind::UnexpectedEof.into()) }
    }

    /// Writes all of `bytes`
    pub fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        // SAFETY: The handle is valid, and the bytes have this length.
        let length =
            unsafe { call!(rbd_write(self.handle, offset, bytes.len(), bytes.as_ptr().cast())) }?;
        if length == bytes.len() { Ok(()) } else { Err(ErrorKind::UnexpectedEof.into()) }
    }

    /// Returns once all that was written is on the cluster's disks
    pub fn flush(&self) -> io::Result<()> {
        // SAFETY: The handle is valid.
        unsafe { call!(rbd_flush(self.handle)) }.map(drop)
    }

    /// Returns the shortest part of `range` that holds all of the data in it, a parent's included
    pub fn data_within(&self, range: Range<u64>) -> io::Result<Option<Range<u64>>> {
        type Found = Mutex<Option<Range<u64>>>;

        unsafe extern "C" fn widen(
            start: u64,
            length: usize,
            exists: c_int,
            found: *mut c_void,
        ) -> c_int {
            // SAFETY: It is the `found` below, which outlives the iteration.
            if let Ok(mut found) = unsafe { &*found.cast::<Found>() }.lock()
                && exists != 0
            {
                let end = start.saturating_add(length as u64);
                let known = found.take().unwrap_or(start..end);
                *found = Some(known.start.min(start)..known.end.max(end));
            }
            0
        }

        let found = Found::default();
        let (length, argument) = (range.end - range.start, (&raw const found).cast_mut().cast());
        // SAFETY: The handle is valid, and librbd calls `widen` only during the call.
        unsafe {
            call!(rbd_diff_iterate2(
                self.handle,
                null(),
                range.start,
                length,
                1,
                0,
                widen,
                argument
            ))
        }?;
        let found = found.into_inner().unwrap_or(Some(range.clone()));
        let found = found.map(|it| it.start.max(range.start)..it.end.min(range.end));
        Ok(found.filter(|it| !it.is_empty()))
    }

    /// Returns the names of its snapshots
    pub fn snapshots(&self) -> io::Result<Vec<String>> {
        Ok(self.snapshots_with_sizes()?.into_iter().map(|(name, _)| name).collect())
    }

    /// Returns the name and the length of each snapshot
    pub fn snapshots_with_sizes(&self) -> io::Result<Vec<(String, u64)>> {
        let mut room: c_int = 16;
        loop {
            let mut list = vec![SnapInfo::default(); room as usize];
            // SAFETY: The list has `room` entries, and librbd says how many it needs if that is too
            // few. On success it has filled `count` and marked the end, and owns the names.
            unsafe {
                match call!(rbd_snap_list(self.handle, list.as_mut_ptr(), &mut room)) {
                    Err(error) if error.kind() == BUFFER_TOO_SMALL => {}
                    count => {
                        let names =
                            list[..count?].iter().map(|it| (text_at(it.name), it.size)).collect();
                        (functions()?.rbd_snap_list_end)(list.as_mut_ptr());
                        return Ok(names);
                    }
                }
            }
        }
    }

    /// Gives a snapshot another name
    pub fn rename_snapshot(&self, name: &str, new_name: &str) -> io::Result<()> {
        let (name, new_name) = (c_text(name)?, c_text(new_name)?);
        // SAFETY: The handle is valid, and the strings outlive the call.
        unsafe { call!(rbd_snap_rename(self.handle, name.as_ptr(), new_name.as_ptr())) }.map(drop)
    }

    on_snapshot! {
        /// Has it show a snapshot from now on
        turn_to_snapshot = rbd_snap_set
    }

    on_snapshot! {
        /// Takes a snapshot
        create_snapshot = rbd_snap_create
    }

    on_snapshot! {
        /// Removes a snapshot that is not protected
        remove_snapshot = rbd_snap_remove
    }

    on_snapshot! {
        /// Lets a snapshot be cloned. It is `ResourceBusy` if that has been done already.
        protect_snapshot = rbd_snap_protect
    }

    on_snapshot! {
        /// Lets a snapshot be removed. It is `InvalidInput` if it is not protected, and `ResourceBusy`
        /// if it has children.
        unprotect_snapshot = rbd_snap_unprotect
    }

    /// Gives it a snapshot's bytes, and that snapshot's size too
    pub fn roll_back(&self, snapshot: &str, on_progress: OnProgress) -> io::Result<()> {
        let (name, argument) = (c_text(snapshot)?, progress_argument(&on_progress));
        // SAFETY: The handle is valid, and librbd reports only during the call.
        unsafe {
            call!(rbd_snap_rollback_with_progress(
                self.handle,
                name.as_ptr(),
                report_progress,
                argument
            ))
        }
        .map(drop)
    }

    /// Copies in the blocks that it shares with its parent, and leaves that
    pub fn flatten(&self, on_progress: OnProgress) -> io::Result<()> {
        let argument = progress_argument(&on_progress);
        // SAFETY: The handle is valid, and librbd reports only during the call.
        unsafe { call!(rbd_flatten_with_progress(self.handle, report_progress, argument)) }
            .map(drop)
    }

    /// Returns the image that it is a clone of, with the snapshot's name
    pub fn parent(&self) -> io::Result<Option<(Link, String)>> {
        let (mut image, mut snapshot) = (LinkedImage::default(), SnapSpec::default());
        // SAFETY: The handle is valid. On success both structs are filled, and are read before they
        // are freed.
        unsafe {
            match call!(rbd_get_parent(self.handle, &mut image, &mut snapshot)) {
                Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
                status => status?,
            };
            let name = text_at(snapshot.name);
            (functions()?.rbd_snap_spec_cleanup)(&mut snapshot);
            Ok(Some((take_link(&mut image)?, name)))
        }
    }

    /// Returns the clones of the snapshot that it was opened at
    pub fn children(&self) -> io::Result<Vec<Link>> {
        let mut count = 16;
        loop {
            let mut list = vec![LinkedImage::default(); count];
            // SAFETY: The list has `count` entries, and librbd sets that to how many it needs or has
            // filled.
            unsafe {
                match call!(rbd_list_children3(self.handle, list.as_mut_ptr(), &mut count)) {
                    Err(error) if error.kind() == BUFFER_TOO_SMALL => {}
                    Err(error) => return Err(error),
                    Ok(_) => return list[..count].iter_mut().map(|it| take_link(it)).collect(),
                }
            }
        }
    }
}

/// # Safety
///
/// librbd must have filled `image`, which must not be used again.
unsafe fn take_link(image: &mut LinkedImage) -> io::Result<Link> {
    // SAFETY: The strings are valid until the cleanup, which is done once.
    unsafe {
        let [pool, id, name] =
            [image.pool_name, image.image_id, image.image_name].map(|it| text_at(it));
        (functions()?.rbd_linked_image_spec_cleanup)(image);
        Ok(Link { pool, id, name })
    }
}

impl Drop for Image {
    fn drop(&mut self) {
        if let Ok(functions) = functions() {
            // SAFETY: The handle is valid, and is freed even if the call fails.
            unsafe { (functions.rbd_close)(self.handle) };
        }
    }
}
