//! The rights of a user whom an outside backend has let in: asking for them, and renewing a token.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};

use arneb_auth::{Answer, Denied, Grants, Pass, Question};
use arneb_core::Millis;

use super::{Client, Failure, Visit};

pub(super) struct Inquiry {
    question: Question,
    answer: Answer<bool>,
}

impl Client {
    pub(super) fn expires_at(&self) -> Millis {
        self.grants.as_ref().and_then(|it| it.pass()?.expires_at()).unwrap_or(Millis::MAX)
    }

    /// A node that lacks the backend, though another has let the user in, says no
    fn ask(&self, question: &Question) -> Answer<bool> {
        let pass = self.grants.as_ref().and_then(Grants::pass).cloned();
        match self.engine.config().authority.clone().zip(pass) {
            Some((authority, pass)) => authority.ask(pass, question.clone()),
            None => Box::pin(std::future::ready(false)),
        }
    }

    /// No command has a turn until the answer has come
    #[cold]
    pub(super) fn begin_inquiry(&mut self, question: Question) {
        self.inquiry = Some(Inquiry { answer: self.ask(&question), question }.into());
        self.waker.wake_by_ref();
    }

    #[cold]
    pub(super) fn poll_inquiry(&mut self) -> Poll<()> {
        let Some(inquiry) = &mut self.inquiry else { return Poll::Ready(()) };
        let answer = ready!(inquiry.answer.as_mut().poll(&mut Context::from_waker(&self.waker)));
        if let Some((inquiry, grants)) = self.inquiry.take().zip(self.grants.as_mut()) {
            grants.note_answer(inquiry.question, answer);
        }
        self.recheck_queue();
        Poll::Ready(())
    }

    /// Takes a new token of the same user
    pub(super) fn renew(&mut self, pass: &Arc<Pass>) -> Result<(), Failure> {
        let (vhost, user) = (self.vhost.name().clone(), pass.user.clone());
        let is_same = self.grants.as_ref().and_then(Grants::pass).is_some_and(|it| it.user == user);
        let grants = Grants::of_pass(pass, &vhost).filter(|_| is_same);
        self.grants = Some(grants.ok_or(Failure::NoAccess { vhost, user })?);
        if let Some(connection) = &self.connection {
            connection.expires_at.store(self.expires_at(), Relaxed);
        }
        self.recheck_queue();
        // The look at its consumers takes a turn of its own.
        self.doorbell.ring_for_rights();
        Ok(())
    }
}

impl Visit {
    /// Checks a right outside any request, such as ahead of a long upload
    pub async fn check(
        &mut self,
        check: impl Fn(&Grants) -> Result<(), Denied>,
    ) -> Result<(), Denied> {
        loop {
            match self.client.grants.as_ref().map_or(Ok(()), &check) {
                Err(Denied::Undecided(question)) => self.inquire(*question).await,
                decided => return decided,
            }
        }
    }

    pub(super) async fn inquire(&mut self, question: Question) {
        let answer = self.client.ask(&question).await;
        if let Some(grants) = &mut self.client.grants {
            grants.note_answer(question, answer);
        }
    }
}
