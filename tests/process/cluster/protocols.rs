use std::io::{Read, Write};

use arneb_speakers::{Login, Speaker};
use arneb_testing::Client;

use super::{AMQP_PORT, Cluster, OTHER_PORTS};
use crate::protocols::{Caller, make_queue, read_queue};

const MQTT: Speaker = Speaker::Mqtt { qos: 1 };

impl Cluster {
    fn with_other_protocols() -> Self {
        let mut cluster = Self { has_other_protocols: true, ..Self::new() };
        cluster.restore();
        cluster
    }

    fn listener(&self, number: u16, speaker: Speaker) -> std::net::SocketAddr {
        let port =
            OTHER_PORTS.iter().find(|it| it.0 == speaker.listener()).map_or(AMQP_PORT, |it| it.1);
        self.address(self.members[&number], port)
    }

    fn call(&self, number: u16, speaker: Speaker) -> Caller {
        Caller::connect(speaker, self.listener(number, speaker), Login::GUEST)
    }
}

#[test]
fn a_followers_client_goes_on_after_the_leader_is_killed_and_nothing_acknowledged_is_lost() {
    let mut cluster = Cluster::with_other_protocols();
    for speaker in Speaker::ALL {
        let home = cluster.follower();
        make_queue(&mut cluster.client(home), speaker);
        let mut caller = cluster.call(home, speaker);
        assert!(caller.deliver(100), "{speaker:?}");
        cluster.kill(cluster.leader());
        cluster.restore();
        caller.send(101..=200, 100).unwrap();
        assert!(caller.wait_for(200).into_iter().eq(1..=200), "{speaker:?}");
        assert!(read_queue(cluster.client(home), speaker).into_iter().eq(1..=200), "{speaker:?}");
    }
}

#[test]
fn a_retained_message_and_a_publishers_last_id_outlive_the_leader() {
    let mut cluster = Cluster::with_other_protocols();
    let (leader, follower) = (cluster.leader(), cluster.follower());
    [MQTT, Speaker::Stream].into_iter().for_each(|it| make_queue(&mut cluster.client(leader), it));
    assert!(cluster.call(leader, Speaker::Stream).deliver(3));
    let (mut publisher, mut retained) =
        (cluster.call(leader, MQTT), MQTT.publish("mqtt", 1, b"kept"));
    retained[0] |= 1;
    publisher.stream.write_all(&retained).unwrap();
    assert_eq!(publisher.wait_for(1), [1]);
    cluster.kill(leader);
    cluster.leader();

    assert!(cluster.call(follower, Speaker::Stream).deliver(5));
    assert_eq!(read_queue(cluster.client(follower), Speaker::Stream), [1, 2, 3, 4, 5]);
    let mut subscriber = Client::bare(cluster.listener(follower, MQTT)).unwrap().stream;
    let subscribe_to_all = b"\x82\x07\0\x01\0\0\x01+\x01";
    subscriber.write_all(&[&MQTT.greeting(Login::GUEST), &subscribe_to_all[..]].concat()).unwrap();
    let (mut output, mut byte) = (Vec::new(), [0]);
    while !output.ends_with(b"kept") {
        subscriber.read_exact(&mut byte).unwrap();
        output.extend(byte);
    }
}
