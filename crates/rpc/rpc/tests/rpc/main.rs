//! The library as its users see it. Most tests run in memory, where tokio's paused clock makes hours pass at once.

mod broker;
mod calls;
mod capacity;
mod notifications;
mod raw;
mod services;
mod support;
