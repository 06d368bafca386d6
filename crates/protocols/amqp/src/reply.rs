macro_rules! reply_codes {
    ($($(#[$doc:meta])* $variant:ident = $code:literal $name:literal,)*) => {
        /// Why a channel or connection is closed, or a message returned
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
        #[repr(u16)]
        pub enum ReplyCode {
            $($(#[$doc])* $variant = $code,)*
        }

        impl ReplyCode {
            /// The name with which a reply text begins
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }
        }
    };
}

reply_codes! {
    /// An orderly close
    Success = 200 "REPLY_SUCCESS",
    /// A mandatory message reached no queue
    NoRoute = 312 "NO_ROUTE",
    /// An operator closed the connection, or the broker is stopping
    ConnectionForced = 320 "CONNECTION_FORCED",
    /// The user may not do this
    AccessRefused = 403 "ACCESS_REFUSED",
    /// No such queue or exchange
    NotFound = 404 "NOT_FOUND",
    /// Another connection owns the queue
    ResourceLocked = 405 "RESOURCE_LOCKED",
    /// The request contradicts what exists, or has a bad argument
    PreconditionFailed = 406 "PRECONDITION_FAILED",
    /// A frame could not be decoded
    FrameError = 501 "FRAME_ERROR",
    /// The method makes no sense here
    CommandInvalid = 503 "COMMAND_INVALID",
    /// The channel is not open, or is open already
    ChannelError = 504 "CHANNEL_ERROR",
    /// Content frames came out of order
    UnexpectedFrame = 505 "UNEXPECTED_FRAME",
    /// The server has run out of something
    ResourceError = 506 "RESOURCE_ERROR",
    /// A limit or a rule forbids the request
    NotAllowed = 530 "NOT_ALLOWED",
    /// The server lacks the feature
    NotImplemented = 540 "NOT_IMPLEMENTED",
}

impl ReplyCode {
    /// Whether an error with this code closes the whole connection, and not just its channel
    pub fn closes_connection(self) -> bool {
        self == Self::ConnectionForced || self as u16 >= 500
    }
}
