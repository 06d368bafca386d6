//! The whole broker on a simulated disk, in virtual time and on one thread.
//!
//! A seeded generator decides which worker takes the next step, so a seed replays a failure.

#[cfg(test)]
mod budget;
#[cfg(test)]
mod damage;
#[cfg(test)]
mod full_disk;
pub mod fuzzing;
#[cfg(test)]
mod mixed_load;
#[cfg(test)]
mod permissions;
#[cfg(test)]
mod power_cuts;
#[cfg(test)]
mod stories;
#[cfg(test)]
mod time;
#[cfg(test)]
mod turns;

use std::cell::RefCell;
use std::io::{self, IoSlice, Read, Write};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering};
use std::task::Waker;

use arneb_engine::simulation::Simulated;
use arneb_engine::{Clock, Config, Engine, Error, Internals};
use arneb_net::Endpoints;
use arneb_store::{SimDisk, Sizes};
use arneb_testing::{Client, Failure, Login};

use arneb_session::Session;

use crate::Amqp;

/// So small that a few dozen messages fill journal files, spill, and bring checkpoints about
const SIZES: Sizes = Sizes { file_bytes: 2048, reserve_bytes: 16 << 10 };

fn config() -> Config {
    Config {
        memory_bytes_max: Some(1 << 40),
        backlog_memory_bytes: 3000,
        disk_free_bytes_min: 10_000,
        internals: Internals { checks_invariants: true, ..Internals::default() },
        ..Config::default()
    }
}

#[derive(Clone)]
struct Sim {
    disk: SimDisk,
    engine: Engine,
    clock: Arc<AtomicU64>,
    /// How far the wall clock has been stepped
    #[cfg_attr(not(test), expect(dead_code, reason = "the fuzzers step no clock"))]
    wall_step_ms: Arc<AtomicI64>,
    machinery: Rc<RefCell<(Simulated, fastrand::Rng)>>,
}

impl Sim {
    fn new(seed: u64) -> Self {
        Self::boot(SimDisk::new(seed), seed)
    }

    fn boot(disk: SimDisk, seed: u64) -> Self {
        Self::boot_with(disk, seed, config(), 0)
    }

    /// Its turns are so small that most requests take several
    fn boot_with_turns_of(work_per_turn: usize, disk: SimDisk, seed: u64) -> Self {
        let internals = Internals { work_per_turn, ..config().internals };
        Self::boot_with(disk, seed, Config { internals, ..config() }, 0)
    }

    fn boot_with(disk: SimDisk, seed: u64, config: Config, wall_step_ms: i64) -> Self {
        Self::boot_sized(SIZES, disk, seed, config, wall_step_ms)
    }

    fn boot_sized(
        sizes: Sizes,
        disk: SimDisk,
        seed: u64,
        config: Config,
        wall_step_ms: i64,
    ) -> Self {
        let (clock, wall_step_ms) =
            (Arc::new(AtomicU64::new(1_000_000)), Arc::new(AtomicI64::new(wall_step_ms)));
        let (time, step_ms) = (clock.clone(), wall_step_ms.clone());
        let monotonic = move || time.load(Ordering::Relaxed);
        let read_clock = Clock::new(monotonic.clone(), move || {
            monotonic().saturating_add_signed(step_ms.load(Ordering::Relaxed))
        });
        let simulated = Simulated::open(&disk, sizes, config, read_clock)
            .unwrap_or_else(|error| panic!("seed {seed}: {error}"));
        let engine = simulated.engine().clone();
        let machinery = (simulated, fastrand::Rng::with_seed(seed));
        Self { disk, engine, clock, wall_step_ms, machinery: Rc::new(RefCell::new(machinery)) }
    }

    fn cut_power_and_restart(&self) -> Self {
        Self::boot_with(self.disk.cut_power(), 0, self.engine.config().clone(), 0)
    }

    fn client_from(&self, peer: &str) -> Result<Client<Socket>, Failure> {
        let endpoints = Endpoints::new(peer.parse().unwrap(), "127.0.0.1:5672".parse().unwrap());
        let session = Session::new(
            Amqp::default(),
            arneb_gateway::Gateway::Alone(self.engine.clone()),
            endpoints,
            Waker::noop().clone(),
        );
        Client::new(Socket { sim: self.clone(), session, unread: Vec::new(), is_blocking: true })
            .log_in(Login::default())
    }

    fn client(&self) -> Client<Socket> {
        self.client_from("127.0.0.1:40000").unwrap()
    }

    /// Gives one worker a step, and says whether any had something to do
    fn try_step(&self) -> Result<bool, Error> {
        let (simulated, rng) = &mut *self.machinery.borrow_mut();
        simulated.step(rng.usize(..3))
    }

    fn step(&self) -> bool {
        self.try_step().unwrap()
    }

    fn pass_time(&self, ms: u64) {
        self.clock.fetch_add(ms, Ordering::Relaxed);
    }

    /// Lets some seconds go by, with the workers keeping up
    fn wait(&self) {
        for _ in 0..40 {
            self.pass_time(100);
            while self.step() {}
        }
    }
}

/// A read steps the workers only until the session has bytes, and fails if it never would
struct Socket {
    sim: Sim,
    session: Session<Amqp>,
    unread: Vec<u8>,
    /// If not, a read steps no worker
    is_blocking: bool,
}

impl Socket {
    /// Lets the session do all that it can without the workers
    fn run(&mut self) {
        loop {
            self.session.handle_yield();
            self.session.poll();
            let taken = self.session.receive(&self.unread);
            self.unread.drain(..taken);
            if taken == 0 && !self.session.must_yield() {
                self.session.count_buffers(self.unread.len());
                return;
            }
        }
    }

    fn has_output(&mut self) -> bool {
        self.run();
        !self.session.outbox().is_empty()
    }
}

impl Read for Socket {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while !self.has_output() {
            if !self.is_blocking || !self.sim.step() && !self.has_output() {
                return Err(io::ErrorKind::WouldBlock.into());
            }
        }
        let len = (&*self.session.outbox().slices(&mut [IoSlice::new(&[])])[0]).read(buffer)?;
        self.session.handle_written(len);
        Ok(len)
    }
}

impl Write for Socket {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.unread.extend(bytes);
        self.run();
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
