//! Management: requests in the manner of HTTP, on a pair of links to `/management`.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;
use std::task::Poll;

use arneb_amqp::{ReplyCode, SHORT_STRING_BYTES_MAX};
use arneb_amqp10::convert::{escape, put_table, to_table};
use arneb_amqp10::descriptor::{AMQP_VALUE, APPLICATION_PROPERTIES, PROPERTIES};
use arneb_amqp10::{Descriptor, Fields, Items, Sections, Value};
use arneb_core::{Binding, Destination, ExchangeSpec, QueueDescription, QueueSpec};
use arneb_engine::{Failure, Reply, Request};
use arneb_session::{Context, generate_name};

use super::consumer::{Consumer, Source};
use super::{AWAITED, Awaited, Link, Open, Role};
use crate::address::unescape;
use crate::fault::{Fault, LIMIT_EXCEEDED, UNAUTHORIZED};

/// The most that a request may take
const REQUEST_BYTES_MAX: usize = 128 << 10;
/// The most responses that may wait for credit
const WAITING_COUNT_MAX: usize = 64;

/// A request that the engine is working on
pub(super) struct Call {
    session: u16,
    /// Of the link that takes the response
    channel: u16,
    /// The request's `message-id`, in its wire form
    id: Vec<u8>,
    then: Then,
}

/// What to do with the engine's reply
enum Then {
    /// Answer 204
    Done,
    /// Answer with the number of messages that have gone
    Count,
    /// Ask for the description of the queue that has been declared
    Describe,
    /// Answer with the description, and this status
    Description(u16),
    /// Answer with the bindings that have this key
    Bindings(Option<Box<str>>),
    /// Remove the binding that has this location
    Unbind(String),
    /// A backend is being asked about this token
    Renew(Box<[u8]>),
}

/// A status that is not good, and the text of the response
type Refused = (u16, String);

fn bad(text: &str) -> Refused {
    (400, text.into())
}

fn name(part: &str) -> Result<Box<str>, Refused> {
    Ok(unescape(part)
        .ok_or_else(|| bad("a name must be UTF-8, and have at most 255 bytes"))?
        .into())
}

/// The first request for the engine
fn plan(verb: &str, to: &str, body: Value<'_>) -> Result<(Request, Then), Refused> {
    let ((path, query), body) = (to.split_once('?').unwrap_or((to, "")), body.items());
    let flag = |key, default| if let Value::Bool(flag) = body.get(key) { flag } else { default };
    let arguments = || to_table(body.get("arguments").items());
    Ok(match (verb, &Vec::from_iter(path.splitn(5, '/'))[..]) {
        ("GET", ["", "queues", queue]) => {
            (Request::DescribeQueue { name: name(queue)? }, Then::Description(200))
        }
        ("PUT", ["", "queues", queue]) => {
            let name =
                if queue.is_empty() { generate_name("amq.gen-").into() } else { name(queue)? };
            let (durable, exclusive, auto_delete) =
                (flag("durable", true), flag("exclusive", false), flag("auto_delete", false));
            let spec = QueueSpec { name, durable, exclusive, auto_delete, arguments: arguments() };
            (Request::DeclareQueue { spec, server_named: queue.is_empty() }, Then::Describe)
        }
        ("DELETE", ["", "queues", queue]) => (
            Request::DeleteQueue { name: name(queue)?, if_unused: false, if_empty: false },
            Then::Count,
        ),
        ("DELETE", ["", "queues", queue, "messages"]) => {
            (Request::Purge { queue: name(queue)? }, Then::Count)
        }
        ("PUT", ["", "exchanges", exchange]) => {
            let (name, kind) =
                (name(exchange)?, text(body, "type")?.unwrap_or_else(|| "direct".into()));
            let (durable, auto_delete, internal) =
                (flag("durable", true), flag("auto_delete", false), flag("internal", false));
            (
                Request::DeclareExchange(ExchangeSpec {
                    name,
                    kind,
                    durable,
                    auto_delete,
                    internal,
                    arguments: arguments(),
                }),
                Then::Done,
            )
        }
        ("DELETE", ["", "exchanges", exchange]) => {
            (Request::DeleteExchange { name: name(exchange)?, if_unused: false }, Then::Done)
        }
        ("POST", ["", "bindings"]) => {
            let (source, destination) = ends(
                text(body, "source")?,
                text(body, "destination_queue")?,
                text(body, "destination_exchange")?,
            )?;
            let routing_key = text(body, "binding_key")?.unwrap_or_default();
            (
                Request::Bind(Binding { source, destination, routing_key, arguments: arguments() }),
                Then::Done,
            )
        }
        ("GET", ["", "bindings"]) => {
            let (source, destination, key) = binding_named_by(&query.replace('+', "%20"), '&')?;
            (Request::ListBindings { source, destination: Some(destination) }, Then::Bindings(key))
        }
        ("DELETE", ["", "bindings", parts]) => {
            let (source, destination, key) = binding_named_by(parts, ';')?;
            let digest = parts.rsplit_once(";args=").map_or("", |(_, digest)| digest);
            let location = location(&source, &destination, &key.unwrap_or_default(), digest);
            (
                Request::ListBindings { source, destination: Some(destination) },
                Then::Unbind(location),
            )
        }
        _ => return Err((404, format!("there is no {verb:.16} {path:.300}"))),
    })
}

fn text(body: Items<'_>, key: &str) -> Result<Option<Box<str>>, Refused> {
    let value = Some(body.get(key)).filter(|it| *it != Value::Null);
    let wrong = || (400, format!("{key} must be a string of at most 255 bytes"));
    value
        .map(|it| {
            it.as_str()
                .filter(|it| it.len() <= SHORT_STRING_BYTES_MAX)
                .map(Into::into)
                .ok_or_else(wrong)
        })
        .transpose()
}

type Name = Option<Box<str>>;

fn ends(source: Name, queue: Name, exchange: Name) -> Result<(Box<str>, Destination), Refused> {
    match (source, queue, exchange) {
        (Some(source), Some(queue), None) => Ok((source, Destination::Queue(queue))),
        (Some(source), None, Some(exchange)) => Ok((source, Destination::Exchange(exchange))),
        _ => Err(bad(
            "a binding needs a source, and either a queue or an exchange as its destination",
        )),
    }
}

fn binding_named_by(
    parts: &str,
    separator: char,
) -> Result<(Box<str>, Destination, Name), Refused> {
    let get = |key| {
        parts.split(separator).find_map(|it: &str| it.strip_prefix(key)).map(name).transpose()
    };
    let (source, destination) = ends(get("src=")?, get("dstq=")?, get("dste=")?)?;
    Ok((source, destination, get("key=")?))
}

fn location(source: &str, destination: &Destination, key: &str, digest: &str) -> String {
    let (kind, destination) = match destination {
        Destination::Queue(name) => ('q', name),
        Destination::Exchange(name) => ('e', name),
    };
    let [source, destination, key] = [source, destination, key].map(|it| escape(it.as_bytes()));
    format!("/bindings/src={source};dst{kind}={destination};key={key};args={digest}")
}

fn location_of(binding: &Binding) -> String {
    let arguments = binding.arguments.as_table().as_bytes();
    let digest =
        || format!("{:x}", BuildHasherDefault::<DefaultHasher>::default().hash_one(arguments));
    location(
        &binding.source,
        &binding.destination,
        &binding.routing_key,
        &if arguments.is_empty() { String::new() } else { digest() },
    )
}

fn put_binding(out: &mut Vec<u8>, binding: &Binding) {
    let (key, destination) = match &binding.destination {
        Destination::Queue(name) => ("destination_queue", name),
        Destination::Exchange(name) => ("destination_exchange", name),
    };
    let mut map = Fields::map(out);
    map.all(
        ["source", &binding.source, key, destination, "binding_key", &binding.routing_key]
            .map(Value::from),
    );
    map.all(["location", &location_of(binding), "arguments"].map(Value::from));
    put_table(map.nested(), binding.arguments.as_table(), false);
}

fn put_queue(out: &mut Vec<u8>, queue: &QueueDescription, vhost: &str, node: &str) {
    let (spec, mut map) = (&queue.spec, Fields::map(out));
    map.all(
        ["name", &spec.name, "vhost", vhost, "type", queue.kind.name(), "leader", node]
            .map(Value::from),
    );
    for (key, flag) in [
        ("durable", spec.durable),
        ("auto_delete", spec.auto_delete),
        ("exclusive", spec.exclusive),
    ] {
        map.all([key.into(), Value::Bool(flag)]);
    }
    map.all(["message_count".into(), Value::Ulong(queue.status.message_count)]);
    map.all(["consumer_count".into(), Value::Uint(queue.status.consumer_count as u32)]);
    Fields::texts(map.push("replicas".into()).nested(), false, [node]);
    put_table(map.push("arguments".into()).nested(), spec.arguments.as_table(), false);
}

impl Open {
    /// Takes a request that has come on the link `pair` of a session. An error ends that link
    pub(super) fn call(
        &mut self,
        cx: &mut Context,
        session: u16,
        pair: &[u8],
        request: &Sections<'_>,
    ) -> Result<(), Fault> {
        let takes_response = |channel: &u16| match self.links.get(*channel) {
            Some(Link {
                role: Role::Consumer(Consumer { source: Source::Management(name, responses), .. }),
                ..
            }) => **name == *pair && responses.len() < WAITING_COUNT_MAX,
            _ => false,
        };
        let channel =
            self.sessions[&session].handles.values().flatten().copied().find(takes_response);
        let no_pair = || {
            Fault::new(
                "amqp:precondition-failed",
                "no receiver of the same name is attached, or it takes no responses",
            )
        };
        let (channel, body) =
            (channel.ok_or_else(no_pair)?, request.body_values().next().unwrap_or_default());
        if request.bytes.len() > REQUEST_BYTES_MAX {
            return Err(Fault::new(
                LIMIT_EXCEEDED,
                format_args!("a request may take {REQUEST_BYTES_MAX} bytes"),
            ));
        }
        body.check()?;
        let [id, _, to, verb] = request.properties.fields()?;
        let mut call = Call { session, channel, id: Vec::new(), then: Then::Done };
        id.encode(&mut call.id);
        match (verb.as_str().unwrap_or_default(), to.as_str().unwrap_or_default()) {
            ("PUT", "/auth/tokens") => self.renew(
                cx,
                Call { then: Then::Renew(body.as_bytes().unwrap_or_default().into()), ..call },
            ),
            (verb, to) => match plan(verb, to, body) {
                Ok((request, then)) => self.ask(cx, request, Call { then, ..call }),
                Err((status, text)) => {
                    self.respond(cx, call, status, |out| Value::from(&*text).encode(out))
                }
            },
        }
        Ok(())
    }

    fn ask(&mut self, cx: &mut Context, request: Request, call: Call) {
        cx.ask(0, AWAITED, request);
        self.awaited = Some(Awaited::Call(call).into());
    }

    fn renew(&mut self, cx: &mut Context, call: Call) {
        let Then::Renew(token) = &call.then else { return };
        match cx.poll_renewal(token) {
            Poll::Ready(Some(request)) => self.ask(cx, request, Call { then: Then::Done, ..call }),
            Poll::Ready(None) => self.end_session(
                cx,
                call.session,
                Some(&Fault::new(UNAUTHORIZED, "the new token is refused")),
            ),
            Poll::Pending => self.awaited = Some(Awaited::Call(call).into()),
        }
    }

    /// Goes on with a token that a backend has been asked about, after any wake-up
    pub(super) fn poll_renewal(&mut self, cx: &mut Context) {
        if let Some(awaited) = self
            .awaited
            .take_if(|it| matches!(**it, Awaited::Call(Call { then: Then::Renew(_), .. })))
            && let Awaited::Call(call) = *awaited
        {
            self.renew(cx, call);
        }
    }

    pub(super) fn go_on_calling(
        &mut self,
        cx: &mut Context,
        mut call: Call,
        outcome: Result<Reply, Failure>,
    ) {
        let reply = match outcome {
            Ok(reply) => reply,
            // As in RabbitMQ, whose clients tell a missing right from this.
            Err(failure)
                if failure.code() == ReplyCode::AccessRefused
                    && failure.to_string().contains("refused for user") =>
            {
                return self.end_session(cx, call.session, Some(&failure.into()));
            }
            Err(failure) => {
                let text = failure.to_string();
                let status = match failure.code() {
                    ReplyCode::NotFound => 404,
                    ReplyCode::AccessRefused | ReplyCode::NotAllowed => 403,
                    _ if text.starts_with("inequivalent") => 409,
                    _ => 400,
                };
                return self.respond(cx, call, status, |out| Value::from(&*text).encode(out));
            }
        };
        let bindings = |found: Option<Vec<Arc<Binding>>>| found.into_iter().flatten();
        match (std::mem::replace(&mut call.then, Then::Done), reply) {
            (Then::Describe, Reply::Queue(name, status)) => {
                let then = Then::Description(if status.is_new { 201 } else { 200 });
                self.ask(cx, Request::DescribeQueue { name }, Call { then, ..call });
            }
            (Then::Description(status), Reply::Description(Some(queue))) => {
                let (vhost, node) = (self.vhost.clone(), cx.config().node_name());
                self.respond(cx, call, status, |out| put_queue(out, &queue, &vhost, &node));
            }
            (Then::Description(_), _) => {
                self.respond(cx, call, 404, |out| Value::from("there is no such queue").encode(out))
            }
            (Then::Count, Reply::Removed(count)) => self.respond(cx, call, 200, |out| {
                _ = Fields::map(out).all(["message_count".into(), Value::Ulong(count.unwrap_or(0))])
            }),
            (Then::Bindings(key), Reply::Bindings(found)) => self.respond(cx, call, 200, |out| {
                let (mut list, wanted) = (
                    Fields::list(out),
                    bindings(found)
                        .filter(|it| key.as_ref().is_none_or(|key| it.routing_key == *key)),
                );
                wanted.for_each(|binding| put_binding(list.nested(), &binding));
            }),
            (Then::Unbind(location), Reply::Bindings(found)) => {
                let binding = bindings(found).find(|it| location_of(it) == location);
                self.ask(
                    cx,
                    binding.map_or(Request::Ping, |it| Request::Unbind(Arc::unwrap_or_clone(it))),
                    call,
                );
            }
            _ => self.respond(cx, call, 204, |out| Value::Null.encode(out)),
        }
    }

    fn respond(
        &mut self,
        cx: &mut Context,
        call: Call,
        status: u16,
        write_body: impl FnOnce(&mut Vec<u8>),
    ) {
        let mut out = Vec::new();
        let mut properties = Fields::described(&mut out, PROPERTIES);
        properties
            .all([Value::Null; 3])
            .all([status.to_string().as_str().into(), Value::Null])
            .nested()
            .extend(call.id);
        drop(properties);
        Descriptor::Code(APPLICATION_PROPERTIES).encode(&mut out);
        Fields::map(&mut out).all(["http:response", "1.1"].map(Value::from));
        Descriptor::Code(AMQP_VALUE).encode(&mut out);
        write_body(&mut out);
        if let Some(Link {
            role: Role::Consumer(Consumer { source: Source::Management(_, responses), .. }),
            ..
        }) = self.links.get(call.channel)
        {
            responses.push_back(out);
            self.regulate(cx, call.channel);
        }
    }
}
