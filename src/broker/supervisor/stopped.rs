//! The phase in which the broker is stopped, and the process waits for orders.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use arneb_cluster::{Address, Node, Objection, Occupant, Standby};
use arneb_control::{Order, Phase};
use tokio::time::timeout;
use tracing::{info, warn};

use super::{Next, Prepared, Supervisor};
use crate::daemon;

/// For a node to find a leader, and to be taken out of its cluster
const LEAVE_TIMEOUT: Duration = Duration::from_secs(20);

impl Supervisor<'_> {
    pub(super) async fn stand_by(&mut self) -> Next {
        info!("the broker is stopped, until start_app");
        daemon::notify_status("Stopped, until start_app");
        let (mut outcome, mut standby) = (Ok(()), None);
        let next = loop {
            if standby.is_none() {
                standby = self.open_standby();
            }
            self.show_phase(
                Phase::Stopped,
                &standby.as_ref().map(Standby::sockets).unwrap_or_default(),
            );
            self.answer_owed(outcome);
            let order = self.next_order().await;
            outcome = match self.carry_out_stopped(order, &mut standby).await {
                Ok(Some(next)) => break next,
                outcome => outcome.map(drop),
            };
        };
        close(&mut standby).await;
        next
    }

    /// A port that is taken must not end the process, whose control socket still takes orders
    fn open_standby(&self) -> Option<Standby> {
        let (occupant, controls) = (self.occupant.clone(), self.control.controls.clone());
        let opened = Standby::open(self.membership.as_ref()?, occupant, controls);
        opened.inspect_err(|error| warn!("the cluster port stays closed: {error}")).ok()
    }

    /// An order that changes the data closes `standby`, which tells of the old
    async fn carry_out_stopped(
        &mut self,
        order: Order,
        standby: &mut Option<Standby>,
    ) -> Result<Option<Next>> {
        match order {
            Order::StartApp => return self.reload().map(|()| Some(Next::Run { as_node: false })),
            Order::Shutdown => return Ok(Some(Next::Exit)),
            // The next start reads the settings anyway.
            Order::StopApp | Order::ReloadListeners => {}
            Order::Reset { force } => self.reset(force, standby).await?,
            Order::JoinCluster { address } => self.join_stopped(&address.parse()?, standby).await?,
            Order::SetLogLevel { level } => crate::logging::set_level(&level)?,
            _ => bail!("the broker is stopped: start it with start_app first"),
        }
        Ok(None)
    }

    async fn join_stopped(
        &mut self,
        address: &Address,
        standby: &mut Option<Standby>,
    ) -> Result<()> {
        self.membership()?;
        let port =
            standby.as_ref().context("this node cannot join: its cluster port is not open")?;
        if let Some(invitation) = port.apply(address).await? {
            close(standby).await;
            self.accept(invitation).await?;
        }
        Ok(())
    }

    async fn reset(&mut self, force: bool, standby: &mut Option<Standby>) -> Result<()> {
        close(standby).await;
        match &self.occupant {
            Occupant::Data(Some(standing)) if !force && standing.member_count() > 1 => {
                let cure =
                    "this node cannot leave its cluster, and only force_reset goes on without that";
                self.leave(LEAVE_TIMEOUT).await.context(cure)?;
            }
            // The other would never have a majority again. If it is off, nothing can be done for it.
            Occupant::Data(Some(standing)) if standing.member_count() == 2 => {
                if let Err(error) = self.leave(LEAVE_TIMEOUT / 4).await {
                    warn!(
                        "the other node of this cluster cannot serve until it is reset too: {error:#}"
                    );
                }
            }
            _ => {}
        }
        let data_dir = self.setup.broker.data_dir.clone();
        tokio::task::spawn_blocking(move || arneb_engine::delete_data(&data_dir)).await??;
        self.occupant = Occupant::Nothing;
        info!("the broker's data is deleted");
        Ok(())
    }

    /// Runs the node with no clients, since the others may need its vote to take it out
    async fn leave(&self, patience: Duration) -> Result<()> {
        let (config, controls) =
            (Prepared::new(&self.setup)?.config, self.control.controls.clone());
        let node = Node::open(&self.setup.broker.data_dir, config, self.membership()?, controls)?;
        let (cluster, mut left) = (node.cluster().clone(), Ok(()));
        let leaving = async {
            left = match timeout(patience, cluster.leave()).await {
                Ok(left) => left.map_err(Into::into),
                Err(_) => Err(cluster
                    .hindrance()
                    .map_or(anyhow!("its leader does not answer"), Into::into)),
            };
        };
        match node.run_until(leaving).await {
            Ok(()) => left,
            Err(arneb_cluster::Error::Objection(Objection::Removed)) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }
}

async fn close(standby: &mut Option<Standby>) {
    if let Some(standby) = standby.take() {
        standby.close().await;
    }
}
