//! Listens to the other nodes' reports, at every address where a member may be.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::future::poll_fn;
use std::io;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use tokio::time::{Instant, sleep};
use tracing::{info, warn};

use crate::link::{Link, Purpose, within};
use crate::liveness::Liveness;
use crate::reports::{REPORT_EVERY, Report, Route, SILENCE_MAX};
use crate::{Address, Cluster, Stranger};

/// Between the tries of an address that has a stranger, or whose name does not resolve
const LONG_PAUSE: Duration = Duration::from_millis(500);

impl Cluster {
    /// Keeps `liveness` current
    pub(crate) async fn watch_others(&self) -> Infallible {
        let mut watches = BTreeMap::new();
        loop {
            let mut addresses = self.addresses_to_watch();
            self.dialer.forget_all_but(&addresses);
            addresses.remove(&self.member_address.address);
            watches.retain(|address, _| addresses.contains(address));
            let forget = |all: &mut BTreeMap<_, _>| {
                all.extract_if(.., |address, _| !addresses.contains(address)).count() > 0
            };
            if self.liveness.send_if_modified(forget) {
                self.losses.send_replace(());
                self.update_route();
            }
            for address in addresses {
                watches.entry(address).or_insert_with(|| Box::pin(self.watch(address)));
            }
            let watching = poll_fn(|cx| {
                watches.values_mut().for_each(|watch| _ = watch.as_mut().poll(cx));
                Poll::Pending
            });
            tokio::select! { biased; never = watching => return never, () = sleep(REPORT_EVERY) => {} }
        }
    }

    /// A node whose own list is wrong or old finds the others through those that call it or that it
    /// does reach. Its own address is among them
    fn addresses_to_watch(&self) -> BTreeSet<Address> {
        let mut addresses = BTreeSet::from([self.member_address.address]);
        addresses.extend(self.known_members().iter().map(|member| member.address));
        addresses.extend(self.peers());
        let callers = self.callers.all().into_iter();
        let callers =
            callers.filter(|it| it.cluster_id.is_some() && !self.is_foreign(it.cluster_id));
        addresses.extend(callers.map(|caller| caller.address));
        if *self.route.borrow() != Route::Here {
            addresses.extend(self.member_list.iter().map(|member| member.address));
            let reports: Vec<_> = addresses.iter().filter_map(|it| self.report_at(it)).collect();
            addresses.extend(reports.iter().flat_map(|it| &*it.member_list).map(|it| it.address));
        }
        addresses
    }

    async fn watch(&self, address: Address) -> Infallible {
        loop {
            let ended = self.receive_reports(&address).await;
            let before = self.liveness.borrow().get(&address).cloned();
            let state = match &ended {
                Ok(stranger) => Liveness::Stranger(stranger.clone()),
                Err(error) => Liveness::after_failure(before.as_ref(), error),
            };
            let (kind, lost) = (ended.err().map(|it| it.kind()), self.report_at(&address));
            if let Some(report) = &lost {
                let how = match kind {
                    Some(io::ErrorKind::TimedOut) => "it has fallen silent",
                    _ => "its link has closed",
                };
                warn!("node {} is gone: {how}", report.member_address.label());
            }
            if let Liveness::Stranger(stranger) = &state
                && !matches!(&before, Some(Liveness::Stranger(known)) if known == stranger)
                && *stranger != Stranger::OtherNode(self.member_address.to_string())
            {
                warn!("the node at {address} is refused: it {stranger}");
            }
            let is_futile =
                matches!(state, Liveness::Stranger(_)) || kind == Some(Link::UNRESOLVED);
            self.liveness.send_modify(|liveness| _ = liveness.insert(address, state));
            self.losses.send_if_modified(|()| lost.is_some());
            self.update_route();
            sleep(if is_futile { LONG_PAUSE } else { REPORT_EVERY }).await;
        }
    }

    /// Ends with the link, or at a report that shows a stranger, whose name may yet lead elsewhere
    async fn receive_reports(&self, address: &Address) -> io::Result<Stranger> {
        let mut link = self.open_link_at(address, Purpose::Watch).await?;
        loop {
            let report: Arc<Report> = within(SILENCE_MAX, link.receive_json()).await?;
            if self.is_foreign(report.cluster_id) {
                self.heed_rival(&report);
                return Ok(Stranger::OtherCluster);
            }
            // So that no deadline moves when this node takes over.
            if let Some(reign) = &report.reign {
                self.replica.follow_time(reign.now);
            }
            let member = report.member_address;
            self.liveness.send_modify(|liveness| {
                let before =
                    liveness.insert(*address, Liveness::Running { report, at: Instant::now() });
                if before.is_none_or(|before| before.report().is_none()) {
                    info!("node {} is running, at {address}", member.label());
                }
            });
            self.update_route();
        }
    }
}
