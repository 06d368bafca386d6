//! `attach`. It takes two steps: the engine describes the queue, if one is named, and then sets the link up.

use arneb_amqp::{Properties, TableBuf, Value as Field};
use arneb_amqp10::convert::escape;
use arneb_amqp10::descriptor::*;
use arneb_amqp10::{Descriptor, Fields, Frame, Value};
use arneb_core::{
    Binding, ConsumerSpec, Credit, DIRECT_REPLY_TO, Destination, Foreign, Membership,
    QueueDescription, QueueSpec, QueueType,
};
use arneb_engine::{Failure, Reply, Request};
use arneb_session::{Context, generate_name};

use super::consumer::{Consumer, Source};
use super::publisher::{Publisher, Target};
use super::session::HANDLE_MAX;
use super::{AWAITED, Awaited, Link, Open, Role, deleted};
use crate::address::{Address, MANAGEMENT};
use crate::fault::{Fault, LIMIT_EXCEEDED, NOT_IMPLEMENTED};
use crate::filter::Filters;

const SETTLED: Value<'_> = Value::Ubyte(1);

pub(super) struct Attaching {
    /// The engine's
    pub(super) channel: u16,
    /// The client's fields, as a list
    asked: Vec<u8>,
    /// From the second step on
    terms: Option<Terms>,
    /// Whether its queue has gone since the link was set up
    pub(super) is_deleted: bool,
}

/// Where the broker's answer differs from what was asked
#[derive(Default)]
struct Terms {
    address: Option<String>,
    /// The filters that apply, as a map
    filters: Vec<u8>,
}

/// The fields of an `attach`
struct Attach<'a> {
    name: Value<'a>,
    handle: u32,
    is_consumer: bool,
    settle_mode: Value<'a>,
    source: Value<'a>,
    target: Value<'a>,
    delivery_count: u32,
    message_bytes_max: u64,
    properties: Value<'a>,
}

/// The fields that a source and a target have in common, and a source's filter
struct Terminus<'a> {
    address: Option<&'a str>,
    is_durable: bool,
    is_dynamic: bool,
    filter: Value<'a>,
    capabilities: Value<'a>,
}

impl<'a> Attach<'a> {
    fn decode(bytes: &'a [u8]) -> Result<Self, Fault> {
        let list = Value::Described(Descriptor::Code(ATTACH), bytes).undescribed().items();
        let [
            name,
            handle,
            role,
            settle_mode,
            _,
            source,
            target,
            _,
            _,
            count,
            size,
            _,
            _,
            properties,
        ] = list.fields()?;
        Ok(Self {
            name,
            handle: handle.as_u32().ok_or_else(|| Fault::missing("handle"))?,
            is_consumer: role.is_true(),
            settle_mode,
            source,
            target,
            delivery_count: count.as_u32().unwrap_or(0),
            message_bytes_max: size
                .as_integer()
                .and_then(|it| it.try_into().ok())
                .filter(|&it| it > 0)
                .unwrap_or(u64::MAX),
            properties,
        })
    }

    /// The end that is in the broker
    fn terminus(&self) -> Result<Terminus<'a>, Fault> {
        let (code, fields) = match if self.is_consumer { self.source } else { self.target }
            .as_described()
        {
            Some((COORDINATOR, _)) => {
                return Err(Fault::new(NOT_IMPLEMENTED, "transactions are not supported"));
            }
            Some((code @ (SOURCE | TARGET), fields)) => (code, fields.items().fields::<11>()?),
            _ => return Err(Fault::missing(if self.is_consumer { "source" } else { "target" })),
        };
        Ok(Terminus {
            address: fields[0].as_str(),
            is_durable: fields[1].as_u32().is_some_and(|it| it > 0),
            is_dynamic: fields[4].is_true(),
            filter: fields[7],
            capabilities: fields[if code == SOURCE { 10 } else { 6 }],
        })
    }

    /// The answer. With no `terms` it refuses the link, by leaving the broker's end out
    fn write(&self, fields: &mut Fields<'_>, terms: Option<&Terms>, message_bytes_max: u64) {
        let settle_mode = match self.settle_mode {
            SETTLED => SETTLED,
            _ if self.is_consumer => Value::Ubyte(0),
            asked => asked,
        };
        fields.all([
            self.name,
            Value::Uint(self.handle),
            Value::Bool(!self.is_consumer),
            settle_mode,
            Value::Ubyte(0),
        ]);
        for (terminus, code, is_own) in
            [(self.source, SOURCE, self.is_consumer), (self.target, TARGET, !self.is_consumer)]
        {
            match terms {
                _ if !is_own => _ = fields.push(terminus),
                None => _ = fields.push(Value::Null),
                Some(terms) => terms.write(
                    &mut Fields::described(fields.nested(), code),
                    terminus,
                    code == SOURCE,
                ),
            }
        }
        let count = if self.is_consumer { Value::Uint(0) } else { Value::Null };
        fields.all([
            Value::Null,
            Value::Null,
            count,
            Value::Ulong(message_bytes_max),
            Value::Null,
            Value::Null,
        ]);
        if self.terminus().is_ok_and(|it| it.address == Some(MANAGEMENT)) {
            Fields::map(fields.nested()).all([Value::symbol("paired"), Value::Bool(true)]);
        }
    }
}

impl Terms {
    fn write(&self, fields: &mut Fields<'_>, asked: Value<'_>, is_source: bool) {
        let [
            address,
            durable,
            expiry,
            timeout,
            dynamic,
            _,
            capabilities,
            _,
            _,
            outcomes,
            source_capabilities,
        ] = asked.undescribed().items().fields().unwrap_or_default();
        fields.all([
            self.address.as_deref().map_or(address, Into::into),
            durable,
            expiry,
            timeout,
            dynamic,
            Value::Null,
        ]);
        if !is_source {
            fields.push(capabilities);
            return;
        }
        fields.push(Value::Null).nested().extend_from_slice(if self.filters.is_empty() {
            &[0x40]
        } else {
            &self.filters
        });
        drop(Fields::described(fields.nested(), RELEASED));
        fields.all([outcomes, source_capabilities]);
    }
}

impl Terminus<'_> {
    fn has_capability(&self, name: &str) -> bool {
        self.capabilities
            .items()
            .iter()
            .chain([self.capabilities])
            .any(|it| it.as_str() == Some(name))
    }
}

impl Open {
    pub(super) fn attach(&mut self, cx: &mut Context, frame: &Frame<'_>) -> Result<(), Fault> {
        let mut asked = Vec::new();
        Value::List(frame.fields).encode(&mut asked);
        let (attach, session) = (Attach::decode(&asked)?, &mut self.sessions[&frame.channel]);
        let handle = attach.handle;
        // Some clients take the handle of a link that was refused again, with no `detach` of their own.
        if handle > HANDLE_MAX || session.handles.get(&handle).is_some_and(Option::is_some) {
            return Err(Fault::new(
                "amqp:session:handle-in-use",
                format_args!("the handle {handle} is in use, or above handle-max"),
            ));
        }
        let role = match attach.is_consumer {
            true => Role::Consumer(Consumer::new(
                attach.settle_mode == SETTLED,
                attach.message_bytes_max,
            )),
            false => Role::Publisher(Publisher::new(attach.delivery_count)),
        };
        let link = Link { session: frame.channel, handle, role, own_queue: None };
        let channel = self
            .links
            .open(cx, link)
            .ok_or_else(|| Fault::new(LIMIT_EXCEEDED, "the connection has too many links"))?;
        session.handles.insert(handle, Some(channel));
        let address = attach.terminus().ok().and_then(|it| Address::parse(it.address?).ok());
        let first = match address {
            Some(Address::Queue { name, .. }) => Request::DescribeQueue { name: name.into() },
            _ => Request::Ping,
        };
        cx.ask(channel, AWAITED, first);
        self.awaited = Some(
            Awaited::Attach(Attaching { channel, asked, terms: None, is_deleted: false }).into(),
        );
        Ok(())
    }

    pub(super) fn go_on_attaching(
        &mut self,
        cx: &mut Context,
        mut attaching: Attaching,
        outcome: Result<Reply, Failure>,
    ) {
        let channel = attaching.channel;
        let (Some((link, session)), Ok(attach)) =
            (self.link(channel), Attach::decode(&attaching.asked))
        else {
            return;
        };
        let fault = match (outcome, &attaching.terms) {
            (Err(failure), _) => Some(failure.into()),
            (Ok(_), Some(_)) => attaching.is_deleted.then(deleted),
            (Ok(reply), None) => {
                let queue = if let Reply::Description(queue) = reply { queue } else { None };
                match (SetUp { cx, channel, attach: &attach, link, queue }).run() {
                    Ok(terms) => {
                        attaching.terms = Some(terms);
                        cx.ask(channel, AWAITED, Request::Ping);
                        return self.awaited = Some(Awaited::Attach(attaching).into());
                    }
                    Err(fault) => Some(fault),
                }
            }
        };
        let (terms, bytes_max) =
            (attaching.terms.as_ref().filter(|_| fault.is_none()), cx.config().body_bytes_max);
        session.write_attach(cx, |fields| attach.write(fields, terms, bytes_max));
        match (fault, &mut link.role) {
            (Some(fault), _) => self.fail_link(cx, channel, fault),
            (None, Role::Publisher(publisher)) => publisher.renew_credit(cx, session, link.handle),
            (None, Role::Consumer(_)) => {}
        }
    }
}

/// Submits the commands that make a link
struct SetUp<'a> {
    cx: &'a mut Context,
    channel: u16,
    attach: &'a Attach<'a>,
    link: &'a mut Link,
    /// What its address names, if that is a queue which exists
    queue: Option<QueueDescription>,
}

impl SetUp<'_> {
    fn run(mut self) -> Result<Terms, Fault> {
        let (terminus, mut terms) = (self.attach.terminus()?, Terms::default());
        let address = match terminus.address {
            Some(MANAGEMENT) => {
                let name = self.attach.name.as_bytes().unwrap_or_default().into();
                match &mut self.link.role {
                    Role::Publisher(publisher) => publisher.target = Target::Management(name),
                    Role::Consumer(consumer) => {
                        consumer.source = Source::Management(name, Default::default())
                    }
                }
                return Ok(terms);
            }
            _ if terminus.is_dynamic => {
                let name = self.make_node(&terminus);
                terms.address = Some(format!("/queues/{}", escape(name.as_bytes())));
                if name.starts_with(DIRECT_REPLY_TO) {
                    return Ok(terms);
                }
                Some(Address::Queue { name: name.into(), declares: false })
            }
            address => address.map(Address::parse).transpose()?,
        };
        if let Some(Address::Queue { name, declares: true }) =
            address.as_ref().filter(|_| self.queue.is_none())
        {
            let spec = QueueSpec {
                name: (**name).into(),
                durable: terminus.is_durable,
                ..QueueSpec::default()
            };
            self.cx.ask(self.channel, 0, Request::DeclareQueue { spec, server_named: false });
        }
        match self.attach.is_consumer {
            true => terms.filters = self.consume(&terminus, address)?,
            false => self.publish(address)?,
        }
        Ok(terms)
    }

    /// Makes what a dynamic terminus stands for, and returns its name
    fn make_node(&mut self, terminus: &Terminus<'_>) -> String {
        if let Role::Consumer(consumer) = &mut self.link.role
            && terminus.has_capability("rabbitmq:volatile-queue")
        {
            consumer.source = Source::Replies;
            let name = generate_name(&format!("{DIRECT_REPLY_TO}."));
            let spec = ConsumerSpec {
                queue: DIRECT_REPLY_TO.into(),
                tag: name.as_str().into(),
                no_ack: true,
                ..Default::default()
            };
            self.cx.tell(
                self.channel,
                Request::ConsumeReplies { spec, address: name.as_str().into() },
            );
            return name;
        }
        let name = generate_name("amq.dyn-");
        let spec = QueueSpec {
            name: name.as_str().into(),
            exclusive: true,
            auto_delete: self.attach.is_consumer,
            ..Default::default()
        };
        self.cx.tell(self.channel, Request::DeclareQueue { spec, server_named: true });
        self.link.own_queue = Some(name.as_str().into());
        name
    }

    fn publish(&mut self, address: Option<Address<'_>>) -> Result<(), Fault> {
        self.cx.tell(self.channel, Request::SelectConfirms);
        let (Some(address), Role::Publisher(publisher)) = (address, &mut self.link.role) else {
            return Ok(());
        };
        let (exchange, key) = address.route();
        publisher.target = Target::Exchange(exchange.into(), key.map(Into::into));
        let (exchange, routing_key, properties) =
            (exchange.as_bytes(), key.unwrap_or_default().as_bytes(), Properties::default());
        // Without a key, a topic permission could refuse what none of its messages would be refused for.
        let check = match key {
            Some(_) => Request::CheckPublish(
                Foreign { exchange, routing_key, properties, ..Foreign::default() }
                    .to_message()
                    .map_err(Failure::from)?,
            ),
            None if exchange.is_empty() => Request::Ping,
            None => Request::CheckExchange { name: address.route().0.into() },
        };
        self.cx.tell(self.channel, check);
        if let Address::Queue { name, .. } = address
            && !name.starts_with(DIRECT_REPLY_TO)
        {
            let membership = Membership { queue: name.into(), ..Membership::default() };
            self.cx.tell(self.channel, Request::Join { membership, right: None });
        }
        Ok(())
    }

    /// Returns the filters that apply
    fn consume(
        &mut self,
        terminus: &Terminus<'_>,
        address: Option<Address<'_>>,
    ) -> Result<Vec<u8>, Fault> {
        let (queue, binding): (Box<str>, _) = match address {
            Some(Address::Queue { name, .. }) => (name.into(), None),
            Some(Address::Exchange { name, key, is_old: true }) if !name.is_empty() => {
                let queue: Box<str> = generate_name("amq.gen-").into();
                let spec =
                    QueueSpec { name: queue.clone(), auto_delete: true, ..QueueSpec::default() };
                self.cx.tell(self.channel, Request::DeclareQueue { spec, server_named: true });
                let (destination, routing_key) =
                    (Destination::Queue(queue.clone()), key.unwrap_or_default().into());
                (
                    queue,
                    Some(Binding {
                        source: name.into(),
                        destination,
                        routing_key,
                        arguments: TableBuf::default(),
                    }),
                )
            }
            _ => return Err(Address::unknown(terminus.address.unwrap_or_default())),
        };
        let is_stream = self.queue.as_ref().is_some_and(|it| it.kind == QueueType::Stream);
        let Filters { mut arguments, selector, applied } =
            if is_stream { Filters::read(terminus.filter.items())? } else { Filters::default() };
        if let Some(priority) = self
            .attach
            .properties
            .items()
            .get("rabbitmq:priority")
            .as_integer()
            .filter(|_| !is_stream)
        {
            arguments.push("x-priority", Field::I64(priority as i64));
        }
        // A stream keeps its messages whatever the client says of them.
        let no_ack = is_stream || self.attach.settle_mode == SETTLED;
        if let Role::Consumer(consumer) = &mut self.link.role {
            consumer.source = Source::Queue { no_ack, selector };
        }
        let tag = format!("{:.200}", self.attach.name.as_str().unwrap_or_default()).into();
        self.cx.tell(self.channel, Request::SetCredit(Credit::NONE));
        self.cx.tell(
            self.channel,
            Request::Consume(ConsumerSpec { queue, tag, no_ack, exclusive: false, arguments }),
        );
        // After the consumer, so that the queue goes with that if this is refused.
        binding.into_iter().for_each(|binding| self.cx.tell(self.channel, Request::Bind(binding)));
        Ok(applied)
    }
}
