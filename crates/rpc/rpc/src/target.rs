use arneb_oslo::Version;

/// Where a [`Client`](crate::Client) sends, and which interface it means there
///
/// ```
/// use arneb_rpc::{Target, Version};
///
/// let any_scheduler = Target::new("cinder-scheduler").version(Version::new(3, 0));
/// let one_node = Target::new("compute").exchange("nova").server("node-7");
/// let every_node = Target::new("compute").exchange("nova").fanout();
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Target {
    /// The exchange that scopes the topic; without one, the transport's
    pub exchange: Option<String>,
    /// Names a group of servers that offer the same interfaces
    pub topic: String,
    /// One server of the topic; without one, whichever is free
    pub server: Option<String>,
    /// One of a server's interfaces; without one, its main interface
    pub namespace: Option<String>,
    /// The interface version that requests need; without one, 1.0
    pub version: Option<Version>,
    /// Casts go to every server of the topic, whatever `exchange` and `server` say
    pub fanout: bool,
}

impl Target {
    /// Returns the target of any one server of a topic
    pub fn new(topic: impl Into<String>) -> Self {
        let topic = topic.into();
        Self { exchange: None, topic, server: None, namespace: None, version: None, fanout: false }
    }

    /// Sets the exchange
    #[must_use]
    pub fn exchange(self, exchange: impl Into<String>) -> Self {
        Self { exchange: Some(exchange.into()), ..self }
    }

    /// Aims at one server, and not at all of them
    #[must_use]
    pub fn server(self, server: impl Into<String>) -> Self {
        Self { server: Some(server.into()), fanout: false, ..self }
    }

    /// Sets the namespace
    #[must_use]
    pub fn namespace(self, namespace: impl Into<String>) -> Self {
        Self { namespace: Some(namespace.into()), ..self }
    }

    /// Sets the version
    #[must_use]
    pub fn version(self, version: Version) -> Self {
        Self { version: Some(version), ..self }
    }

    /// Aims at every server of the topic
    #[must_use]
    pub fn fanout(self) -> Self {
        Self { fanout: true, ..self }
    }
}
