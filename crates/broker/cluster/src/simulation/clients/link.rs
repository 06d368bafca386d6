//! Many clients on the one link from a follower to the leader.

use arneb_amqp::Method;
use arneb_testing::{Declare, Letter};

use super::{Story, consume_without_ack};

const KIB: usize = 1024;

#[test]
fn a_consumer_that_does_not_read_holds_up_no_other_and_leaves_its_backlog_in_the_queue() {
    let story = Story::new();
    let (mut stalled, mut other) = (story.client(), story.client());
    stalled.must(consume_without_ack("q"));
    for _ in 0..40 {
        assert!(other.publish_confirmed(Letter::to("q", &[7; 100 * KIB])));
    }
    // A MiB in its socket, a window and what had room beside that.
    assert!(other.count("q").unwrap() >= 20);
    (0..40).for_each(|_| assert_eq!(stalled.delivery().body.len(), 100 * KIB));
}

#[test]
fn a_blocked_publisher_is_told_and_holds_up_no_other_and_outlives_the_leader() {
    let story = Story::new();
    let (mut blocked, mut other) = (story.client(), story.client());
    assert!(other.publish_confirmed(Letter::to("q", "kept")));
    let leader = story.world.leader().replica.engine();
    story.world.machines.disk(story.leader).set_free_bytes(9000);
    story.world.wait_until("there is an alarm", || leader.alarms().disk);

    blocked.try_publish([Letter::to("q", "held back"); 100]).unwrap();
    assert_eq!(
        blocked.event().unwrap().method(),
        Method::ConnectionBlocked { reason: "low on disk" }
    );
    assert_eq!(other.get("q").unwrap().text(), "kept");

    story.kill_leader();
    assert_eq!(blocked.event().unwrap().method(), Method::ConnectionUnblocked);
    while blocked.try_confirm().unwrap() != (100, true) {}
    assert_eq!(blocked.count("q"), Some(101));
}

#[test]
fn a_large_message_crosses_the_link_once_for_all_its_consumers() {
    let story = Story::new();
    let mut consumers = Vec::from_iter((0..20).map(|_| story.client()));
    for (number, consumer) in consumers.iter_mut().enumerate() {
        let queue = format!("copy-{number}");
        consumer.must(Declare::default().queue(&queue));
        consumer.bind(&queue, "amq.fanout", "");
        consumer.must(consume_without_ack(&queue));
    }
    let (mut publisher, body) = (story.world.publisher(story.leader), vec![7; 2048 * KIB]);
    assert!(publisher.publish_confirmed(Letter::to("", &body).via("amq.fanout").transient()));
    story.world.pass(1000);

    let message_bytes =
        |number| story.world.machines.node(number).unwrap().replica.engine().status().message_bytes;
    for number in [story.leader, story.follower] {
        assert!((2048..3000).contains(&(message_bytes(number) >> 10)), "{}", message_bytes(number));
    }
    consumers.iter_mut().for_each(|consumer| assert!(consumer.delivery().body == body));
    story.world.wait_until("it is freed", || {
        message_bytes(story.leader) + message_bytes(story.follower) < 100_000
    });
}

#[test]
fn clients_outlive_a_cut_between_their_node_and_a_leader_that_stays() {
    let story = Story::new();
    let mut client = story.client();
    client.must(Declare { auto_delete: true, ..Declare::default() }.queue("brief"));
    client.consume("brief", "brief", &[]);
    story.world.machines.cut(story.leader, story.follower);
    client.publish(Letter::to("q", "once"));
    story.world.pass(3000);
    story.world.machines.heal();

    assert_eq!(client.try_confirm().unwrap(), (1, true));
    assert_eq!(
        client.event().unwrap().method(),
        Method::BasicCancel { consumer_tag: "brief", no_wait: true }
    );
    assert_eq!(client.drain_texts("q"), ["once"]);
    assert_eq!(story.world.leader().member_address.number, story.leader);
}

#[test]
fn what_a_client_sent_before_it_hung_up_is_carried_out_and_an_operator_can_close_one() {
    let story = Story::new();
    let (mut hasty, mut other) = (story.world.connect(story.follower).unwrap(), story.client());
    hasty.fill("q", &["a", "b"]);
    drop(hasty);
    let engine = story.world.leader().replica.engine();
    story.world.wait_until("it has left", || engine.connections().len() == 1);
    assert_eq!(other.count("q"), Some(2));

    engine.connections()[0].close("by hand");
    assert_eq!(other.closing(), (0, 320, "CONNECTION_FORCED - by hand".into()));
}

#[test]
fn a_client_that_dies_with_gets_queued_and_replies_unread_gives_everything_back() {
    for is_on_leader in [false, true] {
        let story = Story::new();
        let mut other = story.client();
        let mut greedy =
            story.world.connect(if is_on_leader { story.leader } else { story.follower }).unwrap();
        (0..4).for_each(|_| {
            assert!(other.publish_confirmed(Letter::to("q", &[7; 400 * KIB]).transient()))
        });
        (0..5000)
            .for_each(|_| greedy.send(Method::BasicGet { queue: "q", no_ack: false }).unwrap());
        story.world.pass(500);
        drop(greedy);

        let engine = story.world.leader().replica.engine();
        story.world.wait_until("it has left", || engine.connections().len() == 1);
        assert_eq!(other.count("q"), Some(4));
    }
}
