//! The cluster port of a process that runs no node: a single broker's, or one whose broker is stopped.
//!
//! Commands still reach the process there, it can ask to join a cluster, and it can be asked to
//! become one.

use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, Once};

use arneb_format::FormatLevel;
use tokio::sync::{Mutex, Notify};
use tracing::warn;

use crate::invitation::APPLYING;
use crate::link::{Dialer, Greeting, Link, OPEN_TIMEOUT, Purpose, within};
use crate::listening::{Controls, Gate, Ports, SecureSocket};
use crate::petition::{Answer, Petitioner};
use crate::{Address, Error, Invitation, JoinError, Membership, Standing};

/// What is behind a [`Standby`]
#[derive(Clone, Debug)]
pub enum Occupant {
    /// A single broker, which serves
    Broker,
    /// The data of a stopped broker, with what it was if it was a cluster's node
    Data(Option<Box<Standing>>),
    /// An empty folder
    Nothing,
}

/// A cluster port that is open. Dropping it closes the port soon, and [`Self::close`] at once
pub struct Standby {
    ports: Ports,
    dialer: Dialer,
    shared: Arc<Shared>,
}

struct Shared {
    occupant: Occupant,
    standing: Standing,
    /// Held while it asks a cluster for an invitation
    applying: Mutex<()>,
    is_wanted: Notify,
    warned: Once,
}

impl Standby {
    /// Listens from now on. Call it inside a tokio runtime
    pub fn open(
        membership: &Membership,
        occupant: Occupant,
        controls: Controls,
    ) -> Result<Self, Error> {
        let Membership { member_address, secret, listen, .. } = membership.clone();
        let standing = match &occupant {
            Occupant::Data(Some(standing)) => (**standing).clone(),
            _ => Standing {
                member_address,
                cluster_id: None,
                members: [member_address].into_iter().collect(),
                format_level_max: FormatLevel::NEWEST,
            },
        };
        let shared = Arc::new(Shared {
            occupant,
            standing,
            applying: Mutex::default(),
            is_wanted: Notify::new(),
            warned: Once::new(),
        });
        let gate = Gate::new(&secret, controls);
        let dialer = Dialer::new(Box::new(gate.tls()));
        let (mut ports, answerer) = (Ports::bind(member_address, listen, gate)?, shared.clone());
        ports.serve_waiting(&move |stream| answerer.clone().answer(stream));
        Ok(Self { ports, dialer, shared })
    }

    /// Where it listens
    pub fn sockets(&self) -> Vec<SocketAddr> {
        self.ports.sockets()
    }

    /// Completes when a node asks to join the single broker, which must then start again as a cluster of one
    ///
    /// Cancel safe.
    pub async fn wanted(&self) {
        self.shared.is_wanted.notified().await;
    }

    /// Has the cluster of the node at `address` reserve a place, unless this node is in it already
    pub async fn apply(&self, address: &Address) -> Result<Option<Invitation>, JoinError> {
        let (standing, _applying) = (&self.shared.standing, self.shared.applying.lock().await);
        let from = standing.member_address.address;
        let petitioner = Petitioner { dialer: &self.dialer, from };
        match standing.find_other_cluster(&petitioner, address).await? {
            Some(address) => petitioner.petition(address, Purpose::Join).await.map(Some),
            None => Ok(None),
        }
    }

    /// Frees the port
    pub async fn close(self) {
        self.ports.close().await;
    }
}

impl Shared {
    async fn answer(self: Arc<Self>, stream: SecureSocket) -> io::Result<()> {
        let mut link = Link(stream);
        let greeting: Greeting = within(OPEN_TIMEOUT, link.receive_json()).await?;
        if !matches!(greeting.purpose, Purpose::Identify | Purpose::Join) {
            return self.pass_for_absent(link, &greeting).await;
        }
        let answering = async {
            let verdict = greeting.check_addressee(self.standing.member_address);
            link.send_json(&verdict).await?;
            verdict?;
            if let Purpose::Identify = greeting.purpose {
                return link.send_json(&self.standing).await;
            }
            let answer: Answer<()> = match self.occupant {
                Occupant::Broker if self.applying.try_lock().is_err() => {
                    Answer::Refused(APPLYING.into())
                }
                Occupant::Broker => Answer::AskAgain("it has not become a cluster".into()),
                _ => Answer::Refused("its broker is stopped".into()),
            };
            link.send_json(&answer).await?;
            // Only now, since the restart closes this link.
            if let Answer::AskAgain(_) = answer {
                self.is_wanted.notify_one();
            }
            Ok(())
        };
        within(OPEN_TIMEOUT, answering).await
    }

    /// With data it stays silent, as a node does that reads its own, so that no empty nodes found a cluster
    async fn pass_for_absent(
        &self,
        mut link: Link<SecureSocket>,
        greeting: &Greeting,
    ) -> io::Result<()> {
        if matches!(self.occupant, Occupant::Broker) && greeting.cluster_id.is_some() {
            self.warned.call_once(|| {
                warn!(
                    "this broker runs alone, and the cluster of the node at {} is looking for it: see join_cluster",
                    greeting.from
                );
            });
        }
        match self.occupant {
            Occupant::Nothing => Ok(()),
            _ => within(2 * OPEN_TIMEOUT, link.receive_json::<()>()).await,
        }
    }
}
