//! The folders in `tests/fixtures` are as release 0.1.0 left them at a kill, but for the zeros at the
//! end of its journal files. They never change.

use std::fs;
use std::path::Path;

use arneb_amqp::Value;
use arneb_testing::{Client, Login};

use super::{Cluster, start};

/// The nodes know each other by their addresses in 127.0.1.0/24
const NETWORK: u32 = 0x7f00_0100;

fn copy(fixture: &str, data_dir: &Path) {
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(fixture);
    fs::create_dir_all(data_dir.join("broker")).unwrap();
    for file in fs::read_dir(fixture).unwrap().map(Result::unwrap) {
        fs::copy(file.path(), data_dir.join("broker").join(file.file_name())).unwrap();
    }
}

fn assert_whole(cluster: &Cluster) {
    let api = |path| cluster.api(1, path);
    assert_eq!(api("cluster-name")["name"], "fixture");
    assert_eq!(api("vhosts/cell")["description"], "é");
    assert_eq!(api("vhost-limits/cell")[0]["value"]["max-queues"], 7);
    assert_eq!(api("permissions/cell/nova")["configure"], "^nova");
    assert_eq!(api("topic-permissions/cell/nova")[0]["read"], "^b");
    assert_eq!(api("queues/%2F/ranked")["policy"], "cap");
    assert_eq!(api("exchanges/%2F/later")["messages_delayed"], 1);
    assert_eq!(api("exchanges/%2F/later/bindings/source")[0]["routing_key"], "a.#");
    let nova = Login { user: "nova", password: "secret", vhost: "cell", ..Login::default() };
    Client::connect_as(cluster.amqp(1), nova).unwrap();

    let mut client = cluster.client(1);
    let backlog = client.drain_texts("backlog");
    assert_eq!(
        Vec::from_iter(backlog.iter().map(|it| it.trim())),
        ["1", "2", "3", "4", "5", "6", "7"]
    );
    let ranked = client.drain("ranked");
    assert_eq!(Vec::from_iter(ranked.iter().map(|it| it.text())), ["high", "low"]);
    assert_eq!(ranked[0].header("from"), Some("0.1.0".into()));
    assert_eq!(client.get("quorum").unwrap().header("x-delivery-count"), Some(Value::I64(1)));
    assert_eq!(client.drain_texts("quorum"), ["second"]);
    assert_eq!((client.count("purged"), client.count("deleted")), (Some(0), None));
    client.prefetch(10);
    client.consume("stream", "all", &[("x-stream-offset", "first".into())]);
    ["first", "second"].into_iter().for_each(|text| assert_eq!(client.delivery().text(), text));
}

#[test]
fn a_single_brokers_folder_of_the_first_format_opens() {
    let cluster = Cluster::new();
    copy("broker-format-1/alone", &cluster.data_dir(1));
    let _broker = start(&mut cluster.alone(1));
    assert_whole(&cluster);
}

#[test]
fn a_clusters_folders_of_the_first_format_open() {
    let mut cluster = Cluster { network: NETWORK, ..Cluster::new() };
    (1..=3).for_each(|host| copy(&format!("broker-format-1/node-{host}"), &cluster.data_dir(host)));
    cluster.restore();
    assert_whole(&cluster);
}
