//! One link that carries all of a node's clients to the leader.
//!
//! Both ends always read, so no client can hold up another. What keeps that bounded is two windows
//! for each client. Its proxy sends commands only so far ahead of those that its agent has *taken*,
//! and the agent lets deliveries through only so far ahead of those that the client has *read*.

mod agent;
mod agents;
mod bodies;
mod remote;
mod uplink;
mod wire;

use std::borrow::Cow;
use std::sync::Arc;

use arneb_core::{ConsumerSpec, Delivery, Message, Millis, Stamp};
use arneb_engine::{Command, Event, Failure, Standing};
use serde::{Deserialize, Serialize};

pub use agents::serve_uplink;
pub(crate) use remote::Remote;
pub(crate) use uplink::Line;
pub use uplink::Uplink;

use crate::login::Application;
use crate::{Credentials, LoginFailure};

/// Less progress than this in either window is told only along with something else
const UNTOLD_BYTES_MAX: u64 = 4 << 10;

/// A frame is for one client, and holds any number of these
#[derive(Serialize, Deserialize)]
pub(crate) enum ToLeader {
    LogIn(Box<Credentials>),
    Open(Box<Application>),
    Command(Command),
    Progress(SocketProgress),
    /// The socket has gone
    HangUp,
    /// The proxy has gone. What it has sent is still carried out, unless an alarm holds that up
    Leave,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct SocketProgress {
    /// The last [`Status::sent_bytes`] whose events the client has read
    read_bytes: u64,
    /// As in [`arneb_engine::Traffic`]
    received_bytes: u64,
    sent_bytes: u64,
}

#[derive(Serialize, Deserialize)]
enum ToProxy<'a> {
    Mail(Mail),
    /// Whose the frame's next deliveries are
    Consumer(Arc<ConsumerSpec>),
    Deliver(Cow<'a, Delivery>),
    /// A large message, which travels once however many of the node's consumers get it
    KeepBody(u64, Cow<'a, Message>),
    DeliverBody {
        body: u64,
        channel: u16,
        tag: u64,
        redelivered: bool,
        stamp: Option<Stamp>,
    },
    ForgetBody(u64),
}

/// What reaches a proxy
#[derive(Serialize, Deserialize)]
pub(crate) enum Mail {
    Verdict(Result<(), LoginFailure>),
    /// With when it first connected
    Opened(Result<Millis, Box<Failure>>),
    Event(Event),
    /// It follows the events that it counts, in the same frame
    Status(Status),
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Status {
    pub(crate) standing: Standing,
    /// The weight of all commands that the agent has taken from its queue
    taken_bytes: u64,
    /// The size of all events so far
    sent_bytes: u64,
}
