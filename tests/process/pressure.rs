use std::process::Command;
use std::thread;

use arneb_amqp::Method;
use arneb_testing::{Client, Letter, Login};

use crate::harness::{Broker, number_of, numbered};

#[test]
fn the_memory_alarm_blocks_publishers_and_clears_as_consumers_go_on() {
    const COUNT: u64 = 3000;
    let mut broker = Broker::start_with(&["--memory-limit", "32MiB"]);
    let (mut publisher, mut hoarder) = (broker.client(), broker.client());
    hoarder.queue("q", &[]);
    hoarder.consume("q", "c", &[]);
    let mut listener = Client::new(publisher.stream.try_clone().unwrap());

    thread::scope(|scope| {
        scope.spawn(|| {
            (0..COUNT)
                .for_each(|number| publisher.publish(Letter::to("q", &numbered(number, 32 << 10))))
        });
        // Unacknowledged messages cannot be spilled, so they are what fills the memory.
        let (sender, tags) = std::sync::mpsc::channel();
        let mut acker = Client::new(hoarder.stream.try_clone().unwrap());
        acker.channel = 1;
        scope.spawn(move || {
            for number in 0..COUNT {
                let delivery = hoarder.delivery();
                assert_eq!(number_of(&delivery.body), number);
                _ = sender.send(delivery.tag());
            }
        });
        assert_eq!(
            listener.event().unwrap().method(),
            Method::ConnectionBlocked { reason: "low on memory" }
        );
        tags.iter().take(COUNT as usize - 1).for_each(|tag| acker.ack(tag));
        assert_eq!(listener.event().unwrap().method(), Method::ConnectionUnblocked);
    });

    // The last one was never acknowledged, and it alone is left once the connection has gone.
    let mut client = broker.client();
    client.consume("q", "c", &[]);
    assert_eq!(number_of(&client.delivery().body), COUNT - 1);
    client.sync();
    assert_eq!(broker.crash_and_restart().count("q"), Some(1));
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
    crate::harness::eventually("there is room again", || {
        Client::connect_as(broker.amqp, Login::default()).is_ok()
    });
}
