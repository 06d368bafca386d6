//! The handlers, by what they act on.

pub(super) mod attachments;
pub(super) mod backups;
mod connecting;
pub(super) mod discovery;
mod guards;
mod images;
mod legacy_attach;
pub(super) mod messages;
pub(super) mod metadata;
pub(super) mod quotas;
pub(super) mod services;
pub(super) mod snapshots;
pub(super) mod type_specs;
pub(super) mod types;
pub(super) mod volume_actions;
pub(super) mod volume_create;
pub(super) mod volume_views;
pub(super) mod volumes;
