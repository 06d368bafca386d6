//! Carries out a request, over as many turns as that takes.

use std::ops::Range;
use std::task::{Poll, ready};

use arneb_core::{
    ChangeNumber, ChannelKey, ConsumerSpec, Move, MoveTarget, Moved, Refusal, TaskId, Vhost,
};

use super::confirms::Confirms;
use super::{Channel, Client, Event, Failure, Reply, Request, rights};

/// A request, with how far it has come
pub(super) struct Running {
    pub(super) request: Request,
    pub(super) wants_reply: bool,
    /// Set if the engine itself closes the channel or the client
    pub(super) cause: Option<Failure>,
    /// Set once only its tasks are left
    pub(super) reply: Option<Reply>,
    /// From its first turn on: the tasks that it may have left
    tasks: Option<Range<TaskId>>,
    done: Done,
}

/// What a request that takes many turns has behind it
#[derive(Default)]
struct Done {
    /// The messages that it has purged or imported
    count: u64,
    /// The routing key of the last retained message that it has looked at
    last_key: Option<Box<[u8]>>,
}

impl Running {
    pub(super) fn new(request: Request, wants_reply: bool) -> Box<Self> {
        Box::new(Self {
            request,
            wants_reply,
            cause: None,
            reply: None,
            tasks: None,
            done: Done::default(),
        })
    }

    pub(super) fn because(request: Request, cause: Failure) -> Box<Self> {
        Box::new(Self { cause: Some(cause), ..*Self::new(request, true) })
    }

    pub(super) fn is_begun(&self) -> bool {
        self.tasks.is_some()
    }
}

impl Client {
    pub(super) fn poll_request(
        &mut self,
        vhost: &mut Vhost,
        number: u16,
        running: &mut Running,
    ) -> Poll<Result<(), Failure>> {
        let first_task = running.tasks.get_or_insert(vhost.next_task()..vhost.next_task()).start;
        if running.reply.is_none() {
            let Running { request, done, .. } = running;
            running.reply = Some(ready!(self.carry_out(vhost, number, request, done))?);
            running.tasks = Some(first_task..vhost.next_task());
        }
        vhost.run_tasks(running.tasks.clone().expect("it was set above")).map(Ok)
    }

    fn carry_out(
        &mut self,
        vhost: &mut Vhost,
        number: u16,
        request: &Request,
        Done { count: done_count, last_key }: &mut Done,
    ) -> Poll<Result<Reply, Failure>> {
        // What decides whether an exclusive queue may be made or used.
        let caller = self.connection.as_ref().map(|connection| connection.key);
        let observe = |vhost: &mut Vhost, refusal: Refusal| {
            caller.inspect(|&key| vhost.observe_refusal(key, &refusal));
            refusal
        };
        Poll::Ready(Ok(match *request {
            Request::Ping | Request::Sync => Reply::Done,
            Request::Close => {
                vhost.disconnect(self.key.take().expect("nothing follows a close"));
                Reply::Done
            }
            Request::FindBookmark => {
                Reply::Bookmark(self.numbering.as_ref().and_then(|it| vhost.bookmark(it.id)))
            }
            Request::Renew(ref pass) => self.renew(pass).map(|()| Reply::Done)?,
            Request::OpenChannel => self.open_channel(vhost, number, None)?,
            Request::ReopenChannel { last_tag } => {
                self.open_channel(vhost, number, Some(last_tag))?
            }
            Request::CloseChannel => {
                if let Some(channel) = self.channels.get(&number) {
                    ready!(vhost.close_channel(channel.key));
                }
                Reply::Done
            }
            Request::CheckExchange { ref name } => {
                vhost.check_exchange(name).map(|()| Reply::Done)?
            }
            Request::DeclareExchange(ref spec) => Reply::Changed(
                vhost.declare_exchange(spec.clone()).map_err(|it| observe(vhost, it))?,
            ),
            Request::DeleteExchange { ref name, if_unused } => {
                Reply::Changed(vhost.delete_exchange(name, if_unused)?)
            }
            Request::Bind(ref binding) => Reply::Changed(vhost.bind(caller, binding.clone())?),
            Request::Unbind(ref binding) => Reply::Changed(vhost.unbind(caller, binding.clone())?),
            Request::CheckQueue { ref name } => {
                ready!(vhost.finish_requeues(name));
                Reply::Queue(name.clone(), vhost.check_queue(caller, name)?)
            }
            Request::DeclareQueue { ref spec, server_named } => {
                let declared = vhost.declare_queue(caller, spec.clone(), server_named);
                Reply::Queue(spec.name.clone(), declared.map_err(|it| observe(vhost, it))?)
            }
            Request::DeleteQueue { ref name, if_unused, if_empty } => {
                Reply::Removed(vhost.delete_queue(caller, name, if_unused, if_empty)?)
            }
            Request::Purge { ref queue } => {
                ready!(vhost.purge_queue(caller, queue, done_count, &self.waker))?;
                Reply::Removed(Some(*done_count))
            }
            Request::CheckPublish(ref message) => {
                vhost.check_publish(message.exchange()).map(|()| Reply::Done)?
            }
            Request::DescribeQueue { ref name } => {
                Reply::Description(vhost.queue_description(name))
            }
            Request::ListBindings { ref source, ref destination } => {
                Reply::Bindings(vhost.bindings_between(source, destination.as_ref()))
            }
            Request::SetExpiry { ref queue, expiry_ms } => {
                vhost.set_expiry(caller, queue, expiry_ms).map(|()| Reply::Done)?
            }
            Request::SetMark { ref queue, ref name, value } => {
                vhost.set_mark(caller, queue, name, value).map(|()| Reply::Done)?
            }
            Request::GetMarks { ref queue, ref name, is_prefix, .. } => {
                Reply::Marks(vhost.marks(caller, queue, name, is_prefix)?)
            }
            Request::SendRetained(ref binding) => {
                ready!(vhost.send_retained(caller, binding, last_key)).map(|()| Reply::Done)?
            }
            Request::RevokeWill { ref queue } => {
                Reply::Removed(vhost.delete_queue(caller, queue, false, false)?)
            }
            Request::Move { ref order, count_max } => {
                ready!(self.move_messages(vhost, order, count_max))
            }
            Request::Import(ref import) => {
                Reply::Imported(ready!(vhost.import(import, done_count))?)
            }
            Request::SetPolicies(ref policies) => Reply::Changed(vhost.set_policies(policies)? > 0),
            Request::ClearPolicy { kind, ref name } => {
                Reply::Changed(vhost.clear_policy(kind, name))
            }
            _ => return self.carry_out_on_channel(vhost, number, request),
        }))
    }

    fn carry_out_on_channel(
        &mut self,
        vhost: &mut Vhost,
        number: u16,
        request: &Request,
    ) -> Poll<Result<Reply, Failure>> {
        let channel = self.channels.get_mut(&number).ok_or(Failure::NoChannel)?;
        let key = channel.key;
        match *request {
            Request::SelectConfirms if channel.is_transactional => {
                Err(Failure::ModeClash { from: "tx", to: "confirm" })?
            }
            Request::SelectConfirms => {
                let new = || Confirms::new(self.vhost.confirmed_count.clone());
                let counts = channel.confirms.get_or_insert_with(new).counts();
                if let Some(connection) = &self.connection {
                    connection.confirm_counts.lock().insert(number, counts);
                }
                vhost.select_confirms(key);
            }
            Request::SelectTransactions if channel.confirms.is_some() => {
                Err(Failure::ModeClash { from: "confirm", to: "tx" })?
            }
            Request::SelectTransactions => {
                channel.is_transactional = true;
                vhost.select_transactions(key);
            }
            Request::Commit => ready!(vhost.commit(key))?,
            Request::Rollback => ready!(vhost.rollback(key))?,
            Request::SetPrefetch { count, shared } => vhost.set_prefetch(key, count, shared),
            Request::SetCredit(credit) => {
                return Poll::Ready(Ok(Reply::Available(vhost.set_credit(key, credit))));
            }
            Request::SelectSequences => vhost.select_sequences(key),
            Request::SetWill(ref will) => vhost.set_will(key, will.clone()),
            Request::Join { ref membership, .. } => vhost.join(key, membership)?,
            Request::StandDown => vhost.stand_down(key),
            Request::Modify { tag, ref headers, outcome } => {
                vhost.modify(key, tag, headers.as_table(), outcome)
            }
            Request::Recover => ready!(vhost.recover(key)),
            Request::Consume(ref spec) => self.consume(vhost, (number, key), spec)?,
            Request::ConsumeAgain(ref spec) => match self.consume(vhost, (number, key), spec) {
                Err(Refusal::NotFound(_)) => {
                    let cancelled = Event::Cancelled { channel: number, tag: spec.tag.clone() };
                    self.held.push(ChangeNumber::NONE, cancelled);
                }
                started => started?,
            },
            Request::ConsumeReplies { ref spec, ref address } => {
                vhost.consume_replies(key, spec.clone(), address)?
            }
            Request::Cancel { ref tag } => vhost.cancel(key, tag),
            Request::Get { ref queue, no_ack } => {
                return vhost.get(key, queue, no_ack, &self.waker).map(|got| Ok(Reply::Got(got?)));
            }
            _ => unreachable!("`carry_out` has the requests that need no channel"),
        }
        Poll::Ready(Ok(match request {
            Request::Consume(spec) | Request::ConsumeReplies { spec, .. } => {
                Reply::Consumer(spec.tag.clone())
            }
            Request::Cancel { tag } => Reply::Consumer(tag.clone()),
            _ => Reply::Done,
        }))
    }

    fn consume(
        &mut self,
        vhost: &mut Vhost,
        (channel, key): (u16, ChannelKey),
        spec: &ConsumerSpec,
    ) -> Result<(), Refusal> {
        if let Some(offset) = vhost.consume(key, spec.clone())?.filter(|_| self.numbering.is_some())
        {
            let start = Event::StreamStart { channel, tag: spec.tag.clone(), offset };
            self.held.push(ChangeNumber::NONE, start);
        }
        Ok(())
    }

    /// `last_tag` is set for a channel of another leader, which no limit keeps out
    fn open_channel(
        &mut self,
        vhost: &mut Vhost,
        number: u16,
        last_tag: Option<u64>,
    ) -> Result<Reply, Failure> {
        if number == 0 || self.channels.contains_key(&number) {
            return Err(Failure::ChannelInUse(number));
        }
        self.count_new_channel(last_tag.is_none())?;
        let key = vhost.open_channel(self.key.expect("nothing follows a close"), number);
        vhost.skip_tags(key, last_tag.unwrap_or(0));
        self.channels.insert(number, Channel { key, confirms: None, is_transactional: false });
        Ok(Reply::Done)
    }

    fn move_messages(&self, vhost: &mut Vhost, order: &Move, count_max: u64) -> Poll<Reply> {
        /// Checking a right and rewriting a message take about this many enqueues' time
        const MOVE_WORK: usize = 8;
        let to = &order.to;
        let is_topic =
            matches!(to, MoveTarget::Exchange { name, .. } if vhost.is_topic_exchange(name));
        let allows = |message: &_| match &self.grants {
            Some(grants) => {
                rights::check_moved(grants, to, is_topic, message).map_err(Failure::from)
            }
            None => Ok(()),
        };
        let (mut moved_count, mut skipped_count) = (0, 0);
        let last = loop {
            let is_first = moved_count + skipped_count == 0;
            if moved_count == count_max || !is_first && vhost.is_turn_spent() {
                break Ok(Moved::Done);
            }
            match vhost.move_message(order, allows, &self.waker) {
                Poll::Ready(Ok(Moved::Done)) => moved_count += 1,
                Poll::Ready(Ok(Moved::Skipped)) => skipped_count += 1,
                Poll::Ready(last) => break last,
                Poll::Pending if is_first => return Poll::Pending,
                Poll::Pending => break Ok(Moved::Done),
            }
            vhost.spend_work(MOVE_WORK);
        };
        Poll::Ready(Reply::Moved { moved_count, skipped_count, last })
    }
}
