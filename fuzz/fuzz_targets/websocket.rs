#![no_main]

use std::io;
use std::pin::pin;
use std::task::{Context, Poll, Waker};

use arneb_session::WebSocket;
use tokio::io::AsyncReadExt;

/// The payloads, read so many bytes at a time, and whether the frames were well formed
fn read(frames: &[u8], step: usize) -> (Vec<u8>, bool) {
    let mut socket = WebSocket::new(tokio::io::join(frames, tokio::io::sink()), true);
    let (mut payloads, mut buffer) = (Vec::new(), vec![0; step]);
    loop {
        let polled: Poll<io::Result<usize>> =
            pin!(socket.read(&mut buffer)).poll(&mut Context::from_waker(Waker::noop()));
        match polled {
            Poll::Ready(Ok(0)) => return (payloads, true),
            Poll::Ready(Ok(len)) => payloads.extend_from_slice(&buffer[..len]),
            Poll::Ready(Err(_)) => return (payloads, false),
            // It yields after a read that had no payload.
            Poll::Pending => {}
        }
    }
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    if let Some((&step, frames)) = input.split_first() {
        let (whole, in_pieces) = (read(frames, 1 << 16), read(frames, usize::from(step) + 1));
        assert!(whole == in_pieces || !whole.1 && !in_pieces.1);
    }
});
