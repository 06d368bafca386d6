//! TLS 1.3 between nodes, with no certificates to manage.
//!
//! Every node derives the same Ed25519 key from the cluster's secret, and each end accepts only
//! that key, as a raw public key (RFC 7250).

use std::fmt;
use std::io;
use std::net::SocketAddr;
use std::num::NonZeroU32;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use ring::pbkdf2;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{AlwaysResolvesClientRawPublicKeys, Resumption};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key};
use rustls::pki_types::{CertificateDer, ServerName, SubjectPublicKeyInfoDer, UnixTime};
use rustls::server::AlwaysResolvesServerRawPublicKeys;
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::sign::CertifiedKey;
use rustls::version::TLS13;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, DistinguishedName, Error,
    PeerIncompatible, ServerConfig, SignatureScheme,
};
use tokio::net::TcpStream;
use tokio_rustls::{TlsAcceptor, TlsConnector};

use super::{Dial, Stream};

/// Anybody who can connect sees the public key, so each guess at the secret is made to cost this
const ITERATIONS: NonZeroU32 = NonZeroU32::new(20_000).unwrap();
/// What comes before the seed in an Ed25519 key's PKCS #8 form (RFC 8410)
const PKCS8_PREFIX: &[u8] = b"\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20";

/// What the nodes of one cluster share, and nobody else knows
#[derive(Clone)]
pub struct Secret(String);

/// A secret that is too short to withstand guessing, or too long to be one
#[derive(Debug, thiserror::Error)]
#[error(
    "a cluster secret has {} to {} bytes; make one with `openssl rand -hex 32`",
    Secret::BYTES_MIN,
    Secret::BYTES_MAX
)]
pub struct SecretError;

impl Secret {
    const BYTES_MIN: usize = 16;
    const BYTES_MAX: usize = 4096;

    /// Space around it does not count
    pub fn new(text: &str) -> Result<Self, SecretError> {
        let text = text.trim();
        (Self::BYTES_MIN..=Self::BYTES_MAX)
            .contains(&text.len())
            .then(|| Self(text.into()))
            .ok_or(SecretError)
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Secret").finish_non_exhaustive()
    }
}

#[derive(Clone)]
pub(crate) struct Tls {
    connector: TlsConnector,
    acceptor: TlsAcceptor,
}

impl Tls {
    pub(crate) fn new(secret: &Secret) -> Self {
        let mut seed = [0; 32];
        pbkdf2::derive(
            pbkdf2::PBKDF2_HMAC_SHA256,
            ITERATIONS,
            b"arneb cluster",
            secret.0.as_bytes(),
            &mut seed,
        );
        let provider = arneb_broker::Tls::provider();
        let key = rustls::pki_types::PrivateKeyDer::Pkcs8([PKCS8_PREFIX, &seed].concat().into());
        let key = provider.key_provider.load_private_key(key).expect("any seed is a key");
        let public = key.public_key().expect("an Ed25519 key has one").into_owned();
        let identity = Arc::new(CertifiedKey::new(vec![public.to_vec().into()], key));
        let verifier =
            Arc::new(SameKey { public, algorithms: provider.signature_verification_algorithms });

        let mut client = ClientConfig::builder_with_provider(provider.clone())
            .with_protocol_versions(&[&TLS13])
            .expect("ring serves it")
            .dangerous()
            .with_custom_certificate_verifier(verifier.clone())
            .with_client_cert_resolver(Arc::new(AlwaysResolvesClientRawPublicKeys::new(
                identity.clone(),
            )));
        client.resumption = Resumption::disabled();
        let mut server = ServerConfig::builder_with_provider(provider)
            .with_protocol_versions(&[&TLS13])
            .expect("ring serves it")
            .with_client_cert_verifier(verifier)
            .with_cert_resolver(Arc::new(AlwaysResolvesServerRawPublicKeys::new(identity)));
        server.send_tls13_tickets = 0;
        Self { connector: Arc::new(client).into(), acceptor: Arc::new(server).into() }
    }

    pub(crate) async fn accept(
        &self,
        socket: impl Stream + 'static,
    ) -> io::Result<Box<dyn Stream>> {
        Ok(Box::new(self.acceptor.accept(socket).await?))
    }

    async fn connect(
        &self,
        socket: impl Stream + 'static,
        address: SocketAddr,
    ) -> io::Result<Box<dyn Stream>> {
        match self.connector.connect(address.ip().into(), socket).await {
            Ok(stream) => Ok(Box::new(stream)),
            Err(error) => match error.get_ref().and_then(|inner| inner.downcast_ref()) {
                Some(Error::InvalidCertificate(_)) => Err(io::ErrorKind::PermissionDenied.into()),
                _ => Err(error),
            },
        }
    }
}

impl Dial for Tls {
    fn dial(&self, address: SocketAddr) -> BoxFuture<'_, io::Result<Box<dyn Stream>>> {
        Box::pin(async move {
            // A firewall's refusal must not be taken for another secret.
            let socket = TcpStream::connect(address).await.map_err(io::Error::other)?;
            socket.set_nodelay(true)?;
            self.connect(socket, address).await
        })
    }
}

#[derive(Debug)]
struct SameKey {
    public: SubjectPublicKeyInfoDer<'static>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl SameKey {
    fn check(&self, key: &CertificateDer<'_>) -> Result<(), Error> {
        if **key == *self.public { Ok(()) } else { Err(CertificateError::UnknownIssuer.into()) }
    }
}

/// The part that rustls's two traits have in common
macro_rules! verify_signatures {
    () => {
        fn verify_tls12_signature(
            &self,
            _: &[u8],
            _: &CertificateDer<'_>,
            _: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            Err(PeerIncompatible::Tls12NotOffered.into())
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            _: &CertificateDer<'_>,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            verify_tls13_signature_with_raw_key(message, &self.public, signature, &self.algorithms)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            vec![SignatureScheme::ED25519]
        }

        fn requires_raw_public_keys(&self) -> bool {
            true
        }
    };
}

impl ServerCertVerifier for SameKey {
    verify_signatures!();

    fn verify_server_cert(
        &self,
        key: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        self.check(key).map(|()| ServerCertVerified::assertion())
    }
}

impl ClientCertVerifier for SameKey {
    verify_signatures!();

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        key: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        self.check(key).map(|()| ClientCertVerified::assertion())
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt, duplex};

    use super::*;

    const ADDRESS: SocketAddr =
        SocketAddr::new(std::net::IpAddr::V4(std::net::Ipv4Addr::LOCALHOST), 1);

    fn tls(secret: &str) -> Tls {
        Tls::new(&Secret::new(secret).unwrap())
    }

    async fn shake_hands(client: &Tls, server: &Tls) -> [io::Result<Box<dyn Stream>>; 2] {
        let (near, far) = duplex(1 << 16);
        tokio::join!(client.connect(near, ADDRESS), server.accept(far)).into()
    }

    #[tokio::test]
    async fn nodes_with_one_secret_understand_each_other() {
        let ends =
            shake_hands(&tls("the same sixteen bytes"), &tls("the same sixteen bytes\r\n")).await;
        let [mut client, mut server] = ends.map(Result::unwrap);
        client.write_u8(7).await.unwrap();
        assert_eq!(server.read_u8().await.unwrap(), 7);
    }

    #[tokio::test]
    async fn a_server_with_another_secret_is_refused() {
        let [client, server] =
            shake_hands(&tls("one secret of some length"), &tls("another secret of some length"))
                .await;
        assert_eq!(client.err().unwrap().kind(), io::ErrorKind::PermissionDenied);
        assert!(server.is_err());
    }

    #[tokio::test]
    async fn a_client_that_knows_only_the_public_key_is_refused() {
        let (member, mut stranger) =
            (tls("one secret of some length"), tls("another secret of some length"));
        let members_key =
            member.connector.config().client_auth_cert_resolver.resolve(&[], &[]).unwrap();
        let own_key =
            stranger.connector.config().client_auth_cert_resolver.resolve(&[], &[]).unwrap();
        for shown in [&own_key, &members_key] {
            let identity = CertifiedKey::new(shown.cert.clone(), own_key.key.clone());
            let mut config = ClientConfig::clone(member.connector.config());
            config.client_auth_cert_resolver =
                Arc::new(AlwaysResolvesClientRawPublicKeys::new(identity.into()));
            stranger.connector = Arc::new(config).into();

            let [_, server] = shake_hands(&stranger, &member).await;
            assert!(server.is_err());
        }
    }
}
