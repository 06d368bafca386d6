//! The events that wait for a commit, and all that came after them.

use std::collections::VecDeque;

use arneb_core::{ChangeNumber, Got};

use super::{Event, Reply, Sink};

/// With more than this held, the client's commands wait too
const BYTES_MAX: usize = 4 << 20;

#[derive(Default)]
pub(super) struct Held {
    /// Each with the change that it waits for
    events: VecDeque<(ChangeNumber, Event)>,
    bytes: usize,
}

impl Held {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.events.is_empty()
    }

    #[inline]
    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(super) fn is_full(&self) -> bool {
        self.bytes > BYTES_MAX
    }

    /// Passes an event on at once, unless others wait ahead of it
    #[inline(always)]
    pub(super) fn pass(&mut self, event: Event, sink: &mut impl Sink) {
        if self.is_empty() {
            sink.handle_event(event)
        } else {
            self.push(ChangeNumber::NONE, event)
        }
    }

    pub(super) fn push(&mut self, awaited: ChangeNumber, event: Event) {
        self.bytes += weigh(&event);
        self.events.push_back((awaited, event));
    }

    pub(super) fn awaited(&self) -> Option<ChangeNumber> {
        self.events.front().map(|&(awaited, _)| awaited)
    }

    pub(super) fn release(&mut self, committed: ChangeNumber, sink: &mut impl Sink) {
        while let Some((_, event)) = self.events.pop_front_if(|(awaited, _)| *awaited <= committed)
        {
            self.bytes -= weigh(&event);
            sink.handle_event(event);
        }
        if self.is_empty() {
            // Most connections are idle for most of the time.
            self.events.shrink_to_fit();
        }
    }
}

fn weigh(event: &Event) -> usize {
    let message = match event {
        Event::Deliver(_, delivery) => Some(&delivery.message),
        Event::Return { message, .. } => Some(message),
        Event::Reply { reply, .. } => match &**reply {
            Reply::Got(Got::Message(delivery, _)) => Some(&delivery.message),
            _ => None,
        },
        _ => None,
    };
    2 * size_of::<Event>() + message.map_or(0, |message| message.size())
}
