use std::thread;
use std::time::{Duration, Instant};

use clap::Subcommand;
use serde_json::{Value, json};

use super::Context;
use crate::Error;
use crate::cell::plain;

const RETRY_PAUSE: Duration = Duration::from_millis(100);

#[derive(Subcommand)]
#[command(rename_all = "snake_case")]
pub(crate) enum Verb {
    /// Show the node's version, alarms, resources, totals and listeners
    Status,
    /// Check that the broker answers
    Ping,
    /// Wait until the broker answers, for as long as --timeout allows
    AwaitStartup,
}

impl Verb {
    pub(super) fn run(self, context: &mut Context<'_>) -> Result<(), Error> {
        match self {
            Self::Status => status(context),
            Self::AwaitStartup => await_startup(context),
            Self::Ping => {
                context.api.at(&["whoami"]).get::<Value>()?;
                context.out.result("Ping succeeded", &json!({"result": "ok"}))
            }
        }
    }
}

/// A cluster's node answers with 503 until there is a leader
fn await_startup(context: &Context<'_>) -> Result<(), Error> {
    let began = Instant::now();
    let has_time = || context.api.timeout.is_none_or(|timeout| began.elapsed() < timeout);
    loop {
        match context.api.at(&["whoami"]).get::<Value>() {
            Err(Error::Unreachable { .. } | Error::Refused { status: 503, .. }) if has_time() => {
                thread::sleep(RETRY_PAUSE);
            }
            outcome => return outcome.map(drop),
        }
    }
}

fn status(context: &mut Context<'_>) -> Result<(), Error> {
    let overview: Value = context.api.at(&["overview"]).get()?;
    let name = plain(&overview["node"]);
    context.out.say(format!("Status of node {name} ..."));
    let node: Value = context.api.at(&["nodes", &name]).get()?;
    let vhosts: Vec<Value> = context.api.at(&["vhosts"]).query("columns", "name").get()?;
    let status = gather(&overview, &node, vhosts.len());
    if context.out.is_json() {
        return context.out.json(&status);
    }
    for (index, (title, lines)) in sections(&name, &status).into_iter().enumerate() {
        let lines = if lines.is_empty() { vec!["(none)".to_owned()] } else { lines };
        let heading = ["", title, ""].into_iter().skip(usize::from(index == 0));
        heading
            .chain(lines.iter().map(String::as_str))
            .try_for_each(|line| context.out.line(line))?;
    }
    Ok(())
}

/// What the API tells of `rabbitmqctl status`, under the same keys
fn gather(overview: &Value, node: &Value, vhost_count: usize) -> Value {
    let name = &overview["node"];
    // Arneb's `product_name` and `product_version` are RabbitMQ's, for the sake of clients.
    let [product, version] = match overview.get("implementation") {
        Some(_) => ["implementation", "implementation_version"],
        None => ["product_name", "product_version"],
    };
    let alarms = [("mem_alarm", "memory"), ("disk_free_alarm", "disk")]
        .into_iter()
        .filter(|(key, _)| node[key] == true)
        .map(|(_, resource)| json!({"type": "resource_limit", "resource": resource, "node": name}));
    let listeners = elements(&overview["listeners"]).filter(|it| it["node"] == *name).map(|it| {
        json!({
            "node": name,
            "interface": it["ip_address"],
            "port": it["port"],
            "protocol": it["protocol"],
        })
    });
    json!({
        "pid": plain(&node["os_pid"]).parse::<u64>().ok(),
        "uptime": node["uptime"].as_u64().map(|milliseconds| milliseconds / 1000),
        "product_name": overview[product],
        "product_version": overview[version],
        "rabbitmq_version": overview["rabbitmq_version"],
        "data_directory": node["db_dir"],
        "alarms": Value::from_iter(alarms),
        "memory": {"total": {"rss": node["mem_used"]}},
        "vm_memory_high_watermark_limit": node["mem_limit"],
        "file_descriptors": {"total_used": node["fd_used"], "total_limit": node["fd_total"]},
        "disk_free_limit": node["disk_free_limit"],
        "disk_free": node["disk_free"],
        "totals": {
            "connection_count": overview["object_totals"]["connections"],
            "queue_count": overview["object_totals"]["queues"],
            "virtual_host_count": vhost_count,
        },
        "listeners": Value::from_iter(listeners),
    })
}

fn sections(name: &str, status: &Value) -> [(&'static str, Vec<String>); 8] {
    let at = |pointer| status.pointer(pointer).unwrap_or(&Value::Null);
    let text = |label, pointer| format!("{label}: {}", plain(at(pointer)));
    let size = |label, pointer| match at(pointer).as_f64() {
        Some(bytes) => format!("{label}: {} gb", (bytes / 1e5).round() / 1e4),
        None => format!("{label}: unknown"),
    };
    let alarms = elements(at("/alarms")).map(|alarm| match alarm["resource"] == "memory" {
        true => format!("Memory alarm on node {name}"),
        false => format!("Free disk space alarm on node {name}"),
    });
    let listeners = elements(at("/listeners")).map(|listener| {
        let [interface, port, protocol] =
            ["interface", "port", "protocol"].map(|key| plain(&listener[key]));
        format!("Interface: {interface}, port: {port}, protocol: {protocol}")
    });
    let runtime = vec![
        text("OS PID", "/pid"),
        text("Uptime (seconds)", "/uptime"),
        text("Product name", "/product_name"),
        text("Product version", "/product_version"),
        text("RabbitMQ version", "/rabbitmq_version"),
        format!("Node name: {name}"),
    ];
    let memory = vec![
        size("Total memory used", "/memory/total/rss"),
        size("Memory high watermark", "/vm_memory_high_watermark_limit"),
    ];
    let files = [
        text("Total", "/file_descriptors/total_used"),
        text("limit", "/file_descriptors/total_limit"),
    ];
    let disk = vec![
        size("Low free disk space watermark", "/disk_free_limit"),
        size("Free disk space", "/disk_free"),
    ];
    let totals = vec![
        text("Connection count", "/totals/connection_count"),
        text("Queue count", "/totals/queue_count"),
        text("Virtual host count", "/totals/virtual_host_count"),
    ];
    [
        ("Runtime", runtime),
        ("Data directory", vec![text("Node data directory", "/data_directory")]),
        ("Alarms", alarms.collect()),
        ("Memory", memory),
        ("File Descriptors", vec![files.join(", ")]),
        ("Free Disk Space", disk),
        ("Totals", totals),
        ("Listeners", listeners.collect()),
    ]
}

fn elements(array: &Value) -> impl Iterator<Item = &Value> {
    array.as_array().into_iter().flatten()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_alarm_shows_in_the_status() {
        let node = json!({"mem_alarm": false, "disk_free_alarm": true, "disk_free": 49_990_000});
        let sections = sections("a@b", &gather(&json!({"node": "a@b"}), &node, 1));
        assert_eq!(sections[2], ("Alarms", vec!["Free disk space alarm on node a@b".to_owned()]));
        assert_eq!(sections[5].1[1], "Free disk space: 0.05 gb");
    }
}
