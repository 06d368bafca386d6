//! The backends outside the broker that logins go through: OAuth 2 tokens, LDAP and a web service.
//!
//! [`Chain`] is the engine's [`Authority`](arneb_auth::Authority). A token brings all its rights
//! along. The other two backends are asked for each right, and the engine keeps their answers.
//!
//! A backend that fails says no. One that hangs says no after five seconds, and from then on at
//! once, until it answers again.

mod chain;
mod guard;
mod http;
mod ldap;
mod oauth2;
mod web;

use std::sync::Arc;

use arneb_net::{Authorities, ClientTls, Identity, TlsError};
use arneb_rabbitmq_files::logins::Tls;
pub use chain::Chain;
pub use guard::Outage;
pub use oauth2::{SignIn, Ticket};

/// Why the backends cannot be set up. No text holds a password
#[derive(Debug, thiserror::Error)]
pub enum SetupError {
    /// A certificate or a key is of no use
    #[error(transparent)]
    Tls(#[from] TlsError),
    /// Something else is wrong with a key's value
    #[error("{key}: {problem}")]
    Setting {
        /// As in `rabbitmq.conf`
        key: String,
        /// What
        problem: String,
    },
}

impl SetupError {
    fn about(key: &str, problem: impl ToString) -> Self {
        Self::Setting { key: key.into(), problem: problem.to_string() }
    }
}

/// This blocks
fn load_tls(
    Tls { cacertfile, certfile, keyfile }: &Tls,
) -> Result<Arc<rustls::ClientConfig>, TlsError> {
    let load = |certificate| Identity::load(certificate, keyfile.as_deref().unwrap_or(certificate));
    let identity = certfile.as_deref().map(load).transpose()?;
    Ok(ClientTls { identity, ..ClientTls::new(Authorities::load(cacertfile.as_deref())?) }
        .into_config())
}
