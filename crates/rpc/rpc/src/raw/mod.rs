//! RPC and notifications as JSON text, for a binding that has its own values and its own threads.
//!
//! [`Client`](crate::Client), [`Server`](crate::Server) and [`notify`](crate::notify) add types,
//! dispatch and tasks to the same code. Nothing here reads or changes a value, so Python's `NaN`
//! and its integers of any size pass as they are. The oslo.messaging driver is built on this.
//!
//! To send, pass a [`Message`] to [`call`], [`cast`] or [`notify`]. To receive, take each [`Job`]
//! of [`serve`], or each batch of [`Notice`]s of [`listen`], from an [`Inbox`].

mod inbox;
mod sending;

pub use self::inbox::Inbox;
pub(crate) use self::sending::exchange;
pub use self::sending::{Message, Terms, call, cast, name_reply_queue, notify};
pub use crate::notify::notices::{Notice, listen};
pub use crate::server::jobs::{Job, Unwanted, serve};
