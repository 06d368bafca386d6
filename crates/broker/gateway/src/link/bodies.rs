//! The large messages that a link's clients have yet to read. Each end holds each of them once.

use std::borrow::Cow;

use arneb_core::{Message, Sending};
use arneb_engine::Engine;
use foldhash::HashMap;

use super::ToProxy;
use super::wire::Frame;

/// A smaller one is copied for each socket anyway
pub(super) const SHARED_BYTES_MIN: usize = 16 << 10;

/// Where a message is in memory, which is the same for all that share it
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct BodyKey(usize);

pub(super) struct Bodies {
    engine: Engine,
    kept: HashMap<BodyKey, Body>,
    next_id: u64,
}

struct Body {
    /// What the other end calls it
    id: u64,
    reader_count: usize,
    /// Keeps its key from being used again, and counts it in the budget as a socket's would be
    _sending: Sending,
}

impl Bodies {
    pub(super) fn new(engine: Engine) -> Self {
        Self { engine, kept: HashMap::default(), next_id: 0 }
    }

    /// Counts one more reader, and sends the message if it is the first. Returns the other end's name for it
    pub(super) fn lend(&mut self, message: &Message, frame: &mut Frame<'_>) -> (BodyKey, u64) {
        let key = BodyKey(message.as_bytes().as_ptr().addr());
        let body = self.kept.entry(key).or_insert_with(|| {
            self.next_id += 1;
            frame.push(&ToProxy::KeepBody(self.next_id, Cow::Borrowed(message)));
            Body {
                id: self.next_id,
                reader_count: 0,
                _sending: self.engine.sending(message.clone()),
            }
        });
        body.reader_count += 1;
        (key, body.id)
    }

    pub(super) fn take_back(&mut self, key: BodyKey, frame: &mut Frame<'_>) {
        let body = self.kept.get_mut(&key).expect("it has been lent");
        body.reader_count -= 1;
        if body.reader_count == 0 {
            frame.push(&ToProxy::ForgetBody(body.id));
            self.kept.remove(&key);
        }
    }
}
