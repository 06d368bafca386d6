//! The requests about streams and super streams, and about the numbers that are stored with them.

use std::sync::Arc;

use arneb_amqp::{SHORT_STRING_BYTES_MAX, TableBuf, Value};
use arneb_auth::Right;
use arneb_core::{Binding, Destination, ExchangeSpec, QueueSpec};
use arneb_engine::{Reply, Request};
use arneb_session::Context;

use super::calls::{Then, stream_in};
use super::publishing::{last_id_in, sequence_mark};
use super::{Asked, Open, REFERENCE_BYTES_MAX};
use crate::wire::{Code, Error, Frame, Writer, key};

const PARTITION_ORDER: &str = "x-stream-partition-order";
const NUMBER_ARGUMENTS: [&str; 4] = [
    "max-length-bytes",
    "stream-max-segment-size-bytes",
    "initial-cluster-size",
    "stream-filter-size-bytes",
];
const TEXT_ARGUMENTS: [&str; 2] = ["max-age", "queue-leader-locator"];

type Plan = Result<(Vec<Request>, Then), Code>;

pub(super) fn describe(name: &str) -> Request {
    Request::DescribeQueue { name: name.into() }
}

pub(super) fn list_partitions(super_stream: &str) -> Request {
    Request::ListBindings { source: super_stream.into(), destination: None }
}

/// A super stream's streams in their order, each with its routing key
pub(super) fn partitions_in(reply: &Reply) -> Result<Vec<(&str, &str)>, Code> {
    let Reply::Bindings(Some(bindings)) = reply else { return Err(Code::StreamDoesNotExist) };
    let mut sorted: Vec<&Arc<Binding>> = bindings.iter().collect();
    sorted.sort_by_cached_key(|it| {
        it.arguments.as_table().get(PARTITION_ORDER).and_then(Value::as_integer).unwrap_or(i64::MAX)
    });
    let streams = sorted.into_iter().filter_map(|binding| match &binding.destination {
        Destination::Queue(name) => Some((&**name, &*binding.routing_key)),
        Destination::Exchange(_) => None,
    });
    Ok(streams.collect())
}

fn check_name(name: &str) -> Result<Box<str>, Code> {
    (1..=SHORT_STRING_BYTES_MAX)
        .contains(&name.len())
        .then(|| name.into())
        .ok_or(Code::PreconditionFailed)
}

/// Arguments that RabbitMQ does not know it passes over too
fn declare(name: &str, given: &[(&str, &str)]) -> Result<Request, Code> {
    let mut arguments = TableBuf::from_iter([("x-queue-type", "stream".into())]);
    for &(key, text) in given {
        if NUMBER_ARGUMENTS.contains(&key) {
            arguments.push(
                format!("x-{key}"),
                Value::I64(text.parse().map_err(|_| Code::PreconditionFailed)?),
            );
        } else if TEXT_ARGUMENTS.contains(&key) {
            arguments.push(format!("x-{key}"), text.into());
        }
    }
    let spec =
        QueueSpec { name: check_name(name)?, durable: true, arguments, ..QueueSpec::default() };
    Ok(Request::DeclareQueue { spec, server_named: false })
}

fn delete(name: &str) -> Request {
    Request::DeleteQueue { name: name.into(), if_unused: false, if_empty: false }
}

/// The streams come first, so that a wrong argument leaves nothing behind
fn plan_super_stream(
    name: &str,
    streams: &[&str],
    keys: &[&str],
    arguments: &[(&str, &str)],
) -> Plan {
    let argument_bytes: usize = arguments.iter().map(|(key, text)| key.len() + text.len()).sum();
    if streams.len() != keys.len()
        || streams.is_empty()
        || argument_bytes > 1024
        || keys.iter().any(|it| it.len() > SHORT_STRING_BYTES_MAX)
    {
        return Err(Code::PreconditionFailed);
    }
    let mut requests =
        streams.iter().map(|stream| declare(stream, arguments)).collect::<Result<Vec<_>, _>>()?;
    let (name, arguments) =
        (check_name(name)?, TableBuf::from_iter([("x-super-stream", Value::Bool(true))]));
    requests.push(Request::DeclareExchange(ExchangeSpec {
        name: name.clone(),
        kind: "direct".into(),
        durable: true,
        arguments,
        ..Default::default()
    }));
    requests.extend((0..).zip(streams).zip(keys).map(|((order, &stream), &key)| {
        let arguments = TableBuf::from_iter([(PARTITION_ORDER, Value::I64(order))]);
        Request::Bind(Binding {
            source: name.clone(),
            destination: Destination::Queue(stream.into()),
            routing_key: key.into(),
            arguments,
        })
    }));
    Ok((
        streams.iter().copied().map(describe).chain([list_partitions(&name)]).collect(),
        Then::Create(requests),
    ))
}

fn offset_mark(reference: &str) -> Box<str> {
    format!("offset:{reference}").into()
}

impl Open {
    pub(super) fn manage(
        &mut self,
        cx: &mut Context,
        asked: Asked,
        frame: &mut Frame<'_>,
    ) -> Result<Result<(), Code>, Error> {
        let tell = |request| Ok((vec![request], Then::Tell(Vec::new())));
        let get_mark = |name, queue: &str, right| {
            tell(Request::GetMarks { queue: queue.into(), name, is_prefix: false, right })
        };
        let plan: Plan = match asked.key {
            key::CREATE => declare(frame.string()?, &frame.pairs()?)
                .map(|it| (vec![it], Then::Tell(Vec::new()))),
            key::DELETE => Ok((vec![describe(frame.string()?)], Then::Delete)),
            key::STREAM_STATS => tell(describe(frame.string()?)),
            key::METADATA => {
                let streams = frame.list(|it| it.string().map(Box::<str>::from))?;
                Ok((streams.iter().map(|it| describe(it)).collect(), Then::Tell(streams)))
            }
            key::QUERY_OFFSET => {
                get_mark(offset_mark(frame.string()?), frame.string()?, Right::Read)
            }
            key::QUERY_PUBLISHER_SEQUENCE => {
                get_mark(sequence_mark(frame.string()?), frame.string()?, Right::Write)
            }
            key::STORE_OFFSET => {
                let (reference, queue, offset) =
                    (frame.string()?, frame.string()?.into(), frame.reader.u64("an offset")?);
                match reference.len() {
                    // With no reply of its own, which would wait for the commit.
                    ..=REFERENCE_BYTES_MAX => cx.tell(
                        0,
                        Request::SetMark {
                            queue,
                            name: offset_mark(reference),
                            value: Some(offset.into()),
                        },
                    ),
                    _ => cx.log_refusal(format_args!(
                        "an offset's name may have {REFERENCE_BYTES_MAX} bytes"
                    )),
                }
                Ok((vec![Request::Ping], Then::Rest))
            }
            key::ROUTE => {
                let routing_key = frame.string()?.into();
                Ok((vec![list_partitions(frame.string()?)], Then::Tell(vec![routing_key])))
            }
            key::PARTITIONS => tell(list_partitions(frame.string()?)),
            key::CREATE_SUPER_STREAM => plan_super_stream(
                frame.string()?,
                &frame.list(Frame::string)?,
                &frame.list(Frame::string)?,
                &frame.pairs()?,
            ),
            key::DELETE_SUPER_STREAM => frame.string().map(|name| {
                Ok((vec![list_partitions(name)], Then::DeleteSuperStream(name.into())))
            })?,
            _ => return Err(frame.unknown()),
        };
        Ok(plan.map(|(requests, then)| self.begin_call(cx, asked, requests, then)))
    }

    pub(super) fn conclude(
        &mut self,
        cx: &mut Context,
        asked: Asked,
        then: Then,
        replies: Vec<Reply>,
    ) -> Result<(), Code> {
        let is_missing =
            |reply: &Reply| matches!(reply, Reply::Description(None) | Reply::Bindings(None));
        match then {
            Then::Respond => _ = asked.respond(cx, Code::Ok),
            Then::Rest | Then::Admit(_) => {}
            Then::Create(requests) if replies.iter().all(is_missing) => {
                self.begin_call(cx, asked, requests, Then::Respond)
            }
            Then::Create(_) => return Err(Code::StreamAlreadyExists),
            Then::Delete => self.begin_call(
                cx,
                asked,
                [delete(&stream_in(&replies[0])?.spec.name)],
                Then::Respond,
            ),
            Then::DeleteSuperStream(name) => {
                // Only what was bound as a partition: the exchange may be any other.
                let Reply::Bindings(Some(bindings)) = &replies[0] else {
                    return Err(Code::StreamDoesNotExist);
                };
                let partitions = bindings
                    .iter()
                    .filter(|it| it.arguments.as_table().get(PARTITION_ORDER).is_some());
                let streams = partitions.filter_map(|it| {
                    if let Destination::Queue(name) = &it.destination {
                        Some(delete(name))
                    } else {
                        None
                    }
                });
                self.begin_call(
                    cx,
                    asked,
                    [Request::DeleteExchange { name, if_unused: false }].into_iter().chain(streams),
                    Then::Respond,
                );
            }
            Then::Tell(streams) if asked.key == key::METADATA => {
                self.tell_metadata(cx, asked, &streams, &replies)
            }
            Then::Tell(routing_key) => {
                tell(cx, asked, routing_key.first().map(|it| &**it), &replies[0])?
            }
        }
        Ok(())
    }

    /// This node stands for the leader of every stream, and there are no replicas to choose from
    fn tell_metadata(
        &self,
        cx: &mut Context,
        asked: Asked,
        streams: &[Box<str>],
        replies: &[Reply],
    ) {
        let mut writer = Writer::new(cx.outbox.bytes(), asked.key | key::RESPONSE, 1);
        writer
            .u32(asked.id)
            .list([&self.host], |writer, host| writer.u16(0).string(host).u32(self.port.into()));
        writer.list(streams.iter().zip(replies), |writer, (name, reply)| match stream_in(reply) {
            Ok(_) => writer.string(name).u16(Code::Ok as u16).u16(0).u32(0),
            Err(code) => writer.string(name).u16(code as u16).u16(u16::MAX).u32(0),
        });
    }
}

fn tell(
    cx: &mut Context,
    asked: Asked,
    routing_key: Option<&str>,
    reply: &Reply,
) -> Result<(), Code> {
    match (asked.key, reply) {
        (_, Reply::Queue(_, status)) => {
            _ = asked.respond(cx, if status.is_new { Code::Ok } else { Code::StreamAlreadyExists })
        }
        (key::QUERY_OFFSET, Reply::Marks(marks)) => {
            _ = asked
                .respond(cx, marks.first().map_or(Code::NoOffset, |_| Code::Ok))
                .u64(marks.first().map_or(0, |it| it.1 as u64))
        }
        (_, Reply::Marks(marks)) => {
            _ = asked.respond(cx, Code::Ok).u64(marks.first().map_or(0, |it| last_id_in(it.1)))
        }
        (key::STREAM_STATS, _) => {
            // As signed numbers, these are -1 for a stream that is empty.
            let (first, last) = stream_in(reply)?.offsets.unwrap_or((u64::MAX, u64::MAX));
            let stats =
                [("first_chunk_id", first), ("last_chunk_id", last), ("committed_chunk_id", last)];
            asked
                .respond(cx, Code::Ok)
                .list(stats, |writer, (name, offset)| writer.string(name).u64(offset));
        }
        _ => {
            let streams = partitions_in(reply)?
                .into_iter()
                .filter(|(_, key)| routing_key.is_none_or(|wanted| wanted == *key));
            asked.respond(cx, Code::Ok).list(streams, |writer, (name, _)| writer.string(name));
        }
    }
    Ok(())
}
