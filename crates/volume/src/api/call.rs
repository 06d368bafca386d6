//! What a handler is given, and what it returns.

use std::ops::Deref;
use std::sync::{Arc, OnceLock};

use arneb_rpc::Context;
use hyper::{Method, StatusCode};
use serde::Serialize;
use serde_json::{Value, json};

use super::ApiSettings;
use super::auth::{Caller, Role};
use super::fault::{Fault, Result};
use super::fields::{Fields, parse_flag};
use super::questions::Answer;
use crate::db::{DatabaseError, Record, Tx};
use crate::model::backup::Backup;
use crate::model::{
    Attachment, Connection, ConnectionState, Group, GroupSnapshot, Message, Snapshot, Transfer,
    Volume,
};
use crate::outbox::Outbox;
use crate::peers::Token;

pub(super) struct Request {
    pub(super) method: Method,
    /// `http://HOST:PORT`, and any prefix of a proxy's
    pub(super) base_url: String,
    /// As it was asked for, without the query
    pub(super) url: String,
    /// The decoded path after `/v3`
    pub(super) segments: Vec<String>,
    pub(super) query: Vec<(String, String)>,
    pub(super) if_match: Option<String>,
    pub(super) body: Value,
    /// The microversion's minor
    pub(super) version: u32,
    pub(super) caller: Caller,
    /// What messages carry: who asks, and never their token
    pub(super) context: Context,
    /// The caller's, for the rest of the cloud
    pub(super) token: Token,
    /// To the question of the handler's first run
    pub(super) answer: OnceLock<Answer>,
    /// The id of the key that has been made for it, which it may have asked for besides
    pub(super) new_key_id: OnceLock<String>,
    pub(super) settings: Arc<ApiSettings>,
}

impl Request {
    /// PostgreSQL cannot store that character, nor even look for it
    pub(super) fn refuse_nul(&self) -> Result<()> {
        let query = self.query.iter().flat_map(|(key, value)| [key, value]);
        if self.segments.iter().chain(query).any(|text| text.contains('\0')) || has_nul(&self.body)
        {
            return Err(Fault::bad_request("Text must not contain the character U+0000."));
        }
        Ok(())
    }

    pub(super) fn is_admin(&self) -> bool {
        self.caller.role == Role::Admin
    }

    pub(super) fn require(&self, role: Role) -> Result<()> {
        if self.caller.role < role {
            let role = role.name();
            return Err(Fault::forbidden(format!(
                "Policy doesn't allow this without the role {role}."
            )));
        }
        Ok(())
    }

    /// A route that is newer than the version asked for does not exist
    pub(super) fn since(&self, version: u32) -> Result<()> {
        if self.version < version {
            let message =
                format!("The resource could not be found: it needs API version 3.{version}.");
            return Err(Fault::new(StatusCode::NOT_FOUND, message));
        }
        Ok(())
    }

    pub(super) fn parameter(&self, key: &str) -> Option<&str> {
        self.query.iter().rfind(|(name, _)| name == key).map(|(_, value)| value.as_str())
    }

    /// A parameter with no value is true
    pub(super) fn flag(&self, key: &str) -> Result<bool> {
        self.parameter(key)
            .map_or(Ok(false), |value| Ok(value.is_empty() || parse_flag(key, value)?))
    }

    /// Returns the object under `key` in the body
    pub(super) fn fields(&self, key: &str) -> Result<Fields<'_>> {
        Fields::of(key, &self.body[key])
    }

    /// Returns the name and the arguments of the one action in the body
    pub(super) fn action(&self) -> Result<(&str, Fields<'_>)> {
        match self.body.as_object().map(|body| body.iter().collect::<Vec<_>>()).as_deref() {
            Some(&[(name, arguments)]) => Ok((name, Fields::lenient(arguments))),
            _ => {
                Err(Fault::bad_request("Malformed request body: it must hold exactly one action."))
            }
        }
    }

    pub(super) fn links(&self, collection: &str, id: &str) -> Value {
        let (base, mut path, mut bookmark_version) =
            (&self.base_url, format!("{collection}/{id}"), "/v3");
        if self.settings.has_cinders_links {
            bookmark_version = "";
            if self.segments.first() == Some(&self.caller.project_id) {
                path = format!("{}/{path}", self.caller.project_id);
            }
        }
        json!([
            {"rel": "self", "href": format!("{base}/v3/{path}")},
            {"rel": "bookmark", "href": format!("{base}{bookmark_version}/{path}")},
        ])
    }
}

pub(super) fn has_nul(value: &Value) -> bool {
    match value {
        Value::String(text) => text.contains('\0'),
        Value::Array(items) => items.iter().any(has_nul),
        Value::Object(fields) => {
            fields.iter().any(|(key, value)| key.contains('\0') || has_nul(value))
        }
        _ => false,
    }
}

/// A request inside its transaction
pub(super) struct Call<'a> {
    pub(super) tx: &'a Tx<'a>,
    pub(super) outbox: &'a Outbox,
    pub(super) request: &'a Request,
}

impl Deref for Call<'_> {
    type Target = Request;

    fn deref(&self) -> &Request {
        self.request
    }
}

impl Call<'_> {
    /// Another project's record is as good as missing
    pub(super) fn find<R: Owned>(&self, id: &str) -> Result<R> {
        let is_visible = |record: &R| {
            self.is_admin()
                || record.project_id() == self.caller.project_id && !record.is_internal()
        };
        self.tx.find(id)?.filter(is_visible).ok_or_else(|| Fault::not_found(R::KIND, id))
    }
}

/// A record that belongs to a project
pub(super) trait Owned: Record {
    const KIND: &str;

    fn project_id(&self) -> &str;

    /// Whether it is for administrators alone
    fn is_internal(&self) -> bool {
        false
    }
}

impl Owned for Volume {
    const KIND: &str = "Volume";

    fn project_id(&self) -> &str {
        &self.project_id
    }

    fn is_internal(&self) -> bool {
        self.target_of.is_some()
    }
}

macro_rules! owned {
    ($($kind:ident),+) => {$(
        impl Owned for $kind {
            const KIND: &str = stringify!($kind);

            fn project_id(&self) -> &str {
                &self.project_id
            }
        }
    )+};
}

owned!(Snapshot, Attachment, Message, Backup, Transfer, Group, GroupSnapshot);

pub(super) type Handler = Box<dyn FnOnce(&Call) -> Result<Reply> + Send>;

pub(super) struct Reply {
    pub(super) status: StatusCode,
    pub(super) body: Option<Vec<u8>>,
    pub(super) content_type: &'static str,
    pub(super) etag: Option<String>,
    /// If set, the true reply comes from this handler, which runs whether or not the node has done
    /// the errand, and finds the outcome in the rows
    pub(super) errand: Option<(Errand, Handler)>,
}

/// A change to a volume's connections, which its node is asked to make after the commit
#[derive(Clone)]
pub(super) struct Errand {
    pub(super) backend: String,
    pub(super) volume_id: String,
    pub(super) connection_ids: Vec<String>,
    /// The state that those connections are in until the node has been at them
    pub(super) pending: ConnectionState,
}

impl Errand {
    pub(super) fn is_done(&self, tx: &Tx) -> Result<bool, DatabaseError> {
        let clauses = "WHERE volume_id = ?1 AND state = ?2";
        let waiting: Vec<Connection> = tx.select(clauses, &[&self.volume_id, &self.pending])?;
        Ok(!waiting.iter().any(|it| self.connection_ids.contains(&it.id)))
    }
}

impl Reply {
    pub(super) fn empty(status: StatusCode) -> Self {
        Self { status, body: None, content_type: "application/json", etag: None, errand: None }
    }

    pub(super) fn json(status: StatusCode, body: &impl Serialize) -> Self {
        let body = serde_json::to_vec(body).expect("every key is a string");
        Self { body: Some(body), ..Self::empty(status) }
    }

    pub(super) fn text(status: StatusCode, content_type: &'static str, text: String) -> Self {
        Self { body: Some(text.into()), content_type, ..Self::empty(status) }
    }

    pub(super) fn ok(body: Value) -> Self {
        Self::json(StatusCode::OK, &body)
    }

    pub(super) fn accepted() -> Self {
        Self::empty(StatusCode::ACCEPTED)
    }

    pub(super) fn after(errand: Errand, then: Handler) -> Self {
        Self { errand: Some((errand, then)), ..Self::accepted() }
    }
}

impl From<Fault> for Reply {
    fn from(fault: Fault) -> Self {
        Self::json(fault.status, &fault.body())
    }
}
