//! The parameters that define links, with RabbitMQ's keys.

mod shovel;
mod upstream;
mod uri;

use arneb_amqp::SHORT_STRING_BYTES_MAX;
use arneb_engine::Engine;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

pub(crate) use shovel::{DeleteAfter, Shovel};
pub(crate) use upstream::{Cleanup, Upstream, Upstreams};
pub(crate) use uri::{Uri, Uris};

/// The component of a shovel's parameter
pub const SHOVEL: &str = "shovel";
const UPSTREAM: &str = "federation-upstream";
const UPSTREAM_SET: &str = "federation-upstream-set";
/// The components whose parameters define links
pub const COMPONENTS: [&str; 3] = [SHOVEL, UPSTREAM, UPSTREAM_SET];

/// Why a parameter is refused. The text holds no password
#[derive(Debug, thiserror::Error)]
pub enum Invalid {
    /// RabbitMQ would refuse it too
    #[error("{0}")]
    Wrong(String),
    /// It asks for something that Arneb lacks
    #[error("{0}")]
    Unsupported(&'static str),
    /// Its author may not do that
    #[error("{0}")]
    Forbidden(String),
}

/// Checks a parameter of one of the [`COMPONENTS`]. `author` is `None` for an administrator
pub fn check(
    engine: &Engine,
    component: &str,
    value: &Value,
    author: Option<&str>,
) -> Result<(), Invalid> {
    let (uris, trusts_user_id) = match component {
        SHOVEL => {
            let shovel = Shovel::parse(value)?;
            ([shovel.src_uri.0, shovel.dest_uri.0].concat(), false)
        }
        UPSTREAM => {
            let upstream = Upstream::parse(value)?;
            (upstream.uri.0, upstream.trust_user_id)
        }
        _ => return upstream::check_set(value),
    };
    if uris.iter().any(Uri::trusts_anybody) {
        return Err(Invalid::Unsupported(
            "Arneb always verifies the other broker: give cacertfile in place of verify=verify_none",
        ));
    }
    match author {
        Some(_) if trusts_user_id => {
            Err(Invalid::Forbidden("only an administrator may set trust-user-id".into()))
        }
        Some(author) => uris.iter().try_for_each(|uri| uri.check_author(engine, author)),
        None => Ok(()),
    }
}

/// Takes the logins out of a parameter's value
pub fn conceal(value: &mut Value) {
    for key in ["uri", "src-uri", "dest-uri"] {
        if let Some(field) = value.get_mut(key) {
            *field =
                Uris::deserialize(&*field).map(|uris| uris.to_string()).unwrap_or_default().into();
        }
    }
}

fn parse<T: DeserializeOwned>(value: &Value) -> Result<T, Invalid> {
    // Serde would quote a value of another type, with any password that is in it.
    if !value.is_object() {
        return Err(Invalid::Wrong("the value must be a JSON object".into()));
    }
    serde_path_to_error::deserialize(value).map_err(|error| Invalid::Wrong(error.to_string()))
}

/// A name or a routing key, which fits on the wire
#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct Name(pub(crate) Box<str>);

impl TryFrom<String> for Name {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        (text.len() <= SHORT_STRING_BYTES_MAX)
            .then(|| Self(text.into()))
            .ok_or("longer than 255 bytes")
    }
}

/// Every link waits for confirms, which keeps the promises of the other two as well
#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum AckMode {
    #[default]
    OnConfirm,
    OnPublish,
    NoAck,
}

fn prefetch_default() -> u16 {
    1000
}

fn reconnect_delay_default() -> u32 {
    5
}
