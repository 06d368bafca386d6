use super::work::JOURNAL_WAIT_MS;
use super::{Chore, JournalPace, Phase, TaskId, Vhost};
use crate::consumer::ConsumerKey;
use crate::queue::QueueKey;
use crate::{ChannelKey, Millis, NEVER, Output, QueueType};

/// A look at all of a channel's deliveries is not worth taking more often
const CHANNEL_CHECK_MS_MIN: u64 = 250;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Timer {
    Queue(QueueKey),
    Channel(ChannelKey),
    /// For the ids of deduplication
    Seen,
}

impl Vhost {
    /// When [`Self::handle_timeout`] should next be called
    #[inline]
    pub fn poll_timeout(&self) -> Option<Millis> {
        match self.journal_pace {
            _ if self.tasks.is_empty() => self.next_timer(),
            JournalPace::Behind => {
                Some(self.next_timer().unwrap_or(NEVER).min(self.now + JOURNAL_WAIT_MS))
            }
            JournalPace::KeepingUp | JournalPace::Stalled => Some(self.now),
        }
    }

    /// Does what has fallen due and goes on with the tasks, as far as one turn's allowance goes
    pub fn handle_timeout(&mut self) {
        while self.work_left.min(self.deliveries_left) > 0
            && self.next_timer().is_some_and(|at| at <= self.now)
        {
            match self.timers.pop_first() {
                Some((_, Timer::Queue(key))) => self.handle_queue_timer(key),
                Some((_, Timer::Channel(key))) => self.handle_channel_timer(key),
                Some((_, Timer::Seen)) => self.sweep_seen(),
                None => {}
            }
            self.do_chores();
            self.spend_work(1);
        }
        if self.journal_pace != JournalPace::Behind {
            _ = self.run_tasks(TaskId::default()..self.next_task());
        }
    }

    #[inline]
    fn next_timer(&self) -> Option<Millis> {
        self.timers.first().map(|&(at, _)| at).filter(|_| self.phase == Phase::Running)
    }

    fn handle_queue_timer(&mut self, key: QueueKey) {
        let queue = &mut self.queues[key];
        (queue.timer_at, queue.is_trimming) = (NEVER, true);
        // Whoever holds a message of a quorum queue is using it, consumer or not.
        if queue.kind == QueueType::Quorum && queue.unacked.count > 0 {
            queue.used_at = self.now;
        }
        if queue.expires_at() <= self.now {
            return self.begin_deleting_queue(key);
        }
        self.effects.wakers.append(&mut queue.waiters);
        self.chores.push_back(Chore::Forward(key));
        self.release_retries(key);
        self.serve(key);
    }

    /// Looks for a delivery that has timed out, over as many turns as that takes
    fn handle_channel_timer(&mut self, key: ChannelKey) {
        const LOOKS_PER_WORK: usize = 8;
        let channel = &mut self.channels[key];
        channel.timer_at = NEVER;
        let (mut next_tag, mut earliest) = channel.timeout_search.take().unwrap_or((0, NEVER));
        let (channel, mut look_count, mut passed_ms) = (&self.channels[key], 0, None);
        for unacked in channel.unacked.iter_from(next_tag).take(self.work_left * LOOKS_PER_WORK) {
            (next_tag, look_count) = (unacked.tag + 1, look_count + 1);
            let timeout_ms = self.consumer_timeout_ms(unacked.queue, unacked.consumer);
            let Some(timeout_ms) = timeout_ms else { continue };
            let deadline = unacked.delivered_at.saturating_add(timeout_ms);
            earliest = earliest.min(deadline);
            if deadline <= self.now {
                passed_ms = Some(timeout_ms);
                break;
            }
        }
        if let Some(timeout_ms) = passed_ms {
            let timeout = Output::Timeout { channel: channel.number, timeout_ms };
            return self.send(channel.connection, timeout);
        }
        self.spend_work(look_count / LOOKS_PER_WORK);
        if self.is_turn_spent() {
            self.channels[key].timeout_search = Some((next_tag, earliest));
            self.wake_channel_at(key, self.now);
        } else {
            self.wake_channel_at(key, earliest.max(self.now + CHANNEL_CHECK_MS_MIN));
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

    pub(super) fn move_timer(&mut self, timer: Timer, from: Millis, to: Millis) {
        self.timers.remove(&(from, timer));
        self.timers.insert((to, timer));
    }
}
