//! Compares a declaration with an earlier one, in the order that RabbitMQ does.

use arneb_amqp::Value;

use super::declare::{TYPE, arguments_of, queue_type};
use super::{same, show, type_name};
use crate::exchange::DELAYED;
use crate::{ExchangeSpec, QueueSpec, QueueType, Refusal, Resource};

/// The flags in which the exchanges of oslo.messaging's queue modes differ
const RELAXED_FLAGS: [&str; 2] = ["durable", "auto_delete"];

/// If `is_relaxed`, classic and quorum stand for each other: no flag is compared, and only the
/// arguments that both types have
pub(crate) fn compare_queues(
    current: &QueueSpec,
    kind: QueueType,
    received: &QueueSpec,
    is_relaxed: bool,
    resource: impl Fn() -> Resource,
) -> Result<(), Refusal> {
    let flags = [
        (
            "durable",
            [current, received].map(|spec| Some(Value::Bool(spec.durable && !spec.exclusive))),
        ),
        ("auto_delete", [current, received].map(|spec| Some(Value::Bool(spec.auto_delete)))),
    ];
    let arguments = arguments_of(kind).iter().map(|&(name, _)| {
        (name, [current, received].map(|spec| spec.arguments.as_table().get(name)))
    });
    let is_stream = |kind: QueueType| kind == QueueType::Stream;
    let relaxed_to =
        queue_type(received).filter(|&it| is_relaxed && !is_stream(it) && !is_stream(kind));
    let counts = |name: &str| {
        relaxed_to
            .is_none_or(|other| name != TYPE && arguments_of(other).iter().any(|it| it.0 == name))
    };
    compare(flags.into_iter().chain(arguments).filter(|(name, _)| counts(name)), resource)
}

pub(crate) fn compare_exchanges(
    current: &ExchangeSpec,
    received: &ExchangeSpec,
    is_relaxed: bool,
    resource: impl Fn() -> Resource,
) -> Result<(), Refusal> {
    let specs = [current, received];
    let flags = [
        ("type", specs.map(|spec| Some((*spec.kind).into()))),
        ("durable", specs.map(|spec| Some(Value::Bool(spec.durable)))),
        ("auto_delete", specs.map(|spec| Some(Value::Bool(spec.auto_delete)))),
        ("internal", specs.map(|spec| Some(Value::Bool(spec.internal)))),
    ];
    let is_delayed = &*current.kind == DELAYED;
    let names = ["alternate-exchange"].into_iter().chain(is_delayed.then_some("x-delayed-type"));
    let arguments = names.map(|name| (name, specs.map(|spec| spec.arguments.as_table().get(name))));
    let flags = flags.into_iter().filter(|(name, _)| !(is_relaxed && RELAXED_FLAGS.contains(name)));
    compare(flags.chain(arguments), resource)
}

fn compare<'a>(
    pairs: impl Iterator<Item = (&'static str, [Option<Value<'a>>; 2])>,
    resource: impl Fn() -> Resource,
) -> Result<(), Refusal> {
    let typed = |value| format!("the value '{}' of type '{}'", show(value), type_name(value));
    for (argument, pair) in pairs {
        let [current, received] = match pair {
            [None, None] => continue,
            [Some(current), Some(received)] if same(current, received) => continue,
            [Some(current), Some(received)] => {
                [current, received].map(|value| format!("'{}'", show(value)))
            }
            _ => pair.map(|value| value.map_or("none".into(), typed)),
        };
        let difference = format!("received {received} but current is {current}");
        return Err(Refusal::Inequivalent { argument, resource: resource(), difference });
    }
    Ok(())
}
