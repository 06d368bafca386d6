use arneb_amqp::Value;
use arneb_testing::Letter;

use super::{Cluster, HTTP_PORT};
use crate::harness::Broker;
use crate::migrate::{Said, migrate};

#[test]
fn what_is_migrated_through_a_follower_outlasts_the_leader() {
    let (source, mut cluster) = (Broker::start(), Cluster::formed());
    let mut old = source.client();
    old.queue("work", &[]);
    old.queue("stream", &[("x-queue-type", "stream".into())]);
    old.select_confirms();
    ["work", "stream"].iter().for_each(|it| assert!(old.publish_confirmed(Letter::to(it, "old"))));
    old.prefetch(1);
    old.consume("stream", "c", &[]);

    let follower = cluster.follower();
    let api = cluster.address(cluster.members[&follower], HTTP_PORT);
    Said::by(&mut migrate(source.http, api)).assert(0, &[]);
    cluster.kill(cluster.leader());
    cluster.leader();
    Said::by(&mut migrate(source.http, api)).assert(0, &["copied 0 messages"]);
    let mut new = cluster.client(follower);
    assert_eq!(new.drain_texts("work"), ["old"]);
    new.publish(Letter::to("stream", "new"));
    new.prefetch(2);
    new.consume("stream", "c", &[("x-stream-offset", Value::I64(0))]);
    for (offset, text) in [(0, "old"), (1_000_000_001, "new")] {
        let it = new.delivery();
        assert_eq!((it.header("x-stream-offset"), it.text()), (Some(Value::I64(offset)), text));
    }
}
