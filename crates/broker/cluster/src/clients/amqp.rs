//! Keeps the hub of this node's AMQP clients pointed at the leader.

use std::convert::Infallible;
use std::future::pending;
use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use arneb_engine::Engine;
use arneb_gateway::{Gateway, Hub, Leader, Uplink};
use arneb_net::Endpoints;
use tokio::sync::{Mutex, watch};
use tokio::time::{sleep, timeout};
use tracing::{debug, warn};

use super::{HOLD, RETRY, Traffic};
use crate::leading::Wish;
use crate::link::Purpose;
use crate::raft::random_id;
use crate::reports::Route;
use crate::{Cluster, MemberAddress, Stream};

/// For a client to be told why it is sent away
const FAREWELL: Duration = Duration::from_millis(300);
/// For the last events of a leader that hands over, which its report may have overtaken
const LAST_EVENTS: Duration = Duration::from_millis(50);
const NO_LEADER: &str = "this node has found no leader of its cluster";

/// Lets one link of a node at a time have clients at the leader
///
/// A proxy asks how far it has come, and that is final only once its earlier agent is gone.
#[derive(Default)]
pub(super) struct UplinkSlot {
    /// Rung by a newer link
    is_replaced: watch::Sender<()>,
    occupant: Mutex<()>,
}

impl Cluster {
    fn hub(&self) -> &Arc<Hub> {
        self.clients.hub.get_or_init(|| Hub::new(self.replica.engine(), random_id()))
    }

    /// Has `serve` serve a client that has connected to this node. While no node leads, it waits for one
    pub async fn serve_client<F: Future<Output = ()>>(
        &self,
        client: Endpoints,
        serve: impl FnOnce(Gateway, Endpoints) -> F,
    ) {
        if timeout(HOLD, self.until_served(true)).await.is_ok() {
            let _counted = self.clients.connections.subscribe();
            serve(Gateway::Node(self.hub().clone()), self.via_here(&client)).await;
        }
    }

    /// Keeps this node's clients served for as long as it runs. Run it on the threads that serve them
    pub async fn carry_clients(&self) -> Infallible {
        tokio::select! {
            biased;
            never = self.close_at_stop() => never,
            never = self.follow_own_engine() => never,
            never = self.follow_leader() => never,
            never = self.give_up_without_leader() => never,
        }
    }

    /// Closes the clients that this node has now with `reason`, and goes on serving later ones
    pub fn dismiss_clients(&self, reason: &'static str) {
        self.hub().dismiss(reason);
    }

    /// Gives this node's clients a moment to hear that it stops
    pub(crate) async fn close_clients(&self) {
        self.hub().close(Engine::STOPPING);
        _ = timeout(FAREWELL, self.clients.connections.closed()).await;
    }

    /// A leader first ends its reign, so that its clients' leaving deletes no queue and counts no return
    async fn close_at_stop(&self) -> Infallible {
        _ = self.wish.subscribe().wait_for(|&wish| wish == Wish::Stop).await;
        _ = self.route.subscribe().wait_for(|&route| route != Route::Here).await;
        self.hub().close(Engine::STOPPING);
        pending().await
    }

    async fn follow_own_engine(&self) -> Infallible {
        let mut engines = self.engines();
        loop {
            self.hub().set_own_engine(engines.borrow_and_update().clone());
            _ = engines.changed().await;
        }
    }

    async fn give_up_without_leader(&self) -> Infallible {
        loop {
            self.until_served(false).await;
            if timeout(HOLD, self.until_served(true)).await.is_err() {
                if self.clients.connections.receiver_count() > 0 {
                    warn!(
                        "{NO_LEADER} for {} seconds, so its clients are sent away",
                        HOLD.as_secs()
                    );
                }
                self.hub().set_leader(Leader::Missing(NO_LEADER));
                self.until_served(true).await;
            }
        }
    }

    async fn until_served(&self, wanted: bool) {
        _ = self.clients.is_served.subscribe().wait_for(|&is_served| is_served == wanted).await;
    }

    async fn follow_leader(&self) -> Infallible {
        let (mut routes, mut linked_under) = (self.route.subscribe(), None);
        loop {
            let route = *routes.borrow_and_update();
            let changed = async { _ = routes.changed().await };
            match (route, self.reigning_engine()) {
                (Route::Here, Some(engine)) => {
                    self.while_served(Leader::Here(engine), changed).await
                }
                (Route::There { leader, term }, _) => {
                    let is_back = linked_under == Some(term);
                    if self.follow_remote(leader, is_back, changed).await {
                        linked_under = Some(term);
                    }
                }
                _ => changed.await,
            }
        }
    }

    /// Tries one link, and says whether that was opened
    async fn follow_remote(
        &self,
        leader: MemberAddress,
        is_back: bool,
        changed: impl Future<Output = ()>,
    ) -> bool {
        let (mut changed, traffic) = (pin!(changed), Traffic::Amqp { node_id: self.id, is_back });
        let opened = tokio::select! {
            biased;
            () = &mut changed => return false,
            opened = self.open_link(leader, Purpose::Clients(traffic)) => opened,
        };
        let (uplink, has_opened) = (Uplink::default(), opened.is_ok());
        let error = match opened {
            Ok(link) => {
                let carrying = async {
                    tokio::select! {
                        biased;
                        Err(error) = uplink.carry(link.0) => Some(error),
                        () = async { changed.as_mut().await; sleep(LAST_EVENTS).await } => None,
                    }
                };
                self.while_served(Leader::There(uplink.clone()), carrying).await
            }
            Err(error) => Some(error),
        };
        if let Some(error) = error {
            debug!("the clients' link to node {} has ended: {error}", leader.number);
            sleep(RETRY).await;
        }
        has_opened
    }

    async fn while_served<T>(&self, leader: Leader, work: impl Future<Output = T>) -> T {
        self.hub().set_leader(leader);
        self.clients.is_served.send_replace(true);
        let outcome = work.await;
        self.clients.is_served.send_replace(false);
        self.hub().set_leader(Leader::Awaited);
        outcome
    }

    /// Serves the link of the node `node_id` until this node's reign ends, or a newer one replaces it
    pub(super) async fn serve_uplink(
        &self,
        stream: Box<dyn Stream>,
        node_id: u64,
        is_back: bool,
    ) -> io::Result<()> {
        let slot = self
            .clients
            .uplinks
            .lock()
            .expect("no holder panics")
            .entry(node_id)
            .or_default()
            .clone();
        slot.is_replaced.send_replace(());
        let mut is_replaced = slot.is_replaced.subscribe();
        let serving = async {
            let _occupant = slot.occupant.lock().await;
            let Some(engine) = self.reigning_engine() else { return Ok(()) };
            // It has taken their leaving for the end of their connections.
            engine.observer().filter(|_| is_back).inspect(|observer| observer.note_gap());
            let mut reign = self.reign.subscribe();
            let has_ended = async {
                _ = reign.wait_for(|it| it.as_ref().is_none_or(|it| !it.engine.is(&engine))).await
            };
            arneb_gateway::serve_uplink(engine.clone(), stream, has_ended).await
        };
        tokio::select! { biased; _ = is_replaced.changed() => Ok(()), served = serving => served }
    }
}
