//! MQTT 3.1, 3.1.1 and 5, mapped onto a topic exchange as RabbitMQ maps it.
//!
//! [`Mqtt`] is the protocol, for an [`arneb_session::Session`] to drive, and [`packet`] its wire
//! format. All that outlives a connection is the engine's:
//!
//! | In MQTT | In the engine |
//! |---|---|
//! | a session | a queue for its subscriptions of QoS 0, and one for the others |
//! | a subscription | a binding, with its options as arguments |
//! | a shared subscription | one queue for the group, and for a lasting session a mark there and on its own |
//! | the packets of QoS 2 that are under way | marks on the session's queue |
//! | a will, a retained message, a client id | the same |

mod message;
pub mod packet;
mod session;
mod topic;

pub use session::Mqtt;

/// The names of the WebSocket subprotocol, the preferred one first
pub const SUBPROTOCOLS: &[&str] = &["mqtt", "mqttv3.1"];

/// What an operator can choose
#[derive(Clone, Debug)]
pub struct Settings {
    /// The topic exchange that carries all messages
    pub exchange: String,
    /// For a client that names none; by default the broker's first
    pub vhost: Option<String>,
    /// Whether a client with no user name is `guest`
    pub allows_anonymous: bool,
    /// The most messages of QoS 1 and 2 that a client has unacknowledged, unless it asks for fewer
    pub prefetch: u16,
    /// The longest that a session outlives its connection, in seconds
    pub session_seconds_max: Option<u32>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            exchange: "amq.topic".into(),
            vhost: None,
            allows_anonymous: true,
            prefetch: 1024,
            session_seconds_max: Some(86_400),
        }
    }
}
