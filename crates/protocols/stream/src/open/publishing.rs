//! Publishers: `DeclarePublisher`, `Publish`, and the confirms.

use std::collections::VecDeque;

use arneb_amqp::Value;
use arneb_amqp10::Sections;
use arneb_amqp10::convert::{self, Envelope};
use arneb_auth::Right;
use arneb_core::{Mark, Membership, Message, QueueDescription};
use arneb_engine::{Confirm, Request};
use arneb_session::Context;

use super::calls::Then;
use super::streams::describe;
use super::{Asked, Member, Open, REFERENCE_BYTES_MAX, Role};
use crate::batch;
use crate::wire::{Code, Entry, Error, Frame, Writer, key};

const MARK_PREFIX: &str = "publisher:";
/// The most records that the sub-batches of one frame may unpack to
const RECORD_COUNT_MAX: usize = 1 << 18;
/// The place that the last record under an id has in its mark
const LAST_RECORD: u16 = u16::MAX;

pub(super) struct Publisher {
    /// The name of its mark, if it has a name and so has its repeats dropped
    mark: Option<Box<str>>,
    published_tag: u64,
    /// The tag of each id's last record, and the id
    unconfirmed: VecDeque<(u64, u64)>,
    /// The last tag that the engine has refused, so that a sub-batch fails if any of its records has
    refused_tag: u64,
    answered_tag: u64,
    highest_confirmed_id: Option<u64>,
}

pub(super) fn sequence_mark(reference: &str) -> Box<str> {
    format!("{MARK_PREFIX}{reference}").into()
}

/// A mark counts the records of a sub-batch too, so that one which a crash has cut goes on where it was cut
fn mark_value(id: u64, record: u16) -> u128 {
    u128::from(id) << 16 | u128::from(record)
}

/// The last id of which every record is stored
pub(super) fn last_id_in(mark: u128) -> u64 {
    ((mark >> 16) as u64).saturating_sub((mark as u16 != LAST_RECORD).into())
}

/// What one frame's sub-batches may still unpack to
struct Allowance {
    bytes: u64,
    record_count: usize,
}

impl Publisher {
    /// What sets its channel up
    pub(super) fn requests(&self, id: u8, stream: &QueueDescription) -> Vec<Request> {
        let reference = self.mark.as_deref().map_or("", |mark| &mark[MARK_PREFIX.len()..]);
        let details = [("publisher_id", Value::I32(id.into())), ("reference", reference.into())]
            .into_iter()
            .collect();
        let membership =
            Membership { queue: stream.spec.name.clone(), details, ..Membership::default() };
        vec![Request::SelectConfirms, Request::Join { membership, right: Some(Right::Write) }]
    }

    #[inline]
    fn to_message(
        &self,
        envelope: Envelope<'_>,
        (id, record): (u64, u16),
        bytes: &[u8],
    ) -> Result<Message, Code> {
        let mark = self.mark.as_deref().map(|name| Mark {
            queue: "",
            name,
            value: mark_value(id, record),
        });
        let envelope = Envelope { mark, ..envelope };
        // RabbitMQ does not read what it is given, so any bytes must get through.
        let read = Sections::decode(bytes)
            .ok()
            .and_then(|sections| convert::to_message(&sections, &envelope).ok());
        read.map_or_else(|| envelope.to_opaque_message(bytes), Ok)
            .map_err(|_| Code::PreconditionFailed)
    }

    /// All of its messages, or none
    fn unpack(
        &self,
        envelope: Envelope<'_>,
        id: u64,
        entry: Entry<'_>,
        allowance: &mut Allowance,
    ) -> Option<Vec<Message>> {
        let Entry::SubBatch { compression, record_count, uncompressed_len, data } = entry else {
            return None;
        };
        allowance.bytes = allowance.bytes.checked_sub(uncompressed_len.into())?;
        allowance.record_count =
            allowance.record_count.checked_sub(record_count.into()).filter(|_| record_count > 0)?;
        let bytes = batch::inflate(compression, data, uncompressed_len as usize)?;
        let places = (0..record_count - 1).chain([LAST_RECORD]);
        places
            .zip(batch::records(&bytes, record_count)?)
            .map(|(place, bytes)| self.to_message(envelope, (id, place), bytes).ok())
            .collect()
    }
}

impl Open {
    pub(super) fn declare_publisher(
        &mut self,
        cx: &mut Context,
        asked: Asked,
        frame: &mut Frame<'_>,
    ) -> Result<Result<(), Code>, Error> {
        let (id, reference, stream) = (frame.reader.u8("an id")?, frame.string()?, frame.string()?);
        let mark = (!reference.is_empty()).then(|| sequence_mark(reference));
        let has_that_name = |channel: &u16| matches!(self.channels.get(*channel), Some(Member { stream: its, role: Role::Publisher(it), .. }) if **its == *stream && it.mark == mark);
        if self.publishers.contains_key(&id)
            || reference.len() > REFERENCE_BYTES_MAX
            || mark.is_some() && self.publishers.values().any(has_that_name)
        {
            return Ok(Err(Code::PreconditionFailed));
        }
        let publisher = Publisher {
            mark,
            published_tag: 0,
            unconfirmed: VecDeque::new(),
            refused_tag: 0,
            answered_tag: 0,
            highest_confirmed_id: None,
        };
        let member = Member { id, stream: stream.into(), role: Role::Publisher(publisher) };
        self.begin_call(cx, asked, [describe(stream)], Then::Admit(member));
        Ok(Ok(()))
    }

    #[inline]
    pub(super) fn publish(&mut self, cx: &mut Context, frame: &mut Frame<'_>) -> Result<(), Error> {
        let (publisher_id, mut refused) = (frame.reader.u8("an id")?, Vec::new());
        let channel = self.publishers.get(&publisher_id).copied().unwrap_or(0);
        let (mut member, bytes_max) = (self.channels.get(channel), cx.config().body_bytes_max);
        let mut allowance = Allowance { bytes: bytes_max, record_count: RECORD_COUNT_MAX };
        for _ in 0..frame.reader.u32("a count")? {
            let id = frame.reader.u64("a publishing id")?;
            let (filter_value, entry) =
                (if frame.version == 2 { frame.nullable()? } else { None }, frame.entry()?);
            let Some(Member { stream, role: Role::Publisher(publisher), .. }) = &mut member else {
                refused.push((id, Code::PublisherDoesNotExist));
                continue;
            };
            let envelope = Envelope {
                routing_key: stream.as_bytes(),
                skips_exchanges: true,
                filter_value,
                ..Envelope::default()
            };
            let mut count = 0;
            let mut submit = |message| {
                cx.publish(channel, message, true);
                count += 1;
            };
            let outcome = match entry {
                Entry::Simple(bytes) if bytes.len() as u64 > bytes_max => Err(Code::FrameTooLarge),
                Entry::Simple(bytes) => {
                    publisher.to_message(envelope, (id, LAST_RECORD), bytes).map(&mut submit)
                }
                _ => publisher
                    .unpack(envelope, id, entry, &mut allowance)
                    .map(|all| all.into_iter().for_each(submit))
                    .ok_or(Code::PreconditionFailed),
            };
            publisher.published_tag += count;
            match outcome {
                Ok(()) => publisher.unconfirmed.push_back((publisher.published_tag, id)),
                Err(code) => refused.push((id, code)),
            }
        }
        write_errors(cx, publisher_id, &refused);
        Ok(())
    }

    pub(super) fn handle_confirm(&mut self, cx: &mut Context, channel: u16, confirm: Confirm) {
        let count_max = (self.frame_bytes_max - 16) / 10;
        let Some(Member { id, role: Role::Publisher(publisher), .. }) =
            self.channels.get_even_if_closing(channel)
        else {
            return;
        };
        if confirm.is_refused || confirm.is_returned {
            publisher.refused_tag = confirm.tag;
            let code = if confirm.is_returned {
                Code::StreamDoesNotExist
            } else {
                Code::StreamNotAvailable
            };
            return self.refuse_unconfirmed(cx, channel, confirm.tag, code);
        }
        if publisher.refused_tag > publisher.answered_tag
            && let Some((tag, cut_id)) =
                publisher.unconfirmed.pop_front_if(|(tag, _)| *tag <= confirm.tag)
        {
            publisher.answered_tag = tag;
            write_errors(cx, *id, &[(cut_id, Code::StreamNotAvailable)]);
        }
        while let count @ 1.. =
            publisher.unconfirmed.partition_point(|(tag, _)| *tag <= confirm.tag).min(count_max)
        {
            publisher.answered_tag = publisher.unconfirmed[count - 1].0;
            let ids = publisher.unconfirmed.drain(..count).map(|(_, id)| id);
            let mut writer = Writer::new(cx.outbox.bytes(), key::PUBLISH_CONFIRM, 1);
            match publisher.mark {
                Some(_) => writer
                    .raw(&[*id])
                    .list(with_repeats_last(ids, &mut publisher.highest_confirmed_id), Writer::u64),
                None => writer.raw(&[*id]).list(ids, Writer::u64),
            };
        }
        if publisher.unconfirmed.is_empty() {
            publisher.unconfirmed.shrink_to(64);
        }
    }

    /// Tells the client that its ids up to this tag have failed
    pub(super) fn refuse_unconfirmed(
        &mut self,
        cx: &mut Context,
        channel: u16,
        last_tag: u64,
        code: Code,
    ) {
        let Some(Member { id, role: Role::Publisher(publisher), .. }) =
            self.channels.get_even_if_closing(channel)
        else {
            return;
        };
        let mut refused = Vec::new();
        while let Some((tag, id)) = publisher.unconfirmed.pop_front_if(|(tag, _)| *tag <= last_tag)
        {
            publisher.answered_tag = tag;
            refused.push((id, code));
        }
        write_errors(cx, *id, &refused);
    }
}

/// The order of RabbitMQ's confirms. Its Rust client reads no further than an id that it has had before
fn with_repeats_last(
    ids: impl Iterator<Item = u64>,
    highest: &mut Option<u64>,
) -> impl Iterator<Item = u64> {
    let (new, repeats): (Vec<_>, Vec<_>) = ids.partition(|&id| {
        let is_new = Some(id) > *highest;
        *highest = Some(id).max(*highest);
        is_new
    });
    new.into_iter().chain(repeats)
}

fn write_errors(cx: &mut Context, publisher_id: u8, refused: &[(u64, Code)]) {
    /// So many fit the smallest frame
    const COUNT_MAX: usize = 48;
    for some in refused.chunks(COUNT_MAX) {
        Writer::new(cx.outbox.bytes(), key::PUBLISH_ERROR, 1)
            .raw(&[publisher_id])
            .list(some, |writer, &(id, code)| writer.u64(id).u16(code as u16));
    }
}
