//! Notifications: events that a service announces, without knowing who listens.
//!
//! ```
//! use arneb_rpc::notify::{Listener, Notifier, Verdict};
//! use arneb_rpc::{Context, Transport};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), arneb_rpc::Error> {
//! let transport = Transport::in_memory();
//! let listener = Listener::builder(&transport)
//!     .pool("billing")
//!     .start(async |notification| {
//!         println!("{}", notification.event_type);
//!         Verdict::Handled
//!     })
//!     .await?;
//!
//! let notifier = Notifier::new(&transport, "volume.node-1");
//! notifier.info(&Context::new(), "volume.create.end", &serde_json::json!({"size": 1})).await?;
//! listener.stop().await;
//! # Ok(()) }
//! ```

mod batches;
mod listener;
pub(crate) mod notices;
mod notifier;

pub use arneb_oslo::{Notification, Priority};

pub use self::listener::{Listener, ListenerBuilder, Verdict};
pub use self::notifier::Notifier;

/// The topic that notifiers and listeners have unless they are given others
pub const DEFAULT_TOPIC: &str = "notifications";
