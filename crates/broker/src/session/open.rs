//! A connection with an open vhost: its turns there, and the outputs that it brings back.

use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::task::Poll;

use arneb_amqp::{Method, ReplyCode};
use arneb_core::{Delivery, Output, Vhost};
use foldhash::HashMap;
use tracing::debug;

use super::channels::Channel;
use super::fault::Fault;
use super::handshake::has_capability;
use super::{Context, Outbox};
use crate::host::Receipt;
use crate::{Grants, Peer, PeerState, Right};

/// The vhost may send more once no more than this is unwritten
const ROOM_BYTES: usize = 64 << 10;
/// Each can be as large as a frame
const UNAWAITED_COUNT_MAX: u32 = 256;

pub(super) struct Open {
    pub(super) peer: Arc<Peer>,
    pub(super) grants: Grants,
    /// `None` for one that the broker has closed, until the client agrees
    pub(super) channels: HashMap<u16, Option<Box<Channel>>>,
    /// The channels with publishes that have not been answered
    pub(super) confirming: Vec<u16>,
    /// The channels that are to be closed for a consumer timeout, and how long that was
    pub(super) timeouts: Vec<(u16, u64)>,
    /// Whether consumers wait in the vhost for the outbox to drain
    has_stalled_consumers: bool,
    /// What it has added to the journal and to backlogs since there was last no congestion
    pub(super) congesting_bytes: u64,
    /// The memory of the bodies that have arrived in part
    pub(super) partial_bytes: u64,
    /// The journal entries that its other requests have made since it last waited for them
    unawaited_count: u32,
    last_index: u64,
}

impl Open {
    pub(super) fn new(peer: Arc<Peer>, grants: Grants) -> Self {
        debug!(peer = %peer.endpoints.peer, user = ?peer.user, vhost = ?peer.host.name(), "a connection is open");
        Self {
            peer,
            grants,
            channels: HashMap::default(),
            confirming: Vec::new(),
            timeouts: Vec::new(),
            has_stalled_consumers: false,
            congesting_bytes: 0,
            partial_bytes: 0,
            unawaited_count: 0,
            last_index: 0,
        }
    }

    pub(super) fn understands(&self, capability: &str) -> bool {
        has_capability(self.peer.client_properties.as_table(), capability)
    }

    /// Does `work` in the vhost. What the vhost had to send before is in the outbox when this returns,
    /// and what `work` gave it to send is not, so a reply can go between the two
    pub(super) fn turn<T>(&mut self, cx: &mut Context, work: impl FnOnce(&mut Vhost) -> T) -> T {
        let mut turn = self.peer.host.turn();
        self.has_stalled_consumers = turn.poll_outputs(self.peer.key, false, &mut cx.outputs);
        let result = work(&mut turn);
        if let index @ 1.. = turn.end().index {
            (self.unawaited_count, self.last_index) =
                (self.unawaited_count.saturating_add(1), index);
        }
        self.send_outputs(cx);
        result
    }

    /// Holds back a client that declares faster than the journal is written
    pub(super) fn poll_journal(&mut self, cx: &Context) -> Poll<()> {
        if self.unawaited_count >= UNAWAITED_COUNT_MAX {
            let log = &cx.broker.shared().log;
            if !log.poll_committed(self.last_index, cx.id, &cx.vitals.waker) {
                return Poll::Pending;
            }
            self.unawaited_count = 0;
        }
        Poll::Ready(())
    }

    /// Does `work` in the vhost, and brings back all that there is to send; call [`Self::send_outputs`] next
    #[inline]
    pub(super) fn turn_and_collect<T>(
        &mut self,
        cx: &mut Context,
        work: impl FnOnce(&mut Vhost, &mut Self) -> T,
    ) -> (T, Receipt) {
        let host = self.peer.host.clone();
        let mut turn = host.turn();
        let result = work(&mut turn, self);
        self.has_stalled_consumers =
            turn.poll_outputs(self.peer.key, cx.outbox.len() <= ROOM_BYTES, &mut cx.outputs);
        (result, turn.end())
    }

    pub(super) fn collect_outputs(&mut self, cx: &mut Context, has_rung: bool) {
        if has_rung || self.has_stalled_consumers && cx.outbox.len() <= ROOM_BYTES {
            self.turn_and_collect(cx, |_, _| {});
            self.send_outputs(cx);
        }
        self.close_timed_out(cx);
        // The publish that was blocked may never be tried again, if its channel has been closed.
        if has_rung && self.peer.state() != PeerState::Running {
            _ = self.poll_pressure(cx);
        }
    }

    /// After a large write, reopens the window that it had filled
    pub(super) fn handle_written(&self, len: usize, outbox: &Outbox) {
        if len > ROOM_BYTES && outbox.len() <= ROOM_BYTES && !self.has_stalled_consumers {
            self.peer.host.turn().handle_room(self.peer.key);
        }
    }

    #[inline]
    pub(super) fn send_outputs(&mut self, cx: &mut Context) {
        let frame_bytes_max = cx.tuning.frame_bytes_max;
        for output in cx.outputs.drain(..) {
            match output {
                Output::Deliver(
                    consumer,
                    Delivery { channel, tag, redelivered, stamp, message },
                ) => {
                    let (consumer_tag, exchange, routing_key) =
                        (consumer.tag.as_bytes(), message.exchange(), message.routing_key());
                    cx.outbox.method(
                        channel,
                        Method::BasicDeliver {
                            consumer_tag,
                            delivery_tag: tag,
                            redelivered,
                            exchange,
                            routing_key,
                        },
                    );
                    cx.outbox.content(channel, message, stamp, frame_bytes_max);
                }
                Output::Return { channel, message } => {
                    let (code, text) =
                        (ReplyCode::NoRoute as u16, ReplyCode::NoRoute.name().as_bytes());
                    let (exchange, routing_key) = (message.exchange(), message.routing_key());
                    cx.outbox
                        .method(channel, Method::BasicReturn { code, text, exchange, routing_key });
                    cx.outbox.content(channel, message, None, frame_bytes_max);
                }
                Output::Cancel { channel, tag } if self.understands("consumer_cancel_notify") => {
                    cx.outbox
                        .method(channel, Method::BasicCancel { consumer_tag: &tag, no_wait: true });
                }
                Output::Cancel { .. } => {}
                Output::Timeout { channel, timeout_ms } => {
                    self.timeouts.push((channel, timeout_ms))
                }
            }
        }
    }

    /// Closes the channels whose deliveries have timed out; never in the middle of a request
    fn close_timed_out(&mut self, cx: &mut Context) {
        while let Some((number, timeout_ms)) = self.timeouts.pop() {
            let explanation = format_args!(
                "delivery acknowledgement on channel {number} timed out. Timeout value used: {timeout_ms} ms. \
                 This timeout value can be configured, see consumers doc guide to learn more"
            );
            self.fail_channel(cx, number, &Fault::new(ReplyCode::PreconditionFailed, explanation));
        }
    }

    /// The earliest journal entry that a confirm waits for
    pub(super) fn awaited_index(&self) -> Option<u64> {
        self.confirming
            .iter()
            .filter_map(|number| {
                self.channels.get(number)?.as_ref()?.confirms.as_ref()?.awaited_index()
            })
            .min()
    }

    pub(super) fn send_confirms(&mut self, outbox: &mut Outbox, committed_index: u64) {
        self.confirming.retain(|&number| {
            let channel = self.channels.get_mut(&number).and_then(Option::as_mut);
            let Some(confirms) = channel.and_then(|channel| channel.confirms.as_mut()) else {
                return false;
            };
            while let Some(answer) = confirms.poll(committed_index) {
                outbox.method(number, answer);
            }
            !confirms.is_empty()
        });
    }

    /// Takes up the user's rights as they are now, and ends the consumers that they no longer cover
    pub(super) fn review_rights(&mut self, cx: &mut Context) -> Result<(), Fault> {
        cx.vitals.rights_changed.store(false, SeqCst);
        let (user, vhost) = (&self.peer.user, self.peer.host.name());
        if self.peer.host.is_deleted() {
            return Err(Fault::new(
                ReplyCode::ConnectionForced,
                format_args!("vhost '{vhost}' is deleted"),
            ));
        }
        let refused = || {
            Fault::new(
                ReplyCode::NotAllowed,
                format_args!("access to vhost '{vhost}' refused for user '{user}'"),
            )
        };
        self.grants = cx.broker.directory().grants(user, vhost).ok_or_else(refused)?;

        let turn = self.peer.host.turn();
        let consumers: Vec<_> = turn
            .channels_of(self.peer.key)
            .flat_map(|channel| turn.consumers_of(channel.key))
            .collect();
        drop(turn);
        for consumer in consumers {
            if let Err(denied) = self.grants.check_queue(Right::Read, &consumer.spec.queue) {
                self.fail_channel(cx, consumer.channel, &denied.into());
            }
        }
        Ok(())
    }

    pub(super) fn leave(mut self, cx: &mut Context) {
        self.run_commands(cx);
        let key = self.peer.key;
        while !self.turn(cx, |vhost| vhost.try_disconnect(key)) {}
        let shared = cx.broker.shared();
        self.send_confirms(&mut cx.outbox, shared.log.committed_index());
        shared.pressure.partial_bytes.subtract(mem::take(&mut self.partial_bytes));
        cx.broker.peers().open.remove(&cx.id);
        debug!(peer = %cx.endpoints.peer, "a connection has closed");
    }
}
