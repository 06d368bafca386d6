use std::time::Duration;

use arneb_oslo::exceptions::{NoSuchMethod, UnsupportedVersion};
use arneb_oslo::{Args, Context, Json, Request, Version};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::time::Instant;

use crate::raw::{self, Message, Terms};
use crate::server::PING_METHOD;
use crate::{Error, Target, Transport};

/// oslo.messaging's default `rpc_response_timeout`
pub(crate) const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);

/// Calls and casts methods by name; [`interface!`](crate::interface) wraps it in a typed client
///
/// Each `with_` method returns a changed copy, which is cheap, so the same methods set a client up
/// and override its settings for one request:
///
/// ```no_run
/// # use std::time::Duration;
/// # use arneb_rpc::{Client, Context, Target, Transport, Version};
/// # use serde_json::json;
/// # async fn example(transport: Transport, context: Context) -> Result<(), arneb_rpc::Error> {
/// let compute = Client::new(&transport, Target::new("compute").version(Version::new(6, 0)));
///
/// let node = compute.with_server("node-7").with_timeout(Duration::from_secs(5));
/// let uptime: String = node.call(&context, "get_host_uptime", &()).await?;
///
/// compute.with_fanout().cast(&context, "refresh", &json!({"force": true})).await?;
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct Client {
    transport: Transport,
    target: Target,
    timeout: Duration,
    monitor_timeout: Option<Duration>,
    version_cap: Option<Version>,
}

impl Client {
    /// Returns a client with a timeout of 60 seconds, no call monitoring and no version cap
    pub fn new(transport: &Transport, target: Target) -> Self {
        let transport = transport.clone();
        Self {
            transport,
            target,
            timeout: DEFAULT_TIMEOUT,
            monitor_timeout: None,
            version_cap: None,
        }
    }

    /// Returns where requests go
    pub fn target(&self) -> &Target {
        &self.target
    }

    /// Sends to another target
    #[must_use]
    pub fn with_target(&self, target: Target) -> Self {
        Self { transport: self.transport.clone(), target, ..*self }
    }

    /// Sends to one server of the topic
    #[must_use]
    pub fn with_server(&self, server: impl Into<String>) -> Self {
        self.with_target(self.target.clone().server(server))
    }

    /// Casts to every server of the topic
    #[must_use]
    pub fn with_fanout(&self) -> Self {
        self.with_target(self.target.clone().fanout())
    }

    /// Asks for another of the server's interfaces
    #[must_use]
    pub fn with_namespace(&self, namespace: impl Into<String>) -> Self {
        self.with_target(self.target.clone().namespace(namespace))
    }

    /// Asks for a server that implements at least this version
    #[must_use]
    pub fn with_version(&self, version: Version) -> Self {
        self.with_target(self.target.clone().version(version))
    }

    /// Sets the time for everything: connecting, publishing and, in a call, the reply
    #[must_use]
    pub fn with_timeout(&self, timeout: Duration) -> Self {
        Self { timeout, ..self.clone() }
    }

    /// Has the server send keep-alives while it runs a call, and gives up after this much silence
    ///
    /// A long call can then have a long timeout, and still fail soon after its server dies. Python
    /// servers send keep-alives only for two seconds or more.
    #[must_use]
    pub fn with_call_monitor(&self, silence: Duration) -> Self {
        Self { monitor_timeout: Some(silence).filter(|it| !it.is_zero()), ..self.clone() }
    }

    /// Refuses to send what a server of this version couldn't take, as during a rolling upgrade
    #[must_use]
    pub fn with_version_cap(&self, cap: Version) -> Self {
        Self { version_cap: Some(cap), ..self.clone() }
    }

    /// Tells whether the version cap allows `version`
    pub fn can_send_version(&self, version: Version) -> bool {
        self.version_cap.is_none_or(|cap| cap.supports(version))
    }

    /// Runs a method on one server, and returns its result
    ///
    /// `args` is a struct or a map of the keyword arguments, or `()` for none. Dropping the future
    /// is safe, and doesn't stop a method that has been sent.
    pub async fn call<R: DeserializeOwned>(
        &self,
        context: &Context,
        method: &str,
        args: &(impl Serialize + ?Sized),
    ) -> Result<R, Error> {
        Ok(self.send_call(context, &self.content(method, args)?).await?.parse()?)
    }

    /// Has one server, or with a fanout target every server, run a method; returns once the broker has it
    ///
    /// A cast to a stopped server waits in its queue. One to a server that has never run fails with
    /// [`Error::Unroutable`]. A fanout reaches the servers that there are, even if that is none.
    pub async fn cast(
        &self,
        context: &Context,
        method: &str,
        args: &(impl Serialize + ?Sized),
    ) -> Result<(), Error> {
        let message = Message { content: &self.content(method, args)?, context: context.encoded() };
        raw::cast(&self.transport, &self.target, message, self.terms()).await
    }

    /// Checks that a server takes and answers calls, and returns how long that took
    ///
    /// A Python server without `rpc_ping_enabled` logs the ping as an unknown method. Since it
    /// answers so, it counts as alive.
    pub async fn ping(&self, context: &Context) -> Result<Duration, Error> {
        let started = Instant::now();
        let content = Request::encode_message(PING_METHOD, &Args::default(), None, None);
        match self.send_call(context, &content).await {
            Err(Error::Remote(it)) if it.is::<NoSuchMethod>() || it.is::<UnsupportedVersion>() => {}
            answered => _ = answered?,
        }
        Ok(started.elapsed())
    }

    fn content(&self, method: &str, args: &(impl Serialize + ?Sized)) -> Result<String, Error> {
        let version = self.target.version;
        if let Some(cap) = self.version_cap
            && !version.is_some_and(|version| cap.supports(version))
        {
            return Err(Error::VersionCap { version, cap });
        }
        let namespace = self.target.namespace.as_deref();
        Ok(Request::encode_message(method, &Args::new(args)?, namespace, version))
    }

    fn terms(&self) -> Terms {
        let Self { timeout, monitor_timeout, .. } = *self;
        Terms { timeout, monitor_timeout, retries: None, must_route: true }
    }

    async fn send_call(&self, context: &Context, content: &str) -> Result<Json, Error> {
        let message = Message { content, context: context.encoded() };
        raw::exchange(&self.transport, &self.target, message, self.terms()).await?.outcome
    }
}
