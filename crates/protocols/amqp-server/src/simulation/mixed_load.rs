//! Random mixes of all that holds messages, under a small budget and on a slow, small disk.
//!
//! At every step messages stay within the memory limit. At every power cut nothing confirmed is lost,
//! and after every rest the segments are within twice the live bytes and no alarm is left.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use arneb_amqp::{Method, Value};
use arneb_engine::{Alarms, Config};
use arneb_store::{Disk, SimDisk, Sizes};
use arneb_testing::{Client, Failure, Letter, Reply};

use super::{Sim, Socket, config};

const MEMORY_BYTES: u64 = 512 << 10;
const DISK_BYTES: u64 = 3 << 20;
const SIZES: Sizes = Sizes { file_bytes: 16 << 10, reserve_bytes: 128 << 10 };
/// Each gets all of `amq.fanout`, as does the stream, and dead-letters to `dead`
const QUEUES: [&str; 5] = ["classic", "priority", "quorum", "unlimited", "orphan"];

fn boot(disk: SimDisk, seed: u64) -> Sim {
    let (memory_bytes_max, backlog_memory_bytes) = (Some(MEMORY_BYTES), MEMORY_BYTES);
    let config =
        Config { memory_bytes_max, backlog_memory_bytes, disk_free_bytes_min: 100_000, ..config() };
    Sim::boot_sized(SIZES, disk, seed, config, 0)
}

/// Too small to evict, large enough for that, or written to a socket without a copy
fn body(number: u64) -> Vec<u8> {
    let words = match number % 16 {
        0 => 2100,
        1..6 => 4,
        _ => 40 + number * 37 % 400,
    };
    number.to_le_bytes().repeat(words as usize)
}

fn number_of(reply: &Reply) -> u64 {
    let number = u64::from_le_bytes(*reply.body.first_chunk().unwrap());
    assert!(reply.body == body(number), "message {number} is altered");
    number
}

/// A message's number, and the queue that it was published to
type Place = (u64, &'static str);

#[derive(Default)]
struct Model {
    next_number: u64,
    /// Confirmed, and never acknowledged. Each is in its queue or has become a dead letter
    owed: BTreeSet<Place>,
    /// Since an acknowledgement can come before the confirm
    acknowledged: BTreeSet<Place>,
}

impl Model {
    fn handle_confirm(&mut self, places: Vec<Place>) {
        self.owed.extend(places.into_iter().filter(|place| !self.acknowledged.contains(place)));
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Publisher,
    Transactor,
    /// Has no prefetch, and settles what it pleases
    Consumer(&'static str),
    /// Never reads its socket
    Stuck(&'static str),
    StreamReader,
}

struct Actor {
    role: Role,
    client: Client<Socket>,
    /// Of each publish that is not confirmed, or of each transaction from the first that is not
    unconfirmed: VecDeque<Vec<Place>>,
    confirmed_count: u64,
    /// By tag
    unacked: BTreeMap<u64, u64>,
}

impl Actor {
    fn new(sim: &Sim, role: Role) -> Self {
        let (mut client, mut unconfirmed) = (sim.client(), VecDeque::new());
        match role {
            Role::Publisher => client.select_confirms(),
            Role::Transactor => {
                client.must(Method::TxSelect);
                unconfirmed.push_back(Vec::new());
            }
            Role::Consumer(queue) | Role::Stuck(queue) => client.consume(queue, "c", &[]),
            Role::StreamReader => {
                client.prefetch(2);
                for tag in ["a", "b", "c", "d", "e", "f"] {
                    client.consume("stream", tag, &[("x-stream-offset", "first".into())]);
                }
            }
        }
        client.stream.is_blocking = false;
        Self { role, client, unconfirmed, confirmed_count: 0, unacked: BTreeMap::new() }
    }

    /// Says whether it goes on
    fn act(&mut self, rng: &mut fastrand::Rng, model: &mut Model) -> bool {
        self.client.stream.run();
        let is_stuck = matches!(self.role, Role::Stuck(_));
        if !is_stuck && !self.read(rng.usize(..40), model) {
            return false;
        }
        // A real socket would take no more either.
        if self.client.stream.unread.is_empty() && !self.client.stream.session.is_paused() {
            match self.role {
                Role::Publisher => (0..rng.u8(..8)).for_each(|_| {
                    let places = self.publish(rng, model);
                    self.unconfirmed.push_back(places);
                }),
                Role::Transactor => self.transact(rng, model),
                Role::Consumer(_) | Role::StreamReader => self.settle(rng, model),
                Role::Stuck(_) => {}
            }
        }
        rng.u8(..40) > 0
    }

    fn read(&mut self, count_max: usize, model: &mut Model) -> bool {
        for _ in 0..count_max {
            let event = match self.client.event() {
                Ok(event) => event,
                Err(Failure::Io(_)) => break,
                Err(Failure::Closed { text, .. }) => {
                    assert!(
                        text.contains("open transactions") || text.contains("memory is short"),
                        "{text}"
                    );
                    return false;
                }
            };
            let confirmed_count = match event.method() {
                Method::BasicDeliver { .. } => {
                    self.unacked.insert(event.tag(), number_of(&event));
                    continue;
                }
                Method::BasicAck { delivery_tag, .. } => delivery_tag,
                Method::TxCommitOk => self.confirmed_count + 1,
                _ => continue,
            };
            while self.confirmed_count < confirmed_count {
                model.handle_confirm(self.unconfirmed.pop_front().unwrap());
                self.confirmed_count += 1;
            }
        }
        true
    }

    fn publish(&mut self, rng: &mut fastrand::Rng, model: &mut Model) -> Vec<Place> {
        model.next_number += 1;
        let (number, queue) = (model.next_number, QUEUES[rng.usize(..QUEUES.len())]);
        let (body, is_fanout) = (body(number), rng.bool());
        let letter = Letter::to(queue, &body).with_priority(rng.u8(..3));
        self.client.publish(if is_fanout { letter.via("amq.fanout") } else { letter });
        let queues = QUEUES.into_iter().filter(|&other| is_fanout || other == queue);
        queues.map(|queue| (number, queue)).collect()
    }

    fn transact(&mut self, rng: &mut fastrand::Rng, model: &mut Model) {
        for _ in 0..rng.u8(..10) {
            let places = self.publish(rng, model);
            self.unconfirmed.back_mut().unwrap().extend(places);
        }
        if rng.u8(..8) == 0 {
            self.client.send(Method::TxCommit).unwrap();
            self.unconfirmed.push_back(Vec::new());
        }
    }

    fn settle(&mut self, rng: &mut fastrand::Rng, model: &mut Model) {
        let Some(last_tag) = rng.choice(self.unacked.keys().copied()) else { return };
        let (choice, multiple) = (rng.u8(..8), rng.u8(..3) > 0);
        if choice >= 6 {
            return;
        }
        let tags = if multiple { 0..=last_tag } else { last_tag..=last_tag };
        let numbers = self.unacked.extract_if(tags, |_, _| true).map(|(_, number)| number);
        let numbers = Vec::from_iter(numbers);
        // What is rejected there is dropped, as if it were acknowledged.
        if choice == 0 || choice == 1 && self.role != Role::Consumer("dead") {
            let nack = Method::BasicNack { delivery_tag: last_tag, multiple, requeue: choice == 0 };
            return self.client.send(nack).unwrap();
        }
        self.client.send(Method::BasicAck { delivery_tag: last_tag, multiple }).unwrap();
        let origins = match self.role {
            Role::Consumer("dead") => &QUEUES[..],
            Role::Consumer(ref queue) => std::slice::from_ref(queue),
            _ => &[],
        };
        for place in numbers.iter().flat_map(|&it| origins.iter().map(move |&queue| (it, queue))) {
            model.owed.remove(&place);
            model.acknowledged.insert(place);
        }
    }
}

fn declare(sim: &Sim) {
    let mut client = sim.client();
    let to_dead =
        [("x-dead-letter-exchange", "".into()), ("x-dead-letter-routing-key", "dead".into())];
    for queue in QUEUES {
        let own: &[_] = match queue {
            "priority" => &[("x-max-priority", Value::U8(2))],
            "quorum" => &[("x-queue-type", "quorum".into()), ("x-delivery-limit", Value::I32(2))],
            "unlimited" => {
                &[("x-queue-type", "quorum".into()), ("x-delivery-limit", Value::I32(-1))]
            }
            "orphan" => &[("x-max-length", Value::I32(150))],
            _ => &[],
        };
        client.queue(queue, &[&to_dead, own].concat());
        client.bind(queue, "amq.fanout", "");
    }
    client.queue("dead", &[]);
    client.queue(
        "stream",
        &[("x-queue-type", "stream".into()), ("x-max-length-bytes", Value::I32(200_000))],
    );
    client.bind("stream", "amq.fanout", "");
}

/// Checks that a copy of `disk` has all that is owed. Returns its live bytes, and its count of places
fn audit(disk: SimDisk, model: &Model) -> (u64, u64) {
    disk.set_free_bytes(1 << 30);
    let internals = Default::default();
    let sim = Sim::boot_sized(
        SIZES,
        disk,
        0,
        Config { backlog_memory_bytes: 1 << 30, internals, ..config() },
        0,
    );
    sim.wait();
    let mut client = sim.client();
    client.prefetch(u16::MAX);
    let (mut found, mut shared, mut letter_bytes, mut place_count) =
        (BTreeSet::new(), BTreeSet::new(), 0, 0);
    for queue in QUEUES.into_iter().chain(["dead", "stream"]) {
        let (count, from_first) =
            (client.count(queue).unwrap(), [("x-stream-offset", "first".into())]);
        client.consume(queue, queue, if queue == "stream" { &from_first } else { &[] });
        for delivery in (0..count).map(|_| client.delivery()) {
            let origin = delivery.header("x-first-death-queue").and_then(Value::as_str);
            found.insert((number_of(&delivery), origin.unwrap_or(queue).to_owned()));
            match origin {
                Some(_) => {
                    letter_bytes += delivery.body.len() + delivery.properties().to_vec().len()
                }
                None => _ = shared.insert(number_of(&delivery)),
            }
        }
        place_count += u64::from(count);
    }
    let lost = model.owed.iter().find(|&&(number, queue)| !found.contains(&(number, queue.into())));
    assert_eq!(lost, None, "a confirmed message is lost");
    let shared_bytes: usize = shared.into_iter().map(|number| body(number).len()).sum();
    ((shared_bytes + letter_bytes) as u64, place_count)
}

fn segment_bytes(disk: &SimDisk) -> u64 {
    let names = disk.list().unwrap().into_iter().filter(|name| name.starts_with("segment"));
    names.map(|name| disk.open(&name).unwrap().size().unwrap()).sum()
}

/// With every client gone, lets the workers finish, and checks what they leave
fn rest(sim: &Sim, model: &mut Model) {
    (0..3).for_each(|_| sim.wait());
    // The disk may be full of what is live. Emptying two of the queues must then be enough.
    for queue in ["dead", "classic"] {
        if sim.engine.status().alarms.disk {
            let numbers = BTreeSet::from_iter(sim.client().drain(queue).iter().map(number_of));
            model.owed.retain(|(number, _)| !numbers.contains(number));
            (0..5).for_each(|_| sim.wait());
        }
    }
    let (live_bytes, place_count) = audit(sim.disk.cut_power(), model);
    let bytes_max = 2 * (live_bytes + 64 * place_count) + SIZES.file_bytes;
    assert!(segment_bytes(&sim.disk) <= bytes_max, "{} of {bytes_max}", segment_bytes(&sim.disk));
    assert_eq!(sim.engine.status().alarms, Alarms::default(), "{live_bytes} bytes are live");
}

/// Returns the most memory that messages have taken, and whether the disk has been full
fn run(seed: u64) -> (u64, bool) {
    let (disk, mut rng) = (SimDisk::new(seed), fastrand::Rng::with_seed(seed));
    disk.set_free_bytes(DISK_BYTES);
    let (mut sim, mut model, mut actors) =
        (boot(disk, seed), Model::default(), Vec::<Actor>::new());
    let (mut peak_bytes, mut has_filled_disk) = (0, false);
    declare(&sim);
    for step in 1..=2400 {
        let queue = ["classic", "priority", "quorum", "unlimited", "dead"][rng.usize(..5)];
        let role = match rng.u8(..10) {
            0..3 => Role::Publisher,
            3 => Role::Transactor,
            4 => Role::Stuck(queue),
            5 => Role::StreamReader,
            _ => Role::Consumer(queue),
        };
        if actors.len() < 8 {
            actors.push(Actor::new(&sim, role));
        }
        let at = rng.usize(..actors.len());
        if !actors[at].act(&mut rng, &mut model) {
            actors.swap_remove(at);
        }
        // The disk is slow: at times it does nothing for a while, and at others the journal lags.
        sim.pass_time(rng.u64(..20));
        for _ in 0..rng.u8(..[1, 3, 12][step / 50 % 3]) {
            match step / 200 % 2 {
                0 if rng.u8(..4) > 0 => {
                    _ = sim.machinery.borrow_mut().0.step_without_journal().unwrap()
                }
                _ => _ = sim.step(),
            }
        }
        let status = sim.engine.status();
        assert!(status.message_bytes <= MEMORY_BYTES, "seed {seed}, step {step}: {status:?}");
        (peak_bytes, has_filled_disk) =
            (peak_bytes.max(status.message_bytes), has_filled_disk || status.alarms.disk);
        if step % 800 == 0 {
            actors.clear();
            rest(&sim, &mut model);
        } else if rng.u16(..500) == 0 {
            let cut = sim.disk.cut_power();
            audit(cut.cut_power(), &model);
            (actors, sim) = (Vec::new(), boot(cut, seed));
        }
    }
    let mut client = sim.client();
    QUEUES.into_iter().chain(["dead", "stream"]).for_each(|queue| client.delete_queue(queue));
    drop(client);
    sim.wait();
    let status = sim.engine.status();
    assert_eq!(
        (status.message_bytes, segment_bytes(&sim.disk), status.alarms),
        (0, 0, Alarms::default())
    );
    (peak_bytes, has_filled_disk)
}

#[test]
fn memory_and_disk_stay_bounded_and_nothing_is_lost_whatever_clients_do() {
    let seeds = std::env::var("ARNEB_TEST_SEEDS").map_or(2, |count| count.parse().unwrap());
    let outcomes = Vec::from_iter((0..seeds).map(run));
    assert!(outcomes.iter().any(|&(peak_bytes, _)| peak_bytes > MEMORY_BYTES / 2), "{outcomes:?}");
    assert!(outcomes.iter().any(|&(_, has_filled_disk)| has_filled_disk), "{outcomes:?}");
}
