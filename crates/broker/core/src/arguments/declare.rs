//! Checks the declaration of a new queue or consumer, in the order that RabbitMQ does.

use arneb_amqp::{Table, TableBuf, Value};

use super::{Rule, show, type_name, unacceptable};
use crate::{QueueSpec, QueueType, Refusal, Resource};

type Argument = (&'static str, Rule);

pub(super) const TYPE: &str = "x-queue-type";
const EXPIRES: Argument = ("x-expires", Rule::Expires);
const TTL: Argument = ("x-message-ttl", Rule::Ttl);
const DEAD_LETTER_EXCHANGE: Argument = ("x-dead-letter-exchange", Rule::Name);
const DEAD_LETTER_KEY: Argument = ("x-dead-letter-routing-key", Rule::Name);
const MAX_LENGTH: Argument = ("x-max-length", Rule::Count);
const MAX_BYTES: Argument = ("x-max-length-bytes", Rule::Count);
const OVERFLOW: Argument = ("x-overflow", Rule::Overflow);
const SINGLE_ACTIVE: Argument = ("x-single-active-consumer", Rule::Bool);
const LOCATOR: Argument = ("x-queue-leader-locator", Rule::Locator);
const DEDUPLICATES: Argument = ("x-message-deduplication", Rule::Bool);
const WINDOW: Argument = ("x-cache-ttl", Rule::Expires);
const SEGMENT_BYTES: Argument = ("x-stream-max-segment-size-bytes", Rule::Count);

pub(super) fn arguments_of(kind: QueueType) -> &'static [Argument] {
    match kind {
        QueueType::Classic => &[
            EXPIRES,
            TTL,
            DEAD_LETTER_EXCHANGE,
            DEAD_LETTER_KEY,
            MAX_LENGTH,
            MAX_BYTES,
            ("x-max-priority", Rule::Priority),
            OVERFLOW,
            ("x-queue-mode", Rule::Mode),
            ("x-queue-version", Rule::Version),
            SINGLE_ACTIVE,
            (TYPE, Rule::Anything),
            ("x-queue-master-locator", Rule::Anything),
            LOCATOR,
            DEDUPLICATES,
            WINDOW,
        ],
        QueueType::Quorum => &[
            DEAD_LETTER_EXCHANGE,
            DEAD_LETTER_KEY,
            ("x-dead-letter-strategy", Rule::Strategy),
            EXPIRES,
            MAX_LENGTH,
            MAX_BYTES,
            ("x-max-in-memory-length", Rule::Count),
            ("x-max-in-memory-bytes", Rule::Count),
            OVERFLOW,
            SINGLE_ACTIVE,
            (TYPE, Rule::Anything),
            ("x-quorum-initial-group-size", Rule::Positive),
            ("x-delivery-limit", Rule::Anything),
            TTL,
            LOCATOR,
            DEDUPLICATES,
            WINDOW,
            ("x-delayed-retry-type", Rule::RetryType),
            ("x-delayed-retry-min", Rule::Expires),
            ("x-delayed-retry-max", Rule::Expires),
        ],
        QueueType::Stream => &[
            MAX_BYTES,
            (TYPE, Rule::Anything),
            ("x-max-age", Rule::Age),
            SEGMENT_BYTES,
            ("x-initial-cluster-size", Rule::Positive),
            LOCATOR,
            DEDUPLICATES,
            WINDOW,
        ],
    }
}

fn consumer_arguments_of(kind: QueueType) -> &'static [Argument] {
    match kind {
        QueueType::Classic | QueueType::Quorum => &[("x-priority", Rule::Integer)],
        QueueType::Stream => &[
            ("x-stream-offset", Rule::Anything),
            ("x-stream-filter", Rule::Anything),
            ("x-stream-match-unfiltered", Rule::Bool),
        ],
    }
}

/// Gives a declaration that names no type the vhost's default, if that type can have its flags
pub(crate) fn with_queue_type(spec: QueueSpec, default: QueueType) -> QueueSpec {
    let arguments = spec.arguments.as_table();
    if arguments.get(TYPE).is_some_and(|kind| kind != "undefined".into()) {
        return spec;
    }
    let fits = spec.durable && !spec.exclusive && !spec.auto_delete;
    let kind = if fits { default } else { QueueType::Classic };
    let mut arguments: TableBuf =
        arguments.iter().filter(|(key, _)| *key != TYPE.as_bytes()).collect();
    arguments.push(TYPE, kind.name().into());
    QueueSpec { arguments, ..spec }
}

pub(crate) fn queue_type(spec: &QueueSpec) -> Option<QueueType> {
    QueueType::parse(spec.arguments.as_table().get(TYPE)?.as_str()?)
}

pub(crate) fn check_exchange_name(
    arguments: Table<'_>,
    argument: &'static str,
    resource: impl Fn() -> Resource,
) -> Result<(), Refusal> {
    match arguments.get(argument) {
        None | Some(Value::String(_)) => Ok(()),
        Some(other) => {
            Err(Refusal::BadExchangeName { argument, resource: resource(), kind: type_name(other) })
        }
    }
}

pub(crate) fn check_new_queue(
    spec: &QueueSpec,
    server_named: bool,
    resource: impl Fn() -> Resource + Copy,
) -> Result<(), Refusal> {
    let arguments = spec.arguments.as_table();
    let bad = |argument, fault| Refusal::BadArgument { argument, resource: resource(), fault };
    check_exchange_name(arguments, DEAD_LETTER_EXCHANGE.0, resource)?;
    let kind =
        queue_type(spec).ok_or_else(|| match arguments.get(TYPE).unwrap_or(Value::Void) {
            name @ Value::String(_) => {
                bad(TYPE, format!("\"unsupported queue type '{}'\"", show(name)))
            }
            other => bad(TYPE, unacceptable(other)),
        })?;
    if server_named && kind != QueueType::Classic {
        return Err(Refusal::ServerNamed(kind));
    }
    check(arguments, kind, arguments_of, resource)?;
    if arguments.get(DEAD_LETTER_KEY.0).is_some() && arguments.get(DEAD_LETTER_EXCHANGE.0).is_none()
    {
        return Err(bad(DEAD_LETTER_KEY.0, "routing_key_but_no_dlx_defined".into()));
    }
    if kind == QueueType::Classic {
        return Ok(());
    }
    let flags = [
        ("auto-delete", spec.auto_delete),
        ("exclusive-owner", spec.exclusive),
        ("non-durable", !spec.durable),
    ];
    if let Some((property, _)) = flags.into_iter().find(|&(_, set)| set) {
        return Err(Refusal::BadProperty { property, resource: resource() });
    }
    let breaks = |key, rule: Rule| {
        kind == QueueType::Stream && arguments.get(key).is_some_and(|it| rule.check(it).is_err())
    };
    if breaks("x-stream-filter-size-bytes", Rule::FilterSize) {
        return Err(Refusal::BadFilterSize);
    }
    if breaks(SEGMENT_BYTES.0, Rule::SegmentSize) {
        return Err(Refusal::BadSegmentSize);
    }
    Ok(())
}

pub(crate) fn check_consumer(
    arguments: Table<'_>,
    kind: QueueType,
    resource: impl Fn() -> Resource,
) -> Result<(), Refusal> {
    check(arguments, kind, consumer_arguments_of, resource)
}

/// Checks the values of this type's arguments, and then that none belongs to another type
fn check(
    arguments: Table<'_>,
    kind: QueueType,
    known: fn(QueueType) -> &'static [Argument],
    resource: impl Fn() -> Resource,
) -> Result<(), Refusal> {
    for &(argument, rule) in known(kind) {
        let checked = arguments.get(argument).map_or(Ok(()), |value| rule.check(value));
        checked.map_err(|fault| Refusal::BadArgument { argument, resource: resource(), fault })?;
    }
    let all = QueueType::ALL.into_iter().flat_map(known);
    let mut given = all.map(|&(name, _)| name).filter(|name| arguments.get(name).is_some());
    match given.find(|&name| known(kind).iter().all(|&(own, _)| own != name)) {
        Some(argument) => {
            Err(Refusal::ArgumentOfOtherType { argument, resource: resource(), kind })
        }
        None => Ok(()),
    }
}
