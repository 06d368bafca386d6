use arneb_amqp::Properties;
use arneb_core::{Listing, Party, QueueSpec};

use super::{Cloud, VHOST_ID};
use crate::Fault::{self, *};
use crate::Survey;
use crate::doctor::examine;

impl Cloud {
    #[track_caller]
    fn assert_findings(&mut self, expected: &[(Fault, &str)]) {
        let tracker = self.observe();
        let (complaints, now) = (tracker.complaints.recent(VHOST_ID, tracker.now), tracker.now);
        let (vhost, bindings) = (&self.vhost, Listing::collect(|it| self.vhost.list_bindings(it)));
        let survey = Survey {
            vhost: vhost.name().clone(),
            exchanges: Listing::collect(|it| vhost.list_exchanges(it)),
            queues: Listing::collect(|it| vhost.list_queues(it)),
            bindings: bindings.iter().flat_map(|it| it.iter().cloned()).collect(),
            consumers: Listing::collect(|it| vhost.list_consumers(None, it)),
            held: Listing::collect(|it| vhost.list_held(Survey::HELD_MS_MIN, it)),
        };
        let findings = examine(&survey, &complaints, now);
        assert_eq!(Vec::from_iter(findings.iter().map(|it| (it.fault, &*it.subject))), expected);
    }
}

#[test]
fn other_applications_and_idle_topics_are_no_fault() {
    let mut cloud = Cloud::new();
    let (server, worker) = (cloud.serve("compute"), cloud.connect("celery", 3));
    cloud.disconnect(server);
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
fn a_dead_server_leaves_a_topic_and_a_fanout_queue_unread() {
    let mut cloud = Cloud::new();
    let server = cloud.serve("compute");
    cloud.exchange("compute_fanout", "fanout");
    cloud.bound_queue("compute_fanout", "compute", "compute_fanout_1");
    cloud.consume(server, "compute_fanout_1");
    cloud.assert_findings(&[]);
    cloud.disconnect(server);
    cloud.cast(cloud.api, ["nova", "compute.host"], "build");
    cloud.wait(2000);
    cloud.assert_findings(&[(NoServer, "compute.host"), (OrphanedFanoutQueue, "compute_fanout_1")]);
}

#[test]
fn a_server_has_two_seconds_from_its_declare_to_its_consume() {
    let mut cloud = Cloud::new();
    cloud.wait(10_000);
    cloud.exchange("compute_fanout", "fanout");
    cloud.bound_queue("compute_fanout", "compute", "compute_fanout_1");
    cloud.wait(1999);
    cloud.assert_findings(&[]);
    cloud.wait(1);
    cloud.assert_findings(&[(OrphanedFanoutQueue, "compute_fanout_1")]);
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
    cloud.wait(2000);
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
