//! From a client's credentials to its open vhost.

use std::borrow::Cow;
use std::sync::Arc;
use std::task::{Poll, ready};

use arneb_amqp::{Table, TableBuf, Value};
use arneb_engine::{Failure, Mechanism, Profile, Tuning};
use arneb_gateway::{Credentials, Login, LoginFailure, Proof};
use tracing::{debug, warn};

use crate::Context;
use crate::renewal::Renewal;

const GUEST: &[u8] = b"guest";

/// A client on its way in: poll [`Self::poll_verdict`], and then [`Self::poll_open`]
///
/// While either is pending, a backend or a cluster's leader is being asked. Answer
/// [`Received::Paused`](crate::Received), and the same frame is offered again after the wake-up.
pub struct Applicant {
    login: Login,
    mechanism: Mechanism,
    is_accepted: bool,
}

/// What listings show of a connection
#[derive(Default)]
pub struct Introduction {
    /// As [`Profile::protocol`]
    pub protocol: &'static str,
    /// As [`Profile::client_id`]
    pub client_id: Option<Arc<str>>,
    /// What the client says of itself
    pub client_properties: TableBuf,
    /// What it has chosen
    pub tuning: Tuning,
}

impl Context {
    /// The SASL mechanisms that this client may use
    pub fn mechanisms(&self) -> impl Iterator<Item = Mechanism> {
        let is_certified = self.endpoints.certified_user().is_some();
        let all = self.config().mechanisms.iter().copied();
        all.filter(move |&it| it != Mechanism::External || is_certified)
    }

    /// Begins a SASL login. `None` if the response is malformed, or the mechanism is not offered
    pub fn log_in_by(&self, mechanism: &[u8], response: &[u8]) -> Option<Box<Applicant>> {
        let mechanism = self.mechanisms().find(|it| it.name().as_bytes() == mechanism)?;
        let (user, password) = match mechanism {
            Mechanism::Plain => {
                let mut fields = response.splitn(3, |&byte| byte == 0).skip(1);
                (fields.next()?, Some(fields.next()?))
            }
            Mechanism::AmqPlain => {
                let table = Table::decode(response).ok()?;
                let (Value::String(user), Value::String(password)) =
                    (table.get("LOGIN")?, table.get("PASSWORD")?)
                else {
                    return None;
                };
                (user, Some(password))
            }
            Mechanism::Anonymous => (GUEST, Some(GUEST)),
            Mechanism::External => (self.endpoints.certified_user()?.as_bytes(), None),
        };
        Some(self.apply(mechanism, user, password))
    }

    /// Begins a login with a name and a password
    pub fn log_in_with(&self, user: &[u8], password: &[u8]) -> Box<Applicant> {
        self.apply(Mechanism::Plain, user, Some(password))
    }

    /// Begins the login of a client that names no user: by its certificate, or else as `guest`
    pub fn log_in_unnamed(&self, allows_guest: bool) -> Option<Box<Applicant>> {
        let by = |mechanism: Mechanism| self.log_in_by(mechanism.name().as_bytes(), &[]);
        by(Mechanism::External).or_else(|| allows_guest.then(|| by(Mechanism::Anonymous))?)
    }

    fn apply(&self, mechanism: Mechanism, user: &[u8], password: Option<&[u8]>) -> Box<Applicant> {
        let proof = password.map_or(Proof::Certificate, |it| Proof::Password(it.into()));
        let (user, from) = (String::from_utf8_lossy(user).into(), self.endpoints.origin);
        let login = self.gateway.log_in(Credentials { user, proof, from }, self.task.clone());
        Box::new(Applicant { login, mechanism, is_accepted: false })
    }
}

impl Applicant {
    /// How it logs in
    pub fn mechanism(&self) -> Mechanism {
        self.mechanism
    }

    /// Whether the credentials are accepted. A refusal is logged, and must not be polled again
    pub fn poll_verdict(&mut self, cx: &Context) -> Poll<Result<(), LoginFailure>> {
        let verdict = if self.is_accepted { Ok(()) } else { ready!(self.login.poll_verdict()) };
        if let Err(LoginFailure::Refused { error, is_name }) = &verdict {
            let is_named = *is_name || cx.config().logs_unknown_users;
            let user = if is_named { &self.login.credentials().user } else { "(unknown)" };
            warn!(peer = %cx.endpoints.peer, user, "login refused: {error}");
        }
        self.is_accepted = verdict.is_ok();
        Poll::Ready(verdict)
    }

    /// Opens a vhost, after which `cx` takes commands. Do not poll again once it is ready
    pub fn poll_open(
        &mut self,
        cx: &mut Context,
        vhost: &str,
        introduce: impl FnOnce() -> Introduction,
    ) -> Poll<Result<(), Failure>> {
        let profile = || {
            let Introduction { protocol, client_id, client_properties, tuning } = introduce();
            Profile {
                endpoints: cx.endpoints.clone(),
                protocol: Cow::Borrowed(protocol),
                client_id,
                mechanism: self.mechanism.name().into(),
                client_properties,
                tuning,
                traffic: cx.traffic.clone(),
            }
        };
        cx.client = Some(ready!(self.login.poll_open(vhost, profile))?.into());
        let credentials = self.login.credentials();
        debug!(peer = %cx.endpoints.peer, user = ?credentials.user, ?vhost, "a connection is open");
        cx.renewal = credentials.pass().and_then(|pass| Renewal::of(pass));
        Poll::Ready(Ok(()))
    }
}
