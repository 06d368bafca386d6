//! The backends that logins go through, as `auth_backends` and their own keys describe them.
//!
//! Nothing here has a `Debug`, since some of it is passwords.

#![expect(missing_docs, reason = "each field is the key of RabbitMQ's that has its name")]

use std::path::PathBuf;
use std::time::Duration;

/// With no step, there are only the internal users
#[derive(Clone, Default)]
pub struct Settings {
    pub steps: Vec<Step>,
    pub oauth2: Option<Oauth2>,
    pub http: Option<Http>,
    pub ldap: Option<Ldap>,
}

/// One backend checks the password, and the same or another gives the rights
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Step {
    pub authn: Backend,
    pub authz: Backend,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backend {
    Internal,
    Oauth2,
    Http,
    Ldap,
}

#[derive(Clone, Default)]
pub struct Tls {
    pub cacertfile: Option<PathBuf>,
    pub certfile: Option<PathBuf>,
    pub keyfile: Option<PathBuf>,
}

#[derive(Clone)]
pub struct Oauth2 {
    pub resource_server_id: String,
    pub verify_aud: bool,
    pub scope_prefix: String,
    pub additional_scopes_keys: Vec<String>,
    /// Each alias with its scopes
    pub scope_aliases: Vec<(String, String)>,
    pub preferred_username_claims: Vec<String>,
    /// Where the issuer describes itself
    pub discovery_url: Option<String>,
    pub jwks_uri: Option<String>,
    pub authorization_endpoint: Option<String>,
    pub token_endpoint: Option<String>,
    /// Each key's id with its file
    pub signing_keys: Vec<(String, PathBuf)>,
    pub default_key: Option<String>,
    pub algorithms: Vec<String>,
    pub tls: Tls,
    pub console: Option<ConsoleClient>,
}

/// What the issuer knows the console as
#[derive(Clone)]
pub struct ConsoleClient {
    pub id: String,
    pub secret: Option<String>,
    pub scopes: String,
}

#[derive(Clone)]
pub struct Http {
    pub user_path: String,
    pub vhost_path: String,
    pub resource_path: String,
    pub topic_path: String,
    pub posts: bool,
    pub timeout: Option<Duration>,
    pub tls: Tls,
}

#[derive(Clone)]
pub struct Ldap {
    pub servers: Vec<String>,
    pub port: u16,
    pub use_ssl: bool,
    pub use_starttls: bool,
    pub tls: Tls,
    pub timeout: Option<Duration>,
    pub user_dn_pattern: String,
    pub user_bind_pattern: Option<String>,
    /// The attribute, and the base
    pub dn_lookup: Option<(String, String)>,
    pub dn_lookup_bind: Bind,
    pub other_bind: Bind,
    pub group_lookup_base: Option<String>,
    pub vhost_access: Query,
    pub resource_access: Query,
    pub topic_access: Query,
    pub tags: Vec<(String, Query)>,
}

/// As whom a directory is asked
#[derive(Clone, PartialEq, Eq)]
pub enum Bind {
    AsUser,
    Anonymous,
    Account { dn: String, password: String },
}

/// A question about a user. Its texts may hold variables such as `${username}`
#[derive(Clone, PartialEq, Eq)]
pub enum Query {
    Constant(bool),
    Exists(String),
    InGroup {
        dn: String,
        attribute: String,
        nesting: Option<Nesting>,
    },
    /// The first case whose variable has its value decides
    For(Vec<(String, String, Query)>),
    Not(Box<Query>),
    And(Vec<Query>),
    Or(Vec<Query>),
    Equals(Text, Text),
    /// The second is a regular expression
    Match(Text, Text),
}

/// How far below `group_lookup_base` the groups of a group are looked for
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Nesting {
    Subtree,
    SingleLevel,
}

#[derive(Clone, PartialEq, Eq)]
pub enum Text {
    Pattern(String),
    Attribute { dn: String, name: String },
}
