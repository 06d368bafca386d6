//! What a finished handshake says about a connection and its client.

use std::io;

use rustls::{ProtocolVersion, ServerConnection};
use serde::{Deserialize, Serialize};
use x509_cert::der::Decode;
use x509_cert::der::oid::db::rfc4519::COMMON_NAME;
use x509_cert::ext::pkix::name::DirectoryString;
use x509_cert::name::Name;

use super::{Certificate, ClientCertificates, LoginFrom};

/// What a TLS handshake has agreed on
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TlsSession {
    /// `tlsv1.2` or `tlsv1.3`
    pub protocol: String,
    /// Such as `TLS13_AES_256_GCM_SHA384`
    pub cipher_suite: String,
    /// The client's certificate, which has been verified
    pub client: Option<ClientIdentity>,
}

/// What a client's certificate says
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ClientIdentity {
    /// As RFC 4514 writes it
    pub subject: String,
    /// Likewise
    pub issuer: String,
    /// From when to when
    pub validity: String,
    /// Whom it may log in as without a password
    pub user: Option<String>,
}

impl TlsSession {
    pub(super) fn new(
        connection: &ServerConnection,
        clients: Option<&ClientCertificates>,
    ) -> io::Result<Self> {
        let is_newest = connection.protocol_version() == Some(ProtocolVersion::TLSv1_3);
        let suite = connection.negotiated_cipher_suite().and_then(|it| it.suite().as_str());
        let chain = connection.peer_certificates().unwrap_or_default();
        let chain: Result<Vec<_>, _> = chain.iter().map(|der| Certificate::from_der(der)).collect();
        let chain = chain.map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))?;
        if let Some(max) = clients.and_then(|it| it.intermediate_count_max) {
            check_depth(&chain, max)?;
        }
        let login_from = clients.and_then(|it| it.login_from);
        Ok(Self {
            protocol: if is_newest { "tlsv1.3" } else { "tlsv1.2" }.into(),
            cipher_suite: suite.unwrap_or_default().into(),
            client: chain.first().map(|certificate| ClientIdentity::new(certificate, login_from)),
        })
    }
}

impl ClientIdentity {
    fn new(certificate: &Certificate, login_from: Option<LoginFrom>) -> Self {
        let signed = certificate.tbs_certificate();
        let (subject, validity) = (signed.subject(), signed.validity());
        Self {
            subject: subject.to_string(),
            issuer: signed.issuer().to_string(),
            validity: format!("{} - {}", validity.not_before, validity.not_after),
            user: login_from.and_then(|part| match part {
                LoginFrom::DistinguishedName => Some(subject.to_string()),
                LoginFrom::CommonName => only_common_name(subject),
            }),
        }
    }
}

/// Counts all that the client has shown, which is at least what its path to an authority has used
fn check_depth(chain: &[Certificate], max: u8) -> io::Result<()> {
    let issuers = chain.iter().skip(1).map(Certificate::tbs_certificate);
    if issuers.filter(|it| it.subject() != it.issuer()).count() > max.into() {
        let problem = format!("the client has shown more than {max} intermediate certificates");
        return Err(io::Error::new(io::ErrorKind::InvalidData, problem));
    }
    Ok(())
}

fn only_common_name(subject: &Name) -> Option<String> {
    let count = subject.iter().filter(|part| part.oid == COMMON_NAME).count();
    let name: DirectoryString = subject.common_name().ok()?.filter(|_| count == 1)?;
    Some(name.value().into())
}
