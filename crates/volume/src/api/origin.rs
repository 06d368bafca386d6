//! The URL under which a client reaches the API, which a proxy in between may have changed.
//!
//! The headers are believed from anybody, since they shape only the links in that client's reply.

use hyper::HeaderMap;
use hyper::http::uri::{Authority, Uri};

use crate::Error;

/// Where clients reach the API
#[derive(Clone)]
pub struct PublicUrl {
    /// `SCHEME://HOST:PORT`
    root: String,
    /// Empty, or like `/volume`
    prefix: String,
}

impl std::str::FromStr for PublicUrl {
    type Err = Error;

    /// The catalog's URL will do: `/v3` and what follows it are dropped
    fn from_str(text: &str) -> Result<Self, Error> {
        let uri: Uri = text.parse().map_err(|_| Error::PublicUrl)?;
        let (Some(scheme @ ("http" | "https")), Some(host), false) =
            (uri.scheme_str(), uri.authority(), text.contains(['@', '?']))
        else {
            return Err(Error::PublicUrl);
        };
        let segments =
            uri.path().split('/').filter(|it| !it.is_empty()).take_while(|it| *it != "v3");
        Ok(Self {
            root: format!("{scheme}://{host}"),
            prefix: segments.flat_map(|it| ["/", it]).collect(),
        })
    }
}

impl PublicUrl {
    /// Returns what a request's headers say, given how it arrived
    pub(super) fn of_request(headers: &HeaderMap, host: &Authority, is_tls: bool) -> Self {
        // Each proxy appends to a list, so the first value is the client's.
        let first = |name| Some(headers.get(name)?.to_str().ok()?.split(',').next()?.trim());
        let forwarded = |key: &str| {
            let pairs =
                first("forwarded")?.split(';').filter_map(|pair| pair.trim().split_once('='));
            let mut values = pairs.filter(|(name, _)| name.eq_ignore_ascii_case(key));
            values.next().map(|(_, value)| value.trim_matches('"'))
        };
        let scheme = forwarded("proto").or(first("x-forwarded-proto"));
        let is_https = is_tls || scheme.is_some_and(|it| it.eq_ignore_ascii_case("https"));
        let scheme = if is_https { "https" } else { "http" };
        let outer_host = forwarded("host").or(first("x-forwarded-host")).unwrap_or(host.as_str());
        let prefix = first("x-forwarded-prefix").unwrap_or_default().trim_start_matches('/');
        let told = format!("{scheme}://{outer_host}/{prefix}").parse();
        told.unwrap_or_else(|_| Self { root: format!("{scheme}://{host}"), prefix: String::new() })
    }

    /// With no slash at its end
    pub(super) fn base(&self) -> String {
        format!("{}{}", self.root, self.prefix)
    }

    /// Some proxies pass the prefix on, and others take it off
    pub(super) fn strip_prefix<'a>(&self, path: &'a str) -> &'a str {
        match path.strip_prefix(&self.prefix) {
            Some("") => "/",
            Some(rest) if rest.starts_with('/') => rest,
            _ => path,
        }
    }
}
