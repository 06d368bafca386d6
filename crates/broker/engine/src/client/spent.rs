//! Small messages that have been delivered, and are dropped one by one as new ones are made.
//!
//! The allocator needs no lock for a block that its thread has only just freed, but it remembers only
//! a few. Messages come and go in batches of hundreds, and its locks were a sixth of a small one's cost.

use std::cell::RefCell;

use arneb_core::{Delivery, Message, Output};

/// So a thread keeps about 600 KiB at most
const COUNT_MAX: usize = 4096;
const BYTES_MAX: usize = 128;

thread_local! {
    static SPENT: RefCell<Vec<Message>> = const { RefCell::new(Vec::new()) };
}

/// Empties `outputs`, which have been passed on
pub(super) fn keep(outputs: &mut Vec<Output>) {
    SPENT.with_borrow_mut(|spent| {
        for output in outputs.drain(..) {
            if let Output::Deliver(_, Delivery { message, .. }) = output
                && spent.len() < COUNT_MAX
                && message.size() <= BYTES_MAX
                && message.is_last_copy()
            {
                spent.push(message);
            }
        }
    });
}

#[inline]
pub(super) fn drop_one() {
    SPENT.with_borrow_mut(|spent| drop(spent.pop()));
}
