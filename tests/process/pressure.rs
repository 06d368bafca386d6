use std::process::Command;
use std::thread;
use std::time::Duration;

use arneb_amqp::Method;
use arneb_testing::{Client, Declare, Letter, Login};

use crate::harness::{Broker, eventually, number_of, numbered};

#[test]
fn a_consumer_that_settles_nothing_blocks_nobody_and_loses_nothing() {
    const COUNT: u64 = 3000;
    let mut broker = Broker::start_with(&["--memory-limit", "32MiB"]);
    let (mut publisher, mut hoarder) = (broker.client(), broker.client());
    hoarder.queue("q", &[]);
    hoarder.consume("q", "c", &[]);
    thread::scope(|scope| {
        scope.spawn(|| {
            (0..COUNT).for_each(|it| publisher.publish(Letter::to("q", &numbered(it, 32 << 10))));
            assert!(publisher.events_so_far().is_empty(), "it is never blocked");
        });
        (0..COUNT).for_each(|number| assert_eq!(number_of(&hoarder.delivery().body), number));
    });
    (2..COUNT).for_each(|tag| hoarder.ack(tag));
    hoarder.queue("synced", &[]);
    eventually("the rest has left the disk", || broker.segment_bytes() < 2 << 20);

    let left = broker.crash_and_restart().drain("q");
    assert!(left.iter().map(|reply| number_of(&reply.body)).eq([0, COUNT - 1]));
}

#[test]
fn a_wide_fanout_is_stored_once_and_survives_a_restart() {
    let mut broker = Broker::start_with(&["--backlog-memory", "1MiB"]);
    let mut client = broker.client();
    for queue in (0..200).map(|number| number.to_string()) {
        client.queue(&queue, &[]);
        client.bind(&queue, "amq.fanout", "");
    }
    client.select_confirms();
    for body in (0..30).map(|number| numbered(number, 100 << 10)) {
        assert!(client.publish_confirmed(Letter::to("", &body).via("amq.fanout")));
    }
    for restart in [Broker::crash_and_restart, Broker::restart] {
        client = restart(&mut broker);
        assert!(broker.segment_bytes() < 6 << 20);
    }
    let peeked = broker.api("queues/%2F/7/peek?count=30&truncate=16");
    assert_eq!(peeked[29]["payload"], "message 00000029");
    assert!(client.drain("199").iter().map(|reply| number_of(&reply.body)).eq(0..30));
}

#[test]
fn a_blocked_publisher_that_has_gone_gives_up_its_exclusive_queue() {
    let broker = Broker::start_with(&["--disk-free-limit", "1000TiB"]);
    let (mut gone, mut other) = (broker.client(), broker.client());
    gone.must(Declare { exclusive: true, ..Declare::default() }.queue("own"));
    // Until the socket is full, so that not even its end can arrive.
    gone.stream.set_write_timeout(Some(Duration::from_millis(200))).unwrap();
    while gone.try_publish([Letter::to("own", &[0; 64 << 10])]).is_ok() {}
    assert!(matches!(gone.event().unwrap().method(), Method::ConnectionBlocked { .. }));
    drop(gone);
    eventually("the queue is gone", || broker.api("queues") == serde_json::json!([]));
    other.queue("own", &[]);
}

#[test]
fn the_disk_alarm_blocks_only_those_who_publish() {
    let broker = Broker::start_with(&["--disk-free-limit", "1000TiB"]);
    let (mut publisher, mut other) = (broker.client(), broker.client());
    publisher.queue("q", &[]);
    publisher.fill("q", &["m"]);
    assert_eq!(
        publisher.event().unwrap().method(),
        Method::ConnectionBlocked { reason: "low on disk" }
    );
    assert!(other.get("q").is_none());
}

#[test]
fn a_consumer_that_does_not_read_leaves_the_backlog_on_disk() {
    let broker = Broker::start_with(&["--backlog-memory", "1MiB"]);
    let (mut stuck, mut client) = (broker.client(), broker.client());
    stuck.queue("slow", &[]);
    stuck.consume("slow", "c", &[]);
    client.queue("other", &[]);
    (0..4000).for_each(|number| {
        client.publish(Letter::to("slow", &numbered(number, 16 << 10)).transient())
    });

    client.fill("other", &["goes on"]);
    assert_eq!(client.drain_texts("other"), ["goes on"]);
    // The sockets' buffers take a few MiB.
    assert!(client.count("slow").unwrap() > 2500);
    assert!(!broker.files("segment").is_empty());
    (0..4000).for_each(|number| assert_eq!(number_of(&stuck.delivery().body), number));
}

#[test]
fn running_out_of_file_descriptors_refuses_new_connections_and_nothing_more() {
    let mut command = Command::new("sh");
    command.args(["-c", "ulimit -n 128 && exec \"$0\" \"$@\"", env!("CARGO_BIN_EXE_arneb")]);
    let broker = Broker::start_as(command, &["--backlog-memory", "1MiB"]);
    let mut client = broker.client();
    let crowd: Vec<_> =
        (0..200).map_while(|_| Client::connect_as(broker.amqp, Login::default()).ok()).collect();
    assert!((20..128).contains(&crowd.len()));
    broker.process.wait_for_log("refusing new connections");

    client.queue("q", &[]);
    (0..500).for_each(|number| client.publish(Letter::to("q", &numbered(number, 30_000))));
    client.sync();
    assert_eq!(broker.api("queues/%2F/q")["messages"], 500);
    assert_eq!(client.drain("q").len(), 500);

    drop(crowd);
    eventually("there is room again", || Client::connect_as(broker.amqp, Login::default()).is_ok());
}
