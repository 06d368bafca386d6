//! `BEGIN`, `COMMIT` and `ABORT`.
//!
//! A transaction's `SEND`s are one transaction of the engine. Its settlements belong to other
//! channels and follow the commit, so a crash in between repeats a message and loses none.

use arneb_engine::Request;
use arneb_session::Context;

use super::subscriptions::Settlement;
use super::{COMMIT, Open, Role};
use crate::error::Error;
use crate::frame::Frame;

const OPEN_COUNT_MAX: usize = 64;
const SETTLEMENT_COUNT_MAX: usize = 65_536;

fn name_of<'a>(frame: &'a Frame<'_>) -> Result<&'a [u8], Error> {
    frame.header("transaction").ok_or_else(|| {
        let command = frame.command.escape_ascii();
        Error::new(
            "Missing transaction",
            format_args!("\"{command}\" must include a 'transaction' header\n"),
        )
    })
}

fn unknown(name: &[u8]) -> Error {
    let name = String::from_utf8_lossy(name);
    Error::new("Bad transaction", format_args!("Invalid transaction identifier: \"{name:.300}\"\n"))
}

fn too_many(what: &str, max: usize) -> Error {
    Error::new("Limit reached", format_args!("There may be {max} {what}")).closing()
}

impl Open {
    /// The channel of the transaction that a frame is part of, if it is
    #[inline]
    pub(super) fn transaction_of(&self, frame: &Frame<'_>) -> Result<Option<u16>, Error> {
        let find = |name| self.transactions.get(name).copied().ok_or_else(|| unknown(name));
        frame.header("transaction").map(find).transpose()
    }

    pub(super) fn begin(&mut self, cx: &mut Context, frame: &Frame<'_>) -> Result<(), Error> {
        let name = name_of(frame)?;
        if self.transactions.contains_key(name) {
            return Err(Error::new(
                "Bad transaction",
                "A transaction with this identifier is open already\n",
            ));
        } else if self.transactions.len() >= OPEN_COUNT_MAX {
            return Err(too_many("open transactions on a connection", OPEN_COUNT_MAX));
        }
        let channel = self.open_channel(cx, Role::Transaction(Vec::new()))?;
        cx.tell(channel, Request::SelectTransactions);
        self.transactions.insert(name.into(), channel);
        Ok(())
    }

    pub(super) fn defer(&mut self, channel: u16, settlement: Settlement) -> Result<(), Error> {
        if let Some(Role::Transaction(settlements)) = self.channels.get(channel) {
            if settlements.len() >= SETTLEMENT_COUNT_MAX {
                return Err(too_many("acknowledgements in a transaction", SETTLEMENT_COUNT_MAX));
            }
            settlements.push(settlement);
        }
        Ok(())
    }

    fn end_transaction(&mut self, frame: &Frame<'_>) -> Result<u16, Error> {
        let name = name_of(frame)?;
        self.transactions.remove(name).ok_or_else(|| unknown(name))
    }

    pub(super) fn abort(&mut self, cx: &mut Context, frame: &Frame<'_>) -> Result<(), Error> {
        let channel = self.end_transaction(frame)?;
        self.channels.close(cx, channel);
        Ok(())
    }

    pub(super) fn commit(&mut self, cx: &mut Context, frame: &Frame<'_>) -> Result<(), Error> {
        cx.ask(self.end_transaction(frame)?, COMMIT, Request::Commit);
        self.committing = Some(frame.header("receipt").map(Into::into));
        Ok(())
    }

    pub(super) fn handle_commit(&mut self, cx: &mut Context, channel: u16) {
        if let Some(Role::Transaction(settlements)) = self.channels.get(channel) {
            std::mem::take(settlements).into_iter().for_each(|it| self.submit_settlement(cx, it));
        }
        self.channels.close(cx, channel);
        let receipt = self.committing.take().flatten();
        self.receipts.ask(cx, receipt.as_deref(), super::Kind::Other);
    }
}
