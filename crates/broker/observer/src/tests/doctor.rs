use arneb_amqp::{Properties, TableBuf, Value};
use arneb_core::{ConsumerSpec, Listing, Party, QueueSpec};
use serde_json::json;

use super::{Client, Cloud, VHOST_ID};
use crate::Fault::{self, *};
use crate::Survey;
use crate::doctor::examine;

const GRACE_MS: u64 = 25_000;

impl Cloud {
    fn read_fanout(&mut self, server: Client, queue: &str) {
        self.exchange("compute_fanout", "fanout");
        self.bound_queue("compute_fanout", "compute", queue);
        self.consume(server, queue);
    }

    /// A call that its caller gives up on after a second
    fn call_in_vain(&mut self, key: &str, msg_id: &str, acknowledger: Option<Client>) {
        let payload = json!({"method": "reboot", "_msg_id": msg_id, "_reply_q": "reply_api"});
        self.publish(self.api, ["nova", key], Some(1000), &payload);
        acknowledger.into_iter().for_each(|server| self.ack(server));
        self.wait(1001);
    }

    #[track_caller]
    fn assert_findings(&mut self, expected: &[(Fault, &str)]) {
        let history = self.observe().history(VHOST_ID);
        let (vhost, bindings) = (&self.vhost, Listing::collect(|it| self.vhost.list_bindings(it)));
        let survey = Survey {
            vhost: vhost.name().clone(),
            exchanges: Listing::collect(|it| vhost.list_exchanges(it)),
            queues: Listing::collect(|it| vhost.list_queues(it)),
            bindings: bindings.iter().flat_map(|it| it.iter().cloned()).collect(),
            consumers: Listing::collect(|it| vhost.list_consumers(None, it)),
            held: Listing::collect(|it| vhost.list_held(Survey::HELD_MS_MIN, it)),
        };
        let findings = examine(&survey, &history);
        assert_eq!(Vec::from_iter(findings.iter().map(|it| (it.fault, &*it.subject))), expected);
    }
}

#[test]
fn other_applications_are_no_fault() {
    let mut cloud = Cloud::new();
    let worker = cloud.connect("celery", 3);
    for (key, queue) in [("orders", "orders"), ("app.error", "logs"), ("jobs", "jobs")] {
        cloud.bound_queue("amq.topic", key, queue);
        cloud.publish_body(
            worker,
            ["amq.topic", key],
            &Properties::default(),
            b"{\"method\": \"m\"}",
        );
    }
    cloud.consume(worker, "jobs");
    cloud.exchange("backup_fanout", "fanout");
    cloud.cast(cloud.api, ["backup_fanout", ""], "publish_capabilities");
    cloud.wait(400_000);
    cloud.assert_findings(&[]);
}

#[test]
fn a_dead_host_is_named_even_if_nothing_is_sent_to_it() {
    let mut cloud = Cloud::new();
    let server = cloud.serve("compute");
    cloud.read_fanout(server, "compute_fanout_1");
    cloud.disconnect(server);
    cloud.wait(GRACE_MS - 1);
    cloud.assert_findings(&[]);
    cloud.wait(1);
    cloud.assert_findings(&[(NoServer, "compute.host")]);

    cloud.cast(cloud.api, ["nova", "compute"], "build");
    cloud.cast(cloud.api, ["compute_fanout", ""], "refresh");
    cloud.assert_findings(&[
        (NoServer, "compute"),
        (NoServer, "compute.host"),
        (OrphanedFanoutQueue, "compute_fanout_1"),
    ]);
}

#[test]
fn a_restart_is_no_fault_and_neither_is_its_orphan_until_that_grows_large() {
    let mut cloud = Cloud::new();
    let server = cloud.serve("compute");
    cloud.read_fanout(server, "compute_fanout_1");
    cloud.call("compute", "lost");
    cloud.ack(server);
    cloud.disconnect(server);
    cloud.cast(cloud.api, ["nova", "compute.host"], "build");
    cloud.wait(GRACE_MS - 1);
    cloud.assert_findings(&[]);

    let server = cloud.serve("compute");
    cloud.read_fanout(server, "compute_fanout_2");
    for (count, expected) in [(1000, &[][..]), (1, &[(OrphanedFanoutQueue, "compute_fanout_1")])] {
        (0..count).for_each(|_| cloud.cast(cloud.api, ["compute_fanout", ""], "refresh"));
        (0..2).for_each(|_| cloud.ack(server));
        cloud.wait(100_000);
        cloud.assert_findings(expected);
    }
}

#[test]
fn servers_have_the_same_time_to_come_back_to_a_new_leader() {
    let mut cloud = Cloud::new();
    let server = cloud.serve("compute");
    cloud.wait(100_000);
    cloud.disconnect(server);
    cloud.cast(cloud.api, ["nova", "compute.host"], "build");
    cloud.wait(10_000);
    cloud.vhost.start(false);
    cloud.wait(GRACE_MS - 1);
    cloud.assert_findings(&[]);
    cloud.wait(1);
    cloud.assert_findings(&[(NoServer, "compute.host")]);
}

#[test]
fn a_stopped_server_is_named_as_soon_as_a_call_to_it_has_timed_out() {
    let mut cloud = Cloud::new();
    let server = cloud.serve("compute");
    cloud.disconnect(server);
    cloud.call_in_vain("compute", "1", None);
    cloud.assert_findings(&[(NoServer, "compute")]);

    let server = cloud.serve("compute");
    cloud.wait(1000);
    cloud.assert_findings(&[]);
    cloud.disconnect(server);
    cloud.assert_findings(&[]);
}

#[test]
fn a_stuck_server_is_named_until_it_answers_or_is_restarted() {
    let cures: [fn(&mut Cloud, Client); 3] = [
        |cloud, server| cloud.round_trip(server, "3", "ping"),
        |cloud, server| {
            cloud.reply(server, "1");
            cloud.ack(cloud.api_reader);
            cloud.assert_findings(&[(CallsTimeOut, "compute")]);
            cloud.wait(10_000);
        },
        |cloud, server| {
            cloud.disconnect(server);
            let successor = cloud.connect("nova-compute", 3);
            cloud.serve_as(successor, "compute");
        },
    ];
    for cure in cures {
        let mut cloud = Cloud::new();
        let server = cloud.serve("compute");
        cloud.call_in_vain("compute", "1", Some(server));
        cloud.assert_findings(&[]);
        cloud.call_in_vain("compute", "2", Some(server));
        cloud.assert_findings(&[(CallsTimeOut, "compute")]);
        cure(&mut cloud, server);
        cloud.assert_findings(&[]);
    }
}

#[test]
fn a_server_that_answers_nothing_is_named_before_its_calls_time_out() {
    for sends_keep_alives in [false, true] {
        let mut cloud = Cloud::new();
        let server = cloud.serve("compute");
        ["1", "2", "3"].iter().for_each(|id| cloud.call("compute", id));
        cloud.ack(server);
        cloud.wait(19_999);
        cloud.assert_findings(&[]);
        if sends_keep_alives {
            cloud.reply_with(server, "1", None, false);
        }
        cloud.wait(1);
        cloud.assert_findings(if sends_keep_alives { &[] } else { &[(CallsTimeOut, "compute")] });
    }
}

#[test]
fn calls_to_a_topic_that_has_no_queue_are_named_until_it_has_one() {
    let mut cloud = Cloud::new();
    ["1", "2"].iter().for_each(|id| cloud.call_in_vain("compute", id, None));
    cloud.assert_findings(&[(CallsTimeOut, "compute")]);
    cloud.serve("compute");
    cloud.assert_findings(&[]);
}

#[test]
fn a_consumer_that_waits_past_the_end_of_a_stream_is_named_until_the_stream_gets_there() {
    let mut cloud = Cloud::new();
    let arguments = TableBuf::from_iter([("x-queue-type", "stream".into())]);
    let stream = QueueSpec { name: "s".into(), durable: true, arguments, ..Default::default() };
    cloud.vhost.declare_queue(None, stream, false).unwrap();
    let arguments = TableBuf::from_iter([("x-stream-offset", Value::I64(1))]);
    let spec = ConsumerSpec { queue: "s".into(), tag: "s".into(), arguments, ..Default::default() };
    cloud.vhost.set_prefetch(cloud.api.channel, 1, false);
    cloud.vhost.consume(cloud.api.channel, spec).unwrap();
    cloud.assert_findings(&[(StreamOffsetPastEnd, "s")]);
    cloud.cast(cloud.api, ["", "s"], "missed");
    cloud.assert_findings(&[]);
}

#[test]
fn a_server_that_takes_a_break_is_still_a_server() {
    let mut cloud = Cloud::new();
    let server = cloud.serve("compute");
    cloud.vhost.cancel(server.channel, "compute");
    cloud.cast(cloud.api, ["nova", "compute"], "build");
    cloud.assert_findings(&[]);
    cloud.wait(300_000);
    cloud.assert_findings(&[(NoServer, "compute")]);
}

#[test]
fn notifications_pile_up_in_the_senders_queue_and_in_an_abandoned_pool() {
    let mut cloud = Cloud::new();
    for queue in ["events.info", "billing"] {
        cloud.bound_queue("nova", "events.info", queue);
    }
    cloud.publish_body(cloud.api, ["nova", "events.info"], &Properties::default(), b"{}");
    cloud.wait(GRACE_MS);
    cloud
        .assert_findings(&[(UnreadNotifications, "billing"), (UnreadNotifications, "events.info")]);
    cloud.consume(cloud.api_reader, "billing");
    cloud.assert_findings(&[(UnreadNotifications, "events.info")]);
}

#[test]
fn a_consumer_is_frozen_unless_it_is_known_to_acknowledge_late() {
    let mut cloud = Cloud::new();
    let (python, rust) = (cloud.serve("compute"), cloud.serve("volume"));
    cloud.vhost.introduce(rust.connection, Party { acks_casts_late: true, ..Party::default() });
    ["compute", "compute", "volume"]
        .iter()
        .for_each(|key| cloud.cast(cloud.api, ["nova", key], "build"));
    cloud.wait(4999);
    cloud.assert_findings(&[]);
    cloud.wait(1);
    cloud.assert_findings(&[(FrozenConsumer, "compute")]);
    cloud.ack(python);
    cloud.assert_findings(&[]);
}

#[test]
fn a_reply_queue_can_be_missing_or_shared() {
    let mut cloud = Cloud::new();
    let (server, twin) = (cloud.serve("compute"), cloud.connect("nova-api", 9));
    cloud.vhost.delete_queue(None, "reply_api", false, false).unwrap();
    cloud.reply(server, "1");
    cloud.assert_findings(&[(MissingReplyQueue, "reply_api")]);
    cloud.queue("reply_api");
    [cloud.api_reader, twin].into_iter().for_each(|client| cloud.consume(client, "reply_api"));
    cloud.assert_findings(&[(SharedReplyQueue, "reply_api")]);
}

#[test]
fn unroutable_casts_and_clashes_are_findings_until_they_stop() {
    let mut cloud = Cloud::new();
    cloud.cast(cloud.api, ["nova", "compute"], "build");
    cloud.assert_findings(&[(UnroutableCasts, "compute")]);

    cloud.serve("compute");
    let durable = QueueSpec { name: "compute".into(), durable: true, ..Default::default() };
    let refusal = cloud.vhost.declare_queue(None, durable, false).unwrap_err();
    cloud.vhost.observe_refusal(cloud.api.connection, &refusal);
    cloud.assert_findings(&[(QueueModeMismatch, "compute")]);
    cloud.wait(600_000);
    cloud.assert_findings(&[]);
}
