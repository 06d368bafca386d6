//! Python's common exceptions, and those of oslo.messaging. Each wraps its message.

use serde::{Deserialize, Serialize};

use crate::{Exception, Version};

macro_rules! exceptions {
    ($($(#[$doc:meta])* $class:ident in $module:literal;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
        #[error("{0}")]
        pub struct $class(pub String);

        impl Exception for $class {
            const MODULE: &'static str = $module;
            const CLASS: &'static str = stringify!($class);
        }
    )*};
}

exceptions! {
    /// An argument has the right type and a wrong value
    ValueError in "builtins";
    /// An argument is missing, unexpected or of the wrong type
    TypeError in "builtins";
    /// A key was not found
    KeyError in "builtins";
    /// Something went wrong that has no class of its own, such as a handler's panic
    RuntimeError in "builtins";
    /// The method exists, and this implementation doesn't support it
    NotImplementedError in "builtins";
    /// An endpoint fits the request's namespace and version, and lacks its method
    NoSuchMethod in "oslo_messaging.rpc.dispatcher";
    /// No endpoint fits the request's namespace and version
    UnsupportedVersion in "oslo_messaging.rpc.dispatcher";
    /// A call that the server made on the caller's behalf got no reply in time
    MessagingTimeout in "oslo_messaging.exceptions";
    /// A message that the server sent on the caller's behalf could not be delivered
    MessageDeliveryFailure in "oslo_messaging.exceptions";
}

impl NoSuchMethod {
    /// Returns the exception in oslo.messaging's words
    pub fn new(method: &str) -> Self {
        Self(format!("Endpoint does not support RPC method {method}"))
    }
}

impl UnsupportedVersion {
    /// Returns the exception in oslo.messaging's words
    pub fn new(version: Version, method: &str) -> Self {
        Self(format!("Endpoint does not support RPC version {version}. Attempted method: {method}"))
    }
}
