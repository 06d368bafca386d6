use std::collections::BTreeMap;
use std::io::{ErrorKind, Write};

use arneb_amqp::{ArrayBuf, FRAME_END, FrameKind, Method, Properties, TableBuf, Value};
use arneb_auth::{Edit, EditError};
use arneb_core::{Counter, QueueInfo, QueueType};
use arneb_store::SimDisk;
use arneb_testing::{Client, Declare, Failure, Letter};

use super::super::{Sim, Socket};
use super::Choices;

const QUEUES: &[&str] = &["a", "b", "c"];
const EXCHANGES: &[&str] = &["amq.fanout", "x", "y", "amq.topic"];
const KEYS: &[&str] = &["a", "b", "c", "", "#", "a.*", "a.b"];
const TAGS: &[&str] = &["1", "2", "3"];

/// Plays `input` as the requests of two clients, with waits and power cuts between them
///
/// Most of it becomes well-formed requests about a few names, since raw bytes alone would seldom
/// get past a connection's first check.
///
/// # Panics
/// If delivery tags go backwards, a restart changes a durable queue, or memory is left over.
pub fn play_clients(input: &[u8]) {
    let mut choices = Choices(input);
    let mut sim = Sim::boot_with_turns_of(choices.one_of(&[4096, 1, 3]), SimDisk::new(1), 1);
    let mut players = [Player::new(&sim), Player::new(&sim)];
    while choices.are_left() {
        let choice = choices.byte();
        let player = &mut players[usize::from(choice >> 7)];
        match choice & 0x7f {
            0..100 => player.request(&mut choices),
            100..116 => player.read(),
            116..120 => sim.pass_time(choices.one_of(&[1, 10, 100, 2000])),
            120..123 => _ = sim.step(),
            123 => player.send_raw(&mut choices),
            124 | 125 => *player = Player::new(&sim),
            126 => sim.wait(),
            _ => {
                sim = sim.cut_power_and_restart();
                players = [Player::new(&sim), Player::new(&sim)];
            }
        }
    }
    players.iter_mut().for_each(Player::read);
    drop(players);
    sim.wait();
    // A restart begins a quorum queue's order anew, which can bring expired messages to its head.
    let recovered = durable_counts(&sim.cut_power_and_restart(), |queue| {
        queue.ready_count + queue.counters[Counter::Died] - queue.counters[Counter::Published]
    });
    assert_eq!(recovered, durable_counts(&sim, |queue| queue.ready_count));

    let delete = |_: &_| Ok::<_, EditError>((vec![Edit::DeleteVhost("/".into())], ()));
    sim.engine.edit_now(delete).expect("it is not protected");
    sim.wait();
    assert_eq!(sim.engine.status().message_bytes, 0);
}

/// Of the queues that keep transient messages too, and hold back no dead letters
fn durable_counts(sim: &Sim, count: fn(&QueueInfo) -> u64) -> BTreeMap<Box<str>, u64> {
    let vhost = sim.engine.vhost("/").expect("no client can delete it");
    vhost
        .queues()
        .into_iter()
        .filter(|queue| queue.kind != QueueType::Classic)
        .filter(|queue| queue.spec.arguments.as_table().get("x-dead-letter-strategy").is_none())
        .map(|queue| (queue.spec.name.clone(), count(&queue)))
        .collect()
}

struct Player {
    sim: Sim,
    client: Client<Socket>,
    /// By channel
    last_tags: BTreeMap<u16, u64>,
}

impl Player {
    fn new(sim: &Sim) -> Self {
        Self { sim: sim.clone(), client: sim.client(), last_tags: BTreeMap::new() }
    }

    fn send(&mut self, method: Method<'_>) {
        self.client.send(method).expect("a simulated socket takes everything");
    }

    /// Takes all that the broker has to say, and opens again whatever it closes
    fn read(&mut self) {
        loop {
            match self.client.event() {
                Ok(reply) => match reply.method() {
                    Method::BasicDeliver { .. } | Method::BasicGetOk { .. } => {
                        let last = self.last_tags.insert(reply.channel, reply.tag());
                        assert_eq!(reply.tag(), last.unwrap_or(0) + 1);
                    }
                    Method::ChannelOpenOk => _ = self.last_tags.remove(&reply.channel),
                    _ => {}
                },
                Err(Failure::Closed { channel: 0, .. }) => return *self = Self::new(&self.sim),
                Err(Failure::Closed { .. }) => self.send(Method::ChannelOpen),
                Err(Failure::Io(error)) => return assert_eq!(error.kind(), ErrorKind::WouldBlock),
            }
        }
    }

    fn send_raw(&mut self, choices: &mut Choices<'_>) {
        use FrameKind::{Body, Header, Heartbeat, Method};
        let (kind, mut frame) = (choices.one_of(&[Method, Header, Body, Heartbeat]), Vec::new());
        let (channel, payload) = (choices.one_of(&[1, 0, 2]), choices.bytes());
        kind.encode_head(channel, payload.len(), &mut frame);
        frame.extend(payload.iter().chain(&[FRAME_END]));
        let bytes = if choices.rare_flag() { payload } else { &frame };
        self.client.stream.write_all(bytes).expect("a simulated socket takes everything");
        self.read();
    }

    fn request(&mut self, choices: &mut Choices<'_>) {
        match choices.byte() % 4 {
            0 => self.publish(choices),
            1 => self.declare(choices),
            2 => self.consume(choices),
            _ => self.settle(choices),
        }
        if !choices.rare_flag() {
            self.read();
        }
    }

    fn publish(&mut self, choices: &mut Choices<'_>) {
        let copies: ArrayBuf = [choices.one_of(KEYS).into()].into_iter().collect();
        let header = choices.one_of(&[
            ("x-stream-filter-value", "a".into()),
            ("x-delay", Value::I32(50)),
            ("x-delay", Value::I64(i64::MAX)),
            ("CC", Value::Array(copies.as_array())),
            ("BCC", Value::Array(copies.as_array())),
            ("x-death", Value::Array(copies.as_array())),
        ]);
        let letter = Letter {
            exchange: if choices.flag() { choices.one_of(EXCHANGES) } else { "" },
            key: choices.one_of(KEYS),
            mandatory: choices.flag(),
            properties: Properties {
                delivery_mode: choices.one_of(&[Some(Properties::PERSISTENT), None]),
                priority: choices.one_of(&[None, Some(1), Some(9)]),
                expiration: choices.one_of(&[None, None, None, Some(&b"0"[..]), Some(b"50")]),
                ..Properties::default()
            },
            headers: &[header],
            body: &[0; 700][..choices.one_of(&[0, 100, 700])],
        };
        let letters = std::iter::repeat_n(letter, choices.one_of(&[1, 2, 8]));
        self.client.try_publish(letters).expect("a simulated socket takes everything");
    }

    fn declare(&mut self, choices: &mut Choices<'_>) {
        let (queue, exchange) = (choices.one_of(QUEUES), choices.one_of(EXCHANGES));
        let (routing_key, no_wait) = (choices.one_of(KEYS), choices.rare_flag());
        let (passive, durable, auto_delete) = (false, !choices.rare_flag(), choices.rare_flag());
        let (if_unused, if_empty) = (choices.rare_flag(), choices.rare_flag());
        let (source, destination) = (exchange, choices.one_of(EXCHANGES));
        let choice = choices.byte() % 16;
        let arguments = match choice {
            0..5 => queue_arguments(choices),
            5 | 6 => TableBuf::from_iter([
                ("x-delayed-type", "topic".into()),
                ("alternate-exchange", destination.into()),
            ]),
            _ => TableBuf::default(),
        };
        let arguments = arguments.as_table();
        self.send(match choice {
            0..5 => {
                let exclusive = choices.rare_flag();
                Declare { passive, durable, exclusive, auto_delete, no_wait, arguments }
                    .queue(queue)
            }
            5 | 6 => {
                let kind = choices.one_of(&["direct", "topic", "headers", "x-delayed-message"]);
                let internal = choices.rare_flag();
                Method::ExchangeDeclare {
                    exchange,
                    kind,
                    passive,
                    durable,
                    auto_delete,
                    internal,
                    no_wait,
                    arguments,
                }
            }
            7..10 => Method::QueueBind { queue, exchange, routing_key, no_wait, arguments },
            10 => Method::QueueUnbind { queue, exchange, routing_key, arguments },
            11 => Method::ExchangeBind { destination, source, routing_key, no_wait, arguments },
            12 => Method::ExchangeUnbind { destination, source, routing_key, no_wait, arguments },
            13 => Method::QueuePurge { queue, no_wait },
            14 => Method::QueueDelete { queue, if_unused, if_empty, no_wait },
            _ => Method::ExchangeDelete { exchange, if_unused, no_wait },
        });
    }

    fn consume(&mut self, choices: &mut Choices<'_>) {
        let (queue, consumer_tag) = (choices.one_of(QUEUES), choices.one_of(TAGS));
        let (no_ack, no_local, no_wait) = (choices.rare_flag(), false, false);
        let arguments = TableBuf::from_iter(choices.one_of(&[
            None,
            Some(("x-priority", Value::I32(1))),
            Some(("x-consumer-timeout", Value::I32(100))),
            Some(("x-stream-offset", "first".into())),
            Some(("x-stream-offset", Value::I32(3))),
            Some(("x-stream-filter", "a".into())),
        ]));
        let (exclusive, arguments) = (choices.rare_flag(), arguments.as_table());
        let (prefetch_count, global) = (choices.one_of(&[1, 3, 0]), choices.rare_flag());
        self.send(choices.one_of(&[
            Method::BasicGet { queue, no_ack },
            Method::BasicConsume {
                queue,
                consumer_tag,
                no_local,
                no_ack,
                exclusive,
                no_wait,
                arguments,
            },
            Method::BasicCancel { consumer_tag, no_wait },
            Method::BasicQos { prefetch_size: 0, prefetch_count, global },
        ]));
    }

    fn settle(&mut self, choices: &mut Choices<'_>) {
        let last_tag = self.last_tags.get(&self.client.channel).copied().unwrap_or(0);
        let delivery_tag = last_tag.saturating_sub(choices.one_of(&[0, 1, 2, u64::MAX]));
        let (multiple, requeue) = (choices.flag(), choices.flag());
        self.send(choices.one_of(&[
            Method::BasicAck { delivery_tag, multiple },
            Method::BasicNack { delivery_tag, multiple, requeue },
            Method::BasicReject { delivery_tag, requeue },
            Method::BasicRecover { requeue: true },
            Method::ConfirmSelect { no_wait: false },
            Method::TxSelect,
            Method::TxCommit,
            Method::TxRollback,
        ]));
    }
}

fn queue_arguments(choices: &mut Choices<'_>) -> TableBuf {
    let kind = choices.one_of(&["classic", "quorum", "stream"]);
    let offer: &[&[(&str, Value<'_>)]] = &[
        &[("x-max-length-bytes", Value::I32(2000))],
        &[("x-max-age", "1s".into())],
        &[("x-max-length", Value::I32(2))],
        &[("x-max-priority", Value::I32(3))],
        &[("x-message-ttl", Value::I32(20))],
        &[("x-expires", Value::I32(1000))],
        &[("x-overflow", "reject-publish".into())],
        &[("x-overflow", "reject-publish-dlx".into())],
        &[
            ("x-overflow", "reject-publish".into()),
            ("x-dead-letter-strategy", "at-least-once".into()),
        ],
        &[("x-dead-letter-exchange", "amq.fanout".into())],
        &[("x-dead-letter-exchange", "x".into())],
        &[("x-dead-letter-exchange", "".into()), ("x-dead-letter-routing-key", "c".into())],
        &[("x-delivery-limit", Value::I32(1))],
        &[("x-delivery-limit", Value::I32(-1))],
        &[("x-single-active-consumer", Value::Bool(true))],
    ];
    let chosen = (0..choices.byte() % 4).flat_map(|_| choices.one_of(offer)).copied();
    chosen.chain([("x-queue-type", kind.into())]).collect()
}
