//! Retained messages: the last of each routing key that asked to be kept, for later subscribers.

use std::ops::Bound;
use std::task::{Poll, ready};

use imbl::OrdMap;

use super::publish::Sender;
use super::work::work_of_bytes;
use super::{Routes, Vhost};
use crate::{Binding, ConnectionKey, Destination, Message, Millis, NEVER, Record, Refusal};

/// What one takes beside its message and its key
const OVERHEAD_BYTES: u64 = 128;

/// A persistent map, so that a snapshot copies it in one step
#[derive(Clone, Default)]
pub(super) struct Retained {
    /// Each with the moment at which it expires
    by_key: OrdMap<Box<[u8]>, (Message, Millis)>,
    bytes: u64,
}

fn weigh(message: &Message) -> u64 {
    OVERHEAD_BYTES + (message.size() + message.routing_key().len()) as u64
}

impl Retained {
    /// A message with no body removes its key's
    pub(super) fn put(&mut self, message: Message, until: Millis) {
        self.remove(message.routing_key());
        if !message.body().is_empty() {
            self.bytes += weigh(&message);
            self.by_key.insert(message.routing_key().into(), (message, until));
        }
    }

    fn remove(&mut self, key: &[u8]) {
        self.bytes -= self.by_key.remove(key).map_or(0, |(message, _)| weigh(&message));
    }

    pub(super) fn records(&self, now: Millis) -> impl Iterator<Item = Record> {
        let live = self.by_key.values().filter(move |(_, until)| *until > now);
        live.map(|(message, until)| Record::Retain { message: message.clone(), until: *until })
    }
}

/// Whether `key` matches a pattern in which `#` can only be the last word
fn matches(pattern: &[u8], key: &[u8]) -> bool {
    let mut words = key.split(|&byte| byte == b'.');
    for wanted in pattern.split(|&byte| byte == b'.') {
        match (wanted, words.next()) {
            (b"#", _) => return true,
            (_, Some(word)) if wanted == b"*" || wanted == word => {}
            _ => return false,
        }
    }
    words.next().is_none()
}

/// What every key that matches `pattern` begins with
fn literal_prefix(pattern: &[u8]) -> &[u8] {
    let prefix = pattern.split(|byte| b"*#".contains(byte)).next().unwrap_or_default();
    prefix.strip_suffix(b".").unwrap_or(prefix)
}

impl Vhost {
    /// Returns false if there is no room for it
    pub(super) fn retain(&mut self, message: &Message) -> bool {
        let replaced = self.retained.by_key.get(message.routing_key());
        let bytes = self.retained.bytes - replaced.map_or(0, |(it, _)| weigh(it)) + weigh(message);
        if bytes > self.config.retained_bytes_max && !message.body().is_empty() {
            return false;
        }
        let until = message.ttl_ms().map_or(NEVER, |ttl_ms| self.now + ttl_ms);
        let message = message.to_retained();
        self.spend_work(1 + work_of_bytes(message.size()));
        self.retained.put(message.clone(), until);
        self.effects.records.push(Record::Retain { message, until });
        true
    }

    /// Gives a binding's queue the retained messages that match the binding. Resumable
    ///
    /// `last_key` says how far it has come.
    pub fn send_retained(
        &mut self,
        caller: Option<ConnectionKey>,
        binding: &Binding,
        last_key: &mut Option<Box<[u8]>>,
    ) -> Poll<Result<(), Refusal>> {
        let Destination::Queue(queue) = &binding.destination else { return Poll::Ready(Ok(())) };
        let routes = Routes::to_queue(self.usable_queue(caller, queue)?);
        let pattern = binding.routing_key.as_bytes();
        let (prefix, all) = (literal_prefix(pattern), self.retained.by_key.clone());
        let start = last_key.clone();
        let start = start.as_deref().map_or(Bound::Included(prefix), Bound::Excluded);
        let end = if prefix == pattern { Bound::Included(prefix) } else { Bound::Unbounded };
        for (key, (message, until)) in all.range::<_, [u8]>((start, end)) {
            if !key.starts_with(prefix) {
                break;
            }
            ready!(self.poll_work());
            self.spend_work(1);
            if *until <= self.now {
                self.retained.remove(key);
            } else if message.exchange() == binding.source.as_bytes() && matches(pattern, key) {
                self.enqueue(&message.to_retained(), &routes, Sender::Broker);
                self.do_chores();
            }
            *last_key = Some(key.clone());
        }
        Poll::Ready(Ok(()))
    }

    /// Frees the messages that have expired, if they may be what keeps new ones out
    pub(super) fn expire_retained(&mut self) {
        if self.retained.bytes > self.config.retained_bytes_max / 2 {
            let all = self.retained.by_key.clone();
            let expired = all.iter().filter(|(_, (_, until))| *until <= self.now);
            expired.for_each(|(key, _)| self.retained.remove(key));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_matches_only_keys_that_begin_with_its_prefix() {
        for (pattern, key, expected) in [
            ("a.#", "a", true),
            ("a.#", "a.b.c", true),
            ("a.#", "ab", false),
            ("*.b", ".b", true),
            ("a.*", "a", false),
            ("a.*", "a.b.c", false),
            ("a.b", "a.b", true),
            ("#", "", true),
        ] {
            let (pattern, key) = (pattern.as_bytes(), key.as_bytes());
            assert_eq!(matches(pattern, key), expected, "{pattern:?} {key:?}");
            assert!(!expected || key.starts_with(literal_prefix(pattern)));
        }
    }
}
