//! An accepted connection, with or without TLS.

use std::io;
use std::os::fd::AsFd;
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio_rustls::server::TlsStream;

use super::descriptors::Permit;

/// An accepted connection, which counts against the limit until it is dropped
pub struct Socket {
    stream: Stream,
    _permit: Permit,
}

enum Stream {
    Plain(TcpStream),
    /// Boxed, so that a plain connection does not pay for its size
    Encrypted(Box<TlsStream<TcpStream>>),
}

impl Socket {
    pub(super) fn plain(stream: TcpStream, permit: Permit) -> Self {
        Self { stream: Stream::Plain(stream), _permit: permit }
    }

    pub(super) fn encrypted(stream: TlsStream<TcpStream>, permit: Permit) -> Self {
        Self { stream: Stream::Encrypted(stream.into()), _permit: permit }
    }

    /// Registers the socket with the calling task's tokio runtime, in place of the one that accepted it
    ///
    /// From then on it does not wait for that runtime's threads. No byte is lost, with or without TLS.
    pub fn move_to_current_runtime(&mut self) -> io::Result<()> {
        let stream = match &mut self.stream {
            Stream::Plain(stream) => stream,
            Stream::Encrypted(stream) => stream.get_mut().0,
        };
        // A TLS stream only lends its socket, and `into_std` would have to own it.
        *stream = TcpStream::from_std(stream.as_fd().try_clone_to_owned()?.into())?;
        Ok(())
    }

    fn writer(self: Pin<&mut Self>) -> Pin<&mut (dyn AsyncWrite + Unpin)> {
        Pin::new(match &mut self.get_mut().stream {
            Stream::Plain(stream) => stream,
            Stream::Encrypted(stream) => stream,
        })
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        match &mut self.stream {
            Stream::Plain(stream) => Pin::new(stream).poll_read(cx, buffer),
            // Many clients leave without `close_notify`. AMQP and HTTP both show by their own
            // framing what was cut short, so what came whole before that still counts.
            Stream::Encrypted(stream) => Pin::new(stream).poll_read(cx, buffer).map(|read| {
                read.or_else(|error| match error.kind() {
                    io::ErrorKind::UnexpectedEof => Ok(()),
                    _ => Err(error),
                })
            }),
        }
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.writer().poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.writer().poll_write_vectored(cx, slices)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.writer().poll_flush(cx)
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.writer().poll_shutdown(cx)
    }
}
