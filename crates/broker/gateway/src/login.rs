//! From a client's credentials to its open vhost. In a cluster the leader judges both.

use std::mem;
use std::net::IpAddr;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

use arneb_auth::{Answer, Authority, LoginError, Pass, Principal, Question, Ruling};
use arneb_engine::{Engine, Failure, Profile, Proxied};
use serde::{Deserialize, Serialize};

use crate::hub::Ticket;
use crate::link::{Line, Mail, ToLeader};
use crate::proxy::Proxy;
use crate::{Client, Gateway, Leader};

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
    /// An outside backend has ruled so, on the node that has the socket
    Vouched,
    /// The same
    Admitted(Arc<Pass>),
    /// The same
    Refused,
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
    pub(crate) fn judge(&self, engine: &Engine) -> Result<Principal, LoginFailure> {
        let verdict = self.check(engine);
        let is_hidden = matches!(verdict, Err(LoginFailure::Refused { is_name: false, .. }))
            && !engine.config().logs_unknown_users;
        engine.note_login((!is_hidden).then_some(&self.user), self.from, verdict.is_ok());
        verdict
    }

    fn check(&self, engine: &Engine) -> Result<Principal, LoginFailure> {
        let Self { user: name, proof, from } = self;
        let known = || engine.directory().user(name).cloned();
        let who = match proof {
            Proof::Password(password) => engine.log_in(name, password, *from).map(Principal::User),
            Proof::Certificate | Proof::Vouched => {
                known().map(Principal::User).ok_or(LoginError::BadCredentials)
            }
            Proof::Admitted(pass) => Ok(Principal::Outsider(pass.clone())),
            Proof::Refused => Err(LoginError::BadCredentials),
        };
        who.and_then(|who| engine.check_origin(name, *from).map(|()| who)).map_err(|error| {
            let is_name =
                !matches!(proof, Proof::Password(_) | Proof::Refused) || known().is_some();
            LoginFailure::Refused { error, is_name }
        })
    }

    /// What has let the client in, if an outside backend has
    pub fn pass(&self) -> Option<&Arc<Pass>> {
        if let Proof::Admitted(pass) = &self.proof { Some(pass) } else { None }
    }

    fn follow(&mut self, ruling: Ruling) {
        self.proof = match ruling {
            Ruling::Internal => return,
            Ruling::Vouched(user) => {
                self.user = (*user).into();
                Proof::Vouched
            }
            Ruling::Admitted(pass) => {
                self.user = (*pass.user).into();
                Proof::Admitted(pass)
            }
            Ruling::Refused => Proof::Refused,
        };
    }
}

/// All that a leader needs to open a client for a proxy
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Application {
    pub(crate) user: Arc<str>,
    /// Until it has been open once. An open connection outlives a change of its password
    pub(crate) credentials: Option<Credentials>,
    /// Set for an outsider
    pub(crate) pass: Option<Arc<Pass>>,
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
        let user = match (&self.credentials, &self.pass) {
            (Some(credentials), _) => credentials.check(engine).ok(),
            (None, Some(pass)) => Some(Principal::Outsider(pass.clone())),
            (None, None) => engine.directory().user(&self.user).map(Principal::from),
        };
        let refusal = || Failure::NoAccess { vhost: self.vhost.clone(), user: self.user.clone() };
        let opened = user.ok_or_else(refusal).and_then(|user| {
            engine.open(user, &self.vhost, self.profile.clone(), Some(self.proxied), task)
        });
        (opened.is_ok() || !engine.is_stopping()).then_some(opened)
    }
}

/// A client on its way in: poll [`Self::poll_verdict`], and then [`Self::poll_open`]
pub struct Login {
    credentials: Credentials,
    gateway: Gateway,
    task: Waker,
    stage: Stage,
    /// Whether an outsider's backend lets it into the vhost
    entry: Entry,
}

enum Stage {
    /// The outside backends are being asked
    Outside(Answer<Ruling>),
    Alone(Engine, Result<Principal, LoginFailure>),
    /// With the line on which the leader has been asked
    Asking(Ticket, Option<Line>),
    Opening(Box<Proxy>),
    Over,
}

enum Entry {
    Unasked,
    Asked(Answer<bool>),
    Granted,
}

impl Login {
    pub(crate) fn new(gateway: Gateway, credentials: Credentials, task: Waker) -> Self {
        let password =
            if let Proof::Password(it) = &credentials.proof { Some(&**it) } else { None };
        let stage = match gateway.consult(&credentials.user, password) {
            Some(ruling) => Stage::Outside(ruling),
            None => Stage::inside(&gateway, &credentials, &task),
        };
        Self { credentials, gateway, task, stage, entry: Entry::Unasked }
    }

    /// What the client has given
    pub fn credentials(&self) -> &Credentials {
        &self.credentials
    }

    /// Whether the credentials are accepted. Do not poll again once it is ready
    pub fn poll_verdict(&mut self) -> Poll<Result<(), LoginFailure>> {
        let (ticket, line) = match &mut self.stage {
            Stage::Outside(ruling) => {
                let ruling = ready!(ruling.as_mut().poll(&mut Context::from_waker(&self.task)));
                self.credentials.follow(ruling);
                self.stage = Stage::inside(&self.gateway, &self.credentials, &self.task);
                return self.poll_verdict();
            }
            Stage::Alone(_, who) => return Poll::Ready(who.clone().map(drop)),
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
        if !ready!(self.poll_entry(vhost)) {
            let (vhost, user) = (vhost.into(), (*self.credentials.user).into());
            return Poll::Ready(Err(Failure::NoAccess { vhost, user }));
        }
        match mem::replace(&mut self.stage, Stage::Over) {
            Stage::Alone(engine, Ok(who)) => {
                let opened = engine.open(who, vhost, profile().into(), None, self.task.clone());
                return Poll::Ready(opened.map(Client::direct));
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

    fn poll_entry(&mut self, vhost: &str) -> Poll<bool> {
        if let Entry::Unasked = self.entry {
            let pass = self.credentials.pass().filter(|pass| pass.opens(vhost).is_none()).cloned();
            let ask = |(authority, pass): (Arc<dyn Authority>, _)| {
                let question = Question::Vhost { vhost: vhost.into(), from: self.credentials.from };
                Entry::Asked(authority.ask(pass, question))
            };
            self.entry =
                self.gateway.config().authority.clone().zip(pass).map_or(Entry::Granted, ask);
        }
        if let Entry::Asked(answer) = &mut self.entry
            && !ready!(answer.as_mut().poll(&mut Context::from_waker(&self.task)))
        {
            return Poll::Ready(false);
        }
        self.entry = Entry::Granted;
        Poll::Ready(true)
    }
}

impl Stage {
    fn inside(gateway: &Gateway, credentials: &Credentials, task: &Waker) -> Self {
        match gateway {
            Gateway::Alone(engine) => Self::Alone(engine.clone(), credentials.judge(engine)),
            Gateway::Node(hub) => Self::Asking(hub.enter(task.clone()), None),
        }
    }
}
