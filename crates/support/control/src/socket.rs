//! The control socket of a data folder, at both ends.
//!
//! It lies beside the folder, as `FOLDER.sock`, because a crash leaves it behind and many programs
//! that copy a folder fail at a socket. Where the broker may not write there, it is
//! `FOLDER/control.sock`.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags, fchmod};
use rustix::process::geteuid;
use tokio::net::{UnixListener, UnixSocket, UnixStream};

const BACKLOG: u32 = 128;
/// `sun_path`, less its final NUL
const PATH_BYTES_MAX: usize = 107;

/// A socket that only this user and root can connect to. Dropping it removes its file
pub struct ControlSocket {
    listener: UnixListener,
    path: PathBuf,
}

impl ControlSocket {
    /// Replaces any that a crash has left, so hold the lock of `data_dir`. Call it inside a tokio runtime
    pub fn bind(data_dir: &Path) -> io::Result<Self> {
        let Places { beside, inside } = Places::of(data_dir)?;
        remove_socket(&inside)?;
        Self::bind_at(beside).or_else(|_| Self::bind_at(inside))
    }

    fn bind_at(path: PathBuf) -> io::Result<Self> {
        remove_socket(&path)?;
        let socket = UnixSocket::new_stream()?;
        // Before `bind`, whose file takes this mode, so that it is never open to others.
        fchmod(&socket, Mode::RUSR | Mode::WUSR)?;
        socket.bind(&ShortPath::to(&path)?.path)?;
        Ok(Self { listener: socket.listen(BACKLOG)?, path })
    }

    /// Waits for the next command. Cancel safe
    pub async fn accept(&self) -> io::Result<UnixStream> {
        Ok(self.listener.accept().await?.0)
    }
}

impl Drop for ControlSocket {
    fn drop(&mut self) {
        // The next start replaces one that stays.
        _ = fs::remove_file(&self.path);
    }
}

pub(crate) async fn connect(data_dir: &Path) -> io::Result<UnixStream> {
    let Places { beside, inside } = Places::of(data_dir)?;
    if fs::exists(&inside)? {
        return UnixStream::connect(&ShortPath::to(&inside)?.path).await;
    }
    let stream = UnixStream::connect(&ShortPath::to(&beside)?.path).await?;
    // In a folder such as /tmp anybody can make that file, and would be sent new passwords.
    let trusted = [0, geteuid().as_raw(), fs::metadata(data_dir)?.uid()];
    let is_shared = fs::metadata(beside.with_file_name("."))?.mode() & Mode::WOTH.bits() != 0;
    match !is_shared || trusted.contains(&stream.peer_cred()?.uid()) {
        true => Ok(stream),
        false => Err(io::Error::other(format!("{} belongs to another user", beside.display()))),
    }
}

struct Places {
    beside: PathBuf,
    inside: PathBuf,
}

impl Places {
    fn of(data_dir: &Path) -> io::Result<Self> {
        let data_dir = data_dir.canonicalize()?;
        Ok(Self {
            beside: data_dir.with_added_extension("sock"),
            inside: data_dir.join("control.sock"),
        })
    }
}

/// Any other kind of file is somebody's own, and stays
fn remove_socket(path: &Path) -> io::Result<()> {
    match fs::symlink_metadata(path) {
        Ok(found) if found.file_type().is_socket() => fs::remove_file(path),
        _ => Ok(()),
    }
}

/// A path that fits a socket's address, however deep its folder is
struct ShortPath {
    path: PathBuf,
    _folder: Option<File>,
}

impl ShortPath {
    fn to(path: &Path) -> io::Result<Self> {
        let parts = path.parent().zip(path.file_name());
        let Some((folder, name)) = parts.filter(|_| path.as_os_str().len() > PATH_BYTES_MAX) else {
            return Ok(Self { path: path.into(), _folder: None });
        };
        let folder =
            File::from(rustix::fs::open(folder, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?);
        let path = Path::new("/proc/self/fd").join(folder.as_raw_fd().to_string()).join(name);
        Ok(Self { path, _folder: Some(folder) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn data_dir(parent: &Path, name: &str) -> PathBuf {
        fs::create_dir_all(parent.join(name)).unwrap();
        parent.join(name)
    }

    #[tokio::test]
    async fn a_socket_is_its_owners_alone_and_goes_when_it_is_dropped() {
        let parent = tempfile::tempdir().unwrap();
        let data_dir = data_dir(parent.path(), "rabbit@mq1.example");
        let socket = ControlSocket::bind(&data_dir).unwrap();
        let file = parent.path().join("rabbit@mq1.example.sock");
        assert_eq!(fs::metadata(&file).unwrap().mode() & 0o777, 0o600);
        connect(&data_dir).await.unwrap();

        drop(socket);
        assert!(!file.exists());
        assert_eq!(connect(&data_dir).await.unwrap_err().kind(), io::ErrorKind::NotFound);
    }

    #[tokio::test]
    async fn a_socket_that_a_crash_has_left_is_replaced_however_deep_its_folder() {
        let parent = tempfile::tempdir().unwrap();
        let data_dir = data_dir(parent.path(), &"deep/".repeat(40));
        std::mem::forget(ControlSocket::bind(&data_dir).unwrap());
        let socket = ControlSocket::bind(&data_dir).unwrap();
        let _stream = connect(&data_dir).await.unwrap();
        socket.accept().await.unwrap();
    }

    #[tokio::test]
    async fn a_socket_goes_inside_the_folder_rather_than_replace_somebodys_file() {
        let parent = tempfile::tempdir().unwrap();
        let (data_dir, file) = (data_dir(parent.path(), "data"), parent.path().join("data.sock"));
        fs::write(&file, "notes").unwrap();
        let socket = ControlSocket::bind(&data_dir).unwrap();
        let _stream = connect(&data_dir).await.unwrap();
        socket.accept().await.unwrap();
        assert_eq!(fs::read_to_string(file).unwrap(), "notes");
    }
}
