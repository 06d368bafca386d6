use super::{Chore, Phase, Vhost};
use crate::consumer::ConsumerKey;
use crate::queue::QueueKey;
use crate::{ChannelKey, Millis, NEVER, Output, QueueType};

/// A look at all of a channel's deliveries is not worth taking more often
const CHANNEL_CHECK_MS_MIN: u64 = 250;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Timer {
    Queue(QueueKey),
    Channel(ChannelKey),
}

impl Vhost {
    /// When [`Self::handle_timeout`] should next be called
    #[inline]
    pub fn poll_timeout(&self) -> Option<Millis> {
        self.timers.first().map(|&(at, _)| at).filter(|_| self.phase == Phase::Running)
    }

    /// Does what has fallen due, as far as one turn's allowance of work goes
    pub fn handle_timeout(&mut self) {
        while self.work_left > 0 && self.poll_timeout().is_some_and(|at| at <= self.now) {
            self.spend_work(1);
            match self.timers.pop_first() {
                Some((_, Timer::Queue(key))) => self.handle_queue_timer(key),
                Some((_, Timer::Channel(key))) => self.handle_channel_timer(key),
                None => {}
            }
            self.do_chores();
        }
    }

    fn handle_queue_timer(&mut self, key: QueueKey) {
        let queue = &mut self.queues[key];
        (queue.timer_at, queue.is_trimming) = (NEVER, true);
        // Whoever holds a message of a quorum queue is using it, consumer or not.
        if queue.kind == QueueType::Quorum && queue.unacked.count > 0 {
            queue.used_at = self.now;
        }
        if queue.expires_at() <= self.now {
            return self.delete_queue_now(key);
        }
        self.effects.wakers.append(&mut queue.waiters);
        self.chores.push_back(Chore::Forward(key));
        self.serve(key);
    }

    fn handle_channel_timer(&mut self, key: ChannelKey) {
        self.channels[key].timer_at = NEVER;
        let channel = &self.channels[key];
        let deadlines = channel.held().filter_map(|unacked| {
            let timeout_ms = self.consumer_timeout_ms(unacked.queue, unacked.consumer)?;
            Some((unacked.delivered_at.saturating_add(timeout_ms), timeout_ms))
        });
        match deadlines.min() {
            Some((at, timeout_ms)) if at <= self.now => {
                self.send(
                    channel.connection,
                    Output::Timeout { channel: channel.number, timeout_ms },
                );
            }
            Some((at, _)) => self.wake_channel_at(key, at.max(self.now + CHANNEL_CHECK_MS_MIN)),
            None => {}
        }
    }

    #[inline]
    pub(super) fn consumer_timeout_ms(
        &self,
        queue: QueueKey,
        consumer: Option<ConsumerKey>,
    ) -> Option<u64> {
        let own = consumer.and_then(|key| self.consumers.get(key)?.timeout_ms);
        own.or_else(|| self.queues.get(queue)?.settings.consumer_timeout_ms)
            .or(self.config.consumer_timeout_ms)
    }

    #[inline]
    pub(super) fn wake_queue_at(&mut self, key: QueueKey, at: Millis) {
        if at < self.queues[key].timer_at {
            let before = std::mem::replace(&mut self.queues[key].timer_at, at);
            self.move_timer(Timer::Queue(key), before, at);
        }
    }

    #[inline]
    pub(super) fn wake_channel_at(&mut self, key: ChannelKey, at: Millis) {
        if at < self.channels[key].timer_at {
            let before = std::mem::replace(&mut self.channels[key].timer_at, at);
            self.move_timer(Timer::Channel(key), before, at);
        }
    }

    fn move_timer(&mut self, timer: Timer, from: Millis, to: Millis) {
        self.timers.remove(&(from, timer));
        self.timers.insert((to, timer));
    }
}
