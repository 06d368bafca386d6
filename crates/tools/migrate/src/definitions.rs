//! Makes the source's export into what the target is to import.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use crate::Error;
use crate::api::Api;
use crate::source::{Queue, QueueName};

const TYPE_ARGUMENT: &str = "x-queue-type";

/// As the management API exports them. Unlike `rabbitmqctl`, it includes what is internal
pub(crate) struct Definitions(pub(crate) Value);

fn text<'a>(row: &'a Value, key: &str) -> &'a str {
    row[key].as_str().unwrap_or_default()
}

fn name_in(row: &Value, key: &str) -> (String, String) {
    (text(row, "vhost").into(), text(row, key).into())
}

impl Definitions {
    pub(crate) async fn export(api: &Api) -> Result<Self, Error> {
        let lists = api.call(|api| api.at(&["definitions"]).get()).await?;
        Ok(Self(Value::Object(lists)))
    }

    pub(crate) fn list(&self, name: &str) -> &[Value] {
        self.0[name].as_array().map_or(&[], Vec::as_slice)
    }

    /// Says whether it dropped any
    fn retain(&mut self, list: &str, is_kept: impl FnMut(&Value) -> bool) -> bool {
        let Some(Value::Array(rows)) = self.0.get_mut(list) else { return false };
        let count = rows.len();
        rows.retain(is_kept);
        rows.len() < count
    }

    /// Drops what belongs to other vhosts than these, unless there are none
    pub(crate) fn narrow_to(&mut self, vhosts: &[String]) -> Result<(), Error> {
        let exists = |name: &&String| self.list("vhosts").iter().any(|it| it["name"] == **name);
        if let Some(missing) = vhosts.iter().find(|name| !exists(name)) {
            let problem = format!("the source has no vhost {missing:?}");
            return Err(Error::Usage { flag: "--vhost", problem });
        }
        let is_wanted = |name: &str| vhosts.is_empty() || vhosts.iter().any(|it| it == name);
        self.retain("vhosts", |row| is_wanted(text(row, "name")));
        for list in [
            "permissions",
            "topic_permissions",
            "parameters",
            "policies",
            "exchanges",
            "queues",
            "bindings",
        ] {
            self.retain(list, |row| is_wanted(text(row, "vhost")));
        }
        Ok(())
    }

    /// Says whether there was such a user
    pub(crate) fn drop_user(&mut self, name: &str) -> bool {
        self.retain("users", |row| row["name"] != name)
    }

    /// Drops these queues, and every binding that lacks an end
    ///
    /// A running broker exports one list after another, so an end may also have come in between.
    pub(crate) fn drop_queues(&mut self, names: &BTreeSet<QueueName>) {
        self.retain("queues", |row| !names.contains(&name_in(row, "name")));
        let [queues, exchanges] = ["queues", "exchanges"]
            .map(|list| BTreeSet::from_iter(self.list(list).iter().map(|it| name_in(it, "name"))));
        let has_exchange = |row: &Value, key| {
            text(row, key).starts_with("amq.") || exchanges.contains(&name_in(row, key))
        };
        self.retain("bindings", |row| match text(row, "destination_type") {
            _ if !has_exchange(row, "source") => false,
            "queue" => queues.contains(&name_in(row, "destination")),
            _ => has_exchange(row, "destination"),
        });
    }

    /// Gives each queue the type that it has, which a default may have chosen that has changed since
    pub(crate) fn state_types<'a>(&mut self, queues: impl Iterator<Item = &'a Queue>) {
        let kinds = queues.filter_map(|queue| Some((queue.full_name(), queue.kind.as_deref()?)));
        let kinds = BTreeMap::from_iter(kinds);
        for row in self.0.get_mut("queues").and_then(Value::as_array_mut).into_iter().flatten() {
            if let Some(&kind) = kinds.get(&name_in(row, "name"))
                && let Some(Value::Object(arguments)) = row.get_mut("arguments")
            {
                arguments.insert(TYPE_ARGUMENT.into(), kind.into());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_binding_goes_with_either_end() {
        let binding = |source, kind, to| json!({"vhost": "/", "source": source, "destination_type": kind, "destination": to});
        let kept = [binding("x", "queue", "a"), binding("amq.topic", "exchange", "x")];
        let dropped =
            [binding("x", "queue", "b"), binding("y", "queue", "a"), binding("x", "exchange", "a")];
        let mut definitions = Definitions(json!({
            "exchanges": [{"vhost": "/", "name": "x"}, {"vhost": "other", "name": "y"}],
            "queues": [{"vhost": "/", "name": "a"}, {"vhost": "/", "name": "b"}],
            "bindings": Value::from_iter(kept.iter().chain(&dropped).cloned()),
        }));
        definitions.drop_queues(&[("/".into(), "b".into())].into());
        assert_eq!(definitions.list("bindings"), kept);
    }

    #[test]
    fn a_queue_keeps_its_type_whatever_the_default_is_now() {
        let queue = json!({"vhost": "/", "name": "old", "durable": true, "arguments": {}, "type": "classic"});
        let mut definitions = Definitions(json!({ "queues": [queue] }));
        definitions.state_types([serde_json::from_value(queue).unwrap()].iter());
        assert_eq!(definitions.list("queues")[0]["arguments"], json!({"x-queue-type": "classic"}));
    }
}
