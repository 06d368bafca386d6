//! A real vhost and a tracker in virtual time, with oslo.messaging's part played by hand.

mod doctor;
mod limits;
mod random;
mod traces;
mod verdicts;

use std::task::Waker;

use arneb_amqp::{Properties, TableBuf};
use arneb_core::{
    Binding, ChannelKey, Config, ConnectionKey, ConsumerSpec, Destination, ExchangeSpec, Message,
    Outcome, Output, Party, QueueSpec, Vhost,
};
use arneb_oslo::envelope::{CONTENT_TYPE, seal};
use serde_json::{Value, json};

use crate::inbox::Batch;
use crate::tracker::Tracker;
use crate::{Budget, Explanation, MethodReport, Scope, Verdict, VhostId};

const VHOST_ID: VhostId = VhostId(1);
const SCOPE: Scope<'_> = &[(VHOST_ID, "/")];
const TIMEOUT_MS: u64 = 60_000;
const SECRET: &str = "hunter2";

/// One connection of a process
#[derive(Clone, Copy)]
struct Client {
    connection: ConnectionKey,
    channel: ChannelKey,
}

struct Cloud {
    vhost: Vhost,
    tracker: Tracker,
    budget: Budget,
    batch: Batch,
    now_ms: u64,
    /// While set, the observer has no room for what happens
    is_behind: bool,
    /// nova-api's connection for sending, and the one on which it reads `reply_api`
    api: Client,
    api_reader: Client,
}

impl Cloud {
    fn new() -> Self {
        Self::with_memory(32 << 20)
    }

    fn with_memory(bytes: usize) -> Self {
        let (now_ms, budget) = (1_800_000_000_000, Budget::new(bytes));
        let mut vhost = Vhost::new("/", Config::default(), Default::default());
        vhost.begin_turn(now_ms, arneb_core::JournalPace::KeepingUp);
        vhost.start_observing();
        vhost.start(true);
        let [api, api_reader] = [(); 2].map(|()| connect(&mut vhost, "nova-api", 1));
        let (tracker, batch) = (Tracker::new(budget, now_ms * 1000), Batch::default());
        let mut cloud =
            Self { vhost, tracker, budget, batch, now_ms, is_behind: false, api, api_reader };
        cloud.exchange("nova", "topic");
        cloud.queue("reply_api");
        cloud.consume(api_reader, "reply_api");
        cloud
    }

    fn connect(&mut self, program: &str, pid: u32) -> Client {
        connect(&mut self.vhost, program, pid)
    }

    fn disconnect(&mut self, client: Client) {
        self.vhost.disconnect(client.connection);
    }

    fn exchange(&mut self, name: &str, kind: &str) {
        let spec = ExchangeSpec { name: name.into(), kind: kind.into(), ..Default::default() };
        self.vhost.declare_exchange(spec).unwrap();
    }

    fn queue(&mut self, name: &str) {
        let spec = QueueSpec { name: name.into(), ..Default::default() };
        self.vhost.declare_queue(None, spec, false).unwrap();
    }

    fn bound_queue(&mut self, exchange: &str, key: &str, name: &str) {
        self.queue(name);
        let (source, destination) = (exchange.into(), Destination::Queue(name.into()));
        let binding = Binding {
            source,
            destination,
            routing_key: key.into(),
            arguments: TableBuf::default(),
        };
        self.vhost.bind(None, binding).unwrap();
    }

    fn consume(&mut self, client: Client, queue: &str) {
        let spec = ConsumerSpec { queue: queue.into(), tag: queue.into(), ..Default::default() };
        self.vhost.consume(client.channel, spec).unwrap();
    }

    /// Declares and reads a topic's queue and that of its server `vhost_id`
    fn serve_as(&mut self, client: Client, topic: &str) -> Client {
        for queue in [topic, &format!("{topic}.host")] {
            self.bound_queue("nova", queue, queue);
            self.consume(client, queue);
        }
        client
    }

    fn serve(&mut self, topic: &str) -> Client {
        let client = self.connect(&format!("nova-{topic}"), 2);
        self.serve_as(client, topic)
    }

    fn publish(
        &mut self,
        from: Client,
        [exchange, key]: [&str; 2],
        ttl_ms: Option<u64>,
        payload: &Value,
    ) {
        let expiration = ttl_ms.map(|ms| ms.to_string());
        let properties = Properties {
            content_type: Some(CONTENT_TYPE.as_bytes()),
            expiration: expiration.as_deref().map(str::as_bytes),
            ..Properties::default()
        };
        self.publish_body(from, [exchange, key], &properties, &seal(&payload.to_string()));
    }

    fn publish_body(
        &mut self,
        from: Client,
        route: [&str; 2],
        properties: &Properties<'_>,
        body: &[u8],
    ) {
        let [exchange, key] = route.map(str::as_bytes);
        let message = Message::new(exchange, key, properties, &properties.to_vec(), body).unwrap();
        assert!(self.vhost.publish(from.channel, message, false).unwrap().is_ready());
    }

    fn call_with(&mut self, key: &str, msg_id: &str, changes: Value) {
        let mut payload = json!({
            "method": "reboot", "args": {"password": SECRET}, "_msg_id": msg_id, "_timeout": null,
            "_reply_q": "reply_api", "_context_auth_token": SECRET, "_context_request_id": "req-1",
        });
        payload.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        self.publish(self.api, ["nova", key], Some(TIMEOUT_MS), &payload);
    }

    fn call(&mut self, key: &str, msg_id: &str) {
        self.call_with(key, msg_id, json!({}));
    }

    fn cast(&mut self, from: Client, route: [&str; 2], method: &str) {
        self.publish(from, route, None, &json!({"method": method, "_context_request_id": "req-1"}));
    }

    fn reply_with(&mut self, server: Client, msg_id: &str, failure: Option<&str>, ending: bool) {
        let failure = failure.map(|class| json!({"class": class, "message": SECRET}).to_string());
        let payload =
            json!({"result": SECRET, "failure": failure, "ending": ending, "_msg_id": msg_id});
        self.publish(server, ["", "reply_api"], None, &payload);
    }

    fn reply(&mut self, server: Client, msg_id: &str) {
        self.reply_with(server, msg_id, None, true);
    }

    /// Acknowledges all that was delivered to a peer
    fn ack(&mut self, client: Client) {
        self.vhost.poll_outputs(client.connection, true, &mut Vec::<Output>::new());
        assert_eq!(
            self.vhost.settle(client.channel, 0, true, Outcome::Ack),
            std::task::Poll::Ready(Ok(()))
        );
    }

    /// A whole call that goes well, and takes a millisecond
    fn round_trip(&mut self, server: Client, msg_id: &str, method: &str) {
        self.call_with("compute", msg_id, json!({"method": method}));
        self.ack(server);
        self.wait(1);
        self.reply(server, msg_id);
        self.ack(self.api_reader);
    }

    /// Ends the vhost's turn, and lets the observer catch up
    fn observe(&mut self) -> &Tracker {
        let bytes_max = if self.is_behind { 0 } else { self.budget.batch_bytes };
        let observations = self.vhost.effects().observations.drain(..);
        self.batch.add(self.now_ms * 1000, VHOST_ID, observations, bytes_max);
        self.vhost.effects().wakers.clear();
        self.tracker.handle_batch(&mut self.batch, self.now_ms * 1000);
        &self.tracker
    }

    fn wait(&mut self, ms: u64) {
        let until = self.now_ms + ms;
        while self.now_ms < until {
            self.observe();
            self.now_ms = self.vhost.poll_timeout().unwrap_or(until).clamp(self.now_ms + 1, until);
            self.vhost.begin_turn(self.now_ms, arneb_core::JournalPace::KeepingUp);
            self.vhost.handle_timeout();
        }
    }

    fn wait_out_the_timeout(&mut self) {
        self.wait(TIMEOUT_MS + 1);
    }

    /// Whatever `events` brings about is dropped
    fn unobserved(&mut self, events: impl FnOnce(&mut Self)) {
        self.observe();
        self.is_behind = true;
        events(self);
        self.observe();
        self.is_behind = false;
        self.wait(1);
    }

    fn why(&mut self, msg_id: &str) -> Explanation {
        self.observe().why(SCOPE, msg_id)
    }

    #[track_caller]
    fn assert_verdict(&mut self, msg_id: &str, verdict: Verdict, words: &str) {
        let why = self.why(msg_id);
        assert_eq!(why.verdict, verdict, "{why:#?}");
        assert!(format!("{} {}", why.summary, why.advice).contains(words), "{why:#?}");
        assert!(!format!("{why:?}").contains(SECRET));
    }

    fn methods(&mut self) -> Vec<MethodReport> {
        let tracker = self.observe();
        tracker.methods.report(SCOPE, tracker.now, None)
    }

    /// Calls, errors, timeouts and open calls of the busiest method
    fn counts(&mut self) -> [u64; 4] {
        let tally = &self.methods()[0].tally;
        [tally.calls, tally.errors, tally.timeouts, tally.open]
    }
}

fn connect(vhost: &mut Vhost, program: &str, pid: u32) -> Client {
    let connection = vhost.connect(Waker::noop().clone());
    let address = Some(([10, 0, 0, 1], 40_000).into());
    let party = Party { program: program.into(), pid: Some(pid), address, acks_casts_late: false };
    vhost.introduce(connection, party);
    Client { connection, channel: vhost.open_channel(connection, 1) }
}
