//! Rates. Counts are never sampled: a rate is a current count, less what it was a moment ago.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use arneb_cluster::Cluster;
use arneb_core::{
    ChannelInfo, ChannelKey, Counter, Counters, ExchangeInfo, Millis, QueueInfo, QueueType, Totals,
};
use arneb_engine::{Connection, Engine, Status, VhostHandle};
use foldhash::HashMap;
use serde_json::{Map, Value, json};

use crate::app::{App, lock, now};

const PERIOD: Duration = Duration::from_secs(2);
/// A very large broker is sampled less often, so that sampling takes a hundredth of a core
const PERIOD_MAX: Duration = Duration::from_secs(30);
const HISTORY_LEN_MAX: usize = 1800;

/// How many messages wait, and how many have passed
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Traffic {
    pub(crate) ready_count: u64,
    pub(crate) unacked_count: u64,
    pub(crate) confirmed_count: u64,
    pub(crate) counters: Counters,
}

/// A number that the API reports, with a rate beside it in `NAME_details`
pub(crate) type Measure<T = Traffic> = (&'static str, fn(&T) -> u64);

pub(crate) const DEPTHS: [Measure; 3] = [
    ("messages", |it| it.ready_count + it.unacked_count),
    ("messages_ready", |it| it.ready_count),
    ("messages_unacknowledged", |it| it.unacked_count),
];

pub(crate) const MESSAGE_STATS: [Measure; 12] = [
    ("publish", |it| it.counters[Counter::Published]),
    ("deliver", |it| it.counters[Counter::Delivered]),
    ("deliver_no_ack", |it| it.counters[Counter::DeliveredNoAck]),
    ("get", |it| it.counters[Counter::Got]),
    ("get_no_ack", |it| it.counters[Counter::GotNoAck]),
    ("get_empty", |it| it.counters[Counter::GotEmpty]),
    ("deliver_get", |it| it.counters.handed_out()),
    ("redeliver", |it| it.counters[Counter::Redelivered]),
    ("ack", |it| it.counters[Counter::Acked]),
    ("return_unroutable", |it| it.counters[Counter::Returned]),
    ("drop_unroutable", |it| it.counters[Counter::Dropped]),
    ("confirm", |it| it.confirmed_count),
];

/// The last three concern a publisher, and no one queue
pub(crate) const QUEUE_STATS: &[Measure] = MESSAGE_STATS.split_at(9).0;

impl Traffic {
    pub(crate) fn of_queue(info: &QueueInfo) -> Self {
        let &QueueInfo { ready_count, unacked_count, counters, .. } = info;
        Self { ready_count, unacked_count, counters, confirmed_count: 0 }
    }

    pub(crate) fn of_vhost(totals: &Totals) -> Self {
        let &Totals { ready_count, unacked_count, confirmed_count, counters, .. } = totals;
        Self { ready_count, unacked_count, confirmed_count, counters }
    }

    pub(crate) fn of_channel(connection: &Connection, info: &ChannelInfo) -> Self {
        let confirmed_count = connection.confirmed_count(info.number);
        Self { confirmed_count, counters: info.counters, ..Self::default() }
    }

    pub(crate) fn plus(mut self, other: Self) -> Self {
        self.ready_count += other.ready_count;
        self.unacked_count += other.unacked_count;
        self.confirmed_count += other.confirmed_count;
        self.counters += &other.counters;
        self
    }
}

/// Stands for an object by its address, and keeps any other from getting that address
struct Held<T> {
    _object: Arc<dyn Send + Sync>,
    value: T,
}

/// The broker at one moment. What it leaves out was at zero, or did not exist
#[derive(Default)]
struct Sample {
    at: Millis,
    nodes: HashMap<String, Status>,
    vhosts: HashMap<usize, Held<Totals>>,
    queues: HashMap<usize, Held<Traffic>>,
    exchanges: HashMap<usize, Held<[u64; 2]>>,
    channels: HashMap<(usize, ChannelKey), Traffic>,
    connections: HashMap<usize, Held<[u64; 2]>>,
}

fn address<T>(object: &Arc<T>) -> usize {
    Arc::as_ptr(object).addr()
}

fn hold<O: Send + Sync + 'static, T>(object: Arc<O>, value: T) -> (usize, Held<T>) {
    (address(&object), Held { _object: object, value })
}

fn held<O, T: Copy + Default>(map: &HashMap<usize, Held<T>>, object: &Arc<O>) -> T {
    map.get(&address(object)).map(|held| held.value).unwrap_or_default()
}

/// The channels of these connections, with one listing of each vhost
pub(crate) fn channels(connections: &[Arc<Connection>]) -> Vec<(&Connection, ChannelInfo)> {
    let vhosts: HashMap<_, _> =
        connections.iter().map(|it| (address(&it.vhost), &it.vhost)).collect();
    let by_key: HashMap<_, _> =
        connections.iter().map(|it| ((address(&it.vhost), it.key), &**it)).collect();
    let all =
        vhosts.iter().flat_map(|(&at, vhost)| vhost.channels().into_iter().map(move |it| (at, it)));
    all.filter_map(|(at, info)| Some((*by_key.get(&(at, info.connection))?, info))).collect()
}

impl Sample {
    fn take(engine: &Engine, cluster: Option<&Cluster>) -> Self {
        let mut sample = Self { at: now(), ..Self::default() };
        let members = cluster.map(Cluster::nodes).unwrap_or_default().into_iter();
        sample
            .nodes
            .extend(members.filter_map(|it| Some((it.member_address.name(), it.running?.1))));
        sample.nodes.insert(engine.node_name().into(), engine.status());
        for vhost in engine.vhosts() {
            let totals = vhost.totals();
            let queues = vhost.queues().into_iter().map(|it| (Traffic::of_queue(&it), it.spec));
            let queues = queues.filter(|it| it.0 != Traffic::default());
            sample.queues.extend(queues.map(|(traffic, spec)| hold(spec, traffic)));
            let exchanges = vhost.exchanges().into_iter().filter(|it| it.published_count > 0);
            sample
                .exchanges
                .extend(exchanges.map(|it| hold(it.spec, [it.published_count, it.routed_count])));
            sample.vhosts.extend([hold(vhost, totals)]);
        }
        for (connection, channel) in channels(&engine.connections()) {
            let key = (address(&connection.vhost), channel.key);
            sample.channels.insert(key, Traffic::of_channel(connection, &channel));
        }
        for connection in engine.connections() {
            let bytes = [connection.received_bytes(), connection.sent_bytes()];
            sample.connections.extend([hold(connection, bytes)]);
        }
        sample
    }

    fn total(&self) -> Traffic {
        self.vhosts
            .values()
            .map(|held| Traffic::of_vhost(&held.value))
            .fold(Traffic::default(), Traffic::plus)
    }
}

/// The last two samples, and a longer history of the whole broker's traffic
pub(crate) struct Rates {
    samples: Mutex<[Arc<Sample>; 2]>,
    history: Mutex<VecDeque<(Millis, Traffic)>>,
}

impl Rates {
    pub(crate) fn new(engine: &Engine, cluster: Option<&Cluster>) -> Self {
        let first = Arc::new(Sample::take(engine, cluster));
        let history = Mutex::new([(first.at, first.total())].into());
        Self { samples: Mutex::new([first.clone(), first]), history }
    }

    fn push(&self, sample: Sample) {
        let mut history = lock(&self.history);
        history.truncate(HISTORY_LEN_MAX - 1);
        history.push_front((sample.at, sample.total()));
        let mut samples = lock(&self.samples);
        *samples = [samples[1].clone(), Arc::new(sample)];
    }

    /// Starts from the older sample, so that it is never too short for a steady rate
    pub(crate) fn window(&self) -> Window {
        let [start, middle] = lock(&self.samples).clone();
        Window { seconds: now().saturating_sub(start.at).max(1000) as f64 / 1000.0, start, middle }
    }

    /// The last sample of each step, newest first
    pub(crate) fn history(&self, age_seconds: u64, step_seconds: u64) -> Vec<(Millis, Traffic)> {
        let since = now().saturating_sub(age_seconds.saturating_mul(1000));
        let mut samples: Vec<_> =
            lock(&self.history).iter().take_while(|(at, _)| *at >= since).copied().collect();
        samples.dedup_by_key(|(at, _)| *at / 1000 / step_seconds.max(1));
        samples
    }
}

/// Never completes
pub(crate) async fn keep_sampling(app: &App) -> Infallible {
    let mut period = PERIOD;
    loop {
        tokio::time::sleep(period).await;
        let shared = app.clone();
        let sampling = app.offload(move || {
            let began = Instant::now();
            shared.rates.push(Sample::take(&shared.engine, shared.cluster.as_ref()));
            shared.introduce();
            began.elapsed()
        });
        period = (sampling.await * 100).clamp(PERIOD, PERIOD_MAX);
    }
}

/// The last few seconds
#[derive(Clone)]
pub(crate) struct Window {
    start: Arc<Sample>,
    middle: Arc<Sample>,
    seconds: f64,
}

impl Window {
    pub(crate) fn node(&self, name: &str) -> Option<&Status> {
        self.start.nodes.get(name)
    }

    pub(crate) fn vhost(&self, vhost: &Arc<VhostHandle>) -> Totals {
        held(&self.start.vhosts, vhost)
    }

    pub(crate) fn queue(&self, info: &QueueInfo) -> Traffic {
        held(&self.start.queues, &info.spec)
    }

    /// How much of the time a queue's consumers could take a message at once; a stream has none
    ///
    /// A message waits only while they cannot, so this is the share of three looks that found none.
    pub(crate) fn consumer_capacity(&self, info: &QueueInfo) -> Option<f64> {
        let earlier =
            [&self.start, &self.middle].map(|it| held(&it.queues, &info.spec).ready_count);
        let looks = [earlier[0], earlier[1], info.ready_count];
        let free = looks.iter().filter(|&&ready_count| ready_count == 0 && info.consumer_count > 0);
        (info.kind != QueueType::Stream).then(|| free.count() as f64 / looks.len() as f64)
    }

    /// Messages in, and out
    pub(crate) fn exchange(&self, info: &ExchangeInfo) -> [u64; 2] {
        held(&self.start.exchanges, &info.spec)
    }

    pub(crate) fn channel(&self, vhost: &Arc<VhostHandle>, info: &ChannelInfo) -> Traffic {
        self.start.channels.get(&(address(vhost), info.key)).copied().unwrap_or_default()
    }

    /// Bytes received, and sent
    pub(crate) fn connection(&self, connection: &Arc<Connection>) -> [u64; 2] {
        held(&self.start.connections, connection)
    }

    /// The change each second of a number that was `before` when the window began
    pub(crate) fn rate(&self, before: u64, now: u64) -> f64 {
        ((now as f64 - before as f64) / self.seconds * 10.0).round() / 10.0
    }

    pub(crate) fn details(&self, before: u64, now: u64) -> Value {
        json!({ "rate": self.rate(before, now) })
    }

    /// Each measure, and its details
    pub(crate) fn report<T>(&self, measures: &[Measure<T>], before: &T, now: &T) -> Value {
        let mut report = Map::new();
        for (name, measure) in measures {
            report.insert((*name).into(), measure(now).into());
            report.insert(format!("{name}_details"), self.details(measure(before), measure(now)));
        }
        report.into()
    }
}
