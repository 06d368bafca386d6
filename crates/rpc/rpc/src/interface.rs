/// Declares an interface once, and gives both its server's trait and its typed client
///
/// ```
/// use std::sync::Arc;
///
/// use arneb_rpc::exceptions::ValueError;
/// use arneb_rpc::{Client, Context, Failure, Incoming, Server, Target, Transport};
///
/// arneb_rpc::interface! {
///     /// A storage node
///     #[rpc(client = StorageClient, version = "2.1", namespace = "storage")]
///     pub trait Storage {
///         /// Returns the volume's new size
///         call fn extend(volume_id: String, by_gib: u32) -> u32;
///         /// Deletes a volume in the background
///         #[since = "2.1"]
///         cast fn delete(volume_id: String, force: Option<bool>);
///     }
/// }
///
/// struct Node;
///
/// impl Storage for Node {
///     async fn extend(&self, _: &Incoming, _id: String, by_gib: u32) -> Result<u32, Failure> {
///         by_gib.checked_add(10).ok_or_else(|| ValueError("too large".into()).into())
///     }
///
///     async fn delete(&self, _: &Incoming, _id: String, _: Option<bool>) -> Result<(), Failure> {
///         Ok(())
///     }
/// }
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), arneb_rpc::Error> {
/// let transport = Transport::in_memory();
/// let server = Server::builder(&transport, "storage", "node-1");
/// let server = server.endpoint(Arc::new(Node).endpoint()).start().await?;
///
/// let storage = StorageClient::new(Client::new(&transport, Target::new("storage")));
/// assert_eq!(storage.extend(&Context::new(), "v1".into(), 5).await?, 15);
/// storage.with_server("node-1").delete(&Context::new(), "v1".into(), None).await?;
/// # Ok(()) }
/// ```
///
/// # The declaration
///
/// | Part | Meaning |
/// |---|---|
/// | `client` | The name of the typed client |
/// | `version` | The highest version that the server takes |
/// | `namespace` | Optional; without it, this is the server's main interface |
/// | `call fn` | The client waits for the result, which is `()` if no type is given |
/// | `cast fn` | The client returns once the broker has the message |
/// | `#[since]` | The version that the client asks for; without it, `MAJOR.0` |
///
/// Parameters travel as keyword arguments under their own names, and they and the result are owned
/// types that implement `Serialize` and `Deserialize`. A sender may leave out an `Option`. A missing,
/// unknown or mistyped argument is a `TypeError`, as in Python.
///
/// # What it makes
///
/// The **trait** has each method with `&self` and an [`&Incoming`](crate::Incoming) in front, returning
/// `Result<_, `[`Failure`](crate::Failure)`>`. Its `endpoint(self: Arc<Self>)` gives the
/// [`Endpoint`](crate::Endpoint) to serve.
///
/// The **client** has each method with a [`&Context`](crate::Context) in front, returning
/// `Result<_, `[`Error`](crate::Error)`>`. It also has `new`, `with_server`, `with_fanout` and
/// `with_timeout`, and `untyped` for the rest of [`Client`](crate::Client).
///
/// A method that the interface's own version doesn't cover is a compile error:
///
/// ```compile_fail,E0080
/// arneb_rpc::interface! {
///     #[rpc(client = StorageClient, version = "2.1")]
///     trait Storage {
///         #[since = "2.2"]
///         cast fn shrink();
///     }
/// }
/// ```
#[macro_export]
macro_rules! interface {
    (
        $(#[doc = $doc:literal])*
        #[rpc(client = $client:ident, version = $version:literal $(, namespace = $namespace:literal)? $(,)?)]
        $visibility:vis trait $name:ident {$(
            $(#[doc = $method_doc:literal])*
            $(#[since = $since:literal])?
            $kind:ident fn $method:ident($($argument:ident: $type:ty),* $(,)?) $(-> $result:ty)?;
        )*}
    ) => {
        $(#[doc = $doc])*
        #[allow(dead_code, clippy::too_many_arguments, reason = "a program may be only a client")]
        $visibility trait $name: Send + Sync + 'static {
            $(
                $(#[doc = $method_doc])*
                fn $method(&self, incoming: &$crate::Incoming, $($argument: $type),*) -> impl Future<
                    Output = ::core::result::Result<$crate::interface!(@result $kind $($result)?), $crate::Failure>,
                > + Send;
            )*

            /// Returns the endpoint that dispatches requests to `self`
            fn endpoint(self: ::std::sync::Arc<Self>) -> $crate::Endpoint
            where
                Self: Sized,
            {
                $crate::Endpoint::new($client::VERSION)
                    $(.namespace($namespace))?
                    $(.raw_method($crate::__private::name(stringify!($method)), {
                        let this = ::std::sync::Arc::clone(&self);
                        move |incoming, args| {
                            #[allow(unused_mut, reason = "a method may have no parameters")]
                            let mut keywords = args.keywords()?;
                            $(let $argument = keywords.take($crate::__private::name(stringify!($argument)))?;)*
                            keywords.finish()?;
                            let this = ::std::sync::Arc::clone(&this);
                            Ok(async move { <Self as $name>::$method(&this, &incoming, $($argument),*).await })
                        }
                    }))*
            }
        }

        #[doc = concat!("The client of [`", stringify!($name), "`]")]
        #[derive(Clone, Debug)]
        $visibility struct $client($crate::Client);

        $(const _: $crate::Version = $crate::__private::since($version, &[$($since)?]);)*

        #[allow(dead_code, clippy::too_many_arguments, reason = "a program may be only a server")]
        impl $client {
            /// The version of the interface
            $visibility const VERSION: $crate::Version = $crate::__private::version($version);

            /// Wraps a client, which says where requests go; the interface sets namespace and version
            $visibility fn new(client: $crate::Client) -> Self {
                let mut target = client.target().clone();
                target.namespace = None;
                Self(client.with_target(target$(.namespace($namespace))?))
            }

            /// Returns the client inside
            $visibility fn untyped(&self) -> &$crate::Client {
                &self.0
            }

            /// Sends to one server of the topic
            #[must_use]
            $visibility fn with_server(&self, server: impl Into<String>) -> Self {
                Self(self.0.with_server(server))
            }

            /// Casts to every server of the topic
            #[must_use]
            $visibility fn with_fanout(&self) -> Self {
                Self(self.0.with_fanout())
            }

            /// Sets the time for everything: connecting, publishing and, in a call, the reply
            #[must_use]
            $visibility fn with_timeout(&self, timeout: ::std::time::Duration) -> Self {
                Self(self.0.with_timeout(timeout))
            }

            $(
                $(#[doc = $method_doc])*
                $visibility async fn $method(
                    &self,
                    context: &$crate::Context,
                    $($argument: $type),*
                ) -> ::core::result::Result<$crate::interface!(@result $kind $($result)?), $crate::Error> {
                    let args = $crate::__private::ArgsBuilder::default()
                        $(.with($crate::__private::name(stringify!($argument)), &$argument)?)*;
                    let version = const { $crate::__private::since($version, &[$($since)?]) };
                    self.0.with_version(version).$kind(context, $crate::__private::name(stringify!($method)), &args).await
                }
            )*
        }
    };
    (@result call $result:ty) => { $result };
    (@result call) => { () };
    (@result cast) => { () };
    (@result $($other:tt)*) => {
        compile_error!("a method is a `call fn`, or a `cast fn` without a result")
    };
}

/// What the expansion of [`interface!`] uses
pub mod private {
    pub use arneb_oslo::ArgsBuilder;
    use arneb_oslo::Version;

    /// Returns an identifier as Python spells it: `r#type` is `type`
    pub fn name(identifier: &str) -> &str {
        identifier.strip_prefix("r#").unwrap_or(identifier)
    }

    /// Reads a version at compile time
    pub const fn version(text: &str) -> Version {
        Version::parse(text).expect("a version is \"MAJOR.MINOR\"")
    }

    /// Returns the version that a method asks for, given its `#[since]` if it has one
    pub const fn since(interface: &str, since: &[&str]) -> Version {
        let interface = version(interface);
        let [since] = since else { return Version::new(interface.major, 0) };
        assert!(
            interface.supports(version(since)),
            "`since` is not within the interface's version"
        );
        version(since)
    }
}
