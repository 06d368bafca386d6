//! Which rights each command needs, and what follows when an operator changes them.

use arneb_auth::{Denied, Grants, Question, Right};
use arneb_core::{Message, Move, MoveTarget, Vhost};

use super::{Client, Failure, Request, Step};
use crate::ConnectionState;

/// What a user's rights say against a command. It is worked out before the command's turn
pub(super) struct Denial {
    failure: Failure,
    condition: Condition,
}

/// What only the vhost knows
enum Condition {
    Always,
    /// Topic permissions bind no other type of exchange
    IsTopic(Box<str>),
    /// To declare again needs no right on the dead-letter or alternate exchange
    IsNewQueue(Box<str>),
    IsNewExchange(Box<str>),
}

impl Denial {
    /// The failure, if it applies to the vhost as that is now
    #[cold]
    pub(super) fn apply(&self, vhost: &Vhost) -> Result<(), Failure> {
        let applies = match &self.condition {
            Condition::Always => true,
            Condition::IsTopic(exchange) => vhost.is_topic_exchange(exchange),
            Condition::IsNewQueue(name) => !vhost.has_queue(name),
            Condition::IsNewExchange(name) => vhost.check_exchange(name).is_err(),
        };
        if applies { Err(self.failure.clone()) } else { Ok(()) }
    }

    /// What a backend must be asked before the command can have its turn
    #[cold]
    pub(super) fn question(&self, vhost: &Vhost) -> Option<Question> {
        match self.apply(vhost) {
            Err(Failure::Denied(Denied::Undecided(question))) => Some(*question),
            _ => None,
        }
    }
}

impl<F: Into<Failure>> From<F> for Box<Denial> {
    #[cold]
    fn from(failure: F) -> Self {
        Box::new(Denial { failure: failure.into(), condition: Condition::Always })
    }
}

#[inline]
fn only_if(
    checked: Result<(), Denied>,
    condition: impl FnOnce() -> Condition,
) -> Result<(), Box<Denial>> {
    checked.map_err(|denied| Box::new(Denial { failure: denied.into(), condition: condition() }))
}

#[inline(always)]
pub(super) fn check(grants: &Grants, step: &Step) -> Option<Box<Denial>> {
    match step {
        Step::Publish { message, .. } => check_publish(grants, message).err(),
        Step::Request(running) => check_request(grants, &running.request).err(),
        Step::FinishPublish | Step::Settle { .. } => None,
    }
}

#[inline(always)]
fn check_publish(grants: &Grants, message: &Message) -> Result<(), Box<Denial>> {
    grants.check_user_id(message)?;
    grants.check_publish(message)?;
    let is_topic = || Condition::IsTopic(String::from_utf8_lossy(message.exchange()).into());
    only_if(grants.check_publish_topics(message), is_topic)
}

fn check_request(grants: &Grants, request: &Request) -> Result<(), Box<Denial>> {
    match request {
        Request::Consume(spec) | Request::ConsumeAgain(spec) => {
            grants.check_queue(Right::Read, &spec.queue)?
        }
        Request::Get { queue, .. } | Request::Purge { queue } | Request::SetMark { queue, .. } => {
            grants.check_queue(Right::Read, queue)?
        }
        Request::DeclareExchange(spec) => {
            grants.check_exchange(Right::Configure, &spec.name)?;
            only_if(grants.check_new_exchange(spec), || {
                Condition::IsNewExchange(spec.name.clone())
            })?;
        }
        Request::DeclareQueue { spec, .. } => {
            grants.check_queue(Right::Configure, &spec.name)?;
            only_if(grants.check_new_queue(spec), || Condition::IsNewQueue(spec.name.clone()))?;
        }
        Request::DeleteExchange { name, .. } => grants.check_exchange(Right::Configure, name)?,
        Request::DeleteQueue { name, .. } => grants.check_queue(Right::Configure, name)?,
        Request::SetExpiry { queue, .. } => grants.check_queue(Right::Configure, queue)?,
        Request::GetMarks { queue, right, .. } => grants.check_queue(*right, queue)?,
        Request::Join { membership, right: Some(right) } => {
            grants.check_queue(*right, &membership.queue)?
        }
        Request::CheckPublish(message) => check_publish(grants, message)?,
        Request::SetWill(Some(will)) => check_publish(grants, &will.message)?,
        Request::Bind(binding) | Request::Unbind(binding) | Request::SendRetained(binding) => {
            grants.check_binding(binding)?;
            only_if(grants.check_binding_topics(binding), || {
                Condition::IsTopic(binding.source.clone())
            })?;
        }
        Request::Move { order: Move { from, to, skips_below }, .. } => {
            grants.check_queue(Right::Read, from)?;
            if *skips_below > 0 {
                grants.check_queue(Right::Write, from)?;
            }
            match to {
                MoveTarget::Queue(name) => grants.check_queue(Right::Write, name)?,
                MoveTarget::Exchange { name, .. } => grants.check_exchange(Right::Write, name)?,
                MoveTarget::Origin => {}
            }
        }
        Request::Import(_) | Request::SetPolicies(_) | Request::ClearPolicy { .. } => {
            return Err(Failure::NotOperator.into());
        }
        Request::Ping
        | Request::Sync
        | Request::Close
        | Request::FindBookmark
        | Request::Renew(_)
        | Request::OpenChannel
        | Request::ReopenChannel { .. }
        | Request::CloseChannel
        | Request::SelectConfirms
        | Request::SelectTransactions
        | Request::Commit
        | Request::Rollback
        | Request::SetPrefetch { .. }
        | Request::SetCredit(_)
        | Request::SelectSequences
        | Request::SetWill(None)
        | Request::RevokeWill { .. }
        | Request::StandDown
        | Request::Join { right: None, .. }
        | Request::Modify { .. }
        | Request::DescribeQueue { .. }
        | Request::ListBindings { .. }
        | Request::ConsumeReplies { .. }
        | Request::Cancel { .. }
        | Request::Recover
        | Request::CheckExchange { .. }
        | Request::CheckQueue { .. } => {}
    }
    Ok(())
}

/// The rights that depend on each message of a move, which is as it would be sent
pub(super) fn check_moved(
    grants: &Grants,
    to: &MoveTarget,
    is_topic: bool,
    message: &Message,
) -> Result<(), Denied> {
    match to {
        MoveTarget::Exchange { .. } if is_topic => grants.check_publish_topics(message),
        MoveTarget::Origin => {
            grants.check_queue(Right::Write, message.origin().unwrap_or_default())
        }
        MoveTarget::Queue(_) | MoveTarget::Exchange { .. } => Ok(()),
    }
}

impl Client {
    /// Acts on what an operator has done, and on the end of an alarm
    pub(super) fn review(&mut self) {
        let outcome = match self.doorbell.close_reason() {
            _ if self.key.is_none() => return,
            Some(reason) => Err(Failure::Forced(reason.into())),
            None if self.doorbell.take_rights_change() => self.review_rights(),
            None => Ok(()),
        };
        if let Err(failure) = outcome {
            self.queue.clear();
            self.note_doubt();
            self.interject(0, 0, Request::Close, failure);
        } else if self.state() != ConnectionState::Running {
            // The publish that was held up may never be tried again, if its channel has failed.
            _ = self.poll_publish();
        }
    }

    /// Takes up the user's rights as they are now, and ends what they no longer cover
    pub fn review_rights(&mut self) -> Result<(), Failure> {
        let vhost = self.vhost.name().clone();
        if self.vhost.is_deleted() {
            return Err(Failure::VhostDeleted(vhost));
        }
        if let Some(grants) = self.grants.as_mut().filter(|it| it.pass().is_none()) {
            let user = grants.user().name.clone();
            let client_id = self.connection.as_ref().and_then(|it| it.profile.client_id.as_deref());
            let current = self.engine.directory().grants_as(&user, &vhost, client_id);
            *grants = current.ok_or(Failure::NoAccess { vhost, user })?;
        }
        self.recheck_queue();
        let Some(grants) = &self.grants else { return Ok(()) };

        let consumers = self
            .key
            .filter(|_| !self.channels.is_empty())
            .map(|key| self.vhost.consumers(Some(key)));
        let denials = consumers.into_iter().flatten().filter_map(|consumer| {
            Some((consumer.channel, grants.check_queue(Right::Read, &consumer.spec.queue).err()?))
        });
        let denials = denials.filter(|(_, denied)| !matches!(denied, Denied::Undecided(_)));
        for (channel, denied) in foldhash::HashMap::from_iter(denials) {
            self.fail_channel(channel, 0, denied.into());
        }
        Ok(())
    }

    pub(super) fn recheck_queue(&mut self) {
        if let Some(grants) = &self.grants {
            self.queue.iter_mut().for_each(|queued| queued.denial = check(grants, &queued.step));
        }
    }
}
