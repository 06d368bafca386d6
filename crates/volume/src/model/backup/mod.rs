//! Backups.

#![allow(dead_code, unused_imports)]

mod row;

pub(crate) use self::row::{Backup, BackupStatus};
