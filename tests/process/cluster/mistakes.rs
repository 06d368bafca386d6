use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;

use arneb_testing::Letter;
use rustix::process::Signal;

use super::{Cluster, PEER_PORT, assert_refused, assert_wrong_setting, start};

#[test]
fn a_node_that_does_not_fit_stops_names_the_cause_and_harms_nothing() {
    let (mut cluster, mut other) = (Cluster::formed(), Cluster::formed());
    (1..=3).for_each(|number| other.kill(number));
    let mut client = cluster.client(1);
    client.queue("q", &[]);
    client.select_confirms();
    assert!(client.publish_confirmed(Letter::to("q", "kept")));
    cluster.stop(3);
    let node = |flags: &[&str]| {
        let mut command = cluster.command(3);
        command.args(flags);
        command
    };
    let path = |host| cluster.data_dir(host).into_os_string().into_string().unwrap();

    let wrong_secret = cluster.folder.path().join("wrong");
    fs::write(&wrong_secret, "another secret altogether").unwrap();
    assert_refused(
        node(&["--cluster-secret-file"]).arg(&wrong_secret),
        "has another cluster secret",
    );
    assert_refused(node(&["--data-dir"]).arg(other.data_dir(3)), "from another cluster");
    assert_refused(node(&["--data-dir"]).arg(other.data_dir(1)), "is that of node 1");

    let longer = format!("{},4={}", cluster.list(), cluster.address(4, PEER_PORT));
    assert_refused(&mut node(&["--cluster", &longer]), "is not the cluster's");
    assert_refused(
        &mut node(&["--cluster", &longer, "--data-dir", &path(6)]),
        "lists of members differ",
    );

    assert_refused(
        &mut node(&["--node", "2", "--data-dir", &path(7)]),
        "is another process running as that node",
    );
    let [taken, free] = [2, 8].map(|host| cluster.address(host, PEER_PORT).to_string());
    let moved = cluster.list().replace(&taken, &free);
    assert_refused(
        &mut node(&["--node", "2", "--cluster", &moved, "--data-dir", &path(8)]),
        "number 2 is in use",
    );

    start(&mut cluster.alone(9)).stop_with(Signal::TERM);
    assert_refused(&mut node(&["--data-dir", &path(9)]), "holds a single broker's data");
    drop(start(&mut cluster.alone(9)));

    cluster.restore();
    assert_eq!(cluster.client_of_leader(3).drain_texts("q"), ["kept"]);
}

#[test]
fn settings_that_cannot_work_are_refused_before_the_data_is_touched() {
    let cluster = Cluster::new();
    let short = cluster.folder.path().join("short");
    fs::write(&short, "hunter2\n").unwrap();
    assert_wrong_setting(
        cluster.command(1).arg("--cluster-secret-file").arg(&short),
        "has 16 to 4096 bytes",
    );
    assert_wrong_setting(
        cluster.command(1).env_remove("ARNEB_CLUSTER_SECRET_FILE"),
        "needs all of node, cluster and",
    );
    assert_wrong_setting(cluster.command(1).args(["--node", "4"]), "node 4 is not in the list");
    assert_wrong_setting(
        cluster.command(1).args(["--cluster", "1=127.0.0.1:1,1=127.0.0.1:2"]),
        "the same number",
    );
    assert!(!cluster.data_dir(1).exists());
}

#[test]
fn a_stranger_gets_nothing_from_the_port_between_nodes() {
    let mut cluster = Cluster::new();
    cluster.start(1);
    let greeting = br#"{"version":1,"from":"127.0.0.1:1","cluster_id":null,"purpose":"Watch"}"#;
    let mut stream = TcpStream::connect(cluster.address(1, PEER_PORT)).unwrap();
    stream.write_all(&[&(greeting.len() as u32).to_be_bytes()[..], greeting].concat()).unwrap();
    let mut answer = Vec::new();
    _ = stream.read_to_end(&mut answer);
    const TLS_ALERT: u8 = 21;
    assert!(
        answer.len() <= 7 && answer.first().is_none_or(|&kind| kind == TLS_ALERT),
        "{answer:?}"
    );
}
