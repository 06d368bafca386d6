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
mod downloads;
mod encryption;
mod groups;
mod https;
mod identity;
mod images;
mod importing;
mod lists;
mod managing;
mod messages;
mod migration;
mod nova;
mod operating;
mod operations;
mod peers;
mod placement;
mod qos;
mod races;
mod reimaging;
mod setup;
mod stalls;
mod starting;
mod transfers;
