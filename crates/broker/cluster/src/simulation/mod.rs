//! Whole nodes on simulated disks and a simulated network, with real sessions and the real openraft.
//!
//! A seed decides all that happens, so it replays a failure.

mod addresses;
mod clients;
mod copies;
mod discovery;
mod faults;
mod forming;
mod levels;
mod network;
mod replication;
mod runtime;
mod storage_suite;
mod stories;

use std::collections::BTreeMap;
use std::io::{self, Read, Write};
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use arneb_engine::{Clock, Config, Internals, Replica};
use arneb_format::FormatLevel;
use arneb_net::Endpoints;
use arneb_store::{SimDisk, Sizes};
use arneb_testing::{Client, Failure, Login};
use openraft::AsyncRuntime;
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, duplex};
use tokio::time::{Instant, sleep};

use crate::link::within;
use crate::reports::Route;
use crate::{Cluster, Formation, MemberAddress, MemberList, Role};
use network::{Dialer, Network};
pub(crate) use runtime::Runtime;
use runtime::{kill, spawn_for};

/// So small that a few dozen messages spill, bring checkpoints about, and outrun the log that is kept
const SIZES: Sizes = Sizes { file_bytes: 4096, reserve_bytes: 32 << 10 };
/// Of virtual time, for anything that must come about
const PATIENCE: Duration = Duration::from_secs(30);

/// Where a machine is, unless it has moved
fn socket_of(machine: u16) -> SocketAddr {
    ([192, 0, 2, 1], machine).into()
}

fn member_address(number: u16) -> MemberAddress {
    MemberAddress::new(number, socket_of(number).into())
}

/// Opens a replica, whose workers stop with the other tasks of `owner`, or when one fails
fn replica_on(
    disk: &SimDisk,
    owner: u16,
    format_level: FormatLevel,
    on_failure: impl FnOnce(String) + Send + 'static,
) -> Replica {
    let config = Config {
        memory_bytes_max: Some(1 << 40),
        backlog_memory_bytes: 6000,
        // It goes by the real clock.
        busy_poll: None,
        disk_free_bytes_min: 10_000,
        internals: Internals { work_per_turn: 40, format_level, checks_invariants: true },
        ..Config::default()
    };
    thread_local!(static EPOCH: Instant = Instant::now());
    let monotonic = || EPOCH.with(Instant::elapsed).as_millis() as u64;
    // The nodes' wall clocks are hours apart, which must move no timer.
    let clock = Clock::new(monotonic, move || monotonic() + u64::from(owner) * 3_600_000);
    let replica = Replica::without_threads(Arc::new(disk.clone()), SIZES, config, clock).unwrap();
    let stepped = replica.clone();
    spawn_for(owner, async move {
        loop {
            replication::wait_for_sync(owner, &stepped).await;
            match stepped.step(fastrand::usize(..3)) {
                Ok(true) if fastrand::bool() => {}
                Ok(has_worked) => {
                    sleep(Duration::from_millis(if has_worked { 1 } else { 5 })).await
                }
                Err(error) => return on_failure(error.to_string()),
            }
        }
    });
    replica
}

/// The machines. Faults can be dealt out from a task, so they strike while a client waits
#[derive(Default)]
struct Machines {
    network: Arc<Network>,
    disks: Mutex<BTreeMap<u16, SimDisk>>,
    /// The highest format level of each node that plays another release
    levels: Mutex<BTreeMap<u16, FormatLevel>>,
    /// Whether the nodes take their lists for lists of peers
    discovers: AtomicBool,
    /// Why each node that has stopped by itself did
    exits: Mutex<BTreeMap<u16, String>>,
}

impl Machines {
    fn node(&self, number: u16) -> Option<Cluster> {
        self.network.listening.lock().unwrap().get(&number).cloned()
    }

    fn disk(&self, number: u16) -> SimDisk {
        self.disks
            .lock()
            .unwrap()
            .entry(number)
            .or_insert_with(|| SimDisk::new(fastrand::u64(..)))
            .clone()
    }

    fn start(self: &Arc<Self>, number: u16, member_list: MemberList) {
        self.start_as(number, member_list.get(number).unwrap(), member_list);
    }

    /// Starts the machine `number` as `member`, which may have another
    fn start_as(self: &Arc<Self>, number: u16, member: MemberAddress, member_list: MemberList) {
        let exit = |machines: Arc<Self>| {
            move |why| {
                machines.exits.lock().unwrap().insert(number, why);
                machines.kill(number);
            }
        };
        let level =
            self.levels.lock().unwrap().get(&number).copied().unwrap_or(FormatLevel::NEWEST);
        let replica = replica_on(&self.disk(number), number, level, exit(self.clone()));
        let dialer = Box::new(Dialer { network: self.network.clone(), from: number });
        let formation = match self.discovers.load(Relaxed) {
            true => Formation::Discovered(member_list),
            false => Formation::Listed(member_list),
        };
        let cluster = Cluster::new(replica, member, formation, dialer).unwrap();
        self.network.listening.lock().unwrap().insert(number, cluster.clone());
        let carrier = cluster.clone();
        spawn_for(number, async move { match carrier.carry_clients().await {} });
        let (machines, exit) = (self.clone(), exit(self.clone()));
        spawn_for(number, async move {
            match cluster.run(async {}).await {
                Ok(()) => machines.kill(number),
                Err(error) => exit(error.to_string()),
            }
        });
    }

    /// What the process has written stays in the page cache, and its links are closed
    fn kill(&self, number: u16) {
        let _node = self.network.listening.lock().unwrap().remove(&number);
        kill(|owner| owner == number);
    }

    fn cut_power(&self, number: u16) {
        self.kill(number);
        let disk = self.disk(number).cut_power();
        self.disks.lock().unwrap().insert(number, disk);
    }

    fn wipe(&self, number: u16) {
        self.kill(number);
        self.disks.lock().unwrap().remove(&number);
    }

    fn cut(&self, from: u16, to: u16) {
        self.network.cuts.send_modify(|cuts| _ = cuts.insert((from, to)));
    }

    fn isolate(&self, number: u16) {
        for other in 1..=MemberList::COUNT_MAX as u16 {
            self.cut(number, other);
            self.cut(other, number);
        }
    }

    fn heal(&self) {
        self.network.cuts.send_replace(Default::default());
    }

    fn leader(&self) -> Option<u16> {
        let listening = self.network.listening.lock().unwrap();
        let terms = listening
            .iter()
            .filter_map(|(&number, it)| Some((it.reign.borrow().as_ref()?.term, number)));
        terms.max().map(|(_, number)| number)
    }

    /// Whether all of `member_list` run, vote and follow one leader, as each of them sees it
    fn is_whole(&self, member_list: &MemberList) -> bool {
        let sees_all = |node: Cluster| {
            let nodes = node.nodes();
            let follows = match *node.route.borrow() {
                Route::There { leader, .. } => Some(leader.number) == self.leader(),
                route => route == Route::Here,
            };
            follows
                && nodes.iter().map(|it| it.member_address).eq(member_list.iter().copied())
                && nodes
                    .iter()
                    .all(|it| it.running.is_some() && it.role != Role::Joining && it.lag == Some(0))
        };
        member_list
            .iter()
            .all(|member_address| self.node(member_address.number).is_some_and(sees_all))
    }
}

struct World {
    runtime: Rc<Runtime>,
    machines: Arc<Machines>,
    member_list: MemberList,
}

impl World {
    /// With no node started
    fn new(seed: u64, node_count: u16) -> Self {
        fastrand::seed(seed);
        let member_list = (1..=node_count).map(member_address).collect();
        Self { runtime: Runtime::new(1).into(), machines: Arc::default(), member_list }
    }

    fn formed(seed: u64, node_count: u16) -> Self {
        let world = Self::new(seed, node_count);
        world.restore();
        world
    }

    fn start(&self, number: u16) {
        self.runtime.run_until(async { self.machines.start(number, self.member_list.clone()) });
    }

    /// Mends the network, starts every node that is not running, and waits until all is well
    #[track_caller]
    fn restore(&self) {
        self.machines.heal();
        let stopped = self
            .member_list
            .iter()
            .filter(|member_address| self.machines.node(member_address.number).is_none());
        stopped.for_each(|member_address| self.start(member_address.number));
        self.wait_until("the cluster is whole", || self.machines.is_whole(&self.member_list));
    }

    fn pass(&self, ms: u64) {
        self.runtime.run_until(async { sleep(Duration::from_millis(ms)).await });
    }

    fn now(&self) -> Instant {
        self.runtime.run_until(async { Instant::now() })
    }

    /// Returns how long it took
    #[track_caller]
    fn wait_until(&self, what: &str, holds: impl Fn() -> bool) -> Duration {
        let began = self.now();
        while !self.runtime.run_until(async { holds() }) {
            let exits = self.machines.exits.lock().unwrap().clone();
            assert!(
                self.now() - began < PATIENCE,
                "it never came about that {what}; exits: {exits:?}"
            );
            self.pass(20);
        }
        self.now() - began
    }

    fn leader(&self) -> Cluster {
        self.wait_until("a node leads", || self.machines.leader().is_some());
        self.machines.node(self.machines.leader().unwrap()).unwrap()
    }

    fn follower(&self) -> u16 {
        let leader = self.leader().member_address.number;
        self.member_list
            .iter()
            .map(|member_address| member_address.number)
            .find(|&number| number != leader)
            .unwrap()
    }

    fn connect_from(&self, number: u16, peer: &str) -> Result<Client<Socket>, Failure> {
        let node =
            self.machines.node(number).ok_or(io::Error::from(io::ErrorKind::ConnectionRefused))?;
        let endpoints = Endpoints::new(peer.parse().unwrap(), "127.0.0.1:5672".parse().unwrap());
        let (stream, far) = duplex(1 << 20);
        let serve = |gateway, endpoints| arneb_amqp_server::serve(gateway, far, endpoints);
        spawn_for(number, async move { node.serve_client(endpoints, serve).await });
        Client::new(Socket { runtime: self.runtime.clone(), stream }).log_in(Login::default())
    }

    fn connect(&self, number: u16) -> Result<Client<Socket>, Failure> {
        self.connect_from(number, "127.0.0.1:40000")
    }
}

/// Time passes in the world while a client waits on this
struct Socket {
    runtime: Rc<Runtime>,
    stream: DuplexStream,
}

impl Socket {
    const TIMEOUT: Duration = Duration::from_secs(5);
}

impl Read for Socket {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.runtime.run_until(within(Self::TIMEOUT, self.stream.read(buffer)))
    }
}

impl Write for Socket {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.runtime.run_until(within(Self::TIMEOUT, self.stream.write(bytes)))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
