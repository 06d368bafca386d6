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
    pub fn connect(&self, protocol: impl Protocol + 'static) -> Pipe {
        let endpoints = Endpoints::new(([127, 0, 0, 1], 40000).into(), ([127, 0, 0, 1], 1).into());
        let gateway = Gateway::Alone(self.engine());
        let session = Session::new(protocol, gateway, endpoints, Waker::noop().clone());
        Pipe {
            broker: self.clone(),
            session: Box::new(session),
            unread: Vec::new(),
            output: Vec::new(),
            is_closed: false,
        }
    }
}

/// A session of any protocol
trait Served {
    /// Does all that it can with `unread`, and says whether the connection is closed
    fn serve(&mut self, unread: &mut Vec<u8>, output: &mut Vec<u8>) -> bool;
}

impl<P: Protocol> Served for Session<P> {
    fn serve(&mut self, unread: &mut Vec<u8>, output: &mut Vec<u8>) -> bool {
        loop {
            self.handle_yield();
            self.poll();
            let taken = self.receive(unread);
            unread.drain(..taken);
            let (start, mut slices) = (output.len(), [IoSlice::new(&[]); 16]);
            self.outbox().slices(&mut slices).iter().for_each(|it| output.extend(&**it));
            let written_len = output.len() - start;
            self.handle_written(written_len);
            if taken + written_len == 0 && !self.must_yield() {
                self.count_buffers(unread.len());
                return matches!(self.stage(), Stage::Closing | Stage::Closed);
            }
        }
    }
}

/// A client's end of a connection. Dropping it cuts that
pub struct Pipe {
    broker: Broker,
    session: Box<dyn Served>,
    unread: Vec<u8>,
    /// What the broker has written
    pub output: Vec<u8>,
    /// Whether the broker has closed the connection
    pub is_closed: bool,
}

impl Pipe {
    /// Sends bytes, and lets the session do all that it can while the disk does nothing
    pub fn write(&mut self, bytes: &[u8]) {
        self.unread.extend_from_slice(bytes);
        self.is_closed = self.session.serve(&mut self.unread, &mut self.output);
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
}
