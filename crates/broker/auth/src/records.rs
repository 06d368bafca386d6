//! What a directory holds, and the edits to it.

use std::fmt;
use std::sync::Arc;

use arneb_core::{Millis, Pattern, QueueType};

use super::PasswordHash;

/// A login
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct User {
    /// Its name
    pub name: Arc<str>,
    /// `None` if it cannot log in with a password
    pub password: Option<PasswordHash>,
    /// Such as `administrator`
    pub tags: Vec<String>,
    /// What it may hold at once
    pub limits: UserLimits,
}

impl User {
    /// Whether it has this tag
    pub fn has_tag(&self, tag: &str) -> bool {
        self.tags.iter().any(|own| own == tag)
    }
}

/// What one user may hold at once, over all vhosts
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct UserLimits {
    /// Connections
    pub connections: Option<u64>,
    /// Channels
    pub channels: Option<u64>,
}

/// A vhost as an administrator describes it
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct VhostSpec {
    /// Its name
    pub name: Arc<str>,
    /// Free text
    pub description: String,
    /// Free labels
    pub tags: Vec<String>,
    /// The type of a durable queue that is declared without one
    pub default_queue_type: QueueType,
    /// Whether it must not be deleted
    pub is_protected: bool,
    /// What it may hold at once
    pub limits: VhostLimits,
}

/// What one vhost may hold at once
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct VhostLimits {
    /// Connections
    pub connections: Option<u64>,
    /// Queues
    pub queues: Option<u64>,
}

/// Lets a user into a vhost. Each pattern matches names, and an empty one matches none
#[derive(Clone, Debug, PartialEq)]
pub struct Permission {
    /// The user
    pub user: Arc<str>,
    /// The vhost
    pub vhost: Arc<str>,
    /// What it may declare and delete
    pub configure: Pattern,
    /// What it may publish or bind to
    pub write: Pattern,
    /// What it may consume or bind from
    pub read: Pattern,
}

/// Limits a user's routing keys on one topic exchange
///
/// The patterns may hold `{username}`, `{vhost}` and, for MQTT, `{client_id}`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TopicPermission {
    /// The user
    pub user: Arc<str>,
    /// The vhost
    pub vhost: Arc<str>,
    /// The exchange
    pub exchange: Arc<str>,
    /// The keys that it may publish with
    pub write: String,
    /// The keys that it may bind with
    pub read: String,
}

/// The SHA-256 of a session's token. Neither the disk nor the time of a lookup gives a token away
pub type SessionKey = [u8; 32];

/// A login to the console, which spares the browser from keeping a password
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Session {
    /// What finds it
    pub key: SessionKey,
    /// Who has logged in. It ends for good when that user's password changes
    pub user: Arc<str>,
    /// By the wall clock
    pub began_at: Millis,
}

/// What tells a runtime parameter from all others
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ParameterKey {
    /// The vhost that it goes with
    pub vhost: Arc<str>,
    /// Its kind, such as `shovel`
    pub component: Arc<str>,
    /// Unique within its vhost and component
    pub name: Arc<str>,
}

impl ParameterKey {
    /// Its parts, by the names that the API has for them
    pub fn fields(&self) -> [(&'static str, &str); 3] {
        [("vhost", &self.vhost), ("component", &self.component), ("name", &self.name)]
    }
}

/// A runtime parameter of a vhost, such as a shovel's definition
#[derive(Clone, PartialEq, Eq)]
pub struct Parameter {
    /// Which it is
    pub key: ParameterKey,
    /// As JSON
    pub value: Arc<str>,
    /// The user whose rights bound what it does; `None` if an administrator has set it
    pub author: Option<Arc<str>>,
}

/// Leaves out the value, which may hold passwords
impl fmt::Debug for Parameter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Parameter").field(&self.key).finish_non_exhaustive()
    }
}

/// One change to a [`Directory`](super::Directory). A put replaces, and deleting what is missing does nothing
#[derive(Clone, Debug, PartialEq)]
#[expect(missing_docs, reason = "each names what it puts or deletes")]
pub enum Edit {
    PutUser(Arc<User>),
    /// Its permissions go with it, and its connections are closed
    DeleteUser(Arc<str>),
    PutVhost(Arc<VhostSpec>),
    /// All that is in it goes with it, and its connections are closed
    DeleteVhost(Arc<str>),
    PutPermission(Arc<Permission>),
    DeletePermission {
        user: Arc<str>,
        vhost: Arc<str>,
    },
    PutTopicPermission(Arc<TopicPermission>),
    /// For every exchange, if none is named
    DeleteTopicPermission {
        user: Arc<str>,
        vhost: Arc<str>,
        exchange: Option<Arc<str>>,
    },
    /// The value is JSON
    PutGlobalParameter {
        name: Arc<str>,
        value: Arc<str>,
    },
    DeleteGlobalParameter(Arc<str>),
    PutSession(Session),
    DeleteSession(SessionKey),
    PutParameter(Arc<Parameter>),
    DeleteParameter(ParameterKey),
}

impl Edit {
    /// Whether the connections of `user` in `vhost` have to look at their rights again
    pub fn concerns(&self, user: &str, vhost: &str) -> bool {
        let (of_user, of_vhost) = match self {
            Self::PutUser(user) => (Some(&user.name), None),
            Self::DeleteUser(name) => (Some(name), None),
            Self::DeleteVhost(name) => (None, Some(name)),
            Self::PutPermission(it) => (Some(&it.user), Some(&it.vhost)),
            Self::PutTopicPermission(it) => (Some(&it.user), Some(&it.vhost)),
            Self::DeletePermission { user, vhost }
            | Self::DeleteTopicPermission { user, vhost, .. } => (Some(user), Some(vhost)),
            Self::PutVhost(_)
            | Self::PutGlobalParameter { .. }
            | Self::DeleteGlobalParameter(_)
            | Self::PutParameter(_)
            | Self::DeleteParameter(_)
            | Self::PutSession(_)
            | Self::DeleteSession(_) => return false,
        };
        of_user.is_none_or(|name| **name == *user) && of_vhost.is_none_or(|name| **name == *vhost)
    }
}
