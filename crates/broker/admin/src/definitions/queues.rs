//! The type of a queue in a file.
//!
//! RabbitMQ's import goes by the argument `x-queue-type`, or else by the vhost's default, and
//! overlooks the field `type`. So does Arneb's, except where `rabbitmqctl` has written that field
//! of a queue that exists and whose arguments do not tell.

use arneb_amqp::{TableBuf, Value};
use arneb_core::{QueueSpec, QueueType};

use crate::error::{Error, Result};
use crate::forms::{Declaration, Name, queue_type};

const ARGUMENT: &str = "x-queue-type";
/// What RabbitMQ stores for a queue that was declared with no type in a vhost with no default
const UNDEFINED: &str = "undefined";

/// Returns the queue, and a warning if its field `type` is at odds with the rest of the file
pub(super) fn read(
    name: Name,
    mut form: Declaration,
    default: QueueType,
    is_from_rabbitmqctl: bool,
) -> Result<(QueueSpec, Option<String>)> {
    if name.is_empty() {
        return Err(Error::bad("a queue needs a name"));
    }
    let field = form.kind.take().filter(|kind| &**kind != UNDEFINED);
    let mut spec = form.queue(name);
    let Some(field) = field else { return Ok((spec, None)) };

    let argument = spec.arguments.as_table().get(ARGUMENT).and_then(Value::as_str);
    let declared = spec.declared_type(default);
    let warning = match (queue_type(&field), declared) {
        (stated, Some(declared)) if stated == Some(declared) => None,
        // The rehearsal refuses the argument.
        (_, None) => None,
        // Only a classic queue can exist with no such argument at all.
        (Some(stated), Some(declared))
            if is_from_rabbitmqctl
                && argument.map_or(stated == QueueType::Classic, |it| it == UNDEFINED) =>
        {
            let given = spec.arguments.as_table().iter();
            let mut arguments: TableBuf = given.filter(|it| it.0 != ARGUMENT.as_bytes()).collect();
            arguments.push(ARGUMENT, stated.name().into());
            spec.arguments = arguments;
            Some(format!(
                "stays {stated}, so a declare without {ARGUMENT}, which means {declared}, is refused"
            ))
        }
        (_, Some(declared)) => Some(format!(
            "is {declared} and not '{field}': as in RabbitMQ, the argument {ARGUMENT} counts and \"type\" does not"
        )),
    };
    Ok((spec, warning))
}
