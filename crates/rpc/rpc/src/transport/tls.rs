use arneb_net::{Authorities, ClientTls, Identity, TlsError};
use tokio_rustls::TlsConnector;

use super::UrlError;
use super::options::Options;

/// Reads the files that the options name. The broker's certificate is always verified.
pub(super) fn connector(options: &Options) -> Result<TlsConnector, UrlError> {
    let unusable = |error: TlsError| UrlError(error.to_string());
    let authorities = Authorities::load(options.ssl_ca_file.as_deref()).map_err(unusable)?;
    if authorities.is_empty() {
        return Err(UrlError("found no certificate authority to trust: set ssl_ca_file".into()));
    }
    let identity = options.ssl_cert_file.as_ref().map(|certificate| {
        // As in Python, one file may hold both.
        Identity::load(certificate, options.ssl_key_file.as_ref().unwrap_or(certificate))
    });
    let identity = identity.transpose().map_err(unusable)?;
    let versions = options.tls_minimum_version..=options.tls_maximum_version;
    Ok(ClientTls { authorities, identity, versions }.into_config().into())
}
