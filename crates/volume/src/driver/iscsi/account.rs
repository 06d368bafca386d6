//! Makes a CHAP account over `tgtd`'s control socket.
//!
//! `tgtadm` takes a secret only as an argument, which `ps` shows to everybody. This sends the one
//! request that it would send. The layout is that of `struct tgtadm_req` in tgt's `usr/tgtadm.h`.

use std::env;
use std::io::{self, ErrorKind, Read, Write};

use socket2::{Domain, SockAddr, Socket, Type};

use super::tgt::REPLY_TIMEOUT;

/// `tgtd` and `tgtadm` read the same variable, and both append the control port
const SOCKET_VARIABLE: &str = "TGT_IPC_SOCKET";
const SOCKET_DEFAULT: &str = "/var/run/tgtd/socket";

const HEADER_BYTES: usize = 120;
const MODE_ACCOUNT: u32 = 7;
const OP_NEW: u32 = 0;

pub(super) fn add(control_port: u16, user: &str, secret: &str) -> io::Result<()> {
    let mut path = env::var_os(SOCKET_VARIABLE).unwrap_or(SOCKET_DEFAULT.into());
    path.push(format!(".{control_port}"));
    let exchange = || {
        let mut socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
        // This one also bounds `connect`, which blocks while the listen queue is full.
        socket.set_write_timeout(Some(REPLY_TIMEOUT))?;
        socket.set_read_timeout(Some(REPLY_TIMEOUT))?;
        socket.connect(&SockAddr::unix(&path)?)?;
        socket.write_all(&request(user, secret))?;
        // The reply is an error's number and its own length.
        let mut reply = [[0; 4]; 2];
        socket.read_exact(reply.as_flattened_mut())?;
        match u32::from_ne_bytes(reply[0]) {
            0 => Ok(()),
            number => Err(io::Error::other(format!("tgtd answered with its error {number}"))),
        }
    };
    exchange().map_err(|error| {
        // A socket reports its timeout as `WouldBlock`.
        let error =
            if error.kind() == ErrorKind::WouldBlock { ErrorKind::TimedOut.into() } else { error };
        io::Error::new(error.kind(), format!("new account at {}: {error}", path.display()))
    })
}

fn request(user: &str, secret: &str) -> Vec<u8> {
    let parameters = format!("user={user},password={secret}\0");
    let length = (HEADER_BYTES + parameters.len()) as u32;
    let mut request = vec![0; HEADER_BYTES];
    let mut put =
        |offset: usize, field: &[u8]| request[offset..][..field.len()].copy_from_slice(field);
    put(0, &MODE_ACCOUNT.to_ne_bytes());
    put(4, &OP_NEW.to_ne_bytes());
    put(8, b"iscsi");
    put(72, &length.to_ne_bytes());
    // It is about no target and no logical unit.
    put(76, &u32::MAX.to_ne_bytes());
    put(88, &u64::MAX.to_ne_bytes());
    request.extend(parameters.as_bytes());
    request
}
