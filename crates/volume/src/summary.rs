//! The state of the whole service on one page, for an operator.

use serde_json::{Value, json};

use crate::db::{self, Tx};
use crate::model::{Operation, Pool, Service};
use crate::{Backbone, Error};

const OPERATION_COUNT_MAX: i64 = 100;

impl Backbone {
    /// The pools and their room, the services, the oldest operations, and the volumes by status
    ///
    /// It holds no token, and nothing that a user has named.
    pub async fn summary(&self) -> Result<Value, Error> {
        Ok(self.database.read(summarize).await?)
    }
}

fn summarize(tx: &Tx) -> db::Result<Value> {
    let mut volumes = json!({});
    for mut row in tx.rows("SELECT status, COUNT(*) FROM volumes GROUP BY status", &[])? {
        let status = row.take::<String>("status")?;
        volumes[status] = row.take::<i64>("count")?.into();
    }
    let operations = tx.select("ORDER BY begun_at LIMIT ?1", &[&OPERATION_COUNT_MAX])?;
    Ok(json!({
        "volumes": volumes,
        "pools": Value::from_iter(Pool::all(tx)?.iter().map(pool)),
        "services": Value::from_iter(Service::all(tx)?.iter().map(service)),
        "operations": Value::from_iter(operations.iter().map(operation)),
        "operation_count": tx.column::<i64>("SELECT COUNT(*) FROM operations", &[])?.pop(),
    }))
}

fn pool(pool: &Pool) -> Value {
    json!({
        "name": pool.name(),
        "protocol": pool.stats.storage_protocol,
        "is_up": pool.service.is_up(),
        "total_gib": pool.stats.total_gib,
        "free_gib": pool.free_gib(),
        "allocated_gib": pool.service.claimed_gib,
        "thin_ratio": pool.stats.thin_ratio,
    })
}

fn service(service: &Service) -> Value {
    json!({
        "binary": service.program.to_string(),
        "host": service.host,
        "zone": service.zone,
        "is_up": service.is_up(),
        "is_disabled": service.is_disabled,
        "is_frozen": service.is_frozen,
        "seen_at": service.seen_at.0.timestamp_millis(),
    })
}

fn operation(operation: &Operation) -> Value {
    json!({
        // The rest of a task may hold a sealed token.
        "task": json!(operation.task)["name"],
        "resource_id": operation.resource_id,
        "backend": operation.backend,
        "begun_at": operation.begun_at.0.timestamp_millis(),
        "percent": operation.moves_bytes().then_some(operation.percent),
        "failing_since": operation.failing_since.map(|it| it.0.timestamp_millis()),
    })
}
