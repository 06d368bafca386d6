//! AMQP URIs, as RabbitMQ's links read them.

use std::fmt;
use std::path::PathBuf;

use arneb_amqp::SHORT_STRING_BYTES_MAX;
use arneb_engine::Engine;
use percent_encoding::percent_decode_str;
use serde::Deserialize;
use serde_json::Value;

use super::Invalid;

const COUNT_MAX: usize = 100;

/// It has no `Debug`, and its `Display` leaves out the login and the query
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Uri {
    /// With its port; `None` for this broker, which is reached with no socket
    pub(crate) host: Option<(String, u16)>,
    pub(crate) has_tls: bool,
    /// A name and a password
    pub(crate) login: Option<(String, String)>,
    pub(crate) vhost: String,
    pub(crate) heartbeat_seconds: Option<u16>,
    pub(crate) timeout_ms: Option<u64>,
    pub(crate) ca_file: Option<PathBuf>,
    pub(crate) certificate_file: Option<PathBuf>,
    pub(crate) key_file: Option<PathBuf>,
    pub(crate) server_name: Option<String>,
    pub(crate) logs_in_by_certificate: bool,
    verifies_none: bool,
    shown: String,
}

fn decode(text: &str) -> Result<String, &'static str> {
    percent_decode_str(text)
        .decode_utf8()
        .map(String::from)
        .map_err(|_| "an escape in it is not UTF-8")
}

impl Uri {
    /// The url crate refuses a login with no host, which here is one at this broker
    fn parse(text: &str) -> Result<Self, &'static str> {
        let (scheme, rest) = text.trim().split_once("://").ok_or("expected amqp:// or amqps://")?;
        let has_tls = match scheme {
            "amqp" => false,
            "amqps" => true,
            _ => return Err("expected amqp:// or amqps://"),
        };
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
        // Otherwise a part of the password would be shown as the host or the vhost.
        if path.contains(['@', '/'])
            || query.split('&').any(|it| it.split('=').next().is_some_and(|key| key.contains('@')))
        {
            return Err("write / as %2F, ? as %3F and @ as %40 in its password and its vhost");
        }
        let (login, place) =
            authority.rsplit_once('@').map_or((None, authority), |it| (Some(it.0), it.1));
        let login = login.map(|login| login.split_once(':').unwrap_or((login, "guest")));
        let mut uri = Self {
            host: parse_host(place, if has_tls { 5671 } else { 5672 })?,
            has_tls,
            login: login
                .map(|(name, password)| Ok::<_, &str>((decode(name)?, decode(password)?)))
                .transpose()?,
            vhost: if path.is_empty() { "/".into() } else { decode(path)? },
            shown: format!("{scheme}://{place}{}{path}", if path.is_empty() { "" } else { "/" }),
            ..Self::default()
        };
        if uri.vhost.len() > SHORT_STRING_BYTES_MAX {
            return Err("its vhost is longer than 255 bytes");
        }
        for (key, value) in query.split('&').filter_map(|pair| pair.split_once('=')) {
            uri.set_option(key, decode(value)?)?;
        }
        Ok(uri)
    }

    /// RabbitMQ passes over the keys that it does not know, too
    fn set_option(&mut self, key: &str, value: String) -> Result<(), &'static str> {
        const NO_NUMBER: &str = "its heartbeat and its connection_timeout must be numbers";
        match key {
            "heartbeat" => self.heartbeat_seconds = Some(value.parse().map_err(|_| NO_NUMBER)?),
            "connection_timeout" => self.timeout_ms = Some(value.parse().map_err(|_| NO_NUMBER)?),
            "cacertfile" => self.ca_file = Some(value.into()),
            "certfile" => self.certificate_file = Some(value.into()),
            "keyfile" => self.key_file = Some(value.into()),
            "server_name_indication" => self.server_name = Some(value).filter(|it| it != "disable"),
            "auth_mechanism" => {
                self.logs_in_by_certificate = value.eq_ignore_ascii_case("external")
            }
            "verify" => self.verifies_none = value == "verify_none",
            _ => {}
        }
        Ok(())
    }

    pub(super) fn trusts_anybody(&self) -> bool {
        self.has_tls && self.verifies_none && self.ca_file.is_none()
    }

    /// The name and the password that another broker is given
    pub(crate) fn remote_login(&self) -> (&str, &str) {
        self.login.as_ref().map_or(("guest", "guest"), |(name, password)| (name, password))
    }

    /// Refuses what would let the author of a link act as somebody whom it cannot log in as
    pub(super) fn check_author(&self, engine: &Engine, author: &str) -> Result<(), Invalid> {
        let (name, vhost) = (self.remote_login().0, &self.vhost);
        Err(Invalid::Forbidden(match (&self.host, &self.login) {
            (None, None) if engine.directory().permission(author, vhost).is_some() => return Ok(()),
            (None, None) => format!("user \"{author}\" may not connect to vhost \"{vhost}\""),
            // The link would connect from this machine, wherever its author is.
            _ if engine.config().loopback_users.iter().any(|it| it == name) => {
                format!("only an administrator may have a link log in as \"{name}\"")
            }
            _ if self.certificate_file.is_some() || self.key_file.is_some() => {
                "only an administrator may give a link a certificate of this machine".into()
            }
            _ => return Ok(()),
        }))
    }
}

fn parse_host(place: &str, default_port: u16) -> Result<Option<(String, u16)>, &'static str> {
    let (host, port) = match place.rsplit_once(':').filter(|_| !place.ends_with(']')) {
        Some((host, port)) => {
            (host, port.parse().map_err(|_| "its port is not a number up to 65535")?)
        }
        None if place.is_empty() => return Ok(None),
        None => (place, default_port),
    };
    let host = host.trim_start_matches('[').trim_end_matches(']');
    if !host.chars().all(|it| it.is_ascii_alphanumeric() || ".-_:".contains(it)) {
        return Err("its host is neither a name nor an address");
    }
    Ok(Some((if host.is_empty() { "localhost" } else { host }.into(), port)))
}

impl fmt::Display for Uri {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.shown)
    }
}

/// One or more, of which each try takes the next
#[derive(Clone, PartialEq, Deserialize)]
#[serde(try_from = "Value")]
pub(crate) struct Uris(pub(crate) Vec<Uri>);

impl Uris {
    pub(crate) fn for_try(&self, try_count: usize) -> &Uri {
        &self.0[try_count % self.0.len()]
    }
}

impl TryFrom<Value> for Uris {
    type Error = &'static str;

    fn try_from(json: Value) -> Result<Self, Self::Error> {
        const EXPECTED: &str = "expected a URI, or a list of 1 to 100";
        let list = if let Value::Array(list) = json { list } else { vec![json] };
        let uris = list.iter().map(|it| Uri::parse(it.as_str().ok_or(EXPECTED)?));
        if !(1..=COUNT_MAX).contains(&list.len()) {
            return Err(EXPECTED);
        }
        uris.collect::<Result<_, _>>().map(Self)
    }
}

impl fmt::Display for Uris {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&Vec::from_iter(self.0.iter().map(Uri::to_string)).join(" "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_uri_is_read_as_rabbitmq_reads_it() {
        for (text, host, login, vhost) in [
            ("amqp://", None, None, "/"),
            ("amqp:///a%2Fb", None, None, "a/b"),
            ("amqp://u:p%40@/v", None, Some(("u", "p@")), "v"),
            ("amqps://u:a:b@mq", Some(("mq", 5671)), Some(("u", "a:b")), "/"),
            ("amqp://[::1]:1/%2f?heartbeat=3&other=1", Some(("::1", 1)), None, "/"),
            ("amqp://[::1]", Some(("::1", 5672)), None, "/"),
            ("amqp://:9", Some(("localhost", 9)), None, "/"),
        ] {
            let uri = Uri::parse(text).unwrap();
            assert_eq!(uri.host.as_ref().map(|it| (&*it.0, it.1)), host, "{text}");
            assert_eq!(uri.login.as_ref().map(|it| (&*it.0, &*it.1)), login, "{text}");
            assert_eq!(uri.vhost, vhost, "{text}");
        }
    }

    #[test]
    fn no_part_of_a_password_is_shown_however_it_is_typed() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let piece =
                |_| rng.choice(["Z", "Z", "/", "?", "@", ":", "%", "#", "&", " ", "é"]).unwrap();
            let text = format!("amqp://user:Z{}@mq/v", String::from_iter((0..4).map(piece)));
            let shown = Uri::parse(&text).map_or_else(String::from, |uri| uri.to_string());
            assert!(!shown.contains('Z'), "{text} is shown as {shown}");
        }
    }
}
