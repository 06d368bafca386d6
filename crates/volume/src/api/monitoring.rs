//! `/healthcheck` for a load balancer, and `/metrics` for Prometheus.

use std::collections::BTreeMap;
use std::fmt::{Display, Write};
use std::sync::Mutex;
use std::time::Duration;

use hyper::StatusCode;

use super::call::Reply;
use super::fault::Result;
use crate::db::{self, Database, Tx};
use crate::lock;
use crate::model::{GIB, Pool, Service};

const HEALTH_TIMEOUT: Duration = Duration::from_secs(5);
const PROMETHEUS_TEXT: &str = "text/plain; version=0.0.4; charset=utf-8";

/// Gauges whose query returns a label's value and a number: the name, the help, the label, the query
const COUNTS: &[(&str, &str, &str, &str)] = &[
    ("volumes", "Volumes", "status", "SELECT status, COUNT(*) FROM volumes GROUP BY status"),
    ("snapshots", "Snapshots", "status", "SELECT status, COUNT(*) FROM snapshots GROUP BY status"),
    ("backups", "Backups", "status", "SELECT status, COUNT(*) FROM backups GROUP BY status"),
    (
        "attachments",
        "Attachments",
        "status",
        "SELECT status, COUNT(*) FROM attachments GROUP BY status",
    ),
    (
        "operations",
        "Operations under way. Those with no backend wait for a scheduler",
        "backend",
        "SELECT COALESCE(backend, ''), COUNT(*) FROM operations GROUP BY backend",
    ),
    (
        "cached_images",
        "Images in a backend's cache",
        "backend",
        "SELECT backend, COUNT(*) FROM cached_images WHERE state = 'ready' GROUP BY backend",
    ),
];

/// The count and the total time of this API's answers, by their status
#[derive(Default)]
pub(super) struct Traffic(Mutex<BTreeMap<u16, (u64, Duration)>>);

impl Traffic {
    pub(super) fn record(&self, status: StatusCode, time: Duration) {
        let mut totals = lock(&self.0);
        let (count, sum) = totals.entry(status.as_u16()).or_default();
        (*count, *sum) = (*count + 1, *sum + time);
    }
}

/// An API is healthy if its database answers. With a backend down it still serves all the others.
pub(super) async fn health(database: &Database) -> Reply {
    let probe = database.read(|tx| tx.execute("SELECT version FROM migrations", &[]));
    match tokio::time::timeout(HEALTH_TIMEOUT, probe).await {
        Ok(Ok(())) => Reply::text(StatusCode::OK, "text/plain", "OK".into()),
        _ => Reply::text(
            StatusCode::SERVICE_UNAVAILABLE,
            "text/plain",
            "The database does not answer".into(),
        ),
    }
}

pub(super) async fn metrics(database: &Database, traffic: &Traffic) -> Result<Reply> {
    let mut page = database.read(describe).await?;
    page.family(
        "api_request_duration_seconds",
        "summary",
        "This API's answers, and the time that they took",
    );
    for (status, (count, time)) in lock(&traffic.0).iter() {
        let labels = [("code", &*status.to_string())];
        page.sample("api_request_duration_seconds_count", &labels, count);
        page.sample("api_request_duration_seconds_sum", &labels, time.as_secs_f64());
    }
    Ok(Reply::text(StatusCode::OK, PROMETHEUS_TEXT, page.0))
}

/// Returns the figures that every API has alike
fn describe(tx: &Tx) -> db::Result<Page> {
    let mut page = Page(String::new());
    for (name, help, label, sql) in COUNTS {
        page.family(name, "gauge", help);
        for mut row in tx.rows(sql, &[])? {
            page.sample(name, &[(label, &row.take::<String>(label)?)], row.take::<i64>(name)?);
        }
    }
    page.family(
        "follow_ups",
        "gauge",
        "Events for Nova and deletions in Glance that are not yet sent",
    );
    for count in tx.column::<i64>("SELECT COUNT(*) FROM follow_ups", &[])? {
        page.sample("follow_ups", &[], count);
    }
    page.family("service_up", "gauge", "Whether a scheduler, a backend or a backup service is up");
    for service in Service::all(tx)? {
        let labels = [("binary", &*service.program.to_string()), ("host", &service.host)];
        page.sample("service_up", &labels, u8::from(service.is_up()));
    }
    let pools = Pool::all(tx)?;
    let mut sizes = |name, help, gib: fn(&Pool) -> i64| {
        page.family(name, "gauge", help);
        for pool in &pools {
            page.sample(
                name,
                &[("backend", &pool.service.host)],
                gib(pool).saturating_mul(GIB as i64),
            );
        }
    };
    sizes("capacity_bytes", "A backend's room", |pool| pool.stats.total_gib);
    sizes("allocated_bytes", "The sum of the sizes of what a backend holds", |pool| {
        pool.service.claimed_gib
    });
    Ok(page)
}

/// Prometheus's text format. The labels are statuses and [`Name`](crate::Name)s, which need no escapes.
struct Page(String);

impl Page {
    fn family(&mut self, name: &str, kind: &str, help: &str) {
        _ = writeln!(
            self.0,
            "# HELP arneb_volume_{name} {help}\n# TYPE arneb_volume_{name} {kind}"
        );
    }

    fn sample(&mut self, name: &str, labels: &[(&str, &str)], value: impl Display) {
        let labels = Vec::from_iter(labels.iter().map(|(key, value)| format!("{key}=\"{value}\"")));
        let labels =
            if labels.is_empty() { String::new() } else { format!("{{{}}}", labels.join(",")) };
        _ = writeln!(self.0, "arneb_volume_{name}{labels} {value}");
    }
}
