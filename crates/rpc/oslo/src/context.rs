use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use serde::de::{IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;

/// What a context's keys start with inside a payload
const PREFIX: &str = "_context_";

/// The keys that say who is asking and hold no credential. Any other key might.
#[rustfmt::skip]
const PUBLIC_KEYS: &[&str] = &[
    "request_id", "global_request_id", "traceparent", "tracestate", "resource_uuid",
    "user", "user_id", "user_name", "user_identity", "user_domain", "user_domain_id", "user_domain_name",
    "project", "project_id", "project_name", "tenant",
    "project_domain", "project_domain_id", "project_domain_name",
    "domain", "domain_id", "domain_name", "system_scope",
    "roles", "is_admin", "is_admin_project", "read_only", "show_deleted",
];

/// Who is asking, and under which request id
///
/// It is an open map: each project adds keys of its own, and they all survive being passed on.
/// Cloning is cheap. `Debug` shows only what [`redacted`](Self::redacted) keeps.
///
/// ```
/// # use arneb_oslo::Context;
/// let context = Context::new().with("project_id", "demo").with("auth_token", "gAAAAAB");
/// assert_eq!(context.project_id(), Some("demo"));
/// assert!(context.request_id().is_some_and(|id| id.starts_with("req-")));
/// assert!(!format!("{context:?}").contains("gAAAAAB"));
/// ```
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(from = "Entries", into = "Entries")]
pub struct Context(Arc<Entries>);

type Entries = BTreeMap<String, Value>;

impl Context {
    /// Starts a new request, with a fresh `request_id`
    pub fn new() -> Self {
        Self::empty().with("request_id", format!("req-{}", uuid::Uuid::new_v4()))
    }

    /// Returns a context without any key, like Python's `{}`
    pub fn empty() -> Self {
        Self(Arc::default())
    }

    /// Sets a key
    #[must_use]
    pub fn with(mut self, key: impl Into<String>, value: impl Into<Value>) -> Self {
        Arc::make_mut(&mut self.0).insert(key.into(), value.into());
        self
    }

    /// Returns a key's value
    pub fn get(&self, key: &str) -> Option<&Value> {
        self.0.get(key)
    }

    /// Returns every key and value, credentials included
    pub fn iter(&self) -> impl Iterator<Item = (&str, &Value)> {
        self.0.iter().map(|(key, value)| (key.as_str(), value))
    }

    /// Returns the id that follows one API request through a service: `req-<uuid>`
    pub fn request_id(&self) -> Option<&str> {
        self.text("request_id")
    }

    /// Returns the id that follows one API request from service to service
    pub fn global_request_id(&self) -> Option<&str> {
        self.text("global_request_id")
    }

    /// Returns the user's id, which oslo.context sends as `user` and most services as `user_id`
    pub fn user_id(&self) -> Option<&str> {
        self.text("user_id").or_else(|| self.text("user"))
    }

    /// Returns the project's id
    pub fn project_id(&self) -> Option<&str> {
        self.text("project_id")
    }

    /// Returns the user's roles in the project
    pub fn roles(&self) -> impl Iterator<Item = &str> {
        self.get("roles").and_then(Value::as_array).into_iter().flatten().filter_map(Value::as_str)
    }

    /// Tells whether the sender acts as an administrator
    pub fn is_admin(&self) -> bool {
        self.get("is_admin") == Some(&Value::Bool(true))
    }

    /// Returns the user's Keystone token: a live credential, never to be logged
    pub fn auth_token(&self) -> Option<&str> {
        self.text("auth_token")
    }

    /// Returns a copy with only the ids, names, roles and flags that are known to be no secret
    #[must_use]
    pub fn redacted(&self) -> Self {
        let public = self.iter().filter(|(key, _)| PUBLIC_KEYS.contains(key));
        public.map(|(key, value)| (key.to_owned(), value.clone())).collect::<Entries>().into()
    }

    fn text(&self, key: &str) -> Option<&str> {
        self.get(key)?.as_str()
    }
}

impl Default for Context {
    fn default() -> Self {
        Self::new()
    }
}

impl From<Entries> for Context {
    fn from(entries: Entries) -> Self {
        Self(Arc::new(entries))
    }
}

impl From<Context> for Entries {
    fn from(context: Context) -> Self {
        Arc::unwrap_or_clone(context.0)
    }
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.redacted().iter()).finish_non_exhaustive()
    }
}

/// A context as it lies among a payload's other keys, for use with `#[serde(flatten)]`
pub(crate) struct Prefixed(pub(crate) Context);

impl Serialize for Prefixed {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(key, value)| ([PREFIX, key].concat(), value)))
    }
}

impl<'de> Deserialize<'de> for Prefixed {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(PrefixedVisitor)
    }
}

struct PrefixedVisitor;

impl<'de> Visitor<'de> for PrefixedVisitor {
    type Value = Prefixed;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a JSON object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Prefixed, A::Error> {
        let mut entries = Entries::new();
        while let Some(mut key) = map.next_key::<String>()? {
            if key.starts_with(PREFIX) {
                key.drain(..PREFIX.len());
                entries.insert(key, map.next_value()?);
            } else {
                map.next_value::<IgnoredAny>()?;
            }
        }
        Ok(Prefixed(entries.into()))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn redaction_keeps_only_keys_that_are_known_to_be_safe() {
        let context = Context::empty()
            .with("user", "ada")
            .with("roles", json!(["member"]))
            .with("auth_token", "secret-1")
            .with("auth_token_info", json!({"token": "secret-2"}))
            .with("trust_password", "secret-3");
        let redacted = context.redacted();
        assert_eq!(json!(redacted), json!({"user": "ada", "roles": ["member"]}));
        assert_eq!((redacted.user_id(), redacted.roles().next()), (Some("ada"), Some("member")));
        assert!(!format!("{context:?} {context:#?}").contains("secret"));
    }
}
