//! Makes entries and messages of the frames that the driver has read.

use std::sync::Arc;

use foldhash::HashMap;

use crate::entry::Content;
use crate::frame::Head;
use crate::stub::Stub;
use crate::{Address, Entry, Ledger, Message, Outline};

/// A smaller message is copied for each socket anyway, so its readers gain nothing by sharing it
const REMEMBERED_BYTES_MIN: usize = 16 << 10;
/// After reading this much, it forgets what no reader has kept
const UNUSED_BYTES_MAX: usize = 4 << 20;

/// Which of a run's messages are given a stub as they are read
///
/// One that has none must be written again if it is to leave memory. But a stub costs a small
/// message a fifth of its way from disk to socket, and most are settled long before that.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stubs {
    /// All that are worth evicting
    All,
    /// Only the large ones
    Large,
}

/// Decodes frames. All who read a large message while another has it get that same copy
pub struct Loader {
    ledger: Arc<Ledger>,
    remembered: HashMap<Address, Message>,
    /// Since [`Self::forget_unused`]
    added_bytes: usize,
}

impl Loader {
    /// For the vhosts that share `ledger`
    pub fn new(ledger: Arc<Ledger>) -> Self {
        Self { ledger, remembered: HashMap::default(), added_bytes: 0 }
    }

    /// Passes on the entries of the frame of a run that is at `address`
    pub fn decode_entries(
        &mut self,
        address: Address,
        frame: &[u8],
        stubs: Stubs,
        mut each: impl FnMut(Entry),
    ) {
        let Some((head, rest)) = Head::decode(frame) else { return };
        if head.has_references() {
            for (head, address, outline) in head.references(rest) {
                each(head.entry(Content::Evicted(Stub::at(&self.ledger, outline, address))));
            }
            return;
        }
        let stub_bytes_min = match stubs {
            Stubs::All => Entry::EVICTED_BYTES_MIN,
            Stubs::Large => REMEMBERED_BYTES_MIN,
        };
        let message = match rest.len() < stub_bytes_min {
            true => Message::from_bytes(rest),
            false => self.decode_message(address, frame),
        };
        message.into_iter().for_each(|message| each(head.entry(Content::Loaded(message))));
    }

    /// The message of the frame that is at `address`, which stays on disk for as long as it is used
    pub fn decode_message(&mut self, address: Address, frame: &[u8]) -> Option<Message> {
        let is_large = frame.len() >= REMEMBERED_BYTES_MIN;
        if is_large && let Some(message) = self.remembered(address) {
            return Some(message);
        }
        let message = Message::from_bytes(Head::decode(frame)?.1)?;
        let stub = Stub::at(&self.ledger, Outline::of(&message), address);
        let message = message.with_stub(stub);
        if is_large {
            if self.added_bytes >= UNUSED_BYTES_MAX {
                self.forget_unused();
            }
            self.added_bytes += message.size();
            self.remembered.insert(address, message.clone());
        }
        Some(message)
    }

    /// The message at `address`, if it need not be read
    pub fn remembered(&self, address: Address) -> Option<Message> {
        self.remembered.get(&address).cloned()
    }

    /// Lets go of the messages that nobody else has. Call it now and then
    pub fn forget_unused(&mut self) {
        self.remembered.retain(|_, message| !message.is_unique());
        self.remembered.shrink_to(2 * self.remembered.len());
        self.added_bytes = 0;
    }
}
