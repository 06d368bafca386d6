//! What is kept of the users whom an outside backend has let in. None of it is stored.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::{Arc, Mutex};

use arneb_auth::{Answers, Pass, Question, SessionKey};
use arneb_core::Millis;
use arneb_engine::Engine;
use foldhash::HashMap;

use crate::app::{lock, now};

/// Another login ends the session that would end first
const SESSIONS_MAX: usize = 10_000;

#[derive(Default)]
pub(crate) struct Outsiders {
    /// The console's, each with its end. A pass may hold a password, so a restart or a failover ends them
    sessions: Mutex<HashMap<SessionKey, (Arc<Pass>, Millis)>>,
    entries: Mutex<Answers<(Arc<Pass>, Question)>>,
}

impl Outsiders {
    pub(crate) fn begin_session(&self, key: SessionKey, pass: Arc<Pass>, ends_at: Millis) {
        let (mut sessions, now) = (lock(&self.sessions), now());
        sessions.retain(|_, &mut (_, ends_at)| ends_at > now);
        if sessions.len() >= SESSIONS_MAX
            && let Some((&first, _)) = sessions.iter().min_by_key(|(_, (_, ends_at))| *ends_at)
        {
            sessions.remove(&first);
        }
        let ends_at = pass.expires_at().map_or(ends_at, |it| it.min(ends_at));
        sessions.insert(key, (pass, ends_at));
    }

    pub(crate) fn session(&self, key: &SessionKey) -> Option<Arc<Pass>> {
        lock(&self.sessions).get(key).filter(|it| it.1 > now()).map(|it| it.0.clone())
    }

    pub(crate) fn end_session(&self, key: &SessionKey) {
        lock(&self.sessions).remove(key);
    }

    /// The vhosts that a pass opens
    pub(crate) async fn vhosts_of(
        &self,
        engine: &Engine,
        pass: &Arc<Pass>,
        from: IpAddr,
    ) -> BTreeSet<Arc<str>> {
        let mut opened = BTreeSet::new();
        for vhost in engine.vhosts().iter().map(|it| it.name().clone()).collect::<Vec<_>>() {
            let asked = (pass.clone(), Question::Vhost { vhost: vhost.clone(), from });
            let known = pass.opens(&vhost).or_else(|| lock(&self.entries).get(&asked));
            let is_open = match (known, engine.config().authority.clone()) {
                (None, Some(authority)) => {
                    let answer = authority.ask(pass.clone(), asked.1.clone()).await;
                    lock(&self.entries).insert(asked, answer);
                    answer
                }
                (known, _) => known == Some(true),
            };
            opened.extend(is_open.then_some(vhost));
        }
        opened
    }
}
