//! From a request's namespace, version and method to the code that runs it.

use std::collections::HashMap;
use std::fmt;
use std::ops::Deref;
use std::pin::Pin;

use arneb_oslo::exceptions::{NoSuchMethod, RuntimeError, TypeError, UnsupportedVersion};
use arneb_oslo::{Args, Context, DecodeError, Failure, Json, Request, Version};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// The method of oslo.messaging's own ping
pub(crate) const PING_METHOD: &str = "oslo_rpc_server_ping";

type Running = Pin<Box<dyn Future<Output = Result<Json, Failure>> + Send>>;
type Handler = Box<dyn Fn(Incoming, &Args) -> Result<Running, DecodeError> + Send + Sync>;

/// What a handler knows about its request
///
/// It dereferences to the sender's [`Context`], so it can be passed to a client as it is.
#[derive(Clone, Debug)]
pub struct Incoming {
    pub(super) context: Context,
    pub(super) version: Version,
    pub(super) redelivered: bool,
}

impl Incoming {
    /// Returns the interface version that the sender asked for
    pub fn version(&self) -> Version {
        self.version
    }

    /// Tells whether a server has had this message before, and so may have done some or all of the work
    pub fn is_redelivered(&self) -> bool {
        self.redelivered
    }
}

impl Deref for Incoming {
    type Target = Context;

    fn deref(&self) -> &Context {
        &self.context
    }
}

/// For calling a handler directly, as in a test
impl From<Context> for Incoming {
    fn from(context: Context) -> Self {
        Self { context, version: Version::DEFAULT, redelivered: false }
    }
}

/// One interface of a server: methods under a namespace and a version
///
/// [`interface!`](crate::interface) makes one from a trait. By hand:
///
/// ```
/// use arneb_rpc::{Endpoint, Version};
///
/// #[derive(serde::Deserialize)]
/// struct Add {
///     a: i32,
///     b: i32,
/// }
///
/// let endpoint = Endpoint::new(Version::new(1, 0))
///     .namespace("maths")
///     .method("add", async |_, Add { a, b }| Ok(i64::from(a) + i64::from(b)));
/// ```
pub struct Endpoint {
    version: Version,
    namespace: Option<String>,
    legacy_namespaces: Vec<Option<String>>,
    methods: HashMap<String, Handler>,
}

impl Endpoint {
    /// Returns an endpoint without a namespace, for requests of the same major version up to `version`
    pub fn new(version: Version) -> Self {
        Self { version, namespace: None, legacy_namespaces: Vec::new(), methods: HashMap::new() }
    }

    /// Serves the requests of this namespace, and not those without one
    #[must_use]
    pub fn namespace(self, namespace: impl Into<String>) -> Self {
        Self { namespace: Some(namespace.into()), ..self }
    }

    /// Also serves the requests of a namespace, or of none, that the interface has moved away from
    #[must_use]
    pub fn legacy_namespace(mut self, namespace: Option<&str>) -> Self {
        self.legacy_namespaces.push(namespace.map(Into::into));
        self
    }

    /// Adds a method, for calls and casts alike
    ///
    /// Its keyword arguments are deserialized into `A`, and the caller gets a `TypeError` if they
    /// don't fit. As in Python, a name that starts with `_` is never served.
    #[must_use]
    pub fn method<A, R, F>(
        self,
        name: &str,
        handler: impl Fn(Incoming, A) -> F + Send + Sync + 'static,
    ) -> Self
    where
        A: DeserializeOwned,
        R: Serialize,
        F: Future<Output = Result<R, Failure>> + Send + 'static,
    {
        self.raw_method(name, move |incoming, args| Ok(handler(incoming, args.parse()?)))
    }

    /// Adds a method that reads its own arguments, and then returns the future that does the work
    #[must_use]
    pub fn raw_method<R, F>(
        mut self,
        name: &str,
        handler: impl Fn(Incoming, &Args) -> Result<F, DecodeError> + Send + Sync + 'static,
    ) -> Self
    where
        R: Serialize,
        F: Future<Output = Result<R, Failure>> + Send + 'static,
    {
        let erased = move |incoming, args: &Args| -> Result<Running, DecodeError> {
            let running = handler(incoming, args)?;
            Ok(Box::pin(async {
                Json::new(&running.await?).map_err(|error| RuntimeError(error.to_string()).into())
            }))
        };
        self.methods.insert(name.into(), Box::new(erased));
        self
    }

    fn fits(&self, request: &Request) -> bool {
        (self.namespace == request.namespace || self.legacy_namespaces.contains(&request.namespace))
            && self.version.supports(request.version.unwrap_or(Version::DEFAULT))
    }
}

impl fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Endpoint")
            .field("namespace", &self.namespace)
            .field("version", &self.version)
            .field("methods", &self.methods.keys())
            .finish_non_exhaustive()
    }
}

/// A server's endpoints, in the order in which they are tried
pub(super) struct Router {
    endpoints: Vec<Endpoint>,
    pings: [Endpoint; 2],
}

impl Router {
    pub(super) fn new(endpoints: Vec<Endpoint>, service: &str) -> Self {
        #[derive(Serialize, Deserialize)]
        struct Ping {
            #[serde(skip_deserializing)]
            service: String,
            arg: Json,
        }
        let service = service.to_owned();
        let pong = move |_, ping| std::future::ready(Ok(Ping { service: service.clone(), ..ping }));
        let pings = [
            Endpoint::new(Version::DEFAULT)
                .raw_method(PING_METHOD, |_, _| Ok(async { Ok("pong") })),
            Endpoint::new(Version::new(1, 1)).namespace("baseapi").method("ping", pong),
        ];
        Self { endpoints, pings }
    }

    pub(super) async fn dispatch(
        &self,
        request: &Request,
        redelivered: bool,
    ) -> Result<Json, Failure> {
        let Request { method, args, context, .. } = request;
        let version = request.version.unwrap_or(Version::DEFAULT);
        let mut fitting =
            self.endpoints.iter().chain(&self.pings).filter(|endpoint| endpoint.fits(request));
        let handler = fitting.find_map(|endpoint| endpoint.methods.get(method));
        let Some(handler) = handler.filter(|_| !method.starts_with('_')) else {
            // The pings don't count here, or they would hide that version 1.0 is gone.
            return Err(match self.endpoints.iter().any(|endpoint| endpoint.fits(request)) {
                true => NoSuchMethod::new(method).into(),
                false => UnsupportedVersion::new(version, method).into(),
            });
        };
        let incoming = Incoming { context: context.clone(), version, redelivered };
        handler(incoming, args).map_err(|error| TypeError(format!("{method}(): {error}")))?.await
    }
}
