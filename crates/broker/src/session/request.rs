//! A method on an open channel: how it reaches the vhost and is answered, and the channel's modes.

use arneb_amqp::{Method, ReplyCode};
use arneb_core::ChannelKey;

use super::Context;
use super::channels::Channel;
use super::fault::Fault;
use super::open::Open;
use crate::signal::lock;

/// A method being handled
pub(super) struct Request<'a> {
    pub(super) cx: &'a mut Context,
    pub(super) open: &'a mut Open,
    pub(super) number: u16,
    pub(super) key: ChannelKey,
}

impl Request<'_> {
    pub(super) fn channel(&mut self) -> &mut Channel {
        self.open.channel(self.number).expect("a request comes on an open channel")
    }

    pub(super) fn turn<T>(&mut self, work: impl FnOnce(&mut arneb_core::Vhost) -> T) -> T {
        self.open.turn(self.cx, work)
    }

    pub(super) fn reply(&mut self, method: Method<'_>) {
        self.cx.outbox.method(self.number, method);
    }

    /// Keeps what follows from the client until journal entry `index` is durable
    pub(super) fn hold_until(&mut self, index: u64) {
        if index > self.cx.broker.shared().log.committed_index() {
            self.cx.outbox.hold_until(index);
        }
    }

    pub(super) fn answer(&mut self, method: Method<'_>) -> Result<(), Fault> {
        self.reply(method);
        Ok(())
    }

    pub(super) fn answer_unless(&mut self, no_wait: bool, method: Method<'_>) -> Result<(), Fault> {
        if no_wait { Ok(()) } else { self.answer(method) }
    }

    pub(super) fn select_confirms(&mut self, no_wait: bool) -> Result<(), Fault> {
        if self.channel().is_transactional {
            return Err(Fault::new(
                ReplyCode::PreconditionFailed,
                "cannot switch from tx to confirm mode",
            ));
        }
        let count = self.channel().confirms.get_or_insert_default().unanswered_count();
        lock(&self.cx.vitals.unconfirmed_counts).insert(self.number, count);
        let key = self.key;
        self.turn(|vhost| vhost.select_confirms(key));
        self.answer_unless(no_wait, Method::ConfirmSelectOk)
    }

    pub(super) fn select_transactions(&mut self) -> Result<(), Fault> {
        if self.channel().confirms.is_some() {
            return Err(Fault::new(
                ReplyCode::PreconditionFailed,
                "cannot switch from confirm to tx mode",
            ));
        }
        self.channel().is_transactional = true;
        let key = self.key;
        self.turn(|vhost| vhost.select_transactions(key));
        self.answer(Method::TxSelectOk)
    }

    pub(super) fn commit(&mut self) -> Result<(), Fault> {
        let key = self.key;
        let (outcome, receipt) = self.open.turn_and_collect(self.cx, |vhost, _| vhost.commit(key));
        self.open.congesting_bytes += receipt.added_bytes;
        self.open.send_outputs(self.cx);
        self.hold_until(receipt.index);
        outcome?;
        self.answer(Method::TxCommitOk)
    }
}
