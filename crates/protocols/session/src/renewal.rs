//! How a client that has logged in with a token gives its next one.

use std::sync::Arc;
use std::task::{self, Poll, ready};

use arneb_auth::{Answer, Pass, Ruling};
use arneb_engine::Request;

use crate::Context;

pub(crate) struct Renewal {
    user: Arc<str>,
    ruling: Option<Answer<Ruling>>,
}

impl Renewal {
    /// `None` unless the pass is a token's
    pub(crate) fn of(pass: &Pass) -> Option<Box<Self>> {
        pass.expires_at().map(|_| Box::new(Self { user: pass.user.clone(), ruling: None }))
    }
}

impl Context {
    /// The request that puts a new token in force, or `None` if the backends refuse it
    ///
    /// If this is pending, offer the same token again after a wake-up.
    pub fn poll_renewal(&mut self, token: &[u8]) -> Poll<Option<Request>> {
        // RabbitMQ also takes no notice of it, unless tokens are in use.
        let Some(Renewal { user, ruling }) = self.renewal.as_deref_mut() else {
            return Poll::Ready(Some(Request::Ping));
        };
        *ruling = ruling.take().or_else(|| self.gateway.consult(user, Some(token)));
        let answer = ruling.as_mut().expect("a backend has taken the first token");
        let outcome = ready!(answer.as_mut().poll(&mut task::Context::from_waker(&self.task)));
        *ruling = None;
        Poll::Ready(match outcome {
            Ruling::Admitted(pass) if pass.user == *user && pass.expires_at().is_some() => {
                Some(Request::Renew(pass))
            }
            _ => None,
        })
    }
}
