//! The volume service, as `arneb up` and as separate processes.
//!
//! [`cloud`] says how to run these tests on PostgreSQL and another broker.

mod attaching;
mod backups;
mod bad_input;
mod client;
mod cloud;
mod crashes;
mod data;
mod https;
mod identity;
mod images;
mod lists;
mod messages;
mod nova;
mod operations;
mod peers;
mod placement;
mod races;
mod reimaging;
mod setup;
mod stalls;
mod starting;
mod transfers;
