use std::mem;
use std::task::{Poll, Waker, ready};

use super::Vhost;
use super::settle::Giver;
use super::tasks::Task;
use super::timers::Timer;
use crate::channel::{Channel, Connection};
use crate::{ChannelKey, ConnectionKey, Observation, Outcome, Output, Shortage, SocketLoad};

/// Enough for a window of the smallest deliveries
const SPARE_OUTPUTS_MAX: usize = 8192;

impl Vhost {
    /// Adds a connection, whose `waker` is called when it should [`Self::poll_outputs`]
    pub fn connect(&mut self, waker: Waker) -> ConnectionKey {
        self.connections.insert(Connection::new(waker))
    }

    /// Closes a connection's channels, and deletes its exclusive queues. May leave a task
    ///
    /// The driver must not use `key` again.
    pub fn disconnect(&mut self, key: ConnectionKey) {
        self.connections[key].is_closing = true;
        self.begin_task(Task::Disconnect(key));
        self.do_chores();
    }

    pub(super) fn poll_disconnect(&mut self, key: ConnectionKey) -> Poll<()> {
        while let Some(&channel) = self.connections[key].channels.first() {
            ready!(self.poll_work());
            ready!(self.close_channel(channel));
        }
        while let Some(&queue) = self.connections[key].exclusive_queues.first() {
            ready!(self.poll_work());
            ready!(self.poll_delete_queue(queue));
        }
        let connection = self.connections.remove(key).expect("it is removed only here");
        self.effects.memory.output_bytes -= connection.waiting_bytes;
        self.effects.discard(connection.outputs.len(), connection.outputs);
        if connection.is_observed {
            self.effects.observations.push(Observation::Closed(connection.party));
        }
        Poll::Ready(())
    }

    /// Opens a channel, which outputs will name by `number`
    pub fn open_channel(&mut self, connection: ConnectionKey, number: u16) -> ChannelKey {
        let key = self.channels.insert(Channel::new(connection, number));
        self.connections[connection].channels.insert(key);
        self.totals.channels_opened += 1;
        self.announce_channel("channel.created", key);
        key
    }

    /// Has a new channel's delivery tags go on after `last_tag`
    pub fn skip_tags(&mut self, channel: ChannelKey, last_tag: u64) {
        self.channels[channel].last_tag = last_tag;
    }

    /// Whether the connection has an exclusive queue
    pub fn owns_queue(&self, key: ConnectionKey) -> bool {
        !self.connections[key].exclusive_queues.is_empty()
    }

    /// Cancels a channel's consumers, rolls back its transaction and requeues its deliveries
    ///
    /// Resumable. It may interrupt any other resumable request of the channel.
    pub fn close_channel(&mut self, key: ChannelKey) -> Poll<()> {
        let channel = &mut self.channels[key];
        if !mem::replace(&mut channel.is_closing, true) {
            (channel.settling_through, channel.fanout) = (None, None);
        }
        self.leave_group(key);
        let cancelled = self.cancel_all(key);
        self.do_chores();
        ready!(cancelled);
        ready!(self.end_transaction(key));
        self.channels[key].transaction = None;
        ready!(self.settle_through(key, 0, Outcome::Requeue, Giver::Close, false));
        self.publish_will(key);
        self.do_chores();
        self.announce_channel("channel.closed", key);
        let channel = self.channels.remove(key).expect("the channel is open");
        self.connections[channel.connection].channels.remove(&key);
        self.timers.remove(&(channel.timer_at, Timer::Channel(key)));
        self.spend_work(1);
        Poll::Ready(())
    }

    /// Notes, for listings, that a channel's client has asked for publisher confirms
    pub fn select_confirms(&mut self, channel: ChannelKey) {
        self.channels[channel].confirms = true;
    }

    /// Has a channel's deliveries tell their numbers in their queues
    pub fn select_sequences(&mut self, channel: ChannelKey) {
        self.channels[channel].stamps_sequences = true;
    }

    /// Adds to `outputs` what the connection has to send
    ///
    /// `has_room` says that nearly all it took before is on the wire, and so lets more deliveries
    /// through. If this returns true, consumers are waiting for that: poll again once it holds.
    pub fn poll_outputs(
        &mut self,
        key: ConnectionKey,
        has_room: bool,
        outputs: &mut Vec<Output>,
    ) -> bool {
        if has_room {
            self.connections[key].sending_bytes = 0;
            // One at a time, so that the first does not lose its place when the window fills.
            while self.connections[key].has_room(self.shortage)
                && let Some(consumer) = self.connections[key].stalled.pop()
            {
                self.resume_consumer(consumer);
                self.do_chores();
            }
        }
        let connection = &mut self.connections[key];
        let mut list = mem::take(&mut connection.outputs);
        outputs.append(&mut list);
        if list.capacity() > self.spare_outputs.capacity() {
            list.shrink_to(SPARE_OUTPUTS_MAX);
            self.spare_outputs = list;
        }
        self.effects.memory.output_bytes -= connection.waiting_bytes;
        connection.sending_bytes += mem::take(&mut connection.waiting_bytes);
        connection.is_signalled = false;
        !connection.stalled.is_empty()
    }

    /// Notes that nearly all that the connection took is on the wire, so that what is published
    /// next need not wait for its next [`Self::poll_outputs`]
    pub fn handle_room(&mut self, key: ConnectionKey) {
        let connection = &mut self.connections[key];
        // Those that wait already are let in by that poll, in their order.
        if connection.stalled.is_empty() {
            connection.sending_bytes = 0;
        }
    }

    /// Holds deliveries back as `shortage` says, and lets go those that it no longer holds
    #[inline]
    pub fn set_shortage(&mut self, shortage: Shortage) {
        if self.shortage != shortage {
            self.change_shortage(shortage);
        }
    }

    #[cold]
    fn change_shortage(&mut self, shortage: Shortage) {
        let before = mem::replace(&mut self.shortage, shortage);
        let count_max = |it: Shortage| it.unsettled_count_max.unwrap_or(usize::MAX);
        if count_max(shortage) > count_max(before) {
            let stalled = self.channels.iter().filter(|(_, channel)| !channel.stalled.is_empty());
            for key in Vec::from_iter(stalled.map(|(key, _)| key)) {
                self.resume_channel(key);
            }
            let holding = (self.queues.iter())
                .filter(|(_, queue)| !queue.held_letters.is_empty() || !queue.retries.is_empty());
            Vec::from_iter(holding.map(|(key, _)| key))
                .into_iter()
                .for_each(|it| self.schedule(it));
        }
        if shortage.sockets < SocketLoad::Full {
            self.readers.resume_postponed();
            mem::take(&mut self.awaiting_sockets).into_iter().for_each(|key| self.schedule(key));
        }
        self.do_chores();
    }

    #[inline(always)]
    pub(super) fn send(&mut self, key: ConnectionKey, output: Output) {
        let connection = &mut self.connections[key];
        if let Output::Deliver(_, delivery) = &output {
            let bytes = Connection::FRAMING_BYTES + delivery.message.size() as u64;
            connection.waiting_bytes += bytes;
            self.effects.memory.output_bytes += bytes;
        }
        if connection.outputs.capacity() == 0 {
            connection.outputs = mem::take(&mut self.spare_outputs);
        }
        connection.outputs.push(output);
        self.signal(key);
    }

    #[inline]
    pub(super) fn signal(&mut self, key: ConnectionKey) {
        if !mem::replace(&mut self.connections[key].is_signalled, true) {
            self.signalled.push(key);
        }
    }
}
