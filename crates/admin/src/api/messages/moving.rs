//! Moves messages out of a queue, or replays dead letters.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Poll, Waker, ready};

use arneb_amqp::Value as Field;
use arneb_broker::{Grants, Host, Right};
use arneb_core::{Message, MoveTarget, Moved};
use serde::Deserialize;
use serde_json::json;

use super::check_alarms;
use crate::caller::Caller;
use crate::error::{Error, Result};
use crate::forms::{Integer, Name};
use crate::request::{Json, Path, reply};

/// How many messages one turn moves at most, so that the vhost's clients hardly notice
const BATCH_LEN_MAX: u64 = 256;

/// Unknown fields are refused: a misspelt `count` would move everything
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct MoveForm {
    count: Option<Integer<u64>>,
    to: To,
}

#[derive(Deserialize)]
#[serde(untagged, deny_unknown_fields)]
#[serde(expecting = r#"expected "origin", or an object with "queue" or with "exchange""#)]
enum To {
    Queue { queue: Name },
    Exchange { exchange: Name, routing_key: Option<Name> },
    Origin(Origin),
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Origin {
    Origin,
}

struct Transfer {
    host: Arc<Host>,
    from: Name,
    to: MoveTarget,
    count_max: u64,
    moved_count: u64,
}

pub(crate) async fn move_messages(
    caller: Caller,
    Path((vhost, from)): Path<(Name, Name)>,
    Json(form): Json<MoveForm>,
) -> Result {
    let to = match form.to {
        To::Queue { queue } => MoveTarget::Queue(queue.0),
        To::Exchange { exchange, routing_key } => MoveTarget::Exchange {
            name: exchange.as_exchange().into(),
            routing_key: routing_key.map(|key| key.0),
        },
        To::Origin(Origin::Origin) => MoveTarget::Origin,
    };
    let (host, grants) = caller.enter(&vhost)?;
    let mut transfer = Transfer { host, from, to, count_max: 0, moved_count: 0 };
    transfer.check_rights(&grants)?;
    // No more than are ready now, or a move that leads back to its queue would never end.
    transfer.count_max = transfer.ready_count()?.min(form.count.map_or(u64::MAX, |it| it.0));

    let outcome = transfer.run(&caller).await;
    let stopped = match outcome {
        Ok(Moved::Done | Moved::Empty) => None,
        Ok(Moved::NoDeadLetter) => Some("it is no dead letter, so it has no origin".into()),
        Ok(Moved::Unroutable) => Some("no queue would get it".into()),
        Ok(Moved::Refused) => Some("a queue that would get it is full".into()),
        Err(error) if transfer.moved_count == 0 => return Err(error),
        Err(error) => Some(error.to_string()),
    };
    Ok(reply(&json!({ "moved": transfer.moved_count, "stopped": stopped })))
}

impl Transfer {
    fn check_rights(&self, grants: &Grants) -> Result<()> {
        grants.check_queue(Right::Read, &self.from)?;
        match &self.to {
            MoveTarget::Queue(name) => grants.check_queue(Right::Write, name)?,
            MoveTarget::Exchange { name, .. } => grants.check_exchange(Right::Write, name)?,
            MoveTarget::Origin => {}
        }
        Ok(())
    }

    /// Also checks that both ends exist, which an empty queue would leave unnoticed
    fn ready_count(&self) -> Result<u64> {
        let turn = self.host.turn();
        match &self.to {
            MoveTarget::Queue(name) => drop(turn.queue_info(name)?),
            MoveTarget::Exchange { name, .. } => drop(turn.exchange_info(name)?),
            MoveTarget::Origin => {}
        }
        Ok(turn.queue_info(&self.from)?.ready_count)
    }

    /// Each batch is durable before the next begins, so a move cannot outrun the disk
    async fn run(&mut self, caller: &Caller) -> Result<Moved> {
        while self.moved_count < self.count_max {
            check_alarms(caller.broker())?;
            let (_, grants) = caller.enter(self.host.name())?;
            self.check_rights(&grants)?;
            let outcome = poll_fn(|cx| self.poll_batch(&grants, cx.waker())).await;
            caller.broker().committed().await;
            if !matches!(outcome, Ok(Moved::Done)) {
                return outcome;
            }
            tokio::task::yield_now().await;
        }
        Ok(Moved::Done)
    }

    fn poll_batch(&mut self, grants: &Grants, waker: &Waker) -> Poll<Result<Moved>> {
        let mut turn = self.host.turn();
        let is_topic =
            matches!(&self.to, MoveTarget::Exchange { name, .. } if turn.is_topic_exchange(name));
        let allows = |message: &Message| match &self.to {
            MoveTarget::Queue(_) => Ok(()),
            MoveTarget::Exchange { .. } => Ok(grants.check_publish(message, |_| is_topic)?),
            MoveTarget::Origin => {
                let queue = origin(message).unwrap_or_default();
                grants.check_queue(Right::Write, queue).map_err(Error::from)
            }
        };
        for _ in 0..BATCH_LEN_MAX.min(self.count_max - self.moved_count) {
            match ready!(turn.move_message(&self.from, &self.to, allows, waker))? {
                Moved::Done => self.moved_count += 1,
                stop => return Poll::Ready(Ok(stop)),
            }
            if turn.is_turn_spent() {
                break;
            }
        }
        Poll::Ready(Ok(Moved::Done))
    }
}

/// The queue that a dead letter last died in
fn origin(message: &Message) -> Option<&str> {
    let Field::Array(deaths) = message.properties().headers?.get("x-death")? else { return None };
    let Field::Table(last) = deaths.iter().next()? else { return None };
    last.get("queue")?.as_str()
}
