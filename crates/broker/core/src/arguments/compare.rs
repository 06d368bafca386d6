//! Compares a declaration with an earlier one, in the order that RabbitMQ does.

use arneb_amqp::Value;

use super::declare::arguments_of;
use super::{same, show, type_name};
use crate::exchange::DELAYED;
use crate::{ExchangeSpec, QueueSpec, QueueType, Refusal, Resource};

pub(crate) fn compare_queues(
    current: &QueueSpec,
    kind: QueueType,
    received: &QueueSpec,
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
    compare(flags.into_iter().chain(arguments), resource)
}

pub(crate) fn compare_exchanges(
    current: &ExchangeSpec,
    received: &ExchangeSpec,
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
    compare(flags.into_iter().chain(arguments), resource)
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
