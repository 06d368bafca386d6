//! The engine's channels, for a protocol whose clients know of none.

use std::collections::BTreeMap;

use arneb_engine::{Event, Request};

use crate::Context;

/// The label of a close, whose reply frees the number
const CLOSE: u32 = u32::MAX - 1;

/// A `T` for each channel, such as a subscription or a link. Each then fails, confirms and counts
/// its deliveries apart from the others
pub struct Channels<T> {
    /// Each with whether it is open. One stays until its close is answered, since its number
    /// must not be used again before that
    by_number: BTreeMap<u16, (bool, Box<T>)>,
    last_number: u16,
}

impl<T> Default for Channels<T> {
    fn default() -> Self {
        Self { by_number: BTreeMap::new(), last_number: 0 }
    }
}

impl<T> Channels<T> {
    /// The most that one connection may have
    pub const COUNT_MAX: usize = 32_768;

    /// Opens a channel and returns its number, unless there are too many
    pub fn open(&mut self, cx: &mut Context, value: T) -> Option<u16> {
        if self.by_number.len() >= Self::COUNT_MAX {
            return None;
        }
        let after_last = (self.last_number..=u16::MAX).skip(1).chain(1..=self.last_number);
        self.last_number = after_last.into_iter().find(|it| !self.by_number.contains_key(it))?;
        self.by_number.insert(self.last_number, (true, value.into()));
        cx.tell(self.last_number, Request::OpenChannel);
        Some(self.last_number)
    }

    /// Closes a channel, also one that has failed, unless it is closed already
    pub fn close(&mut self, cx: &mut Context, number: u16) {
        if let Some((is_open @ true, _)) = self.by_number.get_mut(&number) {
            *is_open = false;
            cx.ask(number, CLOSE, Request::CloseChannel);
        }
    }

    /// Passes an event on, unless it is the reply to [`Self::close`]
    #[inline]
    pub fn filter(&mut self, event: Event) -> Option<Event> {
        let Event::Reply { channel, label: CLOSE, .. } = event else { return Some(event) };
        self.by_number.remove(&channel);
        None
    }

    /// `None` unless it is open
    #[inline]
    pub fn get(&mut self, number: u16) -> Option<&mut T> {
        self.by_number.get_mut(&number).and_then(|(is_open, value)| is_open.then_some(&mut **value))
    }

    /// For the events that were on their way when it was closed
    #[inline]
    pub fn get_even_if_closing(&mut self, number: u16) -> Option<&mut T> {
        self.by_number.get_mut(&number).map(|(_, value)| &mut **value)
    }
}
