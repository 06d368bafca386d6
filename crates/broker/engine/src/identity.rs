//! What the broker calls itself.
//!
//! Clients choose their behaviour by the product's name and version: kombu picks its kind of
//! prefetch, and others refuse to start. So those fields have RabbitMQ's, and Arneb's own go into
//! `implementation` and `implementation_version` beside them.

/// The product that clients are told they talk to
pub const PRODUCT: &str = "RabbitMQ";
/// The release of [`PRODUCT`] that Arneb behaves as
pub const PRODUCT_VERSION: &str = "4.2.5";
/// Arneb's own name
pub const IMPLEMENTATION: &str = "Arneb";
/// Arneb's own version
pub const IMPLEMENTATION_VERSION: &str = env!("CARGO_PKG_VERSION");
