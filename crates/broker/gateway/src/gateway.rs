//! What a protocol holds of the broker before a client has opened its vhost.

use std::sync::Arc;
use std::task::Waker;

use arneb_auth::{Answer, Ruling};
use arneb_core::{Message, Sending};
use arneb_engine::{Config, Engine};

use crate::{Credentials, Hub, Login};

/// Where a protocol takes its clients. Clones are cheap
#[derive(Clone)]
pub enum Gateway {
    /// To an engine that runs alone
    Alone(Engine),
    /// To the leader of this node's cluster
    Node(Arc<Hub>),
}

impl Gateway {
    /// What this process was started with
    #[inline]
    pub fn config(&self) -> &Config {
        match self {
            Self::Alone(engine) => engine.config(),
            Self::Node(hub) => &hub.config,
        }
    }

    /// As [`Engine::cluster_name`]
    pub fn cluster_name(&self) -> String {
        self.with_own_engine(Engine::cluster_name)
    }

    /// This node's copy of a global parameter, as JSON
    pub fn global_parameter(&self, name: &str) -> Option<Arc<str>> {
        self.with_own_engine(|engine| engine.directory().global_parameter(name).cloned())
    }

    /// As [`Engine::sending`]
    pub fn sending(&self, message: Message) -> Sending {
        self.with_own_engine(|engine| engine.sending(message))
    }

    /// Begins a login. `task` is woken whenever there is reason to poll that, and later its client
    pub fn log_in(&self, credentials: Credentials, task: Waker) -> Login {
        Login::new(self.clone(), credentials, task)
    }

    /// Has the outside backends rule on a password or a token, if there are any
    ///
    /// This node's copy of the users only tells whose turn in the chain it is. The leader still judges.
    pub fn consult(&self, name: &str, password: Option<&[u8]>) -> Option<Answer<Ruling>> {
        let authority = self.config().authority.clone()?;
        Some(authority.log_in(self.with_own_engine(|engine| engine.claim(name, password))))
    }

    fn with_own_engine<T>(&self, ask: impl FnOnce(&Engine) -> T) -> T {
        match self {
            Self::Alone(engine) => ask(engine),
            Self::Node(hub) => ask(&hub.own_engine()),
        }
    }
}
