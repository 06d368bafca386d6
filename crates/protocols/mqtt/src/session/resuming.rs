//! From the open vhost to the `CONNACK`: finds the client's earlier session, and resumes or ends it.

use std::sync::Arc;

use arneb_auth::Right;
use arneb_core::{Destination, Will};
use arneb_engine::{Reply, Request};
use arneb_session::{Context, Heartbeats, Stage};

use super::subscriptions::{Lane, options_of_mark, shared_queue};
use super::{ALIAS_COUNT_MAX, CHANNEL, Label, Open};
use crate::packet::{
    Properties, Property, PropertyValue, REMAINING_BYTES_MAX, Version, kind, put_packet,
    put_property,
};
use crate::topic::SHARE;

/// The steps, in the labels of their replies. Those that are about a queue have its [`Lane`] instead
const READ: u16 = 2;
const READY: u16 = 3;

/// What is known until the `CONNACK`
#[derive(Default)]
pub(super) struct Arrival {
    pub(super) is_clean: bool,
    pub(super) has_assigned_id: bool,
    /// Whether its session gets another expiry than it has asked for
    pub(super) has_other_expiry: bool,
    pub(super) heartbeats: Heartbeats,
    pub(super) will: Option<Will>,
    /// The queues that an earlier session has left, and the marks there
    pub(super) lanes: Vec<Lane>,
    pub(super) marks: Vec<(Arc<str>, u128)>,
}

pub(super) fn will_queue(client_id: &str) -> Box<str> {
    format!("mqtt-will-{client_id}").into()
}

impl Open {
    pub(super) fn begin_arriving(&self, cx: &mut Context) {
        cx.tell(CHANNEL, Request::OpenChannel);
        for lane in Lane::ALL {
            cx.ask(
                CHANNEL,
                Label::Arrival.with(lane as u16),
                Request::DescribeQueue { name: self.queue(lane) },
            );
        }
    }

    pub(super) fn go_on_arriving(&mut self, cx: &mut Context, step: u16, reply: Reply) {
        let Some(arrival) = &mut self.arrival else { return };
        match (Lane::ALL.get(usize::from(step)), reply) {
            (Some(&lane), Reply::Description(queue)) => {
                arrival.lanes.extend(queue.map(|_| lane));
                match lane {
                    Lane::AtMostOnce => {}
                    Lane::Acknowledged if arrival.lanes.is_empty() => self.take_session_over(cx),
                    Lane::Acknowledged => self.read_session(cx),
                }
            }
            (Some(&lane), Reply::Bindings(bindings)) => {
                self.subscriptions.restore(lane, bindings.unwrap_or_default())
            }
            (_, Reply::Marks(marks)) => arrival.marks = marks,
            _ if step == READ => self.take_session_over(cx),
            _ => self.acknowledge(cx),
        }
    }

    fn read_session(&self, cx: &mut Context) {
        let Some(arrival) = &self.arrival else { return };
        for &lane in &arrival.lanes {
            let (queue, label) = (self.queue(lane), Label::Arrival.with(lane as u16));
            if !arrival.is_clean {
                let (source, destination) =
                    ((*self.settings.exchange).into(), Some(Destination::Queue(queue.clone())));
                cx.ask(CHANNEL, label, Request::ListBindings { source, destination });
            }
            if lane == Lane::Acknowledged {
                cx.ask(
                    CHANNEL,
                    label,
                    Request::GetMarks {
                        queue,
                        name: "".into(),
                        is_prefix: true,
                        right: Right::Read,
                    },
                );
            }
        }
        cx.ask(CHANNEL, Label::Arrival.with(READ), Request::Ping);
    }

    fn take_session_over(&mut self, cx: &mut Context) {
        let Some(mut arrival) = self.arrival.take() else { return };
        if arrival.is_clean {
            for (share, _) in arrival.marks.drain(..).filter(|(name, _)| name.starts_with(SHARE)) {
                let (queue, name) = (shared_queue(&share), (*self.client_id).into());
                cx.tell(CHANNEL, Request::SetMark { queue, name, value: None });
            }
            for lane in arrival.lanes.drain(..) {
                cx.ask(
                    CHANNEL,
                    0,
                    Request::DeleteQueue {
                        name: self.queue(lane),
                        if_unused: false,
                        if_empty: false,
                    },
                );
            }
        } else {
            cx.tell(CHANNEL, Request::RevokeWill { queue: will_queue(&self.client_id) });
        }
        // Last, since a client that is refused leaves no will.
        cx.ask(CHANNEL, Label::Arrival.with(READY), Request::SetWill(arrival.will.take()));
        self.arrival = Some(arrival);
    }

    /// Sends the `CONNACK`, and only then what the session has waiting
    fn acknowledge(&mut self, cx: &mut Context) {
        let Some(arrival) = self.arrival.take() else { return };
        let is_present = !arrival.lanes.is_empty() && self.version != Version::V31;
        let properties = if self.version == Version::V5 {
            self.terms_of_connection(cx, &arrival)
        } else {
            Vec::new()
        };
        put_packet(cx.outbox.bytes(), kind::CONNACK, &[&[is_present.into(), 0], &properties]);
        cx.stage = Stage::Open(arrival.heartbeats);

        arrival.lanes.iter().for_each(|&lane| self.consume(cx, lane));
        self.apply_expiry(cx);
        for (name, value) in arrival.marks {
            match name.starts_with(SHARE) {
                true => self.share(cx, &name, options_of_mark(value)),
                false => self.resume_exchange(cx, &name, value),
            }
        }
    }

    fn terms_of_connection(&self, cx: &Context, arrival: &Arrival) -> Vec<u8> {
        let (mut bytes, mut out) = (Vec::new(), Vec::new());
        let mut put =
            |property, number| put_property(&mut bytes, property, PropertyValue::Number(number));
        put(Property::TopicAliasMaximum, ALIAS_COUNT_MAX.into());
        put(
            Property::MaximumPacketSize,
            cx.config().body_bytes_max.min(REMAINING_BYTES_MAX as u64) as u32,
        );
        if arrival.has_other_expiry {
            put(Property::SessionExpiry, self.session_seconds);
        }
        if arrival.has_assigned_id {
            put_property(
                &mut bytes,
                Property::AssignedClientId,
                PropertyValue::Bytes(self.client_id.as_bytes()),
            );
        }
        Properties::written(&bytes).encode(&mut out);
        out
    }
}
