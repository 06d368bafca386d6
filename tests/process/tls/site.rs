//! An authority, the files of its certificates, and a broker that serves them.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::Arc;

use arneb_amqp::Method;
use arneb_testing::{Client, Failure, Login};
use rcgen::{
    BasicConstraints, Certificate, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair,
};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::version::TLS13;
use rustls::{
    ClientConfig, ClientConnection, RootCertStore, StreamOwned, SupportedProtocolVersion,
};
use tempfile::TempDir;

use crate::harness::Broker;

type Stream = StreamOwned<ClientConnection, TcpStream>;

pub(super) const EXTERNAL: &str = "EXTERNAL";

pub(super) struct Authority(pub(super) CertifiedIssuer<'static, KeyPair>);

pub(super) struct Identity {
    pub(super) certificate: Certificate,
    pub(super) key: KeyPair,
    intermediate: Option<CertificateDer<'static>>,
}

fn named(common_name: &str) -> CertificateParams {
    let mut params = CertificateParams::new(["localhost".into()]).unwrap();
    params.distinguished_name.push(DnType::CommonName, common_name);
    params.distinguished_name.push(DnType::OrganizationName, "Cloud");
    params
}

impl Authority {
    pub(super) fn new() -> Self {
        let mut params = named("authority");
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    fn sign(&self, params: CertificateParams) -> Identity {
        let key = KeyPair::generate().unwrap();
        Identity { certificate: params.signed_by(&key, &self.0).unwrap(), key, intermediate: None }
    }

    pub(super) fn issue(&self, common_name: &str) -> Identity {
        self.sign(named(common_name))
    }

    /// By way of an intermediate authority
    pub(super) fn issue_by_deputy(&self, common_name: &str) -> Identity {
        let mut params = named("deputy");
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let deputy = CertifiedIssuer::signed_by(params, KeyPair::generate().unwrap(), &self.0);
        let deputy = Self(deputy.unwrap());
        Identity { intermediate: Some(deputy.0.der().clone()), ..deputy.issue(common_name) }
    }

    pub(super) fn issue_expired(&self, common_name: &str) -> Identity {
        let mut params = named(common_name);
        params.not_after = rcgen::date_time_ymd(2001, 1, 1);
        self.sign(params)
    }
}

/// A folder with `arneb.toml`, and the files that it names
pub(super) struct Files {
    folder: TempDir,
    pub(super) authority: Authority,
}

impl Files {
    pub(super) fn new(settings: &str) -> Self {
        let files = Self { folder: tempfile::tempdir().unwrap(), authority: Authority::new() };
        let always = "tls_listen = '127.0.0.1:0'\nhttps = '127.0.0.1:0'\n\
                      tls_cert = 'server.pem'\ntls_key = 'server.key'";
        files.write("arneb.toml", format!("{always}\n{settings}"));
        files.write("ca.pem", files.authority.0.pem());
        files.install(&files.authority.issue("first"));
        files
    }

    pub(super) fn path(&self, name: &str) -> String {
        self.folder.path().join(name).to_str().unwrap().into()
    }

    /// Whole or not at all, so that a test knows what the broker can have seen
    pub(super) fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.path("new"), content).unwrap();
        fs::rename(self.path("new"), self.path(name)).unwrap();
    }

    pub(super) fn install(&self, server: &Identity) {
        self.write("server.pem", server.certificate.pem());
        self.write("server.key", server.key.serialize_pem());
    }
}

pub(super) struct Site {
    pub(super) files: Files,
    pub(super) broker: Broker,
    pub(super) version: &'static SupportedProtocolVersion,
}

impl Site {
    pub(super) fn start(settings: &str) -> Self {
        Self::start_on(Files::new(settings))
    }

    pub(super) fn start_on(files: Files) -> Self {
        let broker = Broker::start_with(&["--config", &files.path("arneb.toml")]);
        Self { files, broker, version: &TLS13 }
    }

    pub(super) fn stream(&self, protocol: &str, identity: Option<&Identity>) -> Stream {
        let mut roots = RootCertStore::empty();
        roots.add(self.files.authority.0.der().clone()).unwrap();
        #[expect(
            deprecated,
            reason = "ring has no post-quantum key exchange, but is Arneb's provider"
        )]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let config = ClientConfig::builder_with_provider(provider);
        let config = config.with_protocol_versions(&[self.version]).unwrap();
        let config = match (config.with_root_certificates(roots), identity) {
            (config, None) => config.with_no_client_auth(),
            (config, Some(Identity { certificate, key, intermediate })) => {
                let chain = [certificate.der()].into_iter().chain(intermediate).cloned().collect();
                let key = PrivateKeyDer::Pkcs8(key.serialize_der().into());
                config.with_client_auth_cert(chain, key).unwrap()
            }
        };
        let connection = ClientConnection::new(config.into(), "localhost".try_into().unwrap());
        Stream::new(
            connection.unwrap(),
            Client::bare(self.broker.address(protocol)).unwrap().stream,
        )
    }

    pub(super) fn log_in(
        &self,
        mechanism: &str,
        identity: Option<&Identity>,
    ) -> Result<Client<Stream>, Failure> {
        let password = if mechanism == EXTERNAL { "" } else { "guest" };
        let login = Login { mechanism, password, ..Login::default() };
        Client::new(self.stream("amqps", identity)).log_in(login)
    }

    pub(super) fn client(&self) -> Client<Stream> {
        self.log_in("PLAIN", None).unwrap()
    }

    pub(super) fn offers_external(&self, identity: Option<&Identity>) -> bool {
        match Client::new(self.stream("amqps", identity)).greet().unwrap().method() {
            Method::ConnectionStart { mechanisms, .. } => mechanisms.ends_with(b" EXTERNAL"),
            other => panic!("{other:?}"),
        }
    }

    pub(super) fn serves(&self, server: &Identity) -> bool {
        self.client().stream.conn.peer_certificates().unwrap()[0] == *server.certificate.der()
    }

    pub(super) fn https(&self, identity: Option<&Identity>) -> std::io::Result<String> {
        let (mut stream, mut reply) = (self.stream("https", identity), String::new());
        let login = "Authorization: Basic Z3Vlc3Q6Z3Vlc3Q=";
        write!(stream, "GET /api/exchanges HTTP/1.0\r\n{login}\r\n\r\n")?;
        stream.read_to_string(&mut reply).map(|_| reply)
    }
}
