use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::object::Object;

/// What a context's keys start with inside a payload
pub(crate) const PREFIX: &str = "_context_";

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
#[derive(Clone, Serialize, Deserialize)]
#[serde(from = "Entries", into = "Entries")]
pub struct Context(Arc<Members>);

/// Most requests pass their context on and read little of it, so it is kept as it travels
struct Members {
    /// A JSON object whose keys have the prefix
    text: String,
    /// The keys without the prefix, end to end
    keys: String,
    /// In the order of `text`. Of two with one key, the later counts.
    list: Vec<Member>,
}

struct Member {
    /// In `keys`
    key: Range<usize>,
    /// In `text`
    json: Range<usize>,
    parsed: OnceLock<Value>,
}

type Entries = BTreeMap<String, Value>;

impl Context {
    /// Starts a new request, with a fresh `request_id`
    pub fn new() -> Self {
        Self::empty().with("request_id", format!("req-{}", uuid::Uuid::new_v4()))
    }

    /// Returns a context without any key, like Python's `{}`
    pub fn empty() -> Self {
        ContextBuilder::new().finish()
    }

    /// Sets a key
    #[must_use]
    pub fn with(self, key: impl Into<String>, value: impl Into<Value>) -> Self {
        let mut entries = Entries::from(self);
        entries.insert(key.into(), value.into());
        entries.into()
    }

    /// Returns a key's value. One that no [`Value`] can hold, such as `1e999`, is null.
    pub fn get(&self, key: &str) -> Option<&Value> {
        let member = self.0.list.iter().rfind(|member| self.0.key(member) == key)?;
        Some(self.0.value(member))
    }

    /// Returns every key and value, credentials included
    pub fn iter(&self) -> impl Iterator<Item = (&str, &Value)> {
        let members = self.0.list.iter().map(|member| (self.0.key(member), self.0.value(member)));
        members.collect::<BTreeMap<_, _>>().into_iter()
    }

    /// Returns the context as a payload holds it: a JSON object whose keys start with `_context_`
    pub fn encoded(&self) -> &str {
        &self.0.text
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
        let mut builder = ContextBuilder::new();
        for (key, value) in &entries {
            builder.push(&[PREFIX, key].concat(), &crate::json::to_text(value));
        }
        builder.finish()
    }
}

impl From<Context> for Entries {
    fn from(context: Context) -> Self {
        context.iter().map(|(key, value)| (key.to_owned(), value.clone())).collect()
    }
}

impl PartialEq for Context {
    fn eq(&self, other: &Self) -> bool {
        self.iter().eq(other.iter())
    }
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.redacted().iter()).finish_non_exhaustive()
    }
}

impl Members {
    fn key(&self, member: &Member) -> &str {
        &self.keys[member.key.clone()]
    }

    fn value<'a>(&self, member: &'a Member) -> &'a Value {
        let json = &self.text[member.json.clone()];
        member.parsed.get_or_init(|| serde_json::from_str(json).unwrap_or_default())
    }
}

/// Gathers a context's members, without parsing their values
pub(crate) struct ContextBuilder {
    text: Object,
    keys: String,
    list: Vec<Member>,
}

impl ContextBuilder {
    /// Starts with room for a context of the usual size
    pub(crate) fn new() -> Self {
        let (keys, list) = (String::with_capacity(256), Vec::with_capacity(24));
        Self { text: Object::with_capacity(1024), keys, list }
    }

    /// `prefixed_key` must start with [`PREFIX`]
    pub(crate) fn push(&mut self, prefixed_key: &str, json: &str) {
        let key_start = self.keys.len();
        self.keys.push_str(&prefixed_key[PREFIX.len()..]);
        self.text.raw(prefixed_key, json);
        self.list.push(Member {
            key: key_start..self.keys.len(),
            json: self.text.len() - json.len()..self.text.len(),
            parsed: OnceLock::new(),
        });
    }

    pub(crate) fn finish(self) -> Context {
        Context(Arc::new(Members { text: self.text.finish(), keys: self.keys, list: self.list }))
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
