//! The flags for the protocols beside AMQP, and which protocol serves each listener's clients.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use arneb_admin::{Carrier, Protocol};
use arneb_amqp_server::Amqp;
use arneb_amqp10_server::Amqp10;
use arneb_gateway::Gateway;
use arneb_mqtt::Mqtt;
use arneb_net::{Acceptor, Listener, Socket};
use arneb_session::{Incoming, Subprotocol};
use arneb_settings::value::{OrNone, address, count, duration, name, or_none};
use arneb_stomp::Stomp;
use arneb_stream::{Advertised, Stream};

use super::handle::Broker;

type Addresses = Vec<OrNone<SocketAddr>>;

#[derive(clap::Args, Clone)]
#[command(next_help_heading = "Other protocols")]
pub(super) struct Protocols {
    /// Where STOMP clients connect, such as 0.0.0.0:61613
    #[arg(long, value_name = "ADDRESS", value_delimiter = ',', value_parser = or_none(address))]
    stomp: Vec<OrNone<SocketAddr>>,
    /// The same with TLS, such as 0.0.0.0:61614
    #[arg(long, value_name = "ADDRESS", value_delimiter = ',', value_parser = or_none(address))]
    stomp_tls: Vec<OrNone<SocketAddr>>,
    /// Where STOMP clients connect over WebSocket, such as 0.0.0.0:15674
    #[arg(long, value_name = "ADDRESS", value_delimiter = ',', value_parser = or_none(address))]
    web_stomp: Vec<OrNone<SocketAddr>>,
    /// The same with TLS, such as 0.0.0.0:15673
    #[arg(long, value_name = "ADDRESS", value_delimiter = ',', value_parser = or_none(address))]
    web_stomp_tls: Vec<OrNone<SocketAddr>>,
    /// Where MQTT clients connect, such as 0.0.0.0:1883
    #[arg(long, value_name = "ADDRESS", value_delimiter = ',', value_parser = or_none(address))]
    mqtt: Vec<OrNone<SocketAddr>>,
    /// The same with TLS, such as 0.0.0.0:8883
    #[arg(long, value_name = "ADDRESS", value_delimiter = ',', value_parser = or_none(address))]
    mqtt_tls: Vec<OrNone<SocketAddr>>,
    /// Where MQTT clients connect over WebSocket, such as 0.0.0.0:15675
    #[arg(long, value_name = "ADDRESS", value_delimiter = ',', value_parser = or_none(address))]
    web_mqtt: Vec<OrNone<SocketAddr>>,
    /// The same with TLS, such as 0.0.0.0:15676
    #[arg(long, value_name = "ADDRESS", value_delimiter = ',', value_parser = or_none(address))]
    web_mqtt_tls: Vec<OrNone<SocketAddr>>,
    /// Where clients of the stream protocol connect, such as 0.0.0.0:5552
    #[arg(long, value_name = "ADDRESS", value_delimiter = ',', value_parser = or_none(address))]
    stream: Vec<OrNone<SocketAddr>>,
    /// The same with TLS, such as 0.0.0.0:5551
    #[arg(long, value_name = "ADDRESS", value_delimiter = ',', value_parser = or_none(address))]
    stream_tls: Vec<OrNone<SocketAddr>>,
    /// The path in the URL of --web-stomp
    #[arg(long, value_name = "PATH", default_value = "/ws", value_parser = path)]
    web_stomp_path: String,
    /// Send STOMP's frames as binary messages of a WebSocket, even those that are text
    #[arg(long)]
    web_stomp_binary: bool,
    /// The path in the URL of --web-mqtt
    #[arg(long, value_name = "PATH", default_value = "/ws", value_parser = path)]
    web_mqtt_path: String,
    /// The topic exchange that carries MQTT's messages
    #[arg(long, value_name = "NAME", default_value = "amq.topic", value_parser = name)]
    mqtt_exchange: String,
    /// The vhost of an MQTT client that names none [default: the default vhost]
    #[arg(long, value_name = "NAME", value_parser = name)]
    mqtt_vhost: Option<String>,
    /// Refuse an MQTT client with no user name, which is otherwise guest
    #[arg(long)]
    mqtt_needs_login: bool,
    /// The most messages that an MQTT client has unacknowledged
    #[arg(long, value_name = "COUNT", default_value = "1024", value_parser = count(1..=u16::MAX))]
    mqtt_prefetch: u16,
    /// The longest that an MQTT session outlives its connection, or none
    #[arg(long, value_name = "TIME", default_value = "24h")]
    #[arg(value_parser = or_none(duration(Duration::ZERO..=super::settings::TEN_YEARS)))]
    mqtt_session_expiry_max: OrNone<Duration>,
    /// The host that clients of the stream protocol are sent to [default: the one they have connected to]
    #[arg(long, value_name = "HOST", value_parser = name)]
    stream_advertised_host: Option<String>,
    /// The port that they are sent to [default: the one they have connected to]
    #[arg(long, value_name = "PORT", value_parser = count(1..=u16::MAX))]
    stream_advertised_port: Option<u16>,
    /// The host for those of --stream-tls [default: --stream-advertised-host]
    #[arg(long, value_name = "HOST", value_parser = name)]
    stream_advertised_tls_host: Option<String>,
    /// The port for those of --stream-tls [default: the one they have connected to]
    #[arg(long, value_name = "PORT", value_parser = count(1..=u16::MAX))]
    stream_advertised_tls_port: Option<u16>,
}

fn path(text: &str) -> Result<String, &'static str> {
    super::settings::path_prefix(text)
        .ok()
        .filter(|it| it.starts_with('/'))
        .ok_or("expected a path such as /ws")
}

impl Protocols {
    /// Each kind of listener, with its flag and its addresses
    pub(super) fn listeners(&self) -> [(Protocol, &'static str, &Addresses); 10] {
        [
            (Protocol::Stomp(Carrier::Tcp), "--stomp", &self.stomp),
            (Protocol::Stomp(Carrier::Tls), "--stomp-tls", &self.stomp_tls),
            (Protocol::Stomp(Carrier::Web), "--web-stomp", &self.web_stomp),
            (Protocol::Stomp(Carrier::WebTls), "--web-stomp-tls", &self.web_stomp_tls),
            (Protocol::Mqtt(Carrier::Tcp), "--mqtt", &self.mqtt),
            (Protocol::Mqtt(Carrier::Tls), "--mqtt-tls", &self.mqtt_tls),
            (Protocol::Mqtt(Carrier::Web), "--web-mqtt", &self.web_mqtt),
            (Protocol::Mqtt(Carrier::WebTls), "--web-mqtt-tls", &self.web_mqtt_tls),
            (Protocol::Stream, "--stream", &self.stream),
            (Protocol::StreamTls, "--stream-tls", &self.stream_tls),
        ]
    }

    /// Has `clients` serve `protocol` on `listener`
    pub(super) fn serve(
        &self,
        protocol: Protocol,
        broker: &Broker,
        clients: &mut Acceptor,
        listener: Listener,
    ) {
        let port = Port { broker, clients, listener: listener.for_clients() };
        match protocol {
            Protocol::Stomp(carrier) if carrier.is_web() => {
                let (path, prefers_text) = (self.web_stomp_path.clone(), !self.web_stomp_binary);
                port.serve_web(
                    Subprotocol { path, names: arneb_stomp::SUBPROTOCOLS, prefers_text },
                    || Stomp::new(true),
                );
            }
            Protocol::Stomp(_) => port.serve(|incoming| incoming.serve(Stomp::new(false))),
            Protocol::Mqtt(carrier) if carrier.is_web() => {
                let (path, settings) = (self.web_mqtt_path.clone(), self.mqtt_settings());
                let subprotocol =
                    Subprotocol { path, names: arneb_mqtt::SUBPROTOCOLS, prefers_text: false };
                port.serve_web(subprotocol, move || Mqtt::new(settings.clone(), true));
            }
            Protocol::Mqtt(_) => {
                let settings = self.mqtt_settings();
                port.serve(move |incoming| incoming.serve(Mqtt::new(settings.clone(), false)));
            }
            Protocol::Stream | Protocol::StreamTls => {
                let advertised = self.advertised(protocol.has_tls());
                port.serve(move |incoming| incoming.serve(Stream::new(advertised.clone())));
            }
            _ => port.serve(serve_amqp),
        }
    }

    fn mqtt_settings(&self) -> Arc<arneb_mqtt::Settings> {
        Arc::new(arneb_mqtt::Settings {
            exchange: self.mqtt_exchange.clone(),
            vhost: self.mqtt_vhost.clone(),
            allows_anonymous: !self.mqtt_needs_login,
            prefetch: self.mqtt_prefetch,
            session_seconds_max: self.mqtt_session_expiry_max.0.map(|time| time.as_secs() as u32),
        })
    }

    fn advertised(&self, has_tls: bool) -> Arc<Advertised> {
        let host = self
            .stream_advertised_tls_host
            .clone()
            .filter(|_| has_tls)
            .or_else(|| self.stream_advertised_host.clone());
        Arc::new(Advertised {
            host,
            port: if has_tls {
                self.stream_advertised_tls_port
            } else {
                self.stream_advertised_port
            },
        })
    }
}

/// The two versions share a port, and a client's first bytes say which it speaks
async fn serve_amqp(mut incoming: Incoming<Socket>) {
    match incoming.peek_greeting().await {
        Some(greeting) if Amqp10::is_greeted_by(&greeting) => {
            incoming.serve(Amqp10::default()).await
        }
        Some(_) => incoming.serve(Amqp::default()).await,
        None => {}
    }
}

struct Port<'a> {
    broker: &'a Broker,
    clients: &'a mut Acceptor,
    listener: Listener,
}

impl Port<'_> {
    fn serve<F>(self, serve: impl Fn(Incoming<Socket>) -> F + Clone + Send + 'static)
    where
        F: Future<Output = ()> + Send + 'static,
    {
        // Apart, so that the task of a single broker's client has no room for a node's.
        match self.broker.clone() {
            Broker::Alone(engine) => self.clients.serve(self.listener, move |socket, client| {
                serve(Incoming::new(Gateway::Alone(engine.clone()), socket, client))
            }),
            Broker::Node(cluster) => self.clients.serve(self.listener, move |socket, client| {
                let (cluster, serve) = (cluster.clone(), serve.clone());
                async move {
                    cluster
                        .serve_client(client, move |gateway, client| {
                            serve(Incoming::new(gateway, socket, client))
                        })
                        .await
                }
            }),
        }
    }

    fn serve_web<P>(
        self,
        subprotocol: Subprotocol,
        protocol: impl Fn() -> P + Clone + Send + 'static,
    ) where
        P: arneb_session::Protocol + Send + 'static,
    {
        let subprotocol = Arc::new(subprotocol);
        self.serve(move |incoming| {
            let (subprotocol, protocol) = (subprotocol.clone(), protocol());
            async move {
                if let Some(incoming) = incoming.upgrade(&subprotocol).await {
                    incoming.serve(protocol).await;
                }
            }
        });
    }
}
