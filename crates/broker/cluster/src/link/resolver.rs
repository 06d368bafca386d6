//! Turns a member's name into sockets at each dial, and bears with a name service that fails.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::SocketAddr;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use tokio::time::timeout;
use tracing::{info, warn};

use super::{Link, OPEN_TIMEOUT};
use crate::Address;

/// How long a dial waits for a lookup if an earlier answer can stand in. An election may be waiting
const REFRESH_TIMEOUT: Duration = Duration::from_millis(50);
/// Of one name. Any more are passed over
pub(crate) const SOCKET_COUNT_MAX: usize = 8;

/// A question to the name service, which must not block the thread that polls it
pub(crate) type Lookup = BoxFuture<'static, io::Result<Vec<SocketAddr>>>;

/// The outcome of a [`Lookup`], in a form that several dials can share
type Answer = Result<Vec<SocketAddr>, String>;

#[derive(Default)]
pub(super) struct Resolver(Mutex<BTreeMap<Address, Name>>);

#[derive(Default)]
struct Name {
    /// Outlives a dial that gives up on it, so a name service that hangs ties up one thread a name
    lookup: Option<Shared<BoxFuture<'static, Answer>>>,
    /// The last answer, with the socket that last accepted a link first
    sockets: Vec<SocketAddr>,
    /// So that a run of failures is logged once
    is_failing: bool,
}

impl Name {
    fn handle_answer(&mut self, address: &Address, answer: Answer) {
        match answer {
            Ok(mut sockets) => {
                if std::mem::take(&mut self.is_failing) {
                    info!("{} resolves now", address.host());
                }
                sockets.sort_by_key(|socket| Some(socket) != self.sockets.first());
                sockets.truncate(SOCKET_COUNT_MAX);
                self.sockets = sockets;
            }
            Err(_) if self.is_failing => {}
            Err(why) => {
                self.is_failing = true;
                warn!("cannot resolve {}: {why}", address.host());
            }
        }
    }
}

impl Resolver {
    /// Asks with `look_up`, and falls back on the last answer. Whoever is there must prove who it is
    ///
    /// Fails with [`Link::UNRESOLVED`] if there has never been an answer. Cancel safe.
    pub(super) async fn resolve(
        &self,
        address: &Address,
        look_up: impl FnOnce() -> Lookup,
    ) -> io::Result<Vec<SocketAddr>> {
        if let Some(socket) = address.socket() {
            return Ok(vec![socket]);
        }
        let (lookup, is_known) = {
            let mut names = self.names();
            let name = names.entry(*address).or_default();
            let begin = || look_up().map(|it| it.map_err(|why| why.to_string())).boxed().shared();
            (name.lookup.get_or_insert_with(begin).clone(), !name.sockets.is_empty())
        };
        let answer = timeout(if is_known { REFRESH_TIMEOUT } else { OPEN_TIMEOUT }, lookup).await;
        let mut names = self.names();
        let name = names.entry(*address).or_default();
        match answer {
            Ok(answer) => {
                name.lookup = None;
                name.handle_answer(address, answer);
            }
            Err(_) if is_known => {}
            Err(_) => name.handle_answer(address, Err("the name service is silent".into())),
        }
        match name.sockets.is_empty() {
            true => Err(io::Error::new(Link::UNRESOLVED, "its name does not resolve")),
            false => Ok(name.sockets.clone()),
        }
    }

    /// Has the next dial of `address` begin with `socket`
    pub(super) fn prefer(&self, address: &Address, socket: SocketAddr) {
        if let Some(name) = self.names().get_mut(address) {
            name.sockets.sort_by_key(|&other| other != socket);
        }
    }

    pub(super) fn forget_all_but(&self, addresses: &BTreeSet<Address>) {
        self.names().retain(|address, _| addresses.contains(address));
    }

    fn names(&self) -> MutexGuard<'_, BTreeMap<Address, Name>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use std::future::{pending, ready};

    use super::*;

    fn answer(socket: &str) -> impl FnOnce() -> Lookup {
        let sockets = vec![socket.parse().unwrap()];
        || ready(Ok(sockets)).boxed()
    }

    #[tokio::test(start_paused = true)]
    async fn a_name_service_that_hangs_is_asked_once_and_the_last_answer_stands_in() {
        let (resolver, address) = (Resolver::default(), "node:1".parse().unwrap());
        resolver.resolve(&address, answer("192.0.2.1:1")).await.unwrap();
        let last = resolver.resolve(&address, answer("192.0.2.2:1")).await.unwrap();
        assert_eq!(last, ["192.0.2.2:1".parse().unwrap()]);

        assert_eq!(resolver.resolve(&address, || pending().boxed()).await.unwrap(), last);
        assert_eq!(resolver.resolve(&address, || panic!("asked twice")).await.unwrap(), last);
    }
}
