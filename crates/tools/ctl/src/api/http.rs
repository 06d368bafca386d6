//! The management API's port, with a user's login.

use std::path::Path;
use std::time::Duration;

use arneb_net::{Authorities, TlsError, explain_handshake};
use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::percent_decode_str;
use serde_json::Value;
use ureq::Agent;
use url::{Position, Url};

use super::call::{Answer, Call, DOCUMENT_BYTES_MAX};
use crate::Error;

#[derive(Clone)]
pub(crate) struct Http {
    agent: Agent,
    /// Without the login and without `/api`
    pub(super) address: String,
    pub(super) user: String,
    pub(super) password: String,
}

impl Http {
    pub(crate) fn new(
        url: &str,
        ca_file: Option<&Path>,
        timeout: Option<Duration>,
    ) -> Result<Self, Error> {
        let bad = |reason: &str| Error::Url(reason.to_owned());
        let url = Url::parse(url).map_err(|error| bad(&error.to_string()))?;
        // After a bare `/`, `?` or `#` in a password, a part of it would pass for the host.
        if url.path().contains('@') || url.query().is_some() || url.fragment().is_some() {
            return Err(bad("it has a stray `@`, `/`, `?` or `#`"));
        }
        // Neither a proxy nor a redirect's target is meant to see the password.
        let config = Agent::config_builder().proxy(None).max_redirects(0);
        let config = match (url.scheme(), ca_file) {
            ("https", _) => {
                let unusable = |TlsError { path, problem }| Error::File { path, reason: problem };
                config.tls_config(Authorities::load(ca_file).map_err(unusable)?.to_ureq_config())
            }
            ("http", None) => config,
            ("http", Some(_)) => return Err(bad("a CA file needs https://")),
            _ => return Err(bad("unknown scheme")),
        };
        let decode = |part: &str| match percent_decode_str(part).decode_utf8() {
            Ok(text) if text.is_empty() => Ok("guest".to_owned()),
            Ok(text) => Ok(text.into_owned()),
            Err(_) => Err(bad("it is not UTF-8")),
        };
        let place = url[Position::BeforeHost..].trim_end_matches('/');
        Ok(Self {
            agent: config.http_status_as_error(false).timeout_global(timeout).build().new_agent(),
            address: format!("{}://{}", url.scheme(), place.strip_suffix("/api").unwrap_or(place)),
            user: decode(url.username())?,
            password: decode(url.password().unwrap_or_default())?,
        })
    }

    /// Whether the API knows `user` by this password
    pub(crate) fn admits(&self, user: &str, password: &str) -> Result<bool, Error> {
        let other = Self { user: user.to_owned(), password: password.to_owned(), ..self.clone() };
        match other.whoami() {
            Ok(_) => Ok(true),
            // The API looks at the tags only once the password has passed.
            Err(Error::Unauthorized { reason, .. }) => Ok(reason == "Not management user"),
            Err(error) => Err(error),
        }
    }

    /// Whether the node says that it takes clients, which it tells with no login
    pub(crate) fn is_healthy(&self) -> bool {
        let answer = self.agent.get(format!("{}/health", self.address)).call();
        answer.is_ok_and(|answer| answer.status().is_success())
    }

    pub(super) fn whoami(&self) -> Result<Value, Error> {
        self.send(Call::get("/api/whoami"))?.parse()
    }

    pub(super) fn send(&self, call: Call<'_>) -> Result<Answer, Error> {
        let Self { agent, address, user, password } = self;
        let unreachable = |cause| {
            let cause = match cause {
                ureq::Error::Timeout(_) => return Error::too_slow(address),
                ureq::Error::Io(error) => explain_handshake(error).to_string(),
                other => other.to_string(),
            };
            Error::Unreachable(format!("no answer from {address}: {cause}"))
        };
        let login = BASE64_STANDARD.encode(format!("{user}:{password}"));
        let request = call.head(address).header("authorization", format!("Basic {login}"));
        let response = match call.body.is_empty() {
            true => request.body(()).map(|request| agent.run(request)),
            false => request.body(call.body).map(|request| agent.run(request)),
        };
        let response = response.map_err(ureq::Error::from).flatten();
        let (head, mut body) = response.map_err(unreachable)?.into_parts();
        let body = body.with_config().limit(DOCUMENT_BYTES_MAX).read_to_vec();
        match Answer::judge(address.clone(), head.status, body.map_err(unreachable)?) {
            Err(Error::Refused { status: 401, reason }) => {
                Err(Error::Unauthorized { user: user.clone(), reason })
            }
            answer => answer,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_login_is_decoded_and_kept_out_of_the_address() {
        let http = Http::new("https://n%C3%B6va:p%40ss@mq:1/rabbit/api/", None, None).unwrap();
        assert_eq!(
            [http.user, http.password, http.address],
            ["növa", "p@ss", "https://mq:1/rabbit"]
        );
    }

    #[test]
    fn a_bad_url_is_refused_without_showing_its_password() {
        for url in ["http://u:7777/x@mq", "http://u:7777#x@mq", "amqp://u:7777@mq", "u:7777@mq"] {
            let message = Http::new(url, None, None).err().expect(url).to_string();
            assert!(message.starts_with("bad API URL") && !message.contains("7777"), "{message}");
        }
    }
}
