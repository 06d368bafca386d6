//! `cluster_status`: Arneb's table of roles, or RabbitMQ's report.

use serde_json::{Map, Value, json};

use super::Context;
use super::survey::{Survey, alarm_line, alarms, has_leader, is_running, listener_line, members};
use crate::Error;
use crate::cell::{elements, plain};
use crate::output::Column;

pub(super) fn run(context: &mut Context<'_>) -> Result<(), Error> {
    if !context.is_rabbitmqctl() && !context.out.is_rabbitmq_json() {
        return roles(context);
    }
    let survey = Survey::take(context)?;
    context.out.say(format!("Cluster status of node {} ...", survey.name));
    let flags = match survey.overview.is_null() {
        true => json!([]),
        false => context.api.at(&["feature-flags"]).get()?,
    };
    let status = gather(&survey, flags);
    match context.out.is_json() {
        true => context.out.json(&status),
        false => context.out.sections(&sections(&status)),
    }
}

fn roles(context: &mut Context<'_>) -> Result<(), Error> {
    context.out.say("Cluster status ...");
    let members = members(context)?;
    let columns = match members.iter().any(|member| member["number"].is_number()) {
        true => "number name address running role lag",
        false => "name running",
    };
    context.out.table(&Column::list(columns), &members)?;
    match has_leader(&members) {
        true => Ok(()),
        false => {
            Err(Error::Failed("no node leads, as far as the one that was asked can tell".into()))
        }
    }
}

fn gather(survey: &Survey, flags: Value) -> Value {
    let running = || survey.members.iter().filter(|member| is_running(member));
    let of_each = |fact: &dyn Fn(&Value) -> Value| {
        Map::from_iter(running().map(|member| (plain(&member["name"]), fact(member))))
    };
    let version = |member: &Value| {
        let version =
            member.get("rabbitmq_version").unwrap_or(&survey.overview["rabbitmq_version"]);
        json!({"rabbitmq_name": "RabbitMQ", "rabbitmq_version": version, "erlang_version": "none"})
    };
    let maintenance = |member: &Value| match member["being_drained"] == true {
        true => "marked for maintenance".into(),
        false => "not under maintenance".into(),
    };
    let mut partitions = of_each(&|member| member["partitions"].clone());
    partitions.retain(|_, others| elements(others).next().is_some());
    json!({
        "cluster_name": plain(&survey.overview["cluster_name"]),
        "cluster_tags": [],
        "disk_nodes": Value::from_iter(survey.members.iter().map(|it| it["name"].clone())),
        "ram_nodes": [],
        "running_nodes": Value::from_iter(running().map(|it| it["name"].clone())),
        "versions": of_each(&version),
        "cpu_cores": of_each(&|member| member["processors"].clone()),
        "maintenance_status": of_each(&maintenance),
        "alarms": Value::from_iter(running().flat_map(alarms)),
        "partitions": partitions,
        "listeners": of_each(&|member| survey.listeners(member).into()),
        "feature_flags": flags,
    })
}

fn sections(status: &Value) -> [(&'static str, Vec<String>); 10] {
    let by_node = |key: &str| status[key].as_object().into_iter().flatten();
    let lines = |key: &str, line: fn(&Value) -> String| elements(&status[key]).map(line).collect();
    let labelled = |key, label: &str| {
        by_node(key).map(|(node, it)| format!("Node: {node}, {label}: {}", plain(it))).collect()
    };
    let core_count: u64 = by_node("cpu_cores").filter_map(|(_, count)| count.as_u64()).sum();
    let basics = vec![
        format!("Cluster name: {}", plain(&status["cluster_name"])),
        format!("Total CPU cores available cluster-wide: {core_count}"),
    ];
    let versions = by_node("versions")
        .map(|(node, it)| format!("{node}: RabbitMQ {}", plain(&it["rabbitmq_version"])));
    let listeners = by_node("listeners").flat_map(|(node, listeners)| {
        elements(listeners).map(move |it| format!("Node: {node}, interface: {}", listener_line(it)))
    });
    let flag = |it: &Value| format!("Flag: {}, state: {}", plain(&it["name"]), plain(&it["state"]));
    [
        ("Basics", basics),
        ("Disk Nodes", lines("disk_nodes", plain)),
        ("Running Nodes", lines("running_nodes", plain)),
        ("Versions", versions.collect()),
        ("CPU Cores", labelled("cpu_cores", "available CPU cores")),
        ("Maintenance status", labelled("maintenance_status", "status")),
        ("Alarms", lines("alarms", alarm_line)),
        ("Network Partitions", labelled("partitions", "cannot communicate with")),
        ("Listeners", listeners.collect()),
        ("Feature flags", lines("feature_flags", flag)),
    ]
}
