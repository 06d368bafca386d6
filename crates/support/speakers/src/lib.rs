//! The least that a client says in each protocol beside AMQP 0-9-1, for Arneb's own tests.
//!
//! A [`Speaker`] has no socket and no state, so one story can be told in every protocol: to a process,
//! or to a simulated broker whose power is cut. It says all of its opening at once, and panics on
//! bytes that it cannot read.

mod amqp10;
mod mqtt;
mod stomp;
mod stream;

use std::sync::Arc;

use arneb_amqp10_server::Amqp10;
use arneb_mqtt::Mqtt;
use arneb_session::simulation::{Broker, Pipe};
use arneb_stomp::Stomp;
use arneb_stream::Stream;

/// A protocol, as a publisher uses it
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the names are the protocols'")]
pub enum Speaker {
    Stomp,
    Mqtt { qos: u8 },
    Amqp10,
    Stream,
}

/// Who logs in, to the vhost `/`
#[derive(Clone, Copy, Debug)]
#[expect(missing_docs, reason = "the names say it")]
pub struct Login<'a> {
    pub user: &'a str,
    pub password: &'a str,
}

impl Login<'_> {
    /// Whom a new broker knows
    pub const GUEST: Self = Self { user: "guest", password: "guest" };

    fn plain(self) -> Vec<u8> {
        format!("\0{}\0{}", self.user, self.password).into()
    }
}

impl Speaker {
    /// Each way to have a message acknowledged
    pub const ALL: [Self; 5] =
        [Self::Stomp, Self::Mqtt { qos: 1 }, Self::Mqtt { qos: 2 }, Self::Amqp10, Self::Stream];

    /// The name of its listener, in the flags and in the log
    pub fn listener(self) -> &'static str {
        match self {
            Self::Stomp => "stomp",
            Self::Mqtt { .. } => "mqtt",
            Self::Amqp10 => "amqp",
            Self::Stream => "stream",
        }
    }

    /// Logs in
    pub fn greeting(self, login: Login<'_>) -> Vec<u8> {
        match self {
            Self::Stomp => stomp::greeting(login),
            Self::Mqtt { .. } => mqtt::greeting(login),
            Self::Amqp10 => amqp10::greeting(login),
            Self::Stream => stream::greeting(login),
        }
    }

    /// Logs in, and gets ready to publish to `queue`. In MQTT that is a topic, to which the queue must be bound
    pub fn opening(self, login: Login<'_>, queue: &str) -> Vec<u8> {
        let more = match self {
            Self::Amqp10 => amqp10::attach(queue),
            Self::Stream => stream::declare_publisher(queue),
            Self::Stomp | Self::Mqtt { .. } => Vec::new(),
        };
        [self.greeting(login), more].concat()
    }

    /// Sends a durable message. A connection's numbers begin anywhere above zero, and go up by one
    pub fn publish(self, queue: &str, number: u16, body: &[u8]) -> Vec<u8> {
        match self {
            Self::Stomp => stomp::publish(queue, number, body),
            Self::Mqtt { qos } => mqtt::publish(queue, qos, number, body),
            Self::Amqp10 => amqp10::publish(number, body),
            Self::Stream => stream::publish(number, body),
        }
    }

    /// The numbers of the messages that the broker has taken on, from all that it has written so far
    pub fn acknowledged(self, output: &[u8]) -> Vec<u16> {
        match self {
            Self::Stomp => stomp::acknowledged(output),
            Self::Mqtt { .. } => mqtt::acknowledged(output),
            Self::Amqp10 => amqp10::acknowledged(output),
            Self::Stream => stream::acknowledged(output),
        }
    }

    /// Connects to a simulated broker
    pub fn connect(self, broker: &Broker) -> Pipe {
        match self {
            Self::Stomp => broker.connect(Stomp::new(false)),
            Self::Mqtt { .. } => broker.connect(Mqtt::new(Arc::default(), false)),
            Self::Amqp10 => broker.connect(Amqp10::default()),
            Self::Stream => broker.connect(Stream::new(Arc::default())),
        }
    }

    /// Plays a fuzzer's input to two connections
    ///
    /// The input is pieces, each after a byte of choices and a byte with its length. It panics if the
    /// broker does, if an invariant breaks, or if the data does not open after a power cut.
    pub fn play(self, input: &[u8]) {
        let mut broker = Broker::new(0);
        let (mut pipes, mut rest) = ([None, None], input);
        while let Some((&[choices, len], after)) = rest.split_first_chunk() {
            let (piece, after) = after.split_at(after.len().min(len.into()));
            let slot: &mut Option<Pipe> = &mut pipes[usize::from(choices & 1)];
            let pipe = slot.get_or_insert_with(|| {
                let mut pipe = self.connect(&broker);
                if choices & 0x80 != 0 {
                    pipe.write(&self.greeting(Login::GUEST));
                }
                pipe
            });
            pipe.write(piece);
            pipe.settle();
            pipe.output.clear();
            slot.take_if(|pipe| pipe.is_closed || choices & 0x1e == 0x1a);
            match choices & 0x1e {
                0x1c => broker.pass_time(5000),
                0x1e => (broker, pipes) = (broker.cut_power_and_restart(), [None, None]),
                _ => {}
            }
            rest = after;
        }
        drop(pipes);
        broker.cut_power_and_restart().pass_time(1);
    }
}
