//! Clients that stay connected while the leader changes.

mod link;
mod random;

use arneb_amqp::{Method, Properties, Value};
use arneb_auth::{Edit, EditError, HashAlgorithm, PasswordHash, User, UserLimits};
use arneb_testing::{Client, Declare, Failure, Letter};

use super::{Socket, World};

const REPLY_TO: &str = "amq.rabbitmq.reply-to";

/// A cluster with the queue `q`
struct Story {
    world: World,
    leader: u16,
    follower: u16,
}

impl Story {
    fn new() -> Self {
        let world = World::formed(0, 3);
        let (leader, follower) = (world.leader().member_address.number, world.follower());
        world.connect(leader).unwrap().queue("q", &[]);
        Self { world, leader, follower }
    }

    /// A client of the follower, with confirms
    fn client(&self) -> Client<Socket> {
        self.world.publisher(self.follower)
    }

    fn kill_leader(&self) {
        self.world.machines.kill(self.leader);
    }

    /// The leader commits what `send` has it do, and dies before the follower has heard of that
    fn commit_unheard(&self, send: impl FnOnce()) {
        self.world.machines.cut(self.leader, self.follower);
        send();
        self.world.pass(200);
        let leader = self.world.machines.node(self.leader).unwrap();
        self.world.runtime.run_until(leader.replica.engine().committed());
        self.kill_leader();
        // Its last bytes never arrive, so the follower waits out its silence.
    }

    /// What `send` sends never reaches the leader
    fn lose(&self, send: impl FnOnce()) {
        self.world.machines.isolate(self.leader);
        send();
    }
}

fn consume_without_ack(queue: &str) -> Method<'_> {
    let (no_local, exclusive, no_wait, arguments) = Default::default();
    Method::BasicConsume {
        queue,
        consumer_tag: "c",
        no_local,
        no_ack: true,
        exclusive,
        no_wait,
        arguments,
    }
}

#[test]
fn a_consumer_goes_on_with_its_prefetch_and_rising_tags_and_an_old_ack_does_nothing() {
    let story = Story::new();
    let (mut consumer, mut publisher) = (story.client(), story.client());
    ["a", "b", "c"].iter().for_each(|it| assert!(publisher.publish_confirmed(Letter::to("q", it))));
    consumer.prefetch(2);
    consumer.consume("q", "c", &[]);
    assert_eq!([consumer.delivery().tag(), consumer.delivery().tag()], [1, 2]);

    story.kill_leader();
    for (tag, text) in [(3, "a"), (4, "b")] {
        let again = consumer.delivery();
        assert_eq!((again.tag(), again.text(), again.is_redelivered()), (tag, text, true));
    }
    consumer.ack(1);
    assert!(consumer.events_so_far().is_empty());
    consumer.ack(3);
    assert_eq!(consumer.delivery().text(), "c");
    consumer.ack(3);
    assert_eq!(consumer.channel_error(), "PRECONDITION_FAILED - unknown delivery tag 3");
}

#[test]
fn a_publish_that_was_committed_is_confirmed_and_not_repeated() {
    let story = Story::new();
    let mut client = story.client();
    story.commit_unheard(|| client.publish(Letter::to("q", "once")));
    assert_eq!(client.try_confirm().unwrap(), (1, true));
    assert!(client.publish_confirmed(Letter::to("q", "next")));
    assert_eq!(client.drain_texts("q"), ["once", "next"]);
}

#[test]
fn a_publish_that_was_lost_is_sent_again_and_marked_with_or_without_confirms() {
    let story = Story::new();
    let (mut confirmed, mut plain) = (story.client(), story.world.connect(story.follower).unwrap());
    story.lose(|| {
        confirmed.publish(Letter::to("q", "confirmed"));
        plain.send(Declare { no_wait: true, ..Declare::default() }.queue("other")).unwrap();
        plain.publish(Letter::to("other", "plain"));
    });
    assert_eq!(confirmed.try_confirm().unwrap(), (1, true));
    assert!(confirmed.get("q").unwrap().is_redelivered());
    assert_eq!(plain.drain_texts("other"), ["plain"]);
}

#[test]
fn a_publish_that_may_have_been_refused_or_returned_is_never_acked() {
    let full = [("x-max-length", Value::I32(0)), ("x-overflow", "reject-publish".into())];
    let returned = Letter { mandatory: true, ..Letter::to("nowhere", "m") };
    for unlucky in [Letter::to("full", "m"), returned, Letter::to("q", "m").via("missing")] {
        let story = Story::new();
        let mut client = story.client();
        client.queue("full", &full);
        story.commit_unheard(|| client.try_publish([Letter::to("q", "m"), unlucky]).unwrap());
        assert_eq!(
            [client.try_confirm().unwrap(), client.try_confirm().unwrap()],
            [(1, false), (2, false)]
        );
        assert!(client.publish_confirmed(Letter::to("q", "m")));
    }
}

#[test]
fn a_request_is_repeated_unless_that_is_not_safe() {
    let purge = Method::QueuePurge { queue: "q", no_wait: false };
    let story = Story::new();
    let (mut purger, mut declarer) = (story.client(), story.client());
    story.commit_unheard(|| {
        purger.send(purge).unwrap();
        declarer.send(Declare::default().queue("new")).unwrap();
    });
    assert!(purger.channel_error().contains("a request that may have been carried out"));
    assert!(matches!(
        declarer.event().unwrap().method(),
        Method::QueueDeclareOk { queue: "new", .. }
    ));

    let story = Story::new();
    let mut purger = story.client();
    assert!(purger.publish_confirmed(Letter::to("q", "m")));
    story.lose(|| purger.send(purge).unwrap());
    assert_eq!(purger.event().unwrap().method(), Method::QueuePurgeOk { message_count: 1 });
}

#[test]
fn an_open_transaction_closes_its_channel_and_no_other() {
    let story = Story::new();
    let mut client = story.world.connect(story.follower).unwrap();
    client.must(Method::TxSelect);
    client.publish(Letter::to("q", "committed"));
    client.must(Method::TxCommit);
    client.open_channel(2).unwrap();
    client.must(Method::TxSelect);
    client.publish(Letter::to("q", "left open"));
    client.count("q");

    story.kill_leader();
    assert!(client.channel_error().ends_with("leader has changed during a transaction"));
    client.channel = 1;
    client.publish(Letter::to("q", "rolled back"));
    client.must(Method::TxRollback);
    assert_eq!(client.drain_texts("q"), ["committed"]);
}

#[test]
fn a_transaction_does_not_commit_without_its_ack_of_a_delivery_from_before() {
    let story = Story::new();
    assert!(story.client().publish_confirmed(Letter::to("q", "input")));
    let mut client = story.world.connect(story.follower).unwrap();
    client.must(Method::TxSelect);
    let input = client.get("q").unwrap();
    story.kill_leader();
    story.world.pass(1000);

    client.publish(Letter::to("q", "output"));
    client.ack(input.tag());
    assert!(client.refusal(Method::TxCommit).contains("unknown delivery tag"));
    assert_eq!(client.drain_texts("q"), ["input"]);
}

#[test]
fn a_consumer_that_was_cancelled_just_before_gets_nothing_more() {
    let story = Story::new();
    let (mut client, other) =
        (story.world.connect(story.follower).unwrap(), 6 - story.leader - story.follower);
    client.queue("elsewhere", &[]);
    assert!(story.client().publish_confirmed(Letter::to("q", "m")));
    client.consume("q", "c", &[]);
    client.delivery();
    // No commit comes, so the publish keeps the cancel in the transcript.
    [story.follower, other].iter().for_each(|&it| story.world.machines.disk(it).set_free_bytes(0));
    client.publish(Letter::to("elsewhere", &[0; 20_000]));
    client.must(Method::BasicCancel { consumer_tag: "c", no_wait: false });
    story.kill_leader();
    [story.follower, other]
        .iter()
        .for_each(|&it| story.world.machines.disk(it).set_free_bytes(1 << 30));

    assert_eq!([client.count("elsewhere"), client.count("q")], [Some(1); 2]);
    assert!(client.events_so_far().iter().all(|it| it.body.is_empty()));
}

#[test]
fn a_publish_without_a_confirm_is_committed_once_its_channel_is_closed() {
    let story = Story::new();
    let mut client = story.world.connect(story.leader).unwrap();
    story.world.machines.isolate(story.leader);
    client.publish(Letter::to("q", "m"));
    client.send(Method::ChannelClose { code: 200, text: b"", class: 0, method: 0 }).unwrap();
    story.world.pass(3000);
    story.world.machines.heal();

    assert_eq!(client.event().unwrap().method(), Method::ChannelCloseOk);
    assert_eq!(story.client().drain_texts("q"), ["m"]);
}

#[test]
fn only_a_connection_that_still_owns_an_exclusive_queue_is_closed() {
    let story = Story::new();
    let (mut owner, mut former) = (story.client(), story.client());
    owner.must(Declare { exclusive: true, ..Declare::default() }.queue("own"));
    former.must(Declare { exclusive: true, auto_delete: true, ..Declare::default() }.queue("gone"));
    former.consume("gone", "c", &[]);
    former.must(Method::BasicCancel { consumer_tag: "c", no_wait: false });

    story.kill_leader();
    let (channel, code, text) = owner.closing();
    assert!((channel, code) == (0, 320) && text.contains("exclusive queues are gone"), "{text}");
    assert_eq!(former.count("own"), None);
}

#[test]
fn a_streams_consumer_goes_on_where_it_was_even_if_it_has_had_nothing() {
    let story = Story::new();
    let (mut publisher, mut early, mut late) = (story.client(), story.client(), story.client());
    publisher.queue("s", &[("x-queue-type", "stream".into())]);
    assert!(publisher.publish_confirmed(Letter::to("s", "before")));
    for (client, offset) in [(&mut early, "first"), (&mut late, "next")] {
        client.prefetch(10);
        client.consume("s", "c", &[("x-stream-offset", offset.into())]);
    }
    assert_eq!(early.delivery().text(), "before");

    story.commit_unheard(|| publisher.publish(Letter::to("s", "meanwhile")));
    assert_eq!([early.delivery().text(), late.delivery().text()], ["meanwhile"; 2]);
}

#[test]
fn a_direct_reply_finds_its_requester_even_if_that_is_back_later() {
    let story = Story::new();
    let other = 6 - story.leader - story.follower;
    let (mut requester, mut server) = (story.client(), story.world.publisher(other));
    requester.must(consume_without_ack(REPLY_TO));
    let properties = Properties { reply_to: Some(REPLY_TO.as_bytes()), ..Properties::default() };
    assert!(requester.publish_confirmed(Letter { properties, ..Letter::to("q", "call") }));
    let call = server.get("q").unwrap();
    let address = str::from_utf8(call.properties().reply_to.unwrap()).unwrap();

    story.world.restore();
    story.world.runtime.run_until(story.world.leader().move_leader(other)).unwrap();
    story.world.machines.cut(story.follower, other);
    assert!(server.publish_confirmed(Letter::to(address, "reply")));
    story.world.machines.heal();
    assert_eq!(requester.delivery().text(), "reply");
}

#[test]
fn the_leaders_own_clients_outlive_a_handover_and_a_short_partition() {
    let story = Story::new();
    let mut client = story.world.publisher(story.leader);
    client.must(consume_without_ack("q"));
    story.world.runtime.run_until(story.world.leader().move_leader(story.follower)).unwrap();
    assert!(client.publish_confirmed(Letter::to("q", "there")));
    assert_eq!(client.delivery().text(), "there");

    story.world.restore();
    story.world.runtime.run_until(story.world.leader().move_leader(story.leader)).unwrap();
    assert!(client.publish_confirmed(Letter::to("q", "here")));
    assert_eq!(client.delivery().text(), "here");
    story.world.machines.isolate(story.leader);
    client.publish(Letter::to("nowhere", "cut off"));
    story.world.pass(3000);
    story.world.machines.heal();
    assert_eq!(client.try_confirm().unwrap(), (3, true));
}

#[test]
fn a_follower_that_finds_no_leader_sends_its_clients_away() {
    let story = Story::new();
    let mut client = story.client();
    story.kill_leader();
    story.world.machines.kill(6 - story.leader - story.follower);
    let began = story.world.now();
    let (channel, code, text) = client.closing();
    assert!((channel, code) == (0, 320) && text.contains("no leader"), "{text}");
    assert!((story.world.now() - began).as_secs() >= 3, "an election may take seconds");
}

#[test]
fn neither_a_new_password_nor_a_new_limit_keeps_an_open_connection_out() {
    let story = Story::new();
    let mut client = story.client();
    let engine = story.world.leader().replica.engine();
    let guest = User {
        password: Some(PasswordHash::new(HashAlgorithm::Sha256, b"another")),
        limits: UserLimits { connections: Some(0), channels: Some(0) },
        ..User::clone(engine.directory().user("guest").unwrap())
    };
    let edit = engine.edit(|_| Ok::<_, EditError>((vec![Edit::PutUser(guest.into())], ())));
    story.world.runtime.run_until(edit).unwrap();
    let refusal = story.world.connect(story.follower).err();
    assert!(matches!(refusal, Some(Failure::Closed { code: 403, .. })), "{refusal:?}");

    story.kill_leader();
    assert!(client.publish_confirmed(Letter::to("q", "m")));
}

#[test]
fn a_call_that_was_sent_again_has_no_verdict() {
    let call = |id| {
        format!(
            r#"{{"oslo.version": "2.0", "oslo.message": "{{\"method\": \"m\", \"_msg_id\": \"{id}\"}}"}}"#
        )
    };
    let story = Story::new();
    let mut client = story.client();
    story.lose(|| client.publish(Letter::to("q", &call("repeated"))));
    assert_eq!(client.try_confirm().unwrap(), (1, true));
    assert!(client.publish_confirmed(Letter::to("q", &call("fresh"))));

    let engine = story.world.leader().replica.engine();
    let scope = [(engine.vhost("/").unwrap().observed_as().unwrap(), "/")];
    let verdict = |id| engine.observer().unwrap().why(&scope, id).verdict.to_string();
    assert_eq!([verdict("repeated"), verdict("fresh")], ["unknown", "pending"]);
}
