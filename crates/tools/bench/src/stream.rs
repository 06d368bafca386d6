//! A non-blocking byte stream, plain or in TLS, with its unsent output.

use std::io::{self, ErrorKind, Read, Write};
use std::time::Duration;

use mio::net::TcpStream;
use mio::{Interest, Registry, Token};
use rustls::ClientConnection;

use crate::{Error, Target};

pub(crate) struct Stream {
    socket: TcpStream,
    tls: Option<Box<ClientConnection>>,
    /// Frames to send, of which the first `written` bytes have gone
    pub(crate) output: Vec<u8>,
    written: usize,
}

impl Stream {
    pub(crate) fn open(
        target: &Target,
        timeout: Duration,
        registry: &Registry,
        token: Token,
    ) -> Result<Self, Error> {
        let socket = target.connect(timeout)?;
        socket.set_nodelay(true)?;
        socket.set_nonblocking(true)?;
        let mut socket = TcpStream::from_std(socket);
        registry.register(&mut socket, token, Interest::READABLE | Interest::WRITABLE)?;
        Ok(Self { socket, tls: target.start_tls()?.map(Box::new), output: Vec::new(), written: 0 })
    }

    /// Reads what has arrived. A count short of `buffer` means that nothing more has, for now.
    pub(crate) fn read(&mut self, buffer: &mut [u8]) -> Result<usize, Error> {
        let Some(tls) = &mut self.tls else {
            return match if_ready(self.socket.read(buffer))? {
                Some(0) => Err(Error::HungUp),
                count => Ok(count.unwrap_or(0)),
            };
        };
        let mut filled = 0;
        while filled < buffer.len() {
            match if_ready(tls.reader().read(&mut buffer[filled..])) {
                Ok(Some(count @ 1..)) => filled += count,
                Ok(None) => {
                    if if_ready(tls.read_tls(&mut self.socket))?.is_none() {
                        break;
                    }
                    tls.process_new_packets().map_err(Error::tls)?;
                }
                // The broker's last frames may say why it hung up.
                Ok(Some(0)) | Err(_) if filled > 0 => break,
                Ok(Some(0)) | Err(_) => return Err(Error::HungUp),
            }
        }
        Ok(filled)
    }

    /// Writes as much of the output as the socket takes
    pub(crate) fn flush(&mut self) -> io::Result<()> {
        loop {
            let unsent = &self.output[self.written..];
            let taken = match &mut self.tls {
                Some(tls) if tls.wants_write() => {
                    match if_ready(tls.write_tls(&mut self.socket))? {
                        Some(_) => continue,
                        None => 0,
                    }
                }
                _ if unsent.is_empty() => 0,
                Some(tls) => tls.writer().write(unsent)?,
                None => if_ready(self.socket.write(unsent))?.unwrap_or(0),
            };
            if taken == 0 {
                return Ok(());
            }
            self.written += taken;
            if self.written == self.output.len() {
                self.output.clear();
                self.written = 0;
            }
        }
    }
}

fn if_ready(result: io::Result<usize>) -> io::Result<Option<usize>> {
    match result {
        Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(None),
        result => result.map(Some),
    }
}
