//! Shovels and federation between Arnebs. `cluster::links` has the kills.

mod federation;
mod shovels;

use arneb_testing::Client;
use serde_json::{Value, json};

use crate::harness::{Broker, eventually};
use crate::management::Http;

fn uri(broker: &Broker) -> String {
    format!("amqp://guest:guest@{}", broker.amqp)
}

#[track_caller]
fn define(admin: &Http, component: &str, name: &str, value: Value) {
    admin.must(&format!("PUT parameters/{component}/%2F/{name}"), json!({ "value": value }));
}

#[track_caller]
fn wait_for_count(client: &mut Client, queue: &str, count: u32) {
    eventually(&format!("{queue} has {count} messages"), || client.count(queue) == Some(count));
}
