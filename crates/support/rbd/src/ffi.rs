//! The functions of `librados.h` and `librbd.h`, as they have been since Ceph 14.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::io::{self, ErrorKind};
use std::sync::OnceLock;

use libloading::Library;

use crate::OnProgress;

/// It links librados, whose functions are therefore found through it
const LIBRARY: &str = "librbd.so.1";

/// Linux's numbers. Ceph uses `ESHUTDOWN` for a client that is blocklisted.
const ERANGE: i64 = 34;
const ESHUTDOWN: i32 = 108;
const ECANCELED: c_int = 125;

pub(crate) type Handle = *mut c_void;
type Text = *const c_char;
type ProgressFn = unsafe extern "C" fn(u64, u64, *mut c_void) -> c_int;
type ExtentFn = unsafe extern "C" fn(u64, usize, c_int, *mut c_void) -> c_int;

/// `rbd_linked_image_spec_t`
#[repr(C)]
#[derive(Clone, Default)]
pub(crate) struct LinkedImage {
    pool_id: i64,
    pub(crate) pool_name: *mut c_char,
    pool_namespace: *mut c_char,
    pub(crate) image_id: *mut c_char,
    pub(crate) image_name: *mut c_char,
    trash: bool,
}

/// `rbd_snap_spec_t`
#[repr(C)]
#[derive(Default)]
pub(crate) struct SnapSpec {
    id: u64,
    namespace_type: c_int,
    pub(crate) name: *mut c_char,
}

/// `rbd_snap_info_t`
#[repr(C)]
#[derive(Clone, Default)]
pub(crate) struct SnapInfo {
    id: u64,
    pub(crate) size: u64,
    pub(crate) name: Text,
}

macro_rules! functions {
    ($($name:ident($($argument:ty),*) $(-> $result:ty)?;)+) => {
        pub(crate) struct Functions {
            $(pub(crate) $name: unsafe extern "C" fn($($argument),*) $(-> $result)?,)+
        }

        impl Functions {
            fn load() -> Result<Self, libloading::Error> {
                // SAFETY: librbd's initializers need nothing of their caller, and each type below is
                // that of the header. The library is never closed, so the pointers stay valid.
                unsafe {
                    let library = Box::leak(Box::new(Library::new(LIBRARY)?));
                    Ok(Self { $($name: *library.get(stringify!($name).as_bytes())?,)+ })
                }
            }
        }
    };
}

functions! {
    rados_create2(*mut Handle, Text, Text, u64) -> c_int;
    rados_conf_read_file(Handle, Text) -> c_int;
    rados_conf_get(Handle, Text, *mut c_char, usize) -> c_int;
    rados_conf_set(Handle, Text, Text) -> c_int;
    rados_connect(Handle) -> c_int;
    rados_shutdown(Handle);
    rados_cluster_fsid(Handle, *mut c_char, usize) -> c_int;
    rados_mon_command(
        Handle, *const Text, usize, Text, usize,
        *mut *mut c_char, *mut usize, *mut *mut c_char, *mut usize
    ) -> c_int;
    rados_buffer_free(*mut c_char);
    rados_ioctx_create(Handle, Text, *mut Handle) -> c_int;
    rados_ioctx_destroy(Handle);
    rados_read(Handle, Text, *mut c_char, usize, u64) -> c_int;
    rados_write_full(Handle, Text, Text, usize) -> c_int;
    rados_remove(Handle, Text) -> c_int;
    rbd_create(Handle, Text, u64, *mut c_int) -> c_int;
    rbd_clone(Handle, Text, Text, Handle, Text, u64, *mut c_int) -> c_int;
    rbd_rename(Handle, Text, Text) -> c_int;
    rbd_list(Handle, *mut c_char, *mut usize) -> c_int;
    rbd_remove_with_progress(Handle, Text, ProgressFn, *mut c_void) -> c_int;
    rbd_trash_remove_with_progress(Handle, Text, bool, ProgressFn, *mut c_void) -> c_int;
    rbd_open(Handle, Text, *mut Handle, Text) -> c_int;
    rbd_open_by_id(Handle, Text, *mut Handle, Text) -> c_int;
    rbd_open_read_only(Handle, Text, *mut Handle, Text) -> c_int;
    rbd_open_by_id_read_only(Handle, Text, *mut Handle, Text) -> c_int;
    rbd_close(Handle) -> c_int;
    rbd_get_id(Handle, *mut c_char, usize) -> c_int;
    rbd_get_name(Handle, *mut c_char, *mut usize) -> c_int;
    rbd_get_size(Handle, *mut u64) -> c_int;
    rbd_resize(Handle, u64) -> c_int;
    rbd_get_features(Handle, *mut u64) -> c_int;
    rbd_update_features(Handle, u64, u8) -> c_int;
    rbd_read(Handle, u64, usize, *mut c_char) -> isize;
    rbd_write(Handle, u64, usize, Text) -> isize;
    rbd_flush(Handle) -> c_int;
    rbd_diff_iterate2(Handle, Text, u64, u64, u8, u8, ExtentFn, *mut c_void) -> c_int;
    rbd_snap_list(Handle, *mut SnapInfo, *mut c_int) -> c_int;
    rbd_snap_list_end(*mut SnapInfo);
    rbd_snap_set(Handle, Text) -> c_int;
    rbd_snap_create(Handle, Text) -> c_int;
    rbd_snap_remove(Handle, Text) -> c_int;
    rbd_snap_rename(Handle, Text, Text) -> c_int;
    rbd_snap_protect(Handle, Text) -> c_int;
    rbd_snap_unprotect(Handle, Text) -> c_int;
    rbd_snap_rollback_with_progress(Handle, Text, ProgressFn, *mut c_void) -> c_int;
    rbd_flatten_with_progress(Handle, ProgressFn, *mut c_void) -> c_int;
    rbd_get_parent(Handle, *mut LinkedImage, *mut SnapSpec) -> c_int;
    rbd_list_children3(Handle, *mut LinkedImage, *mut usize) -> c_int;
    rbd_linked_image_spec_cleanup(*mut LinkedImage);
    rbd_snap_spec_cleanup(*mut SnapSpec);
}

pub(crate) fn functions() -> io::Result<&'static Functions> {
    static FUNCTIONS: OnceLock<Result<Functions, libloading::Error>> = OnceLock::new();
    FUNCTIONS.get_or_init(Functions::load).as_ref().map_err(|error| {
        io::Error::other(format!("cannot load {LIBRARY}, of the package librbd1: {error}"))
    })
}

/// Calls a function that returns a count or a negative error number. It needs an `unsafe` block.
macro_rules! call {
    ($name:ident($($argument:expr),*)) => {
        $crate::ffi::count(stringify!($name), ($crate::ffi::functions()?.$name)($($argument),*) as i64)
    };
}

pub(crate) use call;

pub(crate) fn count(function: &str, status: i64) -> io::Result<usize> {
    usize::try_from(status).map_err(|_| {
        let cause = io::Error::from_raw_os_error(-status as i32);
        let kind = match cause.raw_os_error() {
            Some(ESHUTDOWN) => ErrorKind::ConnectionAborted,
            Some(ECANCELED) => ErrorKind::Interrupted,
            _ if -status == ERANGE => BUFFER_TOO_SMALL,
            _ => cause.kind(),
        };
        io::Error::new(kind, format!("{function}: {cause}"))
    })
}

/// Stands for `ERANGE`, which has no kind of its own
pub(crate) const BUFFER_TOO_SMALL: ErrorKind = ErrorKind::WriteZero;

pub(crate) fn c_text(text: impl Into<Vec<u8>>) -> io::Result<CString> {
    Ok(CString::new(text)?)
}

/// Returns the text that a function has written into `buffer`
pub(crate) fn text_in(buffer: &[u8]) -> String {
    CStr::from_bytes_until_nul(buffer).unwrap_or_default().to_string_lossy().into()
}

/// # Safety
///
/// `text` must point to a string that ends in a zero.
pub(crate) unsafe fn text_at(text: Text) -> String {
    // SAFETY: The caller has promised it.
    unsafe { CStr::from_ptr(text) }.to_string_lossy().into()
}

/// The argument that goes with [`report_progress`]
pub(crate) fn progress_argument(on_progress: &OnProgress) -> *mut c_void {
    std::ptr::from_ref(on_progress).cast_mut().cast()
}

/// # Safety
///
/// `argument` must come from [`progress_argument`], whose referent is still alive.
pub(crate) unsafe extern "C" fn report_progress(
    done: u64,
    total: u64,
    argument: *mut c_void,
) -> c_int {
    // SAFETY: The caller has promised it, and the function is `Sync`, so any thread may call it.
    let on_progress = unsafe { *argument.cast::<OnProgress>() };
    if on_progress(done, total) { 0 } else { -ECANCELED }
}
