//! A broker on a simulated disk and on one thread, with pipes in place of sockets.

use std::cell::RefCell;
use std::io::IoSlice;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::Waker;

use arneb_engine::simulation::Simulated;
use arneb_engine::{Clock, Config, Engine, Internals};
use arneb_gateway::Gateway;
use arneb_net::Endpoints;
use arneb_store::{SimDisk, Sizes};

use crate::{Protocol, Session, Stage};

/// So small that a few dozen messages fill journal files, spill, and bring checkpoints about
const SIZES: Sizes = Sizes { file_bytes: 2048, reserve_bytes: 16 << 10 };

/// Clones are the same broker
#[derive(Clone)]
pub struct Broker {
    disk: SimDisk,
    clock: Arc<AtomicU64>,
    simulated: Rc<RefCell<Simulated>>,
}

impl Broker {
    /// `seed` decides what a power cut leaves of the writes that were not synced
    pub fn new(seed: u64) -> Self {
        Self::boot(SimDisk::new(seed), Arc::new(1_000_000.into()))
    }

    fn boot(disk: SimDisk, clock: Arc<AtomicU64>) -> Self {
        let config = Config {
            memory_bytes_max: Some(1 << 40),
            backlog_memory_bytes: 3000,
            disk_free_bytes_min: 10_000,
            internals: Internals { checks_invariants: true, ..Internals::default() },
            ..Config::default()
        };
        let time = clock.clone();
        let now = move || time.load(Relaxed);
        let simulated = Simulated::open(&disk, SIZES, config, Clock::new(now.clone(), now));
        Self { disk, clock, simulated: Rc::new(simulated.expect("it recovers").into()) }
    }

    /// The broker that starts on what the disk then has
    #[must_use]
    pub fn cut_power_and_restart(&self) -> Self {
        Self::boot(self.disk.cut_power(), self.clock.clone())
    }

    /// Its engine
    pub fn engine(&self) -> Engine {
        self.simulated.borrow().engine().clone()
    }

    /// Gives one worker a step, and says whether any had something to do
    pub fn step(&self) -> bool {
        self.simulated.borrow_mut().step(0).expect("the disk does not fail")
    }

    /// Moves the clock on, and lets the workers do all that is due
    pub fn pass_time(&self, ms: u64) {
        self.clock.fetch_add(ms, Relaxed);
        while self.step() {}
    }

    /// Connects a client from this machine
    pub fn connect<P: Protocol>(&self, protocol: P) -> Pipe<P> {
        let endpoints = Endpoints::new(([127, 0, 0, 1], 40000).into(), ([127, 0, 0, 1], 1).into());
        let gateway = Gateway::Alone(self.engine());
        let session = Session::new(protocol, gateway, endpoints, Waker::noop().clone());
        Pipe { broker: self.clone(), session, unread: Vec::new(), output: Vec::new() }
    }
}

/// A client's end of a connection. Dropping it cuts that
pub struct Pipe<P> {
    broker: Broker,
    session: Session<P>,
    unread: Vec<u8>,
    /// What the broker has written
    pub output: Vec<u8>,
}

impl<P: Protocol> Pipe<P> {
    /// Sends bytes, and lets the session do all that it can while the disk does nothing
    pub fn write(&mut self, bytes: &[u8]) {
        self.unread.extend_from_slice(bytes);
        loop {
            self.session.handle_yield();
            self.session.poll();
            let taken = self.session.receive(&self.unread);
            self.unread.drain(..taken);
            let (start, mut slices) = (self.output.len(), [IoSlice::new(&[]); 16]);
            self.session
                .outbox()
                .slices(&mut slices)
                .iter()
                .for_each(|it| self.output.extend(&**it));
            let written_len = self.output.len() - start;
            self.session.handle_written(written_len);
            if taken + written_len == 0 && !self.session.must_yield() {
                return self.session.count_buffers(self.unread.len());
            }
        }
    }

    /// Runs the session and the workers until neither has anything to do
    pub fn settle(&mut self) {
        loop {
            let has_worked = self.broker.step();
            self.write(&[]);
            if !has_worked && !self.broker.step() {
                return;
            }
        }
    }

    /// Whether the broker has closed the connection
    pub fn is_closed(&self) -> bool {
        matches!(self.session.stage(), Stage::Closing | Stage::Closed)
    }
}

/// Plays a fuzzer's input to two connections, each of which has first been sent `greeting`
///
/// The input is pieces, each after a byte of choices and a byte with its length. It panics if the
/// broker does, if an invariant breaks, or if the data does not open after a power cut.
pub fn play<P: Protocol>(input: &[u8], protocol: impl Fn() -> P, greeting: impl Fn(u8) -> Vec<u8>) {
    let mut broker = Broker::new(0);
    let (mut pipes, mut rest) = ([None, None], input);
    while let Some((&[choices, len], after)) = rest.split_first_chunk() {
        let (piece, after) = after.split_at(after.len().min(len.into()));
        let slot: &mut Option<Pipe<P>> = &mut pipes[usize::from(choices & 1)];
        let pipe = slot.get_or_insert_with(|| {
            let mut pipe = broker.connect(protocol());
            pipe.write(&greeting(choices >> 5));
            pipe
        });
        pipe.write(piece);
        pipe.settle();
        pipe.output.clear();
        slot.take_if(|pipe| pipe.is_closed() || choices & 0x1e == 0x1a);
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
