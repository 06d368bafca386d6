//! The verbs that describe a node.

use clap::{Parser, Subcommand, ValueEnum};
use serde_json::{Value, json};

use super::Context;
use super::survey::{Survey, alarm_line, alarms, listener_line};
use crate::Error;
use crate::cell::{elements, plain};

#[derive(Subcommand)]
#[command(rename_all = "snake_case")]
pub(crate) enum Verb {
    /// Show the node's version, alarms, resources, totals and listeners
    Status {
        /// The unit of sizes
        #[arg(long, default_value = "gb", ignore_case = true)]
        unit: Unit,
    },
    /// Show the status, the clients, and what each virtual host has
    Report,
    /// List the node's listeners
    Listeners,
    /// Print the release of RabbitMQ that the node answers as
    ServerVersion,
    /// Print where the node's log is
    LogLocation {
        /// Print every place, and not only the first
        #[arg(short, long)]
        all: bool,
    },
}

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum Unit {
    Bytes,
    #[value(alias = "megabytes")]
    Mb,
    #[value(alias = "gigabytes")]
    Gb,
}

impl Verb {
    pub(super) fn run(self, context: &mut Context<'_>) -> Result<(), Error> {
        let survey = Survey::take(context)?;
        let name = &survey.name;
        match self {
            Self::Status { unit } => status(context, &survey, unit),
            Self::Report => report(context),
            Self::Listeners => {
                context.out.say(format!("Asking node {name} to report its protocol listeners ..."));
                let listeners = survey.listeners(survey.node());
                if context.out.is_json() {
                    let answer = json!({"result": "ok", "node": name, "listeners": listeners});
                    return context.out.json(&answer);
                }
                listeners.iter().try_for_each(|it| context.out.line(&interface_line(it)))
            }
            Self::ServerVersion => {
                context.out.say(format!("Asking node {name} for its RabbitMQ version..."));
                context.out.value(&plain(rabbitmq_version(&survey)))
            }
            Self::LogLocation { all } => {
                context.out.say(format!("Log file location(s) on node {name} ..."));
                let places = elements(&survey.node()["log_files"]).map(plain);
                match &Vec::from_iter(places.take(if all { usize::MAX } else { 1 }))[..] {
                    [] => Err(Error::Failed("the node writes its log to no file".to_owned())),
                    places => places.iter().try_for_each(|place| context.out.value(place)),
                }
            }
        }
    }
}

fn status(context: &mut Context<'_>, survey: &Survey, unit: Unit) -> Result<(), Error> {
    context.out.say(format!("Status of node {} ...", survey.name));
    let vhosts = context.api.at(&["vhosts"]).query("columns", "name");
    let vhosts = survey.overview.is_object().then(|| vhosts.get::<Vec<Value>>()).transpose()?;
    let status = gather(survey, vhosts.map(|vhosts| vhosts.len()));
    match context.out.is_json() {
        true => context.out.json(&status),
        false => context.out.sections(&sections(&survey.name, &status, unit)),
    }
}

fn report(context: &mut Context<'_>) -> Result<(), Error> {
    #[derive(Parser)]
    struct Part {
        #[command(subcommand)]
        verb: super::Verb,
    }

    if context.out.is_json() {
        return Err(Error::Usage("a report is text: ask each verb for its JSON".to_owned()));
    }
    let print = |context: &mut Context<'_>, verbs: &str| {
        verbs.split_whitespace().try_for_each(|verb| {
            Part::parse_from(["report", verb]).verb.run(context)?;
            context.out.line("")
        })
    };
    print(context, "status cluster_status list_connections list_channels list_global_parameters")?;
    for vhost in context.api.at(&["vhosts"]).query("columns", "name").get::<Vec<Value>>()? {
        let (vhost, out) = (&plain(&vhost["name"]), context.out.reborrow());
        print(
            &mut Context { vhost, out, ..*context },
            "list_queues list_exchanges list_bindings list_consumers list_permissions list_policies",
        )?;
    }
    Ok(())
}

fn rabbitmq_version(survey: &Survey) -> &Value {
    survey.overview.get("rabbitmq_version").unwrap_or(&survey.node()["rabbitmq_version"])
}

/// What the API tells of `rabbitmqctl status`, under the same keys
fn gather(survey: &Survey, vhost_count: Option<usize>) -> Value {
    let (overview, node) = (&survey.overview, survey.node());
    // Arneb's `product_name` and `product_version` are RabbitMQ's, for the sake of clients.
    let [product, version] = match overview.get("implementation") {
        Some(_) => ["implementation", "implementation_version"],
        None => ["product_name", "product_version"],
    };
    let list = |key: &str| Value::from_iter(elements(&node[key]).cloned());
    json!({
        "pid": plain(&node["os_pid"]).parse::<u64>().ok(),
        "uptime": node["uptime"].as_u64().map(|milliseconds| milliseconds / 1000),
        "is_under_maintenance": node["being_drained"] == true,
        "product_name": overview[product],
        "product_version": overview[version],
        "rabbitmq_version": rabbitmq_version(survey),
        "active_plugins": list("enabled_plugins"),
        "data_directory": node["db_dir"],
        "config_files": list("config_files"),
        "log_files": list("log_files"),
        "alarms": Value::from_iter(alarms(node)),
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
        "listeners": survey.listeners(node),
    })
}

fn sections(name: &str, status: &Value, unit: Unit) -> [(&'static str, Vec<String>); 11] {
    let at = |pointer| status.pointer(pointer).unwrap_or(&Value::Null);
    let text = |label, pointer| format!("{label}: {}", plain(at(pointer)));
    let bullets = |pointer| elements(at(pointer)).map(|it| format!(" * {}", plain(it))).collect();
    let size = |label, pointer| match (at(pointer).as_f64(), unit) {
        (Some(bytes), Unit::Bytes) => format!("{label}: {bytes} bytes"),
        (Some(bytes), Unit::Mb) => format!("{label}: {} mb", (bytes / 1e2).round() / 1e4),
        (Some(bytes), Unit::Gb) => format!("{label}: {} gb", (bytes / 1e5).round() / 1e4),
        (None, _) => format!("{label}: unknown"),
    };
    let runtime = vec![
        text("OS PID", "/pid"),
        text("Uptime (seconds)", "/uptime"),
        text("Is under maintenance?", "/is_under_maintenance"),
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
        ("Plugins", bullets("/active_plugins")),
        ("Data directory", vec![text("Node data directory", "/data_directory")]),
        ("Config files", bullets("/config_files")),
        ("Log file(s)", bullets("/log_files")),
        ("Alarms", elements(at("/alarms")).map(alarm_line).collect()),
        ("Memory", memory),
        ("File Descriptors", vec![files.join(", ")]),
        ("Free Disk Space", disk),
        ("Totals", totals),
        ("Listeners", elements(at("/listeners")).map(interface_line).collect()),
    ]
}

fn interface_line(listener: &Value) -> String {
    format!("Interface: {}", listener_line(listener))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_alarm_shows_in_the_status_even_without_a_leader() {
        let node = json!({"name": "a@b", "disk_free_alarm": true, "disk_free": 49_990_000});
        let survey = Survey { name: "a@b".into(), members: vec![node], overview: Value::Null };
        let sections = sections("a@b", &gather(&survey, None), Unit::Gb);
        assert_eq!(sections[5], ("Alarms", vec!["Free disk space alarm on node a@b".to_owned()]));
        assert_eq!(sections[8].1[1], "Free disk space: 0.05 gb");
    }
}
