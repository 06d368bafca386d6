//! The far end of a link: who may open one, and for what.

use std::io;

use crate::link::{Greeting, Link, OPEN_TIMEOUT, Purpose, within};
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
        verdict.map(|()| greeting).map_err(io::Error::other)
    }

    /// Serves a link that has been admitted, until it ends
    pub(crate) async fn answer(
        &self,
        stream: Box<dyn Stream>,
        greeting: Greeting,
    ) -> io::Result<()> {
        let link = Link(stream);
        match greeting.purpose {
            Purpose::Watch => self.send_reports(link).await?,
            Purpose::Raft(_) => answer_requests(self, self.raft(), link).await?,
            Purpose::Clients(traffic) => {
                self.answer_clients(link.0, traffic, self.member_lost(greeting.from)).await?;
            }
        }
        Ok(())
    }

    fn check_greeting(&self, greeting: &Greeting) -> Result<(), String> {
        greeting.check_version()?;
        let is_foreign = self.cluster_id().zip(greeting.cluster_id).is_some_and(|(a, b)| a != b);
        let refusal = match greeting.purpose {
            Purpose::Watch => return Ok(()),
            _ if is_foreign => "it is a node of another cluster",
            Purpose::Raft(id) if id != self.id => "it has another data folder than it had",
            Purpose::Raft(_) if self.raft.get().is_none() => "it has not joined yet",
            Purpose::Raft(_) => return Ok(()),
            _ if *self.route.borrow() != Route::Here => "it does not lead",
            _ if !self.is_heard(greeting.from) => "it does not know of such a member",
            Purpose::Clients(_) => return Ok(()),
        };
        Err(refusal.into())
    }
}
