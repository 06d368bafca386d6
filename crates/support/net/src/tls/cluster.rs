//! TLS 1.3 between nodes, with no certificates to manage.
//!
//! Every node derives the same Ed25519 key from the cluster's secret, and each end accepts only
//! that key, as a raw public key (RFC 7250).

use std::io;
use std::net::SocketAddr;
use std::num::NonZeroU32;
use std::sync::Arc;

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
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::{TlsAcceptor, TlsConnector, client, server};

use super::provider;

/// Anybody who can connect sees the public key, so each guess at the secret is made to cost this
const ITERATIONS: NonZeroU32 = NonZeroU32::new(20_000).unwrap();
/// What comes before the seed in an Ed25519 key's PKCS #8 form (RFC 8410)
const PKCS8_PREFIX: &[u8] = b"\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20";

/// The server name by which a command sets its connection apart from a node's link
const CONTROL_NAME: &str = "control.invalid";

/// Both ends of a link between nodes, each of which accepts only a holder of the same secret
#[derive(Clone)]
pub struct ClusterTls {
    connector: TlsConnector,
    acceptor: TlsAcceptor,
}

impl ClusterTls {
    /// Derives the key, which takes some milliseconds
    pub fn new(secret: &[u8]) -> Self {
        let seed = Self::derive_key(secret, "arneb cluster");
        let provider = provider();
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

    /// A key for one `purpose`, which tells nothing of those for others
    pub fn derive_key(secret: &[u8], purpose: &str) -> [u8; 32] {
        let (mut key, salt) = ([0; 32], purpose.as_bytes());
        pbkdf2::derive(pbkdf2::PBKDF2_HMAC_SHA256, ITERATIONS, salt, secret, &mut key);
        key
    }

    /// Shakes hands with a node that has connected to this one
    pub async fn accept<S: AsyncRead + AsyncWrite + Unpin>(
        &self,
        socket: S,
    ) -> io::Result<server::TlsStream<S>> {
        self.acceptor.accept(socket).await
    }

    /// Shakes hands with the node at `address`. Fails with `PermissionDenied` if that has another secret
    pub async fn connect<S: AsyncRead + AsyncWrite + Unpin>(
        &self,
        socket: S,
        address: SocketAddr,
    ) -> io::Result<client::TlsStream<S>> {
        self.connect_to(address.ip().into(), socket).await
    }

    /// As [`Self::connect`], for a command that has orders for the node
    pub async fn connect_for_control<S: AsyncRead + AsyncWrite + Unpin>(
        &self,
        socket: S,
    ) -> io::Result<client::TlsStream<S>> {
        self.connect_to(CONTROL_NAME.try_into().expect("it is a name"), socket).await
    }

    /// Whether the other end has used [`Self::connect_for_control`]
    pub fn is_for_control<S>(stream: &server::TlsStream<S>) -> bool {
        stream.get_ref().1.server_name() == Some(CONTROL_NAME)
    }

    async fn connect_to<S: AsyncRead + AsyncWrite + Unpin>(
        &self,
        name: ServerName<'static>,
        socket: S,
    ) -> io::Result<client::TlsStream<S>> {
        let connected = self.connector.connect(name, socket).await;
        connected.map_err(|error| match error.get_ref().and_then(|inner| inner.downcast_ref()) {
            Some(Error::InvalidCertificate(_)) => io::ErrorKind::PermissionDenied.into(),
            _ => error,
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
    use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, duplex};
    use tokio_rustls::TlsStream;

    use super::*;

    const ADDRESS: SocketAddr =
        SocketAddr::new(std::net::IpAddr::V4(std::net::Ipv4Addr::LOCALHOST), 1);

    fn tls(secret: &str) -> ClusterTls {
        ClusterTls::new(secret.as_bytes())
    }

    async fn shake_hands(
        client: &ClusterTls,
        server: &ClusterTls,
    ) -> [io::Result<TlsStream<DuplexStream>>; 2] {
        let (near, far) = duplex(1 << 16);
        let (near, far) = tokio::join!(client.connect(near, ADDRESS), server.accept(far));
        [near.map(Into::into), far.map(Into::into)]
    }

    #[tokio::test]
    async fn nodes_with_one_secret_understand_each_other() {
        let ends =
            shake_hands(&tls("the same sixteen bytes"), &tls("the same sixteen bytes")).await;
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
