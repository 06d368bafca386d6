//! How a node asks a cluster to change its members: it may ask any of them, and the leader decides.

use std::io;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};

use crate::link::{Dialer, Greeting, Link, Purpose, within};
use crate::reports::{REPORT_EVERY, Route, SILENCE_MAX};
use crate::{Address, Cluster, JoinError, Standing};

/// For the leader to reach the petitioner, and to commit the change
const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);
/// For a cluster to elect a leader, or for a single broker to start again as a cluster
const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Serialize, Deserialize)]
pub(crate) enum Answer<T> {
    Granted(T),
    AskLeader(Box<Address>),
    /// For this cause, which should pass
    AskAgain(String),
    Refused(String),
}

/// One node, as it calls on others
pub(crate) struct Petitioner<'a> {
    pub(crate) dialer: &'a Dialer,
    pub(crate) from: Address,
}

impl Petitioner<'_> {
    /// An operator may name a node by any address that leads to it
    pub(crate) async fn identify(&self, address: &Address) -> Result<Standing, JoinError> {
        let asked = self.ask(address, None, Purpose::Identify, SILENCE_MAX).await;
        asked.map_err(|error| unreachable(address, &error))
    }

    /// Follows the answers to the leader, and waits for one if there is none
    pub(crate) async fn petition<T: DeserializeOwned>(
        &self,
        mut address: Address,
        purpose: Purpose,
    ) -> Result<T, JoinError> {
        let (began, mut delay) = (Instant::now(), None);
        loop {
            match self.ask(&address, Some(address), purpose.clone(), ANSWER_TIMEOUT).await {
                Ok(Answer::Granted(granted)) => return Ok(granted),
                Ok(Answer::Refused(why)) => return Err(JoinError::Refused(why)),
                Ok(Answer::AskLeader(leader)) => address = *leader,
                Ok(Answer::AskAgain(why)) => delay = Some(why),
                // A broker that starts again closes its port for a moment.
                Err(_) if delay.is_some() => {}
                Err(error) => return Err(unreachable(&address, &error)),
            }
            if began.elapsed() > PATIENCE {
                return Err(JoinError::Refused(
                    delay.unwrap_or("its leader keeps changing".into()),
                ));
            }
            sleep(REPORT_EVERY).await;
        }
    }

    async fn ask<T: DeserializeOwned>(
        &self,
        address: &Address,
        to: Option<Address>,
        purpose: Purpose,
        timeout: Duration,
    ) -> io::Result<T> {
        let greeting = Greeting::of_visitor(self.from, to, purpose);
        within(timeout, self.dialer.open(address, &greeting).await?.receive_json()).await
    }
}

fn unreachable(address: &Address, error: &io::Error) -> JoinError {
    JoinError::Unreachable { address: (*address).into(), why: error.to_string() }
}

impl Cluster {
    pub(crate) fn petitioner(&self) -> Petitioner<'_> {
        Petitioner { dialer: &self.dialer, from: self.member_address.address }
    }

    /// Runs `decide` if this node leads, and otherwise says who does
    pub(crate) async fn answer_petition<T: Serialize>(
        &self,
        mut link: Link,
        decide: impl Future<Output = Result<T, String>>,
    ) -> io::Result<()> {
        let route = *self.route.borrow();
        let answer = match route {
            Route::Here => decide.await.map_or_else(Answer::Refused, Answer::Granted),
            Route::There { leader, .. } => Answer::AskLeader(leader.address.into()),
            Route::Nowhere => Answer::AskAgain("it has no leader".into()),
        };
        within(SILENCE_MAX, link.send_json(&answer)).await
    }
}
