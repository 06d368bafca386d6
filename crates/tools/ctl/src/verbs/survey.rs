//! The cluster as one node sees it, for the verbs that report on it or check it.

use serde_json::{Value, json};

use super::Context;
use crate::Error;
use crate::cell::{elements, plain};

/// It can be taken of a node that has no leader, on which an operator needs it most
pub(super) struct Survey {
    /// Of the node that was asked
    pub(super) name: String,
    /// The API's object for each member
    pub(super) members: Vec<Value>,
    /// Null without a leader
    pub(super) overview: Value,
}

impl Survey {
    pub(super) fn take(context: &Context<'_>) -> Result<Self, Error> {
        let mut members = members(context)?;
        members.sort_by_key(|member| plain(&member["name"]));
        let status = context.node_status()?;
        let overview = match status.is_some() && !has_leader(&members) {
            true => Value::Null,
            false => context.api.at(&["overview"]).get()?,
        };
        let Some(status) = status else {
            return Ok(Self { name: plain(&overview["node"]), members, overview });
        };
        // The leader hears of a drain a moment after it is done.
        for own in members.iter_mut().filter(|member| member["name"] == status.name) {
            own["being_drained"] = status.is_under_maintenance.into();
            let listeners = status.listeners.iter().map(|it| {
                let (address, port) = (it.address.ip(), it.address.port());
                json!({"node": status.name, "protocol": it.protocol, "ip_address": address, "port": port})
            });
            own["listeners"] = listeners.collect();
        }
        Ok(Self { name: status.name, members, overview })
    }

    /// The node that was asked
    pub(super) fn node(&self) -> &Value {
        self.members.iter().find(|member| member["name"] == self.name).unwrap_or(&Value::Null)
    }

    /// A member's listeners, in the shape that `rabbitmqctl` gives them
    pub(super) fn listeners(&self, member: &Value) -> Vec<Value> {
        // RabbitMQ has them only in its overview.
        let listeners = elements(member.get("listeners").unwrap_or(&self.overview["listeners"]));
        let describe = |listener: &Value| {
            json!({
                "node": member["name"],
                "interface": listener["ip_address"],
                "port": listener["port"],
                "protocol": listener["protocol"],
                "purpose": purpose(&plain(&listener["protocol"])),
            })
        };
        listeners.filter(|listener| listener["node"] == member["name"]).map(describe).collect()
    }
}

pub(super) fn members(context: &Context<'_>) -> Result<Vec<Value>, Error> {
    context.api.at(&["nodes"]).get()
}

pub(super) fn is_running(member: &Value) -> bool {
    member["running"] == true
}

/// RabbitMQ has no such field, and needs no one leader
pub(super) fn has_leader(members: &[Value]) -> bool {
    members.iter().any(|member| member["leader"] != false)
}

/// A member's alarms, in the shape that `rabbitmqctl` gives them
pub(super) fn alarms(member: &Value) -> impl Iterator<Item = Value> {
    let raised = [("mem_alarm", "memory"), ("disk_free_alarm", "disk")]
        .into_iter()
        .filter(|(key, _)| member[key] == true);
    raised.map(|(_, it)| json!({"type": "resource_limit", "resource": it, "node": member["name"]}))
}

pub(super) fn alarm_line(alarm: &Value) -> String {
    let resource = if alarm["resource"] == "memory" { "Memory" } else { "Free disk space" };
    format!("{resource} alarm on node {}", plain(&alarm["node"]))
}

/// What follows `Interface: ` or `interface: `
pub(super) fn listener_line(listener: &Value) -> String {
    let [interface, port, protocol, purpose] =
        ["interface", "port", "protocol", "purpose"].map(|key| plain(&listener[key]));
    format!("{interface}, port: {port}, protocol: {protocol}, purpose: {purpose}")
}

fn purpose(protocol: &str) -> &str {
    match protocol {
        "amqp" => "AMQP 0-9-1 and AMQP 1.0",
        "amqp/ssl" => "AMQP 0-9-1 and AMQP 1.0 over TLS",
        "mqtt" => "MQTT",
        "mqtt/ssl" => "MQTT over TLS",
        "stomp" => "STOMP",
        "stomp/ssl" => "STOMP over TLS",
        "http/web-mqtt" => "MQTT over WebSockets",
        "https/web-mqtt" => "MQTT over WebSockets and TLS (HTTPS)",
        "http/web-stomp" => "STOMP over WebSockets",
        "https/web-stomp" => "STOMP over WebSockets and TLS (HTTPS)",
        "http" => "HTTP API",
        "https" => "HTTP API over TLS (HTTPS)",
        "http/prometheus" => "Prometheus exporter API over HTTP",
        "https/prometheus" => "Prometheus exporter API over TLS (HTTPS)",
        "clustering" => "inter-node and CLI tool communication",
        other => other,
    }
}
