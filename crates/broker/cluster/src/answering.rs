//! The far end of a link: who may open one, and for what.

use std::io;

use crate::callers::Caller;
use crate::link::{Greeting, Link, OPEN_TIMEOUT, Purpose, Refusal, within};
use crate::raft::answer_requests;
use crate::reports::Route;
use crate::{Cluster, Stream};

impl Cluster {
    /// Reads the greeting of a node that has shown the secret, and accepts or refuses the link
    pub(crate) async fn admit(&self, stream: &mut impl Stream) -> io::Result<Greeting> {
        let mut link = Link(stream);
        let greeting: Greeting = within(OPEN_TIMEOUT, link.receive_json()).await?;
        let verdict = self.check_greeting(&greeting);
        within(OPEN_TIMEOUT, link.send_json(&verdict)).await?;
        verdict.map(|()| greeting).map_err(io::Error::from)
    }

    /// Serves a link that has been admitted, until it ends
    pub(crate) async fn answer(
        &self,
        stream: Box<dyn Stream>,
        greeting: Greeting,
    ) -> io::Result<()> {
        let mut link = Link(stream);
        match greeting.purpose {
            Purpose::Watch => {
                let Greeting { from: address, cluster_id, has_data, .. } = greeting;
                let _listed = self.callers.add(Caller { address, cluster_id, has_data });
                self.send_reports(link).await?;
            }
            Purpose::Identify => within(OPEN_TIMEOUT, link.send_json(&self.standing())).await?,
            Purpose::Join => self.answer_petition(link, self.invite(&greeting.from)).await?,
            Purpose::Leave => self.answer_petition(link, self.release(&greeting.from)).await?,
            Purpose::Raft(_) => answer_requests(self, self.raft(), link).await?,
            Purpose::Clients(traffic) => {
                self.answer_clients(link.0, traffic, self.member_lost(greeting.from)).await?;
            }
        }
        Ok(())
    }

    fn check_greeting(&self, greeting: &Greeting) -> Result<(), Refusal> {
        greeting.check_addressee(self.member_address)?;
        let is_copy = self.address_of(greeting.id).is_some_and(|it| it != greeting.from);
        let refusal = match greeting.purpose {
            Purpose::Watch | Purpose::Identify | Purpose::Join | Purpose::Leave => return Ok(()),
            _ if self.is_foreign(greeting.cluster_id) => "it is a node of another cluster",
            _ if is_copy => "it hears the caller's data folder at another address",
            Purpose::Raft(id) if id != self.id => "it has another data folder than it had",
            Purpose::Raft(_) if self.raft.get().is_none() => "it has not joined yet",
            Purpose::Raft(_) => return Ok(()),
            _ if *self.route.borrow() != Route::Here => "it does not lead",
            _ if !self.is_heard(greeting.from) => "it does not know of such a member",
            Purpose::Clients(_) => return Ok(()),
        };
        Err(Refusal::Reason(refusal.into()))
    }
}
