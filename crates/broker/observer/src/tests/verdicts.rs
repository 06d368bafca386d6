use arneb_amqp::{Properties, TableBuf, Value};
use arneb_core::Outcome;
use arneb_oslo::Compression;
use arneb_oslo::envelope::{CONTENT_TYPE, seal};
use serde_json::json;

use super::{Client, Cloud, TIMEOUT_MS};
use crate::Verdict::*;
use crate::VhostId;

/// A cloud in which a server has acknowledged the call `1`
fn accepted() -> (Cloud, Client) {
    let mut cloud = Cloud::new();
    let server = cloud.serve("compute");
    cloud.call("compute.host", "1");
    cloud.ack(server);
    (cloud, server)
}

#[test]
fn a_call_is_pending_until_it_is_answered() {
    let (mut cloud, server) = accepted();
    cloud.wait(250);
    cloud.assert_verdict("1", Pending, "nova-compute (pid 2 on 10.0.0.1) is working on it");
    assert_eq!(cloud.counts(), [1, 0, 0, 1]);

    cloud.reply(server, "1");
    cloud.ack(cloud.api_reader);
    cloud.wait_out_the_timeout();
    cloud.assert_verdict("1", Answered, "answered in 250 ms");
    assert_eq!(cloud.counts(), [1, 0, 0, 0]);
    assert_eq!(cloud.methods()[0].topic, "compute");
}

#[test]
fn an_exception_is_an_answer_and_an_error() {
    let (mut cloud, server) = accepted();
    cloud.reply_with(server, "1", Some("InstanceNotFound"), true);
    cloud.ack(cloud.api_reader);
    cloud.assert_verdict("1", Answered, "with the exception InstanceNotFound");
    assert_eq!(cloud.counts(), [1, 1, 0, 0]);
}

#[test]
fn a_call_to_a_key_that_nobody_bound_is_unroutable() {
    let mut cloud = Cloud::new();
    cloud.call("compute.typo", "1");
    cloud.assert_verdict("1", Unroutable, "'compute.typo' on the exchange 'nova'");
    cloud.wait_out_the_timeout();
    assert_eq!(cloud.counts(), [1, 0, 1, 0]);
}

#[test]
fn a_call_that_expires_with_no_consumer_says_since_when() {
    let mut cloud = Cloud::new();
    let server = cloud.serve("compute");
    cloud.wait(1000);
    cloud.disconnect(server);
    cloud.wait(5000);
    cloud.call("compute", "1");
    cloud.wait_out_the_timeout();
    cloud.assert_verdict("1", ExpiredInQueue, "no consumer since 2027-01-15T08:00:01.000Z");
}

#[test]
fn a_call_that_expires_behind_others_says_how_many() {
    let mut cloud = Cloud::new();
    let server = cloud.connect("nova-compute", 2);
    cloud.vhost.set_prefetch(server.channel, 1, false);
    cloud.serve_as(server, "compute");
    (0..8).for_each(|_| cloud.cast(cloud.api, ["nova", "compute"], "build"));
    cloud.call("compute", "1");
    cloud.wait_out_the_timeout();
    cloud.assert_verdict("1", ExpiredInQueue, "a backlog of 7 messages for 1 consumer");
}

#[test]
fn a_purged_call_is_not_left_pending() {
    let mut cloud = Cloud::new();
    cloud.bound_queue("nova", "compute", "compute");
    cloud.call("compute", "1");
    assert!(cloud.vhost.purge_queue(None, "compute", &mut 0, std::task::Waker::noop()).is_ready());
    cloud.assert_verdict("1", ExpiredInQueue, "purged or deleted");
}

#[test]
fn a_frozen_server_is_to_blame_even_once_it_is_killed() {
    let mut cloud = Cloud::new();
    let server = cloud.serve("compute");
    cloud.call("compute", "1");
    cloud.wait_out_the_timeout();
    cloud.assert_verdict(
        "1",
        NotAcked,
        "nova-compute (pid 2 on 10.0.0.1), which never acknowledged",
    );
    cloud.disconnect(server);
    cloud.assert_verdict("1", NotAcked, "frozen or cut off");
}

#[test]
fn a_call_that_is_given_back_is_followed_to_the_next_server() {
    let mut cloud = Cloud::new();
    let first = cloud.serve("compute");
    cloud.call("compute", "1");
    cloud.disconnect(first);
    let second = cloud.connect("nova-compute", 3);
    cloud.serve_as(second, "compute");
    cloud.ack(second);
    cloud.wait_out_the_timeout();
    cloud.assert_verdict("1", NoReply, "nova-compute (pid 3");
}

#[test]
fn a_server_that_gets_a_call_after_its_deadline_is_not_to_blame() {
    let mut cloud = Cloud::new();
    let frozen = cloud.serve("compute");
    cloud.bound_queue("nova", "idle", "idle");
    cloud.call_with("compute", "held", json!({"_timeout": 4}));
    cloud.call_with("idle", "queued", json!({"_timeout": 4}));
    cloud.wait(5000);
    cloud.disconnect(frozen);
    let healthy = cloud.connect("nova-compute", 3);
    cloud.serve_as(healthy, "compute");
    cloud.serve_as(healthy, "idle");
    cloud.ack(healthy);
    for _before_and_after_the_replies in 0..2 {
        cloud.wait(1);
        cloud.assert_verdict("held", NotAcked, "nova-compute (pid 2");
        cloud.assert_verdict("queued", ExpiredInQueue, "no consumer since");
        ["held", "queued"].iter().for_each(|id| cloud.reply(healthy, id));
    }
}

#[test]
fn a_rejected_call_was_not_acknowledged() {
    let mut cloud = Cloud::new();
    let server = cloud.serve("compute");
    cloud.call("compute", "1");
    assert_eq!(
        cloud.vhost.settle(server.channel, 1, false, Outcome::Reject),
        std::task::Poll::Ready(Ok(()))
    );
    cloud.assert_verdict("1", NotAcked, "rejected it");
}

#[test]
fn a_server_is_gone_only_if_it_left_before_the_deadline() {
    let (mut cloud, server) = accepted();
    cloud.wait_out_the_timeout();
    cloud.call("compute", "2");
    cloud.ack(server);
    cloud.wait(3000);
    cloud.disconnect(server);
    cloud.wait_out_the_timeout();
    cloud.assert_verdict("1", NoReply, "gave up after 60 s");
    cloud.assert_verdict("2", ServerGone, "closed 3 s after");
}

#[test]
fn calls_from_before_a_restart_count_among_a_servers_open_calls() {
    for (has_reply_queue, words) in [
        (true, "That server had 2 other calls open."),
        (false, "retrying replies to missing reply queues, and had 2 other calls open."),
    ] {
        let mut cloud = Cloud::new();
        cloud.bound_queue("nova", "compute", "compute");
        cloud.unobserved(|cloud| ["a", "b", "c"].iter().for_each(|id| cloud.call("compute", id)));
        cloud.vhost.start(true);
        let server = cloud.serve("compute");
        cloud.call("compute", "1");
        cloud.ack(server);
        if !has_reply_queue {
            cloud.vhost.delete_queue(None, "reply_api", false, false).unwrap();
        }
        (0..2).for_each(|_| cloud.reply(server, "a"));
        cloud.wait_out_the_timeout();
        cloud.assert_verdict("1", NoReply, words);
    }
}

#[test]
fn no_reply_counts_the_other_calls_and_a_late_reply_gives_the_true_time() {
    let (mut cloud, server) = accepted();
    ["2", "3", "4"].iter().for_each(|id| cloud.call("compute", id));
    cloud.ack(server);
    cloud.reply(server, "4");
    cloud.ack(cloud.api_reader);
    cloud.wait(75_000);
    cloud.assert_verdict("1", NoReply, "had 2 other calls open");

    cloud.reply(server, "1");
    cloud.assert_verdict("1", LateReply, "answered after 75 s, but the caller gave up after 60 s");
    assert_eq!(cloud.counts(), [4, 0, 3, 0]);
    assert_eq!(cloud.methods()[0].latency_ms.unwrap().max, 75_000.0);
}

#[test]
fn a_monitored_call_lives_on_its_keep_alives() {
    let mut cloud = Cloud::new();
    let server = cloud.serve("compute");
    cloud.call_with("compute", "1", json!({"_timeout": 4}));
    cloud.ack(server);
    for _ in 0..5 {
        cloud.wait(2000);
        cloud.reply_with(server, "1", None, false);
    }
    cloud.wait(4000);
    cloud.assert_verdict("1", Pending, "");
    cloud.wait(1);
    cloud.reply_with(server, "1", None, false);
    cloud.assert_verdict("1", NoReply, "gave up after 14 s");
}

#[test]
fn a_reply_is_unroutable_until_its_queue_is_back() {
    let (mut cloud, server) = accepted();
    cloud.vhost.delete_queue(None, "reply_api", false, false).unwrap();
    cloud.reply(server, "1");
    cloud.assert_verdict("1", ReplyUnroutable, "is gone: 'reply_api'");

    cloud.queue("reply_api");
    cloud.reply(server, "1");
    cloud.assert_verdict("1", ReplyUnroutable, "nobody was reading");
    cloud.consume(cloud.api_reader, "reply_api");
    cloud.assert_verdict("1", Answered, "");
    assert_eq!(cloud.methods()[0].tally.histogram.counts.iter().sum::<u64>(), 1);
}

#[test]
fn a_reply_that_its_caller_never_acknowledges_is_unread() {
    let (mut cloud, server) = accepted();
    cloud.reply(server, "1");
    cloud.wait_out_the_timeout();
    cloud.assert_verdict("1", ReplyUnroutable, "frozen or cut off");
    assert_eq!(cloud.counts(), [1, 0, 1, 0]);
}

#[test]
fn a_reply_that_another_process_takes_is_misdelivered() {
    let (mut cloud, server) = accepted();
    let twin = cloud.connect("nova-api", 9);
    cloud.consume(twin, "reply_api");
    cloud.call("compute", "2");
    ["1", "2"].iter().for_each(|id| cloud.reply(server, id));
    cloud.ack(cloud.api_reader);
    cloud.wait_out_the_timeout();
    cloud.assert_verdict("1", Answered, "");
    cloud.assert_verdict("2", ReplyMisdelivered, "nova-api (pid 9 on 10.0.0.1) took the reply");
    assert_eq!(cloud.counts(), [2, 0, 1, 0]);
}

#[test]
fn a_call_that_is_published_again_counts_once() {
    let (mut cloud, server) = accepted();
    cloud.wait(TIMEOUT_MS / 2);
    cloud.call("compute.host", "1");
    cloud.ack(server);
    cloud.wait(TIMEOUT_MS - 1);
    cloud.reply(server, "1");
    cloud.ack(cloud.api_reader);
    cloud.assert_verdict("1", Answered, "");
    assert_eq!(cloud.counts(), [1, 0, 0, 0]);
}

#[test]
fn an_eavesdropping_queue_does_not_stand_in_for_the_servers() {
    let mut cloud = Cloud::new();
    for name in 0..10 {
        cloud.bound_queue("nova", "#", &format!("audit-{name}"));
    }
    cloud.serve("compute");
    cloud.call("compute", "1");
    cloud.wait_out_the_timeout();
    cloud.assert_verdict("1", NotAcked, "nova-compute");
}

#[test]
fn a_compressed_reply_is_read_and_one_that_cannot_be_leaves_doubt() {
    let (mut cloud, server) = accepted();
    cloud.call("compute", "2");
    let body = seal(r#"{"failure": null, "ending": true, "_msg_id": "1"}"#);
    for name in [Compression::Gzip.header(), "application/zstd"] {
        let headers: TableBuf = [("compression", Value::from(name))].into_iter().collect();
        let (content_type, headers) = (Some(CONTENT_TYPE.as_bytes()), Some(headers.as_table()));
        let properties = Properties { content_type, headers, ..Properties::default() };
        cloud.publish_body(
            server,
            ["", "reply_api"],
            &properties,
            &Compression::Gzip.deflate(&body),
        );
        cloud.ack(cloud.api_reader);
    }
    cloud.assert_verdict("1", Answered, "");
    cloud.assert_verdict("2", Unknown, "missed some traffic");
}

#[test]
fn an_unreadable_reply_leaves_doubt_only_where_it_could_be_the_answer() {
    let (mut cloud, server) = accepted();
    cloud.call_with("compute", "elsewhere", json!({"_reply_q": "reply_other"}));
    cloud.call("compute", "answered");
    cloud.ack(server);
    let headers: TableBuf = [("compression", Value::from("junk"))].into_iter().collect();
    let (content_type, headers) = (Some(CONTENT_TYPE.as_bytes()), Some(headers.as_table()));
    let properties = Properties { content_type, headers, ..Properties::default() };
    cloud.observe();

    cloud.publish_body(server, ["", "reply_api"], &properties, b"junk");
    let in_another_vhost = cloud.vhost.effects().observations.drain(..);
    cloud.batch.add(cloud.now_ms * 1000, VhostId(2), in_another_vhost, usize::MAX);
    cloud.assert_verdict("1", Pending, "");
    assert_eq!(cloud.tracker.dropped_count, 1);

    cloud.publish_body(server, ["", "reply_api"], &properties, b"junk");
    cloud.reply(server, "answered");
    cloud.ack(cloud.api_reader);
    cloud.wait_out_the_timeout();
    cloud.assert_verdict("1", Unknown, "missed some traffic");
    cloud.assert_verdict("elsewhere", NoReply, "");
    cloud.assert_verdict("answered", Answered, "");
    assert_eq!(cloud.counts(), [3, 0, 1, 0]);
}

#[test]
fn a_gap_leaves_only_the_verdicts_that_it_cannot_have_changed() {
    let (mut cloud, server) = accepted();
    cloud.call("nowhere", "2");
    cloud.unobserved(|cloud| cloud.reply(server, "1"));
    cloud.call("compute", "3");
    cloud.wait_out_the_timeout();
    cloud.assert_verdict("1", Unknown, "missed some traffic");
    cloud.assert_verdict("2", Unroutable, "");
    cloud.assert_verdict("3", NotAcked, "");
    assert_eq!((cloud.counts()[2], cloud.why("1").window.dropped), (1, 2));
}

#[test]
fn a_call_in_another_vhost_is_unknown() {
    let (mut cloud, _) = accepted();
    let why = cloud.observe().why(&[(VhostId(2), "other")], "1");
    assert!(why.verdict == Unknown && why.call.is_none());
    assert!(why.summary.contains("every call since 2027-01-15T08:00:00.000Z"), "{why:?}");
}
