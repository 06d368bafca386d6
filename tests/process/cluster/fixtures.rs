//! `scripts/write-fixtures` had release 0.1.0 write the folders in `tests/fixtures/broker-format-1`.
//! They never change.
//!
//! The vhosts `checkpointed` and `journaled` went through the same story, one before the last
//! checkpoint and one after it. The vhost `spilled` has its messages in segments.

use std::fs::{self, File};
use std::path::Path;

use arneb_amqp::Value;
use arneb_testing::{Client, Letter, Login, Reply};
use serde_json::{Value as Json, json};

use super::{Cluster, start};

/// The nodes know each other by their addresses in 127.0.1.0/24
const NETWORK: u32 = 0x7f00_0100;
/// A fixture leaves out the zeros that filled a journal file to this size
const JOURNAL_FILE_BYTES: u64 = 8 << 20;

/// How a fixture's writer ended
#[derive(Clone, Copy, PartialEq)]
enum Writer {
    Killed,
    Stopped,
    KilledCluster,
}

fn copy(fixture: &str, data_dir: &Path) {
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(fixture);
    fs::create_dir_all(data_dir.join("broker")).unwrap();
    for file in fs::read_dir(fixture).unwrap().map(Result::unwrap) {
        let copy = data_dir.join("broker").join(file.file_name());
        fs::copy(file.path(), &copy).unwrap();
        if file.file_name().to_string_lossy().starts_with("journal-") {
            File::options().write(true).open(copy).unwrap().set_len(JOURNAL_FILE_BYTES).unwrap();
        }
    }
}

/// The fields named in `keys` of each item of a listing, sorted
fn rows(cluster: &Cluster, path: &str, keys: &str) -> Json {
    let row = |item: &Json| keys.split(' ').map(|key| item[key].clone()).collect::<Json>();
    let mut rows = Vec::from_iter(cluster.api(1, path).as_array().unwrap().iter().map(row));
    rows.sort_by_key(Json::to_string);
    rows.into()
}

fn client_in(cluster: &Cluster, vhost: &str) -> Client {
    Client::connect_as(cluster.amqp(1), Login { vhost, ..Login::default() }).unwrap()
}

/// The bodies, less the spaces that make some of them large
fn texts(messages: &[Reply]) -> Vec<&str> {
    messages.iter().map(|message| message.text().trim_end()).collect()
}

/// Reads to its end a stream whose first offset is `first_offset`
fn read_stream(client: &mut Client, stream: &str, first_offset: i64) -> Vec<Reply> {
    client.publish(Letter::to(stream, "the end"));
    client.prefetch(10);
    client.consume(stream, stream, &[("x-stream-offset", "first".into())]);
    let messages = (first_offset..).map(|offset| {
        let message = client.delivery();
        assert_eq!(message.header("x-stream-offset"), Some(Value::I64(offset)));
        message
    });
    messages.take_while(|message| message.text() != "the end").collect()
}

fn assert_access(cluster: &Cluster, vhost: &str) {
    let api = |path: String| cluster.api(1, &path);
    let [nova, md5, sha512] = ["nova", "md5", "sha512"].map(|name| format!("{vhost}-{name}"));
    for user in [&nova, &md5, &sha512] {
        let login = Login { user, password: "secret", vhost, ..Login::default() };
        Client::connect_as(cluster.amqp(1), login).unwrap();
    }
    let user = api(format!("users/{nova}"));
    assert_eq!(user["tags"], json!(["monitoring", "old"]));
    assert_eq!(user["limits"], json!({"max-connections": 3, "max-channels": 4}));
    assert_eq!(api(format!("users/{vhost}-certified"))["password_hash"], "");
    assert_eq!(api(format!("users/{vhost}-glance/permissions")), json!([]));
    assert_eq!(
        rows(cluster, &format!("vhosts/{vhost}/permissions"), "configure write read user"),
        json!([
            ["", "", "", md5],
            ["", "", "", sha512],
            [".*", ".*", ".*", "guest"],
            ["^nova", "^w", "^r", nova],
        ])
    );
    assert_eq!(
        rows(cluster, &format!("vhosts/{vhost}/topic-permissions"), "user exchange write read"),
        json!([[nova, "amq.topic", "^a", "^b"]])
    );

    let own = api(format!("vhosts/{vhost}"));
    assert_eq!((&own["description"], &own["tags"]), (&json!("é"), &json!(["old"])));
    let limits = json!({"max-connections": 50, "max-queues": 70});
    assert_eq!(api(format!("vhost-limits/{vhost}"))[0]["value"], limits);
    let protected = api(format!("vhosts/{vhost}-protected"));
    assert_eq!(protected["default_queue_type"], "quorum");
    assert_eq!(protected["protected_from_deletion"], true);
    assert_eq!(api(format!("global-parameters/{vhost}"))["value"], json!({"kept": [1, "é"]}));
    for kind in ["users", "vhosts", "global-parameters"] {
        assert_eq!(cluster.get(1, &format!("/api/{kind}/{vhost}-gone")).0, 404, "{kind}");
    }
}

fn assert_topology(cluster: &Cluster, vhost: &str, writer: Writer) {
    let rows = |kind: &str, keys| rows(cluster, &format!("{kind}/{vhost}"), keys);
    let without = |rows: Json, is_unwanted: fn(&str) -> bool| -> Json {
        let rows = rows.as_array().unwrap().iter();
        rows.filter(|row| !is_unwanted(row[0].as_str().unwrap())).cloned().collect()
    };
    let is_built_in = |exchange: &str| exchange.is_empty() || exchange.starts_with("amq.");
    assert_eq!(
        without(rows("exchanges", "name type internal auto_delete arguments"), is_built_in),
        json!([
            ["direct", "direct", false, false, {}],
            ["fanout", "fanout", false, false, {}],
            ["headers", "headers", true, true, {"alternate-exchange": "fanout"}],
            ["later", "x-delayed-message", false, false, {"x-delayed-type": "topic"}],
            ["topic", "topic", false, false, {}],
        ])
    );
    let bindings = rows("bindings", "source destination_type destination routing_key arguments");
    assert_eq!(
        without(bindings, is_built_in),
        json!([
            ["direct", "queue", "bound", "kept", {}],
            ["fanout", "queue", "left", "", {}],
            ["fanout", "queue", "right", "", {}],
            ["headers", "queue", "bound", "", {"a": 1, "x-match": "any"}],
            ["later", "queue", "released", "a.#", {}],
            ["topic", "exchange", "headers", "a.#", {}],
        ])
    );
    assert_eq!(
        without(rows("queues", "name type messages"), |queue| queue == "consumed"),
        json!([
            ["bound", "classic", 0],
            ["dead", "classic", 1],
            ["dying", "classic", 0],
            ["endless", "quorum", 2],
            ["left", "classic", 0],
            ["purged", "classic", 1],
            ["quorum", "quorum", 2],
            ["ranked", "classic", 2],
            ["released", "classic", 1],
            ["right", "classic", 1],
            ["trimmed", "stream", 2],
        ])
    );
    // It is not durable, and only a cluster keeps it for its consumer to come back to.
    let is_consumed_kept = cluster.get(1, &format!("/api/queues/{vhost}/consumed")).0 == 200;
    assert_eq!(is_consumed_kept, writer == Writer::KilledCluster);

    let keys = "name apply-to pattern priority definition";
    let cap = json!(["cap", "all", "^ranked$", 3, {"max-length": 9}]);
    assert_eq!(rows("operator-policies", keys), json!([cap]));
    assert_eq!(
        without(rows("policies", keys), |policy| policy == "trim"),
        json!([
            cap,
            ["classic_queues", "classic_queues", "^none$", 0, {"max-length-bytes": 1}],
            ["exchanges", "exchanges", "^none$", 0, {"alternate-exchange": "fanout"}],
            ["queues", "queues", "^none$", 0, {"max-length-bytes": 1}],
            ["quorum_queues", "quorum_queues", "^none$", 0, {"max-length-bytes": 1}],
            ["streams", "streams", "^none$", 0, {"max-length-bytes": 1}],
        ])
    );
    let ranked = cluster.api(1, &format!("queues/{vhost}/ranked"));
    assert_eq!([&ranked["policy"], &ranked["operator_policy"]], ["cap", "cap"]);
    assert_eq!(ranked["arguments"]["x-max-priority"], 5);
}

fn assert_messages(cluster: &Cluster, vhost: &str, writer: Writer) {
    let mut client = client_in(cluster, vhost);
    let ranked = client.drain("ranked");
    assert_eq!(texts(&ranked), ["high", "low"]);
    assert_eq!(ranked[0].header("from"), Some("a release".into()));
    assert_eq!(ranked[0].is_redelivered(), writer != Writer::Stopped);

    let quorum = client.drain("quorum");
    assert_eq!(texts(&quorum), ["first", "second"]);
    assert_eq!(quorum[0].header("x-delivery-count"), Some(Value::I64(1)));
    let endless = client.drain("endless");
    assert_eq!(texts(&endless), ["second", "first"]);
    assert_eq!(endless[1].header("x-delivery-count"), Some(Value::I64(1)));

    let purged = client.drain("purged");
    assert_eq!((texts(&purged), purged[0].is_redelivered()), (vec!["held"], true));
    let dead = client.drain("dead");
    assert_eq!(texts(&dead), ["rejected"]);
    assert_eq!(dead[0].header("x-first-death-queue"), Some("dying".into()));
    assert_eq!(client.drain_texts("right"), ["shared"]);
    assert_eq!(client.drain_texts("released"), ["released"]);
    assert_eq!(cluster.api(1, &format!("exchanges/{vhost}/later"))["messages_delayed"], 1);
    if writer != Writer::KilledCluster {
        cluster.ctl(1, &format!("clear_policy -p {vhost} trim"));
    }
    assert_eq!(texts(&read_stream(&mut client, "trimmed", 1)), ["second", "third"]);
}

fn assert_spilled(cluster: &Cluster) {
    let mut client = client_in(cluster, "spilled");
    assert_eq!(
        rows(cluster, "queues/spilled", "name"),
        json!([["backlog"], ["stream"], ["untouched"]])
    );
    assert_eq!(client.drain_texts("untouched"), ["1", "2", "3"].map(|it| format!("{it:2000}")));
    assert_eq!(
        texts(&client.drain("backlog")),
        ["2", "3", "in the checkpoint", "in the journal of backlog"]
    );
    assert_eq!(
        texts(&read_stream(&mut client, "stream", 0)),
        ["1", "2", "3", "in the checkpoint", "in the journal of stream"]
    );
    assert_eq!(cluster.api(1, "exchanges/spilled/later")["messages_delayed"], 3);
}

fn assert_whole(cluster: &Cluster, writer: Writer) {
    assert_eq!(cluster.api(1, "cluster-name")["name"], "fixture");
    for vhost in ["checkpointed", "journaled"] {
        assert_access(cluster, vhost);
        assert_topology(cluster, vhost, writer);
        assert_messages(cluster, vhost, writer);
    }
    assert_spilled(cluster);
}

fn assert_opens_alone(fixture: &str, writer: Writer) {
    let cluster = Cluster::new();
    copy(fixture, &cluster.data_dir(1));
    let _broker = start(&mut cluster.alone(1));
    assert_whole(&cluster, writer);
}

#[test]
fn a_killed_brokers_folder_of_the_first_format_opens() {
    assert_opens_alone("broker-format-1/killed", Writer::Killed);
}

#[test]
fn a_stopped_brokers_folder_of_the_first_format_opens() {
    assert_opens_alone("broker-format-1/stopped", Writer::Stopped);
}

/// Node 3 has been replaced by one on the fourth host, and a node 4 was added and removed again
#[test]
fn a_clusters_folders_of_the_first_format_open() {
    // What clients see is what the leader's folder holds, so each node gets to lead.
    for leader in 1..=3 {
        let members = [(1, 1), (2, 2), (3, 4)];
        let mut cluster = Cluster { network: NETWORK, members: members.into(), ..Cluster::new() };
        for (number, host) in members {
            copy(&format!("broker-format-1/node-{number}"), &cluster.data_dir(host));
        }
        cluster.restore();
        drop(cluster.client_of_leader(leader));
        assert_whole(&cluster, Writer::KilledCluster);
        // The first leader had a second message in its log, which the next leader overruled.
        assert_eq!(client_in(&cluster, "overruled").drain_texts("overruled"), ["confirmed"]);
    }
}
