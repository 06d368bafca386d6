//! Objects as a client describes them. A PUT and a definitions file use the same forms.
//!
//! Like RabbitMQ, they overlook unknown fields.

mod fields;
mod limits;

use std::sync::Arc;

use arneb_auth::{
    HashAlgorithm, PasswordHash, Permission, TopicPermission, User, VhostLimits, VhostSpec,
};
use arneb_core::{
    ApplyTo, ExchangeSpec, Pattern, Policy, PolicyKind, PolicySpec, QueueSpec, QueueType,
};
use arneb_engine::Defaults;
use serde::Deserialize;
use serde_json::Value;

use crate::error::{Error, Result};
use crate::table::Arguments;
use fields::Tags;
pub(crate) use fields::{Flag, Integer, Name, Secret};
pub(crate) use limits::{Limited, Limits};

/// The flags and arguments of a queue or an exchange
#[derive(Deserialize)]
pub(crate) struct Declaration {
    #[serde(rename = "type")]
    pub(crate) kind: Option<Name>,
    pub(crate) durable: Option<Flag>,
    #[serde(default)]
    auto_delete: Flag,
    #[serde(default)]
    internal: Flag,
    #[serde(default)]
    pub(crate) arguments: Arguments,
}

impl Declaration {
    pub(crate) fn queue(self, name: Name) -> QueueSpec {
        QueueSpec {
            name: name.0,
            durable: self.durable.unwrap_or_default().0,
            exclusive: false,
            auto_delete: self.auto_delete.0,
            arguments: self.arguments.0,
        }
    }

    pub(crate) fn exchange(self, name: Name) -> ExchangeSpec {
        ExchangeSpec {
            name: name.as_exchange().into(),
            kind: self.kind.map_or("direct".into(), |kind| kind.0),
            durable: self.durable.unwrap_or_default().0,
            auto_delete: self.auto_delete.0,
            internal: self.internal.0,
            arguments: self.arguments.0,
        }
    }
}

#[derive(Deserialize)]
pub(crate) struct UserForm {
    #[serde(default)]
    password: Secret,
    #[serde(default)]
    password_hash: Secret,
    hashing_algorithm: Option<HashAlgorithm>,
    tags: Tags,
    #[serde(default)]
    limits: Limits,
}

impl UserForm {
    /// With no password in the form, the user has none, as in RabbitMQ. Its limits stay
    pub(crate) fn user(
        &self,
        name: &Name,
        old: Option<&Arc<User>>,
        defaults: &Defaults,
    ) -> Result<Arc<User>> {
        let mut limits = old.map(|old| old.limits).unwrap_or_default();
        self.limits.apply_to(&mut limits)?;
        let password = self.password(defaults.password_hashing)?;
        Ok(Arc::new(User { name: name.shared(), password, tags: self.tags.to_vec(), limits }))
    }

    fn password(&self, default: HashAlgorithm) -> Result<Option<PasswordHash>> {
        use HashAlgorithm::{Md5, Sha256, Sha512};
        let algorithm = self.hashing_algorithm;
        match (&*self.password.0, &*self.password_hash.0) {
            ("", "") => Ok(None),
            (text, "") => {
                Ok(Some(PasswordHash::new(algorithm.unwrap_or(default), text.as_bytes())))
            }
            // Old exports name no algorithm, but each has a length of its own.
            ("", hash) => [Sha256, Sha512, Md5]
                .into_iter()
                .filter(|&it| algorithm.is_none_or(|named| named == it))
                .find_map(|it| PasswordHash::from_base64(it, hash))
                .map(Some)
                .ok_or_else(|| Error::bad("password_hash is no base64 hash of its algorithm")),
            _ => Err(Error::bad("give either password or password_hash")),
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct VhostForm {
    description: Option<String>,
    tags: Option<Tags>,
    #[serde(alias = "defaultqueuetype")]
    pub(crate) default_queue_type: Option<String>,
    protected_from_deletion: Option<Flag>,
    limits: Limits,
    pub(crate) tracing: Option<Flag>,
    metadata: Option<Box<Self>>,
}

impl VhostForm {
    /// What the form leaves out stays as it is
    pub(crate) fn vhost(
        &self,
        name: &Name,
        old: Option<&Arc<VhostSpec>>,
        defaults: &Defaults,
    ) -> Result<VhostSpec> {
        let new = || VhostSpec {
            name: name.shared(),
            default_queue_type: defaults.queue_type,
            ..VhostSpec::default()
        };
        let mut spec = old.map_or_else(new, |old| (**old).clone());
        for form in self.metadata.as_deref().into_iter().chain([self]) {
            spec.description = form.description.clone().unwrap_or(spec.description);
            spec.tags = form.tags.as_ref().map_or(spec.tags, Tags::to_vec);
            spec.is_protected = form.protected_from_deletion.map_or(spec.is_protected, |it| it.0);
            form.limits.apply_to(&mut spec.limits)?;
            // RabbitMQ 3.13 exports "undefined".
            let kind = form.default_queue_type.as_deref();
            if let Some(kind) = kind.filter(|kind| !["", "undefined"].contains(kind)) {
                let unknown = || Error::bad(format_args!("unknown default_queue_type '{kind}'"));
                spec.default_queue_type = queue_type(kind).ok_or_else(unknown)?;
            }
        }
        Ok(spec)
    }
}

/// Also knows the names of RabbitMQ's modules, which some of its versions export
pub(crate) fn queue_type(name: &str) -> Option<QueueType> {
    QueueType::parse(name.trim_start_matches("rabbit_").trim_end_matches("_queue"))
}

/// The name of RabbitMQ's module for a type of queue
pub(crate) fn queue_module(kind: QueueType) -> &'static str {
    match kind {
        QueueType::Classic => "rabbit_classic_queue",
        QueueType::Quorum => "rabbit_quorum_queue",
        QueueType::Stream => "rabbit_stream_queue",
    }
}

#[derive(Deserialize)]
pub(crate) struct PermissionForm {
    configure: Pattern,
    write: Pattern,
    read: Pattern,
}

impl PermissionForm {
    pub(crate) fn permission(self, vhost: &Name, user: &Name) -> Arc<Permission> {
        let Self { configure, write, read } = self;
        Arc::new(Permission { user: user.shared(), vhost: vhost.shared(), configure, write, read })
    }
}

#[derive(Deserialize)]
pub(crate) struct TopicPermissionForm {
    exchange: Name,
    write: String,
    read: String,
}

impl TopicPermissionForm {
    pub(crate) fn permission(self, vhost: &Name, user: &Name) -> Arc<TopicPermission> {
        let [user, vhost, exchange] = [user, vhost, &self.exchange].map(Name::shared);
        Arc::new(TopicPermission { user, vhost, exchange, write: self.write, read: self.read })
    }
}

#[derive(Deserialize)]
pub(crate) struct PolicyForm {
    pattern: Pattern,
    definition: Arguments,
    priority: Option<Integer<i64>>,
    #[serde(rename = "apply-to")]
    apply_to: Option<ApplyTo>,
}

impl PolicyForm {
    pub(crate) fn policy(self, kind: PolicyKind, name: Name) -> Result<Policy> {
        Policy::new(self.spec(kind, name)).map_err(Error::bad)
    }

    pub(crate) fn spec(self, kind: PolicyKind, name: Name) -> PolicySpec {
        PolicySpec {
            kind,
            name: name.0,
            pattern: self.pattern,
            apply_to: self.apply_to.unwrap_or_default(),
            priority: self.priority.unwrap_or_default().0,
            definition: self.definition.0,
        }
    }
}

/// Any parameter, global or of a vhost
#[derive(Deserialize)]
pub(crate) struct Valued {
    pub(crate) value: Value,
}

/// A runtime parameter of a vhost, of the components that Arneb has
pub(crate) enum Parameter {
    Limits(VhostLimits),
    OperatorPolicy(PolicyForm),
}

impl Parameter {
    pub(crate) const LIMITS: &str = "vhost-limits";
    pub(crate) const OPERATOR_POLICY: &str = "operator_policy";

    /// `None` for any other component
    pub(crate) fn parse(component: &str, value: Value) -> Result<Option<Self>> {
        Ok(Some(match component {
            Self::LIMITS => {
                let mut limits = VhostLimits::default();
                Limits::deserialize(value).map_err(Error::bad)?.apply_to(&mut limits)?;
                Self::Limits(limits)
            }
            Self::OPERATOR_POLICY => {
                Self::OperatorPolicy(serde_path_to_error::deserialize(value).map_err(Error::bad)?)
            }
            _ => return Ok(None),
        }))
    }
}
