use std::time::Duration;

use arneb_oslo::exceptions::{NoSuchMethod, UnsupportedVersion};
use arneb_oslo::{Args, Caller, Context, Json, Request, Version, envelope};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, timeout_at};

use crate::deadline::Deadline;
use crate::server::PING_METHOD;
use crate::transport::{Address, PendingCall, Route};
use crate::{Error, Stall, Target, Transport};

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
        Ok(self.send_call(self.request(context, method, args)?).await?.parse()?)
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
        let body = envelope::seal(&self.request(context, method, args)?.encode());
        let address = self.address()?;
        let route =
            if self.target.fanout { Route::Fanout(&address) } else { Route::Cast(&address) };
        self.transport.publish(route, body, Deadline::after(self.timeout)).await
    }

    /// Checks that a server takes and answers calls, and returns how long that took
    ///
    /// A Python server without `rpc_ping_enabled` logs the ping as an unknown method. Since it
    /// answers so, it counts as alive.
    pub async fn ping(&self, context: &Context) -> Result<Duration, Error> {
        let started = Instant::now();
        match self.send_call(Request::new(context.clone(), PING_METHOD, Args::default())).await {
            Err(Error::Remote(it)) if it.is::<NoSuchMethod>() || it.is::<UnsupportedVersion>() => {}
            answered => _ = answered?,
        }
        Ok(started.elapsed())
    }

    fn request(
        &self,
        context: &Context,
        method: &str,
        args: &(impl Serialize + ?Sized),
    ) -> Result<Request, Error> {
        let version = self.target.version;
        if let Some(cap) = self.version_cap
            && !version.is_some_and(|version| cap.supports(version))
        {
            return Err(Error::VersionCap { version, cap });
        }
        let namespace = self.target.namespace.clone();
        Ok(Request {
            version,
            namespace,
            ..Request::new(context.clone(), method, Args::new(args)?)
        })
    }

    fn address(&self) -> Result<Address, Error> {
        let Target { exchange, topic, server, fanout, .. } = &self.target;
        let exchange = exchange.as_deref().unwrap_or(self.transport.exchange());
        match fanout {
            true => self.transport.topology().fanout(topic),
            false => self.transport.topology().topic(exchange, topic, server.as_deref()),
        }
    }

    async fn send_call(&self, mut request: Request) -> Result<Json, Error> {
        if self.target.fanout {
            return Err(Error::InvalidTarget(
                "a call can't be a fanout, since it has one reply".into(),
            ));
        }
        let deadline = Deadline::after(self.timeout);
        let address = self.address()?;
        let route = Route::Call(&address);
        let mut call = self.transport.expect_reply(route, deadline).await?;
        request.caller = Some(Caller {
            msg_id: call.msg_id.clone(),
            reply_queue: call.reply_queue.into(),
            monitor_timeout: self.monitor_timeout,
        });
        tokio::select! {
            biased;
            // A reply can overtake the confirm, which may wait for a disk, and proves as much.
            outcome = call.outcome() => return outcome,
            sent = self.transport.publish(route, envelope::seal(&request.encode()), deadline) => sent?,
        }
        self.await_reply(call, route, deadline).await
    }

    async fn await_reply(
        &self,
        mut call: PendingCall<'_>,
        route: Route<'_>,
        deadline: Deadline,
    ) -> Result<Json, Error> {
        let mut heard = Instant::now();
        loop {
            let silence = self.monitor_timeout.map(|timeout| Deadline::since(heard, timeout));
            let silence = silence.filter(|silence| silence.at < deadline.at);
            if let Ok(outcome) = timeout_at(silence.unwrap_or(deadline).at, call.outcome()).await {
                return outcome;
            }
            let msg_id = call.msg_id.clone();
            let Some(silence) = silence else {
                return Err(deadline.missed(route.name(), Stall::NoReply { msg_id }));
            };
            match call.last_heard() {
                Some(again) if again > heard => heard = again,
                _ => return Err(silence.missed(route.name(), Stall::NoKeepAlive { msg_id })),
            }
        }
    }
}
