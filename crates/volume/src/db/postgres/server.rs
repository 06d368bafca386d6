//! How to reach PostgreSQL: its URL, and TLS.
//!
//! The `postgres` crate knows neither `verify-full` nor `sslrootcert`, so those are read here.

use percent_encoding::percent_decode_str;
use postgres::config::SslMode;
use postgres::{Client, Config, NoTls};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::db::{DatabaseError, Result};

/// Ten seconds each, unless the URL goes on to say otherwise
const TIMEOUTS: &str = "connect_timeout=10&keepalives_idle=10&tcp_user_timeout=10000";

#[derive(Clone)]
pub(in crate::db) struct Server {
    config: Config,
    tls: Option<MakeRustlsConnect>,
}

impl Server {
    pub(in crate::db) fn from_url(url: &str) -> Result<Self> {
        // A password may hold a question mark.
        let (login, place) = url.split_at(url.find('@').unwrap_or(0));
        // The crate takes what follows the first @ for the host, and would look up a password's end.
        let is_in_query = ["user=", "password="].iter().any(|key| login.contains(key));
        if is_in_query || place.matches('@').count() > 1 {
            return Err(DatabaseError::Url);
        }
        let (place, query) = place.split_once('?').unwrap_or((place, ""));
        let (mut mode, mut authorities, mut others) = ("disable", None, vec![TIMEOUTS]);
        for parameter in query.split('&') {
            match parameter.split_once('=') {
                Some(("sslmode", value)) => mode = value,
                Some(("sslrootcert", path)) => {
                    authorities = Some(percent_decode_str(path).decode_utf8_lossy());
                }
                _ => others.push(parameter),
            }
        }

        let mut config: Config = format!("{login}{place}?{}", others.join("&")).parse()?;
        let tls = match mode {
            "disable" if authorities.is_none() => Ok(None),
            "disable" => Err("sslrootcert needs sslmode=verify-full".into()),
            "require" | "verify-ca" | "verify-full" => {
                config.ssl_mode(SslMode::Require);
                connector(authorities.as_deref()).map(Some)
            }
            _ => Err("sslmode must be disable, or verify-full for TLS".into()),
        };
        Ok(Self { config, tls: tls.map_err(DatabaseError::Tls)? })
    }

    pub(super) fn connect(&self) -> Result<Client> {
        Ok(match self.tls.clone() {
            Some(tls) => self.config.connect(tls)?,
            None => self.config.connect(NoTls)?,
        })
    }
}

/// It always checks the server's certificate and its name
fn connector(authorities: Option<&str>) -> Result<MakeRustlsConnect, String> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(match authorities {
        None | Some("system") => rustls_native_certs::load_native_certs().certs,
        Some(path) => CertificateDer::pem_file_iter(path)
            .and_then(Iterator::collect)
            .map_err(|error| format!("cannot read {path}: {error}"))?,
    });
    if roots.is_empty() {
        return Err("found no authority to trust: name a PEM file in sslrootcert".into());
    }
    let builder = ClientConfig::builder_with_provider(crate::tls_provider());
    let builder = builder.with_safe_default_protocol_versions().map_err(|it| it.to_string())?;
    let mut config = builder.with_root_certificates(roots).with_no_client_auth();
    // With sslnegotiation=direct the server insists on it.
    config.alpn_protocols = vec![b"postgresql".into()];
    Ok(MakeRustlsConnect::new(config))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn other_parameters_and_an_odd_password_reach_the_client() {
        let url = "postgresql://u:a?b%40c@h/d?connect_timeout=3&sslmode=disable&application_name=x";
        let config = Server::from_url(url).unwrap().config;
        assert_eq!(config.get_password(), Some(&b"a?b@c"[..]));
        assert_eq!((config.get_dbname(), config.get_application_name()), (Some("d"), Some("x")));
        assert_eq!(config.get_connect_timeout(), Some(&Duration::from_secs(3)));
    }

    #[test]
    fn the_urls_timeouts_replace_the_defaults() {
        for (query, seconds) in [("", 10), ("?keepalives_idle=3&tcp_user_timeout=3000", 3)] {
            let config = Server::from_url(&format!("postgresql://h/d{query}")).unwrap().config;
            let expected = Duration::from_secs(seconds);
            assert_eq!(config.get_keepalives_idle(), expected);
            assert_eq!(config.get_tcp_user_timeout(), Some(&expected));
        }
    }
}
