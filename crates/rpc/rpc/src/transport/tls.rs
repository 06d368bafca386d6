use std::fmt::Display;
use std::path::Path;
use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::version::{TLS12, TLS13};
use rustls::{ClientConfig, RootCertStore};
use tokio_rustls::TlsConnector;

use super::UrlError;
use super::options::{Options, TlsVersion};

/// Reads the files that the options name. The broker's certificate is always verified.
pub(super) fn connector(options: &Options) -> Result<TlsConnector, UrlError> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(match &options.ssl_ca_file {
        Some(path) => certificates(path)?,
        None => rustls_native_certs::load_native_certs().certs,
    });
    if roots.is_empty() {
        return Err(UrlError("found no certificate authority to trust: set ssl_ca_file".into()));
    }

    let allowed = options.tls_minimum_version..=options.tls_maximum_version;
    let versions = [(TlsVersion::V1_2, &TLS12), (TlsVersion::V1_3, &TLS13)];
    let versions: Vec<_> =
        versions.iter().filter(|it| allowed.contains(&it.0)).map(|it| it.1).collect();
    #[expect(deprecated, reason = "ring has no post-quantum key exchange, but builds quickly")]
    let provider = rustls::crypto::ring::default_provider();
    let builder = ClientConfig::builder_with_provider(provider.into())
        .with_protocol_versions(&versions)
        .map_err(|error| UrlError(error.to_string()))?
        .with_root_certificates(roots);

    let config = match &options.ssl_cert_file {
        None => builder.with_no_client_auth(),
        Some(cert_path) => {
            // As in Python, one file may hold both.
            let key_path = options.ssl_key_file.as_ref().unwrap_or(cert_path);
            let key = PrivateKeyDer::from_pem_file(key_path).map_err(unusable(key_path))?;
            builder
                .with_client_auth_cert(certificates(cert_path)?, key)
                .map_err(unusable(key_path))?
        }
    };
    Ok(Arc::new(config).into())
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, UrlError> {
    let certificates: Vec<_> =
        CertificateDer::pem_file_iter(path).and_then(Iterator::collect).map_err(unusable(path))?;
    if certificates.is_empty() {
        return Err(unusable(path)("it holds no PEM certificate"));
    }
    Ok(certificates)
}

fn unusable<E: Display>(path: &Path) -> impl FnOnce(E) -> UrlError {
    move |error| UrlError(format!("cannot use {}: {error}", path.display()))
}
