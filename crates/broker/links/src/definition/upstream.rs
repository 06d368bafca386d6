//! Federation's upstreams, their sets, and which of them a policy means.

use std::collections::BTreeMap;
use std::num::NonZeroU16;
use std::sync::Arc;

use arneb_auth::{Directory, Parameter};
use arneb_core::{Federation, Pattern, QueueType};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    AckMode, Invalid, Name, UPSTREAM, UPSTREAM_SET, Uris, parse, prefetch_default,
    reconnect_delay_default,
};

#[derive(Clone, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub(crate) struct Upstream {
    pub(crate) uri: Uris,
    /// What the exchange is called there, unless it has the same name
    pub(crate) exchange: Option<Name>,
    /// The same for a queue
    pub(crate) queue: Option<Name>,
    pub(crate) consumer_tag: Option<Name>,
    #[serde(default = "prefetch_default")]
    pub(crate) prefetch_count: u16,
    /// In seconds
    #[serde(default = "reconnect_delay_default")]
    pub(crate) reconnect_delay: u32,
    pub(crate) max_hops: Option<NonZeroU16>,
    /// This and the next two are for the queue that an exchange's link has at the upstream
    pub(crate) expires: Option<u32>,
    pub(crate) message_ttl: Option<u32>,
    pub(crate) queue_type: Option<QueueType>,
    #[serde(default)]
    pub(crate) trust_user_id: bool,
    #[serde(default)]
    pub(crate) resource_cleanup_mode: Cleanup,
    #[serde(default)]
    ack_mode: AckMode,
    /// RabbitMQ 4 takes no notice of it either
    ha_policy: Option<String>,
    /// These two make RabbitMQ's binds quicker. Arneb's are always pipelined, on a channel of their own
    bind_nowait: Option<bool>,
    channel_use_mode: Option<String>,
}

/// Whether a link's queue at the upstream goes with the link
#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Cleanup {
    #[default]
    Default,
    Never,
}

impl Upstream {
    pub(super) fn parse(value: &Value) -> Result<Self, Invalid> {
        let upstream: Self = parse(value)?;
        match upstream.queue_type {
            Some(QueueType::Stream) => {
                Err(Invalid::Wrong("queue-type: expected classic or quorum".into()))
            }
            _ => Ok(upstream),
        }
    }

    /// `member` is an entry of a set, whose other keys take the place of the upstream's own
    fn with_overrides(own: &Value, member: &Value) -> Result<Self, Invalid> {
        let fields = [own, member].into_iter().filter_map(Value::as_object).flatten();
        let fields = fields.filter(|(key, _)| *key != "upstream");
        Self::parse(&fields.map(|(key, value)| (key.clone(), value.clone())).collect())
    }
}

pub(super) fn check_set(value: &Value) -> Result<(), Invalid> {
    let wrong = |text: &str| Invalid::Wrong(text.into());
    value.as_array().ok_or_else(|| wrong("the value must be a list"))?.iter().try_for_each(
        |member| {
            if !member["upstream"].is_string() {
                return Err(wrong("each entry must name its upstream"));
            }
            // Whoever may write a set could otherwise borrow the rights of the upstream's author.
            if member.get("uri").or(member.get("trust-user-id")).is_some() {
                return Err(wrong("only an upstream itself may have uri and trust-user-id"));
            }
            Upstream::with_overrides(&json!({ "uri": "amqp://" }), member).map(drop)
        },
    )
}

/// An upstream that a policy means
#[derive(Clone)]
pub(crate) struct Member {
    pub(crate) parameter: Arc<Parameter>,
    pub(crate) upstream: Arc<Upstream>,
}

/// Those of one vhost
#[derive(Default)]
pub(crate) struct Upstreams {
    by_name: BTreeMap<Arc<str>, Member>,
    sets: BTreeMap<Arc<str>, Vec<Member>>,
}

impl Upstreams {
    pub(crate) fn of(directory: &Directory, vhost: &str) -> Self {
        let value = |it: &Parameter| serde_json::from_str::<Value>(&it.value).unwrap_or_default();
        let of = |component: &'static str| {
            directory.parameters_of(vhost).filter(move |it| *it.key.component == *component)
        };
        let member = |parameter: &Arc<Parameter>, entry: &Value| {
            let upstream = Upstream::with_overrides(&value(parameter), entry).ok()?.into();
            Some(Member { parameter: parameter.clone(), upstream })
        };
        let by_name: BTreeMap<_, _> = of(UPSTREAM)
            .filter_map(|it| Some((it.key.name.clone(), member(it, &Value::Null)?)))
            .collect();
        let members = |set: Value| {
            let named = |it: &Value| member(&by_name.get(it["upstream"].as_str()?)?.parameter, it);
            set.as_array().into_iter().flatten().filter_map(named).collect()
        };
        let sets = of(UPSTREAM_SET).map(|it| (it.key.name.clone(), members(value(it)))).collect();
        Self { by_name, sets }
    }

    pub(crate) fn meant_by(&self, federation: Federation<'_>) -> Vec<&Member> {
        match federation {
            Federation::Upstream(name) => self.by_name.get(name).into_iter().collect(),
            Federation::Set("all") => self.by_name.values().collect(),
            Federation::Set(name) => self.sets.get(name).into_iter().flatten().collect(),
            Federation::Pattern(source) => {
                let pattern = Pattern::new(source).ok();
                let matches = |name: &str| pattern.as_ref().is_some_and(|it| it.is_match(name));
                self.by_name.iter().filter(|it| matches(it.0)).map(|it| it.1).collect()
            }
        }
    }
}
