use std::fmt;
use std::net::{SocketAddr, TcpStream, ToSocketAddrs};
use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use arneb_amqp::SHORT_STRING_BYTES_MAX;
use arneb_net::{Authorities, ClientTls};
use percent_encoding::percent_decode_str;
use rustls::pki_types::ServerName;
use rustls::{ClientConfig, ClientConnection};
use url::{Host, Url};

use crate::Error;
use crate::others::Other;

/// A broker, and how to log in to it. It prints as `host:port`.
pub struct Target {
    host: String,
    port: u16,
    pub(crate) protocol: Option<Other>,
    pub(crate) user: String,
    pub(crate) password: String,
    pub(crate) vhost: String,
    tls: Option<(Arc<ClientConfig>, ServerName<'static>)>,
    /// The address that first answered, so that every connection reaches the same node
    address: OnceLock<SocketAddr>,
}

impl Target {
    /// Reads an `amqp://` or `amqps://` URL, whose missing parts are `guest:guest` and vhost `/`
    ///
    /// For another protocol than AMQP 0-9-1 the scheme is `amqp10`, `stomp`, `mqtt` or `stream`, with
    /// an `s` for TLS; or `nats`.
    /// TLS trusts the certificates in `ca_file`, or else the system's.
    pub fn new(url: &str, ca_file: Option<&Path>) -> Result<Self, Error> {
        let bad = |reason: &str| Error::Url(reason.to_owned());
        let url = Url::parse(url).map_err(|error| bad(&error.to_string()))?;
        // After a bare `/`, `?` or `#` in a password, a part of it would pass for the host.
        if url.path().contains('@') || url.query().is_some() || url.fragment().is_some() {
            return Err(bad("it has a stray `@`, `/`, `?` or `#`"));
        }
        let (protocol, secure, default_port) = match url.scheme() {
            "amqp" => (None, false, 5672),
            "amqps" => (None, true, 5671),
            "amqp10" => (Some(Other::Amqp10), false, 5672),
            "amqp10s" => (Some(Other::Amqp10), true, 5671),
            "stomp" => (Some(Other::Stomp), false, 61613),
            "stomps" => (Some(Other::Stomp), true, 61614),
            "mqtt" => (Some(Other::Mqtt), false, 1883),
            "mqtts" => (Some(Other::Mqtt), true, 8883),
            "stream" => (Some(Other::Stream), false, 5552),
            "streams" => (Some(Other::Stream), true, 5551),
            "nats" => (Some(Other::Nats), false, 4222),
            _ => return Err(bad("unknown scheme")),
        };
        let host = match url.host().ok_or_else(|| bad("it names no host"))? {
            Host::Ipv6(address) => address.to_string(),
            host => host.to_string(),
        };
        let decode = |part: &str, default: &str| match percent_decode_str(part).decode_utf8() {
            Ok(text) if text.is_empty() => Ok(default.to_owned()),
            Ok(text) => Ok(text.into_owned()),
            Err(_) => Err(bad("it is not UTF-8")),
        };
        let vhost = decode(url.path().strip_prefix('/').unwrap_or_default(), "/")?;
        if vhost.len() > SHORT_STRING_BYTES_MAX {
            return Err(bad("the vhost is longer than 255 bytes"));
        }
        let tls = match (secure, ca_file) {
            (true, _) => {
                let name = ServerName::try_from(host.clone()).map_err(|_| bad("invalid host"))?;
                let authorities = Authorities::load(ca_file).map_err(Error::CaFile)?;
                Some((ClientTls::new(authorities).into_config(), name))
            }
            (false, Some(_)) => return Err(bad("a CA file needs amqps://")),
            (false, None) => None,
        };
        Ok(Self {
            host,
            protocol,
            port: url.port().unwrap_or(default_port),
            user: decode(url.username(), "guest")?,
            password: decode(url.password().unwrap_or_default(), "guest")?,
            vhost,
            tls,
            address: OnceLock::new(),
        })
    }

    /// The response of the PLAIN mechanism
    pub(crate) fn login(&self) -> Vec<u8> {
        format!("\0{}\0{}", self.user, self.password).into_bytes()
    }

    pub(crate) fn connect(&self, timeout: Duration) -> Result<TcpStream, Error> {
        let failed = |cause| Error::Connect { address: self.to_string(), cause };
        let candidates = match self.address.get() {
            Some(&address) => vec![address],
            None => (self.host.as_str(), self.port).to_socket_addrs().map_err(failed)?.collect(),
        };
        let mut cause = std::io::ErrorKind::AddrNotAvailable.into();
        for address in candidates {
            match TcpStream::connect_timeout(&address, timeout) {
                Ok(stream) => {
                    self.address.get_or_init(|| address);
                    return Ok(stream);
                }
                Err(error) => cause = error,
            }
        }
        Err(failed(cause))
    }

    pub(crate) fn start_tls(&self) -> Result<Option<ClientConnection>, Error> {
        let start = |(config, name)| ClientConnection::new(config, name).map_err(Error::tls);
        self.tls.clone().map(start).transpose()
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.host.contains(':') {
            true => write!(f, "[{}]:{}", self.host, self.port),
            false => write!(f, "{}:{}", self.host, self.port),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parts(url: &str) -> (String, String, String) {
        let target = Target::new(url, None).unwrap();
        (target.to_string(), String::from_utf8(target.login()).unwrap(), target.vhost)
    }

    #[test]
    fn missing_parts_have_the_usual_defaults() {
        for url in ["amqp://mq", "amqp://mq/", "amqp://mq//", "amqp://mq/%2f"] {
            assert_eq!(parts(url), ("mq:5672".into(), "\0guest\0guest".into(), "/".into()));
        }
        assert_eq!(parts("amqps://[::1]").0, "[::1]:5671");
    }

    #[test]
    fn user_password_and_vhost_are_percent_decoded() {
        assert_eq!(
            parts("amqp://n%C3%B6va:p%40ss%2F%23@mq:1/cell%201"),
            ("mq:1".into(), "\0növa\0p@ss/#".into(), "cell 1".into())
        );
    }

    #[test]
    fn a_bad_url_is_refused_without_showing_its_password() {
        let long_vhost = format!("amqp://u:7777@mq/{}", "v".repeat(256));
        for url in [
            "amqp://u:7777/x@mq",
            "amqp://u:7777#x@mq",
            "amqp://u:7777?x@mq",
            "amqp://u:7777@mq:port",
            "http://u:7777@mq",
            "u:7777@mq",
            &long_vhost,
        ] {
            let message = Target::new(url, None).err().expect(url).to_string();
            assert!(message.starts_with("bad URL") && !message.contains("7777"), "{message}");
        }
    }

    #[test]
    fn a_ca_file_is_never_ignored() {
        let not_pem = Path::new(env!("CARGO_MANIFEST_DIR")).join("Cargo.toml");
        assert!(matches!(Target::new("amqp://mq", Some(&not_pem)), Err(Error::Url(_))));
        assert!(matches!(Target::new("amqps://mq", Some(&not_pem)), Err(Error::CaFile(_))));
    }
}
