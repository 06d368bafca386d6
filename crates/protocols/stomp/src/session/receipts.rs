//! Receipts, each of which says that its frame and all before it are carried out, and synced if they are durable.

use std::collections::VecDeque;

use arneb_engine::{Confirm, Request};
use arneb_session::Context;

use super::RECEIPT;
use crate::error::Error;

/// With this much waiting, the client is not read
const BYTES_MAX: usize = 1 << 20;

/// How many publishes, and how many requests for a receipt
#[derive(Clone, Copy, Default)]
struct Counts {
    publishes: u64,
    requests: u64,
}

struct Receipt {
    id: Box<[u8]>,
    /// What has to be answered first
    awaited: Counts,
    kind: Kind,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    /// For the last of the publishes that it awaits
    Publish,
    /// For a frame that brings deliveries about. Clients expect the receipt before those
    Leading,
    Other,
}

#[derive(Default)]
pub(super) struct Receipts {
    waiting: VecDeque<Receipt>,
    bytes: usize,
    leading_count: usize,
    submitted: Counts,
    answered: Counts,
}

impl Receipts {
    /// Counts a publish on the sending channel, whose frame may have asked for a receipt
    #[inline]
    pub(super) fn note_publish(&mut self, id: Option<&[u8]>) {
        self.submitted.publishes += 1;
        id.inspect(|id| self.push(id, Kind::Publish));
    }

    /// For any other frame, once its commands have been submitted
    #[inline]
    pub(super) fn ask(&mut self, cx: &mut Context, id: Option<&[u8]>, kind: Kind) {
        if let Some(id) = id {
            cx.ask(0, RECEIPT, Request::Ping);
            self.submitted.requests += 1;
            self.push(id, kind);
        }
    }

    fn push(&mut self, id: &[u8], kind: Kind) {
        self.leading_count += usize::from(kind == Kind::Leading);
        self.bytes += size_of::<Receipt>() + id.len();
        self.waiting.push_back(Receipt { id: id.into(), awaited: self.submitted, kind });
    }

    pub(super) fn handle_reply(&mut self) {
        self.answered.requests += 1;
    }

    pub(super) fn handle_confirm(&mut self, confirm: Confirm) -> Result<(), Error> {
        let first = std::mem::replace(&mut self.answered.publishes, confirm.tag) + 1;
        let covered = self.waiting.iter().take_while(|it| it.awaited.publishes <= confirm.tag);
        let mut own =
            covered.filter(|it| it.kind == Kind::Publish && it.awaited.publishes >= first);
        match confirm.is_refused.then(|| own.next()).flatten() {
            Some(Receipt { id, .. }) => {
                let id = String::from_utf8_lossy(id);
                let detail = format_args!(
                    "A full queue or a failover has refused the message with receipt '{id}'"
                );
                Err(Error::new("Message refused", detail).closing())
            }
            None => Ok(()),
        }
    }

    /// The id of the next that may be sent
    pub(super) fn pop(&mut self) -> Option<Box<[u8]>> {
        let Counts { publishes, requests } = self.answered;
        let is_due =
            |it: &mut Receipt| it.awaited.publishes <= publishes && it.awaited.requests <= requests;
        let Receipt { id, kind, .. } = self.waiting.pop_front_if(is_due)?;
        self.leading_count -= usize::from(kind == Kind::Leading);
        self.bytes -= size_of::<Receipt>() + id.len();
        Some(id)
    }

    /// Whether deliveries have to wait for one
    #[inline]
    pub(super) fn holds_deliveries(&self) -> bool {
        self.leading_count > 0
    }

    pub(super) fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    #[inline]
    pub(super) fn is_full(&self) -> bool {
        self.bytes > BYTES_MAX
    }
}
