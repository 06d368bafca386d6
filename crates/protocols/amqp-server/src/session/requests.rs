//! Turns a channel's methods into the engine's requests.

use arneb_amqp::{Method, ReplyCode, Table};
use arneb_core::{Binding, ConsumerSpec, DIRECT_REPLY_TO, Destination, ExchangeSpec, QueueSpec};
use arneb_engine::Request;
use arneb_session::generate_name;

use super::channels::Channel;
use super::fault::Fault;

/// A request, and whether its client has said `no_wait`
type Asked = Result<(Request, bool), Fault>;

/// RabbitMQ drops line ends from the names that it declares, binds and deletes
fn clean(name: &str) -> Box<str> {
    if name.contains(['\r', '\n']) { name.replace(['\r', '\n'], "").into() } else { name.into() }
}

fn binding(source: &str, destination: Destination, key: &str, arguments: Table<'_>) -> Binding {
    Binding {
        source: clean(source),
        destination,
        routing_key: key.into(),
        arguments: arguments.into(),
    }
}

impl Channel {
    /// For any method but a publish, a settlement or a close
    pub(super) fn request(&mut self, method: Method<'_>) -> Asked {
        let not_implemented = |what: &str| Err(Fault::new(ReplyCode::NotImplemented, what));
        let request = match method {
            Method::ChannelOpen => {
                return Err(Fault::new(ReplyCode::ChannelError, "second 'channel.open' seen"));
            }
            Method::ChannelFlow { active: false } => return not_implemented("active=false"),
            Method::ChannelFlow { active: true } | Method::AccessRequest { .. } => Request::Ping,
            Method::ConfirmSelect { no_wait } => return Ok((Request::SelectConfirms, no_wait)),
            Method::TxSelect => Request::SelectTransactions,
            Method::TxCommit => Request::Commit,
            Method::TxRollback => Request::Rollback,
            Method::BasicQos { prefetch_size: 0, prefetch_count: count, global: shared } => {
                Request::SetPrefetch { count, shared }
            }
            Method::BasicQos { prefetch_size, .. } => {
                return not_implemented(&format!("prefetch_size!=0 ({prefetch_size})"));
            }
            Method::BasicConsume {
                queue,
                consumer_tag,
                no_ack,
                exclusive,
                no_wait,
                arguments,
                ..
            } => {
                let tag = match consumer_tag {
                    "" => generate_name("amq.ctag-").into(),
                    _ => consumer_tag.into(),
                };
                let (queue, arguments) = (self.resolve(queue.into())?, arguments.into());
                return Ok((
                    self.consume(ConsumerSpec { queue, tag, no_ack, exclusive, arguments }),
                    no_wait,
                ));
            }
            Method::BasicCancel { consumer_tag, no_wait } => {
                self.reply_consumer.take_if(|(tag, _)| **tag == *consumer_tag);
                return Ok((Request::Cancel { tag: consumer_tag.into() }, no_wait));
            }
            Method::BasicGet { queue, no_ack } => {
                Request::Get { queue: self.resolve(queue.into())?, no_ack }
            }
            Method::BasicRecover { requeue: true } => Request::Recover,
            Method::BasicRecoverAsync { requeue: true } => return Ok((Request::Recover, true)),
            Method::BasicRecover { .. } | Method::BasicRecoverAsync { .. } => {
                return not_implemented("requeue=false");
            }
            _ => return self.queue_request(method),
        };
        Ok((request, false))
    }

    fn consume(&mut self, spec: ConsumerSpec) -> Request {
        if &*spec.queue != DIRECT_REPLY_TO {
            return Request::Consume(spec);
        }
        let address = generate_name(&format!("{DIRECT_REPLY_TO}."));
        self.reply_consumer = Some(((*spec.tag).into(), address.clone()));
        Request::ConsumeReplies { spec, address: address.into() }
    }

    fn queue_request(&mut self, method: Method<'_>) -> Asked {
        Ok(match method {
            // A server declares a reply address only to ask whether its client is still there.
            Method::QueueDeclare { queue, passive, no_wait, .. }
                if passive || queue.starts_with(DIRECT_REPLY_TO) =>
            {
                (
                    Request::CheckQueue { name: self.last_queue.insert(clean(queue)).clone() },
                    no_wait,
                )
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
                let given = Some(clean(queue)).filter(|name| !name.is_empty());
                let server_named = given.is_none();
                let name = given.unwrap_or_else(|| generate_name("amq.gen-").into());
                self.last_queue = Some(name.clone());
                let spec = QueueSpec {
                    name,
                    durable,
                    exclusive,
                    auto_delete,
                    arguments: arguments.into(),
                };
                (Request::DeclareQueue { spec, server_named }, no_wait)
            }
            Method::QueueBind { queue, exchange, routing_key, no_wait, arguments } => (
                Request::Bind(self.queue_binding(queue, exchange, routing_key, arguments)?),
                no_wait,
            ),
            Method::QueueUnbind { queue, exchange, routing_key, arguments } => (
                Request::Unbind(self.queue_binding(queue, exchange, routing_key, arguments)?),
                false,
            ),
            Method::QueuePurge { queue, no_wait } => {
                (Request::Purge { queue: self.resolve(queue.into())? }, no_wait)
            }
            Method::QueueDelete { queue, if_unused, if_empty, no_wait } => (
                Request::DeleteQueue { name: self.resolve(clean(queue))?, if_unused, if_empty },
                no_wait,
            ),
            _ => return exchange_request(method),
        })
    }

    /// An empty name stands for the queue that was last declared
    fn resolve(&self, name: Box<str>) -> Result<Box<str>, Fault> {
        let name = if name.is_empty() { self.last_queue.clone() } else { Some(name) };
        name.ok_or_else(|| Fault::new(ReplyCode::NotFound, "no previously declared queue"))
    }

    fn queue_binding(
        &self,
        queue: &str,
        exchange: &str,
        key: &str,
        arguments: Table<'_>,
    ) -> Result<Binding, Fault> {
        let name = self.resolve(clean(queue))?;
        let key = if queue.is_empty() && key.is_empty() { &name } else { key };
        Ok(binding(exchange, Destination::Queue(name.clone()), key, arguments))
    }
}

fn exchange_request(method: Method<'_>) -> Asked {
    let to_exchange = |name| Destination::Exchange(clean(name));
    Ok(match method {
        Method::ExchangeDeclare { exchange, passive: true, no_wait, .. } => {
            (Request::CheckExchange { name: clean(exchange) }, no_wait)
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
            let (name, kind, arguments) = (clean(exchange), kind.into(), arguments.into());
            let spec = ExchangeSpec { name, kind, durable, auto_delete, internal, arguments };
            (Request::DeclareExchange(spec), no_wait)
        }
        Method::ExchangeDelete { exchange, if_unused, no_wait } => {
            (Request::DeleteExchange { name: clean(exchange), if_unused }, no_wait)
        }
        Method::ExchangeBind { destination, source, routing_key, no_wait, arguments } => (
            Request::Bind(binding(source, to_exchange(destination), routing_key, arguments)),
            no_wait,
        ),
        Method::ExchangeUnbind { destination, source, routing_key, no_wait, arguments } => (
            Request::Unbind(binding(source, to_exchange(destination), routing_key, arguments)),
            no_wait,
        ),
        _ => return Err(Fault::new(ReplyCode::CommandInvalid, "unimplemented method")),
    })
}
