//! The limits of users and of vhosts, by the names that RabbitMQ gives them.

use std::collections::BTreeMap;

use arneb_auth::{UserLimits, VhostLimits};
use serde::Deserialize;
use serde_json::Value;

use crate::error::{Error, Result};
use crate::table::Arguments;

/// The limits of a user or of a vhost
pub(crate) trait Limited: Copy {
    fn slots(&mut self) -> [(&'static str, &mut Option<u64>); 2];

    /// A negative value is no limit
    fn set(&mut self, name: &str, value: i64) -> Result<()> {
        let slots = self.slots();
        let known = format!("{} and {}", slots[0].0, slots[1].0);
        let unknown = || Error::bad(format_args!("unknown limit '{name}': there are {known}"));
        let (_, slot) = slots.into_iter().find(|slot| slot.0 == name).ok_or_else(unknown)?;
        *slot = value.try_into().ok();
        Ok(())
    }

    fn to_map(mut self) -> BTreeMap<&'static str, u64> {
        self.slots().into_iter().filter_map(|(name, max)| Some((name, (*max)?))).collect()
    }
}

impl Limited for UserLimits {
    fn slots(&mut self) -> [(&'static str, &mut Option<u64>); 2] {
        [("max-connections", &mut self.connections), ("max-channels", &mut self.channels)]
    }
}

impl Limited for VhostLimits {
    fn slots(&mut self) -> [(&'static str, &mut Option<u64>); 2] {
        [("max-connections", &mut self.connections), ("max-queues", &mut self.queues)]
    }
}

/// An object, or a list of pairs as `rabbitmqctl` exports it
#[derive(Default, Deserialize)]
#[serde(try_from = "Value")]
pub(crate) struct Limits(Arguments);

impl TryFrom<Value> for Limits {
    type Error = String;

    fn try_from(json: Value) -> Result<Self, String> {
        let pairs = Vec::<(String, Value)>::deserialize(&json);
        Arguments::try_from(pairs.map_or(json, Value::from_iter)).map(Self)
    }
}

impl Limits {
    pub(crate) fn apply_to(&self, limits: &mut impl Limited) -> Result<()> {
        self.0.0.as_table().iter().try_for_each(|(name, value)| {
            let name = String::from_utf8_lossy(name);
            let no_integer = || Error::bad(format_args!("the limit '{name}' must be an integer"));
            limits.set(&name, value.as_integer().ok_or_else(no_integer)?)
        })
    }
}
