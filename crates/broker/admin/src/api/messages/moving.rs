//! Moves messages out of a queue, or replays dead letters.

use arneb_core::{Move, MoveTarget, Moved, QueueInfo};
use arneb_engine::{Failure, Reply, Request, Visit};
use serde::Deserialize;
use serde_json::json;

use crate::caller::Caller;
use crate::error::Result;
use crate::forms::{Integer, Name};
use crate::request::{Json, Path, reply};

/// Unknown fields are refused: a misspelt `count` would move everything
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct MoveForm {
    count: Option<Integer<u64>>,
    to: To,
    #[serde(default)]
    skip: bool,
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
    visit: Visit,
    order: Move,
    moved_count: u64,
    skipped_count: u64,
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
    // Until the queue has been looked at, one stands for any number in the check of the rights.
    let order = Move { from: from.0, to, skips_below: form.skip.into() };
    let visit = caller.visit(&vhost).await?;
    let mut transfer = Transfer { visit, order, moved_count: 0, skipped_count: 0 };
    let stopped = match transfer.run(form.count.map_or(u64::MAX, |it| it.0)).await {
        Ok(Moved::Stopped(obstacle)) => Some(obstacle.to_string()),
        Ok(_) => None,
        Err(error) if transfer.moved_count + transfer.skipped_count == 0 => {
            return Err(error.into());
        }
        Err(error) => Some(error.to_string()),
    };
    let mut answer = json!({ "moved": transfer.moved_count, "stopped": stopped });
    if form.skip {
        answer["skipped"] = transfer.skipped_count.into();
    }
    Ok(reply(&answer))
}

impl Transfer {
    /// Each batch is committed before the next begins, so a move cannot outrun the disk
    async fn run(&mut self, count_max: u64) -> Result<Moved, Failure> {
        // An empty batch checks the rights, before anything is told of the queues.
        self.move_batch(0).await?;
        // No more than are ready now, or a move that leads back to its queue would never end.
        let QueueInfo { ready_count, next_seq, .. } = self.source()?;
        if self.order.skips_below > 0 {
            self.order.skips_below = next_seq;
        }
        loop {
            let left_count = count_max.min(ready_count.saturating_sub(self.skipped_count));
            let Some(left_count @ 1..) = left_count.checked_sub(self.moved_count) else {
                return Ok(Moved::Done);
            };
            match self.move_batch(left_count).await? {
                Moved::Done => {}
                // It has come round to the first message that it skipped.
                Moved::Stopped(_) if self.moved_count + self.skipped_count >= ready_count => {}
                stop => return Ok(stop),
            }
        }
    }

    /// Also checks that both ends exist, which an empty queue would leave unnoticed
    fn source(&self) -> Result<QueueInfo, Failure> {
        let vhost = self.visit.vhost();
        match &self.order.to {
            MoveTarget::Queue(name) => drop(vhost.queue(name)?),
            MoveTarget::Exchange { name, .. } => drop(vhost.exchange(name)?),
            MoveTarget::Origin => {}
        }
        Ok(vhost.queue(&self.order.from)?)
    }

    async fn move_batch(&mut self, count_max: u64) -> Result<Moved, Failure> {
        let request = Request::Move { order: self.order.clone(), count_max };
        let Reply::Moved { moved_count, skipped_count, last } = self.visit.change(request).await?
        else {
            unreachable!("a move is answered with its counts")
        };
        self.moved_count += moved_count;
        self.skipped_count += skipped_count;
        last
    }
}
