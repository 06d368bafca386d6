//! How the process is set up.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::pin::Pin;
use std::sync::Arc;

use arneb_links::Links;
use arneb_logins::SignIn;
use arneb_net::ServerTls;
use axum::http::HeaderValue;
use serde_json::Value;

/// What the API needs to know of a process, and its engine does not
#[derive(Clone, Default)]
pub struct Deployment {
    /// Where it keeps its data
    pub data_dir: PathBuf,
    /// The files that its settings came from
    pub config_files: Vec<PathBuf>,
    /// The files that its log goes to
    pub log_files: Vec<PathBuf>,
    /// Where it listens
    pub listeners: Vec<(Protocol, SocketAddr)>,
    /// What its TLS listeners serve
    pub tls: Vec<ServerTls>,
    /// RabbitMQ's names for the plugins that are enabled, such as `rabbitmq_management`
    pub plugins: Vec<String>,
    /// Its shovels and federation links
    pub links: Links,
    /// Set while a volume service runs in this process
    pub volumes: Option<VolumeReporter>,
    /// Set if the console offers signing in at an OAuth 2 issuer
    pub sign_in: Option<Arc<SignIn>>,
    /// Whether it has been drained, and not yet revived
    pub is_under_maintenance: bool,
    /// What the paths of the API and the console begin with, such as `/rabbitmq`
    pub path_prefix: Option<String>,
    /// The header `Strict-Transport-Security` of the API's and the console's answers
    pub hsts_policy: Option<HeaderValue>,
    /// Whether `/metrics` on a Prometheus listener answers as `/metrics/per-object`
    pub metrics_per_object: bool,
    /// Whether all metrics, on every listener, need a login with the tag `monitoring`
    pub metrics_need_login: bool,
    /// The same for the listeners of the management API alone
    pub http_metrics_need_login: bool,
}

/// Asks the volume service for what the console shows of it. An error is a text that is safe to show
pub type VolumeReporter =
    Arc<dyn Fn() -> Pin<Box<dyn Future<Output = Result<Value, String>> + Send>> + Send + Sync>;

/// What a listener speaks
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    /// AMQP 0-9-1 and 1.0
    Amqp,
    /// The same over TLS
    Amqps,
    /// STOMP
    Stomp(Carrier),
    /// MQTT
    Mqtt(Carrier),
    /// The stream protocol
    Stream,
    /// The same over TLS
    StreamTls,
    /// The management API, the metrics and the console
    Http,
    /// The same over TLS
    Https,
    /// The metrics alone
    Prometheus,
    /// The same over TLS
    PrometheusTls,
    /// The links between a cluster's nodes, and the commands that hold the cluster's secret
    Clustering,
}

/// What a protocol's bytes travel in
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Carrier {
    /// A plain socket
    Tcp,
    /// TLS
    Tls,
    /// A WebSocket
    Web,
    /// A WebSocket over TLS
    WebTls,
}

impl Carrier {
    /// Whether it is a WebSocket
    pub fn is_web(self) -> bool {
        matches!(self, Self::Web | Self::WebTls)
    }
}

impl Protocol {
    /// What RabbitMQ calls it
    pub fn name(self) -> &'static str {
        match self {
            Self::Amqp => "amqp",
            Self::Amqps => "amqp/ssl",
            Self::Stomp(it) => {
                ["stomp", "stomp/ssl", "http/web-stomp", "https/web-stomp"][it as usize]
            }
            Self::Mqtt(it) => ["mqtt", "mqtt/ssl", "http/web-mqtt", "https/web-mqtt"][it as usize],
            Self::Stream => "stream",
            Self::StreamTls => "stream/ssl",
            Self::Http => "http",
            Self::Https => "https",
            Self::Prometheus => "http/prometheus",
            Self::PrometheusTls => "https/prometheus",
            Self::Clustering => "clustering",
        }
    }

    /// Whether it is encrypted with one of the operator's certificates
    pub fn has_tls(self) -> bool {
        match self {
            Self::Stomp(carrier) | Self::Mqtt(carrier) => {
                matches!(carrier, Carrier::Tls | Carrier::WebTls)
            }
            _ => matches!(self, Self::Amqps | Self::StreamTls | Self::Https | Self::PrometheusTls),
        }
    }

    /// Whether it carries messages
    pub fn is_for_clients(self) -> bool {
        matches!(
            self,
            Self::Amqp
                | Self::Amqps
                | Self::Stomp(_)
                | Self::Mqtt(_)
                | Self::Stream
                | Self::StreamTls
        )
    }
}
