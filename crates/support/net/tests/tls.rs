//! Certificates and keys that cannot be used, at either end. `certificates/make` has made them.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use arneb_net::{
    Accept, Authorities, ClientCertificates, ClientTls, Identity, Listener, ServerTls,
    ServerTlsConfig, TlsError, TlsVersion, explain_handshake,
};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_rustls::{TlsAcceptor, TlsConnector};

fn file(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/certificates").join(name)
}

fn server(certificate: &str, key: &str, clients: Option<&str>) -> Result<ServerTls, TlsError> {
    ServerTls::load(ServerTlsConfig {
        clients: clients.map(|name| ClientCertificates {
            authorities: file(name),
            is_required: true,
            intermediate_count_max: None,
            login_from: None,
        }),
        ..ServerTlsConfig::new(file(certificate), file(key), Duration::from_secs(3600))
    })
}

/// A bundle with an authority that is of use, and one that is not
fn both_authorities() -> Authorities {
    let bundle = tempfile::NamedTempFile::new().unwrap();
    let pems = ["p521.pem", "authority.pem"].map(|name| fs::read(file(name)).unwrap());
    fs::write(&bundle, pems.concat()).unwrap();
    Authorities::load(Some(bundle.path())).unwrap()
}

#[track_caller]
fn assert_names(error: Option<TlsError>, name: &str, words: &str) {
    let error = error.unwrap();
    assert_eq!(error.path, file(name));
    assert!(error.problem.contains(words), "{error}");
}

#[test]
fn an_unusable_certificate_or_key_is_named_with_its_cure_at_both_ends() {
    for (certificate, key, culprit, words) in [
        ("version-1.pem", "leaf.key", "version-1.pem", "X.509 version 1, and must be of version 3"),
        ("p521.pem", "p521.key", "p521.key", "such as P-521. Make a new one"),
        ("leaf.pem", "rsa-1024.key", "rsa-1024.key", "RSA of 2048 to 4096 bits"),
        ("leaf.pem", "ed448.key", "ed448.key", "or Ed25519, and not of another kind"),
        ("leaf.pem", "encrypted.key", "encrypted.key", "has a passphrase. Remove it"),
        ("leaf.pem", "encrypted-traditional.key", "encrypted-traditional.key", "has a passphrase"),
        ("leaf.pem", "authority.key", "authority.key", "not the key of the first certificate"),
        ("leaf.key", "leaf.pem", "leaf.key", "expected whole certificates"),
        ("leaf.pem", "leaf.pem", "leaf.pem", "expected a private key"),
        ("missing.pem", "leaf.key", "missing.pem", "No such file"),
        ("/dev/zero", "leaf.key", "/dev/zero", "larger than 4 MiB"),
    ] {
        assert_names(server(certificate, key, None).err(), culprit, words);
        assert_names(Identity::load(&file(certificate), &file(key)).err(), culprit, words);
    }
}

#[test]
fn a_file_with_no_usable_authority_is_refused_at_both_ends() {
    for (name, words) in [("p521.pem", "such as P-521"), ("leaf.key", "expected whole cert")] {
        assert_names(Authorities::load(Some(&file(name))).err(), name, words);
        assert_names(server("leaf.pem", "leaf.key", Some(name)).err(), name, words);
    }
}

#[tokio::test]
async fn both_ends_show_certificates_in_the_version_that_the_client_allows() {
    let tls = server("leaf.pem", "leaf.key", Some("authority.pem")).unwrap();
    let mut listener = Listener::bind("127.0.0.1:0".parse().unwrap()).unwrap().with_tls(&tls);
    for (version, name) in [(TlsVersion::V1_2, "tlsv1.2"), (TlsVersion::V1_3, "tlsv1.3")] {
        let client = ClientTls {
            authorities: both_authorities(),
            identity: Some(Identity::load(&file("leaf.pem"), &file("leaf.key")).unwrap()),
            versions: version..=version,
        };
        let socket = TcpStream::connect(listener.address()).await.unwrap();
        let connecting = TlsConnector::from(client.into_config())
            .connect("localhost".try_into().unwrap(), socket);
        let (client, (mut socket, endpoints)) = tokio::join!(connecting, listener.accept());
        let session = endpoints.tls.unwrap();
        assert_eq!(session.protocol, name);
        assert_eq!(session.client.as_ref().unwrap().subject, "CN=leaf");

        let mut client = client.unwrap();
        client.write_u8(7).await.unwrap();
        socket.move_to_current_runtime().unwrap();
        assert_eq!(socket.read_u8().await.unwrap(), 7);
    }
}

/// A server that shows whatever it is given, as one that is built on OpenSSL does
fn careless_server(certificate: &str, key: &str) -> TlsAcceptor {
    let provider = ClientTls::new(both_authorities()).into_config().crypto_provider().clone();
    let key = PrivateKeyDer::from_pem_file(file(key)).unwrap();
    let identity = CertifiedKey::new(
        vec![CertificateDer::from_pem_file(file(certificate)).unwrap()],
        provider.key_provider.load_private_key(key).unwrap(),
    );
    let config = rustls::ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_cert_resolver(Arc::new(SingleCertAndKey::from(identity)));
    Arc::new(config).into()
}

#[tokio::test]
async fn the_fault_of_a_peers_certificate_is_told_in_plain_words() {
    for (certificate, key, words) in [
        ("version-1.pem", "leaf.key", "the peer's certificate is of X.509 version 1"),
        ("authority.pem", "authority.key", "the peer's certificate is marked as an authority's"),
        ("signed-by-p521.pem", "leaf.key", "the peer's certificate has a signature that cannot"),
    ] {
        let connector = TlsConnector::from(ClientTls::new(both_authorities()).into_config());
        let (near, far) = tokio::io::duplex(1 << 16);
        let (client, _) = tokio::join!(
            connector.connect("localhost".try_into().unwrap(), near),
            careless_server(certificate, key).accept(far),
        );
        let error = explain_handshake(client.unwrap_err()).to_string();
        assert!(error.starts_with(words), "{error}");
    }
}
