//! One client, as its protocol sees it.

use std::task::Poll;

use arneb_engine::{Account, Buffers, Command, Failure, Progress, Sink};

use crate::proxy::Proxy;

/// A client of whichever engine serves. Drive it as an [`arneb_engine::Client`]
///
/// Two rules more let it outlive a failover. Open a channel's number again only once its close has
/// been answered or it has failed, and make none of the requests that are for visits.
pub struct Client(Way);

#[expect(
    clippy::large_enum_variant,
    reason = "a broker that runs alone is spared a pointer's cache miss"
)]
enum Way {
    Direct(arneb_engine::Client),
    Proxied(Box<Proxy>),
}

/// Calls the method of the same name on either
macro_rules! either {
    ($way:expr, $client:ident => $call:expr) => {
        match $way {
            Way::Direct($client) => $call,
            Way::Proxied($client) => $call,
        }
    };
}

impl Client {
    pub(crate) fn direct(client: arneb_engine::Client) -> Self {
        Self(Way::Direct(client))
    }

    pub(crate) fn proxied(proxy: Box<Proxy>) -> Self {
        Self(Way::Proxied(proxy))
    }

    /// As [`arneb_engine::Client::submit`]
    #[inline(always)]
    pub fn submit(&mut self, command: Command) {
        self.submit_with(|| command);
    }

    /// The same with no copy of the command, which stalls the CPU if it has only just been made
    #[inline(always)]
    pub fn submit_with(&mut self, make: impl FnOnce() -> Command) {
        either!(&mut self.0, client => client.submit(make()))
    }

    /// As [`arneb_engine::Client::poll`]
    #[inline]
    pub fn poll(&mut self, has_room: bool, sink: impl Sink) -> Progress {
        either!(&mut self.0, client => client.poll(has_room, sink))
    }

    /// In place of [`Self::poll`] once the socket is gone. Drop the client when this is idle
    pub fn poll_rest(&mut self) -> Progress {
        match &mut self.0 {
            Way::Direct(client) => client.poll(false, drop),
            Way::Proxied(proxy) => proxy.poll_rest(),
        }
    }

    /// As [`arneb_engine::Client::poll_publish`]
    #[inline(always)]
    pub fn poll_publish(&mut self) -> Poll<()> {
        either!(&mut self.0, client => client.poll_publish())
    }

    /// As [`Account::poll_unfinished`]
    pub fn poll_unfinished(&mut self, bytes: u64) -> Poll<Result<(), Failure>> {
        either!(&mut self.0, client => client.poll_unfinished(bytes))
    }

    /// As [`arneb_engine::Client::count_buffers`]
    #[inline]
    pub fn count_buffers(&mut self, buffers: Buffers) {
        either!(&mut self.0, client => client.count_buffers(buffers))
    }

    /// Its shares of this node's memory
    #[inline]
    pub fn account(&self) -> &Account {
        either!(&self.0, client => client.account())
    }

    /// As [`arneb_engine::Client::handle_room`]
    pub fn handle_room(&mut self) {
        either!(&mut self.0, client => client.handle_room())
    }

    /// Whether a confirm or a reply waits for a commit on this node
    pub fn awaits_commit(&self) -> bool {
        either!(&self.0, client => client.awaits_commit())
    }

    /// Whether an alarm blocks publishers, so that any wait may last
    pub fn is_under_alarm(&self) -> bool {
        either!(&self.0, client => client.is_under_alarm())
    }
}
