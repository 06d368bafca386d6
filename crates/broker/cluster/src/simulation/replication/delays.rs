//! Nodes that are far apart, and disks that take their time.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::time::Duration;

use arneb_engine::Replica;
use futures_util::FutureExt;
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, ReadHalf, WriteHalf, duplex, split};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, sleep_until};

use crate::raft::flush;
use crate::simulation::runtime::{NOBODY, spawn_for};

const CHUNK_BYTES: usize = 16 << 10;

thread_local! {
    static ROUND_TRIP: Cell<Duration> = const { Cell::new(Duration::ZERO) };
    static SYNC_TIMES: RefCell<BTreeMap<u16, Duration>> = RefCell::default();
}

/// For the links that are opened from now on
pub(super) fn set_round_trip(round_trip: Duration) {
    ROUND_TRIP.set(round_trip);
}

pub(super) fn set_sync_time(number: u16, sync_time: Duration) {
    SYNC_TIMES.with_borrow_mut(|times| times.insert(number, sync_time));
}

/// Adds the round trip to a link. Any number of bytes can be on the way, or queue for it
pub(crate) fn lengthen(stream: DuplexStream) -> DuplexStream {
    if ROUND_TRIP.get().is_zero() {
        return stream;
    }
    let (near, wire) = duplex(CHUNK_BYTES);
    let ((from_near, to_near), (from_far, to_far)) = (split(wire), split(stream));
    delay(from_near, to_far);
    delay(from_far, to_near);
    near
}

fn delay(mut input: ReadHalf<DuplexStream>, mut output: WriteHalf<DuplexStream>) {
    let (wire, mut arrivals) = mpsc::unbounded_channel();
    spawn_for(NOBODY, async move {
        let mut buffer = vec![0; CHUNK_BYTES];
        while let Ok(len @ 1..) = input.read(&mut buffer).await
            && wire.send((Instant::now() + ROUND_TRIP.get() / 2, buffer[..len].to_vec())).is_ok()
        {
        }
    });
    spawn_for(NOBODY, async move {
        while let Some((due, chunk)) = arrivals.recv().await {
            sleep_until(due).await;
            if output.write_all(&chunk).await.is_err() {
                return;
            }
        }
        _ = output.shutdown().await;
    });
}

/// If the node's disk is slow and its log has anything to sync, waits that sync out
pub(crate) async fn wait_for_sync(number: u16, replica: &Replica) {
    let sync_time = || SYNC_TIMES.with_borrow(|times| times.get(&number).copied());
    if sync_time().is_none() || flush(replica).now_or_never().is_some() {
        return;
    }
    let began = Instant::now();
    while sync_time().is_some_and(|time| began.elapsed() < time) {
        sleep(Duration::from_millis(5)).await;
    }
    replica.step(0).expect("a slow disk does not fail");
}
