//! Raft and the reports go on while a leader's vhost and its clients' thread are stuck.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::mpsc;
use std::time::Duration;

use arneb_cluster::{Cluster, Formation, MemberAddress, Membership, Node, Role, Secret};
use arneb_engine::{Config, simulation};
use tokio::runtime::{Builder, Runtime};

async fn until(holds: impl Fn() -> bool) {
    let polling = async {
        while !holds() {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), polling).await.unwrap();
}

fn leader_seen_by(cluster: &Cluster) -> Option<MemberAddress> {
    cluster.nodes().iter().find(|node| node.role == Role::Leader).map(|node| node.member_address)
}

#[test]
fn the_members_can_be_changed_while_the_leaders_vhost_and_clients_are_stuck() {
    let network = 127 << 24 | fastrand::u32(2..0xffff) << 8;
    let member = |number: u16| {
        let socket = SocketAddr::from((Ipv4Addr::from(network | u32::from(number)), 26604));
        MemberAddress::new(number, socket.into())
    };
    // The one thread on which all three nodes would serve their clients.
    let clients = Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
    let folder = tempfile::tempdir().unwrap();
    let nodes = [1, 2, 3].map(|number| {
        let (_inside, secret) = (clients.enter(), Secret::new("a secret for three nodes").unwrap());
        let formation = Formation::Listed((1..=3).map(member).collect());
        let membership =
            Membership { member_address: member(number), formation, secret, listen: None };
        let data_dir = folder.path().join(number.to_string());
        let node =
            Node::open(&data_dir, Config::default(), &membership, tokio::sync::mpsc::channel(1).0)
                .unwrap();
        let cluster = node.cluster().clone();
        clients.spawn(node.run_until(std::future::pending()));
        cluster
    });
    Runtime::new().unwrap().block_on(async {
        until(|| nodes.iter().all(|node| node.has_leader() && leader_seen_by(node).is_some()))
            .await;
        let address = leader_seen_by(&nodes[0]).unwrap();
        let leader = &nodes[usize::from(address.number) - 1];
        let vhost = leader.leader_found().await.unwrap().vhost("/").unwrap();

        let ((stuck, is_stuck), (_release, released)) = (mpsc::channel(), mpsc::channel::<()>());
        let wait = move || {
            stuck.send(()).unwrap();
            _ = released.recv();
        };
        clients.spawn(async move { simulation::hold(&vhost, wait) });
        is_stuck.recv().unwrap();

        leader.add_node(member(4)).await.unwrap();
        until(|| nodes.iter().all(|node| node.nodes().len() == 4)).await;
        assert!(nodes.iter().all(|node| leader_seen_by(node) == Some(address)));
    });
}
