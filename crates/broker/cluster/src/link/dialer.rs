//! Opens a link to an address, at whichever of its sockets the right node answers.

use std::collections::BTreeSet;
use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use tokio::time::{sleep, timeout};

use super::resolver::{Lookup, Resolver};
use super::{Greeting, Link, OPEN_TIMEOUT, Refusal, Stream};
use crate::Address;

/// How long one socket of a name may take before the next is tried too, as in RFC 8305
const HEAD_START: Duration = Duration::from_millis(250);

/// The network, which a simulation replaces
pub(crate) trait Dial: Send + Sync {
    /// Asks for the sockets of a name
    fn look_up(&self, address: &Address) -> Lookup;

    /// Connects and shakes hands, within [`OPEN_TIMEOUT`] each
    ///
    /// Fails with [`Link::OTHER_SECRET`] or [`Link::SILENT`] where those apply.
    fn dial(&self, socket: SocketAddr) -> BoxFuture<'_, io::Result<Box<dyn Stream>>>;
}

pub(crate) struct Dialer {
    network: Box<dyn Dial>,
    resolver: Resolver,
}

impl Dialer {
    pub(crate) fn new(network: Box<dyn Dial>) -> Self {
        Self { network, resolver: Resolver::default() }
    }

    pub(crate) async fn resolve(&self, address: &Address) -> io::Result<Vec<SocketAddr>> {
        self.resolver.resolve(address, || self.network.look_up(address)).await
    }

    /// Drops what it remembers of other names
    pub(crate) fn forget_all_but(&self, addresses: &BTreeSet<Address>) {
        self.resolver.forget_all_but(addresses);
    }

    /// Connects, greets, and waits to be accepted
    pub(crate) async fn open(&self, address: &Address, greeting: &Greeting) -> io::Result<Link> {
        let mut untried = self.resolve(address).await?.into_iter();
        let (mut tries, mut failure) = (FuturesUnordered::new(), None::<io::Error>);
        let begin = |socket| async move { (socket, self.open_at(socket, greeting).await) };
        loop {
            tries.extend(untried.next().map(begin));
            let ended = tokio::select! {
                biased;
                ended = tries.next() => ended,
                () = sleep(HEAD_START), if untried.len() > 0 => continue,
            };
            match ended {
                Some((socket, Ok(link))) => {
                    self.resolver.prefer(address, socket);
                    return Ok(link);
                }
                // That somebody is at one socket says more than that nobody is at another.
                Some((_, Err(error))) => {
                    failure = failure.filter(Link::has_met_somebody).or(Some(error));
                }
                None => return Err(failure.expect("a name that resolves has a socket")),
            }
        }
    }

    async fn open_at(&self, socket: SocketAddr, greeting: &Greeting) -> io::Result<Link> {
        let mut link = Link(self.network.dial(socket).await?);
        let greet = async {
            link.send_json(greeting).await?;
            link.receive_json::<Result<(), Refusal>>().await
        };
        timeout(OPEN_TIMEOUT, greet).await.map_err(|_| Link::silence())???;
        Ok(link)
    }
}
