//! The stored form of exchanges, queues, bindings and policies.

use std::sync::Arc;

use arneb_amqp::{Table, TableBuf};
use arneb_core as live;
use minicbor::{Decode, Encode};
use serde::Deserialize;

use crate::FormatError;
use crate::encoding::{Blob, stored_enum};

stored_enum!(PolicyKind of live::PolicyKind { 0 => Regular, 1 => Operator });
stored_enum!(ApplyTo of live::ApplyTo {
    0 => All, 1 => Exchanges, 2 => Queues, 3 => ClassicQueues, 4 => QuorumQueues, 5 => Streams,
});

#[rustfmt::skip]
#[derive(Encode, Decode, Deserialize)]
pub(crate) struct Exchange<'a> {
    #[b(0)] name: &'a str,
    #[b(1)] kind: &'a str,
    #[n(2)] durable: bool,
    #[n(3)] auto_delete: bool,
    #[n(4)] internal: bool,
    #[b(5)] #[serde(borrow)] arguments: Blob<'a>,
}

#[rustfmt::skip]
#[derive(Encode, Decode, Deserialize)]
pub(crate) struct Queue<'a> {
    #[b(0)] name: &'a str,
    #[n(1)] durable: bool,
    #[n(2)] exclusive: bool,
    #[n(3)] auto_delete: bool,
    #[b(4)] #[serde(borrow)] arguments: Blob<'a>,
}

#[rustfmt::skip]
#[derive(Encode, Decode, Deserialize)]
pub(crate) struct Binding<'a> {
    #[b(0)] source: &'a str,
    #[b(1)] #[serde(borrow)] destination: Destination<'a>,
    #[b(2)] routing_key: &'a str,
    #[b(3)] #[serde(borrow)] arguments: Blob<'a>,
}

#[rustfmt::skip]
#[derive(Encode, Decode, Deserialize)]
pub(crate) enum Destination<'a> {
    #[n(0)] Queue(#[b(0)] &'a str),
    #[n(1)] Exchange(#[b(0)] &'a str),
}

#[rustfmt::skip]
#[derive(Encode, Decode, Deserialize)]
pub(crate) struct Policy<'a> {
    #[n(0)] kind: PolicyKind,
    #[b(1)] name: &'a str,
    #[b(2)] pattern: &'a str,
    #[n(3)] apply_to: ApplyTo,
    #[n(4)] priority: i64,
    #[b(5)] #[serde(borrow)] definition: Blob<'a>,
}

/// A table is stored as AMQP encodes it
fn blob(table: &TableBuf) -> Blob<'_> {
    Blob(table.as_table().as_bytes())
}

fn table(Blob(bytes): Blob<'_>) -> Result<TableBuf, FormatError> {
    Ok(Table::decode(bytes)?.into())
}

impl<'a> Exchange<'a> {
    pub(crate) fn of(spec: &'a live::ExchangeSpec) -> Self {
        let live::ExchangeSpec {
            ref name,
            ref kind,
            durable,
            auto_delete,
            internal,
            ref arguments,
        } = *spec;
        Self { name, kind, durable, auto_delete, internal, arguments: blob(arguments) }
    }

    pub(crate) fn load(self) -> Result<Arc<live::ExchangeSpec>, FormatError> {
        let Self { name, kind, durable, auto_delete, internal, arguments } = self;
        let (name, kind, arguments) = (name.into(), kind.into(), table(arguments)?);
        Ok(Arc::new(live::ExchangeSpec { name, kind, durable, auto_delete, internal, arguments }))
    }
}

impl<'a> Queue<'a> {
    pub(crate) fn of(spec: &'a live::QueueSpec) -> Self {
        let live::QueueSpec { ref name, durable, exclusive, auto_delete, ref arguments } = *spec;
        Self { name, durable, exclusive, auto_delete, arguments: blob(arguments) }
    }

    pub(crate) fn load(self) -> Result<Arc<live::QueueSpec>, FormatError> {
        let Self { name, durable, exclusive, auto_delete, arguments } = self;
        let (name, arguments) = (name.into(), table(arguments)?);
        Ok(Arc::new(live::QueueSpec { name, durable, exclusive, auto_delete, arguments }))
    }
}

impl<'a> Binding<'a> {
    pub(crate) fn of(binding: &'a live::Binding) -> Self {
        let live::Binding { source, destination, routing_key, arguments } = binding;
        let destination = match destination {
            live::Destination::Queue(name) => Destination::Queue(name),
            live::Destination::Exchange(name) => Destination::Exchange(name),
        };
        Self { source, destination, routing_key, arguments: blob(arguments) }
    }

    pub(crate) fn load(self) -> Result<Arc<live::Binding>, FormatError> {
        let destination = match self.destination {
            Destination::Queue(name) => live::Destination::Queue(name.into()),
            Destination::Exchange(name) => live::Destination::Exchange(name.into()),
        };
        let (source, routing_key) = (self.source.into(), self.routing_key.into());
        Ok(Arc::new(live::Binding {
            source,
            destination,
            routing_key,
            arguments: table(self.arguments)?,
        }))
    }
}

impl<'a> Policy<'a> {
    pub(crate) fn of(spec: &'a live::PolicySpec) -> Self {
        let live::PolicySpec { kind, ref name, ref pattern, apply_to, priority, ref definition } =
            *spec;
        let (kind, pattern, apply_to) = (kind.into(), pattern.as_str(), apply_to.into());
        Self { kind, name, pattern, apply_to, priority, definition: blob(definition) }
    }

    pub(crate) fn load(self) -> Result<Arc<live::PolicySpec>, FormatError> {
        Ok(Arc::new(live::PolicySpec {
            kind: self.kind.into(),
            name: self.name.into(),
            pattern: live::Pattern::new(self.pattern)?,
            apply_to: self.apply_to.into(),
            priority: self.priority,
            definition: table(self.definition)?,
        }))
    }
}
