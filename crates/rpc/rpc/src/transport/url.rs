//! oslo.messaging's `transport_url`.

use std::fmt;
use std::str::FromStr;

use arneb_amqp::SHORT_STRING_BYTES_MAX;
use percent_encoding::percent_decode_str;

use super::options::Options;

const DEFAULT_PORT: u16 = 5672;
/// oslo.messaging's two names for its RabbitMQ driver, and the name of the driver on this library
const SCHEMES: [&str; 3] = ["rabbit", "kombu", "arneb"];

/// Why a transport URL is refused. The text never quotes the part that holds passwords.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("bad transport URL: {0}")]
pub struct UrlError(pub(super) String);

#[derive(Debug)]
pub(super) struct Url {
    /// Never empty
    pub(super) hosts: Vec<Host>,
    pub(super) vhost: String,
    pub(super) options: Options,
}

/// One broker. `Display` and `Debug` give only its address.
#[derive(Clone)]
pub(super) struct Host {
    pub(super) name: String,
    pub(super) port: u16,
    pub(super) user: String,
    pub(super) password: String,
}

impl FromStr for Url {
    type Err = UrlError;

    fn from_str(url: &str) -> Result<Self, UrlError> {
        let is_known = |scheme: &str| SCHEMES.iter().any(|it| it.eq_ignore_ascii_case(scheme));
        let parts = url.trim().split_once("://").filter(|(scheme, _)| is_known(scheme));
        let (_, rest) = parts.ok_or_else(|| UrlError("it must start with rabbit://".into()))?;
        let (hosts, tail) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
        if tail.contains('@') {
            let cure = "write / as %2F and ? as %3F in a password, and @ as %40 after the hosts";
            return Err(UrlError(cure.into()));
        }
        let (path, query) = tail.split_once('?').unwrap_or((tail, ""));

        let vhost = match path.strip_prefix('/') {
            None | Some("") => "/".into(),
            Some(vhost) => decode(vhost)?,
        };
        if vhost.len() > SHORT_STRING_BYTES_MAX {
            return Err(UrlError(format!("the vhost is over {SHORT_STRING_BYTES_MAX} bytes")));
        }

        let mut options = Options::default();
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            let (name, value) = match pair.split_once('=') {
                // As in Python, a blank keeps the default. Here it never means "no TLS".
                Some((name, "")) if name != "ssl" => continue,
                Some(parts) => parts,
                None => return Err(UrlError(format!("option {pair:?} needs a value"))),
            };
            let value = decode(&value.replace('+', " "))?;
            options.set(name, &value).map_err(|why| UrlError(format!("option {name:?} {why}")))?;
        }
        options.check().map_err(|why| UrlError(why.into()))?;

        let hosts = hosts.split(',').map(str::trim).filter(|host| !host.is_empty());
        let mut hosts = hosts.map(str::parse).collect::<Result<Vec<_>, _>>()?;
        if hosts.is_empty() {
            hosts.push("localhost".parse()?);
        }
        Ok(Self { hosts, vhost, options })
    }
}

impl FromStr for Host {
    type Err = UrlError;

    fn from_str(text: &str) -> Result<Self, UrlError> {
        let (login, address) = text.rsplit_once('@').unwrap_or(("", text));
        let (user, password) = login.split_once(':').unwrap_or((login, ""));
        let [user, password] = [user, password].map(|it| if it.is_empty() { "guest" } else { it });
        let bad = || {
            let form = "each host must be [USER:PASSWORD@]NAME[:PORT], with IPv6 in brackets";
            UrlError(format!("{form} and a password's comma as %2C"))
        };
        let (name, port) = match address.strip_prefix('[') {
            Some(bracketed) => bracketed.split_once(']').ok_or_else(bad)?,
            None => address.split_at(address.find(':').unwrap_or(address.len())),
        };
        let port = match port {
            "" => DEFAULT_PORT,
            _ => port.strip_prefix(':').and_then(|port| port.parse().ok()).ok_or_else(bad)?,
        };
        if name.is_empty() {
            return Err(bad());
        }
        Ok(Self { name: name.into(), port, user: decode(user)?, password: decode(password)? })
    }
}

fn decode(text: &str) -> Result<String, UrlError> {
    let decoded = percent_decode_str(text).decode_utf8();
    decoded.map(Into::into).map_err(|_| UrlError("a percent-encoded text is not UTF-8".into()))
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.name.contains(':') {
            true => write!(f, "[{}]:{}", self.name, self.port),
            false => write!(f, "{}:{}", self.name, self.port),
        }
    }
}

impl fmt::Debug for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn hosts(url: &str) -> Vec<String> {
        let hosts = url.parse::<Url>().unwrap().hosts;
        hosts.iter().map(|host| format!("{} {} {host}", host.user, host.password)).collect()
    }

    #[test]
    fn each_host_has_its_own_login_and_port() {
        assert_eq!(hosts("rabbit://"), ["guest guest localhost:5672"]);
        assert_eq!(
            hosts("rabbit://n%40va:p@s:s%2F@a:5671,b,ada@[::1]:7/nova"),
            ["n@va p@s:s/ a:5671", "guest guest b:5672", "ada guest [::1]:7"]
        );
    }

    #[test]
    fn the_blanks_that_a_template_leaves_mean_the_default_as_in_python() {
        let url = "Kombu://:@a,,u:@b,/?kombu_compression=&ssl_ca_file=";
        assert_eq!(hosts(url), ["guest guest a:5672", "u guest b:5672"]);
    }

    #[test]
    fn the_url_of_a_service_that_has_switched_its_driver_still_serves() {
        assert_eq!(hosts("arneb://u:p@a/nova"), ["u p a:5672"]);
    }

    #[test]
    fn the_vhost_is_the_decoded_text_after_the_first_slash() {
        let paths = [("", "/"), ("/", "/"), ("//", "/"), ("/nova", "nova"), ("/%2Fnova", "/nova")];
        for (path, vhost) in paths {
            assert_eq!(format!("rabbit://h{path}?ssl=0").parse::<Url>().unwrap().vhost, vhost);
        }
    }

    #[test]
    fn a_refusal_names_the_cause_and_never_the_password() {
        for (url, cause) in [
            ("amqp://u:secret@h", "must start with rabbit://"),
            ("rabbit://u:secret@h:port", "NAME[:PORT]"),
            ("rabbit://u:secret,x@h", "comma as %2C"),
            ("rabbit://u:1/secret@h", "/ as %2F"),
            ("rabbit://u:1?secret@h", "? as %3F"),
            ("rabbit://u:secret@h?qourum=1", r#"option "qourum" is unknown"#),
            ("rabbit://u:secret@h?ssl=maybe", "must be true or false"),
            ("rabbit://u:secret@h?ssl=", "must be true or false"),
            ("rabbit://u:secret@h?hostname", "needs a value"),
            ("rabbit://u:secret@h?rpc_conn_pool_size=9", "no pool"),
            ("rabbit://u:secret@h?ssl_ca_file=ca.pem", "need ssl=true"),
            ("rabbit://u:secret@h?rabbit_stream_fanout=1", "needs rabbit_transient_quorum_queue"),
            ("rabbit://u:secret@h?rabbit_ha_queues=1&rabbit_quorum_queue=1", "quorum queues can't"),
        ] {
            let error = url.parse::<Url>().unwrap_err().to_string();
            assert!(error.contains(cause) && !error.contains("secret"), "{url}: {error}");
        }
        assert!(!format!("{:?}", "rabbit://u:secret@h".parse::<Url>()).contains("secret"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn any_encoded_password_comes_back(password in r"\PC+") {
            let encoded = utf8_percent_encode(&password, NON_ALPHANUMERIC);
            prop_assert_eq!(&format!("rabbit://u:{encoded}@h/v").parse::<Url>()?.hosts[0].password, &password);
        }

        #[test]
        fn any_text_gives_named_hosts_or_an_error(tail in r"[a1é:@,/?&=%\[\]]{0,12}") {
            if let Ok(url) = format!("rabbit://{tail}").parse::<Url>() {
                prop_assert!(!url.hosts.is_empty() && url.hosts.iter().all(|host| !host.name.is_empty()));
            }
        }
    }
}
