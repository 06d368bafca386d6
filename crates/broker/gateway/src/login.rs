//! From a client's credentials to its open vhost. In a cluster the leader judges both.

use std::mem;
use std::net::IpAddr;
use std::sync::Arc;
use std::task::{Poll, Waker, ready};

use arneb_auth::{LoginError, User};
use arneb_engine::{Engine, Failure, Profile, Proxied};
use serde::{Deserialize, Serialize};

use crate::hub::Ticket;
use crate::link::{Line, Mail, ToLeader};
use crate::proxy::Proxy;
use crate::{Client, Leader};

/// Who a client says that it is
#[derive(Clone, Serialize, Deserialize)]
pub struct Credentials {
    /// The user's name
    pub user: Box<str>,
    /// What shows that
    pub proof: Proof,
    /// The client's address
    pub from: IpAddr,
}

/// What shows that a client is who it says
#[derive(Clone, Serialize, Deserialize)]
pub enum Proof {
    /// The user's password
    Password(Box<[u8]>),
    /// The protocol has checked a certificate that names the user
    Certificate,
}

/// Why a client is not logged in
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum LoginFailure {
    /// Its credentials are not accepted
    #[error("{error}")]
    Refused {
        /// For the log
        error: LoginError,
        /// Whether the log may show the name. One that is no user's may be a password in the wrong field
        is_name: bool,
    },
    /// Nobody could judge them, for this reason
    #[error("{0}")]
    Unserved(Box<str>),
}

impl Credentials {
    /// As [`Self::check`], for a login's first check, which is the one that is counted
    pub(crate) fn judge(&self, engine: &Engine) -> Result<Arc<User>, LoginFailure> {
        let verdict = self.check(engine);
        engine.count_login(verdict.is_ok());
        verdict
    }

    fn check(&self, engine: &Engine) -> Result<Arc<User>, LoginFailure> {
        let Self { user: name, proof, from } = self;
        let known = || engine.directory().user(name).cloned();
        let user = match proof {
            Proof::Password(password) => engine.log_in(name, password, *from),
            Proof::Certificate => (known().ok_or(LoginError::BadCredentials))
                .and_then(|user| engine.check_origin(name, *from).map(|()| user)),
        };
        user.map_err(|error| {
            let is_name = matches!(proof, Proof::Certificate) || known().is_some();
            LoginFailure::Refused { error, is_name }
        })
    }
}

/// All that a leader needs to open a client for a proxy
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Application {
    pub(crate) user: Arc<str>,
    /// Until it has been open once. An open connection outlives a change of its password
    pub(crate) credentials: Option<Credentials>,
    pub(crate) vhost: Arc<str>,
    pub(crate) profile: Arc<Profile>,
    pub(crate) proxied: Proxied,
}

impl Application {
    /// `None` if the engine has ended its reign, so that the next leader is to be asked
    pub(crate) fn open(
        &self,
        engine: &Engine,
        task: Waker,
    ) -> Option<Result<arneb_engine::Client, Failure>> {
        let user = match &self.credentials {
            Some(credentials) => credentials.check(engine).ok(),
            None => engine.directory().user(&self.user).cloned(),
        };
        let refusal = || Failure::NoAccess { vhost: self.vhost.clone(), user: self.user.clone() };
        let opened = user.ok_or_else(refusal).and_then(|user| {
            engine.open(&user, &self.vhost, self.profile.clone(), Some(self.proxied), task)
        });
        (opened.is_ok() || !engine.is_stopping()).then_some(opened)
    }
}

/// A client on its way in: poll [`Self::poll_verdict`], and then [`Self::poll_open`]
pub struct Login {
    credentials: Credentials,
    stage: Stage,
}

enum Stage {
    Alone {
        engine: Engine,
        task: Waker,
        user: Result<Arc<User>, LoginFailure>,
    },
    /// With the line on which the leader has been asked
    Asking(Ticket, Option<Line>),
    Opening(Box<Proxy>),
    Over,
}

impl Login {
    pub(crate) fn alone(engine: Engine, credentials: Credentials, task: Waker) -> Self {
        let user = credentials.judge(&engine);
        Self { credentials, stage: Stage::Alone { engine, task, user } }
    }

    pub(crate) fn on_node(ticket: Ticket, credentials: Credentials) -> Self {
        Self { credentials, stage: Stage::Asking(ticket, None) }
    }

    /// What the client has given
    pub fn credentials(&self) -> &Credentials {
        &self.credentials
    }

    /// Whether the credentials are accepted. Do not poll again once it is ready
    pub fn poll_verdict(&mut self) -> Poll<Result<(), LoginFailure>> {
        let (ticket, line) = match &mut self.stage {
            Stage::Alone { user, .. } => return Poll::Ready(user.clone().map(drop)),
            Stage::Asking(ticket, line) => (ticket, line),
            Stage::Opening(_) | Stage::Over => return Poll::Ready(Ok(())),
        };
        if let Some(leader) = ticket.take_news().and_then(|news| news.leader) {
            *line = None;
            match leader {
                Leader::Here(engine) => {
                    return Poll::Ready(self.credentials.judge(&engine).map(drop));
                }
                Leader::There(uplink) => {
                    let line = line.insert(uplink.attach(ticket));
                    line.send(&ToLeader::LogIn(self.credentials.clone().into()));
                }
                Leader::Awaited => {}
                Leader::Missing(why) => {
                    return Poll::Ready(Err(LoginFailure::Unserved(why.into())));
                }
            }
        }
        match line.as_ref().and_then(|line| line.take_mail().pop()) {
            Some(Mail::Verdict(verdict)) => Poll::Ready(verdict),
            _ => Poll::Pending,
        }
    }

    /// Opens a vhost. Only the first call's arguments count. Do not poll again once it is ready
    ///
    /// # Panics
    /// Unless the verdict has been good.
    pub fn poll_open(
        &mut self,
        vhost: &str,
        profile: impl FnOnce() -> Profile,
    ) -> Poll<Result<Client, Failure>> {
        match mem::replace(&mut self.stage, Stage::Over) {
            Stage::Alone { engine, task, user: Ok(user) } => {
                return Poll::Ready(
                    engine.open(&user, vhost, profile().into(), None, task).map(Client::direct),
                );
            }
            Stage::Asking(ticket, line) => {
                drop(line);
                let proxy = Proxy::new(ticket, self.credentials.clone(), vhost, profile().into());
                self.stage = Stage::Opening(proxy.into());
            }
            other => self.stage = other,
        }
        let Stage::Opening(proxy) = &mut self.stage else {
            panic!("it is logged in, and not yet open")
        };
        ready!(proxy.poll_opened())?;
        let Stage::Opening(proxy) = mem::replace(&mut self.stage, Stage::Over) else {
            unreachable!()
        };
        Poll::Ready(Ok(Client::proxied(proxy)))
    }
}
