//! Chooses where on disk things go, and makes the jobs that write them.

use std::sync::Arc;

use crate::stub::{Stub, StubRef};
use crate::{Address, DiskJob, Entry, Frame, Ledger, Message, Outline};

/// Bounds the buffer that one job is encoded in
const JOB_BYTES_MAX: u64 = 1 << 20;
/// A checkpoint keeps whole spools, so one of messages should not gather too many that it has no use for
const MESSAGE_SPOOL_BYTES_MAX: u64 = 8 << 20;

/// Numbers the spools of a node, and knows the end of the one that takes shared and evicted messages
#[derive(Debug)]
pub struct Spools {
    ledger: Arc<Ledger>,
    next: u64,
    messages_end: Option<Address>,
}

impl Spools {
    /// For a store in which no spool from `first_unused` on is held
    pub fn new(ledger: Arc<Ledger>, first_unused: u64) -> Self {
        Self { ledger, next: first_unused, messages_end: None }
    }

    pub(crate) fn ledger(&self) -> &Arc<Ledger> {
        &self.ledger
    }

    pub(crate) fn begin_spool(&mut self) -> u64 {
        self.next += 1;
        self.next - 1
    }

    /// Has the message of an entry written, if it is shared and has not been
    pub(crate) fn store_shared(&mut self, entry: &Entry, jobs: &mut Vec<DiskJob>) {
        if let Some(stub) = entry.shared_stub() {
            self.store(entry.loaded(), stub, jobs);
        }
    }

    /// The stub of a message, which need not have an address
    pub(crate) fn stub_of(&self, message: &Message) -> StubRef {
        message.stub().cloned().unwrap_or_else(|| Stub::new(&self.ledger, Outline::of(message)))
    }

    /// Has a message written, unless its stub says that it has been
    pub(crate) fn store(&mut self, message: &Message, stub: &StubRef, jobs: &mut Vec<DiskJob>) {
        if stub.span().is_some() {
            return;
        }
        let end = self.messages_end.filter(|end| end.offset < MESSAGE_SPOOL_BYTES_MAX);
        let address = end.unwrap_or_else(|| Address { spool: self.begin_spool(), offset: 0 });
        stub.set_address(address);
        let offset = append(jobs, address, Frame::message(message.clone(), stub.clone()));
        self.messages_end = Some(Address { offset, ..address });
    }
}

/// Adds a frame to the last job or to a new one, and returns the offset after it
pub(crate) fn append(jobs: &mut Vec<DiskJob>, end: Address, frame: Frame) -> u64 {
    let offset = end.offset + frame.disk_bytes();
    match jobs.last_mut() {
        Some(DiskJob::Append { address, frames })
            if address.spool == end.spool && end.offset - address.offset < JOB_BYTES_MAX =>
        {
            frames.push(frame);
        }
        _ => jobs.push(DiskJob::Append { address: end, frames: vec![frame] }),
    }
    offset
}
