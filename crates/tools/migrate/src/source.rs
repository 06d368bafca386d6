//! What the source's management API tells.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use arneb_amqp::SHORT_STRING_BYTES_MAX;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use crate::Error;
use crate::api::Api;
use crate::reading::CONSUMER_TAG;

/// RabbitMQ renews a queue's statistics every five seconds by default
const STATISTICS_TRIES_MAX: u32 = 24;
const STATISTICS_PAUSE: Duration = Duration::from_millis(500);

/// A queue's vhost and its name
pub(crate) type QueueName = (String, String);

#[derive(Clone, Deserialize)]
pub(crate) struct Queue {
    #[serde(deserialize_with = "short")]
    pub(crate) vhost: String,
    #[serde(deserialize_with = "short")]
    pub(crate) name: String,
    /// RabbitMQ before 3.8 has only one, and names none
    #[serde(rename = "type")]
    pub(crate) kind: Option<String>,
    pub(crate) durable: bool,
    #[serde(default)]
    pub(crate) exclusive: bool,
    #[serde(default)]
    pub(crate) auto_delete: bool,
    #[serde(default)]
    arguments: Value,
    /// Null if the source has not told
    #[serde(default)]
    effective_policy_definition: Value,
}

/// AMQP can't carry a longer name, so no broker has one
fn short<'de, D: Deserializer<'de>>(text: D) -> Result<String, D::Error> {
    let name = Some(String::deserialize(text)?).filter(|it| it.len() <= SHORT_STRING_BYTES_MAX);
    name.ok_or_else(|| serde::de::Error::custom("a name is too long"))
}

impl Queue {
    /// What RabbitMQ 4 gives a quorum queue that has none
    const DELIVERY_LIMIT_DEFAULT: u64 = 20;

    pub(crate) fn full_name(&self) -> QueueName {
        (self.vhost.clone(), self.name.clone())
    }

    pub(crate) fn is_stream(&self) -> bool {
        self.kind.as_deref() == Some("stream")
    }

    pub(crate) fn is_quorum(&self) -> bool {
        self.kind.as_deref() == Some("quorum")
    }

    /// The lower of a policy's key and of the argument that has `x-` before it
    pub(crate) fn limit(&self, key: &str) -> Option<u64> {
        let values = [&self.effective_policy_definition[key], &self.arguments[format!("x-{key}")]];
        values.into_iter().filter_map(Value::as_u64).min()
    }

    /// The most bytes of bodies that it can have ready. A queue that refuses publishes may overshoot
    pub(crate) fn bytes_max(&self) -> Option<u64> {
        let overflow =
            [&self.effective_policy_definition["overflow"], &self.arguments["x-overflow"]];
        let drops = overflow.iter().all(|it| it.is_null() || **it == "drop-head");
        self.limit("max-length-bytes").filter(|_| drops && self.knows_policy())
    }

    fn knows_policy(&self) -> bool {
        !self.effective_policy_definition.is_null()
    }

    /// It is the lowest possible while the queue's policy is not known
    pub(crate) fn delivery_limit(&self) -> Option<u64> {
        let limit = self.limit("delivery-limit").unwrap_or(Self::DELIVERY_LIMIT_DEFAULT);
        self.is_quorum().then_some(if self.knows_policy() { limit } else { 0 })
    }

    pub(crate) fn refuses_gets(&self) -> bool {
        self.is_stream() || self.is_quorum() && self.arguments["x-single-active-consumer"] == true
    }
}

/// The queues of each of `vhosts`, or of every vhost if that is empty
pub(crate) async fn queues(
    api: &Api,
    vhosts: &[String],
) -> Result<BTreeMap<String, Vec<Queue>>, Error> {
    // The statistics are seconds old, and slow to gather for many queues.
    let mut all: Vec<Queue> =
        api.call(|api| api.at(&["queues"]).query("disable_stats", true).get()).await?;
    // RabbitMQ 4.2 has the policies in that list. Another release may count them as statistics.
    if !all.iter().all(Queue::knows_policy) {
        let rows = statistics(api, "queues", "vhost,name,effective_policy_definition").await?;
        add_policies(&mut all, &rows.unwrap_or_default());
    }
    let mut by_vhost = BTreeMap::<_, Vec<_>>::new();
    for queue in all.into_iter().filter(|it| vhosts.is_empty() || vhosts.contains(&it.vhost)) {
        by_vhost.entry(queue.vhost.clone()).or_default().push(queue);
    }
    Ok(by_vhost)
}

fn add_policies(queues: &mut [Queue], rows: &[Value]) {
    let policies = BTreeMap::from_iter(rows.iter().filter_map(|row| {
        let name = (row["vhost"].as_str()?, row["name"].as_str()?);
        Some((name, row.get("effective_policy_definition")?))
    }));
    for queue in queues.iter_mut().filter(|queue| !queue.knows_policy()) {
        let policy = policies.get(&(&*queue.vhost, &*queue.name)).map(|&it| it.clone());
        queue.effective_policy_definition = policy.unwrap_or_default();
    }
}

/// The size of the bodies of a queue's ready messages, once the statistics agree that it has `count`
///
/// It is `None` if they never do, or if the source gathers none.
pub(crate) async fn ready_bytes(
    api: &Api,
    queue: &Queue,
    count: u64,
) -> Result<Option<u64>, Error> {
    for _ in 0..STATISTICS_TRIES_MAX {
        let (vhost, name) = queue.full_name();
        let row: Value = api.call(move |api| api.at(&["queues", &vhost, &name]).get()).await?;
        if row["messages_ready"] == count {
            return Ok(row["message_bytes_ready"].as_u64());
        }
        tokio::time::sleep(STATISTICS_PAUSE).await;
    }
    Ok(None)
}

/// The queues that others consume from, which for a stream AMQP does not tell
///
/// It is `None` if the source gathers no statistics.
pub(crate) async fn consumed_queues(api: &Api) -> Result<Option<BTreeSet<QueueName>>, Error> {
    let Some(consumers) = statistics(api, "consumers", "consumer_tag,queue").await? else {
        return Ok(None);
    };
    let others = consumers.iter().filter(|it| it["consumer_tag"] != CONSUMER_TAG);
    let text = |it: &Value, key| it["queue"][key].as_str().unwrap_or_default().to_owned();
    Ok(Some(others.map(|it| (text(it, "vhost"), text(it, "name"))).collect()))
}

/// With `management.disable_stats`, RabbitMQ answers some listings with 400
async fn statistics(
    api: &Api,
    list: &'static str,
    columns: &'static str,
) -> Result<Option<Vec<Value>>, Error> {
    match api.call(move |api| api.at(&[list]).query("columns", columns).get()).await {
        Err(error) if error.status() == Some(400) => Ok(None),
        rows => rows.map(Some),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_policy_that_only_the_statistics_have_counts_and_an_unknown_one_is_taken_as_the_worst() {
        let mut queues = ["limited", "plain", "unknown"].map(|name| {
            let row = json!({"vhost": "/", "name": name, "type": "quorum", "durable": true});
            serde_json::from_value::<Queue>(row).unwrap()
        });
        let rows = [
            json!({"vhost": "/", "name": "limited", "effective_policy_definition": {"delivery-limit": 2}}),
            json!({"vhost": "/", "name": "plain", "effective_policy_definition": {}}),
            json!({"vhost": "/", "name": "unknown"}),
        ];
        add_policies(&mut queues, &rows);
        assert_eq!(queues.map(|queue| queue.delivery_limit()), [Some(2), Some(20), Some(0)]);
    }
}
