//! Users whom something outside the broker knows: an issuer of tokens, a directory or a web service.

use std::fmt;
use std::net::IpAddr;
use std::pin::Pin;
use std::sync::Arc;

use arneb_core::Millis;
use serde::{Deserialize, Serialize};

use crate::{Right, Scope, User};

/// What an [`Authority`] will say. It always comes, within a deadline
pub type Answer<T> = Pin<Box<dyn Future<Output = T> + Send + Sync>>;

/// The chain of backends that logins go through. One that fails or hangs says no
pub trait Authority: fmt::Debug + Send + Sync {
    /// Tries the backends in their order
    fn log_in(self: Arc<Self>, claim: Claim) -> Answer<Ruling>;

    /// Asks the backend that has given `pass`, which must not be a token's
    fn ask(self: Arc<Self>, pass: Arc<Pass>, question: Question) -> Answer<bool>;
}

/// Who a client says that it is, and what the internal users say to that
#[derive(Clone)]
pub struct Claim {
    /// The name. A token has its own
    pub name: Box<str>,
    /// Or a token; `None` if a certificate has shown the name
    pub password: Option<Box<[u8]>>,
    /// Whether the internal users would let it in
    pub is_internal_login: bool,
}

/// What the chain of backends makes of a [`Claim`]
#[derive(Clone, Debug)]
pub enum Ruling {
    /// The internal users are to judge it
    Internal,
    /// The client is the internal user of this name, if there is one, whatever password that has
    Vouched(Arc<str>),
    /// It is let in, with the rights that the backend gives
    Admitted(Arc<Pass>),
    /// No backend takes it
    Refused,
}

/// What a backend has said of a user. It travels between a cluster's nodes, and is never stored
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Pass {
    /// The name
    pub user: Arc<str>,
    /// As an internal user's
    pub tags: Vec<String>,
    /// Where the rights come from
    pub basis: Basis,
}

/// Where the rights of a [`Pass`] come from
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[expect(missing_docs, reason = "the names say it")]
pub enum Basis {
    /// They are all known
    Token { scopes: Vec<Scope>, expires_at: Millis },
    /// A web service is asked for each
    Http,
    /// A directory is asked for each, with the user's own password unless it has an account for that
    Ldap { dn: String, password: Option<String> },
}

impl Pass {
    /// When it ends, by the wall clock, if it is a token's
    pub fn expires_at(&self) -> Option<Millis> {
        match self.basis {
            Basis::Token { expires_at, .. } => Some(expires_at),
            Basis::Http | Basis::Ldap { .. } => None,
        }
    }

    /// Whether it opens `vhost`; `None` if that takes a [`Question::Vhost`]
    pub fn opens(&self, vhost: &str) -> Option<bool> {
        match &self.basis {
            Basis::Token { scopes, .. } => Some(scopes.iter().any(|it| it.vhost.matches(vhost))),
            Basis::Http | Basis::Ldap { .. } => None,
        }
    }

    /// A user with its name and its tags, and no password or limit
    pub fn to_user(&self) -> Arc<User> {
        Arc::new(User { name: self.user.clone(), tags: self.tags.clone(), ..User::default() })
    }
}

/// Leaves out the basis, which may hold a password
impl fmt::Debug for Pass {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pass").field("user", &self.user).finish_non_exhaustive()
    }
}

/// Whether a user may do something
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[expect(missing_docs, reason = "the names say it")]
pub enum Question {
    Vhost {
        vhost: Arc<str>,
        from: IpAddr,
    },
    /// `kind` is `queue` or `exchange`
    Resource {
        vhost: Arc<str>,
        kind: &'static str,
        name: String,
        right: Right,
    },
    Topic {
        vhost: Arc<str>,
        exchange: String,
        key: String,
        right: Right,
    },
}
