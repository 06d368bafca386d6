//! Checking PostgreSQL's certificate and its name.
//!
//! The recipes in PostgreSQL's manual make certificates that libpq accepts and the web's rules do
//! not: they name the host only as their common name, a self-signed one is marked as an authority,
//! and one that a root has signed may be of X.509 version 1. Such a certificate passes here if the
//! file `sslrootcert` holds it, or holds the authority that signed it.

use std::net::IpAddr;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{
    WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature_with_raw_key,
};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
};
use x509_cert::certificate::{CertificateInner, Raw, Version};
use x509_cert::der::{self, Decode, Encode};
use x509_cert::ext::pkix::{BasicConstraints, NameConstraints, SubjectAltName};
use x509_cert::spki::AlgorithmIdentifierOwned;

use super::provider;
use crate::Authorities;

type Certificate = CertificateInner<Raw>;

/// The set-up for a client of PostgreSQL that trusts `authorities`
pub fn postgres_client_config(authorities: Authorities) -> ClientConfig {
    let (named, roots, provider) = (authorities.named().to_vec(), authorities.roots, provider());
    let algorithms = provider.signature_verification_algorithms;
    let mut config = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .expect("ring serves them")
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(Verifier { roots, named, algorithms }))
        .with_no_client_auth();
    // With sslnegotiation=direct the server insists on it.
    config.alpn_protocols = vec![b"postgresql".into()];
    config
}

#[derive(Debug)]
struct Verifier {
    roots: RootCertStore,
    /// The certificates in `sslrootcert`; none if the system's authorities are trusted
    named: Vec<CertificateDer<'static>>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Verifier {
    /// Whether `sslrootcert` holds the certificate or its issuer
    fn is_named(&self, der: &CertificateDer, certificate: &Certificate) -> bool {
        let mut issuers = self.named.iter().filter_map(|it| Certificate::from_der(it).ok());
        self.named.contains(der)
            || issuers.any(|issuer| self.has_issued(&issuer, certificate) == Ok(true))
    }

    /// An issuer with name constraints does not count, since they do not bind a common name
    fn has_issued(&self, issuer: &Certificate, certificate: &Certificate) -> der::Result<bool> {
        let (issuer, signed) = (issuer.tbs_certificate(), certificate.tbs_certificate());
        if issuer.subject() != signed.issuer()
            || issuer.get_extension::<NameConstraints>()?.is_some()
            || issuer.get_extension::<BasicConstraints>()?.is_some_and(|(_, it)| !it.ca)
        {
            return Ok(false);
        }
        let key = issuer.subject_public_key_info();
        let (key_kind, signature_kind) = (contents(&key.algorithm)?, contents(signed.signature())?);
        let (message, signature) = (signed.to_der()?, certificate.signature().raw_bytes());
        Ok(self.algorithms.all.iter().any(|algorithm| {
            *algorithm.public_key_alg_id() == *key_kind
                && *algorithm.signature_alg_id() == *signature_kind
                && algorithm
                    .verify_signature(key.subject_public_key.raw_bytes(), &message, signature)
                    .is_ok()
        }))
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        der: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        host: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let certificate = Certificate::from_der(der).map_err(bad_encoding)?;
        let signed = certificate.tbs_certificate();
        let is_named = self.is_named(der, &certificate);
        // Version 1 has no extensions, so only its signature and its dates are there to check.
        if self.named.contains(der) || (is_named && signed.version() == Version::V1) {
            check_dates(&certificate, now)?;
        } else {
            let (parsed, all) = (ParsedCertificate::try_from(der)?, self.algorithms.all);
            verify_server_cert_signed_by_trust_anchor(
                &parsed,
                &self.roots,
                intermediates,
                now,
                all,
            )?;
        }
        if is_named && signed.get_extension::<SubjectAltName>().map_err(bad_encoding)?.is_none() {
            let name = signed.subject().common_name().map_err(bad_encoding)?;
            if !name.is_some_and(|name| is_name_of(&name.value(), host)) {
                return Err(CertificateError::NotValidForName.into());
            }
        } else {
            verify_server_name(&ParsedCertificate::try_from(der)?, host)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        der: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, der, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        der: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        // rustls cannot take the key out of a certificate of version 1.
        let certificate = Certificate::from_der(der).map_err(bad_encoding)?;
        let key = certificate.tbs_certificate().subject_public_key_info().to_der();
        let key = key.map_err(bad_encoding)?.into();
        verify_tls13_signature_with_raw_key(message, &key, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

fn check_dates(certificate: &Certificate, now: UnixTime) -> Result<(), CertificateError> {
    let validity = certificate.tbs_certificate().validity();
    if now.as_secs() < validity.not_before.to_unix_duration().as_secs() {
        Err(CertificateError::NotValidYet)
    } else if now.as_secs() > validity.not_after.to_unix_duration().as_secs() {
        Err(CertificateError::Expired)
    } else {
        Ok(())
    }
}

/// As in libpq, `*.` at the start stands for one label
fn is_name_of(common_name: &str, host: &ServerName) -> bool {
    match (host, common_name.strip_prefix("*.")) {
        (ServerName::IpAddress(address), _) => common_name.parse() == Ok(IpAddr::from(*address)),
        (_, Some(domain)) => {
            host.to_str().split_once('.').is_some_and(|(_, rest)| rest.eq_ignore_ascii_case(domain))
        }
        (_, None) => host.to_str().eq_ignore_ascii_case(common_name),
    }
}

/// Returns an algorithm's encoding without its outer tag and length, which is how rustls has it
fn contents(algorithm: &AlgorithmIdentifierOwned) -> der::Result<Vec<u8>> {
    Ok(der::Any::encode_from(algorithm)?.value().into())
}

fn bad_encoding(_: der::Error) -> Error {
    CertificateError::BadEncoding.into()
}

#[cfg(test)]
mod tests {
    use rcgen::{
        BasicConstraints, CertificateParams, CertifiedIssuer, DnType, GeneralSubtree, IsCa,
        KeyPair, NameConstraints, date_time_ymd,
    };

    use super::*;

    fn params(common_name: &str, is_authority: bool) -> CertificateParams {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, common_name);
        params.is_ca = if is_authority {
            IsCa::Ca(BasicConstraints::Unconstrained)
        } else {
            IsCa::ExplicitNoCa
        };
        params
    }

    fn self_signed(params: CertificateParams) -> CertifiedIssuer<'static, KeyPair> {
        CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap()
    }

    fn verifier(trusted: &CertificateDer<'static>) -> Verifier {
        let (mut roots, named) = (RootCertStore::empty(), vec![trusted.clone()]);
        roots.add(trusted.clone()).unwrap();
        Verifier { roots, named, algorithms: provider().signature_verification_algorithms }
    }

    fn passes(verifier: &Verifier, shown: &CertificateDer, host: &str) -> bool {
        verifier
            .verify_server_cert(shown, &[], &host.try_into().unwrap(), &[], UnixTime::now())
            .is_ok()
    }

    #[test]
    fn self_signed_certificate_passes_for_its_common_name_alone() {
        for (common_name, host, is_valid) in [
            ("db.example", "DB.example", true),
            ("db.example", "other.example", false),
            ("10.0.0.1", "10.0.0.1", true),
            ("*.0.0.1", "10.0.0.1", false),
            ("*.example", "db.example", true),
            ("*.example", "a.db.example", false),
            ("*.example", "example", false),
        ] {
            let own = self_signed(params(common_name, true));
            assert_eq!(
                passes(&verifier(own.der()), own.der(), host),
                is_valid,
                "{common_name}, {host}"
            );
        }
    }

    #[test]
    fn self_signed_certificate_must_be_the_named_one_and_in_date() {
        let [own, forged] = [(); 2].map(|()| self_signed(params("db", true)));
        assert!(!passes(&verifier(own.der()), forged.der(), "db"));
        for (from, until) in [(2000, 2001), (3000, 3001)] {
            let mut params = params("db", true);
            (params.not_before, params.not_after) =
                (date_time_ymd(from, 1, 1), date_time_ymd(until, 1, 1));
            let own = self_signed(params);
            assert!(!passes(&verifier(own.der()), own.der(), "db"));
        }
    }

    #[test]
    fn common_name_does_not_count_beside_alternative_names() {
        let mut params = params("db", true);
        params.subject_alt_names =
            CertificateParams::new(["other".into()]).unwrap().subject_alt_names;
        let own = self_signed(params);
        assert_eq!(
            ["db", "other"].map(|host| passes(&verifier(own.der()), own.der(), host)),
            [false, true]
        );
    }

    #[test]
    fn common_name_counts_only_from_an_unconstrained_authority_that_the_url_names() {
        let issue = |issuer: &CertifiedIssuer<KeyPair>| {
            params("db", false).signed_by(&KeyPair::generate().unwrap(), issuer).unwrap()
        };
        let [root, impostor] = [(); 2].map(|()| self_signed(params("root", true)));
        assert!(passes(&verifier(root.der()), issue(&root).der(), "db"));
        assert!(!passes(&verifier(root.der()), issue(&impostor).der(), "db"));
        let of_the_system = Verifier { named: Vec::new(), ..verifier(root.der()) };
        assert!(!passes(&of_the_system, issue(&root).der(), "db"));

        let mut constrained = params("root", true);
        constrained.name_constraints = Some(NameConstraints {
            permitted_subtrees: vec![GeneralSubtree::DnsName("elsewhere".into())],
            excluded_subtrees: Vec::new(),
        });
        for issuer in [constrained, params("root", false)].map(self_signed) {
            assert!(!passes(&verifier(issuer.der()), issue(&issuer).der(), "db"));
        }
    }
}
