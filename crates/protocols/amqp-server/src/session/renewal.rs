//! `connection.update-secret`, with which a client that has logged in with a token gives its next one.

use std::sync::Arc;
use std::task::{self, Poll, ready};

use arneb_amqp::{Method, MethodId, ReplyCode};
use arneb_auth::{Answer, Pass, Ruling};
use arneb_engine::Request;

use super::Context;
use super::fault::Fault;
use super::open::Open;

pub(super) const UPDATE_SECRET: MethodId = MethodId { class: 10, method: 70 };

pub(super) struct Renewal {
    user: Arc<str>,
    ruling: Option<Answer<Ruling>>,
}

impl Renewal {
    /// `None` unless the pass is a token's
    pub(super) fn of(pass: &Pass) -> Option<Box<Self>> {
        pass.expires_at().map(|_| Box::new(Self { user: pass.user.clone(), ruling: None }))
    }
}

impl Open {
    /// If this is pending, offer the same secret again after a wake-up
    pub(super) fn update_secret(
        &mut self,
        cx: &mut Context,
        secret: &[u8],
    ) -> Poll<Result<(), Fault>> {
        // RabbitMQ also takes no notice of it, unless tokens are in use.
        let Some(Renewal { user, ruling }) = self.renewal.as_deref_mut() else {
            cx.outbox.method(0, Method::ConnectionUpdateSecretOk);
            return Poll::Ready(Ok(()));
        };
        *ruling = ruling.take().or_else(|| cx.gateway.consult(user, Some(secret)));
        let answer = ruling.as_mut().expect("a backend has taken the first token");
        let outcome = ready!(answer.as_mut().poll(&mut task::Context::from_waker(&cx.task)));
        *ruling = None;
        Poll::Ready(match outcome {
            Ruling::Admitted(pass) if pass.user == *user && pass.expires_at().is_some() => {
                self.submit(0, UPDATE_SECRET, Request::Renew(pass).answered());
                Ok(())
            }
            _ => {
                let text = "New secret was refused by one of the backends";
                Err(Fault::new(ReplyCode::NotAllowed, text).caused_by(UPDATE_SECRET))
            }
        })
    }
}
