//! One connection: the headers, SASL, `open` and `close`.

use std::sync::Arc;
use std::task::{Poll, ready};

use arneb_amqp10::descriptor::*;
use arneb_amqp10::{
    AMQP_HEADER, EMPTY_FRAME, Fields, Frame, SASL_HEADER, Value, convert, put_frame,
};
use arneb_core::{ConsumerSpec, Delivery};
use arneb_engine::identity::{IMPLEMENTATION, IMPLEMENTATION_VERSION, PRODUCT, PRODUCT_VERSION};
use arneb_engine::{Event, Failure, Mechanism, Tuning};
use arneb_gateway::LoginFailure;
use arneb_session::{Applicant, Context, Heartbeats, Introduction, Protocol, Received, Stage};

use crate::fault::{Fault, INVALID_FIELD, NOT_ALLOWED};
use crate::open::Open;

/// Before `open`. It has room for a large token
const FIRST_FRAME_BYTES_MAX: u32 = 64 << 10;
/// The specification's minimum
const FRAME_BYTES_MIN: u32 = 512;

/// AMQP 1.0, for one connection
#[derive(Default)]
pub struct Amqp10 {
    state: State,
    /// What the client is told once the connection has left its vhost
    fault: Option<Fault>,
    /// Whether frames are past decoding, since one was malformed
    is_lost: bool,
}

#[derive(Default)]
enum State {
    #[default]
    Greeting,
    Starting,
    LoggingIn(Box<Applicant>),
    GreetingAgain(Box<Applicant>),
    Opening(Box<Applicant>),
    Open(Box<Open>),
    /// The broker has sent `close`
    Closing,
}

impl Amqp10 {
    /// Whether a client that begins so speaks AMQP 1.0
    pub fn is_greeted_by(greeting: &[u8; 8]) -> bool {
        [SASL_HEADER, AMQP_HEADER].contains(greeting)
    }

    fn handle_greeting(&mut self, cx: &mut Context, greeting: &[u8; 8]) {
        let is_first = matches!(self.state, State::Greeting);
        let expected = if is_first { SASL_HEADER } else { AMQP_HEADER };
        cx.outbox.raw(&expected);
        if *greeting != expected {
            return cx.hang_up("a client of AMQP 1.0 must log in with SASL, and then greet again");
        }
        self.state = match std::mem::take(&mut self.state) {
            State::GreetingAgain(applicant) => State::Opening(applicant),
            _ => State::Starting,
        };
        if is_first {
            let names = Vec::from_iter(
                cx.mechanisms().filter(|&it| it != Mechanism::AmqPlain).map(Mechanism::name),
            );
            put_frame(cx.outbox.bytes(), 0, SASL_MECHANISMS, 0, |fields| {
                Fields::texts(fields.nested(), true, names)
            });
        }
    }

    /// If this is pending, the frame is offered again
    fn log_in(&mut self, cx: &mut Context, frame: &Frame<'_>) -> Poll<()> {
        const OK: u8 = 0;
        const REFUSED: u8 = 1;
        const TRY_LATER: u8 = 4;
        if let (State::Starting, Some(SASL_INIT), Ok([mechanism, response])) =
            (&self.state, frame.code, frame.fields.fields())
            && let Some(applicant) = cx.log_in_by(
                mechanism.as_bytes().unwrap_or_default(),
                response.as_bytes().unwrap_or_default(),
            )
        {
            self.state = State::LoggingIn(applicant);
        }
        let verdict = if let State::LoggingIn(it) = &mut self.state {
            Some(ready!(it.poll_verdict(cx)))
        } else {
            None
        };
        let code = match (verdict, std::mem::take(&mut self.state)) {
            (Some(Ok(())), State::LoggingIn(applicant)) => {
                self.state = State::GreetingAgain(applicant);
                OK
            }
            (Some(Err(LoginFailure::Unserved(_))), _) => TRY_LATER,
            (Some(_), _) => REFUSED,
            (None, _) => {
                cx.log_close("its login is malformed, or its mechanism is not offered");
                REFUSED
            }
        };
        put_frame(cx.outbox.bytes(), 0, SASL_OUTCOME, 0, |fields| {
            _ = fields.push(Value::Ubyte(code))
        });
        cx.stage = if code == OK { cx.stage } else { Stage::Closed };
        Poll::Ready(())
    }

    fn fail(&mut self, cx: &mut Context, fault: Fault) {
        match self.state {
            State::Open(_) | State::Opening(_) => cx.log_close(&fault),
            State::Closing => return,
            _ => return cx.hang_up(fault),
        }
        self.fault.get_or_insert(fault);
        if let State::Open(_) = self.state {
            return cx.leave();
        }
        // As RabbitMQ, it sends no `open` first, which RabbitMQ's clients would take for success.
        self.handle_end(cx, None);
    }

    #[inline]
    fn handle_frame(&mut self, cx: &mut Context, frame: &Frame<'_>) -> Poll<Result<(), Fault>> {
        match (&mut self.state, frame.code) {
            (State::Starting | State::LoggingIn(_), _) => ready!(self.log_in(cx, frame)),
            (State::Open(_), Some(CLOSE)) => cx.leave(),
            (State::Open(open), Some(code)) => return open.handle_frame(cx, code, frame),
            (State::Opening(applicant), Some(OPEN)) => {
                self.state = State::Open(ready!(open(cx, applicant, frame))?.into())
            }
            (State::Closing, Some(CLOSE)) => cx.stage = Stage::Closed,
            (State::Closing, _) | (_, None) => {}
            _ => return Poll::Ready(Err(Fault::new(NOT_ALLOWED, "the first frame must be open"))),
        }
        Poll::Ready(Ok(()))
    }
}

fn open(
    cx: &mut Context,
    applicant: &mut Applicant,
    frame: &Frame<'_>,
) -> Poll<Result<Open, Fault>> {
    Value::List(frame.fields).check()?;
    let [container, host, frame_max, channel_max, idle_timeout, _, _, _, _, properties] =
        frame.fields.fields()?;
    let frame_bytes_max = frame_max.as_u32().unwrap_or(u32::MAX).min(cx.config().frame_bytes_max);
    if frame_bytes_max < FRAME_BYTES_MIN {
        return Poll::Ready(Err(Fault::new(INVALID_FIELD, "max-frame-size must be at least 512")));
    }
    let channel_count_max =
        channel_max.as_u32().unwrap_or(u32::MAX).min(cx.config().channel_count_max.into()) as u16;
    let tuning = Tuning {
        channel_count_max,
        frame_bytes_max,
        heartbeat_seconds: cx.config().heartbeat_seconds,
    };
    let vhost = host.as_str().and_then(|host| host.strip_prefix("vhost:"));
    let vhost = vhost.map_or_else(|| cx.config().defaults.vhost.clone(), Into::into);
    let introduce = || {
        let mut client_properties = convert::to_table(properties.items());
        container.as_str().inspect(|&id| client_properties.push("container_id", id.into()));
        Introduction { protocol: "AMQP 1.0", client_id: None, client_properties, tuning }
    };
    ready!(applicant.poll_open(cx, &vhost, introduce))?;
    write_open(cx);
    let broker_ms = idle_timeout.as_u32().unwrap_or(0).div_ceil(2);
    cx.stage = Stage::Open(Heartbeats {
        broker_ms,
        client_ms: u32::from(tuning.heartbeat_seconds) * 1000,
    });
    Poll::Ready(Ok(Open::new(vhost.into(), tuning)))
}

fn write_open(cx: &mut Context) {
    let (config, cluster_name) = (cx.gateway.config(), cx.gateway.cluster_name());
    // Half of the real limit, as the specification advises.
    let idle_timeout = Some(u32::from(config.heartbeat_seconds) * 500)
        .filter(|&ms| ms > 0)
        .map_or(Value::Null, Value::Uint);
    put_frame(cx.outbox.bytes(), 0, OPEN, 0, |fields| {
        let limits = [
            Value::Uint(config.frame_bytes_max),
            Value::Ushort(config.channel_count_max),
            idle_timeout,
        ];
        fields.all([cluster_name.as_str().into(), Value::Null]).all(limits).all([Value::Null; 2]);
        Fields::texts(fields.nested(), true, ["LINK_PAIR_V1_0", "ANONYMOUS-RELAY"]);
        let mut properties = Fields::map(fields.push(Value::Null).nested());
        for (name, text) in [
            ("node", &*config.node_name()),
            ("cluster_name", &cluster_name),
            ("implementation", IMPLEMENTATION),
            ("implementation_version", IMPLEMENTATION_VERSION),
            ("platform", "Rust"),
            ("product", PRODUCT),
            ("version", PRODUCT_VERSION),
        ] {
            properties.all([Value::symbol(name), text.into()]);
        }
    });
}

impl Protocol for Amqp10 {
    #[inline]
    fn receive(&mut self, cx: &mut Context, input: &[u8]) -> Received {
        let len_max = match self.state {
            _ if self.is_lost => return Received::Took(input.len()),
            State::Greeting | State::GreetingAgain(_) => {
                let Some(greeting) = input.first_chunk() else { return Received::Partial };
                self.handle_greeting(cx, greeting);
                return Received::Took(greeting.len());
            }
            State::Open(_) | State::Closing => cx.config().frame_bytes_max,
            _ => FIRST_FRAME_BYTES_MAX,
        };
        let (handled, len) = match Frame::decode(input, len_max) {
            Ok(Some(frame)) => (self.handle_frame(cx, &frame), frame.len),
            Ok(None) => return Received::Partial,
            Err(error) => {
                self.is_lost = true;
                (Poll::Ready(Err(error.into())), input.len())
            }
        };
        let Poll::Ready(handled) = handled else { return Received::Paused };
        if let Err(fault) = handled {
            self.fail(cx, fault);
        }
        Received::Took(len)
    }

    #[inline]
    fn takes_input(&self) -> bool {
        !matches!(&self.state, State::Open(open) if open.is_waiting())
    }

    fn handle_event(&mut self, cx: &mut Context, event: Event) {
        if let State::Open(open) = &mut self.state {
            open.handle_event(cx, event);
        }
    }

    #[inline]
    fn handle_delivery(&mut self, cx: &mut Context, _: &Arc<ConsumerSpec>, delivery: &Delivery) {
        if let State::Open(open) = &mut self.state {
            open.handle_delivery(cx, delivery);
        }
    }

    #[inline]
    fn finish_poll(&mut self, cx: &mut Context) {
        if let State::Open(open) = &mut self.state {
            open.finish_poll(cx);
        }
    }

    fn handle_end(&mut self, cx: &mut Context, failure: Option<Failure>) {
        let fault = self.fault.take().or(failure.map(Into::into));
        put_frame(cx.outbox.bytes(), 0, CLOSE, 0, |fields| Fault::write(fault.as_ref(), fields));
        (self.state, cx.stage) =
            (State::Closing, if fault.is_some() { Stage::Closing } else { Stage::Closed });
    }

    fn send_heartbeat(&mut self, cx: &mut Context) {
        cx.outbox.raw(&EMPTY_FRAME);
    }

    fn held_bytes(&self) -> usize {
        if let State::Open(open) = &self.state { open.held_bytes() } else { 0 }
    }
}
