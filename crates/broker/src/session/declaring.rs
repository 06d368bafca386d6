//! The methods of the exchange and queue classes.

use std::borrow::Cow;

use arneb_amqp::{Method, ReplyCode, Table};
use arneb_core::{
    Binding, DIRECT_REPLY_TO, Destination, ExchangeSpec, QueueSpec, QueueStatus, Refusal, Vhost,
};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};

use super::fault::Fault;
use super::request::Request;
use crate::{Denied, Grants, Right};

/// A name that nobody can guess
pub(super) fn generate_name(prefix: &str) -> String {
    let mut random = [0; 16];
    getrandom::fill(&mut random).expect("the system has a source of randomness");
    format!("{prefix}{}", BASE64_URL_SAFE_NO_PAD.encode(random))
}

/// RabbitMQ drops line ends from the names that it declares, binds and deletes
fn clean(name: &str) -> Cow<'_, str> {
    if name.contains(['\r', '\n']) { name.replace(['\r', '\n'], "").into() } else { name.into() }
}

pub(super) fn count(messages: u64) -> u32 {
    messages.try_into().unwrap_or(u32::MAX)
}

impl Request<'_> {
    pub(super) fn handle_declaring(&mut self, method: Method<'_>) -> Result<(), Fault> {
        let caller = Some(self.open.peer.key);
        match method {
            Method::ExchangeDeclare { exchange, passive: true, no_wait, .. } => {
                self.turn(|vhost| vhost.check_exchange(&clean(exchange)))?;
                self.answer_unless(no_wait, Method::ExchangeDeclareOk)
            }
            Method::ExchangeDeclare {
                exchange,
                kind,
                durable,
                auto_delete,
                internal,
                no_wait,
                arguments,
                ..
            } => {
                let (name, kind, arguments) =
                    (clean(exchange).into(), kind.into(), arguments.into());
                let spec = ExchangeSpec { name, kind, durable, auto_delete, internal, arguments };
                self.declare(spec, Grants::check_declare_exchange, Vhost::declare_exchange)?;
                self.answer_when_stored(durable, no_wait, Method::ExchangeDeclareOk)
            }
            Method::ExchangeDelete { exchange, if_unused, no_wait } => {
                let name = clean(exchange);
                self.open.grants.check_exchange(Right::Configure, &name)?;
                self.turn(|vhost| vhost.delete_exchange(&name, if_unused))?;
                self.answer_when_stored(true, no_wait, Method::ExchangeDeleteOk)
            }
            Method::ExchangeBind { destination, source, routing_key, no_wait, arguments } => {
                let binding = self.exchange_binding(destination, source, routing_key, arguments)?;
                self.turn(|vhost| vhost.bind(caller, binding))?;
                self.answer_when_stored(true, no_wait, Method::ExchangeBindOk)
            }
            Method::ExchangeUnbind { destination, source, routing_key, no_wait, arguments } => {
                let binding = self.exchange_binding(destination, source, routing_key, arguments)?;
                self.turn(|vhost| vhost.unbind(caller, binding))?;
                self.answer_when_stored(true, no_wait, Method::ExchangeUnbindOk)
            }
            // A server declares a reply address only to ask whether its client is still there.
            Method::QueueDeclare { queue, passive, no_wait, .. }
                if passive || queue.starts_with(DIRECT_REPLY_TO) =>
            {
                let name = clean(queue);
                let status = self.turn(|vhost| vhost.check_queue(caller, &name))?;
                self.answer_declare(&name, status, false, no_wait)
            }
            Method::QueueDeclare {
                queue,
                durable,
                exclusive,
                auto_delete,
                no_wait,
                arguments,
                ..
            } => {
                let server_named = clean(queue).is_empty();
                let name =
                    if server_named { generate_name("amq.gen-").into() } else { clean(queue) };
                let spec = QueueSpec {
                    name: (*name).into(),
                    durable,
                    exclusive,
                    auto_delete,
                    arguments: arguments.into(),
                };
                let status = self.declare(spec, Grants::check_declare_queue, |vhost, spec| {
                    vhost.declare_queue(caller, spec, server_named)
                })?;
                self.answer_declare(&name, status, durable, no_wait)
            }
            Method::QueueBind { queue, exchange, routing_key, no_wait, arguments } => {
                let binding = self.queue_binding(queue, exchange, routing_key, arguments)?;
                self.turn(|vhost| vhost.bind(caller, binding))?;
                self.answer_when_stored(true, no_wait, Method::QueueBindOk)
            }
            Method::QueueUnbind { queue, exchange, routing_key, arguments } => {
                let binding = self.queue_binding(queue, exchange, routing_key, arguments)?;
                self.turn(|vhost| vhost.unbind(caller, binding))?;
                self.answer_when_stored(true, false, Method::QueueUnbindOk)
            }
            Method::QueuePurge { queue, no_wait } => {
                let name = self.permitted_queue(queue, Right::Read)?;
                let purged = self.turn(|vhost| vhost.purge_queue(caller, &name))?;
                self.answer_when_stored(
                    true,
                    no_wait,
                    Method::QueuePurgeOk { message_count: count(purged) },
                )
            }
            Method::QueueDelete { queue, if_unused, if_empty, no_wait } => {
                let name = self.permitted_queue(&clean(queue), Right::Configure)?;
                let deleted =
                    self.turn(|vhost| vhost.delete_queue(caller, &name, if_unused, if_empty))?;
                self.answer_when_stored(
                    true,
                    no_wait,
                    Method::QueueDeleteOk { message_count: count(deleted.unwrap_or(0)) },
                )
            }
            _ => Err(Fault::new(ReplyCode::CommandInvalid, "unimplemented method")),
        }
    }

    /// Checks and makes a declare in one turn, and lets the observer know if it is refused
    fn declare<S, T>(
        &mut self,
        spec: S,
        check: fn(&Grants, &S, &Vhost) -> Result<(), Denied>,
        declare: impl FnOnce(&mut Vhost, S) -> Result<T, Refusal>,
    ) -> Result<T, Fault> {
        let (key, grants) = (self.open.peer.key, self.open.grants.clone());
        self.turn(|vhost| {
            check(&grants, &spec, vhost)?;
            Ok(declare(vhost, spec).inspect_err(|refusal| vhost.observe_refusal(key, refusal))?)
        })
    }

    /// Resolves an empty name, and checks the user's right on the queue
    pub(super) fn permitted_queue(&mut self, name: &str, right: Right) -> Result<Box<str>, Fault> {
        let name = self.resolve_queue(name)?;
        self.open.grants.check_queue(right, &name)?;
        Ok(name)
    }

    fn resolve_queue(&mut self, name: &str) -> Result<Box<str>, Fault> {
        match name {
            "" => self
                .channel()
                .last_queue
                .clone()
                .ok_or_else(|| Fault::new(ReplyCode::NotFound, "no previously declared queue")),
            _ => Ok(name.into()),
        }
    }

    fn queue_binding(
        &mut self,
        queue: &str,
        exchange: &str,
        key: &str,
        arguments: Table<'_>,
    ) -> Result<Binding, Fault> {
        let name = self.resolve_queue(&clean(queue))?;
        let key = if queue.is_empty() && key.is_empty() { &name } else { key };
        self.binding(exchange, Destination::Queue(name.clone()), key, arguments)
    }

    fn exchange_binding(
        &self,
        destination: &str,
        source: &str,
        key: &str,
        arguments: Table<'_>,
    ) -> Result<Binding, Fault> {
        self.binding(source, Destination::Exchange(clean(destination).into()), key, arguments)
    }

    fn binding(
        &self,
        source: &str,
        destination: Destination,
        key: &str,
        arguments: Table<'_>,
    ) -> Result<Binding, Fault> {
        let binding = Binding {
            source: clean(source).into(),
            destination,
            routing_key: key.into(),
            arguments: arguments.into(),
        };
        self.open.grants.check_binding(&binding, |exchange| {
            self.open.peer.host.turn().is_topic_exchange(exchange)
        })?;
        Ok(binding)
    }

    fn answer_declare(
        &mut self,
        queue: &str,
        status: QueueStatus,
        is_durable: bool,
        no_wait: bool,
    ) -> Result<(), Fault> {
        self.channel().last_queue = Some(queue.into());
        let (message_count, consumer_count) =
            (count(status.message_count), count(status.consumer_count as u64));
        self.answer_when_stored(
            is_durable,
            no_wait,
            Method::QueueDeclareOk { queue, message_count, consumer_count },
        )
    }

    /// A request that changed nothing waits too: another client's equal one may not be durable yet
    fn answer_when_stored(
        &mut self,
        may_be_durable: bool,
        no_wait: bool,
        method: Method<'_>,
    ) -> Result<(), Fault> {
        // A cluster keeps what is not durable too.
        if (may_be_durable || self.cx.broker.is_replica()) && !no_wait {
            self.hold_until(self.open.peer.host.topology_index());
        }
        self.answer_unless(no_wait, method)
    }
}
