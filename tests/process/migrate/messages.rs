use std::collections::BTreeSet;
use std::fs;

use arneb_amqp::{ArrayBuf, Method, Properties, Value};
use arneb_testing::{Client, Declare, Letter, Login};
use rustix::process::Signal;

use super::{Pair, ctl};
use crate::harness::{Process, eventually, number_of, numbered};

const QUORUM: (&str, Value<'_>) = ("x-queue-type", Value::String(b"quorum"));
const NO_RETURNS: (&str, Value<'_>) = ("x-delivery-limit", Value::I32(0));

fn fill(client: &mut Client, queue: &str, count: u32) {
    (0..count).for_each(|it| client.publish(Letter::to(queue, &numbered(it.into(), 20))));
    assert_eq!(client.count(queue), Some(count));
}

/// The number of each message, and whether it is marked as redelivered
fn take_all(client: &mut Client, queue: &str) -> Vec<(u64, bool)> {
    let count = client.count(queue).unwrap();
    client.prefetch(u16::MAX);
    client.consume(queue, queue, &[]);
    (0..count)
        .map(|_| client.delivery())
        .map(|it| (number_of(&it.body), it.is_redelivered()))
        .collect()
}

#[test]
fn a_message_arrives_as_it_was_and_in_no_other_queue() {
    let (mut pair, mut old, _) = Pair::start();
    ctl(&pair.source, "add_user nova secret");
    ctl(&pair.source, "set_permissions nova .* .* .*");
    for queue in ["work", "audit"] {
        old.queue(queue, &[]);
        old.bind(queue, "amq.direct", &format!("to-{queue}"));
    }
    let copies = ArrayBuf::from_iter(["to-audit".into()]);
    let headers = [("CC", Value::Array(copies.as_array())), ("n", Value::I16(7))];
    let properties = Properties {
        user_id: Some(b"nova"),
        expiration: Some(b"600000"),
        timestamp: Some(5),
        delivery_mode: Some(Properties::PERSISTENT),
        ..Properties::default()
    };
    let login = Login { user: "nova", password: "secret", ..Login::default() };
    let mut nova = Client::connect_as(pair.source.amqp, login).unwrap();
    nova.publish(Letter {
        properties,
        ..Letter::to("to-work", "body").via("amq.direct").with_headers(&headers)
    });
    let twin = nova.drain("audit").remove(0);

    pair.run(&[]).assert(0, &["Moved 1 message "]);
    let mut new = pair.target.crash_and_restart();
    let moved = new.drain("work").remove(0);
    let Method::BasicGetOk { exchange, routing_key, .. } = moved.method() else { panic!() };
    assert_eq!([exchange, routing_key], [&b"amq.direct"[..], b"to-work"]);
    assert_eq!((moved.properties(), moved.text()), (twin.properties(), "body"));
    assert_eq!([old.count("work"), new.count("audit")], [Some(0), Some(0)]);
}

#[test]
fn every_kind_of_queue_keeps_its_order_and_stays_at_the_source() {
    let (pair, mut old, mut new) = Pair::start();
    old.queue("classic", &[]);
    old.queue("quorum", &[QUORUM]);
    old.queue("single", &[QUORUM, ("x-single-active-consumer", Value::Bool(true))]);
    old.queue("..", &[QUORUM, NO_RETURNS]);
    old.must(Declare { auto_delete: true, ..Declare::default() }.queue("auto-delete"));
    let queues =
        [("classic", 2500), ("quorum", 1200), ("single", 5), ("..", 5), ("auto-delete", 1200)];
    queues.iter().for_each(|&(queue, count)| fill(&mut old, queue, count));

    pair.run(&[]).assert(0, &["Moved 4910 messages"]);
    pair.run(&[]).assert(0, &["Moved 0 messages"]);
    for (queue, count) in queues {
        assert_eq!(old.count(queue), Some(0), "{queue}");
        assert!(
            take_all(&mut new, queue).into_iter().eq((0..count.into()).map(|it| (it, false))),
            "{queue}"
        );
    }
}

#[test]
fn what_a_queue_at_the_target_has_no_room_for_stays_untouched_at_the_source() {
    let (pair, mut old, mut new) = Pair::start();
    for (client, bodies) in [(&mut old, &["a", "b", "c"][..]), (&mut new, &["own"])] {
        client.queue("q", &[("x-max-length", Value::I32(3))]);
        client.fill("q", bodies);
    }
    pair.run(&[])
        .assert(1, &["Moved 2 messages", "left: queue 'q' in vhost '/': the queue is full"]);
    assert_eq!(new.drain_texts("q"), ["own", "a", "b"]);
    pair.run(&[]).assert(0, &[]);
    let last = new.drain("q").remove(0);
    assert_eq!((last.text(), last.is_redelivered()), ("c", false));
}

#[test]
fn a_message_over_the_targets_limits_for_publishers_moves_too() {
    let (pair, mut old, mut new) = Pair::start_with(&["--max-message-size", "1KiB"]);
    let large = "b".repeat(9 << 20);
    old.queue("q", &[QUORUM, NO_RETURNS]);
    old.fill("q", &["a", &large, "c"]);
    pair.run(&[]).assert(0, &["Moved 3 messages"]);
    assert!(new.drain_texts("q") == ["a", &large, "c"]);
}

#[test]
fn no_message_goes_back_to_a_quorum_queue_for_a_limit_in_bytes() {
    let (pair, mut old, mut new) = Pair::start();
    for (client, bodies) in [(&mut old, &["aaaa", "bbbb"][..]), (&mut new, &["own one"])] {
        for overflow in ["drop-head", "reject-publish"] {
            let limit = ("x-max-length-bytes", Value::I32(10));
            client.queue(overflow, &[QUORUM, NO_RETURNS, limit, ("x-overflow", overflow.into())]);
            client.fill(overflow, bodies);
        }
    }
    pair.run(&[]).assert(1, &["left: queue 'drop-head'", "may not fit in the 3 bytes"]);
    assert_eq!(new.drain_texts("reject-publish"), ["own one", "aaaa", "bbbb"]);
    assert_eq!(new.drain_texts("drop-head"), ["own one"]);
    new.fill("drop-head", &["2b"]);
    pair.run(&[]).assert(0, &[]);
    assert_eq!(new.drain_texts("drop-head"), ["2b", "aaaa", "bbbb"]);
}

#[test]
fn a_queue_that_would_keep_less_at_the_target_is_left_alone() {
    let (pair, mut old, mut new) = Pair::start_with(&["--relaxed-redeclaration"]);
    let durable = || Declare { durable: true, ..Declare::default() };
    ["transient", "auto-delete", "stream"].iter().for_each(|it| _ = old.must(durable().queue(it)));
    old.queue("classic", &[QUORUM]);
    new.must(Declare::default().queue("transient"));
    new.must(Declare { auto_delete: true, ..durable() }.queue("auto-delete"));
    new.queue("stream", &[("x-queue-type", "stream".into())]);
    new.must(durable().queue("classic"));
    let queues = ["transient", "auto-delete", "stream", "classic"];
    queues.iter().for_each(|queue| old.fill(queue, &["a"]));

    let said = pair.run(&[]);
    for queue in queues {
        said.assert(
            1,
            &[&format!("left: queue '{queue}' in vhost '/': the queue at the target is")],
        );
        assert!(!old.drain(queue)[0].is_redelivered(), "{queue}");
    }
}

#[test]
fn a_queue_is_left_to_its_consumers_until_they_have_gone() {
    let (pair, mut old, mut new) = Pair::start();
    old.queue("q", &[]);
    old.fill("q", &["a", "b"]);
    old.prefetch(1);
    old.consume("q", "c", &[]);
    pair.run(&[]).assert(1, &["left: 1 message of queue 'q' in vhost '/': it has consumers"]);
    assert_eq!(new.count("q"), Some(0));
    old.close();
    pair.run(&[]).assert(0, &[]);
    assert_eq!(new.drain_texts("q"), ["a", "b"]);
}

/// Stops a run in its middle with `upset`, and returns what the target has after the next
fn move_despite(upset: impl FnOnce(&mut Pair, &mut Process)) -> Vec<(u64, bool)> {
    const COUNT: u32 = 20_000;
    let (mut pair, mut old, mut new) = Pair::start();
    old.queue("q", &[QUORUM]);
    fill(&mut old, "q", COUNT);
    let mut run = Process::spawn(&mut pair.command());
    eventually("some have moved", || new.count("q").is_some_and(|count| count > 1));
    upset(&mut pair, &mut run);
    eventually("its consumer has gone", || pair.source.api("consumers")[0].is_null());
    assert!(old.count("q") > Some(0), "it was done too soon");

    pair.run(&[]).assert(0, &[]);
    let (all, mut seen) = (take_all(&mut pair.target.client(), "q"), BTreeSet::new());
    let is_first = |&&(number, is_marked): &&(u64, bool)| {
        let is_first = seen.insert(number);
        assert!(is_first || is_marked, "{number} came twice with no mark");
        is_first
    };
    assert!(all.iter().filter(is_first).map(|it| it.0).eq(0..COUNT.into()));
    all
}

#[test]
fn nothing_is_lost_when_a_run_is_killed() {
    move_despite(|_, run| _ = run.stop_with(Signal::KILL));
}

#[test]
fn nothing_is_lost_when_the_target_is_killed() {
    move_despite(|pair, run| {
        pair.target.kill();
        assert_eq!(run.wait().code(), Some(1));
        pair.target.start_again();
    });
}

#[test]
fn an_interrupted_run_gives_nothing_back_and_shows_no_password_in_ps() {
    let all = move_despite(|_, run| {
        let line = fs::read_to_string(format!("/proc/{}/cmdline", run.id())).unwrap();
        assert!(line.contains("migrate") && !line.contains("guest"), "{line}");
        assert_eq!(run.stop_with(Signal::INT).code(), Some(1));
        run.wait_for_log("interrupted");
    });
    assert!(all.iter().all(|&(_, is_marked)| !is_marked));
}
