use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr::{null, null_mut};
use std::time::Duration;

use crate::ffi::{Handle, c_text, call, functions, text_in};

/// Ceph's default for `client_mount_timeout`, and far too long to wait
const MOUNT_TIMEOUT_DEFAULT_SECONDS: f64 = 300.0;

/// How to reach a cluster
#[derive(Clone, Copy, Debug)]
pub struct Login<'a> {
    /// The cluster's name, usually `ceph`
    pub cluster_name: &'a str,
    /// The user, without `client.`
    pub user: &'a str,
    /// `ceph.conf`, or else Ceph looks for it in its usual places
    pub conf: Option<&'a Path>,
    /// The user's keyring, in place of the one that `ceph.conf` names
    pub keyring: Option<&'a Path>,
    /// For the login and for each request, unless `ceph.conf` limits these itself
    pub timeout: Duration,
}

/// A session with a cluster
pub struct Cluster(pub(crate) Handle);

// SAFETY: librados's handles may be used from any thread, and from several at once.
unsafe impl Send for Cluster {}
// SAFETY: As for `Send`.
unsafe impl Sync for Cluster {}

impl Cluster {
    /// Loads librbd if need be, and logs in
    pub fn connect(login: Login) -> io::Result<Self> {
        let (name, user) = (c_text(login.cluster_name)?, c_text(format!("client.{}", login.user))?);
        let conf = login.conf.map(|path| c_text(path.as_os_str().as_bytes())).transpose()?;
        let mut handle = null_mut();
        // SAFETY: The strings outlive the call, and `handle` can be written.
        unsafe { call!(rados_create2(&mut handle, name.as_ptr(), user.as_ptr(), 0)) }?;
        let cluster = Self(handle);
        // Ceph's own log would quote a key that it cannot parse.
        cluster.set_option("log_to_stderr", "false")?;
        cluster.set_option("err_to_stderr", "false")?;
        // SAFETY: The handle is valid, and the path is null or outlives the call.
        unsafe {
            call!(rados_conf_read_file(handle, conf.as_ref().map_or(null(), |it| it.as_ptr())))
        }?;
        if let Some(keyring) = login.keyring {
            cluster.set_option("keyring", keyring.as_os_str().as_bytes())?;
        }
        // A cache would write later, when its caller may have lost the right to.
        cluster.set_option("rbd_cache", "false")?;
        for option in ["client_mount_timeout", "rados_mon_op_timeout", "rados_osd_op_timeout"] {
            let seconds: f64 = cluster.option(option)?.parse().unwrap_or_default();
            if seconds == 0.0 || seconds >= MOUNT_TIMEOUT_DEFAULT_SECONDS {
                cluster.set_option(option, login.timeout.as_secs().to_string())?;
            }
        }
        // SAFETY: The handle is valid.
        unsafe { call!(rados_connect(handle)) }?;
        Ok(cluster)
    }

    /// Returns the UUID that tells it from every other cluster
    pub fn fsid(&self) -> io::Result<String> {
        let mut buffer = [0_u8; 64];
        // SAFETY: The handle is valid, and the buffer has this length.
        unsafe { call!(rados_cluster_fsid(self.0, buffer.as_mut_ptr().cast(), buffer.len())) }?;
        Ok(text_in(&buffer))
    }

    /// Returns the value of one of Ceph's options
    pub fn option(&self, name: &str) -> io::Result<String> {
        let (name, mut buffer) = (c_text(name)?, [0_u8; 256]);
        // SAFETY: The handle is valid, and the buffer has this length.
        unsafe {
            call!(rados_conf_get(self.0, name.as_ptr(), buffer.as_mut_ptr().cast(), buffer.len()))
        }?;
        Ok(text_in(&buffer))
    }

    /// Sends the monitors a command, which is JSON, and returns their answer
    pub fn ask_monitors(&self, command: &str) -> io::Result<Vec<u8>> {
        let (command, free) = (c_text(command)?, functions()?.rados_buffer_free);
        let (mut answer, mut length) = (null_mut(), 0);
        // SAFETY: There is one command and no input, and a null pointer declines the status text.
        // The answer is null or `length` bytes, which are copied before they are freed.
        unsafe {
            let status = call!(rados_mon_command(
                self.0,
                &command.as_ptr(),
                1,
                c"".as_ptr(),
                0,
                &mut answer,
                &mut length,
                null_mut(),
                null_mut()
            ));
            if answer.is_null() {
                return status.map(|_| Vec::new());
            }
            let bytes = std::slice::from_raw_parts(answer.cast::<u8>(), length).to_vec();
            free(answer);
            status.map(|_| bytes)
        }
    }

    fn set_option(&self, name: &str, value: impl Into<Vec<u8>>) -> io::Result<()> {
        let (name, value) = (c_text(name)?, c_text(value)?);
        // SAFETY: The handle is valid, and the strings outlive the call.
        unsafe { call!(rados_conf_set(self.0, name.as_ptr(), value.as_ptr())) }.map(drop)
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if let Ok(functions) = functions() {
            // SAFETY: Every pool holds its cluster, so none is left.
            unsafe { (functions.rados_shutdown)(self.0) };
        }
    }
}
