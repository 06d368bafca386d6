//! `SUBSCRIBE` and `UNSUBSCRIBE`.

use arneb_amqp::{SHORT_STRING_BYTES_MAX, TableBuf};
use arneb_core::{Binding, ConsumerSpec, Destination, QueueSpec};
use arneb_engine::Request;
use arneb_session::Context;

use super::subscriptions::{
    Lane, Subscription, expiry_ms, mark_of_options, queue_arguments, shared_queue,
};
use super::{CHANNEL, Label, Open};
use crate::packet::{Fault, Options, Reason, Subscribe, Version, kind, put_packet};
use crate::topic::{self, SHARE};

const SUBSCRIPTION_COUNT_MAX: usize = 65_536;
const FILTER_BYTES_MAX: usize = 4096;

/// A `SUBACK` or an `UNSUBACK`
pub(super) struct Answer {
    first: u8,
    id: u16,
    /// One for each filter
    codes: Vec<u8>,
}

impl Open {
    pub(super) fn subscribe(
        &mut self,
        cx: &mut Context,
        Subscribe { id, filters }: Subscribe<'_>,
    ) -> Result<(), Fault> {
        let (mut codes, mut retained) = (Vec::new(), Vec::new());
        for (filter, options) in filters {
            let is_new = self.subscriptions.get(filter).is_none();
            if let Err(reason) = self.check_filter(filter, is_new) {
                codes.push(reason as u8);
                continue;
            }
            codes.push(options.qos);
            if !filter.starts_with(SHARE) {
                let binding = self.bind(cx, Subscription::new(filter, options));
                retained.extend((options.retain_handling <= is_new.into()).then_some(binding));
            } else if options.no_local {
                return Err(
                    Reason::ProtocolError.because("a shared subscription cannot be no-local")
                );
            } else {
                self.share(cx, filter, options);
            }
        }
        self.await_answer(cx, Answer { first: kind::SUBACK, id, codes });
        retained.into_iter().for_each(|binding| cx.tell(CHANNEL, Request::SendRetained(binding)));
        Ok(())
    }

    fn check_filter(&self, filter: &str, is_new: bool) -> Result<(), Reason> {
        let is_valid = match filter.starts_with(SHARE) {
            true => {
                topic::shared_filter(filter).is_some()
                    && shared_queue(filter).len() <= SHORT_STRING_BYTES_MAX
            }
            false => topic::is_valid_filter(filter) && filter.len() <= FILTER_BYTES_MAX,
        };
        match is_new && self.subscriptions.all.len() >= SUBSCRIPTION_COUNT_MAX {
            _ if !is_valid => Err(Reason::TopicFilterInvalid),
            true => Err(Reason::QuotaExceeded),
            false => Ok(()),
        }
    }

    fn bind(&mut self, cx: &mut Context, subscription: Subscription) -> Binding {
        self.provide_queue(cx, Lane::of(subscription.options));
        let binding = self.binding(&subscription);
        // Answered, so that the `SUBACK` waits for its commit.
        cx.ask(CHANNEL, 0, Request::Bind(binding.clone()));
        // Afterwards, so that no message finds neither.
        let replaced = self.subscriptions.insert(subscription).map(|it| self.binding(&it));
        replaced
            .filter(|it| *it != binding)
            .into_iter()
            .for_each(|it| cx.ask(CHANNEL, 0, Request::Unbind(it)));
        binding
    }

    /// Joins a shared subscription. Its queue goes with its last consumer, unless a lasting session has a mark there
    pub(super) fn share(&mut self, cx: &mut Context, share: &str, options: Options) {
        let Some(filter) = topic::shared_filter(share) else { return };
        let queue = shared_queue(share);
        let subscription =
            Subscription { filter: share.into(), options, arguments: TableBuf::default() };
        if self.subscriptions.insert(subscription).is_none() {
            let arguments = queue_arguments(expiry_ms(self.settings.grant(u32::MAX)));
            let spec = QueueSpec {
                name: queue.clone(),
                durable: true,
                exclusive: false,
                auto_delete: true,
                arguments,
            };
            cx.tell(CHANNEL, Request::DeclareQueue { spec, server_named: false });
            let binding = Binding {
                source: (*self.settings.exchange).into(),
                destination: Destination::Queue(queue.clone()),
                routing_key: topic::to_pattern(filter),
                arguments: TableBuf::default(),
            };
            // Before the consumer, which a user who may not read the topic must not get.
            cx.ask(CHANNEL, 0, Request::Bind(binding));
            cx.tell(CHANNEL, Request::SetPrefetch { count: self.outbound.window, shared: false });
            cx.tell(
                CHANNEL,
                Request::Consume(ConsumerSpec {
                    queue,
                    tag: share.into(),
                    ..ConsumerSpec::default()
                }),
            );
        }
        if self.is_lasting() {
            self.provide_queue(cx, Lane::Acknowledged);
            self.mark_share(cx, share, Some(mark_of_options(options)));
        }
    }

    fn mark_share(&self, cx: &mut Context, share: &str, value: Option<u128>) {
        cx.tell(
            CHANNEL,
            Request::SetMark { queue: shared_queue(share), name: (*self.client_id).into(), value },
        );
        cx.ask(
            CHANNEL,
            0,
            Request::SetMark { queue: self.queue(Lane::Acknowledged), name: share.into(), value },
        );
    }

    pub(super) fn unsubscribe(
        &mut self,
        cx: &mut Context,
        Subscribe { id, filters }: Subscribe<'_>,
    ) {
        let mut codes = Vec::new();
        for (filter, _) in filters {
            let removed = self.subscriptions.remove(filter);
            codes.push(if removed.is_some() {
                Reason::Success
            } else {
                Reason::NoSubscriptionExisted
            } as u8);
            match removed {
                Some(_) if filter.starts_with(SHARE) => {
                    if self.is_lasting() {
                        self.mark_share(cx, filter, None);
                    }
                    cx.tell(CHANNEL, Request::Cancel { tag: filter.into() });
                }
                Some(subscription) => {
                    cx.ask(CHANNEL, 0, Request::Unbind(self.binding(&subscription)))
                }
                None => {}
            }
        }
        self.await_answer(cx, Answer { first: kind::UNSUBACK, id, codes });
    }

    fn await_answer(&mut self, cx: &mut Context, answer: Answer) {
        self.answer = Some(answer.into());
        cx.ask(CHANNEL, Label::Answer.with(0), Request::Ping);
    }

    /// After a `failure` the connection ends, as in RabbitMQ, so no filter of the packet is said to have succeeded
    pub(super) fn send_answer(&mut self, cx: &mut Context, failure: Option<Reason>) {
        let Some(Answer { first, id, mut codes }) = self.answer.take().map(|it| *it) else {
            return;
        };
        match failure {
            Some(reason @ Reason::NotAuthorized) => codes.fill(reason as u8),
            Some(_) => codes.fill(Reason::UnspecifiedError as u8),
            None => {}
        }
        match (self.version, first) {
            (Version::V5, _) => codes.insert(0, 0),
            (_, kind::SUBACK) => codes
                .iter_mut()
                .for_each(|code| *code = (*code).min(Reason::UnspecifiedError as u8)),
            _ if failure.is_some() => return,
            _ => codes.clear(),
        }
        put_packet(cx.outbox.bytes(), first, &[&id.to_be_bytes(), &codes]);
    }
}
