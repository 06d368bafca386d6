//! Objects as a client describes them. A PUT and a definitions file use the same forms.
//!
//! Like RabbitMQ, they take `"true"` for `true` and `"5"` for `5`, and overlook unknown fields.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use arneb_amqp::SHORT_STRING_BYTES_MAX;
use arneb_broker::{
    HashAlgorithm, PasswordHash, Permission, TopicPermission, User, UserLimits, VhostLimits,
    VhostSpec,
};
use arneb_core::{
    ApplyTo, ExchangeSpec, Pattern, Policy, PolicyKind, PolicySpec, QueueSpec, QueueType,
};
use serde::Deserialize;
use serde_json::Value;

use crate::error::{Error, Result};
use crate::table::Arguments;

/// Text that fits an AMQP short string, as every name and key must
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct Name(pub(crate) Box<str>);

impl Name {
    /// As the name of an exchange, where `amq.default` stands for the empty one
    pub(crate) fn as_exchange(&self) -> &str {
        if &**self == "amq.default" { "" } else { self }
    }

    /// As a declare over AMQP would have it, or no client could name what is declared
    pub(crate) fn without_line_breaks(&self) -> Self {
        Self(self.replace(['\r', '\n'], "").into())
    }

    pub(crate) fn shared(&self) -> Arc<str> {
        Arc::from(&**self)
    }
}

impl TryFrom<String> for Name {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        match text.len() {
            ..=SHORT_STRING_BYTES_MAX => Ok(Self(text.into())),
            len => Err(format!("{len} bytes are more than the {SHORT_STRING_BYTES_MAX} of a name")),
        }
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self)
    }
}

impl Deref for Name {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(try_from = "Value")]
pub(crate) struct Flag(pub(crate) bool);

impl TryFrom<Value> for Flag {
    type Error = &'static str;

    fn try_from(json: Value) -> Result<Self, &'static str> {
        let flag = json.as_bool().or_else(|| json.as_str()?.parse().ok());
        flag.map(Self).ok_or("expected true or false")
    }
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(try_from = "Value")]
pub(crate) struct Integer<T: TryFrom<i64>>(pub(crate) T);

impl<T: TryFrom<i64>> TryFrom<Value> for Integer<T> {
    type Error = String;

    fn try_from(json: Value) -> Result<Self, String> {
        let integer = json.as_i64().or_else(|| json.as_str()?.parse().ok());
        let integer = integer.ok_or("expected an integer")?;
        T::try_from(integer).map(Self).map_err(|_| format!("{integer} is out of range"))
    }
}

/// A list, or text with commas as RabbitMQ before 3.9 writes it
#[derive(Clone, Deserialize)]
#[serde(untagged, expecting = "expected a list of tags, or text with commas between them")]
pub(crate) enum Tags {
    List(Vec<String>),
    Text(String),
}

impl Tags {
    fn to_vec(&self) -> Vec<String> {
        let tags: Vec<&str> = match self {
            Self::List(tags) => tags.iter().map(String::as_str).collect(),
            Self::Text(text) => text.split(',').collect(),
        };
        tags.into_iter().map(str::trim).filter(|it| !it.is_empty()).map(Into::into).collect()
    }
}

/// Text that no error may quote, as Serde's own errors would
#[derive(Clone, Default, Deserialize)]
#[serde(try_from = "Value")]
pub(crate) struct Secret(pub(crate) String);

impl TryFrom<Value> for Secret {
    type Error = &'static str;

    fn try_from(json: Value) -> Result<Self, &'static str> {
        match json {
            Value::String(text) => Ok(Self(text)),
            Value::Null => Ok(Self::default()),
            _ => Err("expected a string"),
        }
    }
}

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
    pub(crate) fn user(&self, name: &Name, old: Option<&Arc<User>>) -> Result<Arc<User>> {
        let mut limits = old.map(|old| old.limits).unwrap_or_default();
        self.limits.apply_to(&mut limits)?;
        let password = self.password()?;
        Ok(Arc::new(User { name: name.shared(), password, tags: self.tags.to_vec(), limits }))
    }

    fn password(&self) -> Result<Option<PasswordHash>> {
        use HashAlgorithm::{Md5, Sha256, Sha512};
        let algorithm = self.hashing_algorithm;
        match (&*self.password.0, &*self.password_hash.0) {
            ("", "") => Ok(None),
            (text, "") => Ok(Some(PasswordHash::new(algorithm.unwrap_or(Sha256), text.as_bytes()))),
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
    default_queue_type: Option<String>,
    protected_from_deletion: Option<Flag>,
    limits: Limits,
    pub(crate) tracing: Flag,
    metadata: Option<Box<Self>>,
}

impl VhostForm {
    /// What the form leaves out stays as it is
    pub(crate) fn vhost(&self, name: &Name, old: Option<&Arc<VhostSpec>>) -> Result<VhostSpec> {
        let new = || VhostSpec { name: name.shared(), ..VhostSpec::default() };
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
    pub(crate) definition: Arguments,
    priority: Option<Integer<i64>>,
    #[serde(rename = "apply-to")]
    apply_to: Option<ApplyTo>,
}

impl PolicyForm {
    pub(crate) fn policy(self, kind: PolicyKind, name: Name) -> Result<Policy> {
        let spec = PolicySpec {
            kind,
            name: name.0,
            pattern: self.pattern,
            apply_to: self.apply_to.unwrap_or_default(),
            priority: self.priority.unwrap_or_default().0,
            definition: self.definition.0,
        };
        Policy::new(spec).map_err(Error::bad)
    }
}

/// A runtime parameter of a vhost, of the components that Arneb has
pub(crate) enum Parameter {
    Limits(VhostLimits),
    OperatorPolicy(PolicyForm),
}

impl Parameter {
    pub(crate) const LIMITS: &str = "vhost-limits";
    pub(crate) const OPERATOR_POLICY: &str = "operator_policy";

    /// `None` for any other component, such as `shovel`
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
